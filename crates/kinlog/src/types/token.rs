//! The tokens by which a newcomer joins a group, and a device joins an account.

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

    /// The id by which it is listed and revoked.
    pub fn id(&self) -> InvitationId {
        self.0.id()
    }

    /// The group that it admits to.
    pub fn group(&self) -> GroupId {
        self.0.group
    }

    /// The admin who made it. In format 1, that one must be running for it to be redeemed.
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

/// Links one device to an account. Whoever has it can act as the person in all its groups, so it is never
/// printed by accident.
#[derive(Clone, Debug)]
pub struct DeviceLinkToken(pub(crate) invitation::DeviceLinkToken);

impl DeviceLinkToken {
    /// The text to show to the new device, which [`str::parse`] reads back. It may be put in upper case,
    /// which makes a smaller QR code.
    pub fn expose(&self) -> String {
        self.0.expose_text()
    }

    /// The id by which its issuer can [revoke](crate::Node::revoke_invitation) it.
    pub fn id(&self) -> InvitationId {
        self.0.token.id()
    }

    /// The account that it links to.
    pub fn account(&self) -> IdentityId {
        self.0.account
    }

    /// The device that made it, and that must be running for it to be redeemed.
    pub fn issuer(&self) -> IdentityId {
        self.0.token.issuer
    }
}

impl FromStr for DeviceLinkToken {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        invitation::DeviceLinkToken::from_text(text).map(Self)
    }
}
