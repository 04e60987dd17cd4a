//! Imports a `linalg.generic` as one statement for each of its results.
//!
//! Each loop becomes an index, and each block argument becomes a read through its indexing map. A loop that a result's
//! map leaves out is a reduction, which `accumulate` recognises from the body.

use sparsec_dialects::{Dim, Reason, Scalar, TensorType};
use sparsec_mlir_messages::{MapResult, ParsedAttribute, ParsedOp};

use super::accumulate::RunningTotal;
use super::identity::{ReductionOutput, is_reduced_innermost};
use super::tensors::{ImportedContents, ImportedTensor};
use super::{ImportResult, ImportedValue, Importer};
use crate::interop::mlir::original::yielded;
use crate::tensor::{Affine, Expr, IndexVar, Indexed, MAX_LOOPS};

/// Translates one result of an indexing map, in which `dn` means `loops[n]`.
fn affine(form: &MapResult, loops: &[IndexVar]) -> Affine {
    form.weights
        .iter()
        .zip(loops)
        .fold(Affine::constant(form.offset), |sum, (&weight, index)| sum.plus(weight, &index.into()))
}

impl Importer<'_> {
    pub(super) fn import_generic(&mut self, op: &ParsedOp) -> ImportResult<Vec<ImportedValue>> {
        if op.results.is_empty() || !self.loops.is_empty() {
            return Err(self.refusal(" unless it gives tensors, and is directly in the function"));
        }
        let operands = op.operands.iter().map(|operand| self.tensor(operand)).collect::<ImportResult<Vec<_>>>()?;
        let (mut count, mut maps) = (0, Vec::new());
        for map in op.attribute("indexing_maps").map_or(&[][..], ParsedAttribute::as_list) {
            let ParsedAttribute::Map { dimensions: dimensions @ ..=MAX_LOOPS, results } = map else {
                let why =
                    format!(" unless its maps have at most {MAX_LOOPS} loops, and no `floordiv`, `ceildiv` or `mod`");
                let reason =
                    if matches!(map, ParsedAttribute::Map { .. }) { Reason::Limit } else { Reason::Unsupported };
                return Err(self.refusal(&why).because(reason));
            };
            count = *dimensions;
            maps.push(&results[..]);
        }
        let inputs = operands.len() - op.results.len();
        let loops = self.create_loops(count, maps.iter().zip(&operands).rev())?;

        let (block, mut targets) = (&op.regions[0][0], Vec::new());
        for (position, ((argument, operand), map)) in block.arguments.iter().zip(&operands).zip(&maps).enumerate() {
            let subscript = |(form, size)| self.subscript(affine(form, &loops), size);
            let element = operand.read(map.iter().zip(&operand.ty.shape).map(subscript).collect::<ImportResult<_>>()?);
            let mut imported = ImportedValue::Scalar(self.with_explicit_value(element, &op.operands[position].ty)?);
            if position >= inputs {
                let indices = self.result_indices(map, &operand.ty, &loops)?;
                let reduced = Vec::from_iter(loops.iter().filter(|index| !indices.contains(index)).cloned());
                if let (ImportedValue::Scalar(start), [_, ..]) = (&imported, &reduced[..]) {
                    imported = ImportedValue::RunningTotal(RunningTotal::new(argument.id, start.clone()));
                }
                targets.push((indices, reduced));
            }
            self.values.insert(argument.id, imported);
        }
        self.loops.clone_from(&loops);
        let outcome = self.import_block(block);
        self.loops.clear();
        outcome?;

        let mut results = Vec::new();
        for (position, (indices, reduced)) in targets.into_iter().enumerate() {
            let (value, outs) = (&yielded(block)[position], &operands[inputs + position]);
            let parallel = Vec::from_iter((0..loops.len()).filter(|&loop_index| indices.contains(&loops[loop_index])));
            let is_reduced_innermost =
                outs.ty.encoding.is_dense() && is_reduced_innermost(&parallel, maps.iter().copied().zip(&operands));
            let total = |running_total: &RunningTotal| {
                self.final_value(running_total, &reduced, &ReductionOutput { tensor: outs, is_reduced_innermost })
            };
            let body = match self.values.get(&value.id) {
                Some(ImportedValue::RunningTotal(running_total))
                    if running_total.output == block.arguments[inputs + position].id =>
                {
                    total(running_total)?
                }
                _ if reduced.is_empty() => self.scalar(value)?,
                Some(ImportedValue::Scalar(constant))
                    if let Some(ImportedValue::RunningTotal(start)) =
                        self.values.get(&block.arguments[inputs + position].id)
                        && let Some(running_total) = start.absorbed_by(constant) =>
                {
                    total(&running_total)?
                }
                _ => return Err(self.unknown_reduction()),
            };
            self.enter(op);
            let ty = TensorType { shape: indices.iter().map(|index| index.size.clone()).collect(), ..outs.ty.clone() };
            let is_dense_elementwise = ty.encoding.is_dense() && reduced.is_empty() && !body.fill().is_sparse();
            let contents = match &indices[..] {
                _ if is_dense_elementwise && body.indices().is_empty() => ImportedContents::Uniform(body),
                [only] if is_dense_elementwise && body == Expr::Coordinate(only.into()).cast(Scalar::I64) => {
                    ImportedContents::Ramp
                }
                _ => ImportedContents::Stored(self.compute(
                    &self.name_for(&op.results[position]),
                    ty.clone(),
                    indices,
                    body,
                )?),
            };
            results.push(ImportedValue::Tensor(ImportedTensor { ty, contents }));
        }
        Ok(results)
    }

    /// Creates an index for each of `count` loops. A loop takes its size from the first axis that it indexes directly,
    /// and the other such axes are recorded as having the same size.
    fn create_loops<'o>(
        &mut self,
        count: usize,
        operands: impl Iterator<Item = (&'o &'o [MapResult], &'o ImportedTensor)>,
    ) -> ImportResult<Vec<IndexVar>> {
        let mut sizes: Vec<Option<Dim>> = vec![None; count];
        for (form, size) in operands.flat_map(|(map, operand)| map.iter().zip(&operand.ty.shape)) {
            if let Some(position) = form.only_dimension() {
                self.sizes.equate(sizes[position].get_or_insert_with(|| size.clone()), size);
            }
        }
        let index = |(position, size): (usize, Option<Dim>)| Some(IndexVar::new(&format!("d{position}"), size?));
        sizes
            .into_iter()
            .enumerate()
            .map(index)
            .collect::<Option<_>>()
            .ok_or_else(|| self.refusal(": a loop runs along no axis"))
    }

    /// The index of each axis of a result, given its indexing `map`. An axis of size 1 may have a constant subscript.
    fn result_indices(&self, map: &[MapResult], ty: &TensorType, loops: &[IndexVar]) -> ImportResult<Vec<IndexVar>> {
        let mut indices = Vec::new();
        for (form, size) in map.iter().zip(&ty.shape) {
            indices.push(match form.only_dimension().map(|position| &loops[position]) {
                Some(index) if !indices.contains(index) => index.clone(),
                _ if *size == Dim::Fixed(1) && form.weights.iter().all(|&weight| weight == 0) => {
                    IndexVar::for_dimension(size)
                }
                _ => return Err(self.refusal(" unless each axis of its result has a loop of its own")),
            });
        }
        Ok(indices)
    }
}
