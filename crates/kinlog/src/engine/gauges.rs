//! Counts what an operator needs to see.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Engine, Held, Table};
use crate::{Error, Heights, Metrics};

impl Engine {
    pub(crate) fn metrics(&self) -> Result<Metrics, Error> {
        let since =
            self.locals::<u64>(Table::Unsettled, &[])?.into_iter().map(|(_, since)| since).min();
        let age = since.map_or(0, |since| self.host.unix_millis().saturating_sub(since));
        let mut metrics = Metrics {
            groups: self.groups.len(),
            unsettled_groups: self.groups.values().filter(|held| self.is_owed(held)).count(),
            oldest_unsettled: Duration::from_millis(age),
            unhealthy_replicas: self.pools.unhealthy(),
            replicated_bytes: self.replicated_bytes(),
            over_quota: self.quota.full,
            waiting_entries: self.inboxes.values().map(|inbox| inbox.len()).sum(),
            peers: BTreeMap::new(),
            ..self.counters.clone()
        };
        for &state in self.links.states.values() {
            *metrics.peers.entry(state).or_default() += 1;
        }
        for (&id, held) in &self.groups {
            let linked = self.links.exchange.peers(&self.holdings(), id)?.into_iter();
            let least = linked.filter_map(|(_, _, view)| Some(view?.holding?.entries)).min();
            metrics.greatest_lag = metrics
                .greatest_lag
                .max(least.map_or(0, |least| held.entries().saturating_sub(least)));
        }
        Ok(metrics)
    }

    pub(crate) fn heights(&self) -> Vec<Heights> {
        let heights = |(&group, held): (_, &Held)| Heights {
            group,
            membership: held.membership.len() as u64,
            messages: held.message_entries,
        };
        self.groups.iter().map(heights).collect()
    }

    /// Whether a group in which this node has a part is unsettled.
    pub(super) fn is_owed(&self, held: &Held) -> bool {
        held.group.welcomes(&self.me()) && !held.outlook.settled && held.group.member_count() > 0
    }
}
