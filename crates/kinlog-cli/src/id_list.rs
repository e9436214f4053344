//! Reads the list of identities for `add --from-file`, as people and spreadsheets save one.
//!
//! An id, like a card, is letters and digits, and has a checksum. So the separator, the quoting and the columns
//! do not matter: each word is an id, a damaged id, or clearly something else. Anything that may
//! have been meant as an id but cannot be read as one fails the whole list.
//!
//! ```text
//! Name;Id            a header: skipped, and reported
//! Ann;kinid1...      added
//! Bob;               no id, between rows that have one: an error
//! Cy;kinid1...
//! ```

use std::collections::HashSet;

use kinlog::Newcomer;

use crate::console::Limit;
use crate::encoding::Transcoder;
use crate::names::{id_or_card, looks_like_id, why_not_an_identity};
use crate::text::quoted;

/// A list has room for the most identities in one call, in UTF-16 with other columns.
pub(crate) const LIMIT: Limit = Limit {
    bytes: 64 << 20,
    refusal: |name| {
        format!("nobody was added from {name}: the limit on a list is 64 MiB: split it")
    },
};

const HAS_NUL: &str = "it has NUL bytes, as UTF-32 and UTF-16 with no byte order mark do, and cannot \
                       be read for certain: save the whole list as UTF-8";

#[derive(Debug, Default)]
pub(crate) struct IdList {
    /// The ids and cards, in the file's order, each once.
    pub(crate) ids: Vec<Newcomer>,
    /// The numbers of the lines that have text but gave no id, such as titles, headers and
    /// comments.
    pub(crate) skipped: Vec<usize>,
}

/// Fails at the first thing that may have been meant as an id, and is not one.
pub(crate) fn parse(bytes: &[u8]) -> Result<IdList, String> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("this is a workbook or an archive, not text: save it as CSV".to_owned());
    }
    let text = decode(bytes)?;
    if !text.contains('\0') {
        return ids_in_text(&text);
    }
    // Text with NULs is in an encoding that was not decoded, so only its ASCII can be trusted. Any
    // other character can hide the start of a comment, or pass for a line end or a letter and so
    // make a sound row look damaged.
    if text.contains('#') {
        return Err(HAS_NUL.to_owned());
    }
    ids_in_text(&text).map_err(|_| HAS_NUL.to_owned())
}

fn ids_in_text(text: &str) -> Result<IdList, String> {
    let text = text.replace(is_invisible, "").replace("\r\n", "\n");
    let mut list = IdList::default();
    let mut seen = HashSet::new();
    // The lines before the first id. They may come again, as where two exports have been joined.
    let mut headings = HashSet::new();
    // The first other line with no id. It is an error only if an id follows it.
    let mut gap = None;
    for (number, line) in (1..).zip(text.split(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'])) {
        if !line.contains(char::is_alphanumeric) {
            continue;
        }
        if is_comment(line) {
            list.skipped.push(number);
            continue;
        }
        let ids = ids_in(line).map_err(|fault| format!("line {number}: {fault}"))?;
        if ids.is_empty() {
            list.skipped.push(number);
            if list.ids.is_empty() {
                headings.insert(line);
            } else if !headings.contains(line) {
                gap.get_or_insert((number, line));
            }
        } else if let Some((number, line)) = gap {
            // Between two rows with ids, one without is neither a header nor a footer.
            let advice = "fill it in, or start the line with #";
            return Err(format!("line {number}: {} has no id: {advice}", quoted(line.trim())));
        }
        list.ids.extend(
            ids.into_iter()
                .filter(|it| seen.insert((it.device(), matches!(it, Newcomer::Card(_))))),
        );
    }
    if list.ids.is_empty() {
        return Err("it has no id: list what `kinlog id` prints on each device".to_owned());
    }
    Ok(list)
}

fn ids_in(line: &str) -> Result<Vec<Newcomer>, String> {
    let words = line.split(|c: char| !c.is_alphanumeric()).filter(|word| looks_like_id(word));
    words.map(|word| id_or_card(word).ok_or_else(|| why_not_an_identity(word))).collect()
}

/// "# Bob" and "#kinid1…" are comments, but "#3" and "#N/A" are cells of a spreadsheet.
fn is_comment(line: &str) -> bool {
    line.trim_start().strip_prefix('#').is_some_and(|rest| {
        rest.starts_with([' ', '\t', '#']) || rest.to_ascii_lowercase().starts_with("kin")
    })
}

/// Characters that editors and web pages put inside a word. Dropping NUL also keeps the ids
/// readable in UTF-16 that has no byte order mark, and in UTF-32.
fn is_invisible(c: char) -> bool {
    matches!(c, '\0' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

/// Ids are ASCII, so a legacy code page can garble only the words around them.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut utf8 = Vec::new();
    Transcoder::new().convert(bytes, true, &mut utf8);
    // If a shell has appended UTF-8 to a UTF-16 file, decoding turns those ids into other
    // characters.
    if count_id_prefixes(&utf8) < count_id_prefixes(bytes) {
        let advice = "save the whole list as UTF-8";
        return Err(format!("it starts as UTF-16, but some ids are in another encoding: {advice}"));
    }
    Ok(String::from_utf8(utf8)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// Counts how often an id or a card starts, in any case, and with or without NUL bytes between its letters.
fn count_id_prefixes(bytes: &[u8]) -> usize {
    let bytes: Vec<u8> = bytes.iter().copied().filter(|&byte| byte != 0).collect();
    let count = |start: &[u8]| {
        bytes.windows(start.len()).filter(|it| it.eq_ignore_ascii_case(start)).count()
    };
    count(b"kinid") + count(b"kincard")
}

#[cfg(test)]
mod tests {
    use kinlog::{GroupId, IdentityId};

    use super::*;

    fn ids() -> [IdentityId; 3] {
        [1, 2, 3].map(|n| IdentityId::from_bytes([n; 32]))
    }

    #[test]
    fn lists_are_read_as_people_save_them() {
        let [a, b, c] = ids();
        let mut forms = vec![
            format!("{a}\n{b}\n{c}"),
            format!("\u{feff}{a}\r\n\r\n{b}\r{c}\r\n"),
            format!("{a}\n{b}\n{c}\n").to_uppercase(),
            format!("  {a}\u{a0}\n\t“{b}”\n'{c}'\u{200b}\n{a}\n"),
            format!("[\"{a}\", \"{b}\"] {c}"),
            format!("# ours\n{a} # Ann\n# theirs\n#2 {b}\n{c}\n"),
        ];
        forms.extend([",", ";", "\t", "|"].map(|s| {
            format!(
                "Club 2024{s}\nName{s}Id\nZoë{s}{a}\n{s}\n\"B, b\"{s}{b}\n李{s}{c}\nTotal{s}3\n"
            )
        }));
        for form in forms {
            let wide = |unit: fn(u16) -> [u8; 2], bom: &str| -> Vec<u8> {
                bom.encode_utf16().chain(form.encode_utf16()).flat_map(unit).collect()
            };
            let units = [u16::to_le_bytes, u16::to_be_bytes].into_iter();
            let wide = units.flat_map(|unit| [wide(unit, ""), wide(unit, "\u{feff}")]);
            let wide = wide.filter(|bytes| bytes[0] >= 0xfe || !form.contains('#'));
            for bytes in wide.chain([form.clone().into_bytes()]) {
                assert_eq!(
                    parse(&bytes).map(|list| list.ids),
                    Ok(ids().map(Newcomer::Id).to_vec()),
                    "{form}"
                );
            }
        }
    }

    fn utf16(text: String) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn a_legacy_code_page_or_utf16_appended_to_utf8_loses_no_id() {
        let [a, b, _] = ids();
        let latin = [b"Zo\xeb\xa0", format!("{a}\n{b}").as_bytes()].concat();
        let appended = [format!("{a}\n").into_bytes(), utf16(format!("{b}\r\n"))].concat();
        for bytes in [latin, appended] {
            assert_eq!(parse(&bytes).unwrap().ids, [a.into(), b.into()]);
        }
    }

    #[test]
    fn an_id_in_a_comment_is_never_added_from_utf16() {
        let [a, b, _] = ids();
        // One byte of 上 is that of a line feed, and one of the wide space is that of a zero.
        for comment in ["# 上", "# a上", "\u{3000}#", "\u{a0}#"] {
            let list = format!("{comment} {b}\r\n{a}\r\n");
            assert_eq!(parse(&utf16(format!("\u{feff}{list}"))).unwrap().ids, [a.into()]);
            assert_eq!(parse(&utf16(list)).unwrap_err(), HAS_NUL);
        }
    }

    #[test]
    fn a_sound_row_is_not_blamed_for_the_encoding() {
        let [a, b, _] = ids();
        for row in ["Ульяна,", "李上,", "Bob\u{3000}"] {
            let list = format!("Ann,{a}\r\n{row}{b}\r\n");
            assert_eq!(parse(&utf16(format!("\u{feff}{list}"))).unwrap().ids, [a.into(), b.into()]);
            assert_eq!(parse(&utf16(list)).unwrap_err(), HAS_NUL);
        }
    }

    #[test]
    fn utf8_appended_to_utf16_is_refused_by_its_cause() {
        let [a, b, _] = ids();
        let start = utf16(format!("\u{feff}{a}\r\n"));
        // After a single appended byte, even further UTF-16 is read wrongly.
        let misaligned = [b"\n".to_vec(), utf16(format!("{b}\r\n"))].concat();
        for rest in [format!("{b}\n").into_bytes(), misaligned] {
            let fault = parse(&[&start[..], &rest].concat()).unwrap_err();
            assert!(fault.contains("starts as UTF-16, but some ids are in another"), "{fault}");
        }
    }

    #[test]
    fn any_typo_is_refused_by_its_line() {
        let [a, b, _] = ids().map(|id| id.to_string());
        for at in 0..b.len() {
            for typo in ["", "b", "é", " ", "-"] {
                let damaged = format!("{}{typo}{}", &b[..at], &b[at + 1..]);
                let fault = parse(format!("id\r\n{a}\r\n\r\n{damaged}").as_bytes()).unwrap_err();
                assert!(fault.starts_with("line 4: "), "{damaged}: {fault}");
            }
        }
    }

    #[test]
    fn nothing_is_skipped_in_silence() {
        let [a, b, _] = ids();
        let fault = |text: String| parse(text.as_bytes()).unwrap_err();
        assert!(fault(format!("Ann,{a}\nCy,\nBob,{b}")).starts_with("line 2: "));
        assert!(fault(GroupId::from_bytes([1; 32]).to_string()).contains("the id of a group"));
        assert!(fault("Name,Id\n".to_owned()).contains("no id"));
        let list = parse(format!("Id\n{a}\n#{b}\nbob").as_bytes()).unwrap();
        assert_eq!((list.ids, list.skipped), (vec![a.into()], vec![1, 3, 4]));
    }
}
