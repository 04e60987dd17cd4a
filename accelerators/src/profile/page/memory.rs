//! The chart of what each tile's memory held when it was fullest, which shows how near the tiles come to overflowing.

use maud::{Markup, html};

use super::chart::{self, SIDE};
use crate::profile::units::{bytes, count};
use crate::profile::{Profile, TileFootprint};

/// On a machine with more tiles than this, each column shows the fullest of several tiles.
const MAX_COLUMNS: usize = 400;
const KINDS: [&str; 4] = ["code", "spread", "buffers", "scratch"];

pub fn section(profile: &Profile) -> Markup {
    let tiles_per_column = profile.tiles.len().div_ceil(MAX_COLUMNS);
    let tiles: Vec<_> = profile.tiles.iter().map(|tile| tile.memory).enumerate().collect();
    let fullest =
        |tiles: &[(usize, TileFootprint)]| tiles.iter().rev().max_by_key(|(_, memory)| memory.total()).copied();
    let columns: Vec<_> = tiles.chunks(tiles_per_column).filter_map(fullest).collect();
    let (peak_tile, peak) = fullest(&columns).unwrap_or_default();

    let values = |kind: usize| columns.iter().map(|(_, memory)| by_kind(memory)[kind] as f64).collect::<Vec<_>>();
    let values: [_; KINDS.len()] = std::array::from_fn(values);
    let layers: Vec<_> = KINDS.into_iter().zip(values.iter().map(Vec::as_slice)).collect();
    // The plot ends a little above the memory's size, so that the line which marks the size is visible.
    let top = profile.tile_memory.max(peak.total()) as f64 * 1.05;
    let limit = SIDE * (1.0 - profile.tile_memory as f64 / top);
    let sizes = (0..=4).map(|quarters| profile.tile_memory * quarters / 4);
    let tile_ticks = chart::round_numbers(0, tiles.len() as u64 - 1);
    html! {
        section #memory {
            h2 { "Memory" }
            p.caption {
                "Each tile when it was fullest. The sizes in the legend are those of tile " (peak_tile) ", "
                "which holds the most, " (bytes(peak.total())) "."
                @if tiles_per_column > 1 { " A column shows the fullest of " (tiles_per_column) " tiles." }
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
            (chart::x_axis("tile", tile_ticks.map(|tile| ((tile as f64 + 0.5) / tiles.len() as f64, count(tile)))))
        }
    }
}

/// The bytes of each kind, in the order of [`KINDS`].
fn by_kind(memory: &TileFootprint) -> [u64; KINDS.len()] {
    [memory.code, memory.spread, memory.buffers, memory.scratch]
}

fn describe(tile: usize, memory: &TileFootprint) -> String {
    let kinds = KINDS.iter().zip(by_kind(memory)).map(|(kind, size)| format!("\n{kind}: {}", bytes(size)));
    format!("tile {tile}: {}{}", bytes(memory.total()), kinds.collect::<String>())
}
