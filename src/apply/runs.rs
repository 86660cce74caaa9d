//! Applying a run: asking before hardware is taken, and starting it or attaching to it.

use std::collections::HashMap;

use super::{Applier, Outcome, Status};
use crate::base::error::{Error, Result};
use crate::manifest::spec::Cluster;
use crate::manifest::{Kind, NodeId, Selection};
use crate::plan::{self, Action, Intent, Step, outputs};
use crate::project::{Known, Project};
use crate::run::job::Job;
use crate::run::kubernetes::Remote;
use crate::run::record::{History, Record, State};
use crate::run::{self, detach, verdict};
use crate::{cloud, error};

/// The steps that would take hardware, and why each run that cannot start on its cluster cannot.
pub struct Rehearsal {
    pub costly: Vec<Step>,
    pub refused: HashMap<NodeId, Error>,
    /// The runs that may start.
    pub starting: Vec<NodeId>,
}

pub(super) fn is_remote(project: &Project<'_>, id: &NodeId) -> bool {
    id.kind == Kind::Run && Job::of(project.manifest, id).is_ok_and(|job| job.cluster.is_some())
}

/// The selected resources, and runs that are not on `local`, and what they depend on.
fn in_containers(project: &Project<'_>, selection: &Selection) -> Selection {
    let is_wanted = |id: &&NodeId| {
        cloud::is_cloud(project.manifest, id)
            || (id.kind == Kind::Run && project.manifest.run(id).is_ok_and(|spec| *spec.cluster != Cluster::Local))
    };
    let runs: Vec<NodeId> = selection.nodes.iter().filter(is_wanted).cloned().collect();
    Selection { targets: selection.targets.clone(), nodes: project.manifest.graph.closure(&runs) }
}

/// Brings those runs' git and url sources into the cache. Without them, a run cannot be told from an outdated one.
/// A source that cannot be had fails when it is applied.
pub fn bring_sources(project: &Project<'_>, selection: &Selection) -> Result<()> {
    let is_wanted = |id: &NodeId| {
        let is_ready = id.kind == Kind::Source && project.manifest.node(id).needs.is_empty();
        is_ready && project.source(id).is_ok_and(|source| !source.is_local())
    };
    let nodes: Vec<NodeId> = in_containers(project, selection).nodes.into_iter().filter(is_wanted).collect();
    let options = super::Options { keep_going: true, ..Default::default() };
    if nodes.is_empty() {
        Ok(())
    } else {
        super::apply(project, &Selection { targets: Vec::new(), nodes }, options).map(drop)
    }
}

/// Plans the runs, and has each cluster judge its own, before anything is built or uploaded.
pub fn rehearse(project: &Project<'_>, selection: &Selection, rerun: bool) -> Result<Rehearsal> {
    let mut rehearsal = Rehearsal { costly: Vec::new(), refused: HashMap::new(), starting: Vec::new() };
    plan::visit(project, selection, Intent { rerun, ..Intent::default() }, |id, step, known| {
        rehearsal
            .starting
            .extend((id.kind == Kind::Run && step.as_ref().map_or(true, Step::starts_a_run)).then(|| id.clone()));
        let judge = |step: Step| {
            if step.needs_consent() {
                if id.kind == Kind::Run && !plan::awaits_resource(project, id, known) {
                    let job = Job::of(project.manifest, id)?;
                    Remote::of(project, &job)?.map_or(Ok(()), |remote| remote.rehearse(&job, known))?;
                }
                if id.kind != Kind::Run && !step.replaces.is_empty() {
                    run::status::require_unused(project, id)?;
                }
                rehearsal.costly.push(step);
            }
            Ok(())
        };
        // Any other node's trouble shows when it is applied.
        if let Err(error) = step.and_then(judge)
            && (is_remote(project, id) || cloud::is_cloud(project.manifest, id))
        {
            rehearsal.refused.insert(id.clone(), error);
        }
        crate::base::process::check_interrupt()
    })?;
    Ok(rehearsal)
}

impl Applier<'_> {
    pub(super) fn require_consent(&self, step: &Step) -> Result<()> {
        let is_agreed = match self.options.consents.get(&step.id) {
            Some(names) => step.replaces.iter().all(|name| names.contains(name)),
            None => step.replaces.is_empty() && (self.options.may_spend || !step.spends),
        };
        let changed = || error!("it has changed since the plan: {}", step.reasons.join("; "));
        is_agreed.then_some(()).ok_or_else(|| changed().help("run the command again, to plan anew"))
    }

    pub(super) fn run(&self, id: &NodeId, known: &mut Known<'_>, rerun: bool, outcome: &mut Outcome) -> Result<()> {
        let (project, reporter) = (self.project, self.project.session.reporter);
        let (job, history) = (Job::of(project.manifest, id)?, History::of(project.manifest, id));
        let intent = Intent { rerun, ..Intent::default() };
        // What needs a run has to wait for its end.
        let detach = self.options.detach.as_ref().filter(|_| !self.awaited.contains(id));
        let remote = || Remote::of(project, &job)?.ok_or_else(|| error!("{id} is on no cluster"));
        if history.is_active() {
            let step = plan::plan_node(project, id, &mut known.again(), intent)?;
            // Another mxb follows the outdated attempt, and lets go when that has been stopped.
            if let Some(decision) = step.decision.as_ref().filter(|_| step.action == Action::Replace) {
                self.require_consent(&step).and_then(|()| remote()?.make_room(&job, decision))?;
            }
            let is_under_way = |record: &Record| record.state == State::Running && record.inputs == step.inputs;
            if let Some(record) = history.newest(|_| true)?.filter(|record| detach.is_some() && is_under_way(record)) {
                (outcome.status, outcome.outputs) =
                    (Status::Cached, Some(outputs::of_run(project.manifest, id, &record)));
                return Ok(());
            }
            if let Some(rival) = history.rival(step.inputs)? {
                let help = format!("stop it with `mxb cancel {id}`, or wait for its end");
                if detach.is_some() {
                    return Err(Error::new(rival.obstacle()).help(help));
                }
                reporter.note(format!("{}; {help}", rival.obstacle()));
            }
        }
        let lock = history.lock(|| reporter.status("Waiting", format!("for another mxb, which is running {id}")))?;
        let mut step = plan::plan_node(project, id, known, Intent { has_lock: true, ..intent })?;
        (outcome.action, outcome.reasons) = (step.action, step.reasons.clone());
        self.require_consent(&step)?;
        if step.action == Action::None && step.decision.is_none() {
            let attempt = step.outputs.as_ref().and_then(|outputs| outputs.values["attempt"].as_u64()?.try_into().ok());
            attempt.map_or(Ok(()), |attempt| history.choose(attempt))?;
            (outcome.status, outcome.outputs) = (Status::Cached, step.outputs);
            return step.objection.map_or(Ok(()), Err);
        }
        let key = step.key.ok_or_else(|| error!("its inputs are not known"))?;
        let fresh = Record::new(project, &job, key, step.inputs, step.fields)?;
        let before = fresh.attempt;
        let ended = match (step.decision.take(), detach) {
            (Some(decision), _) => remote()?.execute(&job, *decision, fresh, known, detach.is_some()),
            (None, Some(arguments)) => {
                drop(lock);
                detach::start(project, &job, arguments, rerun)
            }
            (None, None) => run::execute(project, &job, fresh, known),
        };
        let mut record = ended.inspect_err(|_| {
            let is_ours =
                |record: &Record| record.attempt >= before || (job.cluster.is_some() && record.inputs == step.inputs);
            let failed = history.newest(is_ours).ok().flatten();
            outcome.outputs = failed.map(|record| outputs::of_run(project.manifest, id, &record));
        })?;
        verdict::refresh(project.manifest, id, &mut record)?;
        outcome.outputs = Some(outputs::of_run(project.manifest, id, &record));
        outcome.status = if step.action == Action::None { Status::Cached } else { Status::Ok };
        let verdict = verdict::judge(project.manifest, id, &record);
        verdict.unwrap_or(Ok(()))
    }
}
