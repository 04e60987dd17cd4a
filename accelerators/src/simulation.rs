//! Kernels on a simulated machine: from arguments to a tile program, and from that to results and a profile.

use std::any::Any;
use std::time::{Duration, Instant};

use sparsec_compiler::{Error, Kernel, Simulator};
use sparsec_dialects::verify;
use sparsec_runtime::Tensor;

use crate::bodies::Bodies;
use crate::partition::{self, Partitioned};
use crate::profile::Profile;
use crate::simulator::flexagon::check_sides;
use crate::simulator::{self, Fault, MachineDescription};

pub struct Simulation {
    pub results: Vec<Tensor<'static>>,
    pub profile: Profile,
    /// How long it took to make the tile program and the code of its bodies.
    pub compiling: Duration,
}

impl Simulator for MachineDescription {
    fn describe(&self) -> String {
        format!("{}, simulating {}", self.settings.accelerator.name(), self.settings.name)
    }

    fn run(&self, kernel: &Kernel, arguments: &[&Tensor]) -> Result<Vec<Tensor<'static>>, Error> {
        Ok(simulate(kernel, arguments)?.results)
    }

    fn explain(&self, kernel: &Kernel, arguments: &[&Tensor]) -> Result<String, Error> {
        match self.unit() {
            Some(_) => partition::explain_product(&kernel.specialized_for(arguments)?, arguments, self),
            None => Ok(partition(kernel, arguments)?.explanation),
        }
    }
}

/// The machine behind a kernel's simulator, or its settings'. `None` where there is no simulator.
pub fn simulated_machine(simulator: Option<&dyn Simulator>) -> Option<&MachineDescription> {
    (simulator? as &dyn Any).downcast_ref()
}

fn required_machine(kernel: &Kernel) -> Result<&MachineDescription, Error> {
    simulated_machine(kernel.simulator())
        .ok_or_else(|| Error::Arguments("the kernel's target is not a simulator".into()))
}

/// The two matrices of a kernel that is one product, as `csr` and with any transposing done.
pub fn factors(kernel: &Kernel, arguments: &[&Tensor]) -> Result<[Tensor<'static>; 2], Error> {
    partition::factors(&kernel.specialized_for(arguments)?, arguments)
}

/// The tile program for just these arguments.
pub fn partition(kernel: &Kernel, arguments: &[&Tensor]) -> Result<Partitioned, Error> {
    let machine = required_machine(kernel)?;
    // The host would convert them before the unit could refuse.
    if machine.unit().is_some() {
        arguments.iter().try_for_each(|argument| check_sides(argument.shape()))?;
    }
    if let Some(program) = kernel.tile_program() {
        kernel.check(arguments)?;
        return Ok(Partitioned { program: program.clone(), explanation: String::new(), notes: Vec::new() });
    }
    let made = partition::run(&kernel.specialized_for(arguments)?, arguments, machine, kernel.pipeline())?;
    verify(&made.program)
        .map_err(|faults| Error::Bug(format!("the partitioner made faulty IR: {}", faults[0].message)))?;
    Ok(made)
}

/// Runs a call on the kernel's simulator. The profile does not count the kernel's operations.
pub fn simulate(kernel: &Kernel, arguments: &[&Tensor]) -> Result<Simulation, Error> {
    let (start, machine) = (Instant::now(), required_machine(kernel)?);
    let Partitioned { program, notes, .. } = partition(kernel, arguments)?;
    let may_race = kernel.is_a_tile_program() || cfg!(debug_assertions);
    let bodies = Bodies::compile(&program, &machine.processor, kernel.backend(), may_race)?;
    let (compiling, threads) = (start.elapsed(), kernel.machine().parallelism() as usize);
    let (results, mut profile) = simulator::simulate(&program, machine, &bodies, arguments, threads)?;
    profile.notes.extend(notes);
    Ok(Simulation { results, profile, compiling })
}

/// As [`simulate`], with the operations counted where the kernel's source or a Flexagon tells them.
pub fn profile(kernel: &Kernel, arguments: &[&Tensor]) -> Result<Simulation, Error> {
    kernel.check_results_can_fit(arguments)?;
    let mut simulation = simulate(kernel, arguments)?;
    simulation.profile.operations = match &simulation.profile.products[..] {
        [] if kernel.is_a_tile_program() => None,
        [] => Some(kernel.work(arguments, false)?.operations),
        products => Some(products.iter().map(|product| 2.0 * product.counts.useful_products as f64).sum()),
    };
    Ok(simulation)
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        match fault {
            Fault::Program(diagnostic) => Error::Source(diagnostic),
            Fault::Data(error) => Error::Runtime(error),
        }
    }
}
