//! Formats numbers and their units for people to read, so that all reports show them alike.

/// `part / whole`, or 0 if that is infinite or NaN.
pub fn ratio(part: f64, whole: f64) -> f64 {
    Some(part / whole).filter(|ratio| ratio.is_finite()).unwrap_or(0.0)
}

/// Formats a count with commas, as in `1,472`.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Such as `1,472 of 1,472`.
pub fn count_of(part: usize, whole: usize) -> String {
    format!("{} of {}", count(part as u64), count(whole as u64))
}

/// Formats a number to three significant digits, without trailing zeros in the fraction. A longer whole part is shown
/// in full.
pub fn three_digits(number: f64) -> String {
    if number <= 0.0 || number >= 99.95 {
        return count(number.round() as u64);
    }
    let decimals = (2.0 - number.log10().floor()) as usize;
    format!("{number:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_string()
}

pub fn percent(fraction: f64) -> String {
    if fraction > 0.0 && fraction <= 0.005 { "<1%".to_string() } else { format!("{:.0}%", fraction.abs() * 100.0) }
}

pub fn time(seconds: f64) -> String {
    scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn frequency(hertz: f64) -> String {
    scaled(hertz, 1000.0, &[" Hz", " kHz", " MHz", " GHz"])
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// Formats a rate that is given in TFLOP/s. A small rate is shown in GFLOP/s or MFLOP/s.
pub fn flops(tflops: f64) -> String {
    scaled(tflops * 1e6, 1000.0, &[" MFLOP/s", " GFLOP/s", " TFLOP/s"])
}

/// Formats `number` in the first of `units` that brings it under `step`. It is given in `units[0]`, and each unit is
/// `step` times the one before.
fn scaled(mut number: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while number.round() >= step && unit + 1 < units.len() {
        number /= step;
        unit += 1;
    }
    three_digits(number) + units[unit]
}
