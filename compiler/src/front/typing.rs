//! The types that a statement computes in.
//!
//! Its precision comes from all its operands and its result. Its kind is found apart for each *region*: the value, and
//! each operand of a comparison or of logic. So `where(x > 0.5, m, n)` compares floats and chooses between integers.

use sparsec_dialects::{Kind, Scalar};

use super::ast::{Expr, ExprKind, Name};
use super::scope::Scope;

pub const COMPARISONS: [&str; 6] = ["<", "<=", ">", ">=", "==", "!="];

#[derive(Clone, Copy, Default)]
pub struct Precision {
    has_signed: bool,
    /// The bytes of the widest integer, of the widest unsigned one, and of the widest float or part of a complex number.
    integer: usize,
    unsigned: usize,
    float: usize,
    /// The greatest whole number written.
    literal: u64,
}

impl Precision {
    pub fn of(expr: &Expr, scope: &Scope) -> Precision {
        Precision::default().with_operands(expr, scope)
    }

    pub fn with(mut self, ty: Scalar) -> Precision {
        match ty.kind() {
            Kind::Bool => {}
            Kind::Integer => {
                self.has_signed |= ty.is_signed_integer();
                self.integer = self.integer.max(ty.bytes());
                self.unsigned = self.unsigned.max(if ty.is_signed_integer() { 0 } else { ty.bytes() });
            }
            Kind::Float | Kind::Complex => self.float = self.float.max(ty.part().bytes()),
        }
        self
    }

    fn with_operands(self, expr: &Expr, scope: &Scope) -> Precision {
        match &expr.kind {
            ExprKind::Number(digits) => Precision { literal: self.literal.max(digits.parse().unwrap_or(0)), ..self },
            ExprKind::Unary(..) if let Some(negative @ ..0) = expr.as_integer() => {
                self.with(if negative < i32::MIN.into() { Scalar::I64 } else { Scalar::I8 })
            }
            ExprKind::Name("inf") if scope.element_of("inf").is_none() => self,
            ExprKind::Name(name) | ExprKind::Subscripted(Name { text: name, .. }, _) => {
                self.with(scope.element_of(name).unwrap_or(Scalar::I64))
            }
            ExprKind::Call(function, _) if let Some(to) = cast(function.text) => self.with(to),
            _ => operands(expr).into_iter().fold(self, |precision, operand| precision.with_operands(operand, scope)),
        }
    }

    pub fn has_float(self) -> bool {
        self.float > 0
    }

    pub fn element(self, kind: Kind) -> Scalar {
        match kind {
            Kind::Bool => Scalar::Bool,
            Kind::Integer if self.unsigned >= 4 && self.has_signed => Scalar::I64,
            Kind::Integer if self.unsigned == 8 || self.literal > i64::MAX as u64 => Scalar::U64,
            Kind::Integer if self.unsigned == 4 && self.literal <= u32::MAX.into() => Scalar::U32,
            Kind::Integer if self.integer == 8 || self.literal > i32::MAX as u64 => Scalar::I64,
            Kind::Integer => Scalar::I32,
            Kind::Float => [Scalar::F32, Scalar::F64][usize::from(self.float == 8)],
            Kind::Complex => [Scalar::C64, Scalar::C128][usize::from(self.float == 8)],
        }
    }
}

/// The type that a function of this name casts to.
pub fn cast(name: &str) -> Option<Scalar> {
    Scalar::from_name(name).filter(|scalar| scalar.is_element())
}

/// The children of `expr` that are values, and not indices or options.
fn operands<'a, 's>(expr: &'a Expr<'s>) -> Vec<&'a Expr<'s>> {
    let mut children = expr.children();
    match &expr.kind {
        ExprKind::Reduction(_, _, body) => return vec![body],
        ExprKind::Call(function, _) if matches!(function.text, "take" | "sum" | "prod" | "any" | "all") => {
            children.truncate(1)
        }
        ExprKind::Call(_, arguments) => {
            children.truncate(arguments.iter().take_while(|(keyword, _)| keyword.is_none()).count())
        }
        _ => {}
    }
    children.retain(|child| !matches!(child.kind, ExprKind::Text));
    children
}

/// The least kind that the region around `expr` can have.
pub fn kind(expr: &Expr, scope: &Scope) -> Kind {
    let widest = |skipped: usize| {
        operands(expr).iter().skip(skipped).map(|operand| kind(operand, scope)).max().unwrap_or(Kind::Bool)
    };
    let name = match &expr.kind {
        ExprKind::Number(digits) => return if digits.parse::<u64>().is_ok() { Kind::Integer } else { Kind::Float },
        ExprKind::Name(name) | ExprKind::Subscripted(Name { text: name, .. }, _) => {
            return scope
                .element_of(name)
                .map_or(if *name == "inf" { Kind::Float } else { Kind::Integer }, Scalar::kind);
        }
        ExprKind::Text | ExprKind::Attribute(..) => return widest(0),
        ExprKind::Call(name, _)
        | ExprKind::Reduction(name, ..)
        | ExprKind::Unary(name, _)
        | ExprKind::Binary(name, ..) => name.text,
    };
    match name {
        _ if let Some(to) = cast(name) => to.kind(),
        _ if COMPARISONS.contains(&name) => Kind::Bool,
        "&&" | "||" | "!" | "stored" | "any" | "all" => Kind::Bool,
        "where" => widest(1),
        "min" | "max" | "take" if operands(expr).len() == 1 => widest(0),
        "abs" => widest(0).clamp(Kind::Integer, Kind::Float),
        "/" | "sqrt" | "exp" | "log" | "tanh" => widest(0).max(Kind::Float),
        _ => widest(0).max(Kind::Integer),
    }
}
