//! Builds profiles like those of the simulators, from a function `compute(tile, step)` that gives a tile's compute
//! cycles in each step.

use sparsec_accelerators::profile::{Activity, GridProfile, Interval, Profile, TileFootprint, TileProfile};

pub const SYNC_LATENCY: u64 = 100;

/// A run on the first `used` of 1,472 tiles. In each step all of them exchange for `exchange` cycles, compute, and wait
/// for the slowest.
pub fn ipu(used: usize, steps: usize, exchange: u64, compute: impl Fn(usize, usize) -> u64) -> Profile {
    let mut profile = machine("bow", 1472, 1.85e9, 624 << 10);
    profile.labels = ["exchange x, w", "@y.sum", "sync"].map(String::from).into();
    for step in 0..steps {
        let (start, exchanged) = (profile.cycles, profile.cycles + exchange);
        let end = exchanged + (0..used).map(|tile| compute(tile, step)).max().unwrap() + SYNC_LATENCY;
        for (tile_index, tile) in profile.tiles[..used].iter_mut().enumerate() {
            let computed = exchanged + compute(tile_index, step);
            tile.intervals.extend([
                Interval { activity: Activity::Exchange, label: 0, start, end: exchanged },
                Interval { activity: Activity::Compute, label: 1, start: exchanged, end: computed },
                Interval { activity: Activity::Sync, label: 2, start: computed, end },
            ]);
        }
        profile.cycles = end;
    }
    profile.grids =
        vec![GridProfile { title: format!("y: {used} tiles, {steps} steps"), start: 0, end: profile.cycles }];
    profile
}

/// A run on 64 tiles, which each fetch the next step's operands while they compute the present step. A fetch takes
/// `transfer` cycles.
pub fn sparsecore(steps: usize, transfer: u64, compute: impl Fn(usize, usize) -> u64) -> Profile {
    let mut profile = machine("v5p", 64, 1.75e9, 512 << 10);
    profile.labels = ["gather table", "@out.sum", "wait for table"].map(String::from).into();
    for (tile_index, tile) in profile.tiles.iter_mut().enumerate() {
        let fetch = |start| Interval { activity: Activity::Transfer, label: 0, start, end: start + transfer };
        let (mut now, mut arrival) = (0, transfer);
        tile.intervals.push(fetch(0));
        for step in 0..steps {
            let start = arrival.max(now);
            tile.intervals.push(Interval { activity: Activity::Wait, label: 2, start: now, end: start });
            if step + 1 < steps {
                tile.intervals.push(fetch(start));
            }
            (now, arrival) = (start + compute(tile_index, step), start + transfer);
            tile.intervals.push(Interval { activity: Activity::Compute, label: 1, start, end: now });
        }
        profile.cycles = profile.cycles.max(now);
    }
    profile.grids = vec![GridProfile { title: format!("out: 64 tiles, {steps} steps"), start: 0, end: profile.cycles }];
    profile
}

/// A pseudo-random number of compute cycles, between 600 and 1,400.
pub fn ragged(tile: usize, step: usize) -> u64 {
    let hash = (tile as u64 * 7919 + step as u64 * 104_729).pow(2) % 1009;
    600 + hash % 500 + tile as u64 * 37 % 300
}

/// The profile of a run on this machine, with no intervals yet.
fn machine(name: &str, tiles: u64, clock_hz: f64, tile_memory: u64) -> Profile {
    let memory =
        |tile| TileFootprint { code: 12 << 10, spread: 100 << 10, buffers: (200 + tile % 97) << 10, scratch: 4 << 10 };
    Profile {
        kernel: "spmm".into(),
        machine: name.into(),
        settings: vec![("tiles".into(), tiles.to_string()), ("clock".into(), clock_hz.to_string())],
        clock_hz,
        operations: Some(1e8),
        result_bytes: 300_000,
        moved_bytes: 3 << 20,
        tile_memory,
        tiles: (0..tiles).map(|tile| TileProfile { memory: memory(tile), intervals: Vec::new() }).collect(),
        notes: vec!["f64 is costed as f32.".into()],
        ..Profile::default()
    }
}
