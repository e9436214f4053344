//! One SVG chart of CPU times, as bars on a logarithmic scale.

use super::{PEERS, Results, figure, whole};
use crate::measure::{Row, Side};

const WIDTH: f64 = 760.0;
/// Where the bars start, and where the longest may end.
const LEFT: f64 = 240.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 68.0;
const BAR: f64 = 13.0;
const GAP: f64 = 14.0;
/// The least height of a group of bars, which fits both lines of its label.
const LABEL: f64 = 28.0;

/// Each group of bars: its label, its conditions, kinlog's row, and the peers' row.
const GROUPS: [(&str, &str, Row, Row); 10] = [
    ("Create the group", "and hand everyone its key", Row::Create, Row::Create),
    ("Join it", "before any exclusion", Row::Join, Row::Join),
    ("Exclude one, kinlog cold", "against the peers' first removal", Row::Exclude, Row::Exclude),
    (
        "Exclude one, kinlog cold",
        "against the peers' full trees",
        Row::Exclude,
        Row::ExcludeFullTree,
    ),
    ("Receive the exclusion", "against the peers' first removal", RECEIVE, RECEIVE),
    ("Receive the exclusion", "against the peers' full trees", RECEIVE, Row::ReceiveFullTree),
    ("Send 1,000 messages", "one at a time", Row::Send, Row::Send),
    (
        "Send 1,000 messages",
        "kinlog batched, the peers one at a time",
        Row::SendConcurrent,
        Row::Send,
    ),
    ("Receive 1,000 messages", "one at a time", Row::Receive, Row::Receive),
    (
        "Receive 1,000 messages",
        "kinlog batched, the peers one at a time",
        Row::ReceiveBatched,
        Row::Receive,
    ),
];
const RECEIVE: Row = Row::ReceiveExclusion;

const NOTE: &str = "Cold: the first change by a node that was just opened. Messages have 1 KiB. \
                    The peers run in memory.";

/// The powers of ten, in milliseconds, at the two ends of the axis.
struct Scale {
    low: i32,
    high: i32,
}

pub(super) fn draw(results: &Results, members: usize) -> String {
    let sides = results.sides(members);
    let bars_of = |(label, conditions, ours, theirs): (_, _, Row, Row)| {
        let count = if ours.is_about_messages() { 1e3 } else { 1.0 };
        let bar = |&side: &Side| {
            let row = if PEERS.contains(&side) { theirs } else { ours };
            Some((side, results.get(side, members, row)?.cpu * 1e3 * count))
        };
        ([label, conditions], sides.iter().filter_map(bar).collect::<Vec<_>>())
    };
    let groups: Vec<_> = GROUPS.map(bars_of).into_iter().filter(|(_, b)| !b.is_empty()).collect();
    let scale = Scale::around(groups.iter().flat_map(|(_, bars)| bars).map(|&(_, ms)| ms));

    let mut marks = String::new();
    let mut y = TOP + GAP / 2.0;
    for ([label, conditions], bars) in &groups {
        let height = LABEL.max(BAR * bars.len() as f64);
        let middle = y + height / 2.0;
        marks += &text(LEFT - 10.0, middle - 3.0, "end", 13, label);
        marks += &text(LEFT - 10.0, middle + 11.0, "end", 11, conditions);
        for (at, &(side, ms)) in bars.iter().enumerate() {
            let top = y + BAR * at as f64;
            marks += &block(LEFT, top, scale.x(ms) - LEFT, side);
            marks += &text(scale.x(ms) + 5.0, top + BAR - 3.5, "start", 11, &figure(ms));
        }
        y += height + GAP;
    }
    marks += &text(16.0, y + 34.0, "start", 11, NOTE);

    let title =
        format!("CPU ms at {} members (log scale, shorter is better)", whole(members as f64));
    let heading = text(16.0, 26.0, "start", 15, &title);
    let height = y + 48.0;
    let legend = legend(&sides);
    let grid = scale.grid(y - GAP / 2.0);
    // The chart brings its own background, so that the page's colour cannot hide its text.
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' role='img' font-family='sans-serif' fill='#22272e'>\n\
         <title>{title}</title>\n<rect width='{WIDTH}' height='{height}' rx='8' fill='#fafafa'/>\n\
         {heading}{legend}{grid}{marks}</svg>\n"
    )
}

impl Scale {
    fn around(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = values.fold((10.0, 10.0), |(l, m), ms| (ms.min(l), ms.max(m)));
        // The margin leaves even the least value a bar that can be seen.
        Self { low: (least / 1.5).log10().floor() as i32, high: most.log10().ceil() as i32 }
    }

    fn x(&self, ms: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * (ms.log10() - f64::from(self.low)) / f64::from(self.high - self.low)
    }

    fn grid(&self, bottom: f64) -> String {
        let line = |power: i32| {
            let ms = 10f64.powi(power);
            let x = self.x(ms);
            let label = if power < 0 { ms.to_string() } else { whole(ms) };
            format!("<path d='M{x:.1} {TOP}V{bottom}' stroke='#dcdfe3'/>\n")
                + &text(x, bottom + 16.0, "middle", 11, &label)
        };
        (self.low..=self.high).map(line).collect()
    }
}

fn legend(sides: &[Side]) -> String {
    let mut x = 16.0;
    let mut keys = String::new();
    for &side in sides {
        keys += &(block(x, 40.0, 18.0, side) + &text(x + 24.0, 50.0, "start", 12, side.label()));
        x += 50.0 + 5.8 * side.label().len() as f64;
    }
    keys
}

/// The colours differ in lightness as well as hue, for readers who confuse hues.
fn block(x: f64, y: f64, width: f64, side: Side) -> String {
    let fill = match side {
        Side::KinlogMemory => "#6db3e8",
        Side::KinlogDisk => "#14548c",
        Side::Openmls => "#e8962e",
        Side::Beekem => "#8a3b12",
        Side::P2panda => "#77716b",
        Side::P2pandaUnchecked | Side::Floor => "#bdb6ae",
    };
    format!("<rect x='{x}' y='{y}' width='{width:.1}' height='{}' fill='{fill}'/>\n", BAR - 2.0)
}

fn text(x: f64, y: f64, anchor: &str, size: u8, words: &str) -> String {
    format!(
        "<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' font-size='{size}'>{words}</text>\n"
    )
}
