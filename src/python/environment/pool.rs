//! The environments in the cache. Each serves one live process at a time, which holds a shared lock on its folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};

use super::installation::{self, Installation};
use super::pieces::Pieces;
use super::watcher::Watcher;
use crate::digest::Fields;
use crate::error::{Context, Result};
use crate::python::Wheels;
use crate::store::collect::ENVIRONMENTS;
use crate::store::files;
use crate::system::process;

/// An environment that holds exactly what is locked. Nothing else uses, changes or removes it while this lives.
pub struct Held {
    /// A process that may outlive this one keeps the environment with a shared lock on this.
    pub folder: PathBuf,
    installation: Installation,
    lock: File,
}

/// How to find what has changed in an environment since its last use.
#[derive(Clone, Copy)]
pub enum Scrutiny {
    EveryFile,
    /// For a command that people repeat and wait for. It may leave a [`Watcher`] behind.
    Watched,
}

/// An environment that another may be using by now.
pub struct Released(Installation);

impl Released {
    /// That is safe under a live process, since each file appears whole, and Python holds it against its source.
    pub fn adopt_bytecode(&self, wheels: &Wheels<'_>) -> Result<()> {
        self.0.adopt_bytecode(wheels)
    }
}

fn installation_in(folder: &Path) -> Installation {
    Installation { prefix: folder.join("python"), bytecode: Some(folder.join("bytecode")) }
}

impl Held {
    pub fn prefix(&self) -> &Path {
        &self.installation.prefix
    }

    /// Where the bytecode of the prefix lasts from one process to the next.
    pub fn bytecode(&self) -> PathBuf {
        self.installation.bytecode.clone().unwrap_or_default()
    }

    pub fn adopt_bytecode(&self, wheels: &Wheels<'_>) -> Result<()> {
        self.installation.adopt_bytecode(wheels)
    }

    pub fn release(self) -> Released {
        Released(self.installation)
    }

    /// Has a child keep the environment, even if this process is killed. It has to start while this lives.
    pub fn share_with(&self, command: &mut Command) {
        let lock = self.lock.as_raw_fd();
        // SAFETY: the descriptor is open, and one system call is allowed between `fork` and `exec`.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(BorrowedFd::borrow_raw(lock), FdFlags::empty())?)) };
    }

    /// Hands the environment to the program that takes this process's place.
    pub fn keep_across_exec(&self) -> Result<()> {
        Ok(process::keep_across_exec(&self.lock)?)
    }
}

impl Wheels<'_> {
    /// An environment with every locked package. `editable` has the folder of each editable source.
    pub fn environment(&self, editable: &[PathBuf], scrutiny: Scrutiny) -> Result<Held> {
        self.require_runnable()?;
        let held = self.take_idle()?;
        let is_new = held.installation.seal().is_none();
        files::create_folder(&held.bytecode())?;
        let scratch = held.installation.notes("scratch");
        let watcher = match scrutiny {
            Scrutiny::EveryFile => None,
            Scrutiny::Watched => Watcher::of(self.session, held.prefix()),
        };
        let pieces = Pieces::new(*self, held.prefix(), &scratch, editable, BTreeMap::new());
        held.installation.update(&pieces, watcher.as_ref())?;
        if is_new {
            held.adopt_bytecode(self)?;
        }
        Ok(held)
    }

    /// An idle one with the same packages, or else one that this set has had, or else a new one.
    fn take_idle(&self) -> Result<Held> {
        let store = &self.session.store;
        let parent = store.folder(ENVIRONMENTS);
        let mut family = Fields::new();
        family.set("interpreter", self.interpreter_digest()).set("cache", parent.display());
        let _choosing = store.lock(&family.key("environments/1"))?;
        let packages = installation::packages_of(self);
        let owner = installation::owner_of(self);
        let mut own = None;
        let mut number = 0;
        let name = loop {
            // Half a digest is plenty, and keeps the `#!` lines that hold this path short.
            let name = family.clone().set("number", number).key("environments/1").hex()[..32].to_owned();
            let folder = parent.join(&name);
            if !folder.exists() {
                break own.unwrap_or(name);
            }
            if !files::has_holders(&folder) {
                match installation_in(&folder).seal() {
                    Some(seal) if seal.packages == packages => break name,
                    Some(seal) if seal.owner != owner => {}
                    _ => _ = own.get_or_insert(name),
                }
            }
            number += 1;
        };
        let folder = store.folder(&format!("{ENVIRONMENTS}/{name}"));
        files::create_folder(&folder)?;
        let lock = File::open(&folder).on_path("open", &folder)?;
        lock.lock_shared().on_path("lock", &folder)?;
        Ok(Held { installation: installation_in(&folder), folder, lock })
    }
}
