//! Random patterns. As in a real optimizer, a longer pattern accepts more forms in each position.

use super::{
    BASE, DIALECT,
    pattern::{Element, Immediate, Pattern},
};
use bpfdiff_isa::{AluOp, Form, InsnKind, Reg, Source, Width};
use fastrand::Rng;

const OPERATION_CLASSES: [&[AluOp]; 4] = [
    &[AluOp::Lsh, AluOp::Rsh, AluOp::Arsh],
    &[AluOp::And, AluOp::Or, AluOp::Xor],
    &[AluOp::Add, AluOp::Sub],
    &[AluOp::Mov],
];

/// Returns a pattern of two exact forms, three exact operations, or four classes of operation.
pub(super) fn generate_pattern(rng: &mut Rng) -> Pattern {
    let len = rng.usize(2..=4);
    let width = Width::ALL[rng.usize(..2)];
    let mut elements: Vec<Element> = Vec::new();
    let mut value = Reg::R0;
    for index in 0..len {
        let class = OPERATION_CLASSES[rng.usize(..OPERATION_CLASSES.len())];
        let forms = match len {
            2 => vec![choose_form(rng)],
            3 => list_forms(&[class[rng.usize(..class.len())]], width),
            _ => list_forms(class, width),
        };
        let mut element =
            Element { forms, dst: Some(value), src: None, imm: Immediate::Any, offset: 0 };
        let kind = element.forms[0].kind();
        if index > 0 && element.forms.iter().any(|form| form.has_src()) && rng.u8(..3) == 0 {
            // The instruction reads the previous result, and writes another register.
            element.forms.retain(|form| form.has_src());
            element.src = Some(value);
            value = Reg::new(index as u8).expect("`index` is below 4");
            element.dst = Some(value);
        }
        match kind {
            InsnKind::Load(_) => element.src = Some(BASE),
            InsnKind::Store(..) => {
                (element.dst, element.src) = (Some(BASE), element.src.or(Some(value)))
            }
            _ => {}
        }
        if let Some(previous) = elements.last_mut() {
            relate_constants(rng, previous, &mut element);
        }
        elements.push(element);
    }
    Pattern(elements)
}

/// Sometimes relates the immediates or the offsets of two elements that have one form each.
fn relate_constants(rng: &mut Rng, previous: &mut Element, element: &mut Element) {
    let (&[previous_form], &[form]) = (&previous.forms[..], &element.forms[..]) else { return };
    if previous_form.has_imm() && form.has_imm() && rng.bool() {
        previous.imm = Immediate::K;
        element.imm = [Immediate::K, Immediate::Complement, Immediate::Successor][rng.usize(..3)];
    }
    if let Some(size) = previous_form.kind().access_size()
        && rng.bool()
    {
        element.offset = size.bytes() as i32;
    }
}

fn choose_form(rng: &mut Rng) -> Form {
    let is_eligible = |form: &Form| {
        use InsnKind::{Alu, Branch, Load, Neg, Store, Swap};
        DIALECT.features().has(*form)
            && matches!(form.kind(), Alu(..) | Branch(..) | Load(_) | Neg(_) | Store(..) | Swap(..))
    };
    rng.choice(Form::all().filter(is_eligible).collect::<Vec<_>>()).expect("the dialect has forms")
}

fn list_forms(ops: &[AluOp], width: Width) -> Vec<Form> {
    ops.iter()
        .flat_map(|&op| Source::ALL.map(|source| Form::from_kind(InsnKind::Alu(op, width, source))))
        .collect()
}
