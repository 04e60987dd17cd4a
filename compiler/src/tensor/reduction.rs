//! Reductions that count absent terms without visiting them.
//!
//! A reduction skips absent terms only where they are its identity. Any other, such as a maximum over absent zeros, is
//! rewritten as one over the present terms, and a correction that depends on how many those are.

use sparsec_dialects::{Dim, Number, NumberKind, Opcode, Predicate, Reduction, Scalar};

use super::{Constraint, Expr, Fill, IndexVar, Operator, Term};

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
    let count = |ty: Scalar| Expr::reduce(Reduction::Sum, indices, term.pattern().cast(ty)).substitute(&[]);
    let size = |index: &IndexVar| Term::Size(index.size.clone()).into();
    let range = |ty: Scalar| Expr::product(indices.iter().map(|index| Expr::Coordinate(size(index)).cast(ty)), ty);
    // A quotient is absent where its numerator is, so this is as sparse as the terms.
    let share = Expr::apply(Operator::DIV, [count(Scalar::F64), range(Scalar::F64)]);
    let is_short = Expr::apply(Operator::Compare(Predicate::Less), [share, Expr::Literal(Number::ONE, Scalar::F64)]);
    let of_present = Expr::reduce(reduction, indices, Expr::apply(Operator::Otherwise(identity), [term.clone()]));

    let unless_empty = match reduction {
        Reduction::Sum => {
            let ty = if element.kind() >= NumberKind::Float { Scalar::F64 } else { Scalar::I64 };
            let absent = Expr::apply(Operator::SUB, [range(ty), count(ty)]).cast(element);
            // Zero times an infinite fill would be NaN.
            let is_any =
                Expr::apply(Operator::Compare(Predicate::NotEqual), [absent.substitute(&[]), constant(Number::ZERO)]);
            let of_absent = Expr::apply(
                Operator::WHERE,
                [is_any, Expr::apply(Operator::MUL, [constant(fill), absent]), constant(identity)],
            );
            return Expr::apply(Operator::ADD, [of_present, of_absent]);
        }
        _ if is_a_product => {
            let is_complete =
                Expr::apply(Operator::Without(Number::ZERO), [Expr::apply(Operator::Arith(Opcode::Not), [is_short])]);
            Expr::apply(Operator::WHERE, [is_complete, of_present, constant(fill)])
        }
        _ => {
            let of_absent = Expr::apply(Operator::WHERE, [is_short, constant(fill), constant(identity)]);
            Expr::apply(Operator::combining(reduction), [of_present, of_absent])
        }
    };
    let may_be_empty = indices.iter().filter(|index| !matches!(index.size, Dim::Fixed(1..)));
    let is_empty =
        may_be_empty.map(|index| Expr::Within(Constraint { form: size(index), size: Dim::Fixed(1), pads: false }));
    match is_empty.reduce(|first, second| Expr::apply(Operator::OR, [first, second])) {
        Some(is_empty) => Expr::apply(Operator::WHERE, [is_empty, constant(identity), unless_empty]),
        None => unless_empty,
    }
}
