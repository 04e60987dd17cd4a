//! Loads one of ROCm's libraries at run time, and calls its C functions by name.

use std::ffi::c_int;

use libloading::Library;

use crate::{Error, Result};

/// Where ROCm installs its libraries, which the system's search often leaves out.
const ROCM_FOLDER: &str = "/opt/rocm/lib/";

/// Opens `lib<name>.so` in the first of these major `versions` that is installed, and returns it with that version.
pub fn open(name: &str, versions: &[u32]) -> Result<(Library, u32)> {
    let mut files = versions.iter().flat_map(|&version| ["", ROCM_FOLDER].map(|folder| (folder, version)));
    // SAFETY: loading runs the library's initialisers, which only set up its own state.
    let load =
        |(folder, version)| Some((unsafe { Library::new(format!("{folder}lib{name}.so.{version}")) }.ok()?, version));
    files.find_map(load).ok_or_else(|| {
        Error::missing_device(format!("ROCm's lib{name} is not installed; `--target rocm-interp` needs none"))
    })
}

/// The function `name` of `library`.
///
/// # Safety
///
/// `F` must be its type, and the library must stay loaded while it is used.
pub unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type.
    let symbol = unsafe { library.get::<F>(name) };
    symbol.map(|symbol| *symbol).map_err(|_| Error::missing_device(format!("this version of ROCm has no `{name}`")))
}

/// The status that ROCm's functions return, which is 0 for success.
pub type Status = c_int;

/// Calls a function that returns a [`Status`], as in `call!(library, hipFree(address => u64))`. Each argument is given
/// with its type in C. The caller must be in an `unsafe` block, and vouch for those types.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $ty:ty),*)) => {
        $crate::gpu::hip::library::function::<unsafe extern "C" fn($($ty),*) -> $crate::gpu::hip::library::Status>(
            $library,
            stringify!($name),
        )
        .map(|function| function($($argument),*))
    };
}
pub(super) use call;
