//! What an image's file system holds, found by reading its layers in order.

use std::collections::{BTreeMap, VecDeque};
use std::io::BufReader;

use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::layer::{Attributes, Folders, ancestors};
use crate::base::digest::Fields;
use crate::base::error::{Context, Result};
use crate::base::{compression, process, text};
use crate::session::Session;
use crate::store::Blob;

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
/// The kernel's limit.
const MOST_SYMLINKS: usize = 40;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Node {
    Folder(Attributes),
    Symlink(String),
    File,
}

/// By path, without the first slash.
#[derive(Debug, Clone, Default)]
pub struct RootFs {
    pub nodes: BTreeMap<String, Node>,
}

impl RootFs {
    /// Every layer must be in the cache, or have been listed before.
    pub fn read(session: &Session<'_>, layers: &[Blob]) -> Result<Self> {
        let mut this = Self::default();
        for listing in session
            .cpu
            .map(layers, |layer| list(session, layer).context(|| format!("cannot read the layer {}", layer.digest)))?
        {
            this.apply(listing);
        }
        Ok(this)
    }

    fn apply(&mut self, listing: Vec<(String, Node)>) {
        // A whiteout hides only what lies in lower layers.
        let (whiteouts, entries): (Vec<_>, Vec<_>) =
            listing.into_iter().partition(|(path, _)| split(path).1.starts_with(WHITEOUT));
        for (path, _) in whiteouts {
            match split(&path) {
                (folder, OPAQUE) => self.remove_below(folder),
                (folder, name) => {
                    let hidden = join(folder, &name[WHITEOUT.len()..]);
                    self.remove_below(&hidden);
                    self.nodes.remove(&hidden);
                }
            }
        }
        for (path, node) in entries {
            if !matches!(node, Node::Folder(_)) && matches!(self.nodes.get(&path), Some(Node::Folder(_))) {
                self.remove_below(&path);
            }
            self.nodes.insert(path, node);
        }
    }

    fn remove_below(&mut self, folder: &str) {
        let below: Vec<String> = self.below(folder).map(|(path, _)| path.clone()).collect();
        below.iter().for_each(|path| _ = self.nodes.remove(path));
    }

    /// Everything inside a folder, at any depth.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&String, &Node)> + use<'_> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.nodes.range(prefix.clone()..).take_while(move |(path, _)| path.starts_with(&prefix))
    }

    /// The folders above `paths` that are here, with their attributes.
    pub fn folders_above<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Folders {
        let known = |folder: &str| match self.nodes.get(folder)? {
            Node::Folder(attributes) => Some((folder.to_owned(), Some(*attributes))),
            _ => None,
        };
        paths.into_iter().flat_map(|path| ancestors(path)).filter_map(known).collect()
    }

    /// Where a path leads once every symlink on it is followed.
    pub fn resolve(&self, path: &str) -> String {
        let (mut pending, mut done, mut followed) = (path.split('/').collect::<VecDeque<_>>(), Vec::new(), 0);
        while let Some(part) = pending.pop_front() {
            match part {
                "" | "." => {}
                ".." => _ = done.pop(),
                _ => {
                    done.push(part);
                    if let Some(Node::Symlink(target)) =
                        self.nodes.get(&done.join("/")).filter(|_| followed < MOST_SYMLINKS)
                    {
                        followed += 1;
                        done.truncate(if target.starts_with('/') { 0 } else { done.len() - 1 });
                        target.rsplit('/').for_each(|part| pending.push_front(part));
                    }
                }
            }
        }
        done.join("/")
    }

    /// Where a new entry at `path` really goes. Its last part is not followed, since the entry replaces it.
    pub fn place(&self, path: &str) -> String {
        let (folder, name) = split(path);
        join(&self.resolve(folder), name)
    }
}

pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(folder: &str, rest: &str) -> String {
    format!("{folder}/{rest}").trim_matches('/').to_owned()
}

fn list(session: &Session<'_>, layer: &Blob) -> Result<Vec<(String, Node)>> {
    let store = &session.store;
    store.memo(
        &Fields::new().set("layer", layer.digest).key("layer-listing/1"),
        |_| true,
        || {
            let _permit = session.cpu.acquire()?;
            let mut listing = Vec::new();
            for entry in
                tar::Archive::new(compression::decoder(BufReader::new(store.open(&layer.digest)?))?).entries()?
            {
                process::check_interrupt()?;
                let entry = entry?;
                let Ok(path) =
                    text::archive_path(String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches('/').as_bytes())
                else {
                    continue;
                };
                let header = entry.header();
                let node = match header.entry_type() {
                    _ if path.is_empty() => continue,
                    EntryType::Directory => Node::Folder(Attributes {
                        mode: header.mode()? & 0o7777,
                        user: header.uid().unwrap_or(0),
                        group: header.gid().unwrap_or(0),
                    }),
                    EntryType::Symlink => Node::Symlink(
                        String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned(),
                    ),
                    _ => Node::File,
                };
                listing.push((path, node));
            }
            Ok(listing)
        },
    )
}
