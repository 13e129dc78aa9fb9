//! Programs and bytes as tools print them.

use bpfdiff_isa::{Dialect, Form, HexReader, Insn, assemble};

/// Asserts that `text` assembles like `expected`, whose lines are separated by `;`.
#[track_caller]
fn assert_reads_as(text: &str, expected: &str) {
    let expected = assemble(&expected.replace(';', "\n"), Dialect::Linux).unwrap();
    for variant in
        [text.to_owned(), format!("\u{feff}```\r\n{}\r\n```", text.replace('\n', "\r\n"))]
    {
        assert_eq!(assemble(&variant, Dialect::Linux).unwrap(), expected, "{variant}");
    }
}

fn read_hex(text: &str) -> Result<Vec<u8>, String> {
    let mut reader = HexReader::new(1000);
    text.lines()
        .try_for_each(|line| reader.add_line(&line.trim().to_lowercase()))
        .map_err(|error| error.to_string())?;
    reader.finish()
}

#[test]
fn each_spelling_of_llvm_and_the_kernel_is_read() {
    for (text, expected) in [
        ("r0 = *(u8 *)(r1 + 1)", "ldxb r0, [r1+1]"),
        ("w0=*(u32*)(r10-0x8); // comment", "ldxw r0, [r10-8]"),
        ("r0 = *(s16 *)(r1)", "ldxsh r0, [r1]"),
        ("if w2 s> 3 goto +1", "jsgt32 r2, 3, +1"),
        ("if r2 & 0xffffffff goto pc-2", "jset r2, -1, -2"),
        ("w1 = 4294967295", "mov32 r1, -1"),
        ("r1 -= -5", "sub r1, -5"),
        ("r1 s%= r2", "smod r1, r2"),
        ("w1 = (s8)w2", "movsx832 r1, r2"),
        ("r1 = -2 ll", "lddw r1, -2"),
        ("r1 = 0x100000000ll", "lddw r1, 0x100000000"),
        ("\"r1 %%= 3;\"\n\"goto l0_%=;\\n\"\nl0_%=: /* done */ exit; \\", "mod r1, 3; ja +0; exit"),
        ("r1 = map[idx:2]+8", "lddw value_by_idx r1, 0x800000002"),
        ("r0 = *(u16 *)skb[r2 + -3]", "ldindh r2, -3"),
        ("w2 = xchg32_32(r1 + 8, w2)", "lock xchg32 [r1+8], r2"),
        ("r2 = atomic_fetch_or((u32 *)(r1 +8), r2)", "lock fetch or32 [r1+8], r2"),
        ("r0 = atomic64_cmpxchg((u64 *)(r1 -8), r0, r2)", "lock cmpxchg [r1-8], r2"),
        ("lock *(u32 *)(r1 +0) += r2", "lock add32 [r1], r2"),
        (".text\n.LBB0_1:\ncall f\ngoto .LBB0_1\nf: exit", "call local +1; ja -2; exit"),
    ] {
        assert_reads_as(text, expected);
    }
}

#[test]
fn listings_and_logs_are_read() {
    let expected = "lddw r1, 7; jeq r1, 0, +1; call 8; exit";
    for text in [
        "a.o:\tfile format elf64-bpf\n\nDisassembly of section xdp:\n\n0000000000000020 <main>:\n; int x = 7;\n\
         4:\t18 01 00 00 07 00 00 00 00 00 00 00 00 00 00 00\tr1 = 0x7 ll\n\
         6:\t15 01 01 00 00 00 00 00\tif r1 == 0x0 goto +0x1 <L0>\n7:\t85 00 00 00 08 00 00 00\t<unknown>\n\
         <L0>:\n8:\t95 00 00 00 00 00 00 00\texit",
        "0:\tr1 = 7 ll\n2:\tif r1 == 0 goto +1 <main+0x20>\n3:\tcall 8\n4:\texit",
        "int main(void * ctx):\n; return f();\n   0: (18) r1 = 0x7\n   2: (15) if r1 == 0x0 goto pc+1\n\
         3: (85) call bpf_get_smp_processor_id#216864\n   4: (95) exit",
        "func#0 @0\n0: R1=ctx() R10=fp0\n0: (18) r1 = 0x7      ; R1_w=7\n2: (15) if r1 == 0x0 goto pc+1\n\
         mark_precise: frame0: regs=r1 stack= before 0: (18) r1 = 0x7\n4: (95) exit\nR0=1\n\
         from 2 to 3: R1=7\n3: (85) call unknown#8 ; R0=scalar()\n4: (95) exit\nR0 !read_ok\nprocessed 5 insns",
        "0: (18) r1 = 0x7\n2: (15) if r1 == 0x0 goto pc+1\n3: (85) call unknown#8\nexit",
        "0: (18) r1 = 0x7\nR1 !read_ok\nif r1==0 goto out\ncall 8\nout:\nexit\nprocessed 2 insns",
        "0: (18) r1 = 0x7\n3: (85) call unknown#8\n2: if r1 == 0 goto +1\n4: exit",
        "Hello; if r1 is 7, this fails.\n$ dmesg\n> > 0: (18) r1 = 0x7\n[  12.345678] 2: (15) if r1 == 0x0 goto pc+1\n\
         Jan 08 12:00:01 host loader[7]: 3: (85) call unknown#8\n> 4: (95) exit",
        "Live regs before insn:\n 0: .......... (18) r1 = 0x7\n 2: .1........ (15) if r1 == 0x0 goto pc+1\n\
         3: .12345.... (85) call bpf_get_smp_processor_id#8\n 4: 0......... (95) exit",
        "18 01 00 00 07 00 00 00 00 00 00 00 00 00 00 00\n1501010000000000 0x0000000800000085\n\
         0x95, 0x00, 0x00, 0x00, \"\\x00\\x00\\x00\\x00\"",
        "00000000: 1801 0000 0700 0000 0000 0000 0000 0000  ................\n\
         00000010: 1501 0100 0000 0000 8500 0000 0800 0000  ................\n\
         00000020: 9500 0000 0000 0000                      ........",
    ] {
        assert_reads_as(text, expected);
    }
}

#[test]
fn an_ambiguous_or_invalid_program_names_its_line_and_its_cause() {
    for (text, line, phrase) in [
        ("r0 = 1\nr0 = 2; exit", 2, "own line"),
        ("r0 = 1;; l1: r0 += 2 \\", 1, "own line"),
        ("r0 = 1; r0 += 2 /* add */", 1, "own line"),
        ("0: (b7) r0 = 1\nr0 += 4; r0 += 8", 2, "own line"),
        ("0: (b7) r0 = 1\nr0 = 0x100000000", 2, "append `ll`"),
        ("0: (b7) r0 = 1\n2: (95) exit\nr0 = 2", 3, "needs an index"),
        ("0: (18) r0 = 0xffff888003a1c000\n2: R0_w=map_value(ks=4)", 2, "declare the map"),
        ("0: 85 10 00 00 ff ff ff ff call -1", 1, "ELF object"),
        ("r0 = 010", 1, "octal"),
        ("#if 0\nr0 = 1\n#endif", 3, "preprocessor"),
        (
            "0000 <seven>:\n0: r0 = 7\n1: exit\n0010 <entry>:\n2: r0 = 8\n3: exit",
            4,
            "entry is ambiguous",
        ),
        ("0000000 00b7 0000 002a 0000", 1, "byte order"),
        ("0xb7, 0, 0, 0, 42, 0, 0, 0", 1, "decimal"),
        ("r0 = 1\nr0 += w1", 2, "C-like syntax"),
        ("r1 = -r2", 1, "got r1 and r2"),
        ("r10 = 0", 1, "read-only"),
        ("r1 = 4294967295", 1, "out of range"),
        ("0: call 1\n1: exit\n2: r0 = 0\n3: exit", 1, "helper or a function"),
        ("0: r0 = 0\n2: exit", 2, "expected the index 1"),
        ("0: b7 00 00 00 01 00 00 00 r0 = 2", 1, "bytes encode `r0 = 1`"),
        ("0: r1 = 0 ll\n0000000000000000:  R_BPF_64_64\tmap", 2, "ELF object"),
        ("0: (05) goto pc+1\n2: (95) exit", 2, "does not show instruction 1"),
        ("0: (b7) r0 = 0\n0: (b7) r0 = 1", 2, "one program"),
        ("0: (b4) r0 = 0", 1, "opcode b7"),
        ("0: (18) r1 = 0xffff8a4c51fae800 ; R1_w=map_ptr(ks=4)", 1, "declare the map"),
        ("0: (18) r1 = map[id:5]", 1, "declare the map"),
        ("0: (85) call bpf_ringbuf_output#278848", 1, "call ID"),
        ("b7 00 00 00 00 00 00 00\n95 00", 2, "truncated slot"),
    ] {
        let error = assemble(text, Dialect::Linux).unwrap_err();
        assert!(error.line == line && error.reason.contains(phrase), "{text:?}: {error}");
    }
}

#[test]
fn dumps_give_their_bytes() {
    let expected = [&[0; 32][..], b"ab cd ef 01"].concat();
    let zeros = "00 00 00 00 00 00 00 00";
    for text in [
        format!(
            "00000000  {zeros}  {zeros}  |................|\n*\n\
                 00000020  61 62 20 63 64 20 65 66  20 30 31                 |ab cd ef 01|\n0000002b"
        ),
        format!(
            "00000000: {0}\n00000010: {0}\n00000020: 6162 2063 6420 6566 2030 31              ab cd ef 01",
            ["0000"; 8].join(" ")
        ),
        format!(
            "0x0100:  {zeros} {zeros}\n0x0110:  {zeros} {zeros}\n0x0120:  6162 2063 6420 6566 2030 31"
        ),
        format!(
            "0000  {zeros} {zeros}\n0010  {zeros} {zeros}\n0020  61 62 20 63 64 20 65 66 20 30 31   ab cd ef 01"
        ),
        format!("{}\n6162206364206566203031", "00".repeat(32)),
        format!(
            "0000: {zeros} {zeros} {zeros} {zeros}\n0020: 61 62 20 63 64 20 65 66  ab cd ef\n0028: 2030 31"
        ),
        format!(
            "0000: {zeros} {zeros} {zeros} {zeros}\n0020: 6162 ab\n0022: 2063 6420 6566 2030 31"
        ),
        format!(
            "unsigned char a[] = {{\n{}\n0x61, 0x62, 0x20, 0x63, 0x64, 0x20, 0x65, 0x66, 0x20, 0x30, 0x31\n}};\nunsigned int a_len = 43;",
            "0, ".repeat(32)
        ),
    ] {
        assert_eq!(read_hex(&text).as_ref(), Ok(&expected), "{text}");
    }
}

#[test]
fn an_ambiguous_dump_is_an_error() {
    for (text, phrase) in [
        ("0000000 bbaa ddcc", "byte order"),
        ("00000000: 64636261 68676665  abcdefgh", "without `-e`"),
        ("00000000  aa bb\n00000010  cc", "expected the offset 0x2"),
        ("00000000  aa bb\n*", "after `*`"),
        ("00000000  aa bb\n*\nffffffff", "limit"),
        ("00000000: 04030201 08070605  ........", "without `-e`"),
        ("0800 45 00", "offset or data"),
        ("[42, 10, 7]", "decimal"),
        ("aabb cc", "offset or data"),
        ("aa bbb", "not a hexadecimal byte"),
    ] {
        assert!(
            read_hex(text).is_err_and(|reason| reason.contains(phrase)),
            "{text}: {:?}",
            read_hex(text)
        );
    }
}

#[test]
fn a_log_that_reads_a_packet_needs_a_dialect_with_a_context() {
    let log = "0: (61) r2 = *(u32 *)(r1 +4) ; R1=ctx() R2_w=pkt_end()";
    assert!(assemble(log, Dialect::Linux).is_ok());
    assert!(assemble(log, Dialect::Rfc9669).unwrap_err().reason.contains("dialect = linux"));
}

#[test]
fn each_form_can_be_the_first_line() {
    for dialect in [Dialect::Rfc9669, Dialect::SbpfV2] {
        for form in Form::all().filter(|&form| dialect.features().has(form)) {
            let insn = Insn { imm: form.has_imm().into(), ..Insn::from_form(form) };
            let line = insn.display(dialect).to_string().replace('%', "");
            let code = assemble(&format!("{line}\nexit"), dialect);
            assert_eq!(code.map(|code| code.insns()[0]), Ok(insn), "{line}");
        }
    }
}
