//! The contract between an object file, its C header and the library that they are linked with. The compiler writes by
//! these definitions and the library reads by them.
//!
//! An object holds the code of each plan, a [`Manifest`], and one exported function for each [`ObjectAction`]. That
//! function fills an array of words with the address of each plan's code and then its arguments. It calls the library's
//! [`ENTER`] with the manifest, the array and the action's value.
//!
//! The function also checks that the program was compiled with a header of the same signature, which the linker cannot
//! do across shared libraries. On a mismatch it adds a multiple of 2 to the action's value, and the library reports an
//! error.
//!
//! Users keep object files, so old ones must go on working. Raise [`REVISION`] for anything new that an object may use,
//! such as a member of the manifest, a [`crate::Service`] or a `MathFunction`. A change that would break old objects
//! needs a new entry point, with the next number in [`ENTER`], beside the old one.

mod instructions;
mod interface;
mod manifest;

pub use self::instructions::InstructionSet;
pub use self::interface::{ExportedArgument, ObjectAction, Status, StructMember, c_encoding, struct_members};
pub use self::manifest::{Manifest, ObjectLoopSetup, ObjectPlan, ObjectSection, ObjectSetup, PackedOperand};

/// The name of the library function that every object calls.
pub const ENTER: &str = "sparsec_enter_1";

/// The revision of the object format. A library refuses an object of a later revision than its own.
pub const REVISION: u32 = 3;

#[cfg(test)]
mod tests {
    use sparsec_dialects::MathFunction;

    use crate::Service::*;
    use crate::analysis::repack::Packing;

    #[test]
    fn numbers_and_names_stored_in_objects_keep_their_meaning() {
        let functions = "pow hypot complex_sqrt complex_exp complex_log complex_tanh complex_pow floor ceil trunc round \
            roundeven sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc exp2 expm1 log2 log10 log1p cbrt atan2 \
            copysign remf divsi floordivsi ceildivsi divui remsi remui shli shrsi shrui andi ori xori";
        functions.split(' ').enumerate().for_each(|(index, name)| assert_eq!(MathFunction::ALL[index].name(), name));
        let services = [Allocate, Clear, Sort, Launch, Free, Math, Fail, Poll, RangeCheck];
        assert_eq!(services.map(|service| service.word(0)), [0, 1, 2, 3, 4, 5, 6, 7, 8]);

        let text =
            r#"["Rows", "SortedRows", {"Blocks": {"height": 2, "width": 4}}, {"Diagonals": {"has_holes": true}}]"#;
        let [blocks, diagonals] = [Packing::Blocks { height: 2, width: 4 }, Packing::Diagonals { has_holes: true }];
        let packings: Vec<Packing> = serde_json::from_str(text).unwrap();
        assert_eq!(packings, [Packing::Rows, Packing::SortedRows, blocks, diagonals]);
    }
}
