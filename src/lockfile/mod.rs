//! The lock as it is stored: sorted TOML with a format version, and a fingerprint in each section.
//!
//! It holds no time, local path, credential or index address. A file is found again by name, and proven by its hash.

mod data;
pub mod diff;
pub mod hold;
pub mod merge;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error;
use crate::error::place::{Place, SourceFile};
use crate::error::{Context, Error, Result};
use crate::names::platform::Platform;
use crate::store::{Blob, files};
use crate::text;
pub use data::{DataFile, LockedData};

pub const FORMAT: u32 = 1;
const HEADER: &str = "# Written by `mxb lock`. Commit this file, and let mxb edit it.\n";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    format: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub include: BTreeMap<String, LockedSource>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source: BTreeMap<String, LockedSource>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub image: BTreeMap<String, LockedImage>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub wheels: BTreeMap<String, LockedWheels>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cluster: BTreeMap<String, LockedCluster>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub data: BTreeMap<String, LockedData>,
    /// The images of Pathways' servers, by their repository and tag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pathways: BTreeMap<String, Digest>,
}

/// The controllers that are installed in a cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedCluster {
    pub fingerprint: Digest,
    pub jobset: LockedRelease,
    pub kueue: LockedRelease,
}

/// A release's `manifests.yaml`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedRelease {
    pub version: semver::Version,
    pub hash: Digest,
    pub size: u64,
}

impl Default for Lock {
    fn default() -> Self {
        Self {
            format: FORMAT,
            include: BTreeMap::new(),
            source: BTreeMap::new(),
            image: BTreeMap::new(),
            wheels: BTreeMap::new(),
            cluster: BTreeMap::new(),
            data: BTreeMap::new(),
            pathways: BTreeMap::new(),
        }
    }
}

/// A git source has a commit; a URL source has a hash and size.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedSource {
    pub fingerprint: Digest,
    /// What the commit was asked for as.
    pub rev: Option<String>,
    pub commit: Option<String>,
    pub hash: Option<Digest>,
    pub size: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedImage {
    pub fingerprint: Digest,
    /// What the base was asked for as, without its registry.
    pub from: Option<String>,
    /// The base's manifest for the image's platform; or, for an image in Docker, its id.
    pub base: Option<Digest>,
    /// The packages of a base that is made of packages alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub debian: Vec<Deb>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apt: Vec<Deb>,
}

impl LockedImage {
    /// Each package, with the name of its list.
    pub fn debs(&self) -> impl Iterator<Item = (&'static str, &Deb)> {
        self.debian.iter().map(|deb| ("debian", deb)).chain(self.apt.iter().map(|deb| ("apt", deb)))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deb {
    pub name: String,
    pub version: String,
    pub architecture: String,
    /// `debian`, `debian-security`, a name in `apt-repositories`, or `base:` and a hash of one of the base's sources.
    pub repository: String,
    /// Its path below the repository.
    pub file: String,
    pub hash: Digest,
    pub size: u64,
}

impl Deb {
    pub fn blob(&self) -> Blob {
        Blob { digest: self.hash, size: self.size }
    }
}

/// A base's own Python.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct LockedSystem {
    pub executable: String,
    pub prefix: String,
    /// Relative to the prefix.
    pub site_packages: String,
    /// The files and folders of the packages that are replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removes: Vec<String>,
    /// The versions of those that stay.
    pub packages: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedWheels {
    pub fingerprint: Digest,
    /// The interpreter's full version.
    pub python: String,
    pub platform: Platform,
    pub glibc: String,
    pub resolution: String,
    pub resolver: String,
    /// What its images have bytecode for, unless they have a `bytecode` setting.
    pub bytecode: Option<ImportList>,
    /// Whether the interpreter's layer has debugging information, unless the manifest says. If neither does, it has.
    #[serde(rename = "debug-info")]
    pub debug_info: Option<bool>,
    /// The packages that the manifest asks for by name.
    pub requested: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<Exclusion>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interpreter: Vec<CondaPackage>,
    /// In place of `interpreter`.
    pub system: Option<LockedSystem>,
    #[serde(default, rename = "package", skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Package>,
}

/// The name of a list of modules that comes with `mxb`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportList {
    #[serde(rename = "trainer/1")]
    Trainer1,
}

impl Display for ImportList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A package that the set leaves out. It has no version, since it is never looked up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Exclusion {
    pub name: String,
    /// A requirements file asks for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requested: bool,
    /// The packages that ask for it on the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needed_by: Vec<String>,
}

impl Exclusion {
    /// Whether the set would be the same without it.
    pub fn is_idle(&self) -> bool {
        !self.requested && self.needed_by.is_empty()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CondaPackage {
    pub name: String,
    pub version: String,
    /// Its path below the channel.
    pub file: String,
    pub hash: Digest,
    pub size: u64,
}

/// A package comes from an `index` or a `url`. It is a `file` with a `hash` and `size`, or a git `commit`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Package {
    pub name: String,
    pub version: String,
    pub index: Option<String>,
    pub url: Option<String>,
    pub commit: Option<String>,
    pub file: Option<String>,
    pub hash: Option<Digest>,
    pub size: Option<u64>,
    /// The pin that chose it.
    pub pin: Option<String>,
    /// The declared ranges that it is outside of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extras: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<String>,
    /// Present for a source package.
    pub build: Option<Build>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Build {
    /// Covers the settings that the build ran with.
    pub settings: Option<Digest>,
    /// It has native code, and so is built in the image's base.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub native: bool,
    /// What the build gives. Absent if it was not run, or is not reproducible.
    pub wheel: Option<WheelFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Package>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WheelFile {
    pub file: String,
    pub hash: Digest,
    pub size: u64,
}

impl WheelFile {
    pub fn blob(&self) -> Blob {
        Blob { digest: self.hash, size: self.size }
    }
}

impl CondaPackage {
    pub fn blob(&self) -> Blob {
        Blob { digest: self.hash, size: self.size }
    }
}

impl LockedSource {
    pub fn blob(&self) -> Option<Blob> {
        Some(Blob { digest: self.hash?, size: self.size? })
    }
}

impl Package {
    /// The file that is downloaded.
    pub fn blob(&self) -> Option<Blob> {
        Some(Blob { digest: self.hash?, size: self.size? })
    }

    /// The wheel that is installed, if the lock knows it.
    pub fn wheel(&self) -> Option<WheelFile> {
        match &self.build {
            Some(build) => build.wheel.clone(),
            None => Some(WheelFile { file: self.file.clone()?, hash: self.hash?, size: self.size? }),
        }
    }

    fn is_whole(&self) -> bool {
        let located = self.index.is_some() != self.url.is_some();
        let file = self.file.as_ref().is_some_and(|file| !file.contains('/')) && self.blob().is_some();
        let parts = self.build.iter().flat_map(|build| &build.requires).all(Package::is_whole);
        located && parts && (file || (self.commit.is_some() && self.build.is_some()))
    }
}

impl LockedWheels {
    pub fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    pub fn exclusion(&self, name: &str) -> Option<&Exclusion> {
        self.excluded.iter().find(|exclusion| exclusion.name == name)
    }

    /// Whether the set has an interpreter of its own that runs on this machine.
    pub fn has_own_compiler(&self) -> bool {
        self.system.is_none() && Platform::host() == Some(self.platform)
    }

    /// What a cut or a bad merge leaves behind, and the fingerprint cannot show.
    fn flaw(&self) -> Option<String> {
        let mut names = BTreeSet::new();
        for package in &self.packages {
            if !package.is_whole() {
                return Some(format!("the entry of `{}` is incomplete", package.name));
            } else if !names.insert(&package.name) {
                return Some(format!("`{}` has two entries", package.name));
            }
        }
        names.extend(self.system.iter().flat_map(|system| system.packages.keys()));
        if self.interpreter.is_empty() && self.system.is_none() {
            return Some("an interpreter is missing".to_owned());
        }
        let mut needed = self.requested.iter().chain(self.packages.iter().flat_map(|package| &package.dependencies));
        needed.find(|name| !names.contains(name)).map(|name| format!("`{name}` has no entry"))
    }
}

impl Lock {
    /// A lock that does not exist is empty.
    pub fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        let file = SourceFile::new(path, &path.display().to_string(), text::read(path)?);
        let remedy = "restore it from git, or delete it and run `mxb lock` to resolve everything again";
        let newer = || Error::refuse_newer(&toml::from_str(file.text()).ok()?, FORMAT).context(|| path.display()).err();
        let stored: Self = toml::from_str(file.text()).map_err(|problem| match newer() {
            Some(error) => error,
            _ if ["unknown field", "unknown variant"].iter().any(|start| problem.message().starts_with(start)) => {
                error!("{} has an {}", path.display(), problem.message())
                    .help(format!("install a newer mxb; if it was edited by hand, {remedy}"))
            }
            _ => {
                let is_conflict = file.text().contains("\n<<<<<<<");
                let cause = if is_conflict { "it holds git conflict markers" } else { problem.message() };
                let remedy = if merge::has_conflict(file.text()) {
                    "run `mxb lock`, which merges the two sides"
                } else {
                    remedy
                };
                error!("the lock is damaged: {cause}")
                    .at(&Place { file: file.clone(), span: problem.span().unwrap_or(0..0) })
                    .help(remedy)
            }
        })?;
        let flaw = match stored.format {
            FORMAT => {
                let of_wheels = stored.wheels.values().find_map(LockedWheels::flaw);
                of_wheels.or_else(|| stored.data.values().find_map(LockedData::flaw))
            }
            _ if let Some(error) = newer() => return Err(error),
            format => Some(format!("there is no format {format}")),
        };
        flaw.map_or(Ok(stored), |flaw| Err(error!("{} is damaged: {flaw}", path.display()).help(remedy)))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let whole = format!("{HEADER}{}", toml::to_string_pretty(self)?);
        // It could not be read again.
        if whole.len() as u64 > text::MAX_TEXT_BYTES {
            let error = error!("{} would be larger than {}", path.display(), text::size(text::MAX_TEXT_BYTES));
            return Err(error.help("lock fewer files of data, or split the manifest"));
        }
        files::write_named(path, whole.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_lock_that_could_not_be_read_again_is_not_written() {
        let mut lock = Lock::default();
        let pattern = "x".repeat(text::MAX_TEXT_BYTES as usize);
        lock.data.insert("a".to_owned(), LockedData::new(Digest::of(""), vec![pattern], None, BTreeMap::new()));
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(lock.write(file.path()).is_err());
        assert_eq!(file.path().metadata().unwrap().len(), 0);
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn a_lock_reads_back_as_it_was_written(name in "(?s).{0,8}", text in "(?s).{0,20}", size in proptest::option::of(0_u64..1 << 62)) {
            let (fingerprint, mut lock) = (Digest::of(&text), Lock::default());
            let source = LockedSource { fingerprint, rev: Some(text.clone()), commit: None, hash: size.map(|_| fingerprint), size };
            let [version, architecture, repository, file] = [(); 4].map(|()| text.clone());
            let deb = Deb { name: name.clone(), version, architecture, repository, file, hash: fingerprint, size: size.unwrap_or(0) };
            lock.source.insert(name.clone(), source);
            lock.image.insert(name, LockedImage { fingerprint, from: Some(text), base: None, debian: Vec::new(), apt: vec![deb] });
            let file = tempfile::NamedTempFile::new().unwrap();
            lock.write(file.path()).unwrap();
            prop_assert_eq!(Lock::read(file.path()).unwrap(), lock);
        }
    }
}
