//! Messages with topics.

use kinlog_core::Role::{Admin, Member};
use kinlog_core::entry::HistoryPolicy;
use kinlog_core::{Format, Labels, Topic};

use super::{Ending, Listed};
use crate::format_2::cast::*;
use crate::format_2::story::Story;

pub(super) const ALL: &[Listed] = &[
    ("messages have topics", || topics(Story::new(), Admin)),
    ("in format 1 too", || {
        let founding = kinlog_core::Founding::new(HistoryPolicy::Shared, Format::V1);
        topics(Story::forged(founding, |create| create), Member)
    }),
];

fn topics(mut story: Story, role: kinlog_core::Role) -> Ending {
    story.openly(ALICE, add(&[bare(BOB)], Member));
    story.settle(ALICE);
    for text in ["names", "sixteen bytes ok", &"é".repeat(32)] {
        let labels = Labels { role, topic: Some(Topic::new(text).unwrap()) };
        story.record(ALICE, |device| {
            let entry = device.draft_labelled(&["one", "two"], &labels);
            device.keep(entry);
        });
    }
    story.shows(ALICE, Member, "no topic");
    story.readers = vec![BOB];
    (story, vec![(ALICE, Admin), (BOB, Member)])
}
