//! The text form of the IR (`.sir`), and of formats, which `.sparse` files share.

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

/// Parses a module. It is not verified.
pub fn parse_module(source: &str) -> Result<Module, Diagnostic> {
    let tokens = lexer::tokens(source, Span::new(0, source.len()))?;
    let functions = grammar::ModuleParser::new().parse(tokens).map_err(|error| syntax_error(error, source))?;
    Ok(Module { functions: functions.iter().map(resolve::function).collect::<Result<_, _>>()? })
}

/// Parses the format that `span` of `source` holds: a built-in name, or the body of an MLIR encoding.
pub fn parse_format(source: &str, span: Span) -> Result<Format, Diagnostic> {
    let mut tokens = lexer::tokens(source, span)?;
    tokens.retain(|(_, token, _)| *token != lexer::Token::Newline);
    grammar::FormatParser::new().parse(tokens).map_err(|error| syntax_error(error, source))
}
