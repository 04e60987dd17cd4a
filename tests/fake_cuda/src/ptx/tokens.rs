//! Splits text into words and punctuation. A word keeps its dots, as in `ld.global.f32`.

use super::invalid;
use crate::error::Result;

pub(super) struct PtxTokens<'a> {
    rest: &'a str,
    /// The line of the token that was last taken.
    pub line: usize,
}

impl<'a> PtxTokens<'a> {
    pub fn new(text: &'a str) -> PtxTokens<'a> {
        PtxTokens { rest: text, line: 1 }
    }

    /// The next token, which is empty at the end, and the text after it.
    fn split(&self) -> (&'a str, &'a str) {
        let mut text = self.rest.trim_start();
        while text.starts_with("//") {
            text = text.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
        }
        let mut length = 0;
        loop {
            match &text.as_bytes()[length..] {
                [b':', b':', ..] => length += 2,
                [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(byte) => length += 1,
                _ if length == 0 => return text.split_at(text.ceil_char_boundary(1)),
                _ => return text.split_at(length),
            }
        }
    }

    pub fn peek(&self) -> &'a str {
        self.split().0
    }

    pub fn take(&mut self) -> &'a str {
        let (token, rest) = self.split();
        self.line += self.rest[..self.rest.len() - rest.len()].matches('\n').count();
        self.rest = rest;
        token
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.take() == token
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { invalid(format!("expected `{token}`, found `{}`", self.peek())) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let name = self.take();
        let starts = name.starts_with(char::is_alphabetic) || (name.starts_with(['_', '$', '%']) && name.len() > 1);
        match starts && name.is_ascii() && !name[1..].contains(['.', ':', '%']) {
            true => Ok(name),
            false => invalid(format!("expected a name, found `{name}`")),
        }
    }

    /// Reads an integer literal. A negative one is returned in two's complement.
    pub fn integer(&mut self) -> Result<u64> {
        let (negative, word) = (self.eat("-"), self.take());
        let digits = word.strip_suffix('U').unwrap_or(word);
        let parsed = match digits.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        let value = parsed.or_else(|_| invalid(format!("expected an integer, found `{word}`")))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }
}
