//! Finds a node's folder and its secret key.
//!
//! A flag wins over the environment, which wins over the default. For example, the folder is the
//! one that `--dir` names, or else `$KINLOG_DIR`, or else `kinlog` in the platform's data folder.

use std::env;
use std::path::{Path, PathBuf};

use kinlog::{Builder, Error, Identity, IdentityId, Node};

use crate::failure::{Failure, Outcome};
use crate::text::SECRET_PREFIX;
use crate::{platform, progress};

/// A node's folder, which may not exist yet, and its secret key if that is kept elsewhere.
pub(crate) struct NodeFolder {
    pub(crate) path: PathBuf,
    identity_file: Option<PathBuf>,
    /// The key in `identity_file`. It is read once and kept, because the file may be a pipe.
    identity: Option<Identity>,
}

impl NodeFolder {
    /// Takes the values of `--dir` and `--identity-file`.
    pub(crate) fn find(dir: Option<PathBuf>, identity_file: Option<PathBuf>) -> Outcome<Self> {
        let path = dir
            .or_else(|| env_path("KINLOG_DIR"))
            .or_else(|| Some(platform::data_folder()?.join("kinlog")))
            .ok_or_else(|| {
                Failure::new("this user has no data folder: pass --dir, or set KINLOG_DIR")
            })?;
        let identity_file = identity_file.or_else(|| env_path("KINLOG_IDENTITY_FILE"));
        identity_file.as_deref().map_or(Ok(()), check_is_a_path)?;
        let existing = identity_file.as_ref().filter(|path| path.exists());
        let identity = existing.map(Identity::from_file).transpose()?;
        Ok(Self { path, identity_file, identity })
    }

    /// Fails unless the folder has a log.
    pub(crate) fn require_node(&self) -> Outcome {
        let fault = match (self.lacks("log"), self.lacks("identity")) {
            (false, _) => return Ok(()),
            (true, true) => "holds no node: check --dir",
            (true, false) => {
                "has no `log`, and so no group: check --dir. If the file is lost, put back a backup, \
                 or run `kinlog sync` with a member or a replica"
            }
        };
        Err(Failure::new(format!("{} {fault}", self.path.display())))
    }

    /// As [`NodeFolder::require_node`], but lets the log be missing from a folder that has had one.
    pub(crate) fn require_traces_of_node(&self) -> Outcome {
        if self.lacks("groups.tally") && self.lacks("index") { self.require_node() } else { Ok(()) }
    }

    /// Points to `--identity-file` if a node failed to open because no secret key was to be found.
    pub(crate) fn add_identity_hint(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Library(error @ Error::Identity(_))
                if self.identity_file.is_none() && self.lacks("identity") =>
            {
                let hint = "If the secret key is in another file, name it with --identity-file.";
                Failure::Failed { what: error.to_string(), details: vec![hint.to_owned()] }
            }
            other => other,
        }
    }

    /// Builds a node with the library's defaults, which shows progress on this process's terminal.
    pub(crate) fn builder(&self) -> Builder {
        let builder = Node::builder(&self.path).on_progress(progress::report);
        match (&self.identity, &self.identity_file) {
            (Some(identity), _) => builder.identity(identity.clone()),
            (None, Some(path)) => builder.identity_file(path),
            (None, None) => builder,
        }
    }

    /// Builds a node that only does what a command asks: it dials nobody, and repairs nothing.
    pub(crate) fn passive_builder(&self) -> Builder {
        self.builder().watcher(false).auto_dial(false)
    }

    /// The id of the secret key that the caller named, if any. The folder's server must have the
    /// same.
    pub(crate) fn expected_id(&self) -> Outcome<Option<IdentityId>> {
        Ok(match (&self.identity, &self.identity_file) {
            (Some(identity), _) => Some(identity.id()),
            (None, Some(path)) => Some(Identity::from_file(path)?.id()),
            (None, None) => None,
        })
    }

    fn lacks(&self, name: &str) -> bool {
        matches!(self.path.join(name).try_exists(), Ok(false))
    }
}

/// Refuses `-`, and a key that was given in place of a path. A missing identity file is created, so
/// either mistake would otherwise give a new folder an identity that the user did not mean.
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

fn env_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
