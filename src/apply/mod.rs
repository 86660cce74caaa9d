//! Carries out a plan. Each node is planned again once its inputs are known, which is what cuts work off early.

mod scheduler;

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde::Serialize;

use crate::base::digest::Digest;
use crate::base::error::{Class, Error, Result};
use crate::base::pool::{Pool, locked};
use crate::manifest::{Kind, NodeId, Selection};
use crate::plan::outputs::{self, Outputs};
use crate::plan::{self, Action, Applied, Intent, Step};
use crate::project::{Known, Project};
use crate::run::record::History;
use crate::{error, image, run};

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub keep_going: bool,
    pub rerun: bool,
    pub publish: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Cached,
    Failed,
    Skipped,
}

pub struct Outcome {
    pub id: NodeId,
    pub action: Action,
    pub reasons: Vec<String>,
    pub status: Status,
    pub outputs: Option<Outputs>,
    pub error: Option<Error>,
}

struct Applier<'a> {
    project: &'a Project<'a>,
    options: Options,
    /// Runs wait here, not in a worker's turn, so that a failure can still stop them.
    run_slots: Pool,
    failed: AtomicBool,
}

/// One outcome for each selected node, in order.
pub fn apply(project: &Project<'_>, selection: &Selection, options: Options) -> Result<Vec<Outcome>> {
    let (session, graph, nodes) = (project.session, &project.manifest.graph, &selection.nodes);
    project.state_folder()?;
    let positions: HashMap<&NodeId, usize> = nodes.iter().zip(0..).collect();
    let dependencies: Vec<Vec<usize>> =
        nodes.iter().map(|id| graph.dependencies(id).map(|needed| positions[needed]).collect()).collect();
    let outcomes: Vec<OnceLock<Outcome>> = nodes.iter().map(|_| OnceLock::new()).collect();
    let output = |id: &NodeId| Some(outcomes[*positions.get(id)?].get()?.outputs.as_ref()?.identity);
    let (applier, reruns) = (
        Applier { project, options, run_slots: Pool::new(session.cpu.size()), failed: AtomicBool::new(false) },
        plan::reruns(selection, options.rerun),
    );
    // A node that waits for the network leaves its core to another, so there are more workers than cores.
    let workers = if session.cpu.size() == 1 { 1 } else { session.cpu.size() + 4 };
    scheduler::schedule(&dependencies, workers, options.keep_going, |position| {
        let id = &nodes[position];
        let outcome = applier.node(id, &mut Known::new(&output), reruns.contains(id));
        outcomes[position].get_or_init(|| outcome).outputs.is_some()
    });
    let mut done: Vec<Outcome> = Vec::new();
    for (position, outcome) in outcomes.into_iter().enumerate() {
        let blocker =
            dependencies[position].iter().map(|needed| &done[*needed]).find(|needed| needed.outputs.is_none());
        let cause = blocker.map(|blocker| {
            format!("{} {}", blocker.id, if blocker.status == Status::Failed { "failed" } else { "was skipped" })
        });
        done.push(outcome.into_inner().unwrap_or_else(|| Outcome::skipped(&nodes[position], cause)));
    }
    Ok(done)
}

/// The output of each node, or the errors of those that failed.
pub fn require_success(outcomes: Vec<Outcome>) -> Result<HashMap<NodeId, Digest>> {
    crate::base::process::check_interrupt()?;
    Error::all(outcomes.iter().filter_map(|outcome| outcome.error.clone()).collect())?;
    Ok(outcomes.into_iter().filter_map(|outcome| Some((outcome.id, outcome.outputs?.identity.output))).collect())
}

impl Outcome {
    fn skipped(id: &NodeId, cause: Option<String>) -> Self {
        let reasons = vec![cause.unwrap_or_else(|| "apply stopped before it".to_owned())];
        Self { id: id.clone(), action: Action::None, reasons, status: Status::Skipped, outputs: None, error: None }
    }
}

impl Applier<'_> {
    fn node(&self, id: &NodeId, known: &mut Known<'_>, rerun: bool) -> Outcome {
        let mut outcome = Outcome::skipped(id, None);
        match self.bring_up_to_date(id, known, rerun, &mut outcome) {
            Err(error) if !error.is(Class::Interrupted) => {
                (outcome.status, outcome.error) = (Status::Failed, Some(error.within(format!("{id} failed"))));
            }
            Err(_) if outcome.action != Action::None => {
                (outcome.status, outcome.error) = (Status::Failed, Some(Error::interrupted()))
            }
            _ => {}
        }
        outcome
    }

    fn bring_up_to_date(&self, id: &NodeId, known: &mut Known<'_>, rerun: bool, outcome: &mut Outcome) -> Result<()> {
        let (project, reporter) = (self.project, self.project.session.reporter);
        project.require_locked(id)?;
        let is_run = id.kind == Kind::Run;
        let _slot = is_run.then(|| self.run_slots.acquire()).transpose()?;
        if self.failed.load(Ordering::SeqCst) && !self.options.keep_going {
            return Ok(());
        }
        let waiting = || reporter.status("Waiting", format!("for another mxb, which is running {id}"));
        let mut work = || -> Result<()> {
            let _lock = is_run.then(|| History::of(project.manifest, id).lock(waiting)).transpose()?;
            let (step, started) = (
                plan::plan_node(project, id, known, Intent { rerun, publish: self.options.publish, estimate: false })?,
                Instant::now(),
            );
            (outcome.action, outcome.reasons) = (step.action, step.reasons.clone());
            let outputs = match (step.action, &step.outputs) {
                (Action::None, Some(outputs)) => outputs.clone(),
                _ => {
                    let outputs = execute(project, &step, known, self.options.publish)?;
                    reporter.status("Finished", format!("{id} in {:.1} s", started.elapsed().as_secs_f64()));
                    outputs
                }
            };
            if let Some(key) = step.key.filter(|_| !is_run) {
                Applied { key, fields: step.fields, outputs: outputs.clone() }.write(project, id)?;
            }
            (outcome.status, outcome.outputs) =
                (if step.action == Action::None { Status::Cached } else { Status::Ok }, Some(outputs));
            Ok(())
        };
        work().inspect_err(|_| self.failed.store(true, Ordering::SeqCst))
    }
}

fn execute(project: &Project<'_>, step: &Step, known: &Known<'_>, publish: bool) -> Result<Outputs> {
    let (id, store) = (&step.id, &project.session.store);
    let key = step.key.ok_or_else(|| error!("its inputs are not known"))?;
    match id.kind {
        Kind::Index => Ok(outputs::of_index(id)),
        Kind::Source => {
            let scanned = step
                .outputs
                .as_ref()
                .and_then(|outputs| locked(&project.scanned).get(&outputs.identity.output).cloned());
            let tree = scanned.map_or_else(|| project.source(id)?.scan(), Ok)?;
            let outputs = outputs::of_source(
                &tree,
                project.lock.source.get(&id.name).and_then(|locked| locked.commit.as_deref()),
            );
            tree.save(store)?;
            store.remember(&key, &outputs).map(|()| outputs)
        }
        Kind::Wheels => {
            let wheels = project.wheels(id)?;
            if !plan::is_fetched_on_demand(project, id) {
                wheels.fetch()?;
            }
            let outputs = outputs::of_wheels(&wheels, key);
            store.remember(&key, &outputs).map(|()| outputs)
        }
        Kind::Image => {
            let built = image::build(project, id, &key, known)?;
            let mut outputs = outputs::of_image(project, id, &built, step.inputs)?;
            if publish {
                let uploaded = image::publish::publish(project, id, &built)?;
                outputs
                    .values
                    .as_object_mut()
                    .filter(|values| values.contains_key("refs"))
                    .map(|values| values.insert("uploaded".to_owned(), uploaded.into()));
            }
            Ok(outputs)
        }
        Kind::Run => Ok(outputs::of_run(
            project.manifest,
            id,
            &run::execute(project, id, key, step.inputs, &step.fields, known)?,
        )),
    }
}
