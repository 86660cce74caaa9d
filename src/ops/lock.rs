//! `mxb lock`, and the locking that other commands do on their way.

use jiff::Timestamp;

use crate::error::Result;
use crate::lockfile::diff::Change;
use crate::lockfile::hold::Held;
use crate::manifest::{Kind, Manifest, NodeId, Selection};
use crate::project::{Project, Workspace};
use crate::report::Reporter;
use crate::{cloud, lock, text};

/// Of one node's changes, in a line of progress.
const MOST_ANNOUNCED: usize = 8;

pub struct Options {
    /// Whether a change is an error.
    pub locked: bool,
    /// What to resolve afresh. An empty list means everything.
    pub upgrade: Option<Vec<String>>,
    pub as_of: Option<Timestamp>,
}

pub struct Locked {
    pub changes: Vec<Change>,
    /// What an upgrade has not moved, and why.
    pub held: Vec<Held>,
}

pub fn lock(workspace: &Workspace<'_>, targets: &[String], options: Options) -> Result<Locked> {
    let manifest = workspace.manifest;
    let mut selection = select(manifest, targets, workspace.session.reporter)?;
    selection.nodes.extend(runs_with_pathways(manifest, targets)?);
    let options = lock::Options {
        locked: options.locked,
        upgrade: options.upgrade,
        as_of: options.as_of,
        prune: targets.is_empty(),
        keep_going: false,
        mend: true,
    };
    let (project, changes) = lock::update(workspace, &selection.nodes, &options)?;
    // Even a lock with nothing in it is written, so that there is a file to commit.
    if !manifest.lockfile.exists() && !options.locked {
        project.lock.write(&manifest.lockfile)?;
    }
    for id in selection.nodes.iter().filter(|id| id.kind == Kind::Wheels) {
        if changes.iter().any(|change| change.node == id.to_string()) {
            workspace.session.reporter.cautions(&project.wheels(id)?.unmet_requirements().unwrap_or_default());
        }
    }
    let held = lock::held::explain(&project, &selection.nodes, &options, &changes)?;
    Ok(Locked { changes, held })
}

/// The lock has their servers' images.
fn runs_with_pathways(manifest: &Manifest, targets: &[String]) -> Result<Vec<NodeId>> {
    let mut nodes = if targets.is_empty() {
        manifest.graph.order().to_vec()
    } else {
        manifest.graph.closure(&manifest.find_all(targets)?)
    };
    nodes.retain(|id| id.kind == Kind::Run && manifest.run(id).is_ok_and(|run| run.pathways.is_some()));
    Ok(nodes)
}

/// The nodes that have a part in the lock, among `targets` and their dependencies. Without targets, all that can be read.
pub fn select(manifest: &Manifest, targets: &[String], reporter: &Reporter) -> Result<Selection> {
    let mut nodes;
    if targets.is_empty() {
        nodes = manifest.graph.order().to_vec();
        nodes.retain(|id| has_section(manifest, id) && has_vars(manifest, id, reporter));
    } else {
        nodes = manifest.graph.closure(&manifest.find_all(targets)?);
        nodes.retain(|id| has_section(manifest, id));
        manifest.require_set(&nodes)?;
    }
    Ok(Selection { targets: nodes.clone(), nodes })
}

/// As [`select`], for a command whose result would be wrong without a node that lacks a var.
pub fn select_whole(manifest: &Manifest, targets: &[String], reporter: &Reporter) -> Result<Selection> {
    if targets.is_empty() {
        manifest.select_ids(manifest.graph.order().iter().filter(|id| is_artifact(id)).cloned().collect())?;
    }
    select(manifest, targets, reporter)
}

fn is_artifact(id: &NodeId) -> bool {
    matches!(id.kind, Kind::Source | Kind::Data | Kind::Wheels | Kind::Image)
}

fn has_section(manifest: &Manifest, id: &NodeId) -> bool {
    let is_gke = id.kind == Kind::Cluster && manifest.cluster(id).is_ok_and(|spec| spec.gke.is_some());
    is_gke || is_artifact(id)
}

/// Whether every var is set that locking the node needs. If not, it warns.
fn has_vars(manifest: &Manifest, id: &NodeId, reporter: &Reporter) -> bool {
    let mut needed = Vec::new();
    if id.kind == Kind::Wheels {
        needed.extend(manifest.graph.dependencies(id).cloned());
    }
    needed.push(id.clone());
    if let Err(error) = manifest.require_set(&needed) {
        reporter.warn(format!("{id} is not locked, because {error}"));
        return false;
    }
    true
}

/// The project, with the lock brought up to date for `nodes`. With `locked`, a change is an error.
pub fn refresh<'a>(workspace: &'a Workspace<'a>, nodes: &[NodeId], locked: bool) -> Result<Project<'a>> {
    update(workspace, nodes, &lock::Options { locked, ..Default::default() })
}

/// As [`refresh`], but a node that cannot be locked goes into [`Project::unusable`], and fails only when it is used.
pub fn refresh_keeping_going<'a>(workspace: &'a Workspace<'a>, nodes: &[NodeId], locked: bool) -> Result<Project<'a>> {
    update(workspace, nodes, &lock::Options { locked, keep_going: true, ..Default::default() })
}

/// As [`refresh_keeping_going`], for a command that needs no credentials. It leaves cloud resources out.
pub fn refresh_without_cloud<'a>(workspace: &'a Workspace<'a>, nodes: &[NodeId], locked: bool) -> Result<Project<'a>> {
    let mut nodes = nodes.to_vec();
    nodes.retain(|id| !cloud::is_cloud(workspace.manifest, id));
    refresh_keeping_going(workspace, &nodes, locked)
}

fn update<'a>(workspace: &'a Workspace<'a>, nodes: &[NodeId], options: &lock::Options) -> Result<Project<'a>> {
    let (project, changes) = lock::update(workspace, nodes, options)?;
    for of_node in changes.chunk_by(|a, b| a.node == b.node) {
        workspace.session.reporter.status("Locked", format!("{}: {}", of_node[0].node, summarize(of_node)));
    }
    Ok(project)
}

fn summarize(changes: &[Change]) -> String {
    if changes.len() > MOST_ANNOUNCED && changes.iter().all(|change| change.old.is_none()) {
        return format!("{} packages", changes.len());
    }
    let shown: Vec<String> = changes.iter().map(ToString::to_string).collect();
    text::list(&shown, MOST_ANNOUNCED)
}
