//! The chart of each tile's memory, by kind and against the limit.

use maud::{Markup, html};

use super::chart::{self, SIDE};
use crate::profile::units::{bytes, count};
use crate::profile::{Footprint, Profile};

/// On a machine with more tiles, a column shows the fullest of several.
const MOST_COLUMNS: usize = 400;
const KINDS: [&str; 4] = ["code", "spread", "buffers", "scratch"];

pub fn section(profile: &Profile) -> Markup {
    let group = profile.tiles.len().div_ceil(MOST_COLUMNS);
    let tiles: Vec<_> = profile.tiles.iter().map(|tile| tile.memory).enumerate().collect();
    let fullest = |tiles: &[(usize, Footprint)]| tiles.iter().rev().max_by_key(|(_, memory)| memory.total()).copied();
    let columns: Vec<_> = tiles.chunks(group).filter_map(fullest).collect();
    let (peak_tile, peak) = fullest(&columns).unwrap_or_default();

    let values = |kind: usize| columns.iter().map(|(_, memory)| by_kind(memory)[kind] as f64).collect::<Vec<_>>();
    let values: [_; KINDS.len()] = std::array::from_fn(values);
    let layers: Vec<_> = KINDS.into_iter().zip(values.iter().map(Vec::as_slice)).collect();
    // Some room above the limit, so that its line shows.
    let top = profile.tile_memory.max(peak.total()) as f64 * 1.05;
    let limit = SIDE * (1.0 - profile.tile_memory as f64 / top);
    let sizes = (0..=4).map(|quarters| profile.tile_memory * quarters / 4);
    let numbers = chart::round_numbers(0, tiles.len() as u64 - 1);
    html! {
        section #memory {
            h2 { "Memory" }
            p.caption {
                "Each tile when it was fullest. The sizes in the legend are those of tile " (peak_tile) ", "
                "which holds the most, " (bytes(peak.total())) "."
                @if group > 1 { " A column shows the fullest of " (group) " tiles." }
            }
            .legend {
                @for (kind, size) in KINDS.iter().zip(by_kind(&peak)) {
                    (chart::key(kind, &format!("{kind} {}", bytes(size))))
                }
                (chart::key("limit", &format!("limit {}", bytes(profile.tile_memory))))
            }
            .row {
                (chart::y_axis("", sizes.map(|size| (size as f64 / top, bytes(size)))))
                (chart::plot("overview", columns.len(), html! {
                    (chart::stack(&layers, top))
                    path.edge d=(format!("M0 {limit:.0}H{}", columns.len())) {}
                    (chart::tooltips(columns.iter().map(|(tile, memory)| describe(*tile, memory))))
                }))
            }
            (chart::x_axis("tile", numbers.map(|tile| ((tile as f64 + 0.5) / tiles.len() as f64, count(tile)))))
        }
    }
}

/// In the order of [`KINDS`].
fn by_kind(memory: &Footprint) -> [u64; KINDS.len()] {
    [memory.code, memory.spread, memory.buffers, memory.scratch]
}

fn describe(tile: usize, memory: &Footprint) -> String {
    let kinds = KINDS.iter().zip(by_kind(memory)).map(|(kind, size)| format!("\n{kind}: {}", bytes(size)));
    format!("tile {tile}: {}{}", bytes(memory.total()), kinds.collect::<String>())
}
