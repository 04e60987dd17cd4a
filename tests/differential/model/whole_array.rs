//! Writes a statement in whole-array syntax, such as `y = a @ x.T`. Each function returns `None` if its expression has
//! no such form.

use std::collections::BTreeSet;

use super::{Case, Expr, GatherMode, Id, Notation, Op, Reduction, Statement, Subscript, as_plain_indices, plain};

/// The text of an array expression, and its rank. It has that many of the last of the wanted axes, and broadcasting
/// supplies the others.
type Array = (String, usize);

pub fn text(case: &Case, statement: &Statement) -> Option<String> {
    let axes =
        as_plain_indices(&statement.place).filter(|_| statement.covers_its_target() || statement.slice.is_some())?;
    let axes = if statement.slice.is_some() && statement.value.free_indices().is_empty() { Vec::new() } else { axes };
    let writer = ArrayWriter { case, prefers_einsum: statement.notation == Notation::Einsum };
    writer.with_exact_axes(&statement.value, &axes)
}

struct ArrayWriter<'a> {
    case: &'a Case,
    prefers_einsum: bool,
}

/// Returns the suffix of `axes` that consists of exactly the free indices of `expr`, if there is one.
fn trailing_axes<'a>(expr: &Expr, axes: &'a [Id]) -> Option<&'a [Id]> {
    let free = expr.free_indices();
    let suffix = &axes[axes.len().checked_sub(free.len())?..];
    (suffix.iter().copied().collect::<BTreeSet<Id>>() == free).then_some(suffix)
}

fn einsum(operands: &[&Expr], axes: &[Id]) -> Option<Array> {
    let mut seen = Vec::new();
    let mut letters = |indices: &[Id]| -> String {
        let letter = |index: &Id| {
            if !seen.contains(index) {
                seen.push(*index);
            }
            (b'a' + seen.iter().take_while(|known| *known != index).count() as u8) as char
        };
        indices.iter().map(letter).collect()
    };
    let (mut inputs, mut names) = (Vec::new(), Vec::new());
    for operand in operands {
        let Expr::Read(tensor, subscripts) = operand else { return None };
        inputs.push(letters(&as_plain_indices(subscripts).filter(|indices| !indices.is_empty())?));
        names.push(format!("t{tensor}"));
    }
    Some((format!("einsum(\"{}->{}\", {})", inputs.join(","), letters(axes), names.join(", ")), axes.len()))
}

impl ArrayWriter<'_> {
    fn with_exact_axes(&self, expr: &Expr, axes: &[Id]) -> Option<String> {
        let (text, rank) = self.array(expr, axes)?;
        (rank == axes.len() && trailing_axes(expr, axes) == Some(axes)).then_some(text)
    }

    fn array(&self, expr: &Expr, axes: &[Id]) -> Option<Array> {
        match expr {
            Expr::Literal(value) => Some((value.to_string(), 0)),
            Expr::Size(dimension) => Some((self.case.dimension_text(*dimension), 0)),
            Expr::Read(tensor, subscripts) => {
                read(*tensor, subscripts, axes).or_else(|| einsum(&[expr], trailing_axes(expr, axes)?))
            }
            Expr::Apply(op, operands) => {
                let arrays = operands.iter().map(|operand| self.array(operand, axes));
                let (texts, ranks): (Vec<String>, Vec<usize>) = arrays.collect::<Option<_>>()?;
                Some((op.text(&texts), ranks.into_iter().max()?))
            }
            Expr::Reduce(Reduction::Sum, indices, body) => self.sum(indices, body, trailing_axes(expr, axes)?),
            Expr::Index(_) | Expr::Reduce(..) | Expr::Call(..) => None,
        }
    }

    fn sum(&self, indices: &[Id], body: &Expr, axes: &[Id]) -> Option<Array> {
        let factors: Vec<&Expr> = match body {
            Expr::Apply(Op::Mul, factors) => factors.iter().collect(),
            _ => vec![body],
        };
        // `einsum` is used only if every factor has every summed index. Otherwise the pattern of an empty sum would
        // depend on where in the product `einsum` places the sum.
        let all_use_them = factors.iter().all(|factor| indices.iter().all(|&index| factor.sizes(index)));
        let by_einsum = || einsum(&factors, axes).filter(|_| all_use_them);
        let by_operators = || {
            let text = match (indices, &factors[..]) {
                (&[index], &[left, right]) => {
                    self.product(left, right, index, axes).or_else(|| self.sum_along_axis(index, body, axes))
                }
                (&[index], _) => self.sum_along_axis(index, body, axes),
                _ if axes.is_empty() => Some(format!("sum({})", self.with_exact_axes(body, indices)?)),
                _ => None,
            };
            Some((text?, axes.len()))
        };
        if self.prefers_einsum { by_einsum().or_else(by_operators) } else { by_operators().or_else(by_einsum) }
    }

    /// Writes `sum(body, axis=N)`, choosing the N that needs the fewest transposes and `einsum`s in `body`.
    fn sum_along_axis(&self, index: Id, body: &Expr, axes: &[Id]) -> Option<String> {
        let with_axis = |axis| {
            let text = self.with_exact_axes(body, &[&axes[..axis], &[index], &axes[axis..]].concat())?;
            Some((text.matches("einsum").count() + text.matches('.').count(), format!("sum({text}, axis={axis})")))
        };
        Some((0..=axes.len()).filter_map(with_axis).min()?.1)
    }

    fn product(&self, left: &Expr, right: &Expr, inner: Id, axes: &[Id]) -> Option<String> {
        let multiply = |left_axes: &[Id], right_axes: &[Id], least_rank: usize| {
            let operand = |expr, axes| {
                self.with_exact_axes(expr, trailing_axes(expr, axes).filter(|suffix| suffix.len() >= least_rank)?)
            };
            Some(format!("({} @ {})", operand(left, left_axes)?, operand(right, right_axes)?))
        };
        match *axes {
            [] => multiply(&[inner], &[inner], 1),
            [outer] => multiply(&[outer, inner], &[inner], 1).or_else(|| {
                Some(format!(
                    "({} @ {})",
                    self.with_exact_axes(left, &[inner])?,
                    self.with_exact_axes(right, &[inner, outer])?
                ))
            }),
            [ref batch @ .., row, column] => {
                multiply(&[batch, &[row, inner]].concat(), &[batch, &[inner, column]].concat(), 2)
            }
        }
    }
}

fn read(tensor: Id, subscripts: &[Subscript], axes: &[Id]) -> Option<Array> {
    if let [Subscript::Gather { ids, at, mode }, others @ ..] = subscripts {
        let indices = as_plain_indices(&[at, others].concat()).filter(|indices| axes.ends_with(indices))?;
        let mode = if *mode == GatherMode::Strict { String::new() } else { format!(", mode={mode:?}").to_lowercase() };
        return Some((format!("take(t{tensor}, t{ids}{mode})"), indices.len()));
    }
    let rank = subscripts.len();
    let wanted = plain(&axes[axes.len().checked_sub(rank)?..]);
    let fits = |order: &[Subscript]| {
        order.iter().zip(&wanted).all(|(subscript, axis)| subscript == axis || *subscript == Subscript::Broadcast)
    };
    let (mut reversed, mut swapped) = (subscripts.to_vec(), subscripts.to_vec());
    reversed.reverse();
    swapped[rank.saturating_sub(2)..].reverse();
    let (_, suffix) =
        [(subscripts, ""), (&reversed, ".T"), (&swapped, ".mT")].into_iter().find(|candidate| fits(candidate.0))?;
    Some((format!("t{tensor}{suffix}"), rank))
}
