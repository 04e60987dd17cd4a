//! A source file, and the kernel compiled from it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use sparsec_compiler::backend::Backend;
use sparsec_compiler::passes::{Guidance, Observer, Optimisation};
use sparsec_compiler::{Error, Kernel, Settings};

use crate::cli::{KernelOptions, Target, Tracing};
use crate::failure::{Failure, Outcome, note};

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
            std::io::read_to_string(input.take(MAX_TEXT + 1))
        };
        match read().map_err(|error| Failure::fault(format!("{}: {error}", path.display())))? {
            text if text.len() as u64 > MAX_TEXT => Err(Failure::fault(format!(
                "{}: the text is longer than the limit of {MAX_TEXT} bytes",
                path.display()
            ))),
            text => Ok(Source { path: path.display().to_string(), text }),
        }
    }

    pub fn failure(&self, error: Error) -> Failure {
        match error {
            Error::Source(diagnostic) => Failure::rendered(diagnostic.render(&self.path, &self.text)),
            Error::Arguments(message) | Error::Backend(message) => Failure::fault(message),
            Error::Runtime(error) => error.into(),
        }
    }

    pub fn compile(&self, options: &KernelOptions, backend: Option<Backend>) -> Outcome<Kernel> {
        if !options.for_simulators.is_empty() {
            return Err(Failure::unsupported("a simulator's `--machine`, `--set` or `--report`"));
        }
        let settings = Settings {
            kernel: options.kernel.clone(),
            backend,
            threads: options.threads.map(|threads| threads as usize),
            sizes: options.sizes.clone(),
            guidance: Guidance {
                disabled: options.disable.iter().filter_map(|name| Optimisation::named(name)).collect(),
                shuffle: None,
            },
            observer: options.tracing.observer(),
            ..Settings::default()
        };
        Kernel::compile(&self.text, &settings).map_err(|error| match error {
            Error::Arguments(message) => Failure::usage(message),
            other => self.failure(other),
        })
    }
}

pub fn describe_target(kernel: &Kernel) -> String {
    let machine = kernel.machine();
    let threads = if machine.threads == 1 { "1 thread".into() } else { format!("up to {} threads", machine.threads) };
    format!("{}, {}-bit vectors, {threads}", kernel.backend().name(), 8 * machine.widest_vector)
}

impl Target {
    /// `None` is the fastest back end present.
    pub fn backend(self) -> Outcome<Option<Backend>> {
        match self {
            Target::Cpu => Ok(None),
            Target::Cranelift => Ok(Some(Backend::Cranelift)),
            Target::Llvm => Ok(Some(Backend::Llvm)),
            Target::Interp => Ok(Some(Backend::Interpreter)),
            Target::Unsupported => {
                Err(Failure::unsupported("a target other than `cpu`, `cranelift`, `llvm` and `interp`"))
            }
        }
    }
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
