//! Wrappers for `bpf(2)` commands. aya's own require an ELF object, or compile-time key and value
//! sizes.
#![allow(unsafe_code, reason = "makes system calls")]

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_func_info, bpf_insn, bpf_prog_info};
use bpfdiff_guest::Map;
use nix::{
    libc,
    sys::{
        signal::{SigHandler, Signal, signal},
        time::{TimeVal, TimeValLike},
    },
};
use std::{
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    sync::Once,
    time::Duration,
};

/// Calls `function`, and interrupts its current system call with `SIGALRM` after `timeout`.
pub fn call_with_alarm<T>(timeout: Duration, function: impl FnOnce() -> T) -> T {
    extern "C" fn ignore_signal(_: libc::c_int) {}
    // The kernel delivers a signal to process 1 only if it has installed a handler.
    static INSTALL_HANDLER: Once = Once::new();
    INSTALL_HANDLER.call_once(|| {
        // SAFETY: the handler is empty, and therefore async-signal-safe.
        let _ = unsafe { signal(Signal::SIGALRM, SigHandler::Handler(ignore_signal)) };
    });
    set_timer(timeout);
    let result = function();
    set_timer(Duration::ZERO);
    result
}

/// Schedules one `SIGALRM` after `delay`, or cancels it if `delay` is zero.
fn set_timer(delay: Duration) {
    let timer = libc::itimerval {
        it_interval: *TimeVal::zero().as_ref(),
        it_value: *TimeVal::microseconds(delay.as_micros() as i64).as_ref(),
    };
    // SAFETY: `timer` is valid for the call, and the old value is not requested.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0usize) };
}

/// The arguments of `BPF_PROG_LOAD`.
pub struct LoadParameters<'a> {
    /// A `BPF_PROG_TYPE_*` constant.
    pub kind: u32,
    pub code: &'a [bpf_insn],
    pub flags: u32,
    /// The program's BTF, and the record of each function.
    pub functions: Option<(BorrowedFd<'a>, &'a [bpf_func_info])>,
}

/// Loads `program`. If `log` is given, the verifier writes its log of that level to that buffer.
pub fn load_program(
    program: &LoadParameters<'_>,
    log: Option<(u32, &mut [u8])>,
) -> io::Result<OwnedFd> {
    let mut attr = create_zeroed_attr();
    // SAFETY: all-zero bytes are valid for every member of the union.
    let parameters = unsafe { &mut attr.__bindgen_anon_3 };
    parameters.prog_type = program.kind;
    parameters.prog_flags = program.flags;
    parameters.insns = program.code.as_ptr() as u64;
    parameters.insn_cnt = program.code.len() as u32;
    parameters.license = c"Dual MIT/GPL".as_ptr() as u64;
    if let Some((btf, records)) = program.functions {
        parameters.prog_btf_fd = btf.as_raw_fd() as u32;
        parameters.func_info = records.as_ptr() as u64;
        parameters.func_info_cnt = records.len() as u32;
        parameters.func_info_rec_size = size_of::<bpf_func_info>() as u32;
    }
    if let Some((level, buffer)) = log {
        parameters.log_level = level;
        parameters.log_size = buffer.len() as u32;
        parameters.log_buf = buffer.as_mut_ptr() as u64;
    }
    // SAFETY: every buffer has the size that `attr` states.
    let descriptor = unsafe { call_bpf(bpf_cmd::BPF_PROG_LOAD, &mut attr) }?;
    // SAFETY: `BPF_PROG_LOAD` returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

pub fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = create_zeroed_attr();
    attr.__bindgen_anon_7.btf = bytes.as_ptr() as u64;
    attr.__bindgen_anon_7.btf_size = bytes.len() as u32;
    // SAFETY: `bytes` has the size that `attr` states.
    let descriptor = unsafe { call_bpf(bpf_cmd::BPF_BTF_LOAD, &mut attr) }?;
    // SAFETY: `BPF_BTF_LOAD` returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

pub fn get_program_info(program: BorrowedFd<'_>) -> io::Result<bpf_prog_info> {
    // SAFETY: `bpf_prog_info` contains only integers.
    let mut info: bpf_prog_info = unsafe { mem::zeroed() };
    let mut attr = create_zeroed_attr();
    attr.info.bpf_fd = program.as_raw_fd() as u32;
    attr.info.info = &raw mut info as u64;
    attr.info.info_len = size_of::<bpf_prog_info>() as u32;
    // SAFETY: the kernel writes at most `info_len` bytes to `info`.
    unsafe { call_bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr) }?;
    Ok(info)
}

/// Runs `program` once on `packet`. Returns the low 32 bits of r0, and the modified packet.
pub fn run_program(program: BorrowedFd<'_>, packet: &[u8]) -> io::Result<(u32, Vec<u8>)> {
    let mut output_packet = vec![0; packet.len()];
    let mut attr = create_zeroed_attr();
    attr.test.prog_fd = program.as_raw_fd() as u32;
    attr.test.data_in = packet.as_ptr() as u64;
    attr.test.data_size_in = packet.len() as u32;
    attr.test.data_out = output_packet.as_mut_ptr() as u64;
    attr.test.data_size_out = output_packet.len() as u32;
    // SAFETY: both buffers have the sizes that `attr` states.
    unsafe { call_bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut attr) }?;
    // SAFETY: `BPF_PROG_TEST_RUN` stores its result in the `test` member.
    Ok((unsafe { attr.test.retval }, output_packet))
}

/// Sets element `index` of the array map `descriptor` to `value`, zero-padded to `map.value_size`.
pub fn update_array_element(
    descriptor: BorrowedFd<'_>,
    map: &Map,
    index: u32,
    value: &[u8],
) -> io::Result<()> {
    let key = index.to_ne_bytes();
    let mut padded_value = value.to_vec();
    padded_value.resize(get_buffer_size(map), 0);
    // SAFETY: an array's key has four bytes, and `padded_value` has the map's value size.
    unsafe {
        call_map_command(
            bpf_cmd::BPF_MAP_UPDATE_ELEM,
            descriptor,
            Some(&key),
            Some(&mut padded_value),
        )
    }
}

/// Returns the size of a buffer for one value of `map`. The guest has one CPU, and a per-CPU value
/// is padded to 8 bytes.
fn get_buffer_size(map: &Map) -> usize {
    map.value_size.next_multiple_of(8) as usize
}

/// Returns every key of the map `descriptor`, whose attributes are `map`.
pub fn list_keys(descriptor: BorrowedFd<'_>, map: &Map) -> io::Result<Vec<Vec<u8>>> {
    let mut keys: Vec<Vec<u8>> = Vec::new();
    // The loop is bounded because the keys of a corrupt map can form a cycle.
    for _ in 0..=map.max_entries {
        let mut key = vec![0; map.key_size as usize];
        let previous_key = keys.last().map(Vec::as_slice);
        // SAFETY: `previous_key` and `key` have the map's key size.
        match unsafe {
            call_map_command(
                bpf_cmd::BPF_MAP_GET_NEXT_KEY,
                descriptor,
                previous_key,
                Some(&mut key),
            )
        } {
            Ok(()) => keys.push(key),
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            Err(error) => return Err(error),
        }
    }
    Ok(keys)
}

/// Returns the value for `key` in the map `descriptor`, whose attributes are `map`.
pub fn read_element(descriptor: BorrowedFd<'_>, map: &Map, key: &[u8]) -> io::Result<Vec<u8>> {
    assert_eq!(key.len(), map.key_size as usize);
    let mut value = vec![0; get_buffer_size(map)];
    // SAFETY: `key` and `value` have the map's key size and value size.
    unsafe {
        call_map_command(bpf_cmd::BPF_MAP_LOOKUP_ELEM, descriptor, Some(key), Some(&mut value))
    }?;
    value.truncate(map.value_size as usize);
    Ok(value)
}

pub fn delete_element(descriptor: BorrowedFd<'_>, map: &Map, key: &[u8]) -> io::Result<()> {
    assert_eq!(key.len(), map.key_size as usize);
    // SAFETY: `key` has the map's key size.
    unsafe { call_map_command(bpf_cmd::BPF_MAP_DELETE_ELEM, descriptor, Some(key), None) }
}

/// Forbids further changes of the map `descriptor` through system calls.
pub fn freeze_map(descriptor: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the command takes no buffer.
    unsafe { call_map_command(bpf_cmd::BPF_MAP_FREEZE, descriptor, None, None) }
}

/// Runs a `command` on one element of a map. `buffer` is the value, or for `BPF_MAP_GET_NEXT_KEY`
/// the next key.
///
/// # Safety
///
/// `key` and `buffer` must have the sizes that `command` expects for the map `descriptor`.
unsafe fn call_map_command(
    command: bpf_cmd,
    descriptor: BorrowedFd<'_>,
    key: Option<&[u8]>,
    buffer: Option<&mut [u8]>,
) -> io::Result<()> {
    let mut attr = create_zeroed_attr();
    attr.__bindgen_anon_2.map_fd = descriptor.as_raw_fd() as u32;
    attr.__bindgen_anon_2.key = key.map_or(0, |key| key.as_ptr() as u64);
    attr.__bindgen_anon_2.__bindgen_anon_1.value =
        buffer.map_or(0, |buffer| buffer.as_mut_ptr() as u64);
    // SAFETY: the caller guarantees the sizes of `key` and `buffer`.
    unsafe { call_bpf(command, &mut attr) }?;
    Ok(())
}

fn create_zeroed_attr() -> bpf_attr {
    // SAFETY: every member of `bpf_attr` consists of integers.
    unsafe { mem::zeroed() }
}

/// Calls `bpf(2)`, and returns its nonnegative result.
///
/// # Safety
///
/// Each address in `attr` must point to a buffer of the size that `command` expects.
unsafe fn call_bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i32> {
    // SAFETY: `attr` has the stated size, and the caller guarantees that its addresses are valid.
    match unsafe { libc::syscall(libc::SYS_bpf, command as i32, attr, size_of::<bpf_attr>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
