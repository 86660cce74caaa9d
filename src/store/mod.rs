//! The cache: blobs by their digest, and records and folders by the key of the work that made them.
//!
//! Everything appears by an atomic rename, so processes can share a cache, and losing it costs only time.

pub mod files;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use crate::base::digest::{Digest, Hashing};
use crate::base::error::{Context, Result};
use crate::error;
use files::FileLock;

/// Names the layout, so that a later one can live beside it.
const FORMAT_FOLDER: &str = "v1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

pub struct Store {
    root: PathBuf,
}

impl Store {
    /// Touches nothing until something is stored.
    pub fn new(cache: &Path) -> Self {
        Self { root: cache.join(FORMAT_FOLDER) }
    }

    /// A folder that one subject manages itself.
    pub fn folder(&self, subject: &str) -> PathBuf {
        self.root.join(subject)
    }

    pub fn blob_path(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.hex())
    }

    /// The blob with this digest, if it is stored.
    pub fn find(&self, digest: Digest) -> Option<Blob> {
        fs::metadata(self.blob_path(&digest)).ok().map(|metadata| Blob { digest, size: metadata.len() })
    }

    pub fn has(&self, blob: &Blob) -> bool {
        self.find(blob.digest) == Some(*blob)
    }

    /// Reads a small blob. A damaged one is dropped, and reported as absent.
    pub fn read(&self, digest: &Digest) -> Option<Vec<u8>> {
        let bytes = fs::read(self.blob_path(digest)).ok()?;
        if Digest::of(&bytes) != *digest {
            let _ = fs::remove_file(self.blob_path(digest));
            return None;
        }
        Some(bytes)
    }

    pub fn open(&self, digest: &Digest) -> Result<File> {
        let path = self.blob_path(digest);
        File::open(&path).on_path("read", &path)
    }

    /// Hashes a blob again, and drops it if it is damaged.
    pub fn verify(&self, digest: &Digest) -> Result<()> {
        let path = self.blob_path(digest);
        if Digest::of_file(&path)?.0 == *digest {
            return Ok(());
        }
        let _ = fs::remove_file(&path);
        Err(error!("the cached file {} was damaged, and has been removed", path.display())
            .help("run the command again"))
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Blob> {
        let blob = Blob { digest: Digest::of(bytes), size: bytes.len() as u64 };
        if self.has(&blob) {
            return Ok(blob);
        }
        let mut writer = self.writer()?;
        writer.write_all(bytes).on_path("write to", &self.root)?;
        self.commit(writer)
    }

    pub fn put_file(&self, path: &Path) -> Result<Blob> {
        let mut writer = self.writer()?;
        File::open(path).and_then(|file| writer.drain(file)).on_path("store", path)?;
        self.commit(writer)
    }

    /// Starts a blob, which appears at [`Store::commit`].
    pub fn writer(&self) -> Result<BlobWriter> {
        let folder = self.temporary_root()?;
        let file = NamedTempFile::new_in(&folder).on_path("write to", &folder)?;
        Ok(Hashing::new(BufWriter::with_capacity(256 << 10, file)))
    }

    pub fn commit(&self, writer: BlobWriter) -> Result<Blob> {
        let (digest, size, buffered) = writer.finish();
        let file =
            buffered.into_inner().map_err(std::io::IntoInnerError::into_error).on_path("write to", &self.root)?;
        self.adopt(file.as_file(), file.path(), &digest)?;
        Ok(Blob { digest, size })
    }

    /// Moves a finished file, whose digest the caller computed, into the store.
    pub fn adopt(&self, file: &File, path: &Path, digest: &Digest) -> Result<()> {
        let target = self.blob_path(digest);
        files::create_parent(&target)?;
        file.set_permissions(fs::Permissions::from_mode(0o644))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(path, &target))
            .on_path("write", &target)
    }

    fn temporary_root(&self) -> Result<PathBuf> {
        let folder = self.root.join("tmp");
        files::create_folder(&folder)
            .map_err(|error| error.help("set MXB_CACHE_DIR to a folder that you can write"))?;
        Ok(folder)
    }

    /// A folder that is removed when it is dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        let folder = self.temporary_root()?;
        TempDir::new_in(&folder).on_path("write to", &folder)
    }

    /// Keeps other threads and processes from doing the work named `key` at the same time.
    pub fn lock(&self, key: &Digest) -> Result<FileLock> {
        self.temporary_root()?;
        FileLock::acquire(&self.root.join("locks").join(key.hex()), || ())
    }

    fn record_path(&self, key: &Digest) -> PathBuf {
        self.root.join("records").join(key.hex())
    }

    pub fn record<T: DeserializeOwned>(&self, key: &Digest) -> Option<T> {
        files::read_json(&self.record_path(key))
    }

    pub fn remember(&self, key: &Digest, value: &impl Serialize) -> Result<()> {
        files::write_json(&self.record_path(key), value)
    }

    pub fn forget(&self, key: &Digest) {
        let _ = fs::remove_file(self.record_path(key));
    }

    /// The record of `key`, made by `make` unless one that is still `usable` exists.
    pub fn memo<T: Serialize + DeserializeOwned>(
        &self,
        key: &Digest,
        usable: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let known = || self.record(key).filter(&usable);
        if let Some(value) = known() {
            return Ok(value);
        }
        let _lock = self.lock(key)?;
        if let Some(value) = known() {
            return Ok(value);
        }
        let value = make()?;
        self.remember(key, &value)?;
        Ok(value)
    }

    pub fn tree_path(&self, key: &Digest) -> PathBuf {
        // Half a digest is plenty, and keeps the `#!` lines that hold this path short.
        self.root.join("trees").join(&key.hex()[..32])
    }

    /// The folder of `key`, which `fill` writes unless it exists. `fill` gets a staging folder, not the final path.
    pub fn tree(&self, key: &Digest, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.tree_path(key);
        if path.exists() {
            return Ok(path);
        }
        let _lock = self.lock(key)?;
        if !path.exists() {
            let scratch = self.scratch()?;
            let staging = scratch.path().join("tree");
            files::create_folder(&staging)?;
            fill(&staging)?;
            files::create_parent(&path)?;
            fs::rename(&staging, &path).on_path("write", &path)?;
        }
        Ok(path)
    }
}

pub type BlobWriter = Hashing<BufWriter<NamedTempFile>>;
