//! Breaks statements into steps that MLIR can express, by moving subexpressions into temporaries.
//!
//! A `linalg.generic` is more limited than a statement in three ways:
//!
//! - It has one reduction, which must be the outermost operation. So an inner reduction becomes a temporary.
//! - An entry can be absent only because a sparse operand lacks it. So any other test that the pattern of a sparse
//!   result depends on, such as a comparison of indices, becomes a sparse temporary.
//! - `sparse_tensor.binary` takes only two sparse operands. So an expression that needs it and has more is broken up.
//!
//! ```text
//! y[i] = exp(sum[j](a[i, j] * x[j]))    =>    t[i] = sum[j](a[i, j] * x[j])
//!                                             y[i] = exp(t[i])
//! ```

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Diagnostic, Encoding, LevelKind, MAX_RANK, Number, NumberKind, Reduction, Scalar, Span, TensorType,
};

use super::generic::{is_a_custom_reduction, is_native, sparse_accesses};
use super::range::{fits_indexing_map, is_an_operand};
use crate::interop::mlir::types::nearest_mlir_format;
use crate::tensor::*;

/// The most sparse operands in one sum. Upstream generates a loop for every subset of them, so its code grows
/// exponentially.
const MAX_SPARSE_ADDENDS: usize = 4;

/// A step that is exported as one MLIR operation.
pub enum ExportStep {
    /// A `linalg.generic`. The statement's loops do any reduction, and its body contains none.
    Generic(Box<Statement>),
    /// A `sparse_tensor.convert`. Converting from a dense tensor to a sparse one drops the zeros.
    Convert { from: TensorVar, to: TensorVar },
}

/// A program in which every step and every format can be expressed in MLIR.
pub struct ExportProgram {
    pub params: Vec<TensorVar>,
    pub steps: Vec<ExportStep>,
    pub results: Vec<TensorVar>,
}

pub fn lower(program: &Program) -> Result<ExportProgram, Diagnostic> {
    let mut lowering = ExportLowering { steps: Vec::new(), exported: FxHashMap::default(), location: program.location };
    let params: Vec<TensorVar> =
        program.params.iter().map(|param| with_encoding(param, nearest_mlir_format(&param.ty.encoding))).collect();
    for (declared, param) in program.params.iter().zip(&params) {
        let plain =
            if param.ty.encoding.is_dense() { Encoding::dense(param.ty.rank()) } else { param.ty.encoding.clone() };
        let stored = lowering.convert(param, plain);
        lowering.exported.insert(declared.clone(), stored);
    }
    for statement in program.steps.iter().filter_map(Step::as_statement) {
        lowering.location = statement.location;
        let Statement { result, indices, .. } = statement;
        let encoding = &result.ty.encoding;
        if stores_padding(encoding) && !stores_padding(&nearest_mlir_format(encoding)) && program.reads(result) {
            let message =
                format!("MLIR cannot express `{}`, which is read back from the format `{encoding}`", result.name);
            return Err(Diagnostic::unsupported(statement.location, message).help("keep it in a `let`"));
        }
        let stored = lowering.store(result, indices, &statement.whole_body())?;
        lowering.exported.insert(result.clone(), stored);
    }
    let result = |result: &TensorVar| {
        let stored = lowering.exported[result].clone();
        lowering.convert(&stored, nearest_mlir_format(&result.ty.encoding))
    };
    let results = program.results.iter().map(result).collect();
    Ok(ExportProgram { params, steps: lowering.steps, results })
}

/// Whether the format has a dense level below a sparse one, so that storing an entry also stores zeros beside it.
fn stores_padding(encoding: &Encoding) -> bool {
    encoding.levels().iter().skip_while(|level| level.is_full()).any(|level| level.is_full())
}

/// A new tensor with the name, shape, element type and fill value of `tensor`, in the format `encoding`.
fn with_encoding(tensor: &TensorVar, mut encoding: Encoding) -> TensorVar {
    encoding.fill = tensor.ty.encoding.fill;
    TensorVar::new(&tensor.name, TensorType { encoding, ..TensorType::clone(&tensor.ty) })
}

struct ExportLowering {
    steps: Vec<ExportStep>,
    /// For each tensor of the original program, the exported tensor that later statements read in its place.
    exported: FxHashMap<TensorVar, TensorVar>,
    location: Span,
}

/// What the enclosing statement needs from a subexpression. This decides whether a temporary for it may be dense.
#[derive(Clone, Copy)]
struct ReaderNeeds<'a> {
    /// Whether the pattern of the subexpression matters. If not, an absent entry is as good as a stored fill value.
    presence: bool,
    /// The indices of the statement's result if that is dense, or `None` if it is sparse.
    dense_indices: Option<&'a [IndexVar]>,
}

type LoweringResult<T> = Result<T, Diagnostic>;

impl ExportLowering {
    fn convert(&mut self, from: &TensorVar, encoding: Encoding) -> TensorVar {
        let to = with_encoding(from, encoding);
        self.steps.push(ExportStep::Convert { from: from.clone(), to: to.clone() });
        to
    }

    /// Adds the steps that compute `result[indices] = body`, and returns the tensor that holds the entries. If a
    /// `linalg.generic` cannot write the result's format directly, it writes CSF, which is then converted.
    fn store(&mut self, result: &TensorVar, indices: &[IndexVar], body: &Expr) -> LoweringResult<TensorVar> {
        let (declared, rank) = (nearest_mlir_format(&result.ty.encoding), indices.len());
        if declared.is_dense() {
            return self.add_generic(with_encoding(result, Encoding::dense(rank)), indices, body);
        }
        // An n:m format pads each group that has too few entries, but only when the kernel returns. Later statements
        // must not see that padding, so until then the tensor is kept in CSF.
        let has_groups = declared.levels().iter().any(|level| matches!(level.kind, LevelKind::Structured(_)));
        let csf = || Encoding::built_in("csf", rank).expect("it has levels");
        let format = if has_groups { csf() } else { declared };
        let is_direct = format.is_plain()
            && format
                .levels()
                .iter()
                .all(|level| level.unique && matches!(level.kind, LevelKind::Dense | LevelKind::Compressed));
        let computed = match body {
            Expr::Apply(Operator::Without(Number::ZERO), tested) => {
                self.add_generic(with_encoding(result, Encoding::dense(rank)), indices, &tested[0])?
            }
            _ => {
                self.add_generic(with_encoding(result, if is_direct { format.clone() } else { csf() }), indices, body)?
            }
        };
        Ok(self.convert(&computed, format))
    }

    /// Adds a `linalg.generic` that computes `result[indices] = body`, after any temporaries that it needs. A plain
    /// copy becomes a conversion instead. Returns `result`.
    fn add_generic(&mut self, result: TensorVar, indices: &[IndexVar], body: &Expr) -> LoweringResult<TensorVar> {
        let (is_dense, element) = (result.ty.encoding.is_dense(), result.ty.element);
        let mut statement = Statement::new(result.clone(), indices.into(), sink_factors_into_sum(body), self.location);
        // For a dense `x + sum(...)`, compute `x` first and accumulate the sum onto it.
        if let Expr::Apply(Operator::ADD, terms) = &statement.body
            && let terms = Vec::from_iter(terms.iter().map(sink_factors_into_sum))
            && let Some(sum) = terms.iter().rposition(|term| matches!(term, Expr::Reduce(Reduction::Sum, ..)))
            && is_dense
            && terms.iter().all(|term| !term.fill().is_infinite())
        {
            statement.onto = Some(self.add_generic(
                with_encoding(&result, Encoding::dense(indices.len())),
                indices,
                &terms[1 - sum],
            )?);
            statement.body = terms[sum].clone();
        }
        if let Expr::Reduce(reduction, ..) = statement.body {
            statement.reduction = reduction;
            while let Expr::Reduce(inner_reduction, loops, term) = statement.body.clone()
                && inner_reduction == reduction
            {
                statement.loops.extend(loops);
                statement.body = sink_factors_into_sum(&term);
            }
        }
        let fill = match statement.accumulates() {
            true => statement.reduction.identity(element),
            false if is_dense => Number::ZERO,
            false => result.ty.fill(),
        };
        let needs = ReaderNeeds { presence: !is_dense, dense_indices: is_dense.then_some(indices) };
        let body = self.flatten(&statement.body.clone().absent_only_as(fill), needs)?.absent_only_as(fill);
        statement.body = self.limit_sparse_operands(&body)?;
        // Upstream mishandles several reduced loops in two cases. It restarts a `sparse_tensor.reduce` each time the
        // innermost loop starts. And it stores an entry of a sparse result once an outer loop has run, even if the
        // inner loop found nothing. In those cases, keep one reduced loop and move the others into a temporary.
        let needs_single_loop = is_a_custom_reduction(statement.reduction, &statement.body)
            || !(is_dense || sparse_accesses(&statement.body).is_empty());
        if statement.loops.len() > indices.len() + 1 && needs_single_loop {
            let inner = statement.loops.split_off(indices.len() + 1);
            let partial = self.spill(&Expr::Reduce(statement.reduction, inner, statement.body.into()), needs)?;
            statement.body = self.limit_sparse_operands(&partial.absent_only_as(fill))?;
        }
        // Upstream would fold a conversion to dense into the reduction that makes its source, and start that from
        // memory that is not cleared. So the entries are added onto zeros.
        if let (Expr::Read(access), false) = (&statement.body, statement.accumulates())
            && is_dense
            && !access.is_dense()
            && self.is_a_reduction(&access.tensor)
        {
            let zeros = with_encoding(&result, Encoding::dense(indices.len()));
            statement.onto = Some(self.add_generic(zeros, indices, &Expr::Literal(Number::ZERO, element))?);
            statement.reduction = if element == Scalar::Bool { Reduction::Any } else { Reduction::Sum };
        }
        // Upstream erases a `linalg.generic` that only copies, even between formats.
        if let (Expr::Read(access), false) = (&statement.body, statement.accumulates())
            && access.subscripts.iter().map(Subscript::to_affine).eq(indices.iter().map(Affine::from))
            && (is_dense || !access.is_dense())
        {
            self.steps.push(ExportStep::Convert { from: access.tensor.clone(), to: result.clone() });
        } else {
            self.steps.push(ExportStep::Generic(statement.into()));
        }
        Ok(result)
    }

    /// Whether `tensor` is the result of a step that accumulates, or a conversion of one.
    fn is_a_reduction(&self, tensor: &TensorVar) -> bool {
        self.steps.iter().any(|step| match step {
            ExportStep::Generic(statement) => statement.result == *tensor && statement.accumulates(),
            ExportStep::Convert { from, to } => to == tensor && self.is_a_reduction(from),
        })
    }

    /// Computes `expr` into a temporary, and returns a read of it. The temporary is dense if its pattern does not
    /// matter and the enclosing statement has a dense result that is at least as large.
    fn spill(&mut self, expr: &Expr, needs: ReaderNeeds) -> LoweringResult<Expr> {
        let indices = expr.indices();
        if indices.len() > MAX_RANK {
            let message = format!("MLIR needs a temporary of more than the limit of {MAX_RANK} dimensions here");
            return Err(Diagnostic::limit(self.location, message));
        }
        let is_dense = !needs.presence && needs.dense_indices.is_some_and(|indices| expr.is_bound(indices));
        let typed = if is_dense { expr.clone().into_full() } else { expr.clone() };
        let (statement, read) = Statement::temporary("t", indices, typed, self.location);
        let stored = self.store(&statement.result, &statement.indices, expr)?;
        let Expr::Read(access) = read else { unreachable!("a temporary is read") };
        Ok(Expr::Read(Access { tensor: stored, ..access }))
    }

    /// Rewrites `expr` for the body of a `linalg.generic`. Reductions, and tests that shape a sparse result, become
    /// temporaries, and each access is redirected to its exported tensor.
    fn flatten(&mut self, expr: &Expr, needs: ReaderNeeds) -> LoweringResult<Expr> {
        let shapes_the_result = needs.presence && needs.dense_indices.is_none();
        match expr {
            Expr::Literal(..) => Ok(expr.clone()),
            Expr::Coordinate(form) => Ok(Expr::Coordinate(self.redirect_affine(form))),
            Expr::Within(_) if shapes_the_result => {
                self.spill(&Expr::apply(Operator::Without(Number::ZERO), [expr.clone().into_full()]), needs)
            }
            Expr::Within(constraint) => {
                Ok(Expr::Within(Constraint { form: self.redirect_affine(&constraint.form), ..constraint.clone() }))
            }
            Expr::Read(access) => self.flatten_read(self.redirect_access(access), needs),
            Expr::Reduce(..) => self.spill(expr, needs),
            Expr::Apply(Operator::Without(_), _) if shapes_the_result => self.spill(expr, needs),
            Expr::Apply(Operator::MUL, _) if let sampled @ Expr::Reduce(..) = sink_factors_into_sum(expr) => {
                self.spill(&sampled, needs)
            }
            Expr::Apply(operator, operands) => {
                let fills: Vec<Fill> = operands.iter().map(Expr::fill).collect();
                let rule = operator.rule(&fills, operands[operands.len() - 1].element());
                let tests_presence =
                    rule.overrides || *operator == Operator::Stored || fills.iter().any(|fill| fill.is_infinite());
                let operand = |(position, operand)| {
                    let presence = tests_presence || (needs.presence && rule.depends_on(position));
                    self.flatten(operand, ReaderNeeds { presence, ..needs })
                };
                Ok(Expr::Apply(*operator, operands.iter().enumerate().map(operand).collect::<LoweringResult<_>>()?))
            }
        }
    }

    /// Rewrites one access. If its subscripts do not fit an indexing map, it needs a range test or a search.
    fn flatten_read(&mut self, access: Access, needs: ReaderNeeds) -> LoweringResult<Expr> {
        let (ty, read) = (access.tensor.ty.clone(), Expr::Read(access.clone()));
        if is_an_operand(&access) {
            return Ok(if access.is_dense() { read.into_full() } else { read });
        }
        if access.is_dense() {
            let inside = access.constraints().map(Expr::Within).reduce(|a, b| Expr::apply(Operator::AND, [a, b]));
            let Some(inside) = inside.filter(|_| needs.presence && needs.dense_indices.is_none()) else {
                return Ok(read);
            };
            let operands = [self.flatten(&inside, needs)?, read.into_full(), Expr::literal(ty.fill(), ty.element)];
            return Ok(Expr::apply(Operator::WHERE, operands));
        }
        // MLIR has no random access to a sparse tensor. So `a[f(i)]` becomes `sum[k](where(k == f(i), a[k], 0))`.
        let (mut searched, mut indices) = (access, Vec::new());
        let mut equations = Vec::new();
        for (subscript, size) in searched
            .subscripts
            .iter_mut()
            .zip(&ty.shape)
            .filter(|(subscript, size)| !fits_indexing_map(subscript, size))
        {
            let index = IndexVar::for_dimension(size);
            equations.push(Expr::Within(Constraint::equation((&index).into(), &subscript.to_affine())));
            *subscript = Subscript::Index(index.clone());
            indices.push(index);
        }
        let wide = ty.element.widened();
        let term =
            equations.into_iter().fold(with_fill(Number::ZERO, Expr::Read(searched).cast(wide)), |term, equation| {
                Expr::apply(Operator::WHERE, [equation, term, Expr::literal(Number::ZERO, wide)])
            });
        let reduction = if wide.kind() == NumberKind::Bool { Reduction::Any } else { Reduction::Sum };
        self.flatten(&with_fill(ty.fill(), Expr::reduce(reduction, &indices, term).cast(ty.element)), needs)
    }

    /// Moves operands of `expr` into temporaries until no operation has too many sparse operands. A plain product may
    /// have any number, a plain sum [`MAX_SPARSE_ADDENDS`], and anything that needs `sparse_tensor.binary` two.
    fn limit_sparse_operands(&mut self, expr: &Expr) -> LoweringResult<Expr> {
        let (count, with_pattern) =
            (|expr: &Expr| sparse_accesses(expr).len(), ReaderNeeds { presence: true, dense_indices: None });
        let Expr::Apply(operator, operands) = expr else { return Ok(expr.clone()) };
        let is_native = is_native(expr);
        let max_sparse = if !is_native {
            2
        } else if matches!(*operator, Operator::MUL | Operator::AND) {
            usize::MAX
        } else {
            MAX_SPARSE_ADDENDS
        };
        let mut operands = operands.clone();
        for position in 0..operands.len() {
            if count(&Expr::Apply(*operator, operands.clone())) > max_sparse && count(&operands[position]) > 1 {
                operands[position] = self.spill(&operands[position], with_pattern)?;
            }
        }
        let rewritten = Expr::Apply(*operator, operands.clone());
        if is_native && self::is_native(&rewritten) {
            return Ok(Expr::Apply(
                *operator,
                operands.iter().map(|operand| self.limit_sparse_operands(operand)).collect::<LoweringResult<_>>()?,
            ));
        }
        if count(&rewritten) <= 2 {
            return Ok(rewritten);
        }
        if operands.len() < 3 {
            return self.limit_sparse_operands(&rewritten);
        }
        // A `where` with three sparse operands is still too wide. Compute its values and its pattern separately.
        operands[2] = self.spill(&operands[2].clone().into_full(), with_pattern)?;
        let values = self.spill(&Expr::Apply(*operator, operands).into_full(), with_pattern)?;
        let Fill::Absent(fill) = rewritten.fill() else { return Ok(values) };
        let pattern = self.spill(&rewritten.pattern(), with_pattern)?;
        Ok(Expr::apply(Operator::WHERE, [pattern, values, Expr::literal(fill, expr.element())]))
    }

    /// Makes `access`, and any gather in its subscripts, read the exported tensors.
    fn redirect_access(&self, access: &Access) -> Access {
        let subscript = |subscript: &Subscript| match subscript {
            Subscript::Gather(gather) => Subscript::Gather(self.redirect_gather(gather)),
            Subscript::Affine(form) => Subscript::Affine(self.redirect_affine(form)),
            _ => subscript.clone(),
        };
        let tensor = self.exported.get(&access.tensor).unwrap_or(&access.tensor).clone();
        Access { tensor, subscripts: access.subscripts.iter().map(subscript).collect() }
    }

    fn redirect_gather(&self, gather: &Gather) -> Box<Gather> {
        Box::new(Gather { access: self.redirect_access(&gather.access), ..gather.clone() })
    }

    fn redirect_affine(&self, form: &Affine) -> Affine {
        let term = |(weight, term): &(i64, Term)| {
            (
                *weight,
                if let Term::Gather(gather) = term { Term::Gather(self.redirect_gather(gather)) } else { term.clone() },
            )
        };
        Affine { terms: form.terms.iter().map(term).collect(), offset: form.offset }
    }
}

/// Gives `expr` the fill value `fill`, without changing its pattern.
fn with_fill(fill: Number, expr: Expr) -> Expr {
    if expr.fill() == Fill::Absent(fill) { expr } else { Expr::apply(Operator::Otherwise(fill), [expr]) }
}

/// Moves the factors of a sparse product into a dense sum that is one of them: `s * sum[k](a * b)` becomes `sum[k](s *
/// a * b)`. Otherwise the sum would become a dense temporary, and be computed where `s` has no entry too.
fn sink_factors_into_sum(expr: &Expr) -> Expr {
    let mut factors = expr.factors();
    let is_a_dense_sum = |factor: &&Expr| matches!(factor, Expr::Reduce(Reduction::Sum, ..)) && factor.is_full();
    let sum_position = factors.iter().position(is_a_dense_sum).filter(|_| expr.fill() == Fill::ZERO);
    let Some((sum_position, Expr::Reduce(_, loops, term))) =
        sum_position.map(|sum_position| (sum_position, factors[sum_position]))
    else {
        return expr.clone();
    };
    factors[sum_position] = term;
    Expr::Reduce(Reduction::Sum, loops.clone(), Expr::product(factors.into_iter().cloned(), expr.element()).into())
}
