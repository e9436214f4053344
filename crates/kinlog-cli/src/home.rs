//! Where a node is: its folder, and its secret key if that is kept apart.

use std::env;
use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use kinlog::{Builder, Identity, IdentityId, Node};

use crate::failure::{Failure, Outcome};
use crate::progress;
use crate::text::SECRET_PREFIX;

pub(crate) struct Home {
    pub(crate) folder: PathBuf,
    identity_file: Option<PathBuf>,
    /// What that file held at the start. It may be a pipe, which can be read only once.
    identity: Option<Identity>,
}

impl Home {
    /// Takes what is given, or else the environment's choice, or else the platform's.
    pub(crate) fn find(folder: Option<PathBuf>, identity_file: Option<PathBuf>) -> Outcome<Self> {
        let folder = folder
            .or_else(|| variable("KINLOG_DIR"))
            .or_else(|| Some(choose_native_strategy().ok()?.data_dir().join("kinlog")))
            .ok_or_else(|| {
                Failure::new("this user has no data folder: pass --dir, or set KINLOG_DIR")
            })?;
        let identity_file = identity_file.or_else(|| variable("KINLOG_IDENTITY_FILE"));
        identity_file.as_deref().map_or(Ok(()), check_is_a_path)?;
        let existing = identity_file.as_ref().filter(|path| path.exists());
        let identity = existing.map(Identity::from_file).transpose()?;
        Ok(Self { folder, identity_file, identity })
    }

    /// Fails unless the folder has a log.
    pub(crate) fn require_node(&self) -> Outcome {
        let lacks = |name| matches!(self.folder.join(name).try_exists(), Ok(false));
        let fault = match (lacks("log"), lacks("identity")) {
            (false, _) => return Ok(()),
            (true, true) => "holds no node: check --dir",
            (true, false) => "has no `log`, and so no group: check --dir, or put back a backup",
        };
        Err(Failure::new(format!("{} {fault}", self.folder.display())))
    }

    /// A node with the library's defaults, which shows its progress on this process's terminal.
    pub(crate) fn node(&self) -> Builder {
        let builder = Node::builder(&self.folder).on_progress(progress::report);
        match (&self.identity, &self.identity_file) {
            (Some(identity), _) => builder.identity(identity.clone()),
            (None, Some(path)) => builder.identity_file(path),
            (None, None) => builder,
        }
    }

    /// A node that does nothing unasked: it dials nobody, and repairs nothing.
    pub(crate) fn quiet_node(&self) -> Builder {
        self.node().watcher(false).auto_dial(false)
    }

    /// Who a process that serves the folder has to be, if the caller has named a secret key.
    pub(crate) fn expected_id(&self) -> Outcome<Option<IdentityId>> {
        Ok(match (&self.identity, &self.identity_file) {
            (Some(identity), _) => Some(identity.id()),
            (None, Some(path)) => Some(Identity::from_file(path)?.id()),
            (None, None) => None,
        })
    }
}

/// A file that is missing gets made, so each of these mistakes would give a new folder the wrong identity.
fn check_is_a_path(identity_file: &Path) -> Outcome {
    let text = identity_file.to_string_lossy().to_ascii_lowercase();
    let advice = if text == "-" {
        "to read the key from standard input, give /dev/stdin"
    } else if text.contains(SECRET_PREFIX) {
        "this is the key itself, so put it in a file, and name that"
    } else {
        return Ok(());
    };
    Err(Failure::Usage(format!("--identity-file takes a path: {advice}")))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
