//! `.sparse` text as parsed.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Format, Span};

use crate::tensor::{MAX_DEPTH, MAX_NODES};

#[derive(Clone, Copy, Debug)]
pub struct Name<'s> {
    pub text: &'s str,
    pub span: Span,
}

#[derive(Default)]
pub struct File<'s> {
    pub formats: Vec<(Name<'s>, FormatUse<'s>)>,
    pub kernels: Vec<Kernel<'s>>,
}

pub struct Kernel<'s> {
    pub name: Name<'s>,
    pub params: Vec<Param<'s>>,
    pub results: Vec<Param<'s>>,
    pub statements: Vec<Statement<'s>>,
}

pub struct Param<'s> {
    /// `static` or `inout`.
    pub modifier: Option<Name<'s>>,
    pub name: Name<'s>,
    pub ty: Type<'s>,
}

pub struct Type<'s> {
    pub element: Name<'s>,
    pub shape: Vec<Expr<'s>>,
    pub format: Option<FormatUse<'s>>,
    pub span: Span,
}

pub enum FormatUse<'s> {
    /// A name, and the sizes that follow it.
    Named(Name<'s>, Vec<Name<'s>>),
    Written(Format, Span),
}

#[derive(Clone)]
pub struct Statement<'s> {
    pub is_let: bool,
    pub target: Name<'s>,
    pub subscripts: Option<Vec<Expr<'s>>>,
    /// `=`, `+=` or `-=`.
    pub operator: Name<'s>,
    pub value: Expr<'s>,
}

#[derive(Clone)]
pub struct Expr<'s> {
    pub kind: ExprKind<'s>,
    pub span: Span,
    depth: usize,
    nodes: usize,
}

#[derive(Clone)]
pub enum ExprKind<'s> {
    Number(&'s str),
    Text,
    Name(&'s str),
    Subscripted(Name<'s>, Vec<Expr<'s>>),
    /// Each argument may have a keyword.
    Call(Name<'s>, Vec<(Option<Name<'s>>, Expr<'s>)>),
    /// `sum[indices](body)`
    Reduction(Name<'s>, Vec<Expr<'s>>, Box<Expr<'s>>),
    /// `operand.T`
    Attribute(Box<Expr<'s>>, Name<'s>),
    Unary(Name<'s>, Box<Expr<'s>>),
    Binary(Name<'s>, Box<Expr<'s>>, Box<Expr<'s>>),
}

impl<'s> Expr<'s> {
    /// Refuses a tree past the limits as soon as it is built, before anything recurses over it.
    pub fn new(start: usize, kind: ExprKind<'s>, end: usize) -> Result<Expr<'s>, Diagnostic> {
        let mut expr = Expr { kind, span: Span::new(start, end), depth: 0, nodes: 0 };
        let children = expr.children();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        let is_leaf = matches!(expr.kind, ExprKind::Subscripted(..)) && depth <= 2;
        let nodes = 1 + if is_leaf { 0 } else { children.iter().map(|child| child.nodes).sum::<usize>() };
        (expr.depth, expr.nodes) = (depth, nodes);
        let too_large = |what: String| Diagnostic::new(Span::new(end - 1, end), what).help("split it with `let`");
        match (depth > MAX_DEPTH, nodes > MAX_NODES) {
            (true, _) => Err(too_large(format!("the expression is nested deeper than the limit of {MAX_DEPTH}"))),
            (_, true) => Err(too_large(format!("the expression has more than the limit of {MAX_NODES} operations"))),
            _ => Ok(expr),
        }
    }

    pub fn children(&self) -> Vec<&Expr<'s>> {
        match &self.kind {
            ExprKind::Number(_) | ExprKind::Text | ExprKind::Name(_) => Vec::new(),
            ExprKind::Subscripted(_, subscripts) => subscripts.iter().collect(),
            ExprKind::Call(_, arguments) => arguments.iter().map(|(_, argument)| argument).collect(),
            ExprKind::Reduction(_, indices, body) => indices.iter().chain([&**body]).collect(),
            ExprKind::Attribute(operand, _) | ExprKind::Unary(_, operand) => vec![operand],
            ExprKind::Binary(_, left, right) => vec![left, right],
        }
    }

    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// Whether it is made of numbers alone, of which `inf` is one unless a tensor has that name.
    pub fn is_constant(&self, has_inf: bool) -> bool {
        match self.kind {
            ExprKind::Name(name) => has_inf && name == "inf",
            ExprKind::Subscripted(..) => false,
            _ => self.children().iter().all(|child| child.is_constant(has_inf)),
        }
    }

    /// A copy with the values of `constants` in place of their names.
    pub fn with_constants(&self, constants: &FxHashMap<&str, Expr<'s>>) -> Result<Expr<'s>, Diagnostic> {
        let boxed = |operand: &Expr<'s>| operand.with_constants(constants).map(Box::new);
        let kind = match &self.kind {
            ExprKind::Name(name) if let Some(constant) = constants.get(name) => constant.kind.clone(),
            ExprKind::Call(function, arguments) => {
                let argument =
                    |(keyword, value): &(Option<Name<'s>>, Expr<'s>)| Ok((*keyword, value.with_constants(constants)?));
                ExprKind::Call(*function, arguments.iter().map(argument).collect::<Result<_, _>>()?)
            }
            ExprKind::Reduction(name, indices, body) => ExprKind::Reduction(*name, indices.clone(), boxed(body)?),
            ExprKind::Attribute(operand, name) => ExprKind::Attribute(boxed(operand)?, *name),
            ExprKind::Unary(operator, operand) => ExprKind::Unary(*operator, boxed(operand)?),
            ExprKind::Binary(operator, left, right) => ExprKind::Binary(*operator, boxed(left)?, boxed(right)?),
            _ => return Ok(self.clone()),
        };
        Expr::new(self.span.start, kind, self.span.end)
    }

    pub fn as_name(&self) -> Option<Name<'s>> {
        if let ExprKind::Name(text) = self.kind { Some(Name { text, span: self.span }) } else { None }
    }

    /// A whole number, maybe negated.
    pub fn as_integer(&self) -> Option<i128> {
        match &self.kind {
            ExprKind::Number(digits) => digits.parse().ok(),
            ExprKind::Unary(Name { text: "-", .. }, operand) => operand.as_integer().map(|value| -value),
            _ => None,
        }
    }
}

pub fn no_repeats<'s>(kind: &str, names: impl IntoIterator<Item = Name<'s>>) -> Result<(), Diagnostic> {
    let mut seen = FxHashMap::default();
    names.into_iter().try_for_each(|name| match seen.insert(name.text, name.span) {
        Some(first) => {
            Err(Diagnostic::new(name.span, format!("the {kind} `{}` appears twice", name.text))
                .label(first, "first here"))
        }
        None => Ok(()),
    })
}
