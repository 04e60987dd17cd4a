//! N:M sparsity, with the interface of JAX's `jax.experimental.sparse.nm`, so that code and data can move from JAX.
//!
//! There is no hand-written kernel here. [`nm_spmm`] writes the product as `.sparse` text, and compiles that.

use std::sync::{Mutex, PoisonError};

use sparsec_runtime::tensor::nm::NmRatio;

use crate::tensor::wrap;
use crate::{Element, Error, ErrorKind, Kernel, Options, Result, Tensor};

/// One of the two operands of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// The left operand, `lhs`.
    Left,
    /// The right operand, `rhs`.
    Right,
}

/// The contracting and batch dimensions of a product, as in JAX's `dot_general`. Each is a pair `[dimension of lhs,
/// dimension of rhs]`. Each operand must have exactly one other dimension, its free dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DimensionNumbers<'a> {
    contracting: [usize; 2],
    batch: &'a [[usize; 2]],
}

impl<'a> DimensionNumbers<'a> {
    /// A product that sums over the pair of dimensions `contracting`, with no batch dimensions.
    pub fn new(contracting: [usize; 2]) -> DimensionNumbers<'a> {
        DimensionNumbers { contracting, batch: &[] }
    }

    /// Sets the pairs of batch dimensions. They become the first dimensions of the result, in this order.
    pub fn batch(self, batch: &'a [[usize; 2]]) -> DimensionNumbers<'a> {
        DimensionNumbers { batch, ..self }
    }
}

/// The dimension numbers of the matrix product `lhs @ rhs`.
impl Default for DimensionNumbers<'_> {
    fn default() -> Self {
        DimensionNumbers::new([1, 0])
    }
}

/// Packs a `bool` mask into `u16` metadata. The mask must keep exactly `n` entries in each group of `m` consecutive
/// entries along its last axis.
///
/// The offset of each kept entry in its group takes log2(`m`) bits, starting from the lowest bit, and a word holds as
/// many whole groups as fit. So for 2:4, 16 mask entries make one word. If group `j` keeps the offsets `i0` and `i1`,
/// bits `4j` to `4j + 3` hold `i0 + 4 * i1`.
///
/// ```
/// let mask = sparsec::Tensor::dense(&[1, 16], [true, false].repeat(8))?;
/// assert_eq!(sparsec::nm_pack(&mask, 2, 4)?.values::<u16>()?, [0x8888]);
/// # Ok::<(), sparsec::Error>(())
/// ```
pub fn nm_pack(mask: &Tensor, n: usize, m: usize) -> Result<Tensor<'static>> {
    wrap(NmRatio::new(n, m).and_then(|ratio| ratio.pack(&mask.0)))
}

/// Multiplies `lhs` by `rhs`, where the operand that `sparse_operand` names is 2:4 sparse. That operand holds only its
/// kept values, and `metadata` from [`nm_pack`] says where they belong.
///
/// The operands are `i8`, `i16`, `f16` or `bf16`. The sums are in `f32`, and `output_type` is `bf16` or `f32`. The
/// result has the batch dimensions, then the free dimension of `lhs`, then the free dimension of `rhs`.
///
/// The 16 most recently used kernels are cached. The metadata is checked and unpacked on every call. To do that only
/// once, make a tensor with [`Tensor::nm`] and pass it to a [`Kernel`] that you write.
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

/// Computes [`nm_spmm`] with the target and the threads that `options` set.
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
        return argument_error(format!("the output type must be bf16 or f32, not {output_type}"));
    }
    let (operands, sparse) = ([lhs, rhs], sparse_operand as usize);
    let indices = [subscripts(lhs, 0, dimension_numbers)?, subscripts(rhs, 1, dimension_numbers)?];
    check_sizes(operands, sparse, dimension_numbers)?;
    let packed = Tensor::nm(operands[sparse], metadata, 2, 4)?;
    let dense = operands[1 - sparse].to_format("dense")?;

    let declare = |side: usize| {
        let format = if side == sparse { " nm<2, 4>" } else { "" };
        format!("{}: {}[{}]{format}", OPERAND_NAMES[side], operands[side].element(), indices[side].to_uppercase())
    };
    let result_indices =
        (0..dimension_numbers.batch.len()).map(|batch| format!("b{batch}, ")).collect::<String>() + "m, n";
    let source = format!(
        "kernel nm_spmm({}, {}) -> (out: {output_type}[{}]) {{ out[{result_indices}] = lhs[{}] * rhs[{}] }}",
        declare(0),
        declare(1),
        result_indices.to_uppercase(),
        indices[0],
        indices[1]
    );
    cached_kernel(&source, options)?.call(&if sparse == 0 { [&packed, &dense] } else { [&dense, &packed] })
}

const OPERAND_NAMES: [&str; 2] = ["lhs", "rhs"];

fn argument_error<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Arguments, message))
}

/// The subscripts for the operand on `side` (0 for `lhs`, 1 for `rhs`), separated by commas. The contracting dimension
/// gets `k`, the batch dimensions `b0`, `b1` and so on, and the free dimension `m` in `lhs` or `n` in `rhs`.
fn subscripts(operand: &Tensor, side: usize, numbers: DimensionNumbers) -> Result<String> {
    let (name, shape) = (OPERAND_NAMES[side], operand.shape());
    if !matches!(operand.element(), Element::I8 | Element::I16 | Element::F16 | Element::BF16) {
        return argument_error(format!("`{name}` must be i8, i16, f16 or bf16, not {}", operand.element()));
    }
    if shape.len() != numbers.batch.len() + 2 {
        return argument_error(format!(
            "`{name}` has shape {shape:?}, but needs {} batch dimensions, a contracting one and exactly one more",
            numbers.batch.len()
        ));
    }
    let mut indices = vec![None; shape.len()];
    let batches = numbers.batch.iter().enumerate().map(|(batch, pair)| (pair[side], format!("b{batch}")));
    for (dimension, index) in batches.chain([(numbers.contracting[side], "k".into())]) {
        match indices.get_mut(dimension) {
            Some(unnamed @ None) => *unnamed = Some(index),
            Some(_) => {
                return argument_error(format!("the dimension numbers use dimension {dimension} of `{name}` twice"));
            }
            None => return argument_error(format!("`{name}` has shape {shape:?}, and so no dimension {dimension}")),
        }
    }
    Ok(indices.iter().map(|index| index.as_deref().unwrap_or(["m", "n"][side])).collect::<Vec<_>>().join(", "))
}

/// Checks that paired dimensions have matching sizes. `sparse` is the index of the sparse operand in `operands`.
fn check_sizes(operands: [&Tensor; 2], sparse: usize, numbers: DimensionNumbers) -> Result<()> {
    let sizes = |pair: [usize; 2]| [0, 1].map(|side| operands[side].shape()[pair[side]]);
    let (contracting, last) = (numbers.contracting[sparse], operands[sparse].shape().len() - 1);
    if contracting != last {
        return argument_error(format!(
            "the contracting dimension of the sparse operand `{}` must be its last, {last}, not {contracting}",
            OPERAND_NAMES[sparse]
        ));
    }
    let (sparse_size, dense_size) = (sizes(numbers.contracting)[sparse], sizes(numbers.contracting)[1 - sparse]);
    if 2 * sparse_size != dense_size {
        return argument_error(format!(
            "the contracting sizes must be in the ratio 2:4, sparse to dense, not {sparse_size}:{dense_size}"
        ));
    }
    numbers.batch.iter().try_for_each(|&pair| match sizes(pair) {
        [left, right] if left != right => argument_error(format!(
            "the batch dimensions {pair:?} have the unequal sizes {left} in `lhs` and {right} in `rhs`"
        )),
        _ => Ok(()),
    })
}

const MAX_CACHED_KERNELS: usize = 16;

fn cached_kernel(source: &str, options: &Options) -> Result<Kernel> {
    /// Kernels keyed by their source and options, with the most recently used first.
    static KERNELS: Mutex<Vec<(String, Kernel)>> = Mutex::new(Vec::new());
    let key = format!("{source} {options:?}");
    let mut kernels = KERNELS.lock().unwrap_or_else(PoisonError::into_inner);
    let kernel = match kernels.iter().position(|(cached_key, _)| *cached_key == key) {
        Some(position) => kernels.remove(position).1,
        None => Kernel::compile_with(source, options)?,
    };
    kernels.insert(0, (key, kernel.clone()));
    kernels.truncate(MAX_CACHED_KERNELS);
    Ok(kernel)
}
