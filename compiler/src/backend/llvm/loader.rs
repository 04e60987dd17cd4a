//! Finds and loads LLVM's shared library at run time, so that sparsec builds and runs without LLVM.
//!
//! The bindings, inkwell, are built without linking to LLVM. Each C function that they call is defined here as a jump
//! through a pointer, and the pointers are filled in from the shared library. A jump leaves the arguments alone, so the
//! same code serves every signature.
//!
//! Invariant: nothing calls LLVM until [`library`] has succeeded, and the library is never unloaded after that.

use std::error::Error;
use std::ffi::c_uint;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;

use crate::backend::llvm_setting::{NoLlvm, VARIABLE, load_or_search};

/// The version of the C interface that inkwell was built for.
const MAJOR_VERSION: c_uint = 22;

const TARGET: &str = if cfg!(target_arch = "x86_64") { "X86" } else { "AArch64" };

type Initialiser = extern "C" fn();

/// The functions that register the target for AMD's GPUs, until they have run. Few processes need that target.
static AMDGPU_INITIALISERS: Mutex<Vec<Initialiser>> = Mutex::new(Vec::new());

/// Loads LLVM, and registers its target for AMD's GPUs if it has one.
pub fn library_for_amdgpu() -> Result<(), &'static NoLlvm> {
    library()?;
    AMDGPU_INITIALISERS.lock().unwrap_or_else(PoisonError::into_inner).drain(..).for_each(|initialise| initialise());
    Ok(())
}

/// Loads LLVM on the first call. Returns its version and path as one line of text, or the reason that it is not
/// available.
pub fn library() -> Result<&'static str, &'static NoLlvm> {
    static FOUND: OnceLock<Result<String, NoLlvm>> = OnceLock::new();
    let search = || {
        candidates().find_map(|path| load(&path).ok()).ok_or_else(|| {
            format!(
                "install LLVM {MAJOR_VERSION} (Debian's `libllvm{MAJOR_VERSION}`), or name its library in {VARIABLE}"
            )
        })
    };
    FOUND.get_or_init(|| load_or_search(load, search)).as_deref()
}

/// The libraries to try, in order: the one in the Rust toolchain that built this program, which is the quickest to
/// load, and then the system's.
fn candidates() -> impl Iterator<Item = PathBuf> {
    let toolchain = std::fs::read_dir(concat!(env!("SPARSEC_RUST_SYSROOT"), "/lib")).into_iter().flatten().flatten();
    let prefix = format!("libLLVM.so.{MAJOR_VERSION}.");
    let system = [format!("libLLVM.so.{MAJOR_VERSION}.1"), format!("libLLVM-{MAJOR_VERSION}.so")].map(PathBuf::from);
    toolchain
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .chain(system)
}

/// Loads the library at `path`, checks its version, fills in the forwarding pointers and initialises the host's target.
/// Returns the version and the path, or the cause of failure.
fn load(path: &Path) -> Result<String, String> {
    let unloadable = |error: libloading::Error| format!("it cannot be loaded ({})", error.source().unwrap_or(&error));
    // SAFETY: loading runs the library's initialisers, which for LLVM only register its own options.
    let library = unsafe { Library::new(path) }.map_err(unloadable)?;
    let address = |name: &str| {
        // SAFETY: the symbol is only read as an address here.
        unsafe { library.get::<*mut ()>(name) }.map(|symbol| *symbol).map_err(|_| format!("it has no `{name}`"))
    };
    let mut version: [c_uint; 3] = [0; 3];
    let [major, minor, patch] = &mut version;
    // SAFETY: this is the function's signature in every version that has it.
    unsafe {
        std::mem::transmute::<*mut (), extern "C" fn(&mut c_uint, &mut c_uint, &mut c_uint)>(address("LLVMGetVersion")?)(
            major, minor, patch,
        )
    };
    if *major != MAJOR_VERSION {
        return Err(format!("it is LLVM {major}, not {MAJOR_VERSION}"));
    }
    let initialisers_of = |target: &str| -> Result<Vec<_>, _> {
        let parts = ["TargetInfo", "Target", "TargetMC", "AsmPrinter"];
        parts.into_iter().map(|part| address(&format!("LLVMInitialize{target}{part}"))).collect()
    };
    let initialisers = initialisers_of(TARGET)?;
    if let Ok(addresses) = initialisers_of("AMDGPU") {
        // SAFETY: the initialisers take and return nothing.
        let functions =
            addresses.into_iter().map(|address| unsafe { std::mem::transmute::<*mut (), Initialiser>(address) });
        *AMDGPU_INITIALISERS.lock().unwrap_or_else(PoisonError::into_inner) = functions.collect();
    }
    for (name, pointer) in FORWARDED {
        pointer.store(address(name)?, Ordering::Relaxed);
    }
    // SAFETY: the initialisers take and return nothing, and the `OnceLock` in `library` keeps other threads out
    // meanwhile.
    initialisers.into_iter().for_each(|address| unsafe { std::mem::transmute::<*mut (), extern "C" fn()>(address)() });
    std::mem::forget(library);
    Ok(format!("{major}.{minor}.{patch} at {}", path.display()))
}

/// Where each forwarding function jumps until LLVM is loaded. By the invariant, sparsec never gets here. Other code in
/// the program can, if it uses LLVM itself and the linker has given it our definitions.
extern "C" fn not_loaded() -> ! {
    panic!("this program uses LLVM itself, so it must turn off sparsec's feature `llvm`")
}

/// Defines each named C function as a jump through a pointer, and lists the names and pointers in `FORWARDED`.
macro_rules! forward {
    ($($name:ident)*) => {
        $(#[allow(non_snake_case)]
        mod $name {
            pub static POINTER: super::AtomicPtr<()> = super::AtomicPtr::new(super::not_loaded as *mut ());

            // SAFETY: the name cannot clash, because a program that links LLVM itself must turn off the feature `llvm`,
            // as documented. The pointer always points to a function.
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!("jmp qword ptr [rip + {0}]", sym POINTER);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!("adrp x16, {0}", "ldr x16, [x16, :lo12:{0}]", "br x16", sym POINTER);
            }
        })*

        static FORWARDED: &[(&str, &AtomicPtr<()>)] = &[$((stringify!($name), &$name::POINTER)),*];
    };
}

// The functions that the linker asks for in an unoptimised build, which needs the most. A new call to inkwell may need
// names added here.
forward! {
    LLVMAddAttributeAtIndex LLVMAddFunction LLVMAddGlobal LLVMAddGlobalInAddressSpace LLVMAddIncoming LLVMAddModuleFlag
    LLVMAppendBasicBlockInContext LLVMArrayType LLVMBuildAdd LLVMBuildAlloca LLVMBuildAnd
    LLVMBuildAtomicCmpXchgSyncScope LLVMBuildAtomicRMWSyncScope LLVMBuildBinOp LLVMBuildBr LLVMBuildCall2 LLVMBuildCast
    LLVMBuildCondBr LLVMBuildExtractElement LLVMBuildExtractValue LLVMBuildFAdd LLVMBuildFCmp LLVMBuildFDiv
    LLVMBuildFMul LLVMBuildFNeg LLVMBuildFSub LLVMBuildFenceSyncScope LLVMBuildGEP2 LLVMBuildICmp LLVMBuildInsertElement
    LLVMBuildLoad2 LLVMBuildMul LLVMBuildOr LLVMBuildPhi LLVMBuildRet LLVMBuildRetVoid LLVMBuildSelect
    LLVMBuildShuffleVector LLVMBuildStore LLVMBuildSub LLVMBuildTrunc LLVMBuildUDiv LLVMConstInt LLVMConstNull
    LLVMConstPointerNull LLVMConstReal LLVMConstStringInContext2 LLVMConstVector LLVMContextCreate LLVMContextDispose
    LLVMCopyStringRepOfTargetData LLVMCountParams LLVMCountStructElementTypes LLVMCreateBuilderInContext
    LLVMCreateEnumAttribute LLVMCreateMemoryBufferWithMemoryRangeCopy LLVMCreateMessage LLVMCreateStringAttribute
    LLVMCreateTargetDataLayout LLVMCreateTargetMachine LLVMDisposeBuilder LLVMDisposeErrorMessage
    LLVMDisposeExecutionEngine LLVMDisposeMemoryBuffer LLVMDisposeMessage LLVMDisposeModule LLVMDisposeTargetData
    LLVMDisposeTargetMachine LLVMDoubleTypeInContext LLVMFloatTypeInContext LLVMFunctionType LLVMGetArrayLength
    LLVMGetBasicBlockTerminator LLVMGetBufferSize LLVMGetBufferStart LLVMGetDataLayoutStr LLVMGetDefaultTargetTriple
    LLVMGetElementType LLVMGetEnumAttributeKindForName LLVMGetErrorMessage LLVMGetFirstUse LLVMGetHostCPUFeatures LLVMGetHostCPUName
    LLVMGetInsertBlock LLVMGetInstructionOpcode LLVMGetIntTypeWidth LLVMGetIntrinsicDeclaration LLVMGetLastInstruction
    LLVMGetMDKindIDInContext LLVMGetNamedFunction LLVMGetNamedGlobal LLVMGetOrInsertComdat LLVMGetParam LLVMGetReturnType
    LLVMGetSyncScopeID LLVMGetTargetFromTriple LLVMGetTypeKind LLVMGetUndef LLVMGetValueKind LLVMGetValueName2
    LLVMGetVectorSize LLVMGlobalGetValueType LLVMHalfTypeInContext LLVMInt16TypeInContext LLVMInt1TypeInContext
    LLVMInt32TypeInContext LLVMInt64TypeInContext LLVMInt8TypeInContext LLVMIntTypeInContext LLVMIntrinsicIsOverloaded LLVMIsABasicBlock
    LLVMIsAConstantArray LLVMIsAConstantDataArray LLVMIsAFunction LLVMIsAInstruction LLVMIsAMDNode LLVMIsAMDString
    LLVMIsConstant LLVMIsNull LLVMIsPoison LLVMIsUndef LLVMLookupIntrinsicID LLVMMDNodeInContext2 LLVMMDStringInContext2
    LLVMMetadataAsValue LLVMModuleCreateWithNameInContext LLVMOrcCreateLLJIT LLVMOrcExecutionSessionGetSymbolStringPool
    LLVMOrcJITDylibCreateResourceTracker LLVMOrcLLJITAddObjectFileWithRT LLVMOrcLLJITGetExecutionSession
    LLVMOrcLLJITGetMainJITDylib LLVMOrcLLJITLookup LLVMOrcReleaseResourceTracker LLVMOrcResourceTrackerRemove
    LLVMOrcSymbolStringPoolClearDeadEntries LLVMPointerTypeInContext LLVMPositionBuilderAtEnd LLVMPositionBuilderBefore
    LLVMPrintModuleToString LLVMPrintTypeToString LLVMPrintValueToString LLVMSetAlignment LLVMSetComdat
    LLVMSetDataLayout LLVMSetFunctionCallConv LLVMSetInitializer LLVMSetInstructionCallConv LLVMSetLinkage
    LLVMSetMetadata LLVMSetTarget LLVMSetValueName2 LLVMTargetMachineEmitToMemoryBuffer LLVMTypeOf LLVMValueAsMetadata
    LLVMVectorType LLVMVerifyModule LLVMVoidTypeInContext
}
