//! The parts of a tar that are not file contents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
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

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub user: u64,
    pub group: u64,
}

impl Attributes {
    fn of_root(mode: u32) -> Self {
        Self { mode, user: 0, group: 0 }
    }
}

/// Folders that a lower layer may hold. One with attributes gets an entry that repeats them. One without gets no
/// entry, since it may be a symlink there, and an entry would replace that.
pub type Folders = BTreeMap<String, Option<Attributes>>;

/// The folders above a path, the outermost first.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..slash])
}

pub struct Headers {
    builder: Builder<Vec<u8>>,
    /// A folder that has its entry needs none from then on.
    folders: Folders,
}

impl Headers {
    pub fn new(folders: Folders) -> Self {
        Self { builder: Builder::new(Vec::new()), folders }
    }

    /// The header of an entry, after those of any folders above it that are new.
    pub fn entry(&mut self, path: &str, kind: &Kind<'_>) -> Result<Vec<u8>> {
        if path.split('/').any(|part| part.starts_with(".wh.")) {
            bail!("`{path}` cannot be in an image, where a name that starts with `.wh.` deletes a file");
        }
        for folder in ancestors(path) {
            if let Some(attributes) = self.folders.get(folder).copied().unwrap_or(Some(Attributes::of_root(0o755))) {
                self.folders.insert(folder.to_owned(), None);
                self.builder.append_data(
                    &mut header(EntryType::Directory, attributes, 0),
                    &path[..=folder.len()],
                    std::io::empty(),
                )?;
            }
        }
        match *kind {
            Kind::File { size, executable } => {
                let attributes = Attributes::of_root(if executable { 0o755 } else { 0o644 });
                self.builder.append_data(&mut header(EntryType::Regular, attributes, size), path, std::io::empty())?;
            }
            Kind::Symlink(target) => {
                self.builder.append_link(
                    &mut header(EntryType::Symlink, Attributes::of_root(0o777), 0),
                    path,
                    target,
                )?;
            }
        }
        Ok(std::mem::take(self.builder.get_mut()))
    }
}

fn header(kind: EntryType, attributes: Attributes, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(attributes.mode);
    header.set_size(size);
    header.set_uid(attributes.user);
    header.set_gid(attributes.group);
    header.set_mtime(FIXED_TIME);
    header
}

/// What follows a file of this size, up to the next header.
pub fn padding(size: u64) -> &'static [u8] {
    &END[..(size.next_multiple_of(BLOCK) - size) as usize]
}
