//! The C header of an object file. It stands alone, and any number of them can be included together.
//!
//! A user's names go only into comments, where none can be taken for a keyword or a macro.

use sparsec_dialects::{Encoding, Level, Part, TensorType};
use sparsec_runtime::exec::object::{Action, Argument, Field, Status, c_encoding, fields};

use super::fingerprint;
use super::type_names::{element_type, type_name};
use crate::backend::Fingerprint;
use crate::{Parameter, Signature};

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

pub fn write(symbol: &str, signature: &Signature) -> String {
    let tensors = || signature.params.iter().chain(&signature.results).map(|own| &*own.ty);
    let mut structs: Vec<String> = Vec::new();
    for definition in tensors().filter(|ty| ty.rank() > 0).map(definition) {
        structs.extend((!structs.contains(&definition)).then_some(definition));
    }
    let statuses: String = Status::ALL
        .iter()
        .map(|(status, name, meaning)| format!("    {name} = {}, // {meaning}\n", *status as u8))
        .collect();
    // A header of an earlier release may come first, so what a later one adds needs a guard of its own.
    let common = guarded("SPARSEC_COMMON_1", &format!("enum {{\n{statuses}}};\n{COMMON}"));
    let has_complex = tensors().any(|ty| ty.element.part() != ty.element);
    let complex = if has_complex { guarded("SPARSEC_COMPLEX", COMPLEX) } else { String::new() };
    let prepared = match signature.statics[..] {
        [] => String::new(),
        _ => format!(
            "// Holds copies of the `static` operands.\ntypedef struct {symbol}_prepared {symbol}_prepared;\n\n"
        ),
    };
    let functions: String = Action::all(signature).iter().map(|&action| prototype(symbol, signature, action)).collect();
    let check = signature_check(&fingerprint::of(symbol, signature), symbol, Action::all(signature));
    let body = format!(
        "\n#include <stdbool.h>\n#include <stdint.h>\n\n{complex}#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
         {common}{}{prepared}{check}{functions}#ifdef __cplusplus\n}}\n#endif\n",
        structs.concat()
    );
    let whole = guarded(&format!("SPARSEC_KERNEL_{symbol}"), &body);
    format!("// Written by sparsec. Link the kernel's object file and libsparsec_c.a.\n{}\n", whole.trim_end())
}

fn guarded(name: &str, text: &str) -> String {
    format!("#ifndef {name}\n#define {name}\n{text}#endif\n\n")
}

fn definition(ty: &TensorType) -> String {
    let (name, encoding) = (type_name(ty), c_encoding(&ty.encoding));
    let all = fields(&encoding);
    let index = |width| element_type(Field::index_type(width));
    let member = |field: &Field| {
        let has_twins =
            all.iter().filter(|own| std::mem::discriminant(*own) == std::mem::discriminant(field)).count() > 1;
        let suffix = |level: &usize| if has_twins { level.to_string() } else { String::new() };
        match field {
            Field::Shape => format!("int64_t shape[{}];", ty.rank()),
            Field::Count(level) => format!("int64_t count{}; // of coordinates in level {level}", suffix(level)),
            Field::Positions(level) => {
                let length = positions_length(&encoding, *level);
                format!("const {} *positions{}; // {length}", index(encoding.position_width), suffix(level))
            }
            Field::Coordinates(level) => {
                let own = Level { ordered: true, ..encoding.levels()[*level] };
                let bias = match own.part {
                    Part::Diagonal(_) => format!(", with shape[{}] added so that none is negative", own.dimension),
                    _ => String::new(),
                };
                format!("const {} *coordinates{}; // {own}{bias}", index(encoding.coordinate_width), suffix(level))
            }
            Field::Values if encoding.is_dense() => format!("{} *values;", element_type(ty.element)),
            Field::Values => format!("const {} *values;", element_type(ty.element)),
            Field::Trusted => "int64_t trusted; // 0 has the arrays checked, and sorted if need be".into(),
            Field::Owner => "void *owner; // of a result, for sparsec_release".into(),
        }
    };
    let members: String = all.iter().map(|field| format!("    {}\n", member(field))).collect();
    guarded(&name.to_uppercase(), &format!("typedef struct {name} {{\n{members}}} {name};\n"))
}

fn positions_length(encoding: &Encoding, level: usize) -> String {
    let each = if encoding.levels()[level].has_gaps() { "a start and an end" } else { "a start" };
    match level {
        0 => format!("{each}, then the count"),
        _ => format!("{each} for each place in level {}, then the count", level - 1),
    }
}

fn prototype(symbol: &str, signature: &Signature, action: Action) -> String {
    let tensor = |own: &Parameter, role: &str, is_written: bool| {
        let declared = TensorType { encoding: own.ty.encoding.without_widths(), ..TensorType::clone(&own.ty) };
        let qualifier = if is_written { "" } else { "const " };
        (format!("{qualifier}{} *", type_name(&own.ty)), format!("{role}{}: {declared}", own.name))
    };
    let result = |number: usize, role| {
        let own = &signature.results[number];
        tensor(own, role, own.ty.rank() == 0 || !own.ty.encoding.is_dense())
    };
    let arguments = Vec::from_iter(action.arguments(signature).into_iter().map(|argument| match argument {
        Argument::Prepared if action == Action::Prepare => (format!("{symbol}_prepared **"), "result".into()),
        Argument::Prepared => (format!("const {symbol}_prepared *"), format!("from {symbol}_prepare")),
        Argument::Size(number) => ("int64_t".into(), format!("size {}", signature.dimensions[number])),
        Argument::Param(number) => tensor(&signature.params[number], "", false),
        Argument::Result(number) => result(number, "result "),
        Argument::Updated { result: number, .. } => result(number, "inout "),
    }));
    let width = arguments.iter().map(|own| own.0.len() + 1).max().unwrap_or(0);
    let line = |(number, (ty, comment)): (usize, &(String, String))| {
        format!("    {:width$} // {comment}\n", format!("{ty}{}", if number + 1 < arguments.len() { "," } else { "" }))
    };
    format!(
        "int {}(\n{});\n\n",
        action.function_name(symbol),
        String::from_iter(arguments.iter().enumerate().map(line))
    )
}

/// The header's side of a fingerprint, which comes before the prototypes.
fn signature_check(fingerprint: &Fingerprint, kernel: &str, actions: &[Action]) -> String {
    let Fingerprint { symbol, group, hash } = fingerprint;
    // Link-time optimisation may put the text of several headers into one file.
    let lines = [
        format!(".ifndef {group}"),
        format!(".pushsection .rodata.{symbol},\\\"aG\\\",%progbits,{group},comdat"),
        format!(".globl {symbol}; .type {symbol},%object; .size {symbol},8; .balign 8"),
        format!("{group}: {symbol}: .quad {hash:#x}"),
        ".popsection; .endif".into(),
    ];
    let assembly = lines.map(|line| format!("    \"{line}\\n\"")).join("\n");
    let rename = |action: &Action| {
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
