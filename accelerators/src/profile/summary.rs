//! The report for the terminal: a run in a few lines.

use super::units::{bytes, count, count_of, flops, frequency, percent, three_digits, time};
use super::usage::Usage;
use super::{ProductProfile, Profile, TimeShares, bottleneck};

impl Profile {
    /// The report as text. Each line has a key, such as `cycles`, then its value, and ends in a newline.
    pub fn summary(&self) -> String {
        let usage = Usage::of(self);
        let arithmetic = self.tflops().map_or(String::new(), |rate| format!("{} on non-zeros, ", flops(rate)));
        let tiles = count_of(usage.loads.len(), self.tiles.len());
        let mut lines = vec![
            ("cycles", count(self.cycles)),
            ("time", format!("{} at {}", time(self.seconds_of(self.cycles)), frequency(self.clock_hz))),
            ("rate", format!("{arithmetic}{} GB/s of results", three_digits(self.gb_per_s()))),
        ];
        lines.extend(
            self.hbm_gb_per_s()
                .map(|[rate, peak]| ("hbm", format!("{} of {} GB/s", three_digits(rate), three_digits(peak)))),
        );
        if self.products.is_empty() {
            lines.extend([
                ("tiles", format!("{tiles}, balance {}", percent(usage.balance()))),
                ("memory", format!("{} of {} at the peak", bytes(self.peak_memory()), bytes(self.tile_memory))),
                ("phases", phases(usage.shares())),
            ]);
        }
        lines.extend(self.products.iter().flat_map(product_lines));
        lines.push(("bound", bottleneck::explain(self, &usage)));
        lines.extend(self.notes.iter().map(|note| ("note", note.clone())));
        lines.extend(
            self.grids
                .iter()
                .filter(|_| self.products.is_empty())
                .map(|grid| ("grid", format!("{}, {} cycles", grid.title, count(grid.end.saturating_sub(grid.start))))),
        );
        // Names come from the user, and a control character in one could break a line or send commands to the terminal.
        lines.iter().map(|(key, text)| format!("{key:<9}{}\n", text.replace(char::is_control, " "))).collect()
    }
}

/// The key and the text of each line about a product on a Flexagon.
fn product_lines(product: &ProductProfile) -> Vec<(&'static str, String)> {
    let (names, columns) = product.table();
    let row = |name: &str, cells: &mut dyn Iterator<Item = &str>| {
        ("", cells.fold(format!("{name:<18}"), |line, cell| format!("{line}{cell:>15}")))
    };
    let mut lines = vec![("operands", product.operands()), ("dataflow", product.dataflow.name().into())];
    lines.extend((columns.len() > 1).then(|| row("", &mut columns.iter().map(|column| column.0.name()))));
    lines.extend(
        names
            .iter()
            .enumerate()
            .map(|(figure, name)| row(name, &mut columns.iter().map(|column| column.1[figure].as_str()))),
    );
    lines.extend(product.remarks().map(|remark| ("note", remark)));
    lines
}

/// Such as `compute 60%, exchange 10%, sync 30%`.
fn phases(shares: TimeShares) -> String {
    let parts = shares.parts().into_iter().filter(|&(_, share)| share > 0.0);
    let parts = parts.map(|(name, share)| format!("{name} {}", percent(share))).collect::<Vec<_>>().join(", ");
    if parts.is_empty() {
        "none".to_string()
    } else if shares.transfer > 0.0 {
        format!("{parts}; transfers run during {}", percent(shares.transfer))
    } else {
        parts
    }
}
