//! Kernels on a simulated machine: from arguments to a tile program, and from that to results and a profile.

use std::time::{Duration, Instant};

use sparsec_dialects::verify;
use sparsec_runtime::Tensor;
use sparsec_runtime::profile::Profile;
use sparsec_runtime::simulator::flexagon::check_sides;
use sparsec_runtime::simulator::{Description, simulate};

use crate::bodies::Bodies;
use crate::partition::{self, Partitioned};
use crate::{Error, Kernel, TileProgram};

pub struct Simulation {
    pub results: Vec<Tensor<'static>>,
    pub profile: Profile,
    /// How long it took to make the tile program and the code of its bodies.
    pub compiling: Duration,
}

impl Kernel {
    fn description(&self) -> Result<&Description, Error> {
        self.simulator().ok_or_else(|| Error::Arguments("the kernel's target is not a simulator".into()))
    }

    /// Whether it was read from a tile program's text.
    pub fn is_a_tile_program(&self) -> bool {
        self.program.is_some()
    }

    /// The two matrices of a kernel that is one product, as `csr` and with any transposing done.
    pub fn factors(&self, arguments: &[&Tensor]) -> Result<[Tensor<'static>; 2], Error> {
        partition::factors(&self.specialized_for(arguments)?, arguments)
    }

    /// The tile program for just these arguments.
    pub fn partition(&self, arguments: &[&Tensor]) -> Result<Partitioned, Error> {
        // The host would convert them before the unit could refuse.
        if self.description()?.unit().is_some() {
            arguments.iter().try_for_each(|argument| check_sides(argument.shape()))?;
        }
        if let Some(TileProgram(program)) = &self.program {
            return self.check(arguments).map(|_| Partitioned {
                program: program.clone(),
                explanation: String::new(),
                notes: Vec::new(),
            });
        }
        let made = partition::run(&self.specialized_for(arguments)?, arguments, self.description()?, &self.pipeline)?;
        verify(&made.program)
            .map_err(|faults| Error::Backend(format!("the partitioner made faulty IR: {}", faults[0].message)))?;
        Ok(made)
    }

    /// The choices behind that program, in words.
    pub(crate) fn explain_partition(&self, arguments: &[&Tensor]) -> Result<String, Error> {
        match self.description()? {
            machine if machine.unit().is_some() => {
                partition::explain_product(&self.specialized_for(arguments)?, arguments, machine)
            }
            _ => Ok(self.partition(arguments)?.explanation),
        }
    }

    /// The profile does not count the kernel's operations.
    pub fn simulate(&self, arguments: &[&Tensor]) -> Result<Simulation, Error> {
        let (start, machine) = (Instant::now(), self.description()?);
        let Partitioned { program, notes, .. } = self.partition(arguments)?;
        let may_race = self.is_a_tile_program() || cfg!(debug_assertions);
        let bodies = Bodies::compile(&program, &machine.processor, self.backend(), may_race)?;
        let compiling = start.elapsed();
        let (results, mut profile) = simulate(&program, machine, &bodies, arguments, self.machine().threads as usize)?;
        profile.notes.extend(notes);
        Ok(Simulation { results, profile, compiling })
    }

    /// As [`Kernel::simulate`], with the operations counted where the kernel's source or a Flexagon tells them.
    pub fn profile(&self, arguments: &[&Tensor]) -> Result<Simulation, Error> {
        self.check_results_can_fit(arguments)?;
        let mut simulation = self.simulate(arguments)?;
        simulation.profile.operations = match &simulation.profile.products[..] {
            [] => self.program.is_none().then(|| self.work(arguments, false)).transpose()?.map(|work| work.operations),
            products => Some(products.iter().map(|product| 2.0 * product.counts.useful_products as f64).sum()),
        };
        Ok(simulation)
    }
}
