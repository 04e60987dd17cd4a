//! Integers as subscripts: `table[ids[n]]` and `take`.

use sparsec_dialects::{Diagnostic, Dim, GatherMode, Number, NumberKind, Scalar, Span, TensorType};

use super::{Translated, Translator};
use crate::frontend::array::Array;
use crate::frontend::ast::{self, ExprKind, Name};
use crate::frontend::scope::{Binding, Use};
use crate::frontend::signature::check_rank;
use crate::frontend::typing;
use crate::tensor::{
    Access, Affine, Check, Constraint, Expr, Gather, IndexVar, Indexed, Operator, Statement, Step, Subscript,
    TensorVar, Term,
};

/// The most characters of an expression that an error quotes.
const MAX_QUOTED: usize = 60;

/// Where a gather reads its integers.
struct Integers {
    access: Access,
    axes: Vec<IndexVar>,
    /// Whether the user has no name for the tensor.
    is_unnamed: bool,
}

impl<'s> Translator<'_, 's> {
    /// The element `ids` of a tensor, as a subscript of a dimension of this `size`.
    pub fn gather(&mut self, ids: &ast::Expr<'s>, size: &Dim) -> Result<Subscript, Diagnostic> {
        let integers = self.integers(ids)?;
        Ok(self.coordinate(&integers, size, GatherMode::Checked, ids.span))
    }

    pub fn take(&mut self, table: &ast::Expr<'s>, ids: &ast::Expr<'s>, mode: GatherMode, span: Span) -> Translated {
        let (own, table) = (typing::unwidened(table, self.scope), self.array(table, &[])?);
        let Some(size) = table.axes.first().map(|rows| rows.size.clone()) else {
            return Err(Diagnostic::new(table.span, "`take` needs an array to take rows from, not a scalar"));
        };
        let integers = self.integers(ids)?;
        let subscript = self.coordinate(&integers, &size, mode, ids.span);
        let in_range = Constraint { form: subscript.to_affine(), size, pads: false };
        let (element, mut taken) = (self.element(), table.take(integers.axes, subscript, span)?);
        let only_within = |row, constraint, otherwise| {
            Expr::apply(Operator::WHERE, [Expr::Within(constraint), row, Expr::literal(otherwise, element)])
        };
        if mode == GatherMode::Fill {
            taken = taken.map(span, |row| only_within(row, in_range, missing(own)).made_full());
        }
        let has_index = integers.access.constraints();
        Ok(taken.map(span, |row| has_index.fold(row, |row, constraint| only_within(row, constraint, Number::ZERO))))
    }

    fn integers(&mut self, ids: &ast::Expr<'s>) -> Result<Integers, Diagnostic> {
        match &ids.kind {
            ExprKind::Subscripted(name, subscripts) => {
                let binding = self.subscripted(*name, subscripts.len(), ids.span)?;
                let tensor = self.named_integers(*name, &binding, ids.span)?.access.tensor;
                let subscripts = self.subscripts(subscripts, binding.shape())?;
                Ok(Integers { access: Access { tensor, subscripts }, axes: Vec::new(), is_unnamed: false })
            }
            ExprKind::Name(text) if self.scope.element_of(text).is_some() => {
                let name = Name { text, span: ids.span };
                let binding = self.scope.tensor(name)?;
                self.named_integers(name, &binding, ids.span)
            }
            _ => self.by_itself(ids).and_then(|array| self.stored_densely(array, None, ids.span)),
        }
    }

    fn named_integers(&mut self, name: Name, binding: &Binding, span: Span) -> Result<Integers, Diagnostic> {
        let integers = self.stored_densely(Array::whole(binding, span), Some(name.text), span)?;
        if binding.used_as == Use::Temporary || binding.tensor.ty.encoding.is_dense() {
            return Ok(integers);
        }
        Err(Diagnostic::new(name.span, format!("`{}` is sparse, but indices must come from a dense tensor", name.text))
            .label(binding.declared_at, "declared here"))
    }

    /// `array` in a plain dense tensor, which is a new one unless it is just a read of such.
    fn stored_densely(&mut self, array: Array, name: Option<&str>, span: Span) -> Result<Integers, Diagnostic> {
        let Array { axes, element: value, .. } = array;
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
            return Ok(Integers { access: access.clone(), axes, is_unnamed: false });
        }
        let mut indices = value.indices();
        indices.retain(|index| !axes.contains(index));
        indices.extend(axes.iter().cloned());
        check_rank(indices.len(), span)?;
        let ty = TensorType::dense(element, indices.iter().map(|index| index.size.clone()).collect());
        let statement = Statement::new(TensorVar::new(name.unwrap_or("indices"), ty), indices, value.made_full(), span);
        let access = statement.target();
        self.scope.steps.push(Step::Compute(statement));
        Ok(Integers { access, axes, is_unnamed: name.is_none() })
    }

    /// Makes coordinates of `integers`, for a dimension of this `size`, and has them checked first.
    fn coordinate(&mut self, integers: &Integers, size: &Dim, mode: GatherMode, span: Span) -> Subscript {
        let gather = Gather { access: integers.access.clone(), size: size.clone(), mode };
        if mode != GatherMode::Fill {
            let place = describe_place(self.scope.source, span, integers.is_unnamed).into();
            self.scope.add_check(Check { gather: gather.clone(), place, location: span });
        }
        // Only this mode can miss the dimension, as it must where there is no integer to read.
        if mode == GatherMode::Fill || (mode == GatherMode::Checked && !gather.access.is_full()) {
            return Subscript::Affine(Affine::from(Term::Gather(Gather { mode: GatherMode::Fill, ..gather }.into())));
        }
        Subscript::Gather(gather.into())
    }
}

fn describe_place(source: &str, span: Span, is_quoted: bool) -> String {
    let before = &source[..span.start];
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    let place = format!("line {}, column {column}", before.matches('\n').count() + 1);
    if !is_quoted {
        return place;
    }
    let text = &source[span.start..span.end];
    let start: String = text.chars().take_while(|&c| c != '\n').take(MAX_QUOTED).collect();
    format!("{place}, in `{start}{}`", if start.len() < text.len() { "..." } else { "" })
}

/// What JAX takes for an index out of range.
fn missing(element: Scalar) -> Number {
    match element.kind() {
        NumberKind::Float | NumberKind::Complex => Number::float(f64::NAN),
        _ => Number::integer(element.limits()[usize::from(!element.is_signed_integer())]),
    }
}
