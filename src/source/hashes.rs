//! Hashes of local files, remembered for as long as a file's metadata stays the same.
//!
//! The change time is part of that, so an edit that keeps the size and modification time is still seen.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::base::digest::{Digest, Fields};
use crate::base::error::Result;
use crate::session::Session;
use crate::store::Blob;

/// A file changed this recently could change again within one tick of its file system's clock.
const SETTLE_SECONDS: i64 = 2;

/// Size, inode, and the modification and change times.
type Stamp = (u64, u64, i64, i64, i64, i64);

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.ino(), metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec())
}

/// The content of each of `files`, which are given by their path below `folder`.
pub fn hash_files(session: &Session<'_>, folder: &Path, files: &[(String, Metadata)]) -> Result<Vec<Blob>> {
    let key = Fields::new().set("folder", folder.display()).key("file-hashes/1");
    let known: BTreeMap<String, (Stamp, Digest)> = session.store.record(&key).unwrap_or_default();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().cast_signed());
    let blobs = session.cpu.map(files, |(path, metadata)| {
        if let Some((_, digest)) = known.get(path).filter(|(old, _)| *old == stamp(metadata)) {
            return Ok(Blob { digest: *digest, size: metadata.len() });
        }
        let _permit = session.cpu.acquire()?;
        let (digest, size) = Digest::of_file(&if path.is_empty() { folder.to_owned() } else { folder.join(path) })?;
        Ok(Blob { digest, size })
    })?;
    let settled = files.iter().zip(&blobs).filter(|((_, metadata), _)| metadata.ctime() + SETTLE_SECONDS < now);
    let current: BTreeMap<String, (Stamp, Digest)> =
        settled.map(|((path, metadata), blob)| (path.clone(), (stamp(metadata), blob.digest))).collect();
    if current != known {
        session.store.remember(&key, &current)?;
    }
    Ok(blobs)
}
