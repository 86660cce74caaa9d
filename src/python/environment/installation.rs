//! A prefix that is brought to what the lock says by changing only what differs, whoever has made it differ.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::NOTES;
use super::listing::{Changes, Inspection, Listing, Moment};
use super::pieces::Pieces;
use super::wanted::Wanted;
use super::watcher::{Mark, Watcher};
use crate::digest::Digest;
use crate::error::{Context, Result};
use crate::python::{PREFIX, Wheels};
use crate::report::Progress;
use crate::rootfs::{join, split};
use crate::store::files;

const PYCACHE: &str = "__pycache__";

/// It is written last and removed first, so a prefix that has one was whole at its `moment`.
#[derive(Serialize, Deserialize)]
pub struct Seal {
    prefix: PathBuf,
    /// Stands for the interpreter and the packages.
    pub packages: Digest,
    /// Stands for the manifest and the set of wheels that it was last changed for.
    pub owner: Digest,
    pieces: Vec<Digest>,
    shared: BTreeSet<String>,
    moment: Moment,
}

pub struct Installation {
    pub prefix: PathBuf,
    /// Where Python keeps the prefix's bytecode, if not in `__pycache__`.
    pub bytecode: Option<PathBuf>,
}

pub fn packages_of(wheels: &Wheels<'_>) -> Digest {
    wheels.fields().key("environment/1")
}

pub fn owner_of(wheels: &Wheels<'_>) -> Digest {
    Digest::of(format!("{} {}", wheels.tools.manifest.files[0].display(), wheels.id))
}

/// Nothing can be removed from a folder that a run has made read-only.
fn make_writable(folder: &Path) -> Result<()> {
    if folder.metadata().is_ok_and(|own| own.permissions().readonly()) {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).on_path("change", folder)?;
    }
    Ok(())
}

impl Installation {
    pub fn notes(&self, name: &str) -> PathBuf {
        self.prefix.join(NOTES).join(name)
    }

    /// Scripts and some libraries hold their prefix, so the seal of one that has been moved does not count.
    pub fn seal(&self) -> Option<Seal> {
        files::read_json(&self.notes("seal")).filter(|seal: &Seal| seal.prefix == self.prefix)
    }

    fn listing_path(&self, piece: &Digest) -> PathBuf {
        self.notes("listings").join(piece.hex())
    }

    /// What has changed since the seal, and each piece's listing. Absent if one has been lost.
    fn inspect(&self, wheels: &Wheels<'_>, seal: &Seal) -> Result<Option<(Changes, Vec<Listing>)>> {
        let prefix = fs::File::open(&self.prefix).on_path("open", &self.prefix)?;
        let inspection = Inspection { prefix, since: seal.moment, shared: &seal.shared };
        let mut paths: Vec<(usize, PathBuf)> =
            seal.pieces.iter().map(|piece| self.listing_path(piece)).enumerate().collect();
        // The longest come first, so that the threads end together.
        paths.sort_by_cached_key(|(_, path)| Reverse(path.metadata().map_or(0, |file| file.len())));
        let found = wheels.session.cpu.map(&paths, |(position, path)| {
            let Some(listing) = Listing::read(path) else { return Ok(None) };
            let mut changes = Changes::default();
            for (folder, entries) in listing.folders() {
                inspection.look_at(folder, entries, &mut changes);
            }
            Ok(Some((*position, changes, listing)))
        })?;
        let Some(mut found) = found.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        found.sort_by_key(|(position, ..)| *position);
        let mut all = Changes::default();
        let mut kept = Vec::new();
        for (_, changes, listing) in found {
            all.folders.extend(changes.folders);
            all.files.extend(changes.files);
            kept.push(listing);
        }
        Ok(Some((all, kept)))
    }

    /// Each piece's listing. Absent if one has been lost.
    fn listings(&self, seal: &Seal) -> Option<Vec<Listing>> {
        seal.pieces.iter().map(|piece| Listing::read(&self.listing_path(piece))).collect()
    }

    /// Notes that the prefix was whole at the watcher's `mark`, or else has it watched from now on.
    fn vouch(&self, watcher: Option<&Watcher<'_>>, mark: Option<Mark>, listings: &[&Listing]) -> Result<()> {
        if let Some(mark) = mark {
            // Without it, the next `exec` looks at every file, so a full disk need not stop this one.
            let _ = fs::write(self.notes("mark"), serde_json::to_vec(&mark)?);
        } else if let Some(watcher) = watcher {
            watcher.start(|| listings.iter().map(|listing| listing.file_count()).sum());
        }
        Ok(())
    }

    /// Returns whether it has written or removed any file. Nothing else may be using the prefix.
    pub fn update(&self, pieces: &Pieces<'_>, watcher: Option<&Watcher<'_>>) -> Result<bool> {
        let wheels = &pieces.wheels;
        let keys: Vec<Digest> = pieces.all.iter().map(|piece| pieces.key(piece)).collect();
        let mut changes = Changes::default();
        let mut installed = Vec::new();
        if let Some(seal) = self.seal() {
            let mark = watcher.and_then(Watcher::mark);
            if mark.is_some() && mark == files::read_json(&self.notes("mark")) {
                if seal.pieces == keys {
                    return Ok(false);
                }
                installed.extend(seal.pieces.iter().copied().zip(self.listings(&seal).unwrap_or_default()));
            } else if let Some((found, listings)) = self.inspect(wheels, &seal)? {
                if seal.pieces == keys && found.is_empty() {
                    self.vouch(watcher, mark, &Vec::from_iter(&listings))?;
                    return Ok(false);
                }
                changes = found;
                installed.extend(seal.pieces.into_iter().zip(listings));
            }
        }
        files::remove(pieces.scratch)?;
        files::create_folder(pieces.scratch)?;

        let listing_of = |key: &Digest| installed.iter().find(|(own, _)| own == key).map(|(_, listing)| listing);
        let mut added: Vec<usize> = (0..keys.len()).filter(|position| listing_of(&keys[*position]).is_none()).collect();
        added.sort_by_key(|position| Reverse(pieces.weight(&pieces.all[*position])));
        pieces.fetch(added.iter().map(|position| &pieces.all[*position]))?;
        let bytes = added.iter().map(|position| pieces.weight(&pieces.all[*position])).sum();
        let progress = if bytes == 0 {
            Progress::hidden()
        } else {
            wheels.session.reporter.progress("Installing", wheels.id, Some(bytes))
        };
        let new = wheels.session.cpu.map(&added, |position| pieces.list(&pieces.all[*position]))?;
        let mut listings = Vec::new();
        for (position, key) in keys.iter().enumerate() {
            let index = added.iter().position(|own| *own == position);
            listings.extend(index.map(|index| &new[index]).or_else(|| listing_of(key)));
        }
        let wanted = Wanted::of(&listings);

        files::remove(&self.notes("seal"))?;
        let removed: Vec<_> = installed.iter().filter(|(key, _)| !keys.contains(key)).collect();
        for listing in new.iter().chain(removed.iter().map(|(_, listing)| listing)) {
            for (folder, entries) in listing.folders() {
                changes.folders.insert(folder.to_owned());
                changes.files.extend(entries.map(|entry| join(folder, entry.name)));
            }
        }
        for folder in &changes.folders {
            if wanted.has_folder(folder) {
                self.sweep(folder, &wanted, &mut changes.files)?;
            }
        }
        let has_changed = !changes.files.is_empty();
        self.write(pieces, &wanted, changes.files, &progress)?;

        for (key, _) in removed {
            files::remove(&self.listing_path(key))?;
        }
        files::create_folder(&self.notes("listings"))?;
        for (position, listing) in added.iter().zip(&new) {
            listing.write(&self.listing_path(&keys[*position]))?;
        }
        let mark = watcher.and_then(Watcher::mark);
        let seal = Seal {
            prefix: self.prefix.clone(),
            packages: packages_of(wheels),
            owner: owner_of(wheels),
            pieces: keys,
            shared: wanted.shared(),
            moment: Moment::next(&self.notes("clock"))?,
        };
        // One that is cut short counts as absent.
        fs::write(self.notes("seal"), serde_json::to_vec(&seal)?).on_path("write", &self.notes("seal"))?;
        self.vouch(watcher, mark, &listings)?;
        Ok(has_changed)
    }

    /// Removes from a folder what does not belong there, and adds the paths concerned to `stale`.
    /// The folders above it have been swept, so that no symlink can lead out of the prefix.
    fn sweep(&self, folder: &str, wanted: &Wanted<'_>, stale: &mut Vec<String>) -> Result<()> {
        let full_path = self.prefix.join(folder);
        self.restore_mode(&full_path);
        let entries = match fs::read_dir(&full_path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            entries => entries.on_path("read", &full_path)?,
        };
        make_writable(&full_path)?;
        for entry in entries {
            let entry = entry.on_path("read", &full_path)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = join(folder, &name);
            let is_wanted_folder = wanted.has_folder(&path);
            let belongs = if entry.file_type()?.is_dir() {
                is_wanted_folder || path == NOTES || (name == PYCACHE && self.bytecode.is_none())
            } else {
                wanted.owner(folder, &name).is_some()
            };
            if belongs {
                continue;
            }
            for inner in WalkDir::new(entry.path()).follow_root_links(false).into_iter().flatten() {
                if inner.file_type().is_dir() {
                    make_writable(inner.path())?;
                }
            }
            files::remove(&entry.path())?;
            if let Some(bytecode) = &self.bytecode {
                files::remove(&bytecode.join(&path))?;
            }
            // A symlink has stood in for the folder, and its files were taken for ours.
            if is_wanted_folder {
                stale.extend(wanted.files_below(&path));
            }
            stale.push(path);
        }
        Ok(())
    }

    /// The folder of notes has the mode that every folder was made with. Another user's folder is left as it is.
    fn restore_mode(&self, folder: &Path) {
        if let (Ok(own), Ok(usual)) = (folder.symlink_metadata(), self.prefix.join(NOTES).metadata())
            && own.is_dir()
            && own.permissions() != usual.permissions()
        {
            let _ = fs::set_permissions(folder, usual.permissions());
        }
    }

    /// Writes those of `stale` that are wanted, and forgets the bytecode of all.
    fn write(&self, pieces: &Pieces<'_>, wanted: &Wanted<'_>, stale: Vec<String>, progress: &Progress) -> Result<()> {
        let with_modules: HashSet<&str> =
            stale.iter().filter(|path| path.ends_with(".py")).map(|path| split(path).0).collect();
        for folder in with_modules.into_iter().filter(|folder| wanted.has_folder(folder)) {
            self.forget_bytecode(folder, wanted)?;
        }
        let mut work: Vec<_> = pieces.all.iter().map(|piece| (piece, HashSet::new())).collect();
        for path in stale {
            let (folder, name) = split(&path);
            if let Some(position) = wanted.owner(folder, name) {
                work[position].1.insert(path);
            }
        }
        work.retain(|(_, paths)| !paths.is_empty());
        work.sort_by_key(|(piece, _)| Reverse(pieces.weight(piece)));
        pieces.fetch(work.iter().map(|(piece, _)| *piece))?;
        pieces.wheels.session.cpu.map(&work, |(piece, paths)| {
            pieces.write(piece, paths)?;
            progress.advance(pieces.weight(piece));
            Ok(())
        })?;
        Ok(())
    }

    fn bytecode_of(&self, folder: &str) -> PathBuf {
        match &self.bytecode {
            Some(bytecode) => bytecode.join(folder),
            None => self.prefix.join(folder).join(PYCACHE),
        }
    }

    fn forget_bytecode(&self, folder: &str, wanted: &Wanted<'_>) -> Result<()> {
        let cache = self.bytecode_of(folder);
        let shipped = join(folder, PYCACHE);
        for name in files::children(&cache).on_path("read", &cache)? {
            if name.ends_with(".pyc") && wanted.owner(&shipped, &name).is_none() {
                files::remove(&cache.join(name))?;
            }
        }
        Ok(())
    }

    /// Takes the bytecode that has been compiled for an image. Python holds each file against the hash of its source.
    pub fn adopt_bytecode(&self, wheels: &Wheels<'_>) -> Result<()> {
        let of_packages = wheels.locked.packages.iter().filter_map(|package| wheels.cached_bytecode(package));
        for tree in of_packages.chain(wheels.cached_library_bytecode()) {
            let root = tree.join(&PREFIX[1..]);
            for entry in WalkDir::new(&root).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
                let path = entry.path().strip_prefix(&root)?.to_string_lossy();
                let (folder, _) = split(split(&path).0);
                let target = self.bytecode_of(folder).join(entry.file_name());
                if !target.exists() {
                    files::link(entry.path(), &target)?;
                }
            }
        }
        Ok(())
    }
}
