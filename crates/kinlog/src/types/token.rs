//! The token by which a newcomer joins a group.

use std::str::FromStr;

use kinlog_core::{GroupId, IdentityId, InvitationId, ParseIdError, invitation};

/// An invitation to one group. Whoever has it can join, so it is never printed by accident.
#[derive(Clone, Debug)]
pub struct Token(pub(crate) invitation::Token);

impl Token {
    /// The text to hand to the newcomer, which [`str::parse`] reads back.
    pub fn expose(&self) -> String {
        self.0.expose_text()
    }

    /// The id by which its issuer lists and revokes it.
    pub fn id(&self) -> InvitationId {
        self.0.secret.id()
    }

    /// The group that it admits to.
    pub fn group(&self) -> GroupId {
        self.0.group
    }

    /// The admin who made it, and who must be running for it to be redeemed.
    pub fn issuer(&self) -> IdentityId {
        self.0.issuer
    }
}

impl FromStr for Token {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        invitation::Token::from_text(text).map(Self)
    }
}
