//! Prints an event as a line of JSON, or as a line for people.
//!
//! Catching up prints hundreds of thousands of messages a second. So their JSON is written by hand
//! into one reused buffer, and the texts of ids and times are cached.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::hash::Hash;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kinlog::{
    Cause, Confirmed, Error, Event, EventKind, GroupId, Heights, IdentityId, Message, Node,
};
use serde_json::{Value, json};

use super::wording::{
    cause_fields, cause_in_words, message_in_words, retention_in_words, role_in_words, role_name,
};
use crate::console::Console;
use crate::failure::Outcome;
use crate::names::Names;
use crate::text::{self, count, short};

/// How many ids of one kind are kept as text.
const CACHED_IDS: usize = 16_384;

pub(super) struct EventPrinter {
    node: Node,
    names: Names,
    group_names: HashMap<GroupId, String>,
    groups: IdCache<GroupId>,
    identities: IdCache<IdentityId>,
    /// The time of the last message, and its text.
    time: (SystemTime, String),
    line: String,
}

/// The text form of the ids that have been printed.
struct IdCache<T>(HashMap<T, String>);

impl EventPrinter {
    pub(super) async fn new(node: &Node) -> Outcome<Self> {
        Ok(Self {
            node: node.clone(),
            names: Names::of(node).await?,
            group_names: HashMap::new(),
            groups: IdCache(HashMap::new()),
            identities: IdCache(HashMap::new()),
            time: (SystemTime::UNIX_EPOCH, text::exact_time(SystemTime::UNIX_EPOCH)),
            line: String::new(),
        })
    }

    pub(super) async fn events(&mut self, events: &[Event], console: &mut Console) -> Outcome {
        for event in events {
            self.event(event, console).await?;
        }
        Ok(())
    }

    pub(super) async fn heartbeat(&mut self, all: &[Heights], console: &mut Console) -> Outcome {
        if console.is_json() {
            let object = |&Heights { group, membership, messages, .. }| {
                let group = self.groups.of(group);
                json!({ "group": group, "membership": membership, "messages": messages })
            };
            let heights: Vec<Value> = all.iter().map(object).collect();
            return console.object(&json!({ "type": "heartbeat", "heights": heights })).await;
        }
        let mut parts = Vec::new();
        for heights in all {
            let entries = count(heights.membership + heights.messages, "entry");
            parts.push(format!("{entries} of {}", self.group_name(heights.group).await?));
        }
        let held =
            if all.is_empty() { "no group".into() } else { text::list(parts.into_iter(), "and") };
        console.line(&format!("heartbeat: holding {held}")).await
    }

    async fn event(&mut self, event: &Event, console: &mut Console) -> Outcome {
        if !console.is_json() {
            if let EventKind::Renamed { .. } = event.kind {
                self.group_names.remove(&event.group);
            }
            let group = match event.kind {
                EventKind::DeviceLinked { .. } | EventKind::DeviceUnlinked { .. } => {
                    "(account)".to_owned()
                }
                _ => self.group_name(event.group).await?,
            };
            let what = event.kind.event_type();
            let words = in_words(&event.kind, &self.names);
            return console.line(&format!("{}  {group}  {what}: {words}", event.cursor)).await;
        }
        self.line.clear();
        let cursor = event.cursor;
        let what = event.kind.event_type();
        let group = self.groups.of(event.group);
        let _ = write!(self.line, r#"{{"cursor":"{cursor}","type":"{what}","group":"{group}""#);
        match &event.kind {
            EventKind::Message(message) => self.message_fields(message),
            EventKind::Renamed { name, by, .. } => {
                let _ = write!(self.line, r#","name":{},"by":"{by}""#, Value::from(&**name));
            }
            other => {
                self.history_fields(other);
                self.device_fields(other);
                self.other_fields(other);
            }
        }
        self.line.push('}');
        console.encoded(&mut self.line).await
    }

    fn message_fields(&mut self, message: &Message) {
        let Message { id, clock, as_admin, .. } = message;
        if self.time.0 != message.time {
            self.time = (message.time, text::exact_time(message.time));
        }
        let author = self.identities.of(message.author);
        let time = &self.time.1;
        let line = &mut self.line;
        let _ = write!(line, r#","id":"{id}","author":"{author}","clock":{clock},"time":"{time}""#);
        line.push_str(r#","person":""#);
        line.push_str(self.identities.of(message.person));
        line.push_str(if *as_admin { r#"","as_admin":true"# } else { r#"","as_admin":false"# });
        match message.expires {
            Some(at) => _ = write!(line, r#","expires":"{}""#, text::exact_time(at)),
            None => line.push_str(r#","expires":null"#),
        }
        line.push_str(r#","topic":"#);
        line.push_str(&serde_json::to_string(&message.topic).expect("any text can be encoded"));
        match str::from_utf8(&message.body) {
            Ok(text) => {
                line.push_str(r#","text":"#);
                line.push_str(&serde_json::to_string(text).expect("any text can be encoded"));
            }
            Err(_) => {
                line.push_str(r#","base64":""#);
                STANDARD.encode_string(&message.body, line);
                line.push('"');
            }
        }
    }

    /// Writes the fields of an event that is about the end of messages or keys.
    fn history_fields(&mut self, kind: &EventKind) {
        let line = &mut self.line;
        let _ = match *kind {
            EventKind::MessageErased { id, by, .. } => {
                write!(line, r#","id":"{id}","by":"{}""#, self.identities.of(by))
            }
            EventKind::MessagesGone { messages, .. } => write!(line, r#","messages":{messages}"#),
            EventKind::KeyExpired { epoch, .. } => write!(line, r#","epoch":"{epoch}""#),
            EventKind::RetentionChanged { retention, by, .. } => {
                write!(line, r#","retention":{},"by":"{by}""#, json!(text::seconds(retention)))
            }
            _ => Ok(()),
        };
    }

    /// Writes the fields of an event that is about one device and its person. None needs escaping in JSON.
    fn device_fields(&mut self, kind: &EventKind) {
        use EventKind::*;
        let (who, by, role, (owner_is, owner)) = match *kind {
            MemberAdded { who, by, role, person, .. }
            | RoleChanged { who, by, role, person, .. } => {
                (who, Some(by), Some(role), ("person", person))
            }
            MemberExcluded { who, by, person, .. }
            | DeviceAdded { who, by, person, .. }
            | DeviceRemoved { who, by, person, .. } => (who, Some(by), None, ("person", person)),
            ExclusionOverturned { who, role, person, .. } => {
                (who, None, Some(role), ("person", person))
            }
            DeviceLinked { who, by, account, .. } | DeviceUnlinked { who, by, account, .. } => {
                (who, Some(by), None, ("account", account))
            }
            _ => return,
        };
        let line = &mut self.line;
        let mut field = |name: &str, value: &str| _ = write!(line, r#","{name}":"{value}""#);
        field("who", self.identities.of(who));
        by.inspect(|&by| field("by", self.identities.of(by)));
        role.inspect(|&role| field("role", role_name(role)));
        field(owner_is, self.identities.of(owner));
    }

    /// Writes the fields of the remaining events. None of these values needs escaping in JSON either.
    fn other_fields(&mut self, kind: &EventKind) {
        let line = &mut self.line;
        let identities = &mut self.identities;
        let mut field =
            |name: &str, value: &dyn Display| _ = write!(line, r#","{name}":"{value}""#);
        match kind {
            EventKind::InvitationCreated { invitation, by, .. }
            | EventKind::InvitationRevoked { invitation, by, .. } => {
                field("invitation", invitation);
                field("by", by);
            }
            EventKind::InvitationUsed { invitation, who, by, .. } => {
                field("invitation", invitation);
                field("who", who);
                field("by", by);
            }
            EventKind::InvitationOverused { invitation, who, .. } => {
                field("invitation", invitation);
                field("who", who);
            }
            EventKind::Upgraded { by, .. } => field("by", by),
            EventKind::LogForked { who, .. } | EventKind::UpgradeNeeded { who, .. } => {
                field("who", who)
            }
            EventKind::EpochChanged { epoch, .. } | EventKind::Settled { epoch, .. } => {
                field("epoch", epoch);
            }
            EventKind::Unsettled { cause, by, .. } => {
                let (reason, who) = cause_fields(*cause);
                field("reason", &reason);
                who.inspect(|who| field("who", who));
                field("by", &identities.of(*by));
            }
            EventKind::MessageWithdrawn { id, .. } | EventKind::MessageRestored { id, .. } => {
                field("id", id)
            }
            EventKind::Confirmed(Confirmed::Message(id)) => {
                field("id", id);
                field("of", &"message");
            }
            EventKind::Confirmed(Confirmed::Exclusion(id)) => {
                field("id", id);
                field("of", &"exclusion");
            }
            _ => {}
        }
    }

    async fn group_name(&mut self, id: GroupId) -> Outcome<String> {
        if let Some(name) = self.group_names.get(&id) {
            return Ok(name.clone());
        }
        let name = match self.node.group(id).await {
            // An account's own group is not listed, and any other may just have been forgotten.
            Err(Error::UnknownGroup(_)) => return Ok(short(id)),
            group => text::quoted(group?.name()),
        };
        Ok(self.group_names.entry(id).or_insert(name).clone())
    }
}

impl<T: Copy + Display + Eq + Hash> IdCache<T> {
    fn of(&mut self, id: T) -> &str {
        if self.0.len() == CACHED_IDS {
            self.0.clear();
        }
        self.0.entry(id).or_insert_with(|| id.to_string())
    }
}

fn in_words(kind: &EventKind, names: &Names) -> String {
    let show = |id: &IdentityId| names.show(*id);
    match kind {
        EventKind::Message(message) => message_in_words(message, names),
        EventKind::MemberAdded { who, by, .. } if who == by => {
            cause_in_words(Cause::Founded, *by, names)
        }
        EventKind::MemberAdded { who, by, role, .. } => {
            format!("{} added {}, as {}", show(by), show(who), role_in_words(*role))
        }
        EventKind::MemberExcluded { who, by, .. } => {
            cause_in_words(Cause::Excluded(*who), *by, names)
        }
        EventKind::RoleChanged { who, by, role, .. } => {
            format!("{} made {} {}", show(by), show(who), role_in_words(*role))
        }
        EventKind::ExclusionOverturned { who, .. } => {
            format!("the exclusion of {} no longer counts", show(who))
        }
        EventKind::EpochChanged { epoch, .. } => format!("the key is now {}", short(epoch)),
        EventKind::Unsettled { cause, by, .. } => cause_in_words(*cause, *by, names),
        EventKind::Settled { epoch, .. } => {
            format!("{} is encrypted for every member", short(epoch))
        }
        EventKind::MessageWithdrawn { id, .. }
        | EventKind::MessageRestored { id, .. }
        | EventKind::Confirmed(Confirmed::Message(id)) => id.to_string(),
        EventKind::Confirmed(Confirmed::Exclusion(id)) => format!("the exclusion {}", short(id)),
        EventKind::LogForked { who, .. } => {
            format!("{} has written two different histories", show(who))
        }
        EventKind::UpgradeNeeded { who, .. } => {
            format!("{} used a feature that this kinlog does not know", show(who))
        }
        other => format_2_in_words(other, names),
    }
}

fn format_2_in_words(kind: &EventKind, names: &Names) -> String {
    let show = |id: &IdentityId| names.show(*id);
    match kind {
        EventKind::DeviceAdded { who, person, by, .. } => {
            format!("{} added {} as a device of {}", show(by), show(who), show(person))
        }
        EventKind::DeviceRemoved { who, person, by, .. } => {
            format!("{} removed {} from the devices of {}", show(by), show(who), show(person))
        }
        EventKind::DeviceLinked { who, by, .. } if who == by => {
            format!("{} started the list of devices", show(who))
        }
        EventKind::DeviceLinked { who, by, .. } => format!("{} linked {}", show(by), show(who)),
        EventKind::DeviceUnlinked { who, by, .. } => format!("{} removed {}", show(by), show(who)),
        EventKind::InvitationCreated { invitation, by, .. } => {
            format!("{} made {invitation}", show(by))
        }
        EventKind::InvitationUsed { invitation, who, by, .. } => {
            format!("{} admitted {} with {invitation}", show(by), show(who))
        }
        EventKind::InvitationOverused { invitation, who, .. } => {
            format!("{invitation} admitted {} beyond its uses", show(who))
        }
        EventKind::InvitationRevoked { invitation, by, .. } => {
            format!("{} revoked {invitation}", show(by))
        }
        EventKind::Renamed { name, by, .. } => {
            format!("after a change by {}, the name is {}", show(by), text::quoted(name))
        }
        EventKind::Upgraded { by, .. } => format!("{} changed the group to format 2", show(by)),
        EventKind::MessageErased { id, by, .. } => format!("{} erased {id}", show(by)),
        EventKind::MessagesGone { messages, .. } => {
            format!("a compaction removed {} from this node", count(messages, "message"))
        }
        EventKind::KeyExpired { epoch, .. } => format!("this node has erased {}", short(epoch)),
        EventKind::RetentionChanged { retention, by, .. } => {
            format!("after a change by {}, {}", show(by), retention_in_words(*retention))
        }
        _ => "upgrade kinlog to see this".to_owned(),
    }
}
