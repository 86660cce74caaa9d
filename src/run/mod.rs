//! Runs on this machine: in the locked environment, with live and saved logs, and at most one success for each key.

pub mod environment;
pub mod isolate;
mod local;
mod maxtext;
pub mod metrics;
pub mod record;

pub use local::execute;

use crate::base::digest::Fields;
use crate::base::error::Result;
use crate::manifest::NodeId;
use crate::manifest::spec::Program;
use crate::project::{Known, Project};

/// Changing this would repeat every run that anyone has finished, so it never changes.
pub const RECIPE: &str = "run/1";

/// Everything that makes a run a different run. A setting at its default adds no field, so a new setting reruns nothing.
pub fn fields(project: &Project<'_>, id: &NodeId, known: &mut Known<'_>) -> Result<Fields> {
    let (spec, mut fields) = (project.manifest.run(id)?, Fields::new());
    fields
        .set("name", &id.name)
        .set_some("workdir", spec.workdir.as_deref())
        .set_some("network", (!spec.network).then_some(false));
    match &*spec.program {
        Program::Arguments(arguments) => _ = fields.set_list("command", arguments),
        Program::Script(script) => _ = fields.set("script/command", script),
        Program::MaxText(config) => {
            config.iter().for_each(|(key, value)| _ = fields.set(format!("maxtext/maxtext.{key}"), value))
        }
    }
    for (name, value) in &spec.env {
        fields.set(format!("env/env.{name}"), value);
    }
    if let Some(wheels) = &spec.wheels {
        fields.extend(project.wheels(wheels)?.fields());
    }
    if let Some(image) = &spec.image {
        known.add(&mut fields, &image.to_string(), image);
    }
    Ok(fields)
}
