//! Line splitting, number parsing and errors for assembly text and `.data` files.

/// The number of bytes that [`truncate_middle`] keeps at each end of a text.
const KEPT_BYTES_PER_END: usize = 150;
/// Maximum length of a line that is tokenized. The largest `packet` setting fits.
const MAX_LINE_BYTES: usize = 16 << 10;

/// An error on one line of a text file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct TextError {
    /// The 1-based line number.
    pub line: usize,
    /// A description of the error.
    pub reason: String,
}

impl TextError {
    /// Creates an error for the line of `text` that contains the byte at `offset`.
    pub fn at(text: &[u8], offset: usize, reason: &str) -> Self {
        let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self { line, reason: truncate_middle(reason.into()) }
    }

    /// Formats the error as `path:line: reason`.
    pub fn in_file(&self, path: &std::path::Path) -> String {
        format!("{}:{}: {}", path.display(), self.line, self.reason)
    }
}

/// A line of text, split at its first `#`. Both parts are trimmed and in lower case.
pub struct Line {
    /// The 1-based line number.
    pub number: usize,
    /// The text before the `#`.
    pub content: String,
    /// The text after the `#`, or an empty string.
    pub comment: String,
    /// Whether the first letter of the line was in upper case.
    pub is_capitalized: bool,
}

impl Line {
    /// Creates an error for this line. `reason` is truncated, because it may quote a long line.
    pub fn error(&self, reason: impl Into<String>) -> TextError {
        TextError { line: self.number, reason: truncate_middle(reason.into()) }
    }

    /// Checks the length of `part` of this line before it is tokenized, which takes many times its
    /// size in memory.
    ///
    /// # Errors
    ///
    /// Fails if `part` is longer than 16 KiB.
    pub fn check_length(&self, part: &str) -> Result<(), TextError> {
        let len = part.len();
        if len > MAX_LINE_BYTES {
            let reason = format!("line length {len} exceeds the limit of {MAX_LINE_BYTES} bytes");
            return Err(self.error(reason));
        }
        Ok(())
    }
}

/// Replaces the middle of `text` with an ellipsis if it is longer than 300 bytes.
pub fn truncate_middle(mut text: String) -> String {
    if text.len() > 2 * KEPT_BYTES_PER_END {
        let start = text.floor_char_boundary(KEPT_BYTES_PER_END);
        let end = text.floor_char_boundary(text.len() - KEPT_BYTES_PER_END);
        text.replace_range(start..end, " ... ");
    }
    text
}

/// Formats `bytes` as space-separated pairs of hexadecimal digits, as bpf_conformance does.
pub fn format_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

/// Splits `text` into lines at LF, CRLF and CR. A leading byte order mark is ignored.
pub fn split_raw_lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'))
}

/// Like [`split_raw_lines`], but separates each line's comment.
pub fn split_lines(text: &str) -> impl Iterator<Item = Line> {
    split_raw_lines(text).zip(1..).map(|(line, number)| {
        let (content, comment) = line.split_once('#').unwrap_or((line, ""));
        Line {
            number,
            content: content.trim().to_lowercase(),
            comment: comment.trim().to_lowercase(),
            is_capitalized: content
                .chars()
                .find(|first| first.is_alphabetic())
                .is_some_and(char::is_uppercase),
        }
    })
}

/// Parses `text` as the value of a signed field of `bits` bits, and sign-extends it.
///
/// A hexadecimal number without a minus sign is a bit pattern, so it may exceed the signed maximum.
/// So may a decimal number if `bits` is 64.
///
/// # Errors
///
/// Fails if `text` is not a number, or is out of range.
pub fn parse_field(text: &str, bits: u32) -> Result<i64, String> {
    let unsigned_text = text.trim_prefix(['-', '+']);
    let (digits, radix) = match unsigned_text.strip_prefix("0x") {
        Some(hex_digits) => (hex_digits, 16),
        None => (unsigned_text, 10),
    };
    if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return Err(format!("`{text}` is not a number"));
    }
    let is_negative = text.starts_with('-');
    let sign_bit = 1_u128 << (bits - 1);
    let max_magnitude = if is_negative {
        sign_bit
    } else if radix == 16 || bits == 64 {
        2 * sign_bit - 1
    } else {
        sign_bit - 1
    };
    let magnitude = match u128::from_str_radix(digits, radix) {
        Ok(magnitude) if magnitude <= max_magnitude => magnitude as i64,
        _ => return Err(format!("`{text}` is out of range for a signed {bits}-bit field")),
    };
    let value = if is_negative { magnitude.wrapping_neg() } else { magnitude };
    Ok(value << (64 - bits) >> (64 - bits))
}

/// Returns `text` with each control character except line feed and tab written as an escape such
/// as `\u{1b}`, so that a terminal shows it instead of interpreting it.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
