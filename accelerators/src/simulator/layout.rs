//! What all the tiles of a grid know before it runs: its shape, and the numbers and names of its buffers and flags.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::tile::{GridDimension, Space};
use sparsec_dialects::{
    Function, Op, OpView, Opcode, Region, TileAcrossOp, TileCopyOp, TileExchangeOp, TileGridOp, TilePickOp,
    TileScatterOp, TileSpgemmOp, TileStartOp, TileWindowOp, Value,
};

use super::flexagon::Phase;
use super::grid::{MAX_OPERATIONS, World};
use super::history::History;
use super::memory::BufferType;
use super::store::Store;
use super::{MachineDescription, Trouble, trouble};
use crate::profile::Profile;

pub struct Layout<'p> {
    pub function: &'p Function,
    pub machine: &'p MachineDescription,
    pub grid: Op,
    pub dimensions: Vec<GridDimension>,
    pub steps: i64,
    /// The number of the first buffer, flag or shared store that each operation makes.
    pub firsts: SecondaryMap<Op, usize>,
    pub buffers: Vec<BufferType>,
    pub flag_names: Vec<Arc<str>>,
    /// What the profile calls each operation, or the first phase of a product.
    pub labels: SecondaryMap<Op, u32>,
}

/// The tensor, buffer or flag that `value` is a part of.
fn origin(function: &Function, value: Value) -> Value {
    match function[value].definition.map(|op| function[op].view()) {
        Some(
            OpView::TileWindow(TileWindowOp { tensor: whole, .. })
            | OpView::TilePick(TilePickOp { copies: whole, .. })
            | OpView::TileAcross(TileAcrossOp { buffer: whole, .. }),
        ) => origin(function, whole),
        _ => value,
    }
}

pub fn name(function: &Function, value: Value) -> Arc<str> {
    function[origin(function, value)].name.clone().unwrap_or_else(|| function.ty(value).to_string().into())
}

fn all_ops(function: &Function, region: Region) -> Vec<Op> {
    let with_inner =
        |&op: &Op| [op].into_iter().chain(function[op].regions.iter().flat_map(|&inner| all_ops(function, inner)));
    function[region].ops.iter().flat_map(with_inner).collect()
}

fn label(function: &Function, op: Op) -> Option<String> {
    let (op, name) = (&function[op], |value| name(function, value));
    Some(match op.view() {
        OpView::TileCompute(compute) => format!("@{}", compute.callee),
        OpView::TileExchange(TileExchangeOp { body }) => {
            let copies =
                all_ops(function, body).into_iter().filter_map(|inner| function[inner].dyn_cast::<TileCopyOp>());
            format!("exchange {}", copies.map(|copy| name(copy.source)).collect::<Vec<_>>().join(", "))
        }
        OpView::TileStart(start) => format!("copy {} to {}", name(start.source), name(start.destination)),
        OpView::TileGather(gather) => format!("gather from {}", name(gather.table)),
        OpView::TileScatter(scatter) => format!("scatter to {}", name(scatter.table)),
        OpView::TileWait(wait) => format!("wait for {}", name(wait.flag)),
        OpView::TileBarrier(_) => "barrier".into(),
        _ => return None,
    })
}

impl<'p> Layout<'p> {
    fn count(dimensions: &[GridDimension], is_parallel: bool) -> u64 {
        dimensions
            .iter()
            .filter(|own| own.is_parallel == is_parallel)
            .fold(1, |count, own| count.saturating_mul(own.size))
    }

    pub fn tiles(&self) -> usize {
        Layout::count(&self.dimensions, true) as usize
    }

    /// Numbers the grid's buffers, flags and labels, and adds the stores that its cores share.
    pub fn new(
        function: &'p Function,
        grid: Op,
        machine: &'p MachineDescription,
        world: &mut World,
        profile: &mut Profile,
    ) -> Trouble<Layout<'p>> {
        let TileGridOp { dimensions, body } = function[grid].cast();
        let (tiles, steps) = (Layout::count(&dimensions, true), Layout::count(&dimensions, false));
        if tiles > machine.tiles || steps > MAX_OPERATIONS {
            return trouble(format!(
                "it needs {tiles} tiles for {steps} steps; the machine has {}, for up to 2^27",
                machine.tiles
            ));
        }
        let (firsts, labels, buffers, flag_names) = Default::default();
        let mut layout = Layout {
            function,
            machine,
            grid,
            dimensions: dimensions.to_vec(),
            steps: steps as i64,
            firsts,
            labels,
            buffers,
            flag_names,
        };
        let mut shared_bytes = 0u64;
        for id in all_ops(function, body) {
            if function[id].opcode == Opcode::TileSpgemm {
                layout.labels[id] = profile.labels.len() as u32;
                profile.labels.extend(Phase::NAMES.map(String::from));
            } else if let Some(label) = label(function, id) {
                let known = profile.labels.iter().position(|own| *own == label);
                layout.labels[id] = known.unwrap_or(profile.labels.len()) as u32;
                profile.labels.extend(known.is_none().then_some(label));
            }
            let (Opcode::TileFlag | Opcode::TileAllocate, &[made]) = (function[id].opcode, &function[id].results[..])
            else {
                continue;
            };
            let (name, copies) = (name(function, made), layout.copies(id));
            let Some((space, ty)) = function.ty(made).as_placed() else {
                layout.firsts[id] = layout.flag_names.len();
                layout.flag_names.extend(vec![name; copies]);
                continue;
            };
            if space == Space::Local {
                let shape = layout.shape(made);
                layout.firsts[id] = layout.buffers.len();
                layout.buffers.extend((0..copies).map(|_| BufferType {
                    name: name.clone(),
                    ty: ty.clone(),
                    shape: shape.clone(),
                }));
                continue;
            }
            shared_bytes = shared_bytes.saturating_add(layout.dense_bytes(id).saturating_mul(copies as u64));
            let size = machine.streams().map_or(0, |streams| streams.shared_kib << 10);
            if shared_bytes > size {
                return trouble(format!(
                    "memory overflow: with `{name}` a core shares {shared_bytes} bytes, but it has {size}"
                ));
            }
            layout.firsts[id] = world.stores.len();
            for _ in 0..copies * (layout.core(tiles as usize - 1) + 1) {
                let mut store = Store::blank(name.clone(), space, ty, false)?;
                store.history = Some(History::default());
                world.stores.push(store);
            }
        }
        Ok(layout)
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.function.ty(value).expect_placed().expect_fixed_shape()
    }

    pub fn copies(&self, op: Op) -> usize {
        self.function[op].kind.tile_copies() as usize
    }

    pub fn is_shared(&self, op: Op) -> bool {
        matches!(self.function.ty(self.function[op].results[0]).as_placed(), Some((Space::Shared, _)))
    }

    /// The size of each copy that a `tile.allocate` makes, or 0 if it is sparse.
    pub fn dense_bytes(&self, op: Op) -> u64 {
        let made = self.function[op].results[0];
        let ty = self.function.ty(made).expect_placed();
        let each = if ty.encoding.is_dense() { ty.element.bytes() as u64 } else { 0 };
        self.shape(made).into_iter().fold(each, |bytes, size| bytes.saturating_mul(size as u64))
    }

    pub fn core(&self, tile: usize) -> usize {
        tile / self.machine.tiles_per_core() as usize
    }

    /// The coordinates of a tile at a step. The last dimension of each kind changes fastest.
    pub fn point(&self, tile: usize, step: i64) -> Vec<i64> {
        let mut left = [step, tile as i64];
        let take = |own: &GridDimension| {
            let left = &mut left[usize::from(own.is_parallel)];
            std::mem::replace(left, *left / own.size as i64) % own.size as i64
        };
        let mut point: Vec<i64> = self.dimensions.iter().rev().map(take).collect();
        point.reverse();
        point
    }

    /// The tiles that differ from this one only along a parallel `dimension`.
    pub fn along(&self, tile: usize, dimension: usize) -> Vec<usize> {
        let stride = Layout::count(&self.dimensions[dimension + 1..], true) as usize;
        let first = tile - self.point(tile, 0)[dimension] as usize * stride;
        (0..self.dimensions[dimension].size as usize).map(|at| first + at * stride).collect()
    }

    /// The host's values that the grid writes to.
    pub fn written(&self) -> Vec<Value> {
        let (function, mut written) = (self.function, Vec::new());
        function.walk(function[self.grid].cast::<TileGridOp>().body, &mut |op| match op.view() {
            OpView::TileStart(TileStartOp { destination, .. })
            | OpView::TileCopy(TileCopyOp { destination, .. })
            | OpView::TileScatter(TileScatterOp { table: destination, .. })
            | OpView::TileSpgemm(TileSpgemmOp { product: destination, .. }) => {
                written.push(origin(function, destination))
            }
            _ => {}
        });
        written.retain(|&value| function.defined_by(value, Opcode::TileAllocate).is_none());
        written.dedup();
        written
    }

    pub fn title(&self) -> String {
        let names: Vec<_> = self.written().into_iter().map(|value| name(self.function, value)).collect();
        let sizes = self.dimensions.iter().filter(|own| own.is_parallel && own.size > 1);
        let sizes = sizes.map(|own| own.size.to_string()).collect::<Vec<_>>().join(" x ");
        let tiles = if sizes.is_empty() { "1 tile".into() } else { format!("{sizes} tiles") };
        format!("{}: {tiles}, {} step{}", names.join(", "), self.steps, if self.steps == 1 { "" } else { "s" })
    }
}
