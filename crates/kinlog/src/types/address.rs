//! Where a peer is, and who it must prove to be.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use kinlog_core::{IdentityId, ParseIdError, limits};

use super::error::Error;
use super::reasons::ArgumentError;

/// A peer's identity, and where to reach it.
///
/// | Written | Dialled by |
/// |---|---|
/// | `ID@HOST:PORT`, with a name, an IPv4 address, or an IPv6 address in brackets | QUIC |
/// | `ID@SCHEME://PLACE`, such as `ID@https://relay.example` | A [`Transport`](crate::Transport) that knows the scheme |
/// | `ID` | A transport that can find a peer by its id alone |
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    id: IdentityId,
    host: String,
}

impl Address {
    /// The address of an identity at a `HOST:PORT` or a URL. With an empty `host`, it is the id alone.
    pub fn new(id: IdentityId, host: impl ToString) -> Result<Self, Error> {
        let host = host.to_string();
        match host.split_once("://") {
            Some((scheme, place)) => check_url(scheme, place)?,
            None if host.is_empty() => {}
            None => check_host(&host)?,
        }
        Ok(Self { id, host })
    }

    /// Whoever answers must prove to be this identity.
    pub fn id(&self) -> IdentityId {
        self.id
    }

    /// The `HOST:PORT` or the URL. It is empty if the address is an id alone.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Whether it is an `ID@HOST:PORT`, which needs no added transport.
    pub fn is_host_and_port(&self) -> bool {
        !self.host.is_empty() && !self.host.contains("://")
    }

    pub(crate) fn check_not(&self, me: IdentityId) -> Result<(), Error> {
        match self.id == me {
            true => Err(ArgumentError::OwnAddress.into()),
            false => Ok(()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.as_str() {
            "" => write!(f, "{}", self.id),
            host => write!(f, "{}@{host}", self.id),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let Some((id, host)) = text.split_once('@') else {
            return match text.parse() {
                Ok(id) => Self::new(id, ""),
                Err(ParseIdError::Mistyped) if !text.contains(':') => {
                    Err(ArgumentError::AddressIdMistyped.into())
                }
                Err(_) => Err(ArgumentError::AddressWithoutAt.into()),
            };
        };
        let id = id.parse().map_err(|error| match error {
            ParseIdError::Mistyped => ArgumentError::AddressIdMistyped,
            _ => ArgumentError::AddressWithoutId,
        })?;
        match host.trim_matches(kinlog_core::text::is_padding) {
            "" => Err(ArgumentError::BadPort.into()),
            host => Self::new(id, host),
        }
    }
}

/// Accepts only a `HOST:PORT` that can be dialled. Whatever passes is also safe to print.
pub(crate) fn check_host(text: &str) -> Result<(), Error> {
    let plain = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let bracketed = |name: &str| {
        name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).is_some_and(|inside| {
            let (ip, zone) = inside.split_once('%').unwrap_or((inside, "0"));
            ip.parse::<Ipv6Addr>().is_ok() && plain(zone)
        })
    };
    let why = match text.rsplit_once(':') {
        _ if text.len() > limits::HOST_BYTES => {
            ArgumentError::HostTooLong { limit: limits::HOST_BYTES }
        }
        Some((name, port)) if port.parse::<u16>().is_ok_and(|port| port > 0) => {
            match plain(name) || bracketed(name) {
                true => return Ok(()),
                false => ArgumentError::BadHost,
            }
        }
        _ => ArgumentError::BadPort,
    };
    Err(why.into())
}

/// Only a transport knows what the place means. This makes sure that it is safe to print, and that it has
/// no user or query, where a password might be.
fn check_url(scheme: &str, place: &str) -> Result<(), ArgumentError> {
    if scheme.len() + "://".len() + place.len() > limits::HOST_BYTES {
        return Err(ArgumentError::HostTooLong { limit: limits::HOST_BYTES });
    }
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_lowercase())
        && scheme.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '+' | '-' | '.'));
    let is_place = !place.is_empty()
        && place.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/[]%".contains(c));
    if is_scheme && is_place { Ok(()) } else { Err(ArgumentError::BadUrl) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_dialled_is_an_address() {
        let id = IdentityId::from_bytes([1; 32]);
        for host in ["127.0.0.1:9", "[::1]:9", "[fe80::1%2]:9", "a-b.example:65535"] {
            assert_eq!(format!(" \"{id}@{host}\"\n").parse::<Address>().unwrap().host(), host);
        }
        let refused = |hosts: &[&str], why: ArgumentError| {
            let expected = Error::from(why).to_string();
            for host in hosts {
                let error = format!("{id}@{host}").parse::<Address>().unwrap_err();
                assert_eq!(error.to_string(), expected, "{host:?}");
            }
        };
        refused(&["", "host", "host:", "host:0", "host:65536"], ArgumentError::BadPort);
        refused(&[":9", "::1:9", "a b:9", "\x1b[2J:9"], ArgumentError::BadHost);
        let urls = ["://a", "https://", "HTTP://a", "1a://b", "a://b c", "a://\x1b[2J", "a://é"];
        refused(&urls, ArgumentError::BadUrl);
        refused(&["https://me:secret@relay", "https://relay?token=secret"], ArgumentError::BadUrl);
        let long = format!("a://{}", "b".repeat(limits::HOST_BYTES - 3));
        refused(&[&long], ArgumentError::HostTooLong { limit: limits::HOST_BYTES });
    }

    #[test]
    fn an_id_alone_and_a_url_are_read_back() {
        let id = IdentityId::from_bytes([1; 32]);
        for host in ["", "https://relay.example", "http://[::1]:3340/a", "iroh://10.0.0.1:9"] {
            let address = Address::new(id, host).unwrap();
            assert_eq!((address.host(), address.is_host_and_port()), (host, false));
            assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        }
        assert_eq!(Address::new(id, "").unwrap().to_string(), id.to_string());
        let error = |text: &str| text.parse::<Address>().unwrap_err().to_string();
        assert!(error(&id.to_string()[..30]).contains("cut short"));
        assert!(error(&format!("{id} host:9")).contains("no `@`"));
    }
}
