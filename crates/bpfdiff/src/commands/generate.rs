//! `bpfdiff generate`: writes random programs as bpf_conformance tests.

use crate::{
    context::{GlobalOptions, Status},
    output::{print_json, print_notice},
};
use anyhow::{Context, ensure};
use bpfdiff_fuzzer::{Config, Fuzzer, MAX_INPUT, generate_random_input};
use bpfdiff_oracle::known::KnownIssues;
use serde_json::json;
use std::{fs, path::PathBuf};

/// An input of this size gives about 350 instructions, which keeps a file readable.
const INPUT_BYTES: usize = MAX_INPUT / 8;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The number of programs to write
    #[arg(long, value_name = "N")]
    count: u64,
    /// The output directory
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    /// The random seed. The same seed gives the same programs [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Add a `-- raw` section, with one hexadecimal word for each slot
    #[arg(long)]
    raw: bool,
}

pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    // The programs do not depend on the runtimes, but an unknown name is still a usage error.
    options.selection.validate_selectors()?;
    let Arguments { count, output_directory, seed, raw } = arguments;
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    fs::create_dir_all(output_directory)
        .with_context(|| format!("cannot create {}", output_directory.display()))?;
    // Without runtimes, the generator's target is bpf_conformance.
    let mut fuzzer = Fuzzer::new(Vec::new(), &KnownIssues::default(), Config::default());
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut input = [0; INPUT_BYTES];
    for index in 0..*count {
        let len = generate_random_input(&mut rng, &mut input);
        fuzzer.check_input(&input[..len], &mut ());
        let file = fuzzer.export_last_program();
        ensure!(
            file.expectation.is_some(),
            "program {index} of seed {seed} has no defined result, which is a bug in bpfdiff"
        );
        // With the seed in the name, runs with different seeds can share a directory.
        let path = output_directory.join(format!("{seed}-{index:06}.data"));
        fs::write(&path, file.display(*raw).to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if options.json {
        print_json(
            &json!({ "count": count, "seed": seed, "out": output_directory.to_string_lossy() }),
        )?;
    }
    print_notice(format_args!(
        "wrote {count} programs of seed {seed} to {}",
        output_directory.display()
    ));
    Ok(Status::Success)
}
