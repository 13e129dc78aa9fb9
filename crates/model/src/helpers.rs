//! The calls of test helpers that a runtime has to make.

pub use bpfdiff_host::helpers::{Helper, HelperCall};

/// A helper call that the model executed, and that a runtime must therefore execute too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpectedCall {
    /// The helper and its arguments.
    pub call: HelperCall,
    /// Whether each argument is defined. Undefined arguments are not compared.
    pub defined: [bool; 5],
}

impl ExpectedCall {
    /// Returns true if `actual` calls the same helper, and agrees on all defined arguments.
    pub fn matches(&self, actual: &HelperCall) -> bool {
        let argument_matches = |index: usize| {
            !self.defined[index] || self.call.arguments[index] == actual.arguments[index]
        };
        self.call.helper == actual.helper && (0..5).all(argument_matches)
    }
}
