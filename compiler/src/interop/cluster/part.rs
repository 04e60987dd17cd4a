//! Builds the program that computes one part of a cluster split.
//!
//! The split index is replaced by a new index, whose size is that of a part. Each tensor that is read at the split
//! index is then replaced by its part. The part of a parameter is a new parameter, and the part of an intermediate
//! tensor is computed from other parts. All other tensors stay whole. Here the split index is `i`:
//!
//! ```text
//! a: [M, N], x: [N]                          a: [Part, N], x: [N]
//! let t[i] = sum[j](a[i, j] * x[j])    =>    let t[i] = sum[j](a[i, j] * x[j])    (i < Part)
//! y[i] = 2 * t[i]                            y[i] = 2 * t[i]
//! ```
//!
//! All parts run the same program, so the program cannot know where its part starts. The methods here return `None` if
//! the computation depends on that, for example if it reads `x[i + 1]` or uses `i` as a number.

use std::sync::Arc;

use sparsec_dialects::{Dim, Function, FunctionAttributes, Part, TensorType, Type};

use super::{PartCombination, ResultDivision, defining_statement};
use crate::KernelSignature;
use crate::tensor::{long_sums, *};

/// For each parameter of a part's kernel: the position of the whole kernel's parameter that supplies it, and the axis
/// along which that is cut (`None` if it is passed whole).
type Operands = Vec<(usize, Option<usize>)>;

/// A tensor of the whole program, and the tensor that replaces it in a part.
struct TensorCut {
    whole: TensorVar,
    /// The axis that is cut. It is `None` if `part` has the whole shape, and holds a reduction over some of the terms.
    axis: Option<usize>,
    part: TensorVar,
    /// The steps that compute `part`: the range checks of its gathers, then its statement. Empty for a parameter.
    steps: Vec<Step>,
}

pub struct PartBuilder<'p> {
    program: &'p Program,
    signature: &'p KernelSignature,
    /// Whether the target is a simulator, whose sums must stay as the simulated hardware does them. On other targets a
    /// partial sum is marked as long, so that it is computed accurately.
    is_simulated: bool,
    /// The size of a part along the split index: a new named dimension.
    size: Dim,
    cuts: Vec<TensorCut>,
    /// The range checks for the gathers that have been cut so far in the current statement.
    checks: Vec<Step>,
}

impl<'p> PartBuilder<'p> {
    pub fn new(program: &'p Program, signature: &'p KernelSignature, is_simulated: bool) -> PartBuilder<'p> {
        let mut name = String::from("Part");
        while signature.dimensions.iter().any(|dimension| **dimension == name) {
            name.push('_');
        }
        PartBuilder {
            program,
            signature,
            is_simulated,
            size: Dim::Named(name.into()),
            cuts: Vec::new(),
            checks: Vec::new(),
        }
    }

    /// Adds the steps that compute one part of a result, and returns the tensor that holds that part.
    pub fn divide(&mut self, ResultDivision { statement, index, combination }: &ResultDivision) -> Option<TensorVar> {
        if let PartCombination::Concatenate(axis) = combination {
            return self.cut_tensor(&statement.result, *axis);
        }
        let factoring @ Factoring { reduction, loops, term, .. } = &Factoring::of_whole_body(&statement.body)?;
        let part_index = self.part_index(index);
        let indices = Vec::from_iter(
            Loop::indices(loops).iter().map(|summed| if summed == index { &part_index } else { summed }.clone()),
        );
        let (whole, (term, mut steps)) = (statement.result.clone(), self.cut_body(term, index, &part_index)?);
        let (part, sum) = (TensorVar::new(&whole.name, whole.ty.clone()), Expr::reduce(*reduction, &indices, term));
        let body = factoring.finish(if self.is_simulated { sum } else { long_sums::mark_partial_sum(&sum) });
        steps.push(Step::Compute(Statement::new(part.clone(), statement.indices.clone(), body, statement.location)));
        self.cuts.push(TensorCut { whole, axis: None, part: part.clone(), steps });
        Some(part)
    }

    /// Rewrites a statement's `body` to range over one part. Also returns the range checks that must run before it.
    fn cut_body(&mut self, body: &Expr, split_index: &IndexVar, part_index: &IndexVar) -> Option<(Expr, Vec<Step>)> {
        let outer_checks = std::mem::take(&mut self.checks);
        let body = self.cut_expr(body, split_index, part_index)?;
        Some((body, std::mem::replace(&mut self.checks, outer_checks)))
    }

    fn part_index(&self, split_index: &IndexVar) -> IndexVar {
        IndexVar::new(&split_index.name, self.size.clone())
    }

    /// Returns the part of `whole` along `axis`. If a statement computes `whole`, that statement is cut too.
    fn cut_tensor(&mut self, whole: &TensorVar, axis: usize) -> Option<TensorVar> {
        if let Some(known) = self.cuts.iter().find(|cut| cut.whole == *whole && cut.axis == Some(axis)) {
            return Some(known.part.clone());
        }
        let mut ty = TensorType::clone(&whole.ty);
        ty.shape[axis] = self.size.clone();
        let (part, mut steps) = (TensorVar::new(&whole.name, ty), Vec::new());
        if let Some(statement) = defining_statement(self.program, whole) {
            // Storing one entry of a diagonal stores zeros along the rest of it, and a later statement sees those zeros
            // as entries. A part would lack the diagonals whose nonzero entries all lie in other parts.
            let has_diagonals = whole.ty.encoding.levels().iter().any(|level| matches!(level.part, Part::Diagonal(_)));
            if has_diagonals && self.program.reads(whole) {
                return None;
            }
            let mut indices = statement.indices.clone();
            indices[axis] = self.part_index(&statement.indices[axis]);
            let body;
            (body, steps) = self.cut_body(&statement.whole_body(), &statement.indices[axis], &indices[axis])?;
            steps.push(Step::Compute(Statement::new(part.clone(), indices, body, statement.location)));
        }
        self.cuts.push(TensorCut { whole: whole.clone(), axis: Some(axis), part: part.clone(), steps });
        Some(part)
    }

    fn cut_expr(&mut self, expr: &Expr, split_index: &IndexVar, part_index: &IndexVar) -> Option<Expr> {
        Some(match expr {
            Expr::Read(access) => Expr::Read(self.cut_access(access, split_index, part_index)?),
            Expr::Literal(..) => expr.clone(),
            Expr::Coordinate(form) => Expr::Coordinate(self.cut_affine(form, split_index, part_index)?),
            Expr::Within(constraint) => Expr::Within(Constraint {
                form: self.cut_affine(&constraint.form, split_index, part_index)?,
                ..constraint.clone()
            }),
            Expr::Apply(operator, operands) => Expr::Apply(
                *operator,
                operands
                    .iter()
                    .map(|operand| self.cut_expr(operand, split_index, part_index))
                    .collect::<Option<_>>()?,
            ),
            Expr::Reduce(reduction, loops, term) => {
                Expr::Reduce(*reduction, loops.clone(), self.cut_expr(term, split_index, part_index)?.into())
            }
        })
    }

    /// Rewrites an access to read the tensor's part. Returns `None` if the split index is the subscript of two axes.
    fn cut_access(&mut self, access: &Access, split_index: &IndexVar, part_index: &IndexVar) -> Option<Access> {
        let mut axes = (0..access.subscripts.len()).filter(|&axis| access.subscripts[axis].is(split_index));
        let tensor = match (axes.next(), axes.next()) {
            (None, _) => access.tensor.clone(),
            (Some(axis), None) => self.cut_tensor(&access.tensor, axis)?,
            _ => return None,
        };
        let subscript = |subscript: &Subscript| match subscript {
            Subscript::Gather(gather) => {
                self.cut_gather(gather, split_index, part_index).map(|gather| Subscript::Gather(gather.into()))
            }
            Subscript::Affine(form) => self.cut_affine(form, split_index, part_index).map(Subscript::Affine),
            _ => Some(if subscript.is(split_index) { Subscript::Index(part_index.clone()) } else { subscript.clone() }),
        };
        Some(Access { tensor, subscripts: access.subscripts.iter().map(subscript).collect::<Option<_>>()? })
    }

    fn cut_gather(&mut self, gather: &Gather, split_index: &IndexVar, part_index: &IndexVar) -> Option<Gather> {
        let cut = Gather { access: self.cut_access(&gather.access, split_index, part_index)?, ..gather.clone() };
        // The part of an index tensor is a separate argument. Nothing guarantees that it holds the integers that were
        // checked in the whole tensor, so it gets a range check too.
        let check_for_part = |step: &Step| match step {
            Step::Check(check @ Check { gather: checked, .. })
                if (&checked.access.tensor, &checked.size, checked.mode)
                    == (&gather.access.tensor, &gather.size, gather.mode) =>
            {
                Some(Step::Check(Check { gather: cut.clone(), ..check.clone() }))
            }
            _ => None,
        };
        self.checks.extend(self.program.steps.iter().find_map(check_for_part).filter(|_| cut != *gather));
        Some(cut)
    }

    fn cut_affine(&mut self, form: &Affine, split_index: &IndexVar, part_index: &IndexVar) -> Option<Affine> {
        let term = |(weight, term): &(i64, Term)| match term {
            Term::Gather(gather) => {
                Some((*weight, Term::Gather(self.cut_gather(gather, split_index, part_index)?.into())))
            }
            _ => (!term.uses(split_index)).then(|| (*weight, term.clone())),
        };
        Some(Affine { terms: form.terms.iter().map(term).collect::<Option<_>>()?, offset: form.offset })
    }

    /// The position of each parameter that is cut, and the axis along which it is cut.
    pub fn cut_params(&self) -> Vec<(usize, usize)> {
        let param_and_axis =
            |cut: &TensorCut| self.program.params.iter().position(|param| *param == cut.whole).zip(cut.axis);
        self.cuts.iter().filter_map(param_and_axis).collect()
    }

    /// The least common multiple of the block sizes along the cut axes. A cut at a multiple of it divides no block.
    pub fn step(&self) -> usize {
        let block_sizes = self.cuts.iter().filter_map(|cut| Some(cut.whole.ty.encoding.block(cut.axis?) as usize));
        block_sizes.fold(1, |step, size| (step / greatest_common_divisor(step, size)).saturating_mul(size))
    }

    /// Assembles the part's program, without the steps and parameters that `results` do not need.
    pub fn finish(self, results: Vec<TensorVar>) -> (Program, Operands) {
        let (program, mut steps) = (self.program, Vec::new());
        for step in &program.steps {
            let computed = step.as_statement().map(|statement| &statement.result);
            let parts = self.cuts.iter().filter(|cut| Some(&cut.whole) == computed).flat_map(|cut| &cut.steps);
            steps.extend([step].into_iter().chain(parts).cloned());
        }
        // Drop the range check of a whole tensor if only its parts are still read.
        let is_cut = |tensor: &TensorVar| self.cuts.iter().any(|cut| cut.whole == *tensor);
        let steps = live_steps_with_checks(steps, &results, |check, read| {
            check.inputs().into_iter().all(|(input, _)| read.contains(input) || !is_cut(input))
        });

        let whole = program.params.iter().enumerate().map(|(param_index, param)| (param.clone(), (param_index, None)));
        let parts = self.cut_params().into_iter().zip(self.cuts.iter().filter(|cut| cut.steps.is_empty()));
        let parts = parts.map(|((param_index, axis), cut)| (cut.part.clone(), (param_index, Some(axis))));
        let is_read = |tensor: &TensorVar| {
            results.contains(tensor) || steps.iter().flat_map(Step::inputs).any(|(input, _)| input == tensor)
        };
        let (mut params, mut unread): (Vec<_>, Vec<_>) = whole.chain(parts).partition(|(param, _)| is_read(param));
        let build = |params: &[(TensorVar, (usize, Option<usize>))]| {
            let statics = (0..params.len()).filter(|&position| {
                let (_, (whole_position, _)) = params[position];
                self.signature.params[whole_position].is_static
            });
            Program {
                params: params.iter().map(|(param, _)| param.clone()).collect(),
                steps: steps.clone(),
                results: results.clone(),
                attributes: FunctionAttributes { static_params: statics.collect(), ..FunctionAttributes::default() },
                ..program.clone()
            }
        };
        // An unread parameter is kept if nothing else gives a dimension its size. Prefer a dense one, of low rank.
        unread.sort_by_key(|(tensor, _)| (!tensor.ty.encoding.is_dense(), tensor.ty.rank()));
        for name in needed_dimensions(&build(&params).write()) {
            let has_dimension = |(param, _): &(TensorVar, _)| param.ty.shape.contains(&Dim::Named(name.clone()));
            if !params.iter().any(has_dimension) {
                params.extend(unread.iter().find(|param| has_dimension(param)).cloned());
            }
        }
        params.sort_by_key(|&(_, operand)| operand);
        (build(&params), params.iter().map(|&(_, operand)| operand).collect())
    }
}

/// The names of the dimensions whose sizes `function` needs.
fn needed_dimensions(function: &Function) -> Vec<Arc<str>> {
    let mut names = function.dimensions();
    function.walk(function.body, &mut |op| {
        let size = op.kind.dimension_size();
        let shapes = op.results.iter().filter_map(|&value| function.ty(value).as_tensor()).flat_map(|ty| &ty.shape);
        let ranges = op.regions.iter().flat_map(|&region| &function[region].params).filter_map(|&param| match function
            .ty(param)
        {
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
