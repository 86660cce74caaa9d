//! Sources that take the place of the package of their name.
//!
//! Such a package stays in the lock, for its requirements, metadata and programs, and installs no module.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::Wheels;
use super::statements::modules_in;
use super::target::normalize;
use crate::archive::zip;
use crate::digest::Fields;
use crate::error;
use crate::error::Result;
use crate::error::place::Placed;
use crate::lockfile::Package;
use crate::manifest::NodeId;
use crate::rootfs::{ancestors, split};
use crate::source::{Source, Tree};
use crate::store::files;

/// The file in site-packages that puts the sources on Python's path.
pub const PATH_FILE: &str = "__editable__.mxb.pth";

/// Most checkouts have some of these, and some wheels install theirs by mistake.
const BESIDE_THE_CODE: [&str; 9] =
    ["benchmarks/", "docs/", "examples/", "scripts/", "test/", "tests/", "tools/", "conftest.py", "setup.py"];

/// Python passes over a line whose folder does not exist.
pub fn path_file(sources: &[impl AsRef<Path>]) -> String {
    let mut text = String::new();
    for source in sources {
        let source = source.as_ref();
        text += &format!("{}\n{}\n", source.join("src").display(), source.display());
    }
    text
}

impl<'a> Wheels<'a> {
    pub fn editable(&self) -> &'a [Placed<NodeId>] {
        &self.spec.editable
    }

    pub fn is_editable(&self, package: &str) -> bool {
        self.spec.editable.iter().any(|source| normalize(&source.name).as_deref() == Some(package))
    }

    /// Refuses an editable source whose modules Python would take from another package.
    pub fn require_replaced(&self, source: &Placed<NodeId>, tree: &Tree) -> Result<()> {
        if tree.entries.contains_key("") {
            return Err(error!("{} is one file", **source).at(&source.place).help("an editable source is a folder"));
        }
        let modules = modules_of(tree);
        let refuse = |top: &str, owner: &str, help: String| {
            Err(error!("{} has `{top}`, but Python would import that of `{owner}`", **source)
                .at(&source.place)
                .help(help))
        };
        for name in self.locked.system.iter().flat_map(|system| system.packages.keys()) {
            let top = format!("{}/", name.replace('-', "_"));
            if modules.iter().any(|path| path.starts_with(&top)) {
                return refuse(&top, name, format!("use the locked interpreter, or a base without `{name}`"));
            }
        }
        let is_installed = |package: &&Package| !self.is_editable(&package.name) && !self.is_built_for_image(package);
        let others: Vec<&Package> = self.locked.packages.iter().filter(is_installed).collect();
        let tops = self.session.http.pool.map(&others, |package| self.tops_of(package))?;
        for (package, tops) in others.iter().zip(tops) {
            for top in tops.iter().filter(|top| !BESIDE_THE_CODE.contains(&top.as_str())) {
                let name = top.strip_suffix(".py").unwrap_or(top).trim_end_matches('/');
                let folder = format!("{name}/");
                let has_folder = modules.range(folder.as_str()..).next().is_some_and(|path| path.starts_with(&folder));
                if has_folder || modules.contains(format!("{name}.py").as_str()) {
                    let name = &package.name;
                    return refuse(
                        top,
                        name,
                        format!(
                            "rename the source to `[source.{name}]`, so that it replaces that package; or leave that out with `exclude`"
                        ),
                    );
                }
            }
        }
        Ok(())
    }

    /// Refuses an editable source that uses a module that git ignores, and so no key covers and no image has.
    pub fn require_whole(&self, source: &Placed<NodeId>, tree: &Tree) -> Result<()> {
        let folder = Source::new(self.session, self.tools.manifest, self.lock, source)?;
        if !folder.is_local() {
            return Ok(());
        }
        let root = folder.root()?;
        let is_module = |name: &String| name.ends_with(".py") || name.ends_with(".so");
        let has_module = |path: &String| {
            is_module(path) || files::children(&root.join(path)).unwrap_or_default().iter().any(is_module)
        };
        let imported = LazyCell::new(|| tops_imported_by(&root, tree));
        for path in &folder.list()?.ignored {
            let is_used = match split(path) {
                // People keep scripts of their own here, which nothing imports.
                ("", name) => has_module(path) && imported.contains(top_of(name)),
                ("src", _) => has_module(path),
                (parent, _) => tree.entries.contains_key(&format!("{parent}/__init__.py")) && has_module(path),
            };
            if is_used {
                let error = error!("git ignores `{path}` of {}, which Python would import unseen", **source);
                return Err(error.at(&source.place).help(format!("run `git add --force {path}`, or delete it")));
            }
        }
        Ok(())
    }

    /// The outermost packages of a wheel, each with a slash at the end, and its modules that are in none.
    fn tops_of(&self, package: &Package) -> Result<Vec<String>> {
        let store = &self.session.store;
        let read = || {
            let file = self.wheel(package)?;
            let archive = self.blame(package, zip::Archive::open(&store.checked_path(&file.hash)?))?;
            let paths = || archive.entries.iter().map(|entry| entry.path.as_str());
            let packages: BTreeSet<&str> = paths().filter_map(|path| path.strip_suffix("/__init__.py")).collect();
            let outermost = packages.iter().filter(|folder| !ancestors(folder).any(|above| packages.contains(above)));
            let modules = paths().filter(|path| path.ends_with(".py") && !path.contains('/'));
            Ok(outermost.map(|folder| format!("{folder}/")).chain(modules.map(str::to_owned)).collect())
        };
        store.memo(&Fields::new().set("wheel", self.content_of(package)).key("wheel-tops/1"), |_| true, read)
    }
}

fn top_of(dotted: &str) -> &str {
    dotted.split('.').next().unwrap_or_default()
}

/// The outermost name of each module that a source's files import, with those that pytest and Python import unasked.
fn tops_imported_by(root: &Path, tree: &Tree) -> BTreeSet<String> {
    let mut tops = BTreeSet::from(["conftest".to_owned(), "sitecustomize".to_owned()]);
    for path in tree.entries.keys().filter(|path| path.ends_with(".py")) {
        // A symlink may dangle.
        let source = fs::read(root.join(path)).unwrap_or_default();
        for module in modules_in(&String::from_utf8_lossy(&source)) {
            if !module.starts_with('.') {
                tops.insert(top_of(&module).to_owned());
            }
        }
    }
    tops
}

/// A source's modules, from its `src` folder if that has any.
fn modules_of(tree: &Tree) -> BTreeSet<&str> {
    let all = || tree.entries.keys().map(String::as_str).filter(|path| path.ends_with(".py"));
    let inner: BTreeSet<&str> = all().filter_map(|path| path.strip_prefix("src/")).collect();
    if inner.is_empty() { all().collect() } else { inner }
}
