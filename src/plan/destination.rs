//! Where a node's work goes, as far as the machine's own settings decide that: the kubeconfig, gcloud's project, Docker.

use super::{Planner, Step, Work};
use crate::cloud::view::Subject;
use crate::cloud::{self, inside};
use crate::image::publish;
use crate::manifest::NodeId;
use crate::manifest::spec::Spec;
use crate::project::Project;
use crate::remote::docker;
use crate::run::backend::Connection;

/// What cannot be worked out is left out, and has its error when it is applied.
pub fn of(planner: &Planner<'_>, step: &Step) -> Vec<String> {
    let project = planner.project;
    match &project.manifest.node(&step.id).spec {
        Spec::Run(run) if matches!(step.work, Work::Run(_)) => {
            match planner.backends.connect(project, &step.id, &run.cluster) {
                Ok(Connection::Ready(backend)) => backend.target(),
                _ => Vec::new(),
            }
        }
        Spec::Image(image) => {
            let registries = publish::destinations(project, image).unwrap_or_default();
            let mut places: Vec<String> = registries.iter().map(|to| to.repository.to_string()).collect();
            if !image.load.is_empty() {
                places.push(docker::address(&project.session.host));
            }
            places
        }
        Spec::Attachment(attachment) => match inside::require(project, &attachment.cluster) {
            Ok(client) => vec![client.server().to_owned(), client.namespace().to_owned()],
            Err(_) => Vec::new(),
        },
        Spec::Cluster(cluster) => {
            let mut places = in_google_cloud(project, &step.id);
            places.extend(cloud::zone_of(project.manifest, &step.id).map(str::to_owned));
            places.extend(cluster.namespace.clone());
            places
        }
        _ => in_google_cloud(project, &step.id),
    }
}

fn in_google_cloud(project: &Project<'_>, id: &NodeId) -> Vec<String> {
    match Subject::of(project.manifest, id) {
        Ok(subject) => vec![subject.project.to_owned(), subject.name.to_owned()],
        Err(_) => Vec::new(),
    }
}
