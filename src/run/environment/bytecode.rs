//! Where a local process keeps bytecode: in the cache, where it changes neither a source's key nor the environment.
//!
//! Python trusts bytecode whose source has the same size and the same second. So what an edit may have outdated is
//! removed before each start, by the source's change time, which no edit can keep. A locked interpreter also looks for
//! itself, at each import (`fresh_bytecode.py`).

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::digest::Digest;
use crate::error::{Context, Result};
use crate::project::Project;
use crate::python::environment::Held;
use crate::store::files;

/// The longest that Python is taken to need from reading a source to writing its bytecode.
const COMPILING_SECONDS: i64 = 2;

/// The folder for `PYTHONPYCACHEPREFIX`, below which Python repeats the path of each source.
pub fn prepare(project: &Project<'_>, python: Option<&Held>) -> Result<PathBuf> {
    let folder = &project.manifest.folder;
    // Another folder may be moved to the project's path.
    let inode = folder.metadata().on_path("read", folder)?.ino();
    let own = Digest::of(format!("{} {inode}", folder.display())).short();
    let cache = project.session.store.folder("bytecode").join(own);
    for entry in WalkDir::new(&cache).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let source = source_of(&cache, &entry)?;
        let changed = match python {
            Some(_) => source.metadata().map(|source| source.ctime()),
            None => last_change_on_way(&source, folder),
        };
        let compiled = entry.metadata().map_or(0, |bytecode| bytecode.mtime());
        if !changed.is_ok_and(|changed| changed + COMPILING_SECONDS < compiled) {
            // Another process may be removing it too.
            let _ = fs::remove_file(entry.path());
        }
    }
    // An environment keeps its own bytecode in step with its files, for every project that uses it.
    if let Some(python) = python {
        let link = cache.join(python.prefix().strip_prefix("/")?);
        if !link.is_symlink() {
            files::remove_folder(&link)?;
            files::create_parent(&link)?;
            std::os::unix::fs::symlink(python.bytecode(), &link).on_path("create", &link)?;
        }
    }
    Ok(cache)
}

fn source_of(cache: &Path, bytecode: &DirEntry) -> Result<PathBuf> {
    let name = bytecode.file_name().to_string_lossy();
    let module = name.split('.').next().unwrap_or_default();
    let inner = bytecode.path().strip_prefix(cache)?;
    Ok(Path::new("/").join(inner).with_file_name(format!("{module}.py")))
}

/// Moving a folder or a symlink puts another file at a path, and leaves that file's change time alone.
fn last_change_on_way(path: &Path, project: &Path) -> io::Result<i64> {
    let mut last = 0;
    for step in path.ancestors().take_while(|step| !project.starts_with(step)) {
        let own = step.symlink_metadata()?;
        last = last.max(own.ctime());
        if own.is_symlink() {
            last = last.max(last_change_on_way(&step.canonicalize()?, project)?);
        }
    }
    Ok(last)
}
