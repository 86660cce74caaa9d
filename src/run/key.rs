//! Everything that makes a run a different run. A setting at its default adds no field, so a new setting reruns nothing.

use super::job::Job;
use super::{inputs, keyed_steps, maxtext, pathways, reads};
use crate::digest::Fields;
use crate::error::Result;
use crate::manifest::spec::{Cluster, Program};
use crate::project::{Known, Project};

/// Changing this would repeat every run that anyone has finished, so it never changes.
pub const KEY_VERSION: &str = "run/1";
/// The label of the project's name, which only a run on a cluster has.
pub const PROJECT: &str = "project";

pub fn fields(project: &Project<'_>, job: &Job<'_>, known: &mut Known<'_>) -> Result<Fields> {
    let spec = job.spec;
    let mut fields = Fields::new();
    fields.set("name", &job.id.name);
    fields.set_some("workdir", spec.workdir.as_deref());
    fields.set_some("accelerator", job.accelerator());
    fields.set_list("xla-flags", spec.xla_flags.iter().map(|flag| &flag.value));
    if !spec.network {
        fields.set("network", false);
    }
    if *spec.cluster != Cluster::Local {
        fields.set("cluster", &*spec.cluster);
    }
    // Projects share a cluster, as they do not share a folder.
    if spec.cluster.is_remote() {
        fields.set(PROJECT, &project.manifest.name);
    }
    if job.slices > 1 {
        fields.set("slices", job.slices);
    }
    if job.hosts_per_slice > 1 {
        fields.set("hosts", job.hosts_per_slice);
    }
    if spec.debug_logs {
        fields.set("debug-logs", true);
    }
    keyed_steps::add(&mut fields, spec);
    for (path, mount) in &spec.mounts {
        fields.set(format!("mount/mounts.{path}"), job.origin_of(path, mount)?.name());
        fields.set_some(format!("mount/mounts.{path}.sub-path"), mount.sub_path.as_ref());
    }
    if let Some(wheels) = &spec.wheels {
        let wheels = project.wheels(wheels)?;
        fields.extend(wheels.fields());
        // An environment on this machine always has it.
        if wheels.asks_for_debug_info() && *spec.cluster != Cluster::Local {
            fields.set("debug-info", true);
        }
        fields.set_list("editable", wheels.editable().iter().map(|source| &source.name));
    }
    fields.set_some("MaxText from", checkout_of_commands(project, job, known));
    if let Some(image) = &spec.image {
        known.add(&mut fields, &image.to_string(), image);
    }
    pathways::add_to_key(&mut fields, project, job, known)?;
    fields.set_list("outputs", spec.fixed_outputs().iter().map(|path| &path.value));
    reads::add_to_key(&mut fields, job, known)?;
    inputs::require_ordered(job)?;
    inputs::require_not_left_behind(job, known)?;
    inputs::add_to_key(&mut fields, project, job)?;
    Ok(fields)
}

/// The checkout that a command imports in place of MaxText's wheel, although the manifest does not put it on the path.
fn checkout_of_commands(project: &Project<'_>, job: &Job<'_>, known: &Known<'_>) -> Option<String> {
    let has_command = job.spec.steps.iter().any(|step| !matches!(*step.program, Program::MaxText(_)));
    if !has_command || !maxtext::has_wheel(project, job) {
        return None;
    }
    if let Some(folder) = maxtext::copied_checkout(project, job, known) {
        return Some(folder);
    }
    if job.has_container() || job.variable("PYTHONPATH").is_some() {
        return None;
    }
    maxtext::needed_checkout(project, job, known).map(ToString::to_string)
}
