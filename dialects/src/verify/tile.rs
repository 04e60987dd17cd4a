//! Typing rules of the `tile` dialect, and where each of its operations may stand.

use std::sync::Arc;

use super::{OpSignature, RuleContext, RuleResult, arith, ensure, indices, loops};
use crate::arrays::arrays;
use crate::tile::{AffineForm, GridDimension, Space};
use crate::{
    Dataflow, Diagnostic, Dialect, Dim, Function, LevelKind, Number, OpKind, Opcode, Region, Scalar, TensorType, Type,
};

/// The memories in which the host can place a tensor.
const GLOBAL: &[Space] = &[Space::Hbm, Space::Spread];
/// The memories that a tile's asynchronous copies can reach.
const STREAMED: &[Space] = &[Space::Hbm, Space::Shared];
const LOCAL: &[Space] = &[Space::Local];
const ANY: &[Space] = &[Space::Hbm, Space::Spread, Space::Shared, Space::Local];

pub(super) fn rule(checked: &RuleContext) -> RuleResult {
    // For an operation with no results, whose operands the rule has checked itself.
    let as_written = || Ok(OpSignature::new(checked.operands_from(0), []));
    match checked.op.kind {
        OpKind::Const { .. }
        | OpKind::Add { .. }
        | OpKind::Sub { .. }
        | OpKind::Mul { .. }
        | OpKind::Div { .. }
        | OpKind::Min { .. }
        | OpKind::Max { .. }
        | OpKind::Compare { .. }
        | OpKind::And { .. }
        | OpKind::Or { .. }
        | OpKind::Not { .. }
        | OpKind::Select { .. } => arith::rule(checked),
        OpKind::For { .. } | OpKind::If { .. } => {
            ensure(checked.results().iter().all(Type::is_numeric), "can carry only numbers in a tile program")?;
            loops::rule(checked)
        }
        OpKind::TilePut { .. } | OpKind::TileFetch { .. } => {
            let (from, to) = (checked.operand(0)?, checked.result()?);
            let (host, device) = if checked.op.opcode == Opcode::TilePut { (&from, &to) } else { (&to, &from) };
            let (host, device) = (host.as_tensor().ok_or("moves a `tensor`")?, placed(device, GLOBAL)?);
            ensure((host.element, &host.shape) == (device.element, &device.shape), "keeps the element type and shape")?;
            Ok(OpSignature::new([from.clone()], [to.clone()]))
        }
        OpKind::TileEmpty { .. } => {
            placed(&checked.result()?, GLOBAL).and(Ok(OpSignature::new([], [checked.result()?])))
        }
        OpKind::TileHost { ref callee, .. } => {
            let tensors = (0..checked.op.operands.len())
                .map(|position| checked.tensor(position))
                .collect::<RuleResult<Vec<_>>>()?;
            check_callee(checked, callee, tensors.iter().flat_map(|tensor| buffers(tensor)).collect(), Vec::new())
                .and(as_written())
        }
        OpKind::TileBuckets { part_shape, buckets_per_part, .. } => {
            buckets(checked, part_shape, buckets_per_part as usize)
        }
        OpKind::TileNumber { .. } => number(checked),
        OpKind::TileGrid { ref dimensions } => Ok(OpSignature::new([], []).region(indices(dimensions.len()), [])),
        OpKind::TileAllocate { .. } => {
            let ty = checked.result()?;
            let is_dense = placed(&ty, &[Space::Local, Space::Shared])?.encoding.is_dense();
            ensure(is_dense || placed(&ty, LOCAL).is_ok(), "can share only a dense buffer")?;
            Ok(OpSignature::new([], [ty]))
        }
        OpKind::TileFlag { .. } => Ok(OpSignature::new([], [Type::Flag])),
        OpKind::TilePick { .. } => {
            ensure(
                checked.is_defined_by(0, &[Opcode::TileAllocate, Opcode::TileFlag]),
                "picks from a `tile.allocate` or a `tile.flag`",
            )?;
            Ok(OpSignature::new([checked.operand(0)?, Type::INDEX], [checked.operand(0)?]))
        }
        OpKind::TileTable { .. } => Ok(OpSignature::new(indices(1), indices(1))),
        OpKind::TileBefore { .. } => {
            ensure(is_csr(&*checked.placed(0, GLOBAL)?), "needs a `csr` matrix")?;
            ensure(checked.is_defined_by(0, &[Opcode::TilePut]), "needs the result of a `tile.put`")?;
            Ok(OpSignature::new([checked.operand(0)?, Type::INDEX], indices(1)))
        }
        OpKind::TileWindow { ref origin, ref shape } => {
            let (rank, variable_count) = (checked.placed(0, ANY)?.rank(), checked.op.operands.len() - 1);
            check_forms("from", Some(origin), rank, variable_count)?;
            check_forms("size", Some(shape), rank, variable_count)?;
            ensure(
                shape.iter().all(|size| size.offset >= 0 || !size.terms.is_empty()),
                "cannot have a negative `size`",
            )?;
            Ok(OpSignature::new([vec![checked.operand(0)?], indices(variable_count)].concat(), [checked.operand(0)?]))
        }
        OpKind::TileAcross { .. } => {
            let (buffer, stack) = (checked.buffer(0)?, placed(&checked.result()?, LOCAL)?);
            let stacks = stack.encoding.is_dense()
                && stack.element == buffer.element
                && stack.shape.get(1..) == Some(&buffer.shape[..]);
            ensure(buffer.encoding.is_dense() && stacks, "stacks a dense buffer along a new first dimension")?;
            Ok(OpSignature::new([checked.operand(0)?], [checked.result()?]))
        }
        OpKind::TileGranules { .. } => checked.buffer(0).and(Ok(OpSignature::new([checked.operand(0)?], indices(1)))),
        OpKind::TileStart { .. } => {
            transfer(checked, STREAMED).map(|ends| OpSignature::new([ends, vec![Type::Flag]].concat(), []))
        }
        OpKind::TileCopy { .. } => transfer(checked, &[Space::Spread]).map(|ends| OpSignature::new(ends, [])),
        OpKind::TileGather { .. } | OpKind::TileScatter { .. } => stream(checked),
        OpKind::TileWait { .. } => Ok(OpSignature::new([Type::Flag, Type::INDEX], [])),
        OpKind::TileExchange { .. } => Ok(OpSignature::new([], []).region([], [])),
        OpKind::TileBarrier { .. } => Ok(OpSignature::new([], [])),
        OpKind::TileSpgemm { dataflow, element } => product(checked, dataflow, element).and(as_written()),
        OpKind::TileCompute { ref callee, ref output_shape } => {
            compute(checked, callee, output_shape.as_deref()).and(as_written())
        }
        _ => Err("cannot stand in a tile program; it may in a function that `tile.compute` runs".into()),
    }
}

/// The tensor type inside `ty`, which must be in one of `spaces`, and in a format that has windows.
fn placed(ty: &Type, spaces: &[Space]) -> RuleResult<Arc<TensorType>> {
    let names = || spaces.iter().map(|space| space.name()).collect::<Vec<_>>().join("` or `");
    let (_, tensor) = (ty.as_placed().filter(|(space, _)| spaces.contains(space)))
        .ok_or_else(|| format!("needs a tensor in `{}`, not `{ty}`", names()))?;
    let message = "needs a format that is row-major, or has only dense and compressed levels and dense blocks";
    ensure(tensor.encoding.has_windows(), message).map(|()| tensor.clone())
}

fn is_csr(matrix: &TensorType) -> bool {
    let levels = matrix.encoding.levels().iter().map(|level| (level.dimension, level.kind));
    levels.eq([(0, LevelKind::Dense), (1, LevelKind::Compressed)])
}

fn buffers(tensor: &TensorType) -> Vec<Type> {
    arrays(tensor).map(|array| array.buffer()).collect()
}

impl RuleContext<'_> {
    fn placed(&self, operand: usize, spaces: &[Space]) -> RuleResult<Arc<TensorType>> {
        placed(&self.operand(operand)?, spaces)
    }

    fn is_defined_by(&self, operand: usize, opcodes: &[Opcode]) -> bool {
        let definer = self.op.operands.get(operand).and_then(|&value| self.function[value].definition);
        definer.is_some_and(|op| opcodes.contains(&self.function[op].opcode))
    }

    /// The type of an operand that must be a whole buffer in the tile's memory, rather than a window of one.
    fn buffer(&self, operand: usize) -> RuleResult<Arc<TensorType>> {
        let tensor = self.placed(operand, LOCAL)?;
        let message = format!("needs a whole buffer as operand {operand}, not a window");
        ensure(self.is_defined_by(operand, &[Opcode::TileAllocate, Opcode::TilePick]), &message).map(|()| tensor)
    }
}

/// Checks that `forms` has one affine form for each dimension, in the first `variable_count` variables. `key` is only
/// for the message.
fn check_forms(key: &str, forms: Option<&[AffineForm]>, rank: usize, variable_count: usize) -> RuleResult<()> {
    let fits = |forms: &[AffineForm]| {
        forms.len() == rank && forms.iter().flat_map(|form| &form.terms).all(|&(_, variable)| variable < variable_count)
    };
    let message = format!("needs a `{key}` that lists {rank} affine forms of its {variable_count} numbers, d0 and on");
    ensure(forms.is_some_and(fits), &message)
}

/// The types of the source and the destination of a copy. Each must be in one of `spaces` or in the tile's memory.
fn transfer(checked: &RuleContext, spaces: &[Space]) -> RuleResult<Vec<Type>> {
    let spaces = [spaces, LOCAL].concat();
    let (from, to) = (checked.placed(0, &spaces)?, checked.placed(1, &spaces)?);
    if checked.placed(1, LOCAL).is_ok() {
        checked.buffer(1)?;
    }
    let are_alike = (from.element, from.encoding.levels()) == (to.element, to.encoding.levels())
        && (from.encoding.is_dense() || from.fill() == to.fill());
    ensure(are_alike, "needs two ends with the same element type and levels")?;
    Ok(vec![checked.operand(0)?, checked.operand(1)?])
}

fn stream(checked: &RuleContext) -> RuleResult {
    let (table, rows) = if checked.op.opcode == Opcode::TileGather { (0, 2) } else { (2, 0) };
    let (table, offsets, rows) = (checked.placed(table, STREAMED)?, checked.buffer(1)?, checked.buffer(rows)?);
    ensure([&table, &offsets, &rows].iter().all(|tensor| tensor.encoding.is_dense()), "moves only dense tensors")?;
    ensure(offsets.element == Scalar::I32, "needs offsets of type `i32`")?;
    let holds_rows =
        table.rank() > 0 && rows.element == table.element && rows.rank() + 1 == offsets.rank() + table.rank();
    ensure(holds_rows, "needs a buffer that holds a row of the table for each offset")?;
    Ok(OpSignature::new([checked.operand(0)?, checked.operand(1)?, checked.operand(2)?, Type::Flag], []))
}

fn compute(checked: &RuleContext, callee: &str, output_shape: Option<&[AffineForm]>) -> RuleResult<()> {
    let operands = checked.operands_from(0);
    let (variable_count, last) =
        (operands.iter().take_while(|ty| **ty == Type::INDEX).count(), operands.len().saturating_sub(1));
    let (output, mut params) = (checked.buffer(last)?, indices(variable_count));
    for input in &operands[variable_count..last] {
        params.extend(buffers(&*placed(input, LOCAL)?));
    }
    if output_shape.is_some() || !output.encoding.is_dense() {
        check_forms("shape", output_shape, output.rank(), variable_count)?;
    }
    match output.encoding.is_dense() {
        true => check_callee(checked, callee, [params, buffers(&output)].concat(), Vec::new()),
        false => check_callee(checked, callee, params, buffers(&output)),
    }
}

fn product(checked: &RuleContext, dataflow: Dataflow, element: Scalar) -> RuleResult<()> {
    // Checks one matrix, and gives its rows and columns as the dataflow sees them.
    let sizes = |operand: usize, is_by_columns: bool| -> RuleResult<[Dim; 2]> {
        let (matrix, definer) =
            (checked.placed(operand, &[Space::Hbm])?, if operand < 2 { Opcode::TilePut } else { Opcode::TileEmpty });
        let kinds = matrix.encoding.levels().iter().map(|level| level.kind);
        let fits =
            kinds.eq([LevelKind::Dense, LevelKind::Compressed]) && matrix.rank() == 2 && matrix.fill() == Number::ZERO;
        let kinds = if operand < 2 { [matrix.element, element] } else { [element, matrix.element] }.map(Scalar::kind);
        ensure(
            fits && checked.is_defined_by(operand, &[definer]),
            "needs whole matrices in `csr` or `csc`, the last from `tile.empty`",
        )?;
        ensure(kinds[0] <= kinds[1], "cannot take numbers to a narrower kind")?;
        Ok([is_by_columns, !is_by_columns].map(|level| matrix.level_size(level.into())))
    };
    let [left, right] = dataflow.by_columns();
    let ([m, k], [depth, n], result) = (sizes(0, left)?, sizes(1, right)?, sizes(2, false)?);
    ensure(element.is_element() && element.widened() == element, "computes in a type of 32 bits or more, or `bool`")?;
    ensure(
        checked.op.operands.len() == 3 && k == depth && result == [m, n],
        "has levels whose sizes do not suit its dataflow",
    )
}

/// Checks that the module has a `loop` function `name` with these parameters and results.
fn check_callee(checked: &RuleContext, name: &str, params: Vec<Type>, results: Vec<Type>) -> RuleResult<()> {
    let callee = checked.module.function(name).filter(|callee| callee.stage() == Dialect::Loop);
    let callee = callee.ok_or_else(|| format!("runs `@{name}`, which is not a `loop` function here"))?;
    let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
    let fits = callee.types(callee.params()) == params && callee.types(callee.results()) == results;
    ensure(fits, &format!("needs `@{name}` to take ({}) and yield ({})", list(&params), list(&results)))
}

fn buckets(checked: &RuleContext, part_shape: [i64; 2], buckets_per_part: usize) -> RuleResult {
    let (matrix, buckets) = (checked.tensor(0)?, placed(&checked.result()?, &[Space::Spread])?);
    let is_stacked =
        buckets.element == matrix.element && matrix.rank() == 2 && buckets.shape.get(1..) == Some(&matrix.shape[..]);
    ensure(is_stacked && !buckets.encoding.is_dense(), "makes a sparse tensor of buckets, rows and columns")?;
    let (shape, side) =
        (buckets.fixed_shape().unwrap_or_default(), |axis: usize| buckets.encoding.block(axis + 1) as i64);
    ensure(
        (0..2).all(|axis| part_shape[axis] > 0 && part_shape[axis] % side(axis) == 0),
        "needs a `size` of whole blocks",
    )?;
    let count = (0..2).fold(buckets_per_part, |count, axis| {
        count.saturating_mul(shape[axis + 1].div_ceil(part_shape[axis] as usize).max(1))
    });
    ensure(
        shape[0] == count && count as u64 <= GridDimension::LARGEST,
        &format!("makes {count} buckets with this `size` and `each`, and its result's first size must say so"),
    )?;
    Ok(OpSignature::new([checked.operand(0)?], [checked.result()?, Type::INDEX]))
}

fn number(checked: &RuleContext) -> RuleResult {
    let (matrix, result) = (checked.tensor(0)?, checked.result()?);
    let numbered = result.as_tensor().filter(|numbered| is_csr(numbered) && matrix.rank() == 2);
    let numbered =
        numbered.filter(|numbered| (numbered.element, &numbered.shape[0]) == (matrix.element, &matrix.shape[0]));
    let entries =
        numbered.ok_or("makes a `csr` matrix with the rows and the element type of its operand")?.shape[1].clone();
    let columns = Type::Tensor(TensorType::dense(Scalar::I32, vec![entries]).into());
    Ok(OpSignature::new([checked.operand(0)?], [result, columns]))
}

/// Who runs the operations of a region: the host, one tile, or all the tiles together in an exchange.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExecutionSite {
    Host,
    Tile,
    Exchange,
}

/// Checks that each operation in `region`, at any depth, is one that can run where it stands.
pub(super) fn check_nesting(function: &Function, region: Region, site: ExecutionSite, faults: &mut Vec<Diagnostic>) {
    for op in function[region].ops.iter().map(|&op| &function[op]) {
        use Opcode::*;
        let is_for_the_host =
            matches!(op.opcode, TilePut | TileEmpty | TileFetch | TileHost | TileBuckets | TileNumber | TileGrid);
        let fault = match (op.opcode, site) {
            (_, ExecutionSite::Host) if is_for_the_host => None,
            (opcode, _) if opcode.is_pure() => None,
            _ if is_for_the_host => Some("is the host's, so it cannot stand in a grid"),
            (_, ExecutionSite::Host) => Some("can stand only in a grid"),
            (TileCopy, ExecutionSite::Tile) => Some("can stand only in an exchange"),
            (
                TileExchange | TileBarrier | TileCompute | TileSpgemm | TileStart | TileGather | TileScatter | TileWait,
                ExecutionSite::Exchange,
            ) => Some("cannot stand in an exchange"),
            _ => None,
        };
        faults.extend(fault.map(|fault| Diagnostic::new(op.location, format!("`{}` {fault}", op.opcode.name()))));
        let inner = match op.opcode {
            TileGrid => ExecutionSite::Tile,
            TileExchange => ExecutionSite::Exchange,
            _ => site,
        };
        op.regions.iter().for_each(|&region| check_nesting(function, region, inner, faults));
    }
}
