//! Selects, from an input's header, the runtimes that receive its program.

use bpfdiff_executor::{Info, Pace};
use bpfdiff_generator::{Header, Target};
use bpfdiff_isa::{Dialect, Features};
use bpfdiff_oracle::{Checker, RuntimeSet};
use bpfdiff_testcase::{CallLimits, Exposure};

/// The number of values of [`Header::runtime`].
const SELECTOR_COUNT: f64 = 65_536.0;
/// The share of an analysing engine's programs that do not test its verifier's ranges. It is divided by the
/// number of engines that load each of them, because only one loads a program for the verifier.
const ORDINARY_PERCENT: u32 = 55;
/// The share of programs that test the ranges of a verifier that has no engine.
const VERIFIER_PERCENT_WITHOUT_ENGINE: u32 = 80;
/// Features that many runtimes lack. Without a runtime, a third of the programs omit them.
const RECENT_FEATURES: Features = Features::SIGNED_DIVISION
    .union(Features::MOVSX)
    .union(Features::SIGNED_LOADS)
    .union(Features::BSWAP)
    .union(Features::LONG_JUMP)
    .union(Features::ATOMICS);

/// A generator configuration, with the runtimes that can run its programs.
#[derive(Clone, Copy)]
pub(crate) struct RuntimeGroup {
    pub(crate) target: Target,
    /// The runtimes that support all of `target.features`.
    pub(crate) runtimes: RuntimeSet,
    /// Engines that share the primary runtime's process but lack a feature. Each receives the
    /// programs that do not use the features that it lacks.
    pub(crate) optional_runtimes: RuntimeSet,
}

/// A runtime for which programs are generated, so that all of its features are tested.
struct PrimaryRuntime {
    /// The exclusive upper bound of its range of [`Header::runtime`].
    selector_end: u32,
    /// One group for each of its dialects.
    groups: Vec<RuntimeGroup>,
}

/// Maps each header to a [`RuntimeGroup`], and gives slow runtimes proportionally fewer programs.
pub(crate) struct RuntimeScheduler(Vec<PrimaryRuntime>);

impl RuntimeScheduler {
    pub(crate) fn new(checker: &Checker) -> Self {
        let total_weight: f64 = checker.infos().map(get_weight).sum();
        let engines = checker.select_runtimes(Info::is_engine);
        let mut cumulative_weight = 0.0;
        let mut primary_runtimes = Vec::new();
        for (index, info) in checker.infos().enumerate() {
            let mut groups: Vec<_> = info
                .dialects
                .iter()
                .map(|&dialect| create_group(checker, index, dialect))
                .collect();
            // A verifier's programs are worth more in a dialect in which an engine also runs them.
            // A dialect with maps tests other parts of it.
            if groups.iter().any(|group| group.runtimes.intersects(engines)) {
                groups.retain(|group| {
                    group.runtimes.intersects(engines)
                        || group.target.features.contains(Features::MAPS)
                });
            }
            cumulative_weight += get_weight(info);
            let selector_end = (cumulative_weight / total_weight * SELECTOR_COUNT).round() as u32;
            primary_runtimes.push(PrimaryRuntime { selector_end, groups });
        }
        Self(primary_runtimes)
    }

    /// Returns the group for `header`. Without any runtime, its target is bpf_conformance.
    pub(crate) fn select_group(&self, header: &Header) -> RuntimeGroup {
        if let Some(primary) =
            self.0.iter().find(|primary| u32::from(header.runtime) < primary.selector_end)
        {
            return primary.groups[usize::from(header.dialect) % primary.groups.len()];
        }
        let mut target = Target::CONFORMANCE;
        target.features.set(RECENT_FEATURES, header.dialect % 3 != 2);
        RuntimeGroup {
            target,
            runtimes: RuntimeSet::default(),
            optional_runtimes: RuntimeSet::default(),
        }
    }
}

/// Returns true if the runtime of `info` gets the inputs that select a program for the verifier of `target`. Another
/// engine with the same verifier would only repeat the load.
pub(crate) fn receives_verifier_inputs(info: &Info, target: &Target) -> bool {
    info.reports_claims || !(info.analyses && target.reports_claims)
}

fn get_weight(info: &Info) -> f64 {
    match info.pace {
        Pace::Fast => 1.0,
        Pace::Slow { rarity, .. } => 1.0 / f64::from(rarity),
    }
}

fn create_group(checker: &Checker, primary_index: usize, dialect: Dialect) -> RuntimeGroup {
    let primary = checker.info(primary_index);
    let features = primary.features(dialect);
    // Engines that share an external process cost little more together than one alone.
    let shares_process =
        |info: &Info| info.needs_dedicated_worker() && info.family == primary.family;
    let can_join = |info: &Info| {
        (info.pace == Pace::Fast || shares_process(info))
            && info.dialects.contains(&dialect)
            && info.features(dialect).contains(features)
    };
    let mut runtimes = checker.select_runtimes(can_join);
    runtimes |= RuntimeSet::single(primary_index);
    let iter_infos = || runtimes.iter().map(|index| checker.info(index));
    // Engines of one family share a verifier, of which one reports the claims.
    let load_count = match checker.select_runtimes(shares_process) {
        family if family.iter().any(|index| checker.info(index).reports_claims) => {
            family.iter().count() as u32
        }
        _ => 1,
    };
    let target = Target {
        dialect,
        features,
        exposure: iter_infos().filter_map(|info| info.exposure).min().unwrap_or(Exposure::Result),
        has_value_analysis: iter_infos().any(|info| info.analyses),
        faults: primary.faults,
        max_statements: match primary.pace {
            Pace::Fast => None,
            Pace::Slow { max_genes: max_statements, .. } => Some(max_statements),
        },
        max_branches: primary.max_branches,
        call_limits: iter_infos().filter_map(|info| info.call_limits).reduce(|first, second| {
            CallLimits {
                max_frames: first.max_frames.min(second.max_frames),
                frame_bytes: first.frame_bytes.min(second.frame_bytes),
            }
        }),
        extended_max_frames: primary.extended_max_frames,
        has_runtime_flags: iter_infos().any(|info| info.tunable),
        has_identity_helper: iter_infos().all(|info| info.has_identity_helper),
        has_frame_gaps: iter_infos().all(|info| info.has_frame_gaps),
        allows_dense_programs: !primary.has_quadratic_cost,
        verifier_percent: match (primary.analyses, primary.is_engine()) {
            (false, _) => 0,
            (true, true) => 100 - ORDINARY_PERCENT / load_count,
            (true, false) => VERIFIER_PERCENT_WITHOUT_ENGINE,
        },
        reports_claims: iter_infos().any(|info| info.reports_claims),
        rejects: primary.rejects,
    };
    let optional_runtimes = checker.select_runtimes(|info| shares_process(info) && !can_join(info));
    RuntimeGroup { target, runtimes, optional_runtimes }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_executor::Runtime;

    struct ExternalRuntime {
        name: &'static str,
        family: Option<&'static str>,
    }

    impl Runtime for ExternalRuntime {
        fn info(&self) -> Info {
            let pace = Pace::Slow { rarity: 64, max_genes: 512, max_slots: 1000 };
            let mut info = Info { pace, runs_apart: true, ..Info::new(self.name, "1.0.0") };
            if let Some(family) = self.family {
                info.family = family.into();
            }
            info
        }
    }

    #[test]
    fn external_runtimes_share_programs_by_family_and_not_by_name() {
        let count_runtimes = |names: [&'static str; 2], family| {
            let checker = Checker::new(
                names.map(|name| Box::new(ExternalRuntime { name, family }) as _).into(),
            );
            RuntimeScheduler::new(&checker).select_group(&Header::default()).runtimes.iter().count()
        };
        assert_eq!(count_runtimes(["old", "new"], None), 1);
        assert_eq!(count_runtimes(["vm-old", "vm-new"], None), 1);
        assert_eq!(count_runtimes(["old", "new"], Some("vm")), 2);
    }
}
