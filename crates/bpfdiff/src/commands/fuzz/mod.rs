//! `bpfdiff fuzz`: a campaign process that stores findings, and worker processes that fuzz.

mod arguments;
mod campaign;
mod clock;
mod collector;
mod inconclusive;
mod jobs;
mod lost_features;
mod orphans;
mod preflight;
mod progress;
mod protocol;
mod rejections;
mod releases;
mod summary;
pub(crate) mod worker;
mod worker_process;

pub(crate) use arguments::Arguments;

use crate::{
    context::{GlobalOptions, Status},
    output::print_notice,
};
use bpfdiff_executor::get_process_cpu_seconds;
use bpfdiff_findings::Store;
use campaign::Campaign;

pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    // A script that ends in `exec` passes on the CPU time of everything that it has run.
    let inherited_cpu_seconds = get_process_cpu_seconds();
    // These checks come first, so that a usage error creates no output directory.
    options.selection.validate_selectors()?;
    let seeds = arguments.read_seeds()?;
    let mut store = Store::open(&arguments.output_directory)?;
    let preflight = preflight::run_preflight(options, &mut store)?;
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u32(..).into());
    print_notice(format_args!("fuzzing {} with seed {seed}", options.selection.resolve_list()));

    let mut campaign = Campaign::new(arguments, options, store, &preflight, seeds, seed);
    campaign.run()?;
    let cpu_seconds = get_process_cpu_seconds() - inherited_cpu_seconds;
    let summary = summary::Summary::new(&campaign, options, &preflight, seed, cpu_seconds);
    if options.json {
        summary.print_json()?
    } else {
        summary.print_text()?
    }
    Ok(Status::from_results(
        !campaign.findings.new_ids.is_empty(),
        &campaign.findings.store.history.inconclusive,
    ))
}
