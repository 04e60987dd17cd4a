//! Decides which cuSPARSE routine a statement matches, and which of its tensors plays each role: left factor, right
//! factor, sample or addend. The roles follow from the indices that each tensor uses, so the order in which the user
//! wrote the factors does not matter.

use sparsec_runtime::gpu::cusparse::{CusparseLayout, Routine};

use super::sample::SampleWeighting;
use super::term::{self, ParamRead, ProductTerm};
use super::{LibraryCall, LibraryOperation, MatrixOperand, ScaleFactor};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Operator, Program, Statement};

/// Matches `statement` to a routine. The error explains why cuSPARSE cannot run it.
pub fn find(program: &Program, statement: &Statement) -> Result<LibraryCall, String> {
    let (target, result) = (statement.target(), &statement.result);
    let not_a_product = || format!("`{}` is not a product of two matrices, or of a matrix and a vector", result.name);
    let body = match &statement.body {
        Expr::Apply(Operator::Cast(to), operands) if to.kind() == operands[0].element().kind() => &operands[0],
        body => body,
    };
    let (products, addends): (Vec<ProductTerm>, Vec<ProductTerm>) =
        term::split(program, body)?.into_iter().partition(|term| !term.summed.is_empty());
    let Ok([ProductTerm { scale: alpha, tensors, summed }]) = <[ProductTerm; 1]>::try_from(products) else {
        return Err(not_a_product());
    };
    for access in tensors.iter().map(|read| read.access).chain([&target]) {
        layout(access, false)?;
    }
    let ([summed_index], false) = (&summed[..], statement.accumulates()) else { return Err(not_a_product()) };
    let (mut factors, samples): (Vec<ParamRead>, Vec<ParamRead>) =
        tensors.iter().partition(|read| read.access.uses(summed_index));
    // cuSPARSE wants the sparse factor on the left, so `x @ a` is computed as the transpose of `a.T @ x.T`.
    factors.sort_by_key(|read| (read.access.is_dense(), read.access.subscripts.len() < 2));
    let [left, right] = factors[..] else { return Err(not_a_product()) };
    if let Some(mask) = factors.iter().find(|read| !read.has_values) {
        return Err(format!("it multiplies the values of `{}`, not its pattern", mask.access.tensor.name));
    }
    let free_index = |read: ParamRead| read.access.indices().into_iter().find(|index| index != summed_index);
    let (Some(rows), columns) = (free_index(left), free_index(right)) else { return Err(not_a_product()) };
    let result_indices: Vec<&IndexVar> = [&rows].into_iter().chain(&columns).collect();
    let has_result_indices = |access: &Access| {
        access.subscripts.len() == result_indices.len() && result_indices.iter().all(|index| access.uses(index))
    };
    if columns.as_ref() == Some(&rows) || !has_result_indices(&target) {
        return Err(not_a_product());
    }

    let operand = |read: ParamRead, rows: &IndexVar| MatrixOperand {
        param: read.param,
        is_transposed: !read.access.subscripts[0].is(rows),
    };
    let layout_of = |read: ParamRead, rows: &IndexVar| layout(read.access, operand(read, rows).is_transposed);
    let is_transposed = !target.subscripts[0].is(&rows);
    let (a, b, c) = (layout_of(left, &rows)?, layout_of(right, summed_index)?, layout(&target, is_transposed)?);
    let (routine, operation) = match (&samples[..], a.is_dense(), b.is_dense()) {
        ([], true, _) => return Err("it has no product of dense factors, unless a sparse matrix samples it".into()),
        ([], false, true) => {
            let routine = Routine::multiply(a, b, c)?;
            let is_like_result = |read: &ParamRead| has_result_indices(read.access) && layout_of(*read, &rows) == Ok(c);
            let addend = only_addend(addends, is_like_result)?.map(|(beta, read)| (beta, operand(read, &rows)));
            (routine, LibraryOperation::Multiply(addend))
        }
        _ if !addends.is_empty() => return Err("it adds only to a product of a sparse and a dense factor".into()),
        ([], false, false) => (Routine::spgemm(a, b, c)?, LibraryOperation::Spgemm),
        (&[sample], ..) if has_result_indices(sample.access) && !sample.access.is_dense() => {
            let (sample_layout, name) = (layout_of(sample, &rows)?, &sample.access.tensor.name);
            let routine = Routine::sddmm(a, b, sample_layout)?;
            if (sample_layout.format, sample_layout.by_columns) != (c.format, c.by_columns) {
                return Err(format!("`{}` must have the format of the sample `{name}`", result.name));
            }
            let weighting =
                SampleWeighting::new(routine.compute, sample.has_values.then_some(sample_layout.element), c.element);
            (routine, LibraryOperation::Sddmm(operand(sample, &rows), weighting))
        }
        ([.., last], ..) => {
            let name = &last.access.tensor.name;
            return Err(format!("it cannot multiply a product by `{name}`, only by a scalar or by one sparse sample"));
        }
    };
    if body.element() != routine.compute {
        return Err(format!("it would compute in {}, where the statement does in {}", routine.compute, body.element()));
    }

    let factors = [operand(left, &rows), operand(right, summed_index)];
    let description = describe(program, statement, routine, &operation, factors);
    let (result, location) = ((*result.ty).clone(), statement.location);
    Ok(LibraryCall { operation, routine, alpha, factors, result, is_transposed, description, location })
}

fn layout(access: &Access, is_transposed: bool) -> Result<CusparseLayout, String> {
    let (name, ty) = (&access.tensor.name, &access.tensor.ty);
    match CusparseLayout::of(ty.element, &ty.encoding) {
        _ if ty.rank() == 0 => Err(format!("it makes no scalar such as `{name}`")),
        Ok(layout) => Ok(if is_transposed { layout.transposed() } else { layout }),
        Err(obstacle) => Err(format!("`{name}` has {obstacle}")),
    }
}

/// Matches the terms that are added to the product to cuSPARSE's `beta * c`, and returns `beta` and `c`. At most one
/// such term is possible. The library accumulates into a copy of `c`, which must therefore be like the result.
fn only_addend<'p>(
    mut addends: Vec<ProductTerm<'p>>,
    is_like_result: impl Fn(&ParamRead) -> bool,
) -> Result<Option<(ScaleFactor, ParamRead<'p>)>, String> {
    match addends.pop() {
        None => Ok(None),
        Some(ProductTerm { scale, tensors, .. }) => match tensors[..] {
            [read] if addends.is_empty() && is_like_result(&read) => Ok(Some((scale, read))),
            _ => Err("it adds only a multiple of one tensor with the result's shape, format and element type".into()),
        },
    }
}

fn describe(
    program: &Program,
    statement: &Statement,
    routine: Routine,
    operation: &LibraryOperation,
    [a, b]: [MatrixOperand; 2],
) -> String {
    let name = |operand: MatrixOperand| {
        format!("{}{}", program.params[operand.param].name, if operand.is_transposed { ".T" } else { "" })
    };
    let suffix = match operation {
        LibraryOperation::Multiply(Some((_, c))) => format!(", onto a copy of {}", name(*c)),
        LibraryOperation::Sddmm(sample, None) => format!(", at the entries of {}", name(*sample)),
        LibraryOperation::Sddmm(sample, Some(_)) => {
            format!(", at the entries of {}, then an element-wise kernel", name(*sample))
        }
        _ => String::new(),
    };
    format!("{}: {routine}, for {} @ {} in {}{suffix}", statement.result.name, name(a), name(b), routine.compute)
}
