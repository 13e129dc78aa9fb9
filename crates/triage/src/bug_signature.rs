//! The identity of a bug, by which findings are deduplicated.

use crate::related_forms::are_related_forms;
use bpfdiff_isa::{Form, Insn, InsnKind, Size, Source};
use bpfdiff_oracle::{
    Difference, Finding, Mismatch, MismatchKind,
    known::{
        Issue, SignaturePattern, Trigger,
        condition::{self, Expected},
    },
    validity::is_well_formed,
};

use serde::{Deserialize, Serialize};

/// The maximum number of hyphen-separated words in an id.
const MAX_ID_WORDS: usize = 12;

/// A bug, as far as experiments on its reduced program identify it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BugSignature {
    /// The known-issues entry that works around the bug.
    pub issue: Issue,
    pub(crate) kind: MismatchKind,
    /// Identifies a repeat of the crash without reducing its program.
    #[serde(rename = "symptom")]
    pub(crate) crash_pattern: Option<SignaturePattern>,
    /// The normalized message of a rejection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rejection: Option<String>,
}

impl BugSignature {
    /// Creates the signature of `finding` from its first mismatch alone.
    pub fn without_trigger(finding: &Finding) -> Self {
        let mismatch = finding.mismatches.first();
        let release = Issue::parse_release(mismatch.map_or("", |mismatch| &mismatch.version));
        let issue = Issue {
            id: create_id(&finding.mismatches, &finding.kind().to_string()),
            summary: mismatch.map_or_default(|mismatch| mismatch.difference.to_string()),
            runtimes: finding.blamed().into_iter().map(String::from).collect(),
            versions: format!(">={release}").parse().expect("a release is a valid bound"),
            architectures: mismatch
                .and_then(|mismatch| mismatch.architecture.clone())
                .into_iter()
                .collect(),
            releases_only: false,
            kinds: vec![finding.kind()],
            triggers: Vec::new(),
            signature: None,
            reproducer: None,
        };
        let crash_pattern = mismatch
            .and_then(|mismatch| SignaturePattern::from_source_location(&mismatch.difference));
        let rejection = mismatch.and_then(|mismatch| mismatch.difference.signature().rejection);
        let mut signature = Self { issue, kind: finding.kind(), crash_pattern, rejection };
        if let Some(rule) = mismatch.and_then(|mismatch| mismatch.difference.signature().rule) {
            let verb =
                if signature.kind == MismatchKind::AcceptsInvalid { "accepts" } else { "ignore" };
            let symptom = format!("{verb} {}", rule.describe_violation());
            signature.identify_by_symptom(
                finding,
                rule.name(),
                symptom,
                create_malformed_trigger(),
            );
        } else if let Some(Mismatch { difference: Difference::WrongRange(claim), .. }) = mismatch {
            signature.identify_by_symptom(
                finding,
                &claim.topic,
                claim.format_symptom(),
                Trigger::new_static(Insn::EXIT.form),
            );
        } else if let Some(mismatch) = mismatch
            && is_crash_on_invalid_program(finding)
        {
            // A workaround for one of its instructions would change valid programs too.
            signature.issue.signature =
                Some(SignaturePattern::from_difference(&mismatch.difference));
            signature.issue.triggers = vec![create_malformed_trigger()];
            signature.issue.id =
                create_id(&finding.mismatches, &format!("{} on invalid program", finding.kind()));
        }
        signature
    }

    /// Makes this the signature of every mismatch whose description contains `symptom`, in a program that
    /// matches `trigger`. It has no workaround, and its id ends with `name`.
    fn identify_by_symptom(
        &mut self,
        finding: &Finding,
        name: &str,
        symptom: String,
        trigger: Trigger,
    ) {
        let pattern = SignaturePattern::Text(symptom);
        self.issue.id =
            create_id(&finding.mismatches, &format!("{} {}", self.kind, name.trim_prefix("a ")));
        self.issue.signature = Some(pattern.clone());
        self.crash_pattern = Some(pattern);
        self.issue.triggers = vec![trigger];
    }

    /// Returns the pattern that identifies a repeat of this bug without reducing its program. A
    /// rejection has one only if it has no trigger, because several causes can share a message.
    fn get_repeat_pattern(&self) -> Option<SignaturePattern> {
        let rejection = self.rejection.as_ref().filter(|_| self.issue.triggers.is_empty());
        self.crash_pattern.clone().or_else(|| Some(SignaturePattern::Rejection(rejection?.clone())))
    }

    /// Returns true if `finding` is this crash or rejection again, so that it needs no reduction.
    pub fn matches_repeat(&self, finding: &Finding) -> bool {
        let Some(pattern) = self.get_repeat_pattern() else { return false };
        finding.mismatches.iter().any(|mismatch| {
            self.issue.runtimes.contains(&mismatch.runtime) && pattern.matches(&mismatch.difference)
        })
    }

    /// Returns an issue that explains a repeat of this bug in any program. With it, a program that
    /// fails on this runtime despite the workaround is still compared on the other runtimes.
    pub fn to_suppression(&self) -> Option<Issue> {
        let signature = Some(self.get_repeat_pattern()?);
        let any_program = Trigger::new_static(Insn::EXIT.form);
        Some(Issue { triggers: vec![any_program], signature, ..self.issue.clone() })
    }

    pub(crate) fn is_for_malformed_programs(&self) -> bool {
        self.issue
            .triggers
            .iter()
            .any(|trigger| trigger.get_condition(&condition::MALFORMED).is_some())
    }

    pub(crate) fn is_unsound(&self) -> bool {
        self.kind == MismatchKind::Unsound
    }

    /// Iterates over the forms of all triggers.
    pub(crate) fn iter_forms(&self) -> impl Iterator<Item = Form> {
        self.issue.triggers.iter().flat_map(|trigger| trigger.forms.0.iter().copied())
    }

    /// Returns true if `new` describes the same bug as this stored signature.
    pub fn is_same_bug(&self, new: &Self) -> bool {
        let shares_runtime =
            self.issue.runtimes.iter().any(|name| new.issue.runtimes.contains(name));
        if !shares_runtime
            || self.issue.architectures != new.issue.architectures
            || !self.kind.is_same_class(new.kind)
            || self.rejection != new.rejection
        {
            return false;
        }
        if let (Some(stored_pattern), Some(new_pattern)) = (&self.crash_pattern, &new.crash_pattern)
        {
            return stored_pattern == new_pattern;
        }
        if self.is_for_malformed_programs() || new.is_for_malformed_programs() {
            return self.is_for_malformed_programs() == new.is_for_malformed_programs()
                && self.issue.signature == new.issue.signature;
        }
        if self.issue.triggers.is_empty() && new.issue.triggers.is_empty() {
            return self.kind == new.kind;
        }
        // No experiment on a verifier's ranges has added the related forms to the trigger.
        if self.is_unsound() {
            return self
                .iter_forms()
                .any(|stored| new.iter_forms().any(|form| are_related_forms(stored, form)));
        }
        let is_same_trigger = |stored: &Trigger, trigger: &Trigger| {
            // A wrong result for the same operand, such as 0, is common among unrelated bugs.
            let may_span_forms =
                !self.kind.is_wrong_result() || stored.get_condition(&condition::OFFSET).is_some();
            // Two crashes on one instruction form are rarely unrelated.
            let is_same_crash =
                self.kind.is_crash() && self.kind == new.kind && stored.may_overlap(trigger);
            stored.is_same_bug(trigger)
                || is_same_crash
                || stored.has_same_base_register(trigger)
                || (may_span_forms && stored.has_same_conditions(trigger))
        };
        self.issue
            .triggers
            .iter()
            .any(|stored| new.issue.triggers.iter().any(|trigger| is_same_trigger(stored, trigger)))
    }

    /// Adds the runtimes, kinds and triggers of `new`, which is the same bug. Returns true if one was new.
    pub fn merge(&mut self, new: &Self) -> bool {
        let has_new_runtime = add_missing(&mut self.issue.runtimes, &new.issue.runtimes);
        let has_new_trigger = add_missing(&mut self.issue.triggers, &new.issue.triggers);
        // An issue of format 1 lists no kinds, and keeps its default meaning.
        let has_new_kind =
            !self.issue.kinds.is_empty() && add_missing(&mut self.issue.kinds, &new.issue.kinds);
        has_new_runtime || has_new_trigger || has_new_kind
    }

    /// Adds a wider version of each trigger, for a bug that recurs despite its workaround.
    pub(crate) fn widen(&mut self) {
        if self.is_for_malformed_programs() {
            return;
        }
        let widened: Vec<_> =
            self.issue.triggers.iter().map(Trigger::widen).filter(allows_workaround).collect();
        add_missing(&mut self.issue.triggers, &widened);
    }
}

/// Returns true if `finding` is a crash on a program that a validator should have rejected.
fn is_crash_on_invalid_program(finding: &Finding) -> bool {
    finding.kind().is_crash() && finding.case.must_not_crash && !is_well_formed(&finding.case)
}

/// Returns a trigger that matches every malformed program.
fn create_malformed_trigger() -> Trigger {
    let mut trigger = Trigger::new(Vec::new());
    trigger.is_static = true;
    trigger.set_condition(&condition::MALFORMED, Expected::Flag(true));
    // A generated prologue has an access, and a reduced program has one of the others.
    let kinds = [
        InsnKind::Undecodable,
        InsnKind::Exit,
        InsnKind::Jump,
        InsnKind::Load(Size::DW),
        InsnKind::Store(Size::DW, Source::Reg),
    ];
    trigger.forms.0.extend(kinds.map(Form::from_kind));
    trigger
}

/// Returns false if `trigger` matches every `exit`, without which no program can be written.
pub(crate) fn allows_workaround(trigger: &Trigger) -> bool {
    trigger.has_conditions() || !trigger.forms.0.contains(&Insn::EXIT.form)
}

/// Returns an id that is safe in a path and in a shell command. It starts with the runtime of a
/// single mismatch, or else with the family of the first, and ends with `suffix`.
pub(crate) fn create_id(mismatches: &[Mismatch], suffix: &str) -> String {
    let prefix = match mismatches {
        [] => "",
        [only] => &only.runtime,
        [first, ..] => &first.family,
    };
    let text = format!("{prefix} {suffix}").to_ascii_lowercase();
    let words = text.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).take(MAX_ID_WORDS).collect::<Vec<_>>().join("-")
}

/// Appends each of `items` that `list` lacks. Returns true if there was one.
fn add_missing<T: Clone + PartialEq>(list: &mut Vec<T>, items: &[T]) -> bool {
    let initial_len = list.len();
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
    list.len() > initial_len
}
