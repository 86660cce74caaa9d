//! What a resolver does not see: wheels that write the same module, and what `no-deps` packages go without.

use std::collections::{BTreeMap, HashMap};

use pep508_rs::VersionOrUrl;

use super::inputs::Inputs;
use super::ranges::extra_names;
use super::target::Target;
use super::{Wheels, exclude};
use crate::archive::zip;
use crate::error;
use crate::error::{Error, Result};
use crate::names::requirement::Named;
use crate::text;

/// Many wheels ship these by accident, and nothing imports them.
const STRAY_FOLDERS: [&str; 7] = ["tests/", "test/", "docs/", "doc/", "examples/", "benchmarks/", "scripts/"];
/// The `__init__.py` of a namespace is a few lines, which each of its wheels words differently.
const LARGEST_NAMESPACE_FILE: u64 = 2048;

/// Two packages, and the modules that both write.
type Clash = (String, String, Vec<String>);

fn is_module(path: &str) -> bool {
    let ending = path.rsplit('.').next();
    matches!(ending, Some("py" | "so")) && !STRAY_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Equal for two files that are installed in one place, or of which Python imports only one.
fn module_of(path: &str) -> String {
    let in_data = [".data/purelib/", ".data/platlib/"].iter().find_map(|folder| path.split_once(folder));
    let installed = in_data.map_or(path, |(_, below)| below);
    installed.strip_suffix("/__init__.py").map_or_else(|| installed.to_owned(), |package| format!("{package}.py"))
}

fn declares_namespace(archive: &zip::Archive, entry: &zip::Entry) -> Result<bool> {
    if !entry.path.ends_with("/__init__.py") || entry.size > LARGEST_NAMESPACE_FILE {
        return Ok(false);
    }
    let text = String::from_utf8_lossy(&archive.read(entry)?).into_owned();
    Ok(text.contains("extend_path") || text.contains("declare_namespace"))
}

impl Wheels<'_> {
    /// Empty until every wheel is in the cache.
    pub fn module_clashes(&self) -> Result<Vec<Error>> {
        let key = self.fields().key("clashes/2");
        let store = &self.session.store;
        let clashes = match store.record(&key) {
            Some(clashes) => clashes,
            None if self.missing().0 > 0 => Vec::new(),
            None => store.memo(&key, |_| true, || self.find_clashes())?,
        };
        let describe = |(first, second, paths): Clash| {
            let error = error!("{first} and {second} both write {}, and only one copy stays", text::list(&paths, 2));
            let help = format!("keep one of the two; `exclude = [\"{second}\"]` leaves out a dependency");
            error.at(&self.tools.manifest.node(self.id).place).help(help)
        };
        Ok(clashes.into_iter().map(describe).collect())
    }

    fn find_clashes(&self) -> Result<Vec<Clash>> {
        let mut writers: HashMap<String, (&str, u32)> = HashMap::new();
        let mut clashes: BTreeMap<(&str, &str), Vec<String>> = BTreeMap::new();
        for package in &self.locked.packages {
            let Some(file) = self.cached_wheel(package) else { continue };
            let archive = zip::Archive::open(&self.session.store.blob_path(&file.hash))?;
            for entry in archive.entries.iter().filter(|entry| is_module(&entry.path)) {
                let (first, crc) = *writers.entry(module_of(&entry.path)).or_insert((&package.name, entry.crc));
                if crc != entry.crc && !declares_namespace(&archive, entry)? {
                    clashes.entry((first, &package.name)).or_default().push(entry.path.clone());
                }
            }
        }
        Ok(clashes.into_iter().map(|((first, second), paths)| (first.to_owned(), second.to_owned(), paths)).collect())
    }

    /// One for each `no-deps` package that requires what the set lacks.
    pub fn unmet_requirements(&self) -> Result<Vec<Error>> {
        if self.spec.no_deps.is_empty() && self.spec.requirements_files.iter().all(|file| !file.no_deps) {
            return Ok(Vec::new());
        }
        let target = Target::new(&self.locked.python, self.locked.platform, self.spec.glibc)?;
        let mut found = Vec::new();
        for line in Inputs::gather(self.tools, self.lock, self.spec, true)?.no_deps {
            let Some(package) = exclude::name_of(&line).and_then(|name| self.locked.package(&name)) else { continue };
            // To learn more would take a build.
            if package.build.is_some() && self.cached_wheel(package).is_none() {
                continue;
            }
            let extras = extra_names(&package.extras);
            let mut unmet = Vec::new();
            for need in self.metadata(package)?.requirements() {
                if need.evaluate_markers(&target.markers, &extras) && self.lacks(&need) {
                    unmet.push(describe(&need));
                }
            }
            if !unmet.is_empty() {
                let error = error!("{} needs {}, which {} lacks", package.name, text::list(&unmet, 5), self.id);
                let help = "`no-deps` leaves out what a package requires; add what the run imports to `requirements`";
                found.push(error.at(&line.place).help(help));
            }
        }
        Ok(found)
    }

    /// Another version is what `no-deps` is for, and does not count.
    fn lacks(&self, need: &Named) -> bool {
        let name = need.name.as_ref();
        let is_in_base = self.locked.system.iter().any(|system| system.packages.contains_key(name));
        self.locked.package(name).is_none() && !is_in_base && !self.spec.excludes(name)
    }
}

fn describe(need: &Named) -> String {
    match &need.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) => format!("{}{range}", need.name),
        _ => need.name.to_string(),
    }
}
