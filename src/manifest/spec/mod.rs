//! What each kind of node can say, as types. Reading one checks all that can be checked without the network.

mod image;
mod index;
mod run;
mod source;
mod wheels;

pub(super) use image::reference;
pub use image::{AptKey, AptRepository, Base, BuildStep, Dockerfile, ImageSpec};
pub use index::{DEFAULT_INDEX, IndexLocation, IndexSpec};
pub use run::{Program, RunSpec, SecretOrigin};
pub use source::{Origin, SourceSpec};
pub use wheels::{Pin, PinnedVersion, RequirementsFile, WheelsSpec};

use super::id::Kind;
use super::reader::Reader;
use crate::base::error::Error;

#[derive(Debug, Clone)]
pub enum Spec {
    Index(IndexSpec),
    Source(SourceSpec),
    Wheels(Box<WheelsSpec>),
    Image(Box<ImageSpec>),
    Run(Box<RunSpec>),
    /// The node needs a var that has no value. That is an error only if the node is used.
    Unset(Error),
}

impl Spec {
    /// `None` once an error is recorded. Every key is read first, so that none is taken for unknown.
    pub(super) fn read(kind: Kind, reader: &Reader<'_>) -> Option<Self> {
        Some(match kind {
            Kind::Index => Self::Index(IndexSpec::read(reader)?),
            Kind::Source => Self::Source(SourceSpec::read(reader)?),
            Kind::Wheels => Self::Wheels(Box::new(WheelsSpec::read(reader)?)),
            Kind::Image => Self::Image(Box::new(ImageSpec::read(reader)?)),
            Kind::Run => Self::Run(Box::new(RunSpec::read(reader)?)),
        })
    }
}
