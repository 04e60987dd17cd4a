//! Translates `nonzero` and `compress`, which select by a mask. Each ends a section, since only the kernel's flow can
//! make a size that depends on the data.

use sparsec_dialects::{Diagnostic, Dim, GatherMode, Scalar, Span, TensorType};

use super::{ArrayResult, StatementTranslator};
use crate::frontend::array::{ArrayExpr, same_size_help, shape_error};
use crate::frontend::ast::ExprSyntax;
use crate::tensor::sections::Node;
use crate::tensor::{Access, Expr, Gather, IndexVar, Indexed, Subscript, TensorVar};

impl<'s> StatementTranslator<'_, 's> {
    /// Returns the coordinates at which the vector `mask` is true, and the mask's size.
    fn true_coordinates(&mut self, mask: &ExprSyntax<'s>) -> Result<(TensorVar, Dim), Diagnostic> {
        let named =
            mask.as_name().and_then(|name| self.scope.tensors.get(name.text)).map(|binding| binding.tensor.clone());
        let array = self.translate_condition(mask)?;
        if array.axes.len() != 1 || !array.element.is_bound(&array.axes) {
            return Err(shape_error(&array, "a mask must be a whole vector")
                .help("`keep(a, condition)` selects a matrix's entries"));
        }
        let size = array.axes[0].size.clone();
        if let Some(coordinates) = named.as_ref().and_then(|mask| self.scope.selections.get(mask)) {
            return Ok((coordinates.clone(), size));
        }
        let mask = self.scope.row_major("mask", array.axes, array.element, array.span);
        let coordinates =
            TensorVar::new("selected", TensorType::dense(Scalar::I64, vec![self.scope.computed_dimension("selected")]));
        self.scope.declared.insert(coordinates.clone());
        self.scope.selections.extend(named.map(|mask| (mask, coordinates.clone())));
        self.scope.add_node(Node::Nonzero { mask, coordinates: coordinates.clone() });
        Ok((coordinates, size))
    }

    pub fn nonzero(&mut self, mask: &ExprSyntax<'s>, span: Span) -> ArrayResult {
        let (coordinates, _) = self.true_coordinates(mask)?;
        let axes = vec![IndexVar::new("k", coordinates.ty.shape[0].clone())];
        Ok(ArrayExpr { element: Expr::Read(Access::new(&coordinates, &axes)), axes, span })
    }

    /// Translates `compress`: the parts of `operand` along `axis` at which `mask` is true.
    pub fn compress(
        &mut self,
        mask: &ExprSyntax<'s>,
        operand: &ExprSyntax<'s>,
        axis: (i128, Span),
        span: Span,
    ) -> ArrayResult {
        let ((coordinates, size), array) = (self.true_coordinates(mask)?, self.translate(operand, &[])?);
        let axis = array.axis_position(axis)?;
        let mut array = self.scope.conform(array, axis, &size);
        if array.axes[axis].size != size {
            let help = same_size_help(&size, &array.axes[axis].size);
            return Err(shape_error(&array, &format!("the mask has the size {size}")).help(help));
        }
        let selected = [IndexVar::new("k", coordinates.ty.shape[0].clone())];
        let gather = Gather { access: Access::new(&coordinates, &selected), size, mode: GatherMode::Checked };
        let whole = std::mem::replace(&mut array.axes[axis], selected[0].clone());
        Ok(array.map(span, |element| element.substitute(&[(whole, Subscript::Gather(gather.into()))])))
    }
}
