//! The two ways in which a case ends: the writer comes back, or one other member is left alone.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use kinlog::{Builder, Group, HistoryPolicy, Identity, IdentityId, Node, Role};
use kinlog_core::Entry;
use kinlog_sim::world::{VirtualDisk, could_read};
use kinlog_sim::{PeerOptions, Sim, SimError};

use super::setup::{Call, NEWCOMERS, Phase, SURVIVOR, Setup, TARGET, WRITER, id, seed};

/// Everything that one of the calls can change, as it is once the group has settled.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Effect {
    roles: BTreeMap<IdentityId, Role>,
    new_epoch: bool,
    replicas: usize,
    texts: Vec<String>,
}

/// Short timeouts, so that a case needs few heartbeats.
pub(super) fn short_timeouts(settings: Builder) -> Builder {
    settings.watcher_timeouts(Duration::from_millis(10), Duration::from_millis(200))
}

impl Setup {
    /// Plays both endings, which must agree, from the writer's log and a bundle of what is in it.
    pub(super) fn end(&self, log: &[u8], bundle: Option<&[u8]>) -> Result<Effect, SimError> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().expect("a runtime").block_on(async {
            let effect = self.writer_returns(log).await?;
            if let Some(bundle) = bundle.filter(|_| self.call != Call::Create) {
                assert_eq!(self.heir_is_alone(bundle).await?, effect, "the endings differ");
            }
            Ok(effect)
        })
    }

    async fn writer_returns(&self, log: &[u8]) -> Result<Effect, SimError> {
        let mut sim = Sim::new(Phase::Ending as u64)?;
        let mut nodes = vec![start(&mut sim, WRITER, log).await?];
        if self.call != Call::Create {
            for who in [SURVIVOR, TARGET] {
                nodes.push(start(&mut sim, who, &self.logs[usize::from(who)]).await?);
            }
        }
        let effect = self.conclude(&sim, &nodes).await?;
        if self.call == Call::PublishOnce {
            self.call(&nodes[0]).await?;
            let texts = texts(&nodes[0].groups().await?[0]).await?;
            assert_eq!(texts.iter().filter(|text| *text == "during").count(), 1);
        }
        Ok(effect)
    }

    async fn heir_is_alone(&self, bundle: &[u8]) -> Result<Effect, SimError> {
        let mut sim = Sim::new(Phase::Ending as u64)?;
        let heir = start(&mut sim, SURVIVOR, &self.logs[usize::from(SURVIVOR)]).await?;
        heir.import(Cursor::new(bundle.to_vec())).await?;
        self.conclude(&sim, &[heir]).await
    }

    /// Lets the group settle, has a member write, and sees who can read that.
    async fn conclude(&self, sim: &Sim, nodes: &[Node]) -> Result<Effect, SimError> {
        sim.settle().await?;
        let mut members = Vec::new();
        for node in nodes {
            let Some(group) = node.groups().await?.pop() else { return Ok(Effect::default()) };
            let status = group.status().await?;
            if status.role >= Some(Role::Member) {
                assert!(status.settled && status.has_key, "{status:?}");
                members.push((node, group));
            }
        }
        let (node, group) = &members[0];
        let effect = Effect {
            roles: group.roster().await?.iter().map(|who| (who.id, who.role)).collect(),
            new_epoch: group.status().await?.epochs > self.epochs,
            replicas: group.replicas().await?.pool.len(),
            texts: texts(group).await?,
        };
        group.publish("after").await?;
        sim.settle().await?;
        for (_, group) in &members {
            assert_eq!(texts(group).await?, [&effect.texts[..], &["after".into()]].concat());
        }
        let entries = VirtualDisk::holding(sim.log(node)?).entries().expect("the log is sound");
        self.check_secrets(&effect, &Vec::from_iter(entries.into_iter().map(Arc::new)));
        Ok(effect)
    }

    /// Gives every entry to each excluded or new identity, which then tries every key that it can
    /// reach.
    fn check_secrets(&self, effect: &Effect, entries: &[Arc<Entry>]) {
        for who in [WRITER, TARGET].into_iter().chain(NEWCOMERS) {
            let expected: &[&[u8]] = match (effect.roles.get(&id(who)), self.history) {
                (Some(Role::Former), _) => &[b"before"],
                (None, _) => continue,
                _ if !NEWCOMERS.contains(&who) => continue,
                (_, HistoryPolicy::FromJoin) => &[b"after"],
                _ => &[b"after", b"before"],
            };
            let mut read = could_read(&[seed(who)], entries);
            read.sort();
            assert_eq!(read, expected, "what identity {who} can read");
        }
    }
}

async fn start(sim: &mut Sim, who: u8, log: &[u8]) -> Result<Node, SimError> {
    sim.peer(
        PeerOptions::new().settings(short_timeouts).recorded(Identity::from_seed(seed(who)), log),
    )
    .await
}

async fn texts(group: &Group) -> Result<Vec<String>, SimError> {
    let Some(page) = group.messages().next_page().await? else { return Ok(Vec::new()) };
    assert_eq!(page.unreadable, []);
    Ok(page.messages.iter().map(|message| String::from_utf8_lossy(&message.body).into()).collect())
}
