//! Runs a kernel as an object file, from a C program that is written for the one call.
//!
//! The object is planned for the arguments or for quite other ones, and for any processor that the host can stand in for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use sparsec_compiler::backend::TargetCpu;
use sparsec_compiler::{CompileSettings, Error, ExpectedCall, Kernel, ObjectFile, OperandSummary, Parameter};
use sparsec_dialects::Scalar;
use sparsec_runtime::exec::object::{Action, Argument, Field, Instructions, Status, c_encoding, fields};
use sparsec_runtime::{Buffer, BufferMut, LevelArrays, Tensor, dense_size};

use crate::c::{link, succeed};

/// Linking with the static library for each kernel would take most of the time.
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
    let levels = [Instructions::Base, Instructions::V2, Instructions::V3, Instructions::V4];
    let cpu = TargetCpu::named(levels.choose(random).unwrap().min(&Instructions::of_the_host()).name())?;
    let object = ObjectFile::new(Kernel::compile(source, settings)?, cpu, Some("k"))?;
    let (signature, sizes) = (object.kernel().signature(), object.kernel().check(&Vec::from_iter(arguments))?);
    let as_in_c = |(param, own): (&Parameter, &Tensor)| {
        let own = own.convert(own.element(), &c_encoding(&param.ty.encoding));
        let own = own.map_err(|error| error.at("an index does not fit i32"))?.to_static()?;
        let mut indices = own.levels().iter().flat_map(|level| &level.coordinates);
        indices.try_for_each(|array| {
            if array.scalar() == Scalar::U32 { array.to_indices::<i32>().map(drop) } else { Ok(()) }
        })?;
        Ok(own)
    };
    let arguments: Vec<Tensor> = signature.params.iter().zip(arguments).map(as_in_c).collect::<Result<_, Error>>()?;

    let folder = tempfile::tempdir().unwrap();
    let write = |name, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("k.o", &planned_at_random(&object, &sizes, &arguments, random)?);
    write("k.h", object.header().as_bytes());
    write("k.c", program(&object, &sizes, &arguments, random.random())?.as_bytes());
    succeed(folder.path(), Command::new("cc").args(["-Werror", "k.c", "k.o"]).arg(&*SHARED_LIBRARY).arg("-lm"));
    let output = Command::new(folder.path().join("a.out")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.code() == Some(Status::BadData as i32) {
        return Err(sparsec_runtime::Error::data(said).into());
    }
    assert!(output.status.success(), "{}: {said}", output.status);
    let mut printed = &output.stdout[..];
    Ok(signature.results.iter().map(|result| read_back(result, &sizes, &mut printed)).collect())
}

fn planned_at_random(
    object: &ObjectFile,
    sizes: &[u64],
    arguments: &[Tensor],
    random: &mut Random,
) -> Result<Vec<u8>, Error> {
    let (kernel, (scale, more)) = (object.kernel(), *[(1, 0), (1, 0), (1, 1), (100, 3)].choose(random).unwrap());
    let sizes = Vec::from_iter(
        sizes.iter().map(|&size| if size < 1 << 20 { size * scale + more } else { size >> (10 * more) }),
    );
    let mut given = Vec::from_iter(arguments.iter().map(OperandSummary::of));
    // A large call has its widths compiled in.
    if let Some(dense) = given.iter_mut().find(|own| own.coordinate_width.is_none()).filter(|_| random.random()) {
        dense.entries = 1 << 20;
    }
    let mut read = given.clone();
    for &number in &kernel.signature().statics {
        let offers = kernel.inspect(&arguments[number])?.map(|found| found.packings()).unwrap_or_default();
        if let Some((packing, entries, encoding)) = offers.choose(random).cloned() {
            let (position_width, coordinate_width) = (encoding.position_width, encoding.coordinate_width);
            read[number] =
                OperandSummary { packing: Some(packing), entries, position_width, coordinate_width, ..given[number] };
        }
    }
    object.bytes(&ExpectedCall { read, ..kernel.expect(sizes, given, |_| None)? })
}

fn literal(array: &Buffer) -> String {
    let text: String = array.as_bytes().iter().map(|byte| format!("\\{byte:o}")).collect();
    format!("bytes(\"{text}\", {})", array.as_bytes().len())
}

fn braces(shape: &[usize]) -> String {
    format!("{{{}}}", Vec::from_iter(shape.iter().map(usize::to_string)).join(", "))
}

fn initialiser(tensor: &Tensor, is_trusted: bool) -> String {
    let member = |field| match field {
        Field::Shape => braces(tensor.shape()),
        Field::Count(level) => tensor.levels()[level].coordinates.as_ref().unwrap().len().to_string(),
        Field::Positions(level) => literal(tensor.levels()[level].positions.as_ref().unwrap()),
        Field::Coordinates(level) => literal(tensor.levels()[level].coordinates.as_ref().unwrap()),
        Field::Values => literal(tensor.values()),
        Field::Trusted => u8::from(is_trusted).to_string(),
        Field::Owner => "0".into(),
    };
    Vec::from_iter(fields(tensor.encoding()).into_iter().map(member)).join(", ")
}

/// Calls the kernel, and prints each array of each result after its length in bytes.
fn program(object: &ObjectFile, sizes: &[u64], arguments: &[Tensor], is_trusted: bool) -> Result<String, Error> {
    let (signature, header, mut body) = (object.kernel().signature(), object.header(), String::new());
    let mut types = header.split_once("\nint k_").unwrap().1.lines().filter_map(|line| line.strip_prefix("    "));
    for &action in Action::all(signature) {
        let mut passed = Vec::new();
        for argument in action.arguments(signature) {
            let ty = types.next().unwrap().split('*').next().unwrap().trim_start_matches("const ");
            let pointer = |rank, members: String, values: String| match rank {
                0 => format!("({ty} *){values}"),
                _ => format!("&({ty}){{{members}}}"),
            };
            let given = |own: &Tensor| pointer(own.shape().len(), initialiser(own, is_trusted), literal(own.values()));
            let mut result = |number, value| {
                body += &format!("{ty} *r{number} = {value};\n");
                format!("r{number}")
            };
            passed.push(match argument {
                Argument::Prepared => if action == Action::Call { "prepared" } else { "&prepared" }.into(),
                Argument::Size(number) => sizes[number].to_string(),
                Argument::Param(number) => given(&arguments[number]),
                Argument::Updated { param, result: number } => result(number, given(&arguments[param])),
                Argument::Result(number) if signature.results[number].ty.encoding.is_dense() => {
                    let (ty, shape) = (&signature.results[number].ty, signature.results[number].shape(sizes));
                    let values = format!("junk({})", dense_size(&shape, &ty.encoding)? * ty.element.bytes());
                    result(number, pointer(shape.len(), format!("{}, {values}", braces(&shape)), values))
                }
                Argument::Result(number) => result(number, format!("junk(sizeof({ty}))")),
            });
        }
        body += &format!("check({}({}));\n", action.function_name("k"), passed.join(", "));
    }
    body.extend(signature.results.iter().enumerate().map(|(number, own)| printing(&format!("r{number}"), own, sizes)));
    let prepared = if signature.statics.is_empty() { "" } else { "k_prepared *prepared;" };
    Ok(format!("{PRELUDE}int main(void) {{\nint64_t n; {prepared}\n{body}}}\n"))
}

/// Names the members and works out the lengths as the manual says, in which `n` is the number of places in a level.
fn printing(name: &str, result: &Parameter, sizes: &[u64]) -> String {
    let (levels, shape) = (result.ty.encoding.levels(), result.shape(sizes));
    let put = |member: &str, length: &str| format!("put({name}->{member}, ({length}) * sizeof *{name}->{member});\n");
    let has_range = |number: usize| levels[number].has_gaps() || (number > 0 && levels[number].has_positions());
    let member = |stem: &str, number: usize, has: &dyn Fn(usize) -> bool| {
        if (0..levels.len()).filter(|&own| has(own)).count() > 1 { format!("{stem}{number}") } else { stem.into() }
    };
    let mut text = "n = 1;\n".to_string();
    for (number, level) in levels.iter().enumerate() {
        let count = member("count", number, &|own| levels[own].has_positions());
        if has_range(number) {
            text +=
                &put(&member("positions", number, &has_range), if level.has_gaps() { "2 * n + 1" } else { "n + 1" });
        }
        text += &match level.kind {
            _ if level.has_positions() => format!("n = {name}->{count};\n"),
            sparsec_dialects::LevelKind::Dense => format!("n *= {};\n", level.size(&shape)),
            sparsec_dialects::LevelKind::Structured(kept) => format!("n *= {kept};\n"),
            _ => String::new(),
        };
        if level.has_coordinates() {
            text += &put(&member("coordinates", number, &|own| levels[own].has_coordinates()), "n");
        }
    }
    if shape.is_empty() { format!("put({name}, sizeof *{name});\n") } else { text + &put("values", "n") }
}

fn read_back(result: &Parameter, sizes: &[u64], printed: &mut &[u8]) -> Tensor<'static> {
    let mut next = |scalar| {
        let length = u64::from_ne_bytes(printed.split_off(..8).unwrap().try_into().unwrap());
        BufferMut::copy_of(printed.split_off(..length as usize).unwrap()).unwrap().freeze_as(scalar)
    };
    let encoding = c_encoding(&result.ty.encoding);
    let mut levels = Vec::new();
    for (number, level) in encoding.levels().iter().enumerate() {
        let has_range = level.has_gaps() || (number > 0 && level.has_positions());
        let positions = has_range.then(|| next(encoding.position_width.unwrap().scalar()));
        let coordinates = level.has_coordinates().then(|| next(encoding.coordinate_width.unwrap().scalar()));
        let whole =
            || Some(sparsec_runtime::one_range(coordinates.as_ref()?.len()).unwrap()).filter(|_| level.has_positions());
        levels.push(LevelArrays { positions: positions.or_else(whole), coordinates });
    }
    Tensor::from_parts(&result.shape(sizes), &encoding, levels, next(result.ty.element)).unwrap()
}
