//! Numbers as people read them.

use std::time::Duration;

/// Writes a count with thousands separators.
pub fn grouped(count: impl ToString) -> String {
    let mut digits = count.to_string();
    for position in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// Writes a count and its noun, which gets an `s` unless there is one.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Writes microseconds to three significant digits, in the unit that suits them.
pub fn time(micros: f64) -> String {
    let (value, unit) = match micros {
        ..999.5 => (micros, "µs"),
        ..999_500.0 => (micros / 1e3, "ms"),
        _ => (micros / 1e6, "s"),
    };
    three_digits(value, unit)
}

/// Writes a size to three significant digits. A KB is 1,000 bytes.
pub fn bytes(count: f64) -> String {
    match count {
        ..999.5 => format!("{count:.0} B"),
        ..999.5e3 => three_digits(count / 1e3, "KB"),
        ..999.5e6 => three_digits(count / 1e6, "MB"),
        _ => three_digits(count / 1e9, "GB"),
    }
}

/// Writes a rate, with a decimal if it is under 100.
pub fn per_second(rate: f64) -> String {
    if rate < 100.0 { format!("{rate:.1}") } else { grouped(rate.round()) }
}

/// A time in microseconds, with its fraction.
pub fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn three_digits(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_grouped_in_threes() {
        assert_eq!(
            [0, 999, 1000, 100_000, 1_234_567].map(grouped),
            ["0", "999", "1,000", "100,000", "1,234,567"]
        );
    }

    #[test]
    fn times_keep_three_digits_across_units() {
        assert_eq!(
            [9.994, 9.996, 999.4, 999.6, 12_340.0, 2.5e6].map(time),
            ["9.99 µs", "10.0 µs", "999 µs", "1.00 ms", "12.3 ms", "2.50 s"]
        );
    }
}
