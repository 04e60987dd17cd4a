//! Writes a run in Chrome's trace-event format, so that every interval can be inspected in a viewer such as Perfetto.
//!
//! The run appears as a process, each track as a thread, and each interval as a *slice*. The format forbids slices of
//! one thread to overlap partly, so each tile has two tracks: one for its transfers, and one for its other activities.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use serde_json::{Value, json};

use super::Profile;

/// The thread id of the track that shows the grids. It is not 0, which Perfetto takes for the system's idle thread.
const GRID_TRACK: usize = 1;

impl Profile {
    /// Writes every interval as trace-event JSON, in microseconds of simulated time. It buffers `out` itself.
    pub fn write_trace(&self, out: &mut dyn Write) -> io::Result<()> {
        let out = &mut BufWriter::new(out);
        let name = format!("{} on {}", self.kernel, self.machine);
        let process = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": name}});
        write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;

        name_track(out, GRID_TRACK, "grids")?;
        for grid in &self.grids {
            self.write_slice(out, GRID_TRACK, "grid", &grid.title, grid.start..grid.end)?;
        }
        // Tile numbers are padded with zeros, so that the tracks are in order in a viewer that sorts by name.
        let digits = self.tiles.len().saturating_sub(1).to_string().len();
        for (tile_index, tile) in self.tiles.iter().enumerate().filter(|(_, tile)| !tile.intervals.is_empty()) {
            let track = |is_transfer: bool| GRID_TRACK + 1 + 2 * tile_index + usize::from(is_transfer);
            name_track(out, track(false), &format!("tile {tile_index:0digits$}"))?;
            if tile.intervals.iter().any(|interval| interval.is_transfer()) {
                name_track(out, track(true), &format!("tile {tile_index:0digits$} transfers"))?;
            }
            for interval in tile.disjoint_intervals() {
                let name = self.label_text(interval.label, interval.activity);
                let cycles = interval.start..interval.end;
                self.write_slice(out, track(interval.is_transfer()), interval.activity.name(), name, cycles)?;
            }
        }
        out.write_all(b"\n]}\n")?;
        out.flush()
    }

    /// Writes one slice. A run may have millions, so the JSON is formatted directly, without building a [`Value`].
    fn write_slice(
        &self,
        out: &mut impl Write,
        track: usize,
        category: &str,
        name: &str,
        cycles: Range<u64>,
    ) -> io::Result<()> {
        // Perfetto counts whole nanoseconds. If it rounded the start and the duration separately, neighbouring slices
        // could overlap, so both ends are rounded here.
        let [start, end] = [cycles.start, cycles.end].map(|cycle| (self.seconds_of(cycle) * 1e9).round());
        let (start, duration) = (start / 1e3, (end - start).max(0.0) / 1e3);
        out.write_all(b",\n{\"name\":")?;
        serde_json::to_writer(&mut *out, name)?;
        write!(out, r#","cat":"{category}","ph":"X","pid":1,"tid":{track},"ts":{start},"dur":{duration},"#)?;
        write!(out, r#""args":{{"cycles":{}}}}}"#, cycles.end.saturating_sub(cycles.start))
    }
}

fn name_track(out: &mut impl Write, track: usize, name: &str) -> io::Result<()> {
    let event = |kind: &str, args: Value| json!({"ph": "M", "pid": 1, "tid": track, "name": kind, "args": args});
    write!(out, ",\n{}", event("thread_name", json!({"name": name})))?;
    write!(out, ",\n{}", event("thread_sort_index", json!({"sort_index": track})))
}
