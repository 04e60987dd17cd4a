//! Cuts statements into pieces that MLIR can hold.
//!
//! A `linalg.generic` has one reduction, outermost. It knows an entry to be absent only because a sparse operand lacks
//! it, and `sparse_tensor.binary` sees two such operands at a time. So an inner reduction becomes a temporary, and so
//! does any other test that a sparse result's pattern depends on.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Encoding, LevelKind, MAX_RANK, Number, NumberKind, Reduction, Span, TensorType};

use super::generic::{is_a_custom_reduction, is_native, sparse_accesses};
use super::range::{is_an_operand, is_in_a_map};
use crate::interop::mlir::types::stand_in;
use crate::tensor::*;

/// Upstream writes a loop for every subset of the sparse terms of a sum.
const MAX_UNITED: usize = 4;

pub enum Piece {
    /// Its body has no reduction.
    Generic(Statement),
    /// From a dense tensor, it drops the zeros.
    Convert { from: TensorVar, to: TensorVar },
}

pub struct Lowered {
    pub params: Vec<TensorVar>,
    pub pieces: Vec<Piece>,
    pub results: Vec<TensorVar>,
}

pub fn lower(program: &Program) -> Result<Lowered, Diagnostic> {
    let mut lowering = Lowering { pieces: Vec::new(), held: FxHashMap::default(), location: program.location };
    let params: Vec<TensorVar> =
        program.params.iter().map(|param| reformatted(param, stand_in(&param.ty.encoding))).collect();
    for (declared, param) in program.params.iter().zip(&params) {
        let plain =
            if param.ty.encoding.is_dense() { Encoding::dense(param.ty.rank()) } else { param.ty.encoding.clone() };
        let held = lowering.converted(param, plain);
        lowering.held.insert(declared.clone(), held);
    }
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        lowering.location = statement.location;
        let Statement { result, indices, .. } = statement;
        let encoding = &result.ty.encoding;
        if fills_in(encoding) && !fills_in(&stand_in(encoding)) && program.reads(result) {
            let message =
                format!("MLIR cannot express `{}`, which is read back from the format `{encoding}`", result.name);
            return Err(Diagnostic::new(statement.location, message).help("keep it in a `let`"));
        }
        let held = lowering.store(result, indices, &statement.whole_body())?;
        lowering.held.insert(result.clone(), held);
    }
    let result = |result: &TensorVar| {
        let held = lowering.held[result].clone();
        lowering.converted(&held, stand_in(&result.ty.encoding))
    };
    let results = program.results.iter().map(result).collect();
    Ok(Lowered { params, pieces: lowering.pieces, results })
}

/// Whether storing one entry stores others beside it.
fn fills_in(encoding: &Encoding) -> bool {
    encoding.levels().iter().skip_while(|level| level.is_full()).any(|level| level.is_full())
}

fn reformatted(tensor: &TensorVar, mut encoding: Encoding) -> TensorVar {
    encoding.fill = tensor.ty.encoding.fill;
    TensorVar::new(&tensor.name, TensorType { encoding, ..TensorType::clone(&tensor.ty) })
}

struct Lowering {
    pieces: Vec<Piece>,
    /// What each of the program's tensors is read from.
    held: FxHashMap<TensorVar, TensorVar>,
    location: Span,
}

/// What the statement around an expression needs of it.
#[derive(Clone, Copy)]
struct Needs<'a> {
    /// Whether it matters where the expression is absent, or only what it stands for there.
    presence: bool,
    /// The indices of the result, if that is dense.
    dense: Option<&'a [IndexVar]>,
}

type Lowers<T> = Result<T, Diagnostic>;

impl Lowering {
    fn converted(&mut self, from: &TensorVar, encoding: Encoding) -> TensorVar {
        let to = reformatted(from, encoding);
        self.pieces.push(Piece::Convert { from: from.clone(), to: to.clone() });
        to
    }

    /// A tensor with the entries of `result[indices] = body`.
    fn store(&mut self, result: &TensorVar, indices: &[IndexVar], body: &Expr) -> Lowers<TensorVar> {
        let (declared, rank) = (stand_in(&result.ty.encoding), indices.len());
        if declared.is_dense() {
            return self.generic(reformatted(result, Encoding::dense(rank)), indices, body);
        }
        // Short groups are filled only once the kernel has ended.
        let has_groups = declared.levels().iter().any(|level| matches!(level.kind, LevelKind::Structured(_)));
        let nested = || Encoding::built_in("csf", rank).expect("it has levels");
        let format = if has_groups { nested() } else { declared };
        let is_direct = format.is_plain()
            && format
                .levels()
                .iter()
                .all(|own| own.unique && matches!(own.kind, LevelKind::Dense | LevelKind::Compressed));
        let made = match body {
            Expr::Apply(Operator::Without(Number::ZERO), tested) => {
                self.generic(reformatted(result, Encoding::dense(rank)), indices, &tested[0])?
            }
            _ => self.generic(reformatted(result, if is_direct { format.clone() } else { nested() }), indices, body)?,
        };
        Ok(self.converted(&made, format))
    }

    /// `result`, or an existing tensor with the same entries.
    fn generic(&mut self, result: TensorVar, indices: &[IndexVar], body: &Expr) -> Lowers<TensorVar> {
        let (is_dense, element) = (result.ty.encoding.is_dense(), result.ty.element);
        let mut statement = Statement::new(result.clone(), indices.into(), sampled_inside(body), self.location);
        if let Expr::Apply(Operator::ADD, terms) = &statement.body
            && let terms = Vec::from_iter(terms.iter().map(sampled_inside))
            && let Some(sum) = terms.iter().rposition(|term| matches!(term, Expr::Reduce(Reduction::Sum, ..)))
            && is_dense
            && terms.iter().all(|term| !term.fill().is_infinite())
        {
            statement.onto =
                Some(self.generic(reformatted(&result, Encoding::dense(indices.len())), indices, &terms[1 - sum])?);
            statement.body = terms[sum].clone();
        }
        if let Expr::Reduce(reduction, ..) = statement.body {
            statement.reduction = reduction;
            while let Expr::Reduce(own, loops, term) = statement.body.clone()
                && own == reduction
            {
                statement.loops.extend(loops);
                statement.body = sampled_inside(&term);
            }
        }
        let fill = match statement.accumulates() {
            true => statement.reduction.identity(element),
            false if is_dense => Number::ZERO,
            false => result.ty.fill(),
        };
        let needs = Needs { presence: !is_dense, dense: is_dense.then_some(indices) };
        let body = self.flat(&statement.body.clone().absent_only_as(fill), needs)?.absent_only_as(fill);
        statement.body = self.narrow(&body)?;
        // Upstream restarts a `sparse_tensor.reduce` in each run of its innermost loop. It also stores an entry of a sparse
        // result once an outer loop has run, though the inner one found nothing. So those get only one reduced loop.
        let is_fragile = is_a_custom_reduction(statement.reduction, &statement.body)
            || !(is_dense || sparse_accesses(&statement.body).is_empty());
        if statement.loops.len() > indices.len() + 1 && is_fragile {
            let inner = statement.loops.split_off(indices.len() + 1);
            let partial = self.spill(&Expr::Reduce(statement.reduction, inner, statement.body.into()), needs)?;
            statement.body = self.narrow(&partial.absent_only_as(fill))?;
        }
        if let (Expr::Read(access), false) = (&statement.body, statement.accumulates())
            && access.subscripts == statement.target().subscripts
            && (is_dense || !access.is_dense())
        {
            self.pieces.push(Piece::Convert { from: access.tensor.clone(), to: result.clone() });
        } else {
            self.pieces.push(Piece::Generic(statement));
        }
        Ok(result)
    }

    /// Reads `expr` from a temporary. That is dense if the statement that `needs` it is as large, and needs only values.
    fn spill(&mut self, expr: &Expr, needs: Needs) -> Lowers<Expr> {
        let indices = expr.indices();
        if indices.len() > MAX_RANK {
            let message = format!("MLIR needs a temporary of more than the limit of {MAX_RANK} dimensions here");
            return Err(Diagnostic::new(self.location, message));
        }
        let is_dense = !needs.presence && needs.dense.is_some_and(|all| expr.is_bound(all));
        let typed = if is_dense { expr.clone().made_full() } else { expr.clone() };
        let (statement, read) = Statement::temporary("t", indices, typed, self.location);
        let held = self.store(&statement.result, &statement.indices, expr)?;
        let Expr::Read(access) = read else { unreachable!("a temporary is read") };
        Ok(Expr::Read(Access { tensor: held, ..access }))
    }

    /// The same with no reduction, on the tensors that are held.
    fn flat(&mut self, expr: &Expr, needs: Needs) -> Lowers<Expr> {
        let shapes_the_result = needs.presence && needs.dense.is_none();
        match expr {
            Expr::Literal(..) => Ok(expr.clone()),
            Expr::Coordinate(form) => Ok(Expr::Coordinate(self.form(form))),
            Expr::Within(_) if shapes_the_result => {
                self.spill(&Expr::apply(Operator::Without(Number::ZERO), [expr.clone().made_full()]), needs)
            }
            Expr::Within(constraint) => {
                Ok(Expr::Within(Constraint { form: self.form(&constraint.form), ..constraint.clone() }))
            }
            Expr::Read(access) => self.read(self.access(access), needs),
            Expr::Reduce(..) => self.spill(expr, needs),
            Expr::Apply(Operator::Without(_), _) if shapes_the_result => self.spill(expr, needs),
            Expr::Apply(Operator::MUL, _) if let sampled @ Expr::Reduce(..) = sampled_inside(expr) => {
                self.spill(&sampled, needs)
            }
            Expr::Apply(operator, operands) => {
                let fills: Vec<Fill> = operands.iter().map(Expr::fill).collect();
                let rule = operator.rule(&fills, operands[operands.len() - 1].element());
                let tests =
                    rule.overrides || *operator == Operator::Stored || fills.iter().any(|own| own.is_infinite());
                let operand = |(number, operand)| {
                    let presence = tests || (needs.presence && rule.depends_on(number));
                    self.flat(operand, Needs { presence, ..needs })
                };
                Ok(Expr::Apply(*operator, operands.iter().enumerate().map(operand).collect::<Lowers<_>>()?))
            }
        }
    }

    fn read(&mut self, access: Access, needs: Needs) -> Lowers<Expr> {
        let (ty, whole) = (access.tensor.ty.clone(), Expr::Read(access.clone()));
        if is_an_operand(&access) {
            return Ok(if access.is_dense() { whole.made_full() } else { whole });
        }
        if access.is_dense() {
            let inside = access.constraints().map(Expr::Within).reduce(|a, b| Expr::apply(Operator::AND, [a, b]));
            let Some(inside) = inside.filter(|_| needs.presence && needs.dense.is_none()) else { return Ok(whole) };
            let operands = [self.flat(&inside, needs)?, whole.made_full(), Expr::literal(ty.fill(), ty.element)];
            return Ok(Expr::apply(Operator::WHERE, operands));
        }
        // A sparse tensor can only be swept, so the entry is the sum over the one place that its subscripts name.
        let (mut swept, mut indices) = (access, Vec::new());
        let mut equations = Vec::new();
        for (subscript, size) in
            swept.subscripts.iter_mut().zip(&ty.shape).filter(|(own, size)| !is_in_a_map(own, size))
        {
            let index = IndexVar::over(size);
            equations.push(Expr::Within(Constraint::equation((&index).into(), &subscript.to_affine())));
            *subscript = Subscript::Index(index.clone());
            indices.push(index);
        }
        let wide = ty.element.widened();
        let term =
            equations.into_iter().fold(absent_as(Number::ZERO, Expr::Read(swept).cast(wide)), |term, equation| {
                Expr::apply(Operator::WHERE, [equation, term, Expr::literal(Number::ZERO, wide)])
            });
        let reduction = if wide.kind() == NumberKind::Bool { Reduction::Any } else { Reduction::Sum };
        self.flat(&absent_as(ty.fill(), Expr::reduce(reduction, &indices, term).cast(ty.element)), needs)
    }

    /// The same, where anything but MLIR's own sparse arithmetic has at most two sparse operands.
    fn narrow(&mut self, expr: &Expr) -> Lowers<Expr> {
        let (count, exact) = (|own: &Expr| sparse_accesses(own).len(), Needs { presence: true, dense: None });
        let Expr::Apply(operator, operands) = expr else { return Ok(expr.clone()) };
        let is_native = is_native(expr);
        let most = if !is_native {
            2
        } else if matches!(*operator, Operator::MUL | Operator::AND) {
            usize::MAX
        } else {
            MAX_UNITED
        };
        let mut operands = operands.clone();
        for number in 0..operands.len() {
            if count(&Expr::Apply(*operator, operands.clone())) > most && count(&operands[number]) > 1 {
                operands[number] = self.spill(&operands[number], exact)?;
            }
        }
        let narrowed = Expr::Apply(*operator, operands.clone());
        if is_native && self::is_native(&narrowed) {
            return Ok(Expr::Apply(*operator, operands.iter().map(|own| self.narrow(own)).collect::<Lowers<_>>()?));
        }
        if count(&narrowed) <= 2 {
            return Ok(narrowed);
        }
        if operands.len() < 3 {
            return self.narrow(&narrowed);
        }
        // A `where` of three sparse operands gets its values and its pattern apart.
        operands[2] = self.spill(&operands[2].clone().made_full(), exact)?;
        let values = self.spill(&Expr::Apply(*operator, operands).made_full(), exact)?;
        let Fill::Absent(fill) = narrowed.fill() else { return Ok(values) };
        let pattern = self.spill(&narrowed.pattern(), exact)?;
        Ok(Expr::apply(Operator::WHERE, [pattern, values, Expr::literal(fill, expr.element())]))
    }

    fn access(&self, access: &Access) -> Access {
        let subscript = |subscript: &Subscript| match subscript {
            Subscript::Gather(gather) => Subscript::Gather(self.gather(gather)),
            Subscript::Affine(form) => Subscript::Affine(self.form(form)),
            _ => subscript.clone(),
        };
        let tensor = self.held.get(&access.tensor).unwrap_or(&access.tensor).clone();
        Access { tensor, subscripts: access.subscripts.iter().map(subscript).collect() }
    }

    fn gather(&self, gather: &Gather) -> Box<Gather> {
        Box::new(Gather { access: self.access(&gather.access), ..gather.clone() })
    }

    fn form(&self, form: &Affine) -> Affine {
        let term = |(weight, term): &(i64, Term)| {
            (*weight, if let Term::Gather(gather) = term { Term::Gather(self.gather(gather)) } else { term.clone() })
        };
        Affine { terms: form.terms.iter().map(term).collect(), offset: form.offset }
    }
}

fn absent_as(fill: Number, expr: Expr) -> Expr {
    if expr.fill() == Fill::Absent(fill) { expr } else { Expr::apply(Operator::Otherwise(fill), [expr]) }
}

/// Moves the sparse factors of a product into a dense sum among them, which would otherwise be worked out everywhere.
fn sampled_inside(expr: &Expr) -> Expr {
    let mut factors = expr.factors();
    let is_a_dense_sum = |own: &&Expr| matches!(own, Expr::Reduce(Reduction::Sum, ..)) && own.is_full();
    let at = factors.iter().position(is_a_dense_sum).filter(|_| expr.fill() == Fill::ZERO);
    let Some((at, Expr::Reduce(_, loops, term))) = at.map(|at| (at, factors[at])) else { return expr.clone() };
    factors[at] = term;
    Expr::Reduce(Reduction::Sum, loops.clone(), Expr::product(factors.into_iter().cloned(), expr.element()).into())
}
