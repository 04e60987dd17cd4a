//! The front end: parses `.sparse` text, checks it, and translates one kernel to a function of the `tensor` dialect.
//!
//! The language lets users write whole-array operations, implicit sums, mixed types and repeated assignments. The front
//! end spells all of those out, so later stages see only statements in index notation, with explicit reductions and
//! casts:
//!
//! ```text
//! y = a @ x + 1            y[m] = sum[n](a[m, n] * f32(x[n])) + 1.0         (a is f32, and x is i32)
//! ```
//!
//! `lexer.rs` and `grammar.lalrpop` build the syntax tree of `ast.rs`. `kernel.rs` then declares the signature.
//! `body.rs` inlines calls of other kernels, hands loops to `loops.rs` and `scan.rs`, and each statement to
//! `statement.rs`, which translates its expressions with `translator/`. Names, shapes and types are checked in the same
//! walk, and the first error ends it.

mod arguments;
mod array;
mod ast;
mod body;
mod einsum;
mod elementwise;
mod implicit_sum;
mod kernel;
mod lexer;
mod loops;
mod scan;
mod scope;
mod signature;
mod sizes;
mod statement;
mod translator;
mod typing;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all)]
    grammar,
    "/frontend/grammar.rs"
);

use sparsec_dialects::{Diagnostic, Function, Span, syntax_error};

use sparsec_runtime::exec::flow::Flow;

use self::ast::{FileSyntax, KernelSyntax, check_no_repeats};
pub use self::translator::call::is_reserved as is_reserved_function;
use crate::tensor::{Program, sections};

/// A kernel in the `tensor` dialect.
pub struct Translation {
    /// The kernel. If it has `sections`, this has only its signature.
    pub function: Function,
    /// The flow and the sections of a kernel that is more than a straight line of statements.
    pub sections: Option<(Flow, Vec<Function>)>,
}

/// The longest source text, in bytes.
const MAX_SOURCE: usize = 1 << 20;

/// Parses `source`, then checks and translates the kernel called `name`. With no name, the source must hold exactly one
/// kernel.
pub fn translate(source: &str, name: Option<&str>) -> Result<Translation, Diagnostic> {
    if source.len() > MAX_SOURCE {
        return Err(Diagnostic::limit(
            Span::default(),
            format!("the source is longer than the limit of {MAX_SOURCE} bytes"),
        ));
    }
    let file = grammar::FileParser::new()
        .parse(source, lexer::tokens(source)?)
        .map_err(|error| describe_parse_error(error, source))?;
    let (program, declared_types) = kernel::translate(&file, choose_kernel(&file, name)?, source)?;
    if program.nodes.is_empty() {
        return Ok(Translation { function: program.outline.write(), sections: None });
    }
    let (flow, sections) = sections::cut(&program);
    let sections = Some((flow, sections.iter().map(Program::write).collect()));
    Ok(Translation { function: program.outline.with_empty_results(&declared_types).write(), sections })
}

/// Checks that `text` is one type, such as `f32[M, N] csr`, and nothing else.
pub fn check_type_syntax(text: &str) -> Result<(), Diagnostic> {
    let tokens = lexer::tokens_in_brackets(text)?;
    grammar::TypeParser::new().parse(text, tokens).map(drop).map_err(|error| describe_parse_error(error, text))
}

/// Whether `text` can name a kernel, a tensor or an index.
pub fn is_name(text: &str) -> bool {
    matches!(lexer::tokens(text).as_deref(), Ok([(_, lexer::SourceToken::Name(name), _)]) if *name == text)
}

/// Turns the parser's error into a diagnostic. A long list of expected tokens would hide what is missing, so it is
/// shortened to "an expression" or "an operator" where those fit.
fn describe_parse_error(
    mut error: lalrpop_util::ParseError<usize, lexer::SourceToken, Diagnostic>,
    source: &str,
) -> Diagnostic {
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

fn choose_kernel<'f, 's>(file: &'f FileSyntax<'s>, name: Option<&str>) -> Result<&'f KernelSyntax<'s>, Diagnostic> {
    let names = || file.kernels.iter().map(|kernel| kernel.name.text);
    check_no_repeats("kernel", file.kernels.iter().map(|kernel| kernel.name))?;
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
