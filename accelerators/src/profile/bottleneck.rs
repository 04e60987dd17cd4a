//! Says in words what limits a run: whichever cause takes the most of the used tiles' time.

use super::units::{bytes, count, count_of, percent, ratio, short};
use super::usage::{Load, Usage};
use super::{Activity, Profile};

/// With this share of the tiles or less, using the others would help more than anything that these could do.
const FEW_TILES: f64 = 0.5;
/// A channel, or HBM, that is busy for this share of the time gains little from more overlap.
const SATURATED: f64 = 0.8;
/// Below this balance, one tile's total explains why the others wait.
const UNEVEN: f64 = 0.8;

enum Cause {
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
            short(peak)
        );
    }
    let shares = usage.shares();
    let latency = ratio(fixed_cycles(profile, usage, slowest) as f64, profile.cycles as f64);
    let causes = [
        (Cause::Latency, latency),
        (Cause::Imbalance, shares.sync + shares.idle - latency),
        (Cause::Transfers, shares.wait),
        (Cause::Exchange, shares.exchange),
        (Cause::Compute, shares.compute),
    ];
    let (cause, share) = causes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are causes");
    let share = percent(share);
    let (used, all) = (usage.loads.len(), profile.tiles.len());
    match cause {
        Cause::Latency | Cause::Imbalance if profile.bucket_passes > 0 => format!(
            "Overflowing buckets limit this run: they are passed on {} time{}, and tiles spend {} of their time waiting \
             for the few that find work in them. Declaring the matrix static, or a larger bucket_room, would help.",
            count(profile.bucket_passes),
            if profile.bucket_passes == 1 { "" } else { "s" },
            percent(shares.sync + shares.idle)
        ),
        Cause::Latency => format!(
            "The latency of syncs and of starting up takes {share} of the time: there is too little work to hide it. \
             A larger problem, or fewer steps, would help."
        ),
        _ if used as f64 <= FEW_TILES * all as f64 => format!(
            "The work is on only {} tiles. \
             Splitting it into more pieces, or a larger problem, would put the rest to use.",
            count_of(used, all)
        ),
        Cause::Imbalance if usage.balance() < UNEVEN => format!(
            "Imbalance limits this run: tile {} is busy for {} cycles, {} times the mean, and tiles spend {share} of \
             their time waiting for others. Dividing the non-zeros more evenly would help.",
            slowest.tile,
            count(slowest.busy()),
            short(ratio(1.0, usage.balance())),
        ),
        Cause::Imbalance => format!(
            "Imbalance within steps limits this run: tiles spend {share} of their time waiting for others, though \
             their totals are close (tile {} has the most). Evening out each step, or fewer steps, would help.",
            slowest.tile
        ),
        Cause::Transfers if shares.transfer >= SATURATED => format!(
            "Transfers limit this run: tiles wait for them for {share} of the time, with their channels busy for {}. \
             Moving fewer bytes, by narrower types or more reuse, would help.",
            percent(shares.transfer)
        ),
        Cause::Transfers => format!(
            "Tiles wait for transfers for {share} of the time, and their channels are idle for {}, as latency_ns \
             passes or they compute. Larger transfers, or starting them earlier, would help.",
            percent(1.0 - shares.transfer)
        ),
        Cause::Exchange => format!(
            "Exchange limits this run: moving {} takes {share} of the tiles' time. \
             Narrower types, or a split that copies operands to fewer tiles, would help.",
            bytes(profile.moved_bytes)
        ),
        Cause::Compute => format!(
            "Compute limits this run: it takes {share} of the tiles' time. \
             Fewer cycles for each non-zero, as blocks or narrower types give, would help."
        ),
    }
}

/// An estimate of the cycles that even a perfect split would spend in sync or idle.
///
/// The last tile to reach a barrier waits for nobody, so the shortest sync is taken to be the latency of each.
fn fixed_cycles(profile: &Profile, usage: &Usage, slowest: &Load) -> u64 {
    let syncs = |load: &Load| {
        profile.tiles[load.tile].disjoint_intervals().filter(|interval| interval.activity == Activity::Sync)
    };
    let latency = usage.loads.iter().flat_map(syncs).map(|sync| sync.cycles()).min().unwrap_or(0);
    let idle = usage.loads.iter().map(|load| usage.idle(load)).min().unwrap_or(0);
    latency * syncs(slowest).count() as u64 + idle
}
