//! The options that the command line and the fuzz targets share.

use crate::{Config, Fuzzer};
use anyhow::anyhow;
use bpfdiff_executor::{Isolation, Runtime};
use bpfdiff_oracle::{known::KnownIssues, reproduce::review_known_issues};
use bpfdiff_testcase::read_text;
#[cfg(feature = "clap")]
use clap::builder::FalseyValueParser;
use serde::{Deserialize, Serialize};
use std::{env, path::PathBuf};

const KNOWN_ISSUES_VARIABLE: &str = "BPFDIFF_KNOWN_ISSUES";
const NO_KNOWN_ISSUES_VARIABLE: &str = "BPFDIFF_NO_KNOWN_ISSUES";
const NO_REPAIR_VARIABLE: &str = "BPFDIFF_NO_REPAIR";
const NO_FEEDBACK_VARIABLE: &str = "BPFDIFF_NO_FEEDBACK";
/// The values that turn a flag's variable off, as in clap's `FalseyValueParser`.
const FALSE_VALUES: [&str; 7] = ["", "0", "f", "false", "n", "no", "off"];

/// The options that do not depend on the runtimes. A fuzz target reads them from the environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Options {
    /// A known-issues file to use in addition to the built-in ones
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", env = KNOWN_ISSUES_VARIABLE, global = true))]
    pub known_issues: Option<PathBuf>,
    /// Report known issues as findings, and apply no workarounds
    #[cfg_attr(feature = "clap", arg(long, env = NO_KNOWN_ISSUES_VARIABLE, value_parser = FalseyValueParser::new(), global = true))]
    pub no_known_issues: bool,
    /// Do not repair programs that a verifier rejects or that fault in the model
    #[cfg_attr(feature = "clap", arg(long, env = NO_REPAIR_VARIABLE, value_parser = FalseyValueParser::new(), global = true))]
    pub no_repair: bool,
    /// Mutate the bytecode of each generated program, as the `bytecode` fuzz target does
    #[cfg_attr(feature = "clap", arg(long, global = true))]
    pub bytecode: bool,
    /// Use no coverage feedback, so that every input is fresh
    #[cfg_attr(feature = "clap", arg(long, env = NO_FEEDBACK_VARIABLE, value_parser = FalseyValueParser::new(), global = true))]
    pub no_feedback: bool,
}

impl Options {
    /// Reads the options from their `BPFDIFF_*` variables. `bytecode` has none, and is false.
    pub fn from_env() -> Self {
        let read_flag = |name| {
            env::var_os(name).is_some_and(|value| {
                !FALSE_VALUES.iter().any(|text| value.eq_ignore_ascii_case(text))
            })
        };
        Self {
            known_issues: env::var_os(KNOWN_ISSUES_VARIABLE).map(PathBuf::from),
            no_known_issues: read_flag(NO_KNOWN_ISSUES_VARIABLE),
            no_repair: read_flag(NO_REPAIR_VARIABLE),
            bytecode: false,
            no_feedback: read_flag(NO_FEEDBACK_VARIABLE),
        }
    }

    /// Returns the built-in known issues and those in `known_issues`, or none with `no_known_issues`.
    pub fn load_known_issues(&self) -> anyhow::Result<KnownIssues> {
        if self.no_known_issues {
            return Ok(KnownIssues::default());
        }
        let mut known_issues = KnownIssues::built_in();
        if let Some(path) = &self.known_issues {
            let file = read_text(path)?.parse::<KnownIssues>();
            known_issues.issues.extend(file.map_err(|error| anyhow!(error.in_file(path)))?.issues);
        }
        Ok(known_issues)
    }

    /// Returns the configuration that these options select, with `isolation`.
    pub fn to_config(&self, isolation: Isolation) -> Config {
        Config {
            isolation,
            repair: !self.no_repair,
            mutate_bytecode: self.bytecode,
            ..Config::default()
        }
    }

    /// Creates a fuzzer for the runtimes that `start_runtimes` returns. Prints, and does not work
    /// around, each known issue that they have fixed.
    pub fn create_fuzzer(
        &self,
        start_runtimes: impl FnOnce() -> anyhow::Result<Vec<Box<dyn Runtime>>>,
        isolation: Isolation,
    ) -> anyhow::Result<Fuzzer> {
        let mut known_issues = self.load_known_issues()?;
        let mut fuzzer =
            Fuzzer::new(start_runtimes()?, &KnownIssues::default(), self.to_config(isolation));
        // A reproducer can crash, so it is replayed only where a fork server is allowed.
        if isolation != Isolation::SingleProcess {
            for fixed_issue in
                review_known_issues(&mut fuzzer.checker, &mut known_issues).fixed_issues
            {
                eprintln!("{fixed_issue}");
            }
        }
        fuzzer.set_known_issues(&known_issues);
        Ok(fuzzer)
    }
}
