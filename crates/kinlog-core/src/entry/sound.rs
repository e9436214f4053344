//! The checks of format 2 that need no other entry. An entry that passes them is *sound*, and one that
//! fails is inert. It is never malformed for that, since an older release would hold it.

use super::{
    AddDevice, Body, Cuts, Entry, Extensions, Kind, KnownExtension, NewSeat, RemoveDevice,
    SealedKey, TreeNodes,
};
use crate::card::Card;
use crate::crypto::PublicKey;
use crate::id::IdentityId;
use crate::limits;
use crate::parallel::{self, PARALLEL_FROM};

pub(super) fn check(entry: &Entry) -> bool {
    let author = entry.header().author;
    match entry.body() {
        Body::Create(_) => card_fits(entry.extensions(), author),
        Body::AddMember(seats) => {
            let carded = seats.iter().filter(|seat| KnownExtension::Card.is_in(&seat.extensions));
            all(carded.collect(), |seat: &NewSeat| card_fits(&seat.extensions, seat.identity))
        }
        Body::Demote(_) | Body::ExcludeMember(_) => {
            !KnownExtension::Cuts.is_in(entry.extensions())
                || KnownExtension::Cuts.read(entry.extensions()).is_some_and(|it| cuts_fit(&it))
        }
        Body::AddDevice(added) => devices_fit(added, author),
        Body::RemoveDevice(RemoveDevice { devices, cuts, .. }) => {
            (1..=limits::LISTED).contains(&devices.len())
                && are_keys(devices.iter().flat_map(|&pair| <[IdentityId; 2]>::from(pair)))
                && cuts_fit(cuts)
        }
        Body::Invite(invite) => invite.uses > 0,
        Body::Admit(request) => request.claim.group == entry.group() && request.is_signed(),
        Body::RestoreMessages(cuts) => cuts_fit(cuts),
        Body::SetSettings(settings) => {
            settings.name.as_ref().is_none_or(|name| name.len() <= limits::NAME_BYTES)
        }
        Body::DeviceKey(published) => PublicKey::check(&published.key).is_some(),
        Body::TreeNodes(TreeNodes { nodes, .. }) => {
            (1..=limits::TREE_NODES).contains(&nodes.len())
                && nodes.iter().all(|(_, sealed)| recipients_fit(sealed))
        }
        Body::ReAddByKey(readd) => recipients_fit(&readd.keys),
        Body::Upgrade => entry.header().critical,
        // A kind that this release knows has this body only if its payload does not decode.
        Body::Unknown(kind) => Kind::name(*kind).is_none(),
        _ => true,
    }
}

/// Whether the card among some extensions, if there is one, is valid and is this device's.
fn card_fits(extensions: &Extensions, device: IdentityId) -> bool {
    let is_good = |card: Card| card.device() == device && card.is_valid();
    !KnownExtension::Card.is_in(extensions)
        || KnownExtension::Card.read(extensions).is_some_and(is_good)
}

fn devices_fit(added: &AddDevice, author: IdentityId) -> bool {
    let account = added.account(author);
    let places = added.cards.len() + usize::from(added.seats_recovery_key);
    (1..=limits::ADDED_DEVICES).contains(&places)
        && added.own.as_ref().is_none_or(|own| own.device() == author && own.is_valid())
        && all(added.cards.iter().collect(), |card| card.account == account && card.is_valid())
}

fn recipients_fit(sealed: &[SealedKey]) -> bool {
    (1..=limits::READD_MEMBERS).contains(&sealed.len())
}

fn cuts_fit(cuts: &Cuts) -> bool {
    cuts.len() <= limits::LISTED
        && cuts.iter().all(|(_, tips)| tips.len() <= limits::CUT_TIPS)
        && are_keys(cuts.iter().map(|&(device, _)| device))
}

fn are_keys(ids: impl Iterator<Item = IdentityId>) -> bool {
    all(ids.collect(), |id| PublicKey::check(&id).is_some())
}

/// Whether a test holds for all items. It uses all cores if they are many.
fn all<T: Send>(items: Vec<T>, test: impl Fn(T) -> bool + Sync) -> bool {
    parallel::map(items, PARALLEL_FROM, test).into_iter().all(|holds| holds)
}
