//! Runs a kernel as an object file, called from a C program that is generated for that one call.
//!
//! An object must be right for any sizes, so it is sometimes planned for sizes far from the arguments'. It is compiled
//! for a random instruction set among those that the host can run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use sparsec_compiler::backend::TargetCpu;
use sparsec_compiler::{CompileSettings, Error, ExpectedCall, Kernel, ObjectFile, OperandSummary, Parameter};
use sparsec_dialects::{Dim, Scalar};
use sparsec_runtime::exec::call::UNKNOWN_SIZE;
use sparsec_runtime::exec::object::{
    ExportedArgument, InstructionSet, ObjectAction, Status, StructMember, c_encoding, struct_members,
};
use sparsec_runtime::{Buffer, BufferMut, LevelArrays, Tensor, dense_size};

use crate::c::{link, succeed};

/// The C library, linked once as a shared library. Linking the static one for each kernel would take most of the time.
static SHARED_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
    link(&folder, "cc", &["-shared", "-u", "sparsec_enter_1"], "libsparsec_c.so");
    folder.join("libsparsec_c.so")
});

const PRELUDE: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "k.h"
static void *bytes(const char *text, size_t length) { return length ? memcpy(malloc(length), text, length) : NULL; }
static void *junk(size_t length) { return memset(malloc(length + 1), 1, length); }
static void check(int status) { if (status) fputs(sparsec_error(), stderr), exit(status); }
static void put(const void *start, int64_t bytes) { fwrite(&bytes, 8, 1, stdout), fwrite(start, 1, bytes, stdout); }
"#;

pub fn run(source: &str, settings: &CompileSettings, arguments: &[Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let random = &mut Random::seed_from_u64(hasher.finish());
    let levels = [InstructionSet::Base, InstructionSet::V2, InstructionSet::V3, InstructionSet::V4];
    let cpu = TargetCpu::named(levels.choose(random).unwrap().min(&InstructionSet::of_the_host()).name())?;
    let object = ObjectFile::new(Kernel::compile(source, settings)?, cpu, Some("k"))?;
    let (signature, sizes) = (object.kernel().signature(), all_sizes(object.kernel(), &Vec::from_iter(arguments))?);
    let to_c_layout = |(param, argument): (&Parameter, &Tensor)| {
        let tensor = argument.convert(argument.element(), &c_encoding(&param.ty.encoding));
        let tensor = tensor.map_err(|error| error.at("an index does not fit i32"))?.to_static()?;
        let mut indices = tensor.levels().iter().flat_map(|level| &level.coordinates);
        indices.try_for_each(|array| {
            if array.scalar() == Scalar::U32 { array.to_indices::<i32>().map(drop) } else { Ok(()) }
        })?;
        Ok(tensor)
    };
    let arguments: Vec<Tensor> =
        signature.params.iter().zip(arguments).map(to_c_layout).collect::<Result<_, Error>>()?;

    let folder = tempfile::tempdir().unwrap();
    let write = |name, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("k.o", &compile_for_random_sizes(&object, &sizes, &arguments, random)?);
    write("k.h", object.header().as_bytes());
    write("k.c", program(&object, &sizes, &arguments, random.random())?.as_bytes());
    succeed(folder.path(), Command::new("cc").args(["-Werror", "k.c", "k.o"]).arg(&*SHARED_LIBRARY).arg("-lm"));
    let output = Command::new(folder.path().join("a.out")).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    if output.status.code() == Some(Status::BadData as i32) {
        return Err(sparsec_runtime::Error::data(stderr).into());
    }
    assert!(output.status.success(), "{}: {stderr}", output.status);
    let mut printed = &output.stdout[..];
    Ok(signature.results.iter().map(|result| read_back(result, &sizes, &mut printed)).collect())
}

/// The size of each dimension. C's caller gives even those that depend on the data, which a call in Rust finds here.
fn all_sizes(kernel: &Kernel, arguments: &[&Tensor]) -> Result<Vec<u64>, Error> {
    let (mut sizes, mut results) = (kernel.check(arguments)?.to_vec(), kernel.signature().results.iter());
    if sizes.contains(&UNKNOWN_SIZE) {
        kernel.call(arguments, None, &mut |result| {
            for (declared, &size) in results.next().unwrap().ty.shape.iter().zip(result.shape()) {
                let named = kernel.signature().dimensions.iter().position(|name| *declared == Dim::Named(name.clone()));
                named.into_iter().for_each(|dimension| sizes[dimension] = size as u64);
            }
        })?;
    }
    Ok(sizes)
}

/// Returns the object file's bytes, planned for a call like this one or for a much larger one. Each `static` operand
/// gets one of its possible packings, chosen at random.
fn compile_for_random_sizes(
    object: &ObjectFile,
    sizes: &[u64],
    arguments: &[Tensor],
    random: &mut Random,
) -> Result<Vec<u8>, Error> {
    let (kernel, (scale, offset)) = (object.kernel(), *[(1, 0), (1, 0), (1, 1), (100, 3)].choose(random).unwrap());
    let sizes = Vec::from_iter(
        sizes.iter().map(|&size| if size < 1 << 20 { size * scale + offset } else { size >> (10 * offset) }),
    );
    let mut given = Vec::from_iter(arguments.iter().map(OperandSummary::of));
    // Half of the time, claim that a dense operand is large, so that the plan is specialised on the dense widths.
    if let Some(dense) = given.iter_mut().find(|operand| operand.coordinate_width.is_none()).filter(|_| random.random())
    {
        dense.entries = 1 << 20;
    }
    let mut read = given.clone();
    for &param_index in &kernel.signature().statics {
        let packings = kernel.inspect(&arguments[param_index])?.map(|found| found.packings()).unwrap_or_default();
        if let Some((packing, entries, encoding)) = packings.choose(random).cloned() {
            let (position_width, coordinate_width) = (encoding.position_width, encoding.coordinate_width);
            read[param_index] = OperandSummary {
                packing: Some(packing),
                entries,
                position_width,
                coordinate_width,
                ..given[param_index]
            };
        }
    }
    object.bytes(&ExpectedCall { as_read: read, ..kernel.expected_call(sizes, given, |_| None)? })
}

/// A C expression for a heap copy of `array`.
fn array_expression(array: &Buffer) -> String {
    let text: String = array.as_bytes().iter().map(|byte| format!("\\{byte:o}")).collect();
    format!("bytes(\"{text}\", {})", array.as_bytes().len())
}

fn braces(shape: &[usize]) -> String {
    format!("{{{}}}", Vec::from_iter(shape.iter().map(usize::to_string)).join(", "))
}

/// The members of the C struct for `tensor`, separated by commas.
fn initialiser(tensor: &Tensor, is_trusted: bool) -> String {
    let member = |field| match field {
        StructMember::Shape => braces(tensor.shape()),
        StructMember::Count(level) => tensor.levels()[level].coordinates.as_ref().unwrap().len().to_string(),
        StructMember::Positions(level) => array_expression(tensor.levels()[level].positions.as_ref().unwrap()),
        StructMember::Coordinates(level) => array_expression(tensor.levels()[level].coordinates.as_ref().unwrap()),
        StructMember::Values => array_expression(tensor.values()),
        StructMember::Trusted => u8::from(is_trusted).to_string(),
        StructMember::Owner => "0".into(),
    };
    Vec::from_iter(struct_members(tensor.encoding()).into_iter().map(member)).join(", ")
}

/// Returns a C program that calls the kernel, and then prints each array of each result after its length in bytes.
fn program(object: &ObjectFile, sizes: &[u64], arguments: &[Tensor], is_trusted: bool) -> Result<String, Error> {
    let (signature, header, mut body) = (object.kernel().signature(), object.header(), String::new());
    let mut types = header.split_once("\nint k_").unwrap().1.lines().filter_map(|line| line.strip_prefix("    "));
    for &action in ObjectAction::all(signature) {
        let mut passed = Vec::new();
        for argument in action.arguments(signature) {
            let ty = types.next().unwrap().split('*').next().unwrap().trim_start_matches("const ");
            let pointer = |rank, members: String, values: String| match rank {
                0 => format!("({ty} *){values}"),
                _ => format!("&({ty}){{{members}}}"),
            };
            let tensor_pointer = |tensor: &Tensor| {
                pointer(tensor.shape().len(), initialiser(tensor, is_trusted), array_expression(tensor.values()))
            };
            let mut declare_result = |index, value| {
                body += &format!("{ty} *r{index} = {value};\n");
                format!("r{index}")
            };
            passed.push(match argument {
                ExportedArgument::Prepared => {
                    if action == ObjectAction::Call { "prepared" } else { "&prepared" }.into()
                }
                ExportedArgument::Size(index) => sizes[index].to_string(),
                ExportedArgument::Param(index) => tensor_pointer(&arguments[index]),
                ExportedArgument::Updated { param, result: index } => {
                    declare_result(index, tensor_pointer(&arguments[param]))
                }
                ExportedArgument::Result(index) if signature.results[index].ty.encoding.is_dense() => {
                    let (ty, shape) = (&signature.results[index].ty, signature.results[index].shape(sizes));
                    let values = format!("junk({})", dense_size(&shape, &ty.encoding)? * ty.element.bytes());
                    declare_result(index, pointer(shape.len(), format!("{}, {values}", braces(&shape)), values))
                }
                ExportedArgument::Result(index) => declare_result(index, format!("junk(sizeof({ty}))")),
            });
        }
        body += &format!("check({}({}));\n", action.function_name("k"), passed.join(", "));
    }
    body.extend(
        signature
            .results
            .iter()
            .enumerate()
            .map(|(index, result)| print_statements(&format!("r{index}"), result, sizes)),
    );
    let prepared = if signature.statics.is_empty() { "" } else { "k_prepared *prepared;" };
    Ok(format!("{PRELUDE}int main(void) {{\nint64_t n; {prepared}\n{body}}}\n"))
}

/// Returns C statements that print the arrays of the result called `name`. The members' names and the arrays' lengths
/// are worked out here from `docs/c.md`, so this also checks the manual. In the C code, `n` is the number of positions
/// in the level at hand.
fn print_statements(name: &str, result: &Parameter, sizes: &[u64]) -> String {
    let (levels, shape) = (result.ty.encoding.levels(), result.shape(sizes));
    let put = |member: &str, length: &str| format!("put({name}->{member}, ({length}) * sizeof *{name}->{member});\n");
    let has_range =
        |level_index: usize| levels[level_index].has_gaps() || (level_index > 0 && levels[level_index].has_positions());
    let member = |stem: &str, level_index: usize, has: &dyn Fn(usize) -> bool| {
        if (0..levels.len()).filter(|&other| has(other)).count() > 1 {
            format!("{stem}{level_index}")
        } else {
            stem.into()
        }
    };
    let mut text = "n = 1;\n".to_string();
    for (level_index, level) in levels.iter().enumerate() {
        let count = member("count", level_index, &|other| levels[other].has_positions());
        if has_range(level_index) {
            text += &put(
                &member("positions", level_index, &has_range),
                if level.has_gaps() { "2 * n + 1" } else { "n + 1" },
            );
        }
        text += &match level.kind {
            _ if level.has_positions() => format!("n = {name}->{count};\n"),
            sparsec_dialects::LevelKind::Dense => format!("n *= {};\n", level.size(&shape)),
            sparsec_dialects::LevelKind::Structured(kept_per_group) => format!("n *= {kept_per_group};\n"),
            _ => String::new(),
        };
        if level.has_coordinates() {
            text += &put(&member("coordinates", level_index, &|other| levels[other].has_coordinates()), "n");
        }
    }
    if shape.is_empty() { format!("put({name}, sizeof *{name});\n") } else { text + &put("values", "n") }
}

/// Takes one result's arrays from the start of what the C program `printed`, and makes a tensor of them.
fn read_back(result: &Parameter, sizes: &[u64], printed: &mut &[u8]) -> Tensor<'static> {
    let mut next = |scalar| {
        let length = u64::from_ne_bytes(printed.split_off(..8).unwrap().try_into().unwrap());
        BufferMut::copy_of(printed.split_off(..length as usize).unwrap()).unwrap().freeze_as(scalar)
    };
    let encoding = c_encoding(&result.ty.encoding);
    let mut levels = Vec::new();
    for (level_index, level) in encoding.levels().iter().enumerate() {
        let has_range = level.has_gaps() || (level_index > 0 && level.has_positions());
        let positions = has_range.then(|| next(encoding.position_width.unwrap().scalar()));
        let coordinates = level.has_coordinates().then(|| next(encoding.coordinate_width.unwrap().scalar()));
        let whole =
            || Some(sparsec_runtime::one_range(coordinates.as_ref()?.len()).unwrap()).filter(|_| level.has_positions());
        levels.push(LevelArrays { positions: positions.or_else(whole), coordinates });
    }
    Tensor::from_parts(&result.shape(sizes), &encoding, levels, next(result.ty.element)).unwrap()
}
