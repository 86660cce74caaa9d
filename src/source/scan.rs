//! Walks a folder into a [`Tree`].

use std::fs;
use std::path::{Path, PathBuf};

use super::hashes::{self, Stamp};
use super::ignore::{Ignore, Verdict};
use super::tree::{Entry, Tree};
use crate::base::digest::Digest;
use crate::base::error::{Context, Error, Result};
use crate::base::place::{Place, Placed, SourceFile};
use crate::base::{process, reach, text};
use crate::error;
use crate::manifest::spec::SourceSpec;
use crate::session::Session;

/// The files of a source, before any of them is read.
pub struct Listing {
    root: PathBuf,
    files: Vec<(String, Stamp)>,
    links: Vec<(String, String)>,
}

impl Listing {
    pub fn of(session: &Session<'_>, root: &Path, spec: &SourceSpec, skipped: &[PathBuf]) -> Result<Self> {
        let root = root.canonicalize().on_path("read", root)?;
        let metadata = root.metadata().on_path("read", &root)?;
        let mut this = Self { root, files: Vec::new(), links: Vec::new() };
        if metadata.is_file() {
            this.files.push((String::new(), Stamp::of(&metadata)));
            return Ok(this);
        } else if !metadata.is_dir() {
            return Err(
                error!("{} is neither a folder nor a file", this.root.display()).help("name a folder or a file")
            );
        }
        let mut patterns = if spec.dockerignore { dockerignore(&this.root)? } else { Vec::new() };
        patterns.extend(spec.exclude.iter().cloned());
        let inner =
            |path: &PathBuf| Some(path.canonicalize().ok()?.strip_prefix(&this.root).ok()?.to_str()?.to_owned());
        let (ignore, skipped) = (Ignore::new(&patterns)?, skipped.iter().filter_map(inner).collect::<Vec<_>>());
        let (mut folders, mut errors) = (vec![(String::new(), None)], Vec::new());
        while !folders.is_empty() {
            let level = session.cpu.map(&folders, |folder| list(&this.root, &ignore, &skipped, folder))?;
            folders.clear();
            for found in level {
                folders.extend(found.folders);
                this.files.extend(found.files);
                this.links.extend(found.links);
                errors.extend(found.errors);
            }
        }
        Error::all(errors).map(|()| this)
    }

    /// Whether any of the files is at or below a path.
    pub fn holds(&self, inner: &Path) -> bool {
        self.files.iter().any(|(path, _)| Path::new(path).starts_with(inner))
    }

    /// Stays the same for as long as the tree does. Absent if a file has changed too recently to tell.
    pub fn fingerprint(&self) -> Option<Digest> {
        let (mut bytes, now) = (serde_json::to_vec(&self.links).ok()?, hashes::now());
        for (path, stamp) in &self.files {
            bytes.extend_from_slice(path.as_bytes());
            bytes.push(0);
            stamp.is_settled(now).then(|| stamp.write_to(&mut bytes))?;
        }
        Some(Digest::of(bytes))
    }

    pub fn hash(self, session: &Session<'_>) -> Result<Tree> {
        let contents = hashes::hash_files(session, &self.root, &self.files)?;
        let files = self
            .files
            .into_iter()
            .zip(contents)
            .map(|((path, stamp), content)| (path, Entry::File { content, executable: stamp.is_executable() }));
        Ok(Tree {
            entries: files.chain(self.links.into_iter().map(|(path, target)| (path, Entry::Symlink(target)))).collect(),
        })
    }
}

fn dockerignore(root: &Path) -> Result<Vec<Placed<String>>> {
    let path = root.join(".dockerignore");
    // An error would quote the file, and a symlink in a stranger's source can point at any of the user's.
    if !path.canonicalize().is_ok_and(|real| real.is_file() && real.starts_with(root)) {
        return Ok(Vec::new());
    }
    let file = SourceFile::new(&path, &path.display().to_string(), text::read(&path)?);
    Ok(file.lines().map(|(line, place): (&str, Place)| Placed { value: line.to_owned(), place }).collect())
}

/// What one folder holds.
#[derive(Default)]
struct Found {
    folders: Vec<(String, Verdict)>,
    files: Vec<(String, Stamp)>,
    links: Vec<(String, String)>,
    errors: Vec<Error>,
}

fn list(root: &Path, ignore: &Ignore, skipped: &[String], (prefix, inherited): &(String, Verdict)) -> Result<Found> {
    process::check_interrupt()?;
    let (folder, mut found) = (root.join(prefix), Found::default());
    for entry in fs::read_dir(&folder).on_path("read", &folder)? {
        let entry = entry.on_path("read", &folder)?;
        let (name, unreadable) = (entry.file_name(), || format!("cannot read {}", entry.path().display()));
        let path = [prefix, &*name.to_string_lossy()].concat();
        let (verdict, kind) = (ignore.judge(&path, *inherited), entry.file_type().context(unreadable)?);
        let left_out = if kind.is_dir() { ignore.prunes(&path, verdict) } else { ignore.excludes(verdict) };
        if left_out || ignore.is_always_left_out(&path[prefix.len()..]) || skipped.contains(&path) {
            continue;
        }
        if name.to_str().is_none() {
            found.errors.push(error!("the name of `{path}` is not UTF-8").help("rename it, or exclude it"));
        } else if kind.is_dir() {
            found.folders.push((format!("{path}/"), verdict));
        } else if kind.is_symlink() {
            let target = fs::read_link(entry.path()).context(unreadable)?;
            if leaves(root, &path, &target) {
                let error = error!("the symlink `{path}` leaves the source: it points to {}", target.display());
                found.errors.push(error.help(format!("add `{path}` to the source's `exclude`, or to .dockerignore")));
            }
            found.links.push((path, target.to_string_lossy().into_owned()));
        } else if kind.is_file() {
            found.files.push((path, Stamp::of(&entry.metadata().context(unreadable)?)));
        }
    }
    Ok(found)
}

/// Whether the symlink at `path` below `root` leads out of that.
pub fn leaves(root: &Path, path: &str, target: &Path) -> bool {
    // Each step counts: another symlink on the way can lead out, and a way back in by name breaks when `root` moves.
    let folder = root.join(path).with_file_name("");
    target.ancestors().any(|start| !reach::real(&folder.join(start)).starts_with(root))
}
