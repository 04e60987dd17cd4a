//! Loads the library, and holds the one handle to it.

use std::fmt;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::cusparse::sys::{self, cusparseStatus_t as Status, libraryPropertyType as Property};
use sparsec_dialects::Scalar;

use super::Routine;
use crate::gpu::cuda::{CudaDevice, Current};
use crate::{Error, Result};

/// The library's own major, minor and patch numbers, which are not those of the CUDA toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [i32; 3]);

pub const OLDEST: Version = Version([12, 0, 0]);

/// The bindings panic on a missing function, so every one that is called is first looked for, in the versions that have it.
const FUNCTIONS: [(Version, &str); 2] = [
    (
        OLDEST,
        "Create CreateCoo CreateCsr CreateDnMat CreateDnVec CsrSetPointers DestroyDnMat DestroyDnVec DestroySpMat SDDMM \
         SDDMM_bufferSize SpGEMM_compute SpGEMM_copy SpGEMM_createDescr SpGEMM_destroyDescr SpGEMM_estimateMemory \
         SpGEMM_workEstimation SpMM SpMM_bufferSize SpMV SpMV_bufferSize SpMatGetSize",
    ),
    (Version([12, 1, 0]), "CreateBsr"),
];

const INSTEAD: &str = "`--target cuda` needs only the driver";

/// It keeps its defaults: the default stream, and `alpha` and `beta` on the host. It is never destroyed.
pub struct Handle(pub sys::cusparseHandle_t);

// SAFETY: a handle may be used from any thread on which its context is current, and a lock keeps that to one at a time.
unsafe impl Send for Handle {}

struct Library {
    version: Version,
    handle: Mutex<Handle>,
}

/// The handle, with its context current.
pub struct Session {
    handle: MutexGuard<'static, Handle>,
    _current: Current,
}

impl Deref for Session {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

/// The handle, ready for this thread to run `routine` on factors of type `element`.
pub fn handle(routine: &Routine, element: Scalar) -> Result<Session> {
    static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
    let gpu = CudaDevice::get()?;
    let library = LIBRARY.get_or_init(open).as_ref().map_err(Error::clone)?;
    if library.version < routine.since() {
        return Err(too_old(library.version, routine, routine.since()));
    }
    if element == Scalar::BF16 {
        gpu.needs(80, "cuSPARSE's bf16")?;
    }
    Ok(Session { handle: library.handle.lock().unwrap_or_else(PoisonError::into_inner), _current: gpu })
}

fn too_old(version: Version, user: impl fmt::Display, needed: Version) -> Error {
    Error::device(format!("cuSPARSE has version {version}, but {user} needs {needed} or later; {INSTEAD}"))
}

fn open() -> Result<Library> {
    // SAFETY: loading runs only NVIDIA's own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::device(format!("NVIDIA's cuSPARSE, libcusparse, is not on the library path; {INSTEAD}")));
    }
    // SAFETY: the library is there, and the address is not used.
    let find = |name: &str| match unsafe { sys::culib().get::<*const ()>(format!("cusparse{name}").as_bytes()) } {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::device(format!("libcusparse lacks the function cusparse{name}; {INSTEAD}"))),
    };
    find("GetProperty")?;
    let mut version = Version([0; 3]);
    for (key, number) in
        [Property::MAJOR_VERSION, Property::MINOR_VERSION, Property::PATCH_LEVEL].into_iter().zip(&mut version.0)
    {
        // SAFETY: the function is there, and writes one `int`.
        check("cusparseGetProperty", unsafe { sys::cusparseGetProperty(key, number) })?;
    }
    if version < OLDEST {
        return Err(too_old(version, "sparsec", OLDEST));
    }
    let present = FUNCTIONS.iter().filter(|(since, _)| *since <= version);
    present.flat_map(|(_, names)| names.split(' ')).try_for_each(find)?;
    let mut handle = Handle(null_mut());
    // SAFETY: the function is there, and writes one handle. The caller has made the context current.
    check("cusparseCreate", unsafe { sys::cusparseCreate(&mut handle.0) })?;
    Ok(Library { version, handle: Mutex::new(handle) })
}

/// The outcome of a call of `function`.
pub fn check(function: &str, status: Status) -> Result<()> {
    match status {
        Status::CUSPARSE_STATUS_SUCCESS => Ok(()),
        Status::CUSPARSE_STATUS_ALLOC_FAILED | Status::CUSPARSE_STATUS_INSUFFICIENT_RESOURCES => {
            Err(Error::memory(format!("{function} has too little memory ({status:?})")))
        }
        Status::CUSPARSE_STATUS_NOT_INITIALIZED => Err(Error::device(format!(
            "{function} failed ({status:?}), as it does if the driver is older than the library"
        ))),
        _ => Err(Error::device(format!("{function} failed ({status:?}); {INSTEAD}"))),
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}
