//! `compile`, `explain` and `opt`: the commands that show what the compiler makes of a kernel, without running it.

use std::io::Write;
use std::path::Path;

use sparsec_accelerators::simulated_machine;
use sparsec_accelerators::simulator::MachineDescription;
use sparsec_accelerators::stonne::{self, Exported};
use sparsec_compiler::backend::{Backend, CodeListing, TargetCpu};
use sparsec_compiler::driver::passes::PassManager;
use sparsec_compiler::target::Cpu;
use sparsec_compiler::{DEFAULT_SIZE, Error, Kernel, ObjectFile, Stage};
use sparsec_dialects::{parse_module, verify};
use sparsec_runtime::Tensor;
use sparsec_runtime::io::files::Staged;

use super::arguments::{CommandArguments, MissingArguments};
use super::cli::{CompileOptions, Emit, KernelOptions, OptOptions};
use super::error::{CommandError, CommandResult, print_to_stderr};
use super::source::{SourceFile, needs_a_simulator};
use crate::Target;

pub fn compile(options: &CompileOptions) -> CommandResult<String> {
    if (options.cpu.is_some() || options.symbol.is_some()) && !matches!(options.emit, Emit::Object | Emit::Header) {
        return Err(CommandError::usage("`--cpu` and `--symbol` belong to `--emit object` and `--emit header`"));
    }
    check_spares_the_source(options.output.as_deref(), &options.kernel)?;
    let is_for_amd = matches!(options.kernel.target, Some(Target::Rocm | Target::RocmInterpreter));
    // Some stages exist in only one back end, so `--emit llvm`, for example, implies `--target llvm`.
    let (stage, implied_backend) = match options.emit {
        Emit::Object | Emit::Header => return emit_for_c(options),
        Emit::Tensor => (Stage::Tensor, None),
        Emit::Plan => (Stage::Plan, None),
        Emit::Schedule => (Stage::Schedule, None),
        Emit::Sparse => (Stage::Sparse, None),
        Emit::Loop => (Stage::Loop, None),
        Emit::Clif => (Stage::Backend(CodeListing::Ir), Some(Backend::Cranelift)),
        Emit::Llvm if is_for_amd => (Stage::Backend(CodeListing::Ir), None),
        Emit::Llvm => (Stage::Backend(CodeListing::Ir), Some(Backend::Llvm)),
        Emit::Ptx => (Stage::Backend(CodeListing::Ir), Some(Backend::Cuda)),
        Emit::Asm => (Stage::Backend(CodeListing::Assembly), None),
        Emit::Tile => {
            let source = SourceFile::read(&options.kernel.file)?;
            let kernel = source.compile(&options.kernel, None)?;
            kernel.simulator().ok_or_else(|| needs_a_simulator("`--emit tile` needs"))?;
            return write_or_print(
                with_tile_arguments(&source, &kernel, &options.kernel, sparsec_accelerators::partition)?
                    .program
                    .to_string(),
                options.output.as_deref(),
            );
        }
        Emit::Stonne => return export_to_stonne(options),
        Emit::Mlir => {
            let source = SourceFile::read(&options.kernel.file)?;
            let kernel = source.compile(&options.kernel, None)?;
            if kernel.is_a_tile_program() {
                return Err(CommandError::usage("`--emit mlir` takes a .sparse or .mlir file"));
            }
            CommandArguments::read(&source, &kernel, &options.kernel, MissingArguments::Allowed)?.expected()?;
            return write_or_print(kernel.to_mlir().map_err(|error| source.error(error))?, options.output.as_deref());
        }
    };
    let is_compatible = |target: Target, implied_backend: Backend| match target {
        Target::Cpu => implied_backend.device().is_none(),
        Target::CudaInterpreter => implied_backend == Backend::Cuda,
        _ => target.backend().is_none_or(|backend| backend == implied_backend),
    };
    if let Some((target, implied_backend)) =
        options.kernel.target.zip(implied_backend).filter(|&(target, backend)| !is_compatible(target, backend))
    {
        return Err(CommandError::usage(format!(
            "this stage belongs to `--target {}`, not `{target}`",
            implied_backend.name()
        )));
    }
    let source = SourceFile::read(&options.kernel.file)?;
    let kernel = source.compile(&options.kernel, implied_backend)?;
    if kernel.simulator().is_some() && (kernel.is_a_tile_program() || options.emit != Emit::Tensor) {
        return Err(CommandError::usage("a simulator's code is shown by `--emit tile`"));
    }
    let call = CommandArguments::read(&source, &kernel, &options.kernel, MissingArguments::Allowed)?.expected()?;
    write_or_print(kernel.emit(&call, stage).map_err(|error| source.error(error))?, options.output.as_deref())
}

/// Fails if writing `output` would replace the kernel's file.
pub fn check_spares_the_source(output: Option<&Path>, options: &KernelOptions) -> CommandResult<()> {
    let canonical = |path: &Path| path.canonicalize().ok();
    match output.and_then(canonical).is_some_and(|path| Some(path) == canonical(&options.file)) {
        true => Err(CommandError::usage(format!("`-o` would replace the source, {}", options.file.display()))),
        false => Ok(()),
    }
}

/// Emits an object file for a C program, or the header that goes with it.
fn emit_for_c(CompileOptions { emit, output, cpu, symbol, kernel: options }: &CompileOptions) -> CommandResult<String> {
    if !matches!(options.target, None | Some(Target::Cpu | Target::Llvm | Target::Cranelift)) {
        return Err(CommandError::usage("an object file is for `--target cpu`, `llvm` or `cranelift`"));
    }
    if *emit == Emit::Object && output.is_none() {
        return Err(CommandError::usage("`--emit object` writes a binary file; name it with `-o`"));
    }
    let cpu = TargetCpu::named(cpu.as_deref().unwrap_or("native")).map_err(CommandError::usage)?;
    let source = SourceFile::read(&options.file)?;
    let kernel = source.compile(options, None)?;
    if kernel.is_a_tile_program() {
        return Err(CommandError::usage("an object file is made from a .sparse or .mlir file"));
    }
    let object = ObjectFile::new(kernel, cpu, symbol.as_deref()).map_err(CommandError::usage)?;
    let expected = CommandArguments::read(&source, object.kernel(), options, MissingArguments::Allowed)?.expected()?;
    match (emit, output) {
        (Emit::Object, Some(path)) => write_file(&object.bytes(&expected).map_err(|error| source.error(error))?, path),
        _ => write_or_print(object.header(), output.as_deref()),
    }
}

/// Writes input files for the STONNE simulator. Returns the path of each graph file, one to a line.
fn export_to_stonne(CompileOptions { output, kernel: options, .. }: &CompileOptions) -> CommandResult<String> {
    let folder =
        output.as_ref().ok_or_else(|| CommandError::usage("`--emit stonne` writes a folder; name it with `-o`"))?;
    if options.target.is_some_and(|target| target != Target::Flexagon) {
        return Err(CommandError::usage("this stage belongs to `--target flexagon`"));
    }
    let mut options = KernelOptions { target: Some(Target::Flexagon), ..options.clone() };
    // Default to the reference machine. Flexagon's usual machine has fewer distribution trees than multipliers, and
    // STONNE merges wrongly on such a machine.
    options.simulator.machine.get_or_insert_with(|| "reference".into());
    let source = SourceFile::read(&options.file)?;
    let kernel = source.compile(&options, None)?;
    if kernel.is_a_tile_program() {
        return Err(CommandError::usage("`--emit stonne` takes a .sparse file"));
    }
    let tensors =
        CommandArguments::read(&source, &kernel, &options, MissingArguments::Refused)?.tensors(options.seed, None)?;
    let factors = sparsec_accelerators::factors(&kernel, &tensors.iter().collect::<Vec<_>>())
        .map_err(|error| source.error(error))?;
    let unit =
        simulated_machine(kernel.simulator()).and_then(MachineDescription::unit).expect("the target is a Flexagon");
    let Exported { graphs, warnings } = stonne::export(folder, kernel.name(), factors.each_ref(), unit)?;
    warnings.iter().for_each(|warning| print_to_stderr(&format!("warning: {warning}\n")));
    Ok(graphs.iter().map(|graph| format!("{}\n", graph.display())).collect())
}

pub fn explain(options: &KernelOptions) -> CommandResult<String> {
    let source = SourceFile::read(&options.file)?;
    let kernel = source.compile(options, None)?;
    if kernel.is_a_tile_program() {
        return Err(CommandError::usage("`explain` takes a .sparse file; a tile program has no choices left"));
    }
    if kernel.simulator().is_some() {
        return with_tile_arguments(&source, &kernel, options, Kernel::explain_call);
    }
    let expected = CommandArguments::read(&source, &kernel, options, MissingArguments::Allowed)?.expected()?;
    kernel.explain(&expected).map_err(|error| source.error(error))
}

/// Runs `action` on a simulator's kernel and real tensors. A tile program is compiled for the exact patterns of its
/// arguments, so missing arguments are replaced by random ones.
fn with_tile_arguments<T>(
    source: &SourceFile,
    kernel: &Kernel,
    options: &KernelOptions,
    action: fn(&Kernel, &[&Tensor]) -> Result<T, Error>,
) -> CommandResult<T> {
    let tensors = CommandArguments::read(source, kernel, options, MissingArguments::Allowed)?
        .tensors(options.seed, Some(DEFAULT_SIZE))?;
    action(kernel, &tensors.iter().collect::<Vec<_>>()).map_err(|error| source.error(error))
}

pub fn opt(options: &OptOptions) -> CommandResult<String> {
    let source = SourceFile::read(&options.file)?;
    let module = parse_module(&source.text).map_err(|diagnostic| source.error(diagnostic))?;
    verify(&module).map_err(|faults| {
        CommandError::rendered(
            faults.iter().map(|fault| fault.render(&source.path, &source.text)).collect::<Vec<_>>().join("\n"),
        )
    })?;
    let backend = Backend::choose(options.target.backend()).map_err(|error| source.error(error))?;
    let (machine, observer) =
        (backend.machine().map_cpu(|cpu| Cpu { threads: options.threads, ..cpu }), options.tracing.observer());
    let module =
        PassManager { machine: &machine, verifies: true, observer: observer.as_ref() }.run(module, &options.passes);
    write_or_print(module.map_err(|diagnostic| source.error(diagnostic))?.to_string(), options.output.as_deref())
}

/// Writes `text` to the file `output`. With no file, returns `text` to be printed on standard output.
fn write_or_print(text: String, output: Option<&Path>) -> CommandResult<String> {
    let Some(path) = output else { return Ok(text) };
    write_file(text.as_bytes(), path)
}

/// Writes `bytes` to `path`, and returns the empty string, since there is then nothing to print.
pub fn write_file(bytes: &[u8], path: &Path) -> CommandResult<String> {
    Staged::write(path, |out| Ok(out.write_all(bytes)?)).map_err(|error| error.at(path.display()))?.commit()?;
    Ok(String::new())
}
