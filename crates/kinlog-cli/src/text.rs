//! Makes text safe to print, and formats counts, lists, sizes and times.
//!
//! Names and messages come from other people, so no character that a terminal would act on is ever
//! printed as it is. For example, ESC becomes `\u{1b}` in a line for people, and `\u001b` in JSON.

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::time::{Duration, SystemTime};

pub(crate) const SECRET_PREFIX: &str = "kinsecret1";
pub(crate) const TOKEN_PREFIX: &str = "kininvite1";
pub(crate) const LINK_PREFIX: &str = "kinlink1";

/// Escapes every character that a terminal would act on, so the result is always one plain line.
pub(crate) fn escape_controls(text: &str) -> Cow<'_, str> {
    replace_controls(text, |out, c| out.extend(c.escape_default()))
}

/// Cuts every token and secret key down to its prefix, because errors quote arguments and may be
/// logged.
pub(crate) fn without_secrets(text: &str) -> String {
    cut_after(LINK_PREFIX, &cut_after(TOKEN_PREFIX, &cut_after(SECRET_PREFIX, text)))
}

/// One line of JSON that parses to exactly `value`, and has no character that a terminal would act
/// on.
pub(crate) fn json_line(value: &serde_json::Value) -> String {
    escape_controls_in_json(&value.to_string()).into_owned()
}

/// Escapes such characters in compact JSON, without changing its value.
pub(crate) fn escape_controls_in_json(json: &str) -> Cow<'_, str> {
    // Compact JSON has such characters only inside its strings, and each fits in four digits.
    let escape = |out: &mut String, c| _ = write!(out, "\\u{:04x}", u32::from(c));
    replace_controls(json, escape)
}

/// Bytes as text, with `\xNN` for those that are not UTF-8.
pub(crate) fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A text between quotes, cut short if it is longer than any id.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("\"{}…\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}

/// Someone's text between quotes that it cannot close, for a line in which it could pose as a further field.
pub(crate) fn strictly_quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// The start of an id: enough to tell it from the others on a screen.
pub(crate) fn short(id: impl Display) -> String {
    const KEPT: usize = 10;
    let id = id.to_string();
    let end = id.find('1').map_or(0, |separator| separator + 1) + KEPT;
    format!("{}…", id.get(..end).unwrap_or(&id))
}

/// A number with its noun: "1 entry", "2 entries".
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    match (number.to_string(), noun.strip_suffix("ry")) {
        (one, _) if one == "1" => format!("1 {noun}"),
        (many, Some(stem)) => format!("{many} {stem}ries"),
        (many, None) => format!("{many} {noun}s"),
    }
}

/// A few items in a sentence: "a, b and c", or "a, b, c, d and 96 more".
pub(crate) fn list(items: impl ExactSizeIterator<Item = String>, conjunction: &str) -> String {
    const SHOWN: usize = 5;
    let total = items.len();
    let mut words: Vec<String> = items.take(SHOWN).collect();
    if total > SHOWN {
        words[SHOWN - 1] = format!("{} more", total - (SHOWN - 1));
    }
    match words.pop() {
        None => "nobody".to_owned(),
        Some(only) if words.is_empty() => only,
        Some(last) => format!("{} {conjunction} {last}", words.join(", ")),
    }
}

/// A time for programs: RFC 3339, in UTC, to the millisecond.
pub(crate) fn exact_time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// A time for people: the same, to the second.
pub(crate) fn plain_time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// A duration for programs, in whole seconds.
pub(crate) fn seconds(length: Option<Duration>) -> Option<u64> {
    length.map(|length| length.as_secs())
}

/// A duration for people, in the largest unit that gives it exactly: "30 days", "36 hours". It can be typed
/// back, so a month and a year are as long as the parser has them.
pub(crate) fn length(length: Duration) -> String {
    const UNITS: [(u64, &str); 6] = [
        (31_557_600, "year"),
        (2_630_016, "month"),
        (86_400, "day"),
        (3600, "hour"),
        (60, "minute"),
        (1, "second"),
    ];
    let seconds = length.as_secs();
    let fits = |&(unit, _): &(u64, _)| seconds >= unit && seconds.is_multiple_of(unit);
    match UNITS.into_iter().find(fits).filter(|_| length.subsec_nanos() == 0) {
        Some((unit, name)) => count(seconds / unit, name),
        None => humantime::format_duration(length).to_string(),
    }
}

/// A number of bytes for people: "1.25 MB".
pub(crate) fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

fn cut_after(prefix: &str, mut text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    while let Some(at) = text.to_ascii_lowercase().find(prefix) {
        let (before, rest) = text.split_at(at + prefix.len());
        text = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '…');
        out.extend([before, if text.len() < rest.len() { "…" } else { "" }]);
    }
    out + text
}

/// Whether a character moves the cursor, starts an escape sequence or reorders the line.
fn is_terminal_control(c: char) -> bool {
    let direction = matches!(
        c,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}'
    );
    c.is_control() || direction || matches!(c, '\u{2028}' | '\u{2029}')
}

fn replace_controls(text: &str, escape: impl Fn(&mut String, char)) -> Cow<'_, str> {
    // A fold has no early exit, unlike `all`, so the compiler can vectorise it.
    let is_plain = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_terminal_control) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_terminal_control(c) { escape(&mut out, c) } else { out.push(c) }
    }
    Cow::Owned(out)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const CONTROLS: &str = "a\u{1b}[2J\r\n\t\u{7f}\u{9b}\u{202e}\u{2066}\u{2028}z";

    #[test]
    fn terminal_controls_are_escaped() {
        let expected = r"a\u{1b}[2J\r\n\t\u{7f}\u{9b}\u{202e}\u{2066}\u{2028}z";
        assert_eq!(escape_controls(CONTROLS), expected);
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        let text = "Zoë's \"club\" C:\\x שלום 読書 👩\u{200d}👧";
        assert_eq!(escape_controls(text), text);
    }

    #[test]
    fn json_is_exact_and_escaped() {
        let value = json!({ "text": format!("\\{CONTROLS}\\\u{202e}") });
        let line = json_line(&value);
        assert!(!line.contains(is_terminal_control), "{line:?}");
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), value);
    }

    #[test]
    fn a_secret_is_never_quoted() {
        let line = "'kininvite1qq7' or KININVITE1QQ7, from its `kininvite1`";
        assert_eq!(without_secrets(line), "'kininvite1…' or KININVITE1…, from its `kininvite1`");
        assert_eq!(without_secrets("kinsecret1qq7, KINSECRET1QQ7"), "kinsecret1…, KINSECRET1…");
        assert_eq!(without_secrets("'kinlink1qq7'"), "'kinlink1…'");
    }

    #[test]
    fn stray_bytes_are_shown() {
        assert_eq!(from_bytes(b"caf\xe9 \xc3\xa9"), r"caf\xe9 é");
    }

    #[test]
    fn counts_and_lists_read_as_english() {
        assert_eq!(
            [count(1, "entry"), count(0, "entry"), count(2, "key")],
            ["1 entry", "0 entries", "2 keys"]
        );
        let of = |n: u32| list((1..n + 1).map(|i| i.to_string()), "and");
        assert_eq!([of(1), of(3), of(9)], ["1", "1, 2 and 3", "1, 2, 3, 4 and 5 more"]);
    }
}
