//! Prints and reads the tokens of `invite` and `device invite`.

use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde_json::Value;

use crate::args::TokenText;
use crate::console::{Console, Limit};
use crate::failure::{Failure, Outcome};
use crate::text;

pub(super) const MISTYPED: &str = "the token is mistyped or cut short: copy all of it again";
pub(super) const NO_ADDRESS: &str = "this node has no address to put in a token: keep `kinlog watch \
                                     --listen HOST:PORT` running on this folder, and invite again";

/// The text of a token, from the arguments or from standard input.
pub(super) async fn read(given: TokenText, console: &mut Console) -> Outcome<String> {
    if !given.reads_input() {
        return Ok(given.token.concat());
    }
    Ok(text::from_bytes(&console.take_input().into_bytes(Limit::TOKEN).await?))
}

/// Prints a token, with the other fields of its JSON in `object`. With `qr`, a QR code comes first.
pub(super) async fn print(
    token: &str,
    mut object: Value,
    qr: bool,
    console: &mut Console,
) -> Outcome {
    object["token"] = token.into();
    if qr && console.is_json() {
        object["qr"] = qr_code(token)?.lines().collect();
    } else if qr {
        for line in qr_code(token)?.lines() {
            console.black_on_white(line).await?;
        }
    }
    console.report(object, token).await
}

/// Two rows of the code make a line of text. Upper case has a denser encoding, and a screen needs little
/// error correction, so that most tokens fit in 80 columns.
fn qr_code(token: &str) -> Outcome<String> {
    let code = QrCode::with_error_correction_level(token.to_ascii_uppercase(), EcLevel::L);
    let code = code.map_err(|error| {
        Failure::new(format!("cannot draw the token ({error}): invite again without --qr"))
    })?;
    Ok(code.render::<Dense1x2>().build())
}
