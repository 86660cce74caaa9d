//! A set of wheels with some versions from one lock and some from another, and the versions that lie between.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::{Version, VersionSpecifier};
use pep508_rs::VersionOrUrl;

use super::Wheels;
use super::inputs::Inputs;
use super::locate::best;
use super::ranges::extra_names;
use super::target::{Target, nightly_date};
use crate::error::Result;
use crate::error::place::Placed;
use crate::lockfile::{LockedWheels, Package};
use crate::manifest::spec::{PinnedVersion, WheelsSpec};
use crate::names::requirement::Requirement;

/// A version of a package, and the index that has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Release {
    pub version: Version,
    pub index: String,
}

impl Release {
    /// Absent for a package that is given by address.
    pub fn of(package: &Package) -> Option<Self> {
        Some(Self { version: package.version.parse().ok()?, index: package.index.clone()? })
    }

    pub fn nightly_date(&self) -> Option<u64> {
        nightly_date(&self.version)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Mixture {
    /// Each is kept where the others' declared ranges allow that.
    pub wanted: BTreeMap<String, Release>,
    /// The packages whose range in the manifest does not count.
    pub moved: BTreeSet<String>,
    /// Those that have to be as they are wanted.
    pub fixed: BTreeSet<String>,
}

impl Mixture {
    pub(super) fn preferences(&self) -> Vec<String> {
        self.wanted.iter().map(|(name, release)| format!("{name}=={}", release.version)).collect()
    }

    /// Returns `spec` with its pins at the wanted versions.
    pub(super) fn impose(&self, spec: &WheelsSpec, inputs: &mut Inputs) -> Result<WheelsSpec> {
        for line in inputs.requirements.iter_mut().chain(&mut inputs.no_deps).chain(&mut inputs.constraints) {
            if let Requirement::Indexed(named) = &mut line.value
                && self.moved.contains(named.name.as_ref())
            {
                named.version_or_url = None;
            }
        }
        let mut spec = spec.clone();
        for (name, release) in self.wanted.iter().filter(|(name, _)| self.moved.contains(*name)) {
            let exactly = VersionSpecifier::equals_version(release.version.clone());
            if let Some(pin) = spec.pins.get_mut(name) {
                pin.value.version = PinnedVersion::Matching(exactly.into());
                pin.value.index = Some(release.index.clone());
            } else if self.fixed.contains(name) {
                let value = Requirement::parse(&format!("{name}{exactly}"))?;
                inputs.constraints.push(Placed { value, place: spec.python.place.clone() });
            }
        }
        Ok(spec)
    }
}

impl Wheels<'_> {
    /// The packages whose version in `other` is outside a range that the package `name` declares here.
    pub fn ruled_out_by(&self, name: &str, other: &LockedWheels) -> Result<Vec<String>> {
        let Some(package) = self.locked.package(name) else { return Ok(Vec::new()) };
        let target = Target::new(&self.locked.python, self.locked.platform, self.spec.glibc)?;
        let extras = extra_names(&package.extras);
        let mut names = Vec::new();
        for need in self.metadata(package)?.requirements() {
            let version = other.package(need.name.as_ref()).and_then(|theirs| theirs.version.parse().ok());
            if let (Some(VersionOrUrl::VersionSpecifier(range)), Some(version)) = (&need.version_or_url, version)
                && need.evaluate_markers(&target.markers, &extras)
                && !range.contains(&version)
            {
                names.push(need.name.to_string());
            }
        }
        Ok(names)
    }

    /// The releases that suit the target and lie between two, in order from the first.
    pub fn releases_between(&self, name: &str, from: &Release, to: &Release) -> Result<Vec<Release>> {
        let target = Target::new(&self.locked.python, self.locked.platform, self.spec.glibc)?;
        let lowest = std::cmp::min(&from.version, &to.version);
        let highest = std::cmp::max(&from.version, &to.version);
        let takes_prereleases = lowest.any_prerelease() || highest.any_prerelease();
        let mut found = BTreeMap::new();
        for index in BTreeSet::from([&from.index, &to.index]) {
            for file in self.files(index, name)? {
                let version = &file.name.version;
                let is_between = lowest < version && version < highest;
                if is_between
                    && !file.yanked
                    && (takes_prereleases || !version.any_prerelease())
                    && best([&file], &target).is_some()
                {
                    found.insert(version.clone(), index.clone());
                }
            }
        }
        let mut releases: Vec<Release> = found.into_iter().map(|(version, index)| Release { version, index }).collect();
        if from.version > to.version {
            releases.reverse();
        }
        Ok(releases)
    }
}
