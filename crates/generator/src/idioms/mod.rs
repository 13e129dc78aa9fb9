//! Fragments of compiled code, from which the generator takes windows.
//!
//! `fragments.txt` holds those of `functions.c` and `expressions.c`. `scripts/idioms` rebuilds it.

use crate::{
    rng::Rng,
    window::{Window, is_window_kind},
};
use bpfdiff_isa::{Code, Cond, Dialect, Form, Insn, InsnKind, Width, assemble};
use std::{collections::HashSet, fmt, sync::LazyLock};

/// A fragment is cut at this length, because unrolled loops would outweigh all other code.
const MAX_FRAGMENT_INSNS: usize = 48;
/// A statement's 16-bit selector cannot reach more instructions.
const MAX_INSNS: usize = 1 << 16;

pub(crate) static BUILT_IN_IDIOMS: LazyLock<Idioms> = LazyLock::new(|| {
    let code =
        assemble(include_str!("fragments.txt"), Dialect::Rfc9669).expect("fragments.txt assembles");
    Idioms::extract([&code])
});

/// The immediates in the built-in fragments for each form, regardless of its width.
static COMPILED_IMMEDIATES: LazyLock<Vec<Vec<i32>>> = LazyLock::new(|| {
    let mut immediates = vec![Vec::new(); Form::COUNT];
    for insn in BUILT_IN_IDIOMS.insns.iter().filter(|insn| insn.form.has_imm()) {
        immediates[get_immediate_class(insn.kind())].push(insn.imm as i32);
    }
    immediates
});

/// Returns an immediate that a compiler has given an instruction like `kind`, if there is one.
pub(crate) fn choose_compiled_immediate(rng: &mut Rng, kind: InsnKind) -> Option<u64> {
    let immediates = &COMPILED_IMMEDIATES[get_immediate_class(kind)];
    (!immediates.is_empty() && !rng.uniform_operands).then(|| rng.choose(immediates) as u64)
}

fn get_immediate_class(kind: InsnKind) -> usize {
    let representative = match kind {
        InsnKind::Alu(op, _, source) => InsnKind::Alu(op, Width::W64, source),
        InsnKind::Branch(_, _, source) => InsnKind::Branch(Cond::Eq, Width::W64, source),
        _ => kind,
    };
    Form::from_kind(representative).index()
}

/// The distinct fragments of some programs. A fragment is a run of at least two instructions that
/// has no call, no exit and no unconditional jump.
#[derive(Clone, Debug, Default)]
pub struct Idioms {
    /// The fragments, each followed by an `exit`. The offset of a jump counts instructions.
    insns: Vec<Insn>,
}

impl Idioms {
    /// Extracts the fragments of `programs`, up to a total of 65,536 instructions.
    pub fn extract<'a>(programs: impl IntoIterator<Item = &'a Code>) -> Self {
        let mut insns = Vec::new();
        let mut seen = HashSet::new();
        let is_separator =
            |insn: &Insn| !is_window_kind(insn.kind()) && insn.kind() != InsnKind::Continuation;
        for code in programs {
            for slots in code.insns().split(is_separator) {
                for fragment in convert_offsets(slots).chunks(MAX_FRAGMENT_INSNS) {
                    if fragment.len() >= 2
                        && insns.len() + fragment.len() < MAX_INSNS
                        && seen.insert(fragment.to_vec())
                    {
                        insns.extend(fragment);
                        insns.push(Insn::EXIT);
                    }
                }
            }
        }
        Self { insns }
    }

    /// Returns true if there is no fragment.
    pub fn is_empty(&self) -> bool {
        self.insns.is_empty()
    }

    /// Returns up to `max_len` consecutive instructions of one fragment, around the position that
    /// `selector` gives. `self` must not be empty.
    pub(crate) fn select_window(&self, selector: u16, max_len: usize) -> Window {
        let position = (usize::from(selector) * self.insns.len()) >> u16::BITS;
        let count_insns = |insns: &mut dyn Iterator<Item = &Insn>, limit| {
            insns.take(limit).take_while(|insn| insn.kind() != InsnKind::Exit).count()
        };
        let following = count_insns(&mut self.insns[position..].iter(), max_len);
        let preceding = count_insns(&mut self.insns[..position].iter().rev(), max_len - following);
        let mut window = Window::default();
        for &insn in &self.insns[position - preceding..position + following] {
            window.push(insn);
        }
        window
    }
}

/// Returns the instructions in `slots`, with each jump's offset counted in instructions. A jump
/// that leaves them, or goes backward, gets the offset -1.
fn convert_offsets(slots: &[Insn]) -> Vec<Insn> {
    let is_insn = |insn: &&Insn| insn.kind() != InsnKind::Continuation;
    let mut insns = Vec::new();
    for (index, insn) in slots.iter().enumerate().filter(|(_, insn)| is_insn(insn)) {
        let mut insn = *insn;
        if insn.kind().has_target() {
            let distance =
                usize::try_from(insn.offset).ok().filter(|&distance| distance < MAX_FRAGMENT_INSNS);
            let skipped = distance.and_then(|distance| slots[index + 1..].get(..distance));
            insn.offset =
                skipped.map_or(-1, |skipped| skipped.iter().filter(is_insn).count() as i32);
        }
        insns.push(insn);
    }
    insns
}

/// Formats assembly from which [`Idioms::extract`] obtains the same fragments.
impl fmt::Display for Idioms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, insn) in self.insns.iter().enumerate() {
            let mut insn = *insn;
            if insn.kind().has_target() && insn.offset > 0 {
                let skipped = self.insns[index + 1..].iter().take(insn.offset as usize);
                insn.offset += skipped.filter(|insn| insn.form.is_wide()).count() as i32;
            }
            writeln!(f, "{}", insn.display(Dialect::Rfc9669))?;
        }
        Ok(())
    }
}
