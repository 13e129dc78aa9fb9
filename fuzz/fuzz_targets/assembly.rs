//! Checks that an assembled program round-trips through both syntaxes. The input can be a listing, a log or
//! hexadecimal text too.
#![no_main]

use bpfdiff_isa::{Dialect, assemble};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dialect = Dialect::ALL[bytes.len() % Dialect::ALL.len()];
    if let Ok(code) = assemble(&String::from_utf8_lossy(bytes), dialect) {
        assert!(assemble(&code.display(true).to_string(), dialect).as_ref() == Ok(&code));

        let c_text: String =
            code.instructions().map(|(_, insn)| format!("{}\n", insn.display_c_syntax())).collect();
        assert!(assemble(&c_text, dialect).as_ref() == Ok(&code), "{c_text}");
    }
});
