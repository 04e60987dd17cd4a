//! The `arith`, `math` and `complex` operations on scalars.
//!
//! A value has the type that MLIR gives it. One of 8 or 16 bits is widened for each operation, and narrowed again.

use sparsec_dialects::{MathFunction, Number, NumberKind, Opcode, Predicate, Scalar};
use sparsec_mlir_messages::{Attribute, Operation};

use super::{Importer, Imports};
use crate::interop::mlir::types::function_name;
use crate::tensor::{Expr, Fill, Operator};

/// An operation, worked out if its operands are real constants.
fn apply<const N: usize>(operator: Operator, operands: [Expr; N]) -> Expr {
    let are_real =
        operands.iter().all(|own| matches!(own, Expr::Literal(..)) && own.element().kind() != NumberKind::Complex);
    let expr = Expr::apply(operator, operands);
    match expr.fill() {
        Fill::Constant(number) if are_real => Expr::Literal(number, expr.element()),
        _ => expr,
    }
}

fn arith<const N: usize>(opcode: Opcode, operands: [Expr; N]) -> Expr {
    apply(Operator::Arith(opcode), operands)
}

fn number(value: i128, like: &Expr) -> Expr {
    Expr::literal(Number::integer(value), like.element())
}

pub fn cast(value: Expr, to: Scalar) -> Expr {
    if value.element() == to { value } else { apply(Operator::Cast(to), [value]) }
}

/// `value`, in a type to compute in. A true `i1` is -1.
pub fn signed(value: Expr) -> Expr {
    match value.element() {
        Scalar::Bool => arith(Opcode::Neg, [cast(value, Scalar::I32)]),
        own => cast(value, own.widened()),
    }
}

/// The bits of an integer, as an unsigned one to compute in.
pub fn unsigned(value: Expr) -> Expr {
    match value.element() {
        Scalar::I8 => cast(cast(value, Scalar::U8), Scalar::U32),
        Scalar::I16 => cast(cast(value, Scalar::U16), Scalar::U32),
        Scalar::I64 => cast(value, Scalar::U64),
        _ => cast(value, Scalar::U32),
    }
}

/// `value` as the type `to`, of which an `i1` is the lowest bit.
fn narrowed(value: Expr, to: Scalar) -> Expr {
    if to != Scalar::Bool || value.element() == to {
        return cast(value, to);
    }
    let wide = cast(value, Scalar::I64);
    let one = number(1, &wide);
    cast(apply(Operator::Call(MathFunction::And), [wide, one]), to)
}

/// `value` as an element of a tensor that is converted to the type `to`. An `i1` converts as any signed integer does.
pub fn converted(value: Expr, to: Scalar) -> Expr {
    if value.element() == to { value } else { narrowed(signed(value), to) }
}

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

/// The predicates are numbered as in `arith.cmpf`.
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
        // Each of the others holds of NaN, and is the opposite of one above.
        14 => not(compare_floats(7, x, y)),
        15 => not(compare_floats(0, x, y)),
        _ => not(compare_floats(14 - predicate, x, y)),
    }
}

/// The predicates are numbered as in `arith.cmpi`.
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

/// The operation that `name` is, where it is one of ours on signed or real operands.
fn opcode(name: &str) -> Option<Opcode> {
    Some(match name.split_once('.').filter(|own| ["arith", "math", "complex"].contains(&own.0))?.1 {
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

/// A rarer function, which the runtime works out.
fn call(name: &str, operands: &[Expr]) -> Option<Expr> {
    let function = *MathFunction::ALL.iter().find(|own| own.is_callable() && function_name(**own) == name)?;
    let operand = |own: &Expr| match function.scalar() {
        Scalar::I64 => {
            cast(if name.ends_with("ui") { unsigned(own.clone()) } else { signed(own.clone()) }, Scalar::I64)
        }
        _ => signed(own.clone()),
    };
    let operator = Operator::Call(function);
    Some(if let [x, y] = operands {
        apply(operator, [operand(x), operand(y)])
    } else {
        apply(operator, [operand(&operands[0])])
    })
}

fn of_one(name: &str, x: Expr, to: Scalar) -> Option<Expr> {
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
        "math.rsqrt" => arith(Opcode::Div, [number(1, &wide), arith(Opcode::Sqrt, [wide])]),
        "math.isnan" => compare(Predicate::NotEqual, &wide, &wide),
        "math.isinf" => compare(Predicate::Equal, &arith(Opcode::Abs, [wide.clone()]), &infinity()),
        "math.isfinite" => compare(Predicate::Less, &arith(Opcode::Abs, [wide.clone()]), &infinity()),
        _ => arith(opcode(name)?, [wide]),
    })
}

fn of_two(op: &Operation, [x, y]: [Expr; 2], to: Scalar) -> Option<Expr> {
    let (predicate, [wide_x, wide_y]) =
        (op.attribute("predicate").and_then(Attribute::as_integer), [&x, &y].map(|own| signed(own.clone())));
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
            let or_else =
                |own: &Expr, other: &Expr| choose(compare(Predicate::NotEqual, own, own), other.clone(), own.clone());
            let opcode = if name == "arith.minnumf" { Opcode::Min } else { Opcode::Max };
            arith(opcode, [or_else(&wide_x, &wide_y), or_else(&wide_y, &wide_x)])
        }
        (name, _) => arith(opcode(name)?, [wide_x, wide_y]),
    })
}

impl Importer<'_> {
    pub(super) fn constant(&self, value: &Attribute, ty: Scalar) -> Imports<Expr> {
        match value {
            Attribute::Integer(value) => Ok(Expr::literal(Number::integer((*value).into()), ty)),
            Attribute::Float(value) => Ok(Expr::literal(Number::float(*value), ty)),
            Attribute::List(parts) if let [real, imaginary] = &parts[..] => {
                Ok(complex(self.constant(real, ty.part())?, self.constant(imaginary, ty.part())?, ty))
            }
            _ => Err(self.refusal(" with this value")),
        }
    }

    pub(super) fn arithmetic(&mut self, op: &Operation) -> Imports<Expr> {
        let is_known = ["arith.", "math.", "complex."].iter().any(|own| op.name.starts_with(own))
            || op.name == "linalg.index"
            || op.name == "affine.apply";
        let ([result], true) = (&op.results[..], is_known) else { return Err(self.refusal("")) };
        let (to, operands) =
            (self.element(&result.ty)?, op.operands.iter().map(|own| self.scalar(own)).collect::<Imports<Vec<_>>>()?);
        let value = match (&*op.name, &operands[..]) {
            ("arith.constant" | "complex.constant", []) if let Some(value) = op.attribute("value") => {
                Some(self.constant(value, to)?)
            }
            ("linalg.index", []) => {
                let number = op.attribute("dim").and_then(Attribute::as_integer);
                number.and_then(|number| self.loops.get(number as usize)).map(|index| Expr::Coordinate(index.into()))
            }
            ("affine.apply", _) if let Some(Attribute::Map { results, .. }) = op.attribute("map") => {
                let constant = |value: i64| Expr::literal(Number::integer(value.into()), Scalar::I64);
                let terms = results[0]
                    .weights
                    .iter()
                    .zip(&operands)
                    .map(|(&weight, own)| arith(Opcode::Mul, [own.clone(), constant(weight)]));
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
                let [x, y, z] = [0, 1, 2].map(|number| signed(operands[number].clone()));
                Some(arith(second, [arith(first, [x, y]), z]))
            }
            (name, [x]) => of_one(name, x.clone(), to).or_else(|| call(name, &operands)),
            (name, [x, y]) => of_two(op, [x.clone(), y.clone()], to).or_else(|| call(name, &operands)),
            _ => None,
        };
        value.map(|value| narrowed(value, to)).ok_or_else(|| self.refusal(""))
    }
}
