//! The command line and its help, as clap's derive macros read them. The doc comments on commands and options in this
//! file are the help text that users see.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use sparsec_compiler::MAX_THREADS;
use sparsec_compiler::driver::passes::{PASSES, PassObserver};
use sparsec_compiler::planner::Optimisation;

use super::error::print_to_stderr;
use super::tensor_options::{ConvertOptions, FILES_HELP, InfoOptions, PruneOptions, ReadingOptions, SpyOptions};
use crate::target::{TARGETS, Target};

const SOURCES_HELP: &str = "\
A SOURCE is one of:
  FILE            .mtx, .tns, .smtx, .npy or .npz; converted to the parameter's format and element type
  FILE:TENSOR     one tensor of a .safetensors file, or of NumPy's .npz
  FOLDER:A        a matrix of a folder of STONNE's files; also :B, or :C for its result
  VALUES,META     two .npy files: the kept values of an nm operand, and metadata as JAX's nm_pack makes it
  NUMBER          for a scalar; also true, false, or a complex number such as 1+2j
  random          uniform values in [-1, 1), or valid gather indices; 1% of a sparse parameter's entries
  random:DENSITY  the same, with this share of the entries

Examples:
  sparsec run examples/sddmm.sparse s=random a=random b=random --dim M=1024,N=1024,K=64 -o out=result.mtx
  sparsec bench examples/spmm.sparse a=random:0.01 x=random --dim M=4096,K=4096,N=128 --threads 1
  sparsec compile examples/spmm.sparse --emit loop";

/// A sparse tensor compiler: write the maths, say how each tensor is stored, and get machine code
#[derive(Parser)]
#[command(name = "sparsec", arg_required_else_help = true)]
#[command(after_help = "Exit status: 0 success; 1 an error in the kernel or the data; 2 a wrong command line.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Print the version and the back ends that were found
    #[arg(short = 'V', long)]
    pub version: bool,
    /// Refuse a job that would take more memory than this, such as 8GiB [default: what the machine has free]
    #[arg(long, global = true, value_name = "SIZE", env = "SPARSEC_MAX_MEMORY", display_order = 900)]
    pub max_memory: Option<ByteSize>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compile a kernel, run it once, and write or summarise its results
    #[command(after_help = SOURCES_HELP)]
    Run(RunOptions),
    /// As run, but time repeated calls
    #[command(after_help = SOURCES_HELP)]
    Bench {
        #[command(flatten)]
        options: RunOptions,
        /// Keep calling for this long, and at least three times
        #[arg(long, default_value = "0.5", value_parser = parse_seconds)]
        seconds: Duration,
    },
    /// Time other schedules on these arguments, and keep the fastest for later calls like this one
    #[command(after_help = SOURCES_HELP)]
    Tune(TuneOptions),
    /// Print a kernel's plan, what it should cost, and why it was chosen
    ///
    /// The plan is made for the arguments given. Without them, sizes are 1024 and densities 1%.
    #[command(after_help = SOURCES_HELP)]
    Explain(KernelOptions),
    /// Print a kernel at some stage of its compilation
    ///
    /// The plan is made for the arguments given. Without them, sizes are 1024 and densities 1%.
    #[command(after_help = SOURCES_HELP)]
    Compile(CompileOptions),
    /// Run passes on textual IR, and verify what each makes
    Opt(OptOptions),
    /// Read and validate a tensor file, describe it, and suggest a format
    #[command(after_help = FILES_HELP)]
    Info(InfoOptions),
    /// Write a tensor file in another file format, chosen by extension
    #[command(after_help = FILES_HELP)]
    Convert(ConvertOptions),
    /// Draw where the entries of tensors lie, side by side
    #[command(after_help = FILES_HELP)]
    Spy(SpyOptions),
    /// Keep the entries, or the blocks, of largest magnitude
    #[command(after_help = FILES_HELP)]
    Prune(PruneOptions),
}

#[derive(Args, Clone)]
pub struct KernelOptions {
    /// A .sparse or .mlir file, a tile program in a .sir file, or - for standard input
    pub file: PathBuf,
    /// What to pass for each parameter
    #[arg(value_name = "NAME=SOURCE", value_parser = parse_named::<String>)]
    pub sources: Vec<(String, String)>,
    /// The kernel to take from a file that holds several
    #[arg(long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// Sizes that no file fixes; repeat the option or separate them with commas
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = parse_named::<u64>, value_delimiter = ',')]
    pub sizes: Vec<(String, u64)>,
    /// The seed for `random`
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// What runs the kernel [default: cpu, or a tile program's own]
    #[arg(long, value_parser = target_parser())]
    pub target: Option<Target>,
    /// The most threads to use [default: all cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_THREADS as i64))]
    pub threads: Option<u32>,
    /// Switch these optimisations off
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = optimisation_names())]
    pub disable: Vec<String>,
    /// Use the loops in this file, which `compile --emit schedule` or `tune` has written
    #[arg(long, value_name = "FILE")]
    pub schedule: Option<PathBuf>,
    /// Where code, tuned schedules and flexagon's results are kept for later runs, or `none` [default: sparsec in the
    /// user's cache folder]
    #[arg(long, value_name = "FOLDER", env = "SPARSEC_CACHE")]
    pub cache: Option<PathBuf>,
    #[command(flatten)]
    pub reading: ReadingOptions,
    #[command(flatten)]
    pub simulator: SimulatorOptions,
    #[command(flatten)]
    pub tracing: TracingOptions,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Simulators")]
pub struct SimulatorOptions {
    /// bow or gc200 for ipu; v5p, v6e or 7x for sparsecore; flexagon or reference for flexagon; or a file [default: the
    /// first]
    #[arg(long, value_name = "NAME|FILE.toml")]
    pub machine: Option<String>,
    /// Change a key of the machine's description; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_named::<String>)]
    pub changes: Vec<(String, String)>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Watching the passes")]
pub struct TracingOptions {
    /// Print the IR after these passes, or after `all`, to standard error
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(pass_names().chain(["all".into()])))]
    pub print_ir_after: Vec<String>,
    /// Print how long each pass takes to standard error
    #[arg(long)]
    pub time_passes: bool,
}

#[derive(Args)]
pub struct RunOptions {
    /// Write a result to a .mtx, .tns, .npy or .npz file; may be repeated
    #[arg(short = 'o', long = "output", value_name = "NAME=FILE", value_parser = parse_named::<PathBuf>)]
    pub outputs: Vec<(String, PathBuf)>,
    /// Print the target and the timings as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Write a simulator's profile as one page
    #[arg(long, value_name = "FILE.html", help_heading = "Simulators")]
    pub report: Option<PathBuf>,
    /// Write a simulator's timeline for Perfetto
    #[arg(long, value_name = "FILE.json", help_heading = "Simulators")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub kernel: KernelOptions,
}

#[derive(Args)]
pub struct TuneOptions {
    /// Try no further schedule after this long
    #[arg(long, default_value = "10", value_parser = parse_seconds)]
    pub seconds: Duration,
    /// Also write the fastest schedule to this file, for `--schedule`
    #[arg(short = 'o', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print every schedule that was timed, as one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub kernel: KernelOptions,
}

#[derive(Args)]
pub struct CompileOptions {
    /// The stage to print
    #[arg(long, value_enum, value_name = "STAGE")]
    pub emit: Emit,
    /// Write to this file instead of standard output
    #[arg(short = 'o', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The processor that an object file is for, such as x86-64-v3 or znver4 [default: native]
    #[arg(long, value_name = "NAME")]
    pub cpu: Option<String>,
    /// What an object file's functions are named after [default: the kernel's name]
    #[arg(long, value_name = "NAME")]
    pub symbol: Option<String>,
    #[command(flatten)]
    pub kernel: KernelOptions,
}

#[derive(Args)]
pub struct OptOptions {
    /// A .sir file, or - for standard input
    pub file: PathBuf,
    /// The passes to run, in order; with none, the IR is only verified and printed
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = PossibleValuesParser::new(pass_names()))]
    pub passes: Vec<String>,
    /// The target whose machine the passes tune for; that of `interp` is the same on every host
    #[arg(long, value_parser = target_parser(), default_value_t = Target::Interpreter)]
    pub target: Target,
    /// The threads to plan for
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_THREADS as i64))]
    pub threads: u32,
    /// Write to this file instead of standard output
    #[arg(short = 'o', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub tracing: TracingOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Emit {
    /// Statements in index notation
    Tensor,
    /// The same, with temporaries, conversions and loops chosen
    Plan,
    /// The plan's loops alone, to edit and give to --schedule
    Schedule,
    /// Loops over levels
    Sparse,
    /// Loops over buffers, as a back end gets them
    Loop,
    /// A simulator's tile program, for just these arguments
    Tile,
    /// STONNE's input files for a product of two sparse matrices, in the folder that -o names
    Stonne,
    /// Cranelift's IR
    Clif,
    /// LLVM's IR
    Llvm,
    /// The kernels for an NVIDIA GPU
    Ptx,
    /// The target's assembly
    Asm,
    /// An MLIR module of linalg and sparse_tensor operations
    Mlir,
    /// An object file for a C, C++ or Fortran program, tuned for these arguments and right for any
    Object,
    /// The C header for that object file
    Header,
}

fn target_parser() -> impl TypedValueParser<Value = Target> {
    PossibleValuesParser::new(TARGETS.map(|(_, name, help)| PossibleValue::new(name).help(help)))
        .try_map(|name| name.parse::<Target>())
}

fn pass_names() -> impl Iterator<Item = PossibleValue> {
    PASSES.iter().map(|pass| PossibleValue::new(pass.name).help(pass.summary))
}

fn optimisation_names() -> PossibleValuesParser {
    PossibleValuesParser::new(
        Optimisation::ALL
            .iter()
            .map(|optimisation| PossibleValue::new(optimisation.name()).help(optimisation.summary())),
    )
}

/// Parses `NAME=VALUE`.
fn parse_named<T: FromStr<Err: std::fmt::Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .ok_or("expected a name, `=` and a value")?;
    Ok((name.into(), value.parse().map_err(|error| format!("`{value}`: {error}"))?))
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "expected a number of seconds".into())
}

impl TracingOptions {
    /// The callback that prints the IR and the time after each pass, as these options ask.
    pub fn observer(&self) -> Option<PassObserver> {
        let TracingOptions { print_ir_after, time_passes } = self.clone();
        (time_passes || !print_ir_after.is_empty()).then_some(())?;
        Some(Arc::new(move |pass, module, time| {
            if print_ir_after.iter().any(|wanted| wanted == pass || wanted == "all") && !module.functions.is_empty() {
                print_to_stderr(&format!("// After {pass}\n{module}\n"));
            }
            if time_passes {
                print_to_stderr(&format!("// {:8.3} ms  {pass}\n", time.as_secs_f64() * 1e3));
            }
        }))
    }
}
