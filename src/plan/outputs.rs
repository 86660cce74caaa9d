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
use crate::run::verdict;
use crate::source::Tree;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outputs {
    pub identity: Identity,
    pub values: Value,
}

impl Outputs {
    /// Of a run that is still to come.
    pub fn of_key(key: Digest, inputs: Digest) -> Self {
        Self { identity: Identity { output: key, inputs }, values: json!({ "key": key }) }
    }
}

/// Of a node that only names something.
pub fn of_name(id: &NodeId) -> Outputs {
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

/// Of a `ref` that has not been read yet.
pub fn of_prebuilt(digest: Digest, inputs: Digest) -> Outputs {
    Outputs { identity: Identity { output: digest, inputs }, values: json!({ "digest": digest }) }
}

pub fn of_compile(key: Digest, verdict: &crate::check::compile::Verdict) -> Outputs {
    let values = json!({ "topology": verdict.topology, "peak-hbm": verdict.peak_hbm, "hbm-limit": verdict.hbm_limit });
    Outputs { identity: key.into(), values }
}

pub fn identity_of_run(record: &Record) -> Identity {
    Identity { output: record.key, inputs: record.inputs }
}

pub fn of_run(manifest: &Manifest, id: &NodeId, record: &Record) -> Outputs {
    let folder = History::of(manifest, id).folder(record.attempt);
    let folder = folder.strip_prefix(&manifest.folder).unwrap_or(&folder);
    let (summary, is_remote) = (&record.summary, record.workload.is_some());
    let verdict = verdict::judge(manifest, id, record);
    let mut values = json!({
        "key": record.key, "attempt": record.attempt, "state": record.state, "cluster": record.cluster,
        "workload": record.workload_name(), "exit-code": record.exit_code, "log": folder.join("log"),
        "output": (!is_remote).then(|| folder.join("output")), "steps": summary.steps, "first-step": summary.first_step,
        "last-step": summary.last_step, "metrics": Some(&summary.metrics).filter(|metrics| !metrics.is_empty()),
        "verdict": verdict.map(|verdict| verdict::word(&verdict)),
    });
    values.as_object_mut().into_iter().for_each(|values| values.retain(|_, value| !value.is_null()));
    Outputs { identity: identity_of_run(record), values }
}
