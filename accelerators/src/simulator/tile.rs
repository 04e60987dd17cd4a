//! One tile on its way through a grid's region. It stops wherever it needs the other tiles, or a body to be run.

use std::collections::VecDeque;
use std::ops::Range;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{
    CompareOp, ConstOp, ForOp, IfOp, Op, OpData, OpView, Opcode, Region, TileAcrossOp, TileBeforeOp, TileCopyOp,
    TileExchangeOp, TileGranulesOp, TileGridOp, TilePickOp, TileTableOp, TileWindowOp, Value,
};
use sparsec_runtime::Tensor;
use sparsec_runtime::tensor::window::Bounds;

use super::channel::Transfer;
use super::grid::World;
use super::layout::Layout;
use super::memory::Memory;
use super::replay::{Action, Event};
use super::{Fault, Trouble, trouble};
use crate::profile::{Activity, Interval};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    Store(usize),
    Buffer(usize),
    /// A buffer of each tile along the grid's dimension with this number.
    Across {
        buffer: usize,
        dimension: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub root: Root,
    /// `None` is all that it holds.
    pub bounds: Option<Bounds>,
}

#[derive(Clone, Default)]
pub enum Datum {
    #[default]
    Unset,
    Number(i64),
    View(View),
    Flag(usize),
}

/// Why a tile has stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// At a `tile.compute` or a `tile.barrier`, or at the end of a `tile.exchange`.
    At(Op),
    Done,
}

struct Frame {
    owner: Op,
    region: Region,
    next: usize,
    /// The trips of a loop, or the steps of the grid, that are yet to start.
    trips: Range<i64>,
}

pub struct Tile<'g> {
    pub number: usize,
    pub layout: &'g Layout<'g>,
    values: SecondaryMap<Value, Datum>,
    frames: Vec<Frame>,
    pub memory: Memory<'g>,
    /// For each flag, the transfers that have not been waited for.
    pub flags: Vec<VecDeque<Transfer>>,
    /// The copies of the exchange that it is in.
    pub copies: Vec<(Op, View, View)>,
    /// With streams it leaves out waiting, and only shows progress. The replay of `events` gives the true one.
    pub clock: u64,
    pub events: Vec<Event>,
    /// How many transfers it has started.
    pub transfers: usize,
    /// How many barriers and exchanges it has passed.
    pub epoch: u32,
    pub intervals: Vec<Interval>,
}

/// An operation of `arith` on indices or `bool`s. `None` is a division by a number that is not positive.
pub fn evaluate(op: &OpData, operands: &[i64]) -> Option<i64> {
    Some(match (op.opcode, operands) {
        (Opcode::Const, _) => op.cast::<ConstOp>().value.as_integer()?,
        (Opcode::Add, &[x, y]) => x.wrapping_add(y),
        (Opcode::Sub, &[x, y]) => x.wrapping_sub(y),
        (Opcode::Mul, &[x, y]) => x.wrapping_mul(y),
        (Opcode::Div, &[x, y]) if y > 0 => (x as u64 / y as u64) as i64,
        (Opcode::Min, &[x, y]) => x.min(y),
        (Opcode::Max, &[x, y]) => x.max(y),
        (Opcode::And, &[x, y]) => x & y,
        (Opcode::Or, &[x, y]) => x | y,
        (Opcode::Not, &[x]) => 1 - x,
        (Opcode::Compare, &[x, y]) => op.cast::<CompareOp>().predicate.holds(x, y).into(),
        (Opcode::Select, &[holds, x, y]) => [y, x][usize::from(holds != 0)],
        _ => return None,
    })
}

pub fn calculate(op: &OpData, operands: &[i64]) -> Trouble<Datum> {
    evaluate(op, operands).map_or_else(|| trouble("the divisor is not positive"), |number| Ok(Datum::Number(number)))
}

impl<'g> Tile<'g> {
    /// `values` holds what the host has defined.
    pub fn new(
        number: usize,
        layout: &'g Layout<'g>,
        values: SecondaryMap<Value, Datum>,
        memory: Memory<'g>,
        clock: u64,
    ) -> Tile<'g> {
        let mut tile = Tile {
            number,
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

    pub fn fault(&self, op: Op, error: sparsec_runtime::Error) -> Fault {
        Fault::at(format_args!("tile {}", self.number), &self.layout.function[op], error)
    }

    pub fn number(&self, value: Value) -> i64 {
        if let Datum::Number(number) = self.values[value] {
            number
        } else {
            unreachable!("the value has a numeric type")
        }
    }

    pub fn numbers(&self, values: &[Value]) -> Vec<i64> {
        values.iter().map(|&value| self.number(value)).collect()
    }

    pub fn view(&self, value: Value) -> &View {
        if let Datum::View(view) = &self.values[value] { view } else { unreachable!("the value is a placed tensor") }
    }

    pub fn buffer(&self, value: Value) -> usize {
        if let Root::Buffer(buffer) = self.view(value).root {
            buffer
        } else {
            unreachable!("the value is a buffer in the tile's memory")
        }
    }

    pub fn flag(&self, value: Value) -> usize {
        if let Datum::Flag(flag) = self.values[value] { flag } else { unreachable!("the value has the type `flag`") }
    }

    /// What one of its own buffers holds inside `bounds`.
    pub fn contents(&self, buffer: usize, bounds: Option<&Bounds>) -> Trouble<Tensor<'static>> {
        let whole = self.memory.read(buffer)?;
        bounds.map_or_else(|| Ok(whole.clone()), |bounds| whole.window(&bounds.within(whole.shape()), whole.encoding()))
    }

    /// Moves the clock on to `end`, if that is later.
    pub fn spend(&mut self, activity: Activity, op: Op, end: u64) {
        if end > self.clock {
            self.intervals.push(Interval { activity, label: self.layout.labels[op], start: self.clock, end });
            self.clock = end;
        }
    }

    pub fn record(&mut self, op: Op, action: Action) {
        self.events.push(Event { label: self.layout.labels[op], action });
    }

    /// Keeps its processor busy for this many `cycles`.
    pub fn work(&mut self, op: Op, cycles: u64) {
        if self.layout.machine.streams().is_some() {
            self.record(op, Action::Compute { cycles });
            self.clock += cycles;
        } else {
            self.spend(Activity::Compute, op, self.clock + cycles);
        }
    }

    /// Starts the first of these `trips` through a region of `owner`. With none left, `carried` become its results.
    fn enter(&mut self, owner: Op, region: Region, mut trips: Range<i64>, carried: Vec<Datum>) {
        let (function, op) = (self.layout.function, &self.layout.function[owner]);
        if trips.is_empty() {
            return op.results.iter().zip(carried).for_each(|(&result, datum)| self.values[result] = datum);
        }
        let own = match op.opcode {
            Opcode::TileGrid => self.layout.point(self.number, trips.start),
            Opcode::For => vec![trips.start],
            _ => Vec::new(),
        };
        let arguments = own.into_iter().map(Datum::Number).chain(carried);
        function[region].params.iter().zip(arguments).for_each(|(&param, datum)| self.values[param] = datum);
        trips.start = trips.start.saturating_add(op.dyn_cast::<ForOp>().map_or(1, |op| op.step));
        self.frames.push(Frame { owner, region, next: 0, trips });
    }

    pub fn advance(&mut self, world: &mut World) -> Result<Stop, Fault> {
        let function = self.layout.function;
        while let Some(frame) = self.frames.last_mut() {
            let (owner, next) = (frame.owner, function[frame.region].ops.get(frame.next).copied());
            frame.next += 1;
            world.count_operation().map_err(|error| self.fault(owner, error))?;
            match next {
                Some(op) if matches!(function[op].opcode, Opcode::TileCompute | Opcode::TileBarrier) => {
                    return Ok(Stop::At(op));
                }
                Some(op) => self.execute(op, world).map_err(|error| self.fault(op, error))?,
                None => {
                    let Frame { region, trips, .. } = self.frames.pop().expect("just seen");
                    let yields = function[region].yields.iter().map(|&value| self.values[value].clone()).collect();
                    self.enter(owner, region, trips, yields);
                    if function[owner].opcode == Opcode::TileExchange {
                        return Ok(Stop::At(owner));
                    }
                }
            }
        }
        match self.flags.iter().flatten().next() {
            Some(transfer) => {
                trouble("the tile ends with no wait for this transfer").map_err(|error| self.fault(transfer.op, error))
            }
            None => Ok(Stop::Done),
        }
    }

    fn execute(&mut self, id: Op, world: &mut World) -> Trouble {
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

    /// The result of an operation that moves no bytes.
    fn define(&mut self, id: Op, world: &World) -> Trouble<Datum> {
        let (layout, function) = (self.layout, self.layout.function);
        let (op, whole) = (&function[id], |root| Datum::View(View { root, bounds: None }));
        Ok(match op.view() {
            OpView::TileFlag(_) => Datum::Flag(layout.firsts[id]),
            OpView::TileAllocate(_) if layout.is_shared(id) => {
                whole(Root::Store(layout.firsts[id] + layout.core(self.number) * layout.copies(id)))
            }
            OpView::TileAllocate(_) => {
                let buffers = layout.firsts[id]..layout.firsts[id] + layout.copies(id);
                buffers.into_iter().try_for_each(|buffer| self.memory.reserve(buffer, layout.dense_bytes(id)))?;
                whole(Root::Buffer(layout.firsts[id]))
            }
            OpView::TilePick(TilePickOp { copies, index }) => {
                let count = function[copies].definition.map_or(1, |op| layout.copies(op));
                let copy = self.number(index).rem_euclid(count as i64) as usize;
                match self.values[copies] {
                    Datum::Flag(first) => Datum::Flag(first + copy),
                    Datum::View(View { root: Root::Store(first), .. }) => whole(Root::Store(first + copy)),
                    _ => whole(Root::Buffer(self.buffer(copies) + copy)),
                }
            }
            OpView::TileTable(TileTableOp { index, values }) => {
                let at = self.number(index);
                match values.get(at as usize) {
                    Some(&value) => Datum::Number(value),
                    None => {
                        return trouble(format!(
                            "out of range: there are {} values, and none has the number {at}",
                            values.len()
                        ));
                    }
                }
            }
            OpView::TileBefore(TileBeforeOp { matrix, row }) => {
                let Root::Store(store) = self.view(matrix).root else {
                    unreachable!("`tile.before` takes the result of a `tile.put`")
                };
                Datum::Number(world.stores[store].entries_before(self.number(row)))
            }
            OpView::TileWindow(TileWindowOp { tensor, variables, origin, shape }) => {
                let (View { root, bounds }, numbers) = (self.view(tensor), self.numbers(variables));
                let parts = origin
                    .iter()
                    .zip(shape.iter())
                    .map(|(from, size)| (from.evaluate(&numbers), size.evaluate(&numbers)));
                let outer = bounds.clone().unwrap_or_else(|| Bounds::whole(&layout.shape(tensor)));
                Datum::View(View { root: *root, bounds: Some(outer.narrowed(parts)) })
            }
            OpView::TileAcross(TileAcrossOp { buffer, grid_dimension: dimension }) => {
                if !layout.dimensions.get(dimension).is_some_and(|own| own.is_parallel) {
                    return trouble(format!("the grid has no parallel dimension with the number {dimension}"));
                }
                whole(Root::Across { buffer: self.buffer(buffer), dimension })
            }
            OpView::TileGranules(TileGranulesOp { buffer }) => {
                Datum::Number(self.granules(self.memory.bytes(self.buffer(buffer)))? as i64)
            }
            _ => calculate(op, &self.numbers(&op.operands))?,
        })
    }
}
