//! The timeline, which shows what the tiles do as the run goes on. An overview counts how many tiles are in each
//! activity. Below it a few sampled tiles each have a *lane*: a strip that shows that tile's intervals.

use maud::{Markup, html};

use super::chart::{self, SIDE};
use super::window::{Occupancy, TimeWindow};
use crate::profile::units::{count, three_digits, time};
use crate::profile::usage::Usage;
use crate::profile::{Activity, GridProfile, Interval, Profile, TileProfile};

/// The most and the fewest columns that a timeline is divided into.
const MAX_COLUMNS: usize = 480;
const MIN_COLUMNS: usize = 24;
/// How many intervals each column of a long run averages over. With fewer, the columns alias with the steps of the run,
/// and show a pattern that is not there.
const INTERVALS_PER_COLUMN: usize = 12;
/// How many evenly spaced tiles get a lane, besides the busiest and the least busy.
const SAMPLED_LANES: usize = 6;
/// A lane with more intervals than this is drawn as averages in columns, and not as a bar for each interval.
const MAX_INTERVALS: usize = 150;
/// About how many intervals of the slowest tile a close-up shows.
const CLOSE_UP_INTERVALS: usize = 24;

/// The timeline of the whole run, followed by a close-up if its steps are too small to see.
pub fn sections(profile: &Profile, usage: &Usage) -> Markup {
    let Some(slowest) = usage.slowest().map(|load| &profile.tiles[load.tile]) else { return html! {} };
    let lanes = choose_lanes(usage);
    html! {
        section #timeline {
            h2 { "Timeline" }
            p.caption {
                "How many of the used tiles are in each activity, and then some tiles on their own. "
                "Where intervals are too small to draw, height shows their share of the time."
            }
            (timeline(profile, usage, &lanes, whole_run(profile, slowest)))
        }
        @if let Some(window) = close_up(slowest) {
            section #close-up {
                h2 { "Close-up" }
                p.caption { "A few steps, from " (time(profile.seconds_of(window.start))) " into the run." }
                (timeline(profile, usage, &lanes, window))
            }
        }
    }
}

/// Chooses the tiles that get a lane. Returns them in order, each with a remark such as `slowest`, or an empty one.
fn choose_lanes(usage: &Usage) -> Vec<(usize, &'static str)> {
    let mut lanes = Vec::new();
    if let (Some(busiest), Some(lightest)) = (usage.slowest(), usage.loads.iter().min_by_key(|load| load.busy())) {
        lanes.extend([(busiest.tile, "slowest"), (lightest.tile, "lightest")]);
        let step = usage.loads.len().div_ceil(SAMPLED_LANES);
        lanes.extend(usage.loads.iter().step_by(step).map(|load| (load.tile, "")));
    }
    lanes.sort_by_key(|&(tile, _)| tile);
    lanes.dedup_by_key(|&mut (tile, _)| tile);
    lanes
}

fn whole_run(profile: &Profile, slowest: &TileProfile) -> TimeWindow {
    let columns = match slowest.disjoint_intervals().count() {
        0..=MAX_INTERVALS => MAX_COLUMNS,
        intervals => (intervals / INTERVALS_PER_COLUMN).clamp(MIN_COLUMNS, MAX_COLUMNS),
    };
    TimeWindow { start: 0, end: profile.cycles, columns }
}

/// A window around the middle of `tile`'s intervals. `None` if they are so few that the whole run shows them well.
fn close_up(tile: &TileProfile) -> Option<TimeWindow> {
    let steps = || tile.disjoint_intervals().filter(|interval| !interval.is_transfer());
    let total = steps().count();
    if total <= 2 * CLOSE_UP_INTERVALS {
        return None;
    }
    let mut middle = steps().skip((total - CLOSE_UP_INTERVALS) / 2).take(CLOSE_UP_INTERVALS);
    Some(TimeWindow { start: middle.next()?.start, end: middle.last()?.end, columns: MAX_COLUMNS })
}

fn timeline(profile: &Profile, usage: &Usage, lanes: &[(usize, &str)], window: TimeWindow) -> Markup {
    let occupancy = window.occupancy(usage.loads.iter().map(|load| &profile.tiles[load.tile]));
    let occurs = |activity: &Activity| usage.loads.iter().any(|load| load.spent(*activity) > 0);
    let has_transfers = occurs(&Activity::Transfer);
    let used = usage.loads.len() as u64;
    let tiles_tick = |tiles: u64| (tiles as f64 / used as f64, count(tiles));
    let cycle_tick = |cycle: u64| (window.fraction(cycle), count(cycle - window.start));
    let cycles = chart::round_numbers(0, window.end - window.start).map(|cycle| window.start + cycle);
    let origin = if window.start == 0 { String::new() } else { format!(" after cycle {}", count(window.start)) };
    let span = time(profile.seconds_of(window.end - window.start));
    html! {
        .legend {
            @for activity in Activity::ALL.into_iter().filter(occurs) { (chart::key(activity.name(), activity.name())) }
            (chart::key("idle", "idle"))
        }
        .row { .name { "grids" } (grid_band(profile, window)) }
        .row.spaced {
            (chart::y_axis("tiles", [0, used / 2, used].into_iter().map(tiles_tick)))
            (chart::plot("overview", window.columns, html! {
                (stack(&occupancy, &Activity::EXCLUSIVE, used))
                (grid_edges(profile, window))
                (chart::tooltips((0..window.columns).map(|column| describe_column(&occupancy, window, column))))
            }))
        }
        @if has_transfers {
            .row.spaced {
                (chart::y_axis("channels", [0, used].into_iter().map(tiles_tick)))
                (chart::plot("channels", window.columns, stack(&occupancy, &[Activity::Transfer], used)))
            }
        }
        @for &(tile, remark) in lanes {
            .row.tile {
                .name { "tile " (tile) @if !remark.is_empty() { " " em { (remark) } } }
                div { (lane(profile, tile, window, has_transfers)) }
            }
        }
        (chart::x_axis(&format!("cycles{origin} ({span} across)"), cycles.map(cycle_tick)))
    }
}

fn stack(occupancy: &Occupancy, activities: &[Activity], tiles: u64) -> Markup {
    let layers = activities.iter().map(|&activity| (activity.name(), &occupancy[activity as usize][..]));
    chart::stack(&layers.collect::<Vec<_>>(), tiles as f64)
}

fn describe_column(occupancy: &Occupancy, window: TimeWindow, column: usize) -> String {
    let tiles = Activity::ALL.map(|activity| (activity.name(), occupancy[activity as usize][column]));
    let lines = tiles
        .iter()
        .filter(|(_, tiles)| *tiles >= 0.01)
        .map(|(name, tiles)| format!("\n{name}: {}", three_digits(*tiles)));
    format!("tiles at cycle {}{}", count(window.first_cycle(column)), lines.collect::<String>())
}

/// The grids that are wide enough to see in `window`.
fn visible_grids(profile: &Profile, window: TimeWindow) -> impl Iterator<Item = &GridProfile> {
    profile.grids.iter().filter(move |grid| window.fraction(grid.end) - window.fraction(grid.start) >= 0.002)
}

/// The strip above the overview that names each grid.
fn grid_band(profile: &Profile, window: TimeWindow) -> Markup {
    html! {
        .grids {
            @for grid in visible_grids(profile, window) {
                @let (left, right) = (window.fraction(grid.start), window.fraction(grid.end));
                div style={ "left:" (chart::css(left)) ";width:" (chart::css(right - left)) }
                    title={ (grid.title) "\n" (describe_cycles(grid.start, grid.end)) } { (grid.title) }
            }
        }
    }
}

/// A vertical line at the start of each grid.
fn grid_edges(profile: &Profile, window: TimeWindow) -> Markup {
    let starts = visible_grids(profile, window).map(|grid| window.position(grid.start)).filter(|&x| x > 0.0);
    html! { path.edge d=(starts.map(|x| format!("M{x:.3} 0V{SIDE}")).collect::<String>()) {} }
}

/// Draws a tile's activities, with its transfers in a strip under them.
fn lane(profile: &Profile, tile_index: usize, window: TimeWindow, has_transfers: bool) -> Markup {
    let tile = &profile.tiles[tile_index];
    let intervals: Vec<_> = window.intervals(tile).take(MAX_INTERVALS + 1).collect();
    let occupancy = (intervals.len() > MAX_INTERVALS).then(|| window.occupancy([tile]));
    let shapes = |activities: &[Activity]| match &occupancy {
        Some(occupancy) => html! { title { "tile " (tile_index) } (stack(occupancy, activities, 1)) },
        None => html! {
            @for interval in intervals.iter().filter(|interval| activities.contains(&interval.activity)) {
                (bar(profile, interval, window))
            }
        },
    };
    html! {
        (chart::plot("lane", window.columns, shapes(&Activity::EXCLUSIVE)))
        @if has_transfers { (chart::plot("sub-lane", window.columns, shapes(&[Activity::Transfer]))) }
    }
}

fn bar(profile: &Profile, interval: &Interval, window: TimeWindow) -> Markup {
    let (left, right) = (window.position(interval.start), window.position(interval.end));
    let activity = interval.activity.name();
    let label = chart::abridged(profile.label_text(interval.label, interval.activity));
    html! {
        rect class=(activity) x=(format!("{left:.3}")) width=(format!("{:.3}", right - left)) height=(SIDE) {
            title { (label) "\n" (activity) ", " (describe_cycles(interval.start, interval.end)) }
        }
    }
}

fn describe_cycles(start: u64, end: u64) -> String {
    format!("{} cycles from {}", count(end - start), count(start))
}
