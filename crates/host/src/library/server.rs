//! The server's two processes. The parent loads the library, and forks a child that serves requests.
//! When the child ends, the parent replies in its place and forks another.

use super::{
    DPDK_SYMBOL, Engine, GENERIC_SYMBOL, UBPF_SYMBOL, coverage,
    dpdk::Dpdk,
    generic::Generic,
    symbols::{Library, find_global_symbol},
    ubpf::Ubpf,
};
use crate::{
    guarded_buffer::GuardedBuffer,
    host_functions::record_calls,
    protocol::{Bytes, Reply, Request, Stage, VERSION, Word},
};
use anyhow::{Context, bail};
use nix::{
    libc,
    sys::{
        prctl::set_pdeathsig,
        signal::Signal,
        wait::{WaitStatus, waitpid},
    },
    time::ClockId,
    unistd::{ForkResult, dup, dup2_stdin, dup2_stdout, fork},
};
use serde::Serialize;
use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process, ptr,
    time::Duration,
};

/// The capacity of the buffer for requests, which holds most of them whole.
const READ_BUFFER_BYTES: usize = 256 << 10;

/// Serves the engine that the process's arguments name: its name, the library's path, and the paths
/// of any dependencies that the dynamic loader would not find.
pub fn run_server() -> ! {
    if let Err(error) = load_and_serve() {
        eprintln!("{error:#}");
    }
    // SAFETY: `_exit` has no preconditions. Only a child may write the library's coverage profile.
    unsafe { libc::_exit(1) }
}

fn load_and_serve() -> anyhow::Result<()> {
    // What the library reads or prints must not interfere with the protocol.
    let (input, output) = (File::from(dup(io::stdin())?), File::from(dup(io::stdout())?));
    dup2_stdin(File::open("/dev/null")?)?;
    dup2_stdout(io::stderr())?;

    let mut arguments = env::args_os().skip(1);
    let engine_name = arguments.next().context("expected an engine name and a library")?;
    let path = PathBuf::from(arguments.next().context("expected the path of a library")?);
    coverage::register_callbacks();
    let library = Library::open(&path, arguments.map(PathBuf::from).collect())?;
    let mut engine = create_engine(library, &engine_name.to_string_lossy())?;
    send_line(
        &output,
        &serde_json::json!({ "protocol": VERSION, "version": engine.get_version() }),
    )?;

    loop {
        // SAFETY: this process has started no thread.
        let ForkResult::Parent { child } = unsafe { fork() }? else {
            set_pdeathsig(Signal::SIGKILL)?;
            let _ = serve_requests(&mut *engine, &input, &output);
            // This runs the handlers with which gcov and llvm-cov write their profiles.
            process::exit(0)
        };
        let reply = match waitpid(child, None)? {
            WaitStatus::Signaled(_, Signal::SIGPROF, _) => {
                Reply { timed_out: true, ..Reply::default() }
            }
            WaitStatus::Signaled(_, signal, _) => {
                Reply { signal: Some(signal as i32), ..Reply::default() }
            }
            WaitStatus::Exited(_, status) => {
                Reply { exit_status: Some(status), ..Reply::default() }
            }
            other => bail!("unexpected status of the child: {other:?}"),
        };
        // This fails once the client has disconnected.
        send_line(&output, &reply)?;
    }
}

fn create_engine(library: Library, name: &str) -> anyhow::Result<Box<dyn Engine>> {
    let is_jit = name == "jit";
    Ok(if library.has_symbol(GENERIC_SYMBOL) {
        Box::new(Generic::new(library, name)?)
    } else if library.has_symbol(UBPF_SYMBOL) {
        Box::new(Ubpf::new(library, is_jit)?)
    } else if library.has_symbol(DPDK_SYMBOL) {
        Box::new(Dpdk::new(library, is_jit)?)
    } else {
        bail!("the library does not export `{GENERIC_SYMBOL}`")
    })
}

fn serve_requests(engine: &mut dyn Engine, input: &File, output: &File) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, input);
    let mut line = String::new();
    let mut guarded_buffer = GuardedBuffer::default();
    let mut calls = Vec::new();
    // AddressSanitizer detects an access just outside a heap block, which a guard page can miss.
    let uses_heap = find_global_symbol(c"__asan_init").is_some();
    loop {
        line.clear();
        reader.read_line(&mut line)?;
        let mut request: Request = serde_json::from_str(&line)?;
        if request.stage == Stage::Reset {
            return Ok(());
        }
        request.code.0.shrink_to_fit();
        let mut heap_buffer = Box::<[u8]>::from(&request.memory.0[..]);
        let memory = if uses_heap && !heap_buffer.is_empty() {
            &mut heap_buffer[..]
        } else {
            guarded_buffer.copy_from(&heap_buffer)
        };

        set_cpu_timer(Duration::from_millis(request.timeout_milliseconds));
        let start = read_cpu_clock()?;
        let mut reply = record_calls(&mut calls, || engine.execute(&mut request, memory));
        reply.microseconds = Some((read_cpu_clock()? - start).as_micros() as u64);
        set_cpu_timer(Duration::ZERO);

        reply.memory = Some(Bytes(memory.to_vec()));
        let encode_call = |call: &crate::helpers::HelperCall| {
            let [r1, r2, r3, r4, r5] = call.arguments;
            [call.helper.id().into(), r1, r2, r3, r4, r5].map(Word)
        };
        reply.helper_calls = Some(calls.iter().map(encode_call).collect());
        coverage::take_coverage(&mut reply);
        send_line(output, &reply)?;
    }
}

fn read_cpu_clock() -> io::Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

/// Makes `SIGPROF` terminate the process after `timeout` of CPU time. Zero stops the timer.
fn set_cpu_timer(timeout: Duration) {
    let value =
        libc::timeval { tv_sec: timeout.as_secs() as _, tv_usec: timeout.subsec_micros() as _ };
    let timer =
        libc::itimerval { it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 }, it_value: value };
    // SAFETY: `timer` is valid for reading, and the previous value is not requested.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) };
}

fn send_line(mut output: &File, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    output.write_all(&line)
}
