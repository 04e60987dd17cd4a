//! Loads cuSPARSE on first use, checks its version, and guards the process's one handle to it.

use std::fmt;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::cusparse::sys::{self, cusparseStatus_t as Status, libraryPropertyType as Property};
use sparsec_dialects::{Reason, Scalar};

use super::Routine;
use super::version::{CusparseVersion, MIN_VERSION};
use crate::gpu::cuda::{CudaDevice, CurrentContext};
use crate::{Error, Result};

/// The functions that are called, each with the first version that has it. The bindings panic on a missing function, so
/// [`open`] looks them all up first.
const FUNCTIONS: [(CusparseVersion, &str); 2] = [
    (
        MIN_VERSION,
        "Create CreateCoo CreateCsr CreateDnMat CreateDnVec CsrSetPointers DestroyDnMat DestroyDnVec DestroySpMat SDDMM \
         SDDMM_bufferSize SpGEMM_compute SpGEMM_copy SpGEMM_createDescr SpGEMM_destroyDescr SpGEMM_estimateMemory \
         SpGEMM_workEstimation SpMM SpMM_bufferSize SpMV SpMV_bufferSize SpMatGetSize SetStream",
    ),
    (CusparseVersion([12, 1, 0]), "CreateBsr"),
];

const USE_CUDA_ADVICE: &str = "`--target cuda` needs only the driver";

/// cuSPARSE's handle. It takes `alpha` and `beta` from host memory, as it does by default, and is never destroyed.
pub struct CusparseHandle(pub sys::cusparseHandle_t);

// SAFETY: a handle may be used from any thread on which its context is current, and a lock keeps that to one at a time.
unsafe impl Send for CusparseHandle {}

struct CusparseLibrary {
    version: CusparseVersion,
    handle: Mutex<CusparseHandle>,
}

/// Exclusive use of the handle, with the GPU's context current on this thread and the handle on the current stream.
pub struct LockedHandle {
    handle: MutexGuard<'static, CusparseHandle>,
    _current: CurrentContext,
}

impl Deref for LockedHandle {
    type Target = CusparseHandle;

    fn deref(&self) -> &CusparseHandle {
        &self.handle
    }
}

/// Locks the handle, after checking that the library and the GPU can run `routine`.
pub fn handle(routine: &Routine) -> Result<LockedHandle> {
    static LIBRARY: OnceLock<Result<CusparseLibrary>> = OnceLock::new();
    let gpu = CudaDevice::get()?;
    let library = LIBRARY.get_or_init(open).as_ref().map_err(Error::clone)?;
    if let Some((needed, feature)) = routine.requirements().filter(|(needed, _)| library.version < *needed).max() {
        return Err(too_old(library.version, format_args!("{routine}{feature}"), needed));
    }
    if routine.factor == Scalar::BF16 {
        gpu.require_capability(80, "cuSPARSE's bf16")?;
    }
    let handle = library.handle.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the handle is locked, and the stream is valid. Whoever uses the handle next sets its stream again.
    check("cusparseSetStream", unsafe { sys::cusparseSetStream(handle.0, gpu.stream().cast()) })?;
    Ok(LockedHandle { handle, _current: gpu })
}

fn too_old(version: CusparseVersion, feature: impl fmt::Display, needed: CusparseVersion) -> Error {
    Error::missing_device(format!(
        "cuSPARSE has version {version}, but {feature} needs {needed} or later; {USE_CUDA_ADVICE}"
    ))
}

fn open() -> Result<CusparseLibrary> {
    // SAFETY: loading runs only NVIDIA's own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::missing_device(format!(
            "NVIDIA's cuSPARSE, libcusparse, is not on the library path; {USE_CUDA_ADVICE}"
        )));
    }
    // SAFETY: the library is there, and the address is not used.
    let find = |name: &str| match unsafe { sys::culib().get::<*const ()>(format!("cusparse{name}").as_bytes()) } {
        Ok(_) => Ok(()),
        Err(_) => {
            Err(Error::missing_device(format!("libcusparse lacks the function cusparse{name}; {USE_CUDA_ADVICE}")))
        }
    };
    find("GetProperty")?;
    let mut version = CusparseVersion([0; 3]);
    for (key, part) in
        [Property::MAJOR_VERSION, Property::MINOR_VERSION, Property::PATCH_LEVEL].into_iter().zip(&mut version.0)
    {
        // SAFETY: the function is there, and writes one `int`.
        check("cusparseGetProperty", unsafe { sys::cusparseGetProperty(key, part) })?;
    }
    if version < MIN_VERSION {
        return Err(too_old(version, "sparsec", MIN_VERSION));
    }
    let present = FUNCTIONS.iter().filter(|(since, _)| *since <= version);
    present.flat_map(|(_, names)| names.split(' ')).try_for_each(find)?;
    let mut handle = CusparseHandle(null_mut());
    // SAFETY: the function is there, and writes one handle. The caller has made the context current.
    check("cusparseCreate", unsafe { sys::cusparseCreate(&mut handle.0) })?;
    Ok(CusparseLibrary { version, handle: Mutex::new(handle) })
}

/// Converts the status that `function` returned into a `Result`.
pub fn check(function: &str, status: Status) -> Result<()> {
    match status {
        Status::CUSPARSE_STATUS_SUCCESS => Ok(()),
        Status::CUSPARSE_STATUS_ALLOC_FAILED | Status::CUSPARSE_STATUS_INSUFFICIENT_RESOURCES => {
            Err(Error::memory(format!("{function} has too little memory ({status:?})")))
        }
        Status::CUSPARSE_STATUS_NOT_INITIALIZED => Err(Error::device(format!(
            "{function} failed ({status:?}), as it does if the driver is older than the library"
        ))
        .because(Reason::MissingTarget)),
        _ => Err(Error::device(format!("{function} failed ({status:?}); {USE_CUDA_ADVICE}"))),
    }
}
