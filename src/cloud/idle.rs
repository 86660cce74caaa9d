//! The pools of a managed cluster that are paid for, and that nothing runs on.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::inside::{self, Reach};
use super::pools::POOL_LABEL;
use super::tpu_vm;
use super::view::Subject;
use crate::error::Result;
use crate::manifest::NodeId;
use crate::manifest::spec::ClusterSpec;
use crate::names::accelerator::Accelerator;
use crate::project::Project;
use crate::remote::kubernetes::with_query;
use crate::text;
use crate::text::json::{items, word};

const UNDER_WAY: &str = "status.phase!=Succeeded,status.phase!=Failed,metadata.namespace!=kube-system";

/// What every node has, and what keeps the cluster going, is no work.
fn is_work(pod: &Value) -> bool {
    let namespace = word(&pod["metadata"]["namespace"]);
    let is_on_every_node = items(&pod["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == "DaemonSet");
    !is_on_every_node && !namespace.ends_with("-system") && !namespace.starts_with("gke-managed-")
}

fn amount(spec: &ClusterSpec, accelerator: &Accelerator, hosts: usize) -> String {
    let chips = hosts * accelerator.chips_per_host as usize;
    let mut amount = text::count(chips, accelerator.unit());
    if let Some(price) = spec.price {
        amount += &format!(", at {:.2} an hour,", price * chips as f64);
    }
    amount
}

/// A sentence about them. Absent if there are none.
pub fn describe(project: &Project<'_>, id: &NodeId) -> Result<Option<String>> {
    let spec = project.manifest.cluster(id)?;
    let Some(accelerator) = spec.scheduling.accelerator.as_deref() else { return Ok(None) };
    if spec.tpu_vm().is_some()
        && let running @ 1.. = tpu_vm::count_running(project, id)?
    {
        let amount = amount(spec, accelerator, running);
        return Ok(Some(format!("{id} is billing for {amount} with or without a run; `mxb destroy {id}` ends that")));
    }
    if spec.gke.as_ref().is_none_or(|gke| gke.identity.existing) {
        return Ok(None);
    }
    let Reach::Ready(client) = inside::reach(project, id)? else { return Ok(None) };
    let prefix = format!("{}-np-", Subject::of(project.manifest, id)?.name);
    let mut pools: BTreeMap<String, Vec<String>> = BTreeMap::new();
    client.each(&with_query("/api/v1/nodes", &[("labelSelector", POOL_LABEL)]), |node| {
        let pool = word(&node["metadata"]["labels"][POOL_LABEL]);
        if pool.starts_with(&prefix) {
            pools.entry(pool.to_owned()).or_default().push(word(&node["metadata"]["name"]).to_owned());
        }
        Ok(())
    })?;
    if pools.is_empty() {
        return Ok(None);
    }
    let mut in_use = HashSet::new();
    client.each(&with_query("/api/v1/pods", &[("fieldSelector", UNDER_WAY)]), |pod| {
        if is_work(pod) {
            in_use.insert(word(&pod["spec"]["nodeName"]).to_owned());
        }
        Ok(())
    })?;
    pools.retain(|_, nodes| !nodes.iter().any(|node| in_use.contains(node)));
    if pools.is_empty() {
        return Ok(None);
    }
    let amount = amount(spec, accelerator, pools.values().map(Vec::len).sum());
    let names = text::list(&Vec::from_iter(pools.keys()), 3);
    Ok(Some(format!("{id} is billing for {amount} with nothing on {names}; `mxb destroy {id}` ends that")))
}
