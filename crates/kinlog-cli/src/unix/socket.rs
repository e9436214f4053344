//! The socket in a node's folder, which only the folder's owner can open.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{
    DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink,
};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixStream};

const SOCKET: &str = "socket";
/// The private folder in which the socket is made.
const DRAFT: &str = "socket.new";
/// Whoever holds this may replace the socket.
const CLAIM: &str = "socket.lock";
/// Every Unix has room for a path of this length in a socket's address.
const ADDRESS_BYTES: usize = 100;

pub(crate) type Connection = UnixStream;

/// The socket of one folder. Dropping this removes it.
pub(crate) struct Listener {
    listener: UnixListener,
    path: PathBuf,
    _claim: File,
}

impl Listener {
    /// Makes the socket, and the folder if need be, unless another process has one there.
    pub(crate) fn claim(folder: &Path) -> io::Result<Option<Self>> {
        let folder = std::path::absolute(folder)?;
        let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        folder.ancestors().skip(1).take(missing).try_for_each(super::sync_folder)?;

        let mut options = File::options();
        let claim = options.write(true).create(true).mode(0o600).open(folder.join(CLAIM))?;
        match claim.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // A new socket has whatever mode the umask leaves, so it is made out of others' reach. The
        // rename then replaces any that a killed process left.
        let (draft, path) = (folder.join(DRAFT), folder.join(SOCKET));
        if fs::symlink_metadata(&path).is_ok_and(|old| !old.file_type().is_socket()) {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "another file is named `socket`"));
        }
        let _ = fs::remove_file(draft.join(SOCKET));
        let _ = fs::remove_dir(&draft);
        DirBuilder::new().mode(0o700).create(&draft)?;
        let listener = UnixListener::bind(&ShortPath::to_socket_in(&draft)?.path)?;
        fs::set_permissions(draft.join(SOCKET), Permissions::from_mode(0o600))?;
        fs::rename(draft.join(SOCKET), &path)?;
        fs::remove_dir(&draft)?;
        Ok(Some(Self { listener, path, _claim: claim }))
    }

    /// The next caller who is this user, or root, from whom nothing in the folder is hidden anyway.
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

/// Reaches the process that serves a folder, if there is one.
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
    /// The path is good only while this lives.
    _through: Box<dyn Send>,
}

impl ShortPath {
    fn to_socket_in(folder: &Path) -> io::Result<Self> {
        let path = folder.join(SOCKET);
        if path.as_os_str().len() <= ADDRESS_BYTES {
            return Ok(Self { path, _through: Box::new(()) });
        }
        let open = File::open(folder)?;
        let by_number = PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd()));
        if by_number.is_dir() {
            return Ok(Self { path: by_number.join(SOCKET), _through: Box::new(open) });
        }
        // `TMPDIR` may itself be too long.
        let private = Permissions::from_mode(0o700);
        let detour =
            tempfile::Builder::new().prefix("kinlog-").permissions(private).tempdir_in("/tmp")?;
        let link = detour.path().join("folder");
        symlink(std::path::absolute(folder)?, &link)?;
        Ok(Self { path: link.join(SOCKET), _through: Box::new(detour) })
    }
}
