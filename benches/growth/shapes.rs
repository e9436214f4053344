//! What is grown, which steps are measured at each size, and their targets.

use kinlog::HistoryPolicy::{FromJoin, Shared};
use kinlog_core::model::Flood;

use crate::actions::Action::{self, *};
use crate::people::PeopleStep;

/// The most by which CPU time may be multiplied when the work is multiplied by ten.
const LINEAR: f64 = 12.0;
/// The same limit for a flood, whose branches are kept in order, at a cost of n log n. A cost that
/// grew with the square would be multiplied by 100.
const SORTING: f64 = 20.0;
/// The same limit for a step whose work does not grow with the number of messages.
const FLAT: f64 = 3.0;
const IN_PROPORTION: f64 = 10.0;
/// The limit for memory that should not grow. The allocator and thread timing move a peak by this
/// much.
pub(crate) const STEADY: f64 = 1.25;

pub(crate) struct Shape {
    /// The name that selects this shape on the command line.
    pub(crate) part: &'static str,
    pub(crate) grown: &'static str,
    /// The smaller size.
    pub(crate) n: usize,
    /// How often all its steps are run at each size.
    pub(crate) runs: usize,
    /// Whether its folders are in memory, if the system has such a place. Thousands of real syncs
    /// take minutes, and their even cost would hide what grows.
    pub(crate) in_memory: bool,
    pub(crate) steps: &'static [Step],
}

pub(crate) struct Step {
    pub(crate) action: Action,
    /// A step with no name only prepares for the next.
    pub(crate) name: Option<&'static str>,
    pub(crate) cpu_target: f64,
    pub(crate) memory_target: Option<f64>,
}

pub(crate) const SHAPES: [Shape; 25] = [
    Shape {
        part: "members",
        grown: "Members",
        n: 10_000,
        runs: 3,
        in_memory: false,
        steps: &[
            setup(MakeStrangers),
            setup(Found(Shared)),
            linear("add them all", AddAll),
            setup(Admit),
            linear("join", Import),
            linear("open, `status`", Status),
            linear("exclude one, cold", ExcludeOne),
        ],
    },
    Shape {
        part: "people",
        grown: "People of two devices each",
        n: 1_000,
        runs: 3,
        in_memory: false,
        steps: &[
            setup(Found(Shared)),
            linear("add them all, by card", People(PeopleStep::AddAll)),
            setup(People(PeopleStep::SignLinks)),
            linear("take each one's `add-device`", People(PeopleStep::ImportLinks)),
            linear("hand the key to those devices", Repair),
            setup(Admit),
            linear("join", Import),
            linear("open, `status`", Status),
            linear("remove one device, cold", People(PeopleStep::RemoveDevice)),
            linear("exclude one person, cold", People(PeopleStep::Exclude)),
        ],
    },
    Shape {
        part: "one-by-one",
        grown: "Members added one at a time",
        n: 1_000,
        runs: 3,
        in_memory: true,
        steps: &[
            setup(MakeStrangers),
            setup(Found(Shared)),
            linear("add", AddEach),
            setup(Admit),
            linear("join", Import),
            linear("open, `status`", Status),
        ],
    },
    Shape {
        part: "epochs",
        grown: "Exclusions in a row, `shared`",
        n: 100,
        runs: 3,
        in_memory: true,
        steps: &exclusions(Found(Shared)),
    },
    Shape {
        part: "epochs",
        grown: "Exclusions in a row, `from-join`",
        n: 100,
        runs: 3,
        in_memory: true,
        steps: &exclusions(Found(FromJoin)),
    },
    Shape {
        part: "spread",
        grown: "Exclusions from 10,000 members, `shared`",
        n: 100,
        runs: 1,
        in_memory: true,
        steps: &spread_exclusions(Found(Shared)),
    },
    Shape {
        part: "spread",
        grown: "Exclusions from 10,000 members, `from-join`",
        n: 100,
        runs: 1,
        in_memory: true,
        steps: &spread_exclusions(Found(FromJoin)),
    },
    Shape {
        part: "branches",
        grown: "Admins acting at once",
        n: 10,
        runs: 3,
        in_memory: true,
        steps: &[
            setup(Found(Shared)),
            setup(ActApart),
            linear("merge, repair", Merge),
            setup(Admit),
            linear("join", Import),
            linear("open, `status`", Status),
        ],
    },
    Shape {
        part: "groups",
        grown: "Groups",
        n: 100,
        runs: 3,
        in_memory: true,
        steps: &[
            linear("create, add, publish", FoundMany),
            setup(Admit),
            linear("join", Import),
            linear("open, `status`", Status),
        ],
    },
    Shape {
        part: "batched",
        grown: "Messages, batched",
        n: 100_000,
        runs: 3,
        in_memory: false,
        steps: &messages(steady("publish", PublishBatches, LINEAR)),
    },
    Shape {
        part: "single",
        grown: "Messages, one an entry",
        n: 100_000,
        runs: 1,
        in_memory: false,
        // A million syncs would take too long, so this log and its index are kept in memory.
        steps: &messages(Step { memory_target: None, ..linear("publish, in memory", PublishEach) }),
    },
    flood("forks", "Forks of a message log", &flooded(Flood::MessageForks)),
    flood("forks", "Nested forks of a message log", &flooded(Flood::NestedMessageForks)),
    flood("forks", "Concurrent epochs", &flooded(Flood::Epochs)),
    flood("forks", "Epochs on nested forks", &flooded(Flood::NestedEpochs)),
    flood("forks", "Forks before and after a merge", &flooded(Flood::WideMerges)),
    flood("keys", "Epochs handed to one member", &flooded(Flood::HandedEpochs)),
    flood("keys", "The same, wrapped by a chain", &flooded(Flood::BuriedEpochs)),
    flood("keys", "Keys that do not open", &flooded(Flood::BadKeys)),
    flood("keys", "Rejections of a wrapped key", &flooded(Flood::Rejections)),
    flood("keys", "Epochs handed to strangers", &flooded(Flood::Strangers)),
    flood("keys", "Epochs that settle and unsettle", &flooded(Flood::SpoiledEpochs)),
    flood("inbox", "Entries sent last first", &flooded(Flood::Backwards)),
    flood("leaves", "Concurrent leavings", &flooded(Flood::Leaves)),
    flood("leaves", "Leavings in a row", &flooded(Flood::LeavesInARow)),
];

const fn flood(part: &'static str, grown: &'static str, steps: &'static [Step]) -> Shape {
    Shape { part, grown, n: 1_000, runs: 3, in_memory: true, steps }
}

const fn flooded(flood: Flood) -> [Step; 8] {
    [
        setup(Found(Shared)),
        setup(SignFlood(flood)),
        flood_step("import", ImportFlood),
        flood_step("open, `status`", Inspect),
        flood_step("export, list, graph", ReadAll),
        flood_step("sync", SyncFlood),
        flood_step("repair", Repair),
        flood_step("exclude", ExcludeFlooder),
    ]
}

const fn flood_step(name: &'static str, action: Action) -> Step {
    Step { cpu_target: SORTING, memory_target: Some(SORTING), ..linear(name, action) }
}

const fn exclusions(found: Action) -> [Step; 6] {
    [
        setup(MakeStrangers),
        setup(found),
        linear("add one, exclude it", AddAndExcludeEach),
        setup(Admit),
        linear("join", Import),
        linear("open, `status`", Status),
    ]
}

const fn spread_exclusions(found: Action) -> [Step; 7] {
    [
        setup(MakeCrowd),
        setup(found),
        setup(AddAll),
        linear("exclude each", ExcludeSpread),
        setup(Admit),
        linear("join", Import),
        linear("open, `status`", Status),
    ]
}

const fn messages(publish: Step) -> [Step; 7] {
    [
        setup(Found(Shared)),
        publish,
        setup(Admit),
        steady("join", Import, LINEAR),
        steady("open", Open, FLAT),
        steady("open, `status`", Status, FLAT),
        steady("open, read the last 20", ReadLast, FLAT),
    ]
}

const fn linear(name: &'static str, action: Action) -> Step {
    Step { name: Some(name), ..setup(action) }
}

const fn steady(name: &'static str, action: Action, cpu_target: f64) -> Step {
    Step { cpu_target, memory_target: Some(STEADY), ..linear(name, action) }
}

const fn setup(action: Action) -> Step {
    Step { action, name: None, cpu_target: LINEAR, memory_target: Some(IN_PROPORTION) }
}
