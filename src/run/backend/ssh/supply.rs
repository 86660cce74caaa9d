//! Sends a host what it lacks of an attempt's wheels and files. The host checks each piece against its hash.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::{Value, json};

use super::agent::Agent;
use super::shipment::Shipment;
use crate::digest::{Digest, Fields};
use crate::error::Result;
use crate::python::{Wheels, environment};
use crate::report::Progress;
use crate::session::Session;
use crate::source::tree::{Entry, Located, Tree};
use crate::store::Blob;

#[derive(Deserialize)]
struct Stock {
    /// Absent if it has still to be made.
    environment: Option<String>,
    /// The layers that it would need for that.
    lacking: Vec<String>,
    /// The digest of the last listing that it was sent for this project.
    tree: Option<String>,
    checked: f64,
}

/// What a host has once it is supplied.
pub(super) struct Supplied {
    pub environment: String,
    /// When that was found whole, by the host's clock.
    pub checked: f64,
}

pub(super) struct Supply<'a> {
    session: &'a Session<'a>,
    project: String,
    wheels: Wheels<'a>,
    layers: &'a [Blob],
    shipment: &'a Shipment,
    tree: Tree,
    pub digest: Digest,
    /// It shows only once there is something to send.
    progress: OnceLock<Progress>,
}

fn announce(blobs: &[Blob]) -> Value {
    blobs.iter().map(|blob| json!([blob.digest.hex(), blob.size])).collect()
}

impl<'a> Supply<'a> {
    /// `project` is the name of its folder on a host.
    pub fn new(
        session: &'a Session<'a>,
        project: String,
        wheels: Wheels<'a>,
        layers: &'a [Blob],
        shipment: &'a Shipment,
    ) -> Result<Self> {
        let tree = shipment.tree();
        let digest = tree.digest();
        tree.save(&session.store, digest)?;
        Ok(Self { session, project, wheels, layers, shipment, tree, digest, progress: OnceLock::new() })
    }

    fn progress(&self) -> &Progress {
        self.progress
            .get_or_init(|| self.session.reporter.progress("Sending", format!("{} to its hosts", self.wheels.id), None))
    }

    /// `editable` has the folder of each editable source on this host.
    pub fn send(&self, agent: &Agent<'_>, editable: &[PathBuf]) -> Result<Supplied> {
        let pieces: Vec<String> = self.layers.iter().map(|layer| layer.digest.hex()).collect();
        let texts = environment::own_texts(&self.wheels, &self.wheels.image_scheme(), editable);
        let key = Fields::new().set_list("pieces", &pieces).set("texts", json!(texts)).key("host-environment/1");
        let key = &key.hex()[..20];
        let question = json!({ "key": key, "pieces": pieces, "project": self.project });
        let stock: Stock = agent.send("take_stock", &question, &|_| Ok(()))?;
        let environment = match stock.environment {
            Some(environment) => environment,
            None => {
                let mut sent = self.layers.to_vec();
                sent.retain(|layer| stock.lacking.contains(&layer.digest.hex()));
                // The largest come first, so that little is left to unpack when the last has arrived.
                sent.sort_by_key(|layer| (std::cmp::Reverse(layer.size), layer.digest));
                sent.dedup();
                let request = json!({ "key": key, "pieces": pieces, "sent": announce(&sent), "texts": texts });
                agent.send("make_environment", &request, &|input| self.write_layers(&sent, input))?
            }
        };
        self.send_files(agent, stock.tree.as_deref().and_then(Digest::from_hex))?;
        Ok(Supplied { environment, checked: stock.checked })
    }

    fn write_layers(&self, layers: &[Blob], input: &mut dyn Write) -> Result<()> {
        let mut input = self.progress().writer(input);
        for layer in layers {
            std::io::copy(&mut self.session.store.open_checked(&layer.digest)?, &mut input)?;
        }
        Ok(())
    }

    /// The listing goes as its difference from the `last`, if this machine has that too.
    fn send_files(&self, agent: &Agent<'_>, last: Option<Digest>) -> Result<()> {
        let base = last.and_then(|digest| Some((digest.hex(), Tree::load(&self.session.store, &digest)?)));
        let (base, old) = base.unzip();
        let old = old.unwrap_or_default().entries;
        let entries = &self.tree.entries;
        let changed: BTreeMap<_, _> = entries.iter().filter(|(path, entry)| old.get(*path) != Some(entry)).collect();
        let removed: Vec<&String> = old.keys().filter(|path| !entries.contains_key(*path)).collect();
        let listing = json!({
            "project": self.project,
            "digest": self.digest.hex(),
            "base": base,
            "changed": changed,
            "removed": removed,
        });
        let lacking: Vec<String> = agent.send("add_tree", &listing, &|_| Ok(()))?;
        if lacking.is_empty() {
            return Ok(());
        }
        let mut by_digest: HashMap<Digest, (Blob, &Located)> = HashMap::new();
        for file in self.shipment.files.values() {
            if let Entry::File { content, .. } = file.entry {
                by_digest.insert(content.digest, (content, file));
            }
        }
        let (blobs, files): (Vec<Blob>, Vec<&Located>) =
            lacking.iter().filter_map(|digest| by_digest.get(&Digest::from_hex(digest)?).copied()).unzip();
        let write = |input: &mut dyn Write| files.iter().try_for_each(|file| file.copy_to(&mut *input));
        agent.send("add_blobs", &json!({ "sent": announce(&blobs) }), &write)
    }
}
