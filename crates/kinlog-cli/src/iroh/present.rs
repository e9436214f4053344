//! Puts this process's node on iroh.

use std::env;
use std::fs::File;
use std::io::Read;
use std::sync::OnceLock;

use kinlog::{Address, Builder};
use kinlog_iroh::{Iroh, Options};

use crate::failure::{Failure, Outcome};

/// Several times the size of a system's whole list of authorities.
const CA_FILE_BYTES: u64 = 1 << 20;

/// Whether this process's node has a relay. It is unset if the node is not on iroh.
static HAS_RELAY: OnceLock<bool> = OnceLock::new();

/// For `watch --iroh`, which accepts peers too.
pub(crate) fn for_watch(builder: Builder, relay: Option<&str>) -> Outcome<Builder> {
    let options = options(relay)?;
    if HAS_RELAY.get() == Some(&false) {
        tracing::warn!("nobody outside this network's NAT can dial this node: give it a --relay");
    }
    Ok(Iroh::new(options).attach(builder))
}

/// For any other command, which starts iroh only if it has such an address to dial.
pub(crate) fn for_command(builder: Builder) -> Outcome<Builder> {
    Ok(Iroh::new(options(None)?.dial_only(true)).attach(builder))
}

/// Whether this build can use such an address at all.
pub(crate) fn check_built_for(_address: &Address) -> Result<(), String> {
    Ok(())
}

/// Whether this process's node can dial an address that the user has typed.
pub(crate) fn check_dialable(address: &Address) -> Outcome {
    let advice = match HAS_RELAY.get() {
        _ if address.is_host_and_port() => return Ok(()),
        None => {
            "an id alone, or with a relay, needs iroh: run `kinlog watch` with --iroh, or give \
             ID@HOST:PORT"
        }
        Some(false) if address.host().is_empty() => {
            "an id alone needs a relay: give ID@https://RELAY or ID@HOST:PORT, or name the relay in \
             KINLOG_RELAY or `watch --relay`"
        }
        Some(_) => return Ok(()),
    };
    Err(Failure::Usage(advice.to_owned()))
}

fn options(relay_flag: Option<&str>) -> Outcome<Options> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let relay = match relay_flag {
        Some(url) => Some(("--relay", url.to_owned())),
        None => variable("KINLOG_RELAY").map(|url| ("KINLOG_RELAY", url.to_string_lossy().into())),
    };
    let mut options = Options::new();
    if let Some((name, url)) = &relay {
        options = options.relay(url).map_err(|why| Failure::Usage(format!("{name}: {why}")))?;
    }
    if let Some(path) = variable("KINLOG_RELAY_CA") {
        let failed = |why: &dyn ToString| {
            let (path, why) = (path.display(), why.to_string());
            Failure::new(format!("cannot use {path} ({why}): check KINLOG_RELAY_CA"))
        };
        let mut pem = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(CA_FILE_BYTES).read_to_end(&mut pem));
        read.map_err(|why| failed(&why))?;
        options = options.relay_ca(&pem).map_err(|why| failed(&why))?;
    }
    HAS_RELAY.get_or_init(|| relay.is_some());
    Ok(options)
}
