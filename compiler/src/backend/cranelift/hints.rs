//! Prefetches, streaming stores and store fences, for which Cranelift has no instructions.
//!
//! Each is a call to a stub of a few bytes of x86-64 code. The stubs preserve every register, so a call costs little
//! beside the cache miss that it saves. Other architectures do without.

use cranelift_codegen::ir::{AbiParam, Signature, Type, types};
use cranelift_codegen::isa::CallConv;
use cranelift_module::{FuncId, Module, ModuleError};

use crate::Error;
use crate::backend::limit_error;

pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");

#[derive(Clone, Copy)]
pub struct HintStubs {
    /// Takes an address.
    pub prefetch: FuncId,
    /// Takes an address and a vector of 16 bytes. The store is an ordinary one if the address is not aligned.
    pub stream: FuncId,
    pub fence: FuncId,
}

impl HintStubs {
    /// Defines the stubs in `output`. Returns `None` on an architecture that has none.
    ///
    /// Under [`CallConv::PreserveAll`], the address arrives in `rdi` and the vector in `xmm0`.
    pub fn define(output: &mut dyn Module) -> Result<Option<HintStubs>, Error> {
        if !IS_SUPPORTED {
            return Ok(None);
        }
        let stub_error = |error: ModuleError| match error {
            ModuleError::Allocation { .. } => limit_error(error.to_string()),
            _ => Error::Bug(error.to_string()),
        };
        let mut define = |params: &[Type], code: &[&[u8]]| {
            let signature = Signature {
                params: params.iter().copied().map(AbiParam::new).collect(),
                ..Signature::new(CallConv::PreserveAll)
            };
            let id = output.declare_anonymous_function(&signature).map_err(stub_error)?;
            output.define_function_bytes(id, 16, &code.concat(), &[]).map(|()| id).map_err(stub_error)
        };
        const RETURN: &[u8] = &[0xc3];
        const PREFETCH_T2: &[u8] = &[0x0f, 0x18, 0x1f];
        const TEST_LOW_FOUR_BITS: &[u8] = &[0x40, 0xf6, 0xc7, 0x0f];
        const SKIP_FOUR_BYTES_UNLESS_ZERO: &[u8] = &[0x75, 0x04];
        const MOVNTPS: &[u8] = &[0x0f, 0x2b, 0x07];
        const MOVUPS: &[u8] = &[0x0f, 0x11, 0x07];
        const SFENCE: &[u8] = &[0x0f, 0xae, 0xf8];
        let stream = [TEST_LOW_FOUR_BITS, SKIP_FOUR_BYTES_UNLESS_ZERO, MOVNTPS, RETURN, MOVUPS, RETURN];
        Ok(Some(HintStubs {
            prefetch: define(&[types::I64], &[PREFETCH_T2, RETURN])?,
            stream: define(&[types::I64, types::I8X16], &stream)?,
            fence: define(&[], &[SFENCE, RETURN])?,
        }))
    }
}
