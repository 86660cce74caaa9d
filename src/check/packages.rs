//! Whether the locked jax, its backend and the base's glibc belong together.

use pep440_rs::Version;

use super::Report;
use super::calls::Call;
use super::installed::{Installed, join};
use crate::error;
use crate::error::Error;
use crate::lockfile::{Lock, LockedWheels, Package};
use crate::manifest::spec::{Base, Check};
use crate::manifest::{Kind, NodeId};
use crate::names::accelerator::Hardware;

/// The minor version of glibc 2 in the releases that a base's tag may name.
const RELEASES: [(&str, u32); 9] = [
    ("buster", 28),
    ("bullseye", 31),
    ("bookworm", 36),
    ("bionic", 27),
    ("focal", 31),
    ("jammy", 35),
    ("18.04", 27),
    ("20.04", 31),
    ("22.04", 35),
];

struct Packages<'a, 'b> {
    report: &'a mut Report<'b>,
    id: &'a NodeId,
    locked: &'a LockedWheels,
    is_certain: bool,
}

/// `imports_jax` says that the run is sure to do so, with nothing installed first.
pub fn check(report: &mut Report<'_>, lock: &Lock, imports_jax: bool) {
    let Some((id, locked)) = report.job.wheels().and_then(|id| Some((id, lock.wheels.get(id.name.as_str())?))) else {
        return;
    };
    let mut packages = Packages { report, id, locked, is_certain: imports_jax };
    packages.compiler();
    packages.backend();
    packages.versions();
    packages.glibc(lock);
}

/// Without an extra, or with a misspelt one, MaxText's wheel brings none of its dependencies.
pub fn check_jax(report: &mut Report<'_>, lock: &Lock, call: &Call, installed: &Installed) {
    let Some((id, locked)) = report.job.wheels().and_then(|id| Some((id, lock.wheels.get(id.name.as_str())?))) else {
        return;
    };
    let is_certain = call.is_sure && call.is_first && !call.variables.contains_key("PYTHONPATH");
    let mut packages = Packages { report, id, locked, is_certain };
    let imports_jax = || {
        installed.read(&join(&installed.root, installed.trainer.path)).is_ok_and(|text| text.contains("\nimport jax"))
    };
    if packages.version("jax").is_none() && imports_jax() {
        let lacks = error!("MaxText imports jax, which {id} lacks").help("require `maxtext[tpu]` or `maxtext[cuda12]`");
        let error = packages.blame_exclusion("MaxText imports jax", |name| name == "jax").unwrap_or(lacks);
        packages.add(Check::MissingModule, locked.system.is_none(), "", error);
    }
}

/// The oldest glibc 2 that a wheel says it runs on.
fn glibc_of(package: &Package) -> Option<u32> {
    let tags = package.file.as_ref()?.strip_suffix(".whl")?.rsplit('-').next()?.split('.');
    tags.map(|tag| tag.strip_prefix("manylinux_2_")?.split('_').next()?.parse().ok()).min()?
}

impl Packages<'_, '_> {
    fn versions_by_name(&self) -> impl Iterator<Item = (&str, &str)> {
        let held = self.locked.system.iter().flat_map(|system| &system.packages);
        self.locked
            .packages
            .iter()
            .map(|package| (&package.name, &package.version))
            .chain(held)
            .map(|(name, version)| (&**name, &**version))
    }

    fn version(&self, name: &str) -> Option<Version> {
        self.versions_by_name().find(|(own, _)| *own == name)?.1.parse().ok()
    }

    /// Adds a finding at the pin of `package`, or else at the wheels.
    fn add(&mut self, check: Check, is_fatal: bool, package: &str, error: Error) {
        let manifest = self.report.job.manifest;
        let pin = manifest.wheels(self.id).ok().and_then(|spec| spec.pins.get(package));
        self.report.add(
            check,
            is_fatal && self.is_certain,
            error.at(pin.map_or(&manifest.node(self.id).place, |pin| &pin.place)),
        );
    }

    /// The finding for a package that is missing because the set excludes it. `need` says why the run needs it.
    fn blame_exclusion(&self, need: &str, is_needed: impl Fn(&str) -> bool) -> Option<Error> {
        let spec = self.report.job.manifest.wheels(self.id).ok()?;
        let (name, place) = spec.exclude.iter().find(|(name, _)| is_needed(name))?;
        let help = format!("take `{name}` out of `exclude`, or give this run a set of wheels that has it");
        Some(error!("{need}, and {} excludes {name}", self.id).at(place).help(help))
    }

    /// The compiler needs libtpu whatever the run itself computes on.
    fn compiler(&mut self) {
        let job = self.report.job;
        let is_compiled = job.manifest.contains(&NodeId::new(Kind::Compile, &job.id.name));
        if !is_compiled || self.version("libtpu").is_some() || job.variable("TPU_LIBRARY_PATH").is_some() {
            return;
        }
        let need = "the run cannot be compiled, because the compiler is in libtpu";
        if let Some(error) = self.blame_exclusion(need, |name| name == "libtpu") {
            self.report.add(Check::ImageHardware, true, error);
        }
    }

    fn backend(&mut self) {
        let (job, id) = (self.report.job, self.id);
        let has = |start: &str| self.versions_by_name().any(|(name, _)| name.starts_with(start));
        let error = match job.hardware() {
            // The servers of Pathways have the TPUs, and a libtpu of their own.
            _ if job.pathways().is_some() => return,
            _ if !has("jax") || job.variable("PJRT_NAMES_AND_LIBRARY_PATHS").is_some() => return,
            Hardware::Tpu
                if !has("libtpu") && job.variable("TPU_LIBRARY_PATH").is_none() && job.accelerator().is_some() =>
            {
                let lacks =
                    error!("the run is on a TPU, and {id} has no libtpu").help("require `maxtext[tpu]` or `jax[tpu]`");
                self.blame_exclusion("the run is on a TPU", |name| name.starts_with("libtpu")).unwrap_or(lacks)
            }
            Hardware::Gpu if !has("jax-cuda") && !has("jax-rocm") && self.locked.system.is_none() => {
                let lacks = error!("the run is on a GPU, and {id} has no CUDA plugin for jax")
                    .help("require `maxtext[cuda12]` or `jax[cuda12]`");
                self.blame_exclusion("the run is on a GPU", |name| name.starts_with("jax-cuda")).unwrap_or(lacks)
            }
            _ => return,
        };
        // A base with its own Python may hold a backend that is no package.
        self.add(Check::ImageHardware, self.locked.system.is_none(), "", error);
    }

    fn versions(&mut self) {
        let Some(jax) = self.version("jax") else { return };
        let objection = |name: &str| {
            let package = self.locked.packages.iter().find(|package| package.name == name)?;
            package.overrides.iter().find(|range| range.starts_with("jax ")).cloned()
        };
        let (of_jaxlib, of_libtpu) = (objection("jaxlib"), objection("libtpu"));
        if let Some(jaxlib) = self.version("jaxlib") {
            // jax refuses a jaxlib that is newer than itself, or older than it declares. It compares no more than the release.
            let is_fatal =
                jaxlib.release() > jax.release() || (of_jaxlib.is_some() && jaxlib.release() < jax.release());
            if is_fatal || jaxlib.release().iter().take(2).ne(jax.release().iter().take(2)) {
                let error = error!("jax {jax} does not work with jaxlib {jaxlib}").help("pin both to one version");
                self.add(Check::JaxVersions, is_fatal, "jaxlib", error);
            }
            let is_stray = |(name, version): &(&str, &str)| {
                name.starts_with("jax-cuda")
                    && version.parse::<Version>().is_ok_and(|own| own.release() != jaxlib.release())
            };
            let stray =
                self.versions_by_name().find(is_stray).map(|(name, version)| (name.to_owned(), version.to_owned()));
            if let Some((name, version)) = stray {
                let error = error!("{name} {version} is not of jaxlib {jaxlib}").help("pin both to one version");
                self.add(Check::JaxVersions, false, &name, error);
            }
        }
        if let Some((range, libtpu)) =
            of_libtpu.zip(self.version("libtpu")).filter(|_| self.report.job.hardware() == Hardware::Tpu)
        {
            let help =
                "published recipes do this on purpose; `mxb check --compile` shows whether the two work together";
            self.add(Check::JaxVersions, false, "libtpu", error!("libtpu is {libtpu}, and {range}").help(help));
        }
    }

    fn glibc(&mut self, lock: &Lock) {
        let job = self.report.job;
        let Some(image) = job.spec.image.as_ref().filter(|_| job.has_container()) else { return };
        let sections = job
            .manifest
            .image_ids(image)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|id| lock.image.get(id.name.as_str()));
        let libc = sections.flat_map(|section| section.debs()).filter(|(_, deb)| deb.name == "libc6").last();
        let locked =
            libc.and_then(|(_, deb)| deb.version.strip_prefix("2.")?.split(['-', '+', '.']).next()?.parse().ok());
        let named = || {
            let Base::Registry(reference) = &*job.images.first()?.base else { return None };
            let tag = reference.tag()?;
            RELEASES
                .iter()
                .find(|(release, _)| tag.split('-').any(|word| word.trim_start_matches("ubuntu") == *release))
                .map(|(_, glibc)| *glibc)
        };
        let Some(has) = locked.or_else(named) else { return };
        let needs = self
            .locked
            .packages
            .iter()
            .filter_map(|package| Some((glibc_of(package).filter(|needs| *needs > has)?, package)));
        let is_vital = |package: &Package| {
            package.name == "jaxlib" || (package.name == "libtpu" && job.hardware() == Hardware::Tpu)
        };
        if let Some((needs, package)) = needs.max_by_key(|(needs, package)| (is_vital(package), *needs)) {
            let error = error!(
                "{} {} needs glibc 2.{needs}, and the base of {image} has 2.{has}",
                package.name, package.version
            );
            let help = format!("use a newer base, or lower `glibc` in {} to get older wheels", self.id);
            self.add(
                Check::Glibc,
                locked.is_some() && is_vital(package),
                "",
                error.at(&job.images[0].base.place).help(help),
            );
        }
    }
}
