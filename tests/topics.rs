//! Publishing and reading by topic.

use serde_json::json;

use crate::harness::{Peer, column};

#[test]
fn read_lists_one_topic_and_every_output_names_it() {
    let ann = Peer::new();
    ann.ok(&["create", "club"]);
    let topic = "say \"hi\": \u{202e}";
    ann.spawn(&["publish", "club", "--lines", "--topic", topic]).feed(b"one\ntwo\n").exits(0);
    ann.ok(&["publish", "club", "plain"]);
    for text in ["pin", "not again"] {
        ann.ok(&["publish", "club", text, "--topic", "pins", "--as-admin", "--once", "key"]);
    }

    assert_eq!(column(&ann.ok(&["read", "club", "--topic", topic]), "text"), ["one", "two"]);
    assert_eq!(ann.one(&["read", "club", "--topic", topic, "--last", "1"])["text"], "two");
    for command in [&["read", "club"][..], &["events", "--type", "message"]] {
        let topics = Vec::from_iter(ann.ok(command).iter().map(|it| it["topic"].clone()));
        assert_eq!(json!(topics), json!([topic, topic, null, "pins"]));
    }
    let lines = ann.run_plain(&["read", "club"]).exits(0).stdout.join("\n");
    assert!(lines.contains(r#"you (as admin) on "pins": pin"#), "{lines}");
    assert!(!lines.contains('\u{202e}'), "{lines}");

    ann.run(&["publish", "club", "x", "--topic", ""]).exits(1).says("a topic cannot be empty");
    ann.run(&["read", "club", "--topic", &"x".repeat(65)]).exits(1).says("bytes in a topic is 64");
}
