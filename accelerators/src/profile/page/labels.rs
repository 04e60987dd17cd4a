//! The table of cycles by label, which shows the operations of the tile program that take the most time.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::chart;
use crate::profile::units::{count, count_of, percent, three_digits};
use crate::profile::usage::Usage;
use crate::profile::{Activity, Profile};

const MAX_ROWS: usize = 40;

struct LabelRow {
    label: u32,
    activity: Activity,
    intervals: u64,
    /// The sum over all used tiles.
    cycles: u64,
    /// The most cycles that any one tile spent.
    max_tile_cycles: u64,
}

pub fn section(profile: &Profile, usage: &Usage) -> Markup {
    let rows = rows(profile, usage);
    html! {
        section #labels {
            h2 { "Cycles by label" }
            p.caption {
                "Over the used tiles. Transfers overlap the rest, so the shares may add up to more than the whole."
                @if rows.len() > MAX_ROWS { " The longest " (count_of(MAX_ROWS, rows.len())) " are shown." }
            }
            .scrolls { table {
                thead { tr {
                    th { "Label" } th { "Activity" }
                    @for heading in ["Intervals", "Mean a tile", "Most on a tile", "Share"] { th.number { (heading) } }
                    th.meter {}
                } }
                tbody {
                    @for row in rows.iter().take(MAX_ROWS) {
                        @let mean = row.cycles as f64 / usage.loads.len() as f64;
                        @let share = mean / profile.cycles as f64;
                        @let activity = row.activity.name();
                        tr {
                            td { code { (profile.label_text(row.label, row.activity)) } }
                            td.legend-cell { (chart::key(activity, activity)) }
                            td.number { (count(row.intervals)) }
                            td.number { (three_digits(mean)) }
                            td.number { (count(row.max_tile_cycles)) }
                            td.number { (percent(share)) }
                            td.meter { div class=(activity) style={ "width:" (chart::css(share)) } {} }
                        }
                    }
                }
            } }
        }
    }
}

/// A row for each label and activity that occur together, the longest first.
fn rows(profile: &Profile, usage: &Usage) -> Vec<LabelRow> {
    // One extra label stands for all labels that have no text.
    let unnamed = profile.labels.len() as u32;
    let empty =
        |label| Activity::ALL.map(|activity| LabelRow { label, activity, intervals: 0, cycles: 0, max_tile_cycles: 0 });
    let mut rows: Vec<_> = (0..=unnamed).flat_map(empty).collect();
    // For each row: the last tile that added to it, and that tile's cycles in it so far.
    let mut running = vec![(0, 0); rows.len()];
    for load in &usage.loads {
        for interval in profile.tiles[load.tile].disjoint_intervals() {
            let index = interval.label.min(unnamed) as usize * Activity::ALL.len() + interval.activity as usize;
            let (tile, before) = running[index];
            let on_this_tile = interval.cycles() + if tile == load.tile { before } else { 0 };
            running[index] = (load.tile, on_this_tile);
            let row = &mut rows[index];
            row.intervals += 1;
            row.cycles += interval.cycles();
            row.max_tile_cycles = row.max_tile_cycles.max(on_this_tile);
        }
    }
    rows.retain(|row| row.intervals > 0);
    rows.sort_by_key(|row| Reverse(row.cycles));
    rows
}
