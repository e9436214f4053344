//! Turns the names that people type into ids, and ids into names for people to read.
//!
//! A WHO is an id, a card or a contact's name. A GROUP is an id, a name, or an unambiguous prefix of
//! either, and a whole name wins over a prefix. For example, with the groups "book" and "book
//! club", `book` means the first, `book c` means the second, and `bo` is refused.

use std::collections::{HashMap, HashSet};

use kinlog::{Card, Error, Group, GroupId, IdentityId, MessageId, Newcomer, Node, Refusal};

use crate::failure::{self, Failure, Outcome};
use crate::text::{self, LINK_PREFIX, SECRET_PREFIX, TOKEN_PREFIX, quoted, short};

const IDENTITY_PREFIX: &str = "kinid1";
const GROUP_PREFIX: &str = "kingroup1";
const CARD_PREFIX: &str = "kincard1";
const KINDS: [(&str, &str); 11] = [
    (CARD_PREFIX, "a card"),
    (LINK_PREFIX, "a link to an account"),
    (IDENTITY_PREFIX, "an identity"),
    (GROUP_PREFIX, "a group"),
    ("kinepoch1", "an epoch"),
    ("kinentry1", "an entry"),
    ("kinmsg1", "a message"),
    ("kincursor1", "an event"),
    ("kinticket1", "an invitation"),
    (TOKEN_PREFIX, "an invitation"),
    (SECRET_PREFIX, "a secret key"),
];

/// A node's contacts, by id and by name. The default has none.
#[derive(Default)]
pub(crate) struct Names {
    me: Option<IdentityId>,
    account: Option<IdentityId>,
    by_id: HashMap<IdentityId, String>,
    by_name: HashMap<String, Newcomer>,
}

impl Names {
    pub(crate) async fn of(node: &Node) -> Outcome<Self> {
        let account = node.account().await?.map(|account| account.id());
        let mut names = Self { me: Some(node.id()), account, ..Self::default() };
        for contact in node.contacts().await? {
            for id in contact.card.iter().map(Card::account).chain([contact.id]) {
                names.by_id.entry(id).or_insert_with(|| contact.name.clone());
            }
            names
                .by_name
                .insert(contact.name, contact.card.map_or(contact.id.into(), Newcomer::Card));
        }
        Ok(names)
    }

    /// The identity that a WHO stands for. A card stands for its device.
    pub(crate) fn resolve(&self, who: &str) -> Outcome<IdentityId> {
        self.newcomer(who).map(|newcomer| newcomer.device())
    }

    /// The id or the card that a WHO stands for.
    pub(crate) fn newcomer(&self, who: &str) -> Outcome<Newcomer> {
        if let Some(found) = id_or_card(who).or_else(|| self.contact(who).cloned()) {
            return Ok(found);
        }
        if looks_like_id(who) {
            return Err(Failure::new(why_not_an_identity(who)));
        }
        let similar = self.by_name.keys().filter(|name| name.to_lowercase() == who.to_lowercase());
        let advice = match similar.min() {
            Some(name) => format!("did you mean {}?", quoted(name)),
            None => "give an id, or see `kinlog contact list`".to_owned(),
        };
        Err(Failure::new(format!("no contact is named {}: {advice}", quoted(who))))
    }

    pub(crate) fn resolve_all(&self, who: &[String]) -> Outcome<Vec<IdentityId>> {
        who.iter().map(|who| self.resolve(who)).collect()
    }

    /// The identities by which a group knows some people. A card stands for its account if its device has
    /// never been in the group.
    pub(crate) async fn resolve_people(
        &self,
        group: &Group,
        who: &[String],
    ) -> Outcome<Vec<IdentityId>> {
        let named = who.iter().map(|who| self.newcomer(who)).collect::<Outcome<Vec<_>>>()?;
        let mut seated = HashSet::new();
        if named.iter().any(|it| matches!(it, Newcomer::Card(_))) {
            seated.extend(group.roster().await?.iter().map(|member| member.id));
        }
        let identity = |named: &Newcomer| match named {
            Newcomer::Card(card) if !seated.contains(&card.device()) => card.account(),
            other => other.device(),
        };
        Ok(named.iter().map(identity).collect())
    }

    /// As [`Names::resolve_all`], where no one group is meant. A card stands for both its device and its
    /// account.
    pub(crate) fn resolve_with_accounts(&self, who: &[String]) -> Outcome<Vec<IdentityId>> {
        let mut ids = Vec::new();
        for who in who {
            match self.newcomer(who)? {
                Newcomer::Card(card) => ids.extend([card.device(), card.account()]),
                other => ids.push(other.device()),
            }
        }
        Ok(ids)
    }

    /// Whether an identity is this device.
    pub(crate) fn is_me(&self, id: IdentityId) -> bool {
        Some(id) == self.me
    }

    /// The id or the card of the contact with this name.
    pub(crate) fn contact(&self, name: &str) -> Option<&Newcomer> {
        self.by_name.get(name.trim()).or_else(|| self.by_name.get(name))
    }

    /// The contact's name for an identity.
    pub(crate) fn name(&self, id: IdentityId) -> Option<&str> {
        self.by_id.get(&id).map(String::as_str)
    }

    /// "you", "your account", or a contact's name.
    pub(crate) fn known(&self, id: IdentityId) -> Option<&str> {
        match Some(id) {
            me if me == self.me => Some("you"),
            account if account == self.account => Some("your account"),
            _ => self.name(id),
        }
    }

    /// Who wrote a message: the device if it has a name, and otherwise its person.
    pub(crate) fn author(&self, device: IdentityId, person: IdentityId) -> String {
        self.known(device).map_or_else(|| self.show(person), str::to_owned)
    }

    /// "you", a contact's name, or else a short id.
    pub(crate) fn show(&self, id: IdentityId) -> String {
        self.known(id).map_or_else(|| short(id), str::to_owned)
    }

    /// A few identities, in a sentence.
    pub(crate) fn list(&self, ids: &[IdentityId]) -> String {
        text::list(ids.iter().map(|&id| self.show(id)), "and")
    }

    /// The message for a library error, with a contact's name in place of the id that it is about.
    pub(crate) fn explain(&self, error: &Error) -> String {
        use Refusal::*;
        let (Error::Stranger(id)
        | Error::Refused(
            NeverSeated(id) | TargetNotMember(id) | InvalidIdentity(id) | NotADevice(id)
            | NotOwnDevice(id) | LastDevice(id),
        )) = *error
        else {
            return failure::describe(error);
        };
        let name = if Some(id) == self.me { Some("this identity") } else { self.name(id) };
        let text = failure::describe(error);
        let id = id.to_string();
        text.replace(&id, name.unwrap_or(&id))
    }
}

/// The group that a GROUP stands for.
pub(crate) async fn find_group(node: &Node, wanted: &str) -> Outcome<Group> {
    if let Ok(id) = wanted.parse() {
        return Ok(node.group(id).await?);
    }
    let groups = node.groups().await?;
    let mut held: Vec<_> = groups.iter().map(|group| (group.id(), group.name())).collect();
    // Anyone can give a group any name. So of two groups with the same name, one that this identity
    // has been a member of wins over a stranger's.
    let found = matching(&held, wanted);
    if found.len() > 1 {
        let mut own_groups = HashMap::new();
        for &(id, name) in &found {
            if node.group(id).await?.status().await?.role.is_some() {
                own_groups.insert(id, name);
            }
        }
        held.retain(|(id, name)| {
            own_groups.contains_key(id) || !own_groups.values().any(|own| own == name)
        });
    }
    Ok(node.group(choose_group(&held, wanted)?).await?)
}

/// As [`find_group`], for a command that erases the group. Running that twice must not erase a
/// second group, so a name is accepted only if it is whole and no other group has it.
pub(crate) async fn find_group_to_erase(node: &Node, wanted: &str) -> Outcome<Group> {
    let group = find_group(node, wanted).await?;
    if group.name() != wanted && group.name().starts_with(wanted) {
        return Err(Failure::new(format!(
            "no group is named {}, and forgetting cannot be undone: if you mean {}, give its whole \
             name or its id",
            quoted(wanted),
            quoted(group.name()),
        )));
    }
    let groups = node.groups().await?;
    let namesakes = groups.iter().filter(|group| group.name() == wanted);
    let namesakes = Vec::from_iter(namesakes.map(|group| (group.id(), group.name())));
    // A whole id is never ambiguous, even if other groups have been given that id as their name.
    if namesakes.len() > 1 && wanted.parse::<GroupId>().is_err() {
        return Err(ambiguous(wanted, &namesakes));
    }
    Ok(group)
}

/// The groups that a GROUP may stand for. An exact name wins over a prefix.
pub(crate) fn matching<'a>(groups: &[(GroupId, &'a str)], wanted: &str) -> Vec<(GroupId, &'a str)> {
    // A prefix of an id must go beyond `kingroup1`. Otherwise "k" would match every group.
    let id_prefix = wanted.trim().trim_end_matches('…').to_ascii_lowercase();
    let by_id = |id: &GroupId| {
        id_prefix.len() > GROUP_PREFIX.len() && id.to_string().starts_with(&id_prefix)
    };
    let mut found: Vec<_> = groups.iter().copied().filter(|(_, name)| *name == wanted).collect();
    if found.is_empty() && !wanted.is_empty() {
        found.extend(
            groups.iter().copied().filter(|(id, name)| name.starts_with(wanted) || by_id(id)),
        );
    }
    found
}

/// The error for a GROUP that matches several groups.
pub(crate) fn ambiguous(wanted: &str, found: &[(GroupId, &str)]) -> Failure {
    let one_name = found.windows(2).all(|pair| pair[0].1 == pair[1].1);
    let more = if one_name { "" } else { "more of the name, or " };
    Failure::Failed {
        what: format!("{} is ambiguous: give {more}one of these ids", quoted(wanted)),
        details: found.iter().map(|(id, name)| format!("{id}  {name}")).collect(),
    }
}

/// The message that a MESSAGE stands for.
pub(crate) fn message_id(text: &str) -> Outcome<MessageId> {
    text.parse().map_err(|_| {
        let advice = "copy all of one from `kinlog read --ids`, where it starts with `kinmsg1`";
        Failure::new(format!("{} is not a message's id: {advice}", quoted(text)))
    })
}

/// Reads an identity's id or a card.
pub(crate) fn id_or_card(text: &str) -> Option<Newcomer> {
    text.parse().map(Newcomer::Id).or_else(|_| text.parse().map(Newcomer::Card)).ok()
}

/// Whether a text may have been meant as an id, of any kind and however damaged.
pub(crate) fn looks_like_id(text: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric()).any(|word| {
        let word = word.to_ascii_lowercase();
        let length = word.bytes().filter(u8::is_ascii).count();
        let has_digit = word.contains(|c: char| c.is_ascii_digit());
        // Shorter runs of hex digits are the UUIDs and account numbers of other systems.
        let is_hex = word.chars().all(|c| c.is_ascii_hexdigit());
        let damaged_prefix = ["kinid", "inid1", "knid1", "kiid1", "kind1", "kini1"]
            .iter()
            .any(|start| word.starts_with(start));
        KINDS.iter().any(|(prefix, _)| word.starts_with(prefix))
            || length >= 40
            || (length >= 24 && has_digit && !is_hex)
            || (length >= 10 && has_digit && damaged_prefix)
    })
}

/// What is wrong with a text that should have been an identity's id, and what to try.
pub(crate) fn why_not_an_identity(text: &str) -> String {
    let fault = match kind_of(text) {
        Some((IDENTITY_PREFIX, _)) => "is mistyped or cut short: copy the id again".to_owned(),
        Some((CARD_PREFIX, _)) => "is mistyped or cut short: copy all of the card again".to_owned(),
        Some((SECRET_PREFIX, _)) => {
            "is a secret key, which must stay on its device: use what `kinlog id` prints".to_owned()
        }
        Some((_, kind)) => {
            format!("is the id of {kind}, not of an identity: use what `kinlog id` prints")
        }
        None => format!("is mistyped, or not an id: copy it again, from its `{IDENTITY_PREFIX}`"),
    };
    format!("{} {fault}", quoted(text))
}

fn kind_of(text: &str) -> Option<(&'static str, &'static str)> {
    let text = text.trim_start_matches(|c: char| !c.is_alphanumeric()).to_ascii_lowercase();
    KINDS.into_iter().find(|(prefix, _)| text.starts_with(prefix))
}

fn choose_group(held: &[(GroupId, &str)], wanted: &str) -> Outcome<GroupId> {
    let found = matching(held, wanted);
    let shown = quoted(wanted);
    match (&found[..], kind_of(wanted)) {
        ([(id, _)], _) => Ok(*id),
        ([], Some((GROUP_PREFIX, _))) => Err(Failure::new(format!(
            "{shown} is mistyped, or no group here has an id that starts so: see `kinlog groups`"
        ))),
        ([], Some((_, kind))) => Err(Failure::new(format!(
            "{shown} is the id of {kind}, not of a group: see `kinlog groups`"
        ))),
        ([], None) if held.is_empty() => Err(Failure::new(format!(
            "no group matches {shown}, for this node holds none: create, \
             join or import one, or check --dir"
        ))),
        ([], None) => {
            Err(Failure::new(format!("no group matches {shown}: see `kinlog groups --excluded`")))
        }
        _ => Err(ambiguous(wanted, &found)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_found_by_name_or_prefix() {
        let id = |n| GroupId::from_bytes([n; 32]);
        let held = [(id(1), "book"), (id(2), "book club"), (id(3), "kin"), (id(4), "book club")];
        let choose = |wanted: &str| choose_group(&held, wanted).map_err(|failure| failure.lines());
        assert_eq!(choose("book"), Ok(id(1)));
        assert_eq!(choose("k"), Ok(id(3)));
        assert_eq!(choose(&short(id(4))), Ok(id(4)));
        assert_eq!(choose(&id(2).to_string().to_uppercase()[..14]), Ok(id(2)));
        assert_eq!(choose("book club").unwrap_err().len(), 3);
        assert_eq!(choose("bo").unwrap_err().len(), 4);
        assert!(choose("").unwrap_err()[0].contains("no group matches"));
        assert!(choose("kinid1qqq").unwrap_err()[0].contains("the id of an identity"));
    }

    #[test]
    fn names_are_told_from_damaged_ids() {
        let id = IdentityId::from_bytes([7; 32]).to_string();
        for damaged in [&id[1..], &id[6..], &id[..9], &id[1..16], &id.replace("kin", "kln")] {
            assert!(looks_like_id(damaged), "{damaged}");
        }
        let uuid = "3f2504e04f8911d39a0c0305e82c3301";
        for name in ["bob", "Kinga", "kinid", "laptop2", "david1985@example.org", uuid] {
            assert!(!looks_like_id(name), "{name}");
        }
    }
}
