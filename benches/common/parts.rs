//! Which parts of a benchmark the command line asks for.

use crate::common::Result;

/// Returns a test for whether a part is to run. If the arguments name none, all do.
pub(crate) fn chosen<'a>(
    args: &'a [String],
    mut parts: Vec<&str>,
) -> Result<impl Fn(&str) -> bool + use<'a>> {
    let named = Vec::from_iter(args.iter().map(String::as_str).filter(|arg| !arg.starts_with('-')));
    parts.dedup();
    if let Some(unknown) = named.iter().find(|name| !parts.contains(name)) {
        return Err(format!("no part is `{unknown}`: choose from {}", parts.join(", ")).into());
    }
    Ok(move |part: &str| named.is_empty() || named.contains(&part))
}
