//! Where a peer is, and who it must prove to be.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use kinlog_core::{IdentityId, ParseIdError, limits};

use super::error::Error;
use super::reasons::ArgumentError;

/// A peer's identity and where it listens, written `ID@HOST:PORT`.
///
/// The host is a name, an IPv4 address, or an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    id: IdentityId,
    host: String,
}

impl Address {
    /// The address of an identity at a `HOST:PORT`.
    pub fn new(id: IdentityId, host: impl ToString) -> Result<Self, Error> {
        let host = host.to_string();
        check_host(&host).map(|()| Self { id, host })
    }

    /// Whoever answers must prove to be this identity.
    pub fn id(&self) -> IdentityId {
        self.id
    }

    /// The `HOST:PORT`.
    pub fn host(&self) -> &str {
        &self.host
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
        write!(f, "{}@{}", self.id, self.host)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (id, host) = text.split_once('@').ok_or(ArgumentError::AddressWithoutAt)?;
        let id = id.parse().map_err(|error| match error {
            ParseIdError::Mistyped => ArgumentError::AddressIdMistyped,
            _ => ArgumentError::AddressWithoutId,
        })?;
        Self::new(id, host.trim_matches(kinlog_core::text::is_padding))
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
    }
}
