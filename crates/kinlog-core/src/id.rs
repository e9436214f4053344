//! Ids, and their text form, which is Bech32.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Why a text is not the id that was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseIdError {
    /// It does not have the prefix of the expected kind.
    #[error("not the id of {expected}: that starts with `{prefix}1`")]
    #[non_exhaustive]
    WrongKind {
        /// The kind that was expected, such as "a group".
        expected: &'static str,
        /// That kind's prefix.
        prefix: &'static str,
    },
    /// Its checksum or its length is wrong.
    #[error("the id is mistyped or cut short: copy it again")]
    Mistyped,
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $len:literal, $prefix:literal, $expected:literal) => {
        $(#[$doc])*
        ///
        #[doc = concat!("Its text is Bech32, and starts with `", $prefix, "1`.")]
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name([u8; $len]);

        impl $name {
            /// The id with these bytes.
            pub const fn from_bytes(bytes: [u8; $len]) -> Self {
                Self(bytes)
            }

            /// The id's bytes.
            pub const fn as_bytes(&self) -> &[u8; $len] {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&crate::text::encode($prefix, &self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        /// Serializes as text in human-readable formats, such as JSON, and as bytes in the others.
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { to.serialize_bytes(&self.0) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    return String::deserialize(from)?.parse().map_err(serde::de::Error::custom);
                }
                serde_bytes::deserialize(from).map(Self)
            }
        }

        impl FromStr for $name {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                let bytes = crate::text::decode(text, $prefix, $expected)?;
                bytes.try_into().map(Self).map_err(|_| ParseIdError::Mistyped)
            }
        }
    };
}

id!(
    /// The public key of one device.
    IdentityId, 32, "kinid", "an identity"
);
id!(
    /// The hash of an entry's header.
    EntryId, 32, "kinentry", "an entry"
);
id!(
    /// The id of a group, which is the id of its `create` entry.
    GroupId, 32, "kingroup", "a group"
);
id!(
    /// The id of an epoch, which is the period in which a group uses one key. It is the id of the
    /// `epoch-init` entry that started the epoch.
    EpochId, 32, "kinepoch", "an epoch"
);
id!(
    /// The id of a message: the clock and id of its entry, and its position in that entry. Sorting
    /// ids gives the order in which messages are listed.
    MessageId, 42, "kinmsg", "a message"
);

id!(
    /// The id by which an admin lists and revokes an invitation. Unlike the token, it is
    /// not secret.
    InvitationId, 16, "kinticket", "an invitation"
);

impl GroupId {
    /// The entry that founded the group.
    pub const fn entry(self) -> EntryId {
        EntryId(self.0)
    }
}

impl EpochId {
    /// The entry that started the epoch.
    pub const fn entry(self) -> EntryId {
        EntryId(self.0)
    }
}

impl InvitationId {
    /// The id of the invitation that an `invite` entry opens.
    #[doc(hidden)]
    pub fn of_invite(entry: EntryId) -> Self {
        Self(*entry.0.first_chunk().expect("an entry's id is the longer one"))
    }
}

impl MessageId {
    pub(crate) fn new(clock: u64, entry: EntryId, position: u16) -> Self {
        let mut id = [0; 42];
        id[..8].copy_from_slice(&clock.to_be_bytes());
        id[8..40].copy_from_slice(&entry.0);
        id[40..].copy_from_slice(&position.to_be_bytes());
        Self(id)
    }

    /// The entry that carries the message.
    pub fn entry(self) -> EntryId {
        let [_, _, _, _, _, _, _, _, entry @ .., _, _] = self.0;
        EntryId(entry)
    }

    /// The message's position in its entry, counted from 0.
    pub fn position(self) -> u16 {
        u16::from_be_bytes([self.0[40], self.0[41]])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_pasting() {
        let id = IdentityId::from_bytes([7; 32]);
        let text = id.to_string();
        let wrapped = format!(" “{}\r\n{}”\u{a0}", &text[..20], &text[20..]);
        for form in [text.to_uppercase(), wrapped, text] {
            assert_eq!(form.parse(), Ok(id));
        }
    }

    #[test]
    fn an_id_has_only_one_text() {
        use bech32::{Bech32, Fe32, Fe32IterExt, Hrp};
        let text = |last| {
            let data = std::iter::repeat_n(Fe32::Q, 51).chain([last]);
            data.with_checksum::<Bech32>(&Hrp::parse_unchecked("kinid")).chars().collect::<String>()
        };
        assert_eq!(text(Fe32::Q).parse(), Ok(IdentityId::from_bytes([0; 32])));
        assert_eq!(text(Fe32::P).parse::<IdentityId>(), Err(ParseIdError::Mistyped));
    }

    #[test]
    fn typos_and_other_kinds_are_caught() {
        let text = IdentityId::from_bytes([7; 32]).to_string();
        assert!(matches!(text.parse::<GroupId>(), Err(ParseIdError::WrongKind { .. })));
        for at in "kinid1".len()..text.len() {
            let mut typo = text.clone();
            typo.replace_range(at..=at, if &text[at..=at] == "q" { "p" } else { "q" });
            assert_eq!(typo.parse::<IdentityId>(), Err(ParseIdError::Mistyped));
        }
    }
}
