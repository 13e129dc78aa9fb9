//! The `bpfdiff` command.

mod commands;
mod context;
mod input_files;
mod output;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{conformance, fuzz, generate, known, reduce, report, run, runtimes, setup};
use context::{GlobalOptions, Status};
use output::print_error;
use std::{
    io::{self, Write},
    process::ExitCode,
};

/// The status with which `git bisect run` skips a commit.
const BISECT_SKIP_STATUS: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  bpfdiff fuzz --time 60                        fuzz rbpf, solana-sbpf and PREVAIL
  bpfdiff fuzz --plugin mine=./my_plugin        fuzz your runtime's bpf_conformance plugin
  bpfdiff conformance --library mine=./mine.so  tabulate the instruction forms of your library
  bpfdiff setup linux && bpfdiff fuzz --runtimes linux
  bpfdiff report bpfdiff-out                    write bpfdiff-out/report.html
  bpfdiff run program.o tests/                  compare the runtimes on your programs
  bpfdiff reduce failing.data                   minimize a program, and name the wrong instruction

Exit status: 0 for no new finding, 1 for a finding, 2 for a usage error or an unreadable file,
3 if there is no finding but too little was compared.";

#[derive(Parser)]
#[command(version, about, long_about = None, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: GlobalOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Generate programs and compare the runtimes with the reference model
    Fuzz(fuzz::Arguments),
    /// Replay .data files, ELF objects, bytecode, fuzzer inputs, or directories of them
    Run(run::Arguments),
    /// Minimize a program on which a runtime fails, and name the first wrong instruction
    Reduce(reduce::Arguments),
    /// Test each instruction form and conformance group of RFC 9669, and print a table
    Conformance(conformance::Arguments),
    /// Write a campaign's report as one HTML page
    Report(report::Arguments),
    /// Append findings to a known-issues file
    Known(known::Arguments),
    /// Write RFC 9669 programs as bpf_conformance .data files
    Generate(generate::Arguments),
    /// Download and cache the dependencies of a runtime family
    Setup(setup::Arguments),
    /// List each runtime with its version and features, or the reason why it is unavailable
    Runtimes,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Worker,
}

fn main() -> ExitCode {
    bpfdiff_fuzzer::restart_with_flags(&[]);
    let Cli { command, options } = Cli::parse();
    let is_bisecting = matches!(&command, Command::Run(arguments) if arguments.bisect);
    let result = prepare_command(&command, &options).and_then(|()| match command {
        Command::Fuzz(arguments) => fuzz::execute(&arguments, &options),
        Command::Run(arguments) => run::execute(&arguments, &options),
        Command::Reduce(arguments) => reduce::execute(&arguments, &options),
        Command::Conformance(arguments) => conformance::execute(&arguments, &options),
        Command::Report(arguments) => report::execute(&arguments, &options),
        Command::Known(arguments) => known::execute(&arguments, &options),
        Command::Generate(arguments) => generate::execute(&arguments, &options),
        Command::Setup(arguments) => setup::execute(&arguments, &options),
        Command::Runtimes => runtimes::execute(&options),
        Command::Completions { shell } => print_completions(shell),
        Command::Worker => fuzz::worker::execute(),
    });
    let status = result.unwrap_or_else(|error| {
        // A broken pipe means that a reader such as `head` has finished.
        let io_error = error.downcast_ref::<io::Error>();
        if io_error.is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            print_error(&error);
        }
        Status::Error
    });
    match status {
        Status::Error | Status::Inconclusive if is_bisecting => ExitCode::from(BISECT_SKIP_STATUS),
        _ => ExitCode::from(status as u8),
    }
}

/// Checks the environment, and keeps `command` from testing an outdated build of a kernel tree.
fn prepare_command(command: &Command, options: &GlobalOptions) -> anyhow::Result<()> {
    bpfdiff_fuzzer::check_environment()?;
    if matches!(
        command,
        Command::Fuzz(_) | Command::Run(_) | Command::Reduce(_) | Command::Conformance(_)
    ) {
        bpfdiff_vm::rebuild_stale_kernel(&options.selection.guest)?;
    }
    Ok(())
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "bpfdiff", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Status::Success)
}
