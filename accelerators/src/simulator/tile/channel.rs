//! The transfers of a SparseCore tile, which go over its *channel* to high-bandwidth memory (HBM) or shared memory
//! while the tile computes. A transfer is a copy, or a *stream* that gathers or scatters rows by a list of offsets. It
//! signals a *flag*, which counts the fixed-size *granules* of data that have arrived, and the tile waits on that flag.
//!
//! The simulator moves the bytes as soon as a transfer starts, but keeps its buffers locked until the tile has waited
//! for it. So a program that could see stale data on the hardware is refused, whatever the timing. The timing is left
//! to `replay`.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use sparsec_dialects::tile::Space;
use sparsec_dialects::{Op, OpView, Opcode, TileGatherOp, TileScatterOp, TileStartOp, TileWaitOp, Value};
use sparsec_runtime::tensor::window::Bounds;
use sparsec_runtime::{BufferMut, Error, Result, Tensor};

use super::Tile;
use crate::simulator::machine::{ChannelTraffic, Streams};
use crate::simulator::memory::{AccessKind, BufferLock, add_to};
use crate::simulator::replay::TileAction;
use crate::simulator::value::{View, ViewRoot};
use crate::simulator::world::World;

/// A transfer that has been started, and that the tile has not finished waiting for.
pub struct Transfer {
    pub op: Op,
    /// How many of the transfer's granules no wait has consumed yet.
    granules: u64,
    /// The transfer's index among those of its tile. `None` if it moves no bytes, so that there is nothing to wait for.
    index: Option<usize>,
    locks: Locks,
    /// The transfer's accesses to stores, as a range of `World::accesses`.
    accesses: Range<usize>,
}

type Locks = SmallVec<[BufferLock; 2]>;

impl<'g> Tile<'g> {
    fn streams(&self) -> Result<&'g Streams> {
        self.layout
            .machine
            .streams()
            .map_or_else(|| Err(Error::unsupported("this machine moves bytes only in exchanges")), Ok)
    }

    /// How many granules a transfer of `bytes` adds to its flag.
    pub fn granules(&self, bytes: u64) -> Result<u64> {
        Ok(bytes.div_ceil(self.streams()?.granule_bytes))
    }

    /// The cost of moving `bytes`, in this many contiguous `runs`, to or from `space`.
    fn traffic(&self, space: Space, runs: usize, bytes: u64) -> Result<ChannelTraffic> {
        Ok(self.streams()?.traffic(space, runs as f64, bytes as f64 / runs.max(1) as f64))
    }

    /// Registers a transfer whose bytes have been moved: locks its buffers, queues it on its flag, and records it for
    /// the replay.
    fn issue(
        &mut self,
        op: Op,
        flag: Value,
        bytes: u64,
        traffic: ChannelTraffic,
        locks: Locks,
        accesses: Range<usize>,
    ) -> Result<()> {
        locks.iter().for_each(|&lock| self.memory.lock(lock));
        let index = (bytes > 0).then_some(self.transfers);
        let transfer = Transfer { op, granules: self.granules(bytes)?, index, locks, accesses };
        self.transfers += 1;
        self.record(op, TileAction::Issue(traffic));
        let flag = self.flag(flag);
        self.flags[flag].push_back(transfer);
        Ok(())
    }

    /// Executes a `tile.start`, which begins a copy.
    pub fn start(&mut self, op: Op, world: &mut World) -> Result<()> {
        let (TileStartOp { source, destination, flag }, first_access) =
            (self.layout.function[op].cast(), world.accesses.len());
        let (from, to, mut locks) = (self.view(source).clone(), self.view(destination).clone(), Locks::new());
        let encoding = &self.layout.function.ty(destination).expect_placed().encoding;
        let contents = match from.root {
            ViewRoot::Buffer(buffer) => {
                locks.push(BufferLock::Read(buffer));
                self.contents(buffer, from.bounds.as_ref())?.with_widths(encoding)?
            }
            ViewRoot::Store(store) => world.read(self.accessor(), store, &from, encoding)?,
            ViewRoot::Across { .. } => return Err(Error::data("only an exchange can reach another tile's buffer")),
        };
        let (bytes, mut traffic) = (contents.bytes() as u64, ChannelTraffic::default());
        for view in [&from, &to] {
            let ViewRoot::Store(store) = view.root else { continue };
            let store = &world.stores[store];
            let runs = match contents.encoding().is_dense() {
                true => world.bounds(view).runs(&store.shape).len(),
                false => 1 + 2 * contents.levels().iter().filter(|level| level.positions.is_some()).count(),
            };
            // A copy between two stores reads and writes at the same time, so only the slower side keeps the channel
            // busy.
            let store_traffic = self.traffic(store.space, runs, bytes)?;
            traffic = ChannelTraffic {
                channel_ns: store_traffic.channel_ns.max(traffic.channel_ns),
                ..traffic.then(store_traffic)
            };
            world.moved_bytes += bytes;
        }
        match to.root {
            ViewRoot::Store(store) => world.write(self.accessor(), store, &to, &contents)?,
            _ => {
                let buffer = self.buffer(destination);
                self.memory.write(buffer, contents, bytes)?;
                locks.push(BufferLock::Write(buffer));
                traffic = if traffic.channel_ns > 0.0 { traffic } else { self.traffic(Space::Shared, 1, bytes)? };
            }
        }
        world.hbm_bytes += traffic.hbm_bytes;
        self.issue(op, flag, bytes, traffic, locks, first_access..world.accesses.len())
    }

    /// Executes a stream, which gathers rows of a table into a buffer, or scatters them from a buffer.
    pub fn stream(&mut self, id: Op, world: &mut World) -> Result<()> {
        let op = &self.layout.function[id];
        let (OpView::TileGather(TileGatherOp { table, offsets, rows: buffer, flag, adds, skipped_offset })
        | OpView::TileScatter(TileScatterOp { table, offsets, rows: buffer, flag, adds, skipped_offset })) = op.view()
        else {
            unreachable!("only gathers and scatters are streams")
        };
        let is_gather = op.opcode == Opcode::TileGather;
        let (table, buffer, list) = (self.view(table), self.buffer(buffer), self.buffer(offsets));
        let View { root: ViewRoot::Store(store), .. } = *table else {
            unreachable!("a table is not in a tile's memory")
        };
        let (bounds, offsets) = (world.bounds(table), self.memory.read(list)?);
        let shape = [offsets.shape(), &bounds.shape()[1..]].concat();
        let StreamRows { runs, buffer_rows } =
            locate_rows(offsets, &bounds, &world.stores[store].shape, skipped_offset)?;
        let (element, space) = (world.stores[store].element, world.stores[store].space);
        let row_bytes = bounds.shape()[1..].iter().product::<usize>() * element.bytes();
        let (bytes, skips) = (offsets.values().len() * row_bytes, buffer_rows.len() < offsets.values().len());
        let buffer_contents = || match self.memory.read(buffer)? {
            buffer_contents if buffer_contents.shape() == shape => Ok(buffer_contents.values().as_bytes()),
            buffer_contents => Err(Error::data(format!(
                "the buffer has the shape {:?}, but the rows make {shape:?}",
                buffer_contents.shape()
            ))),
        };
        let kind = match (is_gather, adds) {
            (true, _) => AccessKind::Reads,
            (false, true) => AccessKind::Adds,
            (false, false) => AccessKind::Writes,
        };
        let first_access = world.begin_access(self.accessor(), kind);
        let (store, accesses) = (&mut world.stores[store], &world.accesses);
        if is_gather {
            self.memory.check_writable(buffer, &shape)?;
            let mut rows = store.read_runs(&runs, accesses)?;
            if (adds || skips) && row_bytes > 0 {
                let found = std::mem::replace(&mut rows, BufferMut::copy_of(buffer_contents()?)?);
                for (row, buffer_row) in found.chunks(row_bytes).zip(&buffer_rows) {
                    match &mut rows[buffer_row * row_bytes..][..row_bytes] {
                        sums if adds => add_to(sums, row, element),
                        old => old.copy_from_slice(row),
                    }
                }
            }
            self.memory.write(buffer, Tensor::dense(&shape, rows.freeze_as(element))?, bytes as u64)?;
        } else {
            let selected: Vec<Range<usize>> =
                buffer_rows.iter().map(|&buffer_row| buffer_row..buffer_row + 1).collect();
            store.write_runs(
                &runs,
                &sparsec_runtime::tensor::window::join_runs(buffer_contents()?, row_bytes, &selected)?,
                adds,
                accesses,
            )?;
        }
        let moved = (buffer_rows.len() * row_bytes) as u64;
        world.moved_bytes += moved;
        let lock = if is_gather { BufferLock::Write(buffer) } else { BufferLock::Read(buffer) };
        // An adding scatter reads each row and writes it back, so it costs twice as much.
        let traffic = self.traffic(space, runs.len(), moved)?.times(if kind == AccessKind::Adds { 2.0 } else { 1.0 });
        world.hbm_bytes += traffic.hbm_bytes;
        self.issue(
            id,
            flag,
            bytes as u64,
            traffic,
            smallvec![BufferLock::Read(list), lock],
            first_access..first_access + 1,
        )
    }

    /// Executes a `tile.wait`, which consumes granules from a flag. Each transfer whose granules are all consumed is
    /// over, and releases its buffers.
    pub fn wait(&mut self, op: Op, world: &mut World) -> Result<()> {
        let TileWaitOp { flag, granules } = self.layout.function[op].cast();
        let (flag, wanted) = (self.flag(flag), self.number(granules));
        let (mut remaining, mut last_transfer) = (wanted.max(0) as u64, None);
        let pending: u64 = self.flags[flag].iter().map(|transfer| transfer.granules).sum();
        if pending < remaining {
            let name = &self.layout.flag_names[flag];
            return Err(Error::data(format!(
                "a deadlock: it waits for {wanted} granules on `{name}`, but only {pending} will ever come"
            )));
        }
        while let Some(front) = self.flags[flag].front_mut().filter(|front| remaining > 0 || front.granules == 0) {
            let taken = front.granules.min(remaining);
            (front.granules, remaining, last_transfer) =
                (front.granules - taken, remaining - taken, last_transfer.max(front.index));
            if let Some(Transfer { locks, accesses, .. }) = self.flags[flag].pop_front_if(|front| front.granules == 0) {
                locks.into_iter().for_each(|lock| self.memory.unlock(lock));
                world.accesses[accesses].iter_mut().for_each(|access| access.end_epoch = Some(self.epoch));
            }
        }
        if let Some(transfer) = last_transfer {
            self.record(op, TileAction::Wait { transfer });
        }
        Ok(())
    }
}

/// The rows that a stream moves.
struct StreamRows {
    /// The contiguous ranges of the table's elements that the rows occupy, in order.
    runs: Vec<Range<usize>>,
    /// The index of each offset that is not skipped, which is also its row in the tile's buffer.
    buffer_rows: Vec<usize>,
}

/// Finds the rows at `offsets` within the window `bounds` of a table of this `shape`. Offsets equal to `skipped` are
/// left out.
fn locate_rows(offsets: &Tensor, bounds: &Bounds, shape: &[usize], skipped: Option<i64>) -> Result<StreamRows> {
    let (count, stride) = (bounds.0[0].len(), shape[1..].iter().product::<usize>());
    let (within, mut rows) =
        (Bounds(bounds.0[1..].into()).runs(&shape[1..]), StreamRows { runs: Vec::new(), buffer_rows: Vec::new() });
    for (buffer_row, &offset) in offsets.values().typed::<i32>().iter().enumerate() {
        match usize::try_from(offset) {
            _ if skipped == Some(offset.into()) => continue,
            Ok(row) if row < count => {
                let start = (bounds.0[0].start + row) * stride;
                rows.runs.extend(within.iter().map(|run| start + run.start..start + run.end));
            }
            _ => {
                return Err(Error::data(format!(
                    "out of range: offset {buffer_row} is {offset}, but the table has {count} rows"
                )));
            }
        }
        rows.buffer_rows.push(buffer_row);
    }
    Ok(rows)
}
