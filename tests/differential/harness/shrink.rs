//! Shrinks a failing case, by trying one small simplification after another and keeping those after which it still
//! fails.

use crate::model::{Case, Dimension, Element, ElementKind, Expr, Format, Id, Notation, Role, Subscript, indices_in};
use crate::reference::{self, Expected, with_sums};

/// The most candidates that are compiled for one failure. It bounds the time that shrinking takes.
const MAX_TRIALS: usize = 1500;

type Edit = Box<dyn Fn(&mut Case)>;

/// Keeps each simplification after which the case is still valid and still `fails`.
pub fn shrink(mut case: Case, fails: &mut dyn FnMut(&Case, &Expected) -> bool) -> Case {
    let mut trials = 0;
    loop {
        let before = trials;
        let mut has_shrunk = false;
        for edits in [statement_edits, size_edits, tensor_edits, entry_edits] {
            // After a successful edit the list is rebuilt, but the search goes on from the same position: the edits
            // that have just failed are unlikely to work on the smaller case.
            let mut next = 0;
            let mut list = edits(&case);
            while next < list.len() && trials < MAX_TRIALS {
                let mut candidate = case.clone();
                list[next](&mut candidate);
                // A hypersparse case may lose statements, but not change them or its formats. That might leave a loop
                // over all of a huge dimension.
                let is_safe = !candidate.is_hypersparse || has_same_kernel(&candidate, &case);
                let is_new = is_safe && format!("{candidate:?}") != format!("{case:?}");
                let expected =
                    is_new.then(|| candidate.source().and_then(|_| reference::expected(&candidate))).flatten();
                trials += usize::from(expected.is_some());
                if expected.is_some_and(|expected| fails(&candidate, &expected)) {
                    (list, case, has_shrunk) = (edits(&candidate), candidate, true);
                } else {
                    next += 1;
                }
            }
        }
        if !has_shrunk || trials == before {
            return case;
        }
    }
}

fn has_same_kernel(candidate: &Case, original: &Case) -> bool {
    candidate.statements.iter().all(|statement| original.statements.contains(statement))
        && candidate.tensors.iter().zip(&original.tensors).all(|(left, right)| left.format == right.format)
}

fn edit(change: impl Fn(&mut Case) + 'static) -> Edit {
    Box::new(change)
}

fn statement_edits(case: &Case) -> Vec<Edit> {
    let mut edits = vec![edit(|case| case.is_hypersparse = false)];
    for (index, statement) in case.statements.iter().enumerate().rev() {
        edits.push(edit(move |case| drop(case.statements.remove(index))));
        edits.push(edit(move |case| case.statements[index].scan = None));
        if let Some(&innermost) = statement.within.last() {
            edits.push(edit(move |case| {
                case.statements.iter_mut().for_each(|it| it.within.retain(|&id| id != innermost))
            }));
        }
        if matches!(statement.value, Expr::Call(..)) || statement.slice.is_some() {
            continue;
        }
        edits.push(edit(move |case| case.statements[index].notation = Notation::Indices));
        if statement.covers_its_target() {
            edits.push(edit(move |case| case.statements[index].update = None));
        }
        let summed = &statement.value.free_indices() - &indices_in(&statement.place);
        let explicit = with_sums(&statement.value, &summed).filter(|_| !summed.is_empty());
        // Removing a reduction but not the uses of its indices would only make the sum implicit. The next edit would
        // make it explicit again, and shrinking would never end.
        let smaller = simplifications(&statement.value)
            .into_iter()
            .filter(|value| value.free_indices().is_subset(&statement.value.free_indices()));
        for value in smaller.chain(explicit) {
            edits.push(edit(move |case| case.statements[index].value = value.clone()));
        }
    }
    edits
}

/// Returns each expression that results from replacing one node of `expr` by one of its operands or by 1.
fn simplifications(expr: &Expr) -> Vec<Expr> {
    let mut found = expr.operands().to_vec();
    if !matches!(expr, Expr::Literal(_)) {
        found.push(Expr::Literal(1.0));
    }
    for (index, operand) in expr.operands().iter().enumerate() {
        found.extend(simplifications(operand).into_iter().map(|replacement| {
            let mut whole = expr.clone();
            match &mut whole {
                Expr::Apply(_, operands) => operands[index] = replacement,
                Expr::Reduce(_, _, body) => **body = replacement,
                _ => unreachable!("it has operands"),
            }
            whole
        }));
    }
    found
}

fn size_edits(case: &Case) -> Vec<Edit> {
    let mut edits = Vec::new();
    for dimension in case.dimensions_of(&case.signature()) {
        let size = case.size(dimension);
        for smaller in [1, size / 2, size.saturating_sub(1)].into_iter().filter(|smaller| (1..size).contains(smaller)) {
            edits.push(edit(move |case| resize(case, dimension, smaller)));
        }
    }
    edits
}

fn resize(case: &mut Case, dimension: Id, smaller: usize) {
    if let Dimension::Named(size) | Dimension::Literal(size) = &mut case.dimensions[dimension] {
        *size = smaller;
    }
    for tensor in 0..case.tensors.len() {
        let shape = case.shape(tensor);
        case.tensors[tensor].entries.retain(|entry| entry.at.iter().zip(&shape).all(|(at, size)| at < size));
    }
    for statement in &case.statements {
        let reads = statement.value.parts().into_iter().filter_map(|part| match part {
            Expr::Read(tensor, subscripts) => Some((*tensor, subscripts)),
            _ => None,
        });
        for (tensor, subscripts) in reads.chain([(statement.target, &statement.place)]) {
            for (axis, subscript) in subscripts.iter().enumerate() {
                if let Subscript::Gather { ids, .. } = subscript
                    && case.tensors[tensor].dimensions[axis] == dimension
                {
                    case.tensors[*ids].entries.iter_mut().for_each(|entry| entry.re %= smaller as f64);
                }
            }
        }
    }
}

fn tensor_edits(case: &Case) -> Vec<Edit> {
    let mut edits = Vec::new();
    for tensor in case.signature() {
        let declared = &case.tensors[tensor];
        let (rank, format) = (declared.dimensions.len(), &declared.format);
        let mut formats = vec![Format::dense(rank)];
        if !format.is_dense() {
            let mut unadorned = format.clone();
            unadorned.levels.iter_mut().for_each(|level| level.properties.retain(|&property| property == "nonunique"));
            formats.extend([
                Format {
                    fill_value: format.fill_value,
                    ..Format::built_in(if rank == 1 { "csf" } else { "csr" }, [0, 0], rank)
                },
                Format { fill_value: 0.0, ..format.clone() },
                Format { position_bits: None, coordinate_bits: None, ..unadorned },
            ]);
        }
        edits.extend(formats.into_iter().map(|format| edit(move |case| case.tensors[tensor].format = format.clone())));
        let usual = match declared.element.kind() {
            ElementKind::Float | ElementKind::Complex => Element::F64,
            _ => Element::I32,
        };
        if declared.format.fill_value.is_finite() || usual == Element::F64 {
            edits.push(edit(move |case| case.tensors[tensor].element = usual));
        }
        if declared.role == Role::Inout {
            edits.push(edit(move |case| case.tensors[tensor].role = Role::Result));
        }
    }
    for tensor in case.with_roles(&[Role::Inline]) {
        edits.push(edit(move |case| case.tensors[tensor].role = Role::Let));
    }
    // What a `let` computes is easier to see in a result.
    for tensor in case.with_roles(&[Role::Let]) {
        edits.push(edit(move |case| {
            case.tensors[tensor].role = Role::Result;
            case.statements
                .truncate(case.statements.iter().take_while(|statement| statement.target != tensor).count() + 1);
        }));
    }
    edits
}

fn entry_edits(case: &Case) -> Vec<Edit> {
    let mut edits = Vec::new();
    for tensor in case.inputs() {
        let count = case.tensors[tensor].entries.len();
        let lengths = std::iter::successors(Some(count), |length| Some(length / 2)).take_while(|&length| length > 0);
        for length in lengths.take(5) {
            for start in (0..count).step_by(length) {
                edits
                    .push(edit(move |case| drop(case.tensors[tensor].entries.drain(start..count.min(start + length)))));
            }
        }
        edits.push(edit(move |case| {
            case.tensors[tensor].entries.iter_mut().for_each(|entry| (entry.re, entry.im) = (1.0, 0.0))
        }));
    }
    edits
}
