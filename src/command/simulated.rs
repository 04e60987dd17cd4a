//! What a simulator has counted: as text, as JSON, and in the files that were asked for.

use std::io::Write;
use std::time::Duration;

use serde_json::{Value, json};
use sparsec_accelerators::profile::{Counts, Profile};
use sparsec_accelerators::{Simulation, simulated_machine};
use sparsec_compiler::Kernel;
use sparsec_runtime::io::files::Staged;

use super::cli::RunOptions;
use super::failure::Outcome;
use super::timings::milliseconds;

pub struct Simulated<'a> {
    kernel: &'a Kernel,
    profile: &'a Profile,
    /// The host's time.
    compile: Duration,
    run: Duration,
}

impl<'a> Simulated<'a> {
    /// The source took this long `checking`, and then `elapsed` passed until the simulation ended.
    pub fn new(kernel: &'a Kernel, simulation: &'a Simulation, checking: Duration, elapsed: Duration) -> Simulated<'a> {
        let Simulation { profile, compiling, .. } = simulation;
        Simulated { kernel, profile, compile: checking + *compiling, run: elapsed.saturating_sub(*compiling) }
    }

    /// Every call takes the same simulated time, which is what `bench` reports.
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
            let compared =
                product.compared.iter().map(|(own, counts)| (own.name(), json!(counts.as_ref().ok().map(counts_json))));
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
        let (target, Simulated { compile, run, profile, .. }) = (self.kernel.describe_target(), self);
        format!("target   {target}\nhost     {compile:.2?} to compile, {run:.2?} to simulate\n{}", profile.summary())
    }
}

fn counts_json(counts: &Counts) -> Value {
    let mut object = json!(counts);
    object["multiplications"] = counts.multiplications.iter().sum::<u64>().into();
    object["multiplier_use"] = counts.multiplier_use().into();
    object["hit_rate"] = counts.hit_rate().into();
    object
}

/// The page and the trace, where they are wanted, ready to take their places.
pub fn stage(profile: &Profile, options: &RunOptions) -> Outcome<Vec<Staged>> {
    let page = options
        .report
        .iter()
        .map(|path| (path, Staged::write(path, |out| Ok(out.write_all(profile.html().as_bytes())?))));
    let trace = options.trace.iter().map(|path| (path, Staged::write(path, |out| Ok(profile.write_trace(out)?))));
    page.chain(trace).map(|(path, staged)| Ok(staged.map_err(|error| error.at(path.display()))?)).collect()
}
