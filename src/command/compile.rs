//! `compile`, `explain` and `opt`: the commands that show what the compiler makes.

use std::io::Write;
use std::path::Path;

use sparsec_accelerators::simulated_machine;
use sparsec_accelerators::simulator::MachineDescription;
use sparsec_accelerators::stonne::{self, Exported};
use sparsec_compiler::backend::{Backend, Listing, TargetCpu};
use sparsec_compiler::driver::passes::PassManager;
use sparsec_compiler::target::Cpu;
use sparsec_compiler::{DEFAULT_SIZE, Error, Kernel, ObjectFile, Stage};
use sparsec_dialects::{parse_module, verify};
use sparsec_runtime::Tensor;
use sparsec_runtime::io::files::Staged;

use super::arguments::Arguments;
use super::cli::{CompileOptions, Emit, KernelOptions, OptOptions};
use super::failure::{Failure, Outcome, note};
use super::source::{Source, needs_a_simulator};
use crate::Target;

pub fn compile(options: &CompileOptions) -> Outcome<String> {
    if (options.cpu.is_some() || options.symbol.is_some()) && !matches!(options.emit, Emit::Object | Emit::Header) {
        return Err(Failure::usage("`--cpu` and `--symbol` belong to `--emit object` and `--emit header`"));
    }
    let resolved = |path: &Path| path.canonicalize().ok();
    if options.output.as_deref().and_then(resolved).is_some_and(|path| Some(path) == resolved(&options.kernel.file)) {
        return Err(Failure::usage(format!("`-o` would replace the source, {}", options.kernel.file.display())));
    }
    let (stage, implied) = match options.emit {
        Emit::Object | Emit::Header => return for_c(options),
        Emit::Tensor => (Stage::Tensor, None),
        Emit::Plan => (Stage::Plan, None),
        Emit::Sparse => (Stage::Sparse, None),
        Emit::Loop => (Stage::Loop, None),
        Emit::Clif => (Stage::Backend(Listing::Ir), Some(Backend::Cranelift)),
        Emit::Llvm => (Stage::Backend(Listing::Ir), Some(Backend::Llvm)),
        Emit::Ptx => (Stage::Backend(Listing::Ir), Some(Backend::Cuda)),
        Emit::Asm => (Stage::Backend(Listing::Assembly), None),
        Emit::Tile => {
            let source = Source::read(&options.kernel.file)?;
            let kernel = source.compile(&options.kernel, None)?;
            kernel.simulator().ok_or_else(|| needs_a_simulator("`--emit tile` needs"))?;
            return deliver(
                partition(&source, &kernel, &options.kernel, sparsec_accelerators::partition)?.program.to_string(),
                options.output.as_deref(),
            );
        }
        Emit::Stonne => return export(options),
        Emit::Mlir => {
            let source = Source::read(&options.kernel.file)?;
            let kernel = source.compile(&options.kernel, None)?;
            if kernel.is_a_tile_program() {
                return Err(Failure::usage("`--emit mlir` takes a .sparse or .mlir file"));
            }
            Arguments::read(&source, &kernel, &options.kernel, true)?.expected()?;
            return deliver(kernel.to_mlir().map_err(|error| source.failure(error))?, options.output.as_deref());
        }
    };
    let belongs = |target: Target, implied: Backend| match target {
        Target::Cpu => implied.device().is_none(),
        Target::CudaInterpreter => implied == Backend::Cuda,
        _ => target.backend().is_none_or(|own| own == implied),
    };
    if let Some((target, implied)) = options.kernel.target.zip(implied).filter(|own| !belongs(own.0, own.1)) {
        return Err(Failure::usage(format!("this stage belongs to `--target {}`, not `{target}`", implied.name())));
    }
    let source = Source::read(&options.kernel.file)?;
    let kernel = source.compile(&options.kernel, implied)?;
    if kernel.simulator().is_some() && (kernel.is_a_tile_program() || options.emit != Emit::Tensor) {
        return Err(Failure::usage("a simulator's code is shown by `--emit tile`"));
    }
    let key = Arguments::read(&source, &kernel, &options.kernel, true)?.expected()?.key;
    deliver(kernel.emit(&key, stage).map_err(|error| source.failure(error))?, options.output.as_deref())
}

/// Writes an object file or its header.
fn for_c(CompileOptions { emit, output, cpu, symbol, kernel: options }: &CompileOptions) -> Outcome<String> {
    if !matches!(options.target, None | Some(Target::Cpu | Target::Llvm | Target::Cranelift)) {
        return Err(Failure::usage("an object file is for `--target cpu`, `llvm` or `cranelift`"));
    }
    if *emit == Emit::Object && output.is_none() {
        return Err(Failure::usage("`--emit object` writes a binary file; name it with `-o`"));
    }
    let cpu = TargetCpu::named(cpu.as_deref().unwrap_or("native")).map_err(Failure::usage)?;
    let source = Source::read(&options.file)?;
    let kernel = source.compile(options, None)?;
    if kernel.is_a_tile_program() {
        return Err(Failure::usage("an object file is made from a .sparse or .mlir file"));
    }
    let object = ObjectFile::new(kernel, cpu, symbol.as_deref()).map_err(Failure::usage)?;
    let expected = Arguments::read(&source, object.kernel(), options, true)?.expected()?;
    match (emit, output) {
        (Emit::Object, Some(path)) => write(&object.bytes(&expected).map_err(|error| source.failure(error))?, path),
        _ => deliver(object.header(), output.as_deref()),
    }
}

/// Writes STONNE's files, and returns the path of each graph.
fn export(CompileOptions { output, kernel: options, .. }: &CompileOptions) -> Outcome<String> {
    let folder = output.as_ref().ok_or_else(|| Failure::usage("`--emit stonne` writes a folder; name it with `-o`"))?;
    if options.target.is_some_and(|target| target != Target::Flexagon) {
        return Err(Failure::usage("this stage belongs to `--target flexagon`"));
    }
    let mut options = KernelOptions { target: Some(Target::Flexagon), ..options.clone() };
    // STONNE merges wrongly on the default machine, which has fewer distribution trees than multipliers.
    options.simulator.machine.get_or_insert_with(|| "reference".into());
    let source = Source::read(&options.file)?;
    let kernel = source.compile(&options, None)?;
    if kernel.is_a_tile_program() {
        return Err(Failure::usage("`--emit stonne` takes a .sparse file"));
    }
    let tensors = Arguments::read(&source, &kernel, &options, false)?.tensors(options.seed, None)?;
    let factors = sparsec_accelerators::factors(&kernel, &tensors.iter().collect::<Vec<_>>())
        .map_err(|error| source.failure(error))?;
    let unit =
        simulated_machine(kernel.simulator()).and_then(MachineDescription::unit).expect("the target is a Flexagon");
    let Exported { graphs, warnings } = stonne::export(folder, kernel.name(), factors.each_ref(), unit)?;
    warnings.iter().for_each(|warning| note(&format!("warning: {warning}\n")));
    Ok(graphs.iter().map(|graph| format!("{}\n", graph.display())).collect())
}

pub fn explain(options: &KernelOptions) -> Outcome<String> {
    let source = Source::read(&options.file)?;
    let kernel = source.compile(options, None)?;
    if kernel.is_a_tile_program() {
        return Err(Failure::usage("`explain` takes a .sparse file; a tile program has no choices left"));
    }
    if kernel.simulator().is_some() {
        return partition(&source, &kernel, options, Kernel::explain_call);
    }
    let expected = Arguments::read(&source, &kernel, options, true)?.expected()?;
    kernel.explain(&expected).map_err(|error| source.failure(error))
}

/// A tile program is made for just its arguments, so random ones stand for those that are missing.
fn partition<T>(
    source: &Source,
    kernel: &Kernel,
    options: &KernelOptions,
    make: fn(&Kernel, &[&Tensor]) -> Result<T, Error>,
) -> Outcome<T> {
    let tensors = Arguments::read(source, kernel, options, true)?.tensors(options.seed, Some(DEFAULT_SIZE))?;
    make(kernel, &tensors.iter().collect::<Vec<_>>()).map_err(|error| source.failure(error))
}

pub fn opt(options: &OptOptions) -> Outcome<String> {
    let source = Source::read(&options.file)?;
    let module = parse_module(&source.text).map_err(|diagnostic| source.failure(diagnostic))?;
    verify(&module).map_err(|faults| {
        Failure::rendered(
            faults.iter().map(|fault| fault.render(&source.path, &source.text)).collect::<Vec<_>>().join("\n"),
        )
    })?;
    let backend = Backend::choose(options.target.backend()).map_err(|error| source.failure(error))?;
    let (machine, observer) =
        (backend.machine().map_cpu(|cpu| Cpu { threads: options.threads, ..cpu }), options.tracing.observer());
    let module =
        PassManager { machine: &machine, verifies: true, observer: observer.as_ref() }.run(module, &options.passes);
    deliver(module.map_err(|diagnostic| source.failure(diagnostic))?.to_string(), options.output.as_deref())
}

/// Writes `text` to `output`, or else returns it for standard output.
fn deliver(text: String, output: Option<&Path>) -> Outcome<String> {
    let Some(path) = output else { return Ok(text) };
    write(text.as_bytes(), path)
}

/// Leaves nothing for standard output.
fn write(bytes: &[u8], path: &Path) -> Outcome<String> {
    Staged::write(path, |out| Ok(out.write_all(bytes)?)).map_err(|error| error.at(path.display()))?.commit()?;
    Ok(String::new())
}
