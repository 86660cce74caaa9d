//! The scripts behind a local command: those that it names, and those that they import or start in turn.
//!
//! A file too many costs a repeated run at worst, so each name is tried in every folder where it might be looked up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::words;
use crate::manifest::spec::RunSpec;
use crate::python::statements::modules_in;
use crate::run::cluster_outputs;
use crate::text;

/// A larger file is data, whatever its name.
const LARGEST: u64 = 4 << 20;

/// By their paths from the run's working folder.
#[derive(Default)]
pub struct Scripts {
    /// The text of each script, those of the command among them.
    pub texts: BTreeMap<String, String>,
    /// The scripts and configurations that only those lead to.
    pub reached: BTreeSet<String>,
}

struct Search<'a> {
    folder: &'a Path,
    /// Where modules are looked up: the working folder, the folder of each script that is started, and each that is named.
    roots: BTreeSet<PathBuf>,
    found: Scripts,
}

/// `named` are the paths that the run itself names.
pub fn follow(spec: &RunSpec, folder: &Path, named: &BTreeSet<String>) -> Scripts {
    let mut search = Search { folder, roots: BTreeSet::from([PathBuf::new()]), found: Scripts::default() };
    let inline: Vec<&String> =
        cluster_outputs::commands(spec).into_iter().filter(|text| text.contains("import")).collect();
    let mut modules = search.start(named.iter().cloned().collect(), !inline.is_empty());
    for text in inline {
        modules.extend(search.imported_by(text, Path::new("")));
    }
    while let Some(name) = modules.pop() {
        if let Some(text) = search.read(&name) {
            modules.extend(search.imported_by(&text, Path::new(&name).parent().unwrap_or(Path::new(""))));
        }
    }
    let mut found = search.found;
    found.reached.retain(|name| !named.contains(name));
    found
}

impl Search<'_> {
    /// Follows the shell scripts among `open`, and returns the Python files that all these start.
    fn start(&mut self, mut open: Vec<String>, has_inline_python: bool) -> Vec<String> {
        let mut modules = Vec::new();
        let mut others = Vec::new();
        while let Some(name) = open.pop() {
            let own_folder = Path::new(&name).parent().unwrap_or(Path::new("")).to_owned();
            match self.language_of(&name) {
                Some(Language::Python) => {
                    // `python -m` runs the packages above a module first.
                    modules
                        .extend(own_folder.ancestors().filter_map(|package| self.file(&package.join("__init__.py"))));
                    self.roots.insert(own_folder);
                    modules.push(name);
                }
                Some(Language::Shell) => {
                    let Some(text) = self.read(&name) else { continue };
                    for word in words::of_script(&text) {
                        open.extend(self.file(&own_folder.join(&word)));
                        open.push(word);
                    }
                }
                None if super::is_program(&name) => self.found.reached.extend(self.file(Path::new(&name))),
                None => others.push(name),
            }
        }
        if has_inline_python || !modules.is_empty() {
            self.roots.extend(others.into_iter().map(PathBuf::from).filter(|path| self.folder.join(path).is_dir()));
        }
        modules
    }

    fn language_of(&self, name: &str) -> Option<Language> {
        match Path::new(name).extension().map(|ending| ending.to_str()) {
            Some(Some("py")) => Some(Language::Python),
            Some(Some("sh" | "bash")) => Some(Language::Shell),
            // A program of the machine is in no key.
            None if !name.starts_with('/') => {
                let text = self.text_of(name)?;
                let interpreter = text.lines().next()?.strip_prefix("#!")?;
                Some(if interpreter.contains("python") { Language::Python } else { Language::Shell })
            }
            _ => None,
        }
    }

    fn text_of(&self, name: &str) -> Option<String> {
        let path = self.folder.join(name);
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() || metadata.len() > LARGEST {
            return None;
        }
        Some(String::from_utf8_lossy(&text::read_bytes(&path, LARGEST).ok()?).into_owned())
    }

    /// The text of a script, unless it has been read before.
    fn read(&mut self, name: &str) -> Option<String> {
        let name = self.file(Path::new(name))?;
        if !self.found.reached.insert(name.clone()) {
            return None;
        }
        let text = self.text_of(&name)?;
        self.found.texts.insert(name, text.clone());
        Some(text)
    }

    /// The one name of a file that exists.
    fn file(&self, path: &Path) -> Option<String> {
        let mut plain = PathBuf::new();
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
                _ => plain.push(part),
            }
        }
        self.folder.join(&plain).is_file().then(|| plain.display().to_string())
    }

    /// The files of the modules that Python source in `own_folder` imports, and of the packages above them.
    fn imported_by(&self, source: &str, own_folder: &Path) -> Vec<String> {
        let mut files = Vec::new();
        for module in modules_in(source) {
            let dotted = module.trim_start_matches('.');
            let levels = module.len() - dotted.len();
            let package = own_folder.join("../".repeat(levels.saturating_sub(1)));
            let roots = self.roots.iter().filter(|root| levels == 0 && **root != package);
            for root in roots.chain([&package]) {
                let mut path = root.clone();
                for part in dotted.split('.') {
                    files.extend(self.file(&path.join(format!("{part}.py"))));
                    path.push(part);
                    if !self.folder.join(&path).is_dir() {
                        break;
                    }
                    files.extend(self.file(&path.join("__init__.py")));
                }
            }
        }
        files
    }
}

enum Language {
    Python,
    Shell,
}
