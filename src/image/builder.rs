//! Puts an image together, from the bottom up.

use super::annotations;
use super::layer::Layer;
use super::origins::Origins;
use super::parts::{self, Part};
use super::stored::{self, Annotations, Stored};
use super::{Built, base, config, copies, debs, engine, in_docker, locking, shared};
use crate::apt;
use crate::base::digest::Digest;
use crate::base::error::Result;
use crate::base::text;
use crate::error;
use crate::lockfile::{Deb, WheelFile};
use crate::manifest::NodeId;
use crate::manifest::spec::{Base, ImageSpec};
use crate::project::{Known, Project};
use crate::remote::http::Address;
use crate::rootfs::RootFs;
use crate::store::Blob;

/// Docker's limit.
const MAX_LAYERS: usize = 125;
const EMPTY_TAR: [u8; 1024] = [0; 1024];

pub struct Builder<'a> {
    pub project: &'a Project<'a>,
    pub id: &'a NodeId,
    pub spec: &'a ImageSpec,
    pub image: Stored,
    pub shared: Option<shared::Cache<'a>>,
    shareable: Vec<(Digest, Layer)>,
}

pub fn build(project: &Project<'_>, id: &NodeId, key: &Digest, known: &Known<'_>) -> Result<Built> {
    project.session.store.memo(key, |built: &Built| built.is_usable(project), || assemble(project, id, *key, known))
}

/// Brings all that an image takes from the network into the cache. Returns the manifest, config and layers of its base.
pub fn fetch(project: &Project<'_>, id: &NodeId) -> Result<Vec<Blob>> {
    let (store, mut blobs) = (&project.session.store, Vec::new());
    if let Base::Registry(_) = *project.manifest.image(id)?.base {
        blobs.extend(Builder::start(project, id, id, None)?.image.blobs());
        Origins::of(project, id)?.fetch(blobs.iter().copied())?;
        let digest = locking::base_digest(project, id)?;
        blobs.extend([stored::manifest_blob(store, &digest)?, stored::config_blob(store, &digest)?]);
    }
    apt::fetch(project.session, &locked_debs(project, id), || deb_sources(project, id)).map(|()| blobs)
}

fn locked_debs(project: &Project<'_>, id: &NodeId) -> Vec<Deb> {
    project.lock.image.get(&id.name).iter().flat_map(|locked| locked.debs()).map(|(_, deb)| deb.clone()).collect()
}

fn deb_sources(project: &Project<'_>, id: &NodeId) -> Result<Vec<apt::Source>> {
    let lowest = project.manifest.image_ids(id)?[0];
    debs::sources(project, id, Some(&Builder::start(project, id, lowest, None)?.survey()?))
}

/// Where the mirrors should have an image's Debian packages.
pub fn deb_addresses(project: &Project<'_>, id: &NodeId) -> Result<Vec<Address>> {
    let debs = locked_debs(project, id);
    let sources = if debs.is_empty() { Vec::new() } else { deb_sources(project, id)? };
    debs.iter().filter_map(|deb| apt::address(&sources, deb)).collect()
}

/// The name of an image's locked base, if its registry has that no longer.
pub fn lost_base(project: &Project<'_>, id: &NodeId) -> Result<Option<String>> {
    let Base::Registry(reference) = &*project.manifest.image(id)?.base else { return Ok(None) };
    let (repository, digest) = (project.session.repository(reference), locking::base_digest(project, id)?);
    Ok(repository.digest_of(&digest.to_string())?.is_none().then(|| format!("{repository}@{digest}")))
}

fn assemble(project: &Project<'_>, id: &NodeId, key: Digest, known: &Known<'_>) -> Result<Built> {
    let (store, mut builder) = (&project.session.store, Builder::start(project, id, id, Some(known))?);
    let spec = builder.spec;
    if spec.prebuilt {
        let manifest = stored::manifest_blob(store, &locking::base_digest(project, id)?)?;
        return builder.finish(key, manifest);
    }
    builder.add_packages(id, spec.apt_scripts)?;
    let mut copies = copies::gather(project, &[spec], known)?;
    if copies.reaches_into_base() {
        copies.fit(&builder.survey()?);
    }
    let wheels = spec.wheels.as_ref().map(|wheels| project.wheels(wheels)).transpose()?;
    let native = wheels.map(|wheels| in_docker::build_native(&mut builder, wheels)).transpose()?.unwrap_or_default();
    let wheels = wheels.map(|wheels| wheels.with_native(&native));
    let room = MAX_LAYERS.saturating_sub(builder.image.layers.len() + spec.steps.len());
    let parts = parts::divide(wheels, spec.bytecode, &copies, room);
    if parts.len() > room {
        let error =
            error!("the image would have {} layers, and Docker allows {MAX_LAYERS}", MAX_LAYERS - room + parts.len())
                .at(&spec.base.place);
        return Err(
            error.help(format!("use a base with fewer than its {}", text::count(builder.image.layers.len(), "layer")))
        );
    }
    builder.add_parts(&parts)?;
    config::apply(&mut builder.image.config, spec, wheels.is_some_and(|wheels| wheels.locked.system.is_none()));
    for step in &spec.steps {
        in_docker::run_step(&mut builder, step, known).map_err(|error| error.at(&step.place))?;
    }
    if builder.image.layers.is_empty() {
        return Err(error!("the image would be empty")
            .at(&project.manifest.node(id).place)
            .help("give it a `base`, `wheels` or `copy`"));
    }
    let manifest = builder.image.save(store, &annotations::of_image(project, id, &copies)?)?;
    builder.finish(key, manifest)
}

impl<'a> Builder<'a> {
    /// Starts the image `id` from the base of `lowest`. Without `known`, that base must not be built from other nodes.
    fn start(project: &'a Project<'a>, id: &'a NodeId, lowest: &NodeId, known: Option<&Known<'_>>) -> Result<Self> {
        let (session, below) = (project.session, project.manifest.image(lowest)?);
        let unknown = || {
            error!("what a Dockerfile builds is not known while locking")
                .help("install packages in the Dockerfile, and use the locked interpreter")
        };
        let image = match &*below.base {
            Base::Scratch => Ok(Stored::scratch(below.platform())),
            Base::Debian(_) => Ok(config::with_shell(Stored::scratch(below.platform()))),
            Base::Registry(reference) => base::load(session, reference, &locking::base_digest(project, lowest)?),
            Base::Engine(_) => engine::import(session, &locking::base_digest(project, lowest)?),
            Base::Image(parent) => Stored::load(&session.store, &known.ok_or_else(unknown)?.require(parent)?),
            Base::Dockerfile(dockerfile) => {
                known.ok_or_else(unknown).and_then(|known| in_docker::build_dockerfile(project, id, dockerfile, known))
            }
        };
        let image = image.map_err(|error| error.at(&below.base.place))?;
        Ok(Self {
            project,
            id,
            spec: project.manifest.image(id)?,
            image,
            shared: shared::Cache::of(project)?,
            shareable: Vec::new(),
        })
    }

    /// The lowest base of `id`, with every Debian package that is locked above it. Locking looks at this.
    pub fn ground(project: &'a Project<'a>, id: &'a NodeId) -> Result<Self> {
        let ids = project.manifest.image_ids(id)?;
        for lower in ids.iter().filter(|lower| **lower != id) {
            if !project.manifest.image(lower)?.steps.is_empty() {
                project
                    .session
                    .reporter
                    .warn(format!("{id} is locked without regard to what the steps of {lower} install"));
            }
        }
        let mut this = Self::start(project, id, ids[0], None)?;
        ids.iter().try_for_each(|id| this.add_packages(id, false))?;
        Ok(this)
    }

    /// A builder that goes on from here, for an image that is only a means.
    pub fn branch(&self) -> Self {
        Self { image: self.image.clone(), shared: self.shared.clone(), shareable: Vec::new(), ..*self }
    }

    /// The file system so far. A layer is downloaded only if it has not been read before.
    pub fn survey(&self) -> Result<RootFs> {
        let layers: Vec<Blob> = self.image.blobs().collect();
        Origins::of(self.project, self.id)?
            .fetch(layers.iter().copied().filter(|layer| !RootFs::has_read(&self.project.session.store, layer)))?;
        RootFs::read(self.project.session, &layers)
    }

    /// The image so far, as the id that it has in the Docker engine.
    pub fn stage(&self) -> Result<Digest> {
        engine::stage(
            self.project,
            self.id,
            &self.image.clone().save(&self.project.session.store, &Annotations::new())?.digest,
        )
    }

    /// Adds the layer of `key`: from the local cache, from the shared one, or else made by `make`.
    pub fn add_layer(&mut self, key: Digest, contents: &str, make: impl FnOnce(&Self) -> Result<Layer>) -> Result<()> {
        let store = &self.project.session.store;
        let found = Layer::cached(store, &key).or_else(|| self.shared.as_ref()?.find(&key));
        let layer =
            found.map_or_else(|| store.memo(&key, |layer: &Layer| store.has(&layer.blob), || make(self)), Ok)?;
        self.shareable.push((key, layer));
        // A step may change nothing.
        if layer.diff_id != Digest::of(EMPTY_TAR) {
            self.image.push(&layer, contents);
        }
        Ok(())
    }

    /// The compiled wheel of `key`, which is looked for and shared as a layer is.
    pub fn obtain_wheel(&mut self, key: Digest, make: impl FnOnce(&Self) -> Result<WheelFile>) -> Result<WheelFile> {
        let store = &self.project.session.store;
        let obtain = || self.shared.as_ref().and_then(|shared| shared.fetch_wheel(&key)).map_or_else(|| make(self), Ok);
        let wheel = store.memo(&key, |wheel: &WheelFile| store.has(&wheel.blob()), obtain)?;
        self.shareable.push((key, Layer { blob: wheel.blob(), diff_id: wheel.hash }));
        Ok(wheel)
    }

    pub fn add_parts(&mut self, parts: &[Part<'_>]) -> Result<()> {
        for ((key, layer), part) in
            parts::build(self.project.session, self.id, parts, self.shared.as_ref())?.into_iter().zip(parts)
        {
            self.shareable.extend(part.is_shared().then_some((key, layer)));
            self.image.push(&layer, &part.describe());
        }
        Ok(())
    }

    fn finish(self, key: Digest, manifest: Blob) -> Result<Built> {
        let (store, origins) = (&self.project.session.store, Origins::of(self.project, self.id)?);
        let own: Vec<Blob> = self.image.blobs().filter(|blob| !origins.is_of_base(blob)).collect();
        let (mut made, borrowed): (Vec<Blob>, Vec<Blob>) = own.iter().partition(|blob| store.has(blob));
        made.extend([manifest, stored::config_blob(store, &manifest.digest)?]);
        let borrowed_from = self.shared.filter(|_| !borrowed.is_empty()).map(|cache| cache.repository.to_string());
        let (layers, size) = (self.image.layers.len(), self.image.blobs().map(|blob| blob.size).sum());
        Ok(Built { key, manifest, made, shareable: self.shareable, borrowed_from, layers, size })
    }
}
