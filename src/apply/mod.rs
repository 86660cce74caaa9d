//! Carries out a plan. Each node is planned again once its inputs are known, which is what cuts work off early.

mod artifacts;
mod runs;
mod scheduler;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;

pub use runs::{bring_sources, rehearse};

use crate::base::digest::Digest;
use crate::base::error::{Class, Error, Result};
use crate::base::pool::Pool;
use crate::manifest::{Kind, NodeId, Selection};
use crate::plan::outputs::Outputs;
use crate::plan::{self, Action};
use crate::project::{Known, Project};

/// A resource, or a run on a cluster, takes a thread, and no core.
const MOST_REMOTE_RUNS: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub keep_going: bool,
    pub rerun: bool,
    pub publish: bool,
    /// The runs that the user has agreed to start, each with the names of what it may replace.
    pub consents: HashMap<NodeId, Vec<String>>,
    /// `--yes`: any run may start. Even so, it replaces only what was there to be seen at first.
    pub may_spend: bool,
    /// For `--detach`: the arguments that make a second `mxb` read the same manifest.
    pub detach: Option<Vec<OsString>>,
    /// This is that second `mxb`. The first has seen to all but the target.
    pub is_background: bool,
    /// It builds in another cache than the project's, so what it builds is not noted as applied.
    pub is_aside: bool,
    /// Nodes that count as done.
    pub needless: HashSet<NodeId>,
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
    /// A run has them after a failure too.
    pub outputs: Option<Outputs>,
    pub error: Option<Error>,
    pub duration: Duration,
}

struct Applier<'a> {
    project: &'a Project<'a>,
    options: &'a Options,
    /// Runs on this machine wait here, not in a worker's turn, so that a failure can still stop them.
    run_slots: Pool,
    failed: AtomicBool,
    /// The nodes that another selected node depends on.
    awaited: HashSet<&'a NodeId>,
    /// The runs with `always`, and what they cannot start without. A failure elsewhere does not stop these.
    vital: HashSet<NodeId>,
}

/// One outcome for each selected node, in order.
pub fn apply(project: &Project<'_>, selection: &Selection, options: Options) -> Result<Vec<Outcome>> {
    project.state_folder()?;
    let mut outcomes = pass(project, selection, &options, &[]);
    if is_worth_another_pass(&outcomes) {
        for error in outcomes.iter().filter_map(|outcome| outcome.error.as_ref()) {
            project.session.reporter.warn(format!("{error}; trying again"));
        }
        let second = pass(project, selection, &options, &outcomes);
        for (outcome, again) in outcomes.iter_mut().zip(second) {
            if !matches!((outcome.status, again.status), (Status::Ok, Status::Cached | Status::Skipped)) {
                *outcome = again;
            }
        }
    }
    if options.publish {
        outcomes.iter_mut().for_each(|outcome| artifacts::remove_if_temporary(project, outcome));
    }
    Ok(outcomes)
}

/// Whether only the cache's losses have failed. Once a run has started, `--rerun` or `always` could start it twice.
fn is_worth_another_pass(outcomes: &[Outcome]) -> bool {
    let mut errors = outcomes.iter().filter_map(|outcome| outcome.error.as_ref()).peekable();
    errors.peek().is_some()
        && errors.all(|error| error.is(Class::Evicted))
        && !outcomes.iter().any(|outcome| outcome.id.kind == Kind::Run && outcome.status == Status::Ok)
}

/// `earlier` has the outcomes of the first pass, if this is the second.
fn pass(project: &Project<'_>, selection: &Selection, options: &Options, earlier: &[Outcome]) -> Vec<Outcome> {
    let (session, manifest, nodes) = (project.session, project.manifest, &selection.nodes);
    let positions: HashMap<&NodeId, usize> = nodes.iter().zip(0..).collect();
    let dependencies: Vec<Vec<usize>> =
        nodes.iter().map(|id| manifest.graph.dependencies(id).map(|needed| positions[needed]).collect()).collect();
    let outcomes: Vec<OnceLock<Outcome>> = nodes.iter().map(|_| OnceLock::new()).collect();
    let ended = |id: &NodeId| outcomes[*positions.get(id)?].get();
    let output = |id: &NodeId| Some(ended(id).filter(|outcome| outcome.succeeded())?.outputs.as_ref()?.identity);
    let required = |id| manifest.graph.dependencies(id).filter(move |needed| !manifest.only_follows(id, needed));
    let always = || nodes.iter().filter(|id| manifest.is_always(id));
    let vital = manifest.graph.closure(&always().flat_map(required).cloned().collect::<Vec<_>>());
    let reruns = plan::reruns(selection, options.rerun);
    let applier = Applier {
        project,
        options,
        run_slots: Pool::new(session.cpu.size()),
        failed: AtomicBool::new(false),
        awaited: dependencies.iter().flatten().map(|position| &nodes[*position]).collect(),
        vital: vital.into_iter().chain(always().cloned()).collect(),
    };
    // A node that waits for the network leaves its core to another, so there are more workers than cores.
    let remote = nodes
        .iter()
        .filter(|id| runs::is_remote(project, id) || crate::cloud::is_cloud(manifest, id))
        .take(MOST_REMOTE_RUNS)
        .count();
    let workers = remote + if session.cpu.size() == 1 { 1 } else { session.cpu.size() + 4 };
    scheduler::schedule(&dependencies, workers, |position| {
        let id = &nodes[position];
        let outcome = match required(id).filter_map(ended).find(|needed| !needed.succeeded()) {
            Some(blocker) => {
                let fate = if blocker.status == Status::Failed { "failed" } else { "was skipped" };
                Outcome::skipped(id, Some(format!("{} {fate}", blocker.id)))
            }
            // Cleaning up must not pull the ground from under a workload that this mxb has only lost sight of.
            None if let Some(live) =
                manifest.graph.dependencies(id).filter_map(ended).find(|needed| needed.goes_on()) =>
            {
                Outcome::skipped(id, Some(format!("{} may still be running", live.id)))
            }
            None => {
                let is_busy = |needed: &NodeId| {
                    ended(needed).is_some_and(|outcome| outcome.status != Status::Cached)
                        || earlier.iter().any(|outcome| outcome.id == *needed && outcome.status == Status::Ok)
                };
                let is_due = !options.is_background && plan::is_due(manifest, id, is_busy);
                applier.node(id, &mut Known::new(&output), reruns.contains(id) || is_due)
            }
        };
        outcomes[position].get_or_init(|| outcome);
    });
    outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// The output of each node, or the errors of those that failed.
pub fn require_success(outcomes: Vec<Outcome>) -> Result<HashMap<NodeId, Digest>> {
    crate::base::process::check_interrupt()?;
    Error::all(outcomes.iter().filter_map(|outcome| outcome.error.clone()).collect())?;
    Ok(outcomes.into_iter().filter_map(|outcome| Some((outcome.id, outcome.outputs?.identity.output))).collect())
}

impl Outcome {
    fn skipped(id: &NodeId, cause: Option<String>) -> Self {
        let (id, reasons) = (id.clone(), vec![cause.unwrap_or_else(|| "apply stopped before it".to_owned())]);
        Self {
            id,
            action: Action::None,
            reasons,
            status: Status::Skipped,
            outputs: None,
            error: None,
            duration: Duration::ZERO,
        }
    }

    pub fn goes_on(&self) -> bool {
        self.outputs.as_ref().is_some_and(|outputs| outputs.values["state"] == "running")
    }

    fn succeeded(&self) -> bool {
        matches!(self.status, Status::Ok | Status::Cached)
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
        let (project, is_run) = (self.project, id.kind == Kind::Run);
        crate::base::process::check_interrupt()?;
        project.require_usable(id)?;
        let _slot = (is_run && !runs::is_remote(project, id)).then(|| self.run_slots.acquire()).transpose()?;
        if self.failed.load(Ordering::SeqCst) && !self.options.keep_going && !self.vital.contains(id) {
            return Ok(());
        }
        let started = Instant::now();
        let result = if is_run { self.run(id, known, rerun, outcome) } else { self.build(id, known, outcome) };
        outcome.duration = started.elapsed();
        if result.is_ok() && outcome.status == Status::Ok && !outcome.goes_on() {
            project.session.reporter.status("Finished", format!("{id} in {:.1} s", outcome.duration.as_secs_f64()));
        }
        result.inspect_err(|_| self.failed.store(true, Ordering::SeqCst))
    }
}
