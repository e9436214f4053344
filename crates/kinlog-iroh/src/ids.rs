//! kinlog and iroh both know a device by its Ed25519 key, so each one's ids are the other's.

use iroh::{EndpointId, SecretKey};
use kinlog::{Identity, IdentityId};

/// The key that an endpoint must have in order to carry this identity's node. The endpoint's id then has
/// the same 32 bytes as [`Identity::id`].
pub fn secret_key(identity: &Identity) -> SecretKey {
    SecretKey::from_bytes(identity.expose_seed())
}

/// The id by which iroh knows an identity, or nothing if the id's bytes are no public key.
pub(crate) fn endpoint_id(id: IdentityId) -> Option<EndpointId> {
    EndpointId::from_bytes(id.as_bytes()).ok()
}

/// The id by which kinlog knows an endpoint.
pub(crate) fn identity_id(id: EndpointId) -> IdentityId {
    IdentityId::from_bytes(*id.as_bytes())
}
