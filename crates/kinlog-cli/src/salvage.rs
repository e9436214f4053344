//! The first half of `verify --salvage`. It comes before the node, as a damaged folder may not open.

use kinlog::{Error, Salvaged};

use crate::console::Console;
use crate::failure::Outcome;
use crate::front::Patience;
use crate::home::Home;
use crate::socket::client::Client;
use crate::text::count;

/// Rewrites the log if it is damaged, and says so. Gives nothing if another process serves the folder.
pub(crate) async fn run(home: &Home, console: &mut Console) -> Outcome<Option<Salvaged>> {
    let mut patience = Patience::new();
    let salvaged = loop {
        match home.quiet_node().salvage().await {
            Err(Error::Locked { .. }) if Client::connect(&home.folder).await?.is_some() => {
                return Ok(None);
            }
            Err(Error::Locked { .. }) if patience.wait().await => {}
            salvaged => break salvaged?,
        }
    };
    for line in account(&salvaged) {
        console.note(line).await;
    }
    Ok(Some(salvaged))
}

fn account(salvaged: &Salvaged) -> Vec<String> {
    let Some(damaged_file) = &salvaged.set_aside else {
        return vec!["Nothing is damaged, so the log is left as it is.".to_owned()];
    };
    let mut lines = vec![format!(
        "The log was damaged, and has been rewritten: {} kept, and {} left out.",
        count(salvaged.kept, "entry"),
        count(salvaged.damaged_bytes, "byte"),
    )];
    if salvaged.waiting > 0 {
        lines.push(format!(
            "Also kept, but out of sight until peers refill what came before: {}.",
            count(salvaged.waiting, "entry"),
        ));
    }
    lines.extend([
        format!("The damaged file is now {}. Delete it once all is back.", damaged_file.display()),
        "Any open invitations are revoked. A contact, an address or an ack may be lost.".to_owned(),
        "Next, run `kinlog sync` or `kinlog watch`, or import a member's bundle. \
         Write nothing before that: this node may have forgotten an exclusion."
            .to_owned(),
        "If a group is still missing then, `kinlog invites` lists it: accept it again.".to_owned(),
    ]);
    lines
}
