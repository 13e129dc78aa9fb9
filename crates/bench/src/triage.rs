//! The `triage` benchmark: checks that a campaign reports exactly one short finding for each
//! injected fault, names the faulty instruction, and keeps comparing programs afterwards.

use crate::{
    injected::{FaultKind, InjectedFault, generate_faults, generate_faults_of_kind, start_engines},
    known_issues::measure_known_issues,
};
use anyhow::{Context, ensure};
use bpfdiff_executor::Isolation;
use bpfdiff_fuzzer::{Config, Fuzzer, MAX_INPUT, Stats, generate_random_input};
use bpfdiff_model::Model;
use bpfdiff_oracle::{Verdict, known::KnownIssues};
use bpfdiff_triage::{Reduced, Triage, TriageResult};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::{
    env, fmt,
    process::{Command, Stdio},
    slice,
    time::{Duration, Instant},
};

/// The maximum length of a passing finding, unless its fault requires a long program.
const MAX_INSTRUCTIONS: usize = 10;
/// The percentage of the offered programs that should be compared after a finding.
const TARGET_COMPARED_PERCENT: f64 = 95.0;
const FAULTS_PER_GROUP: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Seed from which the injected faults are generated
    #[arg(long, default_value_t = 31_337)]
    seed: u64,
    /// Number of campaigns with one injected miscompilation
    #[arg(long = "faults", value_name = "COUNT", default_value_t = 60)]
    fault_count: usize,
    /// Number of campaigns for each of the kinds rejection, error exit and crash
    #[arg(long = "failures", value_name = "COUNT", default_value_t = 12)]
    failure_count: usize,
    /// Number of campaigns with one injected hang
    #[arg(long = "hangs", value_name = "COUNT", default_value_t = 4)]
    hang_count: usize,
    /// Number of campaigns with five injected miscompilations
    #[arg(long = "groups", value_name = "COUNT", default_value_t = 6)]
    group_count: usize,
    /// Run only the campaign with this index of each kind, and print its findings
    #[arg(long = "only", value_name = "INDEX")]
    only_index: Option<usize>,
    /// Duration of a campaign that has no finding
    #[arg(long, default_value_t = 20)]
    seconds: u64,
    /// Duration of a campaign after the reduction of its first finding
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    seconds_after_finding: u64,
    /// Duration of the run for each built-in known issue on each engine; 0 skips these runs
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    seconds_per_issue: u64,
    /// Print the findings of each campaign that does not pass
    #[arg(long)]
    verbose: bool,
    /// Run this campaign, given as JSON, in this process
    #[arg(long, hide = true)]
    campaign: Option<String>,
}

/// Identifies one campaign among those of a seed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Campaign {
    /// The fault of this kind with this index.
    SingleFault(FaultKind, usize),
    /// The group of miscompilations with this index.
    FaultGroup(usize),
}

/// The last line that the process of a campaign prints, as JSON.
#[derive(Default, Serialize, Deserialize)]
struct CampaignSummary {
    is_pass: bool,
    compared_share: Option<ComparedShare>,
    reduction_times: Vec<Duration>,
}

/// A finding that triage classified as a new bug.
struct TimedFinding {
    reduced: Reduced,
    reduction_time: Duration,
}

#[derive(Default)]
struct CampaignResult {
    findings: Vec<TimedFinding>,
    /// The number of mismatches that triage merged into one of `findings`.
    duplicate_count: usize,
    /// The statistics up to and including the program of the first finding.
    stats_at_first_finding: Option<Stats>,
    final_stats: Stats,
}

impl CampaignResult {
    /// Returns the lowest share among the engines of `fault`, over the programs after the first
    /// finding. Returns `None` if there is no finding.
    fn compute_compared_share(&self, fault: &InjectedFault) -> Option<ComparedShare> {
        let initial_stats = self.stats_at_first_finding.as_ref()?;
        ComparedShare::find_minimum(fault.engine_names.iter().map(|&name| {
            let (initial, last) = (initial_stats.runtimes[name], self.final_stats.runtimes[name]);
            ComparedShare {
                compared: last.compared - initial.compared,
                offered: last.offered - initial.offered,
            }
        }))
    }
}

/// The number of programs that one engine was offered, and that it was compared on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ComparedShare {
    pub(crate) compared: u64,
    pub(crate) offered: u64,
}

impl ComparedShare {
    /// Returns 0 if no program was offered.
    fn to_percent(self) -> f64 {
        100.0 * self.compared as f64 / self.offered.max(1) as f64
    }

    fn find_minimum(shares: impl IntoIterator<Item = Self>) -> Option<Self> {
        shares.into_iter().min_by(|left, right| left.to_percent().total_cmp(&right.to_percent()))
    }
}

impl fmt::Display for ComparedShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1}% of {}", self.to_percent(), self.offered)
    }
}

pub(crate) fn run_benchmark(arguments: &Arguments) -> anyhow::Result<()> {
    if let Some(campaign) = &arguments.campaign {
        let summary = match serde_json::from_str(campaign)? {
            Campaign::SingleFault(kind, index) => measure_single_fault(arguments, kind, index),
            Campaign::FaultGroup(index) => measure_fault_group(arguments, index),
        };
        println!("{}", serde_json::to_string(&summary)?);
        return Ok(());
    }
    for (kind, fault_count) in [
        (FaultKind::Miscompilation, arguments.fault_count),
        (FaultKind::Rejection, arguments.failure_count),
        (FaultKind::ErrorExit, arguments.failure_count),
        (FaultKind::Crash, arguments.failure_count),
        (FaultKind::Hang, arguments.hang_count),
    ] {
        if fault_count > 0 {
            measure_single_faults(arguments, kind, fault_count)?;
        }
    }
    if arguments.only_index.is_some() {
        return Ok(());
    }
    for index in 0..arguments.group_count {
        run_in_subprocess(Campaign::FaultGroup(index))?;
    }
    if arguments.seconds_per_issue > 0 {
        measure_known_issues(Duration::from_secs(arguments.seconds_per_issue))?;
    }
    Ok(())
}

/// Runs one campaign for each of `fault_count` faults of `kind`, and prints a table of the results.
fn measure_single_faults(
    arguments: &Arguments,
    kind: FaultKind,
    fault_count: usize,
) -> anyhow::Result<()> {
    println!(
        "| Index | Injected {kind} | Findings | Duplicates | Instructions | Seconds to reduce \
         | Compared | Result |"
    );
    println!("| ---: | --- | ---: | ---: | ---: | ---: | ---: | --- |");
    let mut campaign_count = 0;
    let mut pass_count = 0;
    let mut shares = Vec::new();
    let mut reduction_times = Vec::new();
    for index in 0..fault_count {
        if arguments.only_index.is_some_and(|only_index| only_index != index) {
            continue;
        }
        let summary = run_in_subprocess(Campaign::SingleFault(kind, index))?;
        campaign_count += 1;
        pass_count += usize::from(summary.is_pass);
        shares.extend(summary.compared_share);
        reduction_times.extend(summary.reduction_times);
    }

    println!("\nPassed: {pass_count} of {campaign_count} faults of kind {kind}.");
    if let Some(minimum) = ComparedShare::find_minimum(shares.iter().copied()) {
        let on_target = shares.iter().filter(|share| share.to_percent() >= TARGET_COMPARED_PERCENT);
        println!(
            "Compared after the finding: at least {TARGET_COMPARED_PERCENT}% for {} of {} faults \
             that were found, minimum {minimum}.",
            on_target.count(),
            shares.len(),
        );
    }
    reduction_times.sort();
    if let Some(maximum) = reduction_times.last() {
        let median = reduction_times[reduction_times.len() / 2];
        println!("Reduction time: median {median:.3?}, maximum {maximum:.3?}.");
    }
    println!();
    Ok(())
}

/// Runs `campaign` in a child process with this process's arguments, and prints its output.
///
/// Like a worker, each campaign then starts its fork servers from a process that has run no program
/// and recovered from no crash.
fn run_in_subprocess(campaign: Campaign) -> anyhow::Result<CampaignSummary> {
    let output = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .args(["--campaign", &serde_json::to_string(&campaign)?])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "campaign {campaign:?} failed with {}", output.status);
    let stdout = String::from_utf8(output.stdout)?;
    let (report, summary) = stdout
        .trim_end()
        .rsplit_once('\n')
        .with_context(|| format!("campaign {campaign:?} printed no summary"))?;
    println!("{report}");
    Ok(serde_json::from_str(summary)?)
}

/// Runs the campaign for fault `index` of `kind`, and prints its table row.
fn measure_single_fault(arguments: &Arguments, kind: FaultKind, index: usize) -> CampaignSummary {
    let fault =
        generate_faults_of_kind(arguments.seed, kind).nth(index).expect("the iterator is infinite");
    let campaign = run_campaign(slice::from_ref(&fault), arguments);
    let CampaignResult { findings, duplicate_count, .. } = &campaign;
    let first = findings.first();
    let instruction_count = first.map_or(0, |first| count_instructions(&first.reduced));
    let seconds = first.map_or(0.0, |first| first.reduction_time.as_secs_f64());
    let compared_share = campaign.compute_compared_share(&fault);
    let result = check_findings(&fault, findings);
    println!(
        "| {index} | {fault} | {} | {duplicate_count} | {instruction_count} | {seconds:.3} | {} | {} |",
        findings.len(),
        compared_share.map_or_default(|share| share.to_string()),
        result.err().unwrap_or("passed"),
    );
    if arguments.only_index.is_some() || (arguments.verbose && result.is_err()) {
        print_findings(findings);
    }
    let reduction_times = findings.iter().map(|finding| finding.reduction_time).collect();
    CampaignSummary { is_pass: result.is_ok(), compared_share, reduction_times }
}

/// Checks that `findings` is one short finding that reproduces `fault` and names an instruction
/// that it affects. The error describes the first requirement that is not met.
fn check_findings(fault: &InjectedFault, findings: &[TimedFinding]) -> Result<(), &'static str> {
    let reduced = match findings {
        [] => return Err("not found"),
        [finding] => &finding.reduced,
        _ => return Err("several findings"),
    };
    if !diverges_with_faults(reduced, slice::from_ref(fault)) {
        return Err("does not reproduce");
    }
    if diverges_with_faults(reduced, &[]) {
        return Err("reproduces without the fault");
    }
    if count_instructions(reduced) > MAX_INSTRUCTIONS && !fault.requires_long_program() {
        return Err("too many instructions");
    }
    let divergence = reduced.first_divergence.as_ref().ok_or("not localized")?;
    let affected_indices =
        fault.find_affected_indices(&reduced.finding.case, &mut Model::default());
    if !affected_indices.contains(&divergence.slot.index()) {
        return Err("wrong instruction");
    }
    Ok(())
}

fn count_instructions(reduced: &Reduced) -> usize {
    reduced.finding.case.code.instructions().count()
}

/// Runs the campaign for group `index`, and prints how many of its faults the findings expose.
fn measure_fault_group(arguments: &Arguments, index: usize) -> CampaignSummary {
    let faults = generate_faults(arguments.seed).skip(index * FAULTS_PER_GROUP);
    let group: Vec<_> = faults.take(FAULTS_PER_GROUP).collect();
    let findings = run_campaign(&group, arguments).findings;
    let mut exposed_count = 0;
    for fault in &group {
        let single_fault = slice::from_ref(fault);
        if findings.iter().any(|finding| diverges_with_faults(&finding.reduced, single_fault)) {
            exposed_count += 1;
        }
    }
    let finding_count = findings.len();
    println!("{finding_count} findings expose {exposed_count} of {FAULTS_PER_GROUP} faults.");
    let is_pass = finding_count == FAULTS_PER_GROUP && exposed_count == FAULTS_PER_GROUP;
    if arguments.verbose && !is_pass {
        print_findings(&findings);
    }
    CampaignSummary { is_pass, ..CampaignSummary::default() }
}

fn print_findings(findings: &[TimedFinding]) {
    for TimedFinding { reduced, .. } in findings {
        println!("{reduced}{}", reduced.signature.issue.to_toml());
    }
}

/// Runs the loop of a campaign worker, with random inputs and with `faults` injected.
fn run_campaign(faults: &[InjectedFault], arguments: &Arguments) -> CampaignResult {
    let mut triage = Triage::new(KnownIssues::built_in());
    let config = Config { isolation: Isolation::InProcess, ..Config::default() };
    let mut fuzzer = Fuzzer::new(start_engines(faults), triage.known_issues(), config);
    fuzzer.checker.start_fork_servers();

    let mut rng = Rng::with_seed(1);
    let mut input = [0; MAX_INPUT];
    let mut campaign = CampaignResult::default();
    let mut deadline = Instant::now() + Duration::from_secs(arguments.seconds);
    while Instant::now() < deadline {
        let input_size = generate_random_input(&mut rng, &mut input);
        let Verdict::Diverge(finding) = fuzzer.check_input(&input[..input_size], &mut ()) else {
            continue;
        };
        let reduction_start = Instant::now();
        let result = triage.deduplicate(&mut fuzzer.checker, *finding, Isolation::ForkServer, None);
        fuzzer.set_known_issues(&triage.collect_issues());
        if let TriageResult::New(reduced) = result {
            let reduction_time = reduction_start.elapsed();
            campaign.findings.push(TimedFinding { reduced: *reduced, reduction_time });
        } else {
            campaign.duplicate_count += 1;
        }
        if campaign.stats_at_first_finding.is_none() {
            campaign.stats_at_first_finding = Some(fuzzer.stats());
            deadline = Instant::now() + Duration::from_secs(arguments.seconds_after_finding);
        }
    }
    CampaignResult { final_stats: fuzzer.stats(), ..campaign }
}

/// Returns true if the program of `reduced` diverges on engines with exactly `faults` injected.
fn diverges_with_faults(reduced: &Reduced, faults: &[InjectedFault]) -> bool {
    let mut fuzzer =
        Fuzzer::new(start_engines(faults), &KnownIssues::built_in(), Config::default());
    matches!(fuzzer.check_file(&reduced.finding.to_data_file()), Verdict::Diverge(_))
}
