use std::str::FromStr;

use indexmap::IndexMap;
use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::PackageName;

use super::index::DEFAULT_INDEX;
use crate::error;
use crate::error::place::{Place, Placed};
use crate::manifest::id::{Kind, NodeId};
use crate::manifest::reader::{Item, Reader};
use crate::manifest::value::Data;
use crate::names::platform::Platform;

/// The oldest glibc that libtpu runs on.
const DEFAULT_GLIBC: u8 = 31;

#[derive(Debug, Clone)]
pub struct WheelsSpec {
    /// `3.12`, or `3.12.8`. It may be empty with a base's own interpreter.
    pub python: Placed<String>,
    pub system_interpreter: bool,
    /// Once the manifest is loaded, the image whose base has that interpreter.
    pub system_image: Option<NodeId>,
    /// Whether the interpreter's layer has debugging information. If absent, the lock says.
    pub debug_info: Option<bool>,
    /// As written. Once the manifest is loaded, also that of the images that use these wheels.
    pub platform: Option<Platform>,
    /// The minor version of the oldest glibc 2 that the wheels must run on.
    pub glibc: u8,
    pub requirements: Vec<Placed<String>>,
    /// Requirements that are installed without their dependencies.
    pub no_deps: Vec<Placed<String>>,
    pub constraints: Vec<Placed<String>>,
    /// The packages that are left out, by normalised name.
    pub exclude: IndexMap<String, Place>,
    /// The sources that take the place of the package of their name.
    pub editable: Vec<Placed<NodeId>>,
    pub requirements_files: Vec<Placed<RequirementsFile>>,
    pub constraints_files: Vec<Placed<RequirementsFile>>,
    pub resolution: &'static str,
    pub prerelease: Option<&'static str>,
    /// Index names, in the order in which they are searched.
    pub indexes: Vec<String>,
    pub index_strategy: &'static str,
    /// By normalised package name.
    pub pins: IndexMap<String, Placed<Pin>>,
    pub metadata: IndexMap<String, Placed<DeclaredMetadata>>,
    pub build_env: IndexMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct RequirementsFile {
    /// Absent for a file beside the manifest.
    pub source: Option<NodeId>,
    pub path: String,
    pub no_deps: bool,
}

#[derive(Debug, Clone)]
pub struct Pin {
    pub version: PinnedVersion,
    pub index: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PinnedVersion {
    Matching(VersionSpecifiers),
    /// The newest date on which every package pinned this way has a nightly.
    LatestNightly,
}

#[derive(Debug, Clone)]
pub struct DeclaredMetadata {
    pub version: Option<Version>,
    pub requires_dist: Vec<String>,
    /// What its build needs besides what it says itself.
    pub build_requires: Vec<String>,
}

impl WheelsSpec {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let choice = |key, choices: &[&'static str]| reader.get(key).and_then(|item| item.choice(choices));
        let python = match reader.get("python") {
            Some(item) => python_version(item),
            None => (!reader.has_slip_for(&["python"]))
                .then(|| Placed { value: String::new(), place: reader.place.clone() }),
        };
        let indexes = reader.get("indexes").map(|item| item.each(index_name));
        let spec = |python| Self {
            python,
            system_interpreter: choice("interpreter", &["locked", "system"]) == Some("system"),
            system_image: None,
            debug_info: reader.get("debug-info").and_then(Item::flag),
            platform: reader.get("platform").and_then(Item::parse),
            glibc: reader.get("glibc").and_then(glibc).unwrap_or(DEFAULT_GLIBC),
            requirements: reader.each("requirements", requirement),
            no_deps: reader.each("no-deps", requirement),
            constraints: reader.each("constraints", requirement),
            exclude: reader.each("exclude", exclusion).into_iter().collect(),
            editable: reader.each("editable", |item| Some(item.place(item.reference(Kind::Source)?))),
            requirements_files: reader.each("requirements-files", requirements_file),
            constraints_files: reader.each("constraints-files", requirements_file),
            resolution: choice("resolution", &["highest", "lowest", "lowest-direct"]).unwrap_or("highest"),
            prerelease: choice("prerelease", &["allow", "disallow", "if-necessary", "explicit"]),
            indexes: indexes.unwrap_or_else(|| vec![DEFAULT_INDEX.to_owned()]),
            index_strategy: choice("index-strategy", &["first-index", "first-match", "best-match"])
                .unwrap_or("first-index"),
            pins: reader.named("pins", |name, item| Some((package_name(&name, item)?, item.place(pin(item)?)))),
            metadata: reader
                .named("metadata", |name, item| Some((package_name(&name, item)?, item.place(metadata(item)?)))),
            build_env: reader.environment("build-env"),
        };
        let valid = python.is_some();
        Some(spec(python.unwrap_or(Placed { value: String::new(), place: reader.place.clone() }))).filter(|_| valid)
    }

    pub fn platform(&self) -> Platform {
        self.platform.unwrap_or_default()
    }

    pub fn excludes(&self, package: &str) -> bool {
        self.exclude.contains_key(package)
    }

    /// Every index that may be asked, pins' own included.
    pub fn index_names(&self) -> impl Iterator<Item = &String> {
        self.indexes.iter().chain(self.pins.values().filter_map(|pin| pin.index.as_ref()))
    }
}

fn python_version(item: Item<'_>) -> Option<Placed<String>> {
    let written = item.text()?;
    match written.trim().split('.').map(str::parse).collect::<Result<Vec<u8>, _>>().as_deref() {
        Ok([3, 8..=99] | [3, 8..=99, _]) => Some(item.place(written.trim().to_owned())),
        _ => item.fail(
            error!("`{written}` is not a Python version from 3.8 on")
                .help("write a version such as \"3.12\" or \"3.12.8\""),
        ),
    }
}

fn glibc(item: Item<'_>) -> Option<u8> {
    let minor = item
        .text()?
        .strip_prefix("2.")
        .and_then(|minor| minor.parse().ok())
        .filter(|minor| matches!(minor, 17 | 28 | 31..=40));
    minor.or_else(|| {
        item.fail(
            error!("wheels cannot be resolved for this glibc").help("use \"2.17\", \"2.28\", or \"2.31\" to \"2.40\""),
        )
    })
}

fn requirement(item: Item<'_>) -> Option<Placed<String>> {
    // `no-deps = true` would otherwise install a package of that name.
    if matches!(item.value.data, Data::Bool(_)) {
        return item.fail(item.value.is_not("a list of requirements"));
    }
    let line = item.placed_text()?;
    crate::names::requirement::Requirement::parse(&line).map_or_else(|error| item.fail(error), |_| Some(line))
}

fn index_name(item: Item<'_>) -> Option<String> {
    match item.text()? {
        name if name == DEFAULT_INDEX => Some(name),
        _ => Some(item.reference(Kind::Index)?.name.into()),
    }
}

fn package_name(name: &Placed<String>, item: Item<'_>) -> Option<String> {
    match PackageName::from_str(name) {
        Ok(name) => Some(name.to_string()),
        Err(_) => item.fail(
            error!("`{}` is not a package name", **name)
                .at(&name.place)
                .help("give the bare name; extras are kept by themselves"),
        ),
    }
}

fn exclusion(item: Item<'_>) -> Option<(String, Place)> {
    let written = item.placed_text()?;
    match PackageName::from_str(written.trim()) {
        Ok(name) if !name.as_ref().is_empty() => Some((name.to_string(), written.place)),
        _ => item.fail(
            error!("`{}` is not a package name", *written)
                .help("give the bare name, such as \"libtpu\"; to rule out some versions, use `constraints`"),
        ),
    }
}

fn requirements_file(item: Item<'_>) -> Option<Placed<RequirementsFile>> {
    if !item.is_table() {
        return Some(item.place(RequirementsFile {
            source: None,
            path: item.host_path().and(item.text())?,
            no_deps: false,
        }));
    }
    let reader = item.reader()?;
    let source = reader.get("source").and_then(|item| item.reference(Kind::Source));
    let no_deps = reader.flag("no-deps", false);
    let path = reader.require("path", "\"requirements.txt\"")?;
    let path = if source.is_some() { path.inner_path() } else { path.host_path().and(path.text()) }?;
    Some(item.place(RequirementsFile { source, path, no_deps }))
}

fn pin(item: Item<'_>) -> Option<Pin> {
    let (version, index) = match item.is_table() {
        true => {
            let reader = item.reader()?;
            let index = reader.get("index").and_then(index_name);
            (reader.require("version", "\"1.0\"")?, index)
        }
        false => (item, None),
    };
    let written = version.text()?;
    let specifiers = match written.trim() {
        "latest-nightly" | "latest_nightly" | "latest nightly" | "nightly" => {
            return Some(Pin { version: PinnedVersion::LatestNightly, index });
        }
        range if range.starts_with(['=', '<', '>', '~', '!']) => range.parse(),
        exact => format!("=={exact}").parse(),
    };
    let help = "write a version such as \"0.8.1\", a range such as \"0.8.*\", or \"latest-nightly\"";
    let specifiers = specifiers.ok().or_else(|| version.fail(error!("`{written}` is not a version").help(help)))?;
    Some(Pin { version: PinnedVersion::Matching(specifiers), index })
}

fn metadata(item: Item<'_>) -> Option<DeclaredMetadata> {
    let reader = item.reader()?;
    let requires_dist = reader.each("requires-dist", |item| Some(requirement(item)?.value));
    let build_requires = reader.each("build-requires", |item| Some(requirement(item)?.value));
    Some(DeclaredMetadata { version: reader.get("version").and_then(Item::parse), requires_dist, build_requires })
}

impl std::fmt::Display for PinnedVersion {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Matching(specifiers) => specifiers.fmt(formatter),
            Self::LatestNightly => formatter.write_str("latest-nightly"),
        }
    }
}
