//! Translates the subscripts on the left side of a statement.
//!
//! A statement in the `tensor` dialect has only distinct, plain indices on its left. So any other subscript becomes an
//! equation on the right:
//!
//! ```text
//! y[ids[n]] += x[n]        y'[v] = y[v] + sum[n]((v == ids[n]) * x[n])
//! ```
//!
//! A scatter is then an ordinary sum, and threads that divide the range of `v` cannot race.

use sparsec_dialects::{Diagnostic, Reduction, Span, TensorType};

use super::StatementTranslator;
use super::subscript::check_subscript_count;
use crate::frontend::ast::{ExprSyntax, Lexeme, StatementSyntax};
use crate::frontend::implicit_sum;
use crate::frontend::scope::TensorBinding;
use crate::tensor::{Constraint, Expr, IndexVar, Operator, Subscript, reduce};

pub struct LeftSide {
    /// An index for each dimension of the result, such as the `v` of `v == ids[n]`.
    pub indices: Vec<IndexVar>,
    /// The indices that appear on the left but are not the result's, such as the `n` of `y[ids[n]]`. They are summed
    /// over.
    scattered: Vec<IndexVar>,
    /// The equations that tie the result's indices to the subscripts as written.
    equations: Vec<Constraint>,
}

impl LeftSide {
    /// Returns the left side of an assignment with no subscripts.
    pub fn whole(ty: &TensorType) -> LeftSide {
        LeftSide {
            indices: ty.shape.iter().map(IndexVar::for_dimension).collect(),
            scattered: Vec::new(),
            equations: Vec::new(),
        }
    }

    /// Whether the subscripts are just distinct indices, so that every element is assigned exactly once.
    pub fn is_whole(&self) -> bool {
        self.equations.is_empty()
    }

    /// Returns what the statement contributes to the result's element at `indices`: the sum of `value` over the
    /// scattered indices that meet the equations.
    pub fn scatter(&self, value: Expr) -> Expr {
        value.sum_where(&self.scattered, self.equations.iter().cloned()).substitute(&[])
    }

    /// Like [`LeftSide::scatter`], for the least or the greatest of the values.
    pub fn scatter_with(&self, extremum: Reduction, value: Expr) -> Expr {
        let tests = self.equations.iter().cloned().map(Expr::Within);
        let Some(is_selected) = tests.reduce(|first, second| Expr::apply(Operator::AND, [first, second])) else {
            return value;
        };
        let identity = Expr::Literal(extremum.identity(value.element()), value.element());
        reduce(extremum, &self.scattered, Expr::apply(Operator::WHERE, [is_selected, value, identity])).substitute(&[])
    }

    /// Whether the result's indices determine every scattered index, so that no element gets two values.
    fn is_one_to_one(&self) -> bool {
        let mut known = self.indices.clone();
        while let Some(next) = self.scattered.iter().find(|index| {
            !known.contains(index) && self.equations.iter().any(|equation| equation.determines(index, &known))
        }) {
            known.push(next.clone());
        }
        known.len() == self.indices.len() + self.scattered.len()
    }
}

impl<'s> StatementTranslator<'_, 's> {
    /// Returns the left side of a `let`, and brings its indices `names` into scope with their sizes from `value`. A
    /// repeated index, as in `let d[i, i]`, assigns the diagonal.
    pub fn let_left_side(&mut self, names: &[Lexeme<'s>], value: &ExprSyntax) -> Result<LeftSide, Diagnostic> {
        let mut left_side = LeftSide { indices: Vec::new(), scattered: Vec::new(), equations: Vec::new() };
        for &name in names {
            left_side.indices.push(match self.index(name.text) {
                None => self.bind(name, value)?,
                Some((first, _)) => {
                    let repeat = IndexVar::new(name.text, first.size.clone());
                    left_side.equations.push(Constraint::equation((&repeat).into(), &first.into()));
                    repeat
                }
            });
        }
        Ok(left_side)
    }

    /// Returns the left side of an assignment to a slice of a tensor of type `ty`, and the axes of the slice.
    pub fn sliced_left_side(
        &mut self,
        ty: &TensorType,
        subscripts: &[ExprSyntax<'s>],
        at: Span,
    ) -> Result<(LeftSide, Vec<IndexVar>), Diagnostic> {
        if subscripts.len() > ty.rank() {
            return Err(Diagnostic::new(
                at,
                format!("this has {} dimensions, but {} subscripts", ty.rank(), subscripts.len()),
            ));
        }
        let (mut left_side, mut axes) = (LeftSide::whole(ty), Vec::new());
        let selected = self.select(&left_side.indices, subscripts)?;
        for (index, (axis, subscript)) in left_side.indices.iter_mut().zip(selected) {
            axes.extend(axis.clone());
            match subscript {
                Subscript::Index(whole) => *index = whole,
                _ => {
                    left_side.equations.push(Constraint::equation((&*index).into(), &subscript.to_affine()));
                    left_side.scattered.extend(axis);
                }
            }
        }
        Ok((left_side, axes))
    }

    /// Returns the left side of an assignment to `result`, and brings the indices in `subscripts` into scope.
    pub fn assignment_left_side(
        &mut self,
        result: &TensorBinding,
        subscripts: &[ExprSyntax<'s>],
        statement: &StatementSyntax<'s>,
    ) -> Result<LeftSide, Diagnostic> {
        check_subscript_count(statement.target.text, result, subscripts.len(), statement.target.span)?;
        let mut left_side = LeftSide::whole(&result.tensor.ty);
        let count_uses = |name: Lexeme| {
            subscripts
                .iter()
                .filter(|subscript| subscript.as_name().is_some_and(|other| other.text == name.text))
                .count()
        };
        for (subscript, result_index) in subscripts.iter().zip(&mut left_side.indices) {
            let Some(name) = subscript.as_name().filter(|name| self.index(name.text).is_none()) else { continue };
            let index = IndexVar::new(name.text, result_index.size.clone());
            self.indices.push((index.clone(), name.span));
            if count_uses(name) == 1 { *result_index = index } else { left_side.scattered.push(index) }
        }
        for name in implicit_sum::subscript_indices(subscripts, self.scope) {
            if self.index(name.text).is_none() {
                let in_a_gather = subscripts.iter().find(|subscript| {
                    subscript.as_name().is_none() && matches!(self.find_size(name.text, subscript), Ok(Some(_)))
                });
                left_side.scattered.push(self.bind(name, in_a_gather.unwrap_or(&statement.value))?);
            }
        }
        for (subscript, result_index) in subscripts.iter().zip(&left_side.indices) {
            let subscript = self.subscript(subscript, &result_index.size)?;
            left_side.equations.extend(
                (!subscript.is(result_index))
                    .then(|| Constraint::equation(result_index.into(), &subscript.to_affine())),
            );
        }
        if statement.operator.text == "=" && !left_side.is_one_to_one() {
            return Err(Diagnostic::new(statement.operator.span, "several values may go to one place here")
                .help("add them up with `+=`"));
        }
        Ok(left_side)
    }
}
