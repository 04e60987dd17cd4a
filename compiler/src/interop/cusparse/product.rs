//! Tells which of the library's products a statement is, and what each operand is to it.

use sparsec_runtime::gpu::cusparse::{Layout, Routine};

use super::sample::Weighting;
use super::term::{self, Read, Term};
use super::{LibraryCall, Operand, Operation, Scale};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Operator, Program, Statement};

/// The error is what stands in the way.
pub fn find(program: &Program, statement: &Statement) -> Result<LibraryCall, String> {
    let (target, result) = (statement.target(), &statement.result);
    let other = || format!("`{}` is not a product of two matrices, or of a matrix and a vector", result.name);
    let body = match &statement.body {
        Expr::Apply(Operator::Cast(to), operands) if to.kind() == operands[0].element().kind() => &operands[0],
        body => body,
    };
    let (products, addends): (Vec<Term>, Vec<Term>) =
        term::split(program, body)?.into_iter().partition(|term| !term.summed.is_empty());
    let Ok([Term { scale: alpha, tensors, summed }]) = <[Term; 1]>::try_from(products) else { return Err(other()) };
    for access in tensors.iter().map(|read| read.access).chain([&target]) {
        layout(access, false)?;
    }
    let ([depth], false) = (&summed[..], statement.accumulates()) else { return Err(other()) };
    let (mut factors, samples): (Vec<Read>, Vec<Read>) = tensors.iter().partition(|read| read.access.uses(depth));
    // The library's sparse factor is on the left, so `x @ a` is the transpose of `a.T @ x.T`.
    factors.sort_by_key(|read| (read.access.is_dense(), read.access.subscripts.len() < 2));
    let [left, right] = factors[..] else { return Err(other()) };
    if let Some(mask) = factors.iter().find(|read| !read.has_values) {
        return Err(format!("it multiplies the values of `{}`, not its pattern", mask.access.tensor.name));
    }
    let outer = |read: Read| read.access.indices().into_iter().find(|index| index != depth);
    let (Some(rows), columns) = (outer(left), outer(right)) else { return Err(other()) };
    let spanned: Vec<&IndexVar> = [&rows].into_iter().chain(&columns).collect();
    let spans =
        |access: &Access| access.subscripts.len() == spanned.len() && spanned.iter().all(|own| access.uses(own));
    if columns.as_ref() == Some(&rows) || !spans(&target) {
        return Err(other());
    }

    let operand =
        |read: Read, rows: &IndexVar| Operand { param: read.param, is_transposed: !read.access.subscripts[0].is(rows) };
    let layout_of = |read: Read, rows: &IndexVar| layout(read.access, operand(read, rows).is_transposed);
    let is_transposed = !target.subscripts[0].is(&rows);
    let (a, b, c) = (layout_of(left, &rows)?, layout_of(right, depth)?, layout(&target, is_transposed)?);
    let (routine, operation) = match (&samples[..], a.is_dense(), b.is_dense()) {
        ([], true, _) => return Err("it has no product of dense factors, unless a sparse matrix samples it".into()),
        ([], false, true) => {
            let routine = Routine::multiply(a, b, c)?;
            let is_like_result = |read: &Read| spans(read.access) && layout_of(*read, &rows) == Ok(c);
            let addend = only_addend(addends, is_like_result)?.map(|(beta, read)| (beta, operand(read, &rows)));
            (routine, Operation::Multiply(addend))
        }
        _ if !addends.is_empty() => return Err("it adds only to a product of a sparse and a dense factor".into()),
        ([], false, false) => (Routine::spgemm(a, b, c)?, Operation::Spgemm),
        (&[sample], ..) if spans(sample.access) && !sample.access.is_dense() => {
            let (own, name) = (layout_of(sample, &rows)?, &sample.access.tensor.name);
            let routine = Routine::sddmm(a, b, own)?;
            if (own.format, own.by_columns) != (c.format, c.by_columns) {
                return Err(format!("`{}` must have the format of the sample `{name}`", result.name));
            }
            let weighting = Weighting::new(routine.compute, sample.has_values.then_some(own.element), c.element);
            (routine, Operation::Sddmm(operand(sample, &rows), weighting))
        }
        ([.., last], ..) => {
            let name = &last.access.tensor.name;
            return Err(format!("it cannot multiply a product by `{name}`, only by a scalar or by one sparse sample"));
        }
    };
    if body.element() != routine.compute {
        return Err(format!("it would compute in {}, where the statement does in {}", routine.compute, body.element()));
    }

    let factors = [operand(left, &rows), operand(right, depth)];
    let description = describe(program, statement, routine, &operation, factors);
    let (result, location) = ((*result.ty).clone(), statement.location);
    Ok(LibraryCall { operation, routine, alpha, factors, result, is_transposed, description, location })
}

fn layout(access: &Access, is_transposed: bool) -> Result<Layout, String> {
    let (name, ty) = (&access.tensor.name, &access.tensor.ty);
    match Layout::of(ty.element, &ty.encoding) {
        _ if ty.rank() == 0 => Err(format!("it makes no scalar such as `{name}`")),
        Ok(layout) => Ok(if is_transposed { layout.transposed() } else { layout }),
        Err(lacking) => Err(format!("`{name}` has {lacking}")),
    }
}

/// What `beta` can stand for: a multiple of one tensor, which the library overwrites a copy of.
fn only_addend<'p>(
    mut addends: Vec<Term<'p>>,
    is_like_result: impl Fn(&Read) -> bool,
) -> Result<Option<(Scale, Read<'p>)>, String> {
    match addends.pop() {
        None => Ok(None),
        Some(Term { scale, tensors, .. }) => match tensors[..] {
            [read] if addends.is_empty() && is_like_result(&read) => Ok(Some((scale, read))),
            _ => Err("it adds only a multiple of one tensor with the result's shape, format and element type".into()),
        },
    }
}

fn describe(
    program: &Program,
    statement: &Statement,
    routine: Routine,
    operation: &Operation,
    [a, b]: [Operand; 2],
) -> String {
    let name = |operand: Operand| {
        format!("{}{}", program.params[operand.param].name, if operand.is_transposed { ".T" } else { "" })
    };
    let more = match operation {
        Operation::Multiply(Some((_, c))) => format!(", onto a copy of {}", name(*c)),
        Operation::Sddmm(sample, None) => format!(", at the entries of {}", name(*sample)),
        Operation::Sddmm(sample, Some(_)) => {
            format!(", at the entries of {}, then an element-wise kernel", name(*sample))
        }
        _ => String::new(),
    };
    format!("{}: {routine}, for {} @ {} in {}{more}", statement.result.name, name(a), name(b), routine.compute)
}
