//! bpf_conformance's test vectors, from the checkout that `BPF_CONFORMANCE_DIR` names.

use crate::support::{assert_contains, run_bpfdiff};
use std::{env, fs, path::PathBuf};

const MIN_VECTOR_COUNT: usize = 313;

fn get_checkout_directory() -> PathBuf {
    let Some(directory) = env::var_os("BPF_CONFORMANCE_DIR") else {
        panic!("set BPF_CONFORMANCE_DIR to the path of a bpf_conformance checkout")
    };
    directory.into()
}

#[test]
#[ignore = "needs BPF_CONFORMANCE_DIR"]
fn the_model_agrees_with_every_vector() {
    let output = run_bpfdiff(&get_checkout_directory(), "run tests --runtimes model");
    let paths = output.collect_field("cases", "path");
    assert!(paths.len() >= MIN_VECTOR_COUNT, "only {} vectors", paths.len());
    for (path, verdict) in paths.iter().zip(output.collect_field("cases", "verdict")) {
        assert_eq!(verdict, "agree", "{path}");
    }
}

#[test]
#[ignore = "needs BPF_CONFORMANCE_DIR"]
fn the_runtimes_differ_only_in_known_issues() {
    let output = run_bpfdiff(&get_checkout_directory(), "run tests");
    output.assert_status(0);
    let verdicts = output.collect_field("cases", "verdict");
    assert!(verdicts.len() >= MIN_VECTOR_COUNT, "only {} vectors", verdicts.len());
    assert!(verdicts.contains(&"agree".into()), "no vector was compared");
}

#[test]
#[ignore = "needs BPF_CONFORMANCE_DIR"]
fn each_malformed_file_is_rejected_with_the_reason() {
    let directory = get_checkout_directory().join("negative");
    let mut rejected_count = 0;
    for entry in fs::read_dir(&directory).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let Some(stem) = name.strip_suffix(".data") else { continue };
        let output = run_bpfdiff(&directory, &format!("run {name} --runtimes model"));
        match stem {
            "error" | "invalid_register" => {
                assert_eq!(output.collect_field("cases", "verdict"), ["skipped"])
            }
            "incorrect_return_value_high_bits" => output.assert_status(1),
            // These have an `-- error` section.
            _ if let Some((_, field)) =
                stem.strip_prefix("unused-").and_then(|suffix| suffix.rsplit_once('-')) =>
            {
                output.assert_status(3);
                let details = output.collect_field("cases", "details")[0].to_string();
                assert_contains(&details, &format!("nonzero {field} field"));
            }
            _ => {
                output.assert_error(&format!("{name}:"));
                rejected_count += 1;
            }
        }
    }
    assert!(rejected_count > 0, "{} has no malformed file", directory.display());
}
