//! Files that are not on this machine: those of a bucket, of a storage on a cluster, or of a host.

mod bucket;
pub mod served;

use std::path::{Path, PathBuf};

use crate::error;
use crate::error::Result;
use crate::session::Session;
use crate::source::Tree;
use crate::text;

/// A path is from the top of the bucket or the storage, and has no slash at either end.
pub trait Files: Sync {
    /// Of a folder, or of one file. Absent if there is nothing.
    fn list(&self, path: &str) -> Result<Option<Tree>>;

    /// The bytes of a folder's files, which are not read.
    fn size(&self, path: &str) -> Result<Option<u64>>;

    /// The names in a folder that begin with `start`.
    fn children(&self, folder: &str, start: &str) -> Result<Vec<String>>;

    /// The bytes of a small file.
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>>;

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()>;

    /// False if there is such a file already.
    fn create(&self, path: &str, bytes: &[u8]) -> Result<bool>;

    fn create_folder(&self, path: &str) -> Result<()>;

    /// Copies what [`Files::list`] has given to a path that does not exist. It fails if a file has changed since.
    fn download(&self, session: &Session<'_>, path: &str, listed: &Tree, to: &Path) -> Result<()>;

    /// Makes `path` a copy of a folder of this machine.
    fn upload(&self, session: &Session<'_>, from: &Path, path: &str) -> Result<()>;

    /// Deletes a folder or a file, which need not exist.
    fn remove(&self, path: &str) -> Result<()>;
}

/// The path of an entry of the listing of `path`.
pub fn join(path: &str, inner: &str) -> String {
    if inner.is_empty() { path.to_owned() } else { format!("{path}/{inner}") }
}

/// Where an entry of a listing goes in a copy at `root`.
pub fn local_path(root: &Path, inner: &str) -> Result<PathBuf> {
    if inner.is_empty() {
        return Ok(root.to_owned());
    }
    if !text::is_safe_path(inner) {
        return Err(error!("`{inner}` cannot be a file's name").help("rename it, or delete it"));
    }
    Ok(root.join(inner))
}

/// Beside a folder is its listing, as it was when it was finished.
pub fn listing_beside(path: &str) -> String {
    format!("{path}.json")
}

/// Absent if nobody has noted one.
pub fn noted_listing(files: &dyn Files, path: &str) -> Result<Option<Tree>> {
    Ok(files.read(&listing_beside(path))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

pub const RECORD_SUFFIX: &str = ".record.json";

/// Beside an output folder is the record of the attempt that it belongs to.
pub fn record_beside(path: &str) -> String {
    format!("{path}{RECORD_SUFFIX}")
}
