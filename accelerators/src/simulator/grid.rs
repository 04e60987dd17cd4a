//! A grid: what all its tiles share, and the order in which they take turns on the host.

use std::sync::OnceLock;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{Encoding, Function, Op, Opcode, Value};
use sparsec_runtime::Tensor;
use sparsec_runtime::system::interrupt::Steps;
use sparsec_runtime::system::pool::run_tasks;
use sparsec_runtime::system::progress::ProgressJob;
use sparsec_runtime::tensor::window::Bounds;

use super::history::{History, Kind, Touch};
use super::layout::Layout;
use super::memory::Memory;
use super::replay::{self, Action};
use super::store::Store;
use super::tile::{Datum, Root, Stop, Tile, View};
use super::{Bodies, Fault, MachineDescription, Trouble, compute, exchange, trouble};
use crate::profile::{Activity, Footprint, GridProfile, ProductProfile, Profile};

/// The most operations that the tiles of a program may go through, outside their compute bodies.
pub const MAX_OPERATIONS: u64 = 1 << 27;

/// What every tile can reach.
#[derive(Default)]
pub struct World {
    pub stores: Vec<Store>,
    pub touches: Vec<Touch>,
    pub moved_bytes: u64,
    /// What channels have read from HBM and written to it.
    pub hbm_bytes: f64,
    /// What each product on a Flexagon took, and the bytes that they wrote.
    pub products: Vec<ProductProfile>,
    pub product_bytes: u64,
    operations: u64,
    steps: Steps,
}

impl World {
    pub fn count_operation(&mut self) -> Trouble {
        self.operations += 1;
        self.steps.check()?;
        if self.operations > MAX_OPERATIONS { trouble("the tiles pass the limit of 2^27 operations") } else { Ok(()) }
    }

    /// Begins a touch of a store, and returns its number.
    pub fn touch(&mut self, tile: &Tile, kind: Kind) -> usize {
        self.touches.push(Touch {
            tile: tile.number,
            core: tile.layout.core(tile.number),
            kind,
            began: tile.epoch,
            ended: None,
        });
        self.touches.len() - 1
    }

    /// Those of a view of a store.
    pub fn bounds(&self, view: &View) -> Bounds {
        let Root::Store(store) = view.root else { unreachable!("the caller has looked") };
        view.bounds.clone().unwrap_or_else(|| Bounds::whole(&self.stores[store].shape))
    }

    pub fn read(&mut self, tile: &Tile, store: usize, view: &View, target: &Encoding) -> Trouble<Tensor<'static>> {
        let (bounds, _) = (self.bounds(view), self.touch(tile, Kind::Reads));
        self.stores[store].read(&bounds, target, &self.touches)
    }

    pub fn write(&mut self, tile: &Tile, store: usize, view: &View, contents: &Tensor<'static>) -> Trouble {
        let (bounds, _) = (self.bounds(view), self.touch(tile, Kind::Writes));
        self.stores[store].write(&bounds, contents, &self.touches)
    }
}

/// What a grid needs of the program that it is in.
pub struct Launch<'p> {
    pub function: &'p Function,
    pub machine: &'p MachineDescription,
    pub bodies: &'p dyn Bodies,
    pub threads: usize,
}

impl Launch<'_> {
    /// Runs a grid, on tiles whose memories hold what is `taken`, and adds it to the profile.
    pub fn run(
        &self,
        grid: Op,
        values: &SecondaryMap<Value, Datum>,
        taken: Footprint,
        world: &mut World,
        profile: &mut Profile,
    ) -> Result<(), Fault> {
        let kept = world.stores.len();
        let layout = Layout::new(self.function, grid, self.machine, world, profile)
            .map_err(|error| Fault::at("the host", &self.function[grid], error))?;
        for value in layout.written() {
            if let Datum::View(View { root: Root::Store(store), .. }) = values[value] {
                world.stores[store].history = Some(History::default());
            }
        }
        let start = profile.cycles;
        let memory = || Memory::new(&layout.buffers, self.machine.tile_memory(), taken);
        let mut tiles: Vec<Tile> =
            (0..layout.tiles()).map(|number| Tile::new(number, &layout, values.clone(), memory(), start)).collect();
        self.take_turns(&mut tiles, world)?;
        if let Some(streams) = self.machine.streams() {
            let events = Vec::from_iter(tiles.iter_mut().map(|tile| std::mem::take(&mut tile.events)));
            for (tile, timeline) in tiles.iter_mut().zip(replay::run(&events, start, self.machine, streams)) {
                (tile.clock, tile.intervals) = (timeline.clock, timeline.intervals);
            }
        }

        let end = tiles.iter().map(|tile| tile.clock).max().unwrap_or(start);
        profile.grids.push(GridProfile { title: layout.title(), start, end });
        profile.cycles = end;
        let peaks = tiles
            .into_iter()
            .map(|tile| (tile.memory.peak, tile.intervals))
            .chain(std::iter::repeat((taken, Vec::new())));
        for (own, (peak, intervals)) in profile.tiles.iter_mut().zip(peaks) {
            own.memory = std::cmp::max_by_key(own.memory, peak, Footprint::total);
            own.intervals.extend(intervals);
        }
        world.stores.truncate(kept);
        world.stores.iter_mut().for_each(|store| store.history = None);
        world.touches.clear();
        Ok(())
    }

    fn take_turns(&self, tiles: &mut [Tile], world: &mut World) -> Result<(), Fault> {
        let mut stops: Vec<Option<Stop>> = vec![None; tiles.len()];
        let is_at =
            |stop: Option<Stop>, opcode| matches!(stop, Some(Stop::At(op)) if self.function[op].opcode == opcode);
        let job = ProgressJob::start("counting cycles", None);
        loop {
            job.reach(tiles.first().map_or(0, |tile| tile.clock));
            for (tile, stop) in tiles.iter_mut().zip(&mut stops).filter(|(_, stop)| stop.is_none()) {
                *stop = Some(tile.advance(world)?);
            }
            let computing: Vec<usize> =
                (0..tiles.len()).filter(|&number| is_at(stops[number], Opcode::TileCompute)).collect();
            if !computing.is_empty() {
                self.compute(tiles, &computing, &mut stops)?;
                continue;
            }
            let Some(waiting) = stops.iter().position(|stop| *stop != Some(Stop::Done)) else { return Ok(()) };
            let Some(Stop::At(op)) = stops[waiting] else { unreachable!("every tile has stopped") };
            let (layout, is_exchange) = (tiles[0].layout, self.function[op].opcode == Opcode::TileExchange);
            let joins = |&other: &usize| is_exchange || layout.core(other) == layout.core(waiting);
            let group: Vec<usize> = (0..tiles.len()).filter(joins).collect();
            let is_there = |stop| if is_exchange { stop == stops[waiting] } else { is_at(stop, Opcode::TileBarrier) };
            if let Some(&absent) = group.iter().find(|&&other| !is_there(stops[other])) {
                let reason = if stops[absent] == Some(Stop::Done) { "has ended" } else { "waits somewhere else" };
                return trouble(format!("a deadlock: it waits for tile {absent}, which {reason}"))
                    .map_err(|error| tiles[waiting].fault(op, error));
            }
            match is_exchange {
                true => exchange::run(op, tiles, world)?,
                false => self.pass_barrier(op, &mut tiles[group[0]..][..group.len()]),
            }
            group.into_iter().for_each(|number| stops[number] = None);
        }
    }

    fn pass_barrier(&self, op: Op, tiles: &mut [Tile]) {
        let latency = self.machine.exchange().map_or(0, |exchange| exchange.sync_cycles);
        let end = tiles.iter().map(|tile| tile.clock).max().unwrap_or(0) + latency;
        for tile in tiles {
            match self.machine.streams() {
                Some(_) => tile.record(op, Action::Barrier),
                None => tile.spend(Activity::Sync, op, end),
            }
            tile.epoch += 1;
        }
    }

    /// Runs the bodies that these tiles have stopped at, on the host's threads.
    fn compute(&self, tiles: &mut [Tile], numbers: &[usize], stops: &mut [Option<Stop>]) -> Result<(), Fault> {
        let op_of =
            |stop: Option<Stop>| if let Some(Stop::At(op)) = stop { op } else { unreachable!("it is computing") };
        // In batches, so that a fault ends the run soon and old and new contents seldom exist together.
        for batch in numbers.chunks(32 * self.threads) {
            let outcomes: Vec<OnceLock<_>> = batch.iter().map(|_| OnceLock::new()).collect();
            let run = |task: usize| {
                _ = outcomes[task].set(compute::run(&tiles[batch[task]], op_of(stops[batch[task]]), self.bodies))
            };
            run_tasks(self.threads, batch.len(), &run);
            for (&number, outcome) in batch.iter().zip(outcomes.into_iter().filter_map(OnceLock::into_inner)) {
                let (tile, op) = (&mut tiles[number], op_of(stops[number].take()));
                outcome.and_then(|outcome| outcome.apply(tile, op)).map_err(|error| tile.fault(op, error))?;
            }
        }
        Ok(())
    }
}
