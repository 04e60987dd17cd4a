//! The figures of one matrix product C = A B on a Flexagon, and the text that reports them. A Flexagon is a single
//! tile, so the figures about tiles say little about it.
//!
//! A is the *left* factor and B the *right* one. `psum` stands for partial sum.

use serde::{Deserialize, Serialize};
use sparsec_dialects::Dataflow;

use super::units::{bytes, count, percent, ratio, three_digits};

/// What the simulator counted in one product.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProductCounts {
    pub cycles: u64,
    /// The cycles in the multiply and merge phases. What remains of `cycles` is spent waiting for DRAM.
    pub multiply_cycles: u64,
    pub merge_cycles: u64,
    /// How many multiplications each multiplier did, including the inner product's multiplications by an absent entry.
    pub multiplications: Vec<u64>,
    /// The multiplications of two stored entries.
    pub useful_products: u64,
    /// How many values the unit read and wrote, of each matrix and of partial sums.
    pub left_reads: u64,
    pub right_reads: u64,
    pub psum_reads: u64,
    pub psum_writes: u64,
    pub product_writes: u64,
    /// The most bytes of partial sums that the chip held at once.
    pub psum_peak_bytes: u64,
    /// `None` on a machine that has no DRAM model, where every access has the same latency.
    pub dram: Option<DramTraffic>,
}

/// The bytes moved to and from DRAM for each matrix, and for the partial sums.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DramTraffic {
    pub left: u64,
    pub right: u64,
    pub psums: u64,
    pub product: u64,
    /// How many lines the right factor's cache had to fetch.
    pub misses: u64,
}

#[derive(Clone, Debug)]
pub struct ProductProfile {
    pub dataflow: Dataflow,
    /// Whether the figures were read from the cache of earlier runs, and not simulated.
    pub was_saved: bool,
    /// For A, B and C: the number of stored entries, and rows times columns.
    pub sizes: [(u64, f64); 3],
    pub counts: ProductCounts,
    /// Each dataflow's counts, or why it could not be simulated. Empty unless the machine's `compare` key is set.
    pub compared: Vec<(Dataflow, Result<ProductCounts, String>)>,
}

impl ProductCounts {
    pub fn values_moved(&self) -> u64 {
        self.left_reads + self.right_reads + self.psum_reads + self.psum_writes + self.product_writes
    }

    fn stalled_cycles(&self) -> u64 {
        self.cycles - self.multiply_cycles - self.merge_cycles
    }

    /// The fraction of all multipliers' cycles in which they multiply two stored entries.
    pub fn multiplier_use(&self) -> f64 {
        ratio(self.useful_products as f64, self.cycles as f64 * self.multiplications.len() as f64)
    }

    /// The fraction of the right factor's reads that hit the cache. `None` on a machine without a cache.
    pub fn hit_rate(&self) -> Option<f64> {
        self.dram.as_ref().map(|dram| (1.0 - ratio(dram.misses as f64, self.right_reads as f64)).max(0.0))
    }

    /// Each figure with its name, as the summary and the page show them.
    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        let share = |cycles: u64| percent(ratio(cycles as f64, self.cycles as f64));
        let mut rows = vec![
            ("cycles", count(self.cycles)),
            ("multiplying", share(self.multiply_cycles)),
            ("merging", share(self.merge_cycles)),
            ("waiting for DRAM", share(self.stalled_cycles())),
            ("multiplications", count(self.multiplications.iter().sum())),
            ("multiplier use", format!("{}%", three_digits(100.0 * self.multiplier_use()))),
            ("reads of A", count(self.left_reads)),
            ("reads of B", count(self.right_reads)),
            ("partial sums kept", count(self.psum_writes)),
            ("peak sums on chip", bytes(self.psum_peak_bytes)),
            ("writes of C", count(self.product_writes)),
        ];
        if let Some((dram, hit_rate)) = self.dram.as_ref().zip(self.hit_rate()) {
            rows.push(("cache hits", format!("{:.2}%", 100.0 * hit_rate)));
            let parts = [
                ("DRAM for A", dram.left),
                ("DRAM for B", dram.right),
                ("DRAM for sums", dram.psums),
                ("DRAM for C", dram.product),
            ];
            rows.extend(parts.map(|(name, moved)| (name, bytes(moved))));
        }
        rows
    }
}

impl ProductProfile {
    /// A sentence on the entries and the density of A, B and C.
    pub(super) fn operands(&self) -> String {
        let describe = |(name, (entries, points)): (&str, (u64, f64))| {
            format!(
                "{name} has {} entries ({}% dense)",
                count(entries),
                three_digits(100.0 * ratio(entries as f64, points))
            )
        };
        ["A", "B", "C"].into_iter().zip(self.sizes).map(describe).collect::<Vec<_>>().join(", ")
    }

    /// The names of the figures, and a column of them for each dataflow that was run.
    pub(super) fn table(&self) -> (Vec<&'static str>, Vec<(Dataflow, Vec<String>)>) {
        let (names, cells): (Vec<_>, Vec<_>) = self.counts.rows().into_iter().unzip();
        let column = |(dataflow, counts): &(Dataflow, Result<ProductCounts, String>)| {
            Some((*dataflow, counts.as_ref().ok()?.rows().into_iter().map(|row| row.1).collect()))
        };
        (
            names,
            if self.compared.is_empty() {
                vec![(self.dataflow, cells)]
            } else {
                self.compared.iter().filter_map(column).collect()
            },
        )
    }

    /// Notes for under the table: each dataflow that is missing from it, and whether the figures were cached.
    pub(super) fn remarks(&self) -> impl Iterator<Item = String> {
        let missing = self.compared.iter().filter_map(|(dataflow, counts)| {
            let (name, reason) = (dataflow.name(), counts.as_ref().err()?);
            Some(format!("`{name}` is not compared: {reason}. To compare it, take smaller or sparser factors."))
        });
        missing.chain(self.was_saved.then(|| "These figures come from the cache.".into()))
    }

    pub(super) fn bottleneck(&self) -> String {
        let counts = &self.counts;
        let longest_phase = counts.stalled_cycles().max(counts.multiply_cycles).max(counts.merge_cycles);
        let (share, multiplications) =
            (percent(ratio(longest_phase as f64, counts.cycles as f64)), counts.multiplications.iter().sum::<u64>());
        match &counts.dram {
            _ if counts.cycles == 0 => "The unit had no work to do.".into(),
            Some(dram) if longest_phase == counts.stalled_cycles() && dram.psums > dram.right => format!(
                "Waiting for DRAM takes {share} of the time, and {} of partial sums go there and back. \
                 More room for them, or Gustavson's dataflow, would help.",
                bytes(dram.psums / 2)
            ),
            Some(dram) if longest_phase == counts.stalled_cycles() => {
                format!(
                    "Waiting for DRAM takes {share} of the time: the controller stalls on each of {} cache misses.",
                    count(dram.misses)
                )
            }
            _ if longest_phase == counts.merge_cycles => {
                format!("Merging takes {share} of the time: the root of the tree passes one element in a cycle.")
            }
            _ if self.dataflow == Dataflow::Inner => format!(
                "Streaming B past each batch of rows takes {share} of the time, \
                 and {} of the multiplications are by an absent zero.",
                percent(1.0 - ratio(counts.useful_products as f64, multiplications as f64))
            ),
            _ => format!(
                "Multiplying takes {share} of the time: a batch lasts as long as its longest row of B, \
                 or its busiest distribution tree."
            ),
        }
    }
}
