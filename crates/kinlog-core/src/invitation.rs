//! Invitation tokens, and the rules by which their issuer redeems them.
//!
//! A token admits its bearer until it expires, is revoked or is used up, and only while its issuer
//! is an admin. It never undoes an exclusion that came after it was issued. For example, Carol
//! joins with a token that has ten uses, and is then excluded. She cannot use it again, and since
//! she could do so under a new identity, neither can anybody else.

use std::fmt;

use rand::CryptoRng;
use serde::{Deserialize, Serialize};
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::cbor;
use crate::group::Group;
use crate::id::{GroupId, IdentityId, InvitationId, ParseIdError};
use crate::index::Position;
use crate::roster::Role;
use crate::text;

const PREFIX: &str = "kininvite";
/// Bech32's checksum covers 1,023 characters, which is a little more than this many bytes.
const TOKEN_BYTES: usize = 620;

/// What a newcomer needs in order to join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    /// The group.
    pub group: GroupId,
    /// The only identity that can redeem it.
    pub issuer: IdentityId,
    /// Where the issuer listens, each as `HOST:PORT`.
    pub hosts: Vec<String>,
    /// Shows the issuer that its bearer was invited.
    pub secret: TokenSecret,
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

/// Why an issuer does not honour a token.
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
    /// Its bearer was excluded after it was issued.
    #[error("this identity was excluded after the invitation was made: ask for a new one")]
    BearerExcluded,
    /// It had several uses, and an admin has since excluded someone, who may have a copy.
    #[error("the invitation ended when someone was excluded from the group: ask for a new one")]
    EndedByExclusion,
    /// The issuer can no longer add anyone.
    #[error("the issuer is no longer an admin of the group: ask an admin for a new invitation")]
    IssuerNotAdmin,
}

impl Token {
    /// A token with a fresh secret, and as many of the first `hosts` as fit.
    pub fn new(
        group: GroupId,
        issuer: IdentityId,
        hosts: Vec<String>,
        rng: &mut dyn CryptoRng,
    ) -> Self {
        let mut token = Self { group, issuer, hosts, secret: TokenSecret([0; 32]) };
        while cbor::encode(&token).len() > TOKEN_BYTES {
            token.hosts.pop();
        }
        rng.fill_bytes(&mut token.secret.0);
        token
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
}

impl TokenSecret {
    /// An id for the invitation that does not reveal the secret.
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
        let seats =
            group.device(&bearer).into_iter().flat_map(|device| group.roster.seats_of(device));
        // Leaving bars nobody: it ends no token, so the bearer could come back as a new identity.
        let excludes =
            |&ender: &Position| ender >= self.issued_at && group.author_of(ender) != bearer;
        if seats.flat_map(|seat| &seat.enders).any(excludes) {
            return Err(TokenRefusal::BearerExcluded);
        }
        self.refusal(group, issuer, now).map_or(Ok(true), Err)
    }
}
