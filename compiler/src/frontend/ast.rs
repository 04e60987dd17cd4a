//! The syntax tree of `.sparse` text. Names are not yet resolved, and nothing is checked but the size of expressions.
//! The tree borrows its text from the source, which has the lifetime `'s`.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Format, Span};

use crate::tensor::{MAX_DEPTH, MAX_NODES};

/// The text of one token, such as a name or an operator, and where it stands in the source.
#[derive(Clone, Copy, Debug)]
pub struct Lexeme<'s> {
    pub text: &'s str,
    pub span: Span,
}

/// A whole source text: its `format` declarations and its kernels.
#[derive(Default)]
pub struct FileSyntax<'s> {
    pub formats: Vec<(Lexeme<'s>, FormatReference<'s>)>,
    pub kernels: Vec<KernelSyntax<'s>>,
}

pub struct KernelSyntax<'s> {
    pub name: Lexeme<'s>,
    pub params: Vec<ParamSyntax<'s>>,
    pub results: Vec<ParamSyntax<'s>>,
    pub body: Vec<LineSyntax<'s>>,
}

/// A parameter or a result of a kernel.
pub struct ParamSyntax<'s> {
    /// `static` or `inout`.
    pub modifier: Option<Lexeme<'s>>,
    pub name: Lexeme<'s>,
    pub ty: TypeSyntax<'s>,
}

impl ParamSyntax<'_> {
    pub fn is_inout(&self) -> bool {
        self.modifier.is_some_and(|modifier| modifier.text == "inout")
    }
}

#[derive(Clone)]
pub struct TypeSyntax<'s> {
    pub element: Lexeme<'s>,
    pub shape: Vec<ExprSyntax<'s>>,
    pub format: Option<FormatReference<'s>>,
    pub span: Span,
}

/// A format as it appears in a type or a declaration.
#[derive(Clone)]
pub enum FormatReference<'s> {
    /// A name and any sizes that follow it, such as `csr` or `bsr<4, 4>`.
    Named(Lexeme<'s>, Vec<Lexeme<'s>>),
    /// A format written out in full, such as `{ map = ... }`.
    Written(Format, Span),
}

/// One item of a kernel's body, or of a loop's.
pub enum LineSyntax<'s> {
    Statement(StatementSyntax<'s>),
    /// A loop, with its keyword.
    Loop(Lexeme<'s>, LoopHead<'s>, Vec<LineSyntax<'s>>),
    /// `scan index order: statement`
    Scan(Lexeme<'s>, Option<Lexeme<'s>>, StatementSyntax<'s>),
}

pub enum LoopHead<'s> {
    While(ExprSyntax<'s>),
    /// `for counter in first..end`
    For(Lexeme<'s>, Box<[ExprSyntax<'s>; 2]>),
}

impl<'s> LineSyntax<'s> {
    /// The statement, or those in the loop.
    pub fn statements(&self) -> Vec<&StatementSyntax<'s>> {
        match self {
            LineSyntax::Statement(statement) | LineSyntax::Scan(.., statement) => vec![statement],
            LineSyntax::Loop(.., body) => body.iter().flat_map(LineSyntax::statements).collect(),
        }
    }
}

/// The keyword of a statement that makes a new name.
#[derive(Clone)]
pub enum Declaration<'s> {
    Let,
    Var(Option<Box<TypeSyntax<'s>>>),
}

impl<'s> Declaration<'s> {
    pub fn with_type(self, ty: TypeSyntax<'s>) -> Result<Declaration<'s>, Diagnostic> {
        match self {
            Declaration::Let => {
                Err(Diagnostic::new(ty.span, "a `let` takes no type")
                    .help("write `var` to choose how a value is stored"))
            }
            Declaration::Var(_) => Ok(Declaration::Var(Some(ty.into()))),
        }
    }
}

#[derive(Clone)]
pub struct StatementSyntax<'s> {
    pub declaration: Option<Declaration<'s>>,
    pub target: Lexeme<'s>,
    /// The names after the first, as in `let q, r = divide(a, b)`.
    pub further_targets: Vec<Lexeme<'s>>,
    /// The subscripts on the left, or `None` for an assignment to a whole array.
    pub subscripts: Option<Vec<ExprSyntax<'s>>>,
    /// `=`, `+=` or `-=`, or the name before the `=` of `min=` and `max=`.
    pub operator: Lexeme<'s>,
    pub value: ExprSyntax<'s>,
}

#[derive(Clone)]
pub struct ExprSyntax<'s> {
    pub kind: ExprKind<'s>,
    pub span: Span,
    /// The height of the tree.
    depth: usize,
    /// The size of the tree. A read with simple subscripts, such as `a[i, j]`, counts as one node.
    nodes: usize,
}

#[derive(Clone)]
pub enum ExprKind<'s> {
    Number(&'s str),
    /// A string, such as the formula of an `einsum`. The span gives its text.
    Text,
    Name(&'s str),
    /// `tensor[subscripts]`
    Subscripted(Lexeme<'s>, Vec<ExprSyntax<'s>>),
    /// `operand[1:, 0]`. Each subscript is a range or a size.
    Sliced(Box<ExprSyntax<'s>>, Vec<ExprSyntax<'s>>),
    /// `start:stop:step`, as a subscript.
    Range(Box<[Option<ExprSyntax<'s>>; 3]>),
    /// `function(arguments)`. Each argument may have a keyword, as in `axis=1`.
    Call(Lexeme<'s>, Vec<(Option<Lexeme<'s>>, ExprSyntax<'s>)>),
    /// `sum[indices](body)`
    Reduction(Lexeme<'s>, Vec<ExprSyntax<'s>>, Box<ExprSyntax<'s>>),
    /// `operand.T`
    Attribute(Box<ExprSyntax<'s>>, Lexeme<'s>),
    Unary(Lexeme<'s>, Box<ExprSyntax<'s>>),
    Binary(Lexeme<'s>, Box<ExprSyntax<'s>>, Box<ExprSyntax<'s>>),
}

impl<'s> ExprKind<'s> {
    /// `name[subscripts]`, which is a slice if any subscript is a range, and otherwise one element.
    pub fn subscripted(name: Lexeme<'s>, subscripts: Vec<ExprSyntax<'s>>) -> Result<ExprKind<'s>, Diagnostic> {
        if !has_a_range(&subscripts) {
            return Ok(ExprKind::Subscripted(name, subscripts));
        }
        Ok(ExprKind::Sliced(
            ExprSyntax::new(name.span.start, ExprKind::Name(name.text), name.span.end)?.into(),
            subscripts,
        ))
    }
}

pub fn has_a_range(subscripts: &[ExprSyntax]) -> bool {
    subscripts.iter().any(|subscript| matches!(subscript.kind, ExprKind::Range(_)))
}

impl<'s> ExprSyntax<'s> {
    /// Builds a node, or fails if the tree is past the limits on depth and size. Checking during parsing means that no
    /// later recursion can overflow the stack.
    pub fn new(start: usize, kind: ExprKind<'s>, end: usize) -> Result<ExprSyntax<'s>, Diagnostic> {
        let mut expr = ExprSyntax { kind, span: Span::new(start, end), depth: 0, nodes: 0 };
        let children = expr.children();
        // The sizes in a slice are no operands, but recursion goes through them too.
        let sizes = match &expr.kind {
            ExprKind::Sliced(_, subscripts) => Vec::from_iter(subscripts),
            ExprKind::Range(bounds) => bounds.iter().flatten().collect(),
            _ => Vec::new(),
        };
        let depth = 1 + children.iter().chain(&sizes).map(|child| child.depth).max().unwrap_or(0);
        let is_leaf = matches!(expr.kind, ExprKind::Subscripted(..)) && depth <= 2;
        let nodes = 1 + if is_leaf { 0 } else { children.iter().map(|child| child.nodes).sum::<usize>() };
        (expr.depth, expr.nodes) = (depth, nodes);
        let too_large = |what: String| Diagnostic::limit(Span::new(end - 1, end), what).help("split it with `let`");
        match (depth > MAX_DEPTH, nodes > MAX_NODES) {
            (true, _) => Err(too_large(format!("the expression is nested deeper than the limit of {MAX_DEPTH}"))),
            (_, true) => Err(too_large(format!("the expression has more than the limit of {MAX_NODES} operations"))),
            _ => Ok(expr),
        }
    }

    pub fn children(&self) -> Vec<&ExprSyntax<'s>> {
        match &self.kind {
            ExprKind::Number(_) | ExprKind::Text | ExprKind::Name(_) | ExprKind::Range(_) => Vec::new(),
            ExprKind::Subscripted(_, subscripts) => subscripts.iter().collect(),
            ExprKind::Call(_, arguments) => arguments.iter().map(|(_, argument)| argument).collect(),
            ExprKind::Reduction(_, indices, body) => indices.iter().chain([&**body]).collect(),
            ExprKind::Attribute(operand, _) | ExprKind::Unary(_, operand) | ExprKind::Sliced(operand, _) => {
                vec![operand]
            }
            ExprKind::Binary(_, left, right) => vec![left, right],
        }
    }

    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// Whether the expression is made of literal numbers alone. `inf_is_number` is false if a tensor is named `inf`.
    pub fn is_constant(&self, inf_is_number: bool) -> bool {
        match self.kind {
            ExprKind::Name(name) => inf_is_number && name == "inf",
            ExprKind::Subscripted(..) | ExprKind::Sliced(..) => false,
            _ => self.children().iter().all(|child| child.is_constant(inf_is_number)),
        }
    }

    /// Returns a copy in which each operand is replaced by `map(operand)`. Subscripts are left alone.
    pub fn map_operands(
        &self,
        mut map: impl FnMut(&ExprSyntax<'s>) -> Result<ExprSyntax<'s>, Diagnostic>,
    ) -> Result<ExprSyntax<'s>, Diagnostic> {
        self.with_kind(match &self.kind {
            ExprKind::Call(function, arguments) => {
                let arguments = arguments.iter().map(|(keyword, value)| Ok((*keyword, map(value)?)));
                ExprKind::Call(*function, arguments.collect::<Result<_, Diagnostic>>()?)
            }
            ExprKind::Reduction(name, indices, body) => ExprKind::Reduction(*name, indices.clone(), map(body)?.into()),
            ExprKind::Attribute(operand, name) => ExprKind::Attribute(map(operand)?.into(), *name),
            ExprKind::Sliced(operand, subscripts) => ExprKind::Sliced(map(operand)?.into(), subscripts.clone()),
            ExprKind::Unary(operator, operand) => ExprKind::Unary(*operator, map(operand)?.into()),
            ExprKind::Binary(operator, left, right) => {
                ExprKind::Binary(*operator, map(left)?.into(), map(right)?.into())
            }
            _ => return Ok(self.clone()),
        })
    }

    /// Returns another expression that stands at the same place in the source.
    pub fn with_kind(&self, kind: ExprKind<'s>) -> Result<ExprSyntax<'s>, Diagnostic> {
        ExprSyntax::new(self.span.start, kind, self.span.end)
    }

    /// Returns a copy in which each name in `constants` is replaced by its value.
    pub fn with_constants(&self, constants: &FxHashMap<&str, ExprSyntax<'s>>) -> Result<ExprSyntax<'s>, Diagnostic> {
        match &self.kind {
            ExprKind::Name(name) if let Some(constant) = constants.get(name) => self.with_kind(constant.kind.clone()),
            _ => self.map_operands(|operand| operand.with_constants(constants)),
        }
    }

    pub fn as_name(&self) -> Option<Lexeme<'s>> {
        if let ExprKind::Name(text) = self.kind { Some(Lexeme { text, span: self.span }) } else { None }
    }

    /// Returns the value of an integer literal, which may be negated.
    pub fn as_integer(&self) -> Option<i128> {
        match &self.kind {
            ExprKind::Number(digits) => digits.parse().ok(),
            ExprKind::Unary(Lexeme { text: "-", .. }, operand) => operand.as_integer().map(|value| -value),
            _ => None,
        }
    }
}

/// Fails if a name appears twice. `kind` says what the names are in the message, such as "tensor".
pub fn check_no_repeats<'s>(kind: &str, names: impl IntoIterator<Item = Lexeme<'s>>) -> Result<(), Diagnostic> {
    let mut seen = FxHashMap::default();
    names.into_iter().try_for_each(|name| match seen.insert(name.text, name.span) {
        Some(first) => {
            Err(Diagnostic::new(name.span, format!("the {kind} `{}` appears twice", name.text))
                .label(first, "first here"))
        }
        None => Ok(()),
    })
}
