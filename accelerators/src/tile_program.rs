//! Loads a tile program from text, so that a user can edit what the partitioner printed, or write a program by hand,
//! and run it on a simulator.

use sparsec_compiler::{CompileSettings, Error, Kernel};
use sparsec_dialects::{Diagnostic, Dialect, Module, QuotedText, Span, parse_module, verify};

use crate::simulator::{Accelerator, Changes};

/// A verified tile program, as it was read from text.
#[derive(Clone)]
pub struct TileProgram(Module);

impl TileProgram {
    pub fn parse(text: &str) -> Result<TileProgram, Diagnostic> {
        let module = parse_module(text)?;
        verify(&module).map_err(|mut faults| faults.swap_remove(0))?;
        match module.functions.first() {
            Some(main)
                if main.stage() == Dialect::Tile
                    && main.params().iter().chain(main.results()).all(|&value| main[value].name.is_some()) =>
            {
                Ok(TileProgram(module))
            }
            main => Err(Diagnostic::new(
                main.map_or(Span::default(), |main| main.location),
                "the first function must be a tile program, whose parameters and results have names",
            )
            .help("`sparsec compile --target ipu --emit tile` makes one")),
        }
    }

    /// Makes a kernel that runs this program. `settings` must have a simulator.
    pub fn into_kernel(self, settings: &CompileSettings) -> Result<Kernel, Error> {
        Kernel::load(self.0, settings)
    }

    /// The machine that the program was made for: its kind, the name of the bundled machine, and the changed settings.
    pub fn machine(&self) -> Result<(Accelerator, &str, Changes), Diagnostic> {
        let main = &self.0.functions[0];
        let change = |setting: &QuotedText| setting.split_once('=').map(|(key, value)| (key.into(), value.into()));
        let name = main.attributes.machine.as_ref().map(|name| &*name.0);
        let changes: Option<Changes> = main.attributes.machine_settings.iter().map(change).collect();
        let machine = name.and_then(|name| Some((Accelerator::of_machine(name)?, name, changes?)));
        machine.ok_or_else(|| {
            Diagnostic::new(
                main.location,
                "it needs a bundled `machine`, as in `[machine = \"bow\", set = [\"tiles=64\"]]`",
            )
        })
    }
}
