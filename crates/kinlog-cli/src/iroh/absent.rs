//! What a build without iroh says to whoever asks for it.

use kinlog::{Address, Builder};

use crate::failure::{Failure, Outcome};

const HOW_TO_GET_IT: &str =
    "which this kinlog was built without: install it again with `--features iroh`";

pub(crate) fn for_watch(_builder: Builder, _relay: Option<&str>) -> Outcome<Builder> {
    Err(Failure::Usage(format!("--iroh needs iroh, {HOW_TO_GET_IT}")))
}

pub(crate) fn for_command(builder: Builder) -> Outcome<Builder> {
    Ok(builder)
}

pub(crate) fn check_built_for(address: &Address) -> Result<(), String> {
    match address.is_host_and_port() {
        true => Ok(()),
        false => Err(format!(
            "an address is ID@HOST:PORT. An id alone, or with a relay, needs iroh, {HOW_TO_GET_IT}"
        )),
    }
}

pub(crate) fn check_dialable(address: &Address) -> Outcome {
    check_built_for(address).map_err(Failure::Usage)
}
