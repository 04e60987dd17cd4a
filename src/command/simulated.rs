//! Reports a simulated run: as text, as JSON, and in the files that `--report` and `--trace` name.

use std::io::Write;
use std::time::Duration;

use serde_json::{Value, json};
use sparsec_accelerators::profile::{ProductCounts, Profile};
use sparsec_accelerators::{Simulation, simulated_machine};
use sparsec_compiler::Kernel;
use sparsec_runtime::io::files::Staged;

use super::cli::RunOptions;
use super::error::CommandResult;
use super::timings::milliseconds;

pub struct SimulationReport<'a> {
    kernel: &'a Kernel,
    profile: &'a Profile,
    /// The real time that the host took to compile the kernel.
    compile: Duration,
    /// The real time that the host took to simulate it.
    run: Duration,
}

impl<'a> SimulationReport<'a> {
    /// `frontend_time` is how long parsing and checking took. `elapsed` is the time from then until the simulation
    /// ended, which includes the rest of compilation.
    pub fn new(
        kernel: &'a Kernel,
        simulation: &'a Simulation,
        frontend_time: Duration,
        elapsed: Duration,
    ) -> SimulationReport<'a> {
        let Simulation { profile, compiling, .. } = simulation;
        SimulationReport {
            kernel,
            profile,
            compile: frontend_time + *compiling,
            run: elapsed.saturating_sub(*compiling),
        }
    }

    /// The report as one line of JSON. Every call takes the same simulated time, so `bench` reports that as both the
    /// minimum and the median.
    pub fn json(&self, is_bench: bool) -> String {
        let profile = self.profile;
        let mut object = json!({
            "target": simulated_machine(self.kernel.simulator()).map(|machine| machine.settings.accelerator.name()),
            "machine": profile.machine,
            "compile_ms": milliseconds(self.compile),
            "prepare_ms": 0.0,
            "run_ms": milliseconds(self.run),
            "cycles": profile.cycles,
            "seconds": profile.seconds(),
            "operations": profile.operations,
            "tflops": profile.tflops(),
            "gb_per_s": profile.gb_per_s(),
            "moved_bytes": profile.moved_bytes,
            "tiles": profile.tiles_used(),
            "balance": profile.balance(),
            "peak_tile_bytes": profile.peak_memory(),
            "notes": profile.notes,
        });
        if let Some([rate, _]) = profile.hbm_gb_per_s() {
            object["hbm_gb_per_s"] = rate.into();
        }
        if let Some(product) = profile.products.first() {
            let compared = product
                .compared
                .iter()
                .map(|(dataflow, counts)| (dataflow.name(), json!(counts.as_ref().ok().map(counts_json))));
            object["dataflow"] = product.dataflow.name().into();
            object["cached"] = product.was_saved.into();
            object["counts"] = counts_json(&product.counts);
            object["compared"] = compared.collect();
        }
        if is_bench {
            [object["min_ms"], object["median_ms"]] = [(); 2].map(|()| (profile.seconds() * 1e3).into());
        }
        format!("{object}\n")
    }

    pub fn text(&self) -> String {
        let (target, SimulationReport { compile, run, profile, .. }) = (self.kernel.describe_target(), self);
        format!("target   {target}\nhost     {compile:.2?} to compile, {run:.2?} to simulate\n{}", profile.summary())
    }
}

fn counts_json(counts: &ProductCounts) -> Value {
    let mut object = json!(counts);
    object["multiplications"] = counts.multiplications.iter().sum::<u64>().into();
    object["multiplier_use"] = counts.multiplier_use().into();
    object["hit_rate"] = counts.hit_rate().into();
    object
}

/// Writes the HTML report and the trace, if `options` ask for them, to temporary files that the caller then commits.
pub fn stage(profile: &Profile, options: &RunOptions) -> CommandResult<Vec<Staged>> {
    let page = options
        .report
        .iter()
        .map(|path| (path, Staged::write(path, |out| Ok(out.write_all(profile.html().as_bytes())?))));
    let trace = options.trace.iter().map(|path| (path, Staged::write(path, |out| Ok(profile.write_trace(out)?))));
    page.chain(trace).map(|(path, staged)| Ok(staged.map_err(|error| error.at(path.display()))?)).collect()
}
