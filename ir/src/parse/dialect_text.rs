//! `#dialect.name<...>` and `!dialect<...>`, and the text of those that we carry without understanding.

use std::fmt::Write;

use bytes::Bytes;

use super::{Parsed, Parser};
use crate::{Attr, AttrData, FloatKind, HashMap, Opaque};

pub(super) enum DialectItem<'a> {
    Alias(Attr),
    Named(DialectName<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct DialectName<'a> {
    pub dialect: &'a str,
    /// Empty if the body does not start with a word.
    pub keyword: &'a str,
    body_start: usize,
    /// Written `dialect<keyword ...>` rather than `dialect.keyword`.
    bracketed: bool,
}

impl<'a> Parser<'a> {
    /// Reads up to the end of the keyword.
    pub(super) fn dialect_item(&mut self, sigil: u8) -> Parsed<DialectItem<'a>> {
        let start = self.pos;
        let name = self.sigil_name(sigil, "a name")?;
        let text = std::str::from_utf8(&name[1..]).unwrap_or_default();
        if let Some((dialect, keyword)) = text.split_once('.') {
            if dialect.is_empty() {
                return Err(self.error(start, "this name has no dialect before its `.`"));
            }
            let body_start = start + dialect.len() + 2;
            return Ok(DialectItem::Named(DialectName { dialect, keyword, body_start, bracketed: false }));
        }
        if self.text.get(self.token_end) != Some(&b'<') {
            return self.use_alias(name, start).map(DialectItem::Alias);
        }
        let body_start = self.pos + 1;
        self.advance(1);
        let keyword = self.peek_word();
        self.advance(keyword.len());
        Ok(DialectItem::Named(DialectName { dialect: text, keyword, body_start, bracketed: true }))
    }

    pub(super) fn close_dialect_item(&mut self, name: DialectName) -> Parsed {
        if name.bracketed { self.expect(b'>') } else { Ok(()) }
    }

    pub(super) fn opaque(&mut self, name: DialectName) -> Parsed<Opaque> {
        let open = if name.bracketed { name.body_start - 1 } else { self.token_end };
        let end = if self.text.get(open) == Some(&b'<') { self.bracket_end(open)? } else { open };
        self.seek(end);
        let body = self.ir.source().slice(name.body_start..end - usize::from(name.bracketed));
        if body.ends_with(b"-") {
            // It would be printed between angle brackets, where `->` closes nothing.
            return Err(self.error(end - 1, "this name cannot end with `-`"));
        }
        let body = match (name.dialect, name.keyword) {
            ("quant", "uniform") => respaced(body, tidy_quantized),
            ("tf_type", "gpu_device_metadata" | "version") => {
                respaced(body, |text| text.replace('=', " = ").replace(',', ", "))
            }
            _ => body,
        };
        Ok(Opaque { dialect: self.ir.ident(name.dialect), body })
    }

    /// The position just past the `>` that closes the `<` at `open`.
    pub(super) fn bracket_end(&self, open: usize) -> Parsed<usize> {
        let (mut at, mut depth) = (open, 0usize);
        while let Some(step) = memchr::memchr3(b'<', b'>', b'"', &self.text[at..]) {
            at += step + 1;
            match self.text[at - 1] {
                b'"' => at = self.string_end(at - 1)?,
                b'<' => depth += 1,
                // `->` and `>=` close nothing.
                _ if self.text[at - 2] == b'-' || (self.text.get(at) == Some(&b'=') && self.text[at - 2] == b' ') => {}
                _ if depth == 1 => return Ok(at),
                _ => depth -= 1,
            }
        }
        Err(self.error_with_hint(open, "this `<` is never closed", "add the `>`, or check that the file is whole"))
    }

    /// An affine map, integer set or strided layout, with MLIR's spacing and its names for dimensions and symbols.
    /// Expressions are not simplified.
    pub(super) fn layout(&mut self, keyword: &str) -> Parsed<Attr> {
        self.expect(b'<')?;
        let mut text = format!("{keyword}<");
        let (mut names, mut declaring, mut dimensions) = (HashMap::<&str, String>::default(), keyword != "strided", 0);
        loop {
            let after_operand = text.ends_with(|c: char| c.is_ascii_alphanumeric() || c == ')');
            if let Some(operator) = ["->", ">=", "==", "+", "*"].into_iter().find(|operator| self.eat_text(operator)) {
                declaring = false;
                _ = write!(text, " {operator} ");
            } else if !declaring && matches!(self.peek_word(), "ceildiv" | "floordiv" | "mod") {
                _ = write!(text, " {} ", self.word("an operator")?);
            } else if after_operand && (self.peek().is_ascii_digit() || !self.peek_word().is_empty()) {
                return Err(self.expected("an operator"));
            } else if self.peek().is_ascii_digit() {
                _ = write!(text, "{}", self.unsigned::<u64>()?);
            } else if !self.peek_word().is_empty() {
                let word = self.word("a name")?;
                if declaring {
                    let is_symbol = text.contains('[');
                    dimensions += usize::from(!is_symbol);
                    let name =
                        if is_symbol { format!("s{}", names.len() - dimensions) } else { format!("d{}", names.len()) };
                    if names.insert(word, name).is_some() {
                        return Err(self.error(self.token_end, format!("`{word}` is declared twice")));
                    }
                }
                match names.get(word) {
                    Some(name) => text += name,
                    None if word == "offset" => text += word,
                    None => return Err(self.error(self.token_end - word.len(), format!("`{word}` is not declared"))),
                }
            } else {
                match self.peek() {
                    b'>' if text.ends_with('-') => return Err(self.expected("an operand")),
                    b'>' => break,
                    b',' => text += ", ",
                    b':' => text += if std::mem::take(&mut declaring) { " : " } else { ": " },
                    b'-' => text += if after_operand { " - " } else { "-" },
                    byte @ (b'(' | b')' | b'[' | b']' | b'?') => text.push(byte.into()),
                    _ => return Err(self.expected("`>`")),
                }
                self.advance(1);
            }
        }
        self.advance(1);
        self.ir.note_alias();
        Ok(self.ir.intern_attr(AttrData::Layout((text.replace(", offset: 0", "") + ">").into())))
    }
}

/// Applies `tidy` to the body without its spaces, unless those decide which `>` closes a bracket or are in a string.
fn respaced(body: Bytes, tidy: impl FnOnce(&str) -> String) -> Bytes {
    let text = std::str::from_utf8(&body).map(|text| text.replace(char::is_whitespace, ""));
    let is_plain = |text: &String| !text.ends_with('-') && !["->", ">=", "\""].iter().any(|mark| text.contains(mark));
    text.ok().filter(is_plain).map_or(body, |text| tidy(&text).into())
}

/// `uniform<i8:f32, 0.5:0>` as the quant dialect prints it: scales as floats, and no zero point of 0.
fn tidy_quantized(text: &str) -> String {
    let Some((types, parameters)) = text.split_once(',') else { return text.into() };
    let tidy = |piece: &str| {
        let parameter = piece.trim_end_matches(['{', '}', ',', '>']);
        let (scale, zero_point) = parameter.split_once(':').unwrap_or((parameter, "0"));
        let scale = scale.parse().map_or(scale.into(), |scale: f64| FloatKind::F64.text(scale.to_bits().into()));
        let zero_point = if zero_point == "0" { String::new() } else { format!(":{zero_point}") };
        scale + &zero_point + &piece[parameter.len()..]
    };
    format!("{types}, {}", parameters.split_inclusive(['{', ',']).map(tidy).collect::<String>())
}
