//! Simulates a Flexagon, an accelerator for the product of two sparse matrices, cycle by cycle. It can run a product in
//! three *dataflows*, or loop orders, and the simulation shows which suits the data. `docs/flexagon.md` describes the
//! design.
//!
//! In every dataflow the multipliers hold a *batch* of values of the left, or *stationary*, factor, while values of the
//! right, or *streaming*, factor pass them. A dataflow's controller (`inner`, `merging`) loads values through `memory`
//! and hands them to the `engine`: distribution trees, multipliers, a tree that merges or adds, and collection buses.
//!
//! There is no loop over cycles. Instead each value carries the cycle at which it leaves each stage. The queues between
//! stages are unbounded, so one stage can process all its inputs before the next begins, and the cycles are still those
//! of stages that run concurrently.
//!
//! `estimate` predicts the cycles by formula, `limits` refuses products that are too large, and `saved` caches runs on
//! disk.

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
use sparsec_runtime::{Complex, Error, Result, Tensor};

use self::engine::Engine;
pub use self::engine::UnitPhase;
pub use self::estimate::{Estimate, estimate};
pub use self::limits::check_sides;
use self::matrix::{FiberMatrix, UnitElement};
pub(crate) use self::pattern::product_coordinates;
use self::saved::CacheEntry;
pub use super::machine::FlexagonUnit;
use super::machine::MachineDescription;
use crate::profile::ProductCounts;

/// The outcome of a simulation: the product by rows, and what it took. This is what the cache saves.
#[derive(Serialize, Deserialize)]
pub(super) struct ProductRun {
    starts: Vec<usize>,
    coordinates: Vec<u32>,
    /// The bytes of the values, in the type that they were computed in.
    values: Vec<u8>,
    pub counts: ProductCounts,
    /// The phases in order, each with the cycle at which it ends. The first starts at cycle 0.
    pub phases: Vec<(UnitPhase, u64)>,
    /// Whether the run was read from the cache, and not simulated.
    #[serde(skip)]
    pub was_saved: bool,
}

/// A product to simulate. The factors are in the formats that `dataflow` needs.
pub(super) struct ProductProblem<'a> {
    pub factors: [&'a Tensor<'a>; 2],
    pub dataflow: Dataflow,
    pub element: Scalar,
    pub machine: &'a MachineDescription,
}

impl ProductProblem<'_> {
    /// Simulates the product, or reads the run from the cache. `dataflow` may differ from the problem's, so that the
    /// report can compare them.
    pub fn run(&self, dataflow: Dataflow) -> Result<ProductRun> {
        sparsec_runtime::for_scalar!(self.element, [
            Bool: bool, U32: u32, U64: u64, I32: i32, I64: i64, F32: f32, F64: f64,
            C64: Complex<f32>, C128: Complex<f64>
        ], T => self.run_in::<T>(dataflow))
    }

    fn run_in<T: UnitElement>(&self, dataflow: Dataflow) -> Result<ProductRun> {
        // Both factors are stored by rows here, so that neither the cache key nor the limits depend on the formats that
        // the program chose.
        let factor = |side: usize| {
            let matrix = FiberMatrix::<T>::of(self.factors[side])?;
            if self.dataflow.by_columns()[side] { matrix.transposed() } else { Ok(matrix) }
        };
        let (left, right, unit) = (
            factor(0)?,
            factor(1)?,
            self.machine.unit().expect("the caller has checked that the machine is a Flexagon"),
        );
        let (subject, values) = (
            format!("{dataflow:?} {}", self.element),
            [&left, &right].map(|matrix| bytemuck::cast_slice(&matrix.values)),
        );
        let entry = CacheEntry::new(self.machine, &subject, [&left, &right], values);
        if let Some(run) = entry.as_ref().and_then(CacheEntry::read) {
            return Ok(ProductRun { was_saved: true, ..run });
        }
        if let Some((_, reason)) =
            limits::refusals(&left, &right, unit)?.into_iter().find(|&(refused, _)| refused == dataflow)
        {
            let advice = if dataflow == self.dataflow { "; `dataflow=auto` chooses one within its limit" } else { "" };
            return Err(Error::limit(reason + advice));
        }
        let mut engine = Engine::new(unit, self.machine.clock_ghz, T::SCALAR.bytes() as u64);
        let FiberMatrix { starts, coordinates, values, .. } = match dataflow {
            Dataflow::Inner => inner::run(&mut engine, &left, &right.transposed()?),
            Dataflow::Outer => merging::outer(&mut engine, &left.transposed()?, &right),
            Dataflow::Gustavson => merging::gustavson(&mut engine, &left, &right),
        }?;
        let (counts, phases) = engine.finish();
        let values = fallible::collect(bytemuck::cast_slice::<T, u8>(&values).iter().copied())?;
        let run = ProductRun { starts, coordinates, values, counts, phases, was_saved: false };
        entry.iter().for_each(|entry| entry.write(&run));
        Ok(run)
    }
}

impl ProductRun {
    /// Returns the product as a tensor of type `ty`. `element` is the type that it was computed in.
    pub fn product(&self, element: Scalar, ty: &TensorType) -> Result<Tensor<'static>> {
        let values = sparsec_runtime::BufferMut::copy_of(&self.values)?.freeze_as(element).cast_wrapping(ty.element)?;
        let (positions, coordinates) =
            (sparsec_runtime::Buffer::borrowed(&self.starts), sparsec_runtime::Buffer::borrowed(&self.coordinates));
        let levels = vec![
            Default::default(),
            sparsec_runtime::LevelArrays { positions: Some(positions), coordinates: Some(coordinates) },
        ];
        Tensor::from_parts(&ty.expect_fixed_shape(), &ty.encoding, levels, values)?.to_static()
    }
}
