//! Deadlines and signals lose no finding, and leave no process behind.

use crate::{
    faulty::{Condition, Effect, Fault, read_hung_process_ids},
    harness::{PLUGIN_OPTION, PROBE_SLOT_LIMIT, TestDirectory, assert_reduced},
    support::{assert_contains, build_command, is_running, kill_and_wait, write_plugin},
};
use bpfdiff_findings::Record;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

/// Several times the longest wait that a test expects, and less than the time limit of a reduction.
const TIMEOUT: Duration = Duration::from_secs(25);

/// A campaign in the background. It is killed on drop, so that a failed test does not leave it running.
struct BackgroundCampaign(Child);

impl BackgroundCampaign {
    fn start(directory: &TestDirectory, arguments: &str) -> Self {
        let mut command = build_command(directory.path(), &format!("fuzz --seed 1 {arguments}"));
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for BackgroundCampaign {
    fn drop(&mut self) {
        kill_and_wait(&mut self.0);
    }
}

/// Polls `condition` until it is true, and panics with `description` after [`TIMEOUT`].
#[track_caller]
fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {description}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Returns a fault that makes the reduction of a generated program take many seconds.
fn create_reduction_delay() -> Fault {
    let condition = Condition::from_min_slot_count(PROBE_SLOT_LIMIT);
    Fault::new([condition], Effect::Delay(Duration::from_millis(200)))
}

#[test]
fn the_time_limit_starts_after_the_startup_probes() {
    // More than ten probes precede the first program.
    let effect = Effect::Delay(Duration::from_millis(40));
    let fault = Fault::new([Condition::SlotCount(0..=PROBE_SLOT_LIMIT)], effect);
    let output = TestDirectory::new(&[fault]).run_campaign("--time 0.4");
    assert!(output.get_runtime_count("p", "compared") > 1, "{}", output.json);
    output.assert_status(0);
}

#[test]
fn a_finding_survives_sigkill_during_reduction_and_the_next_campaign_reduces_it() {
    let fault = Fault::from_form("arsh32 reg", Effect::WrongValue);
    let directory = TestDirectory::new(&[fault.clone(), create_reduction_delay()]);
    let campaign = BackgroundCampaign::start(&directory, PLUGIN_OPTION);
    wait_until("a finding is stored", || {
        let records = Record::load_all(&directory.path().join("bpfdiff-out"));
        records.is_ok_and(|records| !records.is_empty())
    });
    drop(campaign);
    let record = directory.load_only_finding();
    assert!(record.is_incomplete);
    assert_contains(&record.summary.join("\n"), "cut short");

    directory.set_faults(&[fault]);
    let output = directory.run_campaign("--runs 1");
    assert_eq!(output.collect_field("findings", "id"), ["p-arsh32-reg"]);
    assert_eq!(output.collect_field("findings", "incomplete"), [false]);
    assert_reduced(&directory.load_only_finding());
}

#[test]
fn the_time_limit_ends_the_reduction_of_a_hang() {
    let hang = Fault::new([Condition::from_min_slot_count(100)], Effect::Hang);
    let directory = TestDirectory::new(&[create_reduction_delay(), hang]);
    let start = Instant::now();
    let output = directory.run_campaign("--time 0.5 --plugin-timeout 1");
    assert!(start.elapsed() < TIMEOUT, "the campaign took {:?}", start.elapsed());
    output.assert_status(1);
    assert_eq!(output.collect_field("findings", "kind"), ["hang"]);
    assert_eq!(output.collect_field("findings", "incomplete"), [true]);
}

#[test]
fn a_hung_plugin_behind_a_shell_wrapper_ends_with_the_campaign() {
    let hang = [Fault::new([Condition::from_min_slot_count(PROBE_SLOT_LIMIT)], Effect::Hang)];
    let signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL];
    let campaigns = signals.map(|signal| {
        let directory = TestDirectory::new(&hang);
        // The last command prevents the shell from replacing itself with the plugin.
        write_plugin(directory.path(), "wrapper", "./p.plugin \"$@\"\nexit $?");
        let arguments = "--plugin p=./wrapper --plugin-timeout 100";
        let campaign = BackgroundCampaign::start(&directory, arguments);
        let list_hung_processes = || read_hung_process_ids(directory.path(), "p");
        wait_until("the plugin hangs", || !list_hung_processes().is_empty());
        assert!(is_running(&list_hung_processes()[0]));
        kill(Pid::from_raw(campaign.0.id() as i32), signal).unwrap();
        (signal, campaign, directory)
    });
    for (signal, mut campaign, directory) in campaigns {
        wait_until(&format!("{signal} ends the campaign"), || {
            campaign.0.try_wait().unwrap().is_some()
        });
        wait_until(&format!("{signal} ends the plugin"), || {
            !read_hung_process_ids(directory.path(), "p").iter().any(|id| is_running(id))
        });
    }
}
