//! Turns a `HOST:PORT` into socket addresses.
//!
//! The system's lookup blocks, and cannot be cancelled. It therefore runs on a thread of its own and not
//! in tokio's pool, for which a runtime waits when it shuts down. Callers who want the same name share one
//! lookup, so a dead nameserver holds one thread for each name, however often that is dialled.

use std::collections::BTreeMap;
use std::net::{SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce};
use tokio::time::timeout;

use crate::runtime::lock;
use crate::types::ResolveError;

/// glibc gives each dead nameserver 5 s before it tries the next, and knows of three at most.
const LOOKUP: Duration = Duration::from_secs(20);
/// Lookups in progress. Further ones wait for a turn, within their time limit.
const THREADS: usize = 32;

type Lookup = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;
type Answer = SetOnce<Result<Vec<SocketAddr>, String>>;

pub(super) struct Resolver {
    lookup: Arc<Lookup>,
    threads: Arc<Semaphore>,
    running: Mutex<BTreeMap<String, Weak<Answer>>>,
}

impl Resolver {
    pub(super) fn system() -> Self {
        Self::new(|host| Ok(host.to_socket_addrs()?.collect()))
    }

    /// `lookup` is given a `HOST:PORT`, and may block.
    pub(super) fn new(
        lookup: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        let threads = Arc::new(Semaphore::new(THREADS));
        Self { lookup: Arc::new(lookup), threads, running: Mutex::default() }
    }

    /// Returns at least one address.
    pub(super) async fn resolve(&self, host: &str) -> Result<Vec<SocketAddr>, ResolveError> {
        if let Some(address) = with_zone(host) {
            return Ok(vec![address?.into()]);
        }
        if let Ok(address) = host.parse() {
            return Ok(vec![address]);
        }
        let name = match host.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() => name,
            _ => return Err(ResolveError::NoPort),
        };
        let cause = match timeout(LOOKUP, self.look_up(host)).await {
            Ok(Ok(addresses)) if !addresses.is_empty() => return Ok(addresses),
            Ok(Ok(_)) => "it has no address".to_owned(),
            Ok(Err(cause)) => cause,
            Err(_) => format!("no nameserver answered in {} s", LOOKUP.as_secs()),
        };
        Err(ResolveError::Lookup { name: name.to_owned(), cause })
    }

    /// Later callers do not join the lookups that are running now, which may be waiting for the
    /// nameserver of a network that the device has left.
    pub(super) fn network_changed(&self) {
        lock(&self.running).clear();
    }

    async fn look_up(&self, host: &str) -> Result<Vec<SocketAddr>, String> {
        let joined = unanswered(&lock(&self.running), host);
        let answer = match joined {
            Some(answer) => answer,
            None => {
                let turn = self.threads.clone().acquire_owned().await;
                self.start(host, turn.expect("it is never closed")).map_err(|e| e.to_string())?
            }
        };
        answer.wait().await.clone()
    }

    fn start(&self, host: &str, turn: OwnedSemaphorePermit) -> io::Result<Arc<Answer>> {
        let mut running = lock(&self.running);
        // Another caller may have started it while this one waited for its turn.
        if let Some(answer) = unanswered(&running, host) {
            return Ok(answer);
        }
        let answer = Arc::new(Answer::new());
        running.retain(|_, answer| answer.strong_count() > 0);
        running.insert(host.to_owned(), Arc::downgrade(&answer));
        let (lookup, host, reply) = (self.lookup.clone(), host.to_owned(), answer.clone());
        thread::Builder::new().name("kinlog-lookup".into()).spawn(move || {
            let _ = reply.set(lookup(&host).map_err(|error| error.to_string()));
            drop(turn);
        })?;
        Ok(answer)
    }
}

fn unanswered(running: &BTreeMap<String, Weak<Answer>>, host: &str) -> Option<Arc<Answer>> {
    running.get(host)?.upgrade().filter(|answer| !answer.initialized())
}

/// Reads `[IP%ZONE]:PORT`, where the zone is an interface's name or index. Returns `None` for any other
/// form.
fn with_zone(host: &str) -> Option<Result<SocketAddrV6, ResolveError>> {
    let (ip, rest) = host.strip_prefix('[')?.split_once('%')?;
    let (zone, port) = rest.split_once("]:")?;
    let mut address = SocketAddrV6::new(ip.parse().ok()?, port.parse().ok()?, 0, 0);
    let Some(index) = interface_index(zone) else {
        return Some(Err(ResolveError::UnknownInterface(zone.to_owned())));
    };
    // Answers from any other address come with no zone, and quinn would take them for a stranger's.
    if address.ip().is_unicast_link_local() {
        address.set_scope_id(index);
    }
    Some(Ok(address))
}

fn interface_index(zone: &str) -> Option<u32> {
    let number = zone.parse().ok();
    match if_addrs::get_if_addrs() {
        Ok(interfaces) if number != Some(0) => {
            let is_it = |at: &if_addrs::Interface| {
                at.name == zone || number.is_some_and(|number| at.index == Some(number))
            };
            interfaces.into_iter().find(is_it)?.index
        }
        // Zero means no zone. And a sandbox may hide the interfaces, though their numbers still work.
        _ => number,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{RwLock, mpsc};

    use tokio::task::JoinSet;

    use super::*;

    #[test]
    fn blocked_lookups_share_a_few_threads_and_do_not_hold_up_the_runtime() {
        let gate = Arc::new(RwLock::new(()));
        let closed = gate.write().unwrap();
        let (report, asked) = mpsc::channel();
        let blocked = gate.clone();
        let resolver = Arc::new(Resolver::new(move |host| {
            report.send(host.to_owned()).unwrap();
            drop(blocked.read());
            Ok(Vec::new())
        }));
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async move {
            for _ in 0..3 {
                let error = resolver.resolve("same.test:1").await.unwrap_err().to_string();
                assert!(error.contains("no nameserver answered in 20 s"), "{error}");
            }
            let mut all = JoinSet::new();
            for n in 0..3 * THREADS {
                let resolver = resolver.clone();
                all.spawn(async move { resolver.resolve(&format!("n{n}.test:1")).await });
            }
            assert!(all.join_all().await.iter().all(Result::is_err));
            assert!(resolver.resolve("127.0.0.1:1").await.is_ok());
        });
        drop(runtime);
        drop(closed);
        let asked = Vec::from_iter(asked);
        assert_eq!(asked.len(), THREADS);
        assert_eq!(asked.iter().filter(|host| *host == "same.test:1").count(), 1);
    }

    #[tokio::test]
    async fn an_answer_is_not_kept() {
        let count = AtomicUsize::new(1);
        let resolver = Resolver::new(move |_| {
            Ok(vec![([127, 0, 0, 1], count.fetch_add(1, Ordering::Relaxed) as u16).into()])
        });
        for port in [1, 2] {
            assert_eq!(resolver.resolve("peer.test:1").await.unwrap()[0].port(), port);
        }
    }

    #[tokio::test]
    async fn a_zone_is_an_interface_of_this_machine_by_name_or_index() {
        let resolver = Resolver::new(|host| panic!("{host} was looked up"));
        let interface = if_addrs::get_if_addrs().unwrap().remove(0);
        let index = interface.index.unwrap();
        for zone in [interface.name, index.to_string()] {
            let found = async |ip| resolver.resolve(&format!("[{ip}%{zone}]:7400")).await.unwrap();
            assert_eq!(found("fe80::1").await[0].to_string(), format!("[fe80::1%{index}]:7400"));
            assert_eq!(found("::1").await[0].to_string(), "[::1]:7400");
        }
        for zone in ["absent0", "999999"] {
            let found = resolver.resolve(&format!("[fe80::1%{zone}]:7400")).await;
            assert_eq!(found, Err(ResolveError::UnknownInterface(zone.into())));
        }
    }
}
