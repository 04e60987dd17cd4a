//! Maps a kernel to a Flexagon, whose only operation is the product of two sparse matrices. Nothing is cut into tiles.
//! This module checks that the kernel is such a product, chooses the *dataflow* (the loop order: inner product, outer
//! product or Gustavson's), and stores each factor by rows or by columns, as that dataflow reads it.
//!
//! ```text
//! c = a @ b     becomes     tile.spgemm %a, %b, %c [dataflow = outer, element = f32]     with %a in csc
//! ```

use std::sync::Arc;

use sparsec_compiler::Error;
use sparsec_compiler::tensor::{Access, Expr, IndexVar, Indexed, Operator, Program, Statement, Step};
use sparsec_dialects::{
    Dataflow, Diagnostic, Encoding, Level, LevelKind, Number, Reduction, Scalar, TileGridOp, TileSpgemmOp,
};

use super::host_writer::HostWriter;
use crate::simulator::MachineDescription;
use crate::simulator::flexagon::{Estimate, FlexagonUnit, check_sides, estimate};

use sparsec_runtime as runtime;

/// A kernel that has been matched as one product of two sparse matrices.
pub struct FlexagonProduct<'p> {
    program: &'p Program,
    statement: &'p Statement,
    factors: [&'p Access; 2],
    /// The rows, the summed index and the columns.
    indices: [&'p IndexVar; 3],
    /// The type in which the unit multiplies and adds.
    element: Scalar,
}

/// Removes an outer cast from `expr`, if the unit's conversion of its operands has the same effect. That holds for a
/// cast within a kind of number, such as `f32` to `f16`, or to a higher kind, such as integer to float.
fn strip_cast(expr: &Expr) -> &Expr {
    let unit_can_convert = |to: Scalar, from: Scalar| to.kind() >= from.kind();
    match expr {
        Expr::Apply(Operator::Cast(to), operands) if unit_can_convert(*to, operands[0].element()) => &operands[0],
        _ => expr,
    }
}

/// The dataflow with the fewest estimated cycles, among those that have an estimate.
fn quickest(estimates: &[(Dataflow, Estimate)]) -> Dataflow {
    let possible = estimates.iter().filter_map(|(dataflow, cycles)| Some((*dataflow, cycles.as_ref().ok()?)));
    possible.min_by(|left, right| left.1.total_cmp(right.1)).expect("one has cycles").0
}

impl<'p> FlexagonProduct<'p> {
    pub fn find(program: &'p Program) -> Result<FlexagonProduct<'p>, Diagnostic> {
        let location = program
            .steps
            .iter()
            .filter_map(Step::as_statement)
            .next_back()
            .map_or(program.location, |statement| statement.location);
        FlexagonProduct::recognize(program).map_err(|reason| {
            Diagnostic::unsupported(location, format!("a Flexagon cannot run this kernel: {reason}"))
                .help("its unit does one product of two sparse matrices, such as `c = a @ b` or `c = a.T @ b`, in any formats")
        })
    }

    /// Matches `program` as a product, or returns the reason why it is not one.
    fn recognize(program: &'p Program) -> Result<FlexagonProduct<'p>, String> {
        let [Step::Compute(statement)] = &program.steps[..] else { return Err("it has more than one step".into()) };
        let not_a_product = || format!("`{}` is not just a product of two matrices", statement.result.name);
        // A product of `bool` matrices arrives as a count of true terms, cast to `bool`. That equals an `or` of `and`s.
        let (body, is_boolean) = match &statement.body {
            Expr::Apply(Operator::Cast(Scalar::Bool), operands) => (&operands[0], true),
            body => (strip_cast(body), false),
        };
        let (Expr::Reduce(Reduction::Sum | Reduction::Any, loops, term), [rows, columns]) =
            (body, &statement.indices[..])
        else {
            return Err(not_a_product());
        };
        let (Expr::Apply(Operator::MUL | Operator::AND, operands), [summed]) = (&**term, &loops[..]) else {
            return Err(not_a_product());
        };
        let factor = |index: &IndexVar| {
            let accesses = operands
                .iter()
                .filter_map(|operand| if let Expr::Read(access) = strip_cast(operand) { Some(access) } else { None });
            accesses.into_iter().find(|access| {
                access.subscripts.len() == 2
                    && access.has_distinct_indices()
                    && access.uses(index)
                    && access.uses(&summed.index)
            })
        };
        let factors = [factor(rows).ok_or_else(not_a_product)?, factor(columns).ok_or_else(not_a_product)?];
        if is_boolean && factors.iter().any(|access| access.tensor.ty.element != Scalar::Bool) {
            return Err(not_a_product());
        }
        if let Some(dense) = factors.iter().find(|access| access.is_dense()) {
            return Err(format!("`{}` is dense", dense.tensor.name));
        }
        match [&factors[0].tensor, &factors[1].tensor, &statement.result]
            .into_iter()
            .find(|tensor| tensor.ty.fill() != Number::ZERO)
        {
            Some(filled) => Err(format!("the absent entries of `{}` are not zeros", filled.name)),
            None => Ok(FlexagonProduct {
                program,
                statement,
                factors,
                indices: [rows, &summed.index, columns],
                element: if is_boolean { Scalar::Bool } else { term.element() },
            }),
        }
    }

    /// The format, `csr` or `csc`, whose outer level is the dimension that `access` subscripts with `outer`.
    fn format_by(access: &Access, outer: &IndexVar) -> Encoding {
        let first = usize::from(!access.subscripts[0].is(outer));
        Encoding::new([Level::new(first, LevelKind::Dense), Level::new(1 - first, LevelKind::Compressed)])
            .expect("it is a matrix")
    }

    /// The two factors among `arguments`, in `csr`. A factor that the kernel reads transposed is transposed here.
    pub fn factors(&self, arguments: &[&runtime::Tensor]) -> Result<[runtime::Tensor<'static>; 2], Error> {
        let factor = |side: usize| {
            let (access, by_rows) = (self.factors[side], Encoding::built_in("csr", 2).expect("it is built in"));
            let argument = arguments[self
                .program
                .params
                .iter()
                .position(|param| *param == access.tensor)
                .expect("there is no other tensor")];
            check_sides(argument.shape())?;
            if access.subscripts[0].is(self.indices[side]) {
                return argument.convert(argument.element(), &by_rows)?.to_static();
            }
            let mut entries = argument.entries()?;
            entries.shape.reverse();
            entries.coordinates.reverse();
            entries.into_tensor(&by_rows)
        };
        Ok([factor(0)?, factor(1)?])
    }

    fn estimates(
        &self,
        arguments: &[&runtime::Tensor],
        machine: &MachineDescription,
    ) -> Result<Vec<(Dataflow, Estimate)>, Error> {
        let [left, right] = self.factors(arguments)?;
        Ok(Dataflow::ALL.iter().copied().zip(estimate([&left, &right], self.element, machine)?).collect())
    }

    /// Returns the dataflow that the machine fixes, or else the one with the fewest estimated cycles. Also returns a
    /// note on each dataflow that could not be considered.
    pub fn choose_dataflow(
        &self,
        arguments: &[&runtime::Tensor],
        machine: &MachineDescription,
    ) -> Result<(Dataflow, Vec<String>), Error> {
        if let Some(dataflow) = machine.unit().and_then(FlexagonUnit::dataflow) {
            return Ok((dataflow, Vec::new()));
        }
        let estimates = self.estimates(arguments, machine)?;
        let reasons =
            estimates.iter().filter_map(|(dataflow, estimate)| Some((dataflow.name(), estimate.as_ref().err()?)));
        Ok((
            quickest(&estimates),
            reasons.map(|(name, reason)| format!("`auto` left out `{name}`: {reason}.")).collect(),
        ))
    }

    /// Describes the chosen dataflow and the estimate of each, as `sparsec explain` prints them.
    pub fn explain(&self, arguments: &[&runtime::Tensor], machine: &MachineDescription) -> Result<String, Error> {
        let estimates = self.estimates(arguments, machine)?;
        let chosen = machine.unit().and_then(FlexagonUnit::dataflow).unwrap_or_else(|| quickest(&estimates));
        let lines = estimates.iter().map(|(dataflow, estimate)| match estimate {
            Ok(cycles) => format!("  {}: about {cycles:.0} cycles\n", dataflow.name()),
            Err(reason) => format!("  {}: left out, as {reason}\n", dataflow.name()),
        });
        Ok(format!("{}: the {} dataflow\n{}", self.statement.result.name, chosen.name(), lines.collect::<String>()))
    }

    pub fn write(&self, host: &mut HostWriter, dataflow: Dataflow) {
        host.builder.location = self.statement.location;
        let place = |side: usize| {
            let (access, outer) = (self.factors[side], self.indices[side + usize::from(dataflow.by_columns()[side])]);
            host.place(&access.tensor, &FlexagonProduct::format_by(access, outer))
        };
        let [left, right] = [0, 1].map(place);
        let product = host
            .reserve(&self.statement.result, &FlexagonProduct::format_by(&self.statement.target(), self.indices[0]));
        host.builder.open();
        host.builder.effect(TileSpgemmOp { left, right, product, dataflow, element: self.element });
        let body = host.builder.close(&[]);
        host.builder.effect(TileGridOp::new(Arc::default(), body));
    }
}
