//! Reading, fetching and deleting output folders, wherever they are.

use std::path::{Path, PathBuf};

use crate::digest::Digest;
use crate::error;
use crate::error::{Context, Result};
use crate::manifest::spec::Cluster;
use crate::manifest::{Kind, NodeId};
use crate::output::remote::{self, Files};
use crate::output::{Location, folder};
use crate::project::Project;
use crate::run::backend::{Connect, Connection};
use crate::run::output_folder::{self, listing_beside};
use crate::run::record::Record;
use crate::source::Tree;
use crate::store::files::{self, FileLock};

/// Those of one run.
#[derive(Clone, Copy)]
pub struct Folders<'a> {
    pub project: &'a Project<'a>,
    pub backends: &'a dyn Connect,
    pub run: &'a NodeId,
}

impl Folders<'_> {
    fn full(&self, folder: &Path) -> PathBuf {
        self.project.manifest.folder.join(folder)
    }

    /// Does `work` with the bucket or the storage that holds a location, and the location's path there.
    fn remotely<T>(&self, location: &Location, work: impl FnOnce(&dyn Files, &str) -> Result<T>) -> Result<T> {
        let manifest = self.project.manifest;
        let (cluster, path) = match location {
            Location::Here(_) => return Err(error!("{location} is not on a cluster")),
            Location::Bucket { bucket, prefix } => return work(&self.project.session.google().bucket(bucket), prefix),
            Location::Storage { cluster, path, .. } | Location::Host { cluster, path, .. } => {
                (Cluster::named(cluster), path)
            }
        };
        // The pod that reaches a storage has the image of a run that has written there: this one, or one that it reads.
        let mut runs = vec![self.run];
        if manifest.contains(self.run) {
            runs.extend(manifest.graph.dependencies(self.run).filter(|id| id.kind == Kind::Run));
        }
        for run in runs {
            let backend = self.backends.connect(self.project, run, &cluster)?.require(&cluster)?;
            if let Some(files) = backend.storage(location)? {
                return work(&*files, path);
            }
        }
        Err(error!("no attempt on record has an image that could reach {location}").help("repeat its run with --rerun"))
    }

    /// Tells other machines of a success and its content: beside its folder, and in its cluster's record.
    pub fn publish(&self, record: &Record) -> Result<()> {
        let Some(output) = record.output.as_ref().filter(|output| !output.location.is_here()) else { return Ok(()) };
        let bytes = serde_json::to_vec(record)?;
        self.remotely(&output.location, |files, path| files.write(&remote::record_beside(path), &bytes))?;
        match self.backends.connect(self.project, self.run, &record.place())? {
            Connection::Ready(backend) => backend.note_output(record),
            Connection::NotCreated | Connection::NotAsked | Connection::Down(_) => Ok(()),
        }
    }

    /// With `digest`, it fails for a folder that holds anything else.
    fn download(&self, location: &Location, digest: Option<&Digest>, to: &Path) -> Result<()> {
        self.remotely(location, |files, path| {
            let listed = files.list(path)?;
            let is_as_expected = match digest {
                Some(digest) => *digest == listed.clone().unwrap_or_default().digest(),
                None => listed.is_some(),
            };
            if !is_as_expected {
                return Err(error!("{location} has changed since it was listed").help("run `mxb apply` again"));
            }
            files.download(self.project.session, path, &listed.unwrap_or_default(), to)
        })
    }

    /// Its files as they are now. Absent if there is no such folder.
    pub fn list(&self, location: &Location) -> Result<Option<Tree>> {
        match location {
            Location::Here(folder) => folder::list(self.project.session, &self.full(folder)),
            Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. } => {
                self.remotely(location, |files, path| files.list(path))
            }
        }
    }

    /// Its files as its run has left them. Absent if nobody has noted that yet.
    pub fn recorded(&self, location: &Location) -> Result<Option<Tree>> {
        match location {
            Location::Here(folder) => Ok(files::read_json(&listing_beside(&self.full(folder)))),
            Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. } => {
                self.remotely(location, remote::noted_listing)
            }
        }
    }

    pub fn record(&self, location: &Location, tree: &Tree) -> Result<()> {
        match location {
            Location::Here(folder) => files::write_json(&listing_beside(&self.full(folder)), tree),
            Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. } => {
                let bytes = serde_json::to_vec(tree)?;
                self.remotely(location, |files, path| files.write(&remote::listing_beside(path), &bytes))
            }
        }
    }

    /// Copies a folder or a file to a path that does not exist.
    pub fn copy(&self, location: &Location, to: &Path) -> Result<()> {
        match location {
            Location::Here(folder) => folder::copy(&self.full(folder), to),
            Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. } => {
                self.download(location, None, to)
            }
        }
    }

    /// Its path on this machine. One that is elsewhere is fetched once for each `digest` of its listing.
    pub fn fetch(&self, location: &Location, digest: &Digest) -> Result<PathBuf> {
        let path = output_folder::local_path(self.project.manifest, location, digest);
        if location.is_here() {
            // An empty folder is easily lost, and nothing is lost with it.
            if !folder::exists(&path) && *digest == Tree::default().digest() {
                files::create_folder(&path)?;
            }
            return Ok(path);
        }
        let _lock = FileLock::acquire(&path.with_added_extension("lock"), || ())?;
        let session = self.project.session;
        let fetched: Option<Tree> = files::read_json(&listing_beside(&path));
        if fetched.is_some() && fetched == folder::list(session, &path)? {
            return Ok(path);
        }
        files::remove(&listing_beside(&path))?;
        files::remove(&path)?;
        self.download(location, Some(digest), &path).context(|| format!("cannot fetch {location}"))?;
        files::write_json(&listing_beside(&path), &folder::list(session, &path)?)?;
        Ok(path)
    }

    /// The bytes of its files. Absent if there is no such folder.
    pub fn size(&self, location: &Location) -> Result<Option<u64>> {
        match location {
            Location::Here(folder) => Ok(folder::exists(&self.full(folder)).then(|| folder::size(&self.full(folder)))),
            Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. } => {
                self.remotely(location, |files, path| files.size(path))
            }
        }
    }

    /// Its recorded listing stays, so that no machine takes the empty folder for all that the run wrote.
    pub fn remove(&self, location: &Location) -> Result<()> {
        match location {
            Location::Here(folder) => files::remove(&self.full(folder)),
            Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. } => {
                self.remotely(location, |files, path| files.remove(path))
            }
        }
    }
}
