//! Translates slices, which select as NumPy's do. A slice is an affine subscript, so it fuses with what is around it.
//!
//! ```text
//! x[1::2]        axes [i], of size (max(N - 1, 0) + 1) / 2, element x[2 * i + 1]
//! ```

use sparsec_dialects::{Diagnostic, Dim, Span};

use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, shape_error};
use crate::frontend::ast::{ExprKind, ExprSyntax};
use crate::frontend::sizes::reindex;
use crate::tensor::{Affine, IndexVar, Subscript, Term};

/// The greatest number in a slice. Any larger one selects the same.
const LARGEST: u64 = 1 << 60;

/// A boundary between two coordinates, before it is clamped to the axis.
enum SliceBound {
    AfterStart(Dim),
    BeforeEnd(u64),
}

impl SliceBound {
    /// How many coordinates of an axis of `size` lie before the boundary.
    fn clamped(&self, size: &Dim) -> Dim {
        match self {
            SliceBound::AfterStart(distance) => size.clone().min(distance.clone()),
            SliceBound::BeforeEnd(distance) => size.clone().saturating_sub(Dim::Fixed(*distance)),
        }
    }
}

/// A size as an affine form.
pub fn as_form(size: &Dim) -> Affine {
    match size {
        Dim::Fixed(size @ ..=LARGEST) => Affine::constant(*size as i64),
        _ => Term::Size(size.clone()).into(),
    }
}

/// What one subscript of a slice selects: the index of the new axis, unless it takes one coordinate, and the subscript.
pub type Selected = (Option<IndexVar>, Subscript);

impl<'s> StatementTranslator<'_, 's> {
    pub fn slice(&mut self, array: ArrayExpr, subscripts: &[ExprSyntax<'s>], span: Span) -> ArrayResult {
        if subscripts.len() > array.axes.len() {
            return Err(shape_error(&array, &format!("this slice has {} subscripts", subscripts.len())));
        }
        let (axes, selected): (Vec<_>, Vec<_>) = self.select(&array.axes, subscripts)?.into_iter().unzip();
        let element = reindex(&array.element, &Vec::from_iter(array.axes.into_iter().zip(selected)));
        Ok(ArrayExpr { axes: axes.into_iter().flatten().collect(), element, span })
    }

    /// What `subscripts` select along each of `axes`. An axis that has none is taken whole.
    pub fn select(&mut self, axes: &[IndexVar], subscripts: &[ExprSyntax<'s>]) -> Result<Vec<Selected>, Diagnostic> {
        let select = |(position, axis): (usize, &IndexVar)| match subscripts.get(position) {
            None => self.range(axis, &[None, None, None], Span::default()),
            Some(ExprSyntax { kind: ExprKind::Range(bounds), span, .. }) => self.range(axis, bounds, *span),
            Some(scalar @ ExprSyntax { kind: ExprKind::Subscripted(_, none), .. }) if none.is_empty() => {
                Ok((None, self.gather(scalar, &axis.size)?))
            }
            Some(coordinate) => Ok((None, self.one_coordinate(coordinate, &axis.size)?)),
        };
        axes.iter().enumerate().map(select).collect()
    }

    /// The boundary before the coordinate `written`, or after it. A formula that comes out negative counts as 0.
    fn bound(&mut self, written: &ExprSyntax<'s>, is_after: bool) -> Result<SliceBound, Diagnostic> {
        let written = &written.with_constants(&self.scope.constants)?;
        if let Some(number) = written.as_integer() {
            let distance = (number + i128::from(is_after)).unsigned_abs().min(LARGEST.into()) as u64;
            return Ok(if number < 0 {
                SliceBound::BeforeEnd(distance)
            } else {
                SliceBound::AfterStart(Dim::Fixed(distance))
            });
        }
        let distance = self.scope.formula(written).map_err(|error| match error.help {
            Some(_) if written.as_name().is_some_and(|name| self.scope.tensors.contains_key(name.text)) => error,
            _ => error.help("a slice takes whole numbers and dimensions; in index notation, write an affine subscript such as `x[i + 1]`"),
        })?;
        let distance = if distance.has_a_difference() { Dim::formula('>', distance, Dim::Fixed(0)) } else { distance };
        self.scope.checked_size(distance.plus(Dim::Fixed(is_after.into())), written.span).map(SliceBound::AfterStart)
    }

    fn one_coordinate(&mut self, written: &ExprSyntax<'s>, size: &Dim) -> Result<Subscript, Diagnostic> {
        // Unlike a bound, a formula that comes out negative is an error.
        let written = &written.with_constants(&self.scope.constants)?;
        let bound = match self.scope.formula(written) {
            Ok(formula) if written.as_integer().is_none() => {
                SliceBound::AfterStart(self.scope.checked_size(formula, written.span)?)
            }
            _ => self.bound(written, false)?,
        };
        let (needed, form) = match bound {
            SliceBound::AfterStart(distance) => (distance.clone().plus(Dim::Fixed(1)), as_form(&distance)),
            SliceBound::BeforeEnd(distance) => {
                (Dim::Fixed(distance), as_form(size).plus(-1, &Affine::constant(distance as i64)))
            }
        };
        self.scope.require_equal(
            &size.clone().min(needed.clone()),
            &needed,
            "the axis is too short for this subscript",
            written.span,
        )?;
        Ok(if form.terms.is_empty() && size.names().is_empty() {
            Subscript::Constant(form.offset as u64)
        } else {
            Subscript::Affine(form)
        })
    }

    fn range(
        &mut self,
        axis: &IndexVar,
        [start, stop, step]: &[Option<ExprSyntax<'s>>; 3],
        at: Span,
    ) -> Result<Selected, Diagnostic> {
        let step = match step.as_ref().map(|step| step.with_constants(&self.scope.constants)).transpose()? {
            None => 1,
            Some(step) => step
                .as_integer()
                .filter(|&number| number != 0)
                .ok_or_else(|| Diagnostic::new(step.span, "a step must be a whole number, and not 0"))?,
        };
        let (step, size) = (step.clamp(-i128::from(LARGEST), LARGEST.into()) as i64, &axis.size);
        let (low, high) = if step > 0 { (start, stop) } else { (stop, start) };
        let mut bound = |written: &Option<ExprSyntax<'s>>| {
            written.as_ref().map(|written| self.bound(written, step < 0)).transpose()
        };
        let low = bound(low)?.unwrap_or(SliceBound::AfterStart(Dim::Fixed(0)));
        let high = bound(high)?.unwrap_or(SliceBound::BeforeEnd(0));
        // A start past the end leaves nothing to select, and so needs no clamping.
        let (lowest, end) = (
            if let SliceBound::AfterStart(distance) = &low { distance.clone() } else { low.clamped(size) },
            high.clamped(size),
        );
        let (span, stride) = (end.clone().saturating_sub(lowest.clone()), step.unsigned_abs());
        let count =
            if stride == 1 { span } else { Dim::formula('/', span.plus(Dim::Fixed(stride - 1)), Dim::Fixed(stride)) };
        let index = IndexVar::new(&axis.name, self.scope.checked_size(count, at)?);
        let first = if step > 0 { as_form(&lowest) } else { as_form(&end).plus(-1, &Affine::constant(1)) };
        let is_whole = step == 1 && index.size == *size && first == Affine::default();
        let subscript = if is_whole {
            Subscript::Index(index.clone())
        } else {
            Subscript::Affine(first.plus(step, &(&index).into()))
        };
        Ok((Some(index), subscript))
    }
}
