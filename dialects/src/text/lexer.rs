//! The lexer of the text form. It also limits how deeply the text may nest, so that nothing after it can overflow the
//! stack.

use logos::Logos;

use crate::{Diagnostic, Span};

/// The deepest nesting of brackets and regions. Passes recurse over regions, so this bounds their stack.
const MAX_NESTING: usize = 200;

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\r\u{feff}\u{a0}]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
pub enum IrToken<'s> {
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

/// A name, and where it is in the source.
#[derive(Clone, Copy)]
pub struct NameSyntax<'s> {
    pub text: &'s str,
    pub span: Span,
}

/// The tokens in `span`, each with its start and end. Line breaks inside brackets and blank lines are dropped, and the
/// last line always gets a `Newline`.
pub fn tokens(source: &str, span: Span) -> Result<Vec<(usize, IrToken<'_>, usize)>, Diagnostic> {
    let mut tokens: Vec<(usize, IrToken, usize)> = Vec::new();
    let (mut brackets, mut braces, mut operators) = (0usize, 0usize, 0);
    let ends_line = |tokens: &[(usize, IrToken, usize)]| tokens.last().is_none_or(|last| last.1 == IrToken::Newline);
    for (token, range) in IrToken::lexer(&source[span.start..span.end]).spanned() {
        let at = Span::new(span.start + range.start, span.start + range.end);
        let token = token.map_err(|()| Diagnostic::new(at, format!("unexpected `{}`", &source[at.start..at.end])))?;
        match token {
            IrToken::Mark("(" | "[" | "<") => brackets += 1,
            IrToken::Mark(")" | "]" | ">") => brackets = brackets.saturating_sub(1),
            // Each operator in a formula nests it further.
            IrToken::Mark("+" | "-" | "*" | "/") => operators += 1,
            IrToken::Mark("," | ":" | "=") => operators = 0,
            IrToken::Mark("{") => braces += 1,
            IrToken::Mark("}") => braces = braces.saturating_sub(1),
            IrToken::Newline if brackets > 0 || ends_line(&tokens) => continue,
            _ => {}
        }
        if brackets + braces + operators > MAX_NESTING {
            return Err(Diagnostic::limit(at, format!("the nesting is deeper than the limit of {MAX_NESTING}")));
        }
        tokens.push((at.start, token, at.end));
    }
    if !ends_line(&tokens) {
        tokens.push((span.end, IrToken::Newline, span.end));
    }
    Ok(tokens)
}
