//! What an environment is made of. Of two pieces that have the same path, the later one wins.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use walkdir::WalkDir;

use super::listing::{Listing, ListingBuilder};
use crate::digest::{Digest, Fields};
use crate::error::{Context, Result};
use crate::lockfile::Package;
use crate::python::conda::{self, System};
use crate::python::wheel::{self, Content, Scheme, Wheel};
use crate::python::{Wheels, editable, groups};
use crate::store::files;
use crate::system::mutex::Lazy;

const START_PIP: &str = include_str!("start_pip.py");
const FRESH_BYTECODE: &str = include_str!("fresh_bytecode.py");
const NOT_LOCKED: &str = include_str!("not_locked.py");
/// These run the user's code in their own Python, so the machine's would use none of the locked packages.
const RUNNERS: [&str; 5] = ["coverage", "ipython", "ipython3", "py.test", "pytest"];
/// Files from this size on are most of an environment's bytes, and nobody edits them.
const SHARED_FROM: u64 = 256 << 10;

pub enum Piece<'a> {
    /// Texts that `mxb` writes, by their path. Those in `bin` are programs.
    Own(BTreeMap<String, String>),
    Interpreter,
    Package(&'a Package),
}

/// The pieces of one set of wheels, for one prefix.
pub struct Pieces<'a> {
    pub wheels: Wheels<'a>,
    pub prefix: &'a Path,
    pub all: Vec<Piece<'a>>,
    /// A folder on the prefix's file system.
    pub scratch: &'a Path,
    scheme: Scheme,
    interpreter: Lazy<Arc<TempDir>>,
}

/// What `mxb` adds to every environment, by path: programs that hide the machine's, and where the editable sources are.
pub fn own_texts(wheels: &Wheels<'_>, scheme: &Scheme, editable: &[PathBuf]) -> BTreeMap<String, String> {
    let version = wheels.short_version();
    let mut texts = BTreeMap::new();
    for name in ["pip", "pip3", &format!("pip{version}")] {
        texts.insert(format!("bin/{name}"), format!("{}\n{START_PIP}", wheel::shebang(&scheme.python)));
    }
    for name in RUNNERS {
        texts.insert(format!("bin/{name}"), format!("{}\n{NOT_LOCKED}", wheel::shebang(&scheme.python)));
    }
    if !editable.is_empty() {
        let path = format!("{}/{}", Scheme::site_packages(&version), editable::PATH_FILE);
        texts.insert(path, editable::path_file(editable));
    }
    texts
}

impl<'a> Pieces<'a> {
    /// `editable` has the folder of each editable source.
    pub fn new(
        wheels: Wheels<'a>,
        prefix: &'a Path,
        scratch: &'a Path,
        editable: &[PathBuf],
        mut own: BTreeMap<String, String>,
    ) -> Self {
        let scheme = Scheme::new(&prefix.to_string_lossy(), &wheels.short_version());
        own.extend(own_texts(&wheels, &scheme, editable));
        // Sources change here while programs run, so Python itself has to notice every edit.
        let site = Scheme::site_packages(&wheels.short_version());
        own.insert(format!("{site}/_mxb_fresh_bytecode.py"), FRESH_BYTECODE.to_owned());
        own.insert(format!("{site}/_mxb_fresh_bytecode.pth"), "import _mxb_fresh_bytecode\n".to_owned());
        let mut all = vec![Piece::Own(own), Piece::Interpreter];
        all.extend(groups::group(&wheels.locked.packages, groups::USUAL_MOST).concat().into_iter().map(Piece::Package));
        Self { wheels, prefix, all, scratch, scheme, interpreter: Lazy::default() }
    }

    pub fn key(&self, piece: &Piece<'_>) -> Digest {
        match piece {
            Piece::Own(texts) => Digest::of(serde_json::json!(texts).to_string()),
            Piece::Interpreter => self.wheels.interpreter_digest(),
            Piece::Package(package) => self.wheels.content_of(package),
        }
    }

    /// Roughly how long it takes to install.
    pub fn weight(&self, piece: &Piece<'_>) -> u64 {
        match piece {
            Piece::Own(_) => 0,
            Piece::Interpreter => self.wheels.locked.interpreter.iter().map(|part| part.size).sum(),
            Piece::Package(package) => package.size.unwrap_or(0),
        }
    }

    pub fn fetch<'p>(&self, pieces: impl Iterator<Item = &'p Piece<'p>>) -> Result<()> {
        let mut packages = Vec::new();
        for piece in pieces {
            if let Piece::Package(package) = piece {
                packages.push(*package);
            }
        }
        self.wheels.fetch_packages(packages)
    }

    /// The interpreter's files, set up for the prefix and waiting to be moved there.
    fn staged_interpreter(&self) -> Result<Arc<TempDir>> {
        self.interpreter.get(|| {
            let staged = TempDir::new_in(self.scratch).on_path("write to", self.scratch)?;
            let packages = &self.wheels.locked.interpreter;
            conda::install(self.wheels.session, packages, System::host()?.subdir, staged.path(), self.prefix)?;
            Ok(staged.into())
        })
    }

    /// What a piece that has been fetched would install.
    pub fn list(&self, piece: &Piece<'_>) -> Result<Listing> {
        let mut listing = ListingBuilder::default();
        match piece {
            Piece::Own(texts) => {
                for (path, text) in texts {
                    listing.add(path, Some(text.len() as u64));
                }
            }
            Piece::Interpreter => {
                let staged = self.staged_interpreter()?;
                // The bytecode that conda ships is checked against times that the files no longer have.
                let walk = WalkDir::new(staged.path()).into_iter();
                for entry in walk.filter_entry(|entry| entry.file_name() != "__pycache__") {
                    let entry = entry?;
                    if !entry.file_type().is_dir() {
                        let path = entry.path().strip_prefix(staged.path())?;
                        let size = if entry.path_is_symlink() { None } else { Some(entry.metadata()?.len()) };
                        listing.add(&path.to_string_lossy(), size);
                    }
                }
            }
            Piece::Package(package) => {
                let wheel = self.wheels.open(package)?;
                for file in self.wheels.blame(package, wheel.layout(&self.scheme))? {
                    listing.add(&file.path, Some(wheel.size_of(&file)));
                }
            }
        }
        Ok(listing.finish())
    }

    /// Writes those of a piece's files that are among `paths`, in place of what is there.
    pub fn write(&self, piece: &Piece<'_>, paths: &HashSet<String>) -> Result<()> {
        match piece {
            Piece::Own(texts) => {
                for (path, text) in texts.iter().filter(|(path, _)| paths.contains(*path)) {
                    let target = self.prefix.join(path);
                    let mut file = files::create(&target, path.starts_with("bin/"))?;
                    file.write_all(text.as_bytes()).on_path("write", &target)?;
                }
                Ok(())
            }
            Piece::Interpreter => {
                let staged = self.staged_interpreter()?;
                for path in paths {
                    let target = self.prefix.join(path);
                    files::create_parent(&target)?;
                    fs::rename(staged.path().join(path), &target).on_path("write", &target)?;
                }
                Ok(())
            }
            Piece::Package(package) => {
                let wheel = self.wheels.open(package)?;
                self.wheels.blame(package, self.write_package(package, &wheel, paths))
            }
        }
    }

    fn write_package(&self, package: &Package, wheel: &Wheel, paths: &HashSet<String>) -> Result<()> {
        let shared = self.shared_files(package, wheel)?;
        let _permit = self.wheels.session.cpu.acquire()?;
        for file in wheel.layout(&self.scheme)?.iter().filter(|file| paths.contains(&file.path)) {
            match (&file.content, &shared) {
                (Content::Entry(index), Some(shared)) if wheel.size_of(file) >= SHARED_FROM => {
                    files::link(&shared.join(index.to_string()), &self.prefix.join(&file.path))?;
                }
                _ => wheel.write(file, self.prefix)?,
            }
        }
        Ok(())
    }

    /// A folder with a wheel's large files, by their index. All environments link to them, so they are read-only.
    /// That would not stop root, who gets copies.
    fn shared_files(&self, package: &Package, wheel: &Wheel) -> Result<Option<PathBuf>> {
        let session = self.wheels.session;
        let entries = &wheel.archive.entries;
        let large: Vec<usize> = (0..entries.len()).filter(|index| entries[*index].size >= SHARED_FROM).collect();
        if large.is_empty() || rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        let key = Fields::new().set("wheel", self.wheels.content_of(package)).key("large-files/1");
        let unpack = |folder: &Path| {
            let _permit = session.cpu.acquire()?;
            for index in large {
                let file = files::create(&folder.join(index.to_string()), false)?;
                wheel.copy(index, &file)?;
                file.set_permissions(Permissions::from_mode(if wheel.is_executable(index) { 0o555 } else { 0o444 }))?;
            }
            Ok(())
        };
        session.store.tree(&key, unpack).map(Some)
    }
}
