//! Hex as people paste it: in either case, after `0x`, and with any spaces or colons.

/// It never quotes the text, which may be a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotHex {
    #[error("what follows {0} digits is not a hex digit")]
    Letter(usize),
    #[error("the number of digits is odd")]
    OddLength,
}

/// Reads UTF-8 text that may come in pieces.
#[derive(Default)]
pub(crate) struct Reader {
    /// Those that have not been taken yet.
    digits: Vec<u8>,
    taken: usize,
    had_prefix: bool,
    /// The start of a letter of several bytes.
    partial: Vec<u8>,
}

impl Reader {
    pub(crate) fn push(&mut self, text: &[u8]) -> Result<(), NotHex> {
        for &byte in text {
            if byte.is_ascii_hexdigit() && self.partial.is_empty() {
                self.digits.push(byte);
                continue;
            }
            self.partial.push(byte);
            let letter = match str::from_utf8(&self.partial) {
                Err(error) if error.error_len().is_none() => continue,
                letter => letter.ok().and_then(|letter| letter.chars().next()),
            };
            match letter {
                Some('x' | 'X') if !self.had_prefix && self.taken == 0 && self.digits == b"0" => {
                    (self.had_prefix, self.digits) = (true, Vec::new());
                }
                // A byte order mark and a space of no width come along unseen.
                Some(':' | '\u{feff}' | '\u{200b}') => {}
                Some(letter) if letter.is_whitespace() => {}
                _ => return Err(NotHex::Letter(self.taken + self.digits.len())),
            }
            self.partial.clear();
        }
        Ok(())
    }

    /// The whole bytes that have come since the last call.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        let whole = self.digits.len() / 2 * 2;
        self.taken += whole;
        hex::decode(self.digits.drain(..whole)).expect("these are pairs of digits")
    }

    /// The last bytes.
    pub(crate) fn finish(&mut self) -> Result<Vec<u8>, NotHex> {
        if !self.partial.is_empty() {
            return Err(NotHex::Letter(self.taken + self.digits.len()));
        }
        let bytes = self.take();
        if self.digits.is_empty() { Ok(bytes) } else { Err(NotHex::OddLength) }
    }
}

/// The bare digits of a number, of which there may be an odd count.
pub(crate) fn digits(text: &str) -> Result<String, NotHex> {
    let mut reader = Reader::default();
    reader.push(text.as_bytes())?;
    Ok(reader.digits.into_iter().map(char::from).collect())
}

pub(crate) fn bytes(text: &str) -> Result<Vec<u8>, NotHex> {
    let mut reader = Reader::default();
    reader.push(text.as_bytes())?;
    reader.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_bytes_wherever_the_text_is_split() {
        for text in ["0aFf", "0x0aff", "\u{feff} 0X0A\u{a0}FF\r\n", "0a:ff", "0 a\u{200b}\tff"] {
            for split in 0..text.len() {
                let (mut reader, (start, end)) =
                    (Reader::default(), text.as_bytes().split_at(split));
                reader.push(start).unwrap();
                let first = reader.take();
                reader.push(end).unwrap();
                assert_eq!([first, reader.finish().unwrap()].concat(), [0x0a, 0xff], "{text:?}");
            }
        }
    }

    #[test]
    fn what_could_mean_something_else_is_refused() {
        for (text, digits) in [("0x1 0x2", 2), ("0x0x12", 1), ("12é", 2), ("-1", 0), ("00x1", 2)] {
            assert_eq!(bytes(text), Err(NotHex::Letter(digits)), "{text}");
        }
        assert_eq!((bytes("abc"), digits("0xabc")), (Err(NotHex::OddLength), Ok("abc".into())));
    }
}
