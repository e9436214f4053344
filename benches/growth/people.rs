//! The steps of a group of people who each have a phone and a laptop.

use std::fs;
use std::path::Path;

use kinlog::{ExcludeOptions, Node, Role};
use kinlog_core::crypto::{Identity, Secrets};
use kinlog_core::{Announced, Author, Card, Command};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::actions::{export, import_all, require};
use crate::bundle;
use crate::common::Result;

/// What the founder's process does. `n` is the number of people.
#[derive(Clone, Copy)]
pub(crate) enum PeopleStep {
    /// It adds each person's phone, in one call.
    AddAll,
    /// Each phone adds its laptop. None has heard of another's, which is the most expensive history.
    SignLinks,
    ImportLinks,
    RemoveDevice,
    Exclude,
}

#[derive(Clone, Copy)]
enum Key {
    Recovery,
    Phone,
    Laptop,
}

impl PeopleStep {
    pub(crate) async fn run(
        self,
        node: &Node,
        root: &Path,
        n: usize,
        cards: Vec<kinlog::Card>,
    ) -> Result<()> {
        let group = node.groups().await?.remove(0);
        let (changed, expected) = match self {
            Self::AddAll => (group.add_as(cards, Role::Member).await?.devices.len(), n),
            Self::SignLinks => {
                export(&group, &root.join("trunk"), 0).await?;
                return sign_links(root, n);
            }
            Self::ImportLinks => {
                let before = node.heights().await?[0].membership;
                import_all(node, &root.join("links")).await?;
                ((node.heights().await?[0].membership - before) as usize, n)
            }
            Self::RemoveDevice => {
                let phone = [key(Key::Phone, 0).id()];
                (group.remove_devices(phone, ExcludeOptions::new()).await?.members.len(), 1)
            }
            Self::Exclude => {
                let laptop = [key(Key::Laptop, n - 1).id()];
                (group.exclude_and_report(laptop, ExcludeOptions::new()).await?.members.len(), 2)
            }
        };
        require(changed == expected, "a step did not reach every device")
    }
}

/// The card of each person's phone.
pub(crate) fn first_cards(n: usize) -> Result<Vec<kinlog::Card>> {
    (0..n).map(|person| Ok(phone_card(person).to_text().parse()?)).collect()
}

fn sign_links(root: &Path, n: usize) -> Result<()> {
    let exporter = key(Key::Phone, 0);
    let (group, keys) = bundle::read(&fs::read(root.join("trunk/0"))?, &exporter)?;
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let mut entries = Vec::with_capacity(n);
    for person in 0..n {
        let (phone, laptop, own) =
            (key(Key::Phone, person), key(Key::Laptop, person), phone_card(person));
        let card = own.link(&phone, laptop.id(), Card::consent(&laptop, own.account));
        let command = Command::AddDevices(Some(own.into()), Vec::from_iter(card));
        let proposal = command.proposal(&group, phone.id(), &Announced::new())?.ok_or("no link")?;
        let mut author = Author { secrets: &mut Secrets::new(phone), rng, time: 0 };
        entries.push(author.write(&group, &keys, proposal)?);
    }
    fs::create_dir(root.join("links"))?;
    Ok(fs::write(root.join("links/0"), bundle::write(group.id(), &entries, &exporter))?)
}

fn phone_card(person: usize) -> Card {
    Card::first(&key(Key::Recovery, person), &key(Key::Phone, person))
}

fn key(kind: Key, person: usize) -> Identity {
    let mut seed = [100 + kind as u8; 32];
    seed[..8].copy_from_slice(&(person as u64).to_le_bytes());
    Identity::from_seed(&seed)
}
