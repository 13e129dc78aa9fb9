#![no_main]

use bpfdiff::{Case, Diagnostic, Ending, Exposure, Features, Info, Observation, Runtime};

#[derive(Default)]
struct TinyVm {
    memory: Vec<u8>,
}

impl Runtime for TinyVm {
    fn info(&self) -> Info {
        let mut info = Info::new("tiny", "0.1.0");
        info.exposure = Some(Exposure::Memory);
        info.lacks |= Features::LOCAL_CALLS
            | Features::ATOMIC_ADD
            | Features::ATOMICS
            | Features::SIGNED_DIVISION
            | Features::SIGNED_LOADS
            | Features::MOVSX
            | Features::BSWAP
            | Features::LONG_JUMP;
        info
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        self.memory.clone_from(&case.memory);
        let ending = match tiny_vm::run_program(case.code.bytes(), &mut self.memory) {
            Some(r0) => Ending::Returned(r0),
            None => Ending::Error("unsupported instruction or out-of-bounds access".into()),
        };
        Ok(Some(Observation { memory: Some(&self.memory), ..Observation::of(ending) }))
    }
}

bpfdiff::fuzz_runtimes!(TinyVm::default());
