//! The host list.

use std::fmt;
use std::net::Ipv6Addr;

use smallvec::SmallVec;

const DEFAULT_PORT: u16 = 55555;
const MAX_HOSTS: usize = 16;
pub(super) const NO_TLS: &str = "TLS (tcps, smfs) is not supported";

pub(crate) type Hosts = SmallVec<[Host; 2]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// A name or an IP address, without brackets.
    pub(crate) name: String,
    pub(crate) port: u16,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            name: "127.0.0.1".into(),
            port: DEFAULT_PORT,
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') {
            write!(f, "tcp://[{name}]:{port}")
        } else {
            write!(f, "tcp://{name}:{port}")
        }
    }
}

/// Parses comma-separated entries of the form `[scheme:[//]]host[:port]`.
///
/// An error gives the entry's place but not its text, which may hold a misplaced password.
pub(super) fn parse_list(list: &str) -> Result<Hosts, String> {
    let count = list.split(',').count();
    if count > MAX_HOSTS {
        return Err(format!(
            "it lists {count} hosts, over the limit of {MAX_HOSTS}"
        ));
    }
    let parse = |(index, entry): (usize, &str)| {
        parse_entry(entry.trim()).map_err(|reason| match count {
            1 => reason.into(),
            _ => format!("host {}: {reason}", index + 1),
        })
    };
    list.split(',').enumerate().map(parse).collect()
}

fn parse_entry(entry: &str) -> Result<Host, &'static str> {
    let address = strip_scheme(entry)?;
    let address = address.strip_suffix('/').unwrap_or(address);
    if address.contains('@') {
        return Err("credentials go after the host, as in ?username=NAME&password=SECRET");
    }
    let (name, port) = match address.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']') {
            Some((name, port)) if name.parse::<Ipv6Addr>().is_ok() => (name, port),
            _ => return Err("expected an IPv6 address between the brackets"),
        },
        None if address.parse::<Ipv6Addr>().is_ok() => {
            return Err("an IPv6 address goes in brackets, as in [::1]:55555");
        }
        None => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    if name.is_empty() {
        return Err("the host name is missing");
    }
    if !name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
    {
        return Err("a host name has only letters, digits, dots, hyphens and underscores");
    }
    let port = match port {
        "" => Some(DEFAULT_PORT),
        _ => port.strip_prefix(':').and_then(|port| port.parse().ok()),
    };
    Ok(Host {
        name: name.into(),
        port: port
            .filter(|&port| port != 0)
            .ok_or("the port is not a number from 1 to 65535")?,
    })
}

fn strip_scheme(entry: &str) -> Result<&str, &'static str> {
    let Some((scheme, rest)) = entry.split_once(':') else {
        return Ok(entry);
    };
    // `solace:55555` is a host that happens to be named like a scheme.
    if rest.parse::<u32>().is_ok() {
        return Ok(entry);
    }
    match scheme.to_ascii_lowercase().as_str() {
        "tcp" | "smf" | "solace" => Ok(rest.strip_prefix("//").unwrap_or(rest)),
        "tcps" | "smfs" => Err(NO_TLS),
        _ if rest.starts_with("//") => Err("the scheme is not tcp, smf or solace"),
        _ => Ok(entry),
    }
}
