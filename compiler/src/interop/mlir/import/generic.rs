//! A `linalg.generic`, as a statement for each of its results.

use sparsec_dialects::{Dim, Scalar, TensorType};
use sparsec_mlir_messages::{Attribute, Linear, Operation};

use super::accumulate::Partial;
use super::identity::{Outs, is_reduced_innermost};
use super::tensors::{Contents, Held};
use super::{Importer, Imports, Known, yielded};
use crate::tensor::{Affine, Expr, IndexVar, Indexed, MAX_LOOPS};

fn affine(form: &Linear, loops: &[IndexVar]) -> Affine {
    form.weights
        .iter()
        .zip(loops)
        .fold(Affine::constant(form.offset), |sum, (&weight, index)| sum.plus(weight, &index.into()))
}

impl Importer<'_> {
    pub(super) fn generic(&mut self, op: &Operation) -> Imports<Vec<Known>> {
        if op.results.is_empty() || !self.loops.is_empty() {
            return Err(self.refusal(" unless it gives tensors, and is directly in the function"));
        }
        let operands = op.operands.iter().map(|own| self.held(own)).collect::<Imports<Vec<_>>>()?;
        let (mut count, mut maps) = (0, Vec::new());
        for map in op.attribute("indexing_maps").map_or(&[][..], Attribute::as_list) {
            let Attribute::Map { dimensions: dimensions @ ..=MAX_LOOPS, results } = map else {
                let why =
                    format!(" unless its maps have at most {MAX_LOOPS} loops, and no `floordiv`, `ceildiv` or `mod`");
                return Err(self.refusal(&why));
            };
            count = *dimensions;
            maps.push(&results[..]);
        }
        let inputs = operands.len() - op.results.len();
        let loops = self.loops_over(count, maps.iter().zip(&operands).rev())?;

        let (block, mut targets) = (&op.regions[0][0], Vec::new());
        for (number, ((argument, operand), map)) in block.arguments.iter().zip(&operands).zip(&maps).enumerate() {
            let subscript = |(form, size)| self.subscript(affine(form, &loops), size);
            let element = operand.read(map.iter().zip(&operand.ty.shape).map(subscript).collect::<Imports<_>>()?);
            let mut known = Known::Scalar(self.with_explicit_value(element, &op.operands[number].ty)?);
            if number >= inputs {
                let indices = self.written(map, &operand.ty, &loops)?;
                let reduced = Vec::from_iter(loops.iter().filter(|index| !indices.contains(index)).cloned());
                if let (Known::Scalar(start), [_, ..]) = (&known, &reduced[..]) {
                    known = Known::Partial(Partial::new(argument.id, start.clone()));
                }
                targets.push((indices, reduced));
            }
            self.known.insert(argument.id, known);
        }
        self.loops.clone_from(&loops);
        let read = self.block(block);
        self.loops.clear();
        read?;

        let mut made = Vec::new();
        for (number, (indices, reduced)) in targets.into_iter().enumerate() {
            let (value, outs) = (&yielded(block)[number], &operands[inputs + number]);
            let parallel = Vec::from_iter((0..loops.len()).filter(|&at| indices.contains(&loops[at])));
            let is_reduced_innermost =
                outs.ty.encoding.is_dense() && is_reduced_innermost(&parallel, maps.iter().copied().zip(&operands));
            let total = |partial: &Partial| self.total(partial, &reduced, &Outs { held: outs, is_reduced_innermost });
            let body = match self.known.get(&value.id) {
                Some(Known::Partial(partial)) if partial.output == block.arguments[inputs + number].id => {
                    total(partial)?
                }
                _ if reduced.is_empty() => self.scalar(value)?,
                Some(Known::Scalar(constant))
                    if let Some(Known::Partial(start)) = self.known.get(&block.arguments[inputs + number].id)
                        && let Some(partial) = start.absorbed_by(constant) =>
                {
                    total(&partial)?
                }
                _ => return Err(self.unknown_reduction()),
            };
            self.enter(op);
            let ty = TensorType { shape: indices.iter().map(|index| index.size.clone()).collect(), ..outs.ty.clone() };
            let is_a_map = ty.encoding.is_dense() && reduced.is_empty() && !body.fill().is_sparse();
            let contents = match &indices[..] {
                _ if is_a_map && body.indices().is_empty() => Contents::Uniform(body),
                [only] if is_a_map && body == Expr::Coordinate(only.into()).cast(Scalar::I64) => Contents::Ramp,
                _ => Contents::Stored(self.compute(&self.name_for(&op.results[number]), ty.clone(), indices, body)?),
            };
            made.push(Known::Tensor(Held { ty, contents }));
        }
        Ok(made)
    }

    /// Each loop takes its size from the first axis that it runs along.
    fn loops_over<'o>(
        &mut self,
        count: usize,
        operands: impl Iterator<Item = (&'o &'o [Linear], &'o Held)>,
    ) -> Imports<Vec<IndexVar>> {
        let mut sizes: Vec<Option<Dim>> = vec![None; count];
        for (form, size) in operands.flat_map(|(map, operand)| map.iter().zip(&operand.ty.shape)) {
            if let Some(number) = form.only_dimension() {
                self.sizes.equate(sizes[number].get_or_insert_with(|| size.clone()), size);
            }
        }
        let index = |(number, size): (usize, Option<Dim>)| Some(IndexVar::new(&format!("d{number}"), size?));
        sizes
            .into_iter()
            .enumerate()
            .map(index)
            .collect::<Option<_>>()
            .ok_or_else(|| self.refusal(": a loop runs along no axis"))
    }

    /// The index of each axis of a result.
    fn written(&self, map: &[Linear], ty: &TensorType, loops: &[IndexVar]) -> Imports<Vec<IndexVar>> {
        let mut indices = Vec::new();
        for (form, size) in map.iter().zip(&ty.shape) {
            indices.push(match form.only_dimension().map(|number| &loops[number]) {
                Some(index) if !indices.contains(index) => index.clone(),
                _ if *size == Dim::Fixed(1) && form.weights.iter().all(|&weight| weight == 0) => IndexVar::over(size),
                _ => return Err(self.refusal(" unless each axis of its result has a loop of its own")),
            });
        }
        Ok(indices)
    }
}
