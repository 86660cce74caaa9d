//! Gets the files that a lock names, through whichever mirror the user has configured.

use super::inputs::Inputs;
use super::listing::IndexFile;
use super::{Tools, Wheels, conda, groups};
use crate::error;
use crate::error::{Context, Result};
use crate::lockfile::{Package, WheelFile};
use crate::manifest::Kind;
use crate::names::requirement::{Direct, Requirement};
use crate::remote::http::Address;
use crate::report::Progress;
use crate::store::Blob;
use crate::system::mutex::locked;
use crate::system::window::Window;
use crate::text;

/// For the large wheels of an image. A machine with more cores builds more layers at once, and gets one for each.
const FEWEST_CONNECTIONS: usize = 3;

enum Download<'a> {
    Wheel(&'a Package),
    /// All of its packages.
    Interpreter,
}

impl Tools<'_> {
    /// The lock holds an address without its login or local folder. This keeps the whole one at hand.
    pub(super) fn remember_address(&self, direct: &Direct) {
        locked(&self.addresses).insert(direct.public_address(), direct.clone());
    }
}

impl Wheels<'_> {
    /// The whole address of a package that is required by address.
    pub(super) fn address_of(&self, package: &Package) -> Result<Option<Direct>> {
        let Some(public) = &package.url else { return Ok(None) };
        let known = || locked(&self.tools.addresses).get(public).cloned();
        if known().is_none() {
            let inputs = Inputs::gather(self.tools, self.lock, self.spec, true)?;
            for line in inputs.requirements.iter().chain(&inputs.no_deps) {
                if let Requirement::Direct(direct) = &**line {
                    self.tools.remember_address(direct);
                }
            }
        }
        known().map_or_else(|| Ok(Direct::at(public.parse()?)), Ok).map(Some)
    }

    /// The repository of a package that is a git commit.
    pub fn repository_of(&self, package: &Package) -> Result<Option<String>> {
        if package.commit.is_none() {
            return Ok(None);
        }
        Ok(self.address_of(package)?.and_then(|direct| direct.git()).map(|(address, _)| address))
    }

    /// Whether a package's file has been `yanked` or `removed` where it came from.
    pub fn fate(&self, package: &Package) -> Result<Option<&'static str>> {
        if let Some(direct) = self.address_of(package)? {
            return Ok((!self.session.http.exists(&Address::new(direct.url))?).then_some("removed"));
        }
        let offered = self.files(package.index.as_deref().unwrap_or(""), &package.name)?;
        let is_it = |offer: &&IndexFile| {
            Some(&offer.file) == package.file.as_ref() && offer.hash.is_none_or(|hash| Some(hash) == package.hash)
        };
        Ok(offered.iter().find(is_it).map_or(Some("removed"), |offer| offer.yanked.then_some("yanked")))
    }

    fn find_again(&self, index: &str, package: &Package) -> Result<IndexFile> {
        let file = package.file.as_deref().unwrap_or("");
        let named = self.files(index, &package.name)?.into_iter().filter(|offer| offer.file == file);
        named.max_by_key(|offer| offer.hash == package.hash).ok_or_else(|| {
            let help = format!(
                "declare an `[index.NAME]` that still has it, or move on with `mxb lock --upgrade {}`",
                package.name
            );
            error!("{file} is locked, but the index `{index}` does not offer it").help(help)
        })
    }

    /// A file that has left its index may be on another of the manifest's. The locked hash holds there too.
    pub(super) fn find_anywhere(&self, index: &str, package: &Package) -> Result<IndexFile> {
        let error = match self.find_again(index, package) {
            Ok(found) => return Ok(found),
            Err(error) => error,
        };
        let mut declared =
            self.tools.manifest.graph.order().iter().filter(|id| id.kind == Kind::Index && id.name != index);
        declared.find_map(|other| self.find_again(&other.name, package).ok()).ok_or(error)
    }

    /// Stores the file that a package is locked to.
    pub fn download(&self, package: &Package, progress: &Progress) -> Result<Blob> {
        let blob = package.blob().ok_or_else(|| error!("the lock has no file for `{}`", package.name))?;
        if self.session.store.has(&blob) {
            return Ok(blob);
        }
        let file = package.file.as_deref().unwrap_or(&package.name);
        let address = match (&package.index, self.address_of(package)?) {
            (_, Some(direct)) => Ok(Address::new(direct.url)),
            (index, None) => {
                self.find_anywhere(index.as_deref().unwrap_or(""), package).and_then(|found| found.address())
            }
        };
        let fetched = address.and_then(|address| self.session.download(&address, blob.into(), progress));
        match fetched {
            Err(_) if self.session.http.offline => self.session.http.require_online(file).map(|()| blob),
            other => other.context(|| format!("{} {}", package.name, package.version)),
        }
    }

    /// A package's wheel, if the cache has it.
    pub fn cached_wheel(&self, package: &Package) -> Option<WheelFile> {
        let wheel = self
            .native_wheel(package)
            .or_else(|| package.wheel())
            .or_else(|| self.session.store.record(&self.build_key(package)))?;
        self.session.store.has(&wheel.blob()).then_some(wheel)
    }

    /// A package's wheel, downloaded or built if need be.
    pub fn wheel(&self, package: &Package) -> Result<WheelFile> {
        match (self.cached_wheel(package), &package.build) {
            (Some(wheel), _) => Ok(wheel),
            (None, Some(_)) => self.built_wheel(package),
            (None, None) => self.download(package, &Progress::hidden()).map(|blob| WheelFile {
                file: package.file.clone().unwrap_or_default(),
                hash: blob.digest,
                size: blob.size,
            }),
        }
    }

    /// How many files the cache lacks, and their size.
    pub fn missing(&self) -> (usize, u64) {
        let interpreter =
            self.locked.interpreter.iter().filter(|part| !self.session.store.has(&part.blob())).map(|part| part.size);
        let packages = self
            .locked
            .packages
            .iter()
            .filter(|package| !self.is_built_for_image(package) && self.cached_wheel(package).is_none())
            .map(|package| package.size.unwrap_or(0));
        interpreter.chain(packages).fold((0, 0), |(count, bytes), size| (count + 1, bytes + size))
    }

    /// Brings the wheels of `packages` into the cache. The largest start first, which ends soonest.
    pub fn fetch_packages<'p>(&self, packages: impl IntoIterator<Item = &'p Package>) -> Result<()> {
        let mut missing = self.lacking(packages);
        missing.sort_by_key(|package| std::cmp::Reverse(package.size));
        self.fetch_in_order(missing, None, usize::MAX)
    }

    /// As [`Self::fetch_packages`], for an image that is built meanwhile. One layer's wheels come after another's, the
    /// smallest layer first, so that there is something to build and to upload from the start.
    pub fn fetch_by_layer<'p>(&self, packages: impl IntoIterator<Item = &'p Package>) -> Result<()> {
        self.fetch_in_order(self.lacking_by_layer(packages), None, self.connections())
    }

    fn connections(&self) -> usize {
        self.session.cpu.size().max(FEWEST_CONNECTIONS)
    }

    fn lacking_by_layer<'p>(&self, packages: impl IntoIterator<Item = &'p Package>) -> Vec<&'p Package> {
        let mut missing = self.lacking(packages);
        if missing.is_empty() {
            return missing;
        }
        let mut layers = groups::group(&self.locked.packages, groups::USUAL_MOST);
        layers.sort_by_key(|layer| layer.iter().filter_map(|package| package.size).sum::<u64>());
        let order = layers.concat();
        missing.sort_by_cached_key(|package| order.iter().position(|other| other.name == package.name));
        missing
    }

    fn lacking<'p>(&self, packages: impl IntoIterator<Item = &'p Package>) -> Vec<&'p Package> {
        packages.into_iter().filter(|package| self.cached_wheel(package).is_none()).collect()
    }

    /// No more than `width` large files are downloaded at a time. The interpreter starts after the wheels that fit
    /// into `interpreter_after` bytes. Without that, it is left out.
    fn fetch_in_order(&self, missing: Vec<&Package>, interpreter_after: Option<u64>, width: usize) -> Result<()> {
        let (sources, wheels): (Vec<&Package>, Vec<&Package>) =
            missing.into_iter().partition(|package| package.build.is_some());
        let mut progress = Progress::hidden();
        if !wheels.is_empty() {
            let bytes = wheels.iter().filter_map(|package| package.size).sum();
            let what = format!("{} of {} ({})", text::count(wheels.len(), "wheel"), self.id, text::size(bytes));
            progress = self.session.reporter.progress("Downloading", what, Some(bytes));
        }
        let mut downloads: Vec<Download<'_>> = wheels.iter().copied().map(Download::Wheel).collect();
        if let Some(bytes) = interpreter_after {
            downloads.insert(count_within(&wheels, bytes), Download::Interpreter);
        }
        let window = Window::new(width);
        let numbered: Vec<(usize, Download<'_>)> = downloads.into_iter().enumerate().collect();
        self.session.http.pool.map(&numbered, |(position, download)| match download {
            Download::Wheel(package) => {
                let _turn = window.enter(*position, package.size.unwrap_or(0));
                self.download(package, &progress).map(drop)
            }
            Download::Interpreter => {
                let _turn = window.enter(*position, 0);
                conda::fetch(self.session, &self.locked.interpreter)
            }
        })?;
        drop(progress);
        self.session.cpu.map(&sources, |package| self.built_wheel(package)).map(drop)
    }

    /// Brings the interpreter and every wheel into the cache, but for those that are built for an image.
    pub fn fetch(&self) -> Result<()> {
        conda::fetch(self.session, &self.locked.interpreter)?;
        self.fetch_packages(self.portable_packages())
    }

    /// As [`Self::fetch`], for an image that is built meanwhile.
    ///
    /// The interpreter's layer takes seconds to compress, and a wheel's is ready at once. So the upload gets as many
    /// bytes of wheels to begin with as the interpreter will keep it waiting for.
    pub fn fetch_for_image(&self) -> Result<()> {
        let interpreter_bytes = self.locked.interpreter.iter().map(|package| package.size).sum();
        self.fetch_in_order(
            self.lacking_by_layer(self.portable_packages()),
            Some(interpreter_bytes),
            self.connections(),
        )
    }

    fn portable_packages(&self) -> impl Iterator<Item = &Package> {
        self.locked.packages.iter().filter(|package| !self.is_built_for_image(package))
    }

    /// Brings the sources and build requirements of what is built for an image into the cache.
    pub fn fetch_build_inputs(&self) -> Result<()> {
        for package in self.locked.packages.iter().filter(|package| self.is_built_for_image(package)) {
            self.fetch_packages(package.build.iter().flat_map(|build| &build.requires))?;
            self.prepare_build(package, "")?;
        }
        Ok(())
    }
}

/// How many of the first `wheels` fit into `bytes`.
fn count_within(wheels: &[&Package], bytes: u64) -> usize {
    let mut total = 0;
    for (position, wheel) in wheels.iter().enumerate() {
        total += wheel.size.unwrap_or(0);
        if total > bytes {
            return position;
        }
    }
    wheels.len()
}
