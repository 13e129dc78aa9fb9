//! Checks that the ELF loader does not panic on arbitrary bytes. Panics inside aya-obj are allowed,
//! because `bpfdiff` catches them and reports them as errors.
#![no_main]

use bpfdiff_executor::{Crash, Outcome, guard::catch_panic};
use bpfdiff_testcase::elf::load_programs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match catch_panic(|| load_programs(bytes, &[0; 64])) {
        Ok(_) => {}
        Err(Outcome::Crashed(Crash::Panic(message))) if message.contains("aya-obj") => {}
        Err(failure) => panic!("the ELF loader {failure}"),
    }
});
