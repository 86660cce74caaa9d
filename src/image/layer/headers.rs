//! The parts of a tar that are not file contents.

use std::collections::HashSet;

use tar::{Builder, EntryType, Header};

use crate::bail;
use crate::base::FIXED_TIME;
use crate::base::error::Result;

const BLOCK: u64 = 512;
pub const END: [u8; 1024] = [0; 1024];

pub enum Kind<'a> {
    File { size: u64, executable: bool },
    Symlink(&'a str),
}

pub struct Headers {
    builder: Builder<Vec<u8>>,
    /// Folders that need no entry.
    folders: HashSet<String>,
}

impl Headers {
    /// No entry is written for the folders of `assumed` or those above them. In the base they may be symlinks, or
    /// have a mode such as `/tmp`'s, and an entry would replace that.
    pub fn new<'a>(assumed: impl IntoIterator<Item = &'a str>) -> Self {
        let with_ancestors =
            |path: &'a str| path.match_indices('/').map(move |(slash, _)| &path[..slash]).chain([path]);
        Self {
            builder: Builder::new(Vec::new()),
            folders: assumed.into_iter().flat_map(with_ancestors).map(str::to_owned).collect(),
        }
    }

    /// The header of an entry, after those of any folders above it that are new.
    pub fn entry(&mut self, path: &str, kind: &Kind<'_>) -> Result<Vec<u8>> {
        if path.split('/').any(|part| part.starts_with(".wh.")) {
            bail!("`{path}` cannot be in an image, where a name that starts with `.wh.` deletes a file");
        }
        for (slash, _) in path.match_indices('/') {
            if !self.folders.contains(&path[..slash]) {
                self.folders.insert(path[..slash].to_owned());
                self.builder.append_data(
                    &mut header(EntryType::Directory, 0o755, 0),
                    &path[..=slash],
                    std::io::empty(),
                )?;
            }
        }
        match *kind {
            Kind::File { size, executable } => {
                self.builder.append_data(
                    &mut header(EntryType::Regular, if executable { 0o755 } else { 0o644 }, size),
                    path,
                    std::io::empty(),
                )?;
            }
            Kind::Symlink(target) => {
                self.builder.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?
            }
        }
        Ok(std::mem::take(self.builder.get_mut()))
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(FIXED_TIME);
    header
}

/// What follows a file of this size, up to the next header.
pub fn padding(size: u64) -> &'static [u8] {
    &END[..(size.next_multiple_of(BLOCK) - size) as usize]
}
