//! The parts that p2panda leaves to an application, each as cheap as one writer allows.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::rc::Rc;

use p2panda_auth::group::{GroupAction, GroupMember};
use p2panda_auth::{Access, traits as auth};
use p2panda_core::VerifyingKey;
use p2panda_core::traits as core;
use p2panda_encryption::crypto::xchacha20::XAeadNonce;
use p2panda_encryption::data_scheme::{ControlMessage, DirectMessage, GroupSecretId};
use p2panda_encryption::traits::{
    GroupMembership, GroupMessage, GroupMessageContent, IdentityHandle, OperationId, Ordering,
};
use serde::{Deserialize, Serialize};

/// What names a member.
pub(super) trait Name: IdentityHandle + core::Author + 'static {
    fn of(key: VerifyingKey) -> Self;
}

/// A key's bytes. Unlike p2panda's own `VerifyingKey`, it is not checked whenever it is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Unchecked(#[serde(with = "serde_bytes")] [u8; 32]);

/// A message's place in the writer's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Seq(u64);

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Message<N: Name> {
    pub(super) sender: N,
    seq: Seq,
    pub(super) body: Body<N>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) enum Body<N: Name> {
    Control(ControlMessage<N>, Vec<DirectMessage<N, Seq, Roster>>),
    Text(
        #[serde(with = "serde_bytes")] GroupSecretId,
        #[serde(with = "serde_bytes")] XAeadNonce,
        #[serde(with = "serde_bytes")] Vec<u8>,
    ),
}

/// A shared message. The orderer gets only a reference to a message, but has to keep it.
pub(super) struct Shared<N: Name>(pub(super) Rc<Message<N>>);

/// The encryption layer's view of the members: a plain set, since `p2panda-auth` has the rules.
#[derive(Clone, Debug)]
pub(super) struct Roster;

/// An orderer for messages that arrive in order.
pub(super) struct Queue<N: Name> {
    own: N,
    next: u64,
    ready: VecDeque<Shared<N>>,
}

/// A control message as `p2panda-auth` sees it. It is derived, so that no list travels twice.
#[derive(Clone, Debug)]
pub(super) struct Change<N> {
    seq: Seq,
    author: N,
    after: Vec<Seq>,
    action: GroupAction<N>,
}

impl Name for Unchecked {
    fn of(key: VerifyingKey) -> Self {
        Self(*key.as_bytes())
    }
}

impl Name for VerifyingKey {
    fn of(key: VerifyingKey) -> Self {
        key
    }
}

impl IdentityHandle for Unchecked {}
impl core::Author for Unchecked {}
impl OperationId for Seq {}
impl core::OperationId for Seq {}

impl<N: Name> GroupMessage<N, Seq, Roster> for Shared<N> {
    fn id(&self) -> Seq {
        self.0.seq
    }

    fn sender(&self) -> N {
        self.0.sender
    }

    fn content(&self) -> GroupMessageContent<N> {
        match &self.0.body {
            Body::Control(control, _) => GroupMessageContent::Control(control.clone()),
            Body::Text(secret, nonce, text) => GroupMessageContent::Application {
                group_secret_id: *secret,
                nonce: *nonce,
                ciphertext: text.clone(),
            },
        }
    }

    fn direct_messages(&self) -> Vec<DirectMessage<N, Seq, Roster>> {
        match &self.0.body {
            Body::Control(_, direct) => direct.clone(),
            Body::Text(..) => Vec::new(),
        }
    }
}

impl<N: Name> GroupMembership<N, Seq> for Roster {
    type State = HashSet<N>;
    type Error = Infallible;

    fn create(_: N, members: &[N]) -> Result<HashSet<N>, Infallible> {
        Ok(members.iter().copied().collect())
    }

    fn from_welcome(_: N, members: HashSet<N>) -> Result<HashSet<N>, Infallible> {
        Ok(members)
    }

    fn add(mut members: HashSet<N>, _: N, who: N, _: Seq) -> Result<HashSet<N>, Infallible> {
        members.insert(who);
        Ok(members)
    }

    fn remove(mut members: HashSet<N>, _: N, who: &N, _: Seq) -> Result<HashSet<N>, Infallible> {
        members.remove(who);
        Ok(members)
    }

    fn members(members: &HashSet<N>) -> Result<HashSet<N>, Infallible> {
        Ok(members.clone())
    }
}

impl<N: Name> Queue<N> {
    pub(super) fn new(own: N) -> Self {
        Self { own, next: 0, ready: VecDeque::new() }
    }

    fn write(self, body: Body<N>) -> (Self, Shared<N>) {
        let message = Message { sender: self.own, seq: Seq(self.next), body };
        (Self { next: self.next + 1, ..self }, Shared(Rc::new(message)))
    }
}

impl<N: Name> Ordering<N, Seq, Roster> for Queue<N> {
    type State = Self;
    type Error = Infallible;
    type Message = Shared<N>;

    fn next_control_message(
        queue: Self,
        control: &ControlMessage<N>,
        direct: &[DirectMessage<N, Seq, Roster>],
    ) -> Result<(Self, Shared<N>), Infallible> {
        Ok(queue.write(Body::Control(control.clone(), direct.to_vec())))
    }

    fn next_application_message(
        queue: Self,
        secret: GroupSecretId,
        nonce: XAeadNonce,
        text: Vec<u8>,
    ) -> Result<(Self, Shared<N>), Infallible> {
        Ok(queue.write(Body::Text(secret, nonce, text)))
    }

    fn queue(mut queue: Self, message: &Shared<N>) -> Result<Self, Infallible> {
        queue.ready.push_back(Shared(message.0.clone()));
        Ok(queue)
    }

    fn set_welcome(queue: Self, _: &Shared<N>) -> Result<Self, Infallible> {
        Ok(queue)
    }

    fn next_ready_message(mut queue: Self) -> Result<(Self, Option<Shared<N>>), Infallible> {
        let next = queue.ready.pop_front();
        Ok((queue, next))
    }
}

impl<N: Name> Change<N> {
    /// The change that a message makes to the roster, if it makes one. The founder alone manages.
    pub(super) fn of(message: &Message<N>, heads: impl FnOnce() -> Vec<Seq>) -> Option<Self> {
        let seat = |&who: &N| {
            let access = if who == message.sender { Access::manage() } else { Access::write() };
            (GroupMember::Individual(who), access)
        };
        let action = match &message.body {
            Body::Control(ControlMessage::Create { initial_members }, _) => {
                GroupAction::Create { initial_members: initial_members.iter().map(seat).collect() }
            }
            Body::Control(ControlMessage::Remove { removed }, _) => {
                GroupAction::Remove { member: GroupMember::Individual(*removed) }
            }
            _ => return None,
        };
        Some(Self { seq: message.seq, author: message.sender, after: heads(), action })
    }
}

impl<N: Name> auth::Operation<N, Seq> for Change<N> {
    fn id(&self) -> Seq {
        self.seq
    }

    fn author(&self) -> N {
        self.author
    }

    fn dependencies(&self) -> Vec<Seq> {
        self.after.clone()
    }

    fn group_id(&self) -> N {
        group_name()
    }

    fn action(&self) -> GroupAction<N> {
        self.action.clone()
    }
}

/// Groups are named as members are.
pub(super) fn group_name<N: Name>() -> N {
    static KEY: std::sync::LazyLock<VerifyingKey> =
        std::sync::LazyLock::new(|| p2panda_core::SigningKey::generate().verifying_key());
    N::of(*KEY)
}
