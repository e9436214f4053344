//! `backup`. It opens no node and takes no lock, so it needs nothing of a running `watch`.

use serde_json::json;

use crate::args::Backup;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::text::count;

pub(crate) async fn run(home: &Home, args: Backup, console: &mut Console) -> Outcome {
    let (from, to) = (home.folder.display(), args.to.display());
    if matches!(home.folder.join("log").try_exists(), Ok(false)) {
        return Err(Failure::new(format!("{from} holds no node to back up: check --dir")));
    }
    let copied = home.node().backup(&args.to).await?;
    let object =
        json!({ "dir": to.to_string(), "bytes": copied.bytes, "identity": copied.identity });
    let secret = if copied.identity { " and the secret key" } else { "" };
    let line = format!("Copied the log ({}){secret} to {to}.", count(copied.bytes, "byte"));
    let printed = console.report(object, line).await;
    if !copied.identity {
        console.warn(SECRET_IS_ELSEWHERE).await;
    }
    printed
}

const SECRET_IS_ELSEWHERE: &str = "the secret key is kept outside the folder, so it is not in the \
    backup, which is of no use without it: keep a copy of the key too";
