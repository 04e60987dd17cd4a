//! The front end: from `.sparse` text to a function of the `tensor` stage.

mod array;
mod ast;
mod einsum;
mod elementwise;
mod implicit_sum;
mod kernel;
mod lexer;
mod scope;
mod signature;
mod statement;
mod translator;
mod typing;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all)]
    grammar,
    "/frontend/grammar.rs"
);

use sparsec_dialects::{Diagnostic, Function, Span, syntax_error};

/// The longest source text, in bytes.
const MAX_SOURCE: usize = 1 << 20;

/// Parses `source`, and checks and translates the kernel called `name`, or the only one.
pub fn translate(source: &str, name: Option<&str>) -> Result<Function, Diagnostic> {
    if source.len() > MAX_SOURCE {
        return Err(Diagnostic::new(
            Span::default(),
            format!("the source is longer than the limit of {MAX_SOURCE} bytes"),
        ));
    }
    let file =
        grammar::FileParser::new().parse(source, lexer::tokens(source)?).map_err(|error| explain(error, source))?;
    Ok(kernel::translate(&file, choose(&file, name)?, source)?.write())
}

/// Checks that `text` is one type, such as `f32[M, N] csr`, and nothing else.
pub fn check_type_syntax(text: &str) -> Result<(), Diagnostic> {
    let tokens = lexer::tokens_in_brackets(text)?;
    grammar::TypeParser::new().parse(text, tokens).map(drop).map_err(|error| explain(error, text))
}

/// Whether `text` can name a kernel, a tensor or an index.
pub fn is_name(text: &str) -> bool {
    matches!(lexer::tokens(text).as_deref(), Ok([(_, lexer::Token::Name(name), _)]) if *name == text)
}

/// Where any operator would do, a list of them all only hides what is missing.
fn explain(mut error: lalrpop_util::ParseError<usize, lexer::Token, Diagnostic>, source: &str) -> Diagnostic {
    use lalrpop_util::ParseError::{UnrecognizedEof, UnrecognizedToken};
    if let UnrecognizedToken { expected, .. } | UnrecognizedEof { expected, .. } = &mut error {
        let has = |terminal: &str| expected.iter().any(|name| name.trim_matches('"') == terminal);
        if has("a number") {
            *expected = vec!["an expression".into()];
        } else if has("*") {
            expected.retain(|name| [")", "]", ",", "=", "the end of the line"].contains(&name.trim_matches('"')));
            expected.insert(0, "an operator".into());
        }
    }
    syntax_error(error, source)
}

fn choose<'f, 's>(file: &'f ast::File<'s>, name: Option<&str>) -> Result<&'f ast::Kernel<'s>, Diagnostic> {
    let names = || file.kernels.iter().map(|kernel| kernel.name.text);
    ast::no_repeats("kernel", file.kernels.iter().map(|kernel| kernel.name))?;
    match (name, file.kernels.as_slice()) {
        (_, []) => Err(Diagnostic::new(Span::default(), "the source holds no kernel")),
        (None, [only]) => Ok(only),
        (None, [_, second, ..]) => {
            Err(Diagnostic::new(second.name.span, "the source holds several kernels").help(format!(
                "choose one of `{}` with `--kernel NAME`, `Options::kernel` or `kernel=`",
                names().collect::<Vec<_>>().join("`, `")
            )))
        }
        (Some(name), kernels) => kernels.iter().find(|kernel| kernel.name.text == name).ok_or_else(|| {
            Diagnostic::new(Span::default(), format!("unknown kernel `{name}`")).suggest(name, "kernels", names())
        }),
    }
}
