//! Secrets are never printed, and the excluded cannot read on.

use kinlog_core::crypto::{EpochKey, Identity};
use kinlog_core::{Command, Unreadable};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::peer::{CAROL, ids, trio};

#[test]
fn debug_output_does_not_depend_on_a_secret() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let one = EpochKey::random(&mut rng);
    let other = EpochKey::random(&mut rng);
    assert_eq!(format!("{one:?} {one:#?}"), format!("{other:?} {other:#?}"));

    let private_part = |seed| {
        let identity = Identity::from_seed(&[seed; 32]);
        format!("{identity:?} {identity:#?}").replace(&format!("{:?}", identity.id()), "")
    };
    assert_eq!(private_part(1), private_part(2));
}

#[test]
fn only_those_who_remain_read_what_follows_an_exclusion() {
    let [mut alice, mut bob, mut carol] = trio();
    alice.begin(Command::exclude(ids([CAROL]))).unwrap();
    assert!(alice.publish(b"too soon").is_none());
    bob.pull(&alice.log);
    bob.repair();
    let text = b"not for Carol";
    let entry = bob.publish(text).unwrap();
    assert!(!entry.bytes().windows(text.len()).any(|window| window == text));

    alice.pull(&bob.log);
    carol.pull(&bob.log);
    assert_eq!(alice.keys.read(&alice.group, alice.id(), &entry), Ok(vec![text.to_vec()]));
    assert_eq!(carol.keys.read(&carol.group, carol.id(), &entry), Err(Unreadable::NotEntitled));
}
