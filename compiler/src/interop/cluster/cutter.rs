//! Writes the program for one part. A tensor that is read at the split index is replaced by its part, which is a new
//! parameter, or is computed from other parts. All else stays whole.

use std::sync::Arc;

use sparsec_dialects::{Dim, Function, FunctionAttributes, Part, TensorType, Type};

use super::{Combination, Division, maker};
use crate::Signature;
use crate::tensor::{long_sums, *};

/// For each parameter of a part, the number of the original and the axis that is cut.
type Operands = Vec<(usize, Option<usize>)>;

struct Cut {
    whole: TensorVar,
    /// `None` for a partial reduction.
    axis: Option<usize>,
    part: TensorVar,
    /// The checks of its gathers, and then its statement. A parameter has none.
    steps: Vec<Step>,
}

pub struct Cutter<'p> {
    program: &'p Program,
    signature: &'p Signature,
    /// A simulator sums as its machine does.
    is_simulated: bool,
    /// The size of a part.
    size: Dim,
    cuts: Vec<Cut>,
    /// For the gathers that have been cut in the statement under way.
    checks: Vec<Step>,
}

impl<'p> Cutter<'p> {
    pub fn new(program: &'p Program, signature: &'p Signature, is_simulated: bool) -> Cutter<'p> {
        let mut name = String::from("Part");
        while signature.dimensions.iter().any(|own| **own == name) {
            name.push('_');
        }
        Cutter { program, signature, is_simulated, size: Dim::Named(name.into()), cuts: Vec::new(), checks: Vec::new() }
    }

    /// The part of a result. `None`, here and below, where something needs to know where a part starts.
    pub fn divide(&mut self, Division { statement, index, combination }: &Division) -> Option<TensorVar> {
        if let Combination::Concatenate(axis) = combination {
            return self.tensor(&statement.result, *axis);
        }
        let factoring @ Factoring { reduction, loops, term, .. } = &Factoring::whole(&statement.body)?;
        let new = self.index(index);
        let indices =
            Vec::from_iter(Loop::indices(loops).iter().map(|own| if own == index { &new } else { own }.clone()));
        let (whole, (term, mut steps)) = (statement.result.clone(), self.body(term, index, &new)?);
        let (part, sum) = (TensorVar::new(&whole.name, whole.ty.clone()), Expr::reduce(*reduction, &indices, term));
        let body = factoring.finish(if self.is_simulated { sum } else { long_sums::as_a_part(&sum) });
        steps.push(Step::Compute(Statement::new(part.clone(), statement.indices.clone(), body, statement.location)));
        self.cuts.push(Cut { whole, axis: None, part: part.clone(), steps });
        Some(part)
    }

    /// A statement's `body` over the `new` index, and the checks that it needs.
    fn body(&mut self, body: &Expr, old: &IndexVar, new: &IndexVar) -> Option<(Expr, Vec<Step>)> {
        let of_the_reader = std::mem::take(&mut self.checks);
        let body = self.expr(body, old, new)?;
        Some((body, std::mem::replace(&mut self.checks, of_the_reader)))
    }

    fn index(&self, old: &IndexVar) -> IndexVar {
        IndexVar::new(&old.name, self.size.clone())
    }

    fn tensor(&mut self, whole: &TensorVar, axis: usize) -> Option<TensorVar> {
        if let Some(known) = self.cuts.iter().find(|own| own.whole == *whole && own.axis == Some(axis)) {
            return Some(known.part.clone());
        }
        let mut ty = TensorType::clone(&whole.ty);
        ty.shape[axis] = self.size.clone();
        let (part, mut steps) = (TensorVar::new(&whole.name, ty), Vec::new());
        if let Some(old) = maker(self.program, whole) {
            // A reader sees the zeros that fill a diagonal, which an entry in another part may have begun.
            let has_diagonals = whole.ty.encoding.levels().iter().any(|level| matches!(level.part, Part::Diagonal(_)));
            if has_diagonals && self.program.reads(whole) {
                return None;
            }
            let mut indices = old.indices.clone();
            indices[axis] = self.index(&old.indices[axis]);
            let body;
            (body, steps) = self.body(&old.whole_body(), &old.indices[axis], &indices[axis])?;
            steps.push(Step::Compute(Statement::new(part.clone(), indices, body, old.location)));
        }
        self.cuts.push(Cut { whole: whole.clone(), axis: Some(axis), part: part.clone(), steps });
        Some(part)
    }

    fn expr(&mut self, expr: &Expr, old: &IndexVar, new: &IndexVar) -> Option<Expr> {
        Some(match expr {
            Expr::Read(access) => Expr::Read(self.access(access, old, new)?),
            Expr::Literal(..) => expr.clone(),
            Expr::Coordinate(form) => Expr::Coordinate(self.affine(form, old, new)?),
            Expr::Within(own) => Expr::Within(Constraint { form: self.affine(&own.form, old, new)?, ..own.clone() }),
            Expr::Apply(operator, operands) => {
                Expr::Apply(*operator, operands.iter().map(|own| self.expr(own, old, new)).collect::<Option<_>>()?)
            }
            Expr::Reduce(reduction, loops, term) => {
                Expr::Reduce(*reduction, loops.clone(), self.expr(term, old, new)?.into())
            }
        })
    }

    fn access(&mut self, access: &Access, old: &IndexVar, new: &IndexVar) -> Option<Access> {
        let mut axes = (0..access.subscripts.len()).filter(|&axis| access.subscripts[axis].is(old));
        let tensor = match (axes.next(), axes.next()) {
            (None, _) => access.tensor.clone(),
            (Some(axis), None) => self.tensor(&access.tensor, axis)?,
            _ => return None,
        };
        let subscript = |own: &Subscript| match own {
            Subscript::Gather(gather) => self.gather(gather, old, new).map(|own| Subscript::Gather(own.into())),
            Subscript::Affine(form) => self.affine(form, old, new).map(Subscript::Affine),
            _ => Some(if own.is(old) { Subscript::Index(new.clone()) } else { own.clone() }),
        };
        Some(Access { tensor, subscripts: access.subscripts.iter().map(subscript).collect::<Option<_>>()? })
    }

    fn gather(&mut self, gather: &Gather, old: &IndexVar, new: &IndexVar) -> Option<Gather> {
        let cut = Gather { access: self.access(&gather.access, old, new)?, ..gather.clone() };
        // Nothing makes a part's integers the same as the whole's, so they are checked anew.
        let anew = |step: &Step| match step {
            Step::Check(check @ Check { gather: own, .. })
                if (&own.access.tensor, &own.size, own.mode) == (&gather.access.tensor, &gather.size, gather.mode) =>
            {
                Some(Step::Check(Check { gather: cut.clone(), ..check.clone() }))
            }
            _ => None,
        };
        self.checks.extend(self.program.steps.iter().find_map(anew).filter(|_| cut != *gather));
        Some(cut)
    }

    fn affine(&mut self, form: &Affine, old: &IndexVar, new: &IndexVar) -> Option<Affine> {
        let term = |(weight, term): &(i64, Term)| match term {
            Term::Gather(gather) => Some((*weight, Term::Gather(self.gather(gather, old, new)?.into()))),
            _ => (!term.uses(old)).then(|| (*weight, term.clone())),
        };
        Some(Affine { terms: form.terms.iter().map(term).collect::<Option<_>>()?, offset: form.offset })
    }

    /// The parameters that are cut, by number, and the axis of each.
    pub fn cut_params(&self) -> Vec<(usize, usize)> {
        let cut = |own: &Cut| self.program.params.iter().position(|param| *param == own.whole).zip(own.axis);
        self.cuts.iter().filter_map(cut).collect()
    }

    pub fn step(&self) -> usize {
        let sides = self.cuts.iter().filter_map(|own| Some(own.whole.ty.encoding.block(own.axis?) as usize));
        sides.fold(1, |step, side| (step / greatest_common_divisor(step, side)).saturating_mul(side))
    }

    pub fn finish(self, results: Vec<TensorVar>) -> (Program, Operands) {
        let (program, mut steps) = (self.program, Vec::new());
        for step in &program.steps {
            let made = step.as_statement().map(|statement| &statement.result);
            let parts = self.cuts.iter().filter(|own| Some(&own.whole) == made).flat_map(|own| &own.steps);
            steps.extend([step].into_iter().chain(parts).cloned());
        }
        // A whole tensor of which only parts are read needs no check.
        let is_cut = |tensor: &TensorVar| self.cuts.iter().any(|own| own.whole == *tensor);
        let steps = needed_with(steps, &results, |check, read| {
            check.inputs().into_iter().all(|(input, _)| read.contains(input) || !is_cut(input))
        });

        let whole = program.params.iter().enumerate().map(|(number, param)| (param.clone(), (number, None)));
        let cut = self.cut_params().into_iter().zip(self.cuts.iter().filter(|own| own.steps.is_empty()));
        let cut = cut.map(|((number, axis), own)| (own.part.clone(), (number, Some(axis))));
        let is_read = |tensor: &TensorVar| {
            results.contains(tensor) || steps.iter().flat_map(Step::inputs).any(|(input, _)| input == tensor)
        };
        let (mut params, mut unread): (Vec<_>, Vec<_>) = whole.chain(cut).partition(|own| is_read(&own.0));
        let build = |params: &[(TensorVar, (usize, Option<usize>))]| {
            let statics = (0..params.len()).filter(|&own| self.signature.params[params[own].1.0].is_static);
            Program {
                params: params.iter().map(|own| own.0.clone()).collect(),
                steps: steps.clone(),
                results: results.clone(),
                attributes: FunctionAttributes { static_params: statics.collect(), ..FunctionAttributes::default() },
                ..program.clone()
            }
        };
        // A parameter that is not read may still be all that gives a dimension its size.
        unread.sort_by_key(|(tensor, _)| (!tensor.ty.encoding.is_dense(), tensor.ty.rank()));
        for name in sized_by(&build(&params).write()) {
            let has_it = |own: &(TensorVar, _)| own.0.ty.shape.contains(&Dim::Named(name.clone()));
            if !params.iter().any(has_it) {
                params.extend(unread.iter().find(|own| has_it(own)).cloned());
            }
        }
        params.sort_by_key(|own| own.1);
        (build(&params), params.iter().map(|own| own.1).collect())
    }
}

/// The dimensions whose sizes `function` needs.
fn sized_by(function: &Function) -> Vec<Arc<str>> {
    let mut names = function.dimensions();
    function.walk(function.body, &mut |op| {
        let size = op.kind.dimension_size();
        let shapes = op.results.iter().filter_map(|&own| function.ty(own).as_tensor()).flat_map(|own| &own.shape);
        let ranges =
            op.regions.iter().flat_map(|&region| &function[region].params).filter_map(|&own| match function.ty(own) {
                Type::Coordinate(size) => Some(size),
                _ => None,
            });
        names.extend(size.into_iter().chain(shapes).chain(ranges).flat_map(Dim::names).cloned());
    });
    names
}

fn greatest_common_divisor(first: usize, second: usize) -> usize {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}
