//! Runs the commands in the manual as they are written there, and checks its links and limits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use kinlog_core::limits;
use tempfile::{TempDir, tempdir};

use crate::harness::{Output, Process, text};

/// The machines of one page, as folders that meet on loopback.
struct Machines {
    root: TempDir,
    /// What to type in place of each placeholder on the page.
    real: BTreeMap<String, String>,
    watchers: Vec<Process>,
}

impl Machines {
    fn new() -> Self {
        Self { root: tempdir().unwrap(), real: BTreeMap::new(), watchers: Vec::new() }
    }

    /// Runs a `kinlog` command line, on `machine` unless it has a `--dir`. A `watch` is left
    /// running.
    fn run(&mut self, machine: &str, line: &str) -> Option<Output> {
        let mut words = self.words(line);
        assert_eq!(words.remove(0), "kinlog", "{line}");
        if words[0] != "--dir" {
            words.splice(..0, ["--dir".to_owned(), machine.to_owned()]);
        }
        words[1] = self.root.path().join(&words[1]).to_str().unwrap().to_owned();
        let listen = words.iter().position(|word| word == "--listen");
        let host = listen.map(|at| std::mem::replace(&mut words[at + 1], "127.0.0.1:0".to_owned()));
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let elsewhere = |word: &&str| word.contains('@') && !word.contains("@127.0.0.1:");
        assert!(!words.iter().any(elsewhere), "nothing listens at the address in `{line}`");
        let Some(host) = host else { return Some(Process::spawn(&words).finish()) };

        let mut watcher = Process::spawn(&[&["--json"], &words[..]].concat());
        let address = text(&watcher.next(), "address");
        self.real.insert(format!("kinid1{machine}...@{host}"), address);
        self.watchers.push(watcher);
        None
    }

    /// Has a shell deal with the line's quotes, comment and `$(...)`.
    fn words(&self, line: &str) -> Vec<String> {
        let programs = Path::new(env!("CARGO_BIN_EXE_kinlog")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("printf '%s\\0' {line}")]);
        shell.env_remove("KINLOG_IDENTITY_FILE");
        let output = shell.env("PATH", path).current_dir(&self.root).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        let words = String::from_utf8(output.stdout).unwrap();
        let real = |word| self.real.get(word).map_or(word, String::as_str).to_owned();
        words.split_terminator('\0').map(real).collect()
    }

    fn ok(&mut self, machine: &str, line: &str) -> Output {
        self.run(machine, line).expect("a command that ends").exits(0)
    }
}

#[test]
fn the_readme_opens_with_a_demo_that_runs() {
    let [demo, test] = blocks("README.md", "sh").remove(0).try_into().unwrap();
    // The workspace has several binaries, so a plain `cargo run` depends on this setting.
    let manifest = fs::read_to_string(env!("CARGO_MANIFEST_PATH")).unwrap();
    assert!(manifest.lines().any(|line| line == r#"default-run = "kinlog""#));
    let arguments = demo.strip_prefix("cargo run -- ").unwrap();
    assert!(!Machines::new().ok("ann", &format!("kinlog {arguments}")).stdout.is_empty());
    assert_eq!(test, "cargo test");
}

#[test]
fn the_readme_installs_this_package() {
    let [install] = blocks("README.md", "sh").remove(1).try_into().unwrap();
    let package = install.strip_prefix("cargo install --locked --path ").unwrap();
    assert_eq!(root().join(package), Path::new(env!("CARGO_MANIFEST_DIR")));
}

#[test]
fn the_readme_makes_a_group_and_excludes_from_it() {
    let mut machines = Machines::new();
    let mut read = Vec::new();
    for line in blocks("README.md", "sh")[2..].concat() {
        let output = machines.run("", &line).map(|output| output.exits(0));
        read.extend(output.filter(|_| line.contains(" read ")).into_iter().flat_map(|o| o.stdout));
    }
    assert!(matches!(&read[..], [line] if line.ends_with(": hello")), "{read:?}");
    let status = machines.ok("ann", "kinlog --json status --check").json().remove(0);
    assert_eq!((status["members"].as_u64(), status["epochs"].as_u64()), (Some(1), Some(2)));
}

/// Where the page shows output, it is all that the command prints, and `error:` means exit code 1.
#[test]
fn the_first_group_goes_as_its_page_says() {
    let mut machines = Machines::new();
    let lines = blocks("docs/first-group.md", "console").concat();
    for step in lines.chunk_by(|_, next| !next.contains("$ ")) {
        let (machine, line) = step[0].split_once("$ ").unwrap();
        let shown = &step[1..];
        let Some(output) = machines.run(machine, line) else { continue };
        let printed = match shown.first() {
            Some(first) if first.starts_with("error:") => {
                output.exits(1).stderr.lines().take(shown.len()).map(String::from).collect()
            }
            _ => output.exits(0).stdout,
        };
        assert!(shown.is_empty() || shown.len() == printed.len(), "`{line}` prints {printed:?}");
        for (shown, printed) in shown.iter().zip(printed) {
            let pattern = shown.replace(&format!("kinid1{machine}"), "kinid1");
            assert!(fits(&pattern, &printed), "`{line}` prints {printed:?}, not {shown:?}");
            machines.real.insert(shown.clone(), printed);
        }
    }
    let anns = machines.ok("ann", "kinlog --json read club").json();
    assert_eq!(anns.len(), 3, "Ann reads the message that Bob cannot");
    assert_eq!(machines.ok("bob", "kinlog --json status club").json()[0]["member"], false);
}

#[test]
fn the_page_on_history_erases_a_message() {
    let mut machines = Machines::new();
    for line in blocks("docs/history.md", "sh").concat() {
        // A command inside `$(...)` must run on the same folder.
        machines.ok("", &line.replace("kinlog ", "kinlog --dir ann "));
    }
    let last = machines.ok("ann", "kinlog --json events").json().pop().unwrap();
    assert_eq!(last["type"], "messages-gone");
}

#[test]
fn every_link_leads_somewhere() {
    let mut pages = vec![root().join("README.md"), root().join("CHANGELOG.md")];
    pages.extend(
        ["docs", "spec", "tests/fixtures"]
            .iter()
            .flat_map(|folder| pages_under(&root().join(folder))),
    );
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in pages {
        let prose = prose(&page).join("\n");
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&root().join("README.md"));
    for page in pages_under(&root().join("docs")) {
        let link = format!("]({})", page.strip_prefix(root()).unwrap().display());
        assert!(readme.iter().any(|row| row.starts_with('|') && row.contains(&link)), "{link}");
    }
}

#[test]
fn the_specification_has_the_limits_in_the_code() {
    use limits::*;
    let rows: [(&str, &[usize]); 24] = [
        ("A message |", &[MESSAGE_BYTES]),
        ("A group's name", &[NAME_BYTES]),
        ("Identities in one call", &[LISTED]),
        ("Replicas in a pool", &[REPLICAS]),
        ("A `HOST:PORT`", &[HOST_BYTES]),
        ("An entry |", &[ENTRY_BYTES]),
        ("A header", &[HEADER_BYTES]),
        ("Arrays and maps", &[CBOR_DEPTH]),
        ("An entry's deps", &[DEPENDENCIES]),
        ("Messages in an entry", &[BATCH_MESSAGES]),
        ("The messages of one entry", &[BATCH_BYTES]),
        ("Identities in a `re-add`", &[READD_MEMBERS]),
        ("Tips in a cut", &[CUT_TIPS]),
        ("A frame", &[FRAME_BYTES]),
        ("Entries in a frame", &[BATCH_ENTRIES]),
        ("Logs in one want", &[WANT_LOGS]),
        ("Connections |", &[LINKS]),
        ("Connections from strangers", &[STRANGER_LINKS]),
        ("Groups that a peer names", &[LINK_GROUPS, STRANGER_GROUPS]),
        ("Tips and presences", &[LINK_TIPS, STRANGER_TIPS]),
        ("Entries of one group that wait", &[WAITING_ENTRIES, WAITING_BYTES]),
        ("Such entries in all groups", &[ALL_WAITING_BYTES]),
        ("Unacknowledged bytes", &[WINDOWS_BYTES, LEAST_WINDOW_BYTES, WINDOW_BYTES]),
        ("Links that presence crosses", &[PRESENCE_HOPS.into()]),
    ];
    assert_limits("spec/limits.md", &rows);
}

#[test]
fn the_manual_has_the_limits_in_the_code() {
    use limits::*;
    let rows: [(&str, &[usize]); 12] = [
        ("Devices in a group that has", &[RECEIPT_DEVICES]),
        ("Receipts that wait", &[CARRIED_RECEIPTS]),
        ("Entries that one `erase`", &[kinlog_core::entry::ERASED_ENTRIES]),
        ("A message |", &[MESSAGE_BYTES]),
        ("A group's name", &[NAME_BYTES]),
        ("Identities in one call", &[LISTED]),
        ("Replicas in a pool", &[REPLICAS]),
        ("A `HOST:PORT`", &[HOST_BYTES]),
        ("Connections |", &[LINKS]),
        ("Connections from strangers", &[STRANGER_LINKS]),
        ("Groups that a peer names", &[LINK_GROUPS, STRANGER_GROUPS]),
        ("Links that presence crosses", &[PRESENCE_HOPS.into()]),
    ];
    assert_limits("docs/limits.md", &rows);
}

/// Finds each row of a page's tables by its first words, and checks the numbers in its second cell.
fn assert_limits(page: &str, rows: &[(&str, &[usize])]) {
    let table = prose(&root().join(page));
    for &(what, expected) in rows {
        let row = table.iter().find(|row| row.starts_with(&format!("| {what}"))).expect(what);
        assert_eq!(numbers(row.split('|').nth(2).unwrap()), expected, "{what}");
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn pages_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| pages_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "md") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// The lines, blank ones left out, of each of a page's code blocks in one language.
fn blocks(page: &str, language: &str) -> Vec<Vec<String>> {
    let page = fs::read_to_string(root().join(page)).unwrap();
    let opening = format!("{language}\n");
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|b| b.strip_prefix(&opening));
    blocks.map(|b| b.lines().filter(|line| !line.is_empty()).map(String::from).collect()).collect()
}

/// The lines outside code blocks.
fn prose(page: &Path) -> Vec<String> {
    let page = fs::read_to_string(page).unwrap();
    page.split("```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    prose(page).iter().filter(|line| line.starts_with('#')).any(|heading| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).eq(anchor.chars())
    })
}

/// Whether a line is as a page shows it, where `...` stands for any text.
fn fits(shown: &str, line: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else { return shown == line };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).filter_map(|at| line.get(at..)).any(|tail| fits(rest, tail))
    })
}

/// The counts in a cell, and its sizes in bytes.
fn numbers(cell: &str) -> Vec<usize> {
    let mut numbers = Vec::new();
    for word in cell.replace(',', "").split(' ') {
        match (word, numbers.last_mut()) {
            ("KiB", Some(last)) => *last <<= 10,
            ("MiB", Some(last)) => *last <<= 20,
            _ => numbers.extend(word.parse::<usize>()),
        }
    }
    numbers
}
