//! An attempt's folders in its cluster's `outputs`: the one that it writes, and those that it reads.

use super::Kubernetes;
use super::storage::Storage;
use super::wiring::UNKNOWN;
use crate::digest::Digest;
use crate::error;
use crate::error::{Context, Result};
use crate::output::remote::served::Served;
use crate::output::remote::{self, Files};
use crate::output::{Location, folder};
use crate::project::Known;
use crate::run::backend::ledger::{Ledger, path_of};
use crate::run::job::Job;
use crate::run::reads::{self, Read};
use crate::run::record::Record;
use crate::run::{cluster_outputs, output_folder};
use crate::source::Tree;
use crate::store::files::FileLock;

/// The reads as the job's pods get them, each with the place that it is moved to if they cannot reach it.
pub(super) fn for_pods(job: &Job<'_>, reads: &[Read]) -> Result<Vec<Read>> {
    let cluster = &job.spec.cluster;
    let mut placed = reads.to_vec();
    for read in &mut placed {
        if let Read::Data { id, digest } = read {
            *read = Read::Folder { location: cluster_outputs::of_data(job, id, digest)?, digest: *digest };
        } else if let Read::Folder { location, digest } = read
            && !cluster_outputs::is_in_reach(location, cluster)
        {
            let Some(root) = cluster_outputs::root(job.manifest, cluster)? else {
                let error = error!("it reads {location}, and `{}` keeps no outputs", **cluster);
                return Err(error.help(cluster_outputs::help(cluster)));
            };
            *location = cluster_outputs::staged(&root, digest);
        }
    }
    Ok(placed)
}

/// The output folder and the reads of a first attempt, with stand-ins for what is not known yet.
pub(super) fn foresee(
    job: &Job<'_>,
    known: &Known<'_>,
    inputs: Option<&Digest>,
) -> Result<(Option<Location>, Vec<Read>)> {
    let root = cluster_outputs::root(job.manifest, &job.spec.cluster)?;
    let mut reads = for_pods(job, &reads::of(job, known)?)?;
    for (reference, read) in job.spec.references.iter().zip(&mut reads) {
        let Read::Awaits(id) = read else { continue };
        let theirs = match job.manifest.run(id) {
            Ok(producer) => cluster_outputs::root(job.manifest, &producer.cluster)?,
            Err(_) => None,
        };
        let in_place = theirs.filter(|theirs| cluster_outputs::is_in_reach(theirs, &job.spec.cluster));
        if let Some(folder) = in_place.map(|theirs| theirs.join(&id.name)).or(root.clone())
            && reference.is_to_files()
        {
            *read = Read::Folder { location: folder.join(UNKNOWN), digest: Digest::of(UNKNOWN) };
        }
    }
    let name = inputs.map_or(UNKNOWN.to_owned(), |inputs| output_folder::name(inputs, 1));
    Ok((root.map(|root| root.join(&job.id.name).join(&name)), reads))
}

impl Kubernetes<'_> {
    /// The bucket or the storage that holds a location. A storage is reached through a pod with `image`.
    pub fn files(&self, location: &Location, image: &str) -> Result<Box<dyn Files + '_>> {
        match location {
            Location::Bucket { bucket, .. } => Ok(Box::new(self.project.session.google().bucket(bucket))),
            Location::Storage { claim, .. } => {
                Ok(Box::new(Served(Storage { cluster: self, claim: claim.clone(), image: image.to_owned() })))
            }
            Location::Here(_) | Location::Host { .. } => Err(error!("{location} is not on a cluster")),
        }
    }

    /// The last success in a storage, if its files are as it has left them. No plan sees that, since it takes a pod.
    pub(super) fn success_in_storage(&self, inputs: &Digest, image: &str) -> Result<Option<Record>> {
        let Some(root @ Location::Storage { .. }) = self.root()? else { return Ok(None) };
        let files = self.files(&root, image)?;
        let Some(record) = self.successes_in(&*files, &root, inputs)?.pop() else { return Ok(None) };
        let Some(output) = &record.output else { return Ok(None) };
        let now = files.list(path_of(&output.location)?)?.unwrap_or_default();
        let is_intact = output.content.as_ref().is_some_and(|content| content.digest == now.digest());
        Ok((is_intact && record.changed_input.is_none()).then_some(record))
    }

    /// An attempt that has failed for what it left may have a listing, which must not pass for that of the next.
    pub(super) fn reopen_folder(&self, location: &Location, image: &str) -> Result<()> {
        self.files(location, image)?.remove(&remote::listing_beside(path_of(location)?))
    }

    /// For a folder that was reserved in vain, because another machine has claimed the attempt.
    pub(super) fn release_folder(&self, location: &Location, image: &str) -> Result<()> {
        self.files(location, image)?.remove(&remote::record_beside(path_of(location)?))
    }

    /// Left to kubelet, the folder would belong to root, and not to the image's user.
    pub(super) fn create_folder(&self, location: &Location, image: &str) -> Result<()> {
        self.files(location, image)?.create_folder(path_of(location)?)
    }

    /// Whether a folder that pods are given holds what its reader's key says.
    fn is_as_keyed(&self, location: &Location, digest: &Digest, image: &str) -> Result<bool> {
        let files = self.files(location, image)?;
        let path = path_of(location)?;
        let now = files.list(path)?.unwrap_or_default();
        if cluster_outputs::is_staged(location) {
            return Ok(remote::noted_listing(&*files, path)? == Some(now));
        }
        Ok(now.digest() == *digest)
    }

    /// For [`Record::keyed_folders`].
    pub(super) fn keyed_folders(&self, job: &Job<'_>, reads: &[Read]) -> Result<Vec<(Location, Digest)>> {
        let mut folders = Vec::new();
        for read in for_pods(job, reads)? {
            if let Read::Folder { location, digest } = read {
                folders.push((location, digest));
            }
        }
        Ok(folders)
    }

    /// The first folder that an attempt has read, and that no longer holds what its key says.
    pub(super) fn changed_read(&self, record: &Record) -> Result<Option<String>> {
        let image = super::workload(record)?.image.as_deref().unwrap_or_default();
        for (location, digest) in &record.keyed_folders {
            if !self.is_as_keyed(location, digest, image)? {
                return Ok(Some(location.to_string()));
            }
        }
        Ok(None)
    }

    /// Uploads each read that is on this machine, unless it is there already, and sees that the others are unchanged.
    pub(super) fn stage_reads(&self, job: &Job<'_>, reads: &[Read], image: &str) -> Result<()> {
        for (read, placed) in reads.iter().zip(for_pods(job, reads)?) {
            let Read::Folder { location, digest } = placed else { continue };
            if let Read::Data { id, .. } = read {
                self.stage_data(job, &self.project.data(id)?, &location, image)?;
            } else if let Read::Folder { location: Location::Here(folder), .. } = read {
                let from = job.manifest.folder.join(folder);
                self.stage(&from, &digest, &location, image).context(|| format!("cannot move {}", folder.display()))?;
            } else if !self.is_as_keyed(&location, &digest, image)? {
                return Err(error!("{location} has changed since this run was planned").help("run the command again"));
            }
        }
        Ok(())
    }

    fn stage(&self, from: &std::path::Path, digest: &Digest, to: &Location, image: &str) -> Result<()> {
        let session = self.project.session;
        // The members of a matrix read the same folder, and one of them moves it.
        let lock = self.project.state_folder()?.join(format!("moving/{}.lock", digest.short()));
        let _lock = FileLock::acquire(&lock, || ())?;
        if self.is_as_keyed(to, digest, image)? {
            return Ok(());
        }
        let require_unchanged = || {
            if folder::list(session, from)?.unwrap_or_default().digest() == *digest {
                return Ok(());
            }
            Err(error!("it has changed since this run was planned").help("run the command again"))
        };
        let files = self.files(to, image)?;
        let path = path_of(to)?;
        require_unchanged()?;
        session.reporter.status("Moving", format!("an input of {} to {to}", self.id));
        if *digest == Tree::default().digest() {
            files.remove(path)?;
            files.create_folder(path)?;
        } else {
            files.upload(session, from, path)?;
        }
        require_unchanged()?;
        let arrived = files.list(path)?.unwrap_or_default();
        files.write(&remote::listing_beside(path), &serde_json::to_vec(&arrived)?)
    }
}
