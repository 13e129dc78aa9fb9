//! The `verifier` benchmark: the CPU time in which a default campaign exposes each fault of a verifier.

mod faults;

use crate::BPFDIFF_PATH;
use anyhow::{Context, ensure};
use bpfdiff_findings::Record;
use bpfdiff_testcase::DataFile;
use faults::{FAULTS, PARAMETER, inject_faults};
use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
    thread,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An unpacked linux-source-7.3. The faults are written into it
    tree: PathBuf,
    /// The faults to run, by index [default: the second half]
    #[arg(long, value_delimiter = ',')]
    only: Vec<usize>,
    /// The time limit for each fault
    #[arg(long, default_value_t = 120)]
    seconds: u32,
    /// For how many more seconds to look for a second finding
    #[arg(long, default_value_t = 15)]
    further_seconds: u32,
    /// The number of campaigns that run at once
    #[arg(long, default_value_t = 2)]
    jobs: usize,
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Keep the campaigns in this directory
    #[arg(long = "out", value_name = "DIRECTORY")]
    output_directory: Option<PathBuf>,
}

/// The result for a fault that was exposed.
struct Exposure {
    /// The whole command, with its boots and the reduction.
    cpu_seconds: f64,
    id: String,
    insn_count: usize,
    finding_count: usize,
}

pub(crate) fn run_benchmark(arguments: &Arguments) -> anyhow::Result<()> {
    let mut indices = arguments.only.clone();
    if indices.is_empty() {
        indices.extend(FAULTS.len() / 2..FAULTS.len());
    }
    ensure!(
        indices.iter().all(|&index| index < FAULTS.len()),
        "there are only {} faults",
        FAULTS.len()
    );
    inject_faults(&arguments.tree)?;
    let status = Command::new(BPFDIFF_PATH)
        .args(["setup", "linux", "--source"])
        .arg(&arguments.tree)
        .stdout(Stdio::null())
        .status()?;
    ensure!(status.success(), "`bpfdiff setup` ended with {status}");

    let temporary_directory = tempfile::tempdir()?;
    let directory = arguments.output_directory.as_deref().unwrap_or(temporary_directory.path());
    println!(
        "| Index | Fault | CPU-seconds | Finding | Instructions | Findings |\n| ---: | --- | ---: | --- | ---: | ---: |"
    );
    let queue = Mutex::new(indices.iter());
    let take_index = || queue.lock().expect("no job panics").next().copied();
    let run_job = || -> anyhow::Result<Vec<f64>> {
        let mut times = Vec::new();
        while let Some(index) = take_index() {
            let exposure = expose_fault(arguments, index, &directory.join(index.to_string()))?;
            let cells = exposure.as_ref().map_or(
                "missed | | |".into(),
                |Exposure { cpu_seconds, id, insn_count, finding_count }| {
                    format!("{cpu_seconds:.1} | {id} | {insn_count} | {finding_count}")
                },
            );
            println!("| {index} | {} | {cells} |", FAULTS[index].description);
            times.push(exposure.map_or(f64::INFINITY, |exposure| exposure.cpu_seconds));
        }
        Ok(times)
    };
    let results: anyhow::Result<Vec<_>> = thread::scope(|scope| {
        let jobs: Vec<_> = (0..arguments.jobs.max(1)).map(|_| scope.spawn(run_job)).collect();
        jobs.into_iter().map(|job| job.join().expect("no job panics")).collect()
    });
    let mut times = results?.concat();
    times.sort_by(f64::total_cmp);
    let exposed_count =
        times.iter().filter(|&&seconds| seconds <= arguments.seconds.into()).count();
    println!(
        "\n{exposed_count} of {} exposed, with a median of {:.1} CPU-seconds",
        times.len(),
        times[times.len() / 2]
    );
    Ok(())
}

fn expose_fault(
    arguments: &Arguments,
    index: usize,
    directory: &Path,
) -> anyhow::Result<Option<Exposure>> {
    ensure!(
        !directory.exists(),
        "{} exists, so its campaign would be resumed",
        directory.display()
    );
    let run_campaign = |seconds: u32, options: &[&str]| -> anyhow::Result<f64> {
        let output = Command::new(BPFDIFF_PATH)
            .args(["fuzz", "--runtimes", "linux", "--jobs", "1", "--json", "--source"])
            .arg(&arguments.tree)
            .args([
                format!("--kernel-args={PARAMETER}={index}"),
                format!("--time={seconds}"),
                format!("--seed={}", arguments.seed),
            ])
            .args(options)
            .arg("--out")
            .arg(directory)
            .output()?;
        let summary =
            serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap_or_default();
        summary["cpu_seconds"]
            .as_f64()
            .with_context(|| format!("fault {index}: {}", String::from_utf8_lossy(&output.stderr)))
    };
    let cpu_seconds = run_campaign(arguments.seconds, &["--max-findings=1"])?;
    let Some(record) = Record::load_all(directory)?.into_iter().next().transpose()? else {
        return Ok(None);
    };
    let file: DataFile = fs::read_to_string(record.get_program_path())?.parse()?;
    if arguments.further_seconds > 0 {
        run_campaign(arguments.further_seconds, &[])?;
    }
    Ok(Some(Exposure {
        cpu_seconds,
        id: record.id(),
        insn_count: file.case.code.instructions().count(),
        finding_count: Record::load_all(directory)?.len(),
    }))
}
