//! The C header of an object file. It stands alone, and any number of them can be included together.
//!
//! A user's names go only into comments, where none can be taken for a keyword or a macro.

use sparsec_dialects::{Encoding, IndexWidth, Level, LevelKind, Number, Part, Scalar, TensorType};
use sparsec_runtime::exec::object::{Action, Argument, Field, Status, c_encoding, fields};

use super::Fingerprint;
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
    let check = Fingerprint::new(symbol, signature).for_a_header(symbol, Action::all(signature));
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

fn element_type(element: Scalar) -> String {
    match element {
        Scalar::Bool => "bool".into(),
        Scalar::F16 | Scalar::BF16 => "uint16_t".into(),
        Scalar::F32 => "float".into(),
        Scalar::F64 => "double".into(),
        Scalar::C64 | Scalar::C128 => format!("sparsec_{element}"),
        _ => format!("{}int{}_t", if element.is_signed_integer() { "" } else { "u" }, 8 * element.bytes()),
    }
}

/// The formats that a struct is named after. Adding one would rename the structs of programs that spell it out today.
const NAMED: [&str; 11] = ["dense", "csr", "csc", "dcsr", "dcsc", "coo", "csf", "bsr", "nm", "dia", "ell"];

/// A name that tensors share just where their structs mean the same, in whichever kernel.
pub fn type_name(ty: &TensorType) -> String {
    if ty.rank() == 0 {
        return element_type(ty.element);
    }
    let format =
        match ty.encoding.name().filter(|name| name.split('<').next().is_some_and(|name| NAMED.contains(&name))) {
            Some(name) => {
                let name = name.replace(", ", "x").replace(['<', '>'], "");
                if ty.rank() == 2 && !ty.encoding.is_dense() { name } else { format!("{name}_{}d", ty.rank()) }
            }
            None => Vec::from_iter(ty.encoding.levels().iter().map(level_name)).join("_"),
        };
    let (own, usual) = (c_encoding(&ty.encoding), c_encoding(&ty.encoding.without_widths()));
    let width = |noun, own: Option<IndexWidth>, usual| {
        own.filter(|_| own != usual).map(|own| format!("_{noun}{}", own.bits())).unwrap_or_default()
    };
    let positions = width("pos", own.position_width, usual.position_width);
    let coordinates = width("crd", own.coordinate_width, usual.coordinate_width);
    let fill = match ty.fill() {
        fill if fill == Number::ZERO || ty.encoding.is_dense() => String::new(),
        fill => format!("_fill_{}", fill.to_f64()).replace('-', "minus").replace('.', "point").to_lowercase(),
    };
    format!("sparsec_{format}{positions}{coordinates}{fill}_{}", ty.element)
}

fn level_name(level: &Level) -> String {
    let kind = match level.kind {
        LevelKind::Dense => "dense".into(),
        LevelKind::Compressed => "compressed".into(),
        LevelKind::Singleton => "singleton".into(),
        LevelKind::Loose => "loose".into(),
        LevelKind::Padded => "padded".into(),
        LevelKind::Structured(kept) => format!("keep{kept}of"),
    };
    let part = match level.part {
        Part::Whole => String::new(),
        Part::Quotient(block) => format!("div{block}"),
        Part::Remainder(block) => format!("mod{block}"),
        Part::Diagonal(other) => format!("from{other}"),
    };
    format!("{kind}{}{part}{}", level.dimension, if level.unique { "" } else { "n" })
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
