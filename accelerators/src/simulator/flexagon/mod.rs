//! A Flexagon unit, cycle by cycle: every value carries the cycle at which it leaves each part.
//!
//! A controller, one for each dataflow (`inner`, `merging`), loads values from `memory` and hands them to the `engine`:
//! distribution trees, multipliers, a tree that merges or adds, and collection buses. The queues between those have no bound,
//! so a part can work through all its inputs before the next begins, and the cycles are still those of parts that run together.

mod dram;
mod engine;
pub mod estimate;
mod inner;
mod limits;
mod matrix;
mod memory;
mod merging;
mod pattern;
mod saved;

use serde::{Deserialize, Serialize};
use sparsec_dialects::{Dataflow, Scalar, TensorType};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Complex, Tensor};

use self::engine::Engine;
pub use self::engine::Phase;
pub use self::estimate::{Estimate, estimate};
pub use self::limits::check_sides;
use self::matrix::{Factor, Matrix};
pub(crate) use self::pattern::product_coordinates;
use self::saved::Entry;
use super::{MachineDescription, Trouble, trouble};
use crate::profile::Counts;

#[derive(Clone, Debug, Deserialize)]
pub struct Unit {
    pub multipliers: usize,
    /// How many distribution trees and collection buses there are, up to one for each multiplier.
    pub dn_bw: usize,
    pub rn_bw: usize,
    /// That of every access, or with a hierarchy that of a hit.
    mem_latency: u64,
    dataflow: String,
    /// Whether a product also runs in the other dataflows, for the report.
    pub compare: bool,
    #[serde(flatten)]
    hierarchy: Option<Hierarchy>,
}

#[derive(Clone, Debug, Deserialize)]
struct Hierarchy {
    fifo_bytes: u64,
    cache_kib: u64,
    line_bytes: u64,
    ways: u64,
    psum_kib: u64,
    dram_latency_ns: f64,
    dram_gb_per_s: f64,
}

impl Unit {
    /// `None` leaves the choice to the compiler.
    pub fn dataflow(&self) -> Option<Dataflow> {
        Dataflow::from_name(&self.dataflow)
    }

    pub(super) fn check(&self) -> Trouble {
        match &self.hierarchy {
            Some(sizes) if sizes.lines() == 0 => trouble("`cache_kib` must have room for a line of `line_bytes`"),
            _ => Ok(()),
        }
    }

    /// The distribution tree that feeds a multiplier.
    fn tree(&self, multiplier: usize) -> usize {
        multiplier * self.dn_bw.min(self.multipliers) / self.multipliers
    }
}

/// A finished product.
#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    starts: Vec<usize>,
    coordinates: Vec<u32>,
    /// The bytes of the values, in the type that they were computed in.
    values: Vec<u8>,
    pub counts: Counts,
    /// One after another from cycle 0, each with its end.
    pub phases: Vec<(Phase, u64)>,
}

/// Two factors as a `dataflow` takes them.
pub(super) struct Problem<'a> {
    pub factors: [&'a Tensor<'a>; 2],
    pub dataflow: Dataflow,
    pub element: Scalar,
    pub machine: &'a MachineDescription,
}

impl Problem<'_> {
    /// Runs it in any `dataflow`, unless that has been saved. Also says whether it had.
    pub fn run(&self, dataflow: Dataflow) -> Trouble<(Run, bool)> {
        sparsec_runtime::for_scalar!(self.element, [
            Bool: bool, U32: u32, U64: u64, I32: i32, I64: i64, F32: f32, F64: f64, C64: Complex<f32>, C128: Complex<f64>
        ], T => self.run_in::<T>(dataflow))
    }

    fn run_in<T: Factor>(&self, dataflow: Dataflow) -> Trouble<(Run, bool)> {
        // By rows, so that neither the key nor the limits depend on how the program placed them.
        let factor = |side: usize| {
            let given = Matrix::<T>::of(self.factors[side])?;
            if self.dataflow.by_columns()[side] { given.transposed() } else { Ok(given) }
        };
        let (left, right, unit) = (factor(0)?, factor(1)?, self.machine.unit().expect("the caller has looked"));
        let (subject, values) =
            (format!("{dataflow:?} {}", self.element), [&left, &right].map(|own| bytemuck::cast_slice(&own.values)));
        let entry = Entry::new(self.machine, &subject, [&left, &right], values);
        if let Some(run) = entry.as_ref().and_then(Entry::read) {
            return Ok((run, true));
        }
        if let Some((_, reason)) = limits::refusals(&left, &right, unit)?.into_iter().find(|own| own.0 == dataflow) {
            let advice = if dataflow == self.dataflow { "; `dataflow=auto` chooses one within its limit" } else { "" };
            return trouble(reason + advice);
        }
        let mut engine = Engine::new(unit, self.machine.clock_ghz, T::SCALAR.bytes() as u64);
        let Matrix { starts, coordinates, values, .. } = match dataflow {
            Dataflow::Inner => inner::run(&mut engine, &left, &right.transposed()?),
            Dataflow::Outer => merging::outer(&mut engine, &left.transposed()?, &right),
            Dataflow::Gustavson => merging::gustavson(&mut engine, &left, &right),
        }?;
        let (counts, phases) = engine.finish();
        let values = fallible::collect(bytemuck::cast_slice::<T, u8>(&values).iter().copied())?;
        let run = Run { starts, coordinates, values, counts, phases };
        entry.iter().for_each(|entry| entry.write(&run));
        Ok((run, false))
    }
}

impl Run {
    /// The product, which was computed in `element`, as a tensor of type `ty`.
    pub fn product(&self, element: Scalar, ty: &TensorType) -> Trouble<Tensor<'static>> {
        let values = sparsec_runtime::BufferMut::copy_of(&self.values)?.freeze_as(element).wrapped(ty.element)?;
        let (positions, coordinates) =
            (sparsec_runtime::Buffer::borrowed(&self.starts), sparsec_runtime::Buffer::borrowed(&self.coordinates));
        let levels = vec![
            Default::default(),
            sparsec_runtime::LevelArrays { positions: Some(positions), coordinates: Some(coordinates) },
        ];
        Tensor::from_parts(&ty.expect_fixed_shape(), &ty.encoding, levels, values)?.to_static()
    }
}
