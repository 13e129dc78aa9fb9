//! Checks that a valid `.data` file round-trips through formatting and parsing, and that the model
//! runs its case without panicking.
#![no_main]

use bpfdiff_model::Model;
use bpfdiff_testcase::DataFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(file) = String::from_utf8_lossy(bytes).parse::<DataFile>() {
        let mut model = Model::default();
        model.set_step_limit(1000);
        model.run(&file.case, &mut ());
        assert!(file.display(false).to_string().parse().as_ref() == Ok(&file));
    }
});
