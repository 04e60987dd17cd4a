//! Builds reductions that account for absent terms without visiting them.
//!
//! A loop can skip absent terms only if their fill value is the reduction's identity. Any other reduction, such as a
//! maximum over absent zeros, would have to visit every point. So it is rewritten as a reduction over the present
//! terms, and a correction that depends on how many those are:
//!
//! ```text
//! max[j](a[i, j])        max(max[j](a[i, j] where present), where(count < N, 0, -inf))
//! ```
//!
//! Here `count` is the number of entries in row `i`, and `N` is the size of `j`.

use sparsec_dialects::{Dim, Number, NumberKind, Opcode, Predicate, Reduction, Scalar};

use super::{Constraint, Expr, Fill, IndexVar, Operator, Term};

/// Returns the reduction of `term` over `indices`, in a form that visits only the present terms where that is possible.
/// A `prod` whose fill value is neither 0 nor 1 visits every point.
pub fn reduce(reduction: Reduction, indices: &[IndexVar], term: Expr) -> Expr {
    if indices.is_empty() {
        return term;
    }
    let (element, is_a_product) = (term.element(), matches!(reduction, Reduction::Prod | Reduction::All));
    let reduction = match (reduction, element) {
        (Reduction::Min, Scalar::Bool) => Reduction::All,
        (Reduction::Max, Scalar::Bool) => Reduction::Any,
        _ => reduction,
    };
    let identity = reduction.identity(element);
    let fill = match term.fill() {
        Fill::Absent(fill) if fill != identity && (reduction != Reduction::Prod || fill == Number::ZERO) => fill,
        _ => return Expr::reduce(reduction, indices, term),
    };
    let constant = |number| Expr::Literal(number, element);
    let size = |index: &IndexVar| Term::Size(index.size.clone()).into();
    // The fraction of the terms that are present. A quotient is absent where its numerator is, so this is as sparse as
    // the terms.
    let density = Expr::apply(
        Operator::DIV,
        [present_count(indices, &term.pattern(), Scalar::F64), point_count(indices, Scalar::F64)],
    );
    let has_absent_terms =
        Expr::apply(Operator::Compare(Predicate::Less), [density, Expr::Literal(Number::ONE, Scalar::F64)]);
    let of_present = Expr::reduce(reduction, indices, Expr::apply(Operator::Otherwise(identity), [term.clone()]));

    let unless_empty = match reduction {
        Reduction::Sum => {
            let of_absent = reduce_copies(reduction, indices, &term.pattern(), constant(fill));
            return Expr::apply(Operator::ADD, [of_present, of_absent]);
        }
        _ if is_a_product => {
            let is_complete = Expr::apply(
                Operator::Without(Number::ZERO),
                [Expr::apply(Operator::Arith(Opcode::Not), [has_absent_terms])],
            );
            Expr::apply(Operator::WHERE, [is_complete, of_present, constant(fill)])
        }
        // For the others, one absent term has the effect of any number of them.
        _ => {
            let of_absent = Expr::apply(Operator::WHERE, [has_absent_terms, constant(fill), constant(identity)]);
            Expr::apply(Operator::combining(reduction), [of_present, of_absent])
        }
    };
    // If a size turns out to be 0 in a call, the result is the identity.
    let may_be_empty = indices.iter().filter(|index| !matches!(index.size, Dim::Fixed(1..)));
    let is_empty = may_be_empty
        .map(|index| Expr::Within(Constraint { form: size(index), size: Dim::Fixed(1), fails_only_in_padding: false }));
    match is_empty.reduce(|first, second| Expr::apply(Operator::OR, [first, second])) {
        Some(is_empty) => Expr::apply(Operator::WHERE, [is_empty, constant(identity), unless_empty]),
        None => unless_empty,
    }
}

/// The number of points of `indices`, as a number of type `ty`.
pub fn point_count(indices: &[IndexVar], ty: Scalar) -> Expr {
    Expr::product(indices.iter().map(|index| Expr::Coordinate(Term::Size(index.size.clone()).into()).cast(ty)), ty)
}

/// The number of points of `indices` at which `pattern` is present, as a number of type `ty`.
fn present_count(indices: &[IndexVar], pattern: &Expr, ty: Scalar) -> Expr {
    Expr::reduce(Reduction::Sum, indices, pattern.clone().cast(ty)).substitute(&[])
}

/// The reduction of one copy of `value` for each point of `indices` at which `pattern` is absent. `reduction` must not
/// be `prod`.
pub fn reduce_copies(reduction: Reduction, indices: &[IndexVar], pattern: &Expr, value: Expr) -> Expr {
    let element = value.element();
    // An integer sum wraps, so its count may too.
    let ty = if reduction == Reduction::Sum && element.kind() < NumberKind::Float { Scalar::I64 } else { Scalar::F64 };
    let absent = Expr::apply(Operator::SUB, [point_count(indices, ty), present_count(indices, pattern, ty)]);
    // With no absent terms, multiplying their count by an infinite value would give NaN.
    let is_any = Expr::apply(
        Operator::Compare(Predicate::NotEqual),
        [absent.substitute(&[]), Expr::Literal(Number::ZERO.cast(ty), ty)],
    );
    let all =
        if reduction == Reduction::Sum { Expr::apply(Operator::MUL, [value, absent.cast(element)]) } else { value };
    Expr::apply(Operator::WHERE, [is_any, all, Expr::Literal(reduction.identity(element), element)])
}
