//! Searches for the tile grid with the fewest estimated cycles, among those whose buffers fit a tile.
//!
//! Counting a sparse tensor's entries for every grid would be slow, so the search has two rounds. The first costs all
//! grids as if entries were spread evenly. The second takes the best of them, moves their chunks' boundaries so that
//! the chunks have about equally many entries (*balancing*), and costs them by their fullest chunks. In both rounds, a
//! grid that does not fit is given more steps, along whichever axis costs least.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::cost_model::{GridCost, GridCostModel};
use super::mapping::{GridAxis, TensorWindow, WindowSpan};
use super::tile_grid::{AxisCut, TileGrid};

const MAX_STEPS: u64 = 1 << 15;

/// The most grids that the second round balances.
const MAX_BALANCED: usize = 48;

/// Once a grid that fits has been found, the second round stops after counting this many entries in all.
const MAX_COUNTED: f64 = 2e7;

/// In balancing, each coordinate counts as at least this many entries, to allow for the dense data along the axis.
const COORDINATE_WEIGHT: f64 = 2.0;

/// Returns the best grid whose buffers fit in `budget` bytes. If none fits, the error is the grid that came nearest.
pub fn run(model: &GridCostModel, budget: f64) -> Result<(TileGrid, GridCost), (TileGrid, GridCost)> {
    let by_cycles = |left: &(TileGrid, GridCost), right: &(TileGrid, GridCost)| {
        left.1.cycles.total_cmp(&right.1.cycles).then(left.0.tiles().cmp(&right.0.tiles()))
    };
    let mut unstepped = Vec::new();
    enumerate(model, &mut Vec::new(), model.machine.tiles, &mut unstepped);
    unstepped.sort_by(by_cycles);
    let (mut fitting, mut nearest, mut least_cycles) = (Vec::new(), unstepped[0].clone(), f64::INFINITY);
    let mut record_miss = |outcome: Result<_, (TileGrid, GridCost)>| {
        outcome
            .map_err(|miss| nearest = std::cmp::min_by(nearest.clone(), miss, |a, b| a.1.bytes.total_cmp(&b.1.bytes)))
            .ok()
    };
    for candidate in unstepped {
        // More steps never make a grid quicker, so this candidate and the slower ones after it cannot win.
        if candidate.1.cycles > 2.0 * least_cycles {
            break;
        }
        fitting.extend(
            record_miss(add_steps_until_fit(model, candidate, budget, &|grid| grid))
                .inspect(|found| least_cycles = least_cycles.min(found.1.cycles)),
        );
    }
    fitting.sort_by(by_cycles);

    let needs_balancing = |window: &&TensorWindow| !window.encoding.is_dense() && !model.mapping.is_bucketed(window);
    let entries: f64 =
        model.windows().filter(needs_balancing).map(|window| model.patterns[&window.tensor].blocks() as f64).sum();
    let (mut best, mut seen): (Option<(TileGrid, GridCost)>, _) = (None, Vec::new());
    let counted = Cell::new(0.0);
    let refine = |grid| {
        counted.set(counted.get() + entries);
        balance(model, grid)
    };
    for (grid, even_cost) in fitting {
        // Grids that cut the sparse tensors into similar numbers of parts suffer alike from uneven entries. So only the
        // best grid is tried from each class, within which those numbers differ by less than a factor of sqrt(2).
        let is_sparse = |axis: &usize| model.windows().filter(needs_balancing).any(|window| window.uses(*axis));
        let class: Vec<u32> =
            (0..grid.cuts.len()).filter(is_sparse).map(|axis| grid.cuts[axis].parts.pow(2).ilog2()).collect();
        let should_stop =
            best.as_ref().is_some_and(|best| even_cost.cycles >= best.1.cycles || counted.get() > MAX_COUNTED);
        if should_stop || seen.len() == MAX_BALANCED {
            break;
        }
        if !seen.contains(&class) {
            seen.push(class);
            let grid = refine(grid);
            let found = record_miss(add_steps_until_fit(model, (grid.clone(), model.cost(&grid)), budget, &refine));
            best = best.into_iter().chain(found).min_by(by_cycles);
        }
    }
    best.ok_or(nearest)
}

/// The numbers of parts to try for an axis: 1 to 8, and then four for each doubling (10, 12, 14, 16, 20, ...). The list
/// ends with `limit` and the largest even number up to `limit`, since pairs of tiles can share a transfer.
fn part_counts(limit: u64) -> Vec<u64> {
    let next = |&parts: &u64| Some(if parts < 8 { parts + 1 } else { parts + (1 << (parts.ilog2() - 2)) });
    std::iter::successors(Some(1), next)
        .take_while(|&parts| parts < limit)
        .chain([limit, limit - limit % 2])
        .filter(|&parts| parts > 0)
        .collect()
}

/// Adds to `found` every one-step grid that starts with `cuts`, and divides the remaining axes among at most `tiles`.
fn enumerate(model: &GridCostModel, cuts: &mut Vec<AxisCut>, tiles: u64, found: &mut Vec<(TileGrid, GridCost)>) {
    let Some(axis) = model.mapping.axes.get(cuts.len()) else { return found.push(build_grid(model, cuts.clone())) };
    let mut options: Vec<AxisCut> = part_counts(tiles.min(axis.max_parts))
        .into_iter()
        .map(|parts| AxisCut::even(axis.size, axis.alignment, parts, 1))
        .collect();
    options.sort_by_key(|cut| cut.parts);
    options.dedup_by_key(|cut| cut.parts);
    for cut in options {
        let remaining_tiles = tiles / cut.parts;
        cuts.push(cut);
        enumerate(model, cuts, remaining_tiles, found);
        cuts.pop();
    }
}

/// Makes a grid from `cuts`, and costs it. On an IPU, two neighbouring tiles receive a window faster if both need it,
/// so the innermost axis is the one along which neighbours have the most bytes in common.
fn build_grid(model: &GridCostModel, mut cuts: Vec<AxisCut>) -> (TileGrid, GridCost) {
    let (mapping, axes) = (model.mapping, &model.mapping.axes);
    for (axis_index, row_axis) in
        axes.iter().enumerate().filter_map(|(axis_index, axis)| Some((axis_index, axis.row_axis?)))
    {
        cuts[axis_index].chunk_size = axes[axis_index].size.div_ceil(cuts[row_axis].chunks());
    }
    let mut order: Vec<usize> = (0..axes.len()).collect();
    if let Some(matrix) = mapping.bucketed_input() {
        order.sort_by_key(|&axis| matrix.spans.iter().position(|span| span.axis() == Some(axis)).unwrap_or(usize::MAX));
    } else {
        order.retain(|&axis| cuts[axis].parts > 1);
    }
    let mut grid = TileGrid { cuts, order, max_entries: None };
    if model.machine.exchange().is_some() && mapping.bucketed_input().is_none() {
        let common_bytes = |&axis: &usize| {
            let inputs =
                mapping.main.inputs.iter().filter(|input| !input.uses(axis) && grid.cuts[axis].parts.is_multiple_of(2));
            inputs.map(|input| model.bytes(&grid, input) as u64).sum::<u64>()
        };
        let mut order = grid.order.clone();
        order.sort_by_key(common_bytes);
        grid.order = order;
    }
    let cost = model.cost(&grid);
    (grid, cost)
}

/// Doubles the steps of one axis at a time until the grid fits in `budget` bytes. Each new grid passes through `refine`
/// before it is costed. If no axis can shrink the buffers further, the error is the last grid.
fn add_steps_until_fit(
    model: &GridCostModel,
    mut current: (TileGrid, GridCost),
    budget: f64,
    refine: &dyn Fn(TileGrid) -> TileGrid,
) -> Result<(TileGrid, GridCost), (TileGrid, GridCost)> {
    while current.1.bytes > budget {
        let double_steps = |(axis_index, axis): (usize, &GridAxis)| {
            let mut cuts: Vec<AxisCut> = current
                .0
                .cuts
                .iter()
                .zip(&model.mapping.axes)
                .map(|(cut, axis)| AxisCut::even(axis.size, axis.alignment, cut.parts, cut.steps))
                .collect();
            cuts[axis_index] =
                AxisCut::even(axis.size, axis.alignment, cuts[axis_index].parts, 2 * cuts[axis_index].steps);
            let is_finer = axis.may_step && cuts[axis_index].chunks() > current.0.cuts[axis_index].chunks();
            is_finer
                .then(|| refine(build_grid(model, cuts).0))
                .filter(|grid| grid.steps() <= MAX_STEPS)
                .map(|grid| (model.cost(&grid), grid))
        };
        let price = |cost: &GridCost| cost.cycles * cost.bytes.max(budget);
        let options = model.mapping.axes.iter().enumerate().filter_map(double_steps);
        let options = options.filter(|(cost, _)| cost.bytes < current.1.bytes);
        let Some((cost, grid)) = options.min_by(|left, right| price(&left.0).total_cmp(&price(&right.0))) else {
            return Err(current);
        };
        current = (grid, cost);
    }
    Ok(current)
}

/// Moves the boundaries along each axis of a sparse window, so that its chunks have about equal weight. Then counts the
/// entries in each fullest window. A grid with buckets stays even, since it must not depend on the pattern.
fn balance(model: &GridCostModel, mut grid: TileGrid) -> TileGrid {
    if model.mapping.bucketed_input().is_some() {
        return grid;
    }
    let sparse = || model.windows().filter(|window| !window.encoding.is_dense());
    for (axis_index, axis) in model.mapping.axes.iter().enumerate() {
        let along = |window: &TensorWindow| {
            window
                .spans
                .iter()
                .position(|&span| span == WindowSpan::Axis(axis_index))
                .map(|dimension| (&model.patterns[&window.tensor], dimension))
        };
        let (sources, chunks): (Vec<_>, _) = (sparse().filter_map(along).collect(), grid.cuts[axis_index].chunks());
        if let Some(row_axis) = axis.row_axis {
            let (rows, pattern) = (&grid.cuts[row_axis], sources[0].0);
            let starts = rows.bounds.clone().unwrap_or_else(|| vec![0, u64::MAX]);
            grid.cuts[axis_index].chunk_size = starts
                .windows(2)
                .map(|pair| pattern.entries_before(0, pair[1]) - pattern.entries_before(0, pair[0]))
                .max()
                .unwrap_or(0);
        } else if !sources.is_empty() && chunks > 1 {
            let entries_before = |end: u64| {
                sources.iter().map(|(pattern, dimension)| pattern.entries_before(*dimension, end) as f64).sum::<f64>()
            };
            let has_dense_data = model.windows().any(|window| {
                window.uses(axis_index) && (window.encoding.is_dense() || window.encoding.levels()[0].is_full())
            });
            let coordinate_weight = if has_dense_data {
                COORDINATE_WEIGHT.max(entries_before(axis.size) / axis.size as f64 / 8.0)
            } else {
                1.0 / axis.size as f64
            };
            let (weight_before, aligned_starts) =
                (|end: u64| entries_before(end) + coordinate_weight * end as f64, axis.size.div_ceil(axis.alignment));
            let (total, coordinate) =
                (weight_before(axis.size), |multiple: u64| (multiple * axis.alignment).min(axis.size));
            // A binary search for the aligned coordinate that comes nearest to having `chunk / chunks` of the weight
            // before it.
            let bound = |chunk: u64| {
                let (wanted, mut low, mut high) = (total * chunk as f64 / chunks as f64, 0, aligned_starts);
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    (low, high) =
                        if weight_before(coordinate(middle)) <= wanted { (middle, high) } else { (low, middle) };
                }
                coordinate(if 2.0 * wanted < weight_before(coordinate(low)) + weight_before(coordinate(high)) {
                    low
                } else {
                    high
                })
            };
            let bounds: Vec<u64> = [0].into_iter().chain((1..chunks).map(bound)).chain([axis.size]).collect();
            let chunk = bounds.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
            grid.cuts[axis_index] = AxisCut { chunk_size: chunk, bounds: Some(bounds), ..grid.cuts[axis_index] };
        }
    }
    grid.max_entries = Some(
        model
            .windows()
            .map(|window| if window.encoding.is_dense() { 0.0 } else { count_max_entries(model, &grid, window) })
            .collect(),
    );
    grid
}

/// Counts the entries in the fullest `window` of any tile and step. For a halo the count is an upper bound.
fn count_max_entries(model: &GridCostModel, grid: &TileGrid, window: &TensorWindow) -> f64 {
    let pattern = &model.patterns[&window.tensor];
    // For each stored block, a hash of the chunks in which it lies.
    let mut cells = vec![0u64; pattern.blocks() as usize];
    let mut halo_factor = 1.0;
    for (span, coordinates) in window.spans.iter().zip(&pattern.coordinates) {
        let Some(axis) = span.axis().filter(|&axis| grid.cuts[axis].chunks() > 1) else { continue };
        let (cut, extent) = (&grid.cuts[axis], grid.extent(*span).max(1));
        // Halos overlap, so count in disjoint ranges of a halo's size instead. A halo touches at most two of those.
        let is_a_halo = matches!(span, WindowSpan::Halo { .. });
        halo_factor *= if is_a_halo { 2.0 } else { 1.0 };
        let chunk_of = |coordinate: u64| if is_a_halo { coordinate / extent } else { cut.chunk_containing(coordinate) };
        cells
            .iter_mut()
            .zip(coordinates)
            .for_each(|(cell, &coordinate)| *cell = cell.wrapping_mul(1 << 21 | 1).wrapping_add(chunk_of(coordinate)));
    }
    let mut counts: FxHashMap<u64, u64> = FxHashMap::default();
    cells.chunk_by(|left, right| left == right).for_each(|run| *counts.entry(run[0]).or_default() += run.len() as u64);
    (halo_factor * (counts.into_values().max().unwrap_or(0) * pattern.block_entries) as f64).min(pattern.entries())
}
