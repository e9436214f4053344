//! The named pipe that stands for a folder's socket on Windows.
//!
//! Whoever can connect can run any command as the node, so the pipe's access list names its owner alone, and
//! it refuses other machines.
//!
//! All users share one namespace of pipes, so another could take a name first. The name is therefore random,
//! and is written to `socket.lock` only once the pipe exists. A client trusts that file only while a server has it
//! open, and then checks who owns the pipe before it sends anything.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use interprocess::os::windows::named_pipe::PipeListenerOptions;
use interprocess::os::windows::named_pipe::pipe_mode::Bytes;
use interprocess::os::windows::named_pipe::tokio::PipeListener;
use interprocess::os::windows::security_descriptor::SecurityDescriptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::windows::named_pipe::ClientOptions;
use widestring::U16CString;
use windows_permissions::LocalBox;
use windows_permissions::constants::{SeObjectType, SecurityInformation};
use windows_permissions::utilities::current_process_sid;
use windows_permissions::wrappers::{GetSecurityInfo, SetNamedSecurityInfo};
use windows_sys::Win32::Foundation::{ERROR_PIPE_BUSY, ERROR_SHARING_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;

use super::windows::{code_of, sync_folder, unless_unsupported};

/// The server has this file open, and shares it with no other writer. It holds the random part of the name.
const LOCK_FILE: &str = "socket.lock";
/// Room for a whole buffer of a stream, so that one write usually carries it.
const PIPE_BUFFER_BYTES: u32 = 128 << 10;

/// The two ends of a pipe have different types.
pub(crate) type Connection = Box<dyn Stream>;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// The pipe of one folder.
pub(crate) struct Listener {
    /// This is dropped first, so that the name is not trusted once it is free.
    _lock: File,
    listener: PipeListener<Bytes, Bytes>,
}

impl Listener {
    /// Makes the pipe, and the folder if need be, unless another process has one for it.
    pub(crate) fn claim(folder: &Path) -> io::Result<Option<Self>> {
        create_private_folder(&std::path::absolute(folder)?)?;
        let mut options = File::options();
        options.write(true).create(true).truncate(true).share_mode(FILE_SHARE_READ);
        let mut lock = match options.open(folder.join(LOCK_FILE)) {
            Err(error) if code_of(&error) == Some(ERROR_SHARING_VIOLATION) => return Ok(None),
            opened => opened?,
        };
        let id: u128 = rand::random();
        let owner_only = format!("O:{user}D:P(A;;GA;;;{user})", user = *current_process_sid()?);
        let listener = create_pipe(id, &owner_only)?;
        lock.write_all(&id.to_be_bytes())?;
        Ok(Some(Self { _lock: lock, listener }))
    }

    /// Waits for a client. The system has checked that it runs as this user.
    pub(crate) async fn accept(&self) -> io::Result<Connection> {
        Ok(Box::new(self.listener.accept().await?))
    }
}

/// Connects to the process that serves a folder, if there is one. [`ErrorKind::WouldBlock`] means that it
/// is starting, or has yet to accept the last client.
pub(crate) async fn connect(folder: &Path) -> io::Result<Option<Connection>> {
    let path = folder.join(LOCK_FILE);
    let without_writers = File::options().read(true).share_mode(FILE_SHARE_READ).open(&path);
    if without_writers.err().as_ref().and_then(code_of) != Some(ERROR_SHARING_VIOLATION) {
        return Ok(None);
    }
    let mut id = [0; 16];
    match File::open(&path)?.read_exact(&mut id) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            return Err(ErrorKind::WouldBlock.into());
        }
        read => read?,
    }
    // These options let the server identify its client, but not act as it.
    let pipe = match ClientOptions::new().open(pipe_name(u128::from_be_bytes(id))) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) if code_of(&error) == Some(ERROR_PIPE_BUSY) => {
            return Err(ErrorKind::WouldBlock.into());
        }
        opened => opened?,
    };
    let security =
        GetSecurityInfo(&pipe, SeObjectType::SE_KERNEL_OBJECT, SecurityInformation::Owner)?;
    if security.owner() != Some(&*current_process_sid()?) {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is another user's"));
    }
    Ok(Some(Box::new(pipe)))
}

/// Fails if the name is taken, and so never joins another's pipe. `security` is in Microsoft's notation, SDDL.
fn create_pipe(id: u128, security: &str) -> io::Result<PipeListener<Bytes, Bytes>> {
    let security = U16CString::from_str(security).map_err(io::Error::other)?;
    PipeListenerOptions::new()
        .path(pipe_name(id))
        .security_descriptor(Some(SecurityDescriptor::deserialize(&security)?))
        .accept_remote(false)
        .input_buffer_size_hint(PIPE_BUFFER_BYTES)
        .output_buffer_size_hint(PIPE_BUFFER_BYTES)
        .create_tokio_duplex()
}

fn pipe_name(id: u128) -> String {
    format!(r"\\.\pipe\kinlog-{id:032x}")
}

/// Durably creates what is missing of an absolute path, so that only this user can use it.
fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_private_folder)?;
    match fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => return Ok(()),
        created => created?,
    }
    let owner_only: LocalBox<windows_permissions::SecurityDescriptor> =
        format!("D:P(A;OICI;FA;;;{})", *current_process_sid()?).parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    // Only the canonical form of a path may be longer than 260 characters.
    let (name, kind) = (path.canonicalize()?, SeObjectType::SE_FILE_OBJECT);
    SetNamedSecurityInfo(&name, kind, parts, None, None, owner_only.dacl(), None)
        .or_else(unless_unsupported)
        .inspect_err(|_| _ = fs::remove_dir(path))?;
    path.parent().map_or(Ok(()), sync_folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id_in(folder: &Path) -> u128 {
        u128::from_be_bytes(fs::read(folder.join(LOCK_FILE)).unwrap().try_into().unwrap())
    }

    #[tokio::test]
    async fn a_folder_has_one_pipe_which_admits_only_its_owner() {
        let folder = tempfile::tempdir().unwrap();
        let _listener = Listener::claim(folder.path()).unwrap().unwrap();
        assert!(Listener::claim(folder.path()).unwrap().is_none());

        let pipe = ClientOptions::new().open(pipe_name(id_in(folder.path()))).unwrap();
        let security =
            GetSecurityInfo(&pipe, SeObjectType::SE_KERNEL_OBJECT, SecurityInformation::Dacl)
                .unwrap();
        let list = security.dacl().unwrap();
        assert_eq!(list.len(), 1);
        assert_eq!(list.get_ace(0).unwrap().sid(), Some(&*current_process_sid().unwrap()));
    }

    #[tokio::test]
    async fn a_name_that_no_server_vouches_for_is_not_tried() {
        let folder = tempfile::tempdir().unwrap();
        let Listener { _lock: lock, listener: _pipe } =
            Listener::claim(folder.path()).unwrap().unwrap();
        drop(lock);
        assert!(connect(folder.path()).await.unwrap().is_none());
    }

    /// Only an administrator, as Wine's user is, can make a pipe that belongs to the administrators' group.
    #[tokio::test]
    async fn a_pipe_with_another_owner_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let id: u128 = rand::random();
        let _pipe = create_pipe(id, "O:BAD:(A;;GA;;;WD)").unwrap();
        let mut lock = File::create(folder.path().join(LOCK_FILE)).unwrap();
        lock.write_all(&id.to_be_bytes()).unwrap();
        let error = connect(folder.path()).await.err().unwrap();
        assert_eq!(error.to_string(), "it is another user's");
    }
}
