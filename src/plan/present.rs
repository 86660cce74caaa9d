//! Tells an attempt at a run as it is now from one at its earlier settings. Nothing is fetched, and no cluster is asked.

use std::collections::HashMap;

use super::Intent;
use crate::base::digest::Digest;
use crate::lockfile::Lock;
use crate::manifest::{NodeId, Selection};
use crate::project::Project;
use crate::python::Tools;
use crate::run::record::Record;
use crate::{error, lock};

/// Each run's cluster, key and inputs, where those can be worked out.
pub struct Present(HashMap<NodeId, (String, Option<Digest>, Digest)>);

impl Present {
    /// A stale lock, or a source that cannot be read, leaves its runs out, since looking at them has to work without.
    pub fn of(tools: &Tools<'_>, runs: &[NodeId]) -> Self {
        let (manifest, mut keys) = (tools.manifest, HashMap::new());
        let mut project = Project::new(tools, Lock::read(&manifest.lockfile).unwrap_or_default());
        let selection = Selection { targets: Vec::new(), nodes: manifest.graph.closure(runs) };
        for id in &selection.nodes {
            let is_above_stale = manifest.graph.dependencies(id).any(|needed| project.unusable.contains_key(needed));
            if is_above_stale || !lock::is_current(&project, id).unwrap_or(false) {
                project.unusable.insert(id.clone(), error!("{id} is not locked"));
            }
        }
        let _ = super::visit(&project, &selection, Intent { only_keys: true, ..Intent::default() }, |id, step, _| {
            let known = step.ok().filter(|step| step.is_foreseen).zip(manifest.run(id).ok());
            keys.extend(known.map(|(step, spec)| (id.clone(), (spec.cluster.to_string(), step.key, step.inputs))));
            Ok(())
        });
        Self(keys)
    }

    /// `None` if that is not known, as of an attempt that `--on` has moved.
    pub fn has_outdated(&self, id: &NodeId, record: &Record) -> Option<bool> {
        let (_, key, inputs) = self.0.get(id).filter(|(cluster, ..)| *cluster == record.cluster)?;
        Some(!record.is_attempt_at(*key, Some(*inputs)))
    }
}
