//! One look at the cloud. Each address is read once, so that all of a plan rests on the same answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::{Value, json};

use super::part::{Owner, Part, Request, Role};
use crate::digest::Digest;
use crate::error;
use crate::error::Result;
use crate::manifest::spec::{Identity, Spec};
use crate::manifest::{Manifest, NodeId};
use crate::project::Project;
use crate::remote::google::Api;
use crate::system::mutex::{Lazy, locked};
use crate::text::json::word;

pub const OWNER_LABEL: &str = "mxb-owner";

pub struct View<'a> {
    pub project: &'a Project<'a>,
    /// It asks nobody, and finds nothing.
    pub is_offline: bool,
    /// It finds nothing inside clusters, so that one whose Kubernetes does not answer can still be deleted.
    pub is_outside: bool,
    seen: Mutex<HashMap<String, Arc<Lazy<Option<Value>>>>>,
}

/// A node in Google Cloud, with its defaults filled in.
pub struct Subject<'a> {
    pub id: &'a NodeId,
    pub project: &'a str,
    pub name: &'a str,
    pub identity: &'a Identity,
}

impl<'a> Subject<'a> {
    pub fn of(manifest: &'a Manifest, id: &'a NodeId) -> Result<Self> {
        manifest.require_set(std::slice::from_ref(id))?;
        let node = manifest.node(id);
        let identity = node.spec.identity().ok_or_else(|| error!("{id} is not in Google Cloud"))?;
        let network = match &node.spec {
            Spec::Cluster(spec) if let Some(vm) = spec.tpu_vm() => vm.network.as_ref(),
            Spec::Cluster(spec) => spec.gke.as_ref().and_then(|gke| gke.network.as_ref()),
            Spec::Storage(spec) => spec.managed.as_ref().and_then(|managed| managed.network.as_ref()),
            _ => None,
        };
        let project = match (&identity.project, network) {
            (Some(project), _) => project,
            (None, Some(network)) => Self::of(manifest, network)?.project,
            (None, None) => return Err(error!("{id} has no project").help("add `project`")),
        };
        Ok(Self { id, project, name: node.cloud_name(), identity })
    }

    /// As a network.
    pub fn network_path(&self) -> String {
        format!("projects/{}/global/networks/{}", self.project, self.name)
    }
}

/// What says that a resource belongs to this project: as a label's value, and inside a description.
pub fn mark(manifest: &Manifest) -> String {
    let is_plain = |c: &char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '_');
    let plain: String = manifest.name.chars().filter(is_plain).take(50).collect();
    if plain == manifest.name { plain } else { format!("{plain}-{}", Digest::of(&manifest.name).short()) }
}

pub fn description(manifest: &Manifest) -> String {
    format!("{OWNER_LABEL}={}", mark(manifest))
}

pub fn is_marked(manifest: &Manifest, resource: &Value) -> bool {
    let labels = [
        &resource["labels"],
        &resource["resourceLabels"],
        &resource["config"]["resourceLabels"],
        &resource["tpu"]["nodeSpec"][0]["node"]["labels"],
    ];
    labels.iter().any(|labels| labels[OWNER_LABEL] == mark(manifest))
        || resource["description"] == description(manifest)
}

impl<'a> View<'a> {
    pub fn new(project: &'a Project<'a>) -> Self {
        Self { project, is_offline: false, is_outside: false, seen: Mutex::default() }
    }

    pub fn offline(project: &'a Project<'a>) -> Self {
        Self { is_offline: true, ..Self::new(project) }
    }

    pub fn outside(project: &'a Project<'a>) -> Self {
        Self { is_outside: true, ..Self::new(project) }
    }

    pub fn once(&self, key: String, read: impl FnOnce() -> Result<Option<Value>>) -> Result<Option<Value>> {
        if self.is_offline {
            return Ok(None);
        }
        let slot = locked(&self.seen).entry(key).or_default().clone();
        slot.get(read)
    }

    pub fn get(&self, api: Api, path: &str) -> Result<Option<Value>> {
        self.once(format!("{api:?} {path}"), || self.project.session.google().get(api, path))
    }

    /// Builds parts at the same time, since each has to wait for its own read.
    pub fn all(&self, builders: &[&(dyn Fn() -> Result<Vec<Part>> + Sync)]) -> Result<Vec<Vec<Part>>> {
        self.project.session.http.pool.map(builders, |build| build())
    }

    pub fn labels(&self) -> Value {
        json!({ OWNER_LABEL: mark(self.project.manifest) })
    }

    /// The mark, and the labels that the manifest gives.
    pub fn labels_of(&self, subject: &Subject<'_>) -> Value {
        let mut labels = self.labels();
        for (name, value) in &subject.identity.labels {
            labels[name] = json!(value);
        }
        labels
    }

    /// Absent while it is not known. Service Usage tells it, and unlike Resource Manager is on in a new project.
    pub fn project_number(&self, project: &str) -> Result<Option<String>> {
        let found = self.get(Api::ServiceUsage, &format!("projects/{project}/services/{}", Api::Compute.service()))?;
        Ok(found.and_then(|found| word(&found["name"]).split('/').nth(1).map(str::to_owned)))
    }

    /// The APIs that a node needs. Others rely on them too, so they stay enabled.
    pub fn services(&self, subject: &Subject<'_>, apis: &[Api]) -> Result<Vec<Part>> {
        let service = |api: &Api| {
            let path = format!("projects/{}/services/{}", subject.project, api.service());
            let found = self.get(Api::ServiceUsage, &path)?.filter(|service| service["state"] == "ENABLED");
            let enable = Request::google(Api::ServiceUsage, Method::POST, format!("{path}:enable"), json!({}));
            Ok(Part { role: Role::Setting, ..Part::new(format!("API {}", api.service()), path, found, enable) })
        };
        self.project.session.http.pool.map(if subject.identity.existing { &[] } else { apis }, service)
    }

    /// A resource that is made by a POST of `body` to `collection`, which may end in a query.
    pub fn resource(
        &self,
        subject: &Subject<'_>,
        api: Api,
        title: String,
        path: String,
        create: (String, Value),
    ) -> Result<Part> {
        let found = self.get(api, &path)?;
        Ok(self.part(subject, api, title, path, found, create))
    }

    pub fn part(
        &self,
        subject: &Subject<'_>,
        api: Api,
        title: String,
        path: String,
        found: Option<Value>,
        (collection, body): (String, Value),
    ) -> Part {
        let is_ours =
            subject.identity.adopt || found.as_ref().is_none_or(|found| is_marked(self.project.manifest, found));
        let delete = Request::google(api, Method::DELETE, &path, Value::Null);
        let create = Request::google(api, Method::POST, collection, super::part::without_nulls(body));
        let mut part = Part::new(title, path, found, create);
        if subject.identity.existing {
            part.create = None;
        } else {
            part.owner = if is_ours { Owner::Ours } else { Owner::Theirs };
            part.delete = Some(delete);
        }
        part
    }

    /// Compares the mark and the manifest's labels. Other labels stay. `set` makes the request from all that it is to have.
    pub fn relabel(&self, subject: &Subject<'_>, part: &mut Part, pointer: &str, set: impl FnOnce(Value) -> Request) {
        let mut labels = part.at(pointer);
        let mark = mark(self.project.manifest);
        labels[OWNER_LABEL] = json!(mark);
        for (name, value) in &subject.identity.labels {
            labels[name] = json!(value);
        }
        let request = set(labels);
        part.field("owner", &format!("{pointer}/{OWNER_LABEL}"), mark, request.clone()).routine();
        for (name, value) in &subject.identity.labels {
            let found = part.at(&format!("{pointer}/{name}"));
            // A label may be empty, and must still be there.
            let found = if found.is_null() { json!("none") } else { found };
            part.compare(&format!("label {name}"), value, found, Some(request.clone()));
        }
    }
}
