//! Has a plain member sign a flood of entries, and writes them as a bundle.

use kinlog_core::crypto::Identity;
use kinlog_core::model::{Flood, Flooder};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::bundle;
use crate::common::Result;

/// A bundle with a flood that is aimed at the founder of the group in the bundle `trunk`. A second
/// member exports it, and so vouches for what the first signs after leaving.
pub(crate) fn bundle(
    trunk: &[u8],
    [member, exporter]: [Identity; 2],
    flood: Flood,
    n: usize,
) -> Result<Vec<u8>> {
    let (group, keys) = bundle::read(trunk, &member)?;
    let (founder, _) = group.roster()[0];
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let flooder = Flooder::new((&group, &keys), member, founder, &mut rng);
    Ok(bundle::write(group.id(), &flooder.sign(flood, n), &exporter))
}
