//! Groups the findings of a campaign into bugs.

use crate::{
    BugSignature,
    reduce::{DEFAULT_TIME_LIMIT, Reduced, is_masked, reduce_finding, reinfer_signature},
    related_forms::are_related_forms,
};
use bpfdiff_executor::Isolation;
use bpfdiff_oracle::{
    CheckOptions, Checker, Finding,
    known::{Issue, KnownIssues},
};
use semver::VersionReq;
use std::time::Instant;

/// A bug with more triggers than this depends on something that no condition expresses.
const MAX_TRIGGERS: usize = 12;

/// The known issues of a campaign, and the bugs that it has found.
pub struct Triage {
    known_issues: KnownIssues,
    signatures: Vec<BugSignature>,
}

/// The result of [`Triage::deduplicate`].
pub enum TriageResult {
    /// The finding is a new bug.
    New(Box<Reduced>),
    /// The finding is a stored bug, whose updated signature this is.
    Duplicate(Box<BugSignature>),
    /// The finding is a stored bug, but the reproducers so far do not cover it. Its signature is
    /// the updated one of that bug.
    Variant(Box<Reduced>),
}

impl Triage {
    /// Creates a triage that has `known_issues` and no bugs.
    pub fn new(known_issues: KnownIssues) -> Self {
        Self { known_issues, signatures: Vec::new() }
    }

    /// Returns the known issues that the campaign started with.
    pub fn known_issues(&self) -> &KnownIssues {
        &self.known_issues
    }

    /// Returns the known issues together with entries for the bugs found so far.
    pub fn collect_issues(&self) -> KnownIssues {
        let mut issues = self.known_issues.issues.clone();
        // The entry for one unsound acceptance would explain all others of that verifier.
        for signature in self.signatures.iter().filter(|signature| !signature.is_unsound()) {
            for issue in
                [Some(signature.issue.clone()), signature.to_suppression()].into_iter().flatten()
            {
                issues.push(Issue { versions: VersionReq::STAR, ..issue });
            }
        }
        KnownIssues { issues }
    }

    /// Adds `signature`, which another worker or an earlier run has found.
    pub fn add_signature(&mut self, signature: BugSignature) {
        match self.find_bug(&signature) {
            Some(index) => _ = self.signatures[index].merge(&signature),
            None => self.signatures.push(signature),
        }
    }

    /// Returns the stored bug whose crash or rejection `finding` repeats.
    pub fn find_repeat(&self, finding: &Finding) -> Option<&BugSignature> {
        self.signatures.iter().find(|signature| signature.matches_repeat(finding))
    }

    /// Reduces `finding` on `checker`, unless its crash identifies it, and stores or merges its bug.
    /// No program is started after `deadline`.
    pub fn deduplicate(
        &mut self,
        checker: &mut Checker,
        finding: Finding,
        isolation: Isolation,
        deadline: Option<Instant>,
    ) -> TriageResult {
        if let Some(signature) = self.find_repeat(&finding) {
            return TriageResult::Duplicate(Box::new(signature.clone()));
        }
        let all_issues = checker.create_matcher(&self.collect_issues());
        let known_issues = checker.create_matcher(&self.known_issues);
        let with_known_issues =
            CheckOptions { deadline, ..CheckOptions::new(&known_issues, isolation) };
        let with_all_issues = CheckOptions { issues: &all_issues, ..with_known_issues };
        // A finding from the preflight or from another worker was not subject to these workarounds.
        let is_masked = is_masked(checker, &finding, &with_all_issues);
        let options = if is_masked { &with_known_issues } else { &with_all_issues };
        let mut reduced = reduce_finding(checker, finding, options, DEFAULT_TIME_LIMIT);
        if self.find_bug(&reduced.signature).is_none() && self.may_mask_forms(&reduced.signature) {
            let unmasked = reinfer_signature(checker, &reduced, &with_known_issues);
            if self.find_bug(&unmasked).is_some() {
                reduced.signature = unmasked;
            }
        }

        let Some(index) = self.find_bug(&reduced.signature) else {
            self.signatures.push(reduced.signature.clone());
            return TriageResult::New(Box::new(reduced));
        };
        let stored = &mut self.signatures[index];
        // If the trigger is not new, reduction has removed whatever evaded the workaround.
        let has_new_trigger = stored.merge(&reduced.signature);
        if (!has_new_trigger && !is_masked) || stored.issue.triggers.len() > MAX_TRIGGERS {
            stored.widen();
        }
        if has_new_trigger || reduced.signature.issue.triggers.is_empty() {
            return TriageResult::Variant(Box::new(Reduced {
                signature: stored.clone(),
                ..reduced
            }));
        }
        TriageResult::Duplicate(Box::new(stored.clone()))
    }

    fn find_bug(&self, signature: &BugSignature) -> Option<usize> {
        self.signatures.iter().position(|stored| stored.is_same_bug(signature))
    }

    /// Returns true if a stored bug has a form related to one of `new`. Its trigger then made the
    /// experiments on that form inconclusive.
    fn may_mask_forms(&self, new: &BugSignature) -> bool {
        let with_same_runtimes =
            self.signatures.iter().filter(|stored| stored.issue.runtimes == new.issue.runtimes);
        let mut stored_forms = with_same_runtimes.flat_map(BugSignature::iter_forms);
        stored_forms.any(|stored| new.iter_forms().any(|form| are_related_forms(stored, form)))
    }
}
