//! A source file, and the kernel compiled from it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytes;
use sparsec_accelerators::TileProgram;
use sparsec_accelerators::simulator::MachineDescription;
use sparsec_compiler::backend::Backend;
use sparsec_compiler::driver::passes::Observer;
use sparsec_compiler::planner::{Guidance, Optimisation};
use sparsec_compiler::{CompileSettings, Error, Kernel};

use super::cli::{KernelOptions, SimulatorOptions, Tracing};
use super::failure::{Failure, Outcome, note};
use crate::Target;

/// The longest text that is read, in bytes.
const MAX_TEXT: u64 = 64 << 20;

pub struct Source {
    pub path: String,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Outcome<Source> {
        let read = || {
            let input: Box<dyn Read> =
                if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
            std::io::read_to_string(DecodeReaderBytes::new(input).take(MAX_TEXT + 1))
        };
        match read().map_err(|error| Failure::fault(format!("{}: {error}", path.display())))? {
            text if text.len() as u64 > MAX_TEXT => Err(Failure::fault(format!(
                "{}: the text is longer than the limit of {MAX_TEXT} bytes",
                path.display()
            ))),
            text => Ok(Source { path: path.display().to_string(), text }),
        }
    }

    pub fn failure(&self, error: impl Into<Error>) -> Failure {
        let error = error.into();
        match error {
            Error::Source(diagnostic) => Failure::rendered(diagnostic.render(&self.path, &self.text)),
            other => Failure::fault(other),
        }
    }

    /// `implied` is a back end that the command needs.
    pub fn compile(&self, options: &KernelOptions, implied: Option<Backend>) -> Outcome<Kernel> {
        let has_extension = |wanted| options.file.extension().is_some_and(|own| own.eq_ignore_ascii_case(wanted));
        let program = has_extension("sir")
            .then(|| TileProgram::parse(&self.text))
            .transpose()
            .map_err(|fault| self.failure(fault))?;
        let (backend, simulator) =
            (options.target.unwrap_or(Target::Cpu).backend().or(implied), self.simulator(options, program.as_ref())?);
        let settings = CompileSettings {
            kernel: options.kernel.clone(),
            backend,
            threads: options.threads.map(|threads| threads as usize),
            sizes: options.sizes.clone(),
            guidance: Guidance {
                disabled: options.disable.iter().filter_map(|name| Optimisation::named(name)).collect(),
                ..Guidance::default()
            },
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
            Error::Arguments(message) => Failure::usage(message),
            other => self.failure(other),
        })
    }

    /// The machine that the options name. A `program` runs on its own, with its own changes, unless they name another.
    fn simulator(&self, options: &KernelOptions, program: Option<&TileProgram>) -> Outcome<Option<MachineDescription>> {
        let SimulatorOptions { machine, changes, cache } = &options.simulator;
        let own = program.map(TileProgram::machine).transpose().map_err(|fault| self.failure(fault))?;
        let (accelerator, machine, changes) = match (options.target.map(Target::accelerator), own) {
            (Some(chosen), Some((own, ..))) if chosen != Some(own) => {
                return Err(Failure::usage(format!("{} is a tile program for `--target {}`", self.path, own.name())));
            }
            (_, Some((kind, name, own))) if machine.is_none() => (kind, Some(name), [own, changes.clone()].concat()),
            (Some(Some(kind)), _) | (_, Some((kind, ..))) => (kind, machine.as_deref(), changes.clone()),
            _ if machine.is_none() && changes.is_empty() => return Ok(None),
            _ => return Err(needs_a_simulator("`--machine` and `--set` need")),
        };
        let mut description = MachineDescription::load(accelerator, machine, &changes)?;
        let usual = || Some(dirs::cache_dir()?.join("sparsec"));
        description.cache = cache.clone().or_else(usual).filter(|folder| folder != "none");
        Ok(Some(description))
    }
}

pub fn needs_a_simulator(subject: &str) -> Failure {
    Failure::usage(format!("{subject} a simulator: `--target ipu`, `sparsecore` or `flexagon`"))
}

impl Tracing {
    pub fn observer(&self) -> Option<Observer> {
        let Tracing { print_ir_after, time_passes } = self.clone();
        Some(Arc::new(move |pass, module, time| {
            if print_ir_after.iter().any(|wanted| wanted == pass || wanted == "all") && !module.functions.is_empty() {
                note(&format!("// After {pass}\n{module}\n"));
            }
            if time_passes {
                note(&format!("// {:8.3} ms  {pass}\n", time.as_secs_f64() * 1e3));
            }
        }))
    }
}

/// An MLIR function's `index` argument is given like any other, also where it serves as a size.
fn with_size_argument(kernel: Kernel, (name, text): &(String, String)) -> Result<Kernel, Error> {
    if !kernel.takes_as_a_size(name) {
        return Ok(kernel);
    }
    let size = text.parse().map_err(|_| Error::Arguments(format!("`{name}` is a size, which `{text}` is not")))?;
    kernel.with_size(name, size)
}
