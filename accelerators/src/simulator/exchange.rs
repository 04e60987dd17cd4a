//! An exchange: the tiles sync, all their copies happen at once, and the busiest sender or receiver sets the time.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Encoding, Op, TileCopyOp};
use sparsec_runtime::tensor::window::Bounds;
use sparsec_runtime::{BufferMut, Tensor};

use super::grid::World;
use super::tile::{Root, Tile, View};
use super::{Fault, Trouble, trouble};
use crate::profile::Activity;

/// The bytes that one tile moves.
#[derive(Clone, Copy, Default)]
struct Traffic {
    sent: u64,
    received: u64,
    /// Received at the same time as by its neighbour.
    paired: u64,
    /// The cycles that it spends on rearranging.
    rearranging: f64,
}

struct Phase<'a, 'g> {
    tiles: &'a [Tile<'g>],
    traffic: Vec<Traffic>,
    /// What all the tiles together send and receive of the tensors that are spread over them.
    spread: Traffic,
    /// A window goes out once, however many tiles take it.
    windows: FxHashMap<(View, &'g Encoding), Tensor<'static>>,
    /// The buffers that are read, by tile.
    read: FxHashSet<(usize, usize)>,
}

pub fn run(op: Op, tiles: &mut [Tile], world: &mut World) -> Result<(), Fault> {
    let (machine, first) = (tiles[0].layout.machine, world.touches.len());
    let Some(exchange) = machine.exchange() else {
        return trouble("this machine has no exchange").map_err(|error| tiles[0].fault(op, error));
    };
    let traffic = vec![Traffic::default(); tiles.len()];
    let mut phase =
        Phase { tiles, traffic, spread: Traffic::default(), windows: FxHashMap::default(), read: FxHashSet::default() };
    let mut arrivals = Vec::new();
    for tile in tiles.iter() {
        for (copy, from, to) in &tile.copies {
            let arrival = phase.fetch(tile, *copy, from, to, world).map_err(|error| tile.fault(*copy, error))?;
            let are_buckets = matches!(from.root, Root::Store(store) if world.stores[store].bucket_bytes.is_some());
            arrivals.push((tile.number, *copy, to.clone(), arrival, are_buckets));
        }
    }
    let Phase { traffic, spread, read, .. } = phase;
    let mut written = FxHashSet::default();
    for (number, copy, to, (contents, bytes), are_buckets) in arrivals {
        let tile = &mut tiles[number];
        world.moved_bytes += bytes;
        match to.root {
            Root::Store(store) => world.write(tile, store, &to, &contents),
            Root::Buffer(buffer) if !read.contains(&(number, buffer)) && written.insert((number, buffer)) => {
                tile.memory.write(buffer, contents, bytes)
            }
            _ => trouble("a race: another copy of the same exchange reads or writes the buffer that this one fills"),
        }
        .map_err(|error| tile.fault(copy, error))?;
        if let (Root::Buffer(buffer), true) = (to.root, are_buckets) {
            tile.memory.note_buckets(buffer);
        }
    }
    world.touches[first..].iter_mut().for_each(|touch| touch.ended = Some(touch.began));

    let share = |bytes: u64| bytes as f64 / machine.tiles as f64;
    let cycles = |own: &Traffic| {
        let sending = exchange.cycles(own.sent as f64 + share(spread.sent), 0.0);
        let receiving = exchange.cycles(own.received as f64 + share(spread.received), own.paired as f64);
        (sending.max(receiving) + own.rearranging).ceil() as u64
    };
    let start = tiles.iter().map(|tile| tile.clock).max().unwrap_or(0) + exchange.sync_cycles;
    let end = start + traffic.iter().map(cycles).max().unwrap_or(0);
    for (tile, own) in tiles.iter_mut().zip(&traffic) {
        tile.spend(Activity::Sync, op, start);
        tile.spend(Activity::Exchange, op, start + cycles(own));
        tile.spend(Activity::Sync, op, end);
        tile.epoch += 1;
        tile.copies.clear();
    }
    Ok(())
}

impl<'g> Phase<'_, 'g> {
    /// What a copy of `tile` moves, and its size on the wire.
    fn fetch(
        &mut self,
        tile: &Tile<'g>,
        op: Op,
        from: &View,
        to: &View,
        world: &mut World,
    ) -> Trouble<(Tensor<'static>, u64)> {
        let function = tile.layout.function;
        let TileCopyOp { destination, piece_length, .. } = function[op].cast();
        let encoding = &function.ty(destination).expect_placed().encoding;
        let (contents, bytes) = match from.root {
            Root::Store(store) => {
                let (known, is_new) = match self.windows.entry((from.clone(), encoding)) {
                    Entry::Occupied(known) => (known.get().clone(), false),
                    Entry::Vacant(place) => (place.insert(world.read(tile, store, from, encoding)?).clone(), true),
                };
                let bytes = world.stores[store]
                    .bucket_bytes
                    .map_or(known.bytes() as u64, |each| each * known.shape()[0] as u64);
                self.spread.sent += if is_new { bytes } else { 0 };
                let is_paired =
                    self.tiles.get(tile.number ^ 1).is_some_and(|other| other.copies.iter().any(|own| own.1 == *from));
                let own = &mut self.traffic[tile.number];
                *(if is_paired { &mut own.paired } else { &mut own.received }) += bytes;
                (known, bytes)
            }
            Root::Buffer(buffer) => {
                self.read.insert((tile.number, buffer));
                let contents = tile.contents(buffer, from.bounds.as_ref())?.with_widths(encoding)?;
                let bytes = contents.bytes() as u64;
                self.traffic[tile.number].sent += bytes;
                (contents, bytes)
            }
            Root::Across { buffer, dimension } => {
                let stack = self.stack(tile, buffer, dimension, from.bounds.as_ref())?;
                let bytes = stack.bytes() as u64;
                (stack, bytes)
            }
        };
        self.spread.received += if matches!(to.root, Root::Store(_)) { bytes } else { 0 };
        if let Some((exchange, piece)) = tile.layout.machine.exchange().zip(piece_length) {
            self.traffic[tile.number].rearranging += exchange.rearranging(bytes as f64, piece as f64);
        }
        Ok((contents, bytes))
    }

    /// The same window of one buffer on each of the tiles along a `dimension`.
    fn stack(
        &mut self,
        tile: &Tile,
        buffer: usize,
        dimension: usize,
        bounds: Option<&Bounds>,
    ) -> Trouble<Tensor<'static>> {
        let (peers, within) =
            (tile.layout.along(tile.number, dimension), bounds.map(|bounds| Bounds(bounds.0[1..].into())));
        let chosen = bounds.map_or(0..peers.len(), |bounds| bounds.within(&[peers.len()]).0[0].clone());
        let (own, mut bytes) = (tile.contents(buffer, within.as_ref())?, Vec::new());
        for &peer in &peers[chosen.clone()] {
            let part = self.tiles[peer]
                .contents(buffer, within.as_ref())
                .map_err(|error| error.at(format_args!("on tile {peer}")))?;
            if part.shape() != own.shape() {
                return trouble(format!(
                    "tile {peer} has a part of shape {:?}, and this one {:?}",
                    part.shape(),
                    own.shape()
                ));
            }
            let moved = if peer == tile.number { 0 } else { part.bytes() as u64 };
            self.traffic[peer].sent += moved;
            self.traffic[tile.number].received += moved;
            self.read.insert((peer, buffer));
            bytes.extend(part.values().as_bytes());
        }
        Tensor::dense(&[&[chosen.len()], own.shape()].concat(), BufferMut::copy_of(&bytes)?.freeze_as(own.element()))
    }
}
