//! `mxb destroy`: the nodes' published images and resources, what depends on something before that.

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::Destroy;
use super::output::lines;
use crate::base::error::{Class, Context, Error, Result};
use crate::base::text;
use crate::cloud::strays::{self, Strays};
use crate::cloud::view::View;
use crate::cloud::{self, converge};
use crate::error;
use crate::image::destroy::{self, Removal};
use crate::manifest::spec::Spec;
use crate::manifest::{Kind, Manifest, NodeId};
use crate::plan::Applied;
use crate::project::Project;
use crate::run::status;

struct Doomed<'a> {
    id: &'a NodeId,
    /// Of an image.
    removals: Vec<Removal<'a>>,
    /// What goes, in words.
    titles: Vec<String>,
    /// Why an image could not be looked up. That must not keep a cluster running.
    failure: Option<Error>,
}

/// The nodes that are named without a glob, and all that are meant, the last to be made first.
fn choose(manifest: &Manifest, targets: &[String]) -> Result<(Vec<NodeId>, Vec<NodeId>)> {
    let can_go = |id: &NodeId| id.kind == Kind::Image || cloud::may_be_cloud(manifest, id);
    let found = manifest.find_all(&super::files::qualify(manifest, Kind::Image, targets))?;
    let is_spelt_out = |id: &&NodeId| targets.iter().any(|target| *target == id.to_string() || *target == id.name);
    let named = found.iter().filter(is_spelt_out).cloned().collect();
    let meant = if targets.is_empty() { manifest.graph.closure(&found) } else { found };
    let is_attached = |id: &NodeId| matches!(&manifest.node(id).spec, Spec::Attachment(attachment) if meant.contains(&attachment.storage) || meant.contains(&attachment.cluster));
    let nodes: Vec<NodeId> = manifest
        .graph
        .order()
        .iter()
        .rev()
        .filter(|id| can_go(id) && (meant.contains(id) || is_attached(id)))
        .cloned()
        .collect();
    if nodes.is_empty() {
        let all = manifest.graph.order().iter().filter(|id| can_go(id)).map(ToString::to_string);
        return Err(error!("this needs an image or a resource, and no target is one")
            .help(text::suggest("", all))
            .class(Class::Misuse));
    }
    manifest.require_set(&nodes).map(|()| (named, nodes))
}

fn survey<'a>(project: &'a Project<'a>, named: &[NodeId], nodes: &'a [NodeId]) -> Result<Vec<Doomed<'a>>> {
    let (manifest, view, mut doomed) = (project.manifest, View::new(project), Vec::<Doomed<'a>>::new());
    let (outside, strays) = (View::outside(project), Strays::report(&view, strays::marked(&view)?));
    let removable = |view, id: &NodeId| {
        cloud::stages(view, id).map(|stages| cloud::removable(stages).into_iter().rev().flatten().collect::<Vec<_>>())
    };
    // What is inside a cluster goes with it. A claim that a pod still uses could not be deleted alone.
    let goes = |id: &NodeId| nodes.contains(id) && removable(&outside, id).is_ok_and(|parts| !parts.is_empty());
    let view_of = |id: &NodeId| match &manifest.node(id).spec {
        Spec::Attachment(attachment) if !goes(&attachment.cluster) => &view,
        _ => &outside,
    };
    for id in nodes {
        if id.kind == Kind::Image {
            let last = Applied::read(project, id).map(|applied| applied.outputs.identity.output);
            let found = match cloud::absent_repository(&view, id).is_some() && manifest.image(id)?.load.is_empty() {
                true => Ok(Vec::new()),
                false => destroy::find(project, id, last).context(|| id),
            };
            let (failure, removals) = (found.as_ref().err().cloned(), found.unwrap_or_default());
            doomed.push(Doomed { id, titles: removals.iter().map(ToString::to_string).collect(), removals, failure });
            continue;
        }
        let own = removable(view_of(id), id).context(|| id)?;
        let holds_data =
            manifest.node(id).spec.identity().is_some() && matches!(id.kind, Kind::Storage | Kind::Repository);
        let mut obstacle =
            (holds_data && (own.iter().any(|part| part.is_protected) || !named.contains(id))).then(|| {
                error!("it holds data")
                    .help(format!("to delete it, set `protect = false`, and name it: `mxb destroy {id}`"))
            });
        let stays = |user: &&NodeId| doomed.iter().all(|gone| gone.id != *user || gone.titles.is_empty());
        let user = manifest.graph.dependents(id).filter(stays).find(|user| cloud::stands(view_of(user), user));
        if let Some(user) = user.map(ToString::to_string).as_deref().or(strays.on(manifest, id)) {
            obstacle.get_or_insert(error!("{user} stands on it").help(format!("destroy {user} first, or with it")));
        }
        match obstacle.filter(|_| !own.is_empty()) {
            Some(obstacle) if named.contains(id) => return Err(obstacle.within(format!("{id} cannot be destroyed"))),
            Some(obstacle) => project.session.reporter.warn(format!("{id} stays, because {obstacle}")),
            None => doomed.push(Doomed {
                id,
                removals: Vec::new(),
                failure: None,
                titles: own.into_iter().map(|part| part.title).collect(),
            }),
        }
    }
    Ok(doomed)
}

pub fn run(invocation: &Invocation<'_>, arguments: &Destroy) -> Result<()> {
    let (project, (named, nodes)) = (invocation.unlocked_project(), choose(invocation.manifest, &arguments.targets)?);
    let mut doomed = survey(&project, &named, &nodes)?;
    for Doomed { id, .. } in doomed.iter().filter(|node| !node.titles.is_empty()) {
        status::require_unused(&project, id).context(|| id)?;
    }
    let describe = |doomed: &[Doomed<'_>], prefix: &str| {
        lines(
            doomed
                .iter()
                .flat_map(|Doomed { id, titles, .. }| titles.iter().map(move |title| format!("{prefix}{id}: {title}"))),
        )
    };
    if !arguments.yes && doomed.iter().any(|node| !node.titles.is_empty()) {
        invocation.confirm(&format!("This deletes:\n{}", describe(&doomed, "  ")), "nothing was deleted")?;
    }
    for Doomed { id, removals, titles, .. } in &mut doomed {
        removals.iter().try_for_each(|removal| removal.carry_out(&project)).context(|| &id)?;
        if id.kind != Kind::Image {
            let kept = if titles.is_empty() { Vec::new() } else { converge::destroy(&project, id).context(|| &id)? };
            for kept in kept {
                project.session.reporter.warn(format!("{kept} stays, because another cluster uses it"));
                titles.retain(|title| *title != kept);
            }
            Applied::forget(&project, id);
        }
    }
    let failures = Error::all(doomed.iter().filter_map(|node| node.failure.clone()).collect());
    if failures.is_err() && doomed.iter().all(|node| node.titles.is_empty()) {
        return failures;
    }
    let text = || {
        Some(describe(&doomed, "deleted ")).filter(|text| !text.is_empty()).unwrap_or("Nothing to delete.\n".to_owned())
    };
    let node = |Doomed { id, titles, failure, .. }: &Doomed<'_>| {
        let (action, status) = if titles.is_empty() { ("none", "cached") } else { ("delete", "ok") };
        let status = if failure.is_some() { "failed" } else { status };
        json!({ "id": id, "action": action, "reasons": titles, "outputs": {}, "status": status })
    };
    invocation.output.print(text, || json!({ "nodes": doomed.iter().map(node).collect::<Value>() })).and(failures)
}
