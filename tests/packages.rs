//! What the published crates bring with them.

use std::process::Command;

/// None of these asks more of an application than to pass a notice on.
const PERMISSIVE: [&str; 8] =
    ["Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "CC0-1.0", "ISC", "MIT", "Unicode-3.0", "Zlib"];

/// Reads `AND` as the weaker operator. For the few crates that mix the two, that asks no less.
fn is_permissive(licence: &str) -> bool {
    licence.split(" AND ").all(|choice| {
        let choice = choice.replace('/', " OR ").replace(['(', ')'], "");
        choice.split(" OR ").any(|name| PERMISSIVE.contains(&name.trim()))
    })
}

#[test]
fn every_dependency_has_a_permissive_licence() {
    let tree = Command::new(env!("CARGO"))
        .args("tree --frozen --package kinlog-cli --edges normal,build --prefix none --format {l}|{p}".split(' '))
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let tree = String::from_utf8(tree.stdout).unwrap();
    assert!(tree.contains("|sled ") && !is_permissive("MIT AND MPL-2.0") && !is_permissive(""));
    let others = tree.lines().filter(|line| !is_permissive(line.split('|').next().unwrap()));
    assert_eq!(Vec::from_iter(others), [""; 0]);
}
