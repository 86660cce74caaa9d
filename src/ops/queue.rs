//! `mxb queue`: everyone's workloads on a cluster, and the quota that is left.

use crate::cloud::inside;
use crate::error;
use crate::error::{Class, Context, Result};
use crate::manifest::spec::Cluster;
use crate::manifest::{Kind, Manifest, NodeId};
use crate::project::Project;
use crate::run::attempts::Attempts;
use crate::run::backend::Attempt;
use crate::run::backend::kubernetes::{Occupant, Overview};
use crate::run::record::{self, Record};
use crate::text;

/// The cluster of this name, or without one, the only one that the manifest has.
pub fn cluster<'a>(manifest: &'a Manifest, name: Option<&str>) -> Result<&'a NodeId> {
    let clusters: Vec<&NodeId> = manifest.graph.order().iter().filter(|id| id.kind == Kind::Cluster).collect();
    let names: Vec<&str> = clusters.iter().map(|id| id.name.as_str()).collect();
    let error = match (name, &clusters[..]) {
        (_, []) => error!("the manifest has no cluster")
            .help("add `[cluster.NAME]` with `kind = \"kubernetes\"`; `mxb status` shows the runs of this machine"),
        (None, [only]) => return Ok(only),
        (None, _) => {
            error!("the manifest has several clusters").help(format!("name one of: {}", text::list(&names, 20)))
        }
        (Some(written), _) => {
            let name = written.strip_prefix("cluster.").unwrap_or(written);
            if let Some(id) = clusters.iter().find(|id| id.name == name) {
                return Ok(id);
            }
            error!("the manifest has no cluster `{name}`").help(text::suggest(name, &names))
        }
    };
    Err(error.class(Class::Misuse))
}

pub fn overview<'a>(project: &'a Project<'a>, cluster: &'a NodeId) -> Result<Overview> {
    let spec = project.manifest.cluster(cluster)?;
    if spec.hosts.is_none() {
        return Overview::read(&inside::require(project, cluster)?).context(|| cluster);
    }
    let place = Cluster::Declared(cluster.clone());
    let backend = Attempts::new(project).connect(cluster, &place)?.require(&place)?;
    let mut workloads = Vec::new();
    for record in backend.everyones_attempts()?.into_iter().filter(Record::is_running) {
        let Attempt { record, status } = backend.observe(record)?;
        if !status.phase.is_final() {
            workloads.push(Occupant {
                namespace: String::new(),
                name: record.name(),
                kind: "Run".to_owned(),
                owner: Some(record::person(record.user.as_deref(), None)),
                tool: Some("mxb".to_owned()),
                chips: record.usage.map_or(0, |usage| usage.chips),
                accelerator: spec.scheduling.accelerator.as_ref().map(|accelerator| accelerator.device_type.clone()),
                queue: None,
                priority: None,
                created: Some(record.started),
                status,
            });
        }
    }
    Ok(Overview { workloads, quotas: None, gaps: Vec::new() })
}
