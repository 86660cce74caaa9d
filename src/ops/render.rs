//! `mxb render`: the objects of runs and the requests that create resources, made with no credentials.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{load, lock};
use crate::error::{Class, Context, Result};
use crate::manifest::spec::Program;
use crate::manifest::{Kind, Manifest, NodeId, Selection};
use crate::plan::{Planner, Purpose, Repeats};
use crate::project::Workspace;
use crate::run::backend::kubernetes;
use crate::run::job::Job;
use crate::run::{maxtext, variables};
use crate::{apply, cloud, error};

pub fn render(workspace: &Workspace<'_>, targets: &[String], locked: bool) -> Result<Vec<Value>> {
    let manifest = workspace.manifest;
    let selection = manifest.select(targets)?;
    let has_runs = selection.targets.iter().any(|id| is_on_kubernetes(manifest, id));
    let resources: Vec<NodeId> = selection.targets.iter().filter(|id| cloud::is_cloud(manifest, id)).cloned().collect();
    if !has_runs && resources.is_empty() {
        return programs(manifest, &selection);
    }
    let mut objects = Vec::new();
    // Without a named target, runs go before resources, so that the array can be given to kubectl.
    if !has_runs || !targets.is_empty() {
        objects.extend(resource_requests(workspace, &resources)?);
    }
    if has_runs {
        objects.extend(run_objects(workspace, &selection, locked)?);
    }
    Ok(objects)
}

/// What each step of the targeted runs starts, since they have no objects.
fn programs(manifest: &Manifest, selection: &Selection) -> Result<Vec<Value>> {
    let mut programs = Vec::new();
    for id in selection.nodes.iter().filter(|id| id.kind == Kind::Run && selection.targets.contains(id)) {
        manifest.refuse_tokens([id])?;
        let job = Job::of(manifest, id)?;
        let mut steps = Vec::new();
        for step in &job.spec.steps {
            let mut env: BTreeMap<String, String> = job.spec.env.clone().into_iter().collect();
            env.extend(variables::of_settings(&job));
            env.extend(step.env.clone());
            steps.push(match &*step.program {
                Program::Arguments(words) => json!({ "command": words, "env": env }),
                Program::Script(script) => json!({ "command": script, "env": env }),
                Program::MaxText(call) => {
                    let module = call.module.as_deref();
                    let settings =
                        maxtext::arguments(&job, &call.settings, module.map_or("", String::as_str), "$MXB_OUTPUT_DIR");
                    json!({ "module": module, "config": call.config.as_deref(), "settings": settings, "env": env })
                }
            });
        }
        programs.push(json!({ "kind": "Program", "run": id, "cluster": job.spec.cluster.to_string(), "steps": steps }));
    }
    if programs.is_empty() {
        return Err(error!("no target is a resource or a run").help("name one").class(Class::Misuse));
    }
    Ok(programs)
}

fn is_on_kubernetes(manifest: &Manifest, id: &NodeId) -> bool {
    Job::of(manifest, id).is_ok_and(|job| job.is_on_kubernetes())
}

/// Those of `resources` and what they need, each once.
fn resource_requests(workspace: &Workspace<'_>, resources: &[NodeId]) -> Result<Vec<Value>> {
    let project = load::unlocked_project(workspace);
    let mut requests = Vec::new();
    for id in &workspace.manifest.graph.closure(resources) {
        for request in cloud::render(&project, id).context(|| id)? {
            if !requests.contains(&request) {
                requests.push(request);
            }
        }
    }
    Ok(requests)
}

fn run_objects(workspace: &Workspace<'_>, selection: &Selection, locked: bool) -> Result<Vec<Value>> {
    let manifest = workspace.manifest;
    let reporter = workspace.session.reporter;
    // What cannot be locked without credentials only leaves the image's digest open.
    let project = lock::refresh_without_cloud(workspace, &selection.nodes, locked)?;
    for (id, error) in &project.unusable {
        reporter.warn(format!("{id} is not locked: {error}"));
    }
    apply::fetch_sources(&project, selection)?;
    let mut objects = Vec::new();
    Planner::new(&project, Purpose::Keys).visit(selection, &Repeats::default(), |id, step, known| {
        if !selection.targets.contains(id) || !is_on_kubernetes(manifest, id) {
            return Ok(());
        }
        let job = Job::of(manifest, id)?;
        let inputs = step.ok().filter(|step| step.has_all_inputs).map(|step| step.inputs);
        objects.extend(kubernetes::render(&project, &job, known, inputs.as_ref()).context(|| id)?);
        if let Some(image) = &job.spec.image
            && known.require(image).is_err()
        {
            reporter.warn(format!("the digest of {image} is known after `mxb apply {image}`"));
        }
        Ok(())
    })?;
    Ok(objects)
}
