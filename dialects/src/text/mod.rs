//! The text form of the IR, in `.sir` files, and of storage formats, which `.sparse` files share.
//!
//! Parsing has three steps: `lexer` makes tokens, `grammar` makes the tree in `syntax`, and `resolve` looks up its
//! names and gives its attributes their types. `print` writes the same form, so any function can be printed and parsed
//! back.

mod attribute;
mod format;
mod lexer;
mod print;
mod resolve;
mod syntax;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all)]
    grammar,
    "/text/grammar.rs"
);

pub use format::Format;

use crate::{Diagnostic, Module, Span, syntax_error};

/// Parses a module, and stops at the first error. Pass the result to [`crate::verify`] before using it.
pub fn parse_module(source: &str) -> Result<Module, Diagnostic> {
    let tokens = lexer::tokens(source, Span::new(0, source.len()))?;
    let functions = grammar::ModuleParser::new().parse(tokens).map_err(|error| syntax_error(error, source))?;
    Ok(Module { functions: functions.iter().map(resolve::function).collect::<Result<_, _>>()? })
}

/// Parses the format that `span` of `source` holds: a built-in name, or the body of an MLIR encoding.
pub fn parse_format(source: &str, span: Span) -> Result<Format, Diagnostic> {
    let mut tokens = lexer::tokens(source, span)?;
    tokens.retain(|(_, token, _)| *token != lexer::IrToken::Newline);
    grammar::FormatParser::new().parse(tokens).map_err(|error| syntax_error(error, source))
}
