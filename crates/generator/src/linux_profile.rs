//! Chooses the program type, the privileges and the features of a program for Linux.

use crate::{config, rng::Rng, target::Target};
use bpfdiff_isa::Features;
use bpfdiff_testcase::ProgramType;

/// The features that the verifier denies to an unprivileged program.
const PRIVILEGED_FEATURES: Features = Features::LOOPS
    .union(Features::LOCAL_CALLS)
    .union(Features::MAY_GOTO)
    .union(Features::JUMP_TABLES)
    .union(Features::ARENAS)
    .union(Features::ITERATORS)
    .union(Features::DYNPTRS)
    .union(Features::PACKET_DYNPTRS)
    .union(Features::POINTERS_BELOW_START);

pub(crate) struct LinuxChoices {
    /// The subset of the target's features that the program may use.
    pub(crate) features: Features,
    pub(crate) max_statements: Option<usize>,
    pub(crate) program_type: ProgramType,
    pub(crate) is_unprivileged: bool,
    /// Whether the program is long and straight-line, which the verifier checks four times as fast.
    pub(crate) is_dense: bool,
}

impl LinuxChoices {
    /// For any other dialect, returns the target's features without using `rng`. `omits_checks` is true
    /// if the program is likely to be rejected.
    pub(crate) fn new(rng: &mut Rng, target: &Target, omits_checks: bool) -> Self {
        let Target { mut features, mut max_statements, .. } = *target;
        if !target.dialect.has_context_argument() {
            return Self {
                features,
                max_statements,
                program_type: ProgramType::default(),
                is_unprivileged: false,
                is_dense: false,
            };
        }
        let is_costly = rng.next_bool_with(config::COSTLY_PROGRAM);
        let is_dense = rng.next_bool_with(config::DENSE_PROGRAM)
            && target.allows_dense_programs
            && !is_costly
            && !omits_checks;
        for (feature, probability) in config::COSTLY_FEATURES {
            if !is_costly || !rng.next_bool_with(probability) {
                features -= feature;
            }
        }
        for (feature, probability) in config::OPTIONAL_FEATURES {
            if !rng.next_bool_with(probability) {
                features -= feature;
            }
        }
        if features.contains(Features::TAIL_CALLS) && !features.contains(Features::MIXED_CALLS) {
            features -= Features::LOCAL_CALLS;
        }
        let mut program_type = rng.choose(&config::PROGRAM_TYPES);
        if !features.contains(program_type.feature()) {
            program_type = ProgramType::Xdp;
        }
        let is_unprivileged = rng.next_bool_with(config::UNPRIVILEGED)
            && program_type == ProgramType::Socket
            && features.contains(Features::UNPRIVILEGED_LOADS);
        if is_unprivileged {
            features -= PRIVILEGED_FEATURES;
        }
        if is_costly || is_unprivileged || omits_checks {
            max_statements = max_statements.map(|limit| limit.min(config::MAX_COSTLY_STATEMENTS));
        }
        let is_dense = is_dense && !is_unprivileged;
        if is_dense {
            max_statements = max_statements.map(|limit| limit * config::DENSE_LENGTH_FACTOR);
        }
        Self { features, max_statements, program_type, is_unprivileged, is_dense }
    }
}
