//! Implements an object's `NAME_call`: checks the arguments, runs the kernel, and writes
//! the results into the caller's structs.

use std::ptr::with_exposed_provenance_mut;

use smallvec::{SmallVec, smallvec};
use sparsec_runtime::Tensor;
use sparsec_runtime::exec::call::{Destination, DimensionSizes, deliver_results};
use sparsec_runtime::exec::object::{ExportedArgument, Status};

use crate::error::{Result, StatusError};
use crate::kernel::LoadedKernel;
use crate::prepared::PreparedOperands;
use crate::sections;
use crate::tensors::{AddressRange, StructPointer, StructShape, checked_size};

/// The words that the C caller passed, grouped by their role.
struct GroupedArguments<'a> {
    prepared: Option<&'a PreparedOperands>,
    /// The index and the size of each dimension that no parameter has.
    sizes: SmallVec<[(usize, u64); 2]>,
    /// Each parameter that is not `static`, with its index in the signature and its shape.
    params: SmallVec<[(usize, StructPointer<'a>, StructShape); 4]>,
    /// Each result with its index in the signature, sorted by that index.
    results: SmallVec<[(usize, StructPointer<'a>); 2]>,
}

/// # Safety
///
/// The words must be arguments that follow the object's C header.
pub unsafe fn call(kernel: &'static LoadedKernel, words: impl Iterator<Item = (ExportedArgument, u64)>) -> Result<()> {
    let signature = &kernel.manifest.signature;
    // SAFETY: the caller guarantees that each pointer is to what the header declares.
    let grouped = unsafe { GroupedArguments::group(kernel, words) }?;
    let sizes = grouped.sizes(kernel)?;
    let mut tensors: SmallVec<[(usize, Tensor); 4]> = SmallVec::new();
    for (param, passed, shape) in &grouped.params {
        // SAFETY: the caller guarantees that the struct and its arrays follow the header.
        tensors.push((*param, unsafe { passed.read(shape) }?));
    }
    // SAFETY: the caller guarantees that each dense result's struct follows the header.
    let mut destinations = unsafe { grouped.destinations(kernel, &sizes, &tensors) }?;

    let mut arguments: SmallVec<[Option<&Tensor>; 8]> = smallvec![None; signature.params.len()];
    let statics = grouped.prepared.into_iter().flat_map(PreparedOperands::statics);
    for (param, tensor) in tensors.iter().map(|(param, tensor)| (*param, tensor)).chain(statics) {
        arguments[param] = Some(tensor);
    }
    let arguments: SmallVec<[&Tensor; 8]> = arguments.into_iter().flatten().collect();
    let mut sparse_results = SmallVec::<[Tensor<'static>; 1]>::new();
    let deliver = &mut |result| sparse_results.push(result);
    if let Some(flow) = &kernel.manifest.flow {
        // SAFETY: the arguments were read from C's structs, and have these sizes.
        let results = unsafe { sections::run((kernel, flow), grouped.prepared, (&arguments, &sizes)) }?;
        deliver_results(results, signature, Some(&mut destinations), deliver)?;
    } else {
        let retained = (grouped.prepared.map(|prepared| &prepared.parts[0]), &mut Vec::new());
        // SAFETY: the arguments were read from C's structs, and have these sizes. The only one that shares memory with
        // a destination is an `inout`, with its own.
        unsafe { kernel.parts[0].run((&arguments, &sizes), retained, kernel.threads(), &mut destinations, deliver) }?;
    }
    let sparse_structs =
        || grouped.results.iter().map(|&(_, passed)| passed).filter(|passed| !passed.layout.is_dense());
    let converted: Vec<_> = sparse_structs()
        .zip(&sparse_results)
        .map(|(passed, result)| passed.convert_result(result))
        .collect::<Result<_>>()?;
    // SAFETY: each struct follows the header. If one was also an argument, it has been read before it is overwritten.
    sparse_structs().zip(converted).for_each(|(passed, result)| unsafe { passed.write(result) });
    Ok(())
}

impl<'a> GroupedArguments<'a> {
    unsafe fn group(
        kernel: &'static LoadedKernel,
        words: impl Iterator<Item = (ExportedArgument, u64)>,
    ) -> Result<GroupedArguments<'a>> {
        let mut grouped =
            GroupedArguments { prepared: None, sizes: smallvec![], params: smallvec![], results: smallvec![] };
        for (argument, word) in words {
            if let ExportedArgument::Param(param) | ExportedArgument::Updated { param, .. } = argument {
                let passed = kernel.params[param].at(word)?;
                // SAFETY: the caller guarantees that the word points to the parameter's struct.
                grouped.params.push((param, passed, unsafe { passed.shape() }?));
            }
            match argument {
                // SAFETY: the caller guarantees that the word is null or a live handle.
                ExportedArgument::Prepared => grouped.prepared = Some(unsafe { PreparedOperands::at(word, kernel) }?),
                ExportedArgument::Size(dimension) => {
                    checked_size(word, &kernel.manifest.signature.dimensions[dimension])?;
                    grouped.sizes.push((dimension, word));
                }
                ExportedArgument::Result(result) | ExportedArgument::Updated { result, .. } => {
                    grouped.results.push((result, kernel.results[result].at(word)?));
                }
                ExportedArgument::Param(_) => {}
            }
        }
        grouped.results.sort_by_key(|&(result, _)| result);
        Ok(grouped)
    }

    /// The size of each named dimension. It is an error if the arguments disagree about one.
    fn sizes(&self, kernel: &LoadedKernel) -> Result<SmallVec<[u64; 8]>> {
        let signature = &kernel.manifest.signature;
        let mut sizes = DimensionSizes::new(signature, &self.sizes);
        let statics = self
            .prepared
            .into_iter()
            .flat_map(PreparedOperands::statics)
            .map(|(param, tensor)| (param, tensor.shape()));
        for (param, shape) in statics.chain(self.params.iter().map(|(param, _, shape)| (*param, &shape[..]))) {
            sizes.bind(&signature.params[param], shape)?;
        }
        Ok(sizes.finish(None)?)
    }

    /// Returns the caller's memory for each dense result. It is an error if a result has the wrong shape, or overlaps
    /// another array of the call. Only an `inout` may overlap its own argument.
    unsafe fn destinations(
        &self,
        kernel: &LoadedKernel,
        sizes: &[u64],
        tensors: &[(usize, Tensor)],
    ) -> Result<SmallVec<[Destination<'a>; 2]>> {
        let signature = &kernel.manifest.signature;
        let (mut written, mut destinations) = (SmallVec::<[(&str, AddressRange); 2]>::new(), SmallVec::new());
        for &(result_index, passed) in self.results.iter().filter(|(_, passed)| passed.layout.is_dense()) {
            let (name, element, expected) =
                (&*passed.layout.name, passed.layout.element, signature.results[result_index].shape(sizes));
            // SAFETY: the caller guarantees that the result's struct follows the header.
            let shape = unsafe { passed.shape() }?;
            if shape != expected {
                let message =
                    format!("shape mismatch: the result `{name}` has shape {shape:?}, but needs {expected:?}");
                return Err(StatusError::new(Status::BadShape, message));
            }
            // SAFETY: the caller guarantees that the result's struct follows the header.
            let result_bytes = unsafe { passed.dense_values_range(&shape) }?;
            let other_arguments =
                tensors.iter().filter(|(param, _)| signature.updated_by(result_index) != Some(*param));
            let read = other_arguments.flat_map(|(param, tensor)| {
                let range_of = |start: *const u8, bytes| start.addr()..start.addr() + bytes;
                let name = &*signature.params[*param].name;
                tensor.arrays().map(move |array| (name, range_of(array.as_ptr(), array.as_bytes().len())))
            });
            let overlaps = |(_, other): &(&str, AddressRange)| {
                result_bytes.start.max(other.start) < result_bytes.end.min(other.end)
            };
            if let Some((other, _)) = read.chain(written.iter().cloned()).find(overlaps) {
                return Err(StatusError::new(Status::BadArgument, format!("the result `{name}` overlaps `{other}`")));
            }
            let (start, length) =
                (with_exposed_provenance_mut(result_bytes.start), result_bytes.len() / element.bytes());
            // SAFETY: the caller gives this memory for the result. It is aligned, and overlaps no other array of the
            // call.
            destinations.push(unsafe { Destination::at(start, length, element) });
            written.push((name, result_bytes));
        }
        Ok(destinations)
    }
}
