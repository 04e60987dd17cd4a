//! Reads a source file, and compiles its kernel with the options of the command line. The text is kept so that errors
//! can quote it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytes;
use sparsec_accelerators::TileProgram;
use sparsec_accelerators::simulator::MachineDescription;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::planner::{Guidance, Schedule};
use sparsec_compiler::{CompileSettings, DiskStore, Error, Kernel, Tuning};
use sparsec_runtime::ErrorKind;

use super::cli::{KernelOptions, SimulatorOptions};
use super::error::{CommandError, CommandResult};
use crate::Target;

/// The limit on the size of a source file.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

pub struct SourceFile {
    pub path: String,
    pub text: String,
}

impl SourceFile {
    /// Reads the file at `path`, or standard input for `-`. A byte-order mark selects the text's encoding.
    pub fn read(path: &Path) -> CommandResult<SourceFile> {
        let read = || {
            let input: Box<dyn Read> =
                if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
            std::io::read_to_string(DecodeReaderBytes::new(input).take(MAX_SOURCE_BYTES + 1))
        };
        match read().map_err(|error| CommandError::new(format!("{}: {error}", path.display())))? {
            text if text.len() as u64 > MAX_SOURCE_BYTES => Err(CommandError::new(format!(
                "{}: the text is longer than the limit of {MAX_SOURCE_BYTES} bytes",
                path.display()
            ))),
            text => Ok(SourceFile { path: path.display().to_string(), text }),
        }
    }

    /// Converts a compiler error. If it points into the source, the message quotes that line.
    pub fn error(&self, error: impl Into<Error>) -> CommandError {
        let error = error.into();
        match error {
            Error::Source(diagnostic) => CommandError::rendered(diagnostic.render(&self.path, &self.text)),
            other => CommandError::new(other),
        }
    }

    /// Compiles the file as a `.sparse` kernel, an `.mlir` function or a `.sir` tile program, by its extension.
    /// `implied` is the back end to use if `--target` names none.
    pub fn compile(&self, options: &KernelOptions, implied: Option<Backend>) -> CommandResult<Kernel> {
        self.compile_with_tuning(options, implied, None)
    }

    pub fn compile_with_tuning(
        &self,
        options: &KernelOptions,
        implied: Option<Backend>,
        tuning: Option<Tuning>,
    ) -> CommandResult<Kernel> {
        let has_extension =
            |wanted| options.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
        let program = has_extension("sir")
            .then(|| TileProgram::parse(&self.text))
            .transpose()
            .map_err(|fault| self.error(fault))?;
        let (backend, simulator) =
            (options.target.unwrap_or(Target::Cpu).backend().or(implied), self.simulator(options, program.as_ref())?);
        let settings = CompileSettings {
            kernel: options.kernel.clone(),
            backend,
            threads: options.threads.map(|threads| threads as usize),
            sizes: options.sizes.clone(),
            guidance: Guidance {
                disabled: options.disable.iter().filter_map(|name| name.parse().ok()).collect(),
                ..Guidance::default()
            },
            schedule: options.schedule.as_deref().map(read_schedule).transpose()?,
            tuning,
            store: DiskStore::at(options.cache.as_deref()),
            observer: options.tracing.observer(),
            simulator: simulator.map(|machine| Arc::new(machine) as _),
            ..CompileSettings::default()
        };
        let kernel = match program {
            Some(program) => program.into_kernel(&settings),
            None if has_extension("mlir") => Kernel::import(&self.text, &settings)
                .and_then(|kernel| options.sources.iter().try_fold(kernel, with_size_argument)),
            None => Kernel::compile(&self.text, &settings),
        };
        kernel.map_err(|error| match error {
            Error::Runtime(error) if error.kind == ErrorKind::Arguments => CommandError::usage(error),
            other => self.error(other),
        })
    }

    /// Loads the machine to simulate, or returns `None` if the target is not a simulator.
    ///
    /// A tile `program` records the machine that it was compiled for, and any `--set` changes. Those apply unless
    /// `--machine` names another machine.
    fn simulator(
        &self,
        options: &KernelOptions,
        program: Option<&TileProgram>,
    ) -> CommandResult<Option<MachineDescription>> {
        let SimulatorOptions { machine, changes } = &options.simulator;
        let recorded = program.map(TileProgram::machine).transpose().map_err(|fault| self.error(fault))?;
        let (accelerator, machine, changes) = match (options.target.map(Target::accelerator), recorded) {
            (Some(chosen), Some((recorded_kind, ..))) if chosen != Some(recorded_kind) => {
                return Err(CommandError::usage(format!(
                    "{} is a tile program for `--target {}`",
                    self.path,
                    recorded_kind.name()
                )));
            }
            (_, Some((kind, name, recorded_changes))) if machine.is_none() => {
                (kind, Some(name), [recorded_changes, changes.clone()].concat())
            }
            (Some(Some(kind)), _) | (_, Some((kind, ..))) => (kind, machine.as_deref(), changes.clone()),
            _ if machine.is_none() && changes.is_empty() => return Ok(None),
            _ => return Err(needs_a_simulator("`--machine` and `--set` need")),
        };
        let mut description = MachineDescription::load(accelerator, machine, &changes)?;
        description.cache = DiskStore::at(options.cache.as_deref()).map(|store| store.folder);
        Ok(Some(description))
    }
}

fn read_schedule(path: &Path) -> CommandResult<Schedule> {
    SourceFile::read(path)?.text.parse().map_err(|cause| CommandError::new(format!("{}: {cause}", path.display())))
}

/// The error for an option that only simulators take. `subject` includes the verb, as in "`--emit tile` needs".
pub fn needs_a_simulator(subject: &str) -> CommandError {
    CommandError::usage(format!("{subject} a simulator: `--target ipu`, `sparsecore` or `flexagon`"))
}

/// Applies one `NAME=SOURCE` word if it names an `index` argument of an MLIR function that is used as a size. Users
/// pass such an argument like any other, but the imported kernel has it as a dimension.
fn with_size_argument(kernel: Kernel, (name, text): &(String, String)) -> Result<Kernel, Error> {
    if !kernel.takes_as_a_size(name) {
        return Ok(kernel);
    }
    let size = text.parse().map_err(|_| Error::arguments(format!("`{name}` is a size, which `{text}` is not")))?;
    kernel.with_size(name, size)
}
