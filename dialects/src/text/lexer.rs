//! The tokens of textual IR.

use logos::Logos;

use crate::{Diagnostic, Span};

/// The deepest nesting of brackets and regions. Passes recurse over regions, so this bounds their stack.
const MAX_NESTING: usize = 200;

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\r\u{feff}\u{a0}]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
pub enum Token<'s> {
    #[regex(r"%[\p{XID_Continue}.]+", |lexer| &lexer.slice()[1..])]
    Value(&'s str),
    #[regex(r"@[\p{XID_Continue}.]+", |lexer| &lexer.slice()[1..])]
    Symbol(&'s str),
    #[regex(r"[\p{XID_Start}_][\p{XID_Continue}.]*")]
    Name(&'s str),
    #[regex(r"-?[0-9]+")]
    Integer(&'s str),
    #[regex(r"-?[0-9]+(\.[0-9]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)|-inf")]
    Float(&'s str),
    #[regex(r#""([^"\\\n]|\\["\\])*""#)]
    Text(&'s str),
    #[regex(r"[-+*/(){}\[\]<>,:=#]|->")]
    Mark(&'s str),
    #[token("\n")]
    Newline,
}

/// The tokens in `span`. A line break counts only outside brackets and after a token, and one ends the text.
pub fn tokens(source: &str, span: Span) -> Result<Vec<(usize, Token<'_>, usize)>, Diagnostic> {
    let mut tokens: Vec<(usize, Token, usize)> = Vec::new();
    let (mut brackets, mut braces, mut operators) = (0usize, 0usize, 0);
    let ends_line = |tokens: &[(usize, Token, usize)]| tokens.last().is_none_or(|last| last.1 == Token::Newline);
    for (token, range) in Token::lexer(&source[span.start..span.end]).spanned() {
        let at = Span::new(span.start + range.start, span.start + range.end);
        let token = token.map_err(|()| Diagnostic::new(at, format!("unexpected `{}`", &source[at.start..at.end])))?;
        match token {
            Token::Mark("(" | "[" | "<") => brackets += 1,
            Token::Mark(")" | "]" | ">") => brackets = brackets.saturating_sub(1),
            // Each operator in a formula nests it further.
            Token::Mark("+" | "-" | "*" | "/") => operators += 1,
            Token::Mark("," | ":" | "=") => operators = 0,
            Token::Mark("{") => braces += 1,
            Token::Mark("}") => braces = braces.saturating_sub(1),
            Token::Newline if brackets > 0 || ends_line(&tokens) => continue,
            _ => {}
        }
        if brackets + braces + operators > MAX_NESTING {
            return Err(Diagnostic::new(at, format!("the nesting is deeper than the limit of {MAX_NESTING}")));
        }
        tokens.push((at.start, token, at.end));
    }
    if !ends_line(&tokens) {
        tokens.push((span.end, Token::Newline, span.end));
    }
    Ok(tokens)
}
