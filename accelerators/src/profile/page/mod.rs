//! The report for a browser: a run as one self-contained web page. Each section has a file in this folder, and `chart`
//! and `window` hold what they share.
//!
//! The page has no scripts, and `maud` escapes all text, so names from the user cannot inject markup. The page's size
//! does not grow with the number of intervals.

mod chart;
mod labels;
mod load;
mod memory;
mod product;
mod timeline;
mod window;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::units::{bytes, count, flops, frequency, percent, three_digits, time};
use super::usage::Usage;
use super::{Profile, TimeShares, bottleneck};

impl Profile {
    /// A page of figures and charts, which needs no other file and no network.
    pub fn html(&self) -> String {
        let usage = Usage::of(self);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (self.kernel) " on " (self.machine) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    header {
                        p.caption { "A run simulated by sparsec" }
                        h1 { (self.kernel) span.quiet { " on " } (self.machine) }
                    }
                    (headlines(self, &usage))
                    section #bottleneck {
                        h2 { "What limits it" }
                        p.verdict { (bottleneck::explain(self, &usage)) }
                        (share_bar(usage.shares()))
                        @if !self.notes.is_empty() {
                            ul #notes { @for note in &self.notes { li { (note) } } }
                        }
                    }
                    @for product in &self.products { (product::sections(product)) }
                    @if self.cycles > 0 && !usage.loads.is_empty() {
                        (timeline::sections(self, &usage))
                        (labels::section(self, &usage))
                        @if self.products.is_empty() { (load::section(self, &usage)) }
                    }
                    @if self.peak_memory() > 0 { (memory::section(self)) }
                    @if !self.settings.is_empty() { (settings(self)) }
                }
            }
        };
        page.into_string()
    }
}

fn headlines(profile: &Profile, usage: &Usage) -> Markup {
    let figure = |name: &str, value: String, detail: String| {
        let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
        html! { div { dt { (name) } dd.value { (number) small { (unit) } } dd.caption { (detail) } } }
    };
    let clock = format!("{} cycles at {}", count(profile.cycles), frequency(profile.clock_hz));
    let moved = format!("{} moved in all", bytes(profile.moved_bytes));
    html! {
        dl #headlines {
            (figure("Time", time(profile.seconds_of(profile.cycles)), clock))
            @if let Some(rate) = profile.tflops() { (figure("Arithmetic", flops(rate), "on non-zeros".into())) }
            (figure("Results", format!("{} GB/s", three_digits(profile.gb_per_s())), moved))
            @if let Some(product) = profile.products.first() {
                @let multiplier_use = format!("{}%", three_digits(100.0 * product.counts.multiplier_use()));
                (figure("Multiplier use", multiplier_use, format!("{} dataflow", product.dataflow.name())))
            } @else {
                @let of_tiles = format!("of {}", count(profile.tiles.len() as u64));
                @let of_memory = format!("of {} a tile", bytes(profile.tile_memory));
                (figure("Tiles used", count(usage.loads.len() as u64), of_tiles))
                (figure("Balance", percent(usage.balance()), "mean load ÷ most".into()))
                (figure("Peak memory", bytes(profile.peak_memory()), of_memory))
            }
        }
    }
}

/// A horizontal bar that is divided by the time spent in each activity, with its legend.
fn share_bar(shares: TimeShares) -> Markup {
    let parts = shares.parts().into_iter().filter(|&(_, share)| share > 0.0);
    let parts: Vec<_> = parts.map(|(name, share)| (name, share, format!("{name} {}", percent(share)))).collect();
    html! {
        .shares {
            @for (name, share, text) in &parts {
                div class=(name) style={ "width:" (chart::css(*share)) } title=(text) {}
            }
        }
        .legend { @for (name, _, text) in &parts { (chart::key(name, text)) } }
    }
}

fn settings(profile: &Profile) -> Markup {
    html! {
        section #settings {
            h2 { "The machine" }
            dl { @for (key, value) in &profile.settings { div { dt { (key) } dd { (value) } } } }
        }
    }
}
