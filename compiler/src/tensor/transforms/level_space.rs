//! Gives levels indices of their own, so that later passes see plain sparse levels with plain subscripts.
//!
//! A read of a blocked `w[i, j]` becomes the sum of `w[I, J, a, b]` over the one place at which `i = 4 * I + a` and
//! `j = 4 * J + b`. Diagonals, and sparse levels under an affine form or a gather, get equations in the same way. The
//! planner can then put the levels' loops outside, where they step through what is stored, and solve for `i` and `j`.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Function, Level, Number, Part};

use crate::tensor::{
    Access, Affine, Constraint, Expr, Fill, IndexVar, Indexed, Operator, Program, Statement, Step, Subscript, SumFacts,
    TensorVar, Term,
};

pub fn run(function: &Function) -> Result<Function, Diagnostic> {
    let mut splitter = Splitter::default();
    let mut program = Program::read(function)?;
    let walked = program.params.iter().filter(|param| is_walked_in_blocks(param, &program));
    splitter.tensors.extend(walked.map(|param| (param.clone(), param.clone())));
    program.params = program.params.iter().map(|param| splitter.tensor(param)).collect();
    program.results = program.results.iter().map(|result| splitter.tensor(result)).collect();
    Ok(program.map_statements(|statement| splitter.statement(statement)).write())
}

/// Whether loops over the dimensions of a sparse operand can simply go block by block, which makes better register tiles
/// than equations do. The planner converts it where it meets another sparse operand. A result in blocks may need its pattern.
fn is_walked_in_blocks(param: &TensorVar, program: &Program) -> bool {
    let levels = param.ty.encoding.levels();
    let is_in_order = |(number, level): (usize, &Level)| match level.part {
        Part::Remainder(_) => levels[..number].iter().any(|outer| outer.dimension == level.dimension),
        part => !matches!(part, Part::Diagonal(_)),
    };
    let leaves_it_alone = |statement: &Statement| {
        let mut reads = statement.body.accesses().into_iter().filter(|access| access.tensor == *param);
        reads.all(|access| access.has_distinct_indices() && statement.result.ty.encoding.is_plain())
    };
    !param.ty.encoding.is_dense()
        && levels.iter().enumerate().all(is_in_order)
        && program.results.iter().all(|result| result.ty.encoding.is_plain())
        && program.steps.iter().filter_map(Step::as_statement).all(leaves_it_alone)
}

/// What a level's coordinate is a function of.
#[derive(PartialEq)]
struct Source {
    part: Part,
    own: Subscript,
    across: Option<Subscript>,
}

impl Source {
    fn of(access: &Access, level: &Level) -> Source {
        let across = if let Part::Diagonal(other) = level.part { Some(access.subscripts[other].clone()) } else { None };
        Source { part: level.part, own: access.subscripts[level.dimension].clone(), across }
    }
}

#[derive(Default)]
struct Splitter {
    tensors: FxHashMap<TensorVar, TensorVar>,
    /// The indices of the result's levels. An operand that is split alike shares them, and so can lend its pattern.
    shared: Vec<(Source, IndexVar)>,
}

/// An access in level space, which is right where its constraints hold.
struct Split {
    access: Access,
    new: Vec<(Source, IndexVar)>,
    constraints: Vec<Constraint>,
}

impl Splitter {
    fn tensor(&mut self, tensor: &TensorVar) -> TensorVar {
        let twin = || {
            if tensor.ty.encoding.is_plain() {
                tensor.clone()
            } else {
                TensorVar::new(&tensor.name, tensor.ty.level_space())
            }
        };
        self.tensors.entry(tensor.clone()).or_insert_with(twin).clone()
    }

    fn statement(&mut self, statement: Statement) -> Statement {
        self.shared.clear();
        let Split { access: target, new, mut constraints } = self.split(&statement.target());
        self.shared = new;
        let whole = statement.whole_body();
        let (body, ty) = (self.expr(&whole), &statement.result.ty);
        if target.tensor == statement.result {
            let is_same =
                body == whole && statement.pattern.as_ref().is_none_or(|lender| lender.ty.encoding.is_plain());
            return if is_same { statement } else { statement.with_body(body) };
        }
        let index =
            |subscript: &Subscript| if let Subscript::Index(index) = subscript { Some(index.clone()) } else { None };
        let indices: Vec<IndexVar> = target.subscripts.iter().filter_map(index).collect();
        let solved: Vec<IndexVar> = statement.indices.iter().filter(|own| !indices.contains(own)).cloned().collect();
        constraints.iter_mut().for_each(|constraint| constraint.pads = true);
        let body = if ty.encoding.is_dense() { body } else { body.absent_only_as(ty.fill()) };
        let fill = if let Fill::Absent(fill) = body.fill() { fill } else { ty.fill() };
        Statement::new(
            target.tensor,
            indices,
            only_term(body, &solved, constraints, Fill::Absent(fill)),
            statement.location,
        )
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match expr {
            Expr::Read(access) => self.read(access, &|read| read),
            // With the cast or the test inside, the sum can join those around it.
            Expr::Apply(Operator::Cast(to), operands)
                if let [read @ Expr::Read(access)] = &operands[..]
                    && expr.is_full() == read.is_full() =>
            {
                self.read(access, &|read| read.cast(*to))
            }
            Expr::Apply(test @ Operator::Without(Number::ZERO), operands)
                if let [Expr::Read(access)] = &operands[..]
                    && operands[0].fill() == Fill::ZERO =>
            {
                self.read(access, &|read| Expr::apply(*test, [read]))
            }
            Expr::Apply(Operator::Stored, operands) => self.expr(&operands[0]).pattern(),
            _ => expr.map_children(|child| self.expr(child)),
        }
    }

    fn read(&mut self, access: &Access, wrap: &dyn Fn(Expr) -> Expr) -> Expr {
        let Split { access: split, new, constraints } = self.split(access);
        if constraints.is_empty() {
            return wrap(Expr::Read(split));
        }
        let indices: Vec<IndexVar> = new.into_iter().map(|(_, index)| index).collect();
        only_term(wrap(Expr::Read(split)), &indices, constraints, wrap(Expr::Read(access.clone())).fill())
    }

    fn split(&mut self, access: &Access) -> Split {
        let (ty, tensor) = (&access.tensor.ty, self.tensor(&access.tensor));
        if !tensor.ty.encoding.is_plain() {
            return Split { access: access.clone(), new: Vec::new(), constraints: Vec::new() };
        }
        let (mut new, mut subscripts) = (Vec::new(), access.subscripts.clone());
        let is_plain = |subscript: &Subscript| matches!(subscript, Subscript::Index(_) | Subscript::Constant(_));
        // With one equation, the best order may well be one in which a dense level comes under a sparse one.
        let needs_equations = access.levels().any(|(level, own)| !level.is_full() && !is_plain(own));
        subscripts.resize(ty.encoding.depth(), Subscript::Constant(0));
        let keeps_its_own = |level: &Level, own| level.part == Part::Whole && (is_plain(own) || !needs_equations);
        let shared = |level: &Level| self.shared.iter().find(|(known, _)| *known == Source::of(access, level));
        // Tied to the result's loops by only some of its levels, an operand could drive none of them.
        let is_split_alike = access.levels().all(|(level, own)| keeps_its_own(level, own) || shared(level).is_some());
        for ((level, own), twin) in access.levels().zip(tensor.ty.encoding.levels()) {
            subscripts[twin.dimension] =
                match shared(level) {
                    _ if keeps_its_own(level, own) => own.clone(),
                    Some((_, index)) if is_split_alike => Subscript::Index(index.clone()),
                    _ => {
                        // A plan may visit the levels and solve for the subscripts, and so carry their sum here.
                        let source = Source::of(access, level);
                        let is_long = source
                            .across
                            .iter()
                            .chain([own])
                            .any(|own| own.any_index(&mut |index| index.sum_facts.is_long));
                        let index = IndexVar::new(&level_name(access, level), level.dim(&ty.shape))
                            .summed_as(SumFacts { is_long, is_single: true, ..SumFacts::default() });
                        new.push((source, index.clone()));
                        Subscript::Index(index)
                    }
                };
        }
        let split = Access { tensor, subscripts };
        let coordinate = |dimension: usize, part: Part| {
            let mut levels = access.levels().zip(split.levels());
            levels
                .find(|((level, _), _)| (level.dimension, level.part) == (dimension, part))
                .expect("a format has both parts")
                .1
                .1
                .to_affine()
        };
        let mut constraints = Vec::new();
        for ((level, own), (_, subscript)) in access.levels().zip(split.levels()) {
            let solution = match level.part {
                _ if !new.iter().any(|(_, index)| subscript.is(index)) => continue,
                Part::Quotient(_) => continue,
                Part::Whole => subscript.to_affine(),
                Part::Remainder(block) => {
                    subscript.to_affine().plus(block.into(), &coordinate(level.dimension, Part::Quotient(block)))
                }
                Part::Diagonal(other) => Affine::from(Term::Size(ty.shape[level.dimension].clone()))
                    .plus(1, &coordinate(other, Part::Whole))
                    .plus(-1, &subscript.to_affine()),
            };
            constraints.push(Constraint::equation(own.to_affine(), &solution));
            constraints.extend(access.constraint(level.dimension).filter(|_| level.part != Part::Whole));
        }
        Split { access: split, new, constraints }
    }
}

fn level_name(access: &Access, level: &Level) -> String {
    let base = if let Subscript::Index(index) = &access.subscripts[level.dimension] {
        &index.name
    } else {
        &access.tensor.name
    };
    let suffix = match level.part {
        Part::Whole => "coordinate",
        Part::Quotient(_) => "block",
        Part::Remainder(_) => "within",
        Part::Diagonal(_) => "diagonal",
    };
    format!("{base}_{suffix}")
}

/// `term` at the one value of `indices` that can meet the `constraints`, with this `fill`.
pub fn only_term(term: Expr, indices: &[IndexVar], constraints: Vec<Constraint>, fill: Fill) -> Expr {
    let standing_for = |expr: Expr, fill: Number| match expr.fill() {
        Fill::Absent(own) if own != fill => Expr::apply(Operator::Otherwise(fill), [expr]),
        _ => expr,
    };
    let element = term.element();
    let sum = standing_for(term.cast(element.widened()), Number::ZERO).sum_where(indices, constraints).cast(element);
    if let Fill::Absent(fill) = fill { standing_for(sum, fill) } else { sum.made_full() }
}
