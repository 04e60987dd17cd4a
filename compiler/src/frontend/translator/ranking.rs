//! Translates the functions that choose elements by their values: `top_k`, `argmax` and `argmin`.
//! Each ends a section, since the choice is an action of the kernel's flow.
//!
//! Scores that have to be computed are ranked a block of rows at a time, so `top_k(q @ d.T, 10)` never holds the
//! product.

use sparsec_dialects::{Diagnostic, Dim, Encoding, GatherMode, Level, LevelKind, NumberKind, Scalar, Span, TensorType};

use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, indices_to_store, shape_error};
use crate::frontend::ast::{ExprKind, ExprSyntax, Lexeme};
use crate::frontend::implicit_sum;
use crate::frontend::scope::KernelScope;
use crate::frontend::typing::{self, Precision};
use crate::tensor::sections::{Node, RankNode, Scores};
use crate::tensor::{Access, Expr, Fill, Gather, IndexVar, Indexed, Statement, Step, Subscript, TensorVar};

/// Translates `call`, a call of `top_k`, to its values and their indices.
pub fn top_k<'s>(scope: &mut KernelScope<'s>, call: &ExprSyntax<'s>) -> Result<[TensorVar; 2], Diagnostic> {
    let (ExprKind::Call(_, arguments), []) = (&call.kind, &implicit_sum::free_indices(call, scope)[..]) else {
        return Err(Diagnostic::new(call.span, "`top_k` takes a whole array").help("compute it in a `let` first"));
    };
    let [(None, operand), (None | Some(Lexeme { text: "k", .. }), count)] = &arguments[..] else {
        return Err(
            Diagnostic::new(call.span, "wrong arguments to `top_k`").help("write `top_k(x, 10)` or `top_k(x, K)`")
        );
    };
    let (count, precision) = (scope.size_argument(count)?, Precision::of_temporary(operand, scope));
    let mut translator = StatementTranslator::new(scope, call, precision, NumberKind::Bool);
    let scores = translator.scores(operand)?;
    let Some(along) = scores.axes.last() else { return Err(shape_error(&scores, "`top_k` needs an axis")) };
    let available = along.size.clone().min(count.clone());
    translator.scope.require_equal(&available, &count, "the last axis has fewer than `k` elements", call.span)?;
    translator.rank(scores.axes, scores.element, count, true, call.span)
}

/// The format in which a ranking reads sparse scores: dense levels, and then a compressed one.
fn by_rows(rank: usize, fill: sparsec_dialects::Number) -> Encoding {
    let kind = |axis| if axis + 1 == rank { LevelKind::Compressed } else { LevelKind::Dense };
    let mut encoding = Encoding::new((0..rank).map(|axis| Level::new(axis, kind(axis)))).expect("the levels are valid");
    encoding.fill = fill;
    encoding
}

impl<'s> StatementTranslator<'_, 's> {
    fn scores(&mut self, operand: &ExprSyntax<'s>) -> ArrayResult {
        let kind = typing::kind(operand, self.scope);
        self.in_ordered_region(&[operand], kind, |this| this.translate_in_operand_type(operand))
    }

    /// Adds an action that finds the best `count` values of `score` along the last of `indices`. Returns those, and
    /// their coordinates.
    fn rank(
        &mut self,
        indices: Vec<IndexVar>,
        score: Expr,
        count: Dim,
        prefers_largest: bool,
        span: Span,
    ) -> Result<[TensorVar; 2], Diagnostic> {
        let (element, rank) = (score.element(), indices.len());
        let shape = Vec::from_iter(indices.iter().map(|index| index.size.clone()));
        let sparse = match score.fill() {
            Fill::Absent(fill) if score.pattern().uses(&indices[rank - 1]) && self.scope.is_bounded(&score) => {
                Some(by_rows(rank, fill))
            }
            _ => None,
        };
        let storing = |indices: &[IndexVar], score: &Expr, encoding: Option<Encoding>| {
            let shape = indices.iter().map(|index| index.size.clone()).collect();
            let score = if encoding.is_some() { score.substitute(&[]) } else { score.substitute(&[]).into_full() };
            let ty = TensorType { element, shape, encoding: encoding.unwrap_or(Encoding::dense(rank)) };
            Statement::new(TensorVar::new("scores", ty), indices.to_vec(), score, span)
        };
        let is_ready = |Access { tensor, .. }: &Access| {
            self.scope.declared.contains(tensor)
                && tensor.ty.encoding.levels() == sparse.clone().unwrap_or(Encoding::dense(rank)).levels()
        };
        let scores = match &score {
            Expr::Read(access) if is_ready(access) && *access == Access::new(&access.tensor, &indices) => {
                Scores::Whole(access.tensor.clone())
            }
            _ if rank == 1 => {
                let statement = storing(&indices, &score, sparse);
                let tensor = statement.result.clone();
                self.scope.steps.push(Step::Compute(statement));
                Scores::Whole(tensor)
            }
            _ => {
                let row = IndexVar::new(&indices[0].name, self.scope.computed_dimension("height"));
                let listed = TensorVar::new("rows", TensorType::dense(Scalar::I64, vec![row.size.clone()]));
                let gather = Gather {
                    access: Access::new(&listed, std::slice::from_ref(&row)),
                    size: shape[0].clone(),
                    mode: GatherMode::Checked,
                };
                let score = score.substitute(&[(indices[0].clone(), Subscript::Gather(gather.into()))]);
                let indices = [&[row], &indices[1..]].concat();
                let sparse = sparse.map(|encoding| storing(&indices, &score, Some(encoding)).into());
                Scores::Blocks { rows: shape[0].clone(), listed, dense: storing(&indices, &score, None).into(), sparse }
            }
        };
        let shape = [&shape[..rank - 1], std::slice::from_ref(&count)].concat();
        let [values, indices] = [("best", element), ("best_indices", Scalar::I64)]
            .map(|(name, element)| TensorVar::new(name, TensorType::dense(element, shape.clone())));
        self.scope.declared.extend([values.clone(), indices.clone()]);
        self.scope.add_node(Node::Rank(RankNode {
            scores,
            count,
            prefers_largest,
            values: values.clone(),
            indices: indices.clone(),
        }));
        Ok([values, indices])
    }

    /// Translates `argmax` or `argmin`, as `function` says. With no `axis`, it goes through all the elements.
    pub fn best_index(
        &mut self,
        function: Lexeme,
        operand: &ExprSyntax<'s>,
        axis: Option<(i128, Span)>,
        span: Span,
    ) -> ArrayResult {
        let scores = self.scores(operand)?;
        let mut scores = if axis.is_some() { scores } else { self.flattened(scores, span)? };
        let along = scores.axes.remove(scores.axis_position(axis.unwrap_or((0, span)))?);
        self.best_along(function, scores, along, span)
    }

    /// Translates `argmax[index](body)`, or the same with `argmin`.
    pub fn best_index_of(&mut self, function: Lexeme, names: &[Lexeme<'s>], body: &ExprSyntax<'s>) -> ArrayResult {
        let &[name] = names else {
            return Err(Diagnostic::new(function.span, format!("`{}` takes one index", function.text)));
        };
        let (along, scores) = (self.bind(name, body)?, self.scores(body)?);
        self.indices.pop();
        self.best_along(function, scores, along, function.span.to(body.span))
    }

    /// The coordinate of the best of `scores` along the index `along`, which is not one of its axes.
    fn best_along(&mut self, function: Lexeme, scores: ArrayExpr, along: IndexVar, span: Span) -> ArrayResult {
        let (one, axes) = (Dim::Fixed(1), [&scores.axes[..], std::slice::from_ref(&along)].concat());
        self.scope.require_equal(
            &along.size.clone().min(one.clone()),
            &one,
            "an empty axis has no best element",
            span,
        )?;
        let indices = indices_to_store(&axes, &scores.element, span)?;
        let [_, tensor] = self.rank(indices.clone(), scores.element, one, function.text == "argmax", span)?;
        let mut read = Access::new(&tensor, &indices);
        read.subscripts[indices.len() - 1] = Subscript::Constant(0);
        Ok(ArrayExpr { axes: scores.axes, element: Expr::Read(read), span })
    }
}
