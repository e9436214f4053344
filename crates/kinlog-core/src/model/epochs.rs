//! Which key to use, who has it, and what is still owed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::crypto::{EpochKey, Secrets};
use crate::entry::{Body, EpochInit, HistoryPolicy, RejectKey};
use crate::{EpochId, IdentityId, Step};

use super::Model;

/// What one identity can open.
#[derive(Default)]
pub struct Keys {
    pub held: BTreeMap<EpochId, EpochKey>,
    /// What was sealed for it, or linked from an epoch that it holds, and does not open.
    pub garbled: Vec<RejectKey>,
}

impl<'a> Model<'a> {
    /// Every epoch, newest first.
    pub fn epochs(&self) -> Vec<EpochId> {
        let inits = self.entries.values().filter(|e| matches!(e.body(), Body::EpochInit(_)));
        let mut epochs: Vec<_> = inits.map(|e| EpochId::from_bytes(*e.id().as_bytes())).collect();
        epochs.sort_by_key(|k| Reverse(self.recency(k.entry())));
        epochs
    }

    pub fn entitled(&self, member: IdentityId, k: EpochId) -> bool {
        self.policy() == HistoryPolicy::Shared
            || self.live_seats(member).any(|seat| self.past(k.entry()).contains(&seat.at.entry))
    }

    /// The three conditions of "safe".
    pub fn safety(&self, k: EpochId) -> [bool; 3] {
        let past = self.past(k.entry());
        let mut recipients = self.handovers(k).into_iter().map(|(_, to)| to);
        [
            self.seats.iter().all(|(_, enders)| enders.is_empty() || !enders.is_disjoint(past)),
            self.is_member(self.author(k)) && recipients.all(|to| self.is_member(to)),
            self.members().into_iter().all(|member| self.entitled(member, k)),
        ]
    }

    pub fn safe(&self, k: EpochId) -> bool {
        self.safety(k) == [true; 3]
    }

    /// The members that are entitled to `k` and not served, most senior first.
    pub fn missing(&self, k: EpochId) -> Vec<IdentityId> {
        let missing = |member: &IdentityId| self.entitled(*member, k) && !self.served(*member, k);
        self.members().into_iter().filter(missing).collect()
    }

    pub fn candidates(&self) -> Vec<EpochId> {
        let epochs = self.epochs();
        let tip = |k: EpochId| !epochs.iter().any(|j| self.past(j.entry()).contains(&k.entry()));
        let mut tips: Vec<_> = epochs.iter().copied().filter(|&k| tip(k) && self.safe(k)).collect();
        tips.sort_by_key(|&k| (self.missing(k).len(), k));
        tips
    }

    pub fn settled(&self) -> bool {
        self.candidates().first().is_some_and(|&k| self.missing(k).is_empty())
    }

    /// Tries everything that is sealed for one identity, until that opens nothing more.
    pub fn keys(&self, secrets: &mut Secrets) -> Keys {
        let mut keys = Keys::default();
        loop {
            let before = keys.held.len();
            keys.garbled.clear();
            for (epoch, sealer, key) in self.attempts(secrets, &keys) {
                let e = self.entry(epoch.entry());
                let commit =
                    |key: &EpochKey| key.commit(e.group(), e.header().author, e.header().prev);
                match key.filter(|key| commit(key) == self.init(epoch).commitment) {
                    Some(key) => _ = keys.held.insert(epoch, key),
                    None => keys.garbled.push(RejectKey { epoch, sealer }),
                }
            }
            if keys.held.len() == before {
                return keys;
            }
        }
    }

    pub fn writing_epoch(&self, keys: &Keys) -> Option<EpochId> {
        let safe = self.epochs().into_iter().filter(|&k| self.safe(k));
        self.candidates().into_iter().chain(safe).find(|k| keys.held.contains_key(k))
    }

    /// The epochs to which the holder of `keys` links a new one.
    pub fn links_owed(&self, keys: &Keys) -> Vec<EpochId> {
        let linked = |k: EpochId| keys.held.keys().any(|&j| self.links(j, k));
        let shared = self.policy() == HistoryPolicy::Shared;
        keys.held.keys().copied().filter(|&k| shared && !linked(k)).collect()
    }

    /// The steps that the first row to apply allows. Only `reject-key` can leave a choice.
    pub fn steps(&self, me: IdentityId, keys: &Keys) -> Vec<Step> {
        if !self.is_member(me) || self.needs_upgrade() {
            return Vec::new();
        }
        let rejections = keys.garbled.iter().filter(|bad| {
            !keys.held.contains_key(&bad.epoch) && !self.rejected(me, bad.sealer, bad.epoch)
        });
        let rejections: Vec<_> = rejections.map(|bad| Step::RejectKey(*bad)).collect();
        if !rejections.is_empty() {
            return rejections;
        }
        let Some(&preferred) = self.candidates().first() else { return vec![Step::StartEpoch] };
        for k in self.epochs().into_iter().filter(|k| keys.held.contains_key(k)) {
            let mut missing = self.missing(k);
            missing.retain(|&member| !self.rejected(member, me, k));
            if !missing.is_empty() {
                return vec![Step::ReAdd(k, missing)];
            }
        }
        if keys.held.contains_key(&preferred) { Vec::new() } else { vec![Step::ReplaceEpoch] }
    }

    pub fn rejected(&self, who: IdentityId, sealer: IdentityId, epoch: EpochId) -> bool {
        let rejection = Body::RejectKey(RejectKey { epoch, sealer });
        self.entries.values().any(|e| e.header().author == who && *e.body() == rejection)
    }

    pub fn links(&self, newer: EpochId, older: EpochId) -> bool {
        self.init(newer).links.iter().any(|(k, _)| *k == older)
    }

    pub fn author(&self, k: EpochId) -> IdentityId {
        self.entry(k.entry()).header().author
    }

    fn served(&self, who: IdentityId, k: EpochId) -> bool {
        let counts = |sealer| !self.rejected(who, sealer, k);
        let by_link = |j| self.links(j, k) && counts(self.author(j)) && self.served(who, j);
        self.author(k) == who
            || self.handovers(k).into_iter().any(|(from, to)| to == who && counts(from))
            || self.epochs().into_iter().any(by_link)
    }

    /// Who handed `k` to whom, in any `re-add`.
    fn handovers(&self, k: EpochId) -> Vec<(IdentityId, IdentityId)> {
        let mut all = Vec::new();
        for e in self.entries.values() {
            if let Body::ReAdd(readd) = e.body()
                && readd.epoch == k
            {
                all.extend(readd.keys.iter().map(|(to, _)| (e.header().author, *to)));
            }
        }
        all
    }

    /// The epoch, the sealer and what comes out, for everything that an identity can try to open.
    fn attempts(
        &self,
        secrets: &mut Secrets,
        keys: &Keys,
    ) -> Vec<(EpochId, IdentityId, Option<EpochKey>)> {
        let (me, mut all) = (secrets.id(), Vec::new());
        for e in self.entries.values() {
            let (group, author) = (e.group(), e.header().author);
            let mut pairwise = |epoch| secrets.wrapping(group, epoch, author, me).unwrap();
            match e.body() {
                Body::EpochInit(init) => {
                    let k = EpochId::from_bytes(*e.id().as_bytes());
                    if author == me {
                        all.push((
                            k,
                            me,
                            pairwise(&init.commitment.0).open(&init.nonce, &init.own),
                        ));
                    }
                    let Some(key) = keys.held.get(&k) else { continue };
                    for (older, sealed) in &init.links {
                        all.push((
                            *older,
                            author,
                            key.link(group, *older).open(&init.nonce, sealed),
                        ));
                    }
                }
                Body::ReAdd(readd) => {
                    for (_, sealed) in readd.keys.iter().filter(|(to, _)| *to == me) {
                        let key = pairwise(readd.epoch.as_bytes()).open(&readd.nonce, sealed);
                        all.push((readd.epoch, author, key));
                    }
                }
                _ => {}
            }
        }
        all
    }

    fn init(&self, k: EpochId) -> &'a EpochInit {
        match self.entry(k.entry()).body() {
            Body::EpochInit(init) => init,
            _ => panic!("{k} is not an epoch"),
        }
    }
}
