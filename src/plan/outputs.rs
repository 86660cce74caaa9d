//! What each kind of node gives: to the keys of its dependents, and to `--json`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::digest::Digest;
use crate::base::error::Result;
use crate::image::{self, Built, publish};
use crate::manifest::{Manifest, NodeId};
use crate::project::{Identity, Project};
use crate::python::Wheels;
use crate::run::record::{History, Record};
use crate::source::Tree;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outputs {
    pub identity: Identity,
    pub values: Value,
}

impl Outputs {
    /// Of a run that is still to come.
    pub fn of_key(key: Digest) -> Self {
        Self { identity: key.into(), values: json!({ "key": key }) }
    }
}

pub fn of_index(id: &NodeId) -> Outputs {
    Outputs { identity: Digest::of(&id.name).into(), values: json!({}) }
}

pub fn of_source(tree: &Tree, commit: Option<&str>) -> Outputs {
    let identity = tree.digest();
    let mut values = json!({ "digest": identity, "files": tree.entries.len() });
    if let Some(commit) = commit {
        values["commit"] = json!(commit);
    }
    Outputs { identity: identity.into(), values }
}

pub fn of_wheels(wheels: &Wheels<'_>, key: Digest) -> Outputs {
    Outputs {
        identity: key.into(),
        values: json!({ "digest": key, "python": wheels.locked.python, "packages": wheels.locked.packages.len() }),
    }
}

pub fn of_image(project: &Project<'_>, id: &NodeId, built: &Built, inputs: Digest) -> Result<Outputs> {
    let (digest, reproducible) = (built.manifest.digest, image::irreproducible(project, id)?.is_empty());
    let mut values =
        json!({ "digest": digest, "layers": built.layers, "size": built.size, "reproducible": reproducible });
    if let Some(destinations) =
        publish::destinations(project, project.manifest.image(id)?).ok().filter(|all| !all.is_empty())
    {
        values["refs"] =
            destinations.iter().map(|destination| format!("{}@{digest}", destination.repository)).collect();
        let tags = |to: &publish::Destination<'_>| {
            to.tags
                .iter()
                .chain([&publish::content_tag(&digest)])
                .map(|tag| format!("{}:{tag}", to.repository))
                .collect::<Vec<_>>()
        };
        values["tags"] = destinations.iter().flat_map(tags).collect();
    }
    Ok(Outputs { identity: Identity { output: digest, inputs }, values })
}

pub fn of_run(manifest: &Manifest, id: &NodeId, record: &Record) -> Outputs {
    let folder = History::of(manifest, id).folder(record.attempt);
    let folder = folder.strip_prefix(&manifest.folder).unwrap_or(&folder);
    let mut values = json!({ "key": record.key, "attempt": record.attempt, "log": folder.join("log"), "output": folder.join("output"), "steps": record.steps });
    for (name, step) in [("first-step", &record.first_step), ("last-step", &record.last_step)] {
        if let Some(step) = step {
            values[name] = step.clone();
        }
    }
    Outputs { identity: record.key.into(), values }
}
