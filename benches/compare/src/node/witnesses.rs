//! The check that follows an exclusion: a remaining member reads on, and the excluded one does not.

use kinlog::Group;

use super::parcel::{Packer, Parcel};
use super::{Member, Participants, can_read};
use crate::Result;

pub(super) const BEFORE: &[u8] = b"for everyone";
const AFTER: &[u8] = b"for those who remain";

/// A remaining member and one who is to be excluded, who both hold the group beforehand.
pub(super) struct Witnesses {
    pub(super) reader: Member,
    excluded: Member,
    /// It has packed what the reader holds.
    pub(super) packer: Packer,
}

/// A new group with one message, as its founder hands it out.
pub(super) struct Welcome {
    pub(super) parcel: Parcel,
    packer: Packer,
}

impl Welcome {
    pub(super) async fn to(group: &Group) -> Result<Self> {
        group.publish(BEFORE).await?;
        let mut packer = Packer::default();
        Ok(Self { parcel: packer.pack(group).await?, packer })
    }

    /// A packer that leaves out what the welcome has.
    pub(super) fn packer(&self) -> Packer {
        self.packer.clone()
    }

    pub(super) async fn witnesses(
        &self,
        participants: &Participants,
        excluded: usize,
    ) -> Result<Witnesses> {
        let reader = participants.reader().await?;
        let excluded = participants.member(excluded).await?;
        for member in [&reader, &excluded] {
            assert!(can_read(&self.parcel.deliver(&member.node).await?, BEFORE).await?);
        }
        Ok(Witnesses { reader, excluded, packer: self.packer() })
    }
}

impl Witnesses {
    /// Has `author` publish in its copy of the group, from which the witness has been excluded.
    pub(super) async fn check(&mut self, author: usize, group: &Group) -> Result<()> {
        group.publish(AFTER).await?;
        let parcel = self.packer.pack_from(author, group).await?;
        assert!(can_read(&parcel.deliver(&self.reader.node).await?, AFTER).await?);

        // The excluded member is given every entry, so that only the lack of a key can stop it from
        // reading.
        Packer::default().pack_from(author, group).await?.leak(&self.excluded.node).await?;
        let theirs = self.excluded.node.group(group.id()).await?;
        let page = theirs.messages().next_page().await?.ok_or("it holds no message")?;
        let bodies = Vec::from_iter(page.messages.iter().map(|message| &message.body[..]));
        assert_eq!(
            (bodies, page.unreadable.len()),
            (vec![BEFORE], 1),
            "the excluded member reads on"
        );
        Ok(())
    }
}
