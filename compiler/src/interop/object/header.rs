//! Writes the C header that declares an object file's functions, and a struct for each tensor type that they take. The
//! header needs no other header of sparsec's, and a program can include any number of them together.
//!
//! The names of the user's tensors and dimensions appear only in comments, where they cannot collide with a keyword or
//! a macro.

use sparsec_dialects::{Encoding, Level, Part, TensorType};
use sparsec_runtime::exec::object::{ExportedArgument, ObjectAction, Status, StructMember, c_encoding, struct_members};

use super::fingerprint;
use super::type_names::{element_type, type_name};
use crate::backend::Fingerprint;
use crate::{KernelSignature, Parameter};

/// Declarations of the runtime's functions, which are the same in every header.
const COMMON: &str = "\
// The message of this thread's last error. It lasts until the thread's next one.
const char *sparsec_error(void);
// Frees the arrays of a sparse result, given its `owner`, or else a prepared kernel. Null is ignored.
void sparsec_release(void *owner);
// Sets how many threads each later call may use. With 0, as many as it was compiled for, up to one for each core.
int sparsec_set_threads(int threads);
// Gives the system back the memory, of up to 512 MiB, that is kept for later calls.
void sparsec_release_spare_memory(void);
";

const COMPLEX: &str = "\
#ifdef __cplusplus
extern \"C++\" {
#include <complex>
}
typedef std::complex<float> sparsec_c64;
typedef std::complex<double> sparsec_c128;
#else
typedef float _Complex sparsec_c64;
typedef double _Complex sparsec_c128;
#endif
";

/// Returns the header of the kernel whose C functions are named after `symbol`.
pub fn write(symbol: &str, signature: &KernelSignature) -> String {
    let tensors = || signature.params.iter().chain(&signature.results).map(|param| &*param.ty);
    let mut structs: Vec<String> = Vec::new();
    for definition in tensors().filter(|ty| ty.rank() > 0).map(struct_definition) {
        structs.extend((!structs.contains(&definition)).then_some(definition));
    }
    let statuses: String = Status::ALL
        .iter()
        .map(|(status, name, meaning)| format!("    {name} = {}, // {meaning}\n", *status as u8))
        .collect();
    // A header from an earlier release may be included first, and define this guard. So a declaration that a later
    // release adds must go under a new guard.
    let common = with_include_guard("SPARSEC_COMMON_1", &format!("enum {{\n{statuses}}};\n{COMMON}"));
    let has_complex = tensors().any(|ty| ty.element.part() != ty.element);
    let complex = if has_complex { with_include_guard("SPARSEC_COMPLEX", COMPLEX) } else { String::new() };
    let prepared = match signature.statics[..] {
        [] => String::new(),
        _ => format!(
            "// Holds copies of the `static` operands.\ntypedef struct {symbol}_prepared {symbol}_prepared;\n\n"
        ),
    };
    let functions: String =
        ObjectAction::all(signature).iter().map(|&action| prototype(symbol, signature, action)).collect();
    let check = signature_check(&fingerprint::of(symbol, signature), symbol, ObjectAction::all(signature));
    let body = format!(
        "\n#include <stdbool.h>\n#include <stdint.h>\n\n{complex}#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
         {common}{}{prepared}{check}{functions}#ifdef __cplusplus\n}}\n#endif\n",
        structs.concat()
    );
    let whole = with_include_guard(&format!("SPARSEC_KERNEL_{symbol}"), &body);
    format!("// Written by sparsec. Link the kernel's object file and libsparsec_c.a.\n{}\n", whole.trim_end())
}

/// Wraps `text` in an include guard called `name`.
fn with_include_guard(name: &str, text: &str) -> String {
    format!("#ifndef {name}\n#define {name}\n{text}#endif\n\n")
}

/// The C struct that holds a tensor of type `ty`.
fn struct_definition(ty: &TensorType) -> String {
    let (name, encoding) = (type_name(ty), c_encoding(&ty.encoding));
    let all_fields = struct_members(&encoding);
    let index = |width| element_type(StructMember::index_type(width));
    let member = |field: &StructMember| {
        let is_in_several_levels =
            all_fields.iter().filter(|other| std::mem::discriminant(*other) == std::mem::discriminant(field)).count()
                > 1;
        let suffix = |level: &usize| if is_in_several_levels { level.to_string() } else { String::new() };
        match field {
            StructMember::Shape => format!("int64_t shape[{}];", ty.rank()),
            StructMember::Count(level) => format!("int64_t count{}; // of coordinates in level {level}", suffix(level)),
            StructMember::Positions(level) => {
                let length = describe_positions(&encoding, *level);
                format!("const {} *positions{}; // {length}", index(encoding.position_width), suffix(level))
            }
            StructMember::Coordinates(level) => {
                let ordered_level = Level { ordered: true, ..encoding.levels()[*level] };
                let bias = match ordered_level.part {
                    Part::Diagonal(_) => {
                        format!(", with shape[{}] added so that none is negative", ordered_level.dimension)
                    }
                    _ => String::new(),
                };
                format!(
                    "const {} *coordinates{}; // {ordered_level}{bias}",
                    index(encoding.coordinate_width),
                    suffix(level)
                )
            }
            StructMember::Values if encoding.is_dense() => format!("{} *values;", element_type(ty.element)),
            StructMember::Values => format!("const {} *values;", element_type(ty.element)),
            StructMember::Trusted => "int64_t trusted; // 0 has the arrays checked, and sorted if need be".into(),
            StructMember::Owner => "void *owner; // of a result, for sparsec_release".into(),
        }
    };
    let members: String = all_fields.iter().map(|field| format!("    {}\n", member(field))).collect();
    with_include_guard(&name.to_uppercase(), &format!("typedef struct {name} {{\n{members}}} {name};\n"))
}

/// Describes the contents of a level's array of positions, for a comment in the header.
fn describe_positions(encoding: &Encoding, level: usize) -> String {
    let per_parent = if encoding.levels()[level].has_gaps() { "a start and an end" } else { "a start" };
    match level {
        0 => format!("{per_parent}, then the count"),
        _ => format!("{per_parent} for each place in level {}, then the count", level - 1),
    }
}

fn prototype(symbol: &str, signature: &KernelSignature, action: ObjectAction) -> String {
    let tensor = |param: &Parameter, role: &str, is_written: bool| {
        let declared = TensorType { encoding: param.ty.encoding.without_widths(), ..TensorType::clone(&param.ty) };
        let qualifier = if is_written { "" } else { "const " };
        (format!("{qualifier}{} *", type_name(&param.ty)), format!("{role}{}: {declared}", param.name))
    };
    let result = |position: usize, role| {
        let result = &signature.results[position];
        tensor(result, role, result.ty.rank() == 0 || !result.ty.encoding.is_dense())
    };
    let arguments = Vec::from_iter(action.arguments(signature).into_iter().map(|argument| match argument {
        ExportedArgument::Prepared if action == ObjectAction::Prepare => {
            (format!("{symbol}_prepared **"), "result".into())
        }
        ExportedArgument::Prepared => (format!("const {symbol}_prepared *"), format!("from {symbol}_prepare")),
        ExportedArgument::Size(position) => ("int64_t".into(), format!("size {}", signature.dimensions[position])),
        ExportedArgument::Param(position) => tensor(&signature.params[position], "", false),
        ExportedArgument::Result(position) => result(position, "result "),
        ExportedArgument::Updated { result: position, .. } => result(position, "inout "),
    }));
    let width = arguments.iter().map(|(ty, _)| ty.len() + 1).max().unwrap_or(0);
    let line = |(position, (ty, comment)): (usize, &(String, String))| {
        format!(
            "    {:width$} // {comment}\n",
            format!("{ty}{}", if position + 1 < arguments.len() { "," } else { "" })
        )
    };
    format!(
        "int {}(\n{});\n\n",
        action.function_name(symbol),
        String::from_iter(arguments.iter().enumerate().map(line))
    )
}

/// The header's half of the [`fingerprint`] check. A compiler with GNU assembly for ELF defines the fingerprint's
/// symbol. Any other gets macros that rename each function to its full name, so this text must come before the
/// prototypes.
fn signature_check(fingerprint: &Fingerprint, kernel: &str, actions: &[ObjectAction]) -> String {
    let Fingerprint { symbol, group, hash } = fingerprint;
    // The `.ifndef` is needed because link-time optimisation may merge several copies of this assembly into one file.
    let lines = [
        format!(".ifndef {group}"),
        format!(".pushsection .rodata.{symbol},\\\"aG\\\",%progbits,{group},comdat"),
        format!(".globl {symbol}; .type {symbol},%object; .size {symbol},8; .balign 8"),
        format!("{group}: {symbol}: .quad {hash:#x}"),
        ".popsection; .endif".into(),
    ];
    let assembly = lines.map(|line| format!("    \"{line}\\n\"")).join("\n");
    let rename = |action: &ObjectAction| {
        let name = action.function_name(kernel);
        format!("#define {name} {}\n", fingerprint.full_name(&name))
    };
    format!(
        "// If {symbol} is defined twice, or a name below is undefined, the object has another signature.\n\
             #if defined(__GNUC__) && defined(__ELF__) && !defined(SPARSEC_FULL_NAMES)\n__asm__(\n{assembly});\n\
             #else\n{}#endif\n\n",
        String::from_iter(actions.iter().map(rename))
    )
}
