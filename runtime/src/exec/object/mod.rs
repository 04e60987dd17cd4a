//! What an object file, its header and the library that they are linked with agree on.
//!
//! An object holds the code of each plan, a [`Manifest`], and one exported function for each [`Action`]. That function
//! puts the address of each plan's code, and then its own arguments, into an array of words. It calls [`ENTER`] with the
//! manifest, the array and the action's number. To that it adds a multiple of 2 if it finds that the program was
//! compiled with the header of another signature, which the linker misses across shared libraries.
//!
//! Users keep object files. Anything new that an object may use, such as a member of the manifest, a [`crate::Service`] or a
//! `MathFunction`, raises [`REVISION`]. A change that an old object would not survive needs a new number in [`ENTER`], beside
//! the old one.

mod instructions;
mod interface;
mod manifest;

pub use self::instructions::Instructions;
pub use self::interface::{Action, Argument, Field, Status, c_encoding, fields};
pub use self::manifest::{Manifest, ObjectPlan, Packed, Setup};

/// The library's function that every object calls.
pub const ENTER: &str = "sparsec_enter_1";

/// A library refuses an object of a later revision than its own.
pub const REVISION: u32 = 2;

#[cfg(test)]
mod tests {
    use sparsec_dialects::MathFunction;

    use crate::Service::*;
    use crate::analysis::repack::Packing;

    #[test]
    fn what_kept_objects_name_keeps_its_meaning() {
        let functions = "pow hypot complex_sqrt complex_exp complex_log complex_tanh complex_pow floor ceil trunc round \
            roundeven sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc exp2 expm1 log2 log10 log1p cbrt atan2 \
            copysign remf divsi floordivsi ceildivsi divui remsi remui shli shrsi shrui andi ori xori";
        functions.split(' ').enumerate().for_each(|(place, name)| assert_eq!(MathFunction::ALL[place].name(), name));
        let services = [Allocate, Clear, Sort, Launch, Free, Math, Fail, Poll, RangeCheck];
        assert_eq!(services.map(|own| own.word(0)), [0, 1, 2, 3, 4, 5, 6, 7, 8]);

        let text =
            r#"["Rows", "SortedRows", {"Blocks": {"height": 2, "width": 4}}, {"Diagonals": {"has_holes": true}}]"#;
        let [blocks, diagonals] = [Packing::Blocks { height: 2, width: 4 }, Packing::Diagonals { has_holes: true }];
        let packings: Vec<Packing> = serde_json::from_str(text).unwrap();
        assert_eq!(packings, [Packing::Rows, Packing::SortedRows, blocks, diagonals]);
    }
}
