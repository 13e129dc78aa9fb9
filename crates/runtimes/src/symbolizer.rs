//! Adds functions and source lines to a sanitizer's stack traces.
//!
//! A sanitizer's own symbolizer would parse the debug information again after each crash, of which a reduction has
//! hundreds.

use addr2line::Loader;
use std::{collections::HashMap, env, path::Path};

/// The debug information of each module that a trace has named, by path.
#[derive(Default)]
pub(crate) struct Symbolizer(HashMap<String, Option<Loader>>);

impl Symbolizer {
    /// Returns `log` with each frame such as `#0 0x12 (/vm.so+0x34)` resolved. A trace ends before bpfdiff's own frames.
    pub(crate) fn symbolize_log(&mut self, log: String) -> String {
        if !log.contains("+0x") {
            return log;
        }
        let executable = env::current_exe().unwrap_or_default();
        let mut output = String::new();
        let mut is_in_own_frames = false;
        for line in log.lines() {
            let is_frame = line.trim_start().starts_with('#');
            let address = split_address(line);
            is_in_own_frames = is_frame
                && (is_in_own_frames
                    || address.is_some_and(|(_, module, _)| Path::new(module) == executable));
            if is_in_own_frames {
                continue;
            }
            match address.and_then(|(prefix, module, offset)| {
                Some((prefix, self.resolve_address(module, offset)?))
            }) {
                Some((prefix, frames)) => {
                    // The other lines with an address are summaries, which have room for one frame.
                    for frame in &frames[..if is_frame { frames.len() } else { 1 }] {
                        output.extend([prefix.trim_end(), " in ", frame, "\n"]);
                    }
                }
                None => output.extend([line, "\n"]),
            }
        }
        output
    }

    /// Returns the function and the location at `offset` of `module`, followed by those that it is inlined into.
    fn resolve_address(&mut self, module: &str, offset: u64) -> Option<Vec<String>> {
        let loader =
            self.0.entry(module.into()).or_insert_with(|| Loader::new(module).ok()).as_ref()?;
        let mut descriptions = Vec::new();
        let mut frames = loader.find_frames(offset).ok()?;
        while let Ok(Some(addr2line::Frame {
            function: Some(function),
            location: Some(location),
            ..
        })) = frames.next()
        {
            descriptions.push(format!(
                "{} {}:{}",
                function.demangle().ok()?,
                location.file?,
                location.line.unwrap_or(0)
            ));
        }
        if descriptions.is_empty() {
            let name = addr2line::demangle_auto(loader.find_symbol(offset)?.into(), None);
            descriptions.push(format!("{name} ({module}+{offset:#x})"));
        }
        Some(descriptions)
    }
}

/// Splits `PREFIX (MODULE+0xOFFSET)` into its three parts.
fn split_address(line: &str) -> Option<(&str, &str, u64)> {
    let (start, rest) = line.rsplit_once("+0x")?;
    let (prefix, module) = start.split_at(start.find("(/").or(start.find("(."))?);
    Some((prefix, &module[1..], u64::from_str_radix(rest.split_once(')')?.0, 16).ok()?))
}
