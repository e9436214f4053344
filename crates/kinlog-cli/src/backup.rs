//! `backup`. It opens no node and takes no lock, so it also works while `watch` is running.

use serde_json::json;

use crate::args::Backup;
use crate::console::Console;
use crate::failure::Outcome;
use crate::folder::NodeFolder;
use crate::text::count;

pub(crate) async fn run(folder: &NodeFolder, args: Backup, console: &mut Console) -> Outcome {
    folder.require_node()?;
    let copied = folder.builder().backup(&args.to).await?;
    let to = args.to.display();
    let object = json!({ "dir": to.to_string(), "bytes": copied.bytes, "identity": copied.identity, "keys": copied.keys });
    let secret = match (copied.identity, copied.keys) {
        (true, true) => ", the secret key and the file `keys`",
        (true, false) => " and the secret key",
        (false, true) => " and the file `keys`",
        (false, false) => "",
    };
    let line = format!("Copied the log ({}){secret} to {to}.", count(copied.bytes, "byte"));
    let printed = console.report(object, line).await;
    if !copied.identity {
        console.warn(SECRET_IS_ELSEWHERE).await;
    }
    printed
}

const SECRET_IS_ELSEWHERE: &str = "the secret key is kept outside the folder, so it is not in the \
    backup, which is of no use without it: keep a copy of the key too";
