//! The kinds of value that settings have, and their text forms.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use spinwire_runtime::WaitStrategy;

/// What the wait strategies that are not set should favour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimize {
    /// Spin. Each waiting thread keeps a core busy.
    Latency,
    /// Yield.
    Throughput,
}

/// How often to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retries {
    /// This many times.
    Count(u32),
    /// Without end.
    Forever,
}

/// When the journal's messages reach the disk. Under every policy they survive the death of the
/// process from the moment that they are accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalSync {
    /// When the operating system sees fit. A power failure can take many seconds' worth.
    Never,
    /// As soon as the disk allows, while sending goes on. A power failure can take the last few.
    Background,
    /// Before the send returns, which therefore waits for the disk on any thread. None is lost.
    Always,
}

/// Text that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(pub(crate) String);

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// A number of bytes, with an optional binary unit.
pub(super) struct Size(pub(super) usize);

pub(super) trait Setting: Sized {
    /// The value, or what is wrong with `text`.
    fn parse(text: &str) -> Result<Self, String>;
}

/// Declares how a type is read from trimmed, lower-case text, and what to say if it cannot be.
macro_rules! text_forms {
    ($($type:ty, $expected:expr, $read:expr;)*) => {$(
        impl Setting for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let read: fn(&str) -> Option<Self> = $read;
                read(&text.trim().to_ascii_lowercase()).ok_or_else(|| mismatch($expected, text))
            }
        }
    )*};
}

text_forms! {
    u32, "a whole number", |text| text.parse().ok();
    usize, "a whole number", |text| text.parse().ok();
    IpAddr, "an IP address", |text| text.parse().ok();
    WaitStrategy, WaitStrategy::CHOICES, |text| text.parse().ok();
    bool, "true or false", |text| match text {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    };
    Optimize, "latency or throughput", |text| match text {
        "latency" => Some(Optimize::Latency),
        "throughput" => Some(Optimize::Throughput),
        _ => None,
    };
    JournalSync, "never, background or always", |text| match text {
        "never" => Some(JournalSync::Never),
        "background" => Some(JournalSync::Background),
        "always" => Some(JournalSync::Always),
        _ => None,
    };
    Retries, "a whole number, or forever", |text| match text {
        "forever" | "-1" => Some(Retries::Forever),
        count => count.parse().ok().map(Retries::Count),
    };
    Duration, "a time such as 250ms or 3s", |text| {
        let (number, unit) = split_unit(text);
        let unit_seconds = match unit {
            "us" => 1e-6,
            "ms" | "" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            _ => return None,
        };
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit_seconds).ok()
    };
    Size, "a size such as 65536, 64KiB or 4MiB", |text| {
        let (number, unit) = split_unit(text);
        let shift = match unit {
            "" | "b" => 0,
            "k" | "kib" => 10,
            "m" | "mib" => 20,
            "g" | "gib" => 30,
            _ => return None,
        };
        number.parse::<usize>().ok()?.checked_mul(1 << shift).map(Size)
    };
}

/// After a wrong separator a value runs on into other settings, which may hold a password.
fn mismatch(expected: &str, text: &str) -> String {
    if text.contains('=') {
        format!("expected {expected}, and & before the next setting")
    } else {
        format!("expected {expected}, not {text:?}")
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim_end(), unit)
}

impl Setting for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Setting for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Setting for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl<T: Setting> Setting for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        T::parse(text).map(Some)
    }
}
