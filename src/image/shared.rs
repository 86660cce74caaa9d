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
        Some(Layer { blob: stored::blob_of(manifest.layers().first()?).ok()?, diff_id })
    }

    fn mark(&self, key: &Digest) -> Digest {
        Fields::new().set("layer", key).set("repository", &self.repository).key("shared/1")
    }

    /// The layers that this machine made, and has not offered to the cache yet.
    pub fn unoffered<'b>(&self, built: &'b Built) -> Vec<&'b (Digest, Layer)> {
        let store = &self.session.store;
        built
            .shareable
            .iter()
            .filter(|(key, layer)| store.has(&layer.blob) && store.record::<bool>(&self.mark(key)).is_none())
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
            if self.repository.digest_of(&tag(key))?.is_none() {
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
        match session.http.pool.map(&layers, share) {
            Err(error) => {
                crate::base::process::check_interrupt()?;
                session.reporter.warn(format!("the shared cache did not take the new layers: {error}"));
                // A refusal will not pass by itself, but an outage will.
                if !["401", "403"].iter().any(|status| error.to_string().contains(&format!("answered {status}"))) {
                    return Ok(());
                }
            }
            Ok(_) => {}
        }
        layers.iter().try_for_each(|(key, _)| session.store.remember(&self.mark(key), &true))
    }
}
