//! Sources: a folder, a git commit or a downloaded archive, each reduced to a [`Tree`] of files.

pub mod archive;
pub mod hashes;
mod ignore;
mod scan;
pub mod tree;

use std::path::PathBuf;

use jiff::Timestamp;

use crate::base::digest::{Digest, Fields};
use crate::base::error::{Context, Error, Result};
use crate::base::report::Progress;
use crate::base::secret::public_address;
use crate::base::text;
use crate::error;
use crate::lockfile::{Lock, LockedSource};
use crate::manifest::spec::{Origin, SourceSpec};
use crate::manifest::{Manifest, NodeId};
use crate::remote::download::Expected;
use crate::remote::http::Address;
use crate::session::Session;
use crate::store::{Blob, files};
pub use scan::{Listing, leaves};
pub use tree::Tree;

/// What a source's section of the lock answers to. A local path has no section.
pub fn fingerprint(spec: &SourceSpec) -> Option<Digest> {
    let mut fields = Fields::new();
    match &*spec.origin {
        Origin::Path(_) => return None,
        Origin::Git { written, rev, .. } => fields.set("git", public_address(written)).set_some("rev", rev.as_ref()),
        // With a hash, the address is only one of the places where the file can be found.
        Origin::Url { sha256: Some(hash), .. } => fields.set("sha256", hash),
        Origin::Url { url, .. } => {
            fields.set("url", public_address(url.as_str())).set_some("query", url.query().map(Digest::of))
        }
    };
    Some(fields.key("source-lock/1"))
}

pub fn resolve(
    session: &Session<'_>,
    spec: &SourceSpec,
    fingerprint: Digest,
    as_of: Option<Timestamp>,
) -> Result<LockedSource> {
    let mut locked = LockedSource { fingerprint, rev: None, commit: None, hash: None, size: None };
    match &*spec.origin {
        Origin::Path(_) => {}
        Origin::Git { url, rev, .. } => {
            (locked.rev, locked.commit) = (rev.clone(), Some(session.git(url).resolve(rev.as_deref(), as_of)?));
        }
        Origin::Url { url, sha256, .. } => {
            let address = Address::new(url.clone());
            let progress = session.reporter.progress("Downloading", &address, None);
            let blob = session.download(&address, Expected { digest: *sha256, size: None }, &progress)?;
            (locked.hash, locked.size) = (Some(blob.digest), Some(blob.size));
        }
    }
    Ok(locked)
}

/// One source node, with its section of the lock.
pub struct Source<'a> {
    session: &'a Session<'a>,
    manifest: &'a Manifest,
    id: &'a NodeId,
    pub spec: &'a SourceSpec,
    locked: Option<&'a LockedSource>,
}

impl<'a> Source<'a> {
    pub fn new(session: &'a Session<'a>, manifest: &'a Manifest, lock: &'a Lock, id: &'a NodeId) -> Result<Self> {
        Ok(Self { session, manifest, id, spec: manifest.source(id)?, locked: lock.source.get(&id.name) })
    }

    pub fn is_local(&self) -> bool {
        matches!(*self.spec.origin, Origin::Path(_))
    }

    /// What names a remote source's content, before anything is left out.
    pub fn origin_fields(&self) -> Fields {
        let mut fields = Fields::new();
        fields.set_some("commit", self.locked.and_then(|locked| locked.commit.as_ref()));
        if let (Origin::Url { url, unpack, .. }, Some(hash)) =
            (&*self.spec.origin, self.locked.and_then(|locked| locked.hash))
        {
            fields.set_content("file", archive::file_name(url), hash).set("unpack", unpack);
        }
        fields
    }

    /// All that decides a remote source's tree.
    pub fn fields(&self) -> Fields {
        let mut fields = self.origin_fields();
        fields
            .set_list("exclude", self.spec.exclude.iter().map(|pattern| &pattern.value))
            .set("dockerignore", self.spec.dockerignore);
        fields
    }

    fn folder_key(&self) -> Digest {
        self.origin_fields().key("source-folder/1")
    }

    pub fn is_fetched(&self) -> bool {
        self.is_local() || self.session.store.has_tree(&self.folder_key())
    }

    fn unlocked(&self) -> Error {
        error!("the lock's section for `{}` is incomplete", self.id)
            .help(format!("run `mxb lock --upgrade {}`", self.id))
    }

    /// Stores the file of a source that is an address.
    pub fn download(&self) -> Result<Blob> {
        match (&*self.spec.origin, self.locked.and_then(LockedSource::blob)) {
            (_, Some(blob)) if self.session.store.has(&blob) => Ok(blob),
            (Origin::Url { url, .. }, Some(blob)) => {
                self.session.download(&Address::new(url.clone()), blob.into(), &Progress::hidden())
            }
            _ => Err(self.unlocked()),
        }
    }

    /// The source's folder, or its one file, fetched if need be.
    pub fn root(&self) -> Result<PathBuf> {
        let Self { session, id, .. } = self;

        let fill = |folder: &std::path::Path| {
            let _progress = session.reporter.progress("Fetching", id, None);
            let root = folder.join("root");
            match &*self.spec.origin {
                Origin::Path(_) => Ok(()),
                Origin::Git { url, .. } => {
                    let commit =
                        self.locked.and_then(|locked| locked.commit.as_ref()).ok_or_else(|| self.unlocked())?;
                    files::create_folder(&root)?;
                    let submodules = session.git(url).export(commit, &root)?;
                    if !submodules.is_empty() {
                        let submodules = text::list(&submodules, 5);
                        session.reporter.warn(format!(
                            "{id} leaves out its submodules ({submodules}); declare each that you need as a source"
                        ));
                    }
                    Ok(())
                }
                Origin::Url { url, unpack, .. } => {
                    let blob = self.download()?;
                    let (file, name) = (session.store.checked_path(&blob.digest)?, archive::file_name(url));
                    match *unpack && archive::unpack(&file, &root).context(|| format!("cannot unpack {name}"))? {
                        true => Ok(()),
                        false if *unpack && archive::is_archive_name(&name) => {
                            let help = format!(
                                "the server may have sent a sign-in page; once it sends the file, run `mxb lock --upgrade {id}`"
                            );
                            Err(error!("{name} is not a tar or zip archive").help(help))
                        }
                        false => files::link(&file, &folder.join(name)),
                    }
                }
            }
        };
        let located = match &*self.spec.origin {
            Origin::Path(path) => path
                .metadata()
                .on_path("read", path)
                .map(|_| path.clone())
                .map_err(|error| error.help("a path is relative to the file that names it")),
            _ => session.store.tree(&self.folder_key(), fill).and_then(|folder| {
                let only = std::fs::read_dir(&folder).on_path("read", &folder)?.next();
                Ok(only.ok_or_else(|| error!("{} is empty", folder.display()).help("delete it"))??.path())
            }),
        };
        located.map_err(|error| error.at(&self.spec.origin.place))
    }

    /// Lists and hashes the files that are not left out.
    pub fn scan(&self) -> Result<Tree> {
        self.hash(self.list()?)
    }

    pub fn hash(&self, listing: Listing) -> Result<Tree> {
        listing.hash(self.session).map_err(|error| error.at(&self.spec.origin.place))
    }

    pub fn list(&self) -> Result<Listing> {
        // The project's own files would make every comment and every run change the source.
        let own: Vec<PathBuf> = self.manifest.own_files().cloned().chain(self.session.host.cache_folder()).collect();
        Listing::of(self.session, &self.root()?, self.spec, &own).map_err(|error| error.at(&self.spec.origin.place))
    }
}
