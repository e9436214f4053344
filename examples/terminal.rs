//! The terminal, as the notebook and the shared document use it.

use std::fmt::Display;
use std::io::BufRead;
use std::process::ExitCode;

use tokio::sync::mpsc;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The lines that the user types. They are read on a thread that does not hold up the exit.
pub(crate) fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        for line in std::io::stdin().lock().split(b'\n').map_while(std::io::Result::ok) {
            let line = String::from_utf8_lossy(&line).trim().to_owned();
            if !line.is_empty() && sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    lines
}

/// Escapes whatever a terminal would act on: control codes, line breaks and changes of direction.
pub(crate) fn escape_controls(text: impl Display) -> String {
    let mut out = String::new();
    for c in text.to_string().chars() {
        let layout = matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{206f}'
        );
        if c.is_control() || layout { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// Tells the user of a failure.
pub(crate) fn report(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {}", escape_controls(error));
    ExitCode::FAILURE
}
