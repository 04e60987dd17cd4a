//! One directive's pattern: text, `{{regex}}`, `[[NAME:regex]]` and `[[NAME]]`.
//!
//! The `regex` crate has no back-references and prefers the first alternative, where POSIX prefers the longest.
//! So the crate only finds where a match may start, and a backtracking search divides that text among the pieces.

use std::collections::BTreeMap;
use std::ops::Range;

use regex::Regex;

use super::posix;

pub type Variables = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Pattern {
    pieces: Vec<Piece>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Use(String),
    Regex { expression: Expression, defines: Option<String> },
}

/// A regular expression that can be tested against exactly one span of the input.
#[derive(Clone)]
struct Expression {
    source: String,
    /// The expression with one more character on each side, so that `^` and `$` can see what surrounds the span.
    padded: Regex,
}

impl Pattern {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while !text.is_empty() {
            let piece;
            (piece, text) = parse_piece(text)?;
            pieces.push(piece);
        }
        Ok(Self { pieces })
    }

    /// Matches the line break before an empty line.
    pub fn empty_line() -> Self {
        let expression = Expression::new(r"\n$").expect("the expression is valid");
        Self { pieces: vec![Piece::Regex { expression, defines: None }] }
    }

    pub fn has_variables(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Use(_) | Piece::Regex { defines: Some(_), .. }))
    }

    /// The leftmost, longest match. Its definitions are added to `variables`.
    pub fn find(&self, input: &str, variables: &mut Variables) -> Result<Option<Range<usize>>, String> {
        if let [Piece::Text(text)] = self.pieces.as_slice() {
            return Ok(input.find(text).map(|start| start..start + text.len()));
        }
        let outline = Expression::new(&self.outline(variables)?)?;
        let search = compile(&outline.source)?;
        let mut from = 0;
        while let Some(proposed) = search.find_at(input, from) {
            let start = proposed.start();
            let line_end = input[proposed.end()..].find('\n').map_or(input.len(), |offset| proposed.end() + offset);
            for span in longest_first(input, start..line_end).filter(|span| outline.matches(input, span)) {
                if let Some(extended) = divide(&self.pieces, input, span.clone(), variables) {
                    *variables = extended;
                    return Ok(Some(span));
                }
            }
            let Some(character) = input[start..].chars().next() else { break };
            from = start + character.len_utf8();
        }
        Ok(None)
    }

    /// The whole pattern as one regex, in which a use of a variable from the same pattern matches any text.
    fn outline(&self, variables: &Variables) -> Result<String, String> {
        let mut outline = String::new();
        let mut defined_here = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => outline += &regex::escape(text),
                Piece::Use(name) if defined_here.contains(&name) => outline += ".*",
                Piece::Use(name) => {
                    outline += &regex::escape(variables.get(name).ok_or(format!("undefined variable `{name}`"))?);
                }
                Piece::Regex { expression, defines } => {
                    outline += &expression.source;
                    defined_here.extend(defines);
                }
            }
        }
        Ok(outline)
    }
}

impl Expression {
    fn new(source: &str) -> Result<Self, String> {
        // The source is compiled by itself first, because the parentheses that are added below would make `a)(b` valid.
        compile(source)?;
        let source = format!("(?:{source})");
        Ok(Self { padded: compile(&format!(r"\A(?s:.){source}(?s:.)\z"))?, source })
    }

    fn matches(&self, input: &str, span: &Range<usize>) -> bool {
        let before = input[..span.start].chars().next_back().unwrap_or('\n');
        let after = input[span.end..].chars().next().unwrap_or('\n');
        self.padded.is_match(&format!("{before}{}{after}", &input[span.clone()]))
    }
}

fn compile(source: &str) -> Result<Regex, String> {
    Regex::new(&format!("(?m){source}")).map_err(|error| format!("invalid regex: {error}"))
}

/// Matches `pieces` against exactly `span`, giving each piece as much text as the later ones allow. Returns the
/// variables with the match's definitions added, or `None` if there is no match.
fn divide(pieces: &[Piece], input: &str, span: Range<usize>, variables: &Variables) -> Option<Variables> {
    let Some((piece, rest)) = pieces.split_first() else { return span.is_empty().then(|| variables.clone()) };
    let after_text = |text: &str| {
        let remainder = input[span.clone()].strip_prefix(text)?;
        divide(rest, input, span.end - remainder.len()..span.end, variables)
    };
    match piece {
        Piece::Text(text) => after_text(text),
        Piece::Use(name) => after_text(&variables[name]),
        Piece::Regex { expression, defines } => {
            longest_first(input, span.clone()).filter(|taken| expression.matches(input, taken)).find_map(|taken| {
                let Some(name) = defines else { return divide(rest, input, taken.end..span.end, variables) };
                let mut variables = variables.clone();
                variables.insert(name.clone(), input[taken.clone()].into());
                divide(rest, input, taken.end..span.end, &variables)
            })
        }
    }
}

/// `span`, and then each shorter span with the same start.
fn longest_first(input: &str, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (span.start..=span.end).rev().filter(|&end| input.is_char_boundary(end)).map(move |end| span.start..end)
}

/// The first piece of `text`, and what follows it.
fn parse_piece(text: &str) -> Result<(Piece, &str), String> {
    let regex_piece = |posix: &str, defines: Option<&str>| -> Result<Piece, String> {
        Ok(Piece::Regex { expression: Expression::new(&posix::translate(posix)?)?, defines: defines.map(Into::into) })
    };
    if let Some(text) = text.strip_prefix("{{") {
        let (posix, rest) = text.split_once("}}").ok_or("`{{` is not closed")?;
        return if posix.is_empty() { Err("the regex is empty".into()) } else { Ok((regex_piece(posix, None)?, rest)) };
    }
    // In `[[[NAME]]]` the outer brackets are text.
    if let Some(text) = text.strip_prefix("[[").filter(|text| !text.starts_with('[')) {
        let (inside, rest) = split_at_variable_end(text).ok_or("`[[` is not closed")?;
        return match inside.split_once(':') {
            Some((name, posix)) => Ok((regex_piece(posix, Some(variable_name(name)?))?, rest)),
            None => Ok((Piece::Use(variable_name(inside)?.into()), rest)),
        };
    }
    let mut starts = text.char_indices().skip(1).map(|(start, _)| start);
    let end = starts.find(|&start| text[start..].starts_with("{{") || text[start..].starts_with("[["));
    let (literal, rest) = text.split_at(end.unwrap_or(text.len()));
    Ok((Piece::Text(literal.into()), rest))
}

/// Splits around the first `]]` that is outside the regex's own brackets.
fn split_at_variable_end(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0_usize;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            ']' if depth == 0 => return Some((&text[..index], text[index..].strip_prefix("]]")?)),
            ']' => depth -= 1,
            '[' => depth += 1,
            '\\' => _ = characters.next(),
            _ => {}
        }
    }
    None
}

fn variable_name(name: &str) -> Result<&str, String> {
    let bare = name.strip_prefix('$').unwrap_or(name);
    let is_valid = bare.starts_with(|first: char| !first.is_ascii_digit())
        && bare.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_valid { Ok(name) } else { Err(format!("`{name}` is not a variable name")) }
}
