//! The `sparsec` command. It is in the library so that the Python package can run it too.
//!
//! Each subcommand is a function that takes its options, and returns the text for standard output or an error.

mod arguments;
mod cli;
mod compile;
mod error;
mod info;
mod progress;
mod run;
mod simulated;
mod source;
mod summary;
mod tensor_options;
mod tensors;
mod timings;
mod tune;

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, Parser};
use sparsec_compiler::backend::llvm_library;
use sparsec_compiler::interop::mlir;
use sparsec_runtime::gpu::cuda::CudaDevice;
use sparsec_runtime::set_max_memory;
use sparsec_runtime::system::host;

use self::cli::{Cli, Command};
use self::error::{CommandError, CommandResult};

/// Runs the `sparsec` command with `arguments`, of which the first is the program's name. Returns the exit status.
///
/// The command assumes that it has the process to itself: it changes global settings, and may exit the process.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    host::ignore_file_size_signal();
    progress::show_on_a_terminal();
    let printed =
        execute(Cli::parse_from(arguments)).and_then(|text| match std::io::stdout().write_all(text.as_bytes()) {
            // A closed pipe is not an error: the reader, such as `head`, has all that it wants.
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(CommandError::new(format!("cannot write to standard output: {error}")))
            }
            _ => Ok(()),
        });
    printed.map_or_else(CommandError::report, |()| 0)
}

/// Runs the subcommand, and returns the text for standard output.
fn execute(cli: Cli) -> CommandResult<String> {
    set_max_memory(cli.max_memory.map(|size| size.0 as usize));
    match cli.command {
        _ if cli.version => Ok(format!(
            "sparsec {}\ncranelift: built in\nllvm: {}\ncuda: {}\nsparsec-mlir: {}\n",
            env!("CARGO_PKG_VERSION"),
            llvm_library().map_or_else(ToString::to_string, String::from),
            CudaDevice::get().map_or_else(|error| error.message, |gpu| gpu.name.clone()),
            mlir::helper().map_or_else(|reason| reason, |path| path.display().to_string())
        )),
        None => Err(CommandError::usage(format!("a command is needed\n\n{}", Cli::command().render_help()))),
        Some(Command::Run(options)) => run::run(&options, None),
        Some(Command::Bench { options, seconds }) => run::run(&options, Some(seconds)),
        Some(Command::Tune(options)) => tune::tune(&options),
        Some(Command::Compile(options)) => compile::compile(&options),
        Some(Command::Opt(options)) => compile::opt(&options),
        Some(Command::Info(options)) => info::info(&options),
        Some(Command::Convert(options)) => tensors::convert(&options),
        Some(Command::Explain(options)) => compile::explain(&options),
        Some(Command::Spy(options)) => tensors::spy(&options),
        Some(Command::Prune(options)) => tensors::prune(&options),
    }
}
