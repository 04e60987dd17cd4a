//! Runs one `tile.grid`, whose region every tile executes.
//!
//! The tiles take turns on one thread, each running until it stops. The compute bodies that they stop at are then run
//! in parallel, since those take nearly all the time. When only barriers and exchanges remain, one of those is carried
//! out. The order of turns is fixed, so results and cycles do not depend on the number of threads.

mod exchange;

use std::sync::OnceLock;

use cranelift_entity::SecondaryMap;
use sparsec_dialects::{Function, Op, Opcode, Value};
use sparsec_runtime::Error;
use sparsec_runtime::system::pool::run_tasks;
use sparsec_runtime::system::progress::ProgressJob;

use crate::profile::{Activity, GridProfile, Profile, TileFootprint};
use crate::simulator::body::BodyRunner;
use crate::simulator::error::SimulationError;
use crate::simulator::layout::GridLayout;
use crate::simulator::machine::MachineDescription;
use crate::simulator::memory::{AccessHistory, TileMemory};
use crate::simulator::replay::{self, TileAction};
use crate::simulator::tile::{Tile, TileStop, compute};
use crate::simulator::value::{TileValue, View, ViewRoot};
use crate::simulator::world::World;

/// The parts of a simulation that are the same for every grid of the program.
pub struct GridRunner<'p> {
    pub function: &'p Function,
    pub machine: &'p MachineDescription,
    pub bodies: &'p dyn BodyRunner,
    /// How many of the host's threads may run compute bodies.
    pub threads: usize,
}

impl GridRunner<'_> {
    /// Runs a grid and adds it to `profile`. `values` are the host's values, and `reserved` is what each tile's memory
    /// holds before the grid starts.
    pub fn run(
        &self,
        grid: Op,
        values: &SecondaryMap<Value, TileValue>,
        reserved: TileFootprint,
        world: &mut World,
        profile: &mut Profile,
    ) -> Result<(), SimulationError> {
        let host_stores = world.stores.len();
        let layout = GridLayout::new(self.function, grid, self.machine, world, profile)
            .map_err(|error| SimulationError::at("the host", &self.function[grid], error))?;
        for value in layout.written() {
            if let TileValue::View(View { root: ViewRoot::Store(store), .. }) = values[value] {
                world.stores[store].history = Some(AccessHistory::default());
            }
        }
        let start = profile.cycles;
        let memory = || TileMemory::new(&layout.buffers, self.machine.tile_memory(), reserved);
        let mut tiles: Vec<Tile> = (0..layout.tiles())
            .map(|tile_index| Tile::new(tile_index, &layout, values.clone(), memory(), start))
            .collect();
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
            .chain(std::iter::repeat((reserved, Vec::new())));
        for (tile_profile, (peak, intervals)) in profile.tiles.iter_mut().zip(peaks) {
            tile_profile.memory = std::cmp::max_by_key(tile_profile.memory, peak, TileFootprint::total);
            tile_profile.intervals.extend(intervals);
        }
        world.stores.truncate(host_stores);
        world.stores.iter_mut().for_each(|store| store.history = None);
        world.accesses.clear();
        Ok(())
    }

    /// Runs all tiles to their ends, or reports a deadlock.
    fn take_turns(&self, tiles: &mut [Tile], world: &mut World) -> Result<(), SimulationError> {
        let mut stops: Vec<Option<TileStop>> = vec![None; tiles.len()];
        let is_at = |stop: Option<TileStop>, opcode| match stop {
            Some(TileStop::At(op)) => self.function[op].opcode == opcode,
            _ => false,
        };
        let progress = ProgressJob::start("counting cycles", None);
        loop {
            progress.reach(tiles.first().map_or(0, |tile| tile.clock));
            for (tile, stop) in tiles.iter_mut().zip(&mut stops).filter(|(_, stop)| stop.is_none()) {
                *stop = Some(tile.advance(world)?);
            }
            let computing: Vec<usize> =
                (0..tiles.len()).filter(|&tile_index| is_at(stops[tile_index], Opcode::TileCompute)).collect();
            if !computing.is_empty() {
                self.run_bodies(tiles, &computing, &mut stops)?;
                continue;
            }
            let Some(waiting) = stops.iter().position(|stop| *stop != Some(TileStop::Done)) else { return Ok(()) };
            let Some(TileStop::At(op)) = stops[waiting] else { unreachable!("every tile has stopped") };
            let (layout, is_exchange) = (tiles[0].layout, self.function[op].opcode == Opcode::TileExchange);
            let joins = |&other: &usize| is_exchange || layout.core(other) == layout.core(waiting);
            let group: Vec<usize> = (0..tiles.len()).filter(joins).collect();
            let is_there = |stop| if is_exchange { stop == stops[waiting] } else { is_at(stop, Opcode::TileBarrier) };
            if let Some(&absent) = group.iter().find(|&&other| !is_there(stops[other])) {
                let reason = if stops[absent] == Some(TileStop::Done) { "has ended" } else { "waits somewhere else" };
                let error = Error::data(format!("a deadlock: it waits for tile {absent}, which {reason}"));
                return Err(tiles[waiting].fault(op, error));
            }
            match is_exchange {
                true => exchange::run(op, tiles, world)?,
                false => self.pass_barrier(op, &mut tiles[group[0]..][..group.len()]),
            }
            group.into_iter().for_each(|tile_index| stops[tile_index] = None);
        }
    }

    /// Takes the `tiles` of one core through a barrier that all of them have reached.
    fn pass_barrier(&self, op: Op, tiles: &mut [Tile]) {
        let latency = self.machine.exchange().map_or(0, |exchange| exchange.sync_cycles);
        let end = tiles.iter().map(|tile| tile.clock).max().unwrap_or(0) + latency;
        for tile in tiles {
            match self.machine.streams() {
                Some(_) => tile.record(op, TileAction::Barrier),
                None => tile.spend(Activity::Sync, op, end),
            }
            tile.epoch += 1;
        }
    }

    /// Runs the compute bodies that these tiles have stopped at, in parallel on the host's threads.
    fn run_bodies(
        &self,
        tiles: &mut [Tile],
        tile_indices: &[usize],
        stops: &mut [Option<TileStop>],
    ) -> Result<(), SimulationError> {
        let op_of = |stop: Option<TileStop>| {
            if let Some(TileStop::At(op)) = stop { op } else { unreachable!("it is computing") }
        };
        // The bodies run in batches, so that an error ends the run soon, and few buffers' old and new contents are in
        // memory at once.
        for batch in tile_indices.chunks(32 * self.threads) {
            let results: Vec<OnceLock<_>> = batch.iter().map(|_| OnceLock::new()).collect();
            let run = |task: usize| {
                _ = results[task].set(compute::run(&tiles[batch[task]], op_of(stops[batch[task]]), self.bodies))
            };
            run_tasks(self.threads, batch.len(), &run);
            for (&tile_index, result) in batch.iter().zip(results.into_iter().filter_map(OnceLock::into_inner)) {
                let (tile, op) = (&mut tiles[tile_index], op_of(stops[tile_index].take()));
                result.and_then(|result| result.apply(tile, op)).map_err(|error| tile.fault(op, error))?;
            }
        }
        Ok(())
    }
}
