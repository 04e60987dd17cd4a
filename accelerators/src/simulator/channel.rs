//! A tile's channel to HBM and to shared memory: copies and indirect streams, and the flags that count them.
//!
//! The bytes move as a transfer starts, and its buffers stay locked until a wait has seen it. So a program that could
//! meet stale bytes on the hardware is refused, whatever the timing. That timing is left to the `replay`.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use sparsec_dialects::tile::Space;
use sparsec_dialects::{Op, OpView, Opcode, TileGatherOp, TileScatterOp, TileStartOp, TileWaitOp, Value};
use sparsec_runtime::tensor::window::Bounds;
use sparsec_runtime::{BufferMut, Tensor};

use super::grid::World;
use super::history::Kind;
use super::replay::Action;
use super::store::add_to;
use super::tile::{Root, Tile, View};
use super::{Streams, Traffic, Trouble, trouble};

pub struct Transfer {
    pub op: Op,
    /// Those that no wait has taken off the flag yet.
    granules: u64,
    /// Its number among the tile's transfers, unless it has no bytes to wait for.
    number: Option<usize>,
    /// Buffers, each with whether it is filled.
    locks: Locks,
    touches: Range<usize>,
}

type Locks = SmallVec<[(usize, bool); 2]>;

impl<'g> Tile<'g> {
    fn streams(&self) -> Trouble<&'g Streams> {
        self.layout.machine.streams().map_or_else(|| trouble("this machine moves bytes only in exchanges"), Ok)
    }

    pub fn granules(&self, bytes: u64) -> Trouble<u64> {
        Ok(bytes.div_ceil(self.streams()?.granule_bytes))
    }

    /// That of moving `bytes` in this many `runs`, to or from `space`.
    fn traffic(&self, space: Space, runs: usize, bytes: u64) -> Trouble<Traffic> {
        Ok(self.streams()?.traffic(space, runs as f64, bytes as f64 / runs.max(1) as f64))
    }

    fn issue(
        &mut self,
        op: Op,
        flag: Value,
        bytes: u64,
        traffic: Traffic,
        locks: Locks,
        touches: Range<usize>,
    ) -> Trouble {
        locks.iter().for_each(|&(buffer, fills)| self.memory.lock(buffer, fills, 1));
        let number = (bytes > 0).then_some(self.transfers);
        let transfer = Transfer { op, granules: self.granules(bytes)?, number, locks, touches };
        self.transfers += 1;
        self.record(op, Action::Issue(traffic));
        let flag = self.flag(flag);
        self.flags[flag].push_back(transfer);
        Ok(())
    }

    pub fn start(&mut self, op: Op, world: &mut World) -> Trouble {
        let (TileStartOp { source, destination, flag }, first) = (self.layout.function[op].cast(), world.touches.len());
        let (from, to, mut locks) = (self.view(source).clone(), self.view(destination).clone(), Locks::new());
        let encoding = &self.layout.function.ty(destination).expect_placed().encoding;
        let contents = match from.root {
            Root::Buffer(buffer) => {
                locks.push((buffer, false));
                self.contents(buffer, from.bounds.as_ref())?.with_widths(encoding)?
            }
            Root::Store(store) => world.read(self, store, &from, encoding)?,
            Root::Across { .. } => return trouble("only an exchange can reach another tile's buffer"),
        };
        let (bytes, mut traffic) = (contents.bytes() as u64, Traffic::default());
        for view in [&from, &to] {
            let Root::Store(store) = view.root else { continue };
            let store = &world.stores[store];
            let runs = match contents.encoding().is_dense() {
                true => world.bounds(view).runs(&store.shape).len(),
                false => 1 + 2 * contents.levels().iter().filter(|level| level.positions.is_some()).count(),
            };
            // A copy between two stores reads and writes at once.
            let end = self.traffic(store.space, runs, bytes)?;
            traffic = Traffic { channel_ns: end.channel_ns.max(traffic.channel_ns), ..traffic.then(end) };
            world.moved_bytes += bytes;
        }
        match to.root {
            Root::Store(store) => world.write(self, store, &to, &contents)?,
            _ => {
                let buffer = self.buffer(destination);
                self.memory.write(buffer, contents, bytes)?;
                locks.push((buffer, true));
                traffic = if traffic.channel_ns > 0.0 { traffic } else { self.traffic(Space::Shared, 1, bytes)? };
            }
        }
        world.hbm_bytes += traffic.hbm_bytes;
        self.issue(op, flag, bytes, traffic, locks, first..world.touches.len())
    }

    pub fn stream(&mut self, id: Op, world: &mut World) -> Trouble {
        let op = &self.layout.function[id];
        let (OpView::TileGather(TileGatherOp { table, offsets, rows: buffer, flag, adds, skipped_offset })
        | OpView::TileScatter(TileScatterOp { table, offsets, rows: buffer, flag, adds, skipped_offset })) = op.view()
        else {
            unreachable!("only gathers and scatters are streams")
        };
        let is_gather = op.opcode == Opcode::TileGather;
        let (table, buffer, list) = (self.view(table), self.buffer(buffer), self.buffer(offsets));
        let View { root: Root::Store(store), .. } = *table else { unreachable!("a table is not in a tile's memory") };
        let (bounds, offsets) = (world.bounds(table), self.memory.read(list)?);
        let shape = [offsets.shape(), &bounds.shape()[1..]].concat();
        let Rows { runs, places } = rows(offsets, &bounds, &world.stores[store].shape, skipped_offset)?;
        let (element, space) = (world.stores[store].element, world.stores[store].space);
        let row_bytes = bounds.shape()[1..].iter().product::<usize>() * element.bytes();
        let (bytes, skips) = (offsets.values().len() * row_bytes, places.len() < offsets.values().len());
        let held = || match self.memory.read(buffer)? {
            held if held.shape() == shape => Ok(held.values().as_bytes()),
            held => trouble(format!("the buffer has the shape {:?}, but the rows make {shape:?}", held.shape())),
        };
        let kind = match (is_gather, adds) {
            (true, _) => Kind::Reads,
            (false, true) => Kind::Adds,
            (false, false) => Kind::Writes,
        };
        let first = world.touch(self, kind);
        let (store, touches) = (&mut world.stores[store], &world.touches);
        if is_gather {
            self.memory.check_writable(buffer, &shape)?;
            let mut rows = store.read_runs(&runs, touches)?;
            if (adds || skips) && row_bytes > 0 {
                let found = std::mem::replace(&mut rows, BufferMut::copy_of(held()?)?);
                for (row, place) in found.chunks(row_bytes).zip(&places) {
                    match &mut rows[place * row_bytes..][..row_bytes] {
                        sums if adds => add_to(sums, row, element),
                        old => old.copy_from_slice(row),
                    }
                }
            }
            self.memory.write(buffer, Tensor::dense(&shape, rows.freeze_as(element))?, bytes as u64)?;
        } else {
            let kept: Vec<Range<usize>> = places.iter().map(|&place| place..place + 1).collect();
            store.write_runs(
                &runs,
                &sparsec_runtime::tensor::window::join_runs(held()?, row_bytes, &kept)?,
                adds,
                touches,
            )?;
        }
        let moved = (places.len() * row_bytes) as u64;
        world.moved_bytes += moved;
        // An addition reads the row and writes it back.
        let traffic = self.traffic(space, runs.len(), moved)?.times(if kind == Kind::Adds { 2.0 } else { 1.0 });
        world.hbm_bytes += traffic.hbm_bytes;
        self.issue(id, flag, bytes as u64, traffic, smallvec![(list, false), (buffer, is_gather)], first..first + 1)
    }

    pub fn wait(&mut self, op: Op, world: &mut World) -> Trouble {
        let TileWaitOp { flag, granules } = self.layout.function[op].cast();
        let (flag, wanted) = (self.flag(flag), self.number(granules));
        let (mut left, mut last) = (wanted.max(0) as u64, None);
        let coming: u64 = self.flags[flag].iter().map(|transfer| transfer.granules).sum();
        if coming < left {
            let name = &self.layout.flag_names[flag];
            return trouble(format!(
                "a deadlock: it waits for {wanted} granules on `{name}`, but only {coming} will ever come"
            ));
        }
        while let Some(front) = self.flags[flag].front_mut().filter(|front| left > 0 || front.granules == 0) {
            let taken = front.granules.min(left);
            (front.granules, left, last) = (front.granules - taken, left - taken, last.max(front.number));
            if let Some(Transfer { locks, touches, .. }) = self.flags[flag].pop_front_if(|front| front.granules == 0) {
                locks.into_iter().for_each(|(buffer, fills)| self.memory.lock(buffer, fills, -1));
                world.touches[touches].iter_mut().for_each(|touch| touch.ended = Some(self.epoch));
            }
        }
        if let Some(transfer) = last {
            self.record(op, Action::Wait { transfer });
        }
        Ok(())
    }
}

/// What an indirect stream moves.
struct Rows {
    /// Of the table's elements.
    runs: Vec<Range<usize>>,
    /// Which of the offsets are not skipped.
    places: Vec<usize>,
}

/// The rows at `offsets` in the window with these `bounds` of a table of this `shape`.
fn rows(offsets: &Tensor, bounds: &Bounds, shape: &[usize], skipped: Option<i64>) -> Trouble<Rows> {
    let (count, stride) = (bounds.0[0].len(), shape[1..].iter().product::<usize>());
    let (within, mut rows) =
        (Bounds(bounds.0[1..].into()).runs(&shape[1..]), Rows { runs: Vec::new(), places: Vec::new() });
    for (place, &offset) in offsets.values().typed::<i32>().iter().enumerate() {
        match usize::try_from(offset) {
            _ if skipped == Some(offset.into()) => continue,
            Ok(row) if row < count => {
                let start = (bounds.0[0].start + row) * stride;
                rows.runs.extend(within.iter().map(|run| start + run.start..start + run.end));
            }
            _ => return trouble(format!("out of range: offset {place} is {offset}, but the table has {count} rows")),
        }
        rows.places.push(place);
    }
    Ok(rows)
}
