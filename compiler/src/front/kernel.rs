//! Checks a kernel's names and statements, and translates them into a [`Program`].

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Dim, Encoding, Scalar, Span, TensorType};

use super::array::shape_text;
use super::ast::{self, ExprKind, File, Kernel, Name, no_repeats};
use super::expression::{Translator, check_subscript_count, widest_float};
use super::{implicit_sum, signature};
use crate::algebra::{
    Access, Check, Expr, Index, MAX_LOOPS, Operator, Program, Statement, Step, Subscript, Tensor, View,
};

/// The most parameters and results, together, and the most statements, of one kernel.
const MAX_ITEMS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Param,
    Temporary,
    /// A result that no statement has assigned yet.
    UnsetResult,
    Result,
}

struct Binding {
    /// Each assignment makes a new tensor; this is the latest.
    tensor: Tensor,
    kind: Kind,
    declared_at: Span,
}

/// What a statement can see, and the steps so far.
pub struct Scope<'s> {
    source: &'s str,
    tensors: FxHashMap<&'s str, Binding>,
    /// For a scalar `let` that may be absent, the scalar that is not zero when it is present.
    masks: FxHashMap<Tensor, Tensor>,
    steps: Vec<Step>,
}

pub fn translate<'s>(file: &File<'s>, kernel: &Kernel<'s>, source: &'s str) -> Result<Program, Diagnostic> {
    if (kernel.params.len() + kernel.results.len()).max(kernel.statements.len()) > MAX_ITEMS {
        return Err(Diagnostic::new(
            kernel.name.span,
            format!("the kernel has more than the limit of {MAX_ITEMS} tensors or statements"),
        ));
    }
    no_repeats("format", file.formats.iter().map(|(name, _)| *name))?;
    no_repeats("tensor", kernel.params.iter().chain(&kernel.results).map(|param| param.name))?;
    let mut scope = Scope { source, tensors: FxHashMap::default(), masks: FxHashMap::default(), steps: Vec::new() };
    let params = kernel.params.iter().map(|param| scope.declare(param, Kind::Param, file)).collect::<Result<_, _>>()?;
    kernel.results.iter().try_for_each(|result| scope.declare(result, Kind::UnsetResult, file).map(drop))?;
    kernel.statements.iter().try_for_each(|statement| scope.statement(statement))?;
    let latest = |result: &ast::Param| match &scope.tensors[result.name.text] {
        Binding { kind: Kind::Result, tensor, .. } => Ok(tensor.clone()),
        _ => Err(Diagnostic::new(result.name.span, format!("the result `{}` is never assigned", result.name.text))
            .help(format!("add a statement `{} = ...`", result.name.text))),
    };
    let results = kernel.results.iter().map(latest).collect::<Result<_, _>>()?;
    // Only parameters hold integers, so every check can come before anything is written.
    scope.steps.sort_by_key(|step| matches!(step, Step::Compute(_)));
    Ok(Program { name: kernel.name.text.into(), params, steps: scope.steps, results, location: kernel.name.span })
}

impl<'s> Scope<'s> {
    fn declare(&mut self, param: &ast::Param<'s>, kind: Kind, file: &File) -> Result<Tensor, Diagnostic> {
        let ty = signature::tensor_type(&param.ty, file)?;
        match (param.modifier, kind) {
            (Some(Name { text: "inout", span }), Kind::Param) => return Err(Diagnostic::unsupported(span, "`inout`")),
            (Some(Name { text, span }), Kind::UnsetResult) => {
                return Err(Diagnostic::new(span, format!("a result cannot be `{text}`")));
            }
            (_, Kind::UnsetResult) if !ty.element.is_float() => {
                return Err(Diagnostic::unsupported(param.ty.element.span, "a result of integers"));
            }
            (_, Kind::UnsetResult) if !ty.encoding.is_dense() && !ty.encoding.can_be_appended_to() => {
                return Err(Diagnostic::unsupported(
                    param.ty.span,
                    "a result with a singleton level under a unique one",
                ));
            }
            _ if !ty.element.is_float() && !ty.encoding.is_dense() => {
                return Err(Diagnostic::unsupported(param.ty.span, "a sparse tensor of integers"));
            }
            _ => {}
        }
        let tensor = Tensor::new(param.name.text, ty);
        self.tensors.insert(param.name.text, Binding { tensor: tensor.clone(), kind, declared_at: param.name.span });
        Ok(tensor)
    }

    pub fn is_tensor(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn element_of(&self, name: &str) -> Option<Scalar> {
        self.tensors.get(name).map(|binding| binding.tensor.ty.element)
    }

    pub fn has_dimension(&self, size: &Dim) -> bool {
        self.tensors.values().any(|binding| binding.tensor.ty.shape.contains(size))
    }

    fn unknown(&self, name: Name, wanted: impl Fn(Kind) -> bool) -> Diagnostic {
        let mut known: Vec<_> = self.tensors.iter().filter(|(_, binding)| wanted(binding.kind)).collect();
        known.sort_by_key(|(_, binding)| binding.declared_at.start);
        Diagnostic::new(name.span, format!("unknown tensor `{}`", name.text)).suggest(
            name.text,
            "tensors",
            known.iter().map(|(name, _)| **name),
        )
    }

    /// The tensor `name`, to read from.
    pub fn tensor(&self, name: Name) -> Result<Tensor, Diagnostic> {
        match self.tensors.get(name.text) {
            Some(Binding { kind: Kind::UnsetResult, .. }) => {
                Err(Diagnostic::new(name.span, format!("the result `{}` is read before it is assigned", name.text)))
            }
            Some(binding) => Ok(binding.tensor.clone()),
            None => Err(self.unknown(name, |kind| kind != Kind::UnsetResult)),
        }
    }

    /// `read`, made absent where the tensor that it reads is.
    pub fn with_mask(&self, read: Expr) -> Expr {
        match read.accesses().first().and_then(|access| self.masks.get(&access.tensor)) {
            Some(mask) => {
                Expr::binary(Operator::Mul, Expr::Read(Access { view: View::Nonzero, ..Access::new(mask, &[]) }), read)
            }
            None => read,
        }
    }

    /// Makes `access` a subscript of a dimension of this `size`, and has its values checked first.
    pub fn gather(&mut self, access: Access, size: &Dim, span: Span) -> Result<Subscript, Diagnostic> {
        if access.tensor.ty.element.is_float() {
            let message =
                format!("`{}` holds {} values, which cannot be indices", access.tensor.name, access.tensor.ty.element);
            return Err(Diagnostic::new(span, message).help("declare it as `i32` or `i64`"));
        }
        let before = &self.source[..span.start];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let place = format!("line {}, column {column}", before.matches('\n').count() + 1).into();
        self.steps.push(Step::Check(Check { access: access.clone(), size: size.clone(), place, location: span }));
        Ok(Subscript::Gather(access.into(), size.clone()))
    }

    fn statement(&mut self, statement: &ast::Statement<'s>) -> Result<(), Diagnostic> {
        let name = statement.target;
        let on_the_left = statement.subscripts.as_deref().map(left_indices).transpose()?;
        let mut summed = implicit_sum::free_subscripts(&statement.value);
        summed.retain(|index| on_the_left.iter().flatten().all(|own| own.text != index.text));
        let (kind, computed) = match statement.is_let {
            true => (Kind::Temporary, self.temporary(statement, on_the_left, &summed)?),
            false => (Kind::Result, self.assignment(statement, on_the_left, &summed)?),
        };
        if computed.indices.len() + computed.body.loop_depth() > MAX_LOOPS {
            let message = format!("the statement nests more than the limit of {MAX_LOOPS} indices");
            return Err(Diagnostic::new(name.span, message).help("split it with `let`"));
        }
        let declared_at = self.tensors.get(name.text).map_or(name.span, |binding| binding.declared_at);
        self.tensors.insert(name.text, Binding { tensor: computed.result.clone(), kind, declared_at });
        self.steps.push(Step::Compute(computed));
        Ok(())
    }

    /// A `let`. Its format is one that holds exactly its expression's pattern; the planner may find a better one.
    fn temporary(
        &mut self,
        statement: &ast::Statement<'s>,
        on_the_left: Option<Vec<Name>>,
        summed: &[Name<'s>],
    ) -> Result<Statement, Diagnostic> {
        let (name, value) = (statement.target, &statement.value);
        if let Some(earlier) = self.tensors.get(name.text) {
            let help = if matches!(earlier.kind, Kind::Result | Kind::UnsetResult) {
                "leave out `let` to assign to a result"
            } else {
                "choose another name"
            };
            return Err(Diagnostic::new(name.span, format!("`{}` is already defined", name.text))
                .label(earlier.declared_at, "here")
                .help(help));
        }
        if statement.operator.text != "=" {
            return Err(Diagnostic::new(statement.operator.span, "a `let` takes `=`"));
        }
        let float = widest_float(value, self);
        let mut translator = Translator { scope: self, indices: Vec::new(), element: float.unwrap_or(Scalar::F32) };
        let indices =
            on_the_left.iter().flatten().map(|&index| translator.bind(index, value)).collect::<Result<Vec<_>, _>>()?;
        let array = translator.array(value, summed)?;
        let Some(element) = float else {
            return Err(Diagnostic::unsupported(value.span, "a `let` of integers")
                .help("make it a float with `f32(...)` or `f64(...)`"));
        };
        let (indices, body) = match on_the_left {
            Some(_) => (indices, one_element(array)?),
            None => (array.axes, array.element),
        };
        signature::check_rank(indices.len(), name.span)?;
        let mut ty = TensorType::dense(element, indices.iter().map(|index| index.size.clone()).collect());
        if !body.is_full() && !indices.is_empty() {
            ty.encoding = Encoding::built_in("csf", indices.len()).expect("the rank is in range");
        }
        let (tensor, location) = (Tensor::new(name.text, ty), name.span.to(value.span));
        if !body.is_full() && indices.is_empty() {
            let mask = Tensor::new(&format!("{}_mask", name.text), tensor.ty.clone());
            self.steps.push(Step::Compute(Statement::new(mask.clone(), Vec::new(), body.pattern(element), location)));
            self.masks.insert(tensor.clone(), mask);
        }
        Ok(Statement::new(tensor, indices, body, location))
    }

    /// The result that `name` stands for on the left of a statement, and whether it has a value yet.
    fn assignable(&self, name: Name) -> Result<(Tensor, bool), Diagnostic> {
        let refusal = |what: &str, binding: &Binding| {
            Diagnostic::new(name.span, format!("`{}` is {what}, so it cannot be assigned", name.text))
                .label(binding.declared_at, "defined here")
        };
        match self.tensors.get(name.text) {
            Some(binding @ Binding { kind: Kind::Param, .. }) => {
                Err(refusal("a parameter", binding).help("assign to a result, declared after `->`"))
            }
            Some(binding @ Binding { kind: Kind::Temporary, .. }) => {
                Err(refusal("a temporary", binding).help("give the new value a new name with `let`"))
            }
            Some(binding) => Ok((binding.tensor.clone(), binding.kind == Kind::Result)),
            None => {
                let unknown = self.unknown(name, |kind| matches!(kind, Kind::Result | Kind::UnsetResult));
                let is_typo = unknown.help.as_ref().is_some_and(|help| help.starts_with("did you"));
                Err(if is_typo {
                    unknown
                } else {
                    unknown.help(format!("declare it as a result, or write `let {} = ...`", name.text))
                })
            }
        }
    }

    fn assignment(
        &mut self,
        statement: &ast::Statement<'s>,
        on_the_left: Option<Vec<Name>>,
        summed: &[Name<'s>],
    ) -> Result<Statement, Diagnostic> {
        let (name, value) = (statement.target, &statement.value);
        let (old, is_set) = self.assignable(name)?;
        let element = widest_float(value, self).map_or(old.ty.element, |widest| widest.max(old.ty.element));
        let mut translator = Translator { scope: self, indices: Vec::new(), element };
        let (indices, body) = match on_the_left {
            Some(names) => {
                check_subscript_count(&old, names.len(), name.span)?;
                let indices: Vec<Index> =
                    names.iter().zip(&old.ty.shape).map(|(name, size)| Index::new(name.text, size.clone())).collect();
                translator.indices = indices.iter().cloned().zip(names.iter().map(|name| name.span)).collect();
                (indices, one_element(translator.array(value, summed)?)?)
            }
            None => {
                let indices: Vec<Index> = old.ty.shape.iter().map(Index::over).collect();
                let array = translator.array(value, summed)?;
                if let ([first, ..], [_, ..], []) = (summed, &indices[..], &array.axes[..]) {
                    return Err(Diagnostic::new(
                        name.span,
                        format!("`{}` has shape {}, but no subscripts", name.text, shape_text(&indices)),
                    )
                    .label(first.span, "every index here would be summed")
                    .help(format!("name its indices, as in `{}[{}, ...] = ...`", name.text, first.text)));
                }
                let body = array.assigned_to(&indices, name.text, name.span)?;
                (indices, body)
            }
        };
        let before = || Expr::Read(Access::new(&old, &indices)).cast(element);
        let body = match (statement.operator.text, is_set) {
            ("+=", true) => Expr::binary(Operator::Add, before(), body),
            ("-=", true) => Expr::binary(Operator::Sub, before(), body),
            ("-=", false) => Expr::Neg(body.into()),
            _ => body,
        };
        Ok(Statement::new(
            Tensor::new(name.text, old.ty.clone()),
            indices,
            body.cast(old.ty.element),
            name.span.to(value.span),
        ))
    }
}

fn left_indices<'s>(subscripts: &[ast::Expr<'s>]) -> Result<Vec<Name<'s>>, Diagnostic> {
    let mut names: Vec<Name> = Vec::new();
    for subscript in subscripts {
        match (subscript.as_name(), &subscript.kind) {
            (Some(name), _) if names.iter().all(|own| own.text != name.text) => names.push(name),
            (Some(_), _) => return Err(Diagnostic::unsupported(subscript.span, "a repeated index on the left")),
            (_, ExprKind::Subscripted(..)) => return Err(Diagnostic::unsupported(subscript.span, "a scatter")),
            _ => {
                return Err(Diagnostic::unsupported(
                    subscript.span,
                    "a subscript on the left that is not a plain index",
                ));
            }
        }
    }
    Ok(names)
}

/// The value of a statement in index notation, which describes one element.
fn one_element(array: super::array::Array) -> Result<Expr, Diagnostic> {
    if array.axes.is_empty() {
        return Ok(array.element);
    }
    Err(Diagnostic::new(
        array.span,
        format!("the left side is one element, but this has shape {}", shape_text(&array.axes)),
    )
    .help("give every tensor its subscripts, or leave them out on both sides"))
}
