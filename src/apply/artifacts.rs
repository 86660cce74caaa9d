//! Building sources, wheels, images and compiles.

use super::overlap::Overlaps;
use super::{Outcome, Status};
use crate::check::compile;
use crate::digest::Digest;
use crate::error;
use crate::error::Result;
use crate::image::{self, Transfers, admission, destroy};
use crate::manifest::{Kind, NodeId};
use crate::plan::{self, Outputs, Step};
use crate::project::{Known, Project};
use crate::run::history::History;
use crate::system::mutex::locked;
use crate::system::process;

fn key_of(step: &Step) -> Result<Digest> {
    step.key.ok_or_else(|| error!("its inputs are not known"))
}

pub fn source(project: &Project<'_>, step: &Step) -> Result<Outputs> {
    let store = &project.session.store;
    let scanned = |planned: &Outputs| locked(&project.scanned).get(&planned.identity.output).cloned();
    let source = project.source(&step.id)?;
    let (outputs, tree) = if let Some(planned) = &step.outputs
        && source.is_local()
        && let Some(tree) = scanned(planned)
    {
        (planned.clone(), tree)
    } else {
        let tree = source.scan()?;
        let commit = project.lock.source.get(step.id.name.as_str()).and_then(|locked| locked.commit.clone());
        (Outputs::of_source(&tree, commit), tree.into())
    };
    tree.save(store, outputs.identity.output)?;
    store.remember(&key_of(step)?, &outputs)?;
    Ok(outputs)
}

/// What takes a source's files is refused for its placeholders. A source that nothing takes yet only warns.
pub fn warn_of_placeholders(project: &Project<'_>, id: &NodeId, outputs: &Outputs) -> Result<()> {
    if project.manifest.graph.dependents(id).next().is_none() {
        for problem in admission::Part::new(project, id, outputs.identity.output, "")?.placeholders()? {
            project.session.reporter.warn(format!("{problem}; {}", problem.advice().unwrap_or_default()));
        }
    }
    Ok(())
}

pub fn wheels(project: &Project<'_>, step: &Step, overlaps: &Overlaps<'_>) -> Result<Outputs> {
    let key = key_of(step)?;
    let wheels = project.wheels(&step.id)?;
    if !plan::is_fetched_on_demand(project, &step.id) {
        // Offline, a file that is missing fails at once, and nothing need be built for that.
        let is_overlapped = !project.session.http.offline && overlaps.begin(&step.id);
        let is_new = wheels.missing().0 > 0;
        if is_overlapped {
            wheels.fetch_for_image()?
        } else {
            wheels.fetch()?
        }
        // The checks could not look into these.
        if is_new {
            project.session.reporter.cautions(&wheels.module_clashes().unwrap_or_default());
        }
    }
    let outputs = Outputs::of_wheels(&wheels, key);
    project.session.store.remember(&key, &outputs)?;
    Ok(outputs)
}

pub fn image(
    project: &Project<'_>,
    step: &Step,
    known: &Known<'_>,
    overlaps: &Overlaps<'_>,
    publishes: bool,
) -> Result<Outputs> {
    let key = key_of(step)?;
    let await_wheels = || overlaps.await_wheels(&step.id);
    let build = |outbox: Option<&_>| {
        let built = image::build(project, &step.id, &key, known, Transfers { await_wheels: &await_wheels, outbox })?;
        await_wheels().map(|()| built)
    };
    let (built, uploaded) = if publishes {
        let (built, bytes) = image::publish::build_and_publish(project, &step.id, build)?;
        (built, Some(bytes))
    } else {
        (build(None)?, None)
    };
    Outputs::of_image(project, &step.id, &built, step.inputs, uploaded)
}

pub fn compile(project: &Project<'_>, step: &Step, known: &Known<'_>) -> Result<Outputs> {
    let key = key_of(step)?;
    Ok(Outputs::of_compile(key, &compile::execute(project, &step.id, &key, known)?))
}

/// Takes back the names of an image with `temporary`, unless a run may still pull it.
pub fn remove_if_temporary(project: &Project<'_>, outcome: &mut Outcome) {
    let manifest = project.manifest;
    let id = &outcome.id;
    let is_temporary = id.kind == Kind::Image && manifest.image(id).is_ok_and(|spec| spec.temporary);
    if !is_temporary || outcome.status == Status::Skipped {
        return;
    }
    let may_pull = |run: &NodeId| {
        let last = History::of(manifest, run).last().ok().flatten();
        run.kind == Kind::Run && last.is_some_and(|record| record.is_running() && record.place().is_remote())
    };
    if process::interrupted() || manifest.graph.dependents(id).any(may_pull) {
        project.session.reporter.warn(format!("the names of {id} stay for now; remove them with `mxb destroy {id}`"));
        return;
    }
    let digest = outcome.outputs.as_ref().map(|outputs| outputs.identity.output);
    if let Err(error) = destroy::withdraw(project, id, digest) {
        outcome.fail(error.within(format!("the temporary names of {id} remain")));
    }
}
