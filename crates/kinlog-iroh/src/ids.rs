//! kinlog and iroh both know a device by its Ed25519 key, so each one's ids are the other's.

use iroh::{EndpointAddr, EndpointId, SecretKey};
use kinlog::{Address, Identity, IdentityId};

use crate::hosts;

/// The key that an endpoint must have in order to carry this identity's node. The endpoint's id then has
/// the same 32 bytes as [`Identity::id`].
pub fn secret_key(identity: &Identity) -> SecretKey {
    SecretKey::from_bytes(identity.expose_seed())
}

/// The id by which kinlog knows an endpoint. iroh has proved a connection's `remote_id`, so your own
/// protocol can look that up among a group's members.
pub fn identity_id(id: EndpointId) -> IdentityId {
    IdentityId::from_bytes(*id.as_bytes())
}

/// Where your own protocol can dial a peer, from what [`Node::addresses_of`](kinlog::Node::addresses_of)
/// gives. Addresses that are not iroh's, or not that peer's, are left out.
///
/// It is nothing if the id's bytes are no public key, which a member's always are.
pub fn endpoint_addr(peer: IdentityId, addresses: &[Address]) -> Option<EndpointAddr> {
    let theirs = addresses.iter().filter(|address| address.id() == peer);
    let places = theirs.filter_map(|address| hosts::parse(address.host()).ok());
    Some(EndpointAddr::from_parts(endpoint_id(peer)?, places))
}

/// The id by which iroh knows an identity, or nothing if the id's bytes are no public key.
pub(crate) fn endpoint_id(id: IdentityId) -> Option<EndpointId> {
    EndpointId::from_bytes(id.as_bytes()).ok()
}
