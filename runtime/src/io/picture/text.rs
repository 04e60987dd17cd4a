//! Renders a picture in block characters, which need no colours and so suit any terminal or file.

use super::{DARKEST, Picture, PicturePanel, ShadeScale};

const SHADES: [char; 4] = ['░', '▒', '▓', '█'];

impl Picture {
    pub fn text(&self) -> String {
        let scale = self.scale();
        let panels: Vec<Vec<String>> = self.panels.iter().map(|panel| lines(panel, &scale)).collect();
        let line = |row: usize| {
            let part =
                |lines: &Vec<String>| lines.get(row).cloned().unwrap_or_else(|| " ".repeat(lines[0].chars().count()));
            panels.iter().map(part).collect::<Vec<_>>().join("  ").trim_end().to_string() + "\n"
        };
        (0..panels.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect::<String>() + &scale.legend + "\n"
    }
}

/// The lines of one panel, with its captions and its frame, all padded to the same width.
fn lines(panel: &PicturePanel, scale: &ShadeScale) -> Vec<String> {
    let (rule, letters) = ("─".repeat(panel.size()[1]), panel.width_in_letters(panel.size()[1] + 2));
    let letter = |&mean: &f64| match usize::from(scale.shade(mean)) {
        0 => ' ',
        shade => SHADES[(shade - 1) * SHADES.len() / usize::from(DARKEST)],
    };
    let row = |means: &[f64]| {
        format!(
            "│{}│",
            String::from_iter(means.iter().flat_map(|mean| std::iter::repeat_n(letter(mean), panel.zoom[1])))
        )
    };
    let framed = [format!("┌{rule}┐")]
        .into_iter()
        .chain(panel.means.chunks(panel.cells[1]).map(row))
        .chain([format!("└{rule}┘")]);
    panel.truncate_captions(letters).into_iter().chain(framed).map(|line| format!("{line:letters$}")).collect()
}
