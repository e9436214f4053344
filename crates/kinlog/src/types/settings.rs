//! The settings of a node. The builder's methods document each.

use std::time::Duration;

use kinlog_core::Timeouts;

use super::address::{Address, check_host};
use super::error::Error;
use super::policy::Policy;
use super::progress::Reporter;
use super::reasons::ArgumentError;

/// No timeout may be longer than this, which keeps sums of times far from overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) watcher: bool,
    pub(crate) timeouts: Timeouts,
    #[cfg(feature = "quic")]
    pub(crate) listen: Option<String>,
    pub(crate) advertise: Vec<String>,
    pub(crate) peers: Vec<Address>,
    pub(crate) auto_dial: bool,
    pub(crate) discovery: bool,
    #[cfg(feature = "lan")]
    pub(crate) lan: bool,
    pub(crate) low_power: bool,
    pub(crate) receipts: bool,
    pub(crate) policy: Policy,
    pub(crate) confirm_after: usize,
    pub(crate) monitor_every: Duration,
    pub(crate) quotas: Quotas,
    pub(crate) progress: Reporter,
}

/// The limits on what the node stores, in bytes of entries.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quotas {
    /// On all the groups that it keeps as a replica.
    pub(crate) replicated: Option<u64>,
    /// On the messages of any one group.
    pub(crate) group_messages: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            watcher: true,
            timeouts: Timeouts::default(),
            #[cfg(feature = "quic")]
            listen: None,
            advertise: Vec::new(),
            peers: Vec::new(),
            auto_dial: true,
            discovery: true,
            #[cfg(feature = "lan")]
            lan: false,
            low_power: false,
            receipts: false,
            policy: Policy::default(),
            confirm_after: 1,
            monitor_every: Duration::from_secs(30),
            quotas: Quotas::default(),
            progress: Reporter::default(),
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.advertise.iter().try_for_each(|host| check_host(host))?;
        if self.confirm_after == 0 {
            return Err(ArgumentError::ConfirmAfterZero.into());
        }
        if !(Duration::from_millis(10)..=LONGEST_TIMEOUT).contains(&self.monitor_every) {
            return Err(ArgumentError::MonitorPeriod.into());
        }
        let Timeouts { low, high } = self.timeouts;
        if low > high || high > LONGEST_TIMEOUT {
            return Err(ArgumentError::WatcherTimeouts.into());
        }
        Ok(())
    }
}
