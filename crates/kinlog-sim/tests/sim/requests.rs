//! Invitations of format 2, which any member redeems and any replica keeps.

use kinlog::{
    Error, EventKind, Format, GroupId, GroupOptions, InviteOptions, JoinOptions, Role, Token,
    TokenRefusal, seams,
};
use kinlog_sim::world::World;

use crate::support::{events, link, members, role, secs, strangers};

const ADMIN: usize = 0;
const BOB: usize = 1;
const CAT: usize = 2;
const REPLICA: usize = 3;
const NEWCOMERS: [usize; 3] = [4, 5, 6];

/// An admin, two plain members and a replica, who all know of an invitation. The admin is then gone.
async fn invited(world: &mut World, options: InviteOptions) -> (GroupId, Token) {
    let id = world.found_with(3, |settings| settings.auto_dial(false)).await;
    let (admin, group) = (world.id(ADMIN), world.group(ADMIN, id).await);
    world.add(|settings| settings.replica_for([admin])).await;
    strangers::<3>(world).await;
    group.set_replicas([world.address(REPLICA)], 1).await.unwrap();
    group.publish("history").await.unwrap();
    let token = group.invite(options).await.unwrap().expose().parse().unwrap();
    for peer in [BOB, CAT, REPLICA] {
        world.sync(ADMIN, peer).await;
    }
    world.kill(ADMIN).await;
    (id, token)
}

async fn join(world: &World, at: usize, token: &Token, via: Option<usize>) -> Result<(), Error> {
    let options = via.iter().fold(JoinOptions::new(), |it, &via| it.peer(world.address(via)));
    let joined = world.node(at).join_with(token, options).await.map(drop);
    world.pass(secs(1)).await;
    joined
}

#[test]
fn a_replica_keeps_a_request_across_a_crash_until_a_watcher_admits_it() {
    World::run(1, async |world| {
        let (group, token) = invited(world, InviteOptions::new().role(Role::Reader)).await;
        let [new, ..] = NEWCOMERS;
        assert!(matches!(join(world, new, &token, None).await, Err(Error::JoinPending { .. })));
        world.restart(REPLICA).await;
        world.restart(new).await;
        world.sync(BOB, REPLICA).await;
        world.restart(BOB).await;
        assert_eq!(members(world, BOB, group).await, [ADMIN, BOB, CAT], "it waits its turn");
        seams::switch_watcher(world.node(BOB), true).await.unwrap();
        world.pass(secs(31)).await;
        world.sync(BOB, REPLICA).await;

        assert_eq!(world.node(new).remembered().await.unwrap(), [world.address(REPLICA)]);
        world.sync(new, REPLICA).await;
        assert_eq!(world.texts(new, group).await, ["history"]);
        assert_eq!(role(world, new, group).await, Some(Role::Reader));
    });
}

#[test]
fn of_the_members_that_are_linked_to_the_replica_one_admits() {
    World::run(2, async |world| {
        let (group, token) = invited(world, InviteOptions::new()).await;
        link(world, &[(BOB, REPLICA), (CAT, REPLICA)]).await;
        for member in [BOB, CAT] {
            seams::switch_watcher(world.node(member), true).await.unwrap();
        }
        let before = world.held(REPLICA).len();
        let _ = join(world, NEWCOMERS[0], &token, None).await;
        world.pass(secs(100)).await;
        assert_eq!(members(world, REPLICA, group).await, [ADMIN, BOB, CAT, NEWCOMERS[0]]);
        assert_eq!(world.held(REPLICA).len() - before, 2, "an admit and a re-add");
        join(world, NEWCOMERS[0], &token, None).await.unwrap();
    });
}

#[test]
fn a_replica_keeps_no_more_requests_than_there_are_uses_and_none_twice() {
    World::run(3, async |world| {
        let (_, token) = invited(world, InviteOptions::new().uses(2).expires(secs(3600))).await;
        let [first, second, third] = NEWCOMERS;
        for at in [first, second] {
            assert!(matches!(join(world, at, &token, None).await, Err(Error::JoinPending { .. })));
        }
        let stored = world.backup(REPLICA).len();
        assert!(matches!(join(world, first, &token, None).await, Err(Error::JoinPending { .. })));
        assert!(matches!(
            join(world, third, &token, None).await,
            Err(Error::Token(TokenRefusal::Unavailable))
        ));
        assert_eq!(world.backup(REPLICA).len(), stored);
        world.pass(secs(3600)).await;
        assert!(matches!(
            join(world, first, &token, None).await,
            Err(Error::Token(TokenRefusal::Expired))
        ));
    });
}

#[test]
fn members_who_are_apart_can_exceed_the_uses_and_admins_are_told() {
    World::run(4, async |world| {
        let (group, token) = invited(world, InviteOptions::new()).await;
        world.kill(REPLICA).await;
        join(world, NEWCOMERS[0], &token, Some(BOB)).await.unwrap();
        join(world, NEWCOMERS[1], &token, Some(CAT)).await.unwrap();
        let third = join(world, NEWCOMERS[2], &token, Some(CAT)).await;
        assert!(matches!(third, Err(Error::Token(TokenRefusal::Spent))));
        world.restart(ADMIN).await;
        world.sync(ADMIN, BOB).await;
        world.sync(ADMIN, CAT).await;
        assert_eq!(world.group(ADMIN, group).await.invitations().await.unwrap()[0].overused_by, 1);
        let told = events(world, ADMIN).await;
        assert_eq!(
            told.iter().filter(|it| matches!(it, EventKind::InvitationUsed { .. })).count(),
            2
        );
        assert_eq!(
            told.iter().filter(|it| matches!(it, EventKind::InvitationOverused { .. })).count(),
            1
        );
    });
}

#[test]
fn another_admin_lists_and_revokes_an_invitation_and_the_replica_drops_its_requests() {
    World::run(5, async |world| {
        let (group, token) = invited(world, InviteOptions::new()).await;
        let _ = join(world, NEWCOMERS[0], &token, None).await;
        assert!(matches!(
            world.node(BOB).revoke_invitation(token.id()).await,
            Err(Error::Refused(_))
        ));
        world.restart(ADMIN).await;
        world.group(ADMIN, group).await.promote([world.id(BOB)]).await.unwrap();
        world.sync(ADMIN, BOB).await;
        world.kill(ADMIN).await;
        let listed = world.group(BOB, group).await.invitations().await.unwrap().remove(0);
        assert_eq!((listed.id, listed.issuer), (token.id(), token.issuer()));
        world.node(BOB).revoke_invitation(listed.id).await.unwrap();
        world.sync(BOB, REPLICA).await;

        world.sync(CAT, REPLICA).await;
        assert_eq!(world.group(CAT, group).await.repair().await.unwrap(), 0);
        let refused = join(world, NEWCOMERS[0], &token, None).await;
        assert!(matches!(refused, Err(Error::Token(TokenRefusal::Revoked))));
    });
}

#[test]
fn a_token_of_format_1_is_redeemed_by_its_issuer_after_an_upgrade() {
    World::run(6, async |world| {
        let [admin, new] = strangers(world).await;
        let options = GroupOptions::new().format(Format::V1);
        let group = world.node(admin).create_group_with("club", options).await.unwrap();
        let token = group.invite(InviteOptions::new()).await.unwrap();
        group.upgrade().await.unwrap();
        join(world, new, &token, None).await.unwrap();
        assert_eq!(members(world, new, group.id()).await, [admin, new]);
    });
}

#[test]
fn a_member_who_stays_linked_is_handed_a_bearers_second_request() {
    World::run(9, async |world| {
        let (group, token) = invited(world, InviteOptions::new().uses(3)).await;
        // A request in another group stays unanswered throughout.
        world.restart(ADMIN).await;
        let other = world.node(ADMIN).create_group("other").await.unwrap();
        other.set_replicas([world.address(REPLICA)], 1).await.unwrap();
        let unanswered = other.invite(InviteOptions::new()).await.unwrap();
        world.sync(ADMIN, REPLICA).await;
        world.kill(ADMIN).await;
        assert!(join(world, NEWCOMERS[1], &unanswered, None).await.is_err());

        link(world, &[(BOB, REPLICA)]).await;
        seams::switch_watcher(world.node(BOB), true).await.unwrap();
        let [new, ..] = NEWCOMERS;
        for _ in 0..2 {
            assert!(matches!(join(world, new, &token, None).await, Err(Error::JoinPending { .. })));
            world.pass(secs(60)).await;
            assert_eq!(members(world, BOB, group).await, [ADMIN, BOB, CAT, new]);
            world.sync(new, REPLICA).await;
            world.group(new, group).await.leave().await.unwrap();
            world.sync(new, REPLICA).await;
            world.pass(secs(60)).await;
        }
    });
}
