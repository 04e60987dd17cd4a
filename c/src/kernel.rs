//! An object file's kernel, read from its manifest at the first call.

use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering};

use sparsec_runtime::EntryPoint;
use sparsec_runtime::exec::call::{MachineCode, Parameter};
use sparsec_runtime::exec::object::{Action, Argument, Instructions, Manifest, Status};
use sparsec_runtime::system::host;

use crate::THREADS;
use crate::failure::{Failure, Result};
use crate::tensors::Struct;

pub struct Kernel {
    pub manifest: Manifest,
    pub params: Vec<Struct>,
    pub results: Vec<Struct>,
    /// The code of each plan, and of its setup.
    entries: Vec<(EntryPoint, Option<EntryPoint>)>,
    /// How many words those take, ahead of the arguments.
    entry_words: usize,
    /// By the number of the action.
    arguments: [Vec<Argument>; 2],
    usual_threads: usize,
}

impl Kernel {
    /// # Safety
    ///
    /// `kept` must be the start of an object's manifest, and `words` must start with the addresses of its code.
    pub unsafe fn load(kept: *const AtomicPtr<Kernel>, words: *const u64) -> Result<&'static Kernel> {
        // SAFETY: the first word is writable and aligned, and null until it points at a kernel that is never freed.
        let (word, known) = unsafe { (&*kept, (*kept).load(Ordering::Acquire).as_ref()) };
        if let Some(kernel) = known {
            return Ok(kernel);
        }
        // SAFETY: the text follows that word, and the caller vouches for the rest.
        let new = Box::into_raw(Box::new(unsafe { Kernel::read(CStr::from_ptr(kept.add(1).cast()), words) }?));
        let stored = word.compare_exchange(std::ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
        // SAFETY: where another thread came first, nothing has seen ours. Whichever is kept is never freed.
        Ok(unsafe { &*stored.map(|_| new).inspect_err(|_| drop(Box::from_raw(new))).unwrap_or_else(|first| first) })
    }

    /// # Safety
    ///
    /// `words` must start with the addresses of the code that `text` describes.
    unsafe fn read(text: &CStr, words: *const u64) -> Result<Kernel> {
        let unreadable =
            |cause| Failure::new(Status::Internal, format!("this library cannot read the object: {cause}"));
        let manifest = Manifest::from_json(text.to_bytes()).map_err(unreadable)?;
        let (symbol, wanted, present) = (&manifest.symbol, manifest.instructions, Instructions::of_the_host());
        if wanted > present {
            let (wanted, present) = (wanted.name(), present.name());
            let message =
                format!("`{symbol}` needs an {wanted} processor; compile it with `--cpu {present}` for this one");
            return Err(Failure::new(Status::WrongCpu, message));
        }
        let mut entry_words = 0;
        let mut next = || {
            entry_words += 1;
            // SAFETY: there is such an address for each call and each setup.
            unsafe { words.cast::<EntryPoint>().add(entry_words - 1).read() }
        };
        let entries = manifest.plans.iter().map(|plan| (next(), plan.setup.as_ref().map(|_| next()))).collect();
        let structs = |all: &[Parameter]| all.iter().map(Struct::new).collect();
        Ok(Kernel {
            params: structs(&manifest.signature.params),
            results: structs(&manifest.signature.results),
            entries,
            entry_words,
            arguments: [Action::Call, Action::Prepare].map(|action| action.arguments(&manifest.signature)),
            usual_threads: manifest.threads.min(host::cores()),
            manifest,
        })
    }

    /// Each argument, with the word that the caller has given for it.
    ///
    /// # Safety
    ///
    /// `words` must be those that the object passes for this action, and outlive the iterator.
    pub unsafe fn arguments(&self, action: Action, words: *const u64) -> impl Iterator<Item = (Argument, u64)> {
        let arguments = &self.arguments[action as usize];
        // SAFETY: the arguments follow the addresses of the code.
        let given = unsafe { std::slice::from_raw_parts(words.add(self.entry_words), arguments.len()) };
        arguments.iter().copied().zip(given.iter().copied())
    }

    /// The code of the plan with this number, and of its setup.
    pub fn code(&self, plan: usize) -> (MachineCode<'_>, Option<MachineCode<'_>>) {
        let code = |entry| MachineCode { entry, messages: &self.manifest.messages };
        (code(self.entries[plan].0), self.entries[plan].1.map(code))
    }

    pub fn threads(&self) -> usize {
        Some(THREADS.load(Ordering::Relaxed)).filter(|&set| set > 0).unwrap_or(self.usual_threads)
    }
}
