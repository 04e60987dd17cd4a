//! Interprets a grid's region for one tile.
//!
//! A tile runs until it needs the other tiles (at a barrier or an exchange) or reaches a compute body, which the grid
//! runs in parallel with those of other tiles. It must be able to stop and resume there, so it keeps an explicit stack
//! of regions and does not recurse.
//!
//! `channel` has the transfers of a SparseCore, `compute` the calls of bodies, and `product` the use of a Flexagon.

mod channel;
pub mod compute;
mod product;

use std::collections::VecDeque;
use std::ops::Range;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    ForOp, IfOp, Op, OpView, Opcode, Region, TileAcrossOp, TileBeforeOp, TileCopyOp, TileExchangeOp, TileGranulesOp,
    TileGridOp, TilePickOp, TileTableOp, TileWindowOp, Value,
};
use sparsec_runtime::tensor::window::Bounds;
use sparsec_runtime::{Error, Result, Tensor};

use self::channel::Transfer;
use crate::profile::{Activity, Interval};
use crate::simulator::error::SimulationError;
use crate::simulator::layout::GridLayout;
use crate::simulator::memory::TileMemory;
use crate::simulator::replay::{TileAction, TileEvent};
use crate::simulator::value::{TileValue, View, ViewRoot, evaluate_value};
use crate::simulator::world::{Accessor, World};

/// Why a tile has stopped running.
#[derive(Clone, Copy, PartialEq)]
pub enum TileStop {
    /// At a `tile.compute` or a `tile.barrier`, or at the end of a `tile.exchange`.
    At(Op),
    Done,
}

/// A region that the tile is inside.
struct RegionFrame {
    /// The operation that the region belongs to.
    owner: Op,
    region: Region,
    /// The index of the region's next operation.
    next: usize,
    /// The values of the induction variable, or the grid's steps, for which the region has yet to run.
    trips: Range<i64>,
}

pub struct Tile<'g> {
    /// The tile's place among the tiles of the grid.
    pub index: usize,
    pub layout: &'g GridLayout<'g>,
    values: SecondaryMap<Value, TileValue>,
    frames: Vec<RegionFrame>,
    pub memory: TileMemory<'g>,
    /// For each flag, the transfers that signal it and have not been waited for, oldest first.
    flags: Vec<VecDeque<Transfer>>,
    /// The copies that the tile has asked for in the current exchange, as (operation, source, destination).
    pub copies: Vec<(Op, View, View)>,
    /// The tile's current cycle. On a machine with streams it leaves out waiting and serves only to show progress,
    /// until the replay of `events` sets the true value.
    pub clock: u64,
    /// What the tile has done, for the replay. Used only on a machine with streams.
    pub events: Vec<TileEvent>,
    /// How many transfers the tile has started.
    transfers: usize,
    /// How many barriers and exchanges the tile has passed.
    pub epoch: u32,
    pub intervals: Vec<Interval>,
}

impl<'g> Tile<'g> {
    /// A tile at the start of the grid, at cycle `clock`. `values` holds the values that the host has defined.
    pub fn new(
        index: usize,
        layout: &'g GridLayout<'g>,
        values: SecondaryMap<Value, TileValue>,
        memory: TileMemory<'g>,
        clock: u64,
    ) -> Tile<'g> {
        let mut tile = Tile {
            index,
            layout,
            values,
            frames: Vec::new(),
            memory,
            flags: (0..layout.flag_names.len()).map(|_| VecDeque::new()).collect(),
            copies: Vec::new(),
            clock,
            events: Vec::new(),
            transfers: 0,
            epoch: 0,
            intervals: Vec::new(),
        };
        tile.enter(layout.grid, layout.function[layout.grid].cast::<TileGridOp>().body, 0..layout.steps, Vec::new());
        tile
    }

    /// Blames this tile and `op` for an `error`.
    pub fn fault(&self, op: Op, error: Error) -> SimulationError {
        SimulationError::at(format_args!("tile {}", self.index), &self.layout.function[op], error)
    }

    /// Identifies the tile in an access to a store that it makes at this point.
    pub fn accessor(&self) -> Accessor {
        Accessor { tile: self.index, core: self.layout.core(self.index), epoch: self.epoch }
    }

    pub fn number(&self, value: Value) -> i64 {
        if let TileValue::Number(number) = self.values[value] {
            number
        } else {
            unreachable!("the value has a numeric type")
        }
    }

    pub fn numbers(&self, values: &[Value]) -> Vec<i64> {
        values.iter().map(|&value| self.number(value)).collect()
    }

    pub fn view(&self, value: Value) -> &View {
        if let TileValue::View(view) = &self.values[value] {
            view
        } else {
            unreachable!("the value is a placed tensor")
        }
    }

    pub fn buffer(&self, value: Value) -> usize {
        if let ViewRoot::Buffer(buffer) = self.view(value).root {
            buffer
        } else {
            unreachable!("the value is a buffer in the tile's memory")
        }
    }

    pub fn flag(&self, value: Value) -> usize {
        if let TileValue::Flag(flag) = self.values[value] {
            flag
        } else {
            unreachable!("the value has the type `flag`")
        }
    }

    /// The part of one of the tile's buffers that lies inside `bounds`, or all of it for `None`.
    pub fn contents(&self, buffer: usize, bounds: Option<&Bounds>) -> Result<Tensor<'static>> {
        let whole = self.memory.read(buffer)?;
        bounds.map_or_else(|| Ok(whole.clone()), |bounds| whole.window(&bounds.within(whole.shape()), whole.encoding()))
    }

    /// Advances the clock to `end`, and records the time as an interval of `activity`. Does nothing if `end` has
    /// passed.
    pub fn spend(&mut self, activity: Activity, op: Op, end: u64) {
        if end > self.clock {
            self.intervals.push(Interval { activity, label: self.layout.labels[op], start: self.clock, end });
            self.clock = end;
        }
    }

    /// Adds an event for the replay.
    pub fn record(&mut self, op: Op, action: TileAction) {
        self.events.push(TileEvent { label: self.layout.labels[op], action });
    }

    /// Keeps the tile's processor busy for this many `cycles`.
    pub fn work(&mut self, op: Op, cycles: u64) {
        if self.layout.machine.streams().is_some() {
            self.record(op, TileAction::Compute { cycles });
            self.clock += cycles;
        } else {
            self.spend(Activity::Compute, op, self.clock + cycles);
        }
    }

    /// Enters a region of `owner` for the first of `trips`, with the loop-carried values `carried`. If no trips are
    /// left, `carried` become the results of `owner` instead.
    fn enter(&mut self, owner: Op, region: Region, mut trips: Range<i64>, carried: Vec<TileValue>) {
        let (function, op) = (self.layout.function, &self.layout.function[owner]);
        if trips.is_empty() {
            return op.results.iter().zip(carried).for_each(|(&result, tile_value)| self.values[result] = tile_value);
        }
        let induction_values = match op.opcode {
            Opcode::TileGrid => self.layout.point(self.index, trips.start),
            Opcode::For => vec![trips.start],
            _ => Vec::new(),
        };
        let arguments = induction_values.into_iter().map(TileValue::Number).chain(carried);
        function[region].params.iter().zip(arguments).for_each(|(&param, tile_value)| self.values[param] = tile_value);
        trips.start = trips.start.saturating_add(op.dyn_cast::<ForOp>().map_or(1, |op| op.step));
        self.frames.push(RegionFrame { owner, region, next: 0, trips });
    }

    /// Runs the tile until it has to stop, and returns why.
    pub fn advance(&mut self, world: &mut World) -> std::result::Result<TileStop, SimulationError> {
        let function = self.layout.function;
        while let Some(frame) = self.frames.last_mut() {
            let (owner, next) = (frame.owner, function[frame.region].ops.get(frame.next).copied());
            frame.next += 1;
            world.count_operation().map_err(|error| self.fault(owner, error))?;
            match next {
                Some(op) if matches!(function[op].opcode, Opcode::TileCompute | Opcode::TileBarrier) => {
                    return Ok(TileStop::At(op));
                }
                Some(op) => self.execute(op, world).map_err(|error| self.fault(op, error))?,
                None => {
                    let RegionFrame { region, trips, .. } = self.frames.pop().expect("just seen");
                    let yields = function[region].yields.iter().map(|&value| self.values[value].clone()).collect();
                    self.enter(owner, region, trips, yields);
                    if function[owner].opcode == Opcode::TileExchange {
                        return Ok(TileStop::At(owner));
                    }
                }
            }
        }
        match self.flags.iter().flatten().next() {
            Some(transfer) => Err(self.fault(transfer.op, Error::data("the tile ends with no wait for this transfer"))),
            None => Ok(TileStop::Done),
        }
    }

    fn execute(&mut self, id: Op, world: &mut World) -> Result<()> {
        let op = &self.layout.function[id];
        match op.view() {
            OpView::For(ForOp { lower, upper, carried, body, .. }) => {
                let carried = carried.iter().map(|&value| self.values[value].clone()).collect();
                self.enter(id, body, self.number(lower)..self.number(upper), carried);
            }
            OpView::If(IfOp { condition, then, otherwise, .. }) => {
                self.enter(id, if self.number(condition) == 0 { otherwise } else { then }, 0..1, Vec::new())
            }
            OpView::TileExchange(TileExchangeOp { body }) => self.enter(id, body, 0..1, Vec::new()),
            OpView::TileCopy(TileCopyOp { source, destination, .. }) => {
                self.copies.push((id, self.view(source).clone(), self.view(destination).clone()))
            }
            OpView::TileStart(_) => self.start(id, world)?,
            OpView::TileGather(_) | OpView::TileScatter(_) => self.stream(id, world)?,
            OpView::TileSpgemm(_) => self.multiply(id, world)?,
            OpView::TileWait(_) => self.wait(id, world)?,
            _ => self.values[op.results[0]] = self.define(id, world)?,
        }
        Ok(())
    }

    /// Evaluates an operation that moves no data, and returns its result.
    fn define(&mut self, id: Op, world: &World) -> Result<TileValue> {
        let (layout, function) = (self.layout, self.layout.function);
        let (op, whole) = (&function[id], |root| TileValue::View(View { root, bounds: None }));
        Ok(match op.view() {
            OpView::TileFlag(_) => TileValue::Flag(layout.first_index[id]),
            OpView::TileAllocate(_) if layout.is_shared(id) => {
                whole(ViewRoot::Store(layout.first_index[id] + layout.core(self.index) * layout.copies(id)))
            }
            OpView::TileAllocate(_) => {
                let buffers = layout.first_index[id]..layout.first_index[id] + layout.copies(id);
                buffers.into_iter().try_for_each(|buffer| self.memory.reserve(buffer, layout.dense_bytes(id)))?;
                whole(ViewRoot::Buffer(layout.first_index[id]))
            }
            OpView::TilePick(TilePickOp { copies, index }) => {
                let count = function[copies].definition.map_or(1, |op| layout.copies(op));
                let copy = self.number(index).rem_euclid(count as i64) as usize;
                match self.values[copies] {
                    TileValue::Flag(first) => TileValue::Flag(first + copy),
                    TileValue::View(View { root: ViewRoot::Store(first), .. }) => whole(ViewRoot::Store(first + copy)),
                    _ => whole(ViewRoot::Buffer(self.buffer(copies) + copy)),
                }
            }
            OpView::TileTable(TileTableOp { index, values }) => {
                let at = self.number(index);
                match values.get(at as usize) {
                    Some(&value) => TileValue::Number(value),
                    None => {
                        return Err(Error::data(format!(
                            "out of range: there are {} values, and none has the number {at}",
                            values.len()
                        )));
                    }
                }
            }
            OpView::TileBefore(TileBeforeOp { matrix, row }) => {
                let ViewRoot::Store(store) = self.view(matrix).root else {
                    unreachable!("`tile.before` takes the result of a `tile.put`")
                };
                TileValue::Number(world.stores[store].entries_before(self.number(row)))
            }
            OpView::TileWindow(TileWindowOp { tensor, variables, origin, shape }) => {
                let (View { root, bounds }, numbers) = (self.view(tensor), self.numbers(variables));
                let parts = origin
                    .iter()
                    .zip(shape.iter())
                    .map(|(from, size)| (from.evaluate(&numbers), size.evaluate(&numbers)));
                let outer = bounds.clone().unwrap_or_else(|| Bounds::whole(&layout.shape(tensor)));
                TileValue::View(View { root: *root, bounds: Some(outer.sub_box(parts)) })
            }
            OpView::TileAcross(TileAcrossOp { buffer, grid_dimension: dimension }) => {
                if !layout.dimensions.get(dimension).is_some_and(|dimension| dimension.is_parallel) {
                    return Err(Error::data(format!("the grid has no parallel dimension with the number {dimension}")));
                }
                whole(ViewRoot::Across { buffer: self.buffer(buffer), dimension })
            }
            OpView::TileGranules(TileGranulesOp { buffer }) => {
                TileValue::Number(self.granules(self.memory.bytes(self.buffer(buffer)))? as i64)
            }
            _ => evaluate_value(op, &self.numbers(&op.operands))?,
        })
    }
}
