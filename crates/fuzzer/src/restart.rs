//! Applies settings that glibc, libFuzzer and AddressSanitizer read only at process startup.

use std::{env, ffi::OsString, os::unix::process::CommandExt, process::Command};

/// The flags with which libFuzzer runs, unless the user overrides them.
pub const LIBFUZZER_FLAGS: [&str; 6] = [
    // Each of the model's counters is set only once, so entropic scheduling and input reduction
    // gain nothing and would take most of libFuzzer's time.
    "-entropic=0",
    "-reduce_inputs=0",
    // The mutator then always receives a corpus entry.
    "-mutate_depth=1",
    // `MAX_INPUT`.
    "-max_len=8192",
    // The mutator keeps inputs, which libFuzzer would take for a leak. LeakSanitizer still runs at exit.
    "-detect_leaks=0",
    "-print_funcs=0",
];

const TUNABLES_VARIABLE: &str = "GLIBC_TUNABLES";
/// PREVAIL compares millions of empty strings. On some processors glibc's AVX-512 `memcmp` is slow
/// on those, and slows PREVAIL down tenfold.
const DISABLE_AVX512: &str = "glibc.cpu.hwcaps=-AVX512VL";

const SANITIZER_VARIABLE: &str = "ASAN_OPTIONS";
/// Every program allocates large buffers, which the default quarantine of 256 MB keeps out of the
/// processor's caches. This size still holds the allocations of many programs.
const SANITIZER_DEFAULTS: &str = "quarantine_size_mb=16:";

/// Re-executes the process with `flags` and with `GLIBC_TUNABLES` set, unless it has both already.
/// `flags` and the sanitizer's defaults precede the existing ones, which can override them.
/// If `exec` fails, the process
/// continues and is only slower.
pub fn restart_with_flags(flags: &[&str]) {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let tunables = env::var_os(TUNABLES_VARIABLE);
    let has_flags = flags.iter().all(|&flag| arguments.iter().any(|argument| argument == flag));
    if has_flags && tunables.is_some() {
        return;
    }
    if let Ok(executable) = env::current_exe() {
        let tunables = tunables.unwrap_or(DISABLE_AVX512.into());
        let mut sanitizer_options = OsString::from(SANITIZER_DEFAULTS);
        sanitizer_options.push(env::var_os(SANITIZER_VARIABLE).unwrap_or_default());
        let _ = Command::new(executable)
            .env(SANITIZER_VARIABLE, sanitizer_options)
            .args(flags)
            .args(arguments)
            .env(TUNABLES_VARIABLE, tunables)
            .exec();
    }
}
