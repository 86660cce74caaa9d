//! File operations that are safe to interrupt: a reader sees the old content or the new, never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::{Context, Result};
use crate::base::process;

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).on_path("create", path)
}

pub fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), create_folder)
}

/// The names in a folder, but for any that are not text. One that does not exist has none.
pub fn children(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => {
            entries?.filter_map(|entry| entry.map(|entry| entry.file_name().into_string().ok()).transpose()).collect()
        }
    }
}

/// Replaces a file atomically and durably. An unchanged file is left alone.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_through(folder_of(path), path, bytes)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

/// As [`write`], with the unfinished file in `folder`.
pub fn write_through(folder: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    replace_through(folder, path, |file| Ok(file.write_all(bytes)?))
}

/// As [`write`], for content that `fill` streams.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    replace_through(folder_of(path), path, fill)
}

fn replace_through(folder: &Path, path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    create_parent(path)?;
    let write = || -> Result<()> {
        let mut file =
            tempfile::Builder::new().prefix(".mxb-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop).map_err(io::Error::from)?)
    };
    write().on_path("write", path)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec(value)?)
}

/// Reads a record that can be made again. A missing or damaged one is `None`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Creates a file whose mode does not depend on the umask, in place of any that is there.
pub fn create(path: &Path, executable: bool) -> Result<File> {
    let open = || File::create_new(path);
    let file = match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => create_parent(path).map(|()| open())?,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| open()),
        other => other,
    };
    let mode = Permissions::from_mode(if executable { 0o755 } else { 0o644 });
    file.and_then(|file| file.set_permissions(mode).map(|()| file)).on_path("create", path)
}

pub fn symlink(target: &str, path: &Path) -> Result<()> {
    create_parent(path)?;
    let _ = fs::remove_file(path);
    std::os::unix::fs::symlink(target, path).on_path("create", path)
}

/// Hard-links a file in place of any that is there, or copies it where links are impossible.
pub fn link(from: &Path, to: &Path) -> Result<()> {
    if fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    create_parent(to)?;
    let _ = fs::remove_file(to);
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop)).on_path("create", to)
}

/// Removes a folder and all in it, if it exists.
pub fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).on_path("remove", path),
        _ => Ok(()),
    }
}

/// An exclusive lock between threads and processes. The system releases it if its holder dies.
pub struct FileLock {
    _file: File,
}

impl FileLock {
    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        create_parent(path)?;
        let file = File::options().create(true).append(true).open(path).on_path("open", path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error).on_path("lock", path),
        }
    }

    /// Waits for the lock, and calls `waiting` once if that takes more than a second.
    pub fn acquire(path: &Path, waiting: impl FnOnce()) -> Result<Self> {
        let mut waiting = Some(waiting);
        for round in 0_u64.. {
            if let Some(lock) = Self::try_acquire(path)? {
                return Ok(lock);
            }
            if let Some(waiting) = waiting.take_if(|_| round == 50) {
                waiting();
            }
            process::pause(Duration::from_millis(20))?;
        }
        unreachable!("the rounds outlast any process")
    }
}

/// Creates an archive's symlinks below `root`. They come after its files, and none may lie behind another,
/// so that nothing is ever written through one.
pub fn symlinks_within(root: &Path, links: &[(String, std::path::PathBuf)]) -> Result<()> {
    for (target, path) in links {
        if path.ancestors().skip(1).take_while(|folder| *folder != root).any(Path::is_symlink) {
            crate::bail!("`{}` lies behind a symlink", path.strip_prefix(root).unwrap_or(path).display());
        }
        symlink(target, path)?;
    }
    Ok(())
}
