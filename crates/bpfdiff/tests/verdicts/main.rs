//! Tests that exit status 0 means that a runtime was tested, and that a campaign loses no bug.
//! They inject faults into the runtime of [`faulty`].

mod deduplication;
mod evidence;
mod faulty;
mod form_table;
mod harness;
mod inputs;
mod interruption;
mod known_issues;
mod limits;
mod localization;
mod malformed;
mod rejections;
mod releases;
#[expect(dead_code, reason = "the `cli` target uses the other items")]
#[path = "../cli/support.rs"]
mod support;
mod workarounds;
