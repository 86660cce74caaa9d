//! Resources that carry the project's mark and have left the manifest. They are reported, and never deleted.

use std::collections::BTreeSet;

use serde_json::Value;

use super::part::plain;
use super::view::{Subject, View, is_marked};
use crate::base::error::Result;
use crate::manifest::spec::Spec;
use crate::remote::google::Api;
use crate::remote::kubernetes::{items, with_query, word};
use crate::store::files;

/// An API, a collection, the field that holds its items, and what they are.
type Listing = (Api, String, &'static str, &'static str);

fn listings(project: &str, region: &str) -> Vec<Listing> {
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

/// The marked resources of the projects and regions that the manifest names, or has named in this folder: each with its address.
/// What cannot be listed is passed over, since this only informs.
pub fn marked(view: &View<'_>) -> Result<Vec<(String, String)>> {
    let (manifest, path) = (view.project.manifest, view.project.manifest.state_folder().join("places.json"));
    let mut places: BTreeSet<(String, String)> = files::read_json(&path).unwrap_or_default();
    for (id, subject) in manifest.graph.order().iter().filter_map(|id| Some((id, Subject::of(manifest, id).ok()?))) {
        let location = match &manifest.node(id).spec {
            Spec::Network(spec) => Some(spec.region.as_str()),
            Spec::Repository(spec) => Some(spec.location.as_str()),
            Spec::Storage(spec) => spec.managed.as_ref().map(|managed| managed.location.as_str()),
            _ => super::zone_of(manifest, id),
        };
        let region = location.unwrap_or("").split('-').take(2).collect::<Vec<_>>().join("-").to_lowercase();
        places.extend((!subject.identity.existing).then(|| (subject.project.to_owned(), region)));
    }
    if places.is_empty() {
        return Ok(Vec::new());
    }
    view.project.state_folder().and_then(|_| files::write_json(&path, &places))?;
    let listings: BTreeSet<Listing> = places.iter().flat_map(|(project, region)| listings(project, region)).collect();
    let list = |(api, collection, field, noun): &Listing| {
        let (mut found, mut page) = (Vec::new(), view.get(*api, collection));
        while let Ok(Some(current)) = page {
            let describe = |resource: &Value| {
                let name = word(&resource["name"]).rsplit('/').next().unwrap_or("");
                let address = if *api == Api::Storage {
                    format!("b/{name}")
                } else {
                    // It may name its project by number.
                    let own = plain(resource.get("selfLink").unwrap_or(&resource["name"]));
                    collection.split('/').take(2).chain(own.split('/').skip(2)).collect::<Vec<_>>().join("/")
                };
                (format!("{noun} {name}"), address)
            };
            found.extend(items(&current[field]).iter().filter(|resource| is_marked(manifest, resource)).map(describe));
            let next = current["nextPageToken"].as_str().filter(|token| !token.is_empty());
            page = next.map_or(Ok(None), |token| view.get(*api, &with_query(collection, &[("pageToken", token)])));
        }
        Ok(found)
    };
    Ok(view.project.session.http.pool.map(&Vec::from_iter(listings), list)?.concat())
}

/// The warnings for those of `marked` that no node has. Nothing can be said while a node lacks a var.
pub fn report(view: &View<'_>, marked: Vec<(String, String)>) -> Vec<String> {
    let (manifest, blind) = (view.project.manifest, View::blind(view.project));
    let nodes = manifest.graph.order().iter().filter(|id| super::may_be_cloud(manifest, id));
    let Ok(stages) = nodes.map(|id| super::stages(&blind, id)).collect::<Result<Vec<_>>>() else { return Vec::new() };
    let known: BTreeSet<&String> = stages.iter().flatten().flatten().map(|part| &part.path).collect();
    let strays = marked.into_iter().filter(|(_, address)| !known.contains(address));
    strays
        .map(|(title, address)| {
            format!("{title} has left the manifest and still exists, as {address}; put it back to `mxb destroy` it")
        })
        .collect()
}
