//! How an attempt's pods reach its output folder and the folders that it reads. This is a pure function.
//!
//! A `maxtext` table is given a bucket's address. All else gets a real folder: a part of a claim, a bucket through
//! GKE's FUSE driver, or without that driver, a copy that `carry.py` makes.

use serde_json::{Value, json};

use super::jax_cache;
use super::keeping::{self, Keeping};
use super::site::{Claim, Site};
use crate::error;
use crate::error::Result;
use crate::manifest::spec::{Check, Program, RunSpec};
use crate::maxtext::settings::{JAX_CACHE, OUTPUT_DIRECTORY, variable_of};
use crate::names::accelerator::Hardware;
use crate::output::Location;
use crate::remote::google::Endpoint;
use crate::run::backend::programs;
use crate::run::cluster_outputs::{ADDRESS_VARIABLE, needs_output_folder};
use crate::run::container::Container;
use crate::run::job::Job;
use crate::run::reads::Read;
use crate::run::{INPUTS, OUTPUT, cluster_outputs};

/// Stands for what a run that has still to end decides.
pub(super) const UNKNOWN: &str = "known-after-apply";

/// A folder of a pod that no claim is behind.
pub(super) struct Folder {
    pub at: String,
    /// The bucket and the prefix that are mounted there. Without them it goes with the pod.
    pub fuse: Option<(String, String)>,
    pub read_only: bool,
}

pub(super) struct Wiring {
    /// The run, with a value for each reference.
    pub spec: RunSpec,
    pub folders: Vec<Folder>,
    address: Option<String>,
    /// What `carry.py` downloads, and what it uploads.
    carried_reads: Vec<Value>,
    carried_output: Option<Value>,
    /// Whether MaxText writes to the bucket itself.
    is_direct: bool,
    /// Where the first host keeps its steps.
    steps: Option<Location>,
}

/// Hosts that save a checkpoint together wait for each other's files, and would wait for ever.
pub(super) fn require_shared_folder(job: &Job<'_>, site: &Site, root: &Location) -> Result<()> {
    let hosts = job.programs();
    if hosts == 1 {
        return Ok(());
    }
    let texts = cluster_outputs::texts(job.spec);
    let error = match root {
        Location::Storage { claim, .. } if site.claims.iter().any(|own| own.name == *claim && own.is_for_one_node) => {
            error!("its {hosts} hosts share one output folder, and only one node can mount the claim {claim}")
                .help("set the cluster's `outputs` to a storage whose claim is ReadWriteMany, or to a bucket")
        }
        Location::Bucket { .. } if !site.has_fuse && needs_output_folder(job) => {
            // A script may read the variable, and nothing here would show that.
            let has_chosen = texts.iter().any(|text| text.contains(ADDRESS_VARIABLE))
                || (job.spec.allow.contains(&Check::UnmountedPath) && cluster_outputs::need(job).is_none());
            if has_chosen && !cluster_outputs::name_output_folder(&texts) {
                return Ok(());
            }
            error!(
                "its {hosts} hosts would each have their own MXB_OUTPUT_DIR, since the cluster cannot mount a bucket"
            )
            .help(format!(
                "write to ${ADDRESS_VARIABLE}; or enable GKE's Cloud Storage FUSE driver; \
                     or set the cluster's `outputs` to a storage; if it writes nothing there, add `allow = [\"unmounted-path\"]`"
            ))
        }
        _ => return Ok(()),
    };
    Err(error.at(&job.manifest.node(job.id).place))
}

impl Wiring {
    /// Each folder of `reads` is within the pods' reach. The claims that they are on are added to `site`.
    pub(super) fn of(job: &Job<'_>, site: &mut Site, output: Option<&Location>, reads: &[Read]) -> Self {
        let mut this = Self {
            spec: job.spec.clone(),
            folders: Vec::new(),
            address: None,
            carried_reads: Vec::new(),
            carried_output: None,
            is_direct: false,
            steps: output.map(cluster_outputs::steps_beside),
        };
        this.give_reads(job, site, reads);
        this.give_output(job, site, output);
        if let Some(steps @ Location::Storage { .. }) = this.steps.clone() {
            this.mount(site, Some(&steps), keeping::STEPS, false);
        }
        this
    }

    /// Puts a folder at `at`. Returns what `carry.py` needs for it, if it is not mounted.
    fn mount(&mut self, site: &mut Site, location: Option<&Location>, at: &str, read_only: bool) -> Option<Value> {
        let scratch = Folder { at: at.to_owned(), fuse: None, read_only: false };
        match location {
            Some(Location::Storage { claim, path, .. }) => {
                let is_fuse = site.claims.iter().any(|other| other.name == *claim && other.is_fuse);
                site.claims.retain(|other| other.at != at);
                let part = Some(path.clone());
                site.claims.push(Claim { part, read_only, is_fuse, ..Claim::new(claim, at) });
            }
            Some(Location::Bucket { bucket, prefix }) if site.has_fuse => {
                self.folders.push(Folder { fuse: Some((bucket.clone(), prefix.clone())), read_only, ..scratch });
            }
            Some(Location::Bucket { bucket, prefix }) => {
                self.folders.push(scratch);
                return Some(json!({ "bucket": bucket, "prefix": prefix, "at": at }));
            }
            Some(Location::Here(_) | Location::Host { .. }) | None => self.folders.push(scratch),
        }
        None
    }

    fn give_reads(&mut self, job: &Job<'_>, site: &mut Site, reads: &[Read]) {
        let for_folders = cluster_outputs::texts_for_folders(job.spec);
        let mut paths = Vec::new();
        let mut settings = Vec::new();
        for (position, (reference, read)) in job.spec.references.iter().zip(reads).enumerate() {
            let Read::Folder { location, .. } = read else {
                let text = if let Read::Number(number) = read { number.to_string() } else { UNKNOWN.to_owned() };
                paths.push(text.clone());
                settings.push(text);
                continue;
            };
            let at = format!("{INPUTS}/{position}");
            let is_in_bucket = matches!(location, Location::Bucket { .. });
            if !is_in_bucket || for_folders.iter().any(|text| text.contains(&reference.placeholder())) {
                let carried = self.mount(site, Some(location), &at, true);
                self.carried_reads.extend(carried);
            }
            settings.push(if is_in_bucket { location.to_string() } else { at.clone() });
            paths.push(at);
        }
        self.spec = cluster_outputs::with_reads(job.spec, &paths, &settings);
    }

    fn give_output(&mut self, job: &Job<'_>, site: &mut Site, output: Option<&Location>) {
        let Some(location @ Location::Bucket { .. }) = output else {
            self.mount(site, output, OUTPUT, false);
            return;
        };
        self.address = Some(location.to_string());
        self.carried_output = self.mount(site, needs_output_folder(job).then_some(location), OUTPUT, false);
        // A command that looks into a copy of the folder has to find MaxText's files there.
        let is_looked_into = cluster_outputs::name_output_folder(&cluster_outputs::commands(job.spec));
        if (is_looked_into && !site.has_fuse) || job.variable(&variable_of(OUTPUT_DIRECTORY)).is_some() {
            return;
        }
        self.is_direct = cluster_outputs::write_directly(&mut self.spec, location);
    }

    /// Points the `maxtext` tables of the steps at the positions `users` to the project's compilation cache.
    pub(super) fn give_jax_cache(&mut self, job: &Job<'_>, site: &mut Site, output: &Location, users: &[usize]) {
        if users.is_empty() {
            return;
        }
        let cache = cluster_outputs::jax_cache_of(output);
        let mut path = cache.to_string();
        if !matches!(cache, Location::Bucket { .. }) {
            self.mount(site, Some(&cache), jax_cache::MOUNT, false);
            jax_cache::MOUNT.clone_into(&mut path);
        } else if job.hardware() == Hardware::Gpu && job.variable(jax_cache::XLA_CACHES).is_none() {
            self.spec.env.insert(jax_cache::XLA_CACHES.to_owned(), "none".to_owned());
        }
        for position in users {
            if let Program::MaxText(call) = &mut self.spec.steps[*position].program.value {
                call.settings.insert(JAX_CACHE.to_owned(), path.clone());
            }
        }
    }

    /// Adds what the container of a `workload` needs besides its mounts.
    pub(super) fn complete(&self, job: &Job<'_>, workload: &str, container: &mut Container, endpoint: &Endpoint) {
        let is_carried = self.carried_output.is_some() || !self.carried_reads.is_empty();
        if let Some(folder) = &self.steps {
            let needs_python = is_carried || matches!(folder, Location::Storage { .. });
            Keeping { job, workload, folder, needs_python }.wrap(container, endpoint);
        }
        if let Some(address) = &self.address {
            container.variables.entry(ADDRESS_VARIABLE.to_owned()).or_insert_with(|| address.clone());
        }
        if !is_carried {
            return;
        }
        let plan = json!({
            "endpoint": endpoint,
            "output": self.carried_output,
            "downloads-output": !self.is_direct,
            "reads": self.carried_reads,
        });
        let mut first = programs::command(programs::CARRY);
        first.push(plan.to_string());
        container.relay.splice(0..0, first);
    }
}
