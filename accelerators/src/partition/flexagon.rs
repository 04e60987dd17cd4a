//! A product of two sparse matrices, as the one operation that a Flexagon has.

use std::sync::Arc;

use sparsec_compiler::Error;
use sparsec_compiler::tensor::{Access, Expr, IndexVar, Indexed, Operator, Program, Statement, Step};
use sparsec_dialects::{
    Dataflow, Diagnostic, Encoding, Level, LevelKind, Number, Reduction, Scalar, TileGridOp, TileSpgemmOp,
};

use super::host::Host;
use crate::simulator::MachineDescription;
use crate::simulator::flexagon::{Estimate, Unit, check_sides, estimate};

use sparsec_runtime as runtime;

pub struct Product<'p> {
    program: &'p Program,
    statement: &'p Statement,
    factors: [&'p Access; 2],
    /// The rows, the summed index and the columns.
    indices: [&'p IndexVar; 3],
    element: Scalar,
}

/// `expr` without a cast that the unit's own conversions can stand for: one within a kind of number, such as `f32` to `f16`,
/// or to a higher kind, such as integer to float.
fn uncast(expr: &Expr) -> &Expr {
    let is_kept = |to: Scalar, from: Scalar| to.kind() >= from.kind();
    match expr {
        Expr::Apply(Operator::Cast(to), operands) if is_kept(*to, operands[0].element()) => &operands[0],
        _ => expr,
    }
}

fn quickest(estimates: &[(Dataflow, Estimate)]) -> Dataflow {
    let possible = estimates.iter().filter_map(|(own, cycles)| Some((*own, cycles.as_ref().ok()?)));
    possible.min_by(|left, right| left.1.total_cmp(right.1)).expect("one has cycles").0
}

impl<'p> Product<'p> {
    pub fn find(program: &'p Program) -> Result<Product<'p>, Diagnostic> {
        let location = program
            .steps
            .iter()
            .filter_map(Step::as_statement)
            .next_back()
            .map_or(program.location, |own| own.location);
        Product::of(program).map_err(|reason| {
            Diagnostic::new(location, format!("a Flexagon cannot run this kernel: {reason}"))
                .help("its unit does one product of two sparse matrices, such as `c = a @ b` or `c = a.T @ b`, in any formats")
        })
    }

    fn of(program: &'p Program) -> Result<Product<'p>, String> {
        let [Step::Compute(statement)] = &program.steps[..] else { return Err("it has more than one step".into()) };
        let other = || format!("`{}` is not just a product of two matrices", statement.result.name);
        // A product of `bool`s counts its true terms and tests the count, which comes to an `or` of `and`s.
        let (body, is_tested) = match &statement.body {
            Expr::Apply(Operator::Cast(Scalar::Bool), operands) => (&operands[0], true),
            body => (uncast(body), false),
        };
        let (Expr::Reduce(Reduction::Sum | Reduction::Any, loops, term), [rows, columns]) =
            (body, &statement.indices[..])
        else {
            return Err(other());
        };
        let (Expr::Apply(Operator::MUL | Operator::AND, operands), [summed]) = (&**term, &loops[..]) else {
            return Err(other());
        };
        let factor = |own: &IndexVar| {
            let accesses = operands
                .iter()
                .filter_map(|operand| if let Expr::Read(access) = uncast(operand) { Some(access) } else { None });
            accesses.into_iter().find(|access| {
                access.subscripts.len() == 2
                    && access.has_distinct_indices()
                    && access.uses(own)
                    && access.uses(&summed.index)
            })
        };
        let factors = [factor(rows).ok_or_else(other)?, factor(columns).ok_or_else(other)?];
        if is_tested && factors.iter().any(|own| own.tensor.ty.element != Scalar::Bool) {
            return Err(other());
        }
        if let Some(dense) = factors.iter().find(|own| own.is_dense()) {
            return Err(format!("`{}` is dense", dense.tensor.name));
        }
        match [&factors[0].tensor, &factors[1].tensor, &statement.result]
            .into_iter()
            .find(|own| own.ty.fill() != Number::ZERO)
        {
            Some(filled) => Err(format!("the absent entries of `{}` are not zeros", filled.name)),
            None => Ok(Product {
                program,
                statement,
                factors,
                indices: [rows, &summed.index, columns],
                element: if is_tested { Scalar::Bool } else { term.element() },
            }),
        }
    }

    /// The format of a matrix whose fibers run across `outer`.
    fn fibers(access: &Access, outer: &IndexVar) -> Encoding {
        let first = usize::from(!access.subscripts[0].is(outer));
        Encoding::new([Level::new(first, LevelKind::Dense), Level::new(1 - first, LevelKind::Compressed)])
            .expect("it is a matrix")
    }

    /// The factors among `arguments`, as `csr` matrices with any transposing done.
    pub fn factors(&self, arguments: &[&runtime::Tensor]) -> Result<[runtime::Tensor<'static>; 2], Error> {
        let factor = |side: usize| {
            let (access, by_rows) = (self.factors[side], Encoding::built_in("csr", 2).expect("it is built in"));
            let argument = arguments
                [self.program.params.iter().position(|own| *own == access.tensor).expect("there is no other tensor")];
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

    /// The machine's dataflow, or else the one with the fewest estimated cycles, with a note on each that was left out.
    pub fn choose(
        &self,
        arguments: &[&runtime::Tensor],
        machine: &MachineDescription,
    ) -> Result<(Dataflow, Vec<String>), Error> {
        if let Some(dataflow) = machine.unit().and_then(Unit::dataflow) {
            return Ok((dataflow, Vec::new()));
        }
        let estimates = self.estimates(arguments, machine)?;
        let reasons = estimates.iter().filter_map(|own| Some((own.0.name(), own.1.as_ref().err()?)));
        Ok((
            quickest(&estimates),
            reasons.map(|(name, reason)| format!("`auto` left out `{name}`: {reason}.")).collect(),
        ))
    }

    /// That choice and every estimate, in words.
    pub fn explain(&self, arguments: &[&runtime::Tensor], machine: &MachineDescription) -> Result<String, Error> {
        let estimates = self.estimates(arguments, machine)?;
        let chosen = machine.unit().and_then(Unit::dataflow).unwrap_or_else(|| quickest(&estimates));
        let lines = estimates.iter().map(|(own, estimate)| match estimate {
            Ok(cycles) => format!("  {}: about {cycles:.0} cycles\n", own.name()),
            Err(reason) => format!("  {}: left out, as {reason}\n", own.name()),
        });
        Ok(format!("{}: the {} dataflow\n{}", self.statement.result.name, chosen.name(), lines.collect::<String>()))
    }

    pub fn write(&self, host: &mut Host, dataflow: Dataflow) {
        host.builder.location = self.statement.location;
        let place = |side: usize| {
            let (access, outer) = (self.factors[side], self.indices[side + usize::from(dataflow.by_columns()[side])]);
            host.place(&access.tensor, &Product::fibers(access, outer))
        };
        let [left, right] = [0, 1].map(place);
        let product = host.blank(&self.statement.result, &Product::fibers(&self.statement.target(), self.indices[0]));
        host.builder.open();
        host.builder.effect(TileSpgemmOp { left, right, product, dataflow, element: self.element });
        let body = host.builder.close(&[]);
        host.builder.effect(TileGridOp::new(Arc::default(), body));
    }
}
