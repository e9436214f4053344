//! A runtime that lacks a driver gets an error that names it.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use kinlog::Node;
use tokio::runtime::Builder;

#[test]
fn opening_outside_a_runtime_fails() {
    let dir = tempfile::tempdir().unwrap();
    let polled = pin!(Node::open(&dir)).poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(Err(error)) = polled else { panic!("{polled:?}") };
    assert!(error.to_string().contains("outside a tokio runtime"), "{error}");
}

#[test]
fn opening_without_timers_fails_and_makes_no_folder() {
    let dir = tempfile::tempdir().unwrap();
    let runtime = Builder::new_current_thread().build().unwrap();
    let error = runtime.block_on(Node::open(dir.path().join("node"))).unwrap_err();
    assert!(error.to_string().contains("no timers"), "{error}");
    assert!(!dir.path().join("node").exists());
}

#[test]
#[cfg(feature = "quic")]
fn without_the_io_driver_only_listening_and_dialling_fail() {
    let dir = tempfile::tempdir().unwrap();
    let peer = kinlog::Identity::from_seed([1; 32]).id();
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = kinlog::Address::new(peer, socket.local_addr().unwrap().to_string()).unwrap();
    Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let error = Node::builder(&dir).listen("127.0.0.1:0").open().await.unwrap_err();
        assert!(error.to_string().contains("no I/O driver"), "{error}");

        let node = Node::open(&dir).await.unwrap();
        let dial = node.connect_with(address.clone(), kinlog::Retry::at_most(2)).await.unwrap();
        let gave_up = format!("{:?}", dial.gave_up().await);
        for error in [gave_up, node.sync(&address).await.unwrap_err().to_string()] {
            assert!(error.contains("no I/O driver"), "{error}");
        }
        node.create_group("notes").await.unwrap();
        node.close().await;
    });
}
