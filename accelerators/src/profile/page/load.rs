//! The heat map of busy cycles over all tiles.

use maud::{Markup, html};

use super::chart;
use crate::profile::Profile;
use crate::profile::units::{count, percent, ratio};
use crate::profile::usage::{Load, Usage};

/// On a machine with more tiles, a cell shows the busiest of several.
const MOST_CELLS: usize = 2048;
/// Even steps of viridis, whose lightness rises throughout, so that it reads without seeing hue.
const RAMP: [&str; 5] = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];

pub fn section(profile: &Profile, usage: &Usage) -> Markup {
    let group = profile.tiles.len().div_ceil(MOST_CELLS);
    let mut cells: Vec<Option<&Load>> = vec![None; profile.tiles.len().div_ceil(group)];
    for load in &usage.loads {
        let cell = &mut cells[load.tile / group];
        if cell.is_none_or(|other| load.busy() > other.busy()) {
            *cell = Some(load);
        }
    }
    let (slowest, most) = usage.slowest().map_or((0, 0), |load| (load.tile, load.busy()));
    let columns = (2 * cells.len()).isqrt().next_power_of_two().max(32);
    html! {
        section #load {
            h2 { "Load" }
            p.caption {
                "The busy cycles of each tile: its compute, or its transfers where they take longer. "
                "Tiles go from left to right, " (columns * group) " to a row."
                @if group > 1 { " A cell shows the busiest of " (group) "." }
            }
            .legend {
                (scale(most, "cycles"))
                (chart::key("slowest", &format!("slowest: tile {slowest}")))
                @if usage.loads.len() < profile.tiles.len() { (chart::key("idle", "unused")) }
            }
            .heat style={ "--columns:" (columns) } {
                @for (number, cell) in cells.iter().enumerate() {
                    @if let Some(load) = cell {
                        @let share = ratio(load.busy() as f64, most as f64);
                        div class=[(load.tile == slowest).then_some("slowest")] style={ "background:" (colour(share)) }
                            title={ "tile " (load.tile) ": " (count(load.busy())) " cycles (" (percent(share)) ")" } {}
                    } @else {
                        .idle title={ "tile " (number * group) ": unused" } {}
                    }
                }
            }
        }
    }
}

/// The key to the colours from 0 to `most` of a `unit`.
pub fn scale(most: u64, unit: &str) -> Markup {
    html! { span { "0" i.ramp style={ "background:linear-gradient(90deg," (RAMP.join(",")) ")" } {} (count(most)) " " (unit) } }
}

pub fn colour(share: f64) -> String {
    let position = share * (RAMP.len() - 1) as f64;
    let step = (position as usize).min(RAMP.len() - 2);
    format!("color-mix(in srgb,{},{} {:.0}%)", RAMP[step], RAMP[step + 1], (position - step as f64) * 100.0)
}
