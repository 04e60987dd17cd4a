//! Computes the extra arguments that a plan takes after the kernel's parameters. They depend only on the `static`
//! operands, so a prepared kernel computes them once. A plan's *setup* is the generated function that does that work.

use smallvec::SmallVec;

use super::{CallLayout, Code, KernelSignature};
use crate::Tensor;

/// Returns a plan's extra arguments: the `row_orders`, and then the results of its `setup`, if it has one.
///
/// There is a row order, a permutation, for each `static` operand whose rows were sorted when it was repacked. The
/// setup takes the `statics` and then the row orders. `sizes` has the size of each dimension of the `kernel`.
///
/// # Safety
///
/// The `statics` must be the kernel's `static` operands, in the packings and with the sizes that the setup was planned
/// for.
pub unsafe fn extra_arguments<'t, 'a: 't, C: Code>(
    setup: Option<(&C, &CallLayout, &KernelSignature)>,
    (kernel, sizes): (&KernelSignature, &[u64]),
    threads: usize,
    statics: impl Iterator<Item = &'t Tensor<'a>>,
    row_orders: impl Iterator<Item = &'t Tensor<'static>> + Clone,
) -> Result<Vec<Tensor<'static>>, C::Error> {
    let mut extra = Vec::from_iter(row_orders.clone().cloned());
    if let Some((code, layout, signature)) = setup {
        let arguments: SmallVec<[&Tensor; 8]> =
            statics.map(|operand| -> &Tensor { operand }).chain(row_orders.map(|order| -> &Tensor { order })).collect();
        let sizes = kernel.sizes_for(signature, sizes);
        // SAFETY: these are the setup's parameters, and the caller guarantees that it was planned for them.
        unsafe { layout.call(code, (signature, &sizes), threads, &arguments, None, &mut |result| extra.push(result)) }?;
    }
    Ok(extra)
}
