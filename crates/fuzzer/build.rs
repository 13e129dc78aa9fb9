//! In a cargo-fuzz build, redirects SanitizerCoverage's comparison callbacks from libFuzzer to
//! `src/coverage/comparisons.rs`. libFuzzer keeps only the last 32 comparisons of a run, and one
//! program causes many thousands.
//!
//! A library cannot pass arguments to the linker, but it can name a linker script as a native library.

use std::{env, fs, io, path::Path};

/// Each callback's name after `__sanitizer_cov_trace_`, with its replacement's after `__sanitizer_bpfdiff_`.
const REDIRECTIONS: [(&str, &str); 9] = [
    ("const_cmp2", "compare_16"),
    ("const_cmp4", "compare_32"),
    ("const_cmp8", "compare_64"),
    ("switch", "switch"),
    ("const_cmp1", "ignore"),
    ("cmp1", "ignore"),
    ("cmp2", "ignore"),
    ("cmp4", "ignore"),
    ("cmp8", "ignore"),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_CFG_FUZZING").is_none() {
        return Ok(());
    }
    let directory = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let assignments = REDIRECTIONS.map(|(callback, replacement)| {
        format!("__sanitizer_cov_trace_{callback} = __sanitizer_bpfdiff_{replacement};\n")
    });
    fs::write(Path::new(&directory).join("libbpfdiff_comparisons.so"), assignments.concat())?;
    println!("cargo::rustc-link-search=native={directory}");
    println!("cargo::rustc-link-lib=dylib=bpfdiff_comparisons");
    Ok(())
}
