//! A campaign's output directory: resuming from it, and its durability.

use crate::support::{
    build_command, format_miscompiling_plugin, kill_and_wait, load_stored_programs, run_bpfdiff,
    run_bpfdiff_with_limits, wait_until, write_plugin,
};
use serde_json::json;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    process::Stdio,
    thread,
    time::Duration,
};
use tempfile::tempdir;

/// A campaign that finds several bugs within a second, and stores them in `out`.
const FUZZ_RBPF: &str = "fuzz --runtimes rbpf-interp,rbpf-jit --no-known-issues --out out";

#[test]
fn a_campaign_survives_50_kills_at_random_times() {
    let directory = tempdir().unwrap();
    let output_directory = directory.path().join("out");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut expected_programs = BTreeMap::new();
    let mut preserved_count = 0;
    for round in 0..50 {
        let mut command = build_command(directory.path(), &format!("{FUZZ_RBPF} --seed {round}"));
        let log_path = directory.path().join("stderr");
        let mut campaign = command.stderr(File::create(&log_path).unwrap()).spawn().unwrap();
        thread::sleep(Duration::from_millis(rng.u64(..400)));
        assert_eq!(
            campaign.try_wait().unwrap(),
            None,
            "round {round} failed to resume: {}",
            fs::read_to_string(&log_path).unwrap()
        );
        kill_and_wait(&mut campaign);

        let mut programs = load_stored_programs(&output_directory);
        // A later round replaces these with their reduced versions.
        programs.retain(|_, text| !text.contains("the reduction was cut short"));
        for (id, expected) in &expected_programs {
            assert_eq!(programs.get(id), Some(expected), "{id} changed in round {round}");
            preserved_count += 1;
        }
        expected_programs = programs;
        // Removing a finding gives later rounds something to write.
        if round % 2 == 0
            && let Some((id, _)) = expected_programs.pop_first()
        {
            fs::remove_dir_all(output_directory.join("findings").join(id)).unwrap();
        }
    }
    assert!(preserved_count > 0, "no round resumed with a stored finding");

    let output = run_bpfdiff(directory.path(), &format!("{FUZZ_RBPF} --runs 20 --seed 1"));
    assert!(output.status < 2, "{}", output.stderr);
    let finding_count = output.collect_field("findings", "id").len();
    assert!(finding_count >= expected_programs.len().max(3), "{}", output.json);

    let output =
        run_bpfdiff(directory.path(), "run out --runtimes rbpf-interp,rbpf-jit --no-known-issues");
    let verdicts = output.collect_field("cases", "verdict");
    assert!(verdicts.len() >= finding_count, "{}", output.json);
    assert!(verdicts.iter().all(|verdict| verdict == "diverge"), "{}", output.json);
}

#[test]
fn a_resumed_campaign_works_around_its_findings_and_detects_a_fix() {
    let directory = tempdir().unwrap();
    let run_campaign =
        || run_bpfdiff(directory.path(), "fuzz --plugin custom=./custom --runs 30 --seed 1");
    let defective_body = format_miscompiling_plugin(&[("cc", "7c")]);

    write_plugin(directory.path(), "custom", &defective_body);
    assert_eq!(run_campaign().collect_field("findings", "new"), [true]);

    let resumed = run_campaign();
    resumed.assert_status(0);
    assert_eq!(resumed.collect_field("findings", "new"), [false]);
    assert!(resumed.get_runtime_count("custom", "compared") >= 25, "{}", resumed.json);

    write_plugin(directory.path(), "custom", &format_miscompiling_plugin(&[]));
    assert_eq!(run_campaign().json["fixed_findings"], json!(["custom-arsh32-reg"]));

    write_plugin(directory.path(), "custom", &defective_body);
    run_campaign().assert_status(1);
}

#[test]
fn a_second_campaign_in_the_same_directory_is_rejected() {
    let directory = tempdir().unwrap();
    let output_directory = directory.path().join("out");
    let mut first_campaign =
        build_command(directory.path(), FUZZ_RBPF).stderr(Stdio::null()).spawn().unwrap();
    wait_until("a finding is stored", || !load_stored_programs(&output_directory).is_empty());
    let output = run_bpfdiff(directory.path(), FUZZ_RBPF);
    kill_and_wait(&mut first_campaign);
    output.assert_error("another campaign is using out");
}

/// A file size limit of 0 makes writes fail as on a full disk, and needs no privileges.
#[test]
fn a_full_disk_is_an_error_and_corrupts_no_finding() {
    let directory = tempdir().unwrap();
    let output_directory = directory.path().join("out");
    run_bpfdiff(directory.path(), &format!("{FUZZ_RBPF} --max-findings 2 --seed 1"));
    let expected_programs = load_stored_programs(&output_directory);
    assert_eq!(expected_programs.len(), 2);

    let arguments = format!("{FUZZ_RBPF} --runs 200 --seed 2");
    run_bpfdiff_with_limits(directory.path(), "trap '' XFSZ; ulimit -f 0", &arguments)
        .assert_error("cannot write out/");
    assert_eq!(load_stored_programs(&output_directory), expected_programs);

    run_bpfdiff(directory.path(), &format!("{FUZZ_RBPF} --max-findings 1 --seed 2"))
        .assert_status(1);
}

#[test]
fn a_seed_file_is_mutated_into_new_programs() {
    let directory = tempdir().unwrap();
    // Only a mutation of the seed contains `mov r0, 12345678`.
    let body =
        format_miscompiling_plugin(&[("b7 00 00 00 4e 61 bc 00", "b7 00 00 00 00 00 00 00")]);
    write_plugin(directory.path(), "custom", &body);
    let seed_program = "-- asm\nmov r0, 12345678\nadd r0, 2\nexit";
    fs::write(directory.path().join("a.data"), seed_program).unwrap();

    let arguments = "fuzz --plugin custom=./custom --runs 40 --seed 1";
    run_bpfdiff(directory.path(), arguments).assert_status(0);
    run_bpfdiff(directory.path(), &format!("{arguments} --seeds a.data --max-findings 1"))
        .assert_status(1);
}
