//! Frees space in the cache: what was used longest ago goes first, and nothing that a living process uses.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Store, files, lease};
use crate::error::{Context, Result};
use crate::system::process;

/// A shared lock on one of these spares it too, since a run can outlive the `mxb` that has leased it.
pub const ENVIRONMENTS: &str = "environments";
/// Their entries are named by a digest, and go one by one.
const KEYED: [&str; 4] = ["blobs", "records", "trees", ENVIRONMENTS];
/// These go whole.
const UNKEYED: [&str; 5] = ["partial", "uv", "repodata", "bytecode", "watcher"];
/// A folder gets this ending first, so that a `gc` that is killed leaves no half of a tree in its place.
const GOING: &str = "going";

pub struct Limits {
    pub bytes: u64,
    pub age: Duration,
    pub is_dry_run: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Collected {
    pub removed: usize,
    pub freed: u64,
    pub kept: u64,
    /// The part of `kept` that other processes are using.
    pub in_use: u64,
}

struct Entry {
    path: PathBuf,
    used: SystemTime,
    /// The inode and size of each file. Environments share theirs through hard links.
    files: Vec<(u64, u64)>,
}

/// Only what has a name of ours, since `MXB_CACHE_DIR` may be a folder that holds other things.
fn children(folder: &Path, is_ours: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let names = files::children(folder).on_path("read", folder)?;
    Ok(names
        .iter()
        .filter(|name| is_ours(name.split('.').next().unwrap_or("")))
        .map(|name| folder.join(name))
        .collect())
}

fn is_key(name: &str) -> bool {
    matches!(name.len(), 32 | 64) && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_going(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == GOING)
}

/// Takes an entry out of its place, and returns the folder that is still to be removed.
fn discard(path: &Path) -> Result<Option<PathBuf>> {
    let Ok(entry) = path.symlink_metadata() else { return Ok(None) };
    let going = path.with_extension(format!("{}.{GOING}", entry.ino()));
    let taken = match entry.is_dir() {
        false => fs::remove_file(path).map(|()| None),
        true if is_going(path) => Ok(Some(path.to_owned())),
        true => fs::rename(path, &going).map(|()| Some(going)),
    };
    match taken {
        // A process that is ending removes its own folder.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        taken => taken.on_path("remove", path),
    }
}

fn measure(path: PathBuf) -> Option<Entry> {
    let used = lease::last_use(&path.symlink_metadata().ok()?).ok()?;
    let all = walkdir::WalkDir::new(&path)
        .follow_root_links(false)
        .into_iter()
        .filter_map(|entry| entry.ok()?.metadata().ok());
    Some(Entry { files: all.filter(|file| !file.is_dir()).map(|file| (file.ino(), file.len())).collect(), path, used })
}

impl Store {
    /// It takes no lease and writes nothing, so that it works on a full disk.
    pub fn collect(&self, limits: &Limits) -> Result<Collected> {
        let temporary = self.root.join(lease::TEMPORARY);
        let leases = || children(&temporary, |name| name.starts_with(lease::PREFIX));
        let mut paths = [leases()?, children(&self.root, |name| UNKEYED.contains(&name))?].concat();
        for folder in KEYED {
            paths.extend(children(&self.root.join(folder), is_key)?);
        }
        let mut entries: Vec<Entry> = paths.into_iter().filter_map(measure).collect();
        process::check_interrupt()?;
        if entries.is_empty() {
            return Ok(Collected::default());
        }

        let gate = lease::gate(&self.root).and_then(|gate| gate.lock().map(|()| gate)).on_path("lock", &self.root)?;
        let mut in_use = HashSet::new();
        for folder in leases()? {
            let claims = lease::claims(&self.root, &folder).on_path("read", &folder)?;
            in_use.extend(claims.into_iter().flat_map(|claims| claims.into_iter().chain([folder.clone()])));
        }
        in_use.extend(
            children(&self.root.join(ENVIRONMENTS), is_key)?.into_iter().filter(|path| files::has_holders(path)),
        );
        // What killed processes have left goes whatever its age.
        let is_left_over = |entry: &Entry| entry.path.starts_with(&temporary) || is_going(&entry.path);
        entries
            .sort_by_key(|entry| (!in_use.contains(&entry.path), is_left_over(entry), std::cmp::Reverse(entry.used)));

        let (mut result, mut counted, mut doomed) = (Collected::default(), HashSet::new(), Vec::new());
        for entry in entries {
            let size: u64 = entry.files.iter().filter(|(inode, _)| counted.insert(*inode)).map(|(_, size)| size).sum();
            let is_fresh = !is_left_over(&entry) && entry.used.elapsed().unwrap_or_default() < limits.age;
            if in_use.contains(&entry.path) {
                (result.kept, result.in_use) = (result.kept + size, result.in_use + size);
            } else if result.removed == 0 && is_fresh && result.kept + size <= limits.bytes {
                result.kept += size;
            } else {
                (result.removed, result.freed) = (result.removed + 1, result.freed + size);
                doomed.push(entry.path);
            }
        }
        if limits.is_dry_run {
            return Ok(result);
        }
        // Files go first, because a rename may need room.
        doomed.sort_by_cached_key(|path| path.is_dir());
        if in_use.is_empty() {
            doomed.extend(children(&self.root.join("locks"), is_key)?);
        }
        let going = doomed.iter().map(|path| discard(path)).collect::<Result<Vec<_>>>()?;
        drop(gate);
        going.iter().flatten().try_for_each(|folder| files::remove_folder(folder)).map(|()| result)
    }
}
