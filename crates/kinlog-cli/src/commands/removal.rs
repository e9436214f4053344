//! `device remove` and `recover`: each changes the account's devices in every group, and prints a line
//! for each. A group in which that fails stops none of the others.

use kinlog::{Account, DeviceRemoval, Node, Recovered, RemoveOptions};
use serde_json::json;

use super::account::own_account;
use super::delivery::late_exclusions;
use super::exclude::{SYNC_LIMIT, is_written, report_losses, with_repair_advice};
use super::wording::who_excludes;
use crate::args::{Recover, RemoveDevices};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::Names;
use crate::text::{self, count, quoted};
use crate::{iroh, phrase};

/// Prints what happened in each group, and collects the failures.
struct Report<'a> {
    names: &'a Names,
    console: &'a mut Console,
    has_phrase: bool,
    faults: Vec<String>,
    /// The exit code must cover every group, so a failure to print does not end the command.
    printed: Outcome,
}

pub(super) async fn remove(node: &Node, args: RemoveDevices, console: &mut Console) -> Outcome {
    let account = own_account(node).await?;
    let names = Names::of(node).await?;
    let who = names.resolve_all(&args.devices)?;
    if who.contains(&account.id()) {
        return Err(Failure::new(
            "that is the account's id: give a device's, from `kinlog device list`",
        ));
    }
    let has_phrase = args.phrase_file.is_some();
    if who.contains(&node.id()) && account.devices().await?.iter().all(|it| who.contains(&it.id)) {
        let advice = "link another first, with `kinlog device invite`";
        return Err(Failure::new(format!("that would leave the account with no device: {advice}")));
    }
    let mut options = RemoveOptions::new();
    if has_phrase {
        options = options.phrase(phrase::take(console).await?);
    }
    if !args.no_sync {
        options = options.sync_first(SYNC_LIMIT);
    }
    let removals = account.remove_devices(who.iter().copied(), options).await?;

    let mut report =
        Report { names: &names, console, has_phrase, faults: Vec::new(), printed: Ok(()) };
    let (mut done, mut locked_out) = (Vec::new(), Vec::new());
    for removal in removals {
        let name = quoted(removal.group.name());
        let line = match removal.outcome.as_deref() {
            Ok([]) if removal.binding => format!("Already out of {name}, and that is binding."),
            Ok([]) if removal.remaining.is_empty() => format!("Already out of {name}."),
            Ok([]) => format!("Could not remove {} from {name}.", names.list(&removal.remaining)),
            Ok(devices) => format!("Removed {} from {name}.", names.list(devices)),
            Err(_) => format!("The removal from {name} is unfinished."),
        };
        report.group(&removal, line).await;
        if !who.contains(&node.id()) && removal.group.status().await.is_ok_and(|it| !it.is_member())
        {
            locked_out.push(name);
        }
        done.extend(removal.outcome.is_ok().then_some(removal.group));
    }
    if !locked_out.is_empty() {
        let groups = text::list(locked_out.into_iter(), "and");
        let advice = "unless another of your devices is in, run `kinlog recover` in a new folder";
        report
            .console
            .warn(format!(
                "this device is out of {groups} too, perhaps by a thief's doing: {advice}"
            ))
            .await;
    }
    list_remaining(&account, &names, report.console).await?;
    if !has_phrase {
        let place = if who.contains(&node.id()) { " on a device that stays" } else { "" };
        let advice = format!("after a loss or a theft, run this again{place} with --phrase-file");
        let risk = "a removed device that was linked before this one can still overturn it";
        report.console.warn(format!("the removal is not binding, since {risk}: {advice}")).await;
    }
    report.printed = report.printed.and(report.console.flush().await);
    match args.wait_confirmed {
        Some(limit) => report.faults.extend(late_exclusions(node, done, limit).await?),
        None if report.console.is_json() => {}
        None => report.console.note("The others hear of it by `watch`, `sync` or `export`.").await,
    }
    report.finish("the removal", "run this again")
}

/// A thief may have linked further devices, and joined further groups. Only their owner can tell.
async fn list_remaining(account: &Account, names: &Names, console: &mut Console) -> Outcome {
    let remaining = account.devices().await?;
    let end = if remaining.is_empty() { '.' } else { ':' };
    console.note(format!("The account has {} left{end}", count(remaining.len(), "device"))).await;
    for device in remaining {
        let name = if device.is_this { Some("this device") } else { names.name(device.id) };
        console.note(format!("  {}  {}", device.id, name.unwrap_or_default()).trim_end()).await;
    }
    let such_as =
        "such as one in format 1 that only the removed device was in, ask an admin to exclude it";
    console.note(format!("For any group that is not listed, {such_as}.")).await;
    Ok(())
}

pub(super) async fn recover(node: &Node, args: Recover, console: &mut Console) -> Outcome {
    args.peer.iter().try_for_each(iroh::check_dialable)?;
    let phrase = phrase::take(console).await?;
    let Recovered { groups, failures, .. } = node.recover(&phrase, args.peer).await?;
    drop(phrase);
    let names = Names::of(node).await?;
    let mut report =
        Report { names: &names, console, has_phrase: true, faults: Vec::new(), printed: Ok(()) };
    let mut recovered = Vec::new();
    for removal in groups {
        let name = quoted(removal.group.name());
        let line = match removal.outcome.as_deref() {
            Ok([]) => format!("Recovered {name}."),
            Ok(devices) => format!("Recovered {name}, and removed {}.", names.list(devices)),
            Err(_) => format!("The recovery of {name} is unfinished."),
        };
        report.group(&removal, line).await;
        if removal.outcome.is_err() {
            continue;
        }
        if removal.group.status().await?.members > 1 {
            recovered.push(name);
        } else {
            let loss = "so what this device cannot read there now is lost";
            report.console.warn(format!("no other member is left in {name}, {loss}")).await;
        }
    }
    if !recovered.is_empty() && !report.console.is_json() {
        let groups = text::list(recovered.into_iter(), "and");
        let when = "once a member has heard of this and has handed over the keys: keep `kinlog watch` running";
        report.console.note(format!("You can read the history of {groups} {when}.")).await;
    }
    report.faults.extend(failures.iter().map(|failure| format!("a peer was missed: {failure}")));
    report.finish("the recovery", "run this again, before you link other devices")
}

impl Report<'_> {
    async fn group(&mut self, removal: &DeviceRemoval, line: String) {
        let DeviceRemoval { group, remaining, admins, binding, withdrawn, unreached, .. } = removal;
        let name = quoted(group.name());
        let mut object = json!({
            "group": group.id(),
            "name": group.name(),
            "ok": removal.outcome.is_ok(),
            "remaining": remaining,
            "admins": admins,
        });
        let devices = match &removal.outcome {
            Ok(devices) => devices,
            Err(error) => {
                let written = is_written(error);
                let why =
                    if written { with_repair_advice(error) } else { self.names.explain(error) };
                self.faults.push(format!("{name}: {why}"));
                (object["error"], object["written"]) = (why.into(), written.into());
                return self.print(object, line).await;
            }
        };
        (object["removed"], object["binding"]) = (json!(devices), json!(binding));
        let object =
            report_losses(object, group, *withdrawn, unreached, self.names, self.console).await;
        self.print(object, line).await;
        if !remaining.is_empty() {
            let who = self.names.list(remaining);
            let why = "which is in format 1, or has each as a person of its own";
            let advice = who_excludes(admins, self.names);
            self.console.warn(format!("{who} can still read {name}, {why}: {advice}")).await;
        } else if self.has_phrase && !binding {
            let why = "which you joined without your account, so a thief may yet overturn it";
            self.console.warn(format!("the removal is not binding in {name}, {why}")).await;
        }
    }

    async fn print(&mut self, object: serde_json::Value, line: String) {
        if self.printed.is_ok() {
            self.printed = self.console.report(object, line).await;
        }
    }

    fn finish(self, what: &str, advice: &str) -> Outcome {
        if self.faults.is_empty() {
            return self.printed;
        }
        let what = format!("{what} is unfinished: see why below, then {advice}");
        Err(Failure::Failed { what, details: self.faults })
    }
}
