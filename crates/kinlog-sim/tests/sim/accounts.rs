//! Linking devices to an account, removing them, and carrying both into every group.

use kinlog::{
    AccountError, Error, EventKind, ExcludeOptions, Format, GroupId, GroupOptions, InviteOptions,
    Refusal, RemoveOptions, TokenRefusal, seams,
};
use kinlog_core::invitation::DeviceLinkToken;
use kinlog_sim::world::World;

use crate::support::{account, events, link, link_device, members, phrase, secs, strangers};

pub(crate) const ANN: usize = 0;
pub(crate) const PHONE: usize = 1;
pub(crate) const LAPTOP: usize = 2;
const TABLET: usize = 3;

/// Ann founds a group with one message, and the phone joins it with a token.
async fn join_ann(world: &World, options: GroupOptions) -> GroupId {
    let group = world.node(ANN).create_group_with("club", options).await.unwrap();
    group.publish("history").await.unwrap();
    world.node(PHONE).join(&group.invite(InviteOptions::new()).await.unwrap()).await.unwrap();
    world.pass(secs(1)).await;
    group.id()
}

/// Four machines, of which the phone has an account and is a plain member of Ann's two groups.
pub(crate) async fn phone_in_two_groups(world: &mut World) -> [GroupId; 2] {
    strangers::<4>(world).await;
    world.node(PHONE).create_account(&phrase()).await.unwrap();
    [join_ann(world, GroupOptions::new()).await, join_ann(world, GroupOptions::new()).await]
}

async fn remove(world: &World, at: usize, who: usize) -> Result<Vec<kinlog::DeviceRemoval>, Error> {
    account(world, at).await.remove_devices([world.id(who)], RemoveOptions::new()).await
}

async fn watch(world: &World, at: usize) {
    seams::switch_watcher(world.node(at), true).await.unwrap();
}

#[test]
fn a_linked_device_has_every_group_and_its_history_when_the_call_returns() {
    World::run(1, async |world| {
        let groups = phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        assert_eq!(
            world.node(LAPTOP).groups().await.unwrap().len(),
            2,
            "the account's is not listed"
        );
        for group in groups {
            assert_eq!(world.texts(LAPTOP, group).await, ["history"]);
        }
        world.publish(LAPTOP, groups[0], "hello").await;
        world.sync(LAPTOP, ANN).await;
        assert_eq!(world.messages(ANN, groups[0]).await[1].person, phrase().account());
        let people = world.group(ANN, groups[0]).await.people().await.unwrap();
        assert_eq!(people[1].devices, [world.id(PHONE), world.id(LAPTOP)]);
        assert_eq!(Vec::from_iter(people.iter().map(|it| it.has_recovery_key)), [false, true]);

        let laptop = world.id(LAPTOP);
        let is_linked =
            |it: &EventKind| matches!(it, EventKind::DeviceLinked { who, .. } if *who == laptop);
        let is_added =
            |it: &&EventKind| matches!(it, EventKind::DeviceAdded { who, .. } if *who == laptop);
        assert!(events(world, PHONE).await.iter().any(is_linked));
        assert_eq!(events(world, ANN).await.iter().filter(is_added).count(), 2);
    });
}

#[test]
fn a_group_that_one_device_joins_later_reaches_the_other_through_any_member() {
    World::run(2, async |world| {
        phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        let group = join_ann(world, GroupOptions::new()).await;
        world.sync(PHONE, ANN).await;
        world.sync(LAPTOP, ANN).await;
        assert_eq!(world.texts(LAPTOP, group).await, ["history"]);
    });
}

#[test]
fn an_account_that_is_made_later_gives_the_only_admin_a_recovery_key() {
    World::run(3, async |world| {
        let group = world.found(2).await;
        let status = async || world.group(0, group).await.status().await.unwrap();
        assert!(status().await.only_admin_lacks_recovery_key);
        world.node(0).create_account(&phrase()).await.unwrap();
        let after = status().await;
        assert!(!after.only_admin_lacks_recovery_key && after.settled);
        assert_eq!((after.members, after.person), (2, Some(world.id(0))));

        let other = kinlog::Phrase::from_entropy([8; 16]);
        let refused = world.node(0).create_account(&other).await;
        assert!(matches!(refused, Err(Error::Account(AccountError::HasAnother(_)))));
    });
}

#[test]
fn a_link_token_serves_one_device_for_ten_minutes() {
    World::run(4, async |world| {
        phone_in_two_groups(world).await;
        let phone = account(world, PHONE).await;
        let (used, late) = (phone.invite().await.unwrap(), phone.invite().await.unwrap());
        let join = async |at, token| world.node(at).join_account(token).await.map(drop);
        join(LAPTOP, &used).await.unwrap();
        join(LAPTOP, &used).await.unwrap();
        assert!(matches!(join(TABLET, &used).await, Err(Error::Token(TokenRefusal::Spent))));

        // The token must not seat its bearer as a person of its own.
        let as_invitation = DeviceLinkToken::from_text(&late.expose()).unwrap().token.expose_text();
        let refused = world.node(TABLET).join(&as_invitation.parse().unwrap()).await;
        assert!(matches!(refused, Err(Error::Token(TokenRefusal::Unknown))));
        world.pass(secs(600)).await;
        assert!(matches!(join(TABLET, &late).await, Err(Error::Token(TokenRefusal::Expired))));
        assert!(world.node(TABLET).account().await.unwrap().is_none());

        remove(world, PHONE, LAPTOP).await.unwrap();
        let again = phone.invite().await.unwrap();
        assert!(matches!(
            join(LAPTOP, &again).await,
            Err(Error::Token(TokenRefusal::DeviceRemoved))
        ));
    });
}

#[test]
fn a_link_is_finished_wherever_its_issuer_dies() {
    for entries in 1..=6 {
        World::run(5, async |world| {
            let groups = phone_in_two_groups(world).await;
            let token = account(world, PHONE).await.invite().await.unwrap();
            world.machines[PHONE].disk.die_after(entries);
            let outcome = world.node(LAPTOP).join_account(&token).await;
            assert!(outcome.is_err() && world.machines[PHONE].disk.is_dead(), "after {entries}");
            world.restart(PHONE).await;
            watch(world, PHONE).await;
            link(world, &[(LAPTOP, PHONE)]).await;
            world.pass(secs(70)).await;
            for group in groups {
                assert_eq!(world.texts(LAPTOP, group).await, ["history"], "after {entries}");
            }
        });
    }
}

#[test]
fn another_device_finishes_a_removal_whose_writer_died_after_one_entry() {
    World::run(6, async |world| {
        let groups = phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        link_device(world, LAPTOP, TABLET).await;
        world.machines[LAPTOP].disk.die_after(1);
        remove(world, LAPTOP, PHONE).await.unwrap_err();
        world.restart(LAPTOP).await;
        world.sync(LAPTOP, TABLET).await;
        let status = world.group(TABLET, groups[0]).await.status().await.unwrap();
        assert_eq!(status.removed_devices, [world.id(PHONE)]);

        // Publishing does not wait for the watcher, and does not use the key that the phone has.
        world.publish(TABLET, groups[0], "secret").await;
        assert_eq!(members(world, TABLET, groups[0]).await, [ANN, LAPTOP, TABLET]);
        assert_eq!(members(world, TABLET, groups[1]).await, [ANN, PHONE, LAPTOP, TABLET]);
        watch(world, TABLET).await;
        world.pass(secs(31)).await;
        world.sync(TABLET, ANN).await;
        for group in groups {
            assert_eq!(members(world, ANN, group).await, [ANN, LAPTOP, TABLET]);
            assert!(world.group(ANN, group).await.status().await.unwrap().settled);
        }
        assert_eq!(world.texts(ANN, groups[0]).await, ["history", "secret"]);
    });
}

#[test]
fn a_device_that_a_thief_links_goes_with_the_stolen_one() {
    World::run(7, async |world| {
        let groups = phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        link_device(world, PHONE, TABLET).await;
        // The laptop hears from Ann that the thief's tablet is in the groups, but not from the account.
        world.sync(TABLET, ANN).await;
        world.sync(LAPTOP, ANN).await;
        let removals = remove(world, LAPTOP, PHONE).await.unwrap();
        assert_eq!(removals[0].outcome.as_ref().unwrap(), &[world.id(PHONE), world.id(TABLET)]);
        for group in groups {
            assert_eq!(members(world, LAPTOP, group).await, [ANN, LAPTOP]);
        }
    });
}

#[test]
fn a_removal_says_whom_to_ask_where_it_cannot_remove() {
    World::run(8, async |world| {
        let [_, shared] = phone_in_two_groups(world).await;
        let old = join_ann(world, GroupOptions::new().format(Format::V1)).await;
        world.group(ANN, old).await.add([world.id(LAPTOP)]).await.unwrap();
        world.group(ANN, shared).await.add([world.id(LAPTOP)]).await.unwrap();
        for group in [old, shared] {
            seams::join_through(world.node(LAPTOP), group, world.id(ANN)).await.unwrap();
        }
        world.sync(PHONE, ANN).await;
        world.sync(LAPTOP, ANN).await;
        link_device(world, PHONE, LAPTOP).await;

        let removals = remove(world, LAPTOP, PHONE).await.unwrap();
        assert_eq!(removals.len(), 3);
        for removal in removals {
            let is_stuck = [old, shared].contains(&removal.group.id());
            assert_eq!(removal.outcome.unwrap().is_empty(), is_stuck);
            assert_eq!(removal.remaining, Vec::from_iter(is_stuck.then(|| world.id(PHONE))));
            assert_eq!(removal.admins, Vec::from_iter(is_stuck.then(|| world.id(ANN))));
            removal.group.publish("it goes on").await.unwrap();
        }
        let stranger = remove(world, LAPTOP, ANN).await;
        assert!(matches!(stranger, Err(Error::Refused(Refusal::NotOwnDevice(_)))));
    });
}

#[test]
fn a_removed_devices_groups_are_taken_only_from_a_peer_that_is_known() {
    World::run(9, async |world| {
        phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        remove(world, LAPTOP, PHONE).await.unwrap();
        let junk = world.node(PHONE).create_group("junk").await.unwrap().id();
        let joined = join_ann(world, GroupOptions::new()).await;
        world.sync(PHONE, LAPTOP).await;
        let offers = world.node(LAPTOP).offers().await.unwrap();
        assert_eq!(offers.len(), 2);

        seams::join_through(world.node(ANN), joined, world.id(PHONE)).await.unwrap();
        world.sync(PHONE, ANN).await;
        world.sync(LAPTOP, ANN).await;
        assert!(world.node(LAPTOP).group(junk).await.is_err());
        world.group(LAPTOP, joined).await.repair().await.unwrap();
        assert_eq!(members(world, LAPTOP, joined).await, [ANN, LAPTOP]);
    });
}

#[test]
fn a_replica_carries_the_list_between_devices_that_never_meet_again() {
    World::run(10, async |world| {
        phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        let phone = world.id(PHONE);
        let replica = world.add(|settings| settings.replica_for([phone])).await;
        account(world, PHONE).await.set_replicas([world.address(replica)], 1).await.unwrap();
        world.sync(PHONE, LAPTOP).await;
        link_device(world, PHONE, TABLET).await;
        world.sync(PHONE, replica).await;
        world.sync(LAPTOP, replica).await;
        let devices = account(world, LAPTOP).await.devices().await.unwrap();
        assert_eq!(Vec::from_iter(devices.iter().map(|it| it.is_this)), [false, true, false]);
    });
}

#[test]
fn a_replica_serves_the_present_devices_of_those_whom_it_serves() {
    World::run(20, async |world| {
        let [.., new] = strangers::<5>(world).await;
        let phone = world.id(PHONE);
        let replica = world.add(|settings| settings.replica_for([phone]).auto_dial(false)).await;
        world.node(PHONE).create_account(&phrase()).await.unwrap();
        link_device(world, PHONE, LAPTOP).await;
        link_device(world, PHONE, TABLET).await;
        remove(world, PHONE, TABLET).await.unwrap();
        let is_served = async |world: &World, at: usize| {
            let group = world.node(at).create_group("notes").await.unwrap();
            group.set_replicas([world.address(replica)], 1).await.unwrap();
            _ = world.node(at).sync(&world.address(replica)).await;
            world.node(replica).group(group.id()).await.is_ok()
        };
        assert!(!is_served(world, LAPTOP).await);
        assert!(is_served(world, PHONE).await);
        world.restart(replica).await;
        assert!(is_served(world, LAPTOP).await);
        assert!(!is_served(world, TABLET).await);
        assert!(!is_served(world, ANN).await);

        world.node(new).recover(&phrase(), [world.address(replica)]).await.unwrap();
        assert!(is_served(world, new).await);
        assert!(!is_served(world, LAPTOP).await);
    });
}

#[test]
fn no_device_is_added_while_the_log_may_have_lost_its_removal() {
    World::run(22, async |world| {
        strangers::<4>(world).await;
        world.node(LAPTOP).create_account(&phrase()).await.unwrap();
        link_device(world, LAPTOP, PHONE).await;
        let before = world.backup(LAPTOP);
        remove(world, LAPTOP, PHONE).await.unwrap();
        world.machines[LAPTOP].restart_with_damage(before).await.unwrap();
        watch(world, LAPTOP).await;
        let group = world.node(LAPTOP).create_group("fresh").await.unwrap().id();
        world.pass(secs(60)).await;
        assert_eq!(members(world, LAPTOP, group).await, [LAPTOP]);

        world.node(LAPTOP).accept_loss().await.unwrap();
        assert!(world.group(LAPTOP, group).await.status().await.unwrap().roster_change_due);
        world.pass(secs(60)).await;
        assert_eq!(members(world, LAPTOP, group).await, [PHONE, LAPTOP]);
    });
}

#[test]
fn a_group_that_a_removed_device_joined_is_taken_from_a_peer_that_was_dialled() {
    World::run(23, async |world| {
        strangers::<4>(world).await;
        world.node(PHONE).create_account(&phrase()).await.unwrap();
        link_device(world, PHONE, LAPTOP).await;
        let group = join_ann(world, GroupOptions::new()).await;
        world.sync(PHONE, ANN).await;
        remove(world, LAPTOP, PHONE).await.unwrap();
        world.sync(LAPTOP, ANN).await;
        world.group(LAPTOP, group).await.repair().await.unwrap();
        assert_eq!(members(world, LAPTOP, group).await, [ANN, LAPTOP]);
    });
}

#[test]
fn the_phrase_also_removes_a_device_from_a_group_that_this_one_was_kept_out_of() {
    World::run(24, async |world| {
        let [group, _] = phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        let thiefs = world.group(PHONE, group).await;
        thiefs.remove_devices([world.id(LAPTOP)], ExcludeOptions::new()).await.unwrap();
        let hidden = join_ann(world, GroupOptions::new()).await;
        assert_eq!(members(world, ANN, hidden).await, [ANN, PHONE]);

        link(world, &[(LAPTOP, ANN)]).await;
        let options = RemoveOptions::new().phrase(phrase()).sync_first(secs(3));
        let laptop = account(world, LAPTOP).await;
        let removals = laptop.remove_devices([world.id(PHONE)], options).await.unwrap();
        assert_eq!(Vec::from_iter(removals.iter().map(|it| it.binding)), [true; 3]);
        world.pass(secs(1)).await;
        assert_eq!(members(world, ANN, hidden).await, [ANN, LAPTOP]);
    });
}

#[test]
fn a_token_that_links_can_be_revoked() {
    World::run(25, async |world| {
        phone_in_two_groups(world).await;
        let token = account(world, PHONE).await.invite().await.unwrap();
        world.node(PHONE).revoke_invitation(token.id()).await.unwrap();
        let refused = world.node(LAPTOP).join_account(&token).await;
        assert!(matches!(refused, Err(Error::Token(TokenRefusal::Revoked))));
    });
}

#[test]
fn a_contact_keeps_its_card_until_the_name_goes_to_another() {
    World::run(21, async |world| {
        strangers::<2>(world).await;
        let card = world.node(PHONE).create_account(&phrase()).await.unwrap().card().await.unwrap();
        let ann = world.node(ANN);
        let stored = async || {
            Vec::from_iter(ann.contacts().await.unwrap().into_iter().map(|it| (it.id, it.card)))
        };
        ann.set_contact_card("bob", card.clone()).await.unwrap();
        assert_eq!(stored().await, [(world.id(PHONE), Some(card))]);
        ann.set_contact("bob", world.id(PHONE)).await.unwrap();
        assert_eq!(stored().await, [(world.id(PHONE), None)]);
        assert!(ann.remove_contact("bob").await.unwrap());
        assert_eq!(stored().await, []);
    });
}

#[test]
fn a_device_that_joined_by_itself_does_not_bring_back_a_sibling_whom_an_admin_removed() {
    World::run(26, async |world| {
        let [group, _] = phone_in_two_groups(world).await;
        let anns = world.group(ANN, group).await;
        world.node(LAPTOP).join(&anns.invite(InviteOptions::new()).await.unwrap()).await.unwrap();
        anns.remove_devices([world.id(PHONE)], ExcludeOptions::new()).await.unwrap();
        world.sync(LAPTOP, ANN).await;
        link_device(world, PHONE, LAPTOP).await;
        world.group(LAPTOP, group).await.repair().await.unwrap();
        assert_eq!(members(world, LAPTOP, group).await, [ANN, LAPTOP]);
    });
}
