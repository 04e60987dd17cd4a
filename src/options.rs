use std::path::PathBuf;
use std::sync::Arc;

use sparsec_accelerators::simulator::MachineDescription;
use sparsec_compiler::CompileSettings;
use sparsec_compiler::planner::{Guidance, Optimisation};

use crate::{Error, ErrorKind, Result, Target};

/// How to compile a kernel.
///
/// ```
/// use sparsec::{Kernel, Options, Target};
///
/// let options = Options::new().target(Target::Cranelift).threads(1).dim("N", 8);
/// let kernel = Kernel::compile_with("kernel ramp() -> (y: f32[N]) { y[i] = i }", &options)?;
/// assert_eq!(kernel.call(&[])?.values::<f32>()?[7], 7.0);
/// # Ok::<(), sparsec::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    target: Target,
    threads: Option<usize>,
    kernel: Option<String>,
    sizes: Vec<(String, u64)>,
    disabled: Vec<String>,
    machine: Option<String>,
    changes: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

impl Options {
    /// The fastest target present, on all cores.
    pub fn new() -> Options {
        Options::default()
    }

    /// What runs the kernel.
    pub fn target(self, target: Target) -> Options {
        Options { target, ..self }
    }

    /// The most threads that one call uses, from 1 to 512.
    pub fn threads(self, threads: usize) -> Options {
        Options { threads: Some(threads), ..self }
    }

    /// Which kernel to take from a source that holds several.
    pub fn kernel(self, name: &str) -> Options {
        Options { kernel: Some(name.into()), ..self }
    }

    /// The size of a named dimension. One that only results have needs this.
    pub fn dim(mut self, name: &str, size: usize) -> Options {
        self.sizes.push((name.into(), size as u64));
        self
    }

    /// Switches off the optimisation with this name, as `sparsec explain --help` lists them. It changes only the speed
    /// and the rounding. An unknown name is an error when a kernel is compiled.
    pub fn disable(mut self, optimisation: &str) -> Options {
        self.disabled.push(optimisation.into());
        self
    }

    /// The machine that a simulator stands for: a bundled one such as `gc200`, or the path of a `.toml` file.
    pub fn machine(self, machine: &str) -> Options {
        Options { machine: Some(machine.into()), ..self }
    }

    /// Changes a key of that machine's description. An unknown key is an error when a kernel is compiled.
    pub fn set(mut self, key: &str, value: impl ToString) -> Options {
        self.changes.push((key.into(), value.to_string()));
        self
    }

    /// A folder in which [`Target::Flexagon`] keeps its results, so that a run is not simulated twice.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Options {
        Options { cache: Some(folder.into()), ..self }
    }

    fn simulator(&self) -> Result<Option<MachineDescription>> {
        let accelerator = match self.target.accelerator() {
            Some(accelerator) => accelerator,
            None if self.machine.is_none() && self.changes.is_empty() => return Ok(None),
            None => {
                return Err(Error::new(
                    ErrorKind::Arguments,
                    "a machine, and changes to it, need a simulator as the target",
                ));
            }
        };
        let mut machine =
            MachineDescription::load(accelerator, self.machine.as_deref(), &self.changes).map_err(Error::runtime)?;
        machine.cache.clone_from(&self.cache);
        Ok(Some(machine))
    }

    pub(crate) fn settings(&self) -> Result<CompileSettings> {
        let known = |name: &String| {
            Optimisation::named(name).ok_or_else(|| {
                let names: Vec<&str> = Optimisation::ALL.iter().map(|own| own.name()).collect();
                Error::new(
                    ErrorKind::Arguments,
                    format!("there is no optimisation `{name}`; there are {}", names.join(", ")),
                )
            })
        };
        let guidance =
            Guidance { disabled: self.disabled.iter().map(known).collect::<Result<_>>()?, ..Guidance::default() };
        Ok(CompileSettings {
            guidance,
            kernel: self.kernel.clone(),
            backend: self.target.backend(),
            threads: self.threads,
            sizes: self.sizes.clone(),
            simulator: self.simulator()?.map(|machine| Arc::new(machine) as _),
            ..CompileSettings::default()
        })
    }
}
