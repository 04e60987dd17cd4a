//! The heat map of each tile's busy cycles, which shows how evenly the work is divided.

use maud::{Markup, html};

use super::chart;
use crate::profile::Profile;
use crate::profile::units::{count, percent, ratio};
use crate::profile::usage::{TileLoad, Usage};

/// On a machine with more tiles than this, each cell shows the busiest of several tiles.
const MAX_CELLS: usize = 2048;
/// Evenly spaced colours of the viridis map. Their lightness rises throughout, so the map can be read without colour
/// vision.
const RAMP: [&str; 5] = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];

pub fn section(profile: &Profile, usage: &Usage) -> Markup {
    let tiles_per_cell = profile.tiles.len().div_ceil(MAX_CELLS);
    let mut cells: Vec<Option<&TileLoad>> = vec![None; profile.tiles.len().div_ceil(tiles_per_cell)];
    for load in &usage.loads {
        let cell = &mut cells[load.tile / tiles_per_cell];
        if cell.is_none_or(|other| load.busy() > other.busy()) {
            *cell = Some(load);
        }
    }
    let (slowest, max_busy) = usage.slowest().map_or((0, 0), |load| (load.tile, load.busy()));
    let columns = (2 * cells.len()).isqrt().next_power_of_two().max(32);
    html! {
        section #load {
            h2 { "Load" }
            p.caption {
                "The busy cycles of each tile: its compute, or its transfers where they take longer. "
                "Tiles go from left to right, " (columns * tiles_per_cell) " to a row."
                @if tiles_per_cell > 1 { " A cell shows the busiest of " (tiles_per_cell) "." }
            }
            .legend {
                (scale(max_busy, "cycles"))
                (chart::key("slowest", &format!("slowest: tile {slowest}")))
                @if usage.loads.len() < profile.tiles.len() { (chart::key("idle", "unused")) }
            }
            .heat style={ "--columns:" (columns) } {
                @for (cell_index, cell) in cells.iter().enumerate() {
                    @if let Some(load) = cell {
                        @let share = ratio(load.busy() as f64, max_busy as f64);
                        div class=[(load.tile == slowest).then_some("slowest")] style={ "background:" (colour(share)) }
                            title={ "tile " (load.tile) ": " (count(load.busy())) " cycles (" (percent(share)) ")" } {}
                    } @else {
                        .idle title={ "tile " (cell_index * tiles_per_cell) ": unused" } {}
                    }
                }
            }
        }
    }
}

/// The legend of the colours, for values from 0 to `largest`.
pub fn scale(largest: u64, unit: &str) -> Markup {
    let gradient = format!("background:linear-gradient(90deg,{})", RAMP.join(","));
    html! { span { "0" i.ramp style=(gradient) {} (count(largest)) " " (unit) } }
}

/// The CSS colour of a value that is this `share`, from 0 to 1, of the largest.
pub fn colour(share: f64) -> String {
    let position = share * (RAMP.len() - 1) as f64;
    let step = (position as usize).min(RAMP.len() - 2);
    format!("color-mix(in srgb,{},{} {:.0}%)", RAMP[step], RAMP[step + 1], (position - step as f64) * 100.0)
}
