//! Makes a failing case small.

use crate::model::{Case, Dimension, Element, Expr, Format, Id, Kind, Notation, Role, Subscript, indices_in};
use crate::reference::{self, Expected, with_sums};

/// Bounds the time that one failure takes.
const MOST_TRIALS: usize = 1500;

type Edit = Box<dyn Fn(&mut Case)>;

/// Keeps each simplification after which the case is still valid and still `fails`.
pub fn shrink(mut case: Case, fails: &mut dyn FnMut(&Case, &Expected) -> bool) -> Case {
    let mut trials = 0;
    loop {
        let before = trials;
        let mut has_shrunk = false;
        for edits in [statements, sizes, tensors, entries] {
            // After a success the list is new, but what came before in it is unlikely to work now.
            let mut next = 0;
            let mut list = edits(&case);
            while next < list.len() && trials < MOST_TRIALS {
                let mut candidate = case.clone();
                list[next](&mut candidate);
                // Any other change might leave a loop over all of a huge dimension.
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

fn has_same_kernel(one: &Case, other: &Case) -> bool {
    one.statements.iter().all(|statement| other.statements.contains(statement))
        && one.tensors.iter().zip(&other.tensors).all(|(one, other)| one.format == other.format)
}

fn edit(change: impl Fn(&mut Case) + 'static) -> Edit {
    Box::new(change)
}

fn statements(case: &Case) -> Vec<Edit> {
    let mut edits = vec![edit(|case| case.is_hypersparse = false)];
    for (number, statement) in case.statements.iter().enumerate().rev() {
        edits.push(edit(move |case| drop(case.statements.remove(number))));
        edits.push(edit(move |case| case.statements[number].notation = Notation::Indices));
        if statement.covers_its_target() {
            edits.push(edit(move |case| case.statements[number].update = None));
        }
        let summed = &statement.value.free_indices() - &indices_in(&statement.place);
        let explicit = with_sums(&statement.value, &summed).filter(|_| !summed.is_empty());
        // A reduction must go with its indices, or they would be summed implicitly and the case could go round.
        let smaller = simpler(&statement.value)
            .into_iter()
            .filter(|value| value.free_indices().is_subset(&statement.value.free_indices()));
        for value in smaller.chain(explicit) {
            edits.push(edit(move |case| case.statements[number].value = value.clone()));
        }
    }
    edits
}

/// The expressions that differ from `expr` in one part, which is simpler.
fn simpler(expr: &Expr) -> Vec<Expr> {
    let mut found = expr.operands().to_vec();
    if !matches!(expr, Expr::Literal(_)) {
        found.push(Expr::Literal(1.0));
    }
    for (number, operand) in expr.operands().iter().enumerate() {
        found.extend(simpler(operand).into_iter().map(|replacement| {
            let mut whole = expr.clone();
            match &mut whole {
                Expr::Apply(_, operands) => operands[number] = replacement,
                Expr::Reduce(_, _, body) => **body = replacement,
                _ => unreachable!("it has operands"),
            }
            whole
        }));
    }
    found
}

fn sizes(case: &Case) -> Vec<Edit> {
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

fn tensors(case: &Case) -> Vec<Edit> {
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
                    implicit: format.implicit,
                    ..Format::built_in(if rank == 1 { "csf" } else { "csr" }, [0, 0], rank)
                },
                Format { implicit: 0.0, ..format.clone() },
                Format { position_bits: None, coordinate_bits: None, ..unadorned },
            ]);
        }
        edits.extend(formats.into_iter().map(|format| edit(move |case| case.tensors[tensor].format = format.clone())));
        let usual = match declared.element.kind() {
            Kind::Float | Kind::Complex => Element::F64,
            _ => Element::I32,
        };
        if declared.format.implicit.is_finite() || usual == Element::F64 {
            edits.push(edit(move |case| case.tensors[tensor].element = usual));
        }
        if declared.role == Role::Inout {
            edits.push(edit(move |case| case.tensors[tensor].role = Role::Result));
        }
    }
    // What a `let` computes is easier to see in a result.
    for tensor in case.with_roles(&[Role::Let]) {
        edits.push(edit(move |case| {
            case.tensors[tensor].role = Role::Result;
            case.statements.truncate(case.statements.iter().take_while(|own| own.target != tensor).count() + 1);
        }));
    }
    edits
}

fn entries(case: &Case) -> Vec<Edit> {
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
