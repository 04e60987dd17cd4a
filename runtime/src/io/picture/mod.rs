//! Draws where the entries of tensors lie, as `text` for a terminal, as `png` or as `svg`.
//!
//! A picture has one *panel* for each tensor, side by side. A panel is a grid of *cells*, and each cell covers a
//! rectangle of the tensor's elements. A cell's shade shows the mean over that rectangle: of 1 for each entry, or of
//! the entries' magnitudes. All panels share one scale, so that they can be compared, and a cell that holds anything is
//! never blank.

mod png;
mod svg;
mod text;

use crate::memory::fallible;
use crate::tensor::buffer::indices::{StoredIndex, for_index};
use crate::tensor::rows::RowEntries;
use crate::{Result, Tensor};

/// The darkest shade. Shade 0 is a blank cell.
const DARKEST: u8 = 32;

/// However thin a matrix is, each side of its panel gets at least this fraction of the available length.
const THINNEST: f64 = 0.125;

/// This fraction of the cells may exceed the top of the scale, so that a few large values do not make all others pale.
const OUTLIERS: f64 = 0.01;

/// The space around panels, in pixels.
const MARGIN: usize = 16;
/// The height of a line of text, in pixels.
const LINE_HEIGHT: usize = 20;
/// The width of a letter, in pixels.
const LETTER_WIDTH: usize = 8;
/// The pixel row at which the cells start, below two lines of captions.
const CELLS_TOP: usize = MARGIN + 2 * LINE_HEIGHT;

/// A panel is widened to fit a title of up to this many characters. A longer title may be truncated.
const LONGEST_TITLE: usize = 24;

/// What a cell's shade shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Shading {
    Pattern,
    Magnitudes,
}

/// The largest size of one panel.
#[derive(Clone, Copy)]
pub enum PanelSize {
    /// The side of a square, in pixels.
    Pixels(usize),
    /// The width in characters. A character is about twice as high as it is wide, so half as many lines are used.
    Characters(usize),
}

struct PicturePanel {
    /// The title, and a line with the shape and the density.
    captions: [String; 2],
    /// The numbers of rows and columns of cells.
    cells: [usize; 2],
    /// The height and the width of a cell, in pixels or characters.
    zoom: [usize; 2],
    /// The mean of each cell, in row-major order.
    means: Vec<f64>,
}

pub struct Picture {
    shown: Shading,
    room: PanelSize,
    panels: Vec<PicturePanel>,
}

impl Picture {
    pub fn new(shown: Shading, room: PanelSize) -> Picture {
        Picture { shown, room, panels: Vec::new() }
    }

    /// Adds a panel for `tensor`. Its last dimension runs across, and all the others, flattened, run down.
    pub fn add(&mut self, title: &str, tensor: &Tensor) -> Result<()> {
        let rows = RowEntries::of(tensor)?;
        let longest = rows.shape[0].max(rows.shape[1]).max(1) as f64;
        let (room, max_zoom) = match self.room {
            PanelSize::Pixels(side) => ([side; 2], [side; 2]),
            PanelSize::Characters(across) => ([across / 2, across], [1, 2]),
        };
        let wanted = [0, 1].map(|axis| {
            ((rows.shape[axis] as f64 / longest).max(THINNEST) * room[axis] as f64).ceil().max(1.0) as usize
        });
        let elements_per_cell = [0, 1].map(|axis| rows.shape[axis].div_ceil(wanted[axis] as u64).max(1));
        let cells = [0, 1].map(|axis| rows.shape[axis].div_ceil(elements_per_cell[axis]).max(1) as usize);
        let zoom = [0, 1].map(|axis| (wanted[axis] / cells[axis]).clamp(1, max_zoom[axis]));

        let weight = |position: usize| match self.shown {
            Shading::Pattern => 1.0,
            Shading::Magnitudes => {
                Some(rows.magnitude(position)).filter(|magnitude| !magnitude.is_nan()).unwrap_or(f64::INFINITY)
            }
        };
        let mut means = fallible::zeros::<f64>(cells[0] * cells[1])?;
        for_index!(rows.columns.scalar(), K => {
            let columns = rows.columns.typed::<K>();
            for (band, positions) in rows.bands(elements_per_cell[0]) {
                let row_of_cells = &mut means[band as usize * cells[1]..];
                positions.for_each(|position| row_of_cells[(columns[position].widen() / elements_per_cell[1]) as usize] += weight(position));
            }
        });
        // A cell at an edge may cover very few elements. Its sides count as at least a quarter of a full cell's, so
        // that one entry does not make it the darkest.
        let side = |axis: usize, cell: usize| {
            (rows.shape[axis] - cell as u64 * elements_per_cell[axis])
                .clamp(elements_per_cell[axis].div_ceil(4), elements_per_cell[axis]) as f64
        };
        means
            .iter_mut()
            .enumerate()
            .for_each(|(cell, sum)| *sum /= side(0, cell / cells[1]) * side(1, cell % cells[1]));

        let shape: Vec<String> = tensor.shape().iter().map(usize::to_string).collect();
        let density = rows.values.len() as f64 / (rows.shape[0] as f64 * rows.shape[1] as f64).max(1.0);
        let shape = if shape.is_empty() { "scalar".into() } else { shape.join(" x ") };
        let facts = format!("{shape}, density {}", format_short(density));
        let title = title.replace(|letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'), "?");
        self.panels.push(PicturePanel { captions: [title, facts], cells, zoom, means });
        Ok(())
    }

    fn scale(&self) -> ShadeScale {
        let all_means = self.panels.iter().flat_map(|panel| panel.means.iter().copied());
        let mut means: Vec<f64> = all_means.filter(|&mean| mean > 0.0 && mean.is_finite()).collect();
        let outliers = (OUTLIERS * means.len() as f64) as usize;
        let top = if means.is_empty() { 1.0 } else { *means.select_nth_unstable_by(outliers, |a, b| b.total_cmp(a)).1 };
        let what = if self.shown == Shading::Pattern { "density" } else { "mean magnitude" };
        ShadeScale { top, legend: format!("darkest: {what} {}", format_short(top)) }
    }

    /// Lays out the page, with captions above the panels and the legend below. Returns the left edge of each panel, and
    /// the page's height and width, all in pixels.
    fn page_layout(&self, scale: &ShadeScale) -> (Vec<usize>, [usize; 2]) {
        let (mut starts, mut end) = (Vec::new(), MARGIN);
        for panel in &self.panels {
            starts.push(end);
            end += LETTER_WIDTH * panel.width_in_letters(panel.size()[1].div_ceil(LETTER_WIDTH)) + MARGIN;
        }
        let height = self.panels.iter().map(|panel| panel.size()[0]).max().unwrap_or(0);
        (starts, [CELLS_TOP + height + LINE_HEIGHT + MARGIN, end.max(2 * MARGIN + LETTER_WIDTH * scale.legend.len())])
    }
}

impl PicturePanel {
    fn size(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.cells[axis] * self.zoom[axis])
    }

    /// The panel's width in letters, if its cells alone are `cells_width` letters wide. It is widened to fit its
    /// captions, except for a very long title.
    fn width_in_letters(&self, cells_width: usize) -> usize {
        cells_width.max(self.captions[1].len()).max(self.captions[0].chars().count().min(LONGEST_TITLE))
    }

    /// Truncates the captions to `max_letters`. A title loses its start, since paths differ at their ends.
    fn truncate_captions(&self, max_letters: usize) -> [String; 2] {
        self.captions.clone().map(|caption| match caption.chars().count() {
            count if count > max_letters => {
                "...".chars().chain(caption.chars().skip(count - max_letters + 3)).collect()
            }
            _ => caption,
        })
    }

    fn page_captions(&self) -> [String; 2] {
        self.truncate_captions(self.width_in_letters(self.size()[1].div_ceil(LETTER_WIDTH)))
    }
}

struct ShadeScale {
    /// The mean that gets the darkest shade.
    top: f64,
    legend: String,
}

impl ShadeScale {
    fn shade(&self, mean: f64) -> u8 {
        if mean > 0.0 { (mean / self.top * f64::from(DARKEST)).round().clamp(1.0, DARKEST.into()) as u8 } else { 0 }
    }
}

/// The RGB colour of a shade: white for 0, and then from a light blue that still shows as a single pixel to navy.
fn colour(shade: u8) -> [u8; 3] {
    let part = f64::from(shade.saturating_sub(1)) / f64::from(DARKEST - 1);
    let mix = |[light, dark]: [f64; 2]| (light + (dark - light) * part) as u8;
    if shade == 0 { [255; 3] } else { [[172.0, 8.0], [206.0, 32.0], [236.0, 96.0]].map(mix) }
}

/// Formats a number with three significant digits.
fn format_short(number: f64) -> String {
    let rounded: f64 = format!("{number:.2e}").parse().unwrap_or(number);
    if rounded == 0.0 || (1e-4..1e6).contains(&rounded) { rounded.to_string() } else { format!("{rounded:e}") }
}
