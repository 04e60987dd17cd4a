//! The left side of an assignment.
//!
//! Any subscript there but a plain index becomes an equation: `y[ids[n]] += x[n]` adds to `y[v]` the sum of `x[n]` over
//! the `n` at which `v = ids[n]`. So a scatter is an ordinary sum, and threads that split `v` cannot race.

use sparsec_dialects::{Diagnostic, TensorType};

use super::Translator;
use super::subscript::check_subscript_count;
use crate::frontend::ast::{self, Name};
use crate::frontend::implicit_sum;
use crate::frontend::scope::Binding;
use crate::tensor::{Constraint, Expr, IndexVar};

pub struct Place {
    /// One for each dimension of the result.
    pub indices: Vec<IndexVar>,
    /// The other indices on the left.
    scattered: Vec<IndexVar>,
    equations: Vec<Constraint>,
}

impl Place {
    pub fn whole(ty: &TensorType) -> Place {
        Place { indices: ty.shape.iter().map(IndexVar::over).collect(), scattered: Vec::new(), equations: Vec::new() }
    }

    pub fn is_whole(&self) -> bool {
        self.equations.is_empty()
    }

    /// What `value` contributes to the result's element at `indices`.
    pub fn spread(&self, value: Expr) -> Expr {
        value.sum_where(&self.scattered, self.equations.iter().cloned()).substitute(&[])
    }

    /// Whether the result's indices tell each scattered one, so that no place comes twice.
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

impl<'s> Translator<'_, 's> {
    /// Brings the indices `names` of a `let` into reach, with their sizes from `value`. A repeated one makes a diagonal.
    pub fn new_place(&mut self, names: &[Name<'s>], value: &ast::Expr) -> Result<Place, Diagnostic> {
        let mut place = Place { indices: Vec::new(), scattered: Vec::new(), equations: Vec::new() };
        for &name in names {
            place.indices.push(match self.index(name.text) {
                None => self.bind(name, value)?,
                Some((first, _)) => {
                    let twin = IndexVar::new(name.text, first.size.clone());
                    place.equations.push(Constraint::equation((&twin).into(), &first.into()));
                    twin
                }
            });
        }
        Ok(place)
    }

    /// Brings the indices of `subscripts` into reach.
    pub fn place(
        &mut self,
        result: &Binding,
        subscripts: &[ast::Expr<'s>],
        statement: &ast::Statement<'s>,
    ) -> Result<Place, Diagnostic> {
        check_subscript_count(statement.target.text, result, subscripts.len(), statement.target.span)?;
        let mut place = Place::whole(&result.tensor.ty);
        let uses =
            |name: Name| subscripts.iter().filter(|own| own.as_name().is_some_and(|own| own.text == name.text)).count();
        for (subscript, own) in subscripts.iter().zip(&mut place.indices) {
            let Some(name) = subscript.as_name().filter(|name| self.index(name.text).is_none()) else { continue };
            let index = IndexVar::new(name.text, own.size.clone());
            self.indices.push((index.clone(), name.span));
            if uses(name) == 1 { *own = index } else { place.scattered.push(index) }
        }
        for name in implicit_sum::subscript_indices(subscripts, self.scope) {
            if self.index(name.text).is_none() {
                let in_a_gather = subscripts
                    .iter()
                    .find(|own| own.as_name().is_none() && matches!(self.find_size(name.text, own), Ok(Some(_))));
                place.scattered.push(self.bind(name, in_a_gather.unwrap_or(&statement.value))?);
            }
        }
        for (subscript, own) in subscripts.iter().zip(&place.indices) {
            let subscript = self.subscript(subscript, &own.size)?;
            place
                .equations
                .extend((!subscript.is(own)).then(|| Constraint::equation(own.into(), &subscript.to_affine())));
        }
        if statement.operator.text == "=" && !place.is_one_to_one() {
            return Err(Diagnostic::new(statement.operator.span, "several values may go to one place here")
                .help("add them up with `+=`"));
        }
        Ok(place)
    }
}
