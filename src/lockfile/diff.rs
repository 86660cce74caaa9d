//! What changed between two locks, by meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::Serialize;

use super::{Lock, Package};
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    pub node: String,
    /// A package, `commit`, `base` and so on.
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// A thing's version, and the details that tell two things of one version apart.
type Facts = BTreeMap<(String, String), (String, Vec<String>)>;

/// The files of data, and how wheels are packed, are told only if the `other` lock has that node too.
fn facts(lock: &Lock, other: &Lock) -> Facts {
    let mut facts = Facts::new();
    let sections = [("include", &lock.include), ("source", &lock.source)];
    for (node, source) in sections
        .iter()
        .flat_map(|(kind, sections)| sections.iter().map(move |(name, source)| (format!("{kind}.{name}"), source)))
    {
        facts.extend(
            source.commit.iter().map(|commit| ((node.clone(), "commit".to_owned()), (commit.clone(), Vec::new()))),
        );
        facts
            .extend(source.hash.iter().map(|hash| ((node.clone(), "hash".to_owned()), (hash.to_string(), Vec::new()))));
    }
    for (name, data) in &lock.data {
        let node = format!("data.{name}");
        if let Some(commit) = &data.commit {
            facts.insert((node.clone(), "commit".to_owned()), (commit.clone(), Vec::new()));
        }
        let amount = format!("{}, {}", text::count(data.files.len(), "file"), text::size(data.bytes()));
        facts.insert((node.clone(), "content".to_owned()), (amount, vec![data.content.short()]));
        if other.data.contains_key(name) {
            for (path, file) in &data.files {
                let details = vec![file.checksum.to_string()];
                facts.insert((node.clone(), format!("file {path}")), (text::size(file.size), details));
            }
        }
    }
    for (name, cluster) in &lock.cluster {
        for (controller, release) in [("jobset", &cluster.jobset), ("kueue", &cluster.kueue)] {
            facts.insert(
                (format!("cluster.{name}"), controller.to_owned()),
                (release.version.to_string(), vec![release.hash.short()]),
            );
        }
    }
    for (image, digest) in &lock.pathways {
        facts.insert(("pathways".to_owned(), image.clone()), (digest.to_string(), Vec::new()));
    }
    for (name, image) in &lock.image {
        let node = format!("image.{name}");
        facts.extend(image.base.map(|base| ((node.clone(), "base".to_owned()), (base.to_string(), Vec::new()))));
        for (_, deb) in image.debs() {
            facts.insert((node.clone(), deb.name.clone()), (deb.version.clone(), vec![deb.hash.short()]));
        }
    }
    for (name, wheels) in &lock.wheels {
        let node = format!("wheels.{name}");
        for part in &wheels.interpreter {
            let name = if part.name == "python" { part.name.clone() } else { format!("python's {}", part.name) };
            facts.insert((node.clone(), name), (part.version.clone(), vec![part.file.clone(), part.hash.short()]));
        }
        if let Some(system) = &wheels.system {
            let held = system
                .packages
                .iter()
                .map(|(name, version)| (name.as_str(), version))
                .chain([("python", &wheels.python)]);
            facts.extend(held.map(|(name, version)| {
                ((node.clone(), name.to_owned()), (version.clone(), vec!["from the base".to_owned()]))
            }));
        }
        if let Some(list) = wheels.bytecode
            && other.wheels.contains_key(name)
        {
            facts.insert((node.clone(), "bytecode".to_owned()), (list.to_string(), Vec::new()));
        }
        if let Some(has_it) = wheels.debug_info
            && other.wheels.contains_key(name)
        {
            facts.insert((node.clone(), "debug-info".to_owned()), (has_it.to_string(), Vec::new()));
        }
        for exclusion in &wheels.excluded {
            facts.insert((node.clone(), exclusion.name.clone()), ("(excluded)".to_owned(), Vec::new()));
        }
        for package in &wheels.packages {
            facts.insert((node.clone(), package.name.clone()), describe(package));
            for tool in package.build.iter().flat_map(|build| &build.requires) {
                facts.insert(
                    (node.clone(), format!("{}'s build requirement {}", package.name, tool.name)),
                    describe(tool),
                );
            }
        }
    }
    facts
}

fn describe(package: &Package) -> (String, Vec<String>) {
    let details = [
        package.index.as_ref().map(|index| format!("from {index}")).or(package.url.clone()),
        package.commit.clone().or(package.file.clone()),
        package.hash.map(|hash| hash.short()),
        package.wheel().map(|wheel| format!("built as {}", wheel.hash.short())),
    ];
    (package.version.clone(), details.into_iter().map(Option::unwrap_or_default).collect())
}

pub fn changes(old: &Lock, new: &Lock) -> Vec<Change> {
    let (old, new) = (facts(old, new), facts(new, old));
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let change = |key: &(String, String)| {
        let (old, new) = match (old.get(key), new.get(key)) {
            (Some((version, old)), Some((same, new))) if version == same => {
                let (old, new) = old.iter().zip(new).find(|(old, new)| old != new)?;
                (Some(format!("{version} ({old})")), Some(format!("{version} ({new})")))
            }
            (old, new) => (old.map(|(version, _)| version.clone()), new.map(|(version, _)| version.clone())),
        };
        Some(Change { node: key.0.clone(), name: key.1.clone(), old, new })
    };
    keys.into_iter().filter_map(change).collect()
}

impl Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(formatter, "~ {} {old} -> {new}", self.name),
            (Some(old), None) => write!(formatter, "- {} {old}", self.name),
            (None, new) => write!(formatter, "+ {} {}", self.name, new.as_deref().unwrap_or("")),
        }
    }
}
