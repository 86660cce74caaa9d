//! Frees space in the cache: what was used longest ago goes first, and nothing that a living process uses.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Store, files, lease};
use crate::base::error::{Context, Result};
use crate::base::process;

/// Their entries go one by one. Any other folder is another tool's cache, and goes whole.
const KEYED: [&str; 3] = ["blobs", "records", "trees"];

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

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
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
    fn entries(&self) -> Vec<PathBuf> {
        let inside = |folder: PathBuf| match folder.file_name().and_then(|name| name.to_str()) {
            Some(name) if name == lease::TEMPORARY || KEYED.contains(&name) => children(&folder),
            Some("locks" | "gate") => Vec::new(),
            _ => vec![folder],
        };
        children(&self.root).into_iter().flat_map(inside).collect()
    }

    pub fn collect(&self, limits: &Limits) -> Result<Collected> {
        if !self.root.exists() {
            return Ok(Collected::default());
        }
        let (trash, temporary) = (self.scratch()?, self.root.join(lease::TEMPORARY));
        let mut entries: Vec<Entry> =
            self.entries().into_iter().filter(|path| !trash.path().starts_with(path)).filter_map(measure).collect();
        process::check_interrupt()?;

        let gate = lease::gate(&self.root).and_then(|gate| gate.lock().map(|()| gate)).on_path("lock", &self.root)?;
        let others = children(&temporary).into_iter().filter(|folder| !trash.path().starts_with(folder));
        let in_use: HashSet<PathBuf> = others
            .filter_map(|folder| Some([lease::claims(&self.root, &folder)?, vec![folder]].concat()))
            .flatten()
            .collect();
        // What killed processes have left goes whatever its age.
        let is_left_over = |entry: &Entry| entry.path.starts_with(&temporary);
        entries
            .sort_by_key(|entry| (!in_use.contains(&entry.path), is_left_over(entry), std::cmp::Reverse(entry.used)));

        let (mut result, mut counted) = (Collected::default(), HashSet::new());
        for entry in entries {
            let size: u64 = entry.files.iter().filter(|(inode, _)| counted.insert(*inode)).map(|(_, size)| size).sum();
            let is_fresh = !is_left_over(&entry) && entry.used.elapsed().unwrap_or_default() < limits.age;
            if in_use.contains(&entry.path) {
                (result.kept, result.in_use) = (result.kept + size, result.in_use + size);
            } else if result.removed == 0 && is_fresh && result.kept + size <= limits.bytes {
                result.kept += size;
            } else {
                (result.removed, result.freed) = (result.removed + 1, result.freed + size);
                // A rename is whole, so a `gc` that is killed leaves no half of a tree in its place.
                if !limits.is_dry_run && entry.path.symlink_metadata().is_ok() {
                    fs::rename(&entry.path, trash.path().join(result.removed.to_string()))
                        .on_path("remove", &entry.path)?;
                }
            }
        }
        if in_use.is_empty() && !limits.is_dry_run {
            files::remove_folder(&self.root.join("locks"))?;
        }
        drop(gate);
        files::remove_folder(trash.path()).map(|()| result)
    }
}
