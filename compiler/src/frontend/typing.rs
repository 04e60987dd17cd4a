//! The types that a statement computes in.
//!
//! Its kind is found apart for each *region*: the value, and each operand of a comparison or of logic. So
//! `where(x > 0.5, m, n)` compares floats and chooses between integers. A comparison and a cast also have a precision
//! of their own, which shares only the width of floats with the statement.

use sparsec_dialects::{NumberKind, Scalar};

use super::ast::{Expr, ExprKind, Name};
use super::elementwise;
use super::scope::Scope;

const COMPARISONS: [&str; 6] = ["<", "<=", ">", ">=", "==", "!="];

#[derive(Clone, Copy, Default)]
pub struct Precision {
    has_signed: bool,
    /// The bytes of the widest integer, of the widest unsigned one, and of the widest float or part of a complex number.
    integer: usize,
    unsigned: usize,
    float: usize,
    /// The greatest whole number written.
    literal: u64,
    /// The bytes of the widest float in a condition inside the region, or in the statement around it.
    nearby_float: usize,
    /// Whether to compute in `f64` where no operand is a float.
    defaults_to_double: bool,
}

impl Precision {
    pub fn of(expr: &Expr, scope: &Scope) -> Precision {
        Precision::default().with_operands(expr, scope)
    }

    /// That of a `let`, which has no result to take a float from.
    pub fn of_temporary(value: &Expr, scope: &Scope) -> Precision {
        let own = Precision::of(value, scope);
        let floats = scope.signature().map(|ty| ty.element).filter(|element| element.kind() >= NumberKind::Float);
        match floats.map(|element| element.part().bytes()).max() {
            Some(8) => Precision { defaults_to_double: true, ..own },
            // A scale such as `1 / sqrt(D)` must not turn a whole kernel of `f32` into one of `f64`.
            Some(_) if !reads_wide_integers(value, scope) => own.with(Scalar::F32),
            _ => own,
        }
    }

    /// That of a comparison or a cast of `operands`, in a region of this precision.
    pub fn inside(self, operands: &[&Expr], scope: &Scope) -> Precision {
        let Precision { float, nearby_float, defaults_to_double, .. } = self;
        let start = Precision { nearby_float: nearby_float.max(float), defaults_to_double, ..Precision::default() };
        operands.iter().fold(start, |precision, operand| precision.with_operands(operand, scope))
    }

    pub fn with(mut self, ty: Scalar) -> Precision {
        match ty.kind() {
            NumberKind::Bool => {}
            NumberKind::Integer => {
                self.has_signed |= ty.is_signed_integer();
                self.integer = self.integer.max(ty.bytes());
                self.unsigned = self.unsigned.max(if ty.is_signed_integer() { 0 } else { ty.bytes() });
            }
            NumberKind::Float | NumberKind::Complex => self.float = self.float.max(ty.part().bytes()),
        }
        self
    }

    fn with_operands(self, expr: &Expr, scope: &Scope) -> Precision {
        match &expr.kind {
            ExprKind::Number(digits) => Precision { literal: self.literal.max(digits.parse().unwrap_or(0)), ..self },
            ExprKind::Unary(..) if let Some(negative @ ..0) = expr.as_integer() => {
                let narrow = [Scalar::I16, Scalar::I32].into_iter().find(|ty| negative >= ty.limits()[0]);
                self.with(narrow.unwrap_or(Scalar::I64))
            }
            ExprKind::Name("inf") if scope.element_of("inf").is_none() => self,
            ExprKind::Name(name) | ExprKind::Subscripted(Name { text: name, .. }, _) => {
                self.with(scope.element_of(name).unwrap_or(Scalar::I64))
            }
            ExprKind::Call(function, _) if let Some(to) = cast(function.text) => self.with(to),
            // A truth value has no sign, whatever was compared.
            _ if operator(expr).is_some_and(is_condition) => {
                let inner = self.inside(&operands(expr), scope);
                let nearby_float = self.nearby_float.max(inner.float).max(inner.nearby_float);
                Precision { integer: self.integer.max(inner.integer), nearby_float, ..self }
            }
            _ => operands(expr).into_iter().fold(self, |precision, operand| precision.with_operands(operand, scope)),
        }
    }

    pub fn has_signed(self) -> bool {
        self.has_signed
    }

    fn is_double(self) -> bool {
        // An `f32` cannot hold every integer of 32 bits.
        let has_wide_integers = self.integer >= 4 || self.literal > u16::MAX.into();
        self.float.max(self.nearby_float) == 8 || (self.float == 0 && (has_wide_integers || self.defaults_to_double))
    }

    pub fn element(self, kind: NumberKind) -> Scalar {
        match kind {
            NumberKind::Bool => Scalar::Bool,
            NumberKind::Integer if self.unsigned >= 4 && self.has_signed => Scalar::I64,
            NumberKind::Integer if self.unsigned == 8 || self.literal > i64::MAX as u64 => Scalar::U64,
            NumberKind::Integer if self.unsigned == 4 && self.literal <= u32::MAX.into() => Scalar::U32,
            NumberKind::Integer if self.integer == 8 || self.literal > i32::MAX as u64 => Scalar::I64,
            NumberKind::Integer => Scalar::I32,
            NumberKind::Float => [Scalar::F32, Scalar::F64][usize::from(self.is_double())],
            NumberKind::Complex => [Scalar::C64, Scalar::C128][usize::from(self.is_double())],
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

/// The symbol or the function that `expr` applies.
fn operator<'s>(expr: &Expr<'s>) -> Option<&'s str> {
    match &expr.kind {
        ExprKind::Call(name, _)
        | ExprKind::Reduction(name, ..)
        | ExprKind::Unary(name, _)
        | ExprKind::Binary(name, ..) => Some(name.text),
        _ => None,
    }
}

fn is_condition(operator: &str) -> bool {
    COMPARISONS.contains(&operator) || matches!(operator, "&&" | "||" | "!" | "stored" | "any" | "all")
}

/// The types that the values of `expr` are made from, none of them widened. Numbers, indices and sizes have none.
fn sources(expr: &Expr, scope: &Scope) -> Vec<Scalar> {
    match (&expr.kind, operator(expr)) {
        (ExprKind::Name(name) | ExprKind::Subscripted(Name { text: name, .. }, _), _) => {
            scope.unwidened.get(*name).copied().or(scope.element_of(name)).into_iter().collect()
        }
        (_, Some(name)) if let Some(to) = cast(name) => vec![to],
        (_, Some(name)) if is_condition(name) => Vec::new(),
        (_, name) => {
            let values = operands(expr).into_iter().skip(usize::from(name == Some("where")));
            values.flat_map(|operand| sources(operand, scope)).collect()
        }
    }
}

fn reads_wide_integers(expr: &Expr, scope: &Scope) -> bool {
    sources(expr, scope).iter().any(|ty| ty.kind() == NumberKind::Integer && ty.bytes() >= 4)
}

/// The type that `expr` would have if narrow integers were not widened to 32 bits.
pub fn unwidened(expr: &Expr, scope: &Scope) -> Scalar {
    use Scalar::{I8, I16, U8, U16};
    let (precision, sources) = (Precision::of(expr, scope), sources(expr, scope));
    let widened = precision.element(kind(expr, scope));
    if widened.kind() != NumberKind::Integer || sources.iter().all(|&ty| ty == Scalar::Bool) {
        return widened;
    }
    let holds_all = |ty: &Scalar| {
        let [least, greatest] = ty.limits();
        let holds = |source: &Scalar| least <= source.limits()[0] && source.limits()[1] <= greatest;
        sources.iter().filter(|&&source| source != Scalar::Bool).all(holds) && greatest >= precision.literal.into()
    };
    [I8, U8, I16, U16].into_iter().find(holds_all).unwrap_or(widened)
}

/// The least kind that the region around `expr` can have.
pub fn kind(expr: &Expr, scope: &Scope) -> NumberKind {
    let widest = |skipped: usize| {
        operands(expr).iter().skip(skipped).map(|operand| kind(operand, scope)).max().unwrap_or(NumberKind::Bool)
    };
    let name = match &expr.kind {
        ExprKind::Number(digits) => {
            return if digits.parse::<u64>().is_ok() { NumberKind::Integer } else { NumberKind::Float };
        }
        ExprKind::Unary(..) if expr.as_integer().is_some_and(|value| value < i64::MIN.into()) => {
            return NumberKind::Float;
        }
        ExprKind::Name(name) | ExprKind::Subscripted(Name { text: name, .. }, _) => {
            return scope
                .element_of(name)
                .map_or(if *name == "inf" { NumberKind::Float } else { NumberKind::Integer }, Scalar::kind);
        }
        _ => operator(expr),
    };
    let Some(name) = name else { return widest(0) };
    match name {
        _ if let Some(to) = cast(name) => to.kind(),
        _ if is_condition(name) => NumberKind::Bool,
        "where" => widest(1),
        "min" | "max" | "take" if operands(expr).len() == 1 => widest(0),
        "imag" => NumberKind::Float,
        _ if let Some(function) = elementwise::named(name) => function.kind_for(widest(0)),
        "abs" => widest(0).clamp(NumberKind::Integer, NumberKind::Float),
        "/" => widest(0).max(NumberKind::Float),
        _ => widest(0).max(NumberKind::Integer),
    }
}
