//! Images, built without a daemon: a base, Debian packages, the locked interpreter, spliced wheels, and copied sources.
//!
//! The same lock and sources give the same digest anywhere, but for what [`irreproducible`] names.

pub mod admission;
mod annotations;
mod assemble;
mod base;
mod builder;
pub mod compare;
mod config;
pub mod copies;
mod debs;
pub mod destroy;
mod early;
pub mod engine;
pub mod export;
mod in_docker;
mod key;
mod lack;
mod layer;
pub mod locking;
mod origins;
mod outbox;
mod parts;
pub mod pinned;
pub mod publish;
mod python;
pub mod sbom;
mod schedule;
mod shared;
pub mod stored;
mod wheel_layers;

use serde::{Deserialize, Serialize};

pub use assemble::{build, deb_addresses, fetch, lost_base};
pub use key::{KEY_VERSION, fields, irreproducible};
pub use schedule::Transfers;
pub use wheel_layers::wheel_layers;

use crate::digest::Digest;
use crate::project::Project;
use crate::store::Blob;
use layer::Layer;

/// A built image. Layers of its base, or of the shared cache, stay in their registry until something needs them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Built {
    key: Digest,
    pub manifest: Blob,
    /// Every blob that is in the local cache alone.
    made: Vec<Blob>,
    /// The layers that a shared cache would hold, by key.
    shareable: Vec<(Digest, Layer)>,
    /// The shared cache that holds some of its layers.
    borrowed_from: Option<String>,
    pub layers: usize,
    /// Of all layers, compressed.
    pub size: u64,
}

impl Built {
    pub fn cached(project: &Project<'_>, key: &Digest) -> Option<Self> {
        project.session.store.record::<Self>(key).filter(|built| built.is_usable(project))
    }

    fn is_usable(&self, project: &Project<'_>) -> bool {
        let shared = shared::Cache::of(project).ok().flatten().map(|cache| cache.repository.to_string());
        self.made.iter().all(|blob| project.session.store.has(blob))
            && (self.borrowed_from.is_none() || self.borrowed_from == shared)
    }
}
