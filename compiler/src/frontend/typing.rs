//! Chooses the type that each part of a statement computes in. A statement computes in the widest type among its
//! operands and its result, so the type is found before the expression is translated.
//!
//! A type has two parts. The *kind* is bool, integer, float or complex. The [`Precision`] picks a width and a sign
//! within the kind.
//!
//! Both apply to a *region*, which here means a part of an expression that computes in one type, and is unrelated to
//! the IR's regions. The statement's value is a region, and so are the operands of each comparison, logical operator
//! and cast. So `where(x > 0.5, m, n)` compares floats and chooses between integers. An inner region takes only the
//! width of floats from the statement around it.

use sparsec_dialects::{NumberKind, Scalar};

use super::ast::{ExprKind, ExprSyntax, Lexeme};
use super::elementwise;
use super::scope::KernelScope;

const COMPARISONS: [&str; 6] = ["<", "<=", ">", ">=", "==", "!="];

/// A summary of a region's operands, from which [`Precision::element`] picks a type of any kind.
#[derive(Clone, Copy, Default)]
pub struct Precision {
    /// Whether any operand is a signed integer.
    has_signed: bool,
    /// The width of the widest integer, in bytes, or 0 if there is none.
    integer: usize,
    /// The width of the widest unsigned integer, in bytes, or 0.
    unsigned: usize,
    /// The width of the widest float, or real part of a complex number, in bytes, or 0.
    float: usize,
    /// The largest integer literal.
    literal: u64,
    /// The width of the widest float, in bytes, in a condition inside the region or in the statement around it.
    nearby_float: usize,
    /// Whether to compute in `f64` where no operand is a float.
    defaults_to_double: bool,
}

impl Precision {
    pub fn of(expr: &ExprSyntax, scope: &KernelScope) -> Precision {
        Precision::default().with_operands(expr, scope)
    }

    /// Returns the precision of a `let`. A `let` has no declared type, so the floats in the kernel's signature help to
    /// decide the width of its floats.
    pub fn of_temporary(value: &ExprSyntax, scope: &KernelScope) -> Precision {
        let precision = Precision::of(value, scope);
        let floats = scope.signature().map(|ty| ty.element).filter(|element| element.kind() >= NumberKind::Float);
        match floats.map(|element| element.part().bytes()).max() {
            Some(8) => Precision { defaults_to_double: true, ..precision },
            // A scale such as `1 / sqrt(D)` must not turn a whole kernel of `f32` into one of `f64`.
            Some(_) if !reads_wide_integers(value, scope) => precision.with(Scalar::F32),
            _ => precision,
        }
    }

    /// Returns the precision of an inner region, such as a comparison or a cast, that has these `operands`. `self` is
    /// the region around it.
    pub fn for_operands(self, operands: &[&ExprSyntax], scope: &KernelScope) -> Precision {
        let Precision { float, nearby_float, defaults_to_double, .. } = self;
        let start = Precision { nearby_float: nearby_float.max(float), defaults_to_double, ..Precision::default() };
        operands.iter().fold(start, |precision, operand| precision.with_operands(operand, scope))
    }

    /// Returns the precision with one more operand, of type `ty`.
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

    fn with_operands(self, expr: &ExprSyntax, scope: &KernelScope) -> Precision {
        match &expr.kind {
            ExprKind::Number(digits) => Precision { literal: self.literal.max(digits.parse().unwrap_or(0)), ..self },
            ExprKind::Unary(..) if let Some(negative @ ..0) = expr.as_integer() => {
                let narrow = [Scalar::I16, Scalar::I32].into_iter().find(|ty| negative >= ty.limits()[0]);
                self.with(narrow.unwrap_or(Scalar::I64))
            }
            ExprKind::Name("inf") if scope.element_of("inf").is_none() => self,
            ExprKind::Name(name) | ExprKind::Subscripted(Lexeme { text: name, .. }, _) => {
                self.with(scope.element_of(name).unwrap_or(Scalar::I64))
            }
            _ if let Some(to) = operator(expr).and_then(fixed_result_type) => self.with(to),
            // The result of a condition is 0 or 1, so its operands affect the widths but not the sign.
            _ if operator(expr).is_some_and(is_condition) => {
                let inner = self.for_operands(&operands(expr), scope);
                let nearby_float = self.nearby_float.max(inner.float).max(inner.nearby_float);
                Precision { integer: self.integer.max(inner.integer), nearby_float, ..self }
            }
            _ => operands(expr).into_iter().fold(self, |precision, operand| precision.with_operands(operand, scope)),
        }
    }

    pub fn has_signed(self) -> bool {
        self.has_signed
    }

    /// Whether floats are computed in `f64` rather than `f32`.
    fn is_double(self) -> bool {
        // An `f32` cannot hold every integer of 32 bits.
        let has_wide_integers = self.integer >= 4 || self.literal > u16::MAX.into();
        self.float.max(self.nearby_float) == 8 || (self.float == 0 && (has_wide_integers || self.defaults_to_double))
    }

    /// Returns the type to compute in for numbers of this `kind`.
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

/// Returns the element type called `name`, such as `f32`. A function of that name is a cast.
pub fn element_type_named(name: &str) -> Option<Scalar> {
    Scalar::from_name(name).filter(|scalar| scalar.is_element())
}

/// Returns the type that the function `name` gives whatever its operand is, if it has one.
fn fixed_result_type(name: &str) -> Option<Scalar> {
    element_type_named(name).or(matches!(name, "count" | "argmax" | "argmin" | "nonzero").then_some(Scalar::I64))
}

/// Returns the children of `expr` whose types affect its type. Indices, axes, options and the integers of a `take` do
/// not.
fn operands<'a, 's>(expr: &'a ExprSyntax<'s>) -> Vec<&'a ExprSyntax<'s>> {
    let mut children = expr.children();
    match &expr.kind {
        ExprKind::Reduction(_, _, body) => return vec![body],
        ExprKind::Call(function, _)
            if matches!(
                function.text,
                "take"
                    | "sum"
                    | "prod"
                    | "any"
                    | "all"
                    | "keep"
                    | "softmax"
                    | "tril"
                    | "triu"
                    | "cumsum"
                    | "from_coordinates"
                    | "reshape"
                    | "top_k"
            ) =>
        {
            children.truncate(1)
        }
        ExprKind::Call(Lexeme { text: "compress", .. }, _) => return children.into_iter().skip(1).take(1).collect(),
        ExprKind::Call(_, arguments) => {
            children.truncate(arguments.iter().take_while(|(keyword, _)| keyword.is_none()).count())
        }
        _ => {}
    }
    children.retain(|child| !matches!(child.kind, ExprKind::Text));
    children
}

/// The symbol or the function that `expr` applies.
fn operator<'s>(expr: &ExprSyntax<'s>) -> Option<&'s str> {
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

/// Returns the types, before widening, of the tensors and casts that the value of `expr` comes from. Literals, indices,
/// sizes and conditions contribute none.
fn source_types(expr: &ExprSyntax, scope: &KernelScope) -> Vec<Scalar> {
    match (&expr.kind, operator(expr)) {
        (ExprKind::Name(name) | ExprKind::Subscripted(Lexeme { text: name, .. }, _), _) => {
            scope.unwidened.get(*name).copied().or(scope.element_of(name)).into_iter().collect()
        }
        (_, Some(name)) if let Some(to) = fixed_result_type(name) => vec![to],
        (_, Some(name)) if is_condition(name) => Vec::new(),
        (_, name) => {
            let values = operands(expr).into_iter().skip(usize::from(name == Some("where")));
            values.flat_map(|operand| source_types(operand, scope)).collect()
        }
    }
}

fn reads_wide_integers(expr: &ExprSyntax, scope: &KernelScope) -> bool {
    source_types(expr, scope).iter().any(|ty| ty.kind() == NumberKind::Integer && ty.bytes() >= 4)
}

/// The type that `expr` would have if narrow integers were not widened to 32 bits.
pub fn unwidened_type(expr: &ExprSyntax, scope: &KernelScope) -> Scalar {
    use Scalar::{I8, I16, U8, U16};
    let (precision, sources) = (Precision::of(expr, scope), source_types(expr, scope));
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

/// Returns the lowest kind of number in which `expr` can be computed.
pub fn kind(expr: &ExprSyntax, scope: &KernelScope) -> NumberKind {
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
        ExprKind::Name(name) | ExprKind::Subscripted(Lexeme { text: name, .. }, _) => {
            return scope
                .element_of(name)
                .map_or(if *name == "inf" { NumberKind::Float } else { NumberKind::Integer }, Scalar::kind);
        }
        _ => operator(expr),
    };
    let Some(name) = name else { return widest(0) };
    match name {
        _ if let Some(to) = fixed_result_type(name) => to.kind(),
        _ if is_condition(name) => NumberKind::Bool,
        "where" => widest(1),
        "min" | "max" | "take" if operands(expr).len() == 1 => widest(0),
        "keep" | "drop_zeros" | "diag" | "tril" | "triu" => widest(0),
        "compress" | "concat" | "from_coordinates" | "reshape" | "stack" | "top_k" => widest(0),
        "imag" => NumberKind::Float,
        _ if let Some(function) = elementwise::find(name) => function.kind_for(widest(0)),
        "abs" => widest(0).clamp(NumberKind::Integer, NumberKind::Float),
        "/" | "softmax" | "solve_triangular" => widest(0).max(NumberKind::Float),
        _ => widest(0).max(NumberKind::Integer),
    }
}
