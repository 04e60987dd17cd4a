//! The tokens of `.sparse` text, and the filter that lets the grammar be LALR(1).

use logos::Logos;
use sparsec_dialects::{Diagnostic, Span};

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\u{feff}\u{a0}]+")]
#[logos(skip(r"//[^\r\n]*", allow_greedy = true))]
pub enum Token<'s> {
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*")]
    Name(&'s str),
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")]
    Number(&'s str),
    #[regex(r#""[^"\n]*""#)]
    Text,
    #[regex(r"[-+*/@<>=!.,:#(){}\[\]]|->|[-+<>=!]=|&&|\|\|")]
    Mark(&'s str),
    #[regex(r"\r\n?|\n")]
    Newline,
    /// A word that is special only in front of a name, so that a tensor may be called `kernel`.
    Keyword(&'s str),
    /// The whole body of a format, which has a grammar of its own.
    Encoding,
}

const MAX_BRACKETS: usize = 1024;

type Spanned<'s> = (usize, Token<'s>, usize);

pub fn tokens(source: &str) -> Result<Vec<Spanned<'_>>, Diagnostic> {
    filter(source, Vec::new())
}

/// The tokens of text that will stand inside a signature's brackets.
pub fn tokens_in_brackets(source: &str) -> Result<Vec<Spanned<'_>>, Diagnostic> {
    filter(source, vec![("", Span::default())])
}

/// Keeps the line breaks that end statements, marks keywords and encodings, and matches brackets, which are `open`.
fn filter<'s>(source: &'s str, mut open: Vec<(&'s str, Span)>) -> Result<Vec<Spanned<'s>>, Diagnostic> {
    let mut lexer = Token::lexer(source);
    let mut tokens: Vec<Spanned> = Vec::new();
    while let Some(token) = lexer.next() {
        let span = Span::new(lexer.span().start, lexer.span().end);
        let mut token = token.map_err(|()| stray(source, span))?;
        let previous = tokens.last().map(|last| last.1);
        let in_body = matches!(open[..], [("{", _)]);
        let ends_operand =
            matches!(previous, Some(Token::Name(_) | Token::Number(_) | Token::Text | Token::Mark(")" | "]")));
        match token {
            Token::Newline if !(in_body && ends_operand) => continue,
            Token::Mark("{" | "#")
                if previous == Some(Token::Mark(if open.is_empty() { "=" } else { "]" })) && !in_body =>
            {
                let closer = if token == Token::Mark("#") { ">" } else { "}" };
                let unclosed = || Diagnostic::new(span, format!("this format is never closed by `{closer}`"));
                lexer.find(|inner| *inner == Ok(Token::Mark(closer))).ok_or_else(unclosed)?.ok();
                token = Token::Encoding;
            }
            Token::Mark("(" | "[" | "{") if open.len() == MAX_BRACKETS => {
                return Err(Diagnostic::limit(
                    span,
                    format!("brackets are nested deeper than the limit of {MAX_BRACKETS}"),
                ));
            }
            Token::Mark(bracket @ ("(" | "[" | "{")) => open.push((bracket, span)),
            Token::Mark(bracket @ (")" | "]" | "}")) => {
                close(open.pop(), bracket, span)?;
                if in_body && ends_operand {
                    tokens.push((span.start, Token::Newline, span.end));
                }
            }
            Token::Name(_) => {
                if let Some((_, last @ Token::Name(_), _)) = tokens.last_mut()
                    && let Token::Name(word) = *last
                    && matches!((word, open.len()), ("kernel" | "format", 0) | ("let" | "static" | "inout", 1))
                {
                    *last = Token::Keyword(word);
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

fn close(opener: Option<(&str, Span)>, closer: &str, span: Span) -> Result<(), Diagnostic> {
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

fn stray(source: &str, span: Span) -> Diagnostic {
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
