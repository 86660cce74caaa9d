//! The layers of a set of wheels without an image around them, for machines that unpack them themselves.

use super::copies::Copies;
use super::parts;
use super::schedule::{Schedule, Transfers};
use crate::error::Result;
use crate::project::Project;
use crate::python::Wheels;
use crate::store::Blob;

/// The interpreter's first. They are those that an image of the same wheels has, so neither is built twice.
pub fn wheel_layers(project: &Project<'_>, wheels: Wheels<'_>) -> Result<Vec<Blob>> {
    let copies = Copies::default();
    let parts = parts::divide(Some(wheels), None, &copies, usize::MAX);
    let schedule = Schedule {
        session: project.session,
        id: wheels.id,
        shared: None,
        transfers: Transfers::NONE,
        below: Vec::new(),
    };
    let layers = schedule.build(&parts, || Ok(()))?;
    Ok(layers.into_iter().filter(|(_, layer)| !layer.is_empty()).map(|(_, layer)| layer.blob).collect())
}
