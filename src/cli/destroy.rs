//! `mxb destroy`.

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::Destroy;
use super::files::images;
use super::output::lines;
use crate::base::error::{Context, Result};
use crate::error;
use crate::image::destroy;
use crate::manifest::spec::Cluster;
use crate::manifest::{Kind, NodeId};
use crate::plan::Applied;
use crate::project::Project;
use crate::run::record::{History, Record, State};
use crate::run::status::{self, Attempt};

/// A workload needs its image for as long as it lasts: a restart may be on a new node.
fn require_unused(project: &Project<'_>, image: &NodeId) -> Result<()> {
    let manifest = project.manifest;
    for id in manifest.graph.order().iter().filter(|id| id.kind == Kind::Run) {
        let is_unfinished =
            |record: &Record| record.state == State::Running && record.cluster != Cluster::Local.to_string();
        let uses_it = manifest.run(id).is_ok_and(|spec| spec.image.as_ref() == Some(image));
        if uses_it
            && History::of(manifest, id).newest(|_| true)?.as_ref().is_some_and(is_unfinished)
            && let Some(Attempt { record, status, .. }) = status::latest(project, id)?
            && !status.phase.is_final()
        {
            let help = format!("wait for its end, or stop it with `mxb cancel {id}`");
            return Err(error!("{id} uses it, and is {} on {}", status.phase, record.cluster).help(help));
        }
    }
    Ok(())
}

pub fn run(invocation: &Invocation<'_>, arguments: &Destroy) -> Result<()> {
    let selection = images(invocation.manifest, &arguments.targets)?;
    let project = invocation.unlocked_project();
    let mut found = Vec::new();
    for id in &selection.targets {
        let last = Applied::read(&project, id).map(|applied| applied.outputs.identity.output);
        found.push((id, destroy::find(&project, id, last).context(|| id)?));
    }
    for (id, _) in found.iter().filter(|(_, removals)| !removals.is_empty()) {
        require_unused(&project, id).context(|| id)?;
    }
    let described =
        || found.iter().flat_map(|(id, removals)| removals.iter().map(move |removal| format!("{id}: {removal}")));
    let count = described().count();
    if count > 0 && !arguments.yes {
        let question = format!("This deletes:\n{}", lines(described().map(|line| format!("  {line}"))));
        invocation.confirm(&question, "nothing was deleted")?;
    }
    for (id, removals) in &found {
        removals.iter().try_for_each(|removal| removal.carry_out(&project)).context(|| id)?;
    }
    let text = || {
        if count == 0 {
            "Nothing to delete.\n".to_owned()
        } else {
            lines(described().map(|line| format!("deleted {line}")))
        }
    };
    let node = |(id, removals): &(_, Vec<destroy::Removal<'_>>)| {
        let (action, status) = if removals.is_empty() { ("none", "cached") } else { ("delete", "ok") };
        json!({ "id": id, "action": action, "reasons": removals.iter().map(ToString::to_string).collect::<Value>(), "outputs": {}, "status": status })
    };
    invocation.output.print(text, || json!({ "nodes": found.iter().map(node).collect::<Value>() }))
}
