//! Decides whether a campaign has compared enough for the absence of findings to mean something.

use bpfdiff_fuzzer::{RuntimeStats, Stats};

/// A runtime that is offered fewer programs can fail to compare half of them by chance.
const MIN_OFFERED_FOR_RATIO: u64 = 20;

/// Returns the reasons why the run with `stats` has compared too little. With `mutates_bytecode` it
/// tests for crashes, so most of its programs need not be compared.
pub(super) fn list_inconclusive_reasons(stats: &Stats, mutates_bytecode: bool) -> Vec<String> {
    let mut reasons = Vec::new();
    if stats.runtimes.values().all(|runtime| runtime.compared == 0) {
        reasons.push("no program was compared".into());
    }
    for (name, &RuntimeStats { compared, offered, skipped, with_claims, without_claims, .. }) in
        &stats.runtimes
    {
        if without_claims >= MIN_OFFERED_FOR_RATIO.max(with_claims) {
            reasons.push(format!(
                "{name} reported its ranges for {with_claims} of {} programs",
                with_claims + without_claims
            ));
        }
        if !mutates_bytecode && offered >= MIN_OFFERED_FOR_RATIO && compared * 2 < offered {
            reasons.push(format!(
                "{name} was compared on {compared} of {offered} programs: {skipped}"
            ));
        }
    }
    reasons
}
