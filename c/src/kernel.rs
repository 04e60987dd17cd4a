//! Loads the kernel of an object file from its manifest. That happens at the first call, so C programs need no function
//! to initialise it.

use std::ffi::CStr;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use sparsec_runtime::EntryPoint;
use sparsec_runtime::exec::call::Parameter;
use sparsec_runtime::exec::object::{ExportedArgument, InstructionSet, Manifest, ObjectAction, ObjectSection, Status};
use sparsec_runtime::system::host;

use crate::THREADS;
use crate::error::{Result, StatusError};
use crate::plans::LoadedPlans;
use crate::tensors::StructLayout;

pub struct LoadedKernel {
    pub manifest: Manifest,
    /// The C struct of each parameter.
    pub params: Vec<StructLayout>,
    /// The C struct of each result.
    pub results: Vec<StructLayout>,
    /// The plans of the kernel, or those of each of its sections. They are moved here from the manifest.
    pub parts: Vec<LoadedPlans>,
    /// How many words the addresses of the plans' code take. The call's arguments come after them.
    entry_words: usize,
    /// The arguments of each exported function, indexed by the value of its [`ObjectAction`].
    arguments: [Vec<ExportedArgument>; 2],
    /// The threads to use unless `sparsec_set_threads` has set a number.
    default_threads: usize,
}

impl LoadedKernel {
    /// Returns the kernel of an object file. The first call parses the manifest, and caches the kernel in the word that
    /// the manifest starts with.
    ///
    /// # Safety
    ///
    /// `cache_word` must be the start of an object's manifest, and `words` must start with the addresses of its code.
    pub unsafe fn load(cache_word: *const AtomicPtr<LoadedKernel>, words: *const u64) -> Result<&'static LoadedKernel> {
        // SAFETY: the first word is writable and aligned, and null until it points at a kernel that is never freed.
        let (cache, cached) = unsafe { (&*cache_word, (*cache_word).load(Ordering::Acquire).as_ref()) };
        if let Some(kernel) = cached {
            return Ok(kernel);
        }
        // SAFETY: the manifest's JSON follows that word as a C string, and the caller guarantees `words`.
        let loaded =
            Box::into_raw(Box::new(unsafe { LoadedKernel::read(CStr::from_ptr(cache_word.add(1).cast()), words) }?));
        let stored = cache.compare_exchange(std::ptr::null_mut(), loaded, Ordering::AcqRel, Ordering::Acquire);
        // SAFETY: if another thread stored its kernel first, nothing else has seen ours, so it can be freed. The kernel
        // that is stored is never freed.
        Ok(unsafe {
            &*stored.map(|_| loaded).inspect_err(|_| drop(Box::from_raw(loaded))).unwrap_or_else(|winner| winner)
        })
    }

    /// Parses the manifest, and checks that this processor can run the object's code.
    ///
    /// # Safety
    ///
    /// `words` must start with the addresses of the code that `text` describes.
    unsafe fn read(text: &CStr, words: *const u64) -> Result<LoadedKernel> {
        let unreadable =
            |cause| StatusError::new(Status::Internal, format!("this library cannot read the object: {cause}"));
        let mut manifest = Manifest::from_json(text.to_bytes()).map_err(unreadable)?;
        let (symbol, required, present) = (&manifest.symbol, manifest.instructions, InstructionSet::of_the_host());
        if required > present {
            let (required, present) = (required.name(), present.name());
            let message =
                format!("`{symbol}` needs an {required} processor; compile it with `--cpu {present}` for this one");
            return Err(StatusError::new(Status::WrongCpu, message));
        }
        let mut entry_words = 0;
        let mut next_entry = || {
            entry_words += 1;
            // SAFETY: `words` starts with one address for each plan and each setup in the manifest.
            unsafe { words.cast::<EntryPoint>().add(entry_words - 1).read() }
        };
        let whole = ObjectSection { signature: manifest.signature.clone(), plans: take(&mut manifest.plans) };
        let parts = if manifest.flow.is_some() { take(&mut manifest.sections) } else { vec![whole] };
        let messages: Arc<[_]> = take(&mut manifest.messages).into();
        let parts = parts.into_iter().map(|part| LoadedPlans::new(part, messages.clone(), &mut next_entry)).collect();
        let structs = |declared: &[Parameter]| declared.iter().map(StructLayout::new).collect();
        Ok(LoadedKernel {
            params: structs(&manifest.signature.params),
            results: structs(&manifest.signature.results),
            parts,
            entry_words,
            arguments: [ObjectAction::Call, ObjectAction::Prepare].map(|action| action.arguments(&manifest.signature)),
            default_threads: manifest.threads.min(host::cores()),
            manifest,
        })
    }

    /// Pairs each argument of the exported function for `action` with the word that the C caller passed for it.
    ///
    /// # Safety
    ///
    /// `words` must be the array that the object passes for this action, and must outlive the iterator.
    pub unsafe fn arguments(
        &self,
        action: ObjectAction,
        words: *const u64,
    ) -> impl Iterator<Item = (ExportedArgument, u64)> {
        let arguments = &self.arguments[action as usize];
        // SAFETY: the arguments follow the addresses of the code.
        let values = unsafe { std::slice::from_raw_parts(words.add(self.entry_words), arguments.len()) };
        arguments.iter().copied().zip(values.iter().copied())
    }

    pub fn threads(&self) -> usize {
        Some(THREADS.load(Ordering::Relaxed)).filter(|&threads| threads > 0).unwrap_or(self.default_threads)
    }
}
