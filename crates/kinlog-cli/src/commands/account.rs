//! `account`, `account create` and `account replicas`.

use std::fmt::Write;

use kinlog::{Account, AccountError, Error, Node, Phrase, Refusal};
use serde_json::json;
use zeroize::Zeroizing;

use super::replicas;
use crate::args::{self, AccountAction};
use crate::console::Console;
use crate::failure::{self, Failure, Outcome};
use crate::phrase;

pub(super) async fn account(node: &Node, args: args::Account, console: &mut Console) -> Outcome {
    match args.action {
        None => show(&own_account(node).await?, console).await,
        Some(AccountAction::Create) => create(node, console).await,
        Some(AccountAction::Replicas(pool)) => {
            replicas::of_account(node, &own_account(node).await?, pool, console).await
        }
    }
}

/// This node's account, which it must have.
pub(super) async fn own_account(node: &Node) -> Outcome<Account> {
    Ok(node.account().await?.ok_or(Error::Account(AccountError::NoAccount))?)
}

async fn show(account: &Account, console: &mut Console) -> Outcome {
    let id = account.id();
    let card = match account.card().await {
        Err(Error::Refused(Refusal::RemovedDevice(_))) => None,
        card => Some(card?.to_string()),
    };
    console.report(json!({ "account": id, "card": card }), format!("Account: {id}")).await?;
    match card {
        None => {
            let advice = "link a new folder with `kinlog device join`";
            console.warn(format!("this device has been removed from the account: {advice}")).await;
        }
        Some(card) if !console.is_json() => {
            console.line(&format!("Card: {card}")).await?;
            console.note("An admin adds you with the card, which is not secret.").await;
        }
        Some(_) => {}
    }
    Ok(())
}

/// The phrase has reached the caller before the account is written. So a crash or a closed pipe cannot leave
/// an account whose phrase nobody saw.
async fn create(node: &Node, console: &mut Console) -> Outcome {
    if let Some(account) = node.account().await? {
        // A device that has been removed is told so.
        account.card().await?;
        return Err(Error::Account(AccountError::HasAnother(account.id())).into());
    }
    let phrase = Phrase::generate();
    match console.secret(&printed(&phrase, console.is_json())).await {
        Err(Failure::ClosedPipe) => {
            let advice = "run this again, with its output where you can read it";
            return Err(Failure::new(format!(
                "nobody took the phrase, so no account was made: {advice}"
            )));
        }
        shown => shown?,
    }
    let account = node.create_account(&phrase).await.map_err(|error| Failure::Failed {
        what: failure::describe(&error),
        details: vec![format!(
            "Keep the phrase only if `kinlog account` shows the account {}.",
            phrase.account()
        )],
    })?;
    if !console.is_json() {
        console.note(format!("Made the account {}.", account.id())).await;
        let advice = "Write these words on paper, and keep them on no device. They are not shown again. \
                      They bring your groups back if you lose every device, and whoever has them can act \
                      as you.";
        console.note(advice).await;
    }
    Ok(())
}

/// What `account create` prints. It is put together by hand, so that no copy of the words is left behind.
fn printed(phrase: &Phrase, as_json: bool) -> Zeroizing<String> {
    let mut text = Zeroizing::new(String::with_capacity(phrase::TEXT_BYTES));
    if as_json {
        let (account, words) = (phrase.account(), phrase::on_one_line(phrase));
        let _ = writeln!(text, r#"{{"account":"{account}","phrase":"{}"}}"#, *words);
    } else {
        for (number, word) in (1..).zip(phrase.expose_words()) {
            let _ = writeln!(text, "{number:>2}. {word}");
        }
    }
    text
}
