//! An application's test: whichever step of an exclusion its writer dies at, the group recovers.

use kinlog::{Error, Role, StorageErrorKind};
use kinlog_sim::{Sim, SimError};

#[tokio::test(start_paused = true)]
async fn an_exclusion_survives_a_crash_at_each_step() -> Result<(), SimError> {
    // An exclusion is three entries: who is out, a new key, and that key encrypted for each member.
    for step in 1..=3 {
        let mut sim = Sim::new(7)?;
        let [alice, bob, carol] = sim.peers().await?;
        let group = alice.create_group("book club").await?;
        group.add([bob.id(), carol.id()]).await?;
        sim.settle().await?;

        sim.crash_after(&alice, step).await?;
        // To Alice's node, the crash is a disk that fails in the middle of the call.
        let error = group.exclude([carol.id()]).await.unwrap_err();
        assert!(matches!(error, Error::Storage(e) if e.kind() == StorageErrorKind::SyncFailed));
        sim.restart(&alice).await?;
        sim.settle().await?;

        let bobs = bob.group(group.id()).await?.status().await?;
        let carols = carol.group(group.id()).await?.status().await?;
        assert!(bobs.settled && bobs.has_key && bobs.members == 2);
        assert_eq!(carols.role, Some(Role::Former));
    }
    Ok(())
}
