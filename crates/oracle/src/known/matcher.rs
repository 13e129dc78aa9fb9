//! Finds the instructions of a case that match the triggers of known issues.

use super::{
    Issue, KnownIssues, Trigger,
    condition::{
        Execution, FROM_INDIRECT_FILL, Location, ProgramView, SHADOWED_BY_CALLEE, SHARED_FRAME,
    },
    provenance::ProvenanceTracker,
    shared_frame::SharedFrameTracker,
};
use crate::{Difference, MismatchKind, RuntimeSet};
use bpfdiff_executor::Info;
use bpfdiff_isa::{Form, Insn, InsnKind, Reg, Slot, Source};
use bpfdiff_model::{Flow, Observer, Step};
use bpfdiff_testcase::Case;
use std::collections::BTreeSet;

/// A loop can match a trigger millions of times. Workarounds need only the first matches.
const MAX_MATCHES: usize = 1 << 16;

/// A trigger of an issue that affects at least one selected runtime.
#[derive(Clone)]
struct ActiveTrigger {
    trigger: Trigger,
    issue_index: usize,
    runtimes: RuntimeSet,
    has_workaround: bool,
}

/// Active triggers, indexed by instruction form.
struct TriggerTable {
    by_form: Vec<Vec<ActiveTrigger>>,
    /// The runtimes that at least one of the triggers affects.
    runtimes: RuntimeSet,
}

impl TriggerTable {
    fn new() -> Self {
        Self { by_form: vec![Vec::new(); Form::COUNT], runtimes: RuntimeSet::default() }
    }

    fn insert(&mut self, active: &ActiveTrigger) {
        self.runtimes |= active.runtimes;
        for form in &active.trigger.forms.0 {
            self.by_form[form.index()].push(active.clone());
        }
    }
}

/// The known issues of a fixed list of runtimes, indexed for matching.
pub struct IssueMatcher {
    issues: Vec<Issue>,
    static_triggers: TriggerTable,
    dynamic_triggers: TriggerTable,
    /// The runtimes that have a trigger with the `shared-frame` condition.
    shared_frame_runtimes: RuntimeSet,
    /// The runtimes that have a trigger with a condition on the provenance of an operand.
    provenance_runtimes: RuntimeSet,
}

impl IssueMatcher {
    /// Indexes `known_issues` for the runtimes that `infos` describes, in index order.
    pub(crate) fn new<'a>(
        known_issues: &KnownIssues,
        infos: impl Iterator<Item = &'a Info> + Clone,
    ) -> Self {
        let mut matcher = Self {
            issues: known_issues.issues.clone(),
            static_triggers: TriggerTable::new(),
            dynamic_triggers: TriggerTable::new(),
            shared_frame_runtimes: RuntimeSet::default(),
            provenance_runtimes: RuntimeSet::default(),
        };
        for (issue_index, issue) in known_issues.issues.iter().enumerate() {
            let affected = infos.clone().enumerate().filter(|(_, info)| issue.affects(info));
            let runtimes: RuntimeSet = affected.map(|(index, _)| index).collect();
            if runtimes.is_empty() {
                continue;
            }
            let has_workaround = issue.signature.is_none();
            for trigger in &issue.triggers {
                matcher.insert(&ActiveTrigger {
                    trigger: trigger.clone(),
                    issue_index,
                    runtimes,
                    has_workaround,
                });
            }
        }
        matcher
    }

    fn insert(&mut self, active: &ActiveTrigger) {
        if active.trigger.get_condition(&SHARED_FRAME).is_some() {
            self.shared_frame_runtimes |= active.runtimes;
        }
        if [&FROM_INDIRECT_FILL, &SHADOWED_BY_CALLEE]
            .iter()
            .any(|condition| active.trigger.get_condition(condition).is_some())
        {
            self.provenance_runtimes |= active.runtimes;
        }
        if active.trigger.is_static {
            self.static_triggers.insert(active);
        } else {
            self.dynamic_triggers.insert(active);
        }
    }

    /// Replaces `matches` with the static matches of `case` for `runtimes`. Returns an observer
    /// that adds the dynamic matches, or `None` if no dynamic trigger affects `runtimes`.
    pub(crate) fn start_matching<'a>(
        &'a self,
        case: &'a Case,
        runtimes: RuntimeSet,
        matches: &'a mut Matches,
    ) -> Option<impl Observer + 'a> {
        matches.clear();
        let program = ProgramView::new(case);
        if self.static_triggers.runtimes.intersects(runtimes) {
            for (insn, slot) in case.code.insns().iter().zip((0..).map(Slot)) {
                let location = Location { program: &program, slot, insn };
                for active in &self.static_triggers.by_form[insn.form.index()] {
                    if active.runtimes.intersects(runtimes)
                        && active.trigger.is_satisfied(&location, None)
                    {
                        matches.record(
                            active,
                            &location,
                            Effect::of_static_match(&active.trigger, insn),
                        );
                    }
                }
            }
        }
        self.dynamic_triggers.runtimes.intersects(runtimes).then(|| DynamicMatcher {
            triggers: &self.dynamic_triggers,
            runtimes,
            program,
            matches,
            has_called_helper: false,
            has_called_function: false,
            shared_frame: self
                .shared_frame_runtimes
                .intersects(runtimes)
                .then(SharedFrameTracker::new),
            provenance: self.provenance_runtimes.intersects(runtimes).then(ProvenanceTracker::new),
        })
    }

    /// Returns true if runtime `index` survives every issue in `matches` that needs a workaround.
    pub(crate) fn are_survivable(&self, matches: &Matches, index: usize) -> bool {
        let mut entries = matches.list.iter().filter(|entry| entry.runtimes.contains(index));
        entries.all(|entry| self.issues[entry.issue_index].is_survivable())
    }

    /// Returns true if an issue in `matches` is known to make runtime `index` hang.
    pub(crate) fn may_hang(&self, matches: &Matches, index: usize) -> bool {
        let mut entries = matches.list.iter().filter(|entry| entry.runtimes.contains(index));
        entries.any(|entry| self.issues[entry.issue_index].kinds.contains(&MismatchKind::Hang))
    }

    /// Returns the ids of the issues in `matches` that explain `difference` on runtime `index`.
    pub(crate) fn explain_difference(
        &self,
        matches: &Matches,
        index: usize,
        info: &Info,
        difference: &Difference,
    ) -> Vec<String> {
        let with_workaround = matches.list.iter().map(|entry| (entry.issue_index, entry.runtimes));
        let issue_indices: BTreeSet<_> = with_workaround
            .chain(matches.issues_without_workaround.iter().copied())
            .filter_map(|(issue_index, runtimes)| runtimes.contains(index).then_some(issue_index))
            .collect();
        issue_indices
            .into_iter()
            .map(|issue_index| &self.issues[issue_index])
            .filter(|issue| issue.explains(difference, info))
            .map(|issue| issue.id.clone())
            .collect()
    }
}

/// The effect of a matched instruction, which its workaround has to reproduce.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    /// It wrote this value to this register.
    WroteScalar(Reg, u64),
    /// It wrote a pointer or an undefined value, which no constant can replace.
    WroteNonScalar,
    /// It stored the low bytes of this scalar.
    StoredScalar(u64),
    /// It jumped forward.
    JumpedForward,
    /// Only the distance of its jump matters.
    ShortJump,
    /// It had an effect that the program can do without.
    Other,
}

impl Effect {
    fn of_static_match(trigger: &Trigger, insn: &Insn) -> Self {
        if trigger.lengthen {
            return Self::ShortJump;
        }
        insn.written_register().map_or(Self::Other, |reg| Self::WroteScalar(reg, 0))
    }

    fn of_step(step: &Step<'_>) -> Self {
        match (step.flow, step.insn.written_register()) {
            (Ok(Flow::Jump), _) if step.insn.offset >= 0 => Self::JumpedForward,
            (Ok(Flow::Next), Some(reg)) if step.machine.is_defined(reg) => {
                Self::WroteScalar(reg, step.machine.value(reg))
            }
            (Ok(Flow::Next), Some(_)) => Self::WroteNonScalar,
            (_, Some(reg)) => Self::WroteScalar(reg, 0),
            (Ok(Flow::Next), None) if stores_scalar_register(step) => Self::StoredScalar(step.src),
            (_, None) => Self::Other,
        }
    }
}

fn stores_scalar_register(step: &Step<'_>) -> bool {
    matches!(step.insn.kind(), InsnKind::Store(_, Source::Reg))
        && step.machine.is_defined(step.insn.src)
}

/// One instruction that matched the trigger of an issue that has a workaround.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TriggerMatch {
    pub(crate) slot: Slot,
    pub(crate) effect: Effect,
    pub(crate) runtimes: RuntimeSet,
    issue_index: usize,
}

/// The triggers that one case matched.
#[derive(Debug, Default)]
pub struct Matches {
    /// Static matches in slot order, followed by dynamic matches in execution order.
    pub(crate) list: Vec<TriggerMatch>,
    /// The union of the `runtimes` in `list`.
    runtimes: RuntimeSet,
    /// The index and the runtimes of each matched issue that has a signature pattern.
    issues_without_workaround: Vec<(usize, RuntimeSet)>,
}

impl Matches {
    /// Returns true if the case needs a workaround on runtime `index`.
    pub fn need_workaround(&self, index: usize) -> bool {
        self.runtimes.contains(index)
    }

    fn clear(&mut self) {
        self.list.clear();
        self.runtimes = RuntimeSet::default();
        self.issues_without_workaround.clear();
    }

    fn record(&mut self, active: &ActiveTrigger, location: &Location<'_>, effect: Effect) {
        let &ActiveTrigger { issue_index, runtimes, .. } = active;
        if !active.has_workaround {
            if !self.issues_without_workaround.contains(&(issue_index, runtimes)) {
                self.issues_without_workaround.push((issue_index, runtimes));
            }
            return;
        }
        if self.list.len() < MAX_MATCHES || !self.runtimes.intersects(runtimes) {
            self.list.push(TriggerMatch { slot: location.slot, effect, runtimes, issue_index });
            self.runtimes |= runtimes;
        }
    }
}

/// Matches each step of one run against the dynamic triggers.
struct DynamicMatcher<'a> {
    triggers: &'a TriggerTable,
    runtimes: RuntimeSet,
    program: ProgramView<'a>,
    matches: &'a mut Matches,
    has_called_helper: bool,
    has_called_function: bool,
    shared_frame: Option<SharedFrameTracker>,
    provenance: Option<ProvenanceTracker>,
}

impl Observer for DynamicMatcher<'_> {
    #[inline]
    fn on_step(&mut self, step: &Step<'_>) {
        let execution = Execution {
            step,
            has_called_helper: self.has_called_helper,
            has_called_function: self.has_called_function,
            reads_other_frame: self
                .shared_frame
                .as_mut()
                .is_some_and(|frame| frame.record_access(step)),
            provenance: self
                .provenance
                .as_mut()
                .map(|tracker| tracker.record_step(step))
                .unwrap_or_default(),
        };
        let location = Location { program: &self.program, slot: step.slot, insn: step.insn };
        for active in &self.triggers.by_form[step.insn.form.index()] {
            if active.runtimes.intersects(self.runtimes)
                && active.trigger.is_satisfied(&location, Some(&execution))
            {
                self.matches.record(active, &location, Effect::of_step(step));
            }
        }
        self.has_called_helper |= step.insn.form == const { Form::from_kind(InsnKind::CallHelper) };
        self.has_called_function |=
            step.insn.form == const { Form::from_kind(InsnKind::CallLocal) };
    }
}
