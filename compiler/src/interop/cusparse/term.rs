//! A statement as a sum of terms, each a product of numbers and tensors.

use sparsec_dialects::{Number, Opcode, Reduction, Scalar};

use super::Scale;
use crate::tensor::{Access, Expr, IndexVar, Loop, Operator, Program};

/// Where each sum stands in the product makes no difference, since its index is used nowhere else.
#[derive(Default)]
pub struct Term<'p> {
    pub scale: Scale,
    pub tensors: Vec<Read<'p>>,
    pub summed: Vec<IndexVar>,
}

#[derive(Clone, Copy)]
pub struct Read<'p> {
    pub access: &'p Access,
    pub param: usize,
    /// False under `stored`, which reads only the pattern.
    pub has_values: bool,
}

/// The terms of `expr`, which computes in its own type throughout. The error is what stands in the way.
pub fn split<'p>(program: &Program, expr: &'p Expr) -> Result<Vec<Term<'p>>, String> {
    let negated = |expr| {
        let mut terms = split(program, expr)?;
        terms.iter_mut().for_each(Term::negate);
        Ok::<_, String>(terms)
    };
    let (mut terms, more) = match expr {
        Expr::Apply(Operator::ADD, operands) => (split(program, &operands[0])?, split(program, &operands[1])?),
        Expr::Apply(Operator::SUB, operands) => (split(program, &operands[0])?, negated(&operands[1])?),
        Expr::Apply(Operator::NEG, operands) => return negated(&operands[0]),
        _ => {
            let mut term = Term::default();
            return term.multiply(program, expr).map(|()| vec![term]);
        }
    };
    terms.extend(more);
    Ok(terms)
}

impl<'p> Term<'p> {
    fn negate(&mut self) {
        self.scale.literals.push(Number::integer(-1));
    }

    fn multiply(&mut self, program: &Program, factor: &'p Expr) -> Result<(), String> {
        match factor {
            Expr::Literal(number, _) if number.is_finite() => self.scale.literals.push(*number),
            Expr::Literal(number, _) => return Err(format!("it needs a finite factor, not {number}")),
            Expr::Read(access) => self.read(program, access, true)?,
            Expr::Reduce(Reduction::Sum, loops, body) => {
                self.summed.extend(Loop::indices(loops));
                self.multiply(program, body)?;
            }
            Expr::Apply(Operator::MUL, operands) => operands.iter().try_for_each(|own| self.multiply(program, own))?,
            Expr::Apply(Operator::NEG, operands) => {
                self.negate();
                self.multiply(program, &operands[0])?;
            }
            Expr::Apply(Operator::Cast(to), operands) => match &operands[0] {
                Expr::Read(access) if to.kind() >= access.tensor.ty.element.kind() => {
                    self.read(program, access, true)?
                }
                Expr::Apply(Operator::Stored, inner) if let [Expr::Read(access)] = &inner[..] => {
                    self.read(program, access, false)?
                }
                other if other.element() == Scalar::Bool || other.element() == Scalar::Index => {
                    return Err(obstacle(other));
                }
                _ => return Err(obstacle(factor)),
            },
            _ => return Err(obstacle(factor)),
        }
        Ok(())
    }

    fn read(&mut self, program: &Program, access: &'p Access, has_values: bool) -> Result<(), String> {
        let name = &access.tensor.name;
        let param = program.params.iter().position(|own| *own == access.tensor);
        let param = param.ok_or_else(|| format!("`{name}` is not a parameter"))?;
        match access.subscripts.len() {
            _ if !has_values && access.is_dense() => {
                return Err(format!("the dense `{name}` has no pattern to sample with"));
            }
            0 => self.scale.params.push(param),
            _ if access.has_distinct_indices() => self.tensors.push(Read { access, param, has_values }),
            _ => return Err(format!("the subscripts of `{name}` are not distinct, plain indices")),
        }
        Ok(())
    }
}

fn obstacle(expr: &Expr) -> String {
    // Such a reduction of a sparse operand stands inside a `where` that its author did not write.
    let other = expr.distinct(|node| match node {
        Expr::Reduce(reduction, ..) if *reduction != Reduction::Sum => Some(*reduction),
        _ => None,
    });
    match expr {
        _ if let Some(reduction) = other.first() => format!("it reduces with `sum`, not `{}`", reduction.name()),
        Expr::Apply(Operator::ADD | Operator::SUB, _) => "it has no `+` or `-` inside a product or a sum".into(),
        Expr::Apply(Operator::Cast(to), operands) => format!("it has no cast from {} to {to}", operands[0].element()),
        Expr::Apply(Operator::Arith(Opcode::Div), _) => "it has no `/`; multiply by a factor instead".into(),
        Expr::Apply(Operator::WHERE, _) => "it has no `where`".into(),
        Expr::Apply(Operator::Compare(_), _) | Expr::Within(_) => "it has no comparison".into(),
        Expr::Apply(Operator::Arith(opcode), _) => {
            format!("it has no `{}`", opcode.name().trim_start_matches("arith."))
        }
        Expr::Apply(Operator::Call(function), _) => format!("it has no `{}`", function.name()),
        Expr::Apply(..) => "it stores only the pattern of a sample, or of a product of two sparse matrices".into(),
        _ => "it takes no index or size as a number".into(),
    }
}
