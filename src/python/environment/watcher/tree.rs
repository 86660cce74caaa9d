//! Counts the changes below a folder, through inotify.
//!
//! Each file has a watch of its own, since its folder does not hear of a write through a hard link elsewhere.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::Identity;
use crate::bail;
use crate::error::Result;

/// A write through a memory map shows only when its file is closed.
const CHANGES: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE_SELF);

pub struct Tree {
    inotify: OwnedFd,
    root: PathBuf,
    identity: Identity,
    ignored: PathBuf,
    /// Each watch, with its path if it is a folder's.
    watches: HashMap<i32, Option<PathBuf>>,
    most_watches: usize,
    changes: u64,
}

impl Tree {
    /// Watches all of `root` but `ignored`, with no more than `most_watches`.
    pub fn watch(root: &Path, ignored: &Path, most_watches: usize) -> Result<Self> {
        let mut tree = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            root: root.to_owned(),
            identity: Identity::of(root)?,
            ignored: ignored.to_owned(),
            watches: HashMap::new(),
            most_watches,
            changes: 0,
        };
        tree.add(root, true)?;
        tree.check_root()?;
        Ok(tree)
    }

    /// No event tells that a folder above the root has been moved, after which a path leads nowhere or elsewhere.
    fn check_root(&self) -> Result<()> {
        if Identity::of(&self.root)? != self.identity {
            bail!("{} is now another folder", self.root.display());
        }
        Ok(())
    }

    /// A folder is watched before it is listed, so that nothing can appear there unseen.
    fn add(&mut self, path: &Path, is_folder: bool) -> Result<()> {
        if path == self.ignored {
            return Ok(());
        }
        if self.watches.len() >= self.most_watches {
            bail!("{} has too many files to watch", self.root.display());
        }
        let flags = if path == self.root { CHANGES } else { CHANGES | WatchFlags::DONT_FOLLOW };
        // If it is gone, an event is on its way. That may be of a folder above it, which is then listed again.
        let watch = match inotify::add_watch(&self.inotify, path, flags) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
            watch => watch?,
        };
        if !is_folder {
            self.watches.entry(watch).or_default();
            return Ok(());
        }
        self.watches.insert(watch, Some(path.to_owned()));
        let entries = match fs::read_dir(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            self.add(&entry.path(), entry.file_type()?.is_dir())?;
        }
        Ok(())
    }

    /// A number that has grown with each change so far. After an error, changes may have been missed.
    pub fn changes(&mut self) -> Result<u64> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let inotify = self.inotify.try_clone()?;
        let mut reader = inotify::Reader::new(&inotify, &mut buffer);
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(self.changes),
                event => event?,
            };
            self.changes += 1;
            let what = event.events();
            let folder = self.watches.get(&event.wd()).cloned().flatten();
            let has_left = what.intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF);
            if what.contains(ReadFlags::QUEUE_OVERFLOW) || (has_left && folder.as_ref() == Some(&self.root)) {
                bail!("lost track of {}", self.root.display());
            }
            if what.contains(ReadFlags::IGNORED) {
                self.watches.remove(&event.wd());
            }
            if what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO)
                && let Some(folder) = folder
                && let Some(name) = event.file_name()
            {
                self.add(&folder.join(OsStr::from_bytes(name.to_bytes())), what.contains(ReadFlags::ISDIR))?;
                self.check_root()?;
            }
        }
    }
}

/// It is readable when [`Tree::changes`] has something to count.
impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn shell(folder: &Path, script: &str) {
        assert!(Command::new("sh").args(["-e", "-c", script]).current_dir(folder).status().unwrap().success());
    }

    fn watched(most_watches: usize) -> (tempfile::TempDir, Result<Tree>) {
        let folder = tempfile::tempdir().unwrap();
        shell(folder.path(), "mkdir -p root/a/b root/notes; echo 1 > root/a/b/file");
        let tree = Tree::watch(&folder.path().join("root"), &folder.path().join("root/notes"), most_watches);
        (folder, tree)
    }

    #[test]
    fn every_change_counts_and_reading_does_not() {
        let (folder, tree) = watched(100);
        let mut tree = tree.unwrap();
        for change in [
            "echo 2 > root/a/b/file",
            "chmod +x root/a/b/file",
            "ln root/a/b/file outside",
            "echo 3 > outside",
            "mkdir -p root/new/deep; touch root/new/deep/file; mv root/new root/moved",
            "touch root/moved/deep/other",
            "ln root/moved/deep/other second",
            "mv root/a away",
            "mkdir -p away/c; mv away root/a",
            "touch root/a/c/file",
            "rm -r root/a; mkdir -p root/a/b",
            "ln -s nowhere root/a/b/link",
        ] {
            let before = tree.changes().unwrap();
            shell(folder.path(), change);
            let after = tree.changes().unwrap();
            assert!(after > before, "{change}");
            shell(folder.path(), "grep -r x root || true; echo > root/notes/own");
            assert_eq!(tree.changes().unwrap(), after, "after {change}");
        }
    }

    #[test]
    fn it_gives_up_rather_than_miss_a_change() {
        assert!(watched(3).1.is_err());
        for change in ["touch root/1 root/2", "mv root other", "rm -r root"] {
            let (folder, tree) = watched(5);
            shell(folder.path(), change);
            assert!(tree.unwrap().changes().is_err(), "{change}");
        }
    }

    #[test]
    fn it_gives_up_on_a_file_that_appears_while_a_folder_above_has_been_moved() {
        for change in ["mv cache away", "mv cache away; mkdir -p cache/root/new"] {
            let folder = tempfile::tempdir().unwrap();
            shell(folder.path(), "mkdir -p cache/root");
            let mut tree = Tree::watch(&folder.path().join("cache/root"), Path::new(""), 100).unwrap();
            shell(folder.path(), &format!("{change}; mkdir away/root/new"));
            assert!(tree.changes().is_err(), "{change}");
        }
    }

    #[test]
    fn a_root_that_is_a_symlink_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        shell(folder.path(), "mkdir real; ln -s real root");
        let mut tree = Tree::watch(&folder.path().join("root"), Path::new(""), 100).unwrap();
        shell(folder.path(), "touch real/file");
        assert!(tree.changes().unwrap() > 0);
    }
}
