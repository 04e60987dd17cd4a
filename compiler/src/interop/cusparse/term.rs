//! Flattens a statement into a sum of terms, each a product of scalars and tensors. In this normal form it is easy to
//! match against cuSPARSE's `alpha * a @ b + beta * c`, however the user wrote it.
//!
//! ```text
//! sum[j](2 * a[i, j] * x[j]) - z[i]    =>    scale 2,   tensors a and x,  summed over j
//!                                            scale -1,  tensor z
//! ```

use sparsec_dialects::{Number, Opcode, Reduction, Scalar};

use super::ScaleFactor;
use crate::tensor::{Access, Expr, IndexVar, Loop, Operator, Program};

/// `scale` times the product of `tensors`, summed over the indices `summed`. Where each sum stood within the product
/// does not matter, because its index is used nowhere outside it.
#[derive(Default)]
pub struct ProductTerm<'p> {
    pub scale: ScaleFactor,
    pub tensors: Vec<ParamRead<'p>>,
    pub summed: Vec<IndexVar>,
}

/// An access to the kernel's parameter at position `param`.
#[derive(Clone, Copy)]
pub struct ParamRead<'p> {
    pub access: &'p Access,
    pub param: usize,
    /// False for `stored(a)`, which reads only the pattern of `a`.
    pub has_values: bool,
}

/// Splits `expr` into terms. All the arithmetic must be in the element type of `expr`. The error explains why cuSPARSE
/// cannot compute the expression.
pub fn split<'p>(program: &Program, expr: &'p Expr) -> Result<Vec<ProductTerm<'p>>, String> {
    let negated = |expr| {
        let mut terms = split(program, expr)?;
        terms.iter_mut().for_each(ProductTerm::negate);
        Ok::<_, String>(terms)
    };
    let (mut terms, right_terms) = match expr {
        Expr::Apply(Operator::ADD, operands) => (split(program, &operands[0])?, split(program, &operands[1])?),
        Expr::Apply(Operator::SUB, operands) => (split(program, &operands[0])?, negated(&operands[1])?),
        Expr::Apply(Operator::NEG, operands) => return negated(&operands[0]),
        _ => {
            let mut term = ProductTerm::default();
            return term.multiply(program, expr).map(|()| vec![term]);
        }
    };
    terms.extend(right_terms);
    Ok(terms)
}

impl<'p> ProductTerm<'p> {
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
            Expr::Apply(Operator::MUL, operands) => {
                operands.iter().try_for_each(|operand| self.multiply(program, operand))?
            }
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
        let param = program.params.iter().position(|param| *param == access.tensor);
        let param = param.ok_or_else(|| format!("`{name}` is not a parameter"))?;
        match access.subscripts.len() {
            _ if !has_values && access.is_dense() => {
                return Err(format!("the dense `{name}` has no pattern to sample with"));
            }
            0 => self.scale.params.push(param),
            _ if access.has_distinct_indices() => self.tensors.push(ParamRead { access, param, has_values }),
            _ => return Err(format!("the subscripts of `{name}` are not distinct, plain indices")),
        }
        Ok(())
    }
}

/// Explains why cuSPARSE cannot take `expr` as a factor.
fn obstacle(expr: &Expr) -> String {
    // Name a reduction other than `sum` first. Over a sparse operand, the front end wraps it in a `where`, and a
    // message about a `where` that the user never wrote would be confusing.
    let other_reductions = expr.distinct(|node| match node {
        Expr::Reduce(reduction, ..) if *reduction != Reduction::Sum => Some(*reduction),
        _ => None,
    });
    match expr {
        _ if let Some(reduction) = other_reductions.first() => {
            format!("it reduces with `sum`, not `{}`", reduction.name())
        }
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
