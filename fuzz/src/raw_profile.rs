//! Rewrites the process's raw coverage profile from version 11, which Rust 1.100 writes, to version 10.
//!
//! OSS-Fuzz and ClusterFuzzLite read profiles with the tools of their own image, which are LLVM 22 and refuse
//! version 11. A project cannot replace them. Version 11 only adds fields that CPU targets leave zero.
#![allow(unsafe_code, reason = "it calls the profile runtime from a destructor")]

use std::{
    env,
    ffi::{CStr, OsStr, c_char},
    fs,
    os::unix::ffi::OsStrExt,
};

// Positions and sizes are in 64-bit words, in version 11.
const VERSION_INDEX: usize = 1;
const BINARY_ID_BYTES_INDEX: usize = 2;
const RECORD_COUNT_INDEX: usize = 3;
const NEW_HEADER_FIELDS: std::ops::Range<usize> = 9..12;
const HEADER_WORDS: usize = 19;
const COUNTER_OFFSET_INDEX: usize = 2;
const NEW_RECORD_FIELD: usize = 3;
const RECORD_WORDS: usize = 9;

unsafe extern "C" {
    safe fn __llvm_profile_get_filename() -> *const c_char;
}

/// A destructor runs after the exit handler that writes the profile.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = rewrite_profile;

extern "C" fn rewrite_profile() {
    // The parent of `-merge=1` adds its own counters to this file, and so needs version 11.
    if env::args_os().any(|argument| argument.as_bytes().starts_with(b"-merge_inner")) {
        return;
    }
    // SAFETY: the function returns a C string that is never freed.
    let path =
        OsStr::from_bytes(unsafe { CStr::from_ptr(__llvm_profile_get_filename()) }.to_bytes());
    if let Err(error) = fs::read(path).and_then(|bytes| fs::write(path, convert_profile(&bytes))) {
        eprintln!("cannot convert {}: {error}", path.display());
    }
}

/// Returns `bytes` in version 10, or unchanged unless they have version 11.
fn convert_profile(bytes: &[u8]) -> Vec<u8> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
    if words.get(VERSION_INDEX) != Some(&11) {
        return bytes.into();
    }
    let (header, rest) = words.split_at(HEADER_WORDS + words[BINARY_ID_BYTES_INDEX] as usize / 8);
    let (records, counters_and_names) =
        rest.split_at(words[RECORD_COUNT_INDEX] as usize * RECORD_WORDS);
    let mut converted = header.to_vec();
    converted[VERSION_INDEX] = 10;
    converted.drain(NEW_HEADER_FIELDS);
    for (record, index) in records.chunks(RECORD_WORDS).zip(0..) {
        let mut record = record.to_vec();
        record.remove(NEW_RECORD_FIELD);
        // The offset is relative to its record, which has moved up by one word for each earlier record.
        record[COUNTER_OFFSET_INDEX] = record[COUNTER_OFFSET_INDEX].wrapping_add(8 * index);
        converted.extend(record);
    }
    converted.iter().chain(counters_and_names).flat_map(|word| word.to_ne_bytes()).collect()
}
