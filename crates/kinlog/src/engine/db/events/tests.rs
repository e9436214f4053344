use kinlog_core::IdentityId;
use kinlog_store::{Location, MemoryDisk, MemoryIndex};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;

fn store() -> Store {
    Store::open(Box::new(MemoryDisk::default()), Box::new(MemoryIndex::default()), [0; 32]).unwrap()
}

/// Events of every form, in groups whose ids start alike, with a restart now and then.
fn fill(store: &mut Store) -> (EventLog, Vec<EventRecord>) {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let (mut log, mut pushed, mut record) = (EventLog::default(), Vec::new(), 0);
    for _ in 0..300 {
        record += [1, 1, 6, 7, 8, 1 << 40][rng.random_range(0..6)];
        log.begin_record(record, &rng.random());
        for _ in 0..rng.random_range(0..4) {
            let mut group = [rng.random_range(0..2); 32];
            group[31] = rng.random_range(0..2);
            let (group, at) = (GroupId::from_bytes(group), Location::from_bytes(&rng.random()));
            let who = IdentityId::from_bytes([rng.random_range(0..2); 32]);
            let event = match rng.random_range(0..5) {
                0 => StoredEvent::Messages(at.into()),
                1 => StoredEvent::Confirmed(at.into()),
                2 => StoredEvent::Withdrawn(at.into()),
                _ => StoredEvent::Renamed("a".repeat(rng.random_range(0..4)), who),
            };
            log.push(store, group, event.clone(), rng.random_range(0..2));
            pushed.push(EventRecord(log.last(), group, event));
            if rng.random_bool(0.05) {
                log.flush(store);
            }
        }
        if rng.random_bool(0.1) {
            log.flush(store);
            log = EventLog::resume(log.last());
        }
    }
    (log, pushed)
}

#[test]
fn events_come_back_as_they_were_pushed_from_any_position() {
    let mut store = store();
    let (log, pushed) = fill(&mut store);
    for from in (0..pushed.len()).step_by(13) {
        assert_eq!(log.read(&store, pushed[from].0, usize::MAX).unwrap(), pushed[from..]);
    }
    let rows = RowKey::new(Prefix::Events).rows(&store).unwrap().len();
    assert!(rows < 2 * pushed.len() / CHUNK_EVENTS, "{rows} rows for {} events", pushed.len());
}

#[test]
fn a_row_that_is_lost_is_an_error_and_one_that_is_changed_never_panics() {
    let mut store = store();
    let (log, _) = fill(&mut store);
    let rows = RowKey::new(Prefix::Events).rows(&store).unwrap();
    for (key, value) in &rows {
        store.delete(key.clone());
        assert!(log.read(&store, EventPosition::default(), usize::MAX).is_err());
        store.put(key.clone(), value.clone());
    }
    let refused = (0..rows[0].1.len()).filter(|&at| {
        let mut bytes = rows[0].1.clone();
        bytes[at] ^= 0xFF;
        Chunk::decode(&bytes, &store, &mut GroupNames::default()).is_err()
    });
    assert!(refused.count() > 0);
}
