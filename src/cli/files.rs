//! `mxb export` and `mxb fetch`: files out of the cache, and into it.

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::{Export, Targets};
use super::output::lines;
use crate::apply;
use crate::base::error::{Class, Context, Result};
use crate::base::text;
use crate::error;
use crate::image::{base, export};
use crate::manifest::{Kind, NodeId};

pub fn export(invocation: &Invocation<'_>, arguments: &Export) -> Result<()> {
    let manifest = invocation.manifest;
    let is_image = |id: &NodeId| id.kind == Kind::Image;
    // A bare name that a run shares with its image can only mean the image here.
    let qualify = |target: &String| {
        Some(NodeId::new(Kind::Image, target))
            .filter(|id| manifest.contains(id))
            .map_or(target.clone(), |id| id.to_string())
    };
    let mut images = manifest.find_all(&arguments.targets.iter().map(qualify).collect::<Vec<_>>())?;
    if arguments.targets.is_empty() {
        images = manifest.graph.closure(&images);
    }
    images.retain(is_image);
    if images.is_empty() {
        let all = manifest.graph.order().iter().filter(|id| is_image(id)).map(ToString::to_string);
        return Err(error!("--oci needs an image, and no target is one")
            .help(text::suggest("", all))
            .class(Class::Misuse));
    }
    let folder = invocation.session.host.folder.join(&arguments.oci);
    export::check_target(&folder)?;
    let selection = manifest.select_ids(images)?;
    let project = invocation.project(&selection)?;
    let digests = apply::require_success(apply::apply(&project, &selection, apply::Options::default())?)?;
    for id in &selection.targets {
        export::write_layout(&project, id, &digests[id], &folder).context(|| format!("cannot export {id}"))?;
    }
    let text =
        || lines(selection.targets.iter().map(|id| format!("{}:{} {}", arguments.oci.display(), id.name, digests[id])));
    let images = || {
        selection
            .targets
            .iter()
            .map(|id| json!({ "id": id, "name": id.name, "digest": digests[id] }))
            .collect::<Value>()
    };
    invocation.output.print(text, || json!({ "folder": arguments.oci, "images": images() }))
}

pub fn fetch(invocation: &Invocation<'_>, arguments: &Targets) -> Result<()> {
    let selection = invocation.manifest.select(&arguments.targets)?;
    let project = invocation.project(&selection)?;
    let nodes: Vec<&NodeId> =
        selection.nodes.iter().filter(|id| matches!(id.kind, Kind::Source | Kind::Wheels | Kind::Image)).collect();
    let fetch = |id: &NodeId| match id.kind {
        Kind::Wheels => project.wheels(id)?.fetch(),
        Kind::Image => base::fetch_layers(&project, id),
        _ => Some(project.source(id)?)
            .filter(|source| !source.is_local())
            .map_or(Ok(()), |source| source.root().map(drop)),
    };
    invocation.session.cpu.map(&nodes, |id| fetch(id).context(|| format!("cannot fetch {id}")))?;
    invocation.output.print(
        || format!("The cache holds the inputs of {}.\n", text::count(nodes.len(), "node")),
        || json!({ "fetched": nodes }),
    )
}
