//! Renders a picture as SVG. All cells of one shade form one path, which keeps the file small.

use std::fmt::Write;

use maud::html;

use super::{CELLS_TOP, DARKEST, LINE_HEIGHT, MARGIN, Picture, PicturePanel, ShadeScale, colour};

/// The distance in pixels from the top of a line of text to its baseline.
const BASELINE: usize = 13;

/// The colour and the path data of each shade that occurs, except blank. A path has one horizontal stroke for each run
/// of cells.
fn paths(panel: &PicturePanel, scale: &ShadeScale) -> impl Iterator<Item = (String, String)> {
    let mut paths = vec![String::new(); usize::from(DARKEST) + 1];
    for (row, means) in panel.means.chunks(panel.cells[1]).enumerate() {
        let mut column = 0;
        for run in means.chunk_by(|&left, &right| scale.shade(left) == scale.shade(right)) {
            _ = write!(paths[usize::from(scale.shade(run[0]))], "M{column} {row}h{}", run.len());
            column += run.len();
        }
    }
    let stroke = |[red, green, blue]: [u8; 3]| format!("#{red:02x}{green:02x}{blue:02x}");
    (0..=DARKEST).map(colour).map(stroke).zip(paths).skip(1).filter(|(_, path)| !path.is_empty())
}

impl Picture {
    pub fn svg(&self) -> String {
        let scale = self.scale();
        let (starts, [height, width]) = self.page_layout(&scale);
        let page = html! {
            svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) }
                font-family="monospace" font-size="13" {
                rect width=(width) height=(height) fill="white" {}
                @for (panel, left) in self.panels.iter().zip(starts) {
                    @for (line, caption) in panel.page_captions().iter().enumerate() {
                        text x=(left) y=(MARGIN + line * LINE_HEIGHT + BASELINE) { (caption) }
                    }
                    rect x=(left as f64 - 0.5) y=(CELLS_TOP as f64 - 0.5) width=(panel.size()[1] + 1) height=(panel.size()[0] + 1)
                        fill="none" stroke="gray" {}
                    g transform={ "translate(" (left) " " (CELLS_TOP) ") scale(" (panel.zoom[1]) " " (panel.zoom[0]) ") translate(0 .5)" }
                        shape-rendering="crispEdges" fill="none" {
                        @for (stroke, path) in paths(panel, &scale) {
                            path stroke=(stroke) d=(path) {}
                        }
                    }
                }
                text x=(MARGIN) y=(height - MARGIN / 2 - LINE_HEIGHT + BASELINE) { (scale.legend) }
            }
        };
        page.into_string() + "\n"
    }
}
