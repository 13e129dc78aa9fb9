//! `bpfdiff runtimes`: lists the runtimes with their dialects and features.

use crate::{
    context::{GlobalOptions, Status},
    output::{print_json, print_line},
};
use bpfdiff_executor::{Info, MODEL_NAME};
use bpfdiff_isa::{Dialect, Features};
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;

/// The model's `role` in the JSON output.
const MODEL_ROLE: &str = "referee";

/// One element of `runtimes` in the JSON output.
#[derive(Serialize)]
struct Row {
    name: String,
    version: String,
    role: &'static str,
    dialects: Vec<&'static str>,
    features: Vec<String>,
}

impl Row {
    fn new(info: &Info, role: &'static str) -> Self {
        let features: Features =
            info.dialects.iter().map(|&dialect| info.features(dialect)).collect();
        let mut dialects: Vec<_> = info.dialects.iter().map(|dialect| dialect.name()).collect();
        dialects.sort_unstable();
        Self {
            name: info.name.to_string(),
            version: info.version.to_string(),
            role,
            dialects,
            features: features.names(),
        }
    }
}

pub(crate) fn execute(options: &GlobalOptions) -> anyhow::Result<Status> {
    let model = Info {
        dialects: &Dialect::ALL,
        lacks: Features::empty(),
        ..Info::new(MODEL_NAME, env!("CARGO_PKG_VERSION"))
    };
    let mut rows = vec![Row::new(&model, MODEL_ROLE)];
    let mut unavailable = BTreeMap::new();
    for (name, started) in options.selection.start_each()? {
        match started.map(|runtime| runtime.info()) {
            Ok(info) => {
                rows.push(Row::new(&info, if info.is_engine() { "engine" } else { "verifier" }))
            }
            Err(reason) => _ = unavailable.insert(name, reason),
        }
    }
    if options.json {
        print_json(&json!({ "runtimes": rows, "unavailable": unavailable }))?;
        return Ok(Status::Success);
    }
    for Row { name, version, role, dialects, features } in rows {
        let role = if role == MODEL_ROLE { "reference model" } else { role };
        print_line(format_args!("{name} {version} ({role})"))?;
        print_line(format_args!("  dialects: {}", dialects.join(" ")))?;
        print_line(format_args!("  features: {}", features.join(" ")))?;
    }
    for (name, reason) in unavailable {
        print_line(format_args!("{name} is unavailable: {reason}"))?;
    }
    Ok(Status::Success)
}
