//! Carries out a `tile.exchange`, which is how an IPU's tiles move data. All tiles synchronise, then all their copies
//! happen at once, and the busiest sender or receiver sets the time. So every source is read before any destination is
//! written.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Encoding, Op, TileCopyOp};
use sparsec_runtime::tensor::window::Bounds;
use sparsec_runtime::{BufferMut, Error, Result, Tensor};

use crate::profile::Activity;
use crate::simulator::error::SimulationError;
use crate::simulator::tile::Tile;
use crate::simulator::value::{View, ViewRoot};
use crate::simulator::world::World;

/// The bytes that one tile moves in an exchange.
#[derive(Clone, Copy, Default)]
struct ExchangeTraffic {
    sent: u64,
    received: u64,
    /// The bytes that the tile receives together with its neighbour, which is quicker. They are not counted in
    /// `received`.
    paired: u64,
    /// The extra cycles that the tile spends changing the layout of what it copies.
    rearranging: f64,
}

/// What is gathered while the sources of an exchange's copies are read.
struct ExchangeState<'a, 'g> {
    tiles: &'a [Tile<'g>],
    traffic: Vec<ExchangeTraffic>,
    /// The bytes read from and written to stores. A store is spread over all tiles, so each tile bears an equal share
    /// of these.
    spread: ExchangeTraffic,
    /// The parts of stores (tensors outside the tiles' buffers) that this exchange has read. Each is sent only once,
    /// however many tiles receive it.
    windows: FxHashMap<(View, &'g Encoding), Tensor<'static>>,
    /// The buffers that are sources of copies, as (tile, buffer).
    read: FxHashSet<(usize, usize)>,
}

/// Performs the copies that `tiles` have collected for the exchange `op`, and advances their clocks to its end.
pub fn run(op: Op, tiles: &mut [Tile], world: &mut World) -> std::result::Result<(), SimulationError> {
    let (machine, first_access) = (tiles[0].layout.machine, world.accesses.len());
    let Some(exchange) = machine.exchange() else {
        return Err(tiles[0].fault(op, Error::unsupported("this machine has no exchange")));
    };
    let traffic = vec![ExchangeTraffic::default(); tiles.len()];
    let mut state = ExchangeState {
        tiles,
        traffic,
        spread: ExchangeTraffic::default(),
        windows: FxHashMap::default(),
        read: FxHashSet::default(),
    };
    let mut arrivals = Vec::new();
    for tile in tiles.iter() {
        for (copy, from, to) in &tile.copies {
            let arrival = state.fetch(tile, *copy, from, to, world).map_err(|error| tile.fault(*copy, error))?;
            let are_buckets = matches!(from.root, ViewRoot::Store(store) if world.stores[store].bucket_bytes.is_some());
            arrivals.push((tile.index, *copy, to.clone(), arrival, are_buckets));
        }
    }
    let ExchangeState { traffic, spread, read, .. } = state;
    let mut written = FxHashSet::default();
    for (tile_index, copy, to, (contents, bytes), are_buckets) in arrivals {
        let tile = &mut tiles[tile_index];
        world.moved_bytes += bytes;
        match to.root {
            ViewRoot::Store(store) => world.write(tile.accessor(), store, &to, &contents),
            ViewRoot::Buffer(buffer)
                if !read.contains(&(tile_index, buffer)) && written.insert((tile_index, buffer)) =>
            {
                tile.memory.write(buffer, contents, bytes)
            }
            _ => Err(Error::data(
                "a race: another copy of the same exchange reads or writes the buffer that this one fills",
            )),
        }
        .map_err(|error| tile.fault(copy, error))?;
        if let (ViewRoot::Buffer(buffer), true) = (to.root, are_buckets) {
            tile.memory.note_buckets(buffer);
        }
    }
    world.accesses[first_access..].iter_mut().for_each(|access| access.end_epoch = Some(access.start_epoch));

    let share = |bytes: u64| bytes as f64 / machine.tiles as f64;
    let cycles = |tile_traffic: &ExchangeTraffic| {
        let sending = exchange.cycles(tile_traffic.sent as f64 + share(spread.sent), 0.0);
        let receiving =
            exchange.cycles(tile_traffic.received as f64 + share(spread.received), tile_traffic.paired as f64);
        (sending.max(receiving) + tile_traffic.rearranging).ceil() as u64
    };
    let start = tiles.iter().map(|tile| tile.clock).max().unwrap_or(0) + exchange.sync_cycles;
    let end = start + traffic.iter().map(cycles).max().unwrap_or(0);
    for (tile, tile_traffic) in tiles.iter_mut().zip(&traffic) {
        tile.spend(Activity::Sync, op, start);
        tile.spend(Activity::Exchange, op, start + cycles(tile_traffic));
        tile.spend(Activity::Sync, op, end);
        tile.epoch += 1;
        tile.copies.clear();
    }
    Ok(())
}

impl<'g> ExchangeState<'_, 'g> {
    /// Reads the source of one of `tile`'s copies, and counts the traffic. Returns the contents, and their size in
    /// bytes as transferred.
    fn fetch(
        &mut self,
        tile: &Tile<'g>,
        op: Op,
        from: &View,
        to: &View,
        world: &mut World,
    ) -> Result<(Tensor<'static>, u64)> {
        let function = tile.layout.function;
        let TileCopyOp { destination, piece_length, .. } = function[op].cast();
        let encoding = &function.ty(destination).expect_placed().encoding;
        let (contents, bytes) = match from.root {
            ViewRoot::Store(store) => {
                let (window, is_new) = match self.windows.entry((from.clone(), encoding)) {
                    Entry::Occupied(window) => (window.get().clone(), false),
                    Entry::Vacant(vacant) => {
                        (vacant.insert(world.read(tile.accessor(), store, from, encoding)?).clone(), true)
                    }
                };
                let bytes = world.stores[store]
                    .bucket_bytes
                    .map_or(window.bytes() as u64, |bucket_bytes| bucket_bytes * window.shape()[0] as u64);
                self.spread.sent += if is_new { bytes } else { 0 };
                let is_paired = self
                    .tiles
                    .get(tile.index ^ 1)
                    .is_some_and(|other| other.copies.iter().any(|(_, source, _)| source == from));
                let tile_traffic = &mut self.traffic[tile.index];
                *(if is_paired { &mut tile_traffic.paired } else { &mut tile_traffic.received }) += bytes;
                (window, bytes)
            }
            ViewRoot::Buffer(buffer) => {
                self.read.insert((tile.index, buffer));
                let contents = tile.contents(buffer, from.bounds.as_ref())?.with_widths(encoding)?;
                let bytes = contents.bytes() as u64;
                self.traffic[tile.index].sent += bytes;
                (contents, bytes)
            }
            ViewRoot::Across { buffer, dimension } => {
                let stack = self.stack(tile, buffer, dimension, from.bounds.as_ref())?;
                let bytes = stack.bytes() as u64;
                (stack, bytes)
            }
        };
        self.spread.received += if matches!(to.root, ViewRoot::Store(_)) { bytes } else { 0 };
        if let Some((exchange, piece)) = tile.layout.machine.exchange().zip(piece_length) {
            self.traffic[tile.index].rearranging += exchange.rearranging(bytes as f64, piece as f64);
        }
        Ok((contents, bytes))
    }

    /// Reads a `tile.across` view: the same window of one buffer on each tile along a `dimension` of the grid, stacked
    /// along a new first dimension.
    fn stack(
        &mut self,
        tile: &Tile,
        buffer: usize,
        dimension: usize,
        bounds: Option<&Bounds>,
    ) -> Result<Tensor<'static>> {
        let (peers, within) =
            (tile.layout.tiles_along(tile.index, dimension), bounds.map(|bounds| Bounds(bounds.0[1..].into())));
        let chosen = bounds.map_or(0..peers.len(), |bounds| bounds.within(&[peers.len()]).0[0].clone());
        let (local_part, mut bytes) = (tile.contents(buffer, within.as_ref())?, Vec::new());
        for &peer in &peers[chosen.clone()] {
            let part = self.tiles[peer]
                .contents(buffer, within.as_ref())
                .map_err(|error| error.at(format_args!("on tile {peer}")))?;
            if part.shape() != local_part.shape() {
                return Err(Error::data(format!(
                    "tile {peer} has a part of shape {:?}, and this one {:?}",
                    part.shape(),
                    local_part.shape()
                )));
            }
            let moved = if peer == tile.index { 0 } else { part.bytes() as u64 };
            self.traffic[peer].sent += moved;
            self.traffic[tile.index].received += moved;
            self.read.insert((peer, buffer));
            bytes.extend(part.values().as_bytes());
        }
        Tensor::dense(
            &[&[chosen.len()], local_part.shape()].concat(),
            BufferMut::copy_of(&bytes)?.freeze_as(local_part.element()),
        )
    }
}
