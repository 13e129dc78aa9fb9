//! Tests of the `bpfdiff` command, the library and the adapters. They share one binary, because
//! linking is slow. Each ignored test names its prerequisite, and `.ci/run` runs those tests too.

mod adapters;
mod bisect;
mod campaign;
mod conformance;
mod crashes;
mod elf;
mod findings;
mod format_1;
mod fuzz;
mod generate;
mod library;
mod limits;
mod linux;
mod linux_features;
mod llvm;
mod plugin;
mod report;
mod run;
mod server;
mod support;
mod usage;
