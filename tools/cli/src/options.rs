//! Parsers for the kinds of value that several subcommands take.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use spinwire_codec::{Filter, PreparedDestination};
use spinwire_runtime::WaitStrategy;

/// Seconds, which may have a fraction, or a time with its unit such as `250ms`.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}

/// Bytes, or a size with its unit such as `64MiB`.
pub(crate) fn size(text: &str) -> Result<usize> {
    Ok(parse_size::parse_size(text)?.try_into()?)
}

pub(crate) fn topic(name: &str) -> Result<PreparedDestination> {
    Ok(PreparedDestination::topic(name)?)
}

pub(crate) fn queue(name: &str) -> Result<PreparedDestination> {
    Ok(PreparedDestination::queue(name)?)
}

pub(crate) fn queue_name(name: &str) -> Result<String> {
    queue(name).map(|_| name.to_owned())
}

pub(crate) fn filter(text: &str) -> Result<String> {
    Ok(Filter::parse(text)?.as_str().to_owned())
}

pub(crate) fn wait_strategy() -> impl TypedValueParser<Value = WaitStrategy> {
    PossibleValuesParser::new(WaitStrategy::ALL.map(WaitStrategy::name))
        .try_map(|name| name.parse())
}
