//! The methods of [`Expr`] that slice, rearrange and solve with whole arrays.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use sparsec_compiler::frontend;

use crate::Expr;
use crate::expr::{comma_separated, source_error};

/// What [`Expr::slice`] takes along one axis. It converts from a range, such as `1..`, `..-1` or `"K"..`, whose ends
/// count as NumPy's do.
#[derive(Clone, Debug)]
pub struct Slice {
    /// The text of the subscript, without its step.
    bounds: Expr,
    step: i64,
}

impl Slice {
    /// Takes one coordinate, and drops the axis. For the coordinate that a scalar `k` holds, pass `k.at([""; 0])`.
    pub fn at(coordinate: impl Into<Expr>) -> Slice {
        Slice { bounds: coordinate.into(), step: 1 }
    }

    /// Takes every `step`th element of `range`. A negative step goes backwards from the start of the range.
    pub fn step(range: impl Into<Slice>, step: i64) -> Slice {
        Slice { step, ..range.into() }
    }

    fn between(start: Option<Expr>, stop: Option<Expr>) -> Slice {
        let [start, stop] = [&start, &stop].map(|end| end.as_ref().map_or(Ok(""), Expr::text));
        Slice { bounds: Expr::write(|| Ok(format!("{}:{}", start?, stop?))), step: 1 }
    }

    fn text(self) -> Expr {
        Expr::write(|| match self.bounds.text()? {
            bounds if self.step == 1 => Ok(bounds.into()),
            range if range.contains(':') => Ok(format!("{range}:{}", self.step)),
            coordinate => source_error(format!("the coordinate `{coordinate}` is no range, so it takes no step")),
        })
    }
}

impl<End: Into<Expr>> From<Range<End>> for Slice {
    fn from(range: Range<End>) -> Slice {
        Slice::between(Some(range.start.into()), Some(range.end.into()))
    }
}

impl<End: Into<Expr>> From<RangeFrom<End>> for Slice {
    fn from(range: RangeFrom<End>) -> Slice {
        Slice::between(Some(range.start.into()), None)
    }
}

impl<End: Into<Expr>> From<RangeTo<End>> for Slice {
    fn from(range: RangeTo<End>) -> Slice {
        Slice::between(None, Some(range.end.into()))
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Slice {
        Slice::between(None, None)
    }
}

/// The part of a matrix that [`Expr::solve_triangular`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The diagonal, and what is below it.
    Lower,
    /// The diagonal, and what is above it.
    Upper,
    /// What is below the diagonal, with ones in place of the diagonal.
    UnitLower,
    /// What is above the diagonal, with ones in place of the diagonal.
    UnitUpper,
}

impl Expr {
    /// `self[start:stop:step, ...]`. A slice of a result or a variable can be assigned to.
    ///
    /// ```
    /// use sparsec::{KernelBuilder, Slice, Tensor};
    ///
    /// let mut kernel = KernelBuilder::new("steps");
    /// let a = kernel.input("a", "f64[M, N]");
    /// let last_row = a.slice([Slice::at(-1), Slice::step(.., -1)]);
    /// kernel.output("y", "f64[N - 1]", last_row.slice([1..]) - last_row.slice([..-1]));
    /// let y = kernel.compile()?.call(&[&Tensor::dense(&[1, 3], &[1.0, 4.0, 9.0])?])?;
    /// assert_eq!(y.values::<f64>()?, [-5.0, -3.0]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn slice(&self, axes: impl IntoIterator<Item = impl Into<Slice>>) -> Expr {
        Expr::write(|| match (self.text()?, comma_separated(axes.into_iter().map(|axis| axis.into().text()))?) {
            // The language would read that as index notation, in which -1 is not the last element.
            (_, subscripts) if !subscripts.contains(':') => {
                source_error("a slice needs a range on some axis; `Expr::at` reads one element".into())
            }
            (name, subscripts) if frontend::is_name(name) => Ok(format!("{name}[{subscripts}]")),
            (value, subscripts) => Ok(format!("({value})[{subscripts}]")),
        })
    }

    /// `reshape(self, sizes...)`. A size is a number, a dimension or a formula, and one may be -1.
    pub fn reshape(&self, sizes: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call("reshape", [self.clone()].into_iter().chain(sizes.into_iter().map(Into::into)))
    }

    /// `concat(operands..., axis=axis)`
    pub fn concat(operands: impl IntoIterator<Item = impl Into<Expr>>, axis: isize) -> Expr {
        Expr::call_with("concat", operands, &format!("axis={axis}"))
    }

    /// `stack(operands..., axis=axis)`
    pub fn stack(operands: impl IntoIterator<Item = impl Into<Expr>>, axis: isize) -> Expr {
        Expr::call_with("stack", operands, &format!("axis={axis}"))
    }

    /// `diag(self, k=offset)`
    pub fn diag_offset(&self, offset: i64) -> Expr {
        Expr::call_with("diag", [self], &format!("k={offset}"))
    }

    /// `compress(mask, self, axis=axis)`: the parts along `axis` at which `mask` is true.
    pub fn compress(&self, mask: impl Into<Expr>, axis: isize) -> Expr {
        Expr::call_with("compress", [mask.into(), self.clone()], &format!("axis={axis}"))
    }

    /// `from_coordinates(values, coordinates..., sizes...)`, with an array of coordinates and a size for each
    /// dimension.
    ///
    /// ```
    /// use sparsec::{Expr, KernelBuilder, Tensor};
    ///
    /// let mut kernel = KernelBuilder::new("totals");
    /// let (values, bins) = (kernel.input("values", "f64[E]"), kernel.input("bins", "i32[E]"));
    /// kernel.output("y", "f64[4] csf", Expr::from_coordinates(values, [(bins, 4)]));
    /// let y = kernel.compile()?.call(&[&Tensor::dense(&[3], &[1.0, 2.0, 4.0])?, &Tensor::dense(&[3], &[3, 0, 3])?])?;
    /// assert_eq!(y.values::<f64>()?, [2.0, 5.0]);
    /// # Ok::<(), sparsec::Error>(())
    /// ```
    pub fn from_coordinates(
        values: impl Into<Expr>,
        dimensions: impl IntoIterator<Item = (impl Into<Expr>, impl Into<Expr>)>,
    ) -> Expr {
        let (coordinates, sizes): (Vec<Expr>, Vec<Expr>) =
            dimensions.into_iter().map(|(coordinates, size)| (coordinates.into(), size.into())).unzip();
        Expr::call("from_coordinates", [values.into()].into_iter().chain(coordinates).chain(sizes))
    }

    /// `solve_triangular(self, right)`: the `x` for which this `triangle` of `self`, times `x`, is `right`.
    pub fn solve_triangular(&self, right: impl Into<Expr>, triangle: Triangle) -> Expr {
        let is_lower = matches!(triangle, Triangle::Lower | Triangle::UnitLower);
        let is_unit = matches!(triangle, Triangle::UnitLower | Triangle::UnitUpper);
        let options = format!("lower={is_lower}, unit_diagonal={is_unit}");
        Expr::call_with("solve_triangular", [self.clone(), right.into()], &options)
    }
}
