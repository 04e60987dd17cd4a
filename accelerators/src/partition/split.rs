//! How a task's axes are cut, and what follows from that for each window.

use super::task::{Span, Task, Window};

/// An axis in `parts * steps` chunks. Part `p` takes those from number `p * steps` on.
#[derive(Clone, Debug)]
pub struct Cut {
    pub parts: u64,
    pub steps: u64,
    /// The size of the largest chunk.
    pub chunk: u64,
    /// Where each starts and the last ends, unless they are even.
    pub bounds: Option<Vec<u64>>,
}

impl Cut {
    pub fn even(size: u64, granule: u64, parts: u64, steps: u64) -> Cut {
        let chunk = size.div_ceil(parts * steps).div_ceil(granule).saturating_mul(granule);
        let parts = size.div_ceil(chunk.max(1).saturating_mul(steps)).max(1);
        Cut { parts, steps: steps.min(size.div_ceil(chunk.max(1))).max(1), chunk: chunk.min(size), bounds: None }
    }

    pub fn chunks(&self) -> u64 {
        self.parts * self.steps
    }

    /// The number of the chunk that holds a coordinate.
    pub fn find(&self, coordinate: u64) -> u64 {
        self.bounds.as_ref().map_or_else(
            || coordinate / self.chunk,
            |bounds| bounds.partition_point(|&own| own <= coordinate) as u64 - 1,
        )
    }
}

#[derive(Clone, Debug)]
pub struct Split {
    pub cuts: Vec<Cut>,
    /// The axes as the grid's parallel dimensions. Neighbouring tiles differ in the last.
    pub order: Vec<usize>,
    /// The most entries in a chunk of each of the main job's inputs and then of its output, once they have been counted.
    pub loads: Option<Vec<f64>>,
}

impl Split {
    pub fn tiles(&self) -> u64 {
        self.cuts.iter().map(|cut| cut.parts).product()
    }

    pub fn steps(&self) -> u64 {
        self.cuts.iter().fold(1, |steps, cut| steps.saturating_mul(cut.steps))
    }

    /// The most coordinates that a span has.
    pub fn extent(&self, span: Span) -> u64 {
        match span {
            Span::Whole(size) => size,
            Span::Axis(axis) => self.cuts[axis].chunk,
            Span::Halo { axis, weight, low, high, size } => {
                size.min(((self.cuts[axis].chunk as i64 - 1) * weight + high - low + 1).max(0) as u64)
            }
        }
    }

    pub fn points(&self, spans: &[Span]) -> f64 {
        spans.iter().map(|&span| self.extent(span) as f64).product()
    }

    /// For how many steps at a time a window stays the same. The last axis steps fastest.
    pub fn period(&self, task: &Task, window: &Window) -> u64 {
        let follows =
            |axis: usize| (0..task.axes.len()).any(|own| task.axes[own].leader == Some(axis) && window.uses(own));
        let still = self
            .cuts
            .iter()
            .enumerate()
            .rev()
            .take_while(|&(axis, cut)| cut.steps == 1 || !(window.uses(axis) || follows(axis)));
        still.fold(1, |period, (_, cut)| period.saturating_mul(cut.steps))
    }

    /// How many tiles, and how many steps of each, add to one partial result.
    pub fn reducers(&self, task: &Task) -> (u64, u64) {
        task.reduced().map_or((1, 1), |axis| {
            (self.cuts[axis].parts, self.cuts[task.main.indices.len()..].iter().map(|cut| cut.steps).product())
        })
    }

    /// The same, with chunks no larger than a `slice` along its axis.
    pub fn sliced(&self, slice: Option<(usize, u64)>) -> Split {
        let mut sliced = self.clone();
        slice.into_iter().for_each(|(axis, size)| sliced.cuts[axis].chunk = size);
        sliced
    }

    /// The axis along which the tiles that share a partial result divide the work of finishing it, and the size of a share.
    pub fn slice(&self, task: &Task, lanes: u64) -> Option<(usize, u64)> {
        let (spans, peers) = (&task.main.output.spans, self.reducers(task).0);
        let share = |(dimension, span): (usize, &Span)| {
            let size = self.extent(*span).div_ceil(peers).next_multiple_of(if dimension + 1 == spans.len() {
                lanes
            } else {
                1
            });
            Some((span.axis()?, size.min(self.extent(*span))))
        };
        let part = |&(axis, size): &(usize, u64)| size as f64 / self.cuts[axis].chunk.max(1) as f64;
        spans
            .iter()
            .enumerate()
            .filter_map(share)
            .min_by(|left, right| part(left).total_cmp(&part(right)))
            .filter(|_| peers > 1)
    }
}
