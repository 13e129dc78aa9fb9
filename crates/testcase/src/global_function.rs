//! Functions that Linux verifies once, from their signatures, instead of at each call.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

const MAX_ARGUMENTS: usize = 5;

/// A function with global linkage. It returns a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalFunction {
    /// The code position of its first instruction.
    pub entry: u32,
    /// The number of its arguments, from r1 on.
    pub argument_count: u8,
    /// The index of the argument that is the context. All others are scalars.
    pub context_index: Option<u8>,
}

/// Formats the function in `.data` file syntax, for example `17 scalar context`.
impl fmt::Display for GlobalFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.entry)?;
        (0..self.argument_count).try_for_each(|index| {
            f.write_str(if self.context_index == Some(index) { " context" } else { " scalar" })
        })
    }
}

impl FromStr for GlobalFunction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let format_error = || {
            format!(
                "expected a slot and up to {MAX_ARGUMENTS} arguments, of which one may be the \
                 context, as in `17 scalar context`, got `{text}`"
            )
        };
        let mut tokens = text.split([' ', '\t', ',']).filter(|token| !token.is_empty());
        let entry = tokens.next().and_then(|token| token.parse().ok()).ok_or_else(format_error)?;
        let mut function = Self { entry, argument_count: 0, context_index: None };
        for token in tokens {
            match token {
                _ if usize::from(function.argument_count) == MAX_ARGUMENTS => {
                    return Err(format_error());
                }
                "context" if function.context_index.is_none() => {
                    function.context_index = Some(function.argument_count);
                }
                "scalar" => {}
                _ => return Err(format_error()),
            }
            function.argument_count += 1;
        }
        Ok(function)
    }
}
