//! A *tile grid*: how many parts and steps each axis of a mapping is cut into. The search chooses a grid, and the sizes
//! of all windows and buffers follow from it.

use super::mapping::{TensorWindow, TileMapping, WindowSpan};

/// The division of one axis into `parts * steps` chunks. Part `p` has the chunks `p * steps..(p + 1) * steps`.
#[derive(Clone, Debug)]
pub struct AxisCut {
    pub parts: u64,
    pub steps: u64,
    /// The size of the largest chunk.
    pub chunk_size: u64,
    /// The first coordinate of each chunk, and then the end of the axis. `None` if chunks start every `chunk_size`.
    pub bounds: Option<Vec<u64>>,
}

impl AxisCut {
    /// Cuts `size` coordinates into equal chunks that start at multiples of `alignment`. The result has fewer parts or
    /// steps than asked for if the last would be empty.
    pub fn even(size: u64, alignment: u64, parts: u64, steps: u64) -> AxisCut {
        let chunk_size = size.div_ceil(parts * steps).div_ceil(alignment).saturating_mul(alignment);
        let parts = size.div_ceil(chunk_size.max(1).saturating_mul(steps)).max(1);
        AxisCut {
            parts,
            steps: steps.min(size.div_ceil(chunk_size.max(1))).max(1),
            chunk_size: chunk_size.min(size),
            bounds: None,
        }
    }

    pub fn chunks(&self) -> u64 {
        self.parts * self.steps
    }

    /// The position along the axis of the chunk that contains `coordinate`.
    pub fn chunk_containing(&self, coordinate: u64) -> u64 {
        self.bounds.as_ref().map_or_else(
            || coordinate / self.chunk_size,
            |bounds| bounds.partition_point(|&start| start <= coordinate) as u64 - 1,
        )
    }
}

/// The piece of a chunk that each peer finishes, when several tiles have reduced into the same elements.
#[derive(Clone, Copy)]
pub struct FinishShare {
    /// The axis along which the peers divide the chunk.
    pub axis: usize,
    /// How many coordinates of that axis each peer takes.
    pub size: u64,
}

/// One cut for each axis of the mapping.
#[derive(Clone, Debug)]
pub struct TileGrid {
    pub cuts: Vec<AxisCut>,
    /// The axes that are parallel dimensions of the `tile.grid`, outermost first. Neighbouring tiles differ in the
    /// last.
    pub order: Vec<usize>,
    /// The entries in the fullest window of each of the main job's inputs, and then of its output. `None` until the
    /// search has counted them.
    pub max_entries: Option<Vec<f64>>,
}

impl TileGrid {
    pub fn tiles(&self) -> u64 {
        self.cuts.iter().map(|cut| cut.parts).product()
    }

    pub fn steps(&self) -> u64 {
        self.cuts.iter().fold(1, |steps, cut| steps.saturating_mul(cut.steps))
    }

    /// The most coordinates that `span` covers on any tile, in any step.
    pub fn extent(&self, span: WindowSpan) -> u64 {
        match span {
            WindowSpan::Whole(size) => size,
            WindowSpan::Axis(axis) => self.cuts[axis].chunk_size,
            WindowSpan::Halo { axis, weight, low, high, size } => {
                size.min(((self.cuts[axis].chunk_size as i64 - 1) * weight + high - low + 1).max(0) as u64)
            }
        }
    }

    /// The elements, stored or not, of the largest window with these `spans`.
    pub fn points(&self, spans: &[WindowSpan]) -> f64 {
        spans.iter().map(|&span| self.extent(span) as f64).product()
    }

    /// For how many consecutive steps `window` stays the same, and so need not be copied again. The last axis steps
    /// fastest.
    pub fn reuse_period(&self, mapping: &TileMapping, window: &TensorWindow) -> u64 {
        let uses_entries_of = |axis: usize| {
            (0..mapping.axes.len())
                .any(|entry_axis| mapping.axes[entry_axis].row_axis == Some(axis) && window.uses(entry_axis))
        };
        let unused_inner_axes = self
            .cuts
            .iter()
            .enumerate()
            .rev()
            .take_while(|&(axis, cut)| cut.steps == 1 || !(window.uses(axis) || uses_entries_of(axis)));
        unused_inner_axes.fold(1, |period, (_, cut)| period.saturating_mul(cut.steps))
    }

    /// How many tiles reduce into the same elements of the result. 1 if no reduction is divided among tiles.
    pub fn peers(&self, mapping: &TileMapping) -> u64 {
        mapping.reduction_axis().map_or(1, |axis| self.cuts[axis].parts)
    }

    /// How many consecutive steps of a tile accumulate into one partial result.
    pub fn reduction_steps(&self, mapping: &TileMapping) -> u64 {
        mapping
            .reduction_axis()
            .map_or(1, |_| self.cuts[mapping.main.indices.len()..].iter().map(|cut| cut.steps).product())
    }

    /// This grid as the finish job sees it, with the chunks of the `share`'s axis narrowed to one share.
    pub fn narrowed_to(&self, share: Option<FinishShare>) -> TileGrid {
        let mut narrowed = self.clone();
        if let Some(FinishShare { axis, size }) = share {
            narrowed.cuts[axis].chunk_size = size;
        }
        narrowed
    }

    /// Divides the finishing of a chunk among its peers, along the axis that leaves each the smallest fraction. A share
    /// of the last dimension is a multiple of `lanes`. Returns `None` if there is only one peer, or no axis to divide.
    pub fn finish_share(&self, mapping: &TileMapping, lanes: u64) -> Option<FinishShare> {
        let (spans, peers) = (&mapping.main.output.spans, self.peers(mapping));
        let share = |(dimension, span): (usize, &WindowSpan)| {
            let size = self.extent(*span).div_ceil(peers).next_multiple_of(if dimension + 1 == spans.len() {
                lanes
            } else {
                1
            });
            Some(FinishShare { axis: span.axis()?, size: size.min(self.extent(*span)) })
        };
        let fraction =
            |&FinishShare { axis, size }: &FinishShare| size as f64 / self.cuts[axis].chunk_size.max(1) as f64;
        spans
            .iter()
            .enumerate()
            .filter_map(share)
            .min_by(|left, right| fraction(left).total_cmp(&fraction(right)))
            .filter(|_| peers > 1)
    }
}
