//! An MLIR function as it was given, which is kept so that upstream can run it unchanged.

use sparsec_mlir_messages::{self as messages, Block};

/// A function as MLIR has it.
#[derive(Clone)]
pub struct Original {
    pub text: String,
    /// Why upstream cannot be trusted with this text.
    pub divergence: Option<String>,
    /// Each with the dimension whose size it is, if it is no parameter of the kernel.
    pub arguments: Vec<(messages::Type, Option<String>)>,
    pub results: Vec<messages::Type>,
}

impl Original {
    /// `sizes` are the numbers of the arguments that are sizes.
    pub(super) fn of(function: &messages::Function, sizes: &[usize]) -> Original {
        let body = &function.operation.regions[0][0];
        let argument = |(number, own): (usize, &messages::Value)| {
            (own.ty.clone(), sizes.contains(&number).then(|| format!("arg{number}")))
        };
        Original {
            text: function.text.clone(),
            divergence: None,
            arguments: body.arguments.iter().enumerate().map(argument).collect(),
            results: yielded(body).iter().map(|own| own.ty.clone()).collect(),
        }
    }
}

pub fn yielded(block: &Block) -> &[messages::Value] {
    block.operations.last().map_or(&[], |last| &last.operands)
}
