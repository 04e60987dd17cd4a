//! A picture in characters, which needs no colours and so suits any terminal or file.

use super::{DARKEST, Panel, Picture, Scale};

const SHADES: [char; 4] = ['░', '▒', '▓', '█'];

impl Picture {
    pub fn text(&self) -> String {
        let scale = self.scale();
        let panels: Vec<Vec<String>> = self.panels.iter().map(|panel| lines(panel, &scale)).collect();
        let line = |at: usize| {
            let part = |own: &Vec<String>| own.get(at).cloned().unwrap_or_else(|| " ".repeat(own[0].chars().count()));
            panels.iter().map(part).collect::<Vec<_>>().join("  ").trim_end().to_string() + "\n"
        };
        (0..panels.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect::<String>() + &scale.legend + "\n"
    }
}

/// They are all of one width.
fn lines(panel: &Panel, scale: &Scale) -> Vec<String> {
    let (rule, letters) = ("─".repeat(panel.size()[1]), panel.letters(panel.size()[1] + 2));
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
    panel.fitted_captions(letters).into_iter().chain(framed).map(|line| format!("{line:letters$}")).collect()
}
