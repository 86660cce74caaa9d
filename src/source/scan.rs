//! Walks a folder into a [`Tree`].

use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::hashes::hash_files;
use super::ignore::Ignore;
use super::tree::{Entry, Tree};
use crate::base::error::{Context, Error, Place, Placed, Result, SourceFile};
use crate::base::{process, reach, text};
use crate::error;
use crate::manifest::spec::SourceSpec;
use crate::session::Session;

pub fn scan(session: &Session<'_>, root: &Path, spec: &SourceSpec, skipped: &[PathBuf]) -> Result<Tree> {
    let root = root.canonicalize().on_path("read", root)?;
    let metadata = root.metadata().on_path("read", &root)?;
    let mut tree = Tree::default();
    let files = match metadata.is_dir() {
        true => {
            let mut patterns = if spec.dockerignore { dockerignore(&root)? } else { Vec::new() };
            patterns.extend(spec.exclude.iter().cloned());
            let skipped: Vec<PathBuf> = skipped.iter().filter_map(|path| path.canonicalize().ok()).collect();
            walk(&root, &Ignore::new(&patterns)?, &skipped, &mut tree)?
        }
        false if metadata.is_file() => vec![(String::new(), metadata)],
        false => {
            return Err(error!("{} is neither a folder nor a file", root.display()).help("name a folder or a file"));
        }
    };
    let contents = hash_files(session, &root, &files)?;
    for ((path, metadata), content) in files.into_iter().zip(contents) {
        // Git keeps the owner's bit alone, and so does this.
        tree.entries.insert(path, Entry::File { content, executable: metadata.permissions().mode() & 0o100 != 0 });
    }
    Ok(tree)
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

/// Puts the symlinks into `tree`, and returns the files.
fn walk(root: &Path, ignore: &Ignore, skipped: &[PathBuf], tree: &mut Tree) -> Result<Vec<(String, Metadata)>> {
    let (mut files, mut errors) = (Vec::new(), Vec::new());
    let mut folders = vec![(String::new(), None)];
    while let Some((prefix, inherited)) = folders.pop() {
        process::check_interrupt()?;
        let folder = root.join(&prefix);
        for entry in fs::read_dir(&folder).on_path("read", &folder)? {
            let entry = entry.on_path("read", &folder)?;
            let (name, full) = (entry.file_name(), entry.path());
            let path = format!("{prefix}{}", name.to_string_lossy());
            let verdict = ignore.judge(&path, inherited);
            let kind = entry.file_type().on_path("read", &full)?;
            let left_out = if kind.is_dir() { ignore.prunes(&path, verdict) } else { ignore.excludes(verdict) };
            if left_out || ignore.is_always_left_out(&path[prefix.len()..]) || skipped.contains(&full) {
                continue;
            }
            let remedy = || format!("add `{path}` to the source's `exclude`, or to .dockerignore");
            if name.to_str().is_none() {
                errors.push(error!("the name of `{path}` is not UTF-8").help("rename it, or exclude it"));
            } else if kind.is_dir() {
                folders.push((format!("{path}/"), verdict));
            } else if kind.is_symlink() {
                let target = fs::read_link(&full).on_path("read", &full)?;
                if leaves(root, &path, &target) {
                    errors.push(
                        error!("the symlink `{path}` leaves the source: it points to {}", target.display())
                            .help(remedy()),
                    );
                }
                tree.entries.insert(path, Entry::Symlink(target.to_string_lossy().into_owned()));
            } else if kind.is_file() {
                files.push((path, entry.metadata().on_path("read", &full)?));
            }
        }
    }
    Error::all(errors)?;
    Ok(files)
}

/// Whether the symlink at `path` below `root` leads out of that.
pub fn leaves(root: &Path, path: &str, target: &Path) -> bool {
    // Each step counts: another symlink on the way can lead out, and a way back in by name breaks when `root` moves.
    let folder = root.join(path).with_file_name("");
    target.ancestors().any(|start| !reach::real(&folder.join(start)).starts_with(root))
}
