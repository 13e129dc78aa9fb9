//! The conditions that a trigger can have. Each row of the table defines one: its key, the property
//! that it tests, its role when two triggers are compared, and how it is widened.

use super::{
    FormSet, MiscompiledAs, ValueSet,
    provenance::Provenance,
    shared_frame::{FRAME_BYTES, get_stack_offset},
};
use bpfdiff_isa::{Form, Insn, InsnKind, Reg, Slot};
use bpfdiff_model::{Flow, Step, arithmetic::sign_extend};
use bpfdiff_testcase::{Case, VmConfig};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeSeed};
use std::{cell::OnceCell, collections::HashSet};

/// Declares one static for each row, and `ALL`, which lists them in order.
macro_rules! condition_types {
    ($($(#[$doc:meta])* $name:ident = $key:literal, $role:ident, $widening:expr, $property:expr;)+) => {
        $($(#[$doc])* pub static $name: ConditionType = {
            use Property::*;
            use Widening::*;
            ConditionType { key: $key, role: Role::$role, widening: $widening, property: $property }
        };)+
        pub(super) static ALL: &[&ConditionType] = &[$(&$name),+];
    };
}

condition_types! {
    /// Whether the case has an instruction budget.
    METERED = "metered", Ignored, Keep, StaticFlag(|at| at.program.case.settings.budget.is_some());
    /// The bits that select the runtime's options.
    TUNING = "tuning", Ignored, Keep, StaticNumber(|at| Some(at.program.case.settings.tuning.into()));
    /// Whether the upper halves of registers that the verifier considers unused are randomized.
    RANDOM_UPPER_HALVES = "random-upper-halves", Ignored, Keep,
        StaticFlag(|at| at.program.case.settings.has_tuning(VmConfig::RANDOM_UPPER_HALVES));
    /// Whether the program may be invalid.
    MALFORMED = "malformed", Structure, Keep, StaticFlag(|at| at.program.case.must_not_crash);
    /// The destination register's number.
    DST = "dst", Structure, Keep, StaticNumber(|at| Some(at.insn.dst.index() as i64));
    /// The source register's number.
    SRC = "src", Structure, Keep, StaticNumber(|at| Some(at.insn.src.index() as i64));
    /// Whether the instruction has a source register that equals its destination.
    SAME_REGISTERS = "same-registers", Structure, Keep,
        StaticFlag(|at| at.insn.form.has_src() && at.insn.dst == at.insn.src);
    /// The immediate.
    IMM = "imm", Structure, Keep, StaticNumber(|at| Some(at.insn.imm));
    /// The offset.
    OFFSET = "offset", Structure, Keep, StaticNumber(|at| Some(at.insn.offset.into()));
    /// The instruction's slot.
    SLOT = "slot", Structure, Keep, StaticNumber(|at| Some(at.slot.0.into()));
    /// The jump target's slot.
    TARGET = "target", Ignored, Keep, StaticNumber(|at| Some(at.get_target()));
    /// The number of slots after the instruction's first.
    SLOTS_AFTER = "slots-after", Ignored, Keep,
        StaticNumber(|at| Some(at.program.get_slot_count() - at.slot.jump_target(0)));
    /// The number of slots from the jump target to the end of the program.
    SLOTS_FROM_TARGET = "slots-from-target", Ignored, Keep,
        StaticNumber(|at| Some(at.program.get_slot_count() - at.get_target()));
    /// The signed distance to the program's first `exit`.
    SLOTS_TO_FIRST_EXIT = "slots-to-first-exit", Ignored, Keep,
        StaticNumber(|at| Some(at.program.find_first_exit()? as i64 - i64::from(at.slot.0)));
    /// Whether a jump or a call targets the instruction.
    IS_TARGET = "is-target", Structure, Keep, StaticFlag(|at| at.program.is_jump_target(at.slot));
    /// Whether the call's target is a global function with a scalar argument.
    GLOBAL_CALLEE = "global-callee", Ignored, Keep, StaticFlag(passes_scalar_to_global_function);
    /// The form of the preceding instruction in the bytecode.
    PREVIOUS = "previous", Structure, Keep, StaticForm(find_previous_form);

    /// The first operand, sign-extended from the instruction's width.
    DST_VALUE = "dst-value", Operand, Remove, Number(|at| Some(at.sign_extend(at.step.dst)));
    /// The second operand, sign-extended from the instruction's width.
    SRC_VALUE = "src-value", Operand, Remove, Number(|at| Some(at.sign_extend(at.step.src)));
    /// The value of r0 after the instruction.
    R0_VALUE = "r0-value", Ignored, Keep, Number(|at| Some(at.step.machine.value(Reg::R0) as i64));
    /// The value of the register that the instruction has written.
    RESULT = "result", Ignored, Keep,
        Number(|at| Some(at.step.machine.value(at.step.insn.written_register()?) as i64));
    /// The number of bytes from the start of a packet load to the end of the input memory.
    REMAINING_BYTES = "room", Ignored, Keep, Number(|at| Some(count_remaining_bytes(at.step)));
    /// The number of bytes from the start of a stack access to the top of its 512-byte frame.
    STACK_DEPTH = "stack-depth", Ignored, Keep,
        Number(|at| Some((FRAME_BYTES - get_stack_offset(at.step)? % FRAME_BYTES) as i64));
    /// The call depth, which is 0 in the entry function.
    CALL_DEPTH = "depths", Structure, Replace(ValueSet::at_least(1)),
        Number(|at| Some(at.step.machine.depth() as i64));
    /// Whether the destination register holds a defined scalar, as opposed to a pointer.
    DST_IS_SCALAR = "on-number", Ignored, Keep, Flag(|at| at.step.machine.is_defined(at.step.insn.dst));
    /// Whether the jump is taken.
    TAKEN = "taken", Ignored, Keep, Flag(|at| at.step.flow == Ok(Flow::Jump));
    /// Whether a helper has been called earlier in the run.
    AFTER_HELPER_CALL = "after-helper-call", Structure, Keep, Flag(|at| at.has_called_helper);
    /// Whether a local function has been called earlier in the run.
    AFTER_LOCAL_CALL = "after-local-call", Structure, Keep, Flag(|at| at.has_called_function);
    /// The access would read different bytes if all calls shared one stack frame.
    SHARED_FRAME = "shared-frame", Ignored, Keep, Requirement(|at| at.reads_other_frame);
    /// An operand stems from a load of a stack word through a register other than r10.
    FROM_INDIRECT_FILL = "from-indirect-fill", Ignored, Keep,
        Flag(|at| at.provenance.contains(Provenance::INDIRECT_FILL));
    /// An operand stems from a register or a stack word whose counterpart a callee has written.
    SHADOWED_BY_CALLEE = "shadowed-by-callee", Ignored, Keep,
        Flag(|at| at.provenance.contains(Provenance::SHADOWED));
    /// The result changes if the instruction is executed as another operation.
    RUNS_AS = "runs-as", Ignored, Keep, Miscompilation;
}

/// One row of the table of conditions.
#[derive(Debug)]
pub struct ConditionType {
    /// The key in a known-issues file.
    pub(super) key: &'static str,
    pub(super) role: Role,
    widening: Widening,
    property: Property,
}

impl PartialEq for ConditionType {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

/// How a condition counts when triage decides whether two triggers describe one bug.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Overlapping values suggest one bug, and disjoint values prove two.
    Structure,
    /// Overlapping values suggest one bug, and disjoint values prove nothing.
    Operand,
    /// Triage never infers this condition.
    Ignored,
}

/// What happens to a condition when its trigger proves too narrow.
#[derive(Debug)]
enum Widening {
    Keep,
    Remove,
    Replace(ValueSet),
}

/// Reads the property that a condition tests. A `Static` property needs only the bytecode, and the
/// others need a step of the model. If a property is `None`, the condition is false.
#[derive(Debug)]
enum Property {
    StaticNumber(fn(&Location<'_>) -> Option<i64>),
    StaticFlag(fn(&Location<'_>) -> bool),
    StaticForm(fn(&Location<'_>) -> Option<Form>),
    Number(fn(&Execution<'_>) -> Option<i64>),
    Flag(fn(&Execution<'_>) -> bool),
    /// A flag for which an expected value of `false` means that there is no condition.
    Requirement(fn(&Execution<'_>) -> bool),
    Miscompilation,
}

/// The value that a condition expects of its property.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Expected {
    /// The values of a numeric property.
    Values(ValueSet),
    /// The value of a Boolean property.
    Flag(bool),
    /// The instruction forms.
    Forms(FormSet),
    /// The operation for [`RUNS_AS`].
    Miscompilation(MiscompiledAs),
}

impl Expected {
    /// Returns true if some value of the property satisfies both `self` and `other`.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Values(first), Self::Values(second)) => first.overlaps(second),
            (Self::Forms(first), Self::Forms(second)) => first.overlaps(second),
            _ => self == other,
        }
    }
}

/// Deserializes the type of value that this condition expects. A JSON `null` gives `None`.
impl<'de> DeserializeSeed<'de> for &ConditionType {
    type Value = Option<Expected>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        Ok(match self.property {
            Property::StaticNumber(_) | Property::Number(_) => {
                Option::deserialize(input)?.map(Expected::Values)
            }
            Property::StaticFlag(_) | Property::Flag(_) => {
                Option::deserialize(input)?.map(Expected::Flag)
            }
            Property::Requirement(_) => bool::deserialize(input)?.then_some(Expected::Flag(true)),
            Property::StaticForm(_) => Option::deserialize(input)?.map(Expected::Forms),
            Property::Miscompilation => Option::deserialize(input)?.map(Expected::Miscompilation),
        })
    }
}

/// A property of an instruction, with the value that it must have.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Condition {
    pub(super) condition_type: &'static ConditionType,
    pub(super) expected: Expected,
}

impl Condition {
    /// Tests the instruction at `location`. If `execution` is `None`, only a static condition can fail.
    #[inline]
    pub(super) fn is_satisfied(
        &self,
        location: &Location<'_>,
        execution: Option<&Execution<'_>>,
    ) -> bool {
        match (&self.condition_type.property, &self.expected, execution) {
            (Property::StaticNumber(read), Expected::Values(values), _) => {
                read(location).is_some_and(|value| values.contains(value))
            }
            (Property::StaticFlag(read), Expected::Flag(flag), _) => read(location) == *flag,
            (Property::StaticForm(read), Expected::Forms(forms), _) => {
                read(location).is_some_and(|form| forms.0.contains(&form))
            }
            (_, _, None) => true,
            (Property::Number(read), Expected::Values(values), Some(execution)) => {
                read(execution).is_some_and(|value| values.contains(value))
            }
            (
                Property::Flag(read) | Property::Requirement(read),
                Expected::Flag(flag),
                Some(execution),
            ) => read(execution) == *flag,
            (Property::Miscompilation, Expected::Miscompilation(operation), Some(execution)) => {
                operation.changes_result(execution.step)
            }
            _ => unreachable!(
                "condition `{}` cannot expect {:?}",
                self.condition_type.key, self.expected
            ),
        }
    }

    /// Returns the widened condition, or `None` if widening removes it.
    pub(super) fn widen(&self) -> Option<Self> {
        match &self.condition_type.widening {
            Widening::Keep => Some(self.clone()),
            Widening::Remove => None,
            Widening::Replace(values) => {
                Some(Self { expected: Expected::Values(values.clone()), ..*self })
            }
        }
    }
}

/// A case, with cached properties that would otherwise need a scan for each instruction.
pub(super) struct ProgramView<'a> {
    case: &'a Case,
    first_exit: OnceCell<Option<usize>>,
    jump_targets: OnceCell<HashSet<i64>>,
}

impl<'a> ProgramView<'a> {
    pub(super) fn new(case: &'a Case) -> Self {
        Self { case, first_exit: OnceCell::new(), jump_targets: OnceCell::new() }
    }

    fn get_slot_count(&self) -> i64 {
        self.case.code.insns().len() as i64
    }

    fn is_jump_target(&self, slot: Slot) -> bool {
        let targets = self.jump_targets.get_or_init(|| {
            let jumps = self.case.code.instructions().filter(|(_, insn)| insn.kind().has_target());
            jumps.map(|(slot, insn)| slot.jump_target(insn.offset)).collect()
        });
        targets.contains(&slot.0.into())
    }

    fn find_first_exit(&self) -> Option<usize> {
        let mut insns = self.case.code.insns().iter();
        *self.first_exit.get_or_init(|| insns.position(|insn| insn.kind() == InsnKind::Exit))
    }
}

/// An instruction in a program: the input of static conditions.
pub(super) struct Location<'a> {
    pub(super) program: &'a ProgramView<'a>,
    pub(super) slot: Slot,
    pub(super) insn: &'a Insn,
}

impl Location<'_> {
    fn get_target(&self) -> i64 {
        self.slot.jump_target(self.insn.offset)
    }
}

/// One step of the model with the history of its run: the input of dynamic conditions.
pub(super) struct Execution<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) has_called_helper: bool,
    pub(super) has_called_function: bool,
    pub(super) reads_other_frame: bool,
    pub(super) provenance: Provenance,
}

impl Execution<'_> {
    fn sign_extend(&self, operand: u64) -> i64 {
        sign_extend(operand, self.step.insn.kind().width().bits()) as i64
    }
}

fn find_previous_form(location: &Location<'_>) -> Option<Form> {
    let preceding = &location.program.case.code.insns()[..location.slot.index()];
    preceding.iter().rfind(|insn| insn.kind() != InsnKind::Continuation).map(|insn| insn.form)
}

fn passes_scalar_to_global_function(location: &Location<'_>) -> bool {
    location.program.case.environment.global_functions.iter().any(|function| {
        i64::from(function.entry) == location.get_target()
            && function.argument_count > u8::from(function.context_index.is_some())
    })
}

fn count_remaining_bytes(step: &Step<'_>) -> i64 {
    let index = if step.insn.form.has_src() { step.src } else { 0 };
    let memory_size = step.machine.memory().input.bytes().len() as u64;
    memory_size.wrapping_sub(index).wrapping_sub(step.insn.imm as u64) as i64
}
