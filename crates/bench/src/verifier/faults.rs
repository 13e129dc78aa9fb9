//! The faults of the `verifier` benchmark, and their injection into the source of Linux 7.3.

use anyhow::{Context, ensure};
use std::{collections::BTreeSet, fs, ops::Range, path::Path};

/// The kernel parameter that selects a fault by its index.
pub(super) const PARAMETER: &str = "bpfdiff_fault";

/// The replacement of one expression in `kernel/bpf`.
pub(super) struct Fault {
    pub(super) description: &'static str,
    file_name: &'static str,
    function: &'static str,
    /// Its first occurrence in the definition of `function` is replaced.
    expression: &'static str,
    /// `{}` stands for `expression`.
    replacement: &'static str,
}

impl Fault {
    const fn new(
        description: &'static str,
        file_name: &'static str,
        function: &'static str,
        expression: &'static str,
        replacement: &'static str,
    ) -> Self {
        Self { description, file_name, function, expression, replacement }
    }

    /// Returns the byte range of the expression in `source`.
    fn find_expression(&self, source: &str) -> Option<Range<usize>> {
        // Only a definition starts at the beginning of a line and has no semicolon before its body.
        let is_definition = |&start: &usize| {
            let line = source[..start].rsplit('\n').next().unwrap_or_default();
            line.starts_with(char::is_alphabetic)
                && source[start..].chars().find(|&next| next == ';' || next == '{') == Some('{')
        };
        let start = source
            .match_indices(&format!(" {}(", self.function))
            .map(|(start, _)| start)
            .find(is_definition)?;
        let body = source[start..].split("\n}").next()?;
        let position = start + body.find(self.expression)?;
        Some(position..position + self.expression.len())
    }

    /// Returns an expression that evaluates the replacement if [`PARAMETER`] is `index`.
    fn format_choice(&self, index: usize) -> String {
        let wrong = self.replacement.replace("{}", self.expression);
        format!("({PARAMETER} == {index} ? ({wrong}) : ({}))", self.expression)
    }
}

/// The generator has been tuned on the first half.
#[rustfmt::skip]
pub(super) const FAULTS: &[Fault] = &[
    Fault::new("add: the maximum is 1 too low", "verifier.c", "scalar_min_max_add", "cnum64_add(dst_reg->r64, src_reg->r64)", "SHRINK({})"),
    Fault::new("sub32: the maximum is 1 too low", "verifier.c", "scalar32_min_max_sub", "cnum32_negate(src_reg->r32)", "SHRINK({})"),
    Fault::new("mul: the product of both minima is ignored", "verifier.c", "scalar_min_max_mul", "max_array(tmp_prod, 4)", "max_array(tmp_prod + 1, 3)"),
    Fault::new("mul32: the product of both maxima is ignored", "verifier.c", "scalar32_min_max_mul", "min_array(tmp_prod, 4)", "min_array(tmp_prod, 3)"),
    Fault::new("div: the minimum is rounded up", "verifier.c", "scalar_min_max_udiv", "div64_u64(reg_umin(dst_reg), src_val)", "min(div64_u64(reg_umax(dst_reg), src_val), {} + !!(reg_umin(dst_reg) % src_val))"),
    Fault::new("sdiv: the minimum divided by -1 is no special case", "verifier.c", "scalar_min_max_sdiv", "smax != S64_MIN", "false"),
    Fault::new("smod32: a dividend of at most 1 counts as negative", "verifier.c", "scalar32_min_max_smod", "reg_s32_max(dst_reg) <= 0", "reg_s32_max(dst_reg) <= 1"),
    Fault::new("mod: a dividend equal to the divisor is unchanged", "verifier.c", "scalar_min_max_umod", "reg_umax(dst_reg) <= res_max", "reg_umax(dst_reg) <= src_val"),
    Fault::new("and: the result is below the source's maximum", "verifier.c", "scalar_min_max_and", "min(reg_umax(dst_reg), umax_val)", "{} - (!src_known && {} > dst_reg->var_off.value)"),
    Fault::new("or32: the minimum is the sum of the minima", "verifier.c", "scalar32_min_max_or", "max(reg_u32_min(dst_reg), umin_val)", "min_t(u64, (u64)reg_u32_min(dst_reg) + umin_val, var32_off.value | var32_off.mask)"),
    Fault::new("lsh: an overflow by one bit is ignored", "verifier.c", "__scalar64_min_max_lsh", "1ULL << (63 - umax_val)", "({}) * 2"),
    Fault::new("arsh: the minimum is rounded toward zero", "verifier.c", "scalar_min_max_arsh", "reg_smin(dst_reg) >> umin_val", "min(({}) + (reg_smin(dst_reg) < 0 && (reg_smin(dst_reg) & 1)), reg_smax(dst_reg) >> umin_val)"),
    Fault::new("truncation: a range that crosses a multiple of the size is kept", "verifier.c", "coerce_reg_to_size", "(reg_umin(reg) & ~mask) == (reg_umax(reg) & ~mask)", "(reg_umin(reg) & mask) <= (reg_umax(reg) & mask)"),
    Fault::new("movsx: a range that crosses the sign is kept", "verifier.c", "coerce_reg_to_size_sx", "(s64_max >= 0) == (s64_min >= 0)", "true"),
    Fault::new("movsx32: the upper bits of the range are ignored", "verifier.c", "coerce_subreg_to_size_sx", "top_smax_value != top_smin_value", "false"),
    Fault::new("known bits of sub: the borrow from the subtrahend is ignored", "tnum.c", "tnum_sub", "dv - b.mask", "dv"),
    Fault::new("known bits of mul: an unknown bit counts as 1", "tnum.c", "tnum_mul", "tnum_union(acc, tnum_add(acc, b))", "tnum_add(acc, b)"),
    Fault::new("jlt32: the right operand's minimum is 1 too high", "verifier.c", "regs_refine_cond_op", "reg_u32_min(reg1) + 1", "{} + !is_reg_const(reg1, true)"),
    Fault::new("jsle: the right operand's minimum is 1 too high", "verifier.c", "regs_refine_cond_op", "cnum64_intersect_with_srange(&reg2->r64, reg_smin(reg1), S64_MAX)", "cnum64_intersect_with_srange(&reg2->r64, reg_smin(reg1) + !is_reg_const(reg1, false), S64_MAX)"),
    Fault::new("jset: every bit of the mask is set", "verifier.c", "regs_refine_cond_op", "hweight64(val) != 1", "hweight64(val) > 2"),
    Fault::new("jne32: the next value is excluded too", "verifier.c", "regs_refine_cond_op", "U32_MAX - 1", "U32_MAX - 2"),
    Fault::new("jeq: ranges that only touch are disjoint", "verifier.c", "is_scalar_branch_taken", "smin1 > smax2 || smax1 < smin2", "smin1 >= smax2 || smax1 < smin2"),
    Fault::new("link: a byte swap keeps it", "verifier.c", "scalar_byte_swap", "clear_scalar_id(dst_reg)", "(void)0"),
    Fault::new("link: a truncating mov32 keeps it", "verifier.c", "check_alu_op", "get_reg_width(src_reg) <= 32", "get_reg_width(src_reg) <= 33"),
    Fault::new("link: movsx of a value with its sign bit keeps it", "verifier.c", "check_alu_op", "1ULL << (insn->off - 1)", "1ULL << insn->off"),
    Fault::new("link: a narrow fill keeps it", "verifier.c", "check_stack_read_fixed_off", "get_reg_width(reg) > size * BITS_PER_BYTE", "false"),
    Fault::new("link: add32 of a wide value keeps it", "verifier.c", "adjust_reg_min_max_vals", "dst_umax > U32_MAX", "false"),
    Fault::new("link: a second addition keeps it", "verifier.c", "adjust_reg_min_max_vals", "dst_reg->id & BPF_ADD_CONST", "false"),
    Fault::new("pruning ignores the 64-bit range", "states.c", "range_within", "cnum64_is_subset(old->r64, cur->r64)", "true"),
    Fault::new("pruning ignores the 32-bit range", "states.c", "range_within", "cnum32_is_subset(old->r32, cur->r32)", "true"),
    Fault::new("pruning ignores known bits", "states.c", "regsafe", "tnum_in(rold->var_off, rcur->var_off)", "true"),
    Fault::new("pruning ignores links", "states.c", "check_scalar_ids", "!old_id", "true"),
    Fault::new("pruning ignores the offset of a link", "states.c", "regsafe", "rold->delta != rcur->delta", "false"),
    Fault::new("pruning ignores spilled scalars", "states.c", "stacksafe", "!regsafe(env, old_reg, cur_reg, idmap, exact)", "false"),

    Fault::new("add32: the maximum is 1 too low", "verifier.c", "scalar32_min_max_add", "cnum32_add(dst_reg->r32, src_reg->r32)", "SHRINK({})"),
    Fault::new("sub: the maximum is 1 too low", "verifier.c", "scalar_min_max_sub", "cnum64_negate(src_reg->r64)", "SHRINK({})"),
    Fault::new("mul: an overflow of the unsigned maximum is ignored", "verifier.c", "scalar_min_max_mul", "check_mul_overflow(umax, reg_umax(src_reg), &umax)", "{} && false"),
    Fault::new("mul32: the product of both minima is ignored", "verifier.c", "scalar32_min_max_mul", "max_array(tmp_prod, 4)", "max_array(tmp_prod + 1, 3)"),
    Fault::new("div32: a maximum that the divisor divides is excluded", "verifier.c", "scalar32_min_max_udiv", "reg_u32_max(dst_reg)", "{} - ({} > reg_u32_min(dst_reg))"),
    Fault::new("sdiv: a negative divisor does not swap the ends", "verifier.c", "scalar_min_max_sdiv", "max(res1, res2)", "res2"),
    Fault::new("sdiv32: the minimum divided by -1 is no special case", "verifier.c", "scalar32_min_max_sdiv", "smax != S32_MIN", "false"),
    Fault::new("smod: a dividend of at least -1 counts as nonnegative", "verifier.c", "scalar_min_max_smod", "reg_smin(dst_reg) >= 0", "reg_smin(dst_reg) >= -1"),
    Fault::new("mod32: the greatest remainder is excluded", "verifier.c", "scalar32_min_max_umod", "src_val - 1", "{} - (src_val > 2)"),
    Fault::new("and32: the result is below the source's maximum", "verifier.c", "scalar32_min_max_and", "min(reg_u32_max(dst_reg), umax_val)", "{} - (!src_known && {} > var32_off.value)"),
    Fault::new("or: the result is above both minima", "verifier.c", "scalar_min_max_or", "max(reg_umin(dst_reg), umin_val)", "{} + (!src_known && {} < (dst_reg->var_off.value | dst_reg->var_off.mask))"),
    Fault::new("lsh32: an overflow by one bit is ignored", "verifier.c", "__scalar32_min_max_lsh", "1ULL << (31 - umax_val)", "({}) * 2"),
    Fault::new("lsh: a count of 31 counts as 32", "verifier.c", "__scalar64_min_max_lsh", "umin_val == 32 && umax_val == 32", "umin_val == 32 || umin_val == 31"),
    Fault::new("rsh: the minimum is rounded up", "verifier.c", "scalar_min_max_rsh", "reg_umin(dst_reg) >> umax_val", "min(({}) + (reg_umin(dst_reg) & 1), reg_umax(dst_reg) >> umin_val)"),
    Fault::new("movsx: the upper bits of the range are ignored", "verifier.c", "coerce_reg_to_size_sx", "top_smax_value != top_smin_value", "false"),
    Fault::new("movsx32: a range that crosses the sign is kept", "verifier.c", "coerce_subreg_to_size_sx", "(s32_min >= 0) == (s32_max >= 0)", "true"),
    Fault::new("known bits of arsh32: an unknown sign is not copied", "tnum.c", "tnum_arshift", "(u32)(((s32)a.mask)  >> min_shift)", "(u32)a.mask >> min_shift"),
    Fault::new("known bits of xor: two unknown bits cancel out", "tnum.c", "tnum_xor", "a.mask | b.mask", "a.mask ^ b.mask"),
    Fault::new("known bits of a 32-bit swap: unknown bits are not moved", "tnum.c", "tnum_bswap32", "swab32(a.mask & 0xFFFFFFFF)", "a.mask & 0xFFFFFFFF"),
    Fault::new("jle: the left operand's maximum is 1 too low", "verifier.c", "regs_refine_cond_op", "cnum64_intersect_with_urange(&reg1->r64, 0, reg_umax(reg2))", "cnum64_intersect_with_urange(&reg1->r64, 0, reg_umax(reg2) - !is_reg_const(reg2, false))"),
    Fault::new("jslt32: the right operand's minimum is 1 too high", "verifier.c", "regs_refine_cond_op", "reg_s32_min(reg1) + 1", "{} + !is_reg_const(reg1, true)"),
    Fault::new("jne: the previous value is excluded too", "verifier.c", "regs_refine_cond_op", "U64_MAX - 1", "U64_MAX - 2"),
    Fault::new("jeq32: the upper half becomes 0", "verifier.c", "regs_refine_cond_op", "tnum_with_subreg(reg1->var_off, t)", "t"),
    Fault::new("jslt: a jump that only the minimum takes is never taken", "verifier.c", "is_scalar_branch_taken", "smin1 >= smax2", "{} || smin1 + 1 == smax2"),
    Fault::new("link: offsets of both widths are combined", "verifier.c", "sync_linked_regs", "((reg->id ^ known_reg->id) & BPF_ADD_CONST) == BPF_ADD_CONST", "false"),
    Fault::new("link: the result of add32 is not truncated", "verifier.c", "sync_linked_regs", "(reg->id | known_reg->id) & BPF_ADD_CONST32", "false"),
    Fault::new("link: the offset of the compared register is ignored", "verifier.c", "sync_linked_regs", "(s64)reg->delta - (s64)known_reg->delta", "(s64)reg->delta"),
    Fault::new("stack: a fill can be wider than its spill", "verifier.c", "check_stack_read_fixed_off", "size <= spill_size", "true"),
    Fault::new("stack: a negative constant in a part of a slot counts as 0", "verifier.c", "check_stack_write_fixed_off", "insn->imm == 0", "insn->imm <= 0"),
    Fault::new("pruning ignores the values of known bits", "tnum.c", "tnum_in", "a.value == b.value", "true"),
    Fault::new("pruning ignores pointers to map values", "states.c", "regsafe", "rold->type == NOT_INIT", "{} || (rold->type == PTR_TO_MAP_VALUE && rcur->type == rold->type)"),
    Fault::new("pruning ignores constants", "states.c", "regsafe", "!rold->precise", "{} || tnum_is_const(rold->var_off)"),
    Fault::new("pruning: precision does not pass through a copy", "backtrack.c", "backtrack_insn", "sreg != BPF_REG_FP", "false"),
    Fault::new("pruning: precision does not pass through a fill", "backtrack.c", "backtrack_insn", "!hist || !(hist->flags & INSN_F_STACK_ACCESS)", "true"),
];

/// Injects all faults into `tree`. Each changed file is first copied to `NAME.orig`, unless that exists.
pub(super) fn inject_faults(tree: &Path) -> anyhow::Result<()> {
    for file_name in FAULTS.iter().map(|fault| fault.file_name).collect::<BTreeSet<_>>() {
        let path = tree.join("kernel/bpf").join(file_name);
        let original_path = path.with_added_extension("orig");
        if !original_path.exists() {
            fs::copy(&path, &original_path)
                .with_context(|| format!("cannot copy {}", path.display()))?;
        }
        let mut source = fs::read_to_string(original_path)?;
        let mut edits = Vec::new();
        for (index, fault) in
            FAULTS.iter().enumerate().filter(|(_, fault)| fault.file_name == file_name)
        {
            let Fault { function, expression, .. } = fault;
            let range = fault.find_expression(&source).with_context(|| {
                format!("{}: `{function}` has no `{expression}`", path.display())
            })?;
            edits.push((range, fault.format_choice(index)));
        }
        edits.sort_by_key(|(range, _)| range.start);
        ensure!(
            edits.array_windows().all(|[(first, _), (second, _)]| first.end <= second.start),
            "two faults in {file_name} overlap"
        );
        for (range, choice) in edits.into_iter().rev() {
            source.replace_range(range, &choice);
        }
        source.insert_str(0, &format!("extern int {PARAMETER};\n#define SHRINK(range) ({{ typeof(range) r = range; r.size -= r.size > 1 && r.size + 1; r; }})\n"));
        if file_name == "tnum.c" {
            source += &format!(
                "#include <linux/moduleparam.h>\nint {PARAMETER} = -1;\ncore_param({PARAMETER}, {PARAMETER}, int, 0);\n"
            );
        }
        // An unchanged file is not compiled again.
        if fs::read_to_string(&path)? != source {
            fs::write(&path, source)?;
        }
    }
    Ok(())
}
