//! The command-line arguments of `bpfdiff fuzz`.

use crate::{
    input_files::{Content, Entry, InputReader},
    output::print_notice,
};
use anyhow::ensure;
use bpfdiff_testcase::Case;
use std::{num::NonZero, path::PathBuf, time::Duration};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Stop after this many seconds [default: run until interrupted]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub(super) time: Option<Duration>,
    /// Stop after this many programs
    #[arg(long, value_name = "N")]
    pub(super) runs: Option<u64>,
    /// The random seed. With one job and --runs, the same seed gives the same campaign [default: random]
    #[arg(long, value_name = "N")]
    pub(super) seed: Option<u64>,
    /// The number of worker processes
    #[arg(long, value_name = "N", default_value = "1")]
    pub(super) jobs: NonZero<u16>,
    /// Stop after this many new findings
    #[arg(long, value_name = "N")]
    pub(super) max_findings: Option<NonZero<usize>>,
    /// Count the programs that contain each of a list of code patterns
    #[arg(long = "shapes")]
    pub(super) count_patterns: bool,
    /// The directory for findings and the corpus. An existing campaign in it is resumed
    #[arg(long = "out", value_name = "DIR", default_value = "bpfdiff-out")]
    pub(super) output_directory: PathBuf,
    /// Also fuzz mutations of these programs: .data files, ELF objects, bytecode, or directories of them
    #[arg(long, value_name = "PATH", num_args = 1..)]
    seeds: Vec<PathBuf>,
    #[command(flatten)]
    reader: InputReader,
}

impl Arguments {
    /// Reads the programs of `--seeds`, and warns about each file that is unusable.
    pub(super) fn read_seeds(&self) -> anyhow::Result<Vec<Case>> {
        let mut seeds = Vec::new();
        for entry in self.reader.read_paths(&self.seeds)? {
            match entry {
                Ok(Entry { content: Content::Program(file), .. }) => seeds.push(file.case),
                Ok(Entry { name, content: Content::Unloadable(reason) }) => {
                    print_notice(format_args!("ignoring seed {name}: {reason}"));
                }
                Ok(Entry { name, content: Content::FuzzerInput(_) }) => {
                    print_notice(format_args!("ignoring seed {name}: it is not a program"));
                }
                Err(error) => print_notice(format_args!("ignoring seed {error:#}")),
            }
        }
        ensure!(self.seeds.is_empty() || !seeds.is_empty(), "--seeds names no usable program");
        Ok(seeds)
    }
}

fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
