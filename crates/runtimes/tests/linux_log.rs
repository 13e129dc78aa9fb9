//! Tests the parser of Linux's verifier log on the recordings in `logs/`, and on a live guest.

use bpfdiff_guest::{Engine, Request, Status};
use bpfdiff_isa::{Dialect, Problem, Reg, Slot, assemble};
use bpfdiff_runtimes::linux::{build_request, log::parse_verifier_log};
use bpfdiff_testcase::{Case, Map};
use bpfdiff_vm::{Guest, GuestName, GuestOptions};
use std::{env, fs, path::PathBuf};

/// A program that the verifier rejects, with the diagnostic that the parser must produce.
struct Rejection {
    /// The suffix of the recorded log's file name.
    name: &'static str,
    /// The instructions, separated by semicolons.
    source: &'static str,
    problem: Problem,
    slot: u32,
    /// The expected register, or `None` if it is not checked.
    register: Option<u8>,
}

impl Rejection {
    const fn new(name: &'static str, source: &'static str, problem: Problem, slot: u32) -> Self {
        Self { name, source, problem, slot, register: None }
    }

    const fn with_register(self, index: u8) -> Self {
        Self { register: Some(index), ..self }
    }

    fn get_log_path(&self, guest_name: &str) -> PathBuf {
        format!("{}/tests/logs/{guest_name}-{}.log", env!("CARGO_MANIFEST_DIR"), self.name).into()
    }

    fn build_request(&self) -> Request {
        let source = format!("{}; mov r0, 0; exit", self.source).replace(';', "\n");
        let mut case = Case::new(assemble(&source, Dialect::Linux).unwrap());
        case.memory = vec![0; 16];
        case.environment.maps.push("hash key=4 value=8 entries=1".parse::<Map>().unwrap());
        build_request(Engine::Jit, &case, false)
    }

    fn assert_matches_log(&self, log: &str) {
        let diagnostic = parse_verifier_log(log);
        assert_eq!(diagnostic.problem, self.problem, "{}: {log}", self.name);
        assert_eq!(diagnostic.slot, Some(Slot(self.slot)), "{}: {log}", self.name);
        if let Some(index) = self.register {
            assert_eq!(diagnostic.register, Reg::new(index), "{}: {log}", self.name);
        }
    }
}

const REJECTIONS: [Rejection; 13] = [
    Rejection::new("stack", "stb [r10-513], 0", Problem::UnsafeAccess, 0),
    Rejection::new("value", "lddw value_by_idx r2, 0; ldxw r0, [r2+13]", Problem::UnsafeAccess, 2),
    Rejection::new(
        "unbounded-stack",
        "ldxw r2, [r1+12]; mov r3, r10; add r3, r2; ldxb r0, [r3-8]",
        Problem::UnboundedIndex,
        3,
    ),
    Rejection::new(
        "unbounded-value",
        "ldxw r2, [r1+12]; lddw value_by_idx r3, 0; add r3, r2; ldxb r0, [r3]",
        Problem::UnboundedIndex,
        4,
    ),
    Rejection::new("packet", "ldxw r2, [r1]; ldxb r0, [r2+3]", Problem::UncheckedPacket, 1),
    Rejection::new(
        "null",
        "stw [r10-4], 0; mov r2, r10; add r2, -4; lddw map_by_idx r1, 1; call 1; ldxb r0, [r0]",
        Problem::NullPointer,
        6,
    ),
    Rejection::new("uninitialized", "mov r0, 1; add r0, r7", Problem::UnwrittenRegister, 1)
        .with_register(7),
    Rejection::new("argument", "mov r2, 4; lddw map_by_idx r1, 1; call 1", Problem::BadArgument, 3)
        .with_register(2),
    Rejection::new("misaligned", "stw [r10-6], 0", Problem::Misaligned, 0),
    Rejection::new("divisor", "mov r0, 1; div r0, 0", Problem::ZeroDivisor, 1),
    Rejection::new("shift", "mov r0, 1; lsh32 r0, 32", Problem::BadShift, 1),
    Rejection::new("jump", "mov r0, 1; ja +9", Problem::Other, 1),
    Rejection::new("pointer-arithmetic", "mov r0, 1; mul r1, 3", Problem::Other, 1),
];

#[test]
fn recorded_logs_parse_to_the_expected_diagnostics() {
    for guest_name in ["6.1-amd64", "6.12-amd64", "7.3-amd64"] {
        for rejection in &REJECTIONS {
            let log = fs::read_to_string(rejection.get_log_path(guest_name)).unwrap();
            rejection.assert_matches_log(&log);
        }
    }
}

/// If `BPFDIFF_RECORD_LOGS` is set, this also overwrites the guest's recordings in `logs/`.
#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn live_guest_logs_parse_to_the_expected_diagnostics() {
    let guest_name: GuestName =
        env::var("BPFDIFF_GUEST").map(|name| name.parse().unwrap()).unwrap_or_default();
    let mut guest =
        Guest::boot(&GuestOptions { guest: guest_name.clone(), ..Default::default() }).unwrap();
    let batch = REJECTIONS.each_ref().map(Rejection::build_request);
    let mut replies = Vec::new();
    guest.submit(&batch, |reply| replies.push(reply.unwrap())).unwrap();

    assert_eq!(replies.len(), REJECTIONS.len());
    for (rejection, reply) in REJECTIONS.iter().zip(replies) {
        let Status::Rejected(log) = reply.status else {
            panic!("{}: expected a rejection, got {:?}", rejection.name, reply.status);
        };
        if env::var_os("BPFDIFF_RECORD_LOGS").is_some() {
            fs::write(rejection.get_log_path(&guest_name.to_string()), &log).unwrap();
        }
        rejection.assert_matches_log(&log);
    }
}
