//! Writes slices and the functions of whole arrays as source text.

use super::source::comma_separated;
use super::{Bound, Case, Function, Id, Selector};

impl Case {
    /// The text of `function` on the tensors `operands`.
    pub(super) fn call_text(&self, function: &Function, operands: &[Id]) -> String {
        let axis_option = |axis: Option<usize>| Vec::from_iter(axis.map(|axis| format!("axis={axis}")));
        let unless_first = |axis: usize| axis_option((axis > 0).then_some(axis));
        let size = |dimension: Option<Id>| dimension.map_or("-1".into(), |dimension| self.dimension_text(dimension));
        let (name, options) = match *function {
            Function::Slice(ref selectors) => return self.slice_text(operands[0], selectors),
            Function::Reshape(ref sizes) => ("reshape", sizes.iter().copied().map(size).collect()),
            Function::Concat { axis } => ("concat", unless_first(axis)),
            Function::Stack { axis } => ("stack", unless_first(axis)),
            Function::Kron => ("kron", vec![]),
            Function::Diag { offset } => ("diag", vec![format!("k={offset}")]),
            Function::Compress { axis } => ("compress", unless_first(axis)),
            Function::Nonzero => ("nonzero", vec![]),
            Function::FromCoordinates(ref sizes) => {
                ("from_coordinates", sizes.iter().map(|&dimension| self.dimension_text(dimension)).collect())
            }
            Function::Best { is_greatest, axis } => (if is_greatest { "argmax" } else { "argmin" }, axis_option(axis)),
            Function::TopK { count, .. } => ("top_k", vec![self.dimension_text(count)]),
            Function::Cumsum { axis } => ("cumsum", axis_option(axis)),
            Function::SolveTriangular { is_lower, has_unit_diagonal } => {
                let flags = [(!is_lower).then_some("lower=false"), has_unit_diagonal.then_some("unit_diagonal=true")];
                ("solve_triangular", flags.into_iter().flatten().map(String::from).collect())
            }
        };
        format!("{name}({})", comma_separated(operands.iter().map(|tensor| format!("t{tensor}")).chain(options)))
    }

    pub(super) fn slice_text(&self, tensor: Id, selectors: &[Selector]) -> String {
        let bound = |bound: Bound| match bound {
            Bound::Number(number) => number.to_string(),
            Bound::Formula { dimension, divisor, less } => {
                format!("{} / {divisor} - {less}", self.dimension_text(dimension))
                    .replace(" / 1", "")
                    .replace(" - 0", "")
            }
        };
        let selector = |selector: &Selector| match *selector {
            Selector::Range { start, stop, step } => {
                let [start, stop] = [start, stop].map(|end| end.map(bound).unwrap_or_default());
                if step == 1 { format!("{start}:{stop}") } else { format!("{start}:{stop}:{step}") }
            }
            Selector::One(coordinate) => bound(coordinate),
            Selector::Scalar(scalar) => format!("t{scalar}[]"),
        };
        format!("t{tensor}[{}]", comma_separated(selectors.iter().map(selector)))
    }
}
