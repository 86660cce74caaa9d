//! A base image in a registry: locked by digest, and fetched no further than it is needed.

use oci_spec::distribution::Reference;
use oci_spec::image::ImageIndex;

use super::stored::{self, Stored};
use crate::base::digest::{Digest, Fields};
use crate::base::error::{Context, Result};
use crate::base::platform::Platform;
use crate::base::report::Progress;
use crate::base::text;
use crate::error;
use crate::manifest::NodeId;
use crate::manifest::spec::{Base, ImageSpec};
use crate::project::Project;
use crate::remote::registry::Repository;
use crate::session::Session;
use crate::store::Blob;

fn reference(spec: &ImageSpec) -> Option<&Reference> {
    if let Base::Registry(reference) = &*spec.base { Some(reference) } else { None }
}

/// The registry's host stays out, so that a lock made through one mirror applies through another.
pub fn fingerprint(spec: &ImageSpec) -> Option<Digest> {
    let reference = reference(spec)?;
    let mut fields = Fields::new();
    fields.set("repository", reference.repository().trim_start_matches("library/")).set_some("tag", reference.tag());
    Some(fields.set_some("digest", reference.digest()).set("platform", spec.platform()).key("image-lock/1"))
}

/// The digest of the base's manifest for the image's platform.
pub fn resolve(session: &Session<'_>, spec: &ImageSpec) -> Result<Digest> {
    let reference = reference(spec).ok_or_else(|| error!("the image has no base in a registry"))?;
    let _progress = session.reporter.progress("Resolving", reference, None);
    let (repository, platform) = (Repository::new(&session.http, reference), spec.platform());
    let bytes = repository.manifest(reference.digest().or(reference.tag()).unwrap_or("latest"))?;
    let bytes = bytes.ok_or_else(|| error!("there is no image {reference}").help("check its name and tag"))?;
    let digest = match serde_json::from_slice::<ImageIndex>(&bytes) {
        Ok(index) => choose(&index, platform).context(|| reference)?,
        Err(_) => session.store.put(&bytes)?.digest,
    };
    let config = load(session, &repository, &digest).context(|| reference)?.config;
    let found = format!("{}/{}", config["os"].as_str().unwrap_or(""), config["architecture"].as_str().unwrap_or(""));
    match found.parse::<Platform>() {
        Ok(own) if own == platform => Ok(digest),
        // Some tools leave both blank.
        _ if found == "/" => Ok(digest),
        _ => Err(error!("{reference} is for {found}, and the image is for {platform}")
            .help("set the image's `platform`, or choose another base")),
    }
}

fn choose(index: &ImageIndex, platform: Platform) -> Result<Digest> {
    let offered = index.manifests().iter().filter_map(|entry| {
        entry.platform().as_ref().map(|own| (format!("{}/{}", own.os(), own.architecture()), entry))
    });
    let offered: Vec<_> = offered.filter(|(name, _)| name != "unknown/unknown").collect();
    match offered.iter().find(|(name, _)| *name == platform.to_string()) {
        Some((_, entry)) => Ok(stored::blob_of(entry)?.digest),
        None => {
            let names: Vec<&String> = offered.iter().map(|(name, _)| name).collect();
            Err(error!("it has no image for {platform}").help(format!("it has {}", text::list(&names, 10))))
        }
    }
}

fn load(session: &Session<'_>, repository: &Repository<'_>, digest: &Digest) -> Result<Stored> {
    if session.store.read(digest).is_none() {
        let gone = || {
            error!("the registry does not have the locked base {digest}")
                .help("move on with `mxb lock --upgrade image.NAME`")
        };
        session.store.put(&repository.manifest(&digest.to_string())?.ok_or_else(gone)?)?;
    }
    repository.fetch_blob(&session.store, stored::config_blob(&session.store, digest)?, &Progress::hidden())?;
    Stored::load(&session.store, digest)
}

pub fn locked_digest(project: &Project<'_>, id: &NodeId) -> Result<Digest> {
    Ok(project.lock.image.get(&id.name).ok_or_else(|| error!("`{id}` is not in the lock").help("run `mxb lock`"))?.base)
}

/// The manifest and config of an image's base. Its layers stay where they are.
pub(super) fn fetch(project: &Project<'_>, id: &NodeId) -> Result<Stored> {
    let spec = project.manifest.image(id)?;
    let Some(reference) = reference(spec) else { return Ok(Stored::scratch(spec.platform())) };
    let repository = Repository::new(&project.session.http, reference);
    load(project.session, &repository, &locked_digest(project, id)?)
        .context(|| reference)
        .map_err(|error| error.at(&spec.base.place))
}

/// Brings the layers of the registry base below `id` into the cache.
pub fn fetch_layers(project: &Project<'_>, id: &NodeId) -> Result<()> {
    let mut id = id;
    let (session, manifest) = (project.session, project.manifest);
    while let Some(parent) = manifest.image(id)?.parent() {
        id = parent;
    }
    let missing: Vec<Blob> = fetch(project, id)?.blobs().filter(|blob| !session.store.has(blob)).collect();
    let (Some(reference), [_, ..]) = (reference(manifest.image(id)?), &missing[..]) else { return Ok(()) };
    let (repository, bytes) = (Repository::new(&session.http, reference), missing.iter().map(|blob| blob.size).sum());
    let progress =
        session.reporter.progress("Downloading", format!("{reference} ({})", text::size(bytes)), Some(bytes));
    session.http.pool.map(&missing, |blob| repository.fetch_blob(&session.store, *blob, &progress)).map(drop)
}
