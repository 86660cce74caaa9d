//! What is planned for one node: its work, its key, and the reasons, which come from the key's own fields.

use std::sync::LazyLock;

use serde::Serialize;

use super::applied::Applied;
use super::outputs::Outputs;
use super::reason::Reason;
use crate::digest::{Digest, Fields};
use crate::error::Error;
use crate::manifest::{Kind, Manifest, NodeId};
use crate::output::Location;
use crate::project::{Known, Project};
use crate::run::backend::{Decision, Next, Outdated};
use crate::run::cost::Cost;

static NO_INPUTS: LazyLock<Digest> = LazyLock::new(|| Digest::of(""));

pub struct Step {
    pub id: NodeId,
    pub work: Work,
    pub reasons: Vec<Reason>,
    /// What is worth knowing about the work, and is no reason for it. They are only ever shown.
    pub remarks: Vec<String>,
    pub fields: Fields,
    /// Absent while a dependency's output is unknown.
    pub key: Option<Digest>,
    /// Like the key, but over the inputs of the dependencies, and with no key version.
    pub inputs: Digest,
    /// Whether `inputs` is whole. It can be, before a dependency is built.
    pub has_all_inputs: bool,
    /// Whether it is a run whose success stands, though another attempt may since have written over its files.
    pub is_overwritten: bool,
    /// Absent if they are known only after apply.
    pub outputs: Option<Outputs>,
}

pub enum Work {
    Nothing,
    /// Its result stands, and is a failure, such as a missed `expect`.
    Blocked(Error),
    Source,
    Wheels,
    Image {
        /// If so, it only has to be published.
        is_built: bool,
        /// The bytes that would go up to registries.
        upload: u64,
    },
    Compile,
    Converge(Convergence),
    Run(Box<Launch>),
    /// Copying a run's fixed `outputs` from its output folder.
    Restore,
}

/// Bringing a resource to what is wanted.
pub struct Convergence {
    pub action: Action,
    /// False if it only waits for the cloud to finish.
    pub sends_requests: bool,
    /// The titles of the parts that it deletes, or deletes and makes anew.
    pub deletes: Vec<String>,
}

pub struct Launch {
    pub decision: Decision,
    /// The chips, GPUs or vCPUs that it would ask a cluster for. Absent if it asks a cluster for nothing.
    pub chips: Option<u64>,
    /// Absent without a `timeout`, or without an accelerator.
    pub most_cost: Option<Cost>,
    /// Why it would fail, where that is known.
    pub obstacle: Option<Error>,
    /// As [`Record::repeats`](crate::run::record::Record::repeats).
    pub repeats: u32,
    /// The output folder of an unfinished attempt, if the new one goes on in it.
    pub continues: Option<Location>,
    /// Whether a success that only the cluster has on record leaves fixed `outputs` to copy here.
    pub restores: bool,
}

/// A kind of work, as users are told it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    None,
    Build,
    Push,
    Run,
    Restore,
    Create,
    Update,
    /// Deletes a resource, or stops a run, and makes it anew.
    Replace,
}

/// The nodes in `needs` that a node takes something from. A run with `outputs = []` gives nothing of its own, and so
/// passes on the runs that it needs.
fn taken_needs<'a>(manifest: &'a Manifest, id: &NodeId) -> Vec<&'a NodeId> {
    let mut taken: Vec<&NodeId> =
        manifest.node(id).needs.iter().filter(|need| !manifest.only_follows(id, need)).collect();
    let mut position = 0;
    while let Some(need) = taken.get(position).copied() {
        position += 1;
        if need.kind != Kind::Run
            || !manifest.run(need).is_ok_and(|run| run.outputs.as_ref().is_some_and(Vec::is_empty))
        {
            continue;
        }
        for earlier in &manifest.node(need).needs {
            if earlier.kind == Kind::Run && !manifest.only_follows(need, earlier) && !taken.contains(&earlier) {
                taken.push(earlier);
            }
        }
    }
    taken
}

/// Adds all that a node gives: what a run says that it writes, or else its output.
pub(super) fn add_need(manifest: &Manifest, need: &NodeId, fields: &mut Fields, known: &mut Known<'_>) {
    let label = need.to_string();
    let says_what_it_writes = need.kind == Kind::Run && manifest.run(need).is_ok_and(|run| run.outputs.is_some());
    if !says_what_it_writes {
        known.add(fields, &label, need);
    } else if let Some(product) = known.product(need) {
        fields.set_content(label, "", product.digest());
    } else {
        known.wait_for(&label, need);
    }
}

impl Step {
    pub fn action(&self) -> Action {
        match &self.work {
            Work::Nothing | Work::Blocked(_) => Action::None,
            Work::Image { is_built: true, .. } => Action::Push,
            Work::Source | Work::Wheels | Work::Image { .. } | Work::Compile => Action::Build,
            Work::Converge(convergence) => convergence.action,
            Work::Restore => Action::Restore,
            Work::Run(launch) => match &launch.decision.next {
                Next::Report(_) if launch.restores => Action::Restore,
                Next::Report(_) => Action::None,
                Next::Start(start) if !start.replaces.is_empty() => Action::Replace,
                Next::Start(_) | Next::Attach(_) => Action::Run,
            },
        }
    }

    /// Why `apply` would fail for it.
    pub fn objection(&self) -> Option<&Error> {
        match &self.work {
            Work::Blocked(error) => Some(error),
            Work::Run(launch) => launch.obstacle.as_ref(),
            _ => None,
        }
    }

    /// Whether it starts a run, and does not merely attach to one.
    pub fn starts_a_run(&self) -> bool {
        matches!(&self.work, Work::Run(launch) if matches!(launch.decision.next, Next::Start(_)))
    }

    pub fn chips(&self) -> Option<u64> {
        match &self.work {
            Work::Run(launch) => launch.chips,
            _ => None,
        }
    }

    /// Whether it takes hardware, or changes a resource.
    pub fn spends(&self) -> bool {
        match &self.work {
            Work::Converge(convergence) => convergence.sends_requests,
            _ => self.chips().is_some(),
        }
    }

    /// What a run would stop.
    pub fn outdated(&self) -> &[Outdated] {
        let Work::Run(launch) = &self.work else { return &[] };
        match &launch.decision.next {
            Next::Start(start) => &start.replaces,
            Next::Report(_) | Next::Attach(_) => &[],
        }
    }

    /// The parts that a resource would lose.
    pub fn deletes(&self) -> &[String] {
        match &self.work {
            Work::Converge(convergence) => &convergence.deletes,
            _ => &[],
        }
    }

    /// The names of all that it would stop or delete.
    pub fn replaces(&self) -> Vec<String> {
        self.outdated().iter().map(Outdated::name).chain(self.deletes().iter().cloned()).collect()
    }

    pub fn needs_consent(&self) -> bool {
        self.spends() || !self.outdated().is_empty() || !self.deletes().is_empty()
    }

    pub(super) fn idle(id: &NodeId) -> Self {
        Self {
            id: id.clone(),
            work: Work::Nothing,
            reasons: Vec::new(),
            remarks: Vec::new(),
            fields: Fields::new(),
            key: None,
            inputs: *NO_INPUTS,
            has_all_inputs: false,
            is_overwritten: false,
            outputs: None,
        }
    }

    /// A step whose key covers `fields` and the outputs of the nodes that it `needs`.
    pub(super) fn keyed(
        project: &Project<'_>,
        id: &NodeId,
        key_version: &str,
        mut fields: Fields,
        known: &mut Known<'_>,
    ) -> Self {
        for need in taken_needs(project.manifest, id) {
            add_need(project.manifest, need, &mut fields, known);
        }
        Self {
            key: known.pending.is_empty().then(|| fields.key(key_version)),
            inputs: Self::inputs_of(&fields, known),
            has_all_inputs: known.has_all_inputs,
            fields,
            ..Self::idle(id)
        }
    }

    /// An annotation names a commit, and a commit with the same files is no reason to repeat a run.
    /// Nor is the default bytecode, which only saves time, or debugging information that nobody has asked for.
    pub(super) fn inputs_of(fields: &Fields, known: &Known<'_>) -> Digest {
        fields.key_with("inputs/1", &["annotation", "precompiled", "stripped"], &known.inputs)
    }

    /// Each field that differs from `old`, and each dependency that is still to be built.
    pub(super) fn changes(&self, mut old: Fields, pending: &[(String, NodeId)]) -> Vec<Reason> {
        let mut awaited: Vec<NodeId> = Vec::new();
        for (label, id) in pending {
            old.remove(label);
            if !awaited.contains(id) {
                awaited.push(id.clone());
            }
        }
        let changed = self.fields.changes_since(&old).into_iter().map(Reason::Changed);
        changed.chain(awaited.into_iter().map(Reason::Awaits)).collect()
    }

    /// Gives an artifact its work. If no field has changed since it was `applied`, the cache has lost it.
    pub(super) fn build(&mut self, work: Work, applied: Option<Applied>, pending: &[(String, NodeId)]) {
        self.work = work;
        self.reasons = match applied {
            None => vec![Reason::NotBuilt],
            Some(applied) => self.changes(applied.fields, pending),
        };
        if self.reasons.is_empty() {
            self.reasons.push(Reason::Evicted);
        }
    }
}
