//! One p2panda client, whose calls take and give the signed bytes that would travel.
//!
//! Neither `p2panda-encryption` nor `p2panda-auth` authenticates a message: both expect to be given
//! signed operations. So each message is hashed and signed once, with `p2panda-core`.

use std::collections::HashSet;
use std::mem;
use std::rc::Rc;

use p2panda_auth::group::resolver::StrongRemove;
use p2panda_auth::group::{GroupCrdt, GroupCrdtState};
use p2panda_core::{Hash, Signature, SigningKey, VerifyingKey};
use p2panda_encryption::Rng;
use p2panda_encryption::crypto::x25519::SecretKey;
use p2panda_encryption::data_scheme::{EncryptionGroup, GroupOutput, GroupResult, GroupState};
use p2panda_encryption::key_bundle::{Lifetime, LongTermKeyBundle};
use p2panda_encryption::key_manager::{KeyManager, KeyManagerState};
use p2panda_encryption::key_registry::{KeyRegistry, KeyRegistryState};
use p2panda_encryption::traits::PreKeyManager;

use super::glue::{Body, Change, Message, Name, Queue, Roster, Seq, Shared, group_name};
use crate::Result;

type State<N> = GroupState<N, Seq, KeyRegistry<N>, Roster, KeyManager, Queue<N>>;
type Step<T, N> = GroupResult<T, N, Seq, KeyRegistry<N>, Roster, KeyManager, Queue<N>>;
type Auth<N> = GroupCrdt<N, Seq, Change<N>, (), StrongRemove<N, Seq, Change<N>, ()>>;

/// A member's long-term secrets.
#[derive(Clone)]
pub(super) struct Keys {
    pub(super) signer: SigningKey,
    manager: KeyManagerState,
}

pub(super) struct Client<N: Name> {
    name: N,
    signer: SigningKey,
    rng: Rng,
    /// Each call consumes the state, so it is gone after one that failed.
    state: Option<State<N>>,
    auth: GroupCrdtState<N, Seq, Change<N>, ()>,
}

impl Keys {
    pub(super) fn new(rng: &Rng) -> Result<Self> {
        let manager = KeyManager::init(&SecretKey::from_rng(rng)?)?;
        let manager = KeyManager::rotate_prekey(manager, Lifetime::default(), rng)?;
        Ok(Self { signer: SigningKey::generate(), manager })
    }

    pub(super) fn name<N: Name>(&self) -> N {
        N::of(self.signer.verifying_key())
    }

    pub(super) fn bundle(&self) -> Result<LongTermKeyBundle> {
        Ok(KeyManager::prekey_bundle(&self.manager)?)
    }
}

impl<N: Name> Client<N> {
    pub(super) fn new(keys: &Keys, known: KeyRegistryState<N>) -> Self {
        let name = keys.name();
        let Keys { signer, manager } = keys.clone();
        let state = EncryptionGroup::init(name, manager, known, HashSet::new(), Queue::new(name));
        Self { name, signer, rng: Rng::default(), state: Some(state), auth: Auth::init() }
    }

    pub(super) fn create(&mut self, members: Vec<N>) -> Result<Vec<u8>> {
        self.write(|state, rng| EncryptionGroup::create(state, members, rng))
    }

    pub(super) fn remove(&mut self, who: N) -> Result<Vec<u8>> {
        self.write(|state, rng| EncryptionGroup::remove(state, who, rng))
    }

    pub(super) fn send(&mut self, body: &[u8]) -> Result<Vec<u8>> {
        self.write(|state, rng| EncryptionGroup::send(state, body, rng))
    }

    /// Takes a control message, or a message whose text it returns.
    pub(super) fn receive(&mut self, from: &VerifyingKey, bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        let (encoded, signature) = bytes.split_last_chunk().ok_or("there is no signature")?;
        let mut message: Message<N> = serde_cbor::from_slice(encoded)?;
        let signed =
            from.verify(Hash::digest(encoded).as_bytes(), &Signature::from_bytes(signature));
        if !signed || message.sender != N::of(*from) {
            return Err("the signature is not its sender's".into());
        }
        // The library would otherwise copy everyone's key in its search for this member's.
        if let Body::Control(_, direct) = &mut message.body {
            direct.retain(|direct| direct.recipient == self.name);
        }
        self.authorise(&message)?;
        let message = Shared(Rc::new(message));
        match self.step(|state, _| EncryptionGroup::receive(state, &message))?.pop() {
            Some(GroupOutput::Application { plaintext }) => Ok(Some(plaintext)),
            _ => Ok(None),
        }
    }

    /// How many members `p2panda-auth` counts.
    pub(super) fn members(&self) -> usize {
        self.auth.root_members(group_name()).len()
    }

    fn write(
        &mut self,
        call: impl FnOnce(State<N>, &Rng) -> Step<Shared<N>, N>,
    ) -> Result<Vec<u8>> {
        let Shared(message) = self.step(call)?;
        self.authorise(&message)?;
        let mut bytes = serde_cbor::ser::to_vec_packed(&*message)?;
        bytes.extend(self.signer.sign(Hash::digest(&bytes).as_bytes()).to_bytes());
        Ok(bytes)
    }

    fn step<T>(&mut self, call: impl FnOnce(State<N>, &Rng) -> Step<T, N>) -> Result<T> {
        let state = self.state.take().ok_or("an earlier call failed")?;
        let (state, result) =
            call(state, &self.rng).map_err(|_| "p2panda-encryption refused the call")?;
        self.state = Some(state);
        Ok(result)
    }

    fn authorise(&mut self, message: &Message<N>) -> Result<()> {
        if let Some(change) = Change::of(message, || self.auth.heads()) {
            let processed = Auth::process(mem::take(&mut self.auth), &change);
            self.auth = processed.map_err(|_| "p2panda-auth refused the change")?;
        }
        Ok(())
    }
}
