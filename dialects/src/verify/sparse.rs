//! Typing rules of the `sparse` dialect.

use super::{Checked, Rule, Signature, ensure, indices, size_rule};
use crate::{Attribute, CoordinateSet, Opcode, TensorType, Type, WorkspaceType};

pub(super) fn rule(checked: &Checked) -> Rule {
    // The tensor, followed by this many indices.
    let on_tensor =
        |count: usize| checked.tensor(0).map(|tensor| [vec![Type::Tensor(tensor)], indices(count)].concat());
    let on_level = |count: usize, full: bool| {
        check_level(&*checked.tensor(0)?, &checked.attribute("level", |level| Some(level.clone()))?, full)?;
        on_tensor(count)
    };
    match checked.op.opcode {
        Opcode::Extent => size_rule(checked),
        Opcode::Empty => {
            let result = checked.result()?;
            let tensor = result.as_tensor().ok_or("must make a tensor")?;
            checked.op.attributes.get("fill").map(|_| checked.number("fill", tensor.element)).transpose()?;
            checked.optional_in("local", 0..=tensor.rank() as i64)?;
            let lender = checked.pattern_lender(tensor)?;
            ensure(
                tensor.encoding.is_dense() == lender.is_empty(),
                "needs an operand just where its result is sparse",
            )?;
            Ok(Signature::new(lender, [result]))
        }
        Opcode::Get => Ok(Signature::new(on_tensor(1)?, [checked.tensor(0)?.element.into()])),
        Opcode::Set => {
            checked.optional_in("streams", 0..=1)?;
            checked
                .tensor(1)
                .map(|tensor| Signature::new([tensor.element.into(), Type::Tensor(tensor), Type::INDEX], []))
        }
        Opcode::Combine => {
            let tensor = checked.tensor(1)?;
            super::gpu::atomic(checked, tensor.element)?;
            let before = super::gpu::value_before(checked, tensor.element);
            Ok(Signature::new([tensor.element.into(), Type::Tensor(tensor), Type::INDEX], before))
        }
        Opcode::SparseProduct => checked.tensor(0).and(checked.tensor(1)).and_then(|_| super::gpu::product(checked)),
        Opcode::Expect => Ok(Signature::new(on_tensor(1)?, [])),
        Opcode::Length => Ok(Signature::new(on_level(0, false)?, indices(1))),
        Opcode::Coordinate => Ok(Signature::new(on_level(1, false)?, indices(1))),
        Opcode::Position => Ok(Signature::new(on_level(2, true)?, indices(1))),
        Opcode::Children => Ok(Signature::new(on_level(2, false)?, indices(2))),
        Opcode::Seek => Ok(Signature::new(on_level(3, false)?, indices(1))),
        Opcode::Locate => Ok(Signature::new(on_level(3, false)?, [Type::BOOL, Type::INDEX, Type::INDEX])),
        Opcode::Split => {
            checked.integer_in("tasks", 1..=4096)?;
            let has_a_level = checked.tensor(0).is_ok_and(|tensor| tensor.rank() > 0);
            Ok(Signature::new(if has_a_level { on_tensor(1)? } else { indices(2) }, indices(1)))
        }
        Opcode::Iterate => {
            checked.optional_in("unroll", 1..=4096)?;
            checked.optional_in("readahead", 1..=4096)?;
            super::gpu::requests(checked)?;
            Ok(carrying(on_level(2, false)?, indices(3), checked.results()))
        }
        Opcode::Coiterate => coiterate(checked),
        Opcode::Release => {
            checked.optional_in("pattern", 0..=1)?;
            let ty = checked.operand(0)?;
            ensure(matches!(ty, Type::Tensor(_) | Type::Workspace(_)), "needs a tensor or a workspace")?;
            Ok(Signature::new([ty], []))
        }
        Opcode::Begin | Opcode::Assemble => {
            let (Type::Builder(tensor) | Type::Tensor(tensor)) = checked.result()? else {
                return Err("must make a builder or a tensor".into());
            };
            ensure(tensor.encoding.can_be_appended_to(), "cannot assemble this type")?;
            let builder = Type::Builder(tensor.clone());
            if checked.op.opcode == Opcode::Begin {
                return Ok(Signature::new(indices(checked.op.operands.len().min(1)), [builder]));
            }
            checked.integer_in("tasks", 1..=4096)?;
            Ok(Signature::new([], [Type::Tensor(tensor)]).region(indices(1), [builder, Type::INDEX]))
        }
        Opcode::Insert | Opcode::Finish | Opcode::Count | Opcode::Reserve | Opcode::Place => {
            let Type::Builder(tensor) = checked.operand(0)? else { return Err("needs a builder".into()) };
            let builder = Type::Builder(tensor.clone());
            let parents =
                || tensor.encoding.counted_levels().ok_or("needs one compressed level, with only singletons under it");
            Ok(match checked.op.opcode {
                Opcode::Insert => adding_entry(builder, tensor.rank()),
                Opcode::Count => Signature::new([vec![builder], indices(parents()?)].concat(), []),
                Opcode::Reserve => parents().map(|_| Signature::new([builder.clone()], [builder]))?,
                Opcode::Place => {
                    parents().map(|_| Signature::new(adding_entry(builder, tensor.rank()).operands, []))?
                }
                _ => Signature::new([builder], [Type::Tensor(tensor)]),
            })
        }
        Opcode::Workspace => {
            let Type::Workspace(workspace) = checked.result()? else { return Err("must make a workspace".into()) };
            Ok(Signature::new(indices(workspace.rank as usize), [checked.result()?]))
        }
        Opcode::Scatter | Opcode::Drain => {
            let workspace @ Type::Workspace(WorkspaceType { element, rank, .. }) = checked.operand(0)? else {
                return Err("needs a workspace".into());
            };
            if checked.op.opcode == Opcode::Scatter {
                return Ok(adding_entry(workspace, rank as usize));
            }
            let entry = [vec![element.into()], indices(rank as usize)].concat();
            let mut signature = carrying(vec![workspace.clone()], entry, checked.operands_from(1));
            signature.results.insert(0, workspace);
            Ok(signature)
        }
        opcode => unreachable!("{opcode:?} is not a sparse operation"),
    }
}

/// The signature of a loop with these leading operands and parameters.
pub(super) fn carrying(operands: Vec<Type>, params: Vec<Type>, carried: Vec<Type>) -> Signature {
    Signature::new([operands, carried.clone()].concat(), carried.clone())
        .region([params, carried.clone()].concat(), carried)
}

fn adding_entry(container: Type, rank: usize) -> Signature {
    Signature::new([vec![container.clone(), container.element().into()], indices(rank)].concat(), [container])
}

fn check_level(tensor: &TensorType, level: &Attribute, full: bool) -> Rule<()> {
    let found = level.as_integer().and_then(|level| tensor.encoding.levels().get(usize::try_from(level).ok()?));
    match found.is_some_and(|found| found.is_full() == full) {
        true => Ok(()),
        false => Err(format!(
            "needs a {} level, and level {level} of `{tensor}` is not one",
            if full { "dense" } else { "sparse" }
        )),
    }
}

fn coiterate(checked: &Checked) -> Rule {
    let levels = checked.attribute("levels", |levels| levels.as_list().map(<[_]>::to_vec))?;
    checked.optional_in("flags", 0..=checked.op.operands.len() as i64)?;
    let flags = checked.op.attributes.integer("flags").unwrap_or(0) as usize;
    checked.attribute("set", |set| CoordinateSet::from_attribute(set, levels.len(), flags))?;
    let (mut operands, mut params) = (indices(2), indices(1));
    for level in &levels {
        let tensor = checked.tensor(operands.len())?;
        check_level(&tensor, level, false)?;
        operands.extend([Type::Tensor(tensor), Type::INDEX, Type::INDEX]);
        params.extend([Type::BOOL, Type::INDEX, Type::INDEX]);
    }
    operands.extend(vec![Type::BOOL; flags]);
    Ok(carrying(operands, params, checked.results()))
}
