//! Settings as a URL.

use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::{Config, ConfigError, host};

impl Config {
    /// Reads `tcp://host:port?key=value&...`.
    ///
    /// The scheme may be `tcp`, `smf` or `solace`, or be left out, as may the port (55555). Up to 16
    /// hosts may be listed with commas. The first setting may follow `&` instead of `?`. Values are
    /// percent-decoded, and `+` stays a plus sign.
    pub fn from_url(url: &str) -> Result<Self, ConfigError> {
        let url = url.trim();
        let (hosts, query) = url.split_once(['?', '&']).unwrap_or((url, ""));
        let mut config = Self {
            hosts: host::parse_list(hosts).map_err(ConfigError::Url)?,
            ..Self::default()
        };
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        for (number, pair) in (1..).zip(pairs) {
            // The text is not repeated: it may be the end of a password with an `&` in it.
            let bad = |what| ConfigError::Url(format!("setting {number} {what}"));
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| bad("is not of the form key=value (write & in a value as %26)"))?;
            let value = percent_decode_str(value).decode_utf8();
            config.set(
                key.trim(),
                &value.map_err(|_| bad("is not UTF-8 once decoded"))?,
            )?;
        }
        Ok(config)
    }
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(url: &str) -> Result<Self, ConfigError> {
        Self::from_url(url)
    }
}

macro_rules! try_from_url {
    ($($text:ty),*) => {$(
        impl TryFrom<$text> for Config {
            type Error = ConfigError;

            fn try_from(url: $text) -> Result<Self, ConfigError> {
                Self::from_url(&url)
            }
        }
    )*};
}

try_from_url!(&str, &String, String);
