//! Rewrites a kernel to read a `static` matrix in the packing that the analysis of its pattern chose. The data is
//! repacked once, so every call gains from the better format.
//!
//! The parameter's type changes. Two packings also change its reads, so that the kernel sees the same entries as
//! before:
//!
//! ```text
//! a packing with holes    a[i, j]        a[i, j], absent where it is 0
//! sorted rows             a[i, j]        sum[row]((i == a_rows[row]) * a[row, j])
//! ```

use sparsec_dialects::{Diagnostic, Function, GatherMode, Number, Scalar, TensorType};
use sparsec_runtime::analysis::repack::Packing;

use super::level_space::only_term;
use crate::tensor::{
    Access, Constraint, Expr, Fill, Gather, IndexVar, Indexed, Operator, Program, Subscript, SumFacts, TensorVar, Term,
};

/// Returns `function` with the parameter at `param_index` stored in `packing`. [`Packing::SortedRows`] also appends a
/// parameter that holds the original coordinate of each sorted row.
pub fn run(function: &Function, param_index: usize, packing: Packing) -> Result<Function, Diagnostic> {
    let mut program = Program::read(function)?;
    let declared = program.params[param_index].clone();
    let (position_width, coordinate_width) =
        (declared.ty.encoding.position_width, declared.ty.encoding.coordinate_width);
    let mut encoding = packing.encoding();
    (encoding.position_width, encoding.coordinate_width) = (position_width, coordinate_width);
    let repacked = TensorVar::new(&declared.name, TensorType { encoding, ..TensorType::clone(&declared.ty) });
    let height = &declared.ty.shape[0];
    let rows = TensorVar::new(&format!("{}_rows", declared.name), TensorType::dense(Scalar::U32, vec![height.clone()]));
    program.params[param_index] = repacked.clone();
    if packing == Packing::SortedRows {
        program.attributes.static_params.push(program.params.len());
        program.attributes.regular_params.push(param_index);
        program.params.push(rows.clone());
    }
    let read = |access: &Access| {
        let mut repacked_access = Access { tensor: repacked.clone(), ..access.clone() };
        match packing {
            _ if packing.has_holes() => Expr::apply(Operator::Without(Number::ZERO), [Expr::Read(repacked_access)]),
            Packing::SortedRows => {
                let is_long = repacked_access.subscripts[0].any_index(&mut |index| index.sum_facts.is_long);
                let row = [IndexVar::new("row", height.clone()).with_sum_facts(SumFacts {
                    is_long,
                    is_single: true,
                    ..SumFacts::default()
                })];
                let wanted = std::mem::replace(&mut repacked_access.subscripts[0], Subscript::Index(row[0].clone()));
                let origin =
                    Gather { access: Access::new(&rows, &row), size: height.clone(), mode: GatherMode::Checked };
                let equation = Constraint::equation(wanted.to_affine(), &Term::Gather(origin.into()).into());
                only_term(Expr::Read(repacked_access), &row, vec![equation], Fill::ZERO)
            }
            _ => Expr::Read(repacked_access),
        }
    };
    Ok(program
        .map_statements(|statement| statement.with_body(statement.whole_body().replace_reads(&declared, &read)))
        .write())
}
