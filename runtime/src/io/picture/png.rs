//! Renders a picture as a PNG with an indexed palette.

use std::io::{self, Write};

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster};

use super::{CELLS_TOP, DARKEST, LETTER_WIDTH, LINE_HEIGHT, MARGIN, Picture, colour};
use crate::Result;
use crate::memory::fallible;

/// The palette holds the cells' shades, and then this many greys from white to black, for text and frames.
const GREYS: u8 = 16;

/// The palette index of the grey for an ink coverage from 0 (white) to 255 (black).
fn grey(ink: u8) -> u8 {
    DARKEST + 1 + ink / GREYS
}

struct Canvas {
    width: usize,
    pixels: Vec<u8>,
}

impl Canvas {
    fn fill(&mut self, [top, left]: [usize; 2], [height, width]: [usize; 2], colour: u8) {
        (top..top + height).for_each(|row| self.pixels[row * self.width + left..][..width].fill(colour));
    }

    fn write(&mut self, [top, left]: [usize; 2], text: &str) {
        let raster = |letter| get_raster(letter, FontWeight::Regular, RasterHeight::Size16);
        for (position, glyph) in text.chars().filter_map(|letter| raster(letter).or_else(|| raster('?'))).enumerate() {
            for (row, inks) in (top..).zip(glyph.rows()) {
                let pixels = &mut self.pixels[row * self.width + left + position * LETTER_WIDTH..];
                pixels.iter_mut().zip(inks).for_each(|(pixel, ink)| *pixel = grey(*ink));
            }
        }
    }
}

impl Picture {
    pub fn write_png(&self, out: impl Write) -> Result<()> {
        let scale = self.scale();
        let (starts, [height, width]) = self.page_layout(&scale);
        let mut canvas = Canvas { width, pixels: fallible::collect(std::iter::repeat_n(0, height * width))? };
        for (panel, left) in self.panels.iter().zip(starts) {
            panel
                .page_captions()
                .iter()
                .enumerate()
                .for_each(|(line, text)| canvas.write([MARGIN + line * LINE_HEIGHT, left], text));
            canvas.fill([CELLS_TOP - 1, left - 1], panel.size().map(|side| side + 2), grey(128));
            for (cell, &mean) in panel.means.iter().enumerate() {
                let corner =
                    [CELLS_TOP + cell / panel.cells[1] * panel.zoom[0], left + cell % panel.cells[1] * panel.zoom[1]];
                canvas.fill(corner, panel.zoom, scale.shade(mean));
            }
        }
        canvas.write([height - MARGIN / 2 - LINE_HEIGHT, MARGIN], &scale.legend);

        let mut encoder = ::png::Encoder::new(out, width as u32, height as u32);
        let palette = (0..=DARKEST).map(colour).chain((0..GREYS).map(|step| [255 - step * (GREYS + 1); 3]));
        encoder.set_color(::png::ColorType::Indexed);
        encoder.set_palette(palette.flatten().collect::<Vec<u8>>());
        let written = encoder.write_header().and_then(|mut writer| {
            writer.write_image_data(&canvas.pixels)?;
            writer.finish()
        });
        Ok(written.map_err(io::Error::from)?)
    }
}
