//! What `apply` is asked for, and what it proposes to do about that.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use crate::cloud;
use crate::error::Error;
use crate::manifest::{Kind, Manifest, NodeId, Selection};
use crate::plan::saved::SavedPlan;
use crate::plan::{Action, Planner, Purpose, Reason, Repeats, Step};
use crate::project::Project;
use crate::run::backend::{Clusters, Connect};
use crate::system::mutex::locked;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// All of it: images are published, and resources made.
    Apply,
    /// Images are only built, and resources are taken as they are.
    Build,
    /// As `Build`, in another cache than the project's, so that nothing is noted as applied.
    Rebuild,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub goal: Goal,
    pub keep_going: bool,
    pub rerun: bool,
    /// A plan that this one has to equal.
    pub saved: Option<&'a SavedPlan>,
    /// For `--detach`: how to start the `mxb` that stays with the runs of this machine.
    pub detach: Option<&'a Launcher>,
    pub backends: &'a dyn Connect,
}

/// A command that reads the same manifest, takes a [`Handoff`](super::Handoff) as JSON on its standard input, and calls [`resume`](super::resume).
pub struct Launcher {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

impl Request<'_> {
    pub fn new(goal: Goal) -> Self {
        Self { goal, keep_going: false, rerun: false, saved: None, detach: None, backends: &Clusters }
    }
}

pub struct Proposal<'a> {
    pub(super) project: &'a Project<'a>,
    pub(super) selection: &'a Selection,
    pub(super) request: Request<'a>,
    /// The steps that need consent.
    pub(super) costly: Vec<Step>,
    /// Why each node cannot be applied that `--keep-going` passes over.
    pub(super) refused: HashMap<NodeId, Error>,
    pub(super) repeats: Repeats,
    /// The runs that may have work.
    pub(super) pending: Vec<NodeId>,
    /// With `--detach`: why each run would start. One of this machine is planned next by the second `mxb`.
    pub(super) starts: HashMap<NodeId, (Action, Vec<Reason>)>,
    /// The compiles of runs that do not start.
    pub(super) needless: HashSet<NodeId>,
    /// The runs that start only if MaxText accepts them.
    pub(super) traced: Vec<&'a NodeId>,
    /// The steps of the sources that wait for nothing, each with the time until which it counts as fresh.
    pub(super) scans: Mutex<HashMap<NodeId, (Step, Instant)>>,
}

impl<'a> Proposal<'a> {
    pub(super) fn empty(project: &'a Project<'a>, selection: &'a Selection, request: Request<'a>) -> Self {
        Self {
            project,
            selection,
            request,
            costly: Vec::new(),
            refused: HashMap::new(),
            repeats: Repeats::new(selection, request.rerun),
            pending: Vec::new(),
            starts: HashMap::new(),
            needless: HashSet::new(),
            traced: Vec::new(),
            scans: Mutex::default(),
        }
    }

    /// A source's step, while that is younger than it took to make. A second scan would be as old when it ended.
    pub(super) fn take_fresh_scan(&self, id: &NodeId) -> Option<Step> {
        let (step, fresh_until) = locked(&self.scans).remove(id)?;
        (Instant::now() < fresh_until).then_some(step)
    }

    pub(super) fn planner(&self, purpose: Purpose) -> Planner<'a> {
        let publishes = self.request.goal == Goal::Apply;
        Planner { project: self.project, backends: self.request.backends, purpose, publishes, read_ahead: None }
    }
}

/// Whether a node is a resource, or a run on a cluster. Its work may cost money, and takes no core of this machine.
pub(super) fn is_elsewhere(manifest: &Manifest, id: &NodeId) -> bool {
    let is_remote_run = id.kind == Kind::Run && manifest.run(id).is_ok_and(|run| run.cluster.is_remote());
    is_remote_run || cloud::is_cloud(manifest, id)
}
