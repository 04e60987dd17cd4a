//! Translates gathers, which use the elements of an integer tensor as subscripts: `table[ids[n]]` and
//! `take(table, ids)`.
//!
//! The integers come from the user, so a separate step checks their range before anything uses them. They must be in a
//! dense tensor for that, so computed ones are first stored in a temporary:
//!
//! ```text
//! y = take(table, ids + 1)        let indices[n] = ids[n] + 1
//!                                 check that indices[n] is in range
//!                                 y[n] = table[indices[n]]
//! ```

use sparsec_dialects::{Diagnostic, Dim, GatherMode, Number, NumberKind, Scalar, Span, TensorType};

use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, indices_to_store};
use crate::frontend::ast::{ExprKind, ExprSyntax, Lexeme};
use crate::frontend::scope::{TensorBinding, TensorRole};
use crate::frontend::sizes::describe_place;
use crate::frontend::typing;
use crate::tensor::{
    Access, Affine, Check, Constraint, Expr, Gather, IndexVar, Operator, Statement, Step, Subscript, TensorVar, Term,
};

/// The read of a dense tensor that gives a gather its integers.
struct GatherSource {
    access: Access,
    /// The axes of the array of integers, in a `take`. A single subscripted element has none.
    axes: Vec<IndexVar>,
    /// Whether the tensor is a temporary that the user never named. An error then quotes the expression.
    is_unnamed: bool,
}

impl<'s> StatementTranslator<'_, 's> {
    /// Translates `ids`, an element of an integer tensor, to a subscript for a dimension of this `size`.
    pub fn gather(&mut self, ids: &ExprSyntax<'s>, size: &Dim) -> Result<Subscript, Diagnostic> {
        let integers = self.integers(ids)?;
        Ok(self.coordinate(&integers, size, GatherMode::Checked, ids.span))
    }

    /// Translates `take(table, ids)`, which picks rows along the first axis of `table`.
    pub fn take(&mut self, table: &ExprSyntax<'s>, ids: &ExprSyntax<'s>, mode: GatherMode, span: Span) -> ArrayResult {
        let (table_element, table) = (typing::unwidened_type(table, self.scope), self.translate(table, &[])?);
        let Some(size) = table.axes.first().map(|rows| rows.size.clone()) else {
            return Err(Diagnostic::new(table.span, "`take` needs an array to take rows from, not a scalar"));
        };
        let integers = self.integers(ids)?;
        let subscript = self.coordinate(&integers, &size, mode, ids.span);
        let in_range = Constraint { form: subscript.to_affine(), size, fails_only_in_padding: false };
        let (element, mut taken) = (self.element(), table.take(integers.axes, subscript, span)?);
        let only_within = |row, constraint, otherwise| {
            Expr::apply(Operator::WHERE, [Expr::Within(constraint), row, Expr::literal(otherwise, element)])
        };
        if mode == GatherMode::Fill {
            taken = taken.map(span, |row| only_within(row, in_range, out_of_range_value(table_element)).into_full());
        }
        // Where `ids` is itself read out of range, there is no integer, and the row is zero.
        let ids_in_range = integers.access.constraints();
        Ok(taken.map(span, |row| ids_in_range.fold(row, |row, constraint| only_within(row, constraint, Number::ZERO))))
    }

    /// Translates `ids`, an array of integers, to its axes and the subscript that it gives in a dimension of `size`.
    pub fn coordinates(&mut self, ids: &ExprSyntax<'s>, size: &Dim) -> Result<(Vec<IndexVar>, Subscript), Diagnostic> {
        let integers = self.integers(ids)?;
        let subscript = self.coordinate(&integers, size, GatherMode::Checked, ids.span);
        Ok((integers.axes, subscript))
    }

    /// Translates `ids` to a read of a dense tensor of integers.
    fn integers(&mut self, ids: &ExprSyntax<'s>) -> Result<GatherSource, Diagnostic> {
        match &ids.kind {
            ExprKind::Subscripted(name, subscripts) => {
                let binding = self.lookup_subscripted(*name, subscripts.len(), ids.span)?;
                let tensor = self.named_integers(*name, &binding, ids.span)?.access.tensor;
                let subscripts = self.subscripts(subscripts, binding.shape())?;
                Ok(GatherSource { access: Access { tensor, subscripts }, axes: Vec::new(), is_unnamed: false })
            }
            ExprKind::Name(text) if self.scope.element_of(text).is_some() => {
                let name = Lexeme { text, span: ids.span };
                let binding = self.scope.tensor(name)?;
                self.named_integers(name, &binding, ids.span)
            }
            _ => self.translate_in_operand_type(ids).and_then(|array| self.store_densely(array, None, ids.span)),
        }
    }

    /// Returns a read of the whole tensor `name` as integers. A sparse temporary is copied to a dense one, but a tensor
    /// that the user declared sparse is an error.
    fn named_integers(
        &mut self,
        name: Lexeme,
        binding: &TensorBinding,
        span: Span,
    ) -> Result<GatherSource, Diagnostic> {
        let integers = self.store_densely(ArrayExpr::whole(binding, span), Some(name.text), span)?;
        if binding.role == TensorRole::Temporary || binding.tensor.ty.encoding.is_dense() {
            return Ok(integers);
        }
        Err(Diagnostic::new(name.span, format!("`{}` is sparse, but indices must come from a dense tensor", name.text))
            .label(binding.declared_at, "declared here"))
    }

    /// Returns a read of `array` from a dense tensor without blocks. Unless `array` is already such a read, this adds a
    /// step that stores it. Fails if its elements are not integers.
    fn store_densely(&mut self, array: ArrayExpr, name: Option<&str>, span: Span) -> Result<GatherSource, Diagnostic> {
        let ArrayExpr { axes, element: value, .. } = array;
        let element = value.element();
        if element.kind() != NumberKind::Integer {
            let what = name.map_or("this gives".into(), |name| format!("`{name}` holds"));
            return Err(Diagnostic::new(span, format!("{what} {element} values, which cannot be indices"))
                .help("declare it as `i32` or `i64`"));
        }
        if let Expr::Read(access) = &value
            && access.is_full()
            && access.tensor.ty.encoding.is_plain()
        {
            return Ok(GatherSource { access: access.clone(), axes, is_unnamed: false });
        }
        let indices = indices_to_store(&axes, &value, span)?;
        let ty = TensorType::dense(element, indices.iter().map(|index| index.size.clone()).collect());
        let statement = Statement::new(TensorVar::new(name.unwrap_or("indices"), ty), indices, value.into_full(), span);
        let access = statement.target();
        self.scope.steps.push(Step::Compute(statement));
        Ok(GatherSource { access, axes, is_unnamed: name.is_none() })
    }

    /// Returns the subscript that `integers` give in a dimension of this `size`, and adds the check that `mode` needs.
    fn coordinate(&mut self, integers: &GatherSource, size: &Dim, mode: GatherMode, span: Span) -> Subscript {
        let gather = Gather { access: integers.access.clone(), size: size.clone(), mode };
        if mode != GatherMode::Fill {
            let place = describe_place(self.scope.source, span, integers.is_unnamed).into();
            self.scope.add_check(Check { gather: gather.clone(), source_place: place, fault: None, location: span });
        }
        // Only a gather in the mode `Fill` can be out of range, which makes the access absent. A checked gather needs
        // that too if the read of its integers may be absent.
        if mode == GatherMode::Fill || (mode == GatherMode::Checked && !gather.access.is_full()) {
            return Subscript::Affine(Affine::from(Term::Gather(Gather { mode: GatherMode::Fill, ..gather }.into())));
        }
        Subscript::Gather(gather.into())
    }
}

/// Returns what `take` with `mode=fill` gives for an index out of range. As in JAX, that is NaN for floats, the least
/// value for signed integers, and the greatest for other types.
fn out_of_range_value(element: Scalar) -> Number {
    match element.kind() {
        NumberKind::Float | NumberKind::Complex => Number::float(f64::NAN),
        _ => Number::integer(element.limits()[usize::from(!element.is_signed_integer())]),
    }
}
