//! TPU VMs: slices that are made in Google Cloud, and are then hosts to log in to.

mod compute;
mod login;
mod queued;
mod reach;

use serde_json::{Value, json};

use super::network;
use super::part::{Condition, Need, Part};
use super::view::{Subject, View};
use crate::error;
use crate::error::{Class, Result};
use crate::manifest::NodeId;
use crate::manifest::spec::TpuVm;
use crate::names::accelerator::Accelerator;
use crate::project::Project;
use crate::remote::google::Api;
use crate::remote::kubernetes::with_query;
use crate::text::json::{items, word};
pub use reach::{Reach, reach};

/// Tells a cluster's machines from those of the project's other clusters.
const CLUSTER_LABEL: &str = "mxb-cluster";
/// On the machines that a group makes.
pub(super) const GROUP_LABEL: &str = "mxb-group";
const CAPACITY_LABEL: &str = "mxb-capacity";
/// The machines' account is held back by its roles.
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// What a plan calls it, and how it is read from a request or an answer.
type Setting = (&'static str, fn(&Value) -> Value);

/// The TPU VMs of one cluster.
struct Fleet<'a> {
    view: &'a View<'a>,
    subject: Subject<'a>,
    vm: &'a TpuVm,
    accelerator: &'a Accelerator,
    slices: u32,
}

impl<'a> Fleet<'a> {
    fn of(view: &'a View<'a>, id: &'a NodeId) -> Result<Self> {
        let manifest = view.project.manifest;
        let spec = manifest.cluster(id)?;
        let (vm, accelerator) =
            spec.tpu_vm().zip(spec.scheduling.accelerator.as_deref()).ok_or_else(|| error!("{id} has no TPU VMs"))?;
        let subject = Subject::of(manifest, id)?;
        Ok(Self { view, subject, vm, accelerator, slices: spec.scheduling.slices.unwrap_or(1) })
    }

    fn slice_name(&self, slice: u32) -> String {
        format!("{}-{slice}", self.subject.name)
    }

    fn labels(&self) -> Value {
        let mut labels = self.view.labels_of(&self.subject);
        labels[CLUSTER_LABEL] = json!(self.subject.name);
        labels[CAPACITY_LABEL] = json!(self.vm.capacity.word());
        labels
    }

    /// The network tag of its machines.
    fn tag(&self) -> String {
        format!("mxb-{}", self.subject.name)
    }

    /// The addresses of its network and its subnet. The default network needs no subnet named.
    fn network(&self) -> Result<(String, Option<String>)> {
        let manifest = self.view.project.manifest;
        let Some(id) = &self.vm.network else {
            return Ok((format!("projects/{}/global/networks/default", self.subject.project), None));
        };
        let subject = Subject::of(manifest, id)?;
        Ok((subject.network_path(), Some(network::subnet_path(&subject, manifest.network(id)?))))
    }

    /// Every page of a collection. `field` holds its items.
    fn list(&self, api: Api, collection: &str, field: &str) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        let mut path = collection.to_owned();
        while let Some(page) = self.view.get(api, &path)? {
            found.extend_from_slice(items(&page[field]));
            match page["nextPageToken"].as_str() {
                Some(token) if !token.is_empty() => path = with_query(collection, &[("pageToken", token)]),
                _ => break,
            }
        }
        Ok(found)
    }

    /// The resources that are its slices.
    fn slice_parts(&self) -> Result<Vec<Part>> {
        if self.vm.is_queued { self.queued_resource() } else { self.machines() }
    }

    /// Compares the labels that only a new resource can have.
    fn compare_labels(&self, part: &mut Part, pointer: &str) {
        part.fixed("capacity", &format!("{pointer}/{CAPACITY_LABEL}"), self.vm.capacity.word());
        for (name, value) in &self.subject.identity.labels {
            let found = part.at(&format!("{pointer}/{name}"));
            let found = if found.is_null() { json!("none") } else { found };
            part.compare(&format!("label {name}"), value, found, None);
        }
    }

    /// Notes that a part has stopped for good. Where that is Google's right, it is made anew without a question.
    fn note_end(&self, part: &mut Part, state: &str) {
        part.compare("state", "running", json!(state.to_lowercase().replace('_', " ")), None).routine();
        if self.vm.is_preemptible() {
            part.condition = Condition::Spent;
        }
    }
}

/// Google gives the project's own account by its address, or as nothing.
fn account_name(address: &Value) -> Value {
    let is_own = word(address).is_empty() || word(address).ends_with("-compute@developer.gserviceaccount.com");
    if is_own { json!("default") } else { address.clone() }
}

/// What is left of the route that a cluster does not take. Someone who may not look there has nothing there.
fn unless_forbidden(parts: Result<Vec<Part>>) -> Result<Vec<Part>> {
    match parts {
        Err(error) if error.is(Class::Refused(403)) => Ok(Vec::new()),
        other => other,
    }
}

pub fn stages(view: &View<'_>, id: &NodeId) -> Result<Vec<Vec<Part>>> {
    let fleet = Fleet::of(view, id)?;
    let is_queued = fleet.vm.is_queued;
    let apis: &[Api] = if is_queued { &[Api::Compute, Api::Tpu] } else { &[Api::Compute] };
    let of_route = |is_taken: bool, parts| if is_taken { parts } else { unless_forbidden(parts) };
    let mut stages = view.all(&[
        &|| view.services(&fleet.subject, apis),
        &|| network::ssh_firewall(view, &fleet.subject, fleet.vm, &fleet.tag()),
        &|| of_route(!is_queued, fleet.patterns()),
        &|| of_route(!is_queued, fleet.machines()),
        &|| of_route(is_queued, fleet.queued_resource()),
        &|| fleet.logins(),
    ])?;
    let queued = stages.remove(4);
    stages[3].extend(queued);

    // A template or a policy can be deleted only after the groups that use it.
    let is_outdated = |stage: &[Part]| stage.iter().any(|part| part.need() >= Need::Delete);
    if is_outdated(&stages[2]) && is_outdated(&stages[3]) && !view.is_outside {
        stages.swap(2, 3);
    }
    Ok(stages)
}

/// What has become of a cluster's slices.
pub enum Fate {
    Unchanged,
    /// Google has taken one back.
    Spent,
    /// Nothing shows that it was Google that deleted one.
    Deleted,
}

pub fn fate(project: &Project<'_>, id: &NodeId) -> Result<Fate> {
    let view = View::new(project);
    let slices = Fleet::of(&view, id)?.slice_parts()?;
    Ok(if slices.iter().any(|slice| slice.found.is_none()) {
        Fate::Deleted
    } else if slices.iter().any(|slice| slice.condition == Condition::Spent) {
        Fate::Spent
    } else {
        Fate::Unchanged
    })
}

/// How many of a cluster's TPU VMs are running, and so billing.
pub fn count_running(project: &Project<'_>, id: &NodeId) -> Result<usize> {
    let view = View::new(project);
    let fleet = Fleet::of(&view, id)?;
    let mut count = 0;
    for slice in 0..fleet.slices {
        count += fleet.hosts_of(slice)?.iter().filter(|host| host.is_running).count();
    }
    Ok(count)
}
