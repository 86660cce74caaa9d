//! Output folders: where one is, and what it holds. This module knows no run.

pub mod folder;
pub mod remote;
pub mod unknown;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::unknown::Unknown;
use crate::digest::Digest;
use crate::maxtext::checkpoint;
use crate::source::tree::{Entry, Tree};

/// The part of an output folder that keeps a copy of the run's fixed `outputs`.
pub const FIXED: &str = ".outputs";
/// The file of an output folder in which a run reports its own metrics.
pub const METRICS: &str = "metrics.json";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Location {
    /// On this machine, from the manifest's folder.
    Here(PathBuf),
    /// The prefix has no slash at either end.
    Bucket { bucket: String, prefix: String },
    /// On a volume that only a cluster's pods can reach.
    Storage { cluster: String, claim: String, path: String },
    /// On a cluster's first host. The folder is absolute, or from the home folder.
    Host { cluster: String, folder: String, path: String },
}

impl Location {
    #[must_use]
    pub fn join(&self, inner: &str) -> Self {
        match self {
            Self::Here(folder) => Self::Here(folder.join(inner)),
            Self::Bucket { bucket, prefix } => {
                Self::Bucket { bucket: bucket.clone(), prefix: format!("{prefix}/{inner}") }
            }
            Self::Storage { cluster, claim, path } => {
                Self::Storage { cluster: cluster.clone(), claim: claim.clone(), path: format!("{path}/{inner}") }
            }
            Self::Host { cluster, folder, path } => {
                Self::Host { cluster: cluster.clone(), folder: folder.clone(), path: format!("{path}/{inner}") }
            }
        }
    }

    /// Its path in its bucket or its storage. Absent on this machine.
    pub fn remote_path(&self) -> Option<&str> {
        match self {
            Self::Here(_) => None,
            Self::Bucket { prefix: path, .. } | Self::Storage { path, .. } | Self::Host { path, .. } => Some(path),
        }
    }

    /// Whether `other` is this folder, or is in it. A claim may have the same name on two clusters, and be one volume.
    pub fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Here(own), Self::Here(other)) => other.starts_with(own),
            (Self::Bucket { bucket: own, prefix: outer }, Self::Bucket { bucket: other, prefix: inner })
            | (Self::Storage { claim: own, path: outer, .. }, Self::Storage { claim: other, path: inner, .. })
            | (Self::Host { folder: own, path: outer, .. }, Self::Host { folder: other, path: inner, .. }) => {
                own == other && Path::new(inner).starts_with(outer)
            }
            _ => false,
        }
    }

    pub fn is_here(&self) -> bool {
        matches!(self, Self::Here(_))
    }
}

impl Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Here(folder) => write!(out, "{}", folder.display()),
            Self::Bucket { bucket, prefix } => write!(out, "gs://{bucket}/{prefix}"),
            Self::Storage { claim, path, .. } => write!(out, "{claim}:/{path}"),
            Self::Host { cluster, folder, path } => write!(out, "{cluster}:{folder}/{path}"),
        }
    }
}

/// An attempt's output folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    pub location: Location,
    /// Absent until the attempt has succeeded, and its files have been listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
}

/// What a listing comes to. Each digest is of a [`Tree`], with the checksums that its location offers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub digest: Digest,
    pub files: usize,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// By their paths below [`FIXED`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fixed: BTreeMap<String, Digest>,
    /// Of [`METRICS`], if the folder has that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Digest>,
}

/// The newest whole checkpoint in a folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub path: String,
    pub digest: Digest,
}

impl Content {
    pub fn of<'a>(tree: &Tree, location: &Location, fixed: impl IntoIterator<Item = &'a str>) -> Self {
        let is_in_bucket = matches!(location, Location::Bucket { .. });
        let newest = checkpoint::newest(tree.entries.keys().map(String::as_str), is_in_bucket);
        let kept = |path: &str| (path.to_owned(), below(tree, &format!("{FIXED}/{path}")).digest());
        Self {
            digest: tree.digest(),
            files: tree.entries.len(),
            bytes: tree.entries.values().map(Entry::size).sum(),
            checkpoint: newest.map(|path| Checkpoint { digest: below(tree, &path).digest(), path }),
            fixed: fixed.into_iter().map(kept).collect(),
            metrics: tree.entries.contains_key(METRICS).then(|| below(tree, METRICS).digest()),
        }
    }

    /// Stands for files that were deleted before anyone listed them. No folder has this content.
    pub fn unlisted(bytes: u64) -> Self {
        Self {
            digest: Digest::of("unlisted"),
            files: 1,
            bytes,
            checkpoint: None,
            fixed: BTreeMap::new(),
            metrics: None,
        }
    }
}

/// The part of a tree at or below `path`.
pub fn below(tree: &Tree, path: &str) -> Tree {
    let mut part = Tree::default();
    for (own, entry) in &tree.entries {
        if own == path {
            part.entries.insert(String::new(), entry.clone());
        } else if let Some(inner) = own.strip_prefix(path).and_then(|rest| rest.strip_prefix('/')) {
            part.entries.insert(inner.to_owned(), entry.clone());
        }
    }
    part
}

/// What other runs can take from a run that has succeeded.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Product {
    /// With its content as it is now. Absent if the run's place keeps no output.
    pub output: Option<Output>,
    pub metrics: BTreeMap<String, f64>,
    pub unknown: Unknown,
}

impl Product {
    /// Of all its files.
    pub fn digest(&self) -> Digest {
        match self.output.as_ref().and_then(|output| output.content.as_ref()) {
            Some(content) => content.digest,
            None => Tree::default().digest(),
        }
    }
}
