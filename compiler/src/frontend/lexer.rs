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
    /// The start of `0..N`, which would otherwise be read as the number `0.`.
    #[regex(r"[0-9]+\.\.")]
    NumberAndDots,
    #[regex(r#""[^"\n]*""#)]
    Text,
    /// An operator or a punctuation mark.
    #[regex(r"[-+*/@<>=!.,:#(){}\[\]]|->|\.\.|[-+<>=!]=|&&|\|\|")]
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

/// The deepest nesting of loops in one kernel.
const MAX_LOOP_DEPTH: usize = 16;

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
        // Whether this is directly inside the braces of a kernel or a loop, where a line break can end a statement.
        let in_body = matches!(open.last(), Some(("{", _)));
        let ends_operand = matches!(
            previous,
            Some(SourceToken::Name(_) | SourceToken::Number(_) | SourceToken::Text | SourceToken::Mark(")" | "]"))
        );
        if token != SourceToken::Newline {
            mark_keyword(&mut tokens, token, in_body, open.len());
        }
        match token {
            SourceToken::NumberAndDots => {
                let dots = span.end - 2;
                tokens.push((span.start, SourceToken::Number(&source[span.start..dots]), dots));
                tokens.push((dots, SourceToken::Mark(".."), span.end));
                continue;
            }
            SourceToken::Mark("{") if in_body && open.len() > MAX_LOOP_DEPTH => {
                return Err(Diagnostic::limit(
                    span,
                    format!("loops are nested deeper than the limit of {MAX_LOOP_DEPTH}"),
                ));
            }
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
            _ => {}
        }
        tokens.push((span.start, token, lexer.span().end));
    }
    match open.pop() {
        None | Some(("", _)) => Ok(tokens),
        Some((bracket, span)) => Err(Diagnostic::new(span, format!("this `{bracket}` is never closed"))),
    }
}

/// Makes the last of `tokens` a keyword, if it stands where one can and `next` can follow one. `depth` brackets are
/// open.
fn mark_keyword<'s>(tokens: &mut [SpannedToken<'s>], next: SourceToken, in_body: bool, depth: usize) {
    use SourceToken::{Keyword, Mark, Name, Newline};
    let [earlier @ .., (_, last, _)] = tokens else { return };
    let Name(word) = *last else { return };
    let before = |back: usize| earlier.len().checked_sub(back).map(|at| earlier[at].1);
    let starts_a_line = in_body && matches!(before(1), Some(Newline | Mark("{" | "}")));
    let is_a_keyword = match (word, next) {
        ("kernel" | "format", Name(_)) => depth == 0,
        ("static" | "inout", Name(_)) => depth == 1,
        ("let", Name(_)) => in_body,
        // `var min= x` updates a tensor that is called `var`.
        ("var" | "for" | "scan", Name(name)) => starts_a_line && !matches!(name, "min" | "max"),
        ("while", Mark("=" | "+=" | "-=" | "[" | ",")) => false,
        ("while", _) => starts_a_line,
        ("in", _) => before(2) == Some(Keyword("for")),
        _ => false,
    };
    if is_a_keyword {
        *last = Keyword(word);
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
