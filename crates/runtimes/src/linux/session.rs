//! Shares one guest for each CPU among the Linux engines, and batches their requests for the same case.

use super::tuning::get_cpu_index;
use bpfdiff_executor::exit_with_error;
use bpfdiff_guest::{Engine, Request, Status};
use bpfdiff_isa::Features;
use bpfdiff_model::required_features;
use bpfdiff_testcase::{Case, VmConfig};
use bpfdiff_vm::{Guest, GuestCrash};

type Response = Result<Status, GuestCrash>;

/// Constant blinding of a longer program is too slow to do before it is requested.
const MAX_BLINDED_PREFETCH_SLOTS: usize = 1000;

/// The guests of one kernel, with the responses that they have computed in advance.
pub(super) struct Session {
    /// One guest for each CPU, starting with the baseline.
    guests: Vec<Guest>,
    /// The available engines and their features, in the order in which the oracle calls them.
    engines: Vec<(Engine, Features)>,
    /// The case of the last batch.
    last_case: Option<Case>,
    /// The responses for `last_case` that have not been returned yet.
    pending_responses: Vec<(Engine, Response)>,
    /// QEMU's CPU time, indexed by [`Engine`].
    cpu_seconds: [f64; 3],
    /// One byte for each hash of an edge. It is empty until a guest reports one.
    pub(super) edge_counters: Vec<u8>,
}

impl Session {
    pub(super) fn new(guests: Vec<Guest>, engines: Vec<(Engine, Features)>) -> Self {
        Self {
            guests,
            engines,
            last_case: None,
            pending_responses: Vec::new(),
            cpu_seconds: [0.0; 3],
            edge_counters: Vec::new(),
        }
    }

    /// Returns the value of QEMU's `-cpu` option for `case`.
    pub(super) fn get_cpu(&self, case: &Case) -> &'static str {
        self.guests[get_cpu_index(case, self.guests.len())].cpu()
    }

    /// Returns the part of QEMU's CPU time that is attributed to `engine`.
    pub(super) fn get_cpu_seconds(&self, engine: Engine) -> f64 {
        self.cpu_seconds[engine as usize]
    }

    /// Sends `request`, which is for `case`. A run also prefetches the responses of the engines
    /// that follow that of `request`.
    pub(super) fn send_request(&mut self, request: Request, case: &Case) -> Response {
        let Request { engine, should_run, .. } = request;
        let pending_index = self.pending_responses.iter().position(|(other, _)| *other == engine);
        let index = match pending_index {
            Some(index) if should_run && self.last_case.as_ref() == Some(case) => index,
            _ => {
                let batch = self.build_batch(request, case);
                self.last_case = Some(case.clone());
                self.submit_batch(get_cpu_index(case, self.guests.len()), &batch);
                0
            }
        };
        let (_, response) = self.pending_responses.remove(index);
        response
    }

    /// Returns `first_request`, followed for a run by one for each later engine that
    /// supports `case`.
    fn build_batch(&self, first_request: Request, case: &Case) -> Vec<Request> {
        let Request { engine: first_engine, should_run, .. } = first_request;
        let mut batch = vec![first_request];
        // A case whose claims are checked is usually for one engine alone.
        if !should_run || case.settings.has_tuning(VmConfig::REPORTED_CLAIMS) {
            return batch;
        }
        let required = required_features(case);
        let later_engines =
            self.engines.iter().skip_while(|(engine, _)| *engine != first_engine).skip(1);
        for &(engine, features) in later_engines {
            let is_too_long =
                engine == Engine::Hardened && case.code.insns().len() > MAX_BLINDED_PREFETCH_SLOTS;
            if features.contains(required) && !is_too_long {
                batch.push(Request { engine, skip_after_rejection: true, ..batch[0].clone() });
            }
        }
        batch
    }

    /// Replaces `pending_responses` with the responses to `batch`, and divides QEMU's CPU time
    /// among the engines in proportion to the times that the guest reports.
    fn submit_batch(&mut self, cpu_index: usize, batch: &[Request]) {
        let guest = &mut self.guests[cpu_index];
        let initial_cpu_time = guest.get_cpu_time();
        let mut replies = Vec::new();
        if let Err(error) = guest.submit(batch, |reply| replies.push(reply)) {
            exit_with_error(&error);
        }
        let batch_seconds = guest.get_cpu_time().saturating_sub(initial_cpu_time).as_secs_f64();
        // The added microsecond keeps `total_weight` positive.
        let weights: Vec<_> = replies
            .iter()
            .map(|reply| reply.as_ref().map_or(0, |reply| reply.microseconds) as f64 + 1.0)
            .collect();
        let total_weight: f64 = weights.iter().sum();
        self.pending_responses.clear();
        for ((request, reply), weight) in batch.iter().zip(replies).zip(weights) {
            self.cpu_seconds[request.engine as usize] += batch_seconds * weight / total_weight;

            for &edge in reply.iter().flat_map(|reply| &reply.edges) {
                self.edge_counters.resize(1 << u16::BITS, 0);
                self.edge_counters[usize::from(edge)] = 1;
            }
            let response = reply.map(|reply| reply.status);
            if response != Ok(Status::Skipped) {
                self.pending_responses.push((request.engine, response));
            }
        }
    }
}
