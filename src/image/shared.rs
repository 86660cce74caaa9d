//! A registry repository as a team's cache of layers. Each is a one-layer image, tagged with its key.
//!
//! The cache only saves time, so a failure to reach it is a warning.

use std::sync::atomic::{AtomicBool, Ordering};

use oci_spec::image::MediaType;
use serde_json::json;

use super::Built;
use super::layer::Layer;
use super::stored;
use crate::base::digest::{Digest, Fields};
use crate::base::error::Result;
use crate::base::text;
use crate::project::Project;
use crate::remote::registry::Repository;
use crate::session::Session;
use crate::store::{Blob, Store};

const DIFF_ID: &str = "mxb.layer.diff-id";

#[derive(Clone)]
pub struct Cache<'a> {
    session: &'a Session<'a>,
    pub repository: Repository<'a>,
    is_down: std::sync::Arc<AtomicBool>,
}

fn tag(key: &Digest) -> String {
    format!("layer-{}", key.hex())
}

fn loss_mark(blob: &Blob) -> Digest {
    Fields::new().set("blob", blob.digest).key("shared-loss/1")
}

/// Notes that the cache did not deliver `blob`, so that this machine builds it from now on.
pub fn note_loss(store: &Store, blob: &Blob) -> Result<()> {
    store.remember(&loss_mark(blob), &true)
}

pub fn was_lost(store: &Store, blob: &Blob) -> bool {
    store.record::<bool>(&loss_mark(blob)).is_some()
}

impl<'a> Cache<'a> {
    pub fn of(project: &'a Project<'a>) -> Result<Option<Self>> {
        let session = project.session;
        let reference = project.manifest.shared_cache()?.filter(|_| !session.http.offline);
        Ok(reference.map(|reference| Self {
            session,
            repository: session.repository(reference),
            is_down: Default::default(),
        }))
    }

    pub fn find(&self, key: &Digest) -> Option<Layer> {
        if self.is_down.load(Ordering::Relaxed) {
            return None;
        }
        let bytes = self.repository.manifest(&tag(key)).unwrap_or_else(|error| {
            if !self.is_down.swap(true, Ordering::Relaxed) {
                self.session.reporter.warn(format!("building without the shared cache: {error}"));
            }
            None
        });
        let manifest = stored::parse_manifest(&bytes?).ok()?;
        let diff_id = manifest.annotations().as_ref()?.get(DIFF_ID)?.parse().ok()?;
        let blob = stored::blob_of(manifest.layers().first()?).ok()?;
        if was_lost(&self.session.store, &blob) {
            return None;
        }
        // It came from the cache, so it need not be offered once it has been downloaded.
        self.session.store.remember(&self.mark(key, &blob), &true).ok()?;
        Some(Layer { blob, diff_id })
    }

    /// The record that a layer has been offered. A loss calls for one more offer.
    fn mark(&self, key: &Digest, blob: &Blob) -> Digest {
        let lost = was_lost(&self.session.store, blob);
        Fields::new().set("layer", key).set("repository", &self.repository).set("lost", lost).key("shared/1")
    }

    /// The layers that this machine made, and has not offered to the cache yet.
    pub fn unoffered<'b>(&self, built: &'b Built) -> Vec<&'b (Digest, Layer)> {
        let store = &self.session.store;
        built
            .shareable
            .iter()
            .filter(|(key, layer)| {
                store.has(&layer.blob) && store.record::<bool>(&self.mark(key, &layer.blob)).is_none()
            })
            .collect()
    }

    /// A layer is offered once, so that someone who may only read is not warned at every apply.
    pub fn offer(&self, built: &Built) -> Result<()> {
        let (session, layers) = (self.session, self.unoffered(built));
        if layers.is_empty() {
            return Ok(());
        }
        let what = format!("{} with {}", text::count(layers.len(), "layer"), self.repository);
        let progress =
            session.reporter.progress("Sharing", what, Some(layers.iter().map(|(_, layer)| layer.blob.size).sum()));
        self.repository.prepare_to_push(&[]);
        let share = |(key, layer): &&(Digest, Layer)| {
            if was_lost(&session.store, &layer.blob) || self.repository.digest_of(&tag(key))?.is_none() {
                let config = json!({ "architecture": "unknown", "os": "unknown", "rootfs": { "type": "layers", "diff_ids": [layer.diff_id] } });
                let config = session.store.put(&stored::canonical(config))?;
                for blob in [layer.blob, config] {
                    if !self.repository.has_blob(&blob.digest)? {
                        self.repository.upload(&session.store, blob, &progress)?;
                    }
                }
                let mut manifest = stored::manifest(config, &[(MediaType::ImageLayerGzip, layer.blob)]);
                manifest["annotations"] = json!({ DIFF_ID: layer.diff_id });
                self.repository.put_manifest(&tag(key), &stored::canonical(manifest))?;
            }
            Ok(())
        };
        if let Err(error) = session.http.pool.map(&layers, share) {
            crate::base::process::check_interrupt()?;
            session.reporter.warn(format!("the shared cache did not take the new layers: {error}"));
            // A refusal will not pass by itself, but an outage will.
            if !["401", "403"].iter().any(|status| error.to_string().contains(&format!("answered {status}"))) {
                return Ok(());
            }
        }
        layers.iter().try_for_each(|(key, layer)| session.store.remember(&self.mark(key, &layer.blob), &true))
    }
}
