//! Images, built without a daemon: a base, the locked interpreter, spliced wheels, and copied sources.
//!
//! The same lock and sources give the same digest anywhere.

pub mod base;
mod config;
pub mod copies;
pub mod export;
mod layer;
mod parts;
mod rootfs;
mod stored;

use serde::{Deserialize, Serialize};

use crate::base::digest::{Digest, Fields};
use crate::base::error::Result;
use crate::base::text;
use crate::error;
use crate::manifest::NodeId;
use crate::manifest::spec::{Base, ImageSpec, Origin};
use crate::project::{Known, Project};
use crate::source::archive;
use crate::store::{Blob, Store};
use stored::Stored;

/// Where the interpreter lives in an image.
pub const PREFIX: &str = "/opt/python";
/// Changes whenever the same inputs would give other bytes.
pub const RECIPE: &str = "image/1";
/// Docker's limit.
const MAX_LAYERS: usize = 125;

/// A built image. A base's own layers stay in its registry until something needs them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Built {
    pub manifest: Blob,
    /// Every blob that `mxb` made for it.
    made: Vec<Blob>,
    pub layers: usize,
    /// Of all layers, compressed.
    pub size: u64,
}

impl Built {
    pub fn is_cached(&self, store: &Store) -> bool {
        self.made.iter().all(|blob| store.has(blob))
    }
}

/// Everything that decides an image's bytes.
pub fn fields(project: &Project<'_>, id: &NodeId, known: &mut Known<'_>) -> Result<Fields> {
    let (spec, mut fields) = (project.manifest.image(id)?, Fields::new());
    fields
        .set("platform", spec.platform())
        .set_some("workdir", spec.workdir.as_ref())
        .set_some("user", spec.user.as_ref());
    match &*spec.base {
        Base::Scratch => _ = fields.set("base", "scratch"),
        Base::Registry(_) => _ = fields.set_content("base", "", base::locked_digest(project, id)?),
        Base::Image(parent) => known.add(&mut fields, "base", parent),
    }
    if let Some(wheels) = &spec.wheels {
        fields.extend(project.wheels(wheels)?.fields());
    }
    for (position, copy) in spec.copy.iter().enumerate() {
        let slash = if copy.into_folder && copy.to != "/" { "/" } else { "" };
        let from = if copy.from.is_empty() { String::new() } else { format!(" {:?}", copy.from) };
        fields.set(format!("copy[{position}]"), format!("{}{from} to {}{slash}", copy.source, copy.to));
        // The tree of a single file has no name, but the image may take the file's own.
        if let Origin::Path(path) = &*project.manifest.source(&copy.source)?.origin
            && copy.into_folder
            && path.is_file()
        {
            fields.set_some(format!("copy[{position}].name"), path.file_name().map(|name| name.display()));
        } else if let Origin::Url { url, .. } = &*project.manifest.source(&copy.source)?.origin
            && copy.into_folder
        {
            fields.set(format!("copy[{position}].name"), archive::file_name(url));
        }
        known.add(&mut fields, &copy.source.to_string(), &copy.source);
    }
    for (name, value) in &spec.env {
        fields.set(format!("env/env.{name}"), value);
    }
    for (name, value) in &spec.labels {
        fields.set(format!("label/labels.{name}"), value);
    }
    for (name, arguments) in [("entrypoint", &spec.entrypoint), ("cmd", &spec.cmd)] {
        fields.set_some(name, arguments.as_ref().map(|arguments| serde_json::Value::from(arguments.clone())));
    }
    Ok(fields)
}

pub fn build(project: &Project<'_>, id: &NodeId, key: &Digest, known: &Known<'_>) -> Result<Built> {
    let store = &project.session.store;
    store.memo(
        key,
        |built: &Built| built.is_cached(store),
        || assemble(project, id, project.manifest.image(id)?, known),
    )
}

fn assemble(project: &Project<'_>, id: &NodeId, spec: &ImageSpec, known: &Known<'_>) -> Result<Built> {
    let store = &project.session.store;
    let mut image = match &*spec.base {
        Base::Scratch => Stored::scratch(spec.platform()),
        Base::Registry(_) => base::fetch(project, id)?,
        Base::Image(parent) => Stored::load(store, &known.require(parent)?)?,
    };
    let mut made: Vec<Blob> =
        if spec.parent().is_some() { image.blobs().filter(|blob| store.has(blob)).collect() } else { Vec::new() };
    let mut copies = copies::gather(project, &[spec], known)?;
    if copies.reaches_into_base() {
        base::fetch_layers(project, id)?;
        copies.fit(&rootfs::RootFs::read(project.session, &image.blobs().collect::<Vec<_>>())?);
    }
    let wheels = spec.wheels.as_ref().map(|wheels| project.wheels(wheels)).transpose()?;
    let parts = parts::divide(wheels, &copies, MAX_LAYERS.saturating_sub(image.layers.len()));
    let total = image.layers.len() + parts.len();
    if total == 0 {
        return Err(error!("the image would be empty")
            .at(&project.manifest.node(id).place)
            .help("give it a `base`, `wheels` or `copy`"));
    } else if total > MAX_LAYERS {
        let error = error!("the image would have {total} layers, and Docker allows {MAX_LAYERS}").at(&spec.base.place);
        return Err(error.help(format!("use a base with fewer than its {}", text::count(image.layers.len(), "layer"))));
    }
    for (layer, part) in parts::build(project.session, id, &parts)?.into_iter().zip(&parts) {
        made.push(layer.blob);
        image.push(&layer, &part.describe());
    }
    config::apply(&mut image.config, spec, wheels.is_some());
    let (manifest, config) = image.save(store)?;
    made.extend([manifest, config]);
    Ok(Built { manifest, made, layers: image.layers.len(), size: image.blobs().map(|blob| blob.size).sum() })
}
