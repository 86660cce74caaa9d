//! The data that a run reads: what a plan says of it, and its copy on this machine.

use std::collections::HashSet;

use super::cluster_outputs;
use super::job::Job;
use super::reads::Read;
use crate::data::{Cached, Data};
use crate::error::Result;
use crate::manifest::spec::DataOrigin;
use crate::manifest::{Kind, Manifest, NodeId};
use crate::output::Location;
use crate::project::Project;
use crate::text;

/// The data that the run refers to.
fn referred<'a>(project: &'a Project<'a>, job: &Job<'a>) -> Result<Vec<Data<'a>>> {
    let ids = job.spec.references.iter().map(|reference| &reference.node);
    ids.filter(|id| id.kind == Kind::Data).map(|id| project.data(id)).collect()
}

/// Hosts need no route to the hub, so they are sent its files.
fn is_fetched_here(job: &Job<'_>, id: &NodeId) -> bool {
    let is_on_hub = || job.manifest.data(id).is_ok_and(|spec| matches!(*spec.origin, DataOrigin::Hub { .. }));
    job.cluster.is_none() || (job.is_on_hosts() && is_on_hub())
}

/// Whether `fetch` and `bundle` take data for `nodes`. They leave it out if some of those use it, and none opens it on
/// this machine.
pub fn is_wanted_here(manifest: &Manifest, nodes: &[NodeId], id: &NodeId) -> bool {
    let selected: HashSet<&NodeId> = nodes.iter().collect();
    let users: Vec<&NodeId> = manifest.graph.dependents(id).filter(|other| selected.contains(other)).collect();
    let opens_it_here =
        |user: &&NodeId| Job::of(manifest, user).is_ok_and(|job| job.spec.refers_to(id) && is_fetched_here(&job, id));
    users.is_empty() || users.iter().any(opens_it_here)
}

/// What has to be moved before the run can start.
pub fn remarks<'a>(project: &'a Project<'a>, job: &Job<'a>) -> Result<Vec<String>> {
    let mut remarks = Vec::new();
    for data in referred(project, job)? {
        if is_fetched_here(job, data.id) {
            if let (files @ 1.., bytes) = data.missing() {
                remarks.push(format!(
                    "downloads {} of {} ({})",
                    text::count(files, "file"),
                    data.id,
                    text::size(bytes)
                ));
            }
        } else if let DataOrigin::Hub { .. } = *data.spec.origin {
            let place = cluster_outputs::of_data(job, data.id, &data.locked.content)?;
            let size = text::size(data.locked.bytes());
            remarks.push(format!("first stages {} ({size}) in {place}, unless it is there", data.id));
        }
    }
    Ok(remarks)
}

/// The data that one attempt reads.
#[derive(Default)]
pub struct Provided<'a> {
    copies: Vec<(Data<'a>, Cached)>,
    /// What it reads in a bucket, where anyone may change it.
    in_place: Vec<Data<'a>>,
}

impl<'a> Provided<'a> {
    /// Turns each of `reads` that is data into a folder, but for what a cluster has to stage.
    pub fn provide(project: &'a Project<'a>, job: &Job<'a>, reads: &mut Vec<Read>) -> Result<Self> {
        let mut this = Self::default();
        for (reference, read) in job.spec.references.iter().zip(reads.iter_mut()) {
            let Read::Data { digest, .. } = *read else { continue };
            let data = project.data(&reference.node)?;
            if is_fetched_here(job, data.id) {
                let cached = data.fetch()?;
                *read = Read::Folder { location: Location::Here(cached.folder.clone()), digest };
                this.copies.push((data, cached));
            } else if let Some((location, digest)) = data.in_place() {
                *read = Read::Folder { location, digest };
                this.in_place.push(data);
            }
        }
        // A run that only `needs` a bucket's data knows the address itself.
        for id in job.manifest.node(job.id).needs.iter().filter(|id| id.kind == Kind::Data && !job.spec.refers_to(id)) {
            let data = project.data(id)?;
            let Some((location, digest)) = data.in_place() else { continue };
            // No pod is given a read that has no reference, but the cluster's own record then tells if it has changed.
            if job.spec.cluster.is_remote() {
                reads.push(Read::Folder { location, digest });
            }
            this.in_place.push(data);
        }
        Ok(this)
    }

    /// For an attempt that is about to start.
    pub fn require_unmoved(&self) -> Result<()> {
        self.in_place.iter().try_for_each(Data::require_served)
    }

    /// What has changed since it was provided. A success does not stand after that.
    pub fn first_change(&self) -> Result<Option<String>> {
        for (data, cached) in &self.copies {
            if let Some(change) = data.change_in(cached)? {
                return Ok(Some(format!("the cached copy of {} ({change})", data.id)));
            }
        }
        for data in &self.in_place {
            if let Some(change) = data.changes()?.first() {
                return Ok(Some(format!("{} ({change})", data.id)));
            }
        }
        Ok(None)
    }
}
