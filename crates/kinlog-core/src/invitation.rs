//! Invitation tokens, and the rules by which their issuer redeems those of format 1.
//!
//! Such a token admits its bearer until it expires, is revoked or is used up, and only while its issuer
//! is an admin. It never undoes an exclusion that came after it was issued. For example, Carol
//! joins with a token that has ten uses, and is then excluded. She cannot use it again, and since
//! she could do so under a new identity, neither can anybody else.

use std::fmt;

use rand::CryptoRng;
use serde::{Deserialize, Serialize};
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::card::Newcomer;
use crate::cbor;
use crate::crypto::Identity;
use crate::group::Group;
use crate::id::{EntryId, GroupId, IdentityId, InvitationId, ParseIdError};
use crate::index::Position;
use crate::roster::Role;
use crate::text;

const PREFIX: &str = "kininvite";
const LINK_PREFIX: &str = "kinlink";
/// Bech32's checksum covers 1,023 characters, which is a little more than this many bytes.
const TOKEN_BYTES: usize = 620;

/// What a newcomer needs in order to join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    /// The group.
    pub group: GroupId,
    /// Who made it. In format 1, only that identity can redeem it.
    pub issuer: IdentityId,
    /// Where the issuer listens, each as `HOST:PORT`.
    pub hosts: Vec<String>,
    /// Shows that its bearer was invited.
    pub secret: TokenSecret,
    /// What a token of format 2 adds. One of format 1 lacks the field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<OpenInvite>,
    /// Whether the group has had a retention, so that a request should carry a key. If not, the field is absent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_key: bool,
}

/// The part of a token by which any member can redeem it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenInvite {
    /// The `invite` entry.
    pub invite: EntryId,
    /// Replicas and members to try besides the issuer, each with a `HOST:PORT`.
    pub peers: Vec<(IdentityId, String)>,
}

/// What a new device needs in order to be linked to an account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceLinkToken {
    /// The account.
    pub account: IdentityId,
    /// An invitation to the account's own group, which only its issuer redeems.
    pub token: Token,
}

/// The random part of a token. It is zeroized when dropped, and never printed.
#[derive(Clone, Serialize, Deserialize, ZeroizeOnDrop)]
#[serde(transparent)]
pub struct TokenSecret(#[serde(with = "serde_bytes")] [u8; 32]);

/// What an issuer remembers of a token. The secret is not part of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Issued {
    /// The group.
    pub group: GroupId,
    /// The position that the issuer's next membership entry was to get when it made the token.
    pub issued_at: Position,
    /// Milliseconds since 1970.
    pub expires: u64,
    /// How many identities it may admit in all.
    pub uses: u32,
    /// How many it has admitted.
    pub used: u32,
    /// Whether the issuer has withdrawn it.
    pub revoked: bool,
}

/// Why a token is not honoured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum TokenRefusal {
    /// The issuer has no record of it.
    #[error("the issuer does not know this invitation: ask for a new one")]
    Unknown,
    /// It has no use left.
    #[error("the invitation has been used up: ask for a new one")]
    Spent,
    /// Its time has run out.
    #[error("the invitation has expired: ask for a new one")]
    Expired,
    /// The issuer has withdrawn it.
    #[error("the invitation has been revoked: ask for a new one")]
    Revoked,
    /// Its bearer was excluded after it was issued, or was admitted just as it was being revoked.
    #[error(
        "this identity was excluded after the invitation was made, or its admission was cancelled: ask for a new one"
    )]
    BearerExcluded,
    /// It had several uses, and an admin has since excluded someone, who may have a copy.
    #[error("the invitation ended when someone was excluded from the group: ask for a new one")]
    EndedByExclusion,
    /// The issuer can no longer add anyone.
    #[error("the issuer is no longer an admin of the group: ask an admin for a new invitation")]
    IssuerNotAdmin,
    /// The bearer's account is in the group already.
    #[error(
        "this account is in the group already: connect to one of its other devices, which adds this one, or recover it with its phrase"
    )]
    AccountInGroup,
    /// The bearer, or a device through which it was linked, has been removed.
    #[error(
        "this device has been removed from its account: give it a new identity, and link it again"
    )]
    DeviceRemoved,
    /// The peer can neither admit the bearer nor keep its request.
    #[error("the peers that answered cannot take the request now: try again later")]
    Unavailable,
}

impl Token {
    /// A token with as many of the first addresses as fit. The longer of its two lists is shortened first.
    pub fn new(
        group: GroupId,
        issuer: IdentityId,
        hosts: Vec<String>,
        secret: TokenSecret,
        open: Option<OpenInvite>,
    ) -> Self {
        Self { group, issuer, hosts, secret, open, wants_key: false }.shortened()
    }

    /// The same token, which asks its bearer for a key or does not.
    pub fn wanting_key(self, wants_key: bool) -> Self {
        Self { wants_key, ..self }.shortened()
    }

    /// The id by which it is listed and revoked.
    pub fn id(&self) -> InvitationId {
        self.open.as_ref().map_or_else(|| self.secret.id(), |it| InvitationId::of_invite(it.invite))
    }

    /// Reads what [`Token::expose_text`] gave, as people paste it.
    pub fn from_text(text: &str) -> Result<Self, ParseIdError> {
        let bytes = Zeroizing::new(text::decode(text, PREFIX, "an invitation")?);
        cbor::decode(&bytes, TOKEN_BYTES).map_err(|_| ParseIdError::Mistyped)
    }

    /// The token as Bech32. Whoever has that can join.
    pub fn expose_text(&self) -> String {
        text::encode(PREFIX, &Zeroizing::new(cbor::encode(self)))
    }

    fn shortened(mut self) -> Self {
        while cbor::encoded_len(&self) > TOKEN_BYTES {
            match self.open.as_mut().filter(|open| open.peers.len() >= self.hosts.len()) {
                Some(open) => _ = open.peers.pop(),
                None => _ = self.hosts.pop(),
            }
        }
        self
    }
}

impl DeviceLinkToken {
    /// Reads what [`DeviceLinkToken::expose_text`] gave, as people paste it.
    pub fn from_text(text: &str) -> Result<Self, ParseIdError> {
        let bytes = Zeroizing::new(text::decode(text, LINK_PREFIX, "a token that links a device")?);
        cbor::decode(&bytes, text::MAX_BYTES).map_err(|_| ParseIdError::Mistyped)
    }

    /// The token as Bech32. Whoever has that can become a device of the account.
    pub fn expose_text(&self) -> String {
        text::encode(LINK_PREFIX, &Zeroizing::new(cbor::encode(self)))
    }
}

impl TokenSecret {
    /// A fresh secret.
    pub fn random(rng: &mut dyn CryptoRng) -> Self {
        let mut secret = Self([0; 32]);
        rng.fill_bytes(&mut secret.0);
        secret
    }

    /// The key that signs requests to join. Its public half is in the `invite`.
    pub fn signing_key(&self) -> Identity {
        Identity::from_seed(&Zeroizing::new(blake3::derive_key("kinlog 2 invitation key", &self.0)))
    }

    /// An id for an invitation of format 1 that does not reveal the secret.
    pub fn id(&self) -> InvitationId {
        let hash = blake3::derive_key("kinlog 1 invitation id", &self.0);
        InvitationId::from_bytes(*hash.first_chunk().expect("a hash is longer than an id"))
    }
}

impl fmt::Debug for TokenSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenSecret(..)")
    }
}

impl Issued {
    /// Why the token admits nobody new, if it does not.
    pub fn refusal(&self, group: &Group, issuer: IdentityId, now: u64) -> Option<TokenRefusal> {
        let reasons = [
            (self.revoked, TokenRefusal::Revoked),
            (self.used >= self.uses, TokenRefusal::Spent),
            (now >= self.expires, TokenRefusal::Expired),
            (
                self.uses > 1 && group.last_exclusion >= Some(self.issued_at),
                TokenRefusal::EndedByExclusion,
            ),
            (
                group.role(&issuer) != Some(Role::Admin) || group.needs_upgrade(),
                TokenRefusal::IssuerNotAdmin,
            ),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, refusal)| refusal)
    }

    /// Returns whether `bearer` must be added, which costs a use. A bearer who is already a member
    /// costs none, so a join that was interrupted can be repeated.
    pub fn admits(
        &self,
        group: &Group,
        issuer: IdentityId,
        bearer: IdentityId,
        now: u64,
    ) -> Result<bool, TokenRefusal> {
        if group.is_member(&bearer) {
            return Ok(false);
        }
        let seats = group
            .device(&bearer)
            .into_iter()
            .flat_map(|device| group.roster.seats.of_device(device));
        // Leaving bars nobody: it ends no token, so the bearer could come back as a new identity.
        let excludes =
            |ender: Position| ender >= self.issued_at && group.author_of(ender) != bearer;
        if seats.flat_map(|seat| group.roster.enders(&group.history, seat)).any(excludes) {
            return Err(TokenRefusal::BearerExcluded);
        }
        if group.people().is_disowned(&Newcomer::Id(bearer)) {
            return Err(TokenRefusal::DeviceRemoved);
        }
        self.refusal(group, issuer, now).map_or(Ok(true), Err)
    }
}
