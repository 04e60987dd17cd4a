//! The options for compiling a kernel, and their translation into the compiler's settings. The setters cannot fail:
//! names and values are checked when a kernel is compiled.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sparsec_accelerators::simulator::MachineDescription;
use sparsec_compiler::planner::Guidance;
use sparsec_compiler::{CompileSettings, DiskStore, Tuning};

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
    pub(crate) kernel: Option<String>,
    sizes: Vec<(String, u64)>,
    disabled: Vec<String>,
    schedule: Option<String>,
    tuning_budget: Option<Duration>,
    machine: Option<String>,
    /// The keys and values from [`Options::set`].
    changes: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

impl Options {
    /// The default options: the fastest CPU target present, on all cores.
    pub fn new() -> Options {
        Options::default()
    }

    /// Sets the target that runs the kernel.
    pub fn target(self, target: Target) -> Options {
        Options { target, ..self }
    }

    /// Sets the most threads that one call uses, from 1 to 512.
    pub fn threads(self, threads: usize) -> Options {
        Options { threads: Some(threads), ..self }
    }

    /// Selects a kernel by name, from a source that holds several.
    pub fn kernel(self, name: &str) -> Options {
        Options { kernel: Some(name.into()), ..self }
    }

    /// Sets the size of a named dimension. This is required for a dimension that appears in no parameter, since no
    /// argument can give its size.
    pub fn dim(mut self, name: &str, size: usize) -> Options {
        self.sizes.push((name.into(), size as u64));
        self
    }

    /// Switches off the optimisation with this name; `sparsec explain --help` lists the names. Only the speed and the
    /// rounding change. An unknown name is an error when a kernel is compiled.
    pub fn disable(mut self, optimisation: &str) -> Options {
        self.disabled.push(optimisation.into());
        self
    }

    /// Gives statements the loops in `text`, which is what [`Kernel::schedule`](crate::Kernel::schedule) returns, as it
    /// is or edited. Only the speed and the rounding change. Loops that a statement cannot have are an error at the
    /// call.
    pub fn schedule(self, text: &str) -> Options {
        Options { schedule: Some(text.into()), ..self }
    }

    /// Makes the first call of each class of sizes time other schedules for about `budget`, and keep the fastest. The
    /// winner goes into the [cache](Options::cache), so later processes use it at once.
    pub fn tune(self, budget: Duration) -> Options {
        Options { tuning_budget: Some(budget), ..self }
    }

    /// Sets the machine that a simulator target models: a bundled one such as `gc200`, or the path of a `.toml` file.
    pub fn machine(self, machine: &str) -> Options {
        Options { machine: Some(machine.into()), ..self }
    }

    /// Overrides one key in the description of the simulated [machine](Options::machine). An unknown key is an error
    /// when a kernel is compiled.
    pub fn set(mut self, key: &str, value: impl ToString) -> Options {
        self.changes.push((key.into(), value.to_string()));
        self
    }

    /// Sets the folder that keeps compiled code and tuned schedules for later processes, or `none` for no folder. By
    /// default it is the one that `SPARSEC_CACHE` names, or else `sparsec` in the user's cache folder.
    ///
    /// With this option, [`Target::Flexagon`] saves its results there too, so that the same run is not simulated twice.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Options {
        Options { cache: Some(folder.into()), ..self }
    }

    /// Loads the machine to simulate. Returns `None` if the target is not a simulator.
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
        machine.cache = self.cache.clone().filter(|folder| folder != "none");
        Ok(Some(machine))
    }

    pub(crate) fn settings(&self) -> Result<CompileSettings> {
        let invalid = |cause: String| Error::new(ErrorKind::Arguments, cause);
        let disabled = self.disabled.iter().map(|name| name.parse().map_err(invalid)).collect::<Result<_>>()?;
        Ok(CompileSettings {
            guidance: Guidance { disabled, ..Guidance::default() },
            schedule: self.schedule.as_deref().map(str::parse).transpose().map_err(invalid)?,
            tuning: self.tuning_budget.map(|budget| Tuning { budget, is_forced: false }),
            store: DiskStore::at(self.cache.as_deref()),
            kernel: self.kernel.clone(),
            backend: self.target.backend(),
            threads: self.threads,
            sizes: self.sizes.clone(),
            simulator: self.simulator()?.map(|machine| Arc::new(machine) as _),
            ..CompileSettings::default()
        })
    }
}
