//! Rewrites a kernel to read a `static` operand in the packing that inspection chose for it.

use sparsec_dialects::{Diagnostic, Function, GatherMode, Number, Scalar, TensorType};
use sparsec_runtime::analysis::repack::Packing;

use super::level_space::only_term;
use crate::tensor::{
    Access, Constraint, Expr, Fill, Gather, IndexVar, Indexed, Operator, Program, Subscript, SumFacts, TensorVar, Term,
};

/// `function`, with the parameter that has this `number` in `packing`. Sorted rows add a last parameter: where each
/// came from.
pub fn run(function: &Function, number: usize, packing: Packing) -> Result<Function, Diagnostic> {
    let mut program = Program::read(function)?;
    let declared = program.params[number].clone();
    let (position_width, coordinate_width) =
        (declared.ty.encoding.position_width, declared.ty.encoding.coordinate_width);
    let mut encoding = packing.encoding();
    (encoding.position_width, encoding.coordinate_width) = (position_width, coordinate_width);
    let repacked = TensorVar::new(&declared.name, TensorType { encoding, ..TensorType::clone(&declared.ty) });
    let height = &declared.ty.shape[0];
    let rows = TensorVar::new(&format!("{}_rows", declared.name), TensorType::dense(Scalar::U32, vec![height.clone()]));
    program.params[number] = repacked.clone();
    if packing == Packing::SortedRows {
        program.attributes.static_params.push(program.params.len());
        program.attributes.regular_params.push(number);
        program.params.push(rows.clone());
    }
    let read = |access: &Access| {
        let mut own = Access { tensor: repacked.clone(), ..access.clone() };
        match packing {
            Packing::Diagonals { has_holes: true } => Expr::apply(Operator::Without(Number::ZERO), [Expr::Read(own)]),
            Packing::SortedRows => {
                let is_long = own.subscripts[0].any_index(&mut |index| index.sum_facts.is_long);
                let place = [IndexVar::new("row", height.clone()).summed_as(SumFacts {
                    is_long,
                    is_single: true,
                    ..SumFacts::default()
                })];
                let wanted = std::mem::replace(&mut own.subscripts[0], Subscript::Index(place[0].clone()));
                let origin =
                    Gather { access: Access::new(&rows, &place), size: height.clone(), mode: GatherMode::Checked };
                let equation = Constraint::equation(wanted.to_affine(), &Term::Gather(origin.into()).into());
                only_term(Expr::Read(own), &place, vec![equation], Fill::ZERO)
            }
            _ => Expr::Read(own),
        }
    };
    Ok(program
        .map_statements(|statement| statement.with_body(replaced(&statement.whole_body(), &declared, &read)))
        .write())
}

fn replaced(expr: &Expr, tensor: &TensorVar, read: &impl Fn(&Access) -> Expr) -> Expr {
    match expr {
        Expr::Read(access) if access.tensor == *tensor => read(access),
        _ => expr.map_children(|child| replaced(child, tensor, read)),
    }
}
