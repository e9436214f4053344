//! Why a call on the notebook failed.

/// What the notebook's calls return.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call on the notebook failed. Its text says what to try.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// kinlog refused the call, or failed.
    #[error(transparent)]
    Kinlog(#[from] kinlog::Error),
    /// The person whose device this became is in no notebook.
    #[error("that person has no notebook: create or join one")]
    NoNotebook,
    /// The folder was not set up by the notebook.
    #[error("this device has no account: start again in a new folder")]
    NoAccount,
    /// A name breaks the rule.
    #[error("a name is one word of up to 32 letters: choose another")]
    BadName,
    /// The note is text alone, or no longer shows.
    #[error("that note has no photo, or no longer shows")]
    NoPhoto,
    /// A photo is over the limit.
    #[error("a photo can have up to 32 MiB: make it smaller")]
    PhotoTooLarge,
    /// Nobody who was asked sent the photo.
    #[error("no device that has the photo can be reached: try again when its author is online")]
    PhotoUnavailable,
    /// The bytes have the hash that the note gives, and still do not decrypt.
    #[error("the photo does not decrypt: ask its author to add it again")]
    PhotoGarbled,
    /// The folder of photos has failed.
    #[error("cannot use the folder of photos ({0}): check its disk and its permissions")]
    PhotoFolder(#[from] std::io::Error),
}
