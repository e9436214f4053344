//! Tokens, and groups that peers offer.

use kinlog::{
    Change, Error, GroupId, InviteOptions, LinkErrorKind, PeerState, Refusal, Role, Token,
    TokenRefusal,
};
use kinlog_sim::world::World;

use crate::support::{drain, link, millis, role, secs, state};

/// A group of machines 0 and 1, and three machines, 2 to 4, that trust nobody.
async fn club(world: &mut World) -> GroupId {
    let group = world.found(2).await;
    world.publish(0, group, "history").await;
    for _ in 0..3 {
        world.add(|settings| settings.auto_dial(false)).await;
    }
    group
}

async fn invite(world: &World, at: usize, group: GroupId, uses: u32) -> Token {
    let options = InviteOptions::new().uses(uses).expires(secs(600));
    world.group(at, group).await.invite(options).await.unwrap().expose().parse().unwrap()
}

/// A join that succeeds must leave the history readable, and one that is refused must leave nothing.
async fn join(world: &World, at: usize, token: &Token) -> Result<(), TokenRefusal> {
    let before = world.held(0);
    let outcome = match world.node(at).join(token).await {
        Ok(_) => {
            assert_eq!(world.texts(at, token.group()).await[0], "history");
            Ok(())
        }
        Err(Error::Token(refusal)) => Err(refusal),
        Err(other) => panic!("{other}"),
    };
    assert!(outcome.is_ok() || world.held(0) == before);
    world.pass(secs(1)).await;
    outcome
}

async fn exclude(world: &World, group: GroupId, who: usize) {
    world.group(0, group).await.exclude([world.id(who)]).await.unwrap();
}

#[test]
fn a_token_admits_as_many_as_it_has_uses_and_joining_again_costs_none() {
    World::run(1, async |world| {
        let group = club(world).await;
        let token = invite(world, 0, group, 2).await;
        assert_eq!(join(world, 2, &token).await, Ok(()));
        assert_eq!(join(world, 2, &token).await, Ok(()));
        world.restart(0).await;
        assert_eq!(world.group(0, group).await.invitations().await.unwrap()[0].uses_left, 1);
        assert_eq!(join(world, 3, &token).await, Ok(()));
        assert_eq!(join(world, 4, &token).await, Err(TokenRefusal::Spent));
        assert_eq!(join(world, 3, &token).await, Ok(()));
        assert!(world.held(4).is_empty());
    });
}

#[test]
fn of_two_who_race_for_the_last_use_one_gets_in() {
    World::run(2, async |world| {
        let group = club(world).await;
        let token = invite(world, 0, group, 1).await;
        let (a, b) = tokio::join!(biased; world.node(2).join(&token), world.node(3).join(&token));
        let refused = |outcome| matches!(outcome, Err(Error::Token(TokenRefusal::Spent)));
        assert!(a.is_ok() != b.is_ok() && (refused(a) || refused(b)));
    });
}

#[test]
fn an_expired_revoked_or_forgotten_token_gets_its_own_refusal() {
    World::run(3, async |world| {
        let group = club(world).await;
        let backup = world.backup(0);
        let old = invite(world, 0, group, 2).await;
        let revoked = invite(world, 0, group, 1).await;
        world.node(0).revoke_invitation(revoked.id()).await.unwrap();
        assert_eq!(join(world, 2, &revoked).await, Err(TokenRefusal::Revoked));
        world.pass(secs(598)).await;
        assert_eq!(join(world, 3, &old).await, Ok(()));
        assert_eq!(join(world, 2, &old).await, Err(TokenRefusal::Expired));
        let listed = world.group(0, group).await.invitations().await.unwrap();
        let ended = |token: &Token| listed.iter().find(|i| i.id == token.id()).unwrap().ended;
        assert_eq!(
            [&old, &revoked].map(ended),
            [TokenRefusal::Expired, TokenRefusal::Revoked].map(Some)
        );

        world.restore(0, backup).await;
        assert_eq!(join(world, 2, &old).await, Err(TokenRefusal::Unknown));
        let unknown = world.node(0).revoke_invitation(old.id()).await;
        assert!(matches!(unknown, Err(Error::UnknownInvitation)));
    });
}

#[test]
fn only_an_admin_issues_and_only_while_it_is_one_does_it_redeem() {
    World::run(4, async |world| {
        let group = club(world).await;
        let by_member = world.group(1, group).await.invite(InviteOptions::new()).await;
        assert!(matches!(by_member, Err(Error::Refused(Refusal::NotAdmin))));
        let token = invite(world, 0, group, 1).await;
        let admin = world.group(0, group).await;
        admin.promote([world.id(1)]).await.unwrap();
        admin.demote([world.id(0)]).await.unwrap();
        assert_eq!(join(world, 2, &token).await, Err(TokenRefusal::IssuerNotAdmin));
    });
}

#[test]
fn an_issuer_out_of_reach_is_named_and_the_token_keeps() {
    World::run(5, async |world| {
        let group = club(world).await;
        let token = invite(world, 0, group, 1).await;
        world.kill(0).await;
        let Err(Error::Link(why)) = world.node(2).join(&token).await else { panic!("joined") };
        assert_eq!((why.kind(), why.peer()), (LinkErrorKind::Unreachable, Some(world.id(0))));
        world.restart(0).await;
        assert_eq!(join(world, 2, &token).await, Ok(()));
    });
}

#[test]
fn a_join_can_be_made_again_wherever_the_issuer_died_in_it() {
    for entries in [1, 2] {
        World::run(6, async |world| {
            let group = club(world).await;
            let token = invite(world, 0, group, 1).await;
            world.machines[0].disk.die_after(entries);
            let Err(Error::Link(why)) = world.node(2).join(&token).await else { panic!("joined") };
            // The link falls silent, and the dials that follow get no answer.
            assert_eq!(why.kind(), kinlog::LinkErrorKind::Unreachable);
            world.restart(0).await;
            assert_eq!(join(world, 2, &token).await, Ok(()));
            assert_eq!(join(world, 3, &token).await, Err(TokenRefusal::Spent));
        });
    }
}

#[test]
fn an_exclusion_ends_tokens_of_several_uses_and_bars_the_excluded_from_the_rest() {
    World::run(7, async |world| {
        let group = club(world).await;
        let single = invite(world, 0, group, 1).await;
        let several = invite(world, 0, group, 5).await;
        exclude(world, group, 1).await;
        assert_eq!(join(world, 1, &single).await, Err(TokenRefusal::BearerExcluded));
        assert_eq!(join(world, 2, &several).await, Err(TokenRefusal::EndedByExclusion));
        assert_eq!(join(world, 2, &single).await, Ok(()));
        assert_eq!(join(world, 3, &invite(world, 0, group, 5).await).await, Ok(()));
    });
}

#[test]
fn a_member_leaving_ends_no_token() {
    World::run(8, async |world| {
        let group = club(world).await;
        let token = invite(world, 0, group, 5).await;
        world.group(1, group).await.leave().await.unwrap();
        world.sync(1, 0).await;
        assert_eq!(join(world, 1, &token).await, Ok(()));
        assert_eq!(join(world, 2, &token).await, Ok(()));
    });
}

/// The delay decides whether the issuer hears of the departure before the token, or after it.
#[test]
fn someone_who_left_unheard_comes_back_with_one_join() {
    for (linked, delay) in [(false, 0), (false, 20), (true, 0), (true, 20)] {
        World::run(14, async |world| {
            let group = club(world).await;
            world.net.set_all(|route| route.delay = millis(delay));
            if linked {
                link(world, &[(1, 0)]).await;
            }
            let token = invite(world, 0, group, 1).await;
            world.group(1, group).await.leave().await.unwrap();
            world.node(1).join(&token).await.unwrap();
            assert_eq!(role(world, 1, group).await, Some(Role::Member));
            assert_eq!(join(world, 2, &token).await, Err(TokenRefusal::Spent));
        });
    }
}

#[test]
fn leaving_first_does_not_dodge_an_exclusion() {
    World::run(15, async |world| {
        let group = club(world).await;
        let token = invite(world, 0, group, 1).await;
        world.group(1, group).await.leave().await.unwrap();
        world.sync(1, 0).await;
        exclude(world, group, 1).await;
        assert_eq!(join(world, 1, &token).await, Err(TokenRefusal::BearerExcluded));
    });
}

#[test]
fn accepting_a_withdrawn_offer_is_refused() {
    World::run(16, async |world| {
        let group = club(world).await;
        world.group(0, group).await.add([world.id(2)]).await.unwrap();
        world.sync(2, 0).await;
        exclude(world, group, 2).await;
        let accepted = world.node(2).accept(group).await;
        assert!(matches!(accepted, Err(Error::Refused(Refusal::NotMember))), "{accepted:?}");
        assert_eq!(world.node(2).offers().await.unwrap(), []);
    });
}

#[test]
fn many_offers_are_accepted_on_one_link() {
    World::run(17, async |world| {
        club(world).await;
        let mut groups = Vec::new();
        for _ in 0..20 {
            let group = world.node(0).create_group("one of many").await.unwrap();
            group.add([world.id(2)]).await.unwrap();
            groups.push(group.id());
        }
        world.sync(2, 0).await;
        let with_unknown = groups.iter().copied().chain([GroupId::from_bytes([0xff; 32])]);
        let refused = world.node(2).accept_all(with_unknown).await;
        assert!(matches!(refused, Err(Error::UnknownInvitation)));
        assert_eq!(world.node(2).offers().await.unwrap().len(), 20);

        let before = world.net.traffic(2, 0).dials;
        assert_eq!(world.node(2).accept_all(groups).await.unwrap().len(), 20);
        assert_eq!(world.net.traffic(2, 0).dials - before, 1);
    });
}

/// Machine 2 is an admin of whom machine 1 has never heard.
#[test]
fn someone_excluded_is_invited_again_whether_or_not_it_has_heard() {
    for (issuer, heard) in [(0, false), (0, true), (2, false), (2, true)] {
        World::run(9, async |world| {
            let group = club(world).await;
            exclude(world, group, 1).await;
            world.publish(1, group, "unaware").await;
            join(world, 2, &invite(world, 0, group, 1).await).await.unwrap();
            world.group(0, group).await.promote([world.id(2)]).await.unwrap();
            world.sync(0, 2).await;
            if heard {
                world.sync(1, 0).await;
            }
            world.net.set_all(|route| route.delay = millis(20));
            assert_eq!(join(world, 1, &invite(world, issuer, group, 1).await).await, Ok(()));
            assert_eq!(role(world, 1, group).await, Some(Role::Member));
            world.publish(1, group, "back").await;
            world.pass(secs(1)).await;
            assert_eq!(world.texts(issuer, group).await, ["history", "back"], "{issuer} {heard}");
            assert_eq!(state(world, 1, group, issuer).await, Some(PeerState::Connected));
        });
    }
}

/// The new issuer was added by an admin whom the token's bearer last knew as a plain member.
#[test]
fn someone_excluded_is_invited_again_after_every_admin_has_changed() {
    World::run(10, async |world| {
        let group = club(world).await;
        exclude(world, group, 1).await;
        world.sync(1, 0).await;
        for (admin, next) in [(0, 2), (2, 3)] {
            join(world, next, &invite(world, admin, group, 1).await).await.unwrap();
            world.group(admin, group).await.promote([world.id(next)]).await.unwrap();
            world.group(admin, group).await.leave().await.unwrap();
            world.sync(admin, next).await;
        }
        assert_eq!(join(world, 1, &invite(world, 3, group, 1).await).await, Ok(()));
    });
}

#[test]
fn an_offer_waits_until_it_is_accepted() {
    World::run(11, async |world| {
        let group = club(world).await;
        let mut changes = world.node(2).changes().await.unwrap();
        link(world, &[(0, 2)]).await;
        world.group(0, group).await.add([world.id(2)]).await.unwrap();
        world.pass(secs(1)).await;
        assert!(
            drain(&mut changes).await.iter().any(|change| matches!(change, Change::Offered { .. }))
        );
        assert_eq!(state(world, 0, group, 2).await, Some(PeerState::Refused));
        world.restart(2).await;
        let [invite] = &world.node(2).offers().await.unwrap()[..] else { panic!("not one") };
        assert_eq!((invite.group, &*invite.name, invite.by), (group, "club", world.id(0)));
        world.pass(secs(5)).await;
        assert!(world.held(2).is_empty());

        assert!(world.node(2).accept(group).await.unwrap().is_some());
        assert_eq!(world.texts(2, group).await, ["history"]);
        assert_eq!(world.node(2).offers().await.unwrap(), []);
        assert_eq!(state(world, 0, group, 2).await, Some(PeerState::Connected));
    });
}

#[test]
fn an_offer_accepted_while_its_maker_is_away_is_taken_at_the_next_meeting() {
    World::run(12, async |world| {
        let group = club(world).await;
        world.group(0, group).await.add([world.id(2)]).await.unwrap();
        world.sync(2, 0).await;
        world.kill(0).await;
        assert!(world.node(2).accept(group).await.unwrap().is_none());
        world.restart(0).await;
        world.sync(0, 2).await;
        assert_eq!(world.texts(2, group).await, ["history"]);
    });
}

#[test]
fn a_declined_offer_stays_declined_until_the_identity_is_added_afresh() {
    World::run(13, async |world| {
        let group = club(world).await;
        let invites = async || world.node(2).offers().await.unwrap().len();
        assert!(matches!(world.node(2).decline(group).await, Err(Error::UnknownInvitation)));
        world.group(0, group).await.add([world.id(2)]).await.unwrap();
        world.sync(0, 2).await;
        world.node(2).decline(group).await.unwrap();
        link(world, &[(0, 2)]).await;
        assert!(invites().await == 0 && world.held(2).is_empty());

        exclude(world, group, 2).await;
        world.group(0, group).await.add([world.id(2)]).await.unwrap();
        world.pass(secs(1)).await;
        assert_eq!(invites().await, 1);
    });
}

/// Machine 1 stays behind, and so goes on offering the first seat.
#[test]
fn someone_who_declined_is_asked_once_more_each_time_that_an_admin_says_so() {
    World::run(18, async |world| {
        let group = club(world).await;
        let admin = world.group(0, group).await;
        let invites = async || world.node(2).offers().await.unwrap().len();
        admin.add([world.id(2)]).await.unwrap();
        world.sync(0, 1).await;
        link(world, &[(0, 2)]).await;
        for _ in 0..2 {
            world.node(2).decline(group).await.unwrap();
            world.sync(1, 2).await;
            assert_eq!(invites().await, 0);
            admin.offer_again([world.id(2)]).await.unwrap();
            world.pass(secs(1)).await;
            assert_eq!(invites().await, 1);
        }
        assert!(world.node(2).accept(group).await.unwrap().is_some());
        assert_eq!(world.texts(2, group).await, ["history"]);
        exclude(world, group, 2).await;
        assert_eq!(admin.status().await.unwrap().members, 2);
    });
}
