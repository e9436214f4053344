//! Receipts from peers that do not follow the protocol.

use kinlog::Address;
use kinlog_core::crypto::Identity;
use kinlog_core::messages::Horizon;
use kinlog_core::sync::CloseReason;
use kinlog_core::sync::frame::Message;
use kinlog_core::{HeldLog, Receipt};
use kinlog_sim::world::World;

use crate::script::ScriptedPeer;

#[test]
fn a_replica_cannot_make_up_a_receipt_or_take_one_back() {
    World::run(1, async |world| {
        let [replica, member, stranger] = [1, 2, 3].map(|byte| Identity::from_seed(&[byte; 32]));
        let id = world.found_with(1, |settings| settings.auto_dial(false)).await;
        let group = world.group(0, id).await;
        group.add([member.id()]).await.unwrap();
        group
            .set_replicas([Address::new(replica.id(), "far.invalid:1").unwrap()], 1)
            .await
            .unwrap();
        group.publish("first").await.unwrap();
        let message = group.publish("second").await.unwrap();
        let entries = world.machines[0].disk.entries().unwrap();
        let [first, second] = entries.last_chunk().unwrap();
        let receipt = |holder, entry: &kinlog_core::Entry| {
            let held = HeldLog::new(world.id(0), vec![entry.tip()], &Horizon::default());
            Receipt::sign(holder, id, world.id(0), held)
        };
        let forged = Receipt { holder: member.id(), ..receipt(&replica, second) };

        let cases = [
            ("forged", &replica, forged, Some(CloseReason::Protocol), false, false),
            ("of a stranger", &replica, receipt(&stranger, second), None, false, false),
            ("through a stranger", &stranger, receipt(&member, second), None, false, false),
            ("of an earlier message", &replica, receipt(&member, first), None, true, false),
            ("good", &replica, receipt(&member, second), None, true, true),
            ("replayed", &replica, receipt(&member, first), None, false, true),
        ];
        for (name, sender, receipt, ending, is_stored, is_held) in cases {
            let mut peer = ScriptedPeer::open(world, sender.id(), 0).await;
            peer.hear().await;
            let before = world.machines[0].disk.durable_len();
            peer.say(Message::Receipts(id, vec![receipt])).await;
            assert_eq!(peer.close_reason().await, ending, "{name}");
            if ending.is_none() {
                assert_eq!(world.machines[0].disk.durable_len() > before, is_stored, "{name}");
            }
            let holders = group.holders(message).await.unwrap();
            assert_eq!(holders.peers(), Vec::from_iter(is_held.then(|| member.id())), "{name}");
            drop(peer);
            world.pass(std::time::Duration::from_secs(1)).await;
        }
    });
}
