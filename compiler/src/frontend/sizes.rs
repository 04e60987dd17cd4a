//! The sizes that statements make, as a slice or a concatenation does, and the rules that each call must check of them.
//!
//! Two sizes match if they are written alike. A size that a statement has made also matches any other that it could
//! equal, and a rule then says that it does:
//!
//! ```text
//! y: f64[N - 2] = x[1:-1]        max(N - 2, 0) must equal N - 2
//! ```

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Dim, GatherMode, SizeRule, Span, TensorType};

use super::array::ArrayExpr;
use super::ast::ExprSyntax;
use super::scope::KernelScope;
use super::signature::{self, SignatureSide};
use crate::tensor::{Affine, Bindings, Expr, Gather, IndexVar, Subscript, Term};

/// The most operations in a size. Each concatenation of a tensor with itself doubles their number.
const MAX_OPERATIONS: usize = 256;
/// A size that many steps divide, at which two formulas in one name are compared.
const TYPICAL_SIZE: u64 = 720_720;
/// The most characters of an expression that an error quotes.
const MAX_QUOTED: usize = 60;

pub type Dimensions = FxHashMap<String, Dim>;

/// Returns `size` with each name replaced as `dimensions` says, or the first name that is not there.
pub fn resolve(size: &Dim, dimensions: &Dimensions) -> Result<Dim, String> {
    match size {
        Dim::Fixed(_) => Ok(size.clone()),
        Dim::Named(name) => dimensions.get(&**name).cloned().ok_or_else(|| name.to_string()),
        Dim::Formula(formula) => {
            Ok(Dim::formula(formula.0, resolve(&formula.1, dimensions)?, resolve(&formula.2, dimensions)?))
        }
    }
}

impl KernelScope<'_> {
    /// The size that the user has written as `expr`, which each call must check is valid.
    pub fn size_argument(&mut self, expr: &ExprSyntax) -> Result<Dim, Diagnostic> {
        self.checked_size(self.formula(expr)?, expr.span)
    }

    /// The formula that the user has written as `expr`, in the names of the outermost kernel.
    pub fn formula(&self, expr: &ExprSyntax) -> Result<Dim, Diagnostic> {
        resolve(&signature::dimension(&expr.with_constants(&self.constants)?, SignatureSide::Result)?, &self.dimensions)
            .map_err(|unknown| {
                let error = Diagnostic::new(expr.span, format!("unknown dimension `{unknown}`"));
                match self.tensors.contains_key(unknown.as_str()) {
                    true => error.help(format!(
                        "a size or a bound cannot depend on a tensor; to pick one coordinate, write `{unknown}[]`"
                    )),
                    false => error.suggest(
                        &unknown,
                        "dimensions",
                        self.dimensions.keys().map(String::as_str).collect::<std::collections::BTreeSet<_>>(),
                    ),
                }
            })
    }

    /// Returns `size`, and makes each call check that it is neither negative nor too large.
    pub fn checked_size(&mut self, size: Dim, at: Span) -> Result<Dim, Diagnostic> {
        if size.operations() > MAX_OPERATIONS {
            return Err(Diagnostic::limit(
                at,
                format!("a size here has more than the limit of {MAX_OPERATIONS} operations"),
            ));
        }
        if !self.is_always_valid(&size) {
            self.require_equal(&size, &size, "this has no valid size", at)?;
        }
        Ok(size)
    }

    fn is_always_valid(&self, size: &Dim) -> bool {
        match size.parts() {
            None => true,
            Some(('/', whole, Dim::Fixed(1..))) if self.is_always_valid(whole) => true,
            Some(('<', left, right)) if self.is_always_valid(left) && self.is_always_valid(right) => true,
            Some(('>', difference, Dim::Fixed(0)))
                if let Some(('-', left, right)) = difference.parts()
                    && self.is_always_valid(left)
                    && self.is_always_valid(right) =>
            {
                true
            }
            _ => self.checked_sizes.contains(size),
        }
    }

    /// Makes each call check that two sizes are equal, and say `fault` if not. Fails now if they are unequal numbers.
    pub fn require_equal(&mut self, left: &Dim, right: &Dim, fault: &str, at: Span) -> Result<(), Diagnostic> {
        if left.names().is_empty() && right.names().is_empty() {
            let error = || {
                Diagnostic::new(
                    at,
                    if left == right { fault.into() } else { format!("{fault}: {left} is not {right}") },
                )
            };
            return (left == right && left.parts().is_none()).then_some(()).ok_or_else(error);
        }
        let (left, right) = if self.is_open(right) { (right, left) } else { (left, right) };
        if !self.size_rules.iter().any(|rule| (&rule.left, &rule.right) == (left, right)) {
            let fault = format!("{}: {fault}", describe_place(self.source, at, true)).into();
            self.size_rules.push(SizeRule { left: left.clone(), right: right.clone(), fault });
        }
        Ok(())
    }

    /// Returns a new dimension, whose size only running the kernel tells.
    pub fn computed_dimension(&mut self, stem: &str) -> Dim {
        let is_taken = |name: &Arc<str>| {
            self.computed_dimensions.contains(name)
                || self.checked_sizes.iter().any(|size| size.names().contains(&name))
        };
        let name = (1..)
            .map(|number| format!("{stem}{number}").into())
            .find(|name| !is_taken(name))
            .expect("names never run out");
        self.computed_dimensions.push(Arc::clone(&name));
        Dim::Named(name)
    }

    /// The type in which a result that is declared as `ty` holds its first value, `array`. Where the data decides a
    /// size that the signature leaves open, the result takes that dimension, and so needs no shifted subscript.
    pub fn with_computed_sizes(&mut self, ty: &TensorType, array: &ArrayExpr) -> Result<TensorType, Diagnostic> {
        let mut ty = ty.clone();
        for (size, axis) in ty.shape.iter_mut().rev().zip(array.axes.iter().rev()) {
            if self.is_open(size) && axis.size.parts().is_none() && self.is_derived(&axis.size) {
                self.require_equal(size, &axis.size, "the shapes do not match", array.span)?;
                *size = axis.size.clone();
            }
        }
        Ok(ty)
    }

    fn is_open(&self, size: &Dim) -> bool {
        matches!(size, Dim::Named(name) if self.open_dimensions.contains(name))
    }

    /// Whether `size` comes from a formula or from the data.
    pub fn is_derived(&self, size: &Dim) -> bool {
        size.parts().is_some() || matches!(size, Dim::Named(name) if self.computed_dimensions.contains(name))
    }

    /// Whether two sizes that are written differently are left for each call to compare. A `first` of 1 is broadcast
    /// instead.
    fn may_be_equal(&self, first: &Dim, second: &Dim) -> bool {
        let names = [first.names(), second.names()].concat();
        let typical = |size: &Dim| size.evaluate(&|_| Some(TYPICAL_SIZE));
        let are_in_one_name =
            !first.names().is_empty() && !second.names().is_empty() && names.iter().all(|name| *name == names[0]);
        let is_a_number = |size: &Dim| matches!(size, Dim::Fixed(_));
        first != second
            && *first != Dim::Fixed(1)
            && (self.is_derived(first) || self.is_derived(second) || is_a_number(first) && self.is_open(second))
            && (!are_in_one_name || typical(first) == typical(second))
    }

    /// Returns `array` with the size `wanted` along `axis`, if its own may equal that. Otherwise it is unchanged.
    pub fn conform(&mut self, mut array: ArrayExpr, axis: usize, wanted: &Dim) -> ArrayExpr {
        let old = array.axes[axis].clone();
        if self.may_be_equal(&old.size, wanted)
            && self.require_equal(&old.size, wanted, "the shapes do not match", array.span).is_ok()
        {
            array.axes[axis] = IndexVar::new(&old.name, wanted.clone());
            array.element = reindex(&array.element, &[(old, Subscript::Affine((&array.axes[axis]).into()))]);
        }
        array
    }

    /// Makes an axis of each of two arrays agree, if their sizes may be equal. The plainer size is kept.
    pub fn conform_pair(
        &mut self,
        (first, first_axis): (ArrayExpr, usize),
        (second, second_axis): (ArrayExpr, usize),
    ) -> [ArrayExpr; 2] {
        let (first_size, second_size) = (first.axes[first_axis].size.clone(), second.axes[second_axis].size.clone());
        match self.is_derived(&second_size) {
            true => [first, self.conform(second, second_axis, &first_size)],
            false if self.is_derived(&first_size) => [self.conform(first, first_axis, &second_size), second],
            false => [first, second],
        }
    }

    /// Makes the axes of `arrays` agree, counted from the last, wherever their sizes may be equal.
    pub fn conform_all(&mut self, mut arrays: Vec<ArrayExpr>) -> Vec<ArrayExpr> {
        for back in 1..=arrays.iter().map(|array| array.axes.len()).max().unwrap_or(0) {
            let axis_of = |array: &ArrayExpr| array.axes.len().checked_sub(back);
            let sizes = arrays.iter().filter_map(|array| Some(&array.axes[axis_of(array)?].size));
            let Some(wanted) =
                sizes.filter(|size| **size != Dim::Fixed(1)).min_by_key(|size| self.is_derived(size)).cloned()
            else {
                continue;
            };
            let conform =
                |array: ArrayExpr| match axis_of(&array).filter(|&axis| self.is_derived(&array.axes[axis].size)) {
                    Some(axis) => self.conform(array, axis, &wanted),
                    None => array,
                };
            arrays = arrays.into_iter().map(conform).collect();
        }
        arrays
    }
}

/// Like [`Expr::substitute`], for affine forms that are in range wherever the result is used. A read that was present
/// everywhere stays so.
pub fn reindex(expr: &Expr, bindings: &Bindings) -> Expr {
    fn restore_presence(old: &Expr, new: Expr) -> Expr {
        let (Expr::Read(before), Expr::Read(mut access)) = (old, new.clone()) else {
            let mut old_children = old.children().iter();
            return new.map_children(|child| {
                restore_presence(old_children.next().expect("the trees have one shape"), child.clone())
            });
        };
        for subscript in &mut access.subscripts {
            // A checked gather is a coordinate only if its integer is certain to be present.
            if let Subscript::Gather(gather) = subscript
                && gather.mode == GatherMode::Checked
                && !gather.access.is_full()
            {
                *subscript = Subscript::Affine(Affine::from(Term::Gather(
                    Gather { mode: GatherMode::Fill, ..*gather.clone() }.into(),
                )));
            }
        }
        if before.is_full() { Expr::Read(access).into_full() } else { Expr::Read(access) }
    }
    restore_presence(expr, expr.substitute(bindings))
}

/// Describes `span` for an error at run time, when the source is gone: its line and column, and its text if
/// `is_quoted`.
pub fn describe_place(source: &str, span: Span, is_quoted: bool) -> String {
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
