//! Rewrites a statement so that indirect streams do its gathers and its scatter, and the tile sees only their rows.

use sparsec_compiler::tensor::transforms::level_space::only_term;
use sparsec_compiler::tensor::{
    Access, Affine, Expr, Fill, Gather, IndexVar, Indexed, Loop, Operator, Program, Statement, Subscript, TensorVar,
    Term,
};
use sparsec_dialects::{Dim, Encoding, GatherMode, Number, Opcode, Reduction, Scalar, TensorType};

use super::patterns::{Pattern, Patterns};
use super::task::{Task, dense_over, fixed};

/// A stream, before its axes are known.
pub struct Draft {
    pub table: TensorVar,
    pub rows: TensorVar,
    /// The offsets, and what they run over.
    pub offsets: Expr,
    pub indices: Vec<IndexVar>,
}

fn has_offsets(size: &Dim) -> bool {
    (1..=i32::MAX as u64).contains(&fixed(size))
}

/// The row that `gather` names as an `i32`, or any row where it names none.
fn offsets(gather: &Gather, are_in_range: bool) -> Expr {
    let row = Expr::Coordinate(Term::Gather(gather.clone().into()).into());
    let bound = |row, opcode, bound: u64| {
        Expr::apply(Operator::Arith(opcode), [row, Expr::literal(Number::integer(bound.into()), Scalar::I32)])
    };
    match gather.mode {
        _ if are_in_range => Expr::Read(gather.access.clone()),
        GatherMode::Fill => bound(bound(row.cast(Scalar::I32), Opcode::Min, fixed(&gather.size) - 1), Opcode::Max, 0),
        _ => row.cast(Scalar::I32),
    }
}

/// `expr`, with the rows of each gather from a dense table read as a tensor. `columns` holds only rows that exist.
pub fn with_gathers(expr: &Expr, columns: Option<&TensorVar>, drafts: &mut Vec<Draft>) -> Expr {
    let Expr::Read(access) = expr else { return expr.map_children(|child| with_gathers(child, columns, drafts)) };
    let gather = match access.subscripts.first() {
        Some(Subscript::Gather(gather)) => gather,
        Some(Subscript::Affine(Affine { terms, offset: 0 })) if let [(1, Term::Gather(gather))] = &terms[..] => gather,
        _ => return expr.clone(),
    };
    let (indices, plain) =
        (
            gather.access.indices(),
            |own: &Subscript| if let Subscript::Index(index) = own { Some(index.clone()) } else { None },
        );
    let all: Vec<IndexVar> = indices.iter().cloned().chain(access.subscripts[1..].iter().map_while(plain)).collect();
    let (ty, distinct) = (&access.tensor.ty, (0..all.len()).filter(|&at| !all[..at].contains(&all[at])).count());
    if !access.is_dense()
        || !has_offsets(&gather.size)
        || gather.size != ty.shape[0]
        || distinct + 1 != indices.len() + ty.rank()
        || distinct > sparsec_dialects::MAX_RANK
    {
        return expr.clone();
    }
    let rows = dense_over(&format!("{}_rows", access.tensor.name), ty.element, &all);
    let read = Expr::Read(Access::new(&rows, &all));
    drafts.push(Draft {
        table: access.tensor.clone(),
        rows,
        offsets: offsets(gather, columns == Some(&gather.access.tensor)),
        indices,
    });
    access.constraint(0).map_or(read.clone(), |in_range| only_term(read, &[], vec![in_range], expr.fill()))
}

/// If `statement` adds rows to a table at gathered places: a statement for those rows, the stream, and the tensor added to.
pub fn as_scatter(statement: &Statement) -> Option<(Statement, Draft, Option<TensorVar>)> {
    let (start, sum, is_negated) = match &statement.body {
        Expr::Apply(sign @ (Operator::ADD | Operator::SUB), terms) if let Expr::Read(start) = &terms[0] => {
            let is_alike = start.is_dense() && start.subscripts == statement.target().subscripts;
            (Some(is_alike.then(|| start.tensor.clone())?), &terms[1], *sign == Operator::SUB)
        }
        Expr::Apply(Operator::NEG, operands) => (None, &operands[0], true),
        sum => (None, sum, false),
    };
    let (Expr::Reduce(Reduction::Sum, loops, product), (row, rest)) = (sum, statement.indices.split_first()?) else {
        return None;
    };
    let Expr::Apply(Operator::MUL, factors) = &**product else { return None };
    let [Expr::Apply(Operator::Cast(_), test), term] = &factors[..] else { return None };
    let [Expr::Within(equation)] = &test[..] else { return None };
    let [(1, Term::Index(own)), (-1, Term::Gather(gather))] = &equation.form.terms[..] else { return None };
    let (indices, summed) = (gather.access.indices(), Loop::indices(loops));
    let is_a_scatter =
        equation.is_equation() && equation.form.offset == 0 && own == row && gather.size == row.size && !term.uses(row);
    let suits = gather.mode != GatherMode::Fill && has_offsets(&gather.size) && gather.access.is_bound(&summed);
    if !(is_a_scatter
        && suits
        && statement.result.ty.encoding.is_dense()
        && term.is_full()
        && indices.len() + rest.len() <= sparsec_dialects::MAX_RANK)
    {
        return None;
    }
    let others: Vec<IndexVar> = summed.into_iter().filter(|index| !indices.contains(index)).collect();
    let (term, all) = (Expr::reduce(Reduction::Sum, &others, term.clone()), [&indices[..], rest].concat());
    let rows = dense_over(&format!("{}_terms", statement.result.name), term.element(), &all);
    let body = if is_negated { Expr::apply(Operator::NEG, [term]) } else { term };
    let draft = Draft { table: statement.result.clone(), rows: rows.clone(), offsets: offsets(gather, false), indices };
    Some((Statement::new(rows, all, body, statement.location), draft, start))
}

/// If `task`, the step with this `number`, is a scatter: the statement that first fills its result with zeros, or with a
/// copy of the tensor added to. There is none where that tensor can be updated in place, because nothing else needs it.
pub fn initial_fill(task: &Task, program: &Program, number: usize, updated: &[usize]) -> Option<Statement> {
    let ((scatter, start), ty) = (task.scatter.as_ref()?, &task.result.ty);
    let is_needed = |start: &TensorVar| {
        let mut later = program.steps[number + 1..].iter().flat_map(|step| step.inputs());
        let streams = || task.gathers.iter().chain([scatter]);
        let mut windows = (task.main.inputs.iter().chain(task.late_inputs()))
            .chain(streams().flat_map(|stream| &stream.offsets.inputs));
        program.params.iter().position(|param| param == start).is_some_and(|at| !updated.contains(&at))
            || program.results.contains(start)
            || later.any(|input| input.0 == start)
            || windows.any(|window| window.tensor == *start)
            || streams().any(|stream| stream.table == *start)
    };
    let indices = Vec::from_iter(ty.shape.iter().map(IndexVar::over));
    let body = match start {
        Some(start) => is_needed(start).then(|| Expr::Read(Access::new(start, &indices)).cast(ty.element))?,
        None => Expr::literal(Number::ZERO, ty.element).made_full(),
    };
    Some(Statement::new(task.result.clone(), indices, body, task.location))
}

/// A sum over the columns of a sparse matrix, as one over its numbered entries.
pub struct Numbering {
    pub statement: Statement,
    pub rows: IndexVar,
    pub entries: IndexVar,
    /// The matrix, the same with its entries numbered, and their columns.
    pub tensors: [TensorVar; 3],
}

/// `statement` with a sparse matrix's columns turned into gather indices, if they only pick rows of dense tensors.
pub fn numbered(statement: &Statement, patterns: &mut Patterns) -> Option<Numbering> {
    let sums = statement.body.distinct(|node| matches!(node, Expr::Reduce(Reduction::Sum, ..)).then_some(node));
    let ([sum @ Expr::Reduce(_, loops, term)], true) = (&sums[..], statement.result.ty.encoding.is_dense()) else {
        return None;
    };
    let [Loop { index: column, .. }] = &loops[..] else { return None };
    let (sparse, dense): (Vec<&Access>, Vec<&Access>) =
        term.accesses().into_iter().filter(|own| own.uses(column)).partition(|own| !own.is_dense());
    let [matrix] = sparse[..] else { return None };
    let [Subscript::Index(rows), Subscript::Index(last)] = &matrix.subscripts[..] else { return None };
    let picks_rows = |own: &&Access| own.has_distinct_indices() && own.subscripts[0].is(column);
    let is_tested = term.any(&mut |node| matches!(node, Expr::Coordinate(_) | Expr::Within(_)) && node.uses(column));
    let (pattern, ty) = (&patterns[&matrix.tensor], &matrix.tensor.ty);
    if last != column
        || !statement.indices.contains(rows)
        || is_tested
        || dense.is_empty()
        || !dense.iter().all(picks_rows)
        || term.fill() != Fill::ZERO
        || !term.has_pattern_of(matrix)
        || !has_offsets(&column.size)
        || pattern.area > 1
    {
        return None;
    }
    let entries = IndexVar::new("entry", Dim::Fixed(pattern.blocks()));
    let mut encoding = Encoding::built_in("csr", 2).ok()?;
    encoding.fill = ty.encoding.fill;
    let own = TensorVar::new(
        &matrix.tensor.name,
        TensorType { element: ty.element, shape: vec![rows.size.clone(), entries.size.clone()], encoding },
    );
    let columns = dense_over(&format!("{}_columns", matrix.tensor.name), Scalar::I32, std::slice::from_ref(&entries));
    let gather = Gather {
        access: Access::new(&columns, std::slice::from_ref(&entries)),
        size: column.size.clone(),
        mode: GatherMode::Checked,
    };
    let term =
        term.replace(&Expr::Read(matrix.clone()), &Expr::Read(Access::new(&own, &[rows.clone(), entries.clone()])));
    let term = term.substitute(&[(column.clone(), Subscript::Gather(gather.into()))]);
    let body = statement.body.replace(sum, &Expr::reduce(Reduction::Sum, std::slice::from_ref(&entries), term));
    let mut starts = pattern.coordinates[0].clone();
    starts.sort_unstable();
    patterns.insert(own.clone(), Pattern::new(vec![starts, (0..fixed(&entries.size)).collect()], 1));
    Some(Numbering {
        statement: statement.with_body(body),
        rows: rows.clone(),
        entries,
        tensors: [matrix.tensor.clone(), own, columns],
    })
}
