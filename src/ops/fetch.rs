//! `mxb fetch`: puts into the cache all that `apply --offline` needs.

use crate::error::{Context, Result};
use crate::image;
use crate::manifest::{Kind, NodeId, Selection};
use crate::project::Project;
use crate::run::data::is_wanted_here;

/// Returns the nodes that have inputs to fetch.
pub fn fetch<'a>(project: &Project<'_>, selection: &'a Selection) -> Result<Vec<&'a NodeId>> {
    let mut nodes: Vec<&NodeId> = selection
        .nodes
        .iter()
        .filter(|id| matches!(id.kind, Kind::Source | Kind::Data | Kind::Wheels | Kind::Image))
        .collect();
    nodes.retain(|id| id.kind != Kind::Data || is_wanted_here(project.manifest, &selection.nodes, id));
    project.session.cpu.map(&nodes, |id| fetch_node(project, id).context(|| format!("cannot fetch {id}")))?;
    Ok(nodes)
}

fn fetch_node(project: &Project<'_>, id: &NodeId) -> Result<()> {
    match id.kind {
        Kind::Wheels => {
            let wheels = project.wheels(id)?;
            wheels.fetch()?;
            wheels.fetch_build_inputs()?;
        }
        Kind::Data => {
            project.data(id)?.fetch()?;
        }
        Kind::Image => {
            image::fetch(project, id)?;
            let spec = project.manifest.image(id)?;
            if let Some(wheels) = &spec.wheels {
                project.wheels(wheels)?.fetch_compiler(spec.bytecode)?;
            }
        }
        _ => {
            let source = project.source(id)?;
            if !source.is_local() {
                source.root()?;
            }
        }
    }
    Ok(())
}
