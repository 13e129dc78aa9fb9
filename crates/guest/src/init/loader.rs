//! Relocates a program, and passes it to the verifier.

use crate::{
    btf::{KernelFunctions, load_function_types},
    insn::{decode_program, relocate_maps},
    maps::Maps,
    syscall::{self, LoadParameters},
};
use anyhow::Context;
use bpfdiff_guest::Request;
use nix::unistd::{Uid, seteuid};
use std::{
    ffi::CStr,
    fs,
    io::{self, ErrorKind},
    os::fd::{AsFd, OwnedFd},
};

/// The size of the verifier's log buffer. Before Linux 6.4, a log that overflows loses its tail,
/// which contains the error.
const LOG_BUFFER_BYTES: usize = 8 << 20;
/// The number of bytes before the end of the trace that are sent to the host.
const LOG_TAIL_BYTES: usize = 2048;
/// The start of the report that Linux 7.3 appends to the trace.
const REPORT_MARKER: &str = "\nVerification failed:";
/// The number of bytes at the end of the log that are searched for `REPORT_MARKER`.
const MAX_REPORT_BYTES: usize = 32 << 10;
/// The size of the longest level-2 log. Writing one of that size takes about a second.
const MAX_FULL_LOG_BYTES: usize = 1 << 20;
/// `BPF_LOG_LEVEL2`, and `BPF_LOG_LEVEL1`.
const FULL_LOG_LEVEL: u32 = 2;
const BASIC_LOG_LEVEL: u32 = 1;
const UNPRIVILEGED_USER: Uid = Uid::from_raw(65534);

#[derive(Default)]
pub struct Loader {
    kernel_functions: KernelFunctions,
    /// Allocated at its first use.
    log_buffer: Vec<u8>,
}

impl Loader {
    /// Loads the program of `request` with `maps`. If the verifier rejects it, the inner error is the tail of the
    /// log, followed by the description of `errno`.
    pub fn load(
        &mut self,
        request: &Request,
        maps: &Maps,
    ) -> anyhow::Result<Result<OwnedFd, String>> {
        let program = &request.program;
        let mut code = decode_program(&program.code);
        relocate_maps(&mut code, |index| maps.find_descriptor(index));
        for (slot, name) in &program.kfunc_calls {
            code[*slot as usize].imm = self.kernel_functions.find_id(name)? as i32;
        }
        let btf = (!program.functions.is_empty())
            .then(|| load_function_types(&program.functions))
            .transpose()?;
        let parameters = LoadParameters {
            kind: program.kind,
            code: &code,
            flags: program.flags,
            functions: btf.as_ref().map(|(descriptor, records)| (descriptor.as_fd(), &records[..])),
        };
        if !program.is_unprivileged {
            return Ok(self.verify(&parameters, request));
        }
        fs::write("/proc/sys/kernel/unprivileged_bpf_disabled", "0")
            .context("cannot allow unprivileged loads")?;
        // Changing the effective user clears the effective capabilities.
        seteuid(UNPRIVILEGED_USER).context("cannot drop privileges")?;
        let result = self.verify(&parameters, request);
        seteuid(Uid::from_raw(0)).context("cannot regain privileges")?;
        Ok(result)
    }

    /// Returns the level-2 log of the last load, if its request has asked for one.
    pub fn get_log(&self) -> &[u8] {
        CStr::from_bytes_until_nul(&self.log_buffer).unwrap_or_default().to_bytes()
    }

    /// Returns the log buffer, with an empty log.
    fn clear_log(&mut self) -> &mut [u8] {
        if self.log_buffer.is_empty() {
            self.log_buffer = vec![0; LOG_BUFFER_BYTES];
        }
        self.log_buffer[0] = 0;
        &mut self.log_buffer
    }

    fn verify(
        &mut self,
        parameters: &LoadParameters<'_>,
        request: &Request,
    ) -> Result<OwnedFd, String> {
        let timeout = request.verifier_timeout;
        if request.needs_log {
            let log = Some((FULL_LOG_LEVEL, &mut self.clear_log()[..MAX_FULL_LOG_BYTES]));
            // The load fails if the log is too long, so any failure is repeated without the log.
            if let Ok(descriptor) =
                syscall::call_with_alarm(timeout, || syscall::load_program(parameters, log))
            {
                return Ok(descriptor);
            }
            self.clear_log();
        }
        match syscall::call_with_alarm(timeout, || syscall::load_program(parameters, None)) {
            Ok(descriptor) => Ok(descriptor),
            // The verifier returns `EAGAIN` when a signal is pending.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(format!("the program is too complex to verify in {} ms", timeout.as_millis()))
            }
            Err(error) => Err(self.capture_log(parameters, &error)),
        }
    }

    /// Loads the rejected program again with logging, and returns the log's tail followed by
    /// `error`. Logging triples the cost of a load, so the first load does not enable it.
    fn capture_log(&mut self, parameters: &LoadParameters<'_>, error: &io::Error) -> String {
        let _ = syscall::load_program(parameters, Some((BASIC_LOG_LEVEL, self.clear_log())));
        let log = self.get_log();
        let end = String::from_utf8_lossy(&log[log.len().saturating_sub(MAX_REPORT_BYTES)..]);
        let trace_len = end.find(REPORT_MARKER).unwrap_or(end.len());
        format!(
            "{}{error}",
            &end[end.floor_char_boundary(trace_len.saturating_sub(LOG_TAIL_BYTES))..]
        )
    }
}
