//! The arguments that a plan takes after the kernel's parameters, which come of the `static` operands alone.

use smallvec::SmallVec;

use super::{CallLayout, Code, Signature};
use crate::Tensor;

/// The `orders` of sorted rows, and then what the `setup` makes of the `statics` and those. The `sizes` are the `kernel`'s.
///
/// # Safety
///
/// The `statics` must be the kernel's `static` operands, in the packings and with the sizes that the setup was planned for.
pub unsafe fn more_arguments<'t, C: Code>(
    setup: Option<(&C, &CallLayout, &Signature)>,
    (kernel, sizes): (&Signature, &[u64]),
    threads: usize,
    statics: impl Iterator<Item = &'t Tensor<'t>>,
    orders: impl Iterator<Item = &'t Tensor<'static>> + Clone,
) -> Result<Vec<Tensor<'static>>, C::Error> {
    let mut more = Vec::from_iter(orders.clone().cloned());
    if let Some((code, layout, signature)) = setup {
        let arguments: SmallVec<[&Tensor; 8]> = statics.chain(orders.map(|own| -> &Tensor { own })).collect();
        let sizes = kernel.sizes_for(signature, sizes);
        // SAFETY: these are the setup's parameters, and the caller vouches for them.
        unsafe { layout.call(code, (signature, &sizes), threads, &arguments, None, &mut |own| more.push(own)) }?;
    }
    Ok(more)
}
