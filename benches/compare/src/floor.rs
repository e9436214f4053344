//! The bare primitives, from the crates that kinlog uses, with none of its code around them.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, AeadInOut, KeyInit};
use curve25519_dalek::edwards::CompressedEdwardsY;
use curve25519_dalek::{EdwardsPoint, MontgomeryPoint};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use kinlog_core::crypto::AGREED_TOGETHER;
use orion::hazardous::aead::xchacha20poly1305 as short;
use rayon::prelude::*;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::Result;
use crate::measure::{Bench, Primitive, message, time};

/// Operations in one run, enough for each to last tens of milliseconds.
const ON_THE_CURVE: usize = 4096;
const SYMMETRIC: usize = 32_768;
const SYNCS: usize = 500;

/// As long as what an entry's signature covers: a context and a hash.
const SIGNED: [u8; 56] = [7; 56];

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    let signers: Vec<_> = (0..ON_THE_CURVE)
        .map(|n| SigningKey::from_bytes(blake3::hash(&n.to_be_bytes()).as_bytes()))
        .collect();
    let keys: Vec<_> = signers.iter().map(SigningKey::verifying_key).collect();
    for _ in 0..bench.runs {
        signatures(bench, &signers[0]);
        agreements(bench, &signers[0], &keys);
        symmetric(bench);
        syncs(bench)?;
        batches(bench)?;
        calls(bench)?;
    }
    Ok(())
}

fn signatures(bench: &mut Bench, signer: &SigningKey) {
    // The check takes variable time, so no two signatures are the same.
    let texts: Vec<[u8; SIGNED.len()]> =
        (0..ON_THE_CURVE).map(|n| *message(n).first_chunk().expect("it is longer")).collect();
    let signed: Vec<_> = measure(bench, Primitive::Sign, ON_THE_CURVE, || {
        texts.iter().map(|text| (text, signer.sign(text))).collect()
    });
    let key = signer.verifying_key();
    let sound = |at: usize| key.verify_strict(signed[at].0, &signed[at].1).is_ok();
    assert!(measure(bench, Primitive::Verify, ON_THE_CURVE, || (0..ON_THE_CURVE).all(sound)));
    assert!(measure(bench, Primitive::VerifyAllCores, ON_THE_CURVE, || {
        (0..ON_THE_CURVE).into_par_iter().all(sound)
    }));
    assert!(key.verify_strict(&SIGNED, &signed[0].1).is_err());
}

fn agreements(bench: &mut Bench, own: &SigningKey, keys: &[VerifyingKey]) {
    let scalar = own.to_scalar_bytes();
    let count = keys.len();
    let listed: Vec<_> = keys.iter().map(VerifyingKey::to_bytes).collect();
    assert!(measure(bench, Primitive::CheckKey, count, || {
        listed.iter().all(|key| VerifyingKey::from_bytes(key).is_ok_and(|key| !key.is_weak()))
    }));

    let points: Vec<_> = keys.iter().map(VerifyingKey::to_montgomery).collect();
    let by_ladder: Vec<_> = measure(bench, Primitive::Ladder, count, || {
        points.iter().map(|point| point.mul_clamped(scalar)).collect()
    });
    let agree = |some: &[[u8; 32]]| agree(scalar, some);
    let on_one: Vec<_> = measure(bench, Primitive::Agree, count, || {
        listed.chunks(AGREED_TOGETHER).flat_map(agree).collect()
    });
    let on_all: Vec<_> = measure(bench, Primitive::AgreeAllCores, count, || {
        listed.par_chunks(AGREED_TOGETHER).flat_map_iter(agree).collect()
    });
    assert!(on_one == by_ladder && on_all == by_ladder);
}

/// X25519 from listed keys by the route that kinlog takes: on the Edwards curve, where dalek has
/// vector instructions, and with one inversion for all.
fn agree(scalar: [u8; 32], keys: &[[u8; 32]]) -> Vec<MontgomeryPoint> {
    let point = |key: &[u8; 32]| CompressedEdwardsY(*key).decompress().expect("the key is valid");
    let products: Vec<_> = keys.iter().map(|key| point(key).mul_clamped(scalar)).collect();
    EdwardsPoint::to_montgomery_batch(&products)
}

fn symmetric(bench: &mut Bench) {
    let body = message(0);
    let nonce = [2; 24].into();
    let cipher = || XChaCha20Poly1305::new(&black_box([1; 32]).into());
    let encrypted =
        repeat(bench, Primitive::Encrypt, || cipher().encrypt(&nonce, black_box(&body[..])));
    let opened = encrypted.and_then(|encrypted| cipher().decrypt(&nonce, &encrypted[..]));
    assert_eq!(opened.as_deref(), Ok(&body[..]));
    let sealed = repeat(bench, Primitive::Seal, || {
        let key = black_box([1; 32]).into();
        let mut sealed = [0; 48];
        short::XChaCha20Poly1305::seal(&key, &[2; 24].into(), &body[..32], None, &mut sealed)
            .map(|()| sealed)
    });
    assert_eq!(sealed.ok().map(Vec::from), cipher().encrypt(&nonce, &body[..32]).ok());
    let hash = repeat(bench, Primitive::Hash, || blake3::hash(black_box(&body)));
    assert_ne!(hash, blake3::hash(&message(1)));
}

fn syncs(bench: &mut Bench) -> Result<()> {
    let folder = tempfile::tempdir_in(&bench.dir)?;
    let mut file = File::options().append(true).create(true).open(folder.path().join("log"))?;
    let body = message(0);
    measure(bench, Primitive::Sync, SYNCS, || {
        (0..SYNCS).try_for_each(|_| file.write_all(&body).and_then(|()| file.sync_data()))
    })?;
    assert_eq!(file.metadata()?.len(), (SYNCS * body.len()) as u64);
    Ok(())
}

/// What a batched message costs at the least: the cipher, a hash, and the system's write.
fn batches(bench: &mut Bench) -> Result<()> {
    let mut batch = vec![0; 256 << 10];
    let cipher = XChaCha20Poly1305::new(&[1; 32].into());
    let mut encrypt =
        |_| cipher.encrypt_inout_detached(&[2; 24].into(), &[], batch[..].as_mut().into()).is_ok();
    assert!(measure(bench, Primitive::EncryptBatch, SYMMETRIC, || (0..SYMMETRIC / 256)
        .all(&mut encrypt)));
    let hash = |_| blake3::hash(black_box(&batch)) != [0; 32];
    assert!(measure(bench, Primitive::HashBatch, SYMMETRIC, || (0..SYMMETRIC / 256).all(hash)));

    let mut file = tempfile::tempfile_in(&bench.dir)?;
    let commit = vec![7; 1 << 20];
    Ok(measure(bench, Primitive::SyncBatch, SYMMETRIC, || {
        (0..SYMMETRIC / 1024)
            .try_for_each(|_| file.write_all(&commit).and_then(|()| file.sync_data()))
    })?)
}

/// The least that any call costs, if it waits for an answer from another task.
fn calls(bench: &mut Bench) -> Result<()> {
    let (requests, mut queue) = mpsc::channel(4096);
    let caller = |_| {
        let requests = requests.clone();
        async move {
            for number in 0..SYMMETRIC / 1024 {
                let (reply, answer) = oneshot::channel();
                let _ = requests.send((message(number).to_vec(), reply)).await;
                assert_eq!(answer.await, Ok(1024));
            }
        }
    };
    let exchange = async {
        let callers: JoinSet<()> = (0..1024).map(caller).collect();
        let mut waiting = Vec::new();
        let mut left = SYMMETRIC;
        while left > 0 {
            left -= queue.recv_many(&mut waiting, 4096).await;
            waiting.drain(..).for_each(|(body, reply)| _ = reply.send(body.len()));
        }
        callers.join_all().await;
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    measure(bench, Primitive::Call, SYMMETRIC, || runtime.block_on(exchange));
    Ok(())
}

fn measure<T>(bench: &mut Bench, what: Primitive, count: usize, all: impl FnOnce() -> T) -> T {
    let (result, sample) = time(all);
    bench.record(what, sample.per(count));
    result
}

/// Times a short operation many times over, and returns its last result.
fn repeat<T>(bench: &mut Bench, what: Primitive, one: impl Fn() -> T) -> T {
    measure(bench, what, SYMMETRIC, || {
        (1..SYMMETRIC).for_each(|_| drop(black_box(one())));
        one()
    })
}
