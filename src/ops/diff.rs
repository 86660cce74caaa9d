//! `mxb diff`: two locks, or the project at two revisions, compared by meaning.

use std::collections::BTreeSet;
use std::path::Path;

use crate::error::{Class, Result};
use crate::lockfile::Lock;
use crate::lockfile::diff::{self, Change};
use crate::manifest::{Facts, LOCAL_FILE, Manifest, Request};
use crate::remote::git;
use crate::session::Session;
use crate::store::files;
use crate::{recipes, text};

pub struct Comparison<'a> {
    pub session: &'a Session<'a>,
    /// From `--file`.
    pub file: Option<&'a Path>,
    /// From `--var`.
    pub vars: &'a [(String, String)],
}

struct Side {
    lock: Lock,
    /// What the manifest says. A lockfile has no manifest.
    facts: Option<Facts>,
}

impl Comparison<'_> {
    /// Each name is a lockfile or a revision. Without `new`, that side is the project as it is now.
    pub fn changes(&self, old: &str, new: Option<&str>) -> Result<Vec<Change>> {
        let old = self.named(old)?;
        let new = match new {
            Some(name) => self.named(name)?,
            None => self.load(&Manifest::locate(self.file, &self.session.host)?)?,
        };
        let mut changes = match (&old.facts, &new.facts) {
            (Some(old), Some(new)) => changed_facts(old, new),
            _ => Vec::new(),
        };
        changes.extend(diff::changes(&old.lock, &new.lock));
        changes.sort_by(|a, b| a.node.cmp(&b.node));
        Ok(changes)
    }

    /// The lock in a file, or at a revision.
    pub fn lock(&self, name: &str) -> Result<Lock> {
        Ok(self.named(name)?.lock)
    }

    fn named(&self, name: &str) -> Result<Side> {
        let file = self.session.host.folder.join(name);
        if file.is_file() { Ok(Side { lock: Lock::read(&file)?, facts: None }) } else { self.at_revision(name) }
    }

    fn at_revision(&self, revision: &str) -> Result<Side> {
        let manifest = Manifest::locate(self.file, &self.session.host)?;
        let (top, mut paths) = git::list(manifest.parent().unwrap_or(&manifest), revision).map_err(|error| {
            error
                .within(format!("`{revision}` is neither a lockfile nor a revision"))
                .help("give a lockfile's path, or a branch, tag or commit")
                .class(Class::Misuse)
        })?;
        let relative = manifest.strip_prefix(&top).unwrap_or(&manifest);
        let may_be_read = |path: &str| path.contains(".toml") || path.ends_with(".lock") || relative == Path::new(path);
        paths.retain(|path| text::is_safe_path(path) && may_be_read(path));

        let checkout = self.session.store.scratch()?;
        for (path, content) in paths.iter().zip(git::read(&top, revision, &paths)?) {
            files::write(&checkout.path().join(path), &content.unwrap_or_default())?;
        }
        let former = checkout.path().join(relative);
        if !former.exists() {
            return Ok(Side { lock: Lock::default(), facts: Some(Facts::new()) });
        }
        if let Ok(local) = std::fs::read(manifest.with_file_name(LOCAL_FILE)) {
            files::write(&former.with_file_name(LOCAL_FILE), &local)?;
        }
        self.load(&former).map_err(|error| error.within(format!("at {revision}")))
    }

    fn load(&self, path: &Path) -> Result<Side> {
        let fetch = |lockfile: &Path, recipe: &_| recipes::fetch(self.session, lockfile, recipe, None);
        let request = Request { host: &self.session.host, vars: self.vars, fetch: &fetch, with_facts: true };
        let manifest = Manifest::load(path, &request)?;
        Ok(Side { lock: Lock::read(&manifest.lockfile)?, facts: Some(manifest.facts) })
    }
}

fn changed_facts(old: &Facts, new: &Facts) -> Vec<Change> {
    let keys: BTreeSet<&(String, String)> = old.keys().chain(new.keys()).collect();
    let mut changes = Vec::new();
    for key in keys {
        if old.get(key) != new.get(key) {
            let (node, name) = key.clone();
            changes.push(Change { node, name, old: old.get(key).cloned(), new: new.get(key).cloned() });
        }
    }
    changes
}
