//! The files that one piece of an environment has installed, and whether they are still as they were left.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::rootfs::{ancestors, join, split};

#[cfg(target_os = "linux")]
const ONLY_LOOKING: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const ONLY_LOOKING: OFlags = OFlags::RDONLY;
/// With fewer files, opening their folder costs more than it saves on their paths.
const WORTH_OPENING: usize = 6;

/// A file, or without a size a symlink.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a str,
    size: Option<u64>,
}

/// The entries of one folder, each as `NAME/SIZE/`.
#[derive(Clone, Copy)]
pub struct Entries<'a>(&'a str);

impl Entries<'_> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    fn next(&mut self) -> Option<Entry<'a>> {
        let (name, rest) = self.0.split_once('/')?;
        let (size, rest) = rest.split_once('/')?;
        self.0 = rest;
        Some(Entry { name, size: size.parse().ok() })
    }
}

/// Each folder's path and its [`Entries`], with a NUL after either. The prefix itself has the empty path.
///
/// Every `exec` goes through all of them, so they are read where they stand.
pub struct Listing(String);

#[derive(Default)]
pub struct ListingBuilder(BTreeMap<String, String>);

impl ListingBuilder {
    /// A symlink has no `size`.
    pub fn add(&mut self, path: &str, size: Option<u64>) {
        let (folder, name) = split(path);
        if !self.0.contains_key(folder) {
            for above in ancestors(path).chain([""]) {
                self.0.entry(above.to_owned()).or_default();
            }
        }
        let size = size.map(|size| size.to_string()).unwrap_or_default();
        self.0.entry(folder.to_owned()).or_default().extend([name, "/", &size, "/"]);
    }

    pub fn finish(self) -> Listing {
        Listing(self.0.iter().flat_map(|(folder, entries)| [folder, "\0", entries, "\0"]).collect())
    }
}

impl Listing {
    /// Absent if it is lost or damaged.
    pub fn read(path: &Path) -> Option<Self> {
        let mut bytes = std::fs::read(path).ok()?;
        let (text, checksum) = bytes.split_last_chunk()?;
        if text.is_empty() || crc32fast::hash(text) != u32::from_le_bytes(*checksum) {
            return None;
        }
        bytes.truncate(text.len());
        String::from_utf8(bytes).ok().map(Self)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let text = self.0.as_bytes();
        std::fs::write(path, [text, &crc32fast::hash(text).to_le_bytes()].concat()).on_path("write", path)
    }

    pub fn file_count(&self) -> usize {
        self.folders().map(|(_, entries)| entries.count()).sum()
    }

    pub fn folders(&self) -> impl Iterator<Item = (&str, Entries<'_>)> {
        let mut parts = self.0.split('\0');
        std::iter::from_fn(move || Some((parts.next()?, Entries(parts.next()?))))
    }
}

/// A time on a file system's own clock, in nanoseconds. No program can set a file's change time back.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Moment(i128);

impl Moment {
    fn of(seconds: impl Into<i128>, nanoseconds: impl Into<i128>) -> Self {
        Self(seconds.into() * 1_000_000_000 + nanoseconds.into())
    }

    fn of_change(file: &Stat) -> Self {
        Self::of(file.st_ctime, file.st_ctime_nsec)
    }

    /// One that is after every change so far, and not after any that is to come. It writes to `probe`.
    pub fn next(probe: &Path) -> Result<Self> {
        let now = || -> Result<Self> {
            std::fs::write(probe, ".").on_path("write", probe)?;
            Ok(Self::of_change(&rustix::fs::stat(probe)?))
        };
        let first = now()?;
        loop {
            let next = now()?;
            if next != first {
                return Ok(next);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[derive(Default)]
pub struct Changes {
    /// The folders in which something has been added, removed or renamed.
    pub folders: BTreeSet<String>,
    /// The files that have been written to, or are gone.
    pub files: Vec<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.folders.is_empty() && self.files.is_empty()
    }
}

pub struct Inspection<'a> {
    pub prefix: File,
    pub since: Moment,
    /// The paths that several pieces list, each with a size of its own.
    pub shared: &'a BTreeSet<String>,
}

impl Inspection<'_> {
    pub fn look_at(&self, folder: &str, entries: Entries<'_>, changes: &mut Changes) {
        let path = if folder.is_empty() { "." } else { folder };
        let flags = ONLY_LOOKING | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut opened = None;
        if entries.take(WORTH_OPENING).count() == WORTH_OPENING {
            opened = rustix::fs::openat(&self.prefix, path, flags, Mode::empty()).ok();
        }
        let own = match &opened {
            Some(opened) => rustix::fs::fstat(opened),
            None => rustix::fs::statat(&self.prefix, path, AtFlags::SYMLINK_NOFOLLOW),
        };
        let own = own.ok().filter(|own| FileType::from_raw_mode(own.st_mode).is_dir());
        let has_changed = own.is_none_or(|own| Moment::of_change(&own) >= self.since);
        if has_changed {
            changes.folders.insert(folder.to_owned());
        }
        let mut file_path = String::new();
        for Entry { name, size } in entries {
            // A symlink can only be replaced, which changes its folder.
            if size.is_none() && !has_changed {
                continue;
            }
            let file = match (&opened, own) {
                (Some(opened), _) => rustix::fs::statat(opened, name, AtFlags::SYMLINK_NOFOLLOW).ok(),
                (None, Some(_)) => {
                    file_path.clear();
                    file_path.extend([path, "/", name]);
                    rustix::fs::statat(&self.prefix, file_path.as_str(), AtFlags::SYMLINK_NOFOLLOW).ok()
                }
                (None, None) => None,
            };
            // A loss of power can cut a file short, and leave its times alone.
            let is_whole = |file: &Stat| {
                size.is_none_or(|size| u64::try_from(file.st_size) == Ok(size))
                    || self.shared.contains(&join(folder, name))
            };
            if !file.is_some_and(|file| self.is_old(&file) && is_whole(&file)) {
                changes.files.push(join(folder, name));
            }
        }
    }

    fn is_old(&self, file: &Stat) -> bool {
        // A file's change time also moves when another environment links to it.
        if file.st_nlink > 1 {
            return Moment::of(file.st_mtime, file.st_mtime_nsec) < self.since;
        }
        Moment::of_change(file) < self.since
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_comes_back_whole_or_not_at_all() {
        let mut builder = ListingBuilder::default();
        builder.add("a/b/it's 1\n", Some(7));
        builder.add("a/b/link", None);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("listing");
        builder.finish().write(&path).unwrap();

        let listing = Listing::read(&path).unwrap();
        let pairs = |entries: Entries<'_>| entries.map(|entry| (entry.name.to_owned(), entry.size)).collect();
        let found: Vec<(&str, Vec<_>)> = listing.folders().map(|(folder, entries)| (folder, pairs(entries))).collect();
        let innermost = vec![("it's 1\n".to_owned(), Some(7)), ("link".to_owned(), None)];
        assert_eq!(found, [("", vec![]), ("a", vec![]), ("a/b", innermost)]);

        let whole = std::fs::read(&path).unwrap();
        for length in 0..whole.len() {
            for damaged in [whole[..length].to_vec(), vec![0; length]] {
                std::fs::write(&path, damaged).unwrap();
                assert!(Listing::read(&path).is_none(), "{length}");
            }
        }
    }
}
