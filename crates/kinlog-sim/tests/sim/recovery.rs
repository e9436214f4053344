//! What the phrase can do: a removal that binds, and recovering once every device is lost.

use kinlog::{AccountError, Error, Phrase, Refusal, RemoveOptions, Role};
use kinlog_sim::world::World;

use crate::accounts::{ANN, LAPTOP, PHONE, phone_in_two_groups};
use crate::support::{account, link_device, members, phrase, role, secs, strangers};

//  link <- the laptop removes the phone
//     └─── the phone, which is senior, removes the laptop
#[test]
fn only_the_phrase_beats_a_stolen_device_that_is_senior() {
    for with_phrase in [false, true] {
        World::run(1, async |world| {
            let groups = phone_in_two_groups(world).await;
            link_device(world, PHONE, LAPTOP).await;
            let options = if with_phrase {
                RemoveOptions::new().phrase(phrase())
            } else {
                RemoveOptions::new()
            };
            let removals =
                account(world, LAPTOP).await.remove_devices([world.id(PHONE)], options).await;
            assert!(removals.unwrap().iter().all(|removal| removal.binding == with_phrase));
            let thief = account(world, PHONE).await;
            thief.remove_devices([world.id(LAPTOP)], RemoveOptions::new()).await.unwrap();
            // Ann hears the thief first.
            world.sync(PHONE, ANN).await;
            world.sync(LAPTOP, ANN).await;
            let winner = if with_phrase { LAPTOP } else { PHONE };
            for group in groups {
                assert_eq!(members(world, ANN, group).await, [ANN, winner]);
            }
        });
    }
}

#[test]
fn repeating_a_removal_with_the_phrase_makes_it_binding_once() {
    World::run(2, async |world| {
        phone_in_two_groups(world).await;
        link_device(world, PHONE, LAPTOP).await;
        let (laptop, phone) = (account(world, LAPTOP).await, [world.id(PHONE)]);
        laptop.remove_devices(phone, RemoveOptions::new()).await.unwrap();
        let wrong = RemoveOptions::new().phrase(Phrase::from_entropy([8; 16]));
        let refused = laptop.remove_devices(phone, wrong).await;
        assert!(matches!(refused, Err(Error::Account(AccountError::WrongPhrase))));
        for written in [3, 0] {
            let before = world.held(LAPTOP).len();
            let removals =
                laptop.remove_devices(phone, RemoveOptions::new().phrase(phrase())).await.unwrap();
            assert_eq!(Vec::from_iter(removals.iter().map(|it| it.binding)), [true, true]);
            assert_eq!(world.held(LAPTOP).len() - before, written);
        }
    });
}

#[test]
fn the_only_admin_recovers_through_a_replica() {
    World::run(3, async |world| {
        let [old, new] = strangers(world).await;
        let founder = world.id(old);
        let replica = world.add(|settings| settings.replica_for([founder])).await;
        let bob = world
            .add(|settings| settings.accept_from([founder]).watcher(true).auto_dial(false))
            .await;
        world.node(old).create_account(&phrase()).await.unwrap();
        let group = world.found_among(old, [bob]).await;
        world.group(old, group).await.set_replicas([world.address(replica)], 1).await.unwrap();
        world.sync(old, bob).await;
        world.publish(old, group, "last words").await;
        world.sync(old, replica).await;
        world.kill(old).await;

        let peers = [world.address(replica), world.address(old)];
        let recovered = world.node(new).recover(&phrase(), peers).await.unwrap();
        assert_eq!(recovered.groups[0].outcome.as_ref().unwrap(), &[founder]);
        assert!(recovered.groups[0].binding);
        assert_eq!(Vec::from_iter(recovered.failures.iter().map(|it| it.peer())), [Some(founder)]);
        assert_eq!(role(world, new, group).await, Some(Role::Admin));
        assert_eq!(members(world, replica, group).await, [new, bob]);

        world.sync(bob, replica).await;
        world.pass(secs(31)).await;
        world.sync(bob, replica).await;
        world.sync(new, replica).await;
        assert_eq!(world.texts(new, group).await, ["last words"]);
        let before = world.held(new);
        world.node(new).recover(&phrase(), [world.address(replica)]).await.unwrap();
        assert_eq!(world.held(new), before);
        assert_eq!(account(world, new).await.devices().await.unwrap().len(), 1);
    });
}

#[test]
fn someone_who_joined_with_a_bare_id_recovers_too() {
    World::run(4, async |world| {
        let group = world.found(2).await;
        let [new] = strangers(world).await;
        world.node(1).create_account(&phrase()).await.unwrap();
        world.sync(1, 0).await;
        let recovered = world.node(new).recover(&phrase(), [world.address(0)]).await.unwrap();
        assert!(!recovered.groups[0].binding);
        assert_eq!(members(world, 0, group).await, [0, new]);
        assert_eq!(world.group(0, group).await.people().await.unwrap()[1].id, world.id(1));
    });
}

#[test]
fn a_recovery_that_cannot_succeed_writes_nothing() {
    World::run(5, async |world| {
        phone_in_two_groups(world).await;
        let other = Phrase::from_entropy([8; 16]);
        let recover = async |at, phrase| world.node(at).recover(phrase, [world.address(ANN)]).await;
        assert!(matches!(
            recover(LAPTOP, &other).await,
            Err(Error::Account(AccountError::NothingToRecover(_)))
        ));
        assert!(matches!(
            recover(PHONE, &other).await,
            Err(Error::Account(AccountError::HasAnother(_)))
        ));
        assert!(world.held(LAPTOP).is_empty());

        link_device(world, PHONE, LAPTOP).await;
        account(world, PHONE)
            .await
            .remove_devices([world.id(LAPTOP)], RemoveOptions::new())
            .await
            .unwrap();
        world.sync(PHONE, LAPTOP).await;
        let own = phrase();
        assert!(matches!(
            recover(LAPTOP, &own).await,
            Err(Error::Refused(Refusal::RemovedDevice(_)))
        ));
    });
}
