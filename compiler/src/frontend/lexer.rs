//! Splits `.sparse` text into tokens.
//!
//! Three things depend on context, and are settled here so that the grammar can be LALR(1): which line breaks end a
//! statement, which words are keywords, and where the body of a format ends. Brackets are matched here too, so that an
//! error can point at the one that is never closed.

use logos::Logos;
use sparsec_dialects::{Diagnostic, Span};

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\u{feff}\u{a0}]+")]
#[logos(skip(r"//[^\r\n]*", allow_greedy = true))]
pub enum SourceToken<'s> {
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*")]
    Name(&'s str),
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")]
    Number(&'s str),
    #[regex(r#""[^"\n]*""#)]
    Text,
    /// An operator or a punctuation mark.
    #[regex(r"[-+*/@<>=!.,:#(){}\[\]]|->|[-+<>=!]=|&&|\|\|")]
    Mark(&'s str),
    #[regex(r"\r\n?|\n")]
    Newline,
    /// A word that is a keyword only in front of a name, so that a tensor may still be called `kernel`.
    Keyword(&'s str),
    /// The whole body of a format, as one token. `parse_format` parses it later, with a separate grammar.
    Encoding,
}

/// The deepest nesting of brackets.
const MAX_BRACKETS: usize = 1024;

/// A token between its start and end offsets, in bytes, as the parser takes it.
type SpannedToken<'s> = (usize, SourceToken<'s>, usize);

pub fn tokens(source: &str) -> Result<Vec<SpannedToken<'_>>, Diagnostic> {
    scan(source, Vec::new())
}

/// Returns the tokens of text that will be placed inside a signature's brackets, such as a type.
pub fn tokens_in_brackets(source: &str) -> Result<Vec<SpannedToken<'_>>, Diagnostic> {
    scan(source, vec![("", Span::default())])
}

/// Returns the tokens of `source`, with keywords and format bodies marked, and only the line breaks that end
/// statements.
///
/// `open` is the stack of open brackets. The bracket `""` stands for one that the caller will put around the text.
fn scan<'s>(source: &'s str, mut open: Vec<(&'s str, Span)>) -> Result<Vec<SpannedToken<'s>>, Diagnostic> {
    let mut lexer = SourceToken::lexer(source);
    let mut tokens: Vec<SpannedToken> = Vec::new();
    while let Some(token) = lexer.next() {
        let span = Span::new(lexer.span().start, lexer.span().end);
        let mut token = token.map_err(|()| unexpected_character(source, span))?;
        let previous = tokens.last().map(|last| last.1);
        // Whether this is directly inside a kernel's braces, where a line break can end a statement.
        let in_body = matches!(open[..], [("{", _)]);
        let ends_operand = matches!(
            previous,
            Some(SourceToken::Name(_) | SourceToken::Number(_) | SourceToken::Text | SourceToken::Mark(")" | "]"))
        );
        match token {
            SourceToken::Newline if !(in_body && ends_operand) => continue,
            // A format's body follows the `=` of a declaration, or the shape of a type. `#` starts MLIR's spelling of
            // it.
            SourceToken::Mark("{" | "#")
                if previous == Some(SourceToken::Mark(if open.is_empty() { "=" } else { "]" })) && !in_body =>
            {
                let closer = if token == SourceToken::Mark("#") { ">" } else { "}" };
                let unclosed = || Diagnostic::new(span, format!("this format is never closed by `{closer}`"));
                lexer.find(|inner| *inner == Ok(SourceToken::Mark(closer))).ok_or_else(unclosed)?.ok();
                token = SourceToken::Encoding;
            }
            SourceToken::Mark("(" | "[" | "{") if open.len() == MAX_BRACKETS => {
                return Err(Diagnostic::limit(
                    span,
                    format!("brackets are nested deeper than the limit of {MAX_BRACKETS}"),
                ));
            }
            SourceToken::Mark(bracket @ ("(" | "[" | "{")) => open.push((bracket, span)),
            SourceToken::Mark(bracket @ (")" | "]" | "}")) => {
                check_closes(open.pop(), bracket, span)?;
                if in_body && ends_operand {
                    tokens.push((span.start, SourceToken::Newline, span.end));
                }
            }
            SourceToken::Name(_) => {
                if let Some((_, last @ SourceToken::Name(_), _)) = tokens.last_mut()
                    && let SourceToken::Name(word) = *last
                    && matches!((word, open.len()), ("kernel" | "format", 0) | ("let" | "static" | "inout", 1))
                {
                    *last = SourceToken::Keyword(word);
                }
            }
            _ => {}
        }
        tokens.push((span.start, token, lexer.span().end));
    }
    match open.pop() {
        None | Some(("", _)) => Ok(tokens),
        Some((bracket, span)) => Err(Diagnostic::new(span, format!("this `{bracket}` is never closed"))),
    }
}

/// Fails unless the bracket `closer` matches `opener`, the innermost open bracket.
fn check_closes(opener: Option<(&str, Span)>, closer: &str, span: Span) -> Result<(), Diagnostic> {
    match (opener, closer) {
        (Some(("(", _)), ")") | (Some(("[", _)), "]") | (Some(("{", _)), "}") => Ok(()),
        (None | Some(("", _)), _) | (Some(("{", _)), _) => {
            Err(Diagnostic::new(span, format!("unexpected `{closer}`")).help("nothing is open for it to close"))
        }
        (Some((opener, at)), _) => Err(Diagnostic::new(at, format!("this `{opener}` is never closed"))
            .label(span, format!("`{closer}` comes first"))
            .help(format!("add the missing `{}`", if opener == "(" { ')' } else { ']' }))),
    }
}

fn unexpected_character(source: &str, span: Span) -> Diagnostic {
    let character = source[span.start..].chars().next().unwrap_or(' ');
    let span = Span::new(span.start, span.start + character.len_utf8());
    let diagnostic = Diagnostic::new(span, format!("unexpected character {character:?}"));
    match character {
        ';' => diagnostic.help("a statement ends at the end of its line, with no `;`"),
        '\'' => diagnostic.help("write a transpose as `.T`"),
        '−' | '–' | '—' => diagnostic.help("write a minus as `-`"),
        '×' | '·' => diagnostic.help("write a product as `*`, or a matrix product as `@`"),
        _ => diagnostic,
    }
}
