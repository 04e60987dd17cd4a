//! Translates NumPy's `einsum` to index notation. Each label becomes an index, and those that the result lacks are
//! summed.
//!
//! ```text
//! einsum("ij,jk->ik", a, b)        axes [i, k], element sum[j](a[i, j] * b[j, k])
//! ```

use sparsec_dialects::{Diagnostic, Dim, Reduction, Scalar, Span};

use super::array::{ArrayExpr, same_size_help, shape_text};
use super::signature::check_rank;
use crate::tensor::{Expr, IndexVar, Subscript, reduce};

/// The label of one axis. Labels sort as the axes of an implicit result do: batch axes first, then letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum AxisLabel {
    /// One of the axes that `...` stands for, counted from the last.
    Batch(std::cmp::Reverse<usize>),
    Letter(char),
}

/// Parses the labels of one operand, or of the result. `batches` is given the number of letters, and returns how many
/// axes `...` stands for.
fn labels(term: &str, batches: impl FnOnce(usize) -> usize) -> Result<Vec<AxisLabel>, String> {
    let (before, after) = term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letter =
        |c: char| if c.is_alphabetic() { Ok(AxisLabel::Letter(c)) } else { Err(format!("`{c}` cannot label an axis")) };
    let letters = |text: &str| text.chars().filter(|c| !c.is_whitespace()).map(letter).collect::<Result<Vec<_>, _>>();
    let (first, last) = (letters(before)?, letters(after.unwrap_or(""))?);
    let count = after.map_or(0, |_| batches(first.len() + last.len()));
    Ok([first, (0..count).rev().map(|axis| AxisLabel::Batch(std::cmp::Reverse(axis))).collect(), last].concat())
}

/// Returns the result of `einsum(formula, operands...)`, computed in the type `element`.
pub fn einsum(formula: &str, at: Span, operands: Vec<ArrayExpr>, element: Scalar) -> Result<ArrayExpr, Diagnostic> {
    let error = |message: String| Diagnostic::new(at, message);
    let (inputs, output) = formula.split_once("->").map_or((formula, None), |(inputs, output)| (inputs, Some(output)));
    let terms: Vec<&str> = inputs.split(',').collect();
    if terms.len() != operands.len() {
        return Err(error(format!("the formula has {} operands, but {} are given", terms.len(), operands.len())));
    }
    let mut labelled: Vec<(AxisLabel, &IndexVar)> = Vec::new();
    for (term, ArrayExpr { axes, span, .. }) in terms.iter().zip(&operands) {
        let term_labels = labels(term, |letters| axes.len().saturating_sub(letters)).map_err(error)?;
        if term_labels.len() != axes.len() {
            return Err(error(format!("`{}` labels {} axes", term.trim(), term_labels.len()))
                .label(*span, format!("has shape {}", shape_text(axes))));
        }
        labelled.extend(term_labels.into_iter().zip(axes));
    }
    let axes_of = |label: AxisLabel| labelled.iter().filter(move |(other, _)| *other == label).map(|(_, axis)| *axis);
    // A label's index is its first axis whose size is not 1, if it has one. Axes of size 1 broadcast.
    let index_of = |label: AxisLabel| axes_of(label).min_by_key(|axis| axis.size == Dim::Fixed(1));
    let mut bindings = Vec::new();
    for &(label, axis) in &labelled {
        let index = index_of(label).expect("the label has this axis");
        bindings.push((
            axis.clone(),
            match &axis.size {
                size if *size == index.size => Subscript::Index(index.clone()),
                Dim::Fixed(1) => Subscript::Constant(0),
                size => {
                    return Err(error(format!("the sizes of a label do not match: {} is not {size}", index.size))
                        .help(same_size_help(&index.size, size)));
                }
            },
        ));
    }

    let mut distinct_labels: Vec<AxisLabel> = labelled.iter().map(|(label, _)| *label).collect();
    distinct_labels.sort();
    distinct_labels.dedup();
    let is_batch = |label: &AxisLabel| matches!(label, AxisLabel::Batch(_));
    let result_labels = match output {
        Some(output) => {
            labels(output, |_| distinct_labels.iter().filter(|label| is_batch(label)).count()).map_err(error)?
        }
        None => {
            distinct_labels.iter().copied().filter(|label| is_batch(label) || axes_of(*label).count() == 1).collect()
        }
    };
    check_rank(result_labels.len(), at)?;
    if (0..result_labels.len()).any(|position| {
        result_labels[..position].contains(&result_labels[position])
            || !distinct_labels.contains(&result_labels[position])
    }) {
        return Err(error("each label of the result must come once, and be in an operand".into()));
    }
    distinct_labels.retain(|label| !result_labels.contains(label));
    let [axes, summed] = [result_labels, distinct_labels]
        .map(|labels| labels.into_iter().filter_map(index_of).cloned().collect::<Vec<_>>());
    let product = Expr::product(operands.iter().map(|operand| operand.element.substitute(&bindings)), element);
    Ok(ArrayExpr { axes, element: reduce(Reduction::Sum, &summed, product), span: at })
}
