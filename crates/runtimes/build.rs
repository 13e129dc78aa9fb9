//! Compiles the shared library that provides SanitizerCoverage's callbacks to an instrumented runtime.

use std::{env, path::Path};

const SOURCE_PATH: &str = "src/library/coverage_callbacks.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE_PATH}");
    let output_path = Path::new(&env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"))
        .join("coverage_callbacks.so");
    // Without CFLAGS, in which a fuzzing service passes its own instrumentation.
    let mut command = std::process::Command::new(cc::Build::new().get_compiler().path());
    let status =
        command.args(["-shared", "-fPIC", "-O2", SOURCE_PATH, "-o"]).arg(output_path).status();
    assert!(
        status.as_ref().is_ok_and(|status| status.success()),
        "cannot compile {SOURCE_PATH}: {status:?}"
    );
}
