//! Chooses where to announce: one address of the QUIC listener on each local network.

use std::net::{IpAddr, SocketAddr};

use if_addrs::{IfAddr, Interface};

/// A host of containers may have hundreds of interfaces.
const INTERFACES: usize = 16;

/// A network on which this node listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Subnet {
    pub(super) interface: String,
    /// Where the node listens on it.
    pub(super) address: SocketAddr,
    netmask: IpAddr,
}

impl Subnet {
    /// The networks that these hosts are on, as the machine's interfaces are now.
    pub(super) fn of(hosts: &[String]) -> Vec<Self> {
        Self::among(hosts, if_addrs::get_if_addrs().unwrap_or_default())
    }

    pub(super) fn contains(&self, ip: IpAddr) -> bool {
        match (self.address.ip(), self.netmask, ip) {
            (IpAddr::V4(own), IpAddr::V4(mask), IpAddr::V4(ip)) => own & mask == ip & mask,
            (IpAddr::V6(own), IpAddr::V6(mask), IpAddr::V6(ip)) => own & mask == ip & mask,
            _ => false,
        }
    }

    /// An interface that has both kinds of address is given its IPv4 one.
    fn among(hosts: &[String], mut interfaces: Vec<Interface>) -> Vec<Self> {
        let listening = Vec::from_iter(hosts.iter().flat_map(|host| host.parse::<SocketAddr>()));
        interfaces.retain(|at| at.is_oper_up() && !at.is_loopback() && !at.is_p2p());
        interfaces.sort_by_key(|at| (at.index, at.ip()));
        let subnet = |Interface { name, addr, .. }| {
            let address = *listening.iter().find(|address| address.ip() == addr.ip())?;
            let netmask = match addr {
                IfAddr::V4(addr) => addr.netmask.into(),
                IfAddr::V6(addr) => addr.netmask.into(),
            };
            Some(Self { interface: name, address, netmask })
        };
        let mut subnets = Vec::from_iter(interfaces.into_iter().filter_map(subnet));
        subnets.dedup_by(|a, b| a.interface == b.interface);
        subnets.truncate(INTERFACES);
        subnets
    }
}

#[cfg(test)]
pub(super) mod tests {
    use if_addrs::IfOperStatus::{Down, Up};

    use super::*;

    /// The network 192.0.2.0/24.
    pub(in super::super) fn subnet() -> Subnet {
        let (address, netmask) = ("192.0.2.1:7400".parse().unwrap(), [255, 255, 255, 0].into());
        Subnet { interface: "eth0".into(), address, netmask }
    }

    #[test]
    fn a_listener_on_loopback_is_announced_nowhere() {
        assert_eq!(Subnet::of(&["127.0.0.1:7400".into(), "[::1]:7400".into()]), []);
    }

    #[test]
    fn each_interface_that_is_up_gets_one_address_at_which_the_node_listens() {
        let interface = |index: u32, ip: &str, oper_status| {
            let addr = match ip.parse().unwrap() {
                IpAddr::V4(ip) => {
                    let netmask = [255, 255, 255, 0].into();
                    IfAddr::V4(if_addrs::Ifv4Addr { ip, netmask, prefixlen: 24, broadcast: None })
                }
                IpAddr::V6(ip) => {
                    let netmask = (u128::MAX << 64).into();
                    IfAddr::V6(if_addrs::Ifv6Addr { ip, netmask, prefixlen: 64, broadcast: None })
                }
            };
            Interface {
                name: format!("eth{index}"),
                addr,
                index: Some(index),
                oper_status,
                is_p2p: false,
                #[cfg(windows)]
                adapter_name: String::new(),
            }
        };
        let interfaces = vec![
            interface(0, "2001:db8::1", Up),
            interface(1, "2001:db8:1::1", Up),
            interface(0, "192.0.2.1", Up),
            interface(2, "198.51.100.1", Down),
            interface(3, "203.0.113.1", Up),
        ];
        let hosts = ["[2001:db8::1]", "[2001:db8:1::1]", "192.0.2.1", "198.51.100.1", "a.test"];
        let subnets = Subnet::among(&hosts.map(|host| format!("{host}:7400")), interfaces);
        let [four, six] = &subnets[..] else { panic!("{subnets:?}") };
        assert_eq!(*four, subnet());
        assert!(six.contains("2001:db8:1::9".parse().unwrap()));
        assert!(!six.contains("2001:db8::9".parse().unwrap()));
    }
}
