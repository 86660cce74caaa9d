//! What a run with Pathways needs, and the images of Google's servers, which are locked to the run's jax.

use std::collections::BTreeSet;

use oci_spec::distribution::Reference;
use pep440_rs::Version;

use super::cluster_outputs;
use super::job::Job;
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Context, Result};
use crate::lockfile::Lock;
use crate::manifest::spec::{Pathways, ServerImage, Sidecar};
use crate::manifest::{Kind, Manifest};
use crate::maxtext::settings::PERSISTENCE;
use crate::names::accelerator::Hardware;
use crate::output::Location;
use crate::project::{Known, Project};
use crate::session::Session;

const REGISTRY: &str = "us-docker.pkg.dev";
/// Google's repositories of the server, the proxy and the sidecar: from jax 0.10.1 on, and before.
const REPOSITORIES: [&str; 3] =
    ["cloud-pathways/server", "cloud-pathways/proxy_server", "cloud-pathways/colocated_python_sidecar"];
const OLDER_REPOSITORIES: [&str; 3] = ["pathways/server", "pathways/proxy_server", "pathways-colocated-python/sidecar"];
const SCRATCH: &str = ".pathways";
pub const PROXY_PORT: u16 = 29000;
pub const PLATFORMS: &str = "JAX_PLATFORMS";

/// The images that are not built from the manifest.
pub struct Servers<T> {
    pub server: T,
    pub proxy: T,
    pub sidecar: Option<T>,
}

impl<T> Servers<T> {
    fn each(&self) -> impl Iterator<Item = &T> {
        [&self.server, &self.proxy].into_iter().chain(&self.sidecar)
    }
}

fn locked_jax<'a>(lock: &'a Lock, job: &Job<'_>) -> Option<&'a str> {
    let wheels = lock.wheels.get(job.wheels()?.name.as_str())?;
    let own = wheels.packages.iter().find(|package| package.name == "jax").map(|package| &package.version);
    own.or_else(|| wheels.system.as_ref()?.packages.get("jax")).map(String::as_str)
}

fn wanted(pathways: &Pathways, jax: Option<&str>) -> Result<Servers<Reference>> {
    let image = |own: Option<&ServerImage>, position: usize| {
        if let Some(own) = own.filter(|own| own.has_version) {
            return Ok(own.reference.clone());
        }
        let jax = jax.ok_or_else(|| {
            error!("the servers of Pathways have to fit its jax, and the lock has none for it")
                .help("give it wheels that have jax; or name `server` and `proxy` in `pathways`, each with its tag")
        })?;
        let is_older = jax.parse::<Version>().is_ok_and(|jax| jax < Version::new([0, 10, 1]));
        let repositories = if is_older { OLDER_REPOSITORIES } else { REPOSITORIES };
        let (registry, repository) = match own {
            Some(own) => (own.reference.registry(), own.reference.repository().to_owned()),
            None => (REGISTRY, format!("cloud-tpu-v2-images/{}", repositories[position])),
        };
        Ok::<_, error::Error>(Reference::with_tag(registry.to_owned(), repository, format!("jax-{jax}")))
    };
    let has_own_sidecar = matches!(pathways.colocated_python, Some(Sidecar::Base));
    Ok(Servers {
        server: image(pathways.server.as_ref(), 0)?,
        proxy: image(pathways.proxy.as_ref(), 1)?,
        sidecar: has_own_sidecar.then(|| image(None, 2)).transpose()?,
    })
}

/// What the lock has an image under, which is without its registry. One that is given by digest needs no entry.
fn entry_of(reference: &Reference) -> Option<String> {
    let tag = reference.tag().filter(|_| reference.digest().is_none())?;
    Some(format!("{}:{tag}", reference.repository()))
}

/// Whether the lock has all that a job needs.
pub fn is_locked(lock: &Lock, job: &Job<'_>) -> bool {
    let Some(pathways) = job.pathways() else { return true };
    let has_all = |servers: Servers<Reference>| {
        servers.each().filter_map(entry_of).all(|entry| lock.pathways.contains_key(&entry))
    };
    wanted(pathways, locked_jax(lock, job)).is_ok_and(has_all)
}

/// Adds what the lock lacks for a job.
pub fn add_to_lock(session: &Session<'_>, lock: &mut Lock, job: &Job<'_>) -> Result<()> {
    let Some(pathways) = job.pathways() else { return Ok(()) };
    let servers = wanted(pathways, locked_jax(lock, job)).map_err(|error| error.at(&pathways.place))?;
    for reference in servers.each() {
        if let Some(entry) = entry_of(reference).filter(|entry| !lock.pathways.contains_key(entry)) {
            let digest = resolve(session, reference).map_err(|error| error.at(&pathways.place))?;
            lock.pathways.insert(entry, digest);
        }
    }
    Ok(())
}

fn resolve(session: &Session<'_>, reference: &Reference) -> Result<Digest> {
    let _progress = session.reporter.progress("Resolving", reference, None);
    let repository = session.repository(reference);
    if let Some(digest) = repository.digest_of(reference.tag().unwrap_or_default()).context(|| reference)? {
        return Ok(digest);
    }
    let tags = repository.tags().unwrap_or_default();
    let mut versions: Vec<Version> = tags.iter().filter_map(|tag| tag.strip_prefix("jax-")?.parse().ok()).collect();
    versions.sort_by(|a, b| b.cmp(a));
    let versions: Vec<String> = versions.iter().map(Version::to_string).collect();
    let mut help = "name `server` and `proxy` in `pathways`, each with a tag that exists".to_owned();
    if !versions.is_empty() {
        help = format!("pin a jax that it has: {}; or {help}", crate::text::list(&versions, 8));
    }
    Err(error!("Pathways has no image {reference}").help(help))
}

/// The entries that a job has, wherever it runs.
pub fn entries(lock: &Lock, job: &Job<'_>) -> Vec<String> {
    match job.spec.pathways.as_ref().map(|pathways| wanted(pathways, locked_jax(lock, job))) {
        Some(Ok(servers)) => servers.each().filter_map(entry_of).collect(),
        _ => Vec::new(),
    }
}

/// The entries that no run has. There are none while a run lacks a var.
pub fn unused_entries(manifest: &Manifest, lock: &Lock) -> Vec<String> {
    if lock.pathways.is_empty() {
        return Vec::new();
    }
    let mut used = BTreeSet::new();
    for id in manifest.graph.order().iter().filter(|id| id.kind == Kind::Run) {
        let Ok(spec) = manifest.run(id) else { return Vec::new() };
        if spec.pathways.is_some() {
            let Ok(job) = Job::of(manifest, id) else { return Vec::new() };
            used.extend(entries(lock, &job));
        }
    }
    lock.pathways.keys().filter(|entry| !used.contains(*entry)).cloned().collect()
}

/// Each as a pod names it, by its digest. `render` goes on without a registry, and then shows the tags.
pub fn servers(project: &Project<'_>, job: &Job<'_>, pathways: &Pathways) -> Result<Servers<String>> {
    let lock = &project.lock;
    let pin = |reference: &Reference| {
        let digest = match entry_of(reference) {
            Some(entry) => lock.pathways.get(&entry).map(Digest::to_string),
            None => reference.digest().map(str::to_owned),
        };
        if digest.is_none() && project.unusable.contains_key(job.id) {
            return Ok(reference.to_string());
        }
        let digest = digest.ok_or_else(|| error!("{reference} is not locked").help("run `mxb lock`"))?;
        Ok::<_, error::Error>(format!("{}/{}@{digest}", reference.registry(), reference.repository()))
    };
    let wanted = wanted(pathways, locked_jax(lock, job))?;
    let sidecar = wanted.sidecar.as_ref().map(pin).transpose()?;
    Ok(Servers { server: pin(&wanted.server)?, proxy: pin(&wanted.proxy)?, sidecar })
}

pub fn add_to_key(fields: &mut Fields, project: &Project<'_>, job: &Job<'_>, known: &mut Known<'_>) -> Result<()> {
    let Some(pathways) = job.pathways() else { return Ok(()) };
    let servers = servers(project, job, pathways)?;
    for (label, image) in ["server", "proxy", "colocated-python"].into_iter().zip(servers.each()) {
        fields.set_some(format!("pathways.{label}"), image.rsplit('@').next());
    }
    if let Some(Sidecar::Image(image)) = &pathways.colocated_python {
        known.add(fields, "pathways.colocated-python", image);
    }
    if pathways.elastic_slices > 0 {
        fields.set("pathways.elastic-slices", pathways.elastic_slices);
    }
    Ok(())
}

/// Where the servers keep what they compile.
pub fn scratch(job: &Job<'_>, pathways: &Pathways) -> Result<String> {
    if let Some(scratch) = &pathways.scratch {
        return Ok(scratch.clone());
    }
    match cluster_outputs::root(job.manifest, &job.spec.cluster)? {
        Some(root @ Location::Bucket { .. }) => Ok(root.join(SCRATCH).to_string()),
        _ => Err(error!("Pathways needs a bucket for its own files").help(
            "set the cluster's `outputs` to a bucket, or write `pathways = { scratch = \"gs://BUCKET/PREFIX\" }`",
        )),
    }
}

/// What the manifest alone can tell.
pub fn require(job: &Job<'_>) -> Result<()> {
    let Some(pathways) = &job.spec.pathways else { return Ok(()) };
    let checked =
        match job.pathways() {
            Some(pathways) => require_on_kubernetes(job, pathways),
            None if pathways.headless => Err(error!("a headless run is only servers, which need Kubernetes")
                .help("give it a `cluster` of that kind")),
            None => Ok(()),
        };
    checked.map_err(|error| error.at(&pathways.place))
}

fn require_on_kubernetes(job: &Job<'_>, pathways: &Pathways) -> Result<()> {
    if job.accelerator().is_none_or(|accelerator| accelerator.hardware != Hardware::Tpu) {
        return Err(error!("Pathways drives TPUs, and the run has none").help("give it a TPU as its `accelerator`"));
    }
    if pathways.elastic_slices >= job.slices {
        let error = error!(
            "it has {}, and could not go on without {}",
            crate::text::count(job.slices as usize, "slice"),
            pathways.elastic_slices
        );
        return Err(error.help("make `elastic-slices` less than `slices`"));
    }
    if job.spec.env.get(PLATFORMS).is_some_and(|list| list.split(',').all(|platform| platform != "proxy")) {
        let error = error!("its {PLATFORMS} lacks `proxy`, so it would leave its TPUs unused");
        return Err(error.help(format!("remove {PLATFORMS} from `env`")));
    }
    let root = cluster_outputs::root(job.manifest, &job.spec.cluster)?;
    if job.variable(PERSISTENCE) == Some("1") && matches!(root, Some(Location::Storage { .. })) {
        let error = error!("with {PERSISTENCE} the workers write checkpoints, and they mount no storage");
        return Err(error.help("set the cluster's `outputs` to a bucket, or remove the variable"));
    }
    scratch(job, pathways).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn googles_images_are_of_the_family_that_has_the_jax() {
        let pathways = Pathways { colocated_python: Some(Sidecar::Base), ..Pathways::default() };
        let names = |jax| wanted(&pathways, Some(jax)).unwrap().each().map(Reference::whole).collect::<Vec<_>>();
        let google = "us-docker.pkg.dev/cloud-tpu-v2-images";
        assert_eq!(names("0.10.1")[1], format!("{google}/cloud-pathways/proxy_server:jax-0.10.1"));
        assert_eq!(names("0.9.2")[0], format!("{google}/pathways/server:jax-0.9.2"));
        assert_eq!(names("0.9.2")[2], format!("{google}/pathways-colocated-python/sidecar:jax-0.9.2"));
    }
}
