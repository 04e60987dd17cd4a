//! Keeps the MLIR text and signature of an imported function, so that `--target mlir` can run the user's own function
//! rather than sparsec's translation of it.

use sparsec_mlir_messages::{ParsedBasicBlock, ParsedFunction, ParsedType, ParsedValue};

/// The text and the signature of an MLIR function.
#[derive(Clone)]
pub struct OriginalFunction {
    pub text: String,
    /// Why upstream might compute wrong values for this text, or `None` if it is safe to run.
    pub divergence: Option<String>,
    /// The type of each argument. An argument that gives a dimension its size, and so is not a parameter of the kernel,
    /// also has that dimension's name.
    pub arguments: Vec<(ParsedType, Option<String>)>,
    pub results: Vec<ParsedType>,
}

impl OriginalFunction {
    /// `size_arguments` holds the positions of the arguments that give sizes.
    pub(super) fn of(function: &ParsedFunction, size_arguments: &[usize]) -> OriginalFunction {
        let body = &function.operation.regions[0][0];
        let argument = |(position, argument): (usize, &ParsedValue)| {
            (argument.ty.clone(), size_arguments.contains(&position).then(|| format!("arg{position}")))
        };
        OriginalFunction {
            text: function.text.clone(),
            divergence: None,
            arguments: body.arguments.iter().enumerate().map(argument).collect(),
            results: yielded(body).iter().map(|value| value.ty.clone()).collect(),
        }
    }
}

/// The operands of the block's terminator: the values that it yields or returns.
pub fn yielded(block: &ParsedBasicBlock) -> &[ParsedValue] {
    block.operations.last().map_or(&[], |last| &last.operands)
}
