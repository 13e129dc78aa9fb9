//! Finds what a window requires of its variables, and removes each instruction that could be unsafe
//! on some path or for some value.

use super::{MAX_WINDOW_INSNS, Window, is_window_kind};
use crate::profile::Profile;
use bpfdiff_isa::{AluOp, Form, Insn, InsnKind, Reg, RegSet, Semantics, Size, Source, Width};

/// Leaves registers for loop counters, and for folding the values that the window overwrites.
const MAX_VARIABLES: usize = 6;
/// Bounds the offset of an access, that of a pointer from its entry value, and an index.
pub(super) const MAX_OFFSET: i32 = 1024;

/// What is known about the value of a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    /// A scalar, with its unsigned maximum if that is small.
    Scalar(Option<i32>),
    Pointer(RelativePointer),
}

/// The entry value of the variable `root`, plus an offset in `min..=max`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RelativePointer {
    root: Reg,
    min: i32,
    max: i32,
}

/// The accesses through the pointers that derive from one variable.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Accesses {
    /// The lowest accessed offset from the variable's entry value.
    pub(super) start: i32,
    /// The end of the accessed bytes, which is `start` if there are none.
    pub(super) end: i32,
    pub(super) has_store: bool,
    pub(super) has_atomic: bool,
    pub(super) has_variable_offset: bool,
    /// Some access is not naturally aligned if the entry value is a multiple of 8.
    pub(super) is_misaligned: bool,
}

/// The requirements of a window.
#[derive(Default)]
pub(super) struct Requirements {
    /// The variables that have to be pointers on entry.
    pub(super) pointers: RegSet,
    /// The variables that have to be scalars on entry.
    pub(super) scalars: RegSet,
    /// The scalars whose entry values are divisors that must not cause a fault.
    pub(super) divisors: RegSet,
    pub(super) written: RegSet,
    /// Indexed by the variables in `pointers`.
    pub(super) accesses: [Accesses; 11],
    /// For each element that is an access, the variable from which its base derives.
    pub(super) roots: [Option<Reg>; MAX_WINDOW_INSNS],
    /// For each element, whether it is a division that could fault for some values.
    pub(super) has_computed_divisor: [bool; MAX_WINDOW_INSNS],
    /// For each element, whether it writes a pointer.
    pub(super) writes_pointer: [bool; MAX_WINDOW_INSNS],
}

struct Analysis<'a> {
    profile: &'a Profile,
    requirements: Requirements,
    values: [Value; Reg::TABLE_SIZE],
    /// The variables whose `values` are pointers.
    pointers: RegSet,
    used: RegSet,
    /// An earlier jump may skip the current instruction.
    is_conditional: bool,
}

/// Makes `window` safe for `profile`, and returns its requirements.
pub(super) fn analyze_window(window: &mut Window, profile: &Profile) -> Requirements {
    let mut values = [Value::Scalar(None); Reg::TABLE_SIZE];
    let entry_pointers = find_entry_pointers(window);
    for root in entry_pointers {
        values[root.index()] = Value::Pointer(RelativePointer { root, min: 0, max: 0 });
    }
    let requirements = Requirements::default();
    let mut analysis = Analysis {
        profile,
        requirements,
        values,
        pointers: entry_pointers,
        used: RegSet::NONE,
        is_conditional: false,
    };
    for (index, element) in window.elements_mut().iter_mut().enumerate() {
        *element = element
            .and_then(|insn| legalize_insn(insn, profile))
            .filter(|insn| analysis.try_insn(index, insn).is_some());
    }
    analysis.requirements
}

/// Returns the variables whose entry values reach the base of an access.
fn find_entry_pointers(window: &Window) -> RegSet {
    let mut pointers = RegSet::NONE;
    for insn in window.iter_insns().rev() {
        match insn.kind() {
            _ if pointers.is_empty() => {}
            InsnKind::Alu(AluOp::Add, Width::W64, _) => {}
            InsnKind::Alu(AluOp::Mov, Width::W64, Source::Reg) if pointers.contains(insn.dst) => {
                pointers = (pointers - insn.dst) | insn.src;
            }
            _ => pointers -= insn.written_register(),
        }
        pointers |= insn.base_register();
    }
    pointers
}

/// Returns `insn`, or a similar instruction, in a form and with an immediate that the target accepts.
#[inline]
fn legalize_insn(mut insn: Insn, profile: &Profile) -> Option<Insn> {
    let features = profile.target.features;
    match insn.kind() {
        InsnKind::Branch(cond, _, source) if !features.has(insn.form) => {
            insn.form = Form::from_kind(InsnKind::Branch(cond, Width::W64, source));
        }
        InsnKind::Alu(op, width, Source::Imm) if op.is_shift() => {
            insn.imm &= i64::from(width.bits() - 1)
        }
        InsnKind::Alu(op, _, Source::Imm) if op.is_division() => {
            let may_overflow =
                insn.imm == -1 && profile.semantics.contains(Semantics::DIVISION_FAULTS);
            if insn.imm == 0 || may_overflow {
                insn.imm = 3;
            }
        }
        _ => {}
    }
    (features.has(insn.form) && is_window_kind(insn.kind())).then_some(insn)
}

impl Analysis<'_> {
    /// Records the requirements and the effect of element `index`. Returns `None`, and records
    /// nothing, if `insn` has to be removed.
    #[inline]
    fn try_insn(&mut self, index: usize, insn: &Insn) -> Option<()> {
        let read = insn.read_registers();
        let written = insn.written_register();
        let used = self.used | read | written;
        if used.len() > MAX_VARIABLES {
            return None;
        }
        let result = self.compute_result(insn)?;
        if let Some(variable) = written
            && self.is_conditional
            && (self.get_pointer(variable).is_some() || matches!(result, Value::Pointer(_)))
        {
            return None;
        }
        let is_checked_division = matches!(insn.kind(), InsnKind::Alu(op, _, Source::Reg) if op.is_division())
            && self.profile.requires_nonzero_divisor();
        if is_checked_division {
            if self.requirements.written.contains(insn.src) {
                self.requirements.has_computed_divisor[index] = true;
            } else {
                self.requirements.divisors |= insn.src;
            }
        }
        if let Some(base) = insn.base_register() {
            self.requirements.roots[index] =
                Some(self.record_access(insn, self.get_pointer(base)?)?);
        }

        self.used = used;
        let inputs = read - self.requirements.written;
        self.requirements.pointers |= inputs & self.pointers;
        self.requirements.scalars |= inputs - self.pointers;
        if let Some(variable) = written {
            // A skipped instruction leaves the entry value.
            self.requirements.scalars |=
                RegSet::from_flag(variable, self.is_conditional) - self.requirements.written;
            self.requirements.written |= variable;
            let is_pointer = matches!(result, Value::Pointer(_));
            self.requirements.writes_pointer[index] = is_pointer;
            self.pointers = (self.pointers - variable) | RegSet::from_flag(variable, is_pointer);
            self.values[variable.index()] =
                if self.is_conditional { Value::Scalar(None) } else { result };
        }
        self.is_conditional |= insn.kind().has_target();
        Some(())
    }

    #[inline]
    fn get_pointer(&self, variable: Reg) -> Option<RelativePointer> {
        match self.values[variable.index()] {
            Value::Pointer(pointer) => Some(pointer),
            Value::Scalar(_) => None,
        }
    }

    /// Returns the value that `insn` writes, or `None` if it uses a pointer as a scalar.
    #[inline]
    fn compute_result(&self, insn: &Insn) -> Option<Value> {
        // The bounds of a scalar matter only as those of an index.
        if self.pointers.is_empty() {
            return Some(Value::Scalar(None));
        }
        let dst = self.values[insn.dst.index()];
        let src =
            if insn.form.has_src() { self.values[insn.src.index()] } else { Value::Scalar(None) };
        let imm = insn.imm as i32;
        let is_small = |value: &i32| (0..MAX_OFFSET).contains(value);
        let advance = |pointer: RelativePointer, min: i32, max: i32| {
            let (min, max) = (pointer.min.checked_add(min)?, pointer.max.checked_add(max)?);
            (min > -MAX_OFFSET && max < MAX_OFFSET).then_some(Value::Pointer(RelativePointer {
                min,
                max,
                ..pointer
            }))
        };
        match (insn.kind(), dst, src) {
            (InsnKind::Alu(AluOp::Mov, Width::W64, Source::Reg), ..) => Some(src),
            (InsnKind::Alu(AluOp::Add, Width::W64, Source::Imm), Value::Pointer(pointer), _) => {
                advance(pointer, imm, imm)
            }
            (
                InsnKind::Alu(AluOp::Add, Width::W64, Source::Reg),
                Value::Pointer(pointer),
                Value::Scalar(max),
            ) => advance(pointer, 0, max?),
            (InsnKind::Load(size), ..) => Some(Value::Scalar((size == Size::B).then_some(0xff))),
            (InsnKind::LoadSx(_), ..)
            | (InsnKind::Store(..) | InsnKind::Atomic(..), _, Value::Scalar(_)) => {
                Some(Value::Scalar(None))
            }
            _ if !(insn.read_registers() & self.pointers).is_empty() => None,
            (InsnKind::Alu(AluOp::And, _, Source::Imm), ..) => {
                Some(Value::Scalar(Some(imm).filter(is_small)))
            }
            (InsnKind::Alu(AluOp::Lsh, _, Source::Imm), Value::Scalar(Some(max)), _) if imm < 8 => {
                Some(Value::Scalar(Some(max << imm).filter(is_small)))
            }
            _ => Some(Value::Scalar(None)),
        }
    }

    /// Adds the access `insn` through `pointer` to its root's accesses, and returns that root.
    fn record_access(&mut self, insn: &Insn, pointer: RelativePointer) -> Option<Reg> {
        let size = insn.kind().access_size()?.bytes() as i32;
        let has_variable_offset = pointer.min != pointer.max;
        let start = pointer.min + insn.offset;
        let end = pointer.max + insn.offset + size;
        let is_misaligned = has_variable_offset || start % size != 0;
        let is_atomic = matches!(insn.kind(), InsnKind::Atomic(..));
        if (is_atomic && is_misaligned) || insn.offset.abs() >= MAX_OFFSET {
            return None;
        }
        let accesses = &mut self.requirements.accesses[pointer.root.index()];
        let is_first = accesses.start == accesses.end;
        accesses.start = if is_first { start } else { accesses.start.min(start) };
        accesses.end = if is_first { end } else { accesses.end.max(end) };
        accesses.has_store |= matches!(insn.kind(), InsnKind::Store(..));
        accesses.has_atomic |= is_atomic;
        accesses.has_variable_offset |= has_variable_offset;
        accesses.is_misaligned |= is_misaligned;
        Some(pointer.root)
    }
}
