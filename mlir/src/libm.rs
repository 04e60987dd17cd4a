//! `math.log1p` and `math.expm1` as calls of the C library.
//!
//! Upstream's pipeline lowers them to `log(1 + x)` and `exp(x) - 1`, which lose the digits of a small `x`. Its sparsifier
//! takes no calls, so they are replaced between that and the rest of the pipeline.

use melior::dialect::{arith, func};
use melior::ir::attribute::FlatSymbolRefAttribute;
use melior::ir::operation::{OperationLike, OperationRef};
use melior::ir::{BlockLike, BlockRef, Module, Operation, RegionLike, Type, Value, ValueLike};
use melior::{Context, IrRewriter};

use crate::describe::operations;

const FUNCTIONS: [&str; 2] = ["log1p", "expm1"];

/// The declarations that the module with this `text` needs. They are empty if it has no such operation.
pub fn declarations(text: &str) -> String {
    let used = FUNCTIONS.iter().filter(|name| text.contains(&format!("math.{name}")));
    used.map(|name| format!("func.func nested @{name}(f64) -> f64\n")).collect()
}

/// Has a call stand in for each such operation, which is left with no uses.
pub fn replace(context: &Context, module: &Module) {
    replace_in(context, module.body());
}

fn replace_in<'c>(context: &'c Context, block: BlockRef<'c, '_>) {
    for op in operations(block) {
        let name = op.name();
        let name = name.as_string_ref().as_str().ok().and_then(|name| name.strip_prefix("math."));
        if let Some(name) = name.filter(|name| FUNCTIONS.contains(name)) {
            call(context, block, op, name).expect("it has one operand and one result");
        }
        for region in op.regions() {
            let blocks = std::iter::successors(region.first_block(), |own| own.next_in_region());
            blocks.for_each(|inner| replace_in(context, inner));
        }
    }
}

/// The call computes in `f64`, as sparsec's own does.
fn call<'c: 'a, 'a>(
    context: &'c Context,
    block: BlockRef<'c, 'a>,
    op: OperationRef<'c, 'a>,
    name: &str,
) -> Result<(), melior::Error> {
    let (operand, wide, location) = (op.operand(0)?, Type::float64(context), op.location());
    let insert = |new: Operation<'c>| block.insert_operation_before(op, new).result(0).map(Value::from);
    let is_narrow = operand.r#type() != wide;
    let argument = if is_narrow { insert(arith::extf(operand, wide, location))? } else { operand };
    let callee = FlatSymbolRefAttribute::new(context, name);
    let value = insert(func::call(context, callee, &[argument], &[wide], location))?;
    let value = if is_narrow { insert(arith::truncf(value, operand.r#type(), location))? } else { value };
    IrRewriter::new(context).as_rewriter_base().replace_all_uses_with(op.result(0)?.into(), value);
    Ok(())
}
