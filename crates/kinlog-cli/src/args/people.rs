//! The arguments of the commands that have to do with an account and its devices.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use kinlog::Address;

use super::help::{NO_SYNC, QR, WAIT_CONFIRMED, example};
use super::net::{Pool, TokenText, address};
use super::values;

#[derive(Debug, Args)]
pub(crate) struct Account {
    #[command(subcommand)]
    pub(crate) action: Option<AccountAction>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum AccountAction {
    /// Make an account with this device in it, and print its recovery phrase this once
    #[command(after_help = example("account create"))]
    Create,
    /// Set or show the replicas of the list of devices, for devices that are never online together
    #[command(after_help = example("account replicas --set kinid1...@a.example:7400 --copies 1"))]
    Replicas(Pool),
}

#[derive(Debug, Subcommand)]
pub(crate) enum Device {
    /// Print a token that links one device, within ten minutes. It needs `watch --listen` running
    #[command(after_help = example("device invite --qr"))]
    Invite {
        #[arg(long, help = QR)]
        qr: bool,
    },
    /// Link this device to an account. It gets the account's groups, and the account's devices are
    /// added to this folder's groups, so take a token only from a device of your own
    #[command(after_help = example("device join kinlink1..."))]
    Join(TokenText),
    /// List the account's devices
    #[command(after_help = example("device list"))]
    List,
    /// Remove devices from the account and from every group, for good
    #[command(after_help = example("device remove kinid1... --phrase-file -"))]
    Remove(RemoveDevices),
}

#[derive(Debug, Args)]
pub(crate) struct RemoveDevices {
    /// An id from `device list`, a card, or a contact's name
    #[arg(required = true, value_name = "ID")]
    pub(crate) devices: Vec<String>,
    /// Sign with the recovery phrase in F, so that a thief cannot undo the removal; `-` is standard
    /// input
    #[arg(long, value_name = "F")]
    pub(crate) phrase_file: Option<PathBuf>,
    #[arg(long, help = NO_SYNC)]
    pub(crate) no_sync: bool,
    #[arg(long, value_name = "D", value_parser = values::duration, help = WAIT_CONFIRMED)]
    pub(crate) wait_confirmed: Option<Duration>,
}

#[derive(Debug, Args)]
pub(crate) struct Recover {
    /// The file with the recovery phrase; `-` is standard input, which a terminal does not show
    #[arg(long, value_name = "F")]
    pub(crate) phrase_file: PathBuf,
    /// The ID@HOST:PORT of a member or a replica of the account's groups. Without any, only the
    /// groups that this folder holds are recovered
    #[arg(long, value_name = "ADDRESS", num_args = 1.., value_parser = address)]
    pub(crate) peer: Vec<Address>,
}
