//! Resources that carry the project's mark and have left the manifest. They are reported, and never deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::part::{Owner, plain};
use super::tpu_vm::GROUP_LABEL;
use super::view::{Subject, View, description, is_marked};
use crate::error;
use crate::error::{Class, Error, Result};
use crate::manifest::spec::{ClusterSpec, Spec};
use crate::manifest::{Kind, Manifest, NodeId};
use crate::remote::google::Api;
use crate::remote::kubernetes::with_query;
use crate::store::files;
use crate::text::json::{items, word};

#[derive(Clone)]
pub struct Marked {
    title: String,
    address: String,
    /// The name of the network that it is on, for what is not part of one.
    network: Option<String>,
}

/// An API, a collection, the field that holds its items, and what they are.
type Listing = (Api, String, &'static str, &'static str);

/// `place` is a region, or the zone of TPU VMs.
fn listings(project: &str, place: &str) -> Vec<Listing> {
    let Some((region, _)) = place.rsplit_once('-').filter(|(region, _)| region.contains('-')) else {
        return listings_of_region(project, place);
    };
    let compute = |path: String| format!("projects/{project}/{path}");
    vec![
        (Api::Compute, compute(format!("zones/{place}/instances")), "items", "instance"),
        (Api::Compute, compute(format!("zones/{place}/instanceGroupManagers")), "items", "instance group"),
        (Api::Compute, compute(format!("regions/{region}/instanceTemplates")), "items", "instance template"),
        (Api::Tpu, compute(format!("locations/{place}/queuedResources")), "queuedResources", "queued resource"),
    ]
}

fn listings_of_region(project: &str, region: &str) -> Vec<Listing> {
    let (compute, located) = (
        |path: &str| format!("projects/{project}/{path}"),
        |path: &str| format!("projects/{project}/locations/{path}"),
    );
    vec![
        (Api::Compute, compute("global/networks"), "items", "network"),
        (Api::Compute, compute("global/firewalls"), "items", "firewall"),
        (Api::Compute, compute("global/addresses"), "items", "address range"),
        (Api::Compute, compute(&format!("regions/{region}/subnetworks")), "items", "subnet"),
        (Api::Compute, compute(&format!("regions/{region}/resourcePolicies")), "items", "workload policy"),
        (Api::Container, located("-/clusters"), "clusters", "cluster"),
        (Api::Lustre, located("-/instances"), "instances", "Lustre instance"),
        (Api::File, located("-/instances"), "instances", "Filestore instance"),
        (Api::ArtifactRegistry, located(&format!("{region}/repositories")), "repositories", "repository"),
        (Api::Storage, format!("b?project={project}"), "items", "bucket"),
    ]
}

/// The marked resources of the projects and regions that the manifest names, or has named in this folder.
/// What cannot be listed is passed over with a warning, so that a right to list is not needed.
pub fn marked(view: &View<'_>) -> Result<Vec<Marked>> {
    let (manifest, path) = (view.project.manifest, view.project.manifest.state_folder().join("places.json"));
    let mut places: BTreeSet<(String, String)> = files::read_json(&path).unwrap_or_default();
    let remembered = places.len();
    for (id, subject) in manifest.graph.order().iter().filter_map(|id| Some((id, Subject::of(manifest, id).ok()?))) {
        let location = match &manifest.node(id).spec {
            Spec::Network(spec) => Some(spec.region.as_str()),
            Spec::Repository(spec) => Some(spec.location.as_str()),
            Spec::Storage(spec) => spec.managed.as_ref().map(|managed| managed.location.as_str()),
            _ => super::zone_of(manifest, id),
        };
        let region = location.unwrap_or("").split('-').take(2).collect::<Vec<_>>().join("-").to_lowercase();
        places.extend((!subject.identity.existing).then(|| (subject.project.to_owned(), region)));
        if let Some(vm) = manifest.cluster(id).ok().and_then(ClusterSpec::tpu_vm) {
            places.insert((subject.project.to_owned(), vm.zone.clone()));
        }
    }
    if places.is_empty() {
        return Ok(Vec::new());
    }
    if places.len() > remembered {
        view.project.state_folder().and_then(|_| files::write_json(&path, &places))?;
    }
    let listings: BTreeSet<Listing> = places.iter().flat_map(|(project, region)| listings(project, region)).collect();
    let list = |(api, collection, field, noun): &Listing| {
        let (mut found, mut page) = (Vec::new(), view.get(*api, collection));
        while let Ok(Some(current)) = &page {
            let describe = |resource: &Value| {
                let name = word(&resource["name"]).rsplit('/').next().unwrap_or("");
                let address = if *api == Api::Storage {
                    format!("b/{name}")
                } else {
                    // It may name its project by number.
                    let own = plain(resource.get("selfLink").unwrap_or(&resource["name"]));
                    collection.split('/').take(2).chain(own.split('/').skip(2)).collect::<Vec<_>>().join("/")
                };
                let network = resource.get("network").unwrap_or(&resource["networks"][0]["network"]).as_str();
                let network = network.filter(|_| *api != Api::Compute).and_then(|path| path.rsplit('/').next());
                Marked { title: format!("{noun} {name}"), address, network: network.map(str::to_owned) }
            };
            // GKE and groups make instances, which go with what has made them.
            let is_member = |resource: &Value| {
                *noun == "instance"
                    && (resource["description"] != description(manifest) || !resource["labels"][GROUP_LABEL].is_null())
            };
            let own =
                items(&current[field]).iter().filter(|resource| is_marked(manifest, resource) && !is_member(resource));
            found.extend(own.map(describe));
            let next = current["nextPageToken"].as_str().filter(|token| !token.is_empty());
            page = next.map_or(Ok(None), |token| view.get(*api, &with_query(collection, &[("pageToken", token)])));
        }
        // A bucket's location, such as `us`, is no place to the other APIs.
        Ok((found, page.err().filter(|error| !error.is(Class::Refused(400))).map(|error| (*noun, error))))
    };
    let (found, failures): (Vec<_>, Vec<_>) =
        view.project.session.http.pool.map(&Vec::from_iter(listings), list)?.into_iter().unzip();
    let failures: BTreeMap<&str, Error> = failures.into_iter().flatten().collect();
    if let Some(cause) = failures.values().next() {
        let nouns = Vec::from_iter(failures.keys().copied()).join(" or ");
        view.project.session.reporter.warn(format!("any {nouns} that has left the manifest is not seen: {cause}"));
    }
    Ok(found.concat())
}

/// Those of the marked resources that no node has.
pub struct Strays(Vec<Marked>);

fn project_of(address: &str) -> Option<&str> {
    address.strip_prefix("projects/")?.split('/').next()
}

impl Strays {
    /// Warns of each. Nothing can be said while a node lacks a var.
    pub fn report(view: &View<'_>, mut marked: Vec<Marked>) -> Self {
        if marked.is_empty() {
            return Self(marked);
        }
        let manifest = view.project.manifest;
        let offline = View::offline(view.project);
        let nodes = manifest.graph.order().iter().filter(|id| super::may_be_cloud(manifest, id));
        // Slices that a cluster of TPU VMs no longer wants are still its own, and only the cloud tells those.
        let has_vms = |id| manifest.cluster(id).is_ok_and(|spec| spec.tpu_vm().is_some());
        let stages =
            nodes.map(|id| super::stages(if has_vms(id) { view } else { &offline }, id)).collect::<Result<Vec<_>>>();
        let Ok(stages) = stages else { return Self(Vec::new()) };
        let known: BTreeSet<&String> = stages.iter().flatten().flatten().map(|part| &part.path).collect();
        marked.retain(|each| !known.contains(&each.address));
        for Marked { title, address, .. } in &marked {
            let warning = format!("{title} has left the manifest and still exists, as {address}");
            view.project.session.reporter.warn(format!("{warning}; put it back to `mxb destroy` it"));
        }
        Self(marked)
    }

    /// The title of one that stands on the node, if that is a network.
    pub fn on(&self, manifest: &Manifest, id: &NodeId) -> Option<&str> {
        let network = Subject::of(manifest, id).ok().filter(|_| id.kind == Kind::Network)?;
        let stands = |each: &&Marked| {
            each.network.as_deref() == Some(network.name) && project_of(&each.address) == Some(network.project)
        };
        self.0.iter().find(stands).map(|each| each.title.as_str())
    }

    /// Nothing moves to another zone or region. Making it there would leave the first behind, with its data and its bill.
    pub fn refuse_move(&self, view: &View<'_>, id: &NodeId) -> Result<()> {
        let stages = if self.0.is_empty() { Vec::new() } else { super::stages(view, id)? };
        for part in stages.iter().flatten().filter(|part| part.found.is_none() && part.owner == Owner::Ours) {
            let is_twin =
                |each: &&Marked| each.title == part.title && project_of(&each.address) == project_of(&part.path);
            if let Some(old) = self.0.iter().find(is_twin) {
                let error = error!("{} is at {}, and cannot move to {}", part.title, old.address, part.path);
                let help = "undo the change and destroy it first; or for a second one, choose another `name`";
                return Err(error.at(&view.project.manifest.node(id).place).help(help));
            }
        }
        Ok(())
    }
}
