//! Replaces `math.log1p` and `math.expm1` by calls to the C library, for accuracy.
//!
//! ```text
//! %y = math.log1p %x : f64    =>    %y = func.call @log1p(%x) : (f64) -> f64
//! ```
//!
//! MLIR's pipeline lowers them to `log(1 + x)` and `exp(x) - 1`, which lose the digits of a small `x`. Its sparsifier
//! does not accept calls, so the replacement happens after sparsification and before the rest of the pipeline.

use melior::dialect::{arith, func};
use melior::ir::attribute::FlatSymbolRefAttribute;
use melior::ir::operation::{OperationLike, OperationRef};
use melior::ir::{BlockLike, BlockRef, Module, Operation, RegionLike, Type, Value, ValueLike};
use melior::{Context, IrRewriter};

use crate::describe::operations;

const FUNCTIONS: [&str; 2] = ["log1p", "expm1"];

/// Declarations of the C functions that the module `text` needs. Returns an empty string if it uses neither operation.
pub fn declarations(text: &str) -> String {
    let used = FUNCTIONS.iter().filter(|name| text.contains(&format!("math.{name}")));
    used.map(|name| format!("func.func nested @{name}(f64) -> f64\n")).collect()
}

/// Redirects the uses of each `math.log1p` and `math.expm1` to a call. The unused operations stay for later passes to
/// remove.
pub fn replace(context: &Context, module: &Module) {
    replace_in(context, module.body());
}

fn replace_in<'c>(context: &'c Context, block: BlockRef<'c, '_>) {
    for op in operations(block) {
        let name = op.name();
        let name = name.as_string_ref().as_str().ok().and_then(|name| name.strip_prefix("math."));
        if let Some(name) = name.filter(|name| FUNCTIONS.contains(name)) {
            replace_with_call(context, block, op, name).expect("it has one operand and one result");
        }
        for region in op.regions() {
            let blocks = std::iter::successors(region.first_block(), |block| block.next_in_region());
            blocks.for_each(|inner| replace_in(context, inner));
        }
    }
}

/// Inserts a call to the C function `name` that replaces `op`. It computes in `f64`, as sparsec's own code does.
fn replace_with_call<'c: 'a, 'a>(
    context: &'c Context,
    block: BlockRef<'c, 'a>,
    op: OperationRef<'c, 'a>,
    name: &str,
) -> Result<(), melior::Error> {
    let (operand, wide, location) = (op.operand(0)?, Type::float64(context), op.location());
    let insert = |inserted: Operation<'c>| block.insert_operation_before(op, inserted).result(0).map(Value::from);
    let is_narrow = operand.r#type() != wide;
    let argument = if is_narrow { insert(arith::extf(operand, wide, location))? } else { operand };
    let callee = FlatSymbolRefAttribute::new(context, name);
    let value = insert(func::call(context, callee, &[argument], &[wide], location))?;
    let value = if is_narrow { insert(arith::truncf(value, operand.r#type(), location))? } else { value };
    IrRewriter::new(context).as_rewriter_base().replace_all_uses_with(op.result(0)?.into(), value);
    Ok(())
}
