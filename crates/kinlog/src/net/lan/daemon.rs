//! One life of an mDNS daemon, in which it announces one set of names and beacons, and hears others'.
//!
//! The daemon is a thread of `mdns-sd`. It keeps every record that it hears, with no limit, so the only
//! way to bound its memory is to end it. Each renewal therefore starts a new one.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use kinlog_core::beacon::Beacon;
use mdns_sd::{
    IfKind, Receiver, ResolvedService, ServiceDaemon, ServiceEvent, ServiceInfo, TxtProperty,
};
use rand::RngExt;

use super::subnets::Subnet;

const SERVICE: &str = "_kinlog._udp.local.";
/// The keys of the TXT strings that carry a beacon, in order.
const KEYS: [&str; 5] = ["b0", "b1", "b2", "b3", "b4"];
/// A TXT string is 255 bytes at most, with its key.
const PART_BYTES: usize = 240;
/// Records are asked for again after four fifths of this, by when they have been replaced.
const TTL_SECONDS: u32 = 4500;
/// How many of one announcement's addresses are considered.
const ADDRESSES: usize = 4;
/// How many different sightings one daemon may report.
const SIGHTINGS: usize = 1024;
/// How many records and timers it may hold.
const CACHED: i64 = 20_000;

pub(super) struct Daemon {
    thread: Thread,
    events: Receiver<ServiceEvent>,
    heard: Heard,
}

/// A beacon, and an address for which it was announced.
pub(super) type Sighting = (Beacon, SocketAddr);

/// The daemon has heard more than its limits allow, and must be stopped.
#[derive(Debug, PartialEq)]
pub(super) struct Flooded;

/// Ends the daemon when it is dropped, which `mdns-sd` does not.
struct Thread(ServiceDaemon);

/// Lets through only the sightings that are new, and on this node's own networks.
struct Heard {
    subnets: Vec<Subnet>,
    seen: BTreeSet<Sighting>,
}

impl Daemon {
    /// Announces one beacon on each subnet, and asks who else is there.
    pub(super) fn start(subnets: &[Subnet], beacons: &[Beacon]) -> mdns_sd::Result<Self> {
        let thread = Thread(ServiceDaemon::new()?);
        let daemon = &thread.0;
        // It would otherwise wake every 5 s to look at the interfaces.
        daemon.set_ip_check_interval(0)?;
        daemon.disable_interface(IfKind::All)?;
        daemon.enable_interface(Vec::from_iter(subnets.iter().map(|at| &at.interface)))?;
        for (subnet, beacon) in subnets.iter().zip(beacons) {
            daemon.register(service(subnet, beacon)?)?;
        }
        let events = daemon.browse(SERVICE)?;
        let heard = Heard { subnets: subnets.to_vec(), seen: BTreeSet::new() };
        Ok(Self { thread, events, heard })
    }

    /// Waits for the next announcement that has something new. It may be cancelled.
    pub(super) async fn next(&mut self) -> Result<Vec<Sighting>, Flooded> {
        loop {
            // The daemon closes the channel when that is full.
            let event = self.events.recv_async().await.map_err(|_| Flooded)?;
            if let ServiceEvent::ServiceResolved(service) = event {
                let sightings = self.heard.admit(&service)?;
                if !sightings.is_empty() {
                    return Ok(sightings);
                }
            }
            // Under a flood the channel is never empty, and tokio does not know of it.
            tokio::task::yield_now().await;
        }
    }

    /// Whether it holds too much. Records of other services fill it too, and cause no event.
    pub(super) async fn is_full(&self) -> bool {
        let Ok(answer) = self.thread.0.get_metrics() else { return true };
        let Ok(counts) = answer.recv_async().await else { return true };
        let held =
            counts.iter().filter(|(name, _)| name.starts_with("cached-") || *name == "timer");
        held.map(|(_, count)| count).sum::<i64>() > CACHED
    }

    /// Returns once the thread has ended. A `goodbye` withdraws the names, by sending them once more.
    pub(super) async fn stop(self, goodbye: bool) {
        let daemon = &self.thread.0;
        loop {
            let silenced = if goodbye { Ok(()) } else { daemon.disable_interface(IfKind::All) };
            match silenced.and_then(|()| daemon.shutdown()) {
                Ok(ended) => return drop(ended.recv_async().await),
                Err(mdns_sd::Error::Again) => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(_) => return,
            }
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let _ = self.0.disable_interface(IfKind::All);
        let _ = self.0.shutdown();
    }
}

impl Heard {
    fn admit(&mut self, service: &ResolvedService) -> Result<Vec<Sighting>, Flooded> {
        let parts = KEYS.iter().map_while(|key| service.get_property_val(key)?);
        let Some(beacon) = Beacon::decode(&Vec::from_iter(parts).concat()) else {
            return Ok(Vec::new());
        };
        let ips = service.addresses.iter().map(|ip| ip.to_ip_addr());
        let local = ips.filter(|&ip| self.subnets.iter().any(|subnet| subnet.contains(ip)));
        let sightings = local.take(ADDRESSES).map(|ip| (beacon.clone(), (ip, service.port).into()));
        let new = sightings.filter(|sighting| self.seen.insert(sighting.clone())).collect();
        if self.seen.len() > SIGHTINGS { Err(Flooded) } else { Ok(new) }
    }
}

fn service(subnet: &Subnet, beacon: &Beacon) -> mdns_sd::Result<ServiceInfo> {
    let name = format!("{:032x}", rand::rng().random::<u128>());
    let bytes = beacon.encode();
    let parts = Vec::from_iter(KEYS.iter().zip(bytes.chunks(PART_BYTES)).map(TxtProperty::from));
    let (host, at) = (format!("{name}.local."), subnet.address);
    let mut service = ServiceInfo::new(SERVICE, &name, &host, at.ip(), at.port(), parts)?;
    service.set_interfaces(vec![IfKind::Name(subnet.interface.clone())]);
    // Nobody else has a name this random.
    service.set_requires_probe(false);
    service.set_host_ttl(TTL_SECONDS)?;
    service.set_other_ttl(TTL_SECONDS)?;
    Ok(service)
}

#[cfg(test)]
mod tests {
    use super::super::subnets::tests::subnet;
    use super::*;

    fn beacon(number: usize, length: usize) -> Beacon {
        let bytes = number.to_be_bytes().into_iter().chain((0..=250).cycle());
        Beacon::decode(&Vec::from_iter(bytes.take(length))).unwrap()
    }

    fn announced(beacon: &Beacon, at: &str) -> ResolvedService {
        let mut sender = subnet();
        sender.address = at.parse().unwrap();
        service(&sender, beacon).unwrap().as_resolved_service()
    }

    fn heard() -> Heard {
        Heard { subnets: vec![subnet()], seen: BTreeSet::new() }
    }

    #[test]
    fn a_beacon_of_either_size_is_heard_once_whatever_name_it_is_replayed_under() {
        let (mut heard, at) = (heard(), "192.0.2.9:7401");
        for beacon in [beacon(0, 272), beacon(0, 1040)] {
            let (first, again) = (announced(&beacon, at), announced(&beacon, at));
            assert!(first.fullname != again.fullname && first.host != again.host);
            assert_eq!(heard.admit(&first), Ok(vec![(beacon, at.parse().unwrap())]));
            assert_eq!(heard.admit(&again), Ok(vec![]));
        }
    }

    #[test]
    fn an_address_outside_the_local_networks_or_a_broken_beacon_is_ignored() {
        for at in ["198.51.100.9:7400", "127.0.0.1:7400", "[::1]:7400"] {
            assert_eq!(heard().admit(&announced(&beacon(0, 272), at)), Ok(vec![]));
        }
        for text in [&b""[..], b"\x02b0", b"\x04b0=x", b"\xffb0"] {
            let mut broken = announced(&beacon(0, 272), "192.0.2.9:7400");
            broken.txt_properties = text.into();
            assert_eq!(heard().admit(&broken), Ok(vec![]));
        }
    }

    #[test]
    fn too_many_different_beacons_are_a_flood() {
        let mut heard = heard();
        let mut admit = |number| heard.admit(&announced(&beacon(number, 272), "192.0.2.9:7400"));
        assert!((0..SIGHTINGS).all(|number| admit(number).is_ok()));
        assert_eq!(admit(SIGHTINGS), Err(Flooded));
    }
}
