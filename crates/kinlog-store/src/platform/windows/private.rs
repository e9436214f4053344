//! Files and folders that only their owner can use.
//!
//! Each gets an access list that names this user alone, and inherits nothing from the folder above. A file
//! system without such lists, such as FAT, keeps nothing private, and that is no error.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use windows_permissions::constants::{SeObjectType, SecurityInformation};
use windows_permissions::utilities::current_process_sid;
use windows_permissions::wrappers::SetSecurityInfo;
use windows_permissions::{LocalBox, SecurityDescriptor};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_GENERIC_READ, FILE_GENERIC_WRITE, WRITE_DAC,
};

use super::{UNSUPPORTED, ignore, open_when_free};

/// The flags of an entry that a folder's files and subfolders inherit.
const INHERITED: &str = "OICI";

/// Creates a file that only its owner can use, open for reading and writing. It fails if the file exists.
pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    // A handle keeps the rights with which it was opened, so the file is not shared until it has its list.
    let mut options = File::options();
    options.write(true).create_new(true).share_mode(0);
    let file =
        options.access_mode(FILE_GENERIC_READ | FILE_GENERIC_WRITE | WRITE_DAC).open(path)?;
    restrict(file, "").inspect_err(|_| _ = fs::remove_file(path))?;
    open_when_free(path)
}

/// Creates a folder and its missing ancestors, so that only their owner can use them.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(path.ancestors().take_while(|folder| !folder.is_dir()));
    for folder in missing.into_iter().rev() {
        match fs::create_dir(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && folder.is_dir() => continue,
            created => created?,
        }
        let mut options = File::options();
        options.access_mode(FILE_GENERIC_READ | WRITE_DAC).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
        let restricted = options.open(folder).and_then(|folder| restrict(folder, INHERITED));
        restricted.inspect_err(|_| _ = fs::remove_dir(folder))?;
    }
    Ok(())
}

fn restrict(mut file: File, flags: &str) -> io::Result<()> {
    let full_access = format!("D:P(A;{flags};FA;;;{})", *current_process_sid()?);
    let descriptor: LocalBox<SecurityDescriptor> = full_access.parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    let kind = SeObjectType::SE_FILE_OBJECT;
    ignore(
        UNSUPPORTED,
        SetSecurityInfo(&mut file, kind, parts, None, None, descriptor.dacl(), None),
    )
}
