//! The locked environment on this machine: the same interpreter and the same files as in the image.
//!
//! A live process has its environment to itself (`pool`). Whatever it leaves there is undone before the next one starts.

mod installation;
mod listing;
mod pieces;
mod pool;
mod venv;
mod wanted;
pub mod watcher;

use std::path::PathBuf;

pub use pieces::own_texts;
pub use pool::{Held, Released, Scrutiny};

use super::conda::{self, System};
use super::wheel::{Scheme, Wheel};
use super::{Wheels, groups};
use crate::digest::Fields;
use crate::error;
use crate::error::Result;
use crate::lockfile::{CondaPackage, Package};
use crate::names::platform::Platform;
use crate::store::files;
use crate::system::process;

/// The folder in a prefix that has `mxb`'s own notes.
const NOTES: &str = ".mxb";
/// A symlink to the place that an environment was made for.
const PREFIX_MARKER: &str = ".mxb-prefix";

impl Wheels<'_> {
    fn require_runnable(&self) -> Result<()> {
        if self.locked.system.is_some() {
            let error = error!("`{}` relies on the Python and packages of a base, which this machine lacks", self.id);
            return Err(error.help("to run here, use wheels that have their own `python`"));
        }
        if Platform::host() != Some(self.locked.platform) {
            let error = error!("`{}` is for {}, which this machine cannot run", self.id, self.locked.platform);
            return Err(error.help("to run here, give a set of wheels this machine's `platform`"));
        }
        Ok(())
    }

    /// The locked interpreter. For wheels of another platform or a base's Python, one of the same minor version.
    pub(super) fn host_interpreter(&self) -> Result<Vec<CondaPackage>> {
        if self.require_runnable().is_ok() {
            return Ok(self.locked.interpreter.clone());
        }
        let system = System::host()?;
        let version = self.short_version();
        let key = Fields::new().set("python", &version).set("system", system.subdir).key("host-python/1");
        self.session.store.memo(&key, |_| true, || conda::solve_python(self.session, &version, system, None))
    }

    /// A prefix of [`Self::host_interpreter`] for `mxb`'s own tools, which only read it.
    pub(super) fn host_prefix(&self, packages: &[Package]) -> Result<PathBuf> {
        let session = self.session;
        let system = System::host()?;
        let mut interpreter = self.host_interpreter()?;
        // No tool needs a terminal, and the names of those differ only in case, which some disks ignore.
        interpreter.retain(|package| package.name != "ncurses");
        let mut fields = self.package_fields(packages);
        let mut key = fields.set("interpreter", conda::digest(&interpreter)).key("environment/1");
        // Scripts and some libraries hold their prefix, so an environment that was moved with its cache is of no use.
        let made_for = std::fs::read_link(session.store.tree_path(&key).join(PREFIX_MARKER));
        if made_for
            .is_ok_and(|made_for| made_for.canonicalize().ok() != session.store.tree_path(&key).canonicalize().ok())
        {
            key = fields.set("cache", session.store.folder("").display()).key("environment/1");
        }
        let prefix = session.store.tree_path(&key);
        session.store.tree(&key, |folder| {
            self.fetch_packages(packages)?;
            conda::install(session, &interpreter, system.subdir, folder, &prefix)?;
            files::symlink(&prefix.to_string_lossy(), &folder.join(PREFIX_MARKER))?;
            let scheme = Scheme::new(&prefix.to_string_lossy(), &self.short_version());
            for package in groups::group(packages, groups::USUAL_MOST).concat() {
                let wheel = self.open(package)?;
                let _permit = session.cpu.acquire()?;
                for file in self.blame(package, wheel.layout(&scheme))? {
                    self.blame(package, wheel.write(&file, folder))?;
                }
            }
            Ok(())
        })
    }

    /// Opens a wheel that has been fetched.
    pub fn open(&self, package: &Package) -> Result<Wheel> {
        let file = self
            .cached_wheel(package)
            .ok_or_else(|| error!("the wheel of `{}` has left the cache", package.name).evicted())?;
        let mut wheel = self.blame(package, Wheel::open(&self.session.store.checked_path(&file.hash)?))?;
        wheel.is_replaced = self.is_editable(&package.name);
        Ok(wheel)
    }

    /// Names the wheel in a failure to install it, unless the cache's copy is what is at fault.
    pub fn blame<T>(&self, package: &Package, result: Result<T>) -> Result<T> {
        result.or_else(|error| {
            process::check_interrupt()?;
            let Some(file) = self.cached_wheel(package) else { return Err(error) };
            self.session.store.verify(&file.hash)?;
            let help = format!("if the wheel is faulty, pin another version of `{}`", package.name);
            Err(error.within(format!("cannot install {}", file.file)).or_help(help))
        })
    }
}
