//! `tile.spgemm`: from the stores to a Flexagon unit, and its product and its counts back.

use sparsec_dialects::{Dataflow, Op, TileSpgemmOp, Value};
use sparsec_runtime::Tensor;
use sparsec_runtime::memory::fallible;

use super::flexagon::{Phase, Problem};
use super::grid::World;
use super::tile::{Root, Tile};
use super::{Trouble, trouble};
use crate::profile::{Activity, Interval, ProductProfile};

impl Tile<'_> {
    pub fn multiply(&mut self, id: Op, world: &mut World) -> Trouble {
        let (function, machine) = (self.layout.function, self.layout.machine);
        let (op, Some(unit)) = (&function[id], machine.unit()) else {
            return trouble("this machine has no Flexagon unit");
        };
        let TileSpgemmOp { left, right, product, dataflow, element } = op.cast();
        if let Some(set) = unit.dataflow().filter(|&set| set != dataflow) {
            return trouble(format!(
                "the program is made for the {} dataflow, but `dataflow` is set to {}; compile the kernel again with that setting",
                dataflow.name(),
                set.name()
            ));
        }
        let end = |matrix: Value| {
            let (view, ty) = (self.view(matrix), function.ty(matrix).expect_placed());
            if let Root::Store(store) = view.root { (store, view, ty) } else { unreachable!("the matrices are in HBM") }
        };
        let [left, right] = [left, right].map(end).map(|(store, view, ty)| world.read(self, store, view, &ty.encoding));
        let factors = [&left?, &right?];
        let problem = Problem { factors, dataflow, element, machine };
        let ((run, was_saved), (store, view, ty)) = (problem.run(dataflow)?, end(product));
        let product = run.product(element, ty)?;
        world.write(self, store, view, &product)?;

        let outcome = |&other: &Dataflow| match other == dataflow {
            true => (other, Ok(run.counts.clone())),
            false => (other, problem.run(other).map(|own| own.0.counts).map_err(|error| error.message)),
        };
        let size =
            |tensor: &Tensor| (tensor.values().len() as u64, tensor.shape().iter().map(|&size| size as f64).product());
        world.moved_bytes += run.counts.values_moved() * element.bytes() as u64;
        world.product_bytes += run.counts.product_writes * element.bytes() as u64;
        world.products.push(ProductProfile {
            dataflow,
            was_saved,
            sizes: [factors[0], factors[1], &product].map(size),
            compared: Dataflow::ALL.iter().filter(|_| unit.compare).map(outcome).collect(),
            counts: run.counts.clone(),
        });
        fallible::reserve(&mut self.intervals, run.phases.len())?;
        let first = self.clock;
        for (phase, end) in run.phases {
            let (activity, label) = (
                if phase == Phase::Stall { Activity::Wait } else { Activity::Compute },
                self.layout.labels[id] + phase as u32,
            );
            self.intervals.push(Interval { activity, label, start: self.clock, end: first + end });
            self.clock = first + end;
        }
        Ok(())
    }
}
