//! The conformance groups of RFC 9669, section 2.4.

use bpfdiff_isa::{AluOp, Dialect, Form, InsnKind, Size, Width};

/// Each group, with the group that it includes.
pub(crate) const GROUPS: [(&str, Option<&str>); 7] = [
    ("base32", None),
    ("base64", Some("base32")),
    ("atomic32", None),
    ("atomic64", Some("atomic32")),
    ("divmul32", None),
    ("divmul64", Some("divmul32")),
    ("packet", None),
];

/// Returns the smallest group that has `form`. It is `None` if RFC 9669 lacks the form, or if only a
/// platform's maps, variables or BTF give it a meaning.
pub(crate) fn find_group(form: Form) -> Option<&'static str> {
    let kind = form.kind();
    let select = |names: [&'static str; 2], is_wide: bool| Some(names[usize::from(is_wide)]);
    let is_wide = match kind {
        _ if !Dialect::Rfc9669.features().has(form) => return None,
        InsnKind::CallRegister
        | InsnKind::CallBtf
        | InsnKind::LoadObject(_)
        | InsnKind::LoadPacket(Size::DW, _) => return None,
        InsnKind::LoadPacket(..) => return Some("packet"),
        InsnKind::Atomic(_, width) => return select(["atomic32", "atomic64"], width == Width::W64),
        InsnKind::Alu(op, width, _) if op == AluOp::Mul || op.is_division() => {
            return select(["divmul32", "divmul64"], width == Width::W64);
        }
        InsnKind::Jump
        | InsnKind::LongJump
        | InsnKind::CallHelper
        | InsnKind::CallLocal
        | InsnKind::Exit => false,
        InsnKind::Swap(_, size)
        | InsnKind::Load(size)
        | InsnKind::LoadSx(size)
        | InsnKind::Store(size, _) => size == Size::DW,
        _ => kind.width() == Width::W64,
    };
    select(["base32", "base64"], is_wide)
}
