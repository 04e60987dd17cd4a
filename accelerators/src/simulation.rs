//! Runs a kernel on a simulated machine. This module drives the crate's stages: it partitions the kernel for its
//! arguments, compiles the bodies, and runs the simulator, which gives the results and a profile.

use std::any::Any;
use std::time::{Duration, Instant};

use sparsec_compiler::{Error, Kernel, Simulator};
use sparsec_dialects::verify;
use sparsec_runtime::Tensor;

use crate::bodies::CompiledBodies;
use crate::partition::{self, Partitioned};
use crate::profile::Profile;
use crate::simulator::flexagon::check_sides;
use crate::simulator::{self, MachineDescription, SimulationError};

/// The outcome of one simulated call.
pub struct Simulation {
    pub results: Vec<Tensor<'static>>,
    pub profile: Profile,
    /// The host's time to make the tile program and to compile its bodies.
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
            Some(_) => partition::explain_product(&kernel.specialize_for(arguments)?, arguments, self),
            None => Ok(partition(kernel, arguments)?.explanation),
        }
    }
}

/// The machine description behind the `simulator` of a kernel or of its settings. `None` if there is no simulator.
pub fn simulated_machine(simulator: Option<&dyn Simulator>) -> Option<&MachineDescription> {
    (simulator? as &dyn Any).downcast_ref()
}

fn required_machine(kernel: &Kernel) -> Result<&MachineDescription, Error> {
    simulated_machine(kernel.simulator()).ok_or_else(|| Error::arguments("the kernel's target is not a simulator"))
}

/// The two factors of a kernel that is one sparse matrix product, in `csr`. A factor that the kernel reads transposed
/// is transposed here.
pub fn factors(kernel: &Kernel, arguments: &[&Tensor]) -> Result<[Tensor<'static>; 2], Error> {
    partition::factors(&kernel.specialize_for(arguments)?, arguments)
}

/// Makes the tile program for the shapes and patterns of these arguments. A kernel that was loaded from a tile program
/// returns that program.
pub fn partition(kernel: &Kernel, arguments: &[&Tensor]) -> Result<Partitioned, Error> {
    let machine = required_machine(kernel)?;
    // Refuse a matrix that is too large for a Flexagon now, before the host spends time and memory converting it.
    if machine.unit().is_some() {
        arguments.iter().try_for_each(|argument| check_sides(argument.shape()))?;
    }
    if let Some(program) = kernel.tile_program() {
        kernel.check(arguments)?;
        return Ok(Partitioned { program: program.clone(), explanation: String::new(), notes: Vec::new() });
    }
    let partitioned = partition::run(&kernel.specialize_for(arguments)?, arguments, machine, kernel.pipeline())?;
    verify(&partitioned.program)
        .map_err(|faults| Error::Bug(format!("the partitioner made faulty IR: {}", faults[0].message)))?;
    Ok(partitioned)
}

/// Runs a call on the kernel's simulator. The profile's count of arithmetic operations stays empty; see [`profile`].
pub fn simulate(kernel: &Kernel, arguments: &[&Tensor]) -> Result<Simulation, Error> {
    if kernel.has_sections() {
        return simulate_sections(kernel, arguments, simulate);
    }
    let (start, machine) = (Instant::now(), required_machine(kernel)?);
    let Partitioned { program, notes, .. } = partition(kernel, arguments)?;
    // Only a tile program that a user wrote should have races, but debug builds check the partitioner's too.
    let may_race = kernel.is_a_tile_program() || cfg!(debug_assertions);
    let bodies = CompiledBodies::compile(&program, &machine.processor, kernel.backend(), may_race)?;
    let (compiling, threads) = (start.elapsed(), kernel.machine().parallelism() as usize);
    let (results, mut profile) = simulator::simulate(&program, machine, &bodies, arguments, threads)?;
    profile.notes.extend(notes);
    Ok(Simulation { results, profile, compiling })
}

/// Runs a call like [`simulate`], and also counts its arithmetic operations. The count comes from the Flexagon if one
/// ran, and otherwise from the kernel's source. A tile program for another machine has no source, and so no count.
pub fn profile(kernel: &Kernel, arguments: &[&Tensor]) -> Result<Simulation, Error> {
    if kernel.has_sections() {
        return simulate_sections(kernel, arguments, profile);
    }
    kernel.check_results_can_fit(arguments)?;
    let mut simulation = simulate(kernel, arguments)?;
    simulation.profile.operations = match &simulation.profile.products[..] {
        [] if kernel.is_a_tile_program() => None,
        [] => Some(kernel.work(arguments, false)?.operations),
        products => Some(products.iter().map(|product| 2.0 * product.counts.useful_products as f64).sum()),
    };
    Ok(simulation)
}

/// Runs each section of `kernel` through `simulate`, and joins their profiles end to end. The host's part takes no
/// cycles.
fn simulate_sections(
    kernel: &Kernel,
    arguments: &[&Tensor],
    simulate: fn(&Kernel, &[&Tensor]) -> Result<Simulation, Error>,
) -> Result<Simulation, Error> {
    let (mut whole, mut compiling) = (None::<Profile>, Duration::ZERO);
    let (results, on_the_host) = kernel.run_each_section(arguments, &mut |_, section, arguments| {
        let simulation = simulate(section, arguments)?;
        compiling += simulation.compiling;
        match &mut whole {
            Some(whole) => whole.append(simulation.profile),
            None => whole = Some(simulation.profile),
        }
        Ok(simulation.results)
    })?;
    let machine = required_machine(kernel)?;
    let idle =
        || Profile { machine: machine.settings.name.clone(), clock_hz: machine.clock_ghz * 1e9, ..Profile::default() };
    let mut profile = Profile { kernel: kernel.name().into(), ..whole.unwrap_or_else(idle) };
    profile
        .notes
        .extend(on_the_host.iter().map(|number| format!("section {number} ran on the host, and is not counted")));
    Ok(Simulation { results, profile, compiling })
}

impl From<SimulationError> for Error {
    fn from(fault: SimulationError) -> Error {
        match fault {
            SimulationError::Program(diagnostic) => Error::Source(diagnostic),
            SimulationError::Data(error) => Error::Runtime(error),
        }
    }
}
