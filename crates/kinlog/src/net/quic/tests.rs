//! The transport on real sockets. Where time matters, it is that of a paused clock.

use std::net::UdpSocket;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{self, Instant, sleep};

use super::resolver::Resolver;
use super::testing::{Peer, Relay, carries, soon, step_clock};
use crate::net::transport::Transport;
use crate::runtime::lock;
use crate::types::{Identity, LinkErrorKind};

const STEP: Duration = Duration::from_millis(5);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[tokio::test]
async fn a_slow_lookup_takes_nothing_from_the_handshake() {
    let (ann, mut bob) = (Peer::new().await, Peer::new().await);
    let (answer, answered) = mpsc::channel();
    let answered = Mutex::new(answered);
    bob.quic.resolver = Resolver::new(move |_| Ok(vec![lock(&answered).recv().unwrap()]));
    let address = ann.via("ann.test:1");
    let nameserver = async {
        time::pause();
        sleep(seconds(15)).await;
        time::resume();
        answer.send(ann.bound()).unwrap();
    };
    let ((dialled, _), ()) = tokio::join!(biased; ann.answer(bob.quic.dial(&address)), nameserver);
    assert_eq!(dialled.peer, ann.identity.id());
}

#[tokio::test]
async fn a_failed_lookup_or_an_unknown_interface_is_not_blamed_on_the_peer() {
    let mut bob = Peer::new().await;
    bob.quic.resolver = Resolver::new(|_| Err(std::io::Error::other("no such name")));
    for (host, cause, advice) in [
        ("ann.test:1", "the lookup of the name ann.test failed (no such name)", "DNS"),
        ("[fe80::1%absent0]:1", "no network interface absent0", "after the %"),
    ] {
        let error = bob.quic.dial(&bob.via(host)).await.err().unwrap();
        assert_eq!(error.kind(), LinkErrorKind::Unreachable);
        let text = error.to_string();
        assert!(text.contains(cause) && text.contains(advice), "{text}");
        assert!(!text.contains("running"), "{text}");
    }
}

#[tokio::test]
async fn a_wrong_identity_outranks_silence_and_yields_to_the_right_one() {
    let (ann, mut bob, eve) = (Peer::new().await, Peer::new().await, Peer::new().await);
    let slow = Relay::before(ann.bound()).await;
    bob.resolve_names_to(&[eve.bound(), slow.at]);
    tokio::spawn(async move { eve.quic.accept().await.map(drop) });
    let address = ann.via("ann.test:1");

    lock(&slow.path).delay = Duration::from_millis(100);
    assert_eq!(ann.answer(bob.quic.dial(&address)).await.0.peer, ann.identity.id());

    lock(&slow.path).mtu = 0;
    slow.take_lengths();
    let hurry = async {
        // A first packet shows that the lookup, whose thread knows nothing of the clock, is over.
        while slow.take_lengths().iter().all(|&length| length < 1200) {
            sleep(STEP).await;
        }
        time::pause();
        step_clock(STEP);
    };
    let (dialled, ()) = tokio::join!(bob.quic.dial(&address), hurry);
    assert_eq!(dialled.err().unwrap().kind(), LinkErrorKind::WrongIdentity);
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_dial_sends_nine_packets_and_a_probe_one() {
    step_clock(STEP);
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let relay = Relay::before(ann.bound()).await;
    lock(&relay.path).mtu = 0;
    let address = ann.via(relay.at);
    for (attempt, waited, packets) in
        [(bob.quic.dial(&address), 5, 9), (bob.quic.probe(&address), 8, 1)]
    {
        let error = attempt.await.err().unwrap().to_string();
        assert!(error.contains(&format!("no answer from {} in {waited} s", relay.at)), "{error}");
        sleep(seconds(40)).await;
        assert_eq!(relay.take_lengths(), vec![1200; packets]);
    }
    assert!(bob.quic.connector.ports().values().all(|port| port.endpoint.open_connections() == 0));
}

#[tokio::test]
async fn probes_of_a_name_send_one_packet_each_and_reach_all_its_addresses() {
    let mut bob = Peer::new().await;
    let silent = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    silent.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    bob.resolve_names_to(&silent.each_ref().map(|socket| socket.local_addr().unwrap()));
    let address = bob.via("ann.test:1");
    let mut unreached = vec![0, 1, 2];
    for _ in 0..100 {
        let arrivals = || (0..3).filter(|&at| silent[at].recv(&mut [0; 2048]).is_ok());
        let reached = async {
            let mut reached = Vec::new();
            while reached.is_empty() {
                sleep(STEP).await;
                reached.extend(arrivals());
            }
            reached
        };
        let reached = tokio::select! {
            reached = soon(reached) => reached,
            _ = bob.quic.probe(&address) => panic!("nothing was sent"),
        };
        assert_eq!(reached.len(), 1);
        unreached.retain(|at| *at != reached[0]);
    }
    assert_eq!(unreached, [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_crosses_a_path_that_is_too_slow_for_a_dial() {
    step_clock(STEP);
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let relay = Relay::before(ann.bound()).await;
    lock(&relay.path).delay = seconds(3);
    let (mut dialled, mut accepted) = ann.answer(bob.quic.probe(&ann.via(relay.at))).await;
    carries(&mut accepted, &mut dialled).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_sends_nothing_of_its_own_and_outlasts_a_lost_heartbeat() {
    step_clock(4 * STEP);
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let relay = Relay::before(ann.bound()).await;
    lock(&relay.path).mtu = 1400;
    let (mut dialled, mut accepted) = ann.answer(bob.quic.dial(&ann.via(relay.at))).await;
    sleep(seconds(5)).await;
    // Each end tries one size, three times.
    assert_eq!(relay.take_lengths().iter().filter(|&&length| length > 1200).count(), 6);
    for _ in 0..12 {
        sleep(seconds(60)).await;
        assert_eq!(relay.take_lengths(), [0; 0]);
        carries(&mut dialled, &mut accepted).await;
        sleep(seconds(1)).await;
        let lengths = relay.take_lengths();
        assert!(lengths.len() <= 3 && lengths.iter().all(|&length| length < 50), "{lengths:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_survives_an_outage_and_a_dial_gets_through_as_it_ends() {
    step_clock(STEP);
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let relay = Relay::before(ann.bound()).await;
    let address = ann.via(relay.at);
    let (mut dialled, mut accepted) = ann.answer(bob.quic.dial(&address)).await;
    sleep(seconds(28)).await;
    lock(&relay.path).mtu = 0;
    dialled.writer.write_u8(9).await.unwrap();
    sleep(seconds(12)).await;
    let mend = async {
        sleep(seconds(1)).await;
        lock(&relay.path).mtu = usize::MAX;
        Instant::now()
    };
    let (_, mended) = tokio::join!(ann.answer(bob.quic.dial(&address)), mend);
    assert!(mended.elapsed() < seconds(2));
    assert_eq!(soon(accepted.reader.read_u8()).await.unwrap(), 9);
    assert!(mended.elapsed() < seconds(14));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_pipe_is_closed_and_freed_at_both_ends() {
    step_clock(STEP);
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let open = || {
        let ports = bob.quic.connector.ports().into_values();
        let ports = ports.chain([ann.quic.listener().unwrap().port.clone()]);
        ports.map(|port| port.endpoint.open_connections()).sum::<usize>()
    };
    for dialler_drops in [true, false] {
        let (dialled, accepted) = bob.dial(&ann).await;
        assert_eq!(open(), 2);
        let (dropped, mut kept) =
            if dialler_drops { (dialled, accepted) } else { (accepted, dialled) };
        drop(dropped);
        sleep(seconds(2)).await;
        assert_eq!(open(), 0);
        assert!(kept.reader.read_u8().await.is_err());
    }
}

#[tokio::test]
async fn connection_ids_are_tagged_as_specified_and_a_dialler_uses_another_key() {
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let relay = Relay::before(ann.bound()).await;
    let _pipes = ann.answer(bob.quic.dial(&ann.via(relay.at))).await;
    for (is_listener, peer) in [(true, &ann), (false, &bob)] {
        let path = lock(&relay.path);
        let (_, packet) = path.packets.iter().find(|(from, _)| *from == is_listener).unwrap();
        let source = &packet[6 + usize::from(packet[5])..];
        assert_eq!(source[0], 10);
        let key = peer.identity.0.derive("kinlog 1 quic connection id tag");
        let tag = blake3::keyed_hash(&key, &source[1..7]);
        assert_eq!(source[7..11] == tag.as_bytes()[..4], is_listener);
    }
}

#[tokio::test]
async fn a_restarted_listener_resets_its_old_connections() {
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let (mut dialled, mut accepted) = bob.dial(&ann).await;
    carries(&mut accepted, &mut dialled).await;
    // The port goes with no goodbye, as when the process is killed.
    ann.quic.listener().unwrap().port.close().await;
    let _again = Peer::at(ann.identity.clone(), &ann.bound().to_string()).await;
    dialled.writer.write_u8(1).await.unwrap();
    let error = soon(dialled.reader.read_u8()).await.unwrap_err();
    let cause = format!("{error:?}");
    assert!(cause.contains("ConnectionLost(Reset)"), "{cause}");
}

#[tokio::test]
async fn the_ipv6_wildcard_takes_ipv4_too() {
    if UdpSocket::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this machine has no IPv6");
    }
    let (ann, bob) = (Peer::at(Identity::generate(), "[::]:0").await, Peer::new().await);
    for ip in ["127.0.0.1", "[::1]"] {
        let host = format!("{ip}:{}", ann.bound().port());
        assert!(ann.quic.hosts().contains(&host));
        ann.answer(bob.quic.dial(&ann.via(host))).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_change_of_network_the_port_is_the_same_and_connections_go_on() {
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let (mut dialled, mut accepted) = bob.dial(&ann).await;
    let hosts = ann.quic.hosts();
    let dialling = || bob.quic.connector.ports().pop_first().unwrap().1.socket();
    for _ in 0..3 {
        carries(&mut accepted, &mut dialled).await;
        let old = dialling();
        tokio::join!(ann.quic.network_changed(), bob.quic.network_changed());
        assert!(!std::sync::Arc::ptr_eq(&old, &dialling()));
        assert_eq!(ann.quic.hosts(), hosts);
        // The listener speaks first, so the dialler must have told it of the new port unasked.
        carries(&mut accepted, &mut dialled).await;
        carries(&mut dialled, &mut accepted).await;
    }
    bob.dial(&ann).await;
}

#[tokio::test]
async fn a_listener_whose_port_is_taken_gets_it_back() {
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    let (mut dialled, mut accepted) = bob.dial(&ann).await;
    let hosts = ann.quic.hosts();
    let taker = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = ann.quic.listener().unwrap().port.clone();
    port.rebind(taker.local_addr().unwrap()).await;
    assert_eq!(ann.quic.hosts(), [""; 0]);
    let taken = taker.local_addr().unwrap().to_string();
    drop(taker);
    soon(ann.quic.hosts_changed()).await;
    assert_eq!(ann.quic.hosts(), [taken]);
    bob.dial(&ann).await;

    port.rebind(hosts[0].parse().unwrap()).await;
    carries(&mut dialled, &mut accepted).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_listener_follows_its_name_to_another_address() {
    let mut ann = Peer::at(Identity::generate(), "localhost:0").await;
    let port = ann.bound().port();
    ann.resolve_names_to(&["127.0.0.2:0".parse().unwrap()]);
    ann.quic.network_changed().await;
    assert_eq!(ann.quic.hosts(), [format!("127.0.0.2:{port}")]);
    ann.resolve_names_to(&[]);
    ann.quic.network_changed().await;
    assert_eq!(ann.quic.hosts(), [format!("127.0.0.2:{port}")]);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_dead_socket_is_replaced_without_a_call() {
    use std::net::Shutdown;
    // After the first, sends fail with EPIPE. After the second, the socket is always ready and empty.
    for how in [Shutdown::Write, Shutdown::Read] {
        let (ann, bob) = (Peer::new().await, Peer::new().await);
        let (mut dialled, mut accepted) = bob.dial(&ann).await;
        let listening = ann.quic.listener().unwrap().port.clone();
        let dialling = bob.quic.connector.ports().pop_first().unwrap().1;
        for port in [&listening, &dialling] {
            let old = port.socket();
            old.shut_down(how);
            carries(&mut dialled, &mut accepted).await;
            carries(&mut accepted, &mut dialled).await;
            soon(async {
                while std::sync::Arc::ptr_eq(&old, &port.socket()) {
                    sleep(STEP).await;
                }
            })
            .await;
            carries(&mut accepted, &mut dialled).await;
        }
        bob.dial(&ann).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
async fn the_one_packet_of_a_probe_waits_for_a_dead_socket_to_be_replaced() {
    step_clock(STEP);
    let (ann, bob) = (Peer::new().await, Peer::new().await);
    bob.dial(&ann).await;
    sleep(seconds(5)).await;
    bob.quic.connector.ports().pop_first().unwrap().1.socket().shut_down(std::net::Shutdown::Write);
    let (dialled, _) = ann.answer(bob.quic.probe(&ann.via(ann.bound()))).await;
    assert_eq!(dialled.peer, ann.identity.id());
}
