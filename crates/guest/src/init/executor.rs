//! Loads and runs a program on the requested engine.

use crate::{loader::Loader, maps::Maps, syscall};
use anyhow::{Context, ensure};
use bpfdiff_guest::{Engine, FinalState, Reply, Request, Status};
use std::{
    fs,
    os::fd::{AsFd, OwnedFd},
    time::Instant,
};

const SYSCTL_DIRECTORY: &str = "/proc/sys/net/core";

/// A program that can run without being loaded again.
struct LoadedProgram {
    request: Request,
    descriptor: OwnedFd,
    maps: Maps,
}

/// Serves requests one at a time.
#[derive(Default)]
pub struct Executor {
    /// The engine that the sysctls select, or `None` if their state is unknown.
    current_engine: Option<Engine>,
    loader: Loader,
    /// The last program of each engine.
    loaded_programs: [Option<LoadedProgram>; 3],
}

impl Executor {
    pub fn handle_request(&mut self, request: Request) -> Reply {
        let start = Instant::now();
        let status = self
            .execute_request(request)
            .unwrap_or_else(|error| Status::Failed(format!("{error:#}")));
        Reply { status, microseconds: start.elapsed().as_micros() as u64, edges: Vec::new() }
    }

    fn execute_request(&mut self, request: Request) -> anyhow::Result<Status> {
        // A repeated request checks whether a failure reproduces, so it loads the program again.
        let reusable = self.loaded_programs[request.engine as usize].take().filter(|loaded| {
            request.should_run
                && loaded.request.program == request.program
                && loaded.request != request
        });
        if let Some(loaded) = reusable {
            loaded.maps.reset()?;
            return self.run_program(LoadedProgram { request, ..loaded });
        }

        if let Err(error) = self.select_engine(request.engine) {
            return Ok(Status::EngineUnavailable(format!("{error:#}")));
        }
        // The kernel can refuse a map or BTF that a program needs, which is no failure of a run.
        let load_result =
            Maps::create(&request).and_then(|maps| Ok((self.loader.load(&request, &maps)?, maps)));
        let (descriptor, maps) = match load_result {
            Ok((Ok(descriptor), maps)) => (descriptor, maps),
            Ok((Err(log), _)) => return Ok(Status::Rejected(log)),
            Err(error) => return Ok(Status::Rejected(format!("{error:#}"))),
        };

        let info = syscall::get_program_info(descriptor.as_fd())
            .context("cannot query the loaded program")?;
        let is_compiled = info.jited_prog_len > 0;
        let expects_compiled = request.engine != Engine::Interpreter;
        if is_compiled != expects_compiled {
            let actual_engine = if is_compiled { "JIT" } else { "interpreter" };
            let reason =
                format!("the kernel used its {actual_engine} instead of the requested engine");
            return Ok(Status::EngineUnavailable(reason));
        }
        if !request.should_run && !request.needs_log {
            return Ok(Status::Loaded(info.xlated_prog_len));
        }
        maps.fill_program_arrays(&request, descriptor.as_fd())?;
        let loaded = LoadedProgram { request, descriptor, maps };
        if loaded.request.should_run {
            return self.run_program(loaded);
        }
        self.keep_program(loaded);
        Ok(Status::Analysed(self.loader.get_log().into()))
    }

    /// Keeps `loaded` for the next request of its engine, if its maps can be reset.
    fn keep_program(&mut self, loaded: LoadedProgram) {
        if loaded.maps.can_reset() {
            let engine = loaded.request.engine;
            self.loaded_programs[engine as usize] = Some(loaded);
        }
    }

    /// Runs `loaded` on the inputs of its request.
    fn run_program(&mut self, loaded: LoadedProgram) -> anyhow::Result<Status> {
        let LoadedProgram { request, descriptor, maps } = &loaded;
        maps.set_input_memory(&request.memory)?;
        let (result, packet) = syscall::run_program(descriptor.as_fd(), &request.packet)
            .context("the test run failed")?;
        let state = FinalState { result, packet, maps: maps.read_entries()? };
        self.keep_program(loaded);
        Ok(Status::Completed(state))
    }

    /// Makes the kernel use `engine` for the programs that are loaded from now on.
    fn select_engine(&mut self, engine: Engine) -> anyhow::Result<()> {
        if self.current_engine == Some(engine) {
            return Ok(());
        }
        // A failure can leave only one of the sysctls changed.
        self.current_engine = None;
        write_sysctls(engine)?;
        self.current_engine = Some(engine);
        Ok(())
    }
}

/// Sets `bpf_jit_enable` and `bpf_jit_harden` to the values that select `engine`.
fn write_sysctls(engine: Engine) -> anyhow::Result<()> {
    if !fs::exists(format!("{SYSCTL_DIRECTORY}/bpf_jit_enable"))? {
        ensure!(engine == Engine::Interpreter, "the kernel has no JIT");
        return Ok(());
    }
    let enable = if engine == Engine::Interpreter { "0" } else { "1" };
    let harden = if engine == Engine::Hardened { "2" } else { "0" };
    for (name, value) in [("bpf_jit_enable", enable), ("bpf_jit_harden", harden)] {
        fs::write(format!("{SYSCTL_DIRECTORY}/{name}"), value)
            .with_context(|| format!("cannot set {name}={value}"))?;
    }
    Ok(())
}
