//! Typing rules of the `sparse` dialect.

use super::{OpSignature, RuleContext, RuleResult, ensure, ensure_constant, ensure_in, indices};
use crate::{CoordinateSet, LeftFactor, OpKind, Opcode, TensorType, Type, WorkspaceKind, WorkspaceType};

/// The sort of level that an operation works on.
#[derive(Clone, Copy, PartialEq)]
enum WantedLevel {
    Dense,
    Sparse,
}

pub(super) fn rule(checked: &RuleContext) -> RuleResult {
    use WantedLevel::{Dense, Sparse};
    // The operand types of an operation that takes a tensor and then `count` indices.
    let on_tensor =
        |count: usize| checked.tensor(0).map(|tensor| [vec![Type::Tensor(tensor)], indices(count)].concat());
    let on_level = |level: usize, wanted: WantedLevel, count: usize| {
        check_level(&*checked.tensor(0)?, level, wanted)?;
        on_tensor(count)
    };
    match checked.op.kind {
        OpKind::SparseSize { ref size } => checked.check_size(size).map(|()| OpSignature::new([], indices(1))),
        OpKind::SparseEmpty { initial_value, local_levels } => {
            let result = checked.result()?;
            let tensor = result.as_tensor().ok_or("must make a tensor")?;
            initial_value.map_or(Ok(()), |value| ensure_constant("fill", value, tensor.element))?;
            ensure_in("local", local_levels, 0..=tensor.rank())?;
            let source = checked.pattern_source(tensor)?;
            ensure(
                tensor.encoding.is_dense() == source.is_empty(),
                "needs an operand just where its result is sparse",
            )?;
            Ok(OpSignature::new(source, [result]))
        }
        OpKind::SparseGet { .. } => Ok(OpSignature::new(on_tensor(1)?, [checked.tensor(0)?.element.into()])),
        OpKind::SparseSet { .. } => checked
            .tensor(1)
            .map(|tensor| OpSignature::new([tensor.element.into(), Type::Tensor(tensor), Type::INDEX], [])),
        OpKind::SparseCombine { reduction } => {
            let tensor = checked.tensor(1)?;
            super::gpu::check_atomic(reduction, tensor.element)?;
            let before = super::gpu::atomic_results(checked, reduction, tensor.element);
            Ok(OpSignature::new([tensor.element.into(), Type::Tensor(tensor), Type::INDEX], before))
        }
        OpKind::SparseProduct { tile, .. } => {
            let (left, right) = (checked.tensor(0)?, checked.tensor(1)?);
            let factor = LeftFactor::of(&left).ok_or("needs a dense, 2:4 or block-sparse matrix on the left")?;
            ensure(right.encoding.is_dense() && right.rank() >= 2, "needs a dense matrix on the right")?;
            super::gpu::product(checked, tile, factor, Vec::new())
        }
        OpKind::SparseScratch { .. } => {
            let result = checked.result()?;
            ensure(result.as_tensor().is_some_and(|tensor| tensor.encoding.is_dense()), "must make a dense tensor")?;
            Ok(OpSignature::new(indices(1), [result]))
        }
        OpKind::SparseShares { .. } | OpKind::SparseBoundary { .. } => {
            ensure(checked.tensor(0)?.encoding.row_dimension().is_some(), "needs a matrix that is a list of rows")?;
            let (operands, results) = if checked.op.opcode == Opcode::SparseShares { (0, 1) } else { (1, 3) };
            Ok(OpSignature::new(on_tensor(operands)?, indices(results)))
        }
        OpKind::SparseCollect { initial_value } => {
            let result = checked.result()?;
            let tensor = result.as_tensor().ok_or("must make a tensor")?;
            ensure(tensor.encoding.is_compressed_rows(), "needs dense levels and then one compressed level")?;
            initial_value.map_or(Ok(()), |value| ensure_constant("fill", value, tensor.element))?;
            let row = indices(tensor.rank() - 1);
            let params = |kind, range: usize| {
                [vec![Type::Workspace(WorkspaceType::shared(kind, tensor.element))], indices(range), row.clone()]
                    .concat()
            };
            let (by_warp, by_block) = (params(WorkspaceKind::SharedTable, 0), params(WorkspaceKind::SharedWindow, 2));
            Ok(OpSignature::new([], [result.clone()])
                .region(row.clone(), indices(1))
                .region(by_warp, [])
                .region(by_block, []))
        }
        OpKind::SparsePrefetch { .. } => Ok(OpSignature::new(on_tensor(1)?, [])),
        OpKind::SparseLength { level } => Ok(OpSignature::new(on_level(level, Sparse, 0)?, indices(1))),
        OpKind::SparseCoordinate { level } => Ok(OpSignature::new(on_level(level, Sparse, 1)?, indices(1))),
        OpKind::SparsePosition { level } => Ok(OpSignature::new(on_level(level, Dense, 2)?, indices(1))),
        OpKind::SparseChildren { level } => Ok(OpSignature::new(on_level(level, Sparse, 2)?, indices(2))),
        OpKind::SparseSeek { level } => Ok(OpSignature::new(on_level(level, Sparse, 3)?, indices(1))),
        OpKind::SparseLocate { level } => {
            Ok(OpSignature::new(on_level(level, Sparse, 3)?, [Type::BOOL, Type::INDEX, Type::INDEX]))
        }
        OpKind::SparseSplit { .. } => {
            let has_a_level = checked.tensor(0).is_ok_and(|tensor| tensor.rank() > 0);
            Ok(OpSignature::new(if has_a_level { on_tensor(1)? } else { indices(2) }, indices(1)))
        }
        OpKind::SparseIterate { level, .. } => {
            Ok(OpSignature::of_loop(on_level(level, Sparse, 2)?, indices(3), checked.results()))
        }
        OpKind::SparseCoiterate { ref levels, flag_count, ref set, .. } => coiterate(checked, levels, flag_count, set),
        OpKind::SparseRelease { .. } => {
            let ty = checked.operand(0)?;
            ensure(matches!(ty, Type::Tensor(_) | Type::Workspace(_)), "needs a tensor or a workspace")?;
            Ok(OpSignature::new([ty], []))
        }
        OpKind::SparseBegin { .. } | OpKind::SparseAssemble { .. } => {
            let (Type::Builder(tensor) | Type::Tensor(tensor)) = checked.result()? else {
                return Err("must make a builder or a tensor".into());
            };
            ensure(tensor.encoding.can_be_appended_to(), "cannot assemble this type")?;
            let builder = Type::Builder(tensor.clone());
            if checked.op.opcode == Opcode::SparseBegin {
                return Ok(OpSignature::new(indices(checked.op.operands.len().min(1)), [builder]));
            }
            Ok(OpSignature::new([], [Type::Tensor(tensor)]).region(indices(1), [builder, Type::INDEX]))
        }
        OpKind::SparseInsert { .. }
        | OpKind::SparseFinish { .. }
        | OpKind::SparseCount { .. }
        | OpKind::SparsePrefetchPlace { .. }
        | OpKind::SparseReserve { .. }
        | OpKind::SparsePlace { .. } => {
            let Type::Builder(tensor) = checked.operand(0)? else { return Err("needs a builder".into()) };
            let builder = Type::Builder(tensor.clone());
            let parents =
                || tensor.encoding.counted_levels().ok_or("needs one compressed level, with only singletons under it");
            if let OpKind::SparseCount { is_atomic: true } | OpKind::SparsePlace { is_atomic: true } = checked.op.kind {
                let is_wide = tensor.encoding.position_width == Some(crate::IndexWidth::U64);
                ensure(is_wide, "needs positions of 64 bits to be `atomic`")?;
            }
            Ok(match checked.op.opcode {
                Opcode::SparseInsert => adding_entry(builder, tensor.rank()),
                Opcode::SparseCount | Opcode::SparsePrefetchPlace => {
                    OpSignature::new([vec![builder], indices(parents()?)].concat(), [])
                }
                Opcode::SparseReserve => parents().map(|_| OpSignature::new([builder.clone()], [builder]))?,
                Opcode::SparsePlace => {
                    parents().map(|_| OpSignature::new(adding_entry(builder, tensor.rank()).operands, []))?
                }
                _ => OpSignature::new([builder], [Type::Tensor(tensor)]),
            })
        }
        OpKind::SparseWorkspace { .. } => {
            let Type::Workspace(workspace) = checked.result()? else { return Err("must make a workspace".into()) };
            ensure(!workspace.kind.is_shared(), "cannot make a workspace in shared memory")?;
            Ok(OpSignature::new(indices(workspace.rank as usize), [checked.result()?]))
        }
        OpKind::SparseScatter { .. } | OpKind::SparseDrain { .. } => {
            let workspace @ Type::Workspace(WorkspaceType { element, rank, kind, .. }) = checked.operand(0)? else {
                return Err("needs a workspace".into());
            };
            if checked.op.opcode == Opcode::SparseScatter {
                return Ok(adding_entry(workspace, rank as usize));
            }
            ensure(!kind.is_shared(), "cannot drain a workspace in shared memory")?;
            let entry = [vec![element.into()], indices(rank as usize)].concat();
            let mut signature = OpSignature::of_loop(vec![workspace.clone()], entry, checked.operands_from(1));
            signature.results.insert(0, workspace);
            Ok(signature)
        }
        _ => unreachable!("{:?} is not a sparse operation", checked.op.opcode),
    }
}

/// The signature of an operation that adds an entry to a builder or a workspace, and gives the updated one.
fn adding_entry(container: Type, rank: usize) -> OpSignature {
    OpSignature::new([vec![container.clone(), container.element().into()], indices(rank)].concat(), [container])
}

fn check_level(tensor: &TensorType, level: usize, wanted: WantedLevel) -> RuleResult<()> {
    let (found, full) = (tensor.encoding.levels().get(level), wanted == WantedLevel::Dense);
    match found.is_some_and(|found| found.is_full() == full) {
        true => Ok(()),
        false => Err(format!(
            "needs a {} level, and level {level} of `{tensor}` is not one",
            if full { "dense" } else { "sparse" }
        )),
    }
}

fn coiterate(checked: &RuleContext, levels: &[usize], flag_count: usize, set: &CoordinateSet) -> RuleResult {
    ensure_in("flags", flag_count, 0..=checked.op.operands.len())?;
    if !set.refers_only_to(levels.len(), flag_count) {
        return Err(format!("has a malformed `set`: {set} names a level or a flag that the loop does not have"));
    }
    let (mut operands, mut params) = (indices(2), indices(1));
    for &level in levels {
        let tensor = checked.tensor(operands.len())?;
        check_level(&tensor, level, WantedLevel::Sparse)?;
        operands.extend([Type::Tensor(tensor), Type::INDEX, Type::INDEX]);
        params.extend([Type::BOOL, Type::INDEX, Type::INDEX]);
    }
    operands.extend(vec![Type::BOOL; flag_count]);
    Ok(OpSignature::of_loop(operands, params, checked.results()))
}
