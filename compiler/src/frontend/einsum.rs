//! `einsum`, as NumPy has it.

use sparsec_dialects::{Diagnostic, Dim, Reduction, Scalar, Span};

use super::array::{Array, same_size_help, shape_text};
use super::signature::check_rank;
use crate::tensor::{Expr, IndexVar, Subscript, reduce};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted from the last.
    Batch(std::cmp::Reverse<usize>),
    Letter(char),
}

/// The labels in `term`, where `...` stands for as many axes as `batches` makes of the number of letters.
fn labels(term: &str, batches: impl FnOnce(usize) -> usize) -> Result<Vec<Label>, String> {
    let (before, after) = term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letter =
        |c: char| if c.is_alphabetic() { Ok(Label::Letter(c)) } else { Err(format!("`{c}` cannot label an axis")) };
    let letters = |text: &str| text.chars().filter(|c| !c.is_whitespace()).map(letter).collect::<Result<Vec<_>, _>>();
    let (first, last) = (letters(before)?, letters(after.unwrap_or(""))?);
    let count = after.map_or(0, |_| batches(first.len() + last.len()));
    Ok([first, (0..count).rev().map(|axis| Label::Batch(std::cmp::Reverse(axis))).collect(), last].concat())
}

pub fn einsum(formula: &str, at: Span, operands: Vec<Array>, element: Scalar) -> Result<Array, Diagnostic> {
    let fault = |message: String| Diagnostic::new(at, message);
    let (inputs, output) = formula.split_once("->").map_or((formula, None), |(inputs, output)| (inputs, Some(output)));
    let terms: Vec<&str> = inputs.split(',').collect();
    if terms.len() != operands.len() {
        return Err(fault(format!("the formula has {} operands, but {} are given", terms.len(), operands.len())));
    }
    let mut labelled: Vec<(Label, &IndexVar)> = Vec::new();
    for (term, Array { axes, span, .. }) in terms.iter().zip(&operands) {
        let own = labels(term, |letters| axes.len().saturating_sub(letters)).map_err(fault)?;
        if own.len() != axes.len() {
            return Err(fault(format!("`{}` labels {} axes", term.trim(), own.len()))
                .label(*span, format!("has shape {}", shape_text(axes))));
        }
        labelled.extend(own.into_iter().zip(axes));
    }
    let axes_of = |label: Label| labelled.iter().filter(move |(own, _)| *own == label).map(|(_, axis)| *axis);
    let index_of = |label: Label| axes_of(label).min_by_key(|axis| axis.size == Dim::Fixed(1));
    let mut bindings = Vec::new();
    for &(label, axis) in &labelled {
        let index = index_of(label).expect("the label has this axis");
        bindings.push((
            axis.clone(),
            match &axis.size {
                size if *size == index.size => Subscript::Index(index.clone()),
                Dim::Fixed(1) => Subscript::Constant(0),
                size => {
                    return Err(fault(format!("the sizes of a label do not match: {} is not {size}", index.size))
                        .help(same_size_help(&index.size, size)));
                }
            },
        ));
    }

    let mut all: Vec<Label> = labelled.iter().map(|(label, _)| *label).collect();
    all.sort();
    all.dedup();
    let is_batch = |label: &Label| matches!(label, Label::Batch(_));
    let kept = match output {
        Some(output) => labels(output, |_| all.iter().filter(|label| is_batch(label)).count()).map_err(fault)?,
        None => all.iter().copied().filter(|label| is_batch(label) || axes_of(*label).count() == 1).collect(),
    };
    check_rank(kept.len(), at)?;
    if (0..kept.len()).any(|number| kept[..number].contains(&kept[number]) || !all.contains(&kept[number])) {
        return Err(fault("each label of the result must come once, and be in an operand".into()));
    }
    all.retain(|label| !kept.contains(label));
    let [axes, summed] = [kept, all].map(|labels| labels.into_iter().filter_map(index_of).cloned().collect::<Vec<_>>());
    let product = Expr::product(operands.iter().map(|operand| operand.element.substitute(&bindings)), element);
    Ok(Array { axes, element: reduce(Reduction::Sum, &summed, product), span: at })
}
