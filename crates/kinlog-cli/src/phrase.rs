//! Reads a recovery phrase, as people save or type one.
//!
//! The process that the user started reads and checks it, before any folder is opened. The command,
//! which may run in a server, is then given the twelve words alone as its input. Every buffer here is
//! allocated once and zeroized, and no message quotes the file or even its name, which may be the phrase
//! in the wrong place.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use kinlog::{Phrase, PhraseError};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use zeroize::Zeroizing;

use crate::console::{Console, Input, Source};
use crate::failure::{Failure, Outcome};
use crate::platform::{self, END_OF_INPUT, HiddenInput, StopSignals};
use crate::task;

const NAME: &str = "the phrase file";
const WORDS: usize = 12;
/// The most bytes in a file.
const FILE_BYTES: usize = 64 << 10;
/// Room for the words of any phrase, with what is printed around them.
pub(crate) const TEXT_BYTES: usize = 512;

type Secret = Zeroizing<Vec<u8>>;

/// Reads the phrase in a file, where `-` is standard input, and makes it the console's input.
///
/// A terminal shows nothing of what is typed. Its echo must come back even after Ctrl-C, so in that case
/// the signals are caught from here on, and are returned for the caller to act on.
pub(crate) async fn open(path: &Path, console: &mut Console) -> Outcome<Option<StopSignals>> {
    let file = if path == "-" { platform::unbuffered_stdin() } else { File::open(path) };
    let file = file.map_err(unreadable)?;
    let mut signals = file.is_terminal().then(StopSignals::listen).transpose()?;
    let bytes = match &mut signals {
        Some(signals) => ask(file, signals, console).await?,
        None => task::blocking(move || read(file, |_| false)).await.map_err(unreadable)??,
    };
    let phrase = parse(&bytes).map_err(|error| match error {
        PhraseError::UnknownWord(_) if count_words(&bytes) > WORDS => Failure::new(format!(
            "{error}. If it is part of a title or a note, start that line with `# `"
        )),
        _ => Failure::new(error.to_string()),
    })?;
    let source = Source::Stream(Box::new(io::Cursor::new(on_one_line(&phrase))));
    console.set_input(Input { name: NAME.to_owned(), source });
    Ok(signals)
}

/// The phrase that [`open`] gave the console, in this process or in a client.
pub(crate) async fn take(console: &mut Console) -> Outcome<Phrase> {
    let mut stream = console.take_input().into_stream();
    let mut bytes = Secret::new(vec![0; TEXT_BYTES]);
    let mut length = 0;
    while let more @ 1.. = stream.read(&mut bytes[length..]).await.map_err(unreadable)? {
        length += more;
    }
    parse(&bytes[..length]).map_err(|error| Failure::new(error.to_string()))
}

/// The words, with a space between each two.
pub(crate) fn on_one_line(phrase: &Phrase) -> Zeroizing<String> {
    let mut line = Zeroizing::new(String::with_capacity(TEXT_BYTES));
    line.extend(phrase.expose_words().flat_map(|word| [word, " "]));
    line.pop();
    line
}

/// Whether a command line that takes a phrase file seems to have the words themselves on it.
pub(crate) fn is_among(arguments: &[String]) -> bool {
    let words = arguments.iter().flat_map(|argument| argument.split([' ', ',', '\n']));
    let is_word = |word: &&str| word.len() > 2 && word.bytes().all(|c| c.is_ascii_alphabetic());
    arguments.iter().any(|argument| argument == "recover" || argument.starts_with("--phrase"))
        && words.filter(is_word).count() >= WORDS
}

async fn ask(terminal: File, signals: &mut StopSignals, console: &mut Console) -> Outcome<Secret> {
    let _hidden = HiddenInput::on(&terminal).map_err(|error| {
        Failure::new(format!("cannot hide what is typed: {error}; give the phrase in a file"))
    })?;
    let prompt = format!(
        "Type the twelve words, on one line or several. They are not shown. {END_OF_INPUT} ends early."
    );
    console.note(prompt).await;
    let has_all_words = |typed: &[u8]| count_words(typed) >= WORDS;
    tokio::select! {
        typed = task::blocking(move || read(terminal, has_all_words)) => typed.map_err(unreadable)?,
        () = signals.received() => Err(Failure::new("interrupted, and nothing was done")),
    }
}

/// Reads until the file ends, or what has come `is_enough`.
fn read(mut file: File, is_enough: impl Fn(&[u8]) -> bool) -> Outcome<Secret> {
    let mut bytes = Secret::new(vec![0; FILE_BYTES + 1]);
    let mut length = 0;
    while length <= FILE_BYTES {
        match file.read(&mut bytes[length..]) {
            Ok(more) if more == 0 || is_enough(&bytes[..length + more]) => {
                bytes.truncate(length + more);
                return Ok(bytes);
            }
            Ok(more) => length += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(unreadable(error)),
        }
    }
    Err(Failure::new(format!("{NAME} is past the limit of 64 KiB: give only the twelve words")))
}

/// Counts the runs of ASCII letters, in UTF-8 or UTF-16.
fn count_words(bytes: &[u8]) -> usize {
    let runs = bytes.split(|&byte| byte != 0 && !byte.is_ascii_alphabetic());
    runs.filter(|run| run.iter().any(u8::is_ascii_alphabetic)).count()
}

fn unreadable(error: io::Error) -> Failure {
    let advice = "give the path of a file that holds the words, or `-` to type them";
    Failure::new(format!("cannot read {NAME}: {error}; {advice}"))
}

/// The library deals with case, numbers and punctuation. This adds encodings, and what people save
/// around the words.
fn parse(bytes: &[u8]) -> Result<Phrase, PhraseError> {
    /// What `account create --json` prints.
    #[derive(Deserialize)]
    struct Printed<'a> {
        phrase: &'a str,
    }

    let mut decoder = UTF_8.new_decoder();
    let room = decoder.max_utf8_buffer_length(bytes.len()).expect("a file is far below 2 GiB");
    let mut text = Zeroizing::new(String::with_capacity(room));
    let _ = decoder.decode_to_string(bytes, &mut text, true);
    // The words are ASCII, so this is enough for UTF-16 that has no byte order mark.
    text.retain(|c| c != '\0');
    if text.trim_start().starts_with('{')
        && let Ok(Printed { phrase }) = serde_json::from_str(&text)
    {
        return phrase.parse();
    }
    text.parse().or_else(|_| without_labels(&text).parse())
}

/// Leaves out `#` comments, labels that end in a colon, and any text above or below a numbered list.
fn without_labels(text: &str) -> Zeroizing<String> {
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with("# "));
    fn tokens(line: &str) -> impl Iterator<Item = &str> {
        line.split(|c: char| !c.is_alphanumeric()).filter(|token| !token.is_empty())
    }
    let first = lines.clone().position(|line| matches!(tokens(line).next(), Some("1" | "01")));
    let list = lines.skip(first.unwrap_or(0));
    let is_last = |line: &str| tokens(line).skip_while(|&token| token != "12").nth(1).is_some();
    let last = first.and_then(|_| list.clone().position(is_last));
    let mut kept = Zeroizing::new(String::with_capacity(text.len() + 1));
    for line in list.take(last.map_or(usize::MAX, |last| last + 1)) {
        let label = line.split_once(':').filter(|(label, _)| label.contains(char::is_alphabetic));
        kept.extend([label.map_or(line, |(_, rest)| rest), "\n"]);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One of BIP-39's own test vectors.
    const TEXT: &str =
        "legal winner thank year wave sausage worth useful legal winner thank yellow";

    fn numbered(form: impl Fn(usize, &str) -> String) -> String {
        (1..).zip(TEXT.split(' ')).map(|(number, word)| form(number, word)).collect()
    }

    #[test]
    fn a_phrase_is_read_as_people_save_it() {
        let forms = [
            TEXT.to_uppercase(),
            format!("# kinlog, 3 May\r\nRecovery phrase: {TEXT}\r\n"),
            format!(r#"{{"account":"kinid1qqq","phrase":"{TEXT}"}}"#),
            format!("My paper copy\n\n{}", numbered(|n, word| format!("{n}. {word}\r\n"))),
            format!("No;Word\r{}", numbered(|n, word| format!("{n};\"{word}\"\r"))),
            format!(
                "{}Made the account. Write these 12 words down.",
                numbered(|n, word| format!("{n:>2}. {word}\n"))
            ),
            numbered(|n, word| format!("Word {n}: {word}\n")),
            numbered(|n, word| format!("{n}: {word} ")),
        ];
        for form in forms {
            let mut files = Vec::new();
            for text in [format!("\u{feff}{form}"), form.clone()] {
                let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
                files.extend([wide(u16::to_le_bytes), wide(u16::to_be_bytes), text.into_bytes()]);
            }
            for file in files {
                assert_eq!(*on_one_line(&parse(&file).expect(&form)), TEXT);
            }
        }
    }

    #[test]
    fn a_label_does_not_shift_the_position_of_a_wrong_word() {
        let file = format!("My phrase:\n{}", TEXT.replace("sausage", "sosage"));
        assert_eq!(parse(file.as_bytes()).unwrap_err(), PhraseError::UnknownWord(6));
    }
}
