//! The parts that all charts share: plots, axes, legends and tooltips. Shapes are SVG, which stretches to the width of
//! the page. Text is HTML, so that it keeps its size.

use maud::{Markup, html};

use crate::profile::units::ratio;

/// The height of every plot, in the units of its SVG `viewBox`.
pub const SIDE: f64 = 1000.0;

/// A mark on an axis: how far along it is, from 0 to 1, and its text.
pub type Tick = (f64, String);

/// Formats a fraction as a CSS percentage.
pub fn css(fraction: f64) -> String {
    format!("{:.2}%", fraction * 100.0)
}

/// An entry of a legend: a swatch in the colour of the CSS `class`, and its `text`.
pub fn key(class: &str, text: &str) -> Markup {
    html! { span { i class=(class) {} (text) } }
}

/// An SVG element for `shapes` whose coordinates run from 0 to `columns` across, and from 0 to [`SIDE`] down.
pub fn plot(class: &str, columns: usize, shapes: Markup) -> Markup {
    html! { svg class=(class) viewBox={ "0 0 " (columns) " " (SIDE) } preserveAspectRatio="none" { (shapes) } }
}

/// Draws a stacked column chart. Each layer is a CSS class and a value for each column, and the first layer is at the
/// bottom. The value `top` reaches the top of the plot.
pub fn stack(layers: &[(&str, &[f64])], top: f64) -> Markup {
    let mut heights = vec![0.0; layers.first().map_or(0, |(_, values)| values.len())];
    let mut paths = Vec::new();
    for (class, values) in layers.iter().filter(|(_, values)| values.iter().any(|&value| value > 0.0)) {
        heights.iter_mut().zip(*values).for_each(|(height, value)| *height += ratio(*value, top));
        paths.push((class, outline(&heights)));
    }
    // Each outline reaches down to the axis and lower layers are painted over it, which leaves no seams.
    html! { @for (class, outline) in paths.iter().rev() { path class=(class) d=(outline) {} } }
}

/// The SVG path around columns of these `heights`, which are fractions of the plot's height.
fn outline(heights: &[f64]) -> String {
    let (mut path, mut level) = (format!("M0 {SIDE}"), SIDE);
    for (column, height) in heights.iter().enumerate() {
        let next = (SIDE * (1.0 - height)).round().max(0.0);
        if next != level {
            path += &format!("H{column}V{next}");
            level = next;
        }
    }
    path + &format!("H{}V{SIDE}Z", heights.len())
}

/// A tooltip for each column of a plot.
pub fn tooltips(texts: impl Iterator<Item = String>) -> Markup {
    html! {
        g.tips {
            @for (column, text) in texts.enumerate() { rect x=(column) width="1" height=(SIDE) { title { (text) } } }
        }
    }
}

/// A few evenly spaced round numbers in `start..=end`, for the ticks of an axis.
pub fn round_numbers(start: u64, end: u64) -> impl Iterator<Item = u64> {
    let min_step = ((end - start) / 7).max(1);
    let power = 10u64.pow(min_step.ilog10());
    let step = [1, 2, 5].map(|factor| factor * power).into_iter().find(|&step| step >= min_step).unwrap_or(10 * power);
    (start.div_ceil(step)..=end / step).map(move |multiple| multiple * step)
}

pub fn x_axis(title: &str, ticks: impl Iterator<Item = Tick>) -> Markup {
    html! {
        .row {
            div {}
            div {
                .x-axis { @for (at, text) in ticks { span style={ "left:" (css(at)) } { (text) } } }
                .axis-title { (title) }
            }
        }
    }
}

pub fn y_axis(title: &str, ticks: impl Iterator<Item = Tick>) -> Markup {
    html! {
        .y-axis { b { (title) } @for (at, text) in ticks { span style={ "bottom:" (css(at)) } { (text) } } }
    }
}

/// Cuts `text` to 60 characters. A label is repeated in many tooltips, so a long one would bloat the page.
pub fn abridged(text: &str) -> String {
    text.char_indices().nth(60).map_or_else(|| text.to_string(), |(end, _)| format!("{}…", &text[..end]))
}
