//! Imports the scalar operations of the `arith`, `math` and `complex` dialects.
//!
//! MLIR's integers are signless, and each operation says how to interpret them, whereas sparsec's types carry the sign.
//! So an imported value keeps its MLIR type, and each operation casts its operands to a signed or an unsigned type.
//! sparsec does no arithmetic in 8 or 16 bits, so such values are widened for each operation and narrowed again:
//!
//! ```text
//! arith.maxui %a, %b : i8    =>    i8(max(u32(u8(a)), u32(u8(b))))
//! ```

use sparsec_dialects::{MathFunction, Number, NumberKind, Opcode, Predicate, Scalar};
use sparsec_mlir_messages::{ParsedAttribute, ParsedOp};

use super::{ImportResult, Importer};
use crate::interop::mlir::types::function_name;
use crate::tensor::{Expr, Fill, Operator};

/// Builds an operation, and folds it to a literal if all its operands are literals that are not complex.
fn apply<const N: usize>(operator: Operator, operands: [Expr; N]) -> Expr {
    let are_real = operands
        .iter()
        .all(|operand| matches!(operand, Expr::Literal(..)) && operand.element().kind() != NumberKind::Complex);
    let expr = Expr::apply(operator, operands);
    match expr.fill() {
        Fill::Constant(number) if are_real => Expr::Literal(number, expr.element()),
        _ => expr,
    }
}

fn arith<const N: usize>(opcode: Opcode, operands: [Expr; N]) -> Expr {
    apply(Operator::Arith(opcode), operands)
}

/// The literal `value`, in the element type of `like`.
fn literal_like(value: i128, like: &Expr) -> Expr {
    Expr::literal(Number::integer(value), like.element())
}

pub fn cast(value: Expr, to: Scalar) -> Expr {
    if value.element() == to { value } else { apply(Operator::Cast(to), [value]) }
}

/// Widens `value` to a type that sparsec computes in, treating an integer as signed. A true `i1` becomes -1.
pub fn signed(value: Expr) -> Expr {
    match value.element() {
        Scalar::Bool => arith(Opcode::Neg, [cast(value, Scalar::I32)]),
        narrow => cast(value, narrow.widened()),
    }
}

/// Widens the integer `value` to a type that sparsec computes in, treating its bits as unsigned.
pub fn unsigned(value: Expr) -> Expr {
    match value.element() {
        Scalar::I8 => cast(cast(value, Scalar::U8), Scalar::U32),
        Scalar::I16 => cast(cast(value, Scalar::U16), Scalar::U32),
        Scalar::I64 => cast(value, Scalar::U64),
        _ => cast(value, Scalar::U32),
    }
}

/// Casts `value` to the type `to`. A cast to `i1` keeps the lowest bit, as in MLIR, instead of comparing with 0.
fn narrow_to(value: Expr, to: Scalar) -> Expr {
    if to != Scalar::Bool || value.element() == to {
        return cast(value, to);
    }
    let wide = cast(value, Scalar::I64);
    let one = literal_like(1, &wide);
    cast(apply(Operator::Call(MathFunction::And), [wide, one]), to)
}

/// Casts `value` as `sparse_tensor.convert` casts an element. That treats an `i1` as a signed integer, like any other.
pub fn convert_element(value: Expr, to: Scalar) -> Expr {
    if value.element() == to { value } else { narrow_to(signed(value), to) }
}

/// Builds `where(condition, then, otherwise)`, with the element type of `then`.
pub fn choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    let ty = then.element();
    cast(apply(Operator::WHERE, [condition, cast(then, ty.widened()), cast(otherwise, ty.widened())]), ty)
}

fn compare(predicate: Predicate, left: &Expr, right: &Expr) -> Expr {
    apply(Operator::Compare(predicate), [left.clone(), right.clone()])
}

fn not(test: Expr) -> Expr {
    arith(Opcode::Not, [test])
}

/// Imports an `arith.cmpf`. Its predicates are, from 0: false, oeq, ogt, oge, olt, ole, one, ord, ueq, ugt, uge, ult,
/// ule, une, uno, true.
fn compare_floats(predicate: i64, x: &Expr, y: &Expr) -> Expr {
    use Predicate::*;
    match predicate {
        0 => Expr::literal(Number::ZERO, Scalar::Bool),
        1 => compare(Equal, x, y),
        2 => compare(Less, y, x),
        3 => compare(LessOrEqual, y, x),
        4 => compare(Less, x, y),
        5 => compare(LessOrEqual, x, y),
        6 => arith(Opcode::Or, [compare(Less, x, y), compare(Less, y, x)]),
        7 => not(arith(Opcode::Or, [compare(NotEqual, x, x), compare(NotEqual, y, y)])),
        13 => compare(NotEqual, x, y),
        // Each remaining predicate is true for NaN, and is the negation of an ordered predicate above.
        14 => not(compare_floats(7, x, y)),
        15 => not(compare_floats(0, x, y)),
        _ => not(compare_floats(14 - predicate, x, y)),
    }
}

/// Imports an `arith.cmpi`. Its predicates are, from 0: eq, ne, slt, sle, sgt, sge, ult, ule, ugt, uge.
fn compare_integers(predicate: i64, operands: [Expr; 2]) -> Expr {
    let [x, y] = operands.map(if predicate >= 6 { unsigned } else { signed });
    match predicate {
        0 => compare(Predicate::Equal, &x, &y),
        1 => compare(Predicate::NotEqual, &x, &y),
        2 | 6 => compare(Predicate::Less, &x, &y),
        3 | 7 => compare(Predicate::LessOrEqual, &x, &y),
        4 | 8 => compare(Predicate::Less, &y, &x),
        _ => compare(Predicate::LessOrEqual, &y, &x),
    }
}

fn complex(real: Expr, imaginary: Expr, ty: Scalar) -> Expr {
    match imaginary.fill() {
        Fill::Constant(Number::ZERO) => cast(real, ty),
        _ => arith(Opcode::Add, [cast(real, ty), arith(Opcode::TimesI, [cast(imaginary, ty)])]),
    }
}

/// The sparsec operation that does the same as the MLIR operation `name`, on signed or floating-point operands.
fn opcode(name: &str) -> Option<Opcode> {
    Some(match name.split_once('.').filter(|(dialect, _)| ["arith", "math", "complex"].contains(dialect))?.1 {
        "addf" | "addi" | "add" => Opcode::Add,
        "subf" | "subi" | "sub" => Opcode::Sub,
        "mulf" | "muli" | "mul" => Opcode::Mul,
        "divf" | "div" => Opcode::Div,
        "negf" | "neg" => Opcode::Neg,
        "minimumf" | "minsi" => Opcode::Min,
        "maximumf" | "maxsi" => Opcode::Max,
        "absf" | "absi" | "abs" => Opcode::Abs,
        "powf" | "ipowi" | "pow" => Opcode::Pow,
        "sqrt" => Opcode::Sqrt,
        "exp" => Opcode::Exp,
        "log" => Opcode::Log,
        "tanh" => Opcode::Tanh,
        "conj" => Opcode::Conj,
        _ => return None,
    })
}

/// Imports one of the less common functions, which have no opcode and are calls into the runtime. Returns `None` if
/// `name` is not one of them.
fn call(name: &str, operands: &[Expr]) -> Option<Expr> {
    let function =
        *MathFunction::ALL.iter().find(|function| function.is_callable() && function_name(**function) == name)?;
    let operand = |value: &Expr| match function.scalar() {
        Scalar::I64 => {
            cast(if name.ends_with("ui") { unsigned(value.clone()) } else { signed(value.clone()) }, Scalar::I64)
        }
        _ => signed(value.clone()),
    };
    let operator = Operator::Call(function);
    Some(if let [x, y] = operands {
        apply(operator, [operand(x), operand(y)])
    } else {
        apply(operator, [operand(&operands[0])])
    })
}

/// Imports an operation with one operand, or returns `None` if it is unknown. The caller casts the result to `to`.
fn import_unary(name: &str, x: Expr, to: Scalar) -> Option<Expr> {
    let (wide, is_a_bit) = (signed(x.clone()), x.element() == Scalar::Bool);
    let infinity = || Expr::literal(Number::float(f64::INFINITY), wide.element());
    Some(match name {
        "arith.extsi" | "arith.sitofp" | "arith.index_cast" if is_a_bit => wide,
        "arith.extui" | "arith.uitofp" | "arith.index_castui" if !is_a_bit => unsigned(x),
        "arith.extsi" | "arith.sitofp" | "arith.index_cast" | "arith.extui" | "arith.uitofp" | "arith.index_castui" => {
            x
        }
        "arith.extf" | "arith.truncf" | "arith.trunci" | "complex.re" => x,
        "arith.fptosi" => cast(wide, Scalar::I64),
        "arith.fptoui" => cast(wide, Scalar::U64),
        "complex.im" => arith(Opcode::Neg, [cast(arith(Opcode::TimesI, [x]), to)]),
        "math.rsqrt" => arith(Opcode::Div, [literal_like(1, &wide), arith(Opcode::Sqrt, [wide])]),
        "math.isnan" => compare(Predicate::NotEqual, &wide, &wide),
        "math.isinf" => compare(Predicate::Equal, &arith(Opcode::Abs, [wide.clone()]), &infinity()),
        "math.isfinite" => compare(Predicate::Less, &arith(Opcode::Abs, [wide.clone()]), &infinity()),
        _ => arith(opcode(name)?, [wide]),
    })
}

/// Imports an operation with two operands, or returns `None` if it is unknown. The caller casts the result to `to`.
fn import_binary(op: &ParsedOp, [x, y]: [Expr; 2], to: Scalar) -> Option<Expr> {
    let (predicate, [wide_x, wide_y]) = (
        op.attribute("predicate").and_then(ParsedAttribute::as_integer),
        [&x, &y].map(|operand| signed(operand.clone())),
    );
    Some(match (&*op.name, x.element() == Scalar::Bool) {
        ("arith.andi" | "arith.muli", true) => arith(Opcode::And, [x, y]),
        ("arith.ori", true) => arith(Opcode::Or, [x, y]),
        ("arith.xori", true) if y.fill() == Fill::Constant(Number::ONE) => not(x),
        ("arith.xori" | "arith.addi" | "arith.subi", true) => compare(Predicate::NotEqual, &wide_x, &wide_y),
        ("arith.cmpi", _) => compare_integers(predicate?, [x, y]),
        ("arith.cmpf", _) => compare_floats(predicate?, &wide_x, &wide_y),
        ("complex.eq", _) => compare(Predicate::Equal, &x, &y),
        ("complex.neq", _) => compare(Predicate::NotEqual, &x, &y),
        ("complex.create", _) => complex(x, y, to),
        ("arith.minui", _) => arith(Opcode::Min, [x, y].map(unsigned)),
        ("arith.maxui", _) => arith(Opcode::Max, [x, y].map(unsigned)),
        ("math.fpowi", _) => arith(Opcode::Pow, [wide_x.clone(), cast(wide_y, wide_x.element())]),
        (name @ ("arith.minnumf" | "arith.maxnumf"), _) => {
            let or_else = |value: &Expr, other: &Expr| {
                choose(compare(Predicate::NotEqual, value, value), other.clone(), value.clone())
            };
            let opcode = if name == "arith.minnumf" { Opcode::Min } else { Opcode::Max };
            arith(opcode, [or_else(&wide_x, &wide_y), or_else(&wide_y, &wide_x)])
        }
        (name, _) => arith(opcode(name)?, [wide_x, wide_y]),
    })
}

impl Importer<'_> {
    pub(super) fn constant(&self, value: &ParsedAttribute, ty: Scalar) -> ImportResult<Expr> {
        match value {
            ParsedAttribute::Integer(value) => Ok(Expr::literal(Number::integer((*value).into()), ty)),
            ParsedAttribute::Float(value) => Ok(Expr::literal(Number::float(*value), ty)),
            ParsedAttribute::List(parts) if let [real, imaginary] = &parts[..] => {
                Ok(complex(self.constant(real, ty.part())?, self.constant(imaginary, ty.part())?, ty))
            }
            _ => Err(self.refusal(" with this value")),
        }
    }

    pub(super) fn import_arithmetic(&mut self, op: &ParsedOp) -> ImportResult<Expr> {
        let is_known = ["arith.", "math.", "complex."].iter().any(|prefix| op.name.starts_with(prefix))
            || op.name == "linalg.index"
            || op.name == "affine.apply";
        let ([result], true) = (&op.results[..], is_known) else { return Err(self.refusal("")) };
        let (to, operands) = (
            self.element(&result.ty)?,
            op.operands.iter().map(|operand| self.scalar(operand)).collect::<ImportResult<Vec<_>>>()?,
        );
        let value = match (&*op.name, &operands[..]) {
            ("arith.constant" | "complex.constant", []) if let Some(value) = op.attribute("value") => {
                Some(self.constant(value, to)?)
            }
            ("linalg.index", []) => {
                let position = op.attribute("dim").and_then(ParsedAttribute::as_integer);
                position
                    .and_then(|position| self.loops.get(position as usize))
                    .map(|index| Expr::Coordinate(index.into()))
            }
            ("affine.apply", _) if let Some(ParsedAttribute::Map { results, .. }) = op.attribute("map") => {
                let constant = |value: i64| Expr::literal(Number::integer(value.into()), Scalar::I64);
                let terms = results[0]
                    .weights
                    .iter()
                    .zip(&operands)
                    .map(|(&weight, operand)| arith(Opcode::Mul, [operand.clone(), constant(weight)]));
                Some(
                    terms
                        .chain([constant(results[0].offset)])
                        .reduce(|sum, term| arith(Opcode::Add, [sum, term]))
                        .expect("it has an offset"),
                )
            }
            ("arith.select", [condition, then, otherwise]) => {
                Some(choose(condition.clone(), then.clone(), otherwise.clone()))
            }
            ("math.fma" | "math.clampf", [_, _, _]) => {
                let [first, second] =
                    if op.name == "math.fma" { [Opcode::Mul, Opcode::Add] } else { [Opcode::Max, Opcode::Min] };
                let [x, y, z] = [0, 1, 2].map(|position| signed(operands[position].clone()));
                Some(arith(second, [arith(first, [x, y]), z]))
            }
            (name, [x]) => import_unary(name, x.clone(), to).or_else(|| call(name, &operands)),
            (name, [x, y]) => import_binary(op, [x.clone(), y.clone()], to).or_else(|| call(name, &operands)),
            _ => None,
        };
        value.map(|value| narrow_to(value, to)).ok_or_else(|| self.refusal(""))
    }
}
