//! Rewrites a statement so that a SparseCore's streams do its gathers and its scatter. A table is usually too large for
//! a tile, so it stays in HBM, and the tile sees only the rows that a stream moves.
//!
//! ```text
//! gather     y[n, e] = table[ids[n], e]      y[n, e] = table_rows[n, e]      a stream reads `table` at `ids`
//! scatter    y[ids[n], e] += x[n, e]         y_terms[n, e] = x[n, e]         a stream adds to `y` at `ids`
//! ```
//!
//! A product with a sparse matrix becomes a gather once the matrix's entries are *numbered*, which moves entry `p` to
//! column `p` and lists the original columns in `a_columns`:
//!
//! ```text
//! y[i, e] = a[i, k] * x[k, e]     becomes     y[i, e] = a[i, p] * x[a_columns[p], e]
//! ```

use sparsec_compiler::tensor::transforms::level_space::only_term;
use sparsec_compiler::tensor::{
    Access, Affine, Expr, Fill, Gather, IndexVar, Indexed, Loop, Operator, Program, Statement, Subscript, TensorVar,
    Term,
};
use sparsec_dialects::{Dim, Encoding, GatherMode, Number, Opcode, Reduction, Scalar, TensorType};

use super::mapping::{NumberedMatrix, ScatterAdd, TileMapping};
use super::patterns::{Patterns, SparsePattern};
use super::shapes::{dense_over, fixed_size};

/// A stream whose windows are not known yet, because the mapping's axes have not been chosen.
pub struct StreamDraft {
    pub table: TensorVar,
    pub rows: TensorVar,
    /// The expression for an offset.
    pub offsets: Expr,
    /// The indices over which `offsets` runs.
    pub indices: Vec<IndexVar>,
}

/// Whether a stream can address a table with this many rows. Offsets are `i32`, and the table must not be empty.
fn is_addressable(size: &Dim) -> bool {
    (1..=i32::MAX as u64).contains(&fixed_size(size))
}

/// The row that `gather` reads, as an `i32`. Where an index is out of range and the gather yields a fill value, the row
/// is clamped into the table, since the stream must read some row.
fn offset_expr(gather: &Gather) -> Expr {
    let row = Expr::Coordinate(Term::Gather(gather.clone().into()).into());
    let bound = |row, opcode, bound: u64| {
        Expr::apply(Operator::Arith(opcode), [row, Expr::literal(Number::integer(bound.into()), Scalar::I32)])
    };
    match gather.mode {
        GatherMode::Fill => {
            bound(bound(row.cast(Scalar::I32), Opcode::Min, fixed_size(&gather.size) - 1), Opcode::Max, 0)
        }
        _ => row.cast(Scalar::I32),
    }
}

/// Replaces each gather of rows from a dense table in `expr` by a read of a new tensor, and adds the stream that fills
/// that tensor to `drafts`. `columns` is a numbered matrix's list of columns, which are known to be in range.
pub fn extract_gathers(expr: &Expr, columns: Option<&TensorVar>, drafts: &mut Vec<StreamDraft>) -> Expr {
    let Expr::Read(access) = expr else { return expr.map_children(|child| extract_gathers(child, columns, drafts)) };
    let gather = match access.subscripts.first() {
        Some(Subscript::Gather(gather)) => gather,
        Some(Subscript::Affine(Affine { terms, offset: 0 })) if let [(1, Term::Gather(gather))] = &terms[..] => gather,
        _ => return expr.clone(),
    };
    let indices = gather.access.indices();
    let plain =
        |subscript: &Subscript| if let Subscript::Index(index) = subscript { Some(index.clone()) } else { None };
    let row_indices: Vec<IndexVar> =
        indices.iter().cloned().chain(access.subscripts[1..].iter().map_while(plain)).collect();
    let (ty, distinct) = (
        &access.tensor.ty,
        (0..row_indices.len()).filter(|&position| !row_indices[..position].contains(&row_indices[position])).count(),
    );
    if !access.is_dense()
        || !is_addressable(&gather.size)
        || gather.size != ty.shape[0]
        || distinct + 1 != indices.len() + ty.rank()
        || distinct > sparsec_dialects::MAX_RANK
    {
        return expr.clone();
    }
    let rows = dense_over(&format!("{}_rows", access.tensor.name), ty.element, &row_indices);
    let read = Expr::Read(Access::new(&rows, &row_indices));
    drafts.push(StreamDraft {
        table: access.tensor.clone(),
        rows,
        offsets: if columns == Some(&gather.access.tensor) {
            Expr::Read(gather.access.clone())
        } else {
            offset_expr(gather)
        },
        indices,
    });
    access.constraint(0).map_or(read.clone(), |in_range| only_term(read, &[], vec![in_range], expr.fill()))
}

/// Matches `statement` as adding rows to a table at gathered offsets. Returns a statement that computes those rows, the
/// stream that adds them, and the tensor that the table starts as (`None` for zeros).
pub fn as_scatter(statement: &Statement) -> Option<(Statement, StreamDraft, Option<TensorVar>)> {
    let (initial, sum, is_negated) = match &statement.body {
        Expr::Apply(sign @ (Operator::ADD | Operator::SUB), terms) if let Expr::Read(initial) = &terms[0] => {
            let matches_result = initial.is_dense() && initial.subscripts == statement.target().subscripts;
            (Some(matches_result.then(|| initial.tensor.clone())?), &terms[1], *sign == Operator::SUB)
        }
        Expr::Apply(Operator::NEG, operands) => (None, &operands[0], true),
        sum => (None, sum, false),
    };
    let (Expr::Reduce(Reduction::Sum, loops, product), (row, inner_indices)) = (sum, statement.indices.split_first()?)
    else {
        return None;
    };
    // The front end writes a scatter as a sum of `(row == ids[n]) * term`.
    let Expr::Apply(Operator::MUL, factors) = &**product else { return None };
    let [Expr::Apply(Operator::Cast(_), test), term] = &factors[..] else { return None };
    let [Expr::Within(equation)] = &test[..] else { return None };
    let [(1, Term::Index(equated)), (-1, Term::Gather(gather))] = &equation.form.terms[..] else { return None };
    let (indices, summed) = (gather.access.indices(), Loop::indices(loops));
    let is_a_scatter = equation.is_equation()
        && equation.form.offset == 0
        && equated == row
        && gather.size == row.size
        && !term.uses(row);
    let suits_stream =
        gather.mode != GatherMode::Fill && is_addressable(&gather.size) && gather.access.is_bound(&summed);
    if !(is_a_scatter
        && suits_stream
        && statement.result.ty.encoding.is_dense()
        && term.is_full()
        && indices.len() + inner_indices.len() <= sparsec_dialects::MAX_RANK)
    {
        return None;
    }
    let others: Vec<IndexVar> = summed.into_iter().filter(|index| !indices.contains(index)).collect();
    let (term, row_indices) =
        (Expr::reduce(Reduction::Sum, &others, term.clone()), [&indices[..], inner_indices].concat());
    let rows = dense_over(&format!("{}_terms", statement.result.name), term.element(), &row_indices);
    let body = if is_negated { Expr::apply(Operator::NEG, [term]) } else { term };
    let draft =
        StreamDraft { table: statement.result.clone(), rows: rows.clone(), offsets: offset_expr(gather), indices };
    Some((Statement::new(rows, row_indices, body, statement.location), draft, initial))
}

/// If `mapping`, for this step of the program, has a scatter: the statement that first sets its result to zeros, or to
/// a copy of the tensor that is added to. Returns `None` if there is no scatter, or if that tensor can be updated in
/// place because nothing else needs it.
pub fn scatter_initializer(
    mapping: &TileMapping,
    program: &Program,
    step_index: usize,
    inout_params: &[usize],
) -> Option<Statement> {
    let (ScatterAdd { stream: scatter, initial }, ty) = (mapping.scatter.as_ref()?, &mapping.result.ty);
    let is_needed = |initial: &TensorVar| {
        let mut later = program.steps[step_index + 1..].iter().flat_map(|step| step.inputs());
        let streams = || mapping.gathers.iter().chain([scatter]);
        let mut windows = (mapping.main.inputs.iter().chain(mapping.finish_inputs()))
            .chain(streams().flat_map(|stream| &stream.offsets.inputs));
        program
            .params
            .iter()
            .position(|param| param == initial)
            .is_some_and(|position| !inout_params.contains(&position))
            || program.results.contains(initial)
            || later.any(|input| input.0 == initial)
            || windows.any(|window| window.tensor == *initial)
            || streams().any(|stream| stream.table == *initial)
    };
    let indices = Vec::from_iter(ty.shape.iter().map(IndexVar::for_dimension));
    let body = match initial {
        Some(initial) => is_needed(initial).then(|| Expr::Read(Access::new(initial, &indices)).cast(ty.element))?,
        None => Expr::literal(Number::ZERO, ty.element).into_full(),
    };
    Some(Statement::new(mapping.result.clone(), indices, body, mapping.location))
}

/// A statement whose sum over the columns of a sparse matrix has become a sum over the matrix's numbered entries.
pub struct NumberedStatement {
    pub statement: Statement,
    pub rows: IndexVar,
    pub entries: IndexVar,
    pub matrix: NumberedMatrix,
}

/// Rewrites `statement` to sum over a sparse matrix's numbered entries, and adds the renumbered matrix to `patterns`.
/// Returns `None` unless the statement has one sum, over the matrix's columns, and these only select rows of dense
/// tensors.
pub fn number_entries(statement: &Statement, patterns: &mut Patterns) -> Option<NumberedStatement> {
    let sums = statement.body.distinct(|node| matches!(node, Expr::Reduce(Reduction::Sum, ..)).then_some(node));
    let ([sum @ Expr::Reduce(_, loops, term)], true) = (&sums[..], statement.result.ty.encoding.is_dense()) else {
        return None;
    };
    let [Loop { index: column, .. }] = &loops[..] else { return None };
    let (sparse, dense): (Vec<&Access>, Vec<&Access>) =
        term.accesses().into_iter().filter(|access| access.uses(column)).partition(|access| !access.is_dense());
    let [matrix] = sparse[..] else { return None };
    let [Subscript::Index(rows), Subscript::Index(last)] = &matrix.subscripts[..] else { return None };
    let picks_rows = |access: &&Access| access.has_distinct_indices() && access.subscripts[0].is(column);
    let uses_column_value =
        term.any(&mut |node| matches!(node, Expr::Coordinate(_) | Expr::Within(_)) && node.uses(column));
    let (pattern, ty) = (&patterns[&matrix.tensor], &matrix.tensor.ty);
    if last != column
        || !statement.indices.contains(rows)
        || uses_column_value
        || dense.is_empty()
        || !dense.iter().all(picks_rows)
        || term.fill() != Fill::ZERO
        || !term.has_pattern_of(matrix)
        || !is_addressable(&column.size)
        || pattern.block_entries > 1
    {
        return None;
    }
    let entries = IndexVar::new("entry", Dim::Fixed(pattern.blocks()));
    let mut encoding = Encoding::built_in("csr", 2).ok()?;
    encoding.fill = ty.encoding.fill;
    let renumbered = TensorVar::new(
        &matrix.tensor.name,
        TensorType { element: ty.element, shape: vec![rows.size.clone(), entries.size.clone()], encoding },
    );
    let columns = dense_over(&format!("{}_columns", matrix.tensor.name), Scalar::I32, std::slice::from_ref(&entries));
    let gather = Gather {
        access: Access::new(&columns, std::slice::from_ref(&entries)),
        size: column.size.clone(),
        mode: GatherMode::Checked,
    };
    let term = term
        .replace(&Expr::Read(matrix.clone()), &Expr::Read(Access::new(&renumbered, &[rows.clone(), entries.clone()])));
    let term = term.substitute(&[(column.clone(), Subscript::Gather(gather.into()))]);
    let body = statement.body.replace(sum, &Expr::reduce(Reduction::Sum, std::slice::from_ref(&entries), term));
    let mut entry_rows = pattern.coordinates[0].clone();
    entry_rows.sort_unstable();
    patterns
        .insert(renumbered.clone(), SparsePattern::new(vec![entry_rows, (0..fixed_size(&entries.size)).collect()], 1));
    Some(NumberedStatement {
        statement: statement.with_body(body),
        rows: rows.clone(),
        entries,
        matrix: NumberedMatrix { original: matrix.tensor.clone(), renumbered, columns },
    })
}
