//! Finds the split with the least estimated cycles among those that fit a tile.
//!
//! Splits are first judged as if entries were spread evenly. The best are then balanced by entries, and judged by their
//! fullest chunks. A split that does not fit takes more steps, along whichever axis costs least.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::estimate::{Cost, Model};
use super::split::{Cut, Split};
use super::task::{Span, Window};

const MAX_STEPS: u64 = 1 << 15;

/// How many splits are balanced at most, and how many entries may be counted to do so once one has been found.
const MAX_BALANCED: usize = 48;
const MAX_COUNTED: f64 = 2e7;

/// In balancing, a coordinate weighs as much as this many entries, for what dense tensors hold along it.
const COORDINATE_WEIGHT: f64 = 2.0;

/// The best split, or else the one that came nearest to fitting in `budget` bytes.
pub fn run(model: &Model, budget: f64) -> Result<(Split, Cost), (Split, Cost)> {
    let by_cycles = |left: &(Split, Cost), right: &(Split, Cost)| {
        left.1.cycles.total_cmp(&right.1.cycles).then(left.0.tiles().cmp(&right.0.tiles()))
    };
    let mut unstepped = Vec::new();
    enumerate(model, &mut Vec::new(), model.machine.tiles, &mut unstepped);
    unstepped.sort_by(by_cycles);
    let (mut fitting, mut nearest, mut least) = (Vec::new(), unstepped[0].clone(), f64::INFINITY);
    let mut keep = |outcome: Result<_, (Split, Cost)>| {
        outcome
            .map_err(|miss| nearest = std::cmp::min_by(nearest.clone(), miss, |a, b| a.1.bytes.total_cmp(&b.1.bytes)))
            .ok()
    };
    for candidate in unstepped {
        // More steps never make a split quicker.
        if candidate.1.cycles > 2.0 * least {
            break;
        }
        fitting.extend(
            keep(with_steps(model, candidate, budget, &|split| split))
                .inspect(|found| least = least.min(found.1.cycles)),
        );
    }
    fitting.sort_by(by_cycles);

    let is_balanced = |window: &&Window| !window.encoding.is_dense() && !model.task.is_bucketed(window);
    let entries: f64 =
        model.windows().filter(is_balanced).map(|window| model.patterns[&window.tensor].blocks() as f64).sum();
    let (mut best, mut seen): (Option<(Split, Cost)>, _) = (None, Vec::new());
    let counted = Cell::new(0.0);
    let refine = |split| {
        counted.set(counted.get() + entries);
        balanced(model, split)
    };
    for (split, hoped) in fitting {
        // Uneven entries hurt alike where the sparse tensors are cut alike.
        let is_sparse = |axis: &usize| model.windows().filter(is_balanced).any(|window| window.uses(*axis));
        let kind: Vec<u32> =
            (0..split.cuts.len()).filter(is_sparse).map(|axis| split.cuts[axis].parts.pow(2).ilog2()).collect();
        let is_spent = best.as_ref().is_some_and(|best| hoped.cycles >= best.1.cycles || counted.get() > MAX_COUNTED);
        if is_spent || seen.len() == MAX_BALANCED {
            break;
        }
        if !seen.contains(&kind) {
            seen.push(kind);
            let split = refine(split);
            let found = keep(with_steps(model, (split.clone(), model.cost(&split)), budget, &refine));
            best = best.into_iter().chain(found).min_by(by_cycles);
        }
    }
    best.ok_or(nearest)
}

/// 1, 2, 3 and on in steps of about an eighth, with every even number that `most` allows for last.
fn ladder(most: u64) -> Vec<u64> {
    let next = |&parts: &u64| Some(if parts < 8 { parts + 1 } else { parts + (1 << (parts.ilog2() - 2)) });
    std::iter::successors(Some(1), next)
        .take_while(|&parts| parts < most)
        .chain([most, most - most % 2])
        .filter(|&parts| parts > 0)
        .collect()
}

/// Adds each way to cut the axes after `cuts` over up to this many `tiles`, in one step.
fn enumerate(model: &Model, cuts: &mut Vec<Cut>, tiles: u64, found: &mut Vec<(Split, Cost)>) {
    let Some(axis) = model.task.axes.get(cuts.len()) else { return found.push(ordered(model, cuts.clone())) };
    let mut options: Vec<Cut> = ladder(tiles.min(axis.most_parts))
        .into_iter()
        .map(|parts| Cut::even(axis.size, axis.granule, parts, 1))
        .collect();
    options.sort_by_key(|cut| cut.parts);
    options.dedup_by_key(|cut| cut.parts);
    for cut in options {
        let left = tiles / cut.parts;
        cuts.push(cut);
        enumerate(model, cuts, left, found);
        cuts.pop();
    }
}

/// `cuts`, with the order of the grid that lets neighbours share the most.
fn ordered(model: &Model, mut cuts: Vec<Cut>) -> (Split, Cost) {
    let (task, axes) = (model.task, &model.task.axes);
    for (number, leader) in axes.iter().enumerate().filter_map(|(number, axis)| Some((number, axis.leader?))) {
        cuts[number].chunk = axes[number].size.div_ceil(cuts[leader].chunks());
    }
    let mut order: Vec<usize> = (0..axes.len()).collect();
    if let Some(matrix) = task.bucketed() {
        order.sort_by_key(|&axis| matrix.spans.iter().position(|span| span.axis() == Some(axis)).unwrap_or(usize::MAX));
    } else {
        order.retain(|&axis| cuts[axis].parts > 1);
    }
    let mut split = Split { cuts, order, loads: None };
    if model.machine.exchange().is_some() && task.bucketed().is_none() {
        let shared = |&axis: &usize| {
            let inputs =
                task.main.inputs.iter().filter(|input| !input.uses(axis) && split.cuts[axis].parts.is_multiple_of(2));
            inputs.map(|input| model.bytes(&split, input) as u64).sum::<u64>()
        };
        let mut order = split.order.clone();
        order.sort_by_key(shared);
        split.order = order;
    }
    let cost = model.cost(&split);
    (split, cost)
}

/// Doubles the steps of one axis after another until the split, as `refine` leaves it, fits.
fn with_steps(
    model: &Model,
    mut current: (Split, Cost),
    budget: f64,
    refine: &dyn Fn(Split) -> Split,
) -> Result<(Split, Cost), (Split, Cost)> {
    while current.1.bytes > budget {
        let doubled = |(number, axis): (usize, &super::task::Axis)| {
            let mut cuts: Vec<Cut> = current
                .0
                .cuts
                .iter()
                .zip(&model.task.axes)
                .map(|(cut, own)| Cut::even(own.size, own.granule, cut.parts, cut.steps))
                .collect();
            cuts[number] = Cut::even(axis.size, axis.granule, cuts[number].parts, 2 * cuts[number].steps);
            let is_finer = axis.may_step && cuts[number].chunks() > current.0.cuts[number].chunks();
            is_finer
                .then(|| refine(ordered(model, cuts).0))
                .filter(|split| split.steps() <= MAX_STEPS)
                .map(|split| (model.cost(&split), split))
        };
        let price = |cost: &Cost| cost.cycles * cost.bytes.max(budget);
        let options = model.task.axes.iter().enumerate().filter_map(doubled);
        let options = options.filter(|(cost, _)| cost.bytes < current.1.bytes);
        let Some((cost, split)) = options.min_by(|left, right| price(&left.0).total_cmp(&price(&right.0))) else {
            return Err(current);
        };
        current = (split, cost);
    }
    Ok(current)
}

/// The same split, with chunks of equal weight along the sparse windows' axes, and the entries in the fullest counted.
fn balanced(model: &Model, mut split: Split) -> Split {
    if model.task.bucketed().is_some() {
        return split;
    }
    let sparse = || model.windows().filter(|window| !window.encoding.is_dense());
    for (number, axis) in model.task.axes.iter().enumerate() {
        let along = |window: &Window| {
            window
                .spans
                .iter()
                .position(|&span| span == Span::Axis(number))
                .map(|at| (&model.patterns[&window.tensor], at))
        };
        let (sources, chunks): (Vec<_>, _) = (sparse().filter_map(along).collect(), split.cuts[number].chunks());
        if let Some(leader) = axis.leader {
            let (rows, pattern) = (&split.cuts[leader], sources[0].0);
            let starts = rows.bounds.clone().unwrap_or_else(|| vec![0, u64::MAX]);
            split.cuts[number].chunk = starts
                .windows(2)
                .map(|pair| pattern.before(0, pair[1]) - pattern.before(0, pair[0]))
                .max()
                .unwrap_or(0);
        } else if !sources.is_empty() && chunks > 1 {
            let entries =
                |at: u64| sources.iter().map(|(pattern, dimension)| pattern.before(*dimension, at) as f64).sum::<f64>();
            let is_held_densely = model.windows().any(|window| {
                window.uses(number) && (window.encoding.is_dense() || window.encoding.levels()[0].is_full())
            });
            let each = if is_held_densely {
                COORDINATE_WEIGHT.max(entries(axis.size) / axis.size as f64 / 8.0)
            } else {
                1.0 / axis.size as f64
            };
            let (weight, places) = (|at: u64| entries(at) + each * at as f64, axis.size.div_ceil(axis.granule));
            let (total, coordinate) = (weight(axis.size), |place: u64| (place * axis.granule).min(axis.size));
            let bound = |chunk: u64| {
                let (wanted, mut low, mut high) = (total * chunk as f64 / chunks as f64, 0, places);
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    (low, high) = if weight(coordinate(middle)) <= wanted { (middle, high) } else { (low, middle) };
                }
                coordinate(if 2.0 * wanted < weight(coordinate(low)) + weight(coordinate(high)) { low } else { high })
            };
            let bounds: Vec<u64> = [0].into_iter().chain((1..chunks).map(bound)).chain([axis.size]).collect();
            let chunk = bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
            split.cuts[number] = Cut { chunk, bounds: Some(bounds), ..split.cuts[number] };
        }
    }
    split.loads = Some(
        model
            .windows()
            .map(|window| if window.encoding.is_dense() { 0.0 } else { most_entries(model, &split, window) })
            .collect(),
    );
    split
}

fn most_entries(model: &Model, split: &Split, window: &Window) -> f64 {
    let pattern = &model.patterns[&window.tensor];
    let mut cells = vec![0u64; pattern.blocks() as usize];
    let mut halos = 1.0;
    for (span, coordinates) in window.spans.iter().zip(&pattern.coordinates) {
        let Some(axis) = span.axis().filter(|&axis| split.cuts[axis].chunks() > 1) else { continue };
        let (cut, extent) = (&split.cuts[axis], split.extent(*span).max(1));
        // A halo lies in at most two stretches of its own size.
        let is_a_halo = matches!(span, Span::Halo { .. });
        halos *= if is_a_halo { 2.0 } else { 1.0 };
        let place = |at: u64| if is_a_halo { at / extent } else { cut.find(at) };
        cells
            .iter_mut()
            .zip(coordinates)
            .for_each(|(cell, &at)| *cell = cell.wrapping_mul(1 << 21 | 1).wrapping_add(place(at)));
    }
    let mut counts: FxHashMap<u64, u64> = FxHashMap::default();
    cells.chunk_by(|left, right| left == right).for_each(|run| *counts.entry(run[0]).or_default() += run.len() as u64);
    (halos * (counts.into_values().max().unwrap_or(0) * pattern.area) as f64).min(pattern.entries())
}
