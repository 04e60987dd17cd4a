//! The C interface of a kernel: its exported functions, their arguments, the struct for each tensor, and the status
//! codes.
//!
//! All of it depends only on the kernel's declaration, not on its plans. So one header fits every object of that
//! kernel, whatever sizes and processor the object was tuned for.

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Part, Scalar};

use crate::exec::call::KernelSignature;

/// One of an object's exported functions: `NAME_call` or `NAME_prepare`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectAction {
    Call = 0,
    Prepare = 1,
}

/// One argument of an exported function. The numbers are indices into the signature's dimensions, parameters or
/// results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportedArgument {
    /// The handle to the prepared `static` operands, which `NAME_prepare` writes and `NAME_call` takes.
    Prepared,
    /// The size of a dimension that no parameter has, so that the caller must give it.
    Size(usize),
    Param(usize),
    Result(usize),
    /// A dense `inout`, which is passed once and updated in place.
    Updated {
        param: usize,
        result: usize,
    },
}

impl ObjectAction {
    /// Decodes the action that an object passes to the library. `None` means that the object has found that the program
    /// was compiled with a header of another signature.
    pub fn from_word(word: u64) -> Option<ObjectAction> {
        [ObjectAction::Call, ObjectAction::Prepare].into_iter().find(|&action| action as u64 == word)
    }

    /// The functions that an object exports for this signature. `NAME_prepare` exists only if a parameter is `static`.
    pub fn all(signature: &KernelSignature) -> &'static [ObjectAction] {
        if signature.statics.is_empty() { &[ObjectAction::Call] } else { &[ObjectAction::Prepare, ObjectAction::Call] }
    }

    pub fn function_name(self, symbol: &str) -> String {
        format!("{symbol}_{}", if self == ObjectAction::Call { "call" } else { "prepare" })
    }

    /// The arguments of this function, in the order of its C prototype.
    pub fn arguments(self, signature: &KernelSignature) -> Vec<ExportedArgument> {
        let KernelSignature { params, results, statics, dimensions, .. } = signature;
        if self == ObjectAction::Prepare {
            return statics.iter().copied().map(ExportedArgument::Param).chain([ExportedArgument::Prepared]).collect();
        }
        let param_dimensions: Vec<_> =
            params.iter().flat_map(|param| &param.ty.shape).flat_map(|size| size.names()).collect();
        let sizes = (0..dimensions.len())
            .filter(|&index| !param_dimensions.contains(&&dimensions[index]))
            .map(ExportedArgument::Size);
        let updated_in_place =
            |result: usize| signature.updated_by(result).filter(|_| results[result].ty.encoding.is_dense());
        let inputs = (0..params.len()).filter(|&param| !params[param].is_static).map(|param| {
            let result = (0..results.len()).find(|&result| updated_in_place(result) == Some(param));
            result.map_or(ExportedArgument::Param(param), |result| ExportedArgument::Updated { param, result })
        });
        let outputs =
            (0..results.len()).filter(|&result| updated_in_place(result).is_none()).map(ExportedArgument::Result);
        statics
            .first()
            .map(|_| ExportedArgument::Prepared)
            .into_iter()
            .chain(sizes)
            .chain(inputs)
            .chain(outputs)
            .collect()
    }
}

/// A member of a tensor's C struct. The numbers are indices of levels. Every member but the shape takes one 64-bit
/// word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StructMember {
    Shape,
    /// How many coordinates the level has.
    Count(usize),
    Positions(usize),
    Coordinates(usize),
    Values,
    /// Set to nonzero by the caller to promise that the arrays are valid, which skips validation.
    Trusted,
    /// The handle that keeps a result's arrays alive until the caller releases it.
    Owner,
}

impl StructMember {
    /// The C type of a position or a coordinate. The 32-bit and 64-bit types are signed, as in other sparse libraries.
    pub fn index_type(width: Option<IndexWidth>) -> Scalar {
        match width.expect("a format has a width for each of its arrays") {
            IndexWidth::U32 => Scalar::I32,
            IndexWidth::U64 => Scalar::I64,
            narrow => narrow.scalar(),
        }
    }
}

/// The members of the C struct for a format, in order. A compressed first level has no `positions` member, because its
/// positions are always `[0, count]`.
pub fn struct_members(encoding: &Encoding) -> Vec<StructMember> {
    let level_members = |(index, level): (usize, &Level)| {
        let is_one_range = index == 0 && level.kind == LevelKind::Compressed;
        [
            level.has_positions().then_some(StructMember::Count(index)),
            (level.has_positions() && !is_one_range).then_some(StructMember::Positions(index)),
            level.has_coordinates().then_some(StructMember::Coordinates(index)),
        ]
    };
    let index_members = encoding.levels().iter().enumerate().flat_map(level_members).flatten();
    let last_members: &[StructMember] = if encoding.is_dense() {
        &[StructMember::Values]
    } else {
        &[StructMember::Values, StructMember::Trusted, StructMember::Owner]
    };
    [StructMember::Shape].into_iter().chain(index_members).chain(last_members.iter().copied()).collect()
}

/// The `declared` encoding, with the index widths that its C struct uses. A width that is not declared is 32 bits,
/// except that coordinates take 8 bits if all of them are offsets in N:M groups of at most 256. The width is `None` for
/// a kind of array that the format does not have.
pub fn c_encoding(declared: &Encoding) -> Encoding {
    let (levels, mut encoding) = (declared.levels(), declared.clone());
    let is_a_small_group =
        |level: &Level| matches!((level.kind, level.part), (LevelKind::Structured(_), Part::Remainder(..=256)));
    let fits_in_bytes = levels.iter().all(|level| level.is_full() || is_a_small_group(level));
    let default_width = if fits_in_bytes { IndexWidth::U8 } else { IndexWidth::U32 };
    encoding.position_width =
        levels.iter().any(Level::has_positions).then(|| declared.position_width.unwrap_or(IndexWidth::U32));
    encoding.coordinate_width = (!declared.is_dense()).then(|| declared.coordinate_width.unwrap_or(default_width));
    encoding
}

macro_rules! statuses {
    ($($variant:ident = $code:literal $name:literal $meaning:literal;)*) => {
        /// What an exported function returns.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Status { $($variant = $code,)* }

        impl Status {
            /// Each status, with its name and its description in the C header.
            pub const ALL: &[(Status, &str, &str)] = &[$((Status::$variant, $name, $meaning),)*];
        }
    };
}

statuses! {
    Ok = 0 "SPARSEC_OK" "The results are written.";
    BadArgument = 1 "SPARSEC_BAD_ARGUMENT" "A pointer is null or misaligned, or a result overlaps another array.";
    BadShape = 2 "SPARSEC_BAD_SHAPE" "A size is negative or too large, or disagrees with another.";
    BadData = 3 "SPARSEC_BAD_DATA" "The arrays are malformed, or an index is out of range or too wide.";
    OutOfMemory = 4 "SPARSEC_OUT_OF_MEMORY" "The call needs more memory than there is.";
    WrongCpu = 5 "SPARSEC_WRONG_CPU" "This processor lacks instructions that the object uses.";
    Internal = 6 "SPARSEC_INTERNAL_ERROR" "A fault in sparsec itself.";
}
