//! The measurements themselves.

use clap::ValueEnum;

use super::{Results, figure, table, whole};
use crate::measure::{MEMBERS_FOR_EACH_EXCLUSION, Primitive, Row, Sample, Side};

/// The rows that [`histories`] shows, and no other table.
const HISTORIES: [Row; 3] = [Row::Newcomer, Row::Partition, Row::PartitionAllRepair];
/// The rows that every side runs first, with only a few members in the process.
const FIRST_ROWS: [Row; 5] =
    [Row::Create, Row::Join, Row::Exclude, Row::ExcludeWarm, Row::ReceiveExclusion];

pub(super) fn floor(results: &Results) -> String {
    let line = |(primitive, sample): (&Primitive, &Sample)| {
        let figures = [sample.cpu * 1e6, sample.wall * 1e6, 1.0 / sample.wall].map(figure);
        [primitive_label(*primitive).to_owned()].into_iter().chain(figures).collect()
    };
    let lines: Vec<_> = results.floor().iter().map(line).collect();
    table("The floor", &["Operation", "CPU µs", "Wall µs", "A second, by the wall"], 1, &lines)
}

pub(super) fn group(results: &Results, members: usize) -> String {
    let mut sheet = Sheet { results, members, sides: results.sides(members), lines: Vec::new() };
    let (messages, membership): (Vec<Row>, Vec<Row>) = Row::value_variants()
        .iter()
        .filter(|row| !HISTORIES.contains(row))
        .partition(|row| row.is_about_messages());
    let size = whole(members as f64);

    for &row in &membership {
        sheet.row(row_label(row), row, |s| both(s.cpu * 1e3, s.wall * 1e3));
    }
    sheet.line("Exclude one: the very first", |side| {
        let first = results.summary(side, members, Row::Exclude)?.first;
        Some(both(first.cpu * 1e3, first.wall * 1e3))
    });
    let mut text = sheet.take(&format!("{size} members: CPU ms (wall ms)"));

    for &row in &messages {
        sheet.row(row_label(row), row, |s| both(1.0 / s.cpu, 1.0 / s.wall));
    }
    text += &sheet.take(&format!("{size} members: 1 KiB messages a CPU second (a wall second)"));

    sheet.row("Bytes that a newcomer takes", Row::Join, |s| whole(s.bytes));
    // kinlog's warm exclusions are the more numerous, and the only ones in the largest group.
    let exclusions = |side| {
        let of = |row| results.summary(side, members, row);
        of(Row::ExcludeWarm).or(of(Row::Exclude))
    };
    sheet.line("Bytes of an exclusion: first", |side| Some(whole(exclusions(side)?.first.bytes)));
    sheet.line("The same: median", |side| Some(whole(exclusions(side)?.median.bytes)));
    sheet.line("The same: worst", |side| Some(whole(exclusions(side)?.worst.bytes)));
    sheet.row("Bytes of an exclusion, full tree", Row::ExcludeFullTree, |s| whole(s.bytes));
    sheet.row("Bytes of excluding the tree's builder", Row::ExcludeBuilder, |s| whole(s.bytes));
    sheet.row("The same in format 1", Row::ExcludePlain, |s| whole(s.bytes));
    sheet.row("Bytes of a message, alone", Row::Send, |s| whole(s.bytes));
    sheet.row("Bytes of a message, batched", Row::SendConcurrent, |s| whole(s.bytes));
    sheet.row("A lone send: wall µs", Row::Send, |s| figure(s.wall * 1e6));
    sheet.row("A lone send: syncs", Row::Send, |s| figure(s.syncs));
    sheet.peak("Peak MiB, membership rows", &FIRST_ROWS);
    sheet.peak("Peak MiB, message rows", &messages);
    text + &sheet.take(&format!("{size} members: bytes, syncs and memory"))
}

/// What kinlog writes in histories that the peers are not given.
pub(super) fn histories(results: &Results) -> String {
    let mut lines = Vec::new();
    for members in results.sizes() {
        for row in HISTORIES {
            let Some(sample) = results.get(Side::KinlogMemory, members, row) else { continue };
            let note = match row {
                Row::Newcomer => format!(
                    "{} exclusions; joining takes {} ms of CPU",
                    members / MEMBERS_FOR_EACH_EXCLUSION,
                    figure(sample.cpu * 1e3)
                ),
                _ => format!("Rounds of repair: {}", sample.rounds),
            };
            let [members, bytes] = [members as f64, sample.bytes].map(whole);
            lines.push(vec![row_label(row).to_owned(), note, members, bytes]);
        }
    }
    table("Many exclusions", &["History", "Notes", "Members", "Bytes"], 2, &lines)
}

/// A table in the making, with a column for each side.
struct Sheet<'a> {
    results: &'a Results,
    members: usize,
    sides: Vec<Side>,
    lines: Vec<Vec<String>>,
}

impl Sheet<'_> {
    fn row(&mut self, label: &str, row: Row, show: impl Fn(Sample) -> String) {
        let Self { results, members, .. } = *self;
        self.line(label, |side| results.get(side, members, row).map(&show));
    }

    fn peak(&mut self, label: &str, rows: &[Row]) {
        let Self { results, members, .. } = *self;
        self.line(label, |side| {
            let peaks = rows.iter().filter_map(|&row| Some(results.get(side, members, row)?.peak));
            let known = peaks.reduce(f64::max).filter(|&peak| peak > 0.0);
            known.map(|peak| figure(peak / 1024.0 / 1024.0))
        });
    }

    fn line(&mut self, label: &str, cell: impl Fn(Side) -> Option<String>) {
        let cells: Vec<_> = self.sides.iter().map(|&side| cell(side)).collect();
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "–".into()));
            self.lines.push([label.to_owned()].into_iter().chain(cells).collect());
        }
    }

    fn take(&mut self, title: &str) -> String {
        let head: Vec<_> =
            ["Work"].into_iter().chain(self.sides.iter().map(|s| s.label())).collect();
        table(title, &head, 1, &std::mem::take(&mut self.lines))
    }
}

fn both(by_cpu: f64, by_wall: f64) -> String {
    format!("{} ({})", figure(by_cpu), figure(by_wall))
}

fn row_label(row: Row) -> &'static str {
    match row {
        Row::Create => "Create the group",
        Row::Join => "Join it",
        Row::Exclude => "Exclude one: first removal, or cold",
        Row::ExcludeWarm => "Exclude one: warm",
        Row::ExcludeFullTree => "Exclude one: full tree",
        Row::ReceiveExclusion => "Receive the exclusion: new tree, or none",
        Row::ReceiveFullTree => "Receive the exclusion: full tree",
        Row::ExcludeBuilder => "Exclude the tree's builder, cold",
        Row::ExcludePlain => "The same in format 1",
        Row::Newcomer => "A newcomer's download",
        Row::Partition => "Ten admins in a partition, one repairs",
        Row::PartitionAllRepair => "Ten admins in a partition, all repair",
        Row::Send => "Send, one at a time",
        Row::SendConcurrent => "Send, concurrent `publish` calls",
        Row::SendBatch => "Send, `publish_batch`",
        Row::Receive => "Receive and decrypt, one at a time",
        Row::ReceiveBatched => "Receive and decrypt, batched",
        Row::Ingest => "Ingest without decrypting, one message an entry",
        Row::IngestCrowd => "The same, every member writing in turn",
    }
}

fn primitive_label(primitive: Primitive) -> &'static str {
    match primitive {
        Primitive::Sign => "Sign",
        Primitive::Verify => "`verify_strict`",
        Primitive::VerifyAllCores => "`verify_strict`, on all cores",
        Primitive::Ladder => "X25519 by the Montgomery ladder",
        Primitive::Agree => "X25519 from a listed key, by kinlog's route",
        Primitive::AgreeAllCores => "The same, on all cores",
        Primitive::CheckKey => "Check one listed key",
        Primitive::Encrypt => "XChaCha20-Poly1305 on 1 KiB",
        Primitive::Hash => "BLAKE3 on 1 KiB",
        Primitive::Seal => "Seal 32 bytes",
        Primitive::Sync => "Append 1 KiB and `fdatasync`",
        Primitive::EncryptBatch => "XChaCha20-Poly1305 on 256 KiB, for each KiB",
        Primitive::HashBatch => "BLAKE3 on 256 KiB, for each KiB",
        Primitive::SyncBatch => "Append 1 MiB and `fdatasync`, for each KiB",
        Primitive::Call => "One of 1,024 tokio tasks hands over 1 KiB and is answered",
    }
}
