//! Which folder an attempt writes to. A key has one, until it is done anew or starts afresh after a failure.

use std::path::{Path, PathBuf};

use super::history::History;
use super::record::Record;
use crate::digest::Digest;
use crate::error::{Context, Result};
use crate::manifest::{Manifest, NodeId};
use crate::output::{Location, Output};
use crate::store::files;

/// In an attempt's folder. It is a symlink, but in format 1 the output folder itself.
const LINK: &str = "output";

/// The folder on this machine that has a folder for each run, with its output folders.
pub fn root(manifest: &Manifest) -> PathBuf {
    manifest.state_folder().join("outputs")
}

/// The name of a key's output folder. `number` counts its folders from 1.
pub fn name(inputs: &Digest, number: u32) -> String {
    if number == 1 { inputs.short() } else { format!("{}-{number}", inputs.short()) }
}

/// Beside an output folder is its listing, as it was when its run ended.
pub fn listing_beside(folder: &Path) -> PathBuf {
    folder.with_added_extension("json")
}

pub fn here(manifest: &Manifest, folder: &Path) -> Location {
    Location::Here(folder.strip_prefix(&manifest.folder).unwrap_or(folder).to_owned())
}

/// The output folder of an attempt. Absent if its cluster has kept none.
pub fn of(manifest: &Manifest, id: &NodeId, record: &Record) -> Option<Location> {
    match &record.output {
        Some(output) => Some(output.location.clone()),
        None if record.place().is_remote() => None,
        None => Some(here(manifest, &History::of(manifest, id).folder(record.attempt).join(LINK))),
    }
}

/// Gives an attempt on this machine its folder: the one that it `continues` in, or else an empty one.
pub fn open(manifest: &Manifest, id: &NodeId, record: &mut Record, continues: Option<&Location>) -> Result<PathBuf> {
    let history = History::of(manifest, id);
    let folder = match continues {
        Some(Location::Here(folder)) => manifest.folder.join(folder),
        _ => unused(manifest, id, &history, &record.inputs)?,
    };
    files::create_folder(&folder)?;
    // An attempt whose record has been deleted may have left one.
    files::remove(&listing_beside(&folder))?;
    let inner = folder.strip_prefix(manifest.state_folder()).on_path("use", &folder)?;
    files::symlink(&format!("../../../{}", inner.display()), &history.folder(record.attempt).join(LINK))?;
    record.output = Some(Output { location: here(manifest, &folder), content: None });
    Ok(folder)
}

/// A folder that has been deleted keeps its name, so that no earlier record comes to stand for other files.
fn unused(manifest: &Manifest, id: &NodeId, history: &History, inputs: &Digest) -> Result<PathBuf> {
    let mut taken = Vec::new();
    // A damaged record names no folder.
    for record in history.records().flatten() {
        taken.extend(record.output.map(|output| output.location));
    }
    let mut number = 1;
    loop {
        let folder = root(manifest).join(&id.name).join(name(inputs, number));
        let is_empty = files::children(&folder).on_path("read", &folder)?.is_empty();
        if is_empty && !taken.contains(&here(manifest, &folder)) {
            return Ok(folder);
        }
        number += 1;
    }
}

/// The folder that holds copies of outputs from clusters.
pub fn fetched_root(manifest: &Manifest) -> PathBuf {
    manifest.state_folder().join("fetched")
}

/// Where the files of a location are on this machine, once they have been fetched. `digest` is of its listing.
pub fn local_path(manifest: &Manifest, location: &Location, digest: &Digest) -> PathBuf {
    match location {
        Location::Here(folder) => manifest.folder.join(folder),
        Location::Bucket { .. } | Location::Storage { .. } | Location::Host { .. } => {
            fetched_root(manifest).join(digest.short())
        }
    }
}
