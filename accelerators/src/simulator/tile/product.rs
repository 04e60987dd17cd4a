//! Executes `tile.spgemm`: reads the two factors from their stores, multiplies them on the simulated Flexagon, writes
//! the product, and adds the run's figures to the profile.

use sparsec_dialects::{Dataflow, Op, TileSpgemmOp, Value};
use sparsec_runtime::memory::fallible;
use sparsec_runtime::{Error, Result, Tensor};

use super::Tile;
use crate::profile::{Activity, Interval, ProductProfile};
use crate::simulator::flexagon::{ProductProblem, UnitPhase};
use crate::simulator::value::ViewRoot;
use crate::simulator::world::World;

impl Tile<'_> {
    pub fn multiply(&mut self, id: Op, world: &mut World) -> Result<()> {
        let (function, machine) = (self.layout.function, self.layout.machine);
        let (op, Some(unit)) = (&function[id], machine.unit()) else {
            return Err(Error::unsupported("this machine has no Flexagon unit"));
        };
        let TileSpgemmOp { left, right, product, dataflow, element } = op.cast();
        if let Some(configured) = unit.dataflow().filter(|&configured| configured != dataflow) {
            return Err(Error::data(format!(
                "the program is made for the {} dataflow, but `dataflow` is set to {}; \
                 compile the kernel again with that setting",
                dataflow.name(),
                configured.name()
            )));
        }
        let operand = |matrix: Value| {
            let (view, ty) = (self.view(matrix), function.ty(matrix).expect_placed());
            if let ViewRoot::Store(store) = view.root {
                (store, view, ty)
            } else {
                unreachable!("the matrices are in HBM")
            }
        };
        let [left, right] =
            [left, right].map(operand).map(|(store, view, ty)| world.read(self.accessor(), store, view, &ty.encoding));
        let factors = [&left?, &right?];
        let problem = ProductProblem { factors, dataflow, element, machine };
        let (run, (store, view, ty)) = (problem.run(dataflow)?, operand(product));
        let product = run.product(element, ty)?;
        world.write(self.accessor(), store, view, &product)?;

        let counts_in = |&other: &Dataflow| match other == dataflow {
            true => (other, Ok(run.counts.clone())),
            false => (other, problem.run(other).map(|other_run| other_run.counts).map_err(|error| error.message)),
        };
        let size =
            |tensor: &Tensor| (tensor.values().len() as u64, tensor.shape().iter().map(|&size| size as f64).product());
        world.moved_bytes += run.counts.values_moved() * element.bytes() as u64;
        world.product_bytes += run.counts.product_writes * element.bytes() as u64;
        world.products.push(ProductProfile {
            dataflow,
            was_saved: run.was_saved,
            sizes: [factors[0], factors[1], &product].map(size),
            compared: Dataflow::ALL.iter().filter(|_| unit.compare).map(counts_in).collect(),
            counts: run.counts.clone(),
        });
        fallible::reserve(&mut self.intervals, run.phases.len())?;
        let start = self.clock;
        for (phase, end) in run.phases {
            let (activity, label) = (
                if phase == UnitPhase::Stall { Activity::Wait } else { Activity::Compute },
                self.layout.labels[id] + phase as u32,
            );
            self.intervals.push(Interval { activity, label, start: self.clock, end: start + end });
            self.clock = start + end;
        }
        Ok(())
    }
}
