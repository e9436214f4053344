//! An application's test: whichever step of an exclusion its writer dies at, the group recovers.

use kinlog::{Error, Role};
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
        let interrupted = group.exclude([carol.id()]).await;
        assert!(matches!(interrupted, Err(Error::Closed)), "{interrupted:?}");
        sim.restart(&alice).await?;
        sim.settle().await?;

        let bobs = bob.group(group.id()).await?.status().await?;
        let carols = carol.group(group.id()).await?.status().await?;
        assert!(bobs.settled && bobs.has_key && bobs.members == 2);
        assert_eq!(carols.role, Some(Role::Former));
    }
    Ok(())
}
