//! Who is online. Each node tells its neighbours which members it can reach and in how many links,
//! and says so again only when that changes. None of it is signed or stored.

use std::collections::BTreeMap;
use std::time::Duration;

use super::frame::Message;
use super::link::{Link, RELAY_DELAY};
use super::share::GroupSession;
use super::{Context, LinkId, Output, SyncState};
use crate::id::{GroupId, IdentityId};
use crate::limits;

/// The most members in one frame.
const FRAME_MEMBERS: usize = 4096;
/// A member stays online this long after the last route to it has gone. Routes come and go for a
/// moment while another way is found, or while the rumour of one who has left goes round a cycle.
const FADING: Duration = Duration::from_secs(2);

/// For each member that is online, its distance and the link on which the shortest way starts.
pub(super) type Routes = BTreeMap<IdentityId, (u8, LinkId)>;

impl SyncState {
    /// Whether another member is connected to this node, directly or through others.
    pub fn is_online(&self, group: GroupId, member: &IdentityId) -> bool {
        self.routes.get(&group).is_some_and(|routes| routes.contains_key(member))
            || self.fading.contains_key(&(group, *member))
    }

    pub(super) fn update_routes(&mut self, context: Context<'_>, out: &mut Vec<Output>) {
        for id in std::mem::take(&mut self.stale_routes) {
            let Some(group) = context.archive.group(id) else { continue };
            let (mut routes, mut linked) = (Routes::new(), false);
            for (&via, link) in &self.links {
                let Some(share) = link.shares.get(&id).filter(|share| share.is_mutual()) else {
                    continue;
                };
                linked = true;
                let beyond = share
                    .online
                    .iter()
                    .map(|(&member, &distance)| (member, distance.saturating_add(1)));
                for (member, distance) in beyond.chain([(link.peer, 1)]) {
                    // The bound also ends a rumour that goes round a cycle after its subject has left.
                    if distance <= limits::PRESENCE_HOPS
                        && member != self.me
                        && group.is_member(&member)
                    {
                        let route = routes.entry(member).or_insert((distance, via));
                        *route = (distance, via).min(*route);
                    }
                }
            }
            let before = self.routes.remove(&id).unwrap_or_default();
            let gone = before.keys().filter(|member| !routes.contains_key(member));
            self.fading.extend(gone.map(|&member| ((id, member), context.now + FADING)));
            for &member in routes.keys().filter(|member| !before.contains_key(member)) {
                if self.fading.remove(&(id, member)).is_none() {
                    out.push(Output::Presence(member, id, true));
                }
            }
            for ((_, member), until) in self.fading.iter_mut().filter(|((of, _), _)| *of == id) {
                if !linked || !group.is_member(member) {
                    *until = context.now;
                }
            }
            for link in self.links.values_mut() {
                let untold = |share: &GroupSession| {
                    share.is_mutual() && (routes != before || share.told_online.is_empty())
                };
                if link.shares.get(&id).is_some_and(untold) {
                    link.to_announce.add(id, context.now + RELAY_DELAY);
                }
            }
            if !routes.is_empty() {
                self.routes.insert(id, routes);
            }
        }
        let faded = self.fading.extract_if(.., |_, until| *until <= context.now);
        out.extend(faded.map(|((id, member), _)| Output::Presence(member, id, false)));
    }
}

impl Link {
    /// Tells the peer what has changed. It is not told of those whom this node reaches through it.
    pub(super) fn announce_presence(&mut self, link: LinkId, id: GroupId, routes: Option<&Routes>) {
        let Some(share) = self.shares.get_mut(&id).filter(|share| share.is_mutual()) else {
            return;
        };
        let others = routes
            .into_iter()
            .flatten()
            .filter(|(member, (_, via))| *via != link && **member != self.peer);
        let online: BTreeMap<IdentityId, u8> =
            others.map(|(&member, &(distance, _))| (member, distance)).collect();
        let gone = share
            .told_online
            .keys()
            .filter(|member| !online.contains_key(member))
            .map(|&member| (member, 0));
        let moved = online
            .iter()
            .filter(|(member, distance)| share.told_online.get(member) != Some(distance));
        let changes: Vec<_> =
            gone.chain(moved.map(|(&member, &distance)| (member, distance))).collect();
        for some in changes.chunks(FRAME_MEMBERS) {
            self.wire.send(&Message::Presence(id, some.to_vec()));
        }
        share.told_online = online;
    }
}

impl GroupSession {
    pub(super) fn hear_presence(&mut self, members: Vec<(IdentityId, u8)>) {
        for (member, distance) in members {
            match distance {
                0 => self.online.remove(&member),
                _ => self.online.insert(member, distance),
            };
        }
    }
}
