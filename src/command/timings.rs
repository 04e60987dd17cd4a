//! Formats the times that `run` and `bench` have measured, as text and as JSON.

use std::time::Duration;

use serde_json::json;
use sparsec_compiler::Kernel;
use sparsec_compiler::backend::Backend;

pub struct Timings {
    pub compile: Duration,
    /// The time of the work on `static` operands, or `None` if the kernel has none.
    pub prepare: Option<Duration>,
    pub first_call: Duration,
    /// On a GPU, the times to upload the arguments and to download the results. The times of calls do not include them.
    pub transfers: Option<[Duration; 2]>,
    pub bench: Option<BenchTimings>,
}

pub struct BenchTimings {
    /// The time of each call, in ascending order.
    pub calls: Vec<Duration>,
    /// The arithmetic operations of one call, and the bytes that it reads and writes. `None` for a kernel with
    /// sections.
    pub work: Option<[f64; 2]>,
}

impl BenchTimings {
    /// GFLOP/s and GB/s in the shortest call.
    fn rates(&self) -> Option<[f64; 2]> {
        Some(self.work?.map(|amount| amount / self.calls[0].as_nanos().max(1) as f64))
    }

    fn median(&self) -> Duration {
        self.calls[self.calls.len() / 2]
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Timings {
    pub fn json(&self, kernel: &Kernel) -> String {
        let mut object = json!({
            "target": kernel.backend().name(),
            "threads": kernel.machine().parallelism(),
            "vector_bits": 8 * kernel.machine().vectors().widest_bytes,
            "compile_ms": milliseconds(self.compile),
            "prepare_ms": milliseconds(self.prepare.unwrap_or_default()),
            "run_ms": milliseconds(self.first_call),
        });
        if let (Backend::Mlir, Some(object)) = (kernel.backend(), object.as_object_mut()) {
            object.remove("vector_bits");
        }
        if let Some((transfers, object)) = self.transfers.zip(object.as_object_mut()) {
            object.retain(|key, _| key != "threads" && key != "vector_bits");
            object.extend(
                ["upload_ms", "download_ms"]
                    .map(String::from)
                    .into_iter()
                    .zip(transfers.map(|time| milliseconds(time).into())),
            );
        }
        if let Some(bench) = &self.bench {
            object["calls"] = bench.calls.len().into();
            object["min_ms"] = milliseconds(bench.calls[0]).into();
            object["median_ms"] = milliseconds(bench.median()).into();
            if let Some((work, rates)) = bench.work.zip(bench.rates()) {
                [object["operations"], object["bytes"]] = work.map(Into::into);
                [object["gflops"], object["gb_per_s"]] = rates.map(Into::into);
            }
        }
        format!("{object}\n")
    }

    pub fn text(&self, kernel: &Kernel) -> String {
        let prepare = self.prepare.map_or(String::new(), |time| format!("prepare  {time:.2?}\n"));
        let calls = match &self.bench {
            Some(bench) => {
                let rate = bench
                    .rates()
                    .map(|[gflops, bandwidth]| format!("\nrate     {gflops:.2} GFLOP/s, {bandwidth:.2} GB/s"));
                let (rate, count) = (rate.unwrap_or_default(), bench.calls.len());
                format!("call     {:.2?} at best, {:.2?} median, of {count}{rate}", bench.calls[0], bench.median())
            }
            None => format!("run      {:.2?}", self.first_call),
        };
        let copies = self
            .transfers
            .map_or(String::new(), |[up, down]| format!("copies   {up:.2?} to the GPU, {down:.2?} back\n"));
        format!("target   {}\ncompile  {:.2?}\n{prepare}{copies}{calls}\n", kernel.describe_target(), self.compile)
    }
}
