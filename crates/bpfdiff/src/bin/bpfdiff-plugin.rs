//! The reference model as a plugin for bpf_conformance's runner.

use anyhow::{Context, bail};
use bpfdiff_isa::{Code, Dialect, MAX_SLOTS};
use bpfdiff_model::{ExecutionResult, Model};
use bpfdiff_testcase::Case;
use clap::Parser;
use std::io::{self, Read, Write};

/// Runs the bytecode on standard input, in hexadecimal, on bpfdiff's model, and prints r0.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The input memory, in hexadecimal
    memory: Option<String>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { memory } = Arguments::parse();
    // The limit allows 64 characters for each slot of the longest program.
    let text = io::read_to_string(io::stdin().take(64 * MAX_SLOTS as u64))?;
    let code =
        Code::decode(&decode_hex(&text).context("invalid bytecode on stdin")?, Dialect::Rfc9669)?;
    let memory = decode_hex(&memory.unwrap_or_default()).context("invalid memory argument")?;
    match Model::default().run(&Case { memory, ..Case::new(code) }, &mut ()) {
        ExecutionResult::Returned(result) => Ok(writeln!(io::stdout(), "{result:x}")?),
        stopped => bail!("the model stopped with {stopped}"),
    }
}

fn decode_hex(text: &str) -> anyhow::Result<Vec<u8>> {
    Ok(const_hex::decode(text.split_whitespace().collect::<String>())?)
}
