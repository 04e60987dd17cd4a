//! Generates random storage formats, both built-in ones and ones that are declared level by level.

use rand::seq::SliceRandom;

use super::{Generator, Style};
use crate::model::{Element, ElementKind, Format, Level, LevelKind, Part};

/// The N and M of the N:M formats to choose from.
const GROUPS: [[usize; 2]; 6] = [[2, 4], [2, 4], [1, 2], [1, 4], [3, 8], [2, 3]];

impl Generator {
    pub(super) fn format(&mut self, rank: usize, element: Element, dense_share: f64) -> Format {
        if rank > 0 && self.style == Style::Hypersparse {
            let names: &[&str] = if rank == 2 { &["dcsr", "dcsc", "coo"] } else { &["csf", "coo"] };
            return Format::built_in(self.pick(names), [0, 0], rank);
        }
        if rank == 0 || self.chance(dense_share) {
            return Format::dense(rank);
        }
        let mut format = if self.chance(0.6) { self.built_in(rank) } else { self.declared_format(rank) };
        if format.levels.iter().any(Level::has_positions) && self.chance(0.15) {
            format.position_bits = Some(self.pick(&[8, 16, 32, 64]));
        }
        if !format.is_dense() && self.chance(0.15) {
            format.coordinate_bits = Some(self.pick(&[8, 16, 32, 64]));
        }
        if self.style == Style::General && self.chance(0.1) {
            let fill_value = self.pick(match element.kind() {
                ElementKind::Float => &[f64::INFINITY, f64::INFINITY, f64::NEG_INFINITY, 1.0, 1.0, -0.5],
                ElementKind::Bool => &[1.0],
                _ => &[1.0, 1.0, 2.0],
            });
            set_fill_value(&mut format, fill_value);
        }
        format
    }

    fn built_in(&mut self, rank: usize) -> Format {
        let name = match rank {
            1 => self.pick(&["csf", "csf", "coo", "coo", "nm"]),
            _ => self.pick(&[
                "csr", "csr", "csr", "csc", "csc", "dcsr", "dcsc", "coo", "csf", "bsr", "bsr", "nm", "dia", "ell",
            ]),
        };
        let sizes = if name == "nm" { self.pick(&GROUPS) } else { [self.block(), self.block()] };
        Format::built_in(name, sizes, rank)
    }

    fn block(&mut self) -> usize {
        self.pick(&[1, 2, 2, 2, 3, 3, 4, 4, 8, 16])
    }

    fn declared_format(&mut self, rank: usize) -> Format {
        let mut axes: Vec<usize> = (0..rank).collect();
        axes.shuffle(&mut self.random);
        let mut levels: Vec<Level> =
            axes.into_iter().map(|axis| Level::new(axis, Part::Whole, LevelKind::Dense)).collect();
        let structured = self.chance(0.08).then(|| {
            let ([kept_per_group, group], split) = (self.pick(&GROUPS), self.between(0, rank - 1));
            levels[split].part = Part::Quotient(group);
            Level::new(levels[split].axis, Part::Remainder(group), LevelKind::Structured(kept_per_group))
        });
        let is_blocked = self.chance(0.35);
        for level_index in 0..rank {
            if is_blocked && levels[level_index].part == Part::Whole && self.chance(0.7) {
                let block = self.block().min(4);
                levels[level_index].part = Part::Quotient(block);
                levels.push(Level::new(levels[level_index].axis, Part::Remainder(block), LevelKind::Dense));
            }
        }
        if self.chance(0.2) {
            levels.shuffle(&mut self.random);
        }
        // Blocks are mostly dense inside.
        let sparse_depth = if self.chance(0.75) { rank } else { levels.len() };
        if !self.chance(if structured.is_some() { 0.6 } else { 0.12 }) {
            self.choose_kinds(&mut levels[..sparse_depth]);
        }
        levels.extend(structured);
        Format { levels, ..Format::default() }
    }

    /// Gives each level a random kind and properties. A level with positions may be followed by singleton levels.
    fn choose_kinds(&mut self, levels: &mut [Level]) {
        use LevelKind::*;
        let mut level_index = 0;
        while level_index < levels.len() {
            let is_leading = levels[..level_index].iter().all(|level| level.kind == Batch);
            let batch = if is_leading && level_index + 1 < levels.len() { 2 } else { 0 };
            let kind = self.weighted(&[(4, Dense), (batch, Batch), (9, Compressed), (2, Loose), (1, Padded)]);
            levels[level_index].kind = kind;
            let has_singletons = levels[level_index].has_positions() && self.chance(0.3);
            let last = if has_singletons {
                self.between((level_index + 1).min(levels.len() - 1), levels.len() - 1)
            } else {
                level_index
            };
            for (offset, level) in levels[level_index..=last].iter_mut().enumerate() {
                level.kind = if offset == 0 { kind } else { Singleton };
                let properties = [
                    ("nonunique", level_index + offset < last || self.chance(0.08)),
                    ("nonordered", self.chance(0.15)),
                    ("soa", offset > 0 && self.chance(0.2)),
                ];
                level.properties = properties
                    .into_iter()
                    .filter(|&(_, is_chosen)| is_chosen && !level.is_dense())
                    .map(|(name, _)| name)
                    .collect();
            }
            level_index = last + 1;
        }
    }
}

/// Sets the fill value, unless the format is dense or N:M. For those the manual gives `implicitVal` no meaning.
pub fn set_fill_value(format: &mut Format, fill_value: f64) {
    if !format.is_dense() && format.kept_per_group().is_none() {
        format.fill_value = fill_value;
    }
}
