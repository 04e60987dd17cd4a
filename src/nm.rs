//! N:M sparsity, as JAX's `jax.experimental.sparse.nm` has it.

use std::sync::{Mutex, PoisonError};

use sparsec_runtime::tensor::nm::Ratio;

use crate::tensor::wrap;
use crate::{Element, Error, ErrorKind, Kernel, Options, Result, Tensor};

/// One of the two operands of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// `lhs`
    Left,
    /// `rhs`
    Right,
}

/// The dimensions that a product pairs up, each as `[in lhs, in rhs]`. Each operand has exactly one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DimensionNumbers<'a> {
    contracting: [usize; 2],
    batch: &'a [[usize; 2]],
}

impl<'a> DimensionNumbers<'a> {
    /// A product that sums over the pair `contracting`, with no batches.
    pub fn new(contracting: [usize; 2]) -> DimensionNumbers<'a> {
        DimensionNumbers { contracting, batch: &[] }
    }

    /// The pairs that lead the result, in order.
    pub fn batch(self, batch: &'a [[usize; 2]]) -> DimensionNumbers<'a> {
        DimensionNumbers { batch, ..self }
    }
}

/// Those of `lhs @ rhs` for two matrices.
impl Default for DimensionNumbers<'_> {
    fn default() -> Self {
        DimensionNumbers::new([1, 0])
    }
}

/// The `u16` metadata for a `bool` mask that keeps exactly `n` of every `m` neighbours along its last axis.
///
/// Each kept position takes log2(`m`) bits, lowest first, and a word holds as many whole groups as fit. So for 2:4,
/// 16 mask entries make one word, whose group `j` holds `i0 + 4 * i1` in bits `4j` to `4j + 3`.
///
/// ```
/// let mask = sparsec::Tensor::dense(&[1, 16], [true, false].repeat(8))?;
/// assert_eq!(sparsec::nm_pack(&mask, 2, 4)?.values::<u16>()?, [0x8888]);
/// # Ok::<(), sparsec::Error>(())
/// ```
pub fn nm_pack(mask: &Tensor, n: usize, m: usize) -> Result<Tensor<'static>> {
    wrap(Ratio::new(n, m).and_then(|ratio| ratio.pack(&mask.0)))
}

/// A product in which `sparse_operand` holds only the values that 2:4 `metadata` from [`nm_pack`] keeps.
///
/// The operands are `i8`, `i16`, `f16` or `bf16`. The sums are in `f32`, and `output_type` is `bf16` or `f32`. The
/// result has the batch dimensions, then the free one of `lhs`, then that of `rhs`.
///
/// The kernels of the last 16 signatures and options are kept. The metadata is checked and unpacked on every call; to
/// do that once, pass a [`Tensor::nm`] to a [`Kernel`] of your own.
pub fn nm_spmm(
    lhs: &Tensor,
    rhs: &Tensor,
    metadata: &Tensor,
    dimension_numbers: DimensionNumbers,
    sparse_operand: Side,
    output_type: Element,
) -> Result<Tensor<'static>> {
    nm_spmm_with(lhs, rhs, metadata, dimension_numbers, sparse_operand, output_type, &Options::new())
}

/// [`nm_spmm`], on the target and the threads that `options` give.
pub fn nm_spmm_with(
    lhs: &Tensor,
    rhs: &Tensor,
    metadata: &Tensor,
    dimension_numbers: DimensionNumbers,
    sparse_operand: Side,
    output_type: Element,
    options: &Options,
) -> Result<Tensor<'static>> {
    if !matches!(output_type, Element::BF16 | Element::F32) {
        return refuse(format!("the output type must be bf16 or f32, not {output_type}"));
    }
    let (operands, sparse) = ([lhs, rhs], sparse_operand as usize);
    let indices = [name_indices(lhs, 0, dimension_numbers)?, name_indices(rhs, 1, dimension_numbers)?];
    check_sizes(operands, sparse, dimension_numbers)?;
    let packed = Tensor::nm(operands[sparse], metadata, 2, 4)?;
    let dense = operands[1 - sparse].to_format("dense")?;

    let declare = |side: usize| {
        let format = if side == sparse { " nm<2, 4>" } else { "" };
        format!("{}: {}[{}]{format}", NAMES[side], operands[side].element(), indices[side].to_uppercase())
    };
    let free = (0..dimension_numbers.batch.len()).map(|batch| format!("b{batch}, ")).collect::<String>() + "m, n";
    let source = format!(
        "kernel nm_spmm({}, {}) -> (out: {output_type}[{}]) {{ out[{free}] = lhs[{}] * rhs[{}] }}",
        declare(0),
        declare(1),
        free.to_uppercase(),
        indices[0],
        indices[1]
    );
    cached_kernel(&source, options)?.call(&if sparse == 0 { [&packed, &dense] } else { [&dense, &packed] })
}

const NAMES: [&str; 2] = ["lhs", "rhs"];

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Arguments, message))
}

/// The subscripts of an operand: `k` where it contracts, `b0` and on for batches, and `m` or `n` for the other.
fn name_indices(operand: &Tensor, side: usize, numbers: DimensionNumbers) -> Result<String> {
    let (name, shape) = (NAMES[side], operand.shape());
    if !matches!(operand.element(), Element::I8 | Element::I16 | Element::F16 | Element::BF16) {
        return refuse(format!("`{name}` must be i8, i16, f16 or bf16, not {}", operand.element()));
    }
    if shape.len() != numbers.batch.len() + 2 {
        return refuse(format!(
            "`{name}` has shape {shape:?}, but needs {} batch dimensions, a contracting one and exactly one more",
            numbers.batch.len()
        ));
    }
    let mut indices = vec![None; shape.len()];
    let batches = numbers.batch.iter().enumerate().map(|(batch, pair)| (pair[side], format!("b{batch}")));
    for (dimension, index) in batches.chain([(numbers.contracting[side], "k".into())]) {
        match indices.get_mut(dimension) {
            Some(unnamed @ None) => *unnamed = Some(index),
            Some(_) => return refuse(format!("the dimension numbers use dimension {dimension} of `{name}` twice")),
            None => return refuse(format!("`{name}` has shape {shape:?}, and so no dimension {dimension}")),
        }
    }
    Ok(indices.iter().map(|index| index.as_deref().unwrap_or(["m", "n"][side])).collect::<Vec<_>>().join(", "))
}

fn check_sizes(operands: [&Tensor; 2], sparse: usize, numbers: DimensionNumbers) -> Result<()> {
    let sizes = |pair: [usize; 2]| [0, 1].map(|side| operands[side].shape()[pair[side]]);
    let (own, last) = (numbers.contracting[sparse], operands[sparse].shape().len() - 1);
    if own != last {
        return refuse(format!(
            "the contracting dimension of the sparse operand `{}` must be its last, {last}, not {own}",
            NAMES[sparse]
        ));
    }
    let (kept, whole) = (sizes(numbers.contracting)[sparse], sizes(numbers.contracting)[1 - sparse]);
    if 2 * kept != whole {
        return refuse(format!("the contracting sizes must be in the ratio 2:4, sparse to dense, not {kept}:{whole}"));
    }
    numbers.batch.iter().try_for_each(|&pair| match sizes(pair) {
        [left, right] if left != right => {
            refuse(format!("the batch dimensions {pair:?} have the unequal sizes {left} in `lhs` and {right} in `rhs`"))
        }
        _ => Ok(()),
    })
}

const MAX_CACHED_KERNELS: usize = 16;

fn cached_kernel(source: &str, options: &Options) -> Result<Kernel> {
    /// The most recently used comes first.
    static KERNELS: Mutex<Vec<(String, Kernel)>> = Mutex::new(Vec::new());
    let key = format!("{source} {options:?}");
    let mut kernels = KERNELS.lock().unwrap_or_else(PoisonError::into_inner);
    let kernel = match kernels.iter().position(|(own, _)| *own == key) {
        Some(number) => kernels.remove(number).1,
        None => Kernel::compile_with(source, options)?,
    };
    kernels.insert(0, (key, kernel.clone()));
    kernels.truncate(MAX_CACHED_KERNELS);
    Ok(kernel)
}
