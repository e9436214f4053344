//! The Unix socket in a node's folder.
//!
//! Whoever can connect can run any command as the node, so only the folder's owner and root may.
//! The socket has mode 0600, and both ends also check the other's user id.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{
    DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink,
};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixStream};

use super::unix::sync_folder;

const SOCKET: &str = "socket";
/// The private folder in which the socket is made.
const STAGING_DIR: &str = "socket.new";
/// Only the process that has locked this file may replace the socket.
const LOCK_FILE: &str = "socket.lock";
/// Every Unix has room for a path of this length in a socket's address.
const ADDRESS_BYTES: usize = 100;

pub(crate) type Connection = UnixStream;

/// The socket of one folder. Dropping this removes it.
pub(crate) struct Listener {
    listener: UnixListener,
    path: PathBuf,
    _lock: File,
}

impl Listener {
    /// Makes the socket, and the folder if need be, unless another process has one there.
    pub(crate) fn claim(folder: &Path) -> io::Result<Option<Self>> {
        let folder = std::path::absolute(folder)?;
        let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)?;

        let mut options = File::options();
        let lock = options.write(true).create(true).mode(0o600).open(folder.join(LOCK_FILE))?;
        // The standard library's locks are unsupported on Android.
        match flock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Ok(None),
            locked => locked?,
        }
        // A new socket has whatever mode the umask allows, so it is made in a private folder first.
        // Renaming it then replaces any socket that a killed process left behind.
        let staging = folder.join(STAGING_DIR);
        let path = folder.join(SOCKET);
        if fs::symlink_metadata(&path).is_ok_and(|old| !old.file_type().is_socket()) {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "another file is named `socket`"));
        }
        let _ = fs::remove_file(staging.join(SOCKET));
        let _ = fs::remove_dir(&staging);
        DirBuilder::new().mode(0o700).create(&staging)?;
        let listener = UnixListener::bind(&ShortPath::to_socket_in(&staging)?.path)?;
        fs::set_permissions(staging.join(SOCKET), Permissions::from_mode(0o600))?;
        fs::rename(staging.join(SOCKET), &path)?;
        fs::remove_dir(&staging)?;
        Ok(Some(Self { listener, path, _lock: lock }))
    }

    /// Waits for a client that runs as this user, or as root, who can read the whole folder anyway.
    pub(crate) async fn accept(&self) -> io::Result<Connection> {
        loop {
            let (connection, _) = self.listener.accept().await?;
            match connection.peer_cred().map(|peer| peer.uid()) {
                Ok(uid) if uid == 0 || uid == geteuid().as_raw() => return Ok(connection),
                Ok(uid) => tracing::warn!(uid, "another user's command was refused"),
                // The caller has already gone.
                Err(_) => {}
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Connects to the process that serves a folder, if there is one.
pub(crate) async fn connect(folder: &Path) -> io::Result<Option<Connection>> {
    use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, PermissionDenied};
    if !folder.join(SOCKET).exists() {
        return Ok(None);
    }
    let connection = match UnixStream::connect(&ShortPath::to_socket_in(folder)?.path).await {
        Err(error) if matches!(error.kind(), ConnectionRefused | ConnectionReset | NotFound) => {
            return Ok(None);
        }
        connection => connection?,
    };
    let Ok(uid) = connection.peer_cred().map(|peer| peer.uid()) else { return Ok(None) };
    if uid != geteuid().as_raw() && uid != fs::metadata(folder)?.uid() {
        return Err(io::Error::new(PermissionDenied, "it is another user's"));
    }
    Ok(Some(connection))
}

/// A path that fits a socket's address, however long the folder's own is.
struct ShortPath {
    path: PathBuf,
    /// The open folder or the temporary symlink that the path goes through.
    _keep_alive: Box<dyn Send>,
}

impl ShortPath {
    fn to_socket_in(folder: &Path) -> io::Result<Self> {
        let path = folder.join(SOCKET);
        if path.as_os_str().len() <= ADDRESS_BYTES {
            return Ok(Self { path, _keep_alive: Box::new(()) });
        }
        let open = File::open(folder)?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd()));
        if by_descriptor.is_dir() {
            return Ok(Self { path: by_descriptor.join(SOCKET), _keep_alive: Box::new(open) });
        }
        // Without /proc, go through a symlink in /tmp. `TMPDIR` is not used, since it may be long
        // too.
        let private = Permissions::from_mode(0o700);
        let temp_dir =
            tempfile::Builder::new().prefix("kinlog-").permissions(private).tempdir_in("/tmp")?;
        let alias = temp_dir.path().join("folder");
        symlink(std::path::absolute(folder)?, &alias)?;
        Ok(Self { path: alias.join(SOCKET), _keep_alive: Box::new(temp_dir) })
    }
}
