//! A run in Chrome's trace-event format, which Perfetto opens.
//!
//! The run is a process, and each track a thread of it. Slices of a thread must not overlap in part, so a tile's
//! transfers have a thread of their own.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use serde_json::{Value, json};

use super::Profile;

/// Not 0, which Perfetto takes for the system's idle thread.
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
        // Padded, so that the tracks are in order in a viewer that sorts by name.
        let digits = self.tiles.len().saturating_sub(1).to_string().len();
        for (number, tile) in self.tiles.iter().enumerate().filter(|(_, tile)| !tile.intervals.is_empty()) {
            let track = |is_transfer: bool| GRID_TRACK + 1 + 2 * number + usize::from(is_transfer);
            name_track(out, track(false), &format!("tile {number:0digits$}"))?;
            if tile.intervals.iter().any(|interval| interval.is_transfer()) {
                name_track(out, track(true), &format!("tile {number:0digits$} transfers"))?;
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

    /// There may be millions of these, so they are not built as values first.
    fn write_slice(
        &self,
        out: &mut impl Write,
        track: usize,
        category: &str,
        name: &str,
        cycles: Range<u64>,
    ) -> io::Result<()> {
        // Perfetto counts whole nanoseconds. If it rounded a start and a duration, neighbours could overlap.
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
