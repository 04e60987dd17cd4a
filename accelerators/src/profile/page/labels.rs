//! The table of cycles by label.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::chart;
use crate::profile::units::{count, count_of, percent, short};
use crate::profile::usage::Usage;
use crate::profile::{Activity, Profile};

const MOST_ROWS: usize = 40;

struct Row {
    label: u32,
    activity: Activity,
    intervals: u64,
    /// Over all used tiles.
    cycles: u64,
    most_on_a_tile: u64,
}

pub fn section(profile: &Profile, usage: &Usage) -> Markup {
    let rows = rows(profile, usage);
    html! {
        section #labels {
            h2 { "Cycles by label" }
            p.caption {
                "Over the used tiles. Transfers overlap the rest, so the shares may add up to more than the whole."
                @if rows.len() > MOST_ROWS { " The longest " (count_of(MOST_ROWS, rows.len())) " are shown." }
            }
            .scrolls { table {
                thead { tr {
                    th { "Label" } th { "Activity" }
                    @for heading in ["Intervals", "Mean a tile", "Most on a tile", "Share"] { th.number { (heading) } }
                    th.meter {}
                } }
                tbody {
                    @for row in rows.iter().take(MOST_ROWS) {
                        @let mean = row.cycles as f64 / usage.loads.len() as f64;
                        @let share = mean / profile.cycles as f64;
                        @let activity = row.activity.name();
                        tr {
                            td { code { (profile.label_text(row.label, row.activity)) } }
                            td.legend-cell { (chart::key(activity, activity)) }
                            td.number { (count(row.intervals)) }
                            td.number { (short(mean)) }
                            td.number { (count(row.most_on_a_tile)) }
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
fn rows(profile: &Profile, usage: &Usage) -> Vec<Row> {
    // One label more, for all that have no text.
    let unnamed = profile.labels.len() as u32;
    let empty =
        |label| Activity::ALL.map(|activity| Row { label, activity, intervals: 0, cycles: 0, most_on_a_tile: 0 });
    let mut rows: Vec<_> = (0..=unnamed).flat_map(empty).collect();
    // The last tile seen in each row, and its cycles there so far.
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
            row.most_on_a_tile = row.most_on_a_tile.max(on_this_tile);
        }
    }
    rows.retain(|row| row.intervals > 0);
    rows.sort_by_key(|row| Reverse(row.cycles));
    rows
}
