//! Where a cluster keeps its runs' output folders, and which runs cannot do without that. Only the manifest is read.
//!
//! Below `<outputs>/<project>/` is `<run>/<folder>` for each output, `.inputs/<digest>` for what was moved there,
//! and `.jax-cache` for the compiled steps of all runs.

use super::OUTPUT;
use super::job::Job;
use crate::digest::Digest;
use crate::error;
use crate::error::Result;
use crate::manifest::spec::{Check, Cluster, DataOrigin, Demand, OutputsPlace, Product, Program, RunSpec};
use crate::manifest::{Manifest, NodeId};
use crate::maxtext::settings::OUTPUT_DIRECTORY;
use crate::output::Location;

const STAGED: &str = ".inputs";
const JAX_CACHE: &str = ".jax-cache";
/// `MXB_OUTPUT_DIR` where its files would be lost. Not even root can write there, and the error then names the cause.
pub const NO_FOLDER: &str = "/dev/null/this-cluster-keeps-no-outputs";
/// The address of an output folder that is in a bucket.
pub const ADDRESS_VARIABLE: &str = "MXB_OUTPUT_URL";
/// What a run calls its output folder.
const FOLDER_NAMES: [&str; 2] = ["MXB_OUTPUT_DIR", OUTPUT];

/// A project's name is any text, and its folder's has to be plain.
pub fn project_folder(manifest: &Manifest) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let plain = manifest.name.replace(|c| !is_plain(c), "-");
    if plain == manifest.name && !plain.is_empty() {
        return plain;
    }
    format!("{plain}-{}", Digest::of(&manifest.name).short())
}

/// The project's folder in the `outputs` of a cluster. Absent if that has none.
pub fn root(manifest: &Manifest, cluster: &Cluster) -> Result<Option<Location>> {
    let Cluster::Declared(id) = cluster else { return Ok(None) };
    let Some(outputs) = &manifest.cluster(id)?.outputs else { return Ok(None) };
    let path = project_folder(manifest);
    let storage = match &outputs.value {
        OutputsPlace::Bucket(address) => {
            let prefix = if address.prefix.is_empty() { path } else { format!("{}/{path}", address.prefix) };
            return Ok(Some(Location::Bucket { bucket: address.bucket.clone(), prefix }));
        }
        OutputsPlace::Folder(folder) => {
            return Ok(Some(Location::Host { cluster: id.name.to_string(), folder: folder.clone(), path }));
        }
        OutputsPlace::Storage(storage) => storage,
    };
    let spec = manifest.storage(storage)?;
    if spec.volume.read_only {
        let error = error!("{storage} is read-only, so it cannot hold outputs").at(&outputs.place);
        return Err(error.help("name another storage, or a bucket"));
    }
    if spec.managed.as_ref().is_some_and(|managed| matches!(managed.product, Product::Bucket)) {
        return Ok(Some(Location::Bucket { bucket: manifest.node(storage).cloud_name().to_owned(), prefix: path }));
    }
    let claim = spec.volume.claim.clone().ok_or_else(|| error!("{storage} has no claim").at(&outputs.place))?;
    Ok(Some(Location::Storage { cluster: id.name.to_string(), claim, path }))
}

/// Where a folder from elsewhere is kept for a cluster's pods. `digest` is of its listing there.
pub fn staged(root: &Location, digest: &Digest) -> Location {
    root.join(STAGED).join(&digest.hex()[..32])
}

/// Another path in the same bucket or storage.
fn with_path(location: &Location, change: impl FnOnce(&str) -> String) -> Location {
    let mut other = location.clone();
    if let Location::Bucket { prefix: path, .. } | Location::Storage { path, .. } | Location::Host { path, .. } =
        &mut other
    {
        *path = change(path);
    }
    other
}

/// Where the pods that write an output folder keep their steps. That is no part of the output, since it holds times.
pub fn steps_beside(output: &Location) -> Location {
    with_path(output, |path| format!("{path}.steps"))
}

/// The compilation cache of the project that an output folder belongs to.
pub fn jax_cache_of(output: &Location) -> Location {
    with_path(output, |path| format!("{}/{JAX_CACHE}", path.rsplitn(3, '/').last().unwrap_or_default()))
}

pub fn is_jax_cache(location: &Location) -> bool {
    location.remote_path().is_some_and(|path| path.rsplit('/').next() == Some(JAX_CACHE))
}

/// Where a job's pods read data: a bucket's prefix in place, or else a copy. `content` is as in the lock.
pub fn of_data(job: &Job<'_>, id: &NodeId, content: &Digest) -> Result<Location> {
    if let DataOrigin::Bucket { bucket, prefix } = &*job.manifest.data(id)?.origin {
        return Ok(Location::Bucket { bucket: bucket.clone(), prefix: prefix.clone() });
    }
    let cluster = &job.spec.cluster;
    let Some(root) = root(job.manifest, cluster)? else {
        let error = error!("it reads {id}, and `{}` keeps no outputs to stage that in", **cluster);
        return Err(error.at(&cluster.place).help(help(cluster)));
    };
    Ok(staged(&root, content))
}

/// Whether a location is one that [`staged`] gives.
pub fn is_staged(location: &Location) -> bool {
    location.remote_path().is_some_and(|path| path.rsplit('/').nth(1) == Some(STAGED))
}

/// Whether the pods of a cluster can be given a folder where it is.
pub fn is_in_reach(location: &Location, cluster: &Cluster) -> bool {
    match location {
        Location::Here(_) => false,
        Location::Bucket { .. } => true,
        Location::Storage { cluster: own, .. } | Location::Host { cluster: own, .. } => Cluster::named(own) == *cluster,
    }
}

/// The words and scripts of a run's commands.
pub fn commands(spec: &RunSpec) -> Vec<&String> {
    let mut texts = Vec::new();
    for step in &spec.steps {
        match &*step.program {
            Program::Arguments(words) => texts.extend(words),
            Program::Script(script) => texts.push(script),
            Program::MaxText(_) => {}
        }
    }
    texts
}

/// The texts in which a path has to be a real folder: all but the settings of a `maxtext` table.
pub fn texts_for_folders(spec: &RunSpec) -> Vec<&String> {
    let mut texts = commands(spec);
    texts.extend(spec.env.values());
    texts.extend(spec.steps.iter().flat_map(|step| step.env.values()));
    texts.extend(spec.maxtext().filter_map(|call| call.config.as_deref()));
    texts
}

pub fn texts(spec: &RunSpec) -> Vec<&String> {
    let mut texts = texts_for_folders(spec);
    texts.extend(spec.maxtext().flat_map(|call| call.settings.values()));
    texts
}

pub fn name_output_folder(texts: &[&String]) -> bool {
    texts.iter().any(|text| FOLDER_NAMES.iter().any(|name| text.contains(name)))
}

/// This goes by the manifest, since the command that stands in for a finished training needs no folder.
pub fn needs_output_folder(job: &Job<'_>) -> bool {
    let spec = job.manifest.run(job.id).unwrap_or(job.spec);
    !commands(spec).is_empty() || !spec.fixed_outputs().is_empty() || name_output_folder(&texts(spec))
}

/// Whether a run's output folder would end with its pods, and nobody has said that it is only scratch space.
pub fn loses_output_folder(job: &Job<'_>) -> bool {
    job.cluster.is_some_and(|cluster| cluster.outputs.is_none()) && !job.spec.allow.contains(&Check::UnmountedPath)
}

/// The next step for a run whose cluster has no `outputs`.
pub fn help(cluster: &Cluster) -> String {
    format!("give `[cluster.{cluster}]` a place for them: `outputs = \"gs://BUCKET/PREFIX\"`, or a storage's name")
}

/// Why the files of a run's output folder matter to more than the run itself, if they do.
pub fn need(job: &Job<'_>) -> Option<&'static str> {
    if job.spec.demand == Demand::Files {
        Some("another run refers to its output")
    } else if !job.spec.fixed_outputs().is_empty() {
        Some("it has `outputs`")
    } else if job.spec.resumes() && job.spec.maxtext().next().is_none() {
        Some("it has `resume = true`")
    } else {
        None
    }
}

/// The first run whose files have to be moved to the job's cluster.
fn far_producer<'a>(job: &Job<'a>) -> Result<Option<&'a NodeId>> {
    let references = job.spec.references.iter().filter(|reference| reference.is_to_files());
    for id in references.flat_map(|reference| &reference.candidates) {
        let Ok(producer) = job.manifest.run(id) else { continue };
        if !matches!(root(job.manifest, &producer.cluster)?, Some(Location::Bucket { .. })) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// Refuses a run that needs files kept on a cluster which keeps none.
pub fn require(job: &Job<'_>) -> Result<()> {
    let cluster = &job.spec.cluster;
    if !cluster.is_remote() || root(job.manifest, cluster)?.is_some() {
        return Ok(());
    }
    let cause = match (need(job), far_producer(job)?) {
        (Some(need), _) => need.to_owned(),
        (None, Some(producer)) if !job.is_on_hosts() => format!("it reads the output of {producer}"),
        (None, _) => return Ok(()),
    };
    Err(error!("{cause}, and `{}` keeps no outputs", **cluster).at(&cluster.place).help(help(cluster)))
}

/// The run with its references filled in: by `settings` in `maxtext` tables, which can read a bucket, and else by `paths`.
pub fn with_reads(spec: &RunSpec, paths: &[String], settings: &[String]) -> RunSpec {
    let mut filled = spec.with_values(paths);
    for (call, own) in filled.maxtext_mut().zip(spec.with_values(settings).maxtext()) {
        call.settings.clone_from(&own.settings);
    }
    filled
}

/// Has each `maxtext` table write to a bucket itself, unless it names a folder. Returns whether any does.
pub fn write_directly(spec: &mut RunSpec, bucket: &Location) -> bool {
    let mut is_direct = false;
    for call in spec.maxtext_mut().filter(|call| !call.settings.contains_key(OUTPUT_DIRECTORY)) {
        call.settings.insert(OUTPUT_DIRECTORY.to_owned(), bucket.to_string());
        is_direct = true;
    }
    is_direct
}
