//! The spellings of each instruction form.
//!
//! | Placeholder | Operand |
//! | --- | --- |
//! | `r$d`, `w$d`, `r$s`, `w$s` | The destination and the source register |
//! | `$i` | The immediate |
//! | `$l`, `$h` | The low half of a 64-bit immediate, and its high half with a sign |
//! | `$o`, `$n` | The offset and the immediate, each with a sign |
//! | `$t` | A label, or a distance |

use crate::{
    kind::InsnKind,
    operation::{AddressSpace, AluOp, AtomicOp, ByteOrder, Cond, Object, Size, Source, Width},
};

/// Returns the templates of `kind`. The first one is written, and is LLVM's if LLVM has one.
pub(super) fn list_templates(kind: InsnKind) -> Vec<String> {
    let class = get_register_class(kind.width());
    let (dst, src) = (format!("{class}$d"), format!("{class}$s"));
    let get_operand = |source| if source == Source::Reg { &src } else { "$i" };
    let single = |template: &str| vec![template.to_owned()];
    let bits = kind.access_size().map_or(0, Size::bits);
    // LLVM names a register by the width of the access, and the kernel always writes `r`.
    let with_each_class = |template: String| {
        let classes: &[&str] = if bits == 64 { &["r"] } else { &["r", "w"] };
        classes.iter().map(|class| template.replace('@', class)).collect()
    };
    match kind {
        InsnKind::Alu(op, _, source) => {
            let operand = get_operand(source);
            vec![match get_alu_operator(op) {
                Some(operator) => format!("{dst} {operator}= {operand}"),
                None => format!("{dst} = {}({dst}, {operand})", op.name()),
            }]
        }
        InsnKind::Neg(_) => vec![format!("{dst} = -{dst}")],
        InsnKind::MovSx(size, _) => vec![format!("{dst} = (s{}){src}", size.bits())],
        InsnKind::Swap(order, size) => {
            vec![format!("r$d = {}{} r$d", ByteOrder::name(order), size.bits())]
        }
        InsnKind::Branch(cond, _, source) => {
            let condition = format!("if {dst} {} {}", get_comparison(cond), get_operand(source));
            vec![format!("{condition} goto $t"), format!("{condition} goto pc$t")]
        }
        InsnKind::Jump => vec!["goto $t".into(), "goto pc$t".into()],
        InsnKind::LongJump => vec!["gotol $t".into(), "gotol pc$t".into()],
        InsnKind::MayGoto => vec!["may_goto $t".into(), "may_goto pc$t".into()],
        InsnKind::JumpRegister => single("gotox r$d"),
        InsnKind::CallHelper => single("call $i"),
        InsnKind::CallLocal => vec!["call pc$t".into(), "call $t".into()],
        InsnKind::CallRegister => single("callx r$d"),
        InsnKind::CallBtf => single("call kfunc($i)"),
        InsnKind::Exit => single("exit"),
        InsnKind::LoadImm => single("r$d = $i ll"),
        InsnKind::LoadObject(object) => vec![
            format!("r$d = {}", get_object_template(object)),
            format!("ld_pseudo r$d, {}, $i", object as usize + 1),
        ],
        InsnKind::Load(_) => with_each_class(format!("@$d = *(u{bits} *)(r$s$o)")),
        InsnKind::LoadSx(_) => vec![format!("r$d = *(s{bits} *)(r$s$o)")],
        InsnKind::Store(_, Source::Imm) => vec![format!("*(u{bits} *)(r$d$o) = $i")],
        InsnKind::Store(_, Source::Reg) => with_each_class(format!("*(u{bits} *)(r$d$o) = @$s")),
        InsnKind::Atomic(op, width) => list_atomic_templates(op, width),
        InsnKind::LoadPacket(_, Source::Imm) => vec![format!("r0 = *(u{bits} *)skb[$i]")],
        InsnKind::LoadPacket(_, Source::Reg) => {
            vec![format!("r0 = *(u{bits} *)skb[r$s$n]"), format!("r0 = *(u{bits} *)skb[r$s]")]
        }
        InsnKind::LoadAcquire(_) => {
            reverse(with_each_class(format!("@$d = load_acquire((u{bits} *)(r$s$o))")))
        }
        InsnKind::StoreRelease(_) => {
            reverse(with_each_class(format!("store_release((u{bits} *)(r$d$o), @$s)")))
        }
        InsnKind::Cast(AddressSpace::Kernel) => single("r$d = addr_space_cast(r$s, 0, 1)"),
        InsnKind::Cast(AddressSpace::User) => single("r$d = addr_space_cast(r$s, 1, 0)"),
        InsnKind::Continuation | InsnKind::Undecodable => single(".slot $i"),
    }
}

fn reverse(mut templates: Vec<String>) -> Vec<String> {
    templates.reverse();
    templates
}

fn get_register_class(width: Width) -> char {
    if width == Width::W32 { 'w' } else { 'r' }
}

/// Returns the text before the `=`, or `None` for an operation that only SBPF has.
fn get_alu_operator(op: AluOp) -> Option<&'static str> {
    Some(match op {
        AluOp::Add => "+",
        AluOp::Sub => "-",
        AluOp::Mul => "*",
        AluOp::Div => "/",
        AluOp::SDiv => "s/",
        AluOp::Or => "|",
        AluOp::And => "&",
        AluOp::Lsh => "<<",
        AluOp::Rsh => ">>",
        AluOp::Mod => "%",
        AluOp::SMod => "s%",
        AluOp::Xor => "^",
        AluOp::Mov => "",
        AluOp::Arsh => "s>>",
        AluOp::UhMul | AluOp::ShMul | AluOp::Hor => return None,
    })
}

fn get_comparison(cond: Cond) -> &'static str {
    match cond {
        Cond::Eq => "==",
        Cond::Gt => ">",
        Cond::Ge => ">=",
        Cond::Set => "&",
        Cond::Ne => "!=",
        Cond::SGt => "s>",
        Cond::SGe => "s>=",
        Cond::Lt => "<",
        Cond::Le => "<=",
        Cond::SLt => "s<",
        Cond::SLe => "s<=",
    }
}

fn get_object_template(object: Object) -> &'static str {
    match object {
        Object::MapByFd => "map[fd:$i]",
        Object::ValueByFd => "map[fd:$l]$h",
        Object::Variable => "var_addr($i)",
        Object::Code => "subprog[$i]",
        Object::MapByIndex => "map[idx:$i]",
        Object::ValueByIndex => "map[idx:$l]$h",
    }
}

/// Returns LLVM's template, and then the kernel's.
fn list_atomic_templates(op: AtomicOp, width: Width) -> Vec<String> {
    let class = get_register_class(width);
    let address = format!("(u{} *)(r$d$o)", width.bits());
    let (llvm_suffix, kernel_prefix) =
        if width == Width::W32 { ("32_32", "atomic") } else { ("_64", "atomic64") };
    let name = op.name().replace(' ', "_");
    let with_operator =
        |operator| [class, 'r'].map(|class| format!("lock *{address} {operator}= {class}$s"));
    Vec::from(match op {
        AtomicOp::Add => with_operator('+'),
        AtomicOp::Or => with_operator('|'),
        AtomicOp::And => with_operator('&'),
        AtomicOp::Xor => with_operator('^'),
        AtomicOp::Xchg => [
            format!("{class}$s = xchg{llvm_suffix}(r$d$o, {class}$s)"),
            format!("r$s = {kernel_prefix}_xchg({address}, r$s)"),
        ],
        AtomicOp::CmpXchg => [
            format!("{class}0 = cmpxchg{llvm_suffix}(r$d$o, {class}0, {class}$s)"),
            format!("r0 = {kernel_prefix}_cmpxchg({address}, r0, r$s)"),
        ],
        AtomicOp::FetchAdd | AtomicOp::FetchOr | AtomicOp::FetchAnd | AtomicOp::FetchXor => [
            format!("{class}$s = atomic_{name}({address}, {class}$s)"),
            format!("r$s = {kernel_prefix}_{name}({address}, r$s)"),
        ],
    })
}
