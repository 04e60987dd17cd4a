//! Pictures of where tensors' entries lie, side by side: as `text` for a terminal, as `png` and as `svg`.
//!
//! A cell of a picture covers a rectangle of elements, and its shade is their mean: of 1 for each entry, or of the magnitudes.
//! All panels share one scale, and a cell with anything in it is never blank.

mod png;
mod svg;
mod text;

use crate::memory::fallible;
use crate::tensor::indices::{StoredIndex, for_index};
use crate::tensor::rows::Rows;
use crate::{Result, Tensor};

/// A cell's shade is from 0, for a blank one, to this.
const DARKEST: u8 = 32;

/// A side is drawn at least this share as long as there is room for, however thin the matrix is.
const THINNEST: f64 = 0.125;

/// This share of the cells may pass the darkest shade, so that a few large values do not make all others pale.
const OUTLIERS: f64 = 0.01;

/// In pixels: the space around panels, the height of a line of text, the width of a letter, and where the cells start.
const MARGIN: usize = 16;
const LINE: usize = 20;
const LETTER: usize = 8;
const TOP: usize = MARGIN + 2 * LINE;

/// A longer one is cut to the width of its panel.
const LONGEST_TITLE: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    Pattern,
    Magnitudes,
}

/// The most that one panel may take.
#[derive(Clone, Copy)]
pub enum Room {
    Pixels(usize),
    /// Characters across. One is about twice as high as it is wide.
    Characters(usize),
}

struct Panel {
    captions: [String; 2],
    /// Down and across: how many cells there are, and how many pixels or characters each takes.
    cells: [usize; 2],
    zoom: [usize; 2],
    /// Row by row.
    means: Vec<f64>,
}

pub struct Picture {
    shown: Shown,
    room: Room,
    panels: Vec<Panel>,
}

impl Picture {
    pub fn new(shown: Shown, room: Room) -> Picture {
        Picture { shown, room, panels: Vec::new() }
    }

    /// The last dimension runs across, and all the others down.
    pub fn add(&mut self, title: &str, tensor: &Tensor) -> Result<()> {
        let rows = Rows::of(tensor)?;
        let longest = rows.shape[0].max(rows.shape[1]).max(1) as f64;
        let (room, most_zoom) = match self.room {
            Room::Pixels(side) => ([side; 2], [side; 2]),
            Room::Characters(across) => ([across / 2, across], [1, 2]),
        };
        let wanted = [0, 1].map(|axis| {
            ((rows.shape[axis] as f64 / longest).max(THINNEST) * room[axis] as f64).ceil().max(1.0) as usize
        });
        let steps = [0, 1].map(|axis| rows.shape[axis].div_ceil(wanted[axis] as u64).max(1));
        let cells = [0, 1].map(|axis| rows.shape[axis].div_ceil(steps[axis]).max(1) as usize);
        let zoom = [0, 1].map(|axis| (wanted[axis] / cells[axis]).clamp(1, most_zoom[axis]));

        let weight = |place: usize| match self.shown {
            Shown::Pattern => 1.0,
            Shown::Magnitudes => Some(rows.magnitude(place)).filter(|own| !own.is_nan()).unwrap_or(f64::INFINITY),
        };
        let mut means = fallible::zeros::<f64>(cells[0] * cells[1])?;
        for_index!(rows.columns.scalar(), K => {
            let columns = rows.columns.typed::<K>();
            for (band, places) in rows.bands(steps[0]) {
                let own = &mut means[band as usize * cells[1]..];
                places.for_each(|place| own[(columns[place].widen() / steps[1]) as usize] += weight(place));
            }
        });
        // A cell at an edge may cover very few elements, and one entry must not make it the darkest.
        let side = |axis: usize, at: usize| {
            (rows.shape[axis] - at as u64 * steps[axis]).clamp(steps[axis].div_ceil(4), steps[axis]) as f64
        };
        means.iter_mut().enumerate().for_each(|(at, sum)| *sum /= side(0, at / cells[1]) * side(1, at % cells[1]));

        let shape: Vec<String> = tensor.shape().iter().map(usize::to_string).collect();
        let density = rows.values.len() as f64 / (rows.shape[0] as f64 * rows.shape[1] as f64).max(1.0);
        let shape = if shape.is_empty() { "scalar".into() } else { shape.join(" x ") };
        let facts = format!("{shape}, density {}", short(density));
        let title = title.replace(|own: char| own.is_control() || matches!(own, '\u{fffe}' | '\u{ffff}'), "?");
        self.panels.push(Panel { captions: [title, facts], cells, zoom, means });
        Ok(())
    }

    fn scale(&self) -> Scale {
        let all = self.panels.iter().flat_map(|panel| panel.means.iter().copied());
        let mut means: Vec<f64> = all.filter(|&mean| mean > 0.0 && mean.is_finite()).collect();
        let passed_over = (OUTLIERS * means.len() as f64) as usize;
        let top =
            if means.is_empty() { 1.0 } else { *means.select_nth_unstable_by(passed_over, |a, b| b.total_cmp(a)).1 };
        let what = if self.shown == Shown::Pattern { "density" } else { "mean magnitude" };
        Scale { top, legend: format!("darkest: {what} {}", short(top)) }
    }

    /// Where each panel starts across a page, and the page's height and width. Captions are above, and the legend below.
    fn page(&self, scale: &Scale) -> (Vec<usize>, [usize; 2]) {
        let (mut starts, mut end) = (Vec::new(), MARGIN);
        for panel in &self.panels {
            starts.push(end);
            end += LETTER * panel.letters(panel.size()[1].div_ceil(LETTER)) + MARGIN;
        }
        let height = self.panels.iter().map(|panel| panel.size()[0]).max().unwrap_or(0);
        (starts, [TOP + height + LINE + MARGIN, end.max(2 * MARGIN + LETTER * scale.legend.len())])
    }
}

impl Panel {
    fn size(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.cells[axis] * self.zoom[axis])
    }

    /// How many letters wide it is, if its cells take as much as `own`. Only a long title is not given its room.
    fn letters(&self, own: usize) -> usize {
        own.max(self.captions[1].len()).max(self.captions[0].chars().count().min(LONGEST_TITLE))
    }

    /// The captions, in at most this many letters. A title loses its start, since paths differ at their ends.
    fn fitted_captions(&self, letters: usize) -> [String; 2] {
        self.captions.clone().map(|caption| match caption.chars().count() {
            count if count > letters => "...".chars().chain(caption.chars().skip(count - letters + 3)).collect(),
            _ => caption,
        })
    }

    fn page_captions(&self) -> [String; 2] {
        self.fitted_captions(self.letters(self.size()[1].div_ceil(LETTER)))
    }
}

struct Scale {
    top: f64,
    legend: String,
}

impl Scale {
    fn shade(&self, mean: f64) -> u8 {
        if mean > 0.0 { (mean / self.top * f64::from(DARKEST)).round().clamp(1.0, DARKEST.into()) as u8 } else { 0 }
    }
}

/// From white, through a blue that still shows as a lone pixel, to navy.
fn colour(shade: u8) -> [u8; 3] {
    let part = f64::from(shade.saturating_sub(1)) / f64::from(DARKEST - 1);
    let mix = |[light, dark]: [f64; 2]| (light + (dark - light) * part) as u8;
    if shade == 0 { [255; 3] } else { [[172.0, 8.0], [206.0, 32.0], [236.0, 96.0]].map(mix) }
}

/// To three digits.
fn short(number: f64) -> String {
    let rounded: f64 = format!("{number:.2e}").parse().unwrap_or(number);
    if rounded == 0.0 || (1e-4..1e6).contains(&rounded) { rounded.to_string() } else { format!("{rounded:e}") }
}
