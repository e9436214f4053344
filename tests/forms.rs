//! Input in the forms in which people save and paste it, and control characters in the output.

use std::fs;

use crate::harness::{Peer, club, column, eventually, ids, text};

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(unit).collect()
}

/// An id, a token or a cursor as it comes out of a mail, a chat or a document.
fn pasted(text: &str) -> [String; 4] {
    let (start, end) = text.split_at(text.len() / 2);
    [
        format!(" \"{start}\r\n  {end}\"\n"),
        format!("\u{a0}“{}”", text.to_uppercase()),
        format!("„{start}\u{ad} {end}“"),
        format!("\u{2068}« `{text}` »\u{2069}"),
    ]
}

#[test]
fn each_form_of_a_list_adds_exactly_its_identities() {
    let alice = Peer::new();
    let ids = ids(3);
    let [a, b, c] = &ids[..] else { panic!() };
    let sheet = |s: &str| {
        format!(
            "Readers 2024{s}\r\n\r\nName{s}Id\r\nZoë{s}{a}\r\n\"Bo{s} Jr\"{s}\"{b}\"\r\n李{s}{c}\r\n"
        )
    };
    let mut forms = Vec::from(
        [
            format!("\u{feff}{a}\r\n{b}\r\n{c}\r\n"),
            format!("{a}\n{b}\n{c}").to_uppercase(),
            format!("\n  {a}\t\n\n \n\u{a0}{b}\u{a0}\n{c}\n\n"),
            format!("\"{a}\"\n'{b}'\n“{c}”\n"),
            format!("{a}\n{b}\n{a}\n{c}\n{b}\n"),
            format!("{a} {b}, {c}"),
        ]
        .map(String::into_bytes),
    );
    forms.extend([",", ";", "\t", "|"].map(|separator| sheet(separator).into_bytes()));
    forms.extend([u16::to_le_bytes, u16::to_be_bytes].map(|unit| utf16(&sheet("\t"), unit)));
    let file = alice.scratch("list");
    for form in forms {
        let group = text(&alice.one(&["create", "club"]), "group");
        fs::write(&file, &form).unwrap();
        assert_eq!(alice.one(&["add", &group, "--from-file", &file])["added"], 3);
        let members = column(&alice.ok(&["members", &group]), "id");
        assert_eq!(members[1..], ids, "{}", form.escape_ascii());
    }
}

#[test]
fn a_mistyped_id_is_refused_by_its_line_and_nobody_is_added() {
    let alice = Peer::new();
    let ids = ids(4);
    alice.ok(&["create", "club"]);
    let typo = if ids[1].as_bytes()[20] == b'q' { "p" } else { "q" };
    let mistyped = format!("{}{typo}{}", &ids[1][..20], &ids[1][21..]);
    let list = format!("Name;Id\r\nAnn;{}\r\n\r\nBo;{mistyped}\r\nCy;{}\r\n", ids[0], ids[2]);
    for bytes in [utf16(&list, u16::to_le_bytes), list.into_bytes()] {
        let add = alice.spawn(&["add", "club", &ids[3], "--from-file", "-"]);
        add.feed(&bytes).exits(1).says("line 4: ").says("mistyped").says("nobody was added");
        assert_eq!(column(&alice.ok(&["members", "club"]), "id"), [&*alice.id]);
    }
}

#[test]
fn a_list_in_two_encodings_is_refused_and_nobody_is_added() {
    let alice = Peer::new();
    let ids = ids(2);
    alice.ok(&["create", "club"]);
    let mut list = utf16(&format!("{}\r\n", ids[0]), u16::to_le_bytes);
    list.extend(format!("{}\n", ids[1]).bytes());
    let add = alice.spawn(&["add", "club", "--from-file", "-"]);
    add.feed(&list).exits(1).says("some ids are in another encoding");
    assert_eq!(column(&alice.ok(&["members", "club"]), "id"), [&*alice.id]);
}

#[test]
fn ids_survive_pasting() {
    let alice = Peer::new();
    let ids = ids(4);
    let group = text(&alice.one(&["create", "club"]), "group");
    let message = text(&alice.one(&["publish", "club", "hello"]), "id");
    for (form, id) in ids.iter().enumerate() {
        let [group, who, message] = [&group, id, &message].map(|id| pasted(id)[form].clone());
        let role = || {
            let members = alice.ok(&["members", &group, "--all"]);
            text(members.iter().find(|member| member["id"] == *id).unwrap(), "role")
        };
        alice.ok(&["contact", "add", "bob", &who]);
        assert_eq!(alice.one(&["contact", "list"])["id"], *id);
        alice.ok(&["add", &group, &who]);
        alice.ok(&["promote", &group, &who]);
        assert_eq!(role(), "admin");
        alice.ok(&["demote", &group, &who]);
        alice.ok(&["export", &group, &alice.scratch("bundle"), "--for", &who]);
        alice.ok(&["exclude", &group, &who]);
        assert_eq!(role(), "former");
        alice.ok(&["holders", &group, &message]);
    }
}

#[test]
fn cursors_survive_pasting() {
    let [alice, ..] = club();
    alice.spawn(&["publish", "club", "--lines"]).feed(b"1\n2\n3\n4\n").exits(0);
    let events = alice.ok(&["events", "--consumer", "ui"]);
    for form in 0..4 {
        let cursor = &pasted(&text(&events[form], "cursor"))[form];
        alice.ok(&["ack", "--consumer", "ui", cursor]);
        assert_eq!(alice.ok(&["events", "--consumer", "ui"]), events[form + 1..]);
        assert_eq!(alice.ok(&["events", "--from", cursor]), events[form + 1..]);
    }
}

#[test]
fn tokens_and_addresses_survive_pasting() {
    let [alice, bob] = [(); 2].map(|()| Peer::new());
    let group = alice.one(&["create", "club"])["group"].clone();
    let watch = alice.watch(&[]);
    let token = text(&alice.one(&["invite", "club"]), "token");
    for form in pasted(&token) {
        assert_eq!(bob.one(&["join", &form])["group"], group);
        assert_eq!(
            bob.spawn(&["join", "-"]).feed(form.as_bytes()).exits(0).json()[0]["group"],
            group
        );
    }
    // Without quotes, the shell makes two arguments of it.
    assert_eq!(bob.one(&["join", &token[..50], &token[50..]])["group"], group);
    for form in pasted(&watch.address) {
        bob.ok(&["sync", &form]);
    }
    for form in 0..4 {
        let made = alice.one(&["invite", "club"]);
        let field = ["id", "token"][form % 2];
        alice.ok(&["invite", "revoke", &pasted(&text(&made, field))[form]]);
    }
    let states = column(&alice.ok(&["invite", "list", "club"]), "state");
    assert_eq!(states.iter().filter(|state| *state == "revoked").count(), 4);
}

#[test]
fn lines_are_published_as_editors_save_them() {
    let alice = Peer::new();
    let lines = "Zoë\r\n\r\n上 👩\r\nlast";
    let wide = [u16::to_le_bytes, u16::to_be_bytes].map(|unit| utf16(lines, unit));
    for bytes in wide.into_iter().chain([format!("\u{feff}{lines}").into_bytes()]) {
        let group = text(&alice.one(&["create", "club"]), "group");
        alice.spawn(&["publish", &group, "--lines"]).feed(&bytes).exits(0);
        assert_eq!(alice.texts(&group), ["Zoë", "", "上 👩", "last"]);
    }
}

#[test]
fn scenarios_are_read_as_editors_save_them() {
    let peer = Peer::new();
    let file = peer.scratch("story.scn");
    let run = |bytes: &[u8], fault: &str| {
        fs::write(&file, bytes).unwrap();
        let run = peer.run_plain(&["sim", "run", &file]).exits(1);
        let printed = run.stdout.concat() + &run.stderr;
        assert!(printed.contains(fault), "{printed}");
    };
    // Only a run that has read every line as meant fails in this way.
    let story = "peers\ta b\r\n\r\n\ta\tcreate \r\na add\u{a0}b\t# café\r\nexpect a epochs 2\r\n";
    let latin = Vec::from_iter(story.replace('\u{a0}', " ").chars().map(|c| c as u8));
    for bytes in [format!("\u{feff}{story}").into_bytes(), utf16(story, u16::to_le_bytes), latin] {
        run(&bytes, "story.scn:5: at a: expected 2 epochs, found 1");
    }
    run(b"peers a\na create\na publish caf\xe9\n", "story.scn:3: expected UTF-8");
}

#[test]
fn names_and_messages_stay_text_in_a_pipe_and_in_the_log() {
    const CONTROLS: &str = "x\x1b[2J\u{9b}\u{202e}\rz";
    const ESCAPED: &str = r"x\u{1b}[2J\u{9b}\u{202e}\rz";
    let is_escaped = |text: &str| !text.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']);
    let [alice, bob] = [(); 2].map(|()| Peer::in_folder(CONTROLS));
    let name = format!("club{CONTROLS}");
    alice.ok(&["create", &name]);
    alice.ok(&["contact", "add", CONTROLS, &bob.id]);
    alice.ok(&["add", "club", CONTROLS]);
    alice.ok(&["publish", "club", CONTROLS]);
    let at_bob = bob.watch(&[]);
    let at_alice = alice.watch(&["--peer", &at_bob.address]);
    eventually("the group is offered", || !bob.ok(&["invites"]).is_empty());

    let check = |peer: &Peer, line: &str| {
        let args = Vec::from_iter(line.split(' '));
        let plain = peer.run_plain(&args);
        let json = peer.run(&args);
        let [plain, json] = [plain, json].map(|run| run.stdout.concat() + &run.stderr);
        assert!(plain.contains(ESCAPED) && is_escaped(&plain), "{line}: {plain:?}");
        assert!(is_escaped(&json), "{line}: {json:?}");
    };
    check(&bob, "invites");
    check(&bob, "accept club");
    bob.comes_to_read(&[CONTROLS]);
    for line in ["groups", "status club", "read club", "events"] {
        check(&bob, line);
    }
    for line in ["contact list", "members club", "log club", &format!("read no{CONTROLS}")] {
        check(&alice, line);
    }
    for log in [at_alice.stop().stderr, at_bob.stop().stderr] {
        assert!(log.contains("peer connected") && is_escaped(&log), "{log:?}");
    }
}
