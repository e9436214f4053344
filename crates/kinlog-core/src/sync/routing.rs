//! Who is online in each group, by distance-vector routing. None of it is signed or stored.
//!
//! Each node tells its peers which members it can reach, and across how many links. A peer is at
//! distance 1, and those whom it lists are one further. For example, if Alice is linked to Bob and
//! Bob to Carol, Alice sees Carol online at distance 2. Bob is not told of that route, since it
//! leads through him.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::Context;
use super::{LinkId, Output};
use crate::group::Group;
use crate::id::{GroupId, IdentityId};
use crate::limits;

/// A member stays online this long after the last route to it has gone. Routes come and go for a
/// moment while another is found, or while an outdated one is passed around a cycle of links.
const GRACE: Duration = Duration::from_secs(2);

/// Members, each with its distance in links.
pub(crate) type Distances = BTreeMap<IdentityId, u8>;

/// For each member that can be reached, its distance and the first link of the shortest route.
type Routes = BTreeMap<IdentityId, (u8, LinkId)>;

#[derive(Default)]
pub(crate) struct Routing {
    routes: BTreeMap<GroupId, Routes>,
    /// Members to whom the last route has gone, each with the time until which it counts as online.
    expiring: BTreeMap<(GroupId, IdentityId), Duration>,
    /// The groups whose routes must be computed again.
    stale: BTreeSet<GroupId>,
}

/// A peer that shares a group with this node, and the members that it says it reaches.
pub(crate) struct Neighbor<'a> {
    pub(crate) link: LinkId,
    pub(crate) peer: IdentityId,
    pub(crate) reaches: &'a Distances,
}

impl Routing {
    pub(crate) fn is_online(&self, group: GroupId, member: &IdentityId) -> bool {
        self.routes.get(&group).is_some_and(|routes| routes.contains_key(member))
            || self.expiring.contains_key(&(group, *member))
    }

    /// What to tell the peer on a link. That leaves out those who are reached through the peer.
    pub(crate) fn advertised_to(
        &self,
        group: GroupId,
        link: LinkId,
        peer: IdentityId,
    ) -> Distances {
        let mut advertised = Distances::new();
        for (&member, &(distance, via)) in self.routes.get(&group).into_iter().flatten() {
            if via != link && member != peer {
                advertised.insert(member, distance);
            }
        }
        advertised
    }

    /// When the next member goes offline, unless a route to it is found.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.expiring.values().copied().min()
    }

    /// Notes that a group's links or roster have changed, or what a peer says that it reaches.
    pub(crate) fn invalidate(&mut self, group: GroupId) {
        self.stale.insert(group);
    }

    /// The groups for which [`Routing::update`] must be called.
    pub(crate) fn take_stale(&mut self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.stale)
    }

    /// Computes a group's routes, reports who has come online, and returns whether any route
    /// changed.
    pub(crate) fn update(
        &mut self,
        context: Context<'_>,
        group: &Group,
        neighbors: &[Neighbor<'_>],
        out: &mut Vec<Output>,
    ) -> bool {
        let id = group.id();
        let routes = shortest_routes(context.me, group, neighbors);
        let before = self.routes.remove(&id).unwrap_or_default();
        for &member in before.keys().filter(|member| !routes.contains_key(member)) {
            self.expiring.insert((id, member), context.now + GRACE);
        }
        for &member in routes.keys().filter(|member| !before.contains_key(member)) {
            if self.expiring.remove(&(id, member)).is_none() {
                out.push(Output::Presence(member, id, true));
            }
        }
        // With no link left, or for someone who is no longer a member, no new route can turn up.
        for ((_, member), until) in self.expiring.iter_mut().filter(|((of, _), _)| *of == id) {
            if neighbors.is_empty() || !group.is_member(member) {
                *until = context.now;
            }
        }
        let changed = routes != before;
        if !routes.is_empty() {
            self.routes.insert(id, routes);
        }
        changed
    }

    /// Reports the members whose grace period has ended as offline.
    pub(crate) fn expire(&mut self, now: Duration, out: &mut Vec<Output>) {
        let expired = self.expiring.extract_if(.., |_, until| *until <= now);
        out.extend(expired.map(|((group, member), _)| Output::Presence(member, group, false)));
    }
}

fn shortest_routes(me: IdentityId, group: &Group, neighbors: &[Neighbor<'_>]) -> Routes {
    let mut routes = Routes::new();
    for &Neighbor { link, peer, reaches } in neighbors {
        let beyond =
            reaches.iter().map(|(&member, &distance)| (member, distance.saturating_add(1)));
        for (member, distance) in beyond.chain([(peer, 1)]) {
            // The limit also ends a route that goes round a cycle after its member has left.
            if distance <= limits::PRESENCE_HOPS && member != me && group.is_member(&member) {
                let route = routes.entry(member).or_insert((distance, link));
                *route = (distance, link).min(*route);
            }
        }
    }
    routes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::testing::{BOB, CAROL, TestNode, id, secs};

    /// Alice's routes when her only link, number 1, is to Bob, and he reaches these members.
    fn update(routing: &mut Routing, node: &TestNode, reaches: &Distances) -> bool {
        let bob = Neighbor { link: 1, peer: id(BOB), reaches };
        routing.update(node.context(), &node.group, &[bob], &mut Vec::new())
    }

    fn three_members() -> TestNode {
        let mut node = TestNode::with_member(BOB);
        node.run(Command::add(vec![id(CAROL)]));
        node
    }

    #[test]
    fn a_route_is_one_longer_than_the_peers_and_is_not_sent_back() {
        let node = three_members();
        let mut routing = Routing::default();
        let stranger = id(9);
        let reaches = Distances::from([(id(CAROL), 1), (stranger, 1)]);
        assert!(update(&mut routing, &node, &reaches));
        assert!(!update(&mut routing, &node, &reaches));
        let group = node.group.id();
        assert_eq!(
            routing.advertised_to(group, 2, stranger),
            [(id(BOB), 1), (id(CAROL), 2)].into()
        );
        assert_eq!(routing.advertised_to(group, 1, id(BOB)), Distances::new());
    }

    #[test]
    fn a_member_goes_offline_a_grace_period_after_its_route_passes_the_limit() {
        let node = three_members();
        let mut routing = Routing::default();
        update(&mut routing, &node, &[(id(CAROL), limits::PRESENCE_HOPS - 1)].into());
        update(&mut routing, &node, &[(id(CAROL), limits::PRESENCE_HOPS)].into());
        assert_eq!(routing.deadline(), Some(GRACE));
        for (now, is_online) in [(1, true), (2, false)] {
            routing.expire(secs(now), &mut Vec::new());
            assert_eq!(routing.is_online(node.group.id(), &id(CAROL)), is_online);
        }
    }
}
