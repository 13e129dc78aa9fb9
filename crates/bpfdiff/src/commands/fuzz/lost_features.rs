//! Finds the capabilities that a runtime lacks, although they are required, or its older release or an
//! earlier run had them.

use bpfdiff_executor::{Info, ProbePolicy, RejectedProbe};
use bpfdiff_findings::History;

use bpfdiff_oracle::{
    CheckOptions, Checker, Finding,
    reproduce::{Reproduction, reproduce},
};
use bpfdiff_runtimes::Selection;
use bpfdiff_testcase::Case;

/// Returns a `rejects-valid` finding for the probe of each such capability.
pub(super) fn find_lost_features(
    checker: &mut Checker,
    selection: &Selection,
    history: &History,
    options: &CheckOptions<'_>,
) -> Vec<Finding> {
    let mut lost_probes = Vec::new();
    for (index, info) in checker.infos().enumerate() {
        let is_newer_release =
            selection.find_release_pair().is_some_and(|[_, new]| info.family == new);
        let older_release = info
            .counterpart
            .as_ref()
            .filter(|_| is_newer_release)
            .and_then(|name| checker.find_runtime(name));
        for probe in &info.rejected_probes {
            let is_in_older_release = older_release.is_some_and(|older| {
                checker.info(older).rejected_probes.iter().all(|other| other.name != probe.name)
            });
            let is_lost = match probe.policy {
                ProbePolicy::Optional => is_in_older_release || was_supported(history, info, probe),
                policy => policy == ProbePolicy::Required,
            };
            if is_lost {
                lost_probes.push((index, Case { must_load: true, ..probe.case.clone() }));
            }
        }
    }
    let mut findings = Vec::new();
    for (index, case) in lost_probes {
        if let Reproduction::Fails(finding) = reproduce(checker, index, &case, options) {
            findings.push(*finding);
        }
    }
    findings
}

/// Returns true if `history` shows that the runtime `info` accepted `probe` in the previous run.
fn was_supported(history: &History, info: &Info, probe: &RejectedProbe) -> bool {
    let Some(previous) = history.runtimes.get(&*info.name) else { return false };
    if previous.architecture.as_deref() != info.architecture.as_deref() {
        return false;
    }
    if let Some(unsupported) = &previous.unsupported {
        return !unsupported.contains_key(&probe.name);
    }
    // Release 0.1.0 recorded only the supported forms.
    let features = info.features(probe.case.dialect());
    let mut forms = probe.case.code.instructions().map(|(_, insn)| insn.form);
    forms.any(|form| !features.has(form) && previous.supported.contains(&form.to_string()))
}
