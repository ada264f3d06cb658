//! Numbers as people read them.

use std::fmt;

/// A whole number with its thousands set apart.
pub(super) struct Count(pub(super) u64);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1000 => write!(f, "{}", self.0),
            count => write!(f, "{},{:03}", Count(count / 1000), count % 1000),
        }
    }
}

pub(super) fn time(nanos: u64) -> String {
    scaled(nanos as f64, ["ns", "µs", "ms", "s"])
}

pub(super) fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, ["B/s", "kB/s", "MB/s", "GB/s"])
}

/// Three significant digits, in units that each are a thousand of the one before.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_and_rounded() {
        let counts = [0, 999, 1000, 12_003_040].map(|count| Count(count).to_string());
        assert_eq!(counts, ["0", "999", "1,000", "12,003,040"]);
        let times = [812, 6_449, 9_996, 999_600, 3_000_000_000_000].map(time);
        assert_eq!(times, ["812 ns", "6.45 µs", "10.0 µs", "1.00 ms", "3000 s"]);
    }
}
