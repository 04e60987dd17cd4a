//! Says in words what limits a run and what would help, so that a user need not read a timeline. The bottleneck is
//! whichever cause takes the largest share of the used tiles' time.

use super::units::{bytes, count, count_of, percent, ratio, three_digits};
use super::usage::{TileLoad, Usage};
use super::{Activity, Profile};

/// If at most this fraction of the tiles is used, the advice is to use the others, which would gain more than speeding
/// up the used ones.
const FEW_TILES: f64 = 0.5;
/// A channel or HBM that is busy for this fraction of the time counts as saturated: overlapping more transfers with
/// compute would gain little.
const SATURATED: f64 = 0.8;
/// If [`Profile::balance`] is below this, the busiest tile's total work explains why the others wait. Otherwise the
/// imbalance must lie within single steps.
const UNEVEN: f64 = 0.8;

enum BottleneckCause {
    Compute,
    Exchange,
    Transfers,
    Imbalance,
    Latency,
}

impl Profile {
    /// One or two sentences on what limits this run, and what would help.
    pub fn bottleneck(&self) -> String {
        explain(self, &Usage::of(self))
    }
}

pub(super) fn explain(profile: &Profile, usage: &Usage) -> String {
    if let Some(longest) = profile.products.iter().max_by_key(|product| product.counts.cycles) {
        return longest.bottleneck();
    }
    let Some(slowest) = usage.slowest().filter(|_| profile.cycles > 0) else {
        return "No tile had any work to do.".to_string();
    };
    if let Some([rate, peak]) = profile.hbm_gb_per_s().filter(|[rate, peak]| *rate >= SATURATED * peak) {
        return format!(
            "HBM limits this run: the tiles together use {} of its {} GB/s, so more tiles would gain little. \
             Moving fewer bytes, by narrower types or more reuse, would help.",
            percent(rate / peak),
            three_digits(peak)
        );
    }
    let shares = usage.shares();
    let latency = ratio(fixed_cycles(profile, usage, slowest) as f64, profile.cycles as f64);
    let causes = [
        (BottleneckCause::Latency, latency),
        (BottleneckCause::Imbalance, shares.sync + shares.idle - latency),
        (BottleneckCause::Transfers, shares.wait),
        (BottleneckCause::Exchange, shares.exchange),
        (BottleneckCause::Compute, shares.compute),
    ];
    let (cause, share) = causes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are causes");
    let share = percent(share);
    let (used, total) = (usage.loads.len(), profile.tiles.len());
    match cause {
        BottleneckCause::Latency | BottleneckCause::Imbalance if profile.bucket_passes > 0 => format!(
            "Overflowing buckets limit this run: they are passed on {} time{}, and tiles spend {} of their time \
             waiting for the few that find work in them. Declaring the matrix static, or a larger bucket_room, \
             would help.",
            count(profile.bucket_passes),
            if profile.bucket_passes == 1 { "" } else { "s" },
            percent(shares.sync + shares.idle)
        ),
        BottleneckCause::Latency => format!(
            "The latency of syncs and of starting up takes {share} of the time: there is too little work to hide it. \
             A larger problem, or fewer steps, would help."
        ),
        _ if used as f64 <= FEW_TILES * total as f64 => format!(
            "The work is on only {} tiles. \
             Splitting it into more pieces, or a larger problem, would put the rest to use.",
            count_of(used, total)
        ),
        BottleneckCause::Imbalance if usage.balance() < UNEVEN => format!(
            "Imbalance limits this run: tile {} is busy for {} cycles, {} times the mean, and tiles spend {share} of \
             their time waiting for others. Dividing the non-zeros more evenly would help.",
            slowest.tile,
            count(slowest.busy()),
            three_digits(ratio(1.0, usage.balance())),
        ),
        BottleneckCause::Imbalance => format!(
            "Imbalance within steps limits this run: tiles spend {share} of their time waiting for others, though \
             their totals are close (tile {} has the most). Evening out each step, or fewer steps, would help.",
            slowest.tile
        ),
        BottleneckCause::Transfers if shares.transfer >= SATURATED => format!(
            "Transfers limit this run: tiles wait for them for {share} of the time, with their channels busy for {}. \
             Moving fewer bytes, by narrower types or more reuse, would help.",
            percent(shares.transfer)
        ),
        BottleneckCause::Transfers => format!(
            "Tiles wait for transfers for {share} of the time, and their channels are idle for {}, as latency_ns \
             passes or they compute. Larger transfers, or starting them earlier, would help.",
            percent(1.0 - shares.transfer)
        ),
        BottleneckCause::Exchange => format!(
            "Exchange limits this run: moving {} takes {share} of the tiles' time. \
             Narrower types, or a split that copies operands to fewer tiles, would help.",
            bytes(profile.moved_bytes)
        ),
        BottleneckCause::Compute => format!(
            "Compute limits this run: it takes {share} of the tiles' time. \
             Fewer cycles for each non-zero, as blocks or narrower types give, would help."
        ),
    }
}

/// Estimates the cycles that tiles would spend in sync or idle even if the work were divided perfectly.
///
/// The last tile to reach a barrier waits for no other, so the shortest sync interval is taken as the latency of every
/// sync.
fn fixed_cycles(profile: &Profile, usage: &Usage, slowest: &TileLoad) -> u64 {
    let syncs = |load: &TileLoad| {
        profile.tiles[load.tile].disjoint_intervals().filter(|interval| interval.activity == Activity::Sync)
    };
    let latency = usage.loads.iter().flat_map(syncs).map(|sync| sync.cycles()).min().unwrap_or(0);
    let idle = usage.loads.iter().map(|load| usage.idle(load)).min().unwrap_or(0);
    latency * syncs(slowest).count() as u64 + idle
}
