//! Finds LLVM at run time, so that building needs none.
//!
//! inkwell is built without linking. Each C function that it calls is defined here as a jump through a pointer, and
//! the pointers are filled from the shared library. A jump leaves the arguments alone, so it fits any signature.
//!
//! Invariant: nothing calls LLVM until [`library`] has succeeded, and the library is never unloaded after that.

use std::error::Error;
use std::ffi::c_uint;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::Library;

use crate::backend::llvm_setting::{NoLlvm, VARIABLE, follow};

/// The version of the C interface that inkwell was built for.
const MAJOR_VERSION: c_uint = 22;

const TARGET: &str = if cfg!(target_arch = "x86_64") { "X86" } else { "AArch64" };

/// LLVM's version and path.
pub fn library() -> Result<&'static str, &'static NoLlvm> {
    static FOUND: OnceLock<Result<String, NoLlvm>> = OnceLock::new();
    let search = || {
        candidates().find_map(|path| load(&path).ok()).ok_or_else(|| {
            format!(
                "install LLVM {MAJOR_VERSION} (Debian's `libllvm{MAJOR_VERSION}`), or name its library in {VARIABLE}"
            )
        })
    };
    FOUND.get_or_init(|| follow(load, search)).as_deref()
}

/// The copy in the toolchain that built this program, which is the quickest to load, then the system's.
fn candidates() -> impl Iterator<Item = PathBuf> {
    let toolchain = std::fs::read_dir(concat!(env!("SPARSEC_RUST_SYSROOT"), "/lib")).into_iter().flatten().flatten();
    let prefix = format!("libLLVM.so.{MAJOR_VERSION}.");
    let system = [format!("libLLVM.so.{MAJOR_VERSION}.1"), format!("libLLVM-{MAJOR_VERSION}.so")].map(PathBuf::from);
    toolchain
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .chain(system)
}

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
    let initialisers = ["TargetInfo", "Target", "TargetMC", "AsmPrinter"]
        .map(|part| address(&format!("LLVMInitialize{TARGET}{part}")));
    let initialisers = initialisers.into_iter().collect::<Result<Vec<_>, _>>()?;
    for (name, pointer) in FORWARDED {
        pointer.store(address(name)?, Ordering::Relaxed);
    }
    // SAFETY: these take and return nothing, and the `OnceLock` keeps other threads out meanwhile.
    initialisers.into_iter().for_each(|address| unsafe { std::mem::transmute::<*mut (), extern "C" fn()>(address)() });
    std::mem::forget(library);
    Ok(format!("{major}.{minor}.{patch} at {}", path.display()))
}

/// Only other code in the program can get here, having been given these functions in place of LLVM's own.
extern "C" fn not_loaded() -> ! {
    panic!("this program uses LLVM itself, so it must turn off sparsec's feature `llvm`")
}

macro_rules! forward {
    ($($name:ident)*) => {
        $(#[allow(non_snake_case)]
        mod $name {
            pub static POINTER: super::AtomicPtr<()> = super::AtomicPtr::new(super::not_loaded as *mut ());

            // SAFETY: a program that links LLVM too turns this off, as documented, and the pointer is always a function's.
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

// What the linker asks for in an unoptimised build, which asks for the most.
forward! {
    LLVMAddAttributeAtIndex LLVMAddFunction LLVMAddIncoming LLVMAppendBasicBlockInContext LLVMArrayType LLVMBuildAdd
    LLVMBuildAlloca LLVMBuildAnd LLVMBuildBr LLVMBuildCall2 LLVMBuildCast LLVMBuildCondBr LLVMBuildExtractElement
    LLVMBuildFAdd LLVMBuildFCmp LLVMBuildFDiv LLVMBuildFMul LLVMBuildFNeg LLVMBuildFSub LLVMBuildGEP2 LLVMBuildICmp
    LLVMBuildInsertElement LLVMBuildLoad2 LLVMBuildMul LLVMBuildOr LLVMBuildPhi LLVMBuildRet LLVMBuildRetVoid
    LLVMBuildSelect LLVMBuildShuffleVector LLVMBuildStore LLVMBuildSub LLVMBuildTrunc LLVMBuildUDiv LLVMConstInt
    LLVMConstNull LLVMConstPointerNull LLVMConstReal LLVMConstVector LLVMContextCreate LLVMContextDispose
    LLVMCopyStringRepOfTargetData LLVMCountParams LLVMCreateBuilderInContext LLVMCreateEnumAttribute
    LLVMCreateMemoryBufferWithMemoryRangeCopy LLVMCreateTargetDataLayout LLVMCreateTargetMachine LLVMDisposeBuilder
    LLVMDisposeErrorMessage LLVMDisposeExecutionEngine LLVMDisposeMemoryBuffer LLVMDisposeMessage LLVMDisposeModule
    LLVMDisposeTargetData LLVMDisposeTargetMachine LLVMDoubleTypeInContext LLVMFloatTypeInContext LLVMFunctionType
    LLVMGetBasicBlockTerminator LLVMGetBufferSize LLVMGetBufferStart LLVMGetDataLayoutStr LLVMGetDefaultTargetTriple
    LLVMGetEnumAttributeKindForName LLVMGetErrorMessage LLVMGetFirstUse LLVMGetHostCPUFeatures LLVMGetHostCPUName
    LLVMGetInsertBlock LLVMGetInstructionOpcode LLVMGetIntTypeWidth LLVMGetIntrinsicDeclaration LLVMGetMDKindIDInContext
    LLVMGetParam LLVMGetReturnType LLVMGetTargetFromTriple LLVMGetTypeKind LLVMGetUndef LLVMGetValueKind
    LLVMGetValueName2 LLVMGetVectorSize LLVMGlobalGetValueType LLVMInt16TypeInContext LLVMInt1TypeInContext
    LLVMInt32TypeInContext LLVMInt64TypeInContext LLVMInt8TypeInContext LLVMIntrinsicIsOverloaded LLVMIsABasicBlock
    LLVMIsAConstantArray LLVMIsAConstantDataArray LLVMIsAFunction LLVMIsAInstruction LLVMIsAMDNode LLVMIsAMDString
    LLVMIsConstant LLVMIsNull LLVMIsPoison LLVMIsUndef LLVMLookupIntrinsicID LLVMMDNodeInContext2 LLVMMDStringInContext2
    LLVMMetadataAsValue LLVMModuleCreateWithNameInContext LLVMOrcCreateLLJIT LLVMOrcExecutionSessionGetSymbolStringPool
    LLVMOrcJITDylibCreateResourceTracker LLVMOrcLLJITAddObjectFileWithRT LLVMOrcLLJITGetExecutionSession
    LLVMOrcLLJITGetMainJITDylib LLVMOrcLLJITLookup LLVMOrcReleaseResourceTracker LLVMOrcResourceTrackerRemove
    LLVMOrcSymbolStringPoolClearDeadEntries LLVMPointerTypeInContext LLVMPositionBuilderAtEnd LLVMPositionBuilderBefore
    LLVMPrintModuleToString LLVMPrintTypeToString LLVMPrintValueToString LLVMSetAlignment LLVMSetDataLayout
    LLVMSetLinkage LLVMSetMetadata LLVMSetTarget LLVMSetValueName2 LLVMTargetMachineEmitToMemoryBuffer LLVMTypeOf
    LLVMValueAsMetadata LLVMVectorType LLVMVerifyModule
    LLVMBuildBinOp LLVMHalfTypeInContext LLVMCreateStringAttribute LLVMAddGlobal LLVMAddGlobalInAddressSpace
    LLVMConstStringInContext2 LLVMSetInitializer LLVMGetOrInsertComdat LLVMSetComdat LLVMGetNamedFunction
    LLVMSetFunctionCallConv LLVMSetInstructionCallConv LLVMVoidTypeInContext
}
