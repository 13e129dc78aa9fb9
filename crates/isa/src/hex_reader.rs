//! Reads bytes from hexadecimal text: plain, or as `hexdump -C`, `xxd` and `tcpdump -x` print them.

use crate::text::{TextError, parse_field, split_lines};

/// The number of bytes after which `hexdump -C` and others print a wider gap.
const HALF_ROW_BYTES: usize = 8;

/// The reason why a line cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum HexError {
    /// The line is hexadecimal, but has two readings.
    #[error("{subject} is ambiguous{advice}")]
    Ambiguous {
        /// The part of the line that has them.
        subject: String,
        /// The rest of the message, with its leading punctuation.
        advice: &'static str,
    },
    /// Any other error.
    #[error("{0}")]
    Invalid(String),
}

impl From<String> for HexError {
    fn from(reason: String) -> Self {
        Self::Invalid(reason)
    }
}

const WORD_ORDER: &str = "the byte order of this dump's words";

/// A reader that accepts one line at a time.
pub struct HexReader {
    bytes: Vec<u8>,
    max_bytes: usize,
    /// The offset in the first row, if the text is a dump.
    first_offset: Option<usize>,
    last_row_bytes: usize,
    /// The last line was `*`, which repeats a row up to the next offset.
    is_repeating: bool,
}

impl HexReader {
    /// Creates a reader for at most `max_bytes` bytes.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            bytes: Vec::new(),
            max_bytes,
            first_offset: None,
            last_row_bytes: 0,
            is_repeating: false,
        }
    }

    /// Returns true if the text has had a column of offsets.
    pub fn is_dump(&self) -> bool {
        self.first_offset.is_some()
    }

    /// Returns the number of bytes that have been read.
    pub fn count_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Appends the bytes of each line of `text`.
    ///
    /// # Errors
    ///
    /// Fails like [`Self::add_line`].
    pub fn add_text(&mut self, text: &str) -> Result<(), TextError> {
        let mut lines = split_lines(text).filter(|line| !line.content.is_empty());
        lines.try_for_each(|line| {
            self.add_line(&line.content).map_err(|error| line.error(error.to_string()))
        })
    }

    /// Appends the bytes of `line`, which must be trimmed and in lower case.
    ///
    /// # Errors
    ///
    /// Fails if the line is invalid or ambiguous, or if the bytes exceed the limit.
    pub fn add_line(&mut self, line: &str) -> Result<(), HexError> {
        if is_array_declaration(line) {
            return Ok(());
        }
        if line == "*" && self.first_offset.is_some() {
            self.is_repeating = true;
            return Ok(());
        }
        let Some((offset, row)) = self.split_offset(line)? else {
            self.check_not_repeating()?;
            return self.add_tokens(line);
        };
        self.move_to_offset(offset)?;
        let start = self.bytes.len();
        let (tokens, text_column) =
            find_matching_column(row).unwrap_or_else(|| split_text_column(row));
        if matches!(tokens.split(' ').next().map(str::len), Some(8 | 16)) {
            return Err(HexError::Ambiguous {
                subject: WORD_ORDER.into(),
                advice: "; use `xxd` without `-e` or `-g`",
            });
        }
        self.add_tokens(tokens)?;
        self.last_row_bytes = self.bytes.len() - start;
        Ok(check_byte_order(&self.bytes[start..], tokens, text_column)?)
    }

    /// Returns the bytes.
    ///
    /// # Errors
    ///
    /// Fails if the last line is `*`.
    pub fn finish(self) -> Result<Vec<u8>, String> {
        self.check_not_repeating()?;
        Ok(self.bytes)
    }

    fn check_not_repeating(&self) -> Result<(), String> {
        if self.is_repeating {
            return Err("expected an offset after `*`, up to which the row repeats".into());
        }
        Ok(())
    }

    fn check_size(&self, size: usize) -> Result<(), String> {
        if size > self.max_bytes {
            return Err(format!("hexadecimal data exceeds the limit of {} bytes", self.max_bytes));
        }
        Ok(())
    }

    /// Returns the offset and the rest of `line`, if it is a row of a dump.
    fn split_offset<'a>(&self, line: &'a str) -> Result<Option<(usize, &'a str)>, HexError> {
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let digits = first.trim_suffix(':').trim_prefix("0x");
        let Ok(offset) = usize::from_str_radix(digits, 16) else { return Ok(None) };
        let next_token = rest.split_whitespace().next();
        let next_width = next_token.map(str::len);
        let is_offset = match next_width {
            _ if first.ends_with(':') => true,
            // The mnemonic of `be16 r0` is a hexadecimal number.
            _ if next_token.is_some_and(|token| {
                !token.starts_with(|digit: char| digit.is_ascii_hexdigit())
            }) =>
            {
                false
            }
            _ if first.len() < 4 || first.starts_with("0x") && digits.len() <= 2 => false,
            None => self.first_offset.is_some(),
            Some(2)
                if self.first_offset.is_none()
                    && (offset % 16 != 0
                        || offset != 0 && first.len() == 4 && !rest.starts_with(' ')) =>
            {
                return Err(HexError::Ambiguous {
                    subject: format!("`{first}`"),
                    advice: ", as it could be an offset or data; separate its bytes, or append `:`",
                });
            }
            Some(2) => true,
            Some(width) if width != first.len() && (6..=8).contains(&digits.len()) => {
                return Err(HexError::Ambiguous {
                    subject: WORD_ORDER.into(),
                    advice: "; use `hexdump -C` or `xxd`",
                });
            }
            Some(_) => false,
        };
        Ok(is_offset.then_some((offset, rest.trim_start())))
    }

    fn move_to_offset(&mut self, offset: usize) -> Result<(), String> {
        let first_offset = *self.first_offset.get_or_insert(offset.wrapping_sub(self.bytes.len()));
        let size = offset.wrapping_sub(first_offset);
        if std::mem::take(&mut self.is_repeating) && self.last_row_bytes > 0 {
            self.check_size(size)?;
            while self.bytes.len() < size {
                self.bytes.extend_from_within(self.bytes.len() - self.last_row_bytes..);
            }
        }
        if size != self.bytes.len() {
            let expected = first_offset.wrapping_add(self.bytes.len());
            return Err(format!("expected the offset {expected:#x}, got {offset:#x}"));
        }
        Ok(())
    }

    fn add_tokens(&mut self, text: &str) -> Result<(), HexError> {
        let is_separator =
            |character: char| character.is_whitespace() || ",\"{}[];\\".contains(character);
        let tokens = text.split(is_separator).filter(|token| !token.is_empty());
        if text.contains(',') {
            check_radix(tokens.clone())?;
        }
        for token in tokens {
            let prefixed_digits = token.strip_prefix("0x").or(token.strip_prefix('x'));
            let digits = prefixed_digits.unwrap_or(token);
            let error = || format!("`{token}` is not a hexadecimal byte");
            if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                return Err(error().into());
            }
            match (prefixed_digits, digits.len()) {
                // A slot, as in `-- raw`.
                (Some(_), 16) => self.bytes.extend(parse_field(token, 64)?.to_le_bytes()),
                (Some(_), _) | (None, 1) => {
                    self.bytes.push(u8::from_str_radix(digits, 16).map_err(|_| error())?);
                }
                (None, digit_count) => {
                    self.check_size(self.bytes.len() + digit_count / 2)?;
                    self.bytes.extend(const_hex::decode(digits).map_err(|_| error())?);
                }
            }
            self.check_size(self.bytes.len())?;
        }
        Ok(())
    }
}

/// Returns true for the lines that `xxd -i` prints around its bytes.
pub(crate) fn is_array_declaration(line: &str) -> bool {
    line.ends_with("] = {") || line.starts_with("unsigned int ")
}

/// Fails if the `tokens` of a list could be decimal, and would then have other values.
fn check_radix<'a>(tokens: impl Iterator<Item = &'a str> + Clone) -> Result<(), HexError> {
    let mut unprefixed = tokens.filter(|token| !token.starts_with("0x"));
    let is_decimal =
        |token: &str| token.parse::<u8>().is_ok() && (token.len() == 1 || !token.starts_with('0'));
    if unprefixed.clone().all(is_decimal)
        && let Some(token) = unprefixed.find(|token| token.len() > 1)
    {
        return Err(HexError::Ambiguous {
            subject: format!("`{token}`"),
            advice: ", as it could be decimal; write each byte with `0x`",
        });
    }
    Ok(())
}

fn show_byte(byte: &u8) -> u8 {
    if (b' '..=b'~').contains(byte) { byte.to_ascii_lowercase() } else { b'.' }
}

/// Splits `row` at the space after which it shows the preceding bytes as text, if it has one. That needs no wide gap.
fn find_matching_column(row: &str) -> Option<(&str, &str)> {
    let (mut bytes, mut rest) = (Vec::new(), row);
    while let Some((token, after)) = rest.split_once(' ') {
        bytes.extend(const_hex::decode(token).ok()?);
        rest = after.trim_start();
        if rest.len() == bytes.len() && bytes.iter().map(show_byte).eq(rest.bytes()) {
            return Some((&row[..row.len() - rest.len()], rest));
        }
    }
    None
}

/// Splits `row` into its bytes and the column that shows them as text, which follows `|` or a wide gap.
fn split_text_column(row: &str) -> (&str, &str) {
    let is_byte_list = |text: &str| {
        text.split(' ').all(|token| token.len() == 2 && u8::from_str_radix(token, 16).is_ok())
    };
    let find_end = |text: &str| {
        [text.find("  "), text.find('|')].into_iter().flatten().min().unwrap_or(text.len())
    };
    let mut end = find_end(row);
    if end == 3 * HALF_ROW_BYTES - 1
        && is_byte_list(&row[..end])
        && let Some(second_half) = row[end..].strip_prefix("  ")
        && is_byte_list(second_half[..find_end(second_half)].trim_end())
    {
        end += 2 + find_end(second_half);
    }
    (&row[..end], row[end..].trim())
}

/// Fails if `text_column` shows each of the `tokens` in reverse, as that of `xxd -e` does.
fn check_byte_order(bytes: &[u8], tokens: &str, text_column: &str) -> Result<(), String> {
    let group_bytes = (tokens.find(' ').unwrap_or(tokens.len()) / 2).max(1);

    let reversed = bytes.chunks(group_bytes).flat_map(|group| group.iter().rev());
    if reversed.map(show_byte).eq(text_column.bytes())
        && !bytes.iter().map(show_byte).eq(text_column.bytes())
    {
        return Err("this dump has little-endian words; use `xxd` without `-e`".into());
    }
    Ok(())
}
