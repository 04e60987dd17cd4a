//! What all tiles of a grid know before it runs: the grid's shape, and the indices and names of its buffers and flags.
//! It is worked out once, so that no tile has to.
//!
//! A grid has *parallel* dimensions, whose points are the tiles, and sequential ones, whose points are the *steps* that
//! each tile runs in turn.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::tile::{GridDimension, Space};
use sparsec_dialects::{
    Function, Op, OpView, Opcode, Region, TileAcrossOp, TileCopyOp, TileExchangeOp, TileGridOp, TilePickOp,
    TileScatterOp, TileSpgemmOp, TileStartOp, TileWindowOp, Value,
};
use sparsec_runtime::{Error, Result};

use super::flexagon::UnitPhase;
use super::machine::MachineDescription;
use super::memory::{AccessHistory, BufferType, Store};
use super::world::{MAX_OPERATIONS, World};
use crate::profile::Profile;

pub struct GridLayout<'p> {
    pub function: &'p Function,
    pub machine: &'p MachineDescription,
    pub grid: Op,
    pub dimensions: Vec<GridDimension>,
    pub steps: i64,
    /// For each operation that makes buffers, flags or shared stores, the index of the first. Its further copies follow
    /// that one.
    pub first_index: SecondaryMap<Op, usize>,
    pub buffers: Vec<BufferType>,
    pub flag_names: Vec<Arc<str>>,
    /// The index of each operation's label in the profile. A `tile.spgemm` has a label for each of its phases, and this
    /// is the first.
    pub labels: SecondaryMap<Op, u32>,
}

/// The whole tensor, buffer or flag that `value` is a window or a copy of.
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

/// What messages call `value`: the name of its [`origin`], or its type if that has no name.
pub fn name(function: &Function, value: Value) -> Arc<str> {
    function[origin(function, value)].name.clone().unwrap_or_else(|| function.ty(value).to_string().into())
}

/// The operations of `region` and of all regions nested in it, in order.
fn all_ops(function: &Function, region: Region) -> Vec<Op> {
    let with_inner =
        |&op: &Op| [op].into_iter().chain(function[op].regions.iter().flat_map(|&inner| all_ops(function, inner)));
    function[region].ops.iter().flat_map(with_inner).collect()
}

/// What the profile calls the time spent in `op`. `None` for an operation that takes no time.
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

impl<'p> GridLayout<'p> {
    /// The number of points in the parallel `dimensions`, or in the sequential ones.
    fn count(dimensions: &[GridDimension], is_parallel: bool) -> u64 {
        dimensions
            .iter()
            .filter(|dimension| dimension.is_parallel == is_parallel)
            .fold(1, |count, dimension| count.saturating_mul(dimension.size))
    }

    pub fn tiles(&self) -> usize {
        GridLayout::count(&self.dimensions, true) as usize
    }

    /// Numbers the grid's buffers and flags, adds its labels to `profile`, and adds to `world` the stores that each
    /// core's tiles share. Fails if the grid does not fit the machine.
    pub fn new(
        function: &'p Function,
        grid: Op,
        machine: &'p MachineDescription,
        world: &mut World,
        profile: &mut Profile,
    ) -> Result<GridLayout<'p>> {
        let TileGridOp { dimensions, body } = function[grid].cast();
        let (tiles, steps) = (GridLayout::count(&dimensions, true), GridLayout::count(&dimensions, false));
        if tiles > machine.tiles || steps > MAX_OPERATIONS {
            return Err(Error::limit(format!(
                "it needs {tiles} tiles for {steps} steps; the machine has {}, for up to 2^27",
                machine.tiles
            )));
        }
        let (first_index, labels, buffers, flag_names) = Default::default();
        let mut layout = GridLayout {
            function,
            machine,
            grid,
            dimensions: dimensions.to_vec(),
            steps: steps as i64,
            first_index,
            labels,
            buffers,
            flag_names,
        };
        let mut shared_bytes = 0u64;
        for id in all_ops(function, body) {
            if function[id].opcode == Opcode::TileSpgemm {
                layout.labels[id] = profile.labels.len() as u32;
                profile.labels.extend(UnitPhase::NAMES.map(String::from));
            } else if let Some(label) = label(function, id) {
                let known = profile.labels.iter().position(|other| *other == label);
                layout.labels[id] = known.unwrap_or(profile.labels.len()) as u32;
                profile.labels.extend(known.is_none().then_some(label));
            }
            let (Opcode::TileFlag | Opcode::TileAllocate, &[result]) = (function[id].opcode, &function[id].results[..])
            else {
                continue;
            };
            let (name, copies) = (name(function, result), layout.copies(id));
            let Some((space, ty)) = function.ty(result).as_placed() else {
                layout.first_index[id] = layout.flag_names.len();
                layout.flag_names.extend(vec![name; copies]);
                continue;
            };
            if space == Space::Local {
                let shape = layout.shape(result);
                layout.first_index[id] = layout.buffers.len();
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
                return Err(Error::limit(format!(
                    "memory overflow: with `{name}` a core shares {shared_bytes} bytes, but it has {size}"
                )));
            }
            layout.first_index[id] = world.stores.len();
            for _ in 0..copies * (layout.core(tiles as usize - 1) + 1) {
                let mut store = Store::blank(name.clone(), space, ty, false)?;
                store.history = Some(AccessHistory::default());
                world.stores.push(store);
            }
        }
        Ok(layout)
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.function.ty(value).expect_placed().expect_fixed_shape()
    }

    /// How many copies of a buffer or a flag `op` makes. Double buffering uses two.
    pub fn copies(&self, op: Op) -> usize {
        self.function[op].kind.tile_copies() as usize
    }

    /// Whether a `tile.allocate` is in the memory that a core's tiles share.
    pub fn is_shared(&self, op: Op) -> bool {
        matches!(self.function.ty(self.function[op].results[0]).as_placed(), Some((Space::Shared, _)))
    }

    /// The bytes of each copy that a `tile.allocate` makes. Returns 0 for a sparse buffer, whose size depends on its
    /// contents.
    pub fn dense_bytes(&self, op: Op) -> u64 {
        let result = self.function[op].results[0];
        let ty = self.function.ty(result).expect_placed();
        let element_bytes = if ty.encoding.is_dense() { ty.element.bytes() as u64 } else { 0 };
        self.shape(result).into_iter().fold(element_bytes, |bytes, size| bytes.saturating_mul(size as u64))
    }

    /// The core that a tile belongs to.
    pub fn core(&self, tile: usize) -> usize {
        tile / self.machine.tiles_per_core() as usize
    }

    /// The coordinates in the grid of a tile at a step. Among the parallel dimensions, and among the sequential ones,
    /// the last changes fastest.
    pub fn point(&self, tile: usize, step: i64) -> Vec<i64> {
        let mut remaining = [step, tile as i64];
        let take = |dimension: &GridDimension| {
            let remaining = &mut remaining[usize::from(dimension.is_parallel)];
            std::mem::replace(remaining, *remaining / dimension.size as i64) % dimension.size as i64
        };
        let mut point: Vec<i64> = self.dimensions.iter().rev().map(take).collect();
        point.reverse();
        point
    }

    /// The tiles whose coordinates differ from `tile`'s at most in a parallel `dimension`, including `tile` itself.
    pub fn tiles_along(&self, tile: usize, dimension: usize) -> Vec<usize> {
        let stride = GridLayout::count(&self.dimensions[dimension + 1..], true) as usize;
        let first = tile - self.point(tile, 0)[dimension] as usize * stride;
        (0..self.dimensions[dimension].size as usize).map(|coordinate| first + coordinate * stride).collect()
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

    /// What the profile calls the grid, such as `y: 32 x 46 tiles, 4 steps`.
    pub fn title(&self) -> String {
        let names: Vec<_> = self.written().into_iter().map(|value| name(self.function, value)).collect();
        let sizes = self.dimensions.iter().filter(|dimension| dimension.is_parallel && dimension.size > 1);
        let sizes = sizes.map(|dimension| dimension.size.to_string()).collect::<Vec<_>>().join(" x ");
        let tiles = if sizes.is_empty() { "1 tile".into() } else { format!("{sizes} tiles") };
        format!("{}: {tiles}, {} step{}", names.join(", "), self.steps, if self.steps == 1 { "" } else { "s" })
    }
}
