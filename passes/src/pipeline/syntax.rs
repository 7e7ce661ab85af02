//! MLIR's pipeline syntax: `name{option=value}` and `anchor(...)`, separated by commas.

use super::PipelineError;

/// Anchors only go two deep; the rest is room for a clear message about a misplaced one.
const MAX_NESTING: usize = 8;
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Element {
    pub name: String,
    pub offset: usize,
    /// What stands between the braces.
    pub options: String,
    /// `Some` for an anchor.
    pub children: Option<Vec<Element>>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Element>, PipelineError> {
    let mut parser = Parser { text, rest: text };
    if text.len() > MAX_BYTES {
        return Err(parser.error(&format!("the pipeline is longer than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let elements = parser.list(0)?;
    if parser.rest.is_empty() { Ok(elements) } else { Err(parser.error("expected `,` or the end of the pipeline")) }
}

/// The length of the text before the first character that passes `stop` outside quotes and brackets.
pub(super) fn balanced_prefix(text: &str, stop: impl Fn(char) -> bool) -> usize {
    let (mut depth, mut quote) = (0usize, None);
    for (at, c) in text.char_indices() {
        match c {
            _ if quote.is_some() => quote = quote.filter(|&quote| quote != c),
            _ if depth == 0 && stop(c) => return at,
            '"' | '\'' => quote = Some(c),
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    text.len()
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn list(&mut self, depth: usize) -> Result<Vec<Element>, PipelineError> {
        if depth > MAX_NESTING {
            return Err(self.error(&format!("the pipeline is nested more than {MAX_NESTING} deep")));
        }
        let mut elements = Vec::new();
        self.rest = self.rest.trim_start();
        if self.rest.is_empty() || self.rest.starts_with(')') {
            return Ok(elements);
        }
        loop {
            elements.push(self.element(depth)?);
            if !self.eat(',') {
                return Ok(elements);
            }
        }
    }

    fn element(&mut self, depth: usize) -> Result<Element, PipelineError> {
        self.rest = self.rest.trim_start();
        let offset = self.offset();
        let name = self.take(self.rest.find(|c: char| c.is_whitespace() || ",(){}".contains(c)));
        if name.is_empty() {
            return Err(self.error("expected the name of a pass"));
        }
        let mut element = Element { name: name.into(), offset, options: String::new(), children: None };
        if self.eat('{') {
            element.options = self.take(Some(balanced_prefix(self.rest, |c| c == '}'))).into();
            self.expect('}')?;
        } else if self.eat('(') {
            element.children = Some(self.list(depth + 1)?);
            self.expect(')')?;
        }
        self.rest = self.rest.trim_start();
        Ok(element)
    }

    fn take(&mut self, length: Option<usize>) -> &'a str {
        let (taken, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.trim_start().strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, wanted: char) -> Result<(), PipelineError> {
        if self.eat(wanted) { Ok(()) } else { Err(self.error(&format!("expected `{wanted}`"))) }
    }

    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn error(&self, message: &str) -> PipelineError {
        PipelineError::new(self.offset(), message)
    }
}
