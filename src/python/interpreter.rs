//! The interpreter's files as an image has them. None gets its own name on this machine, whose disk may ignore case.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use rattler::install::link::copy_and_replace_placeholders;
use rattler_conda_types::Subdir;
use rattler_conda_types::package::{PackageFile, PathsEntry, PathsJson};
use rattler_package_streaming::read::stream_tar_bz2;
use rattler_package_streaming::seek::{stream_conda_content, stream_conda_info};
use tempfile::TempDir;

use super::conda::{self, System};
use super::{PREFIX, Wheels, debug_info};
use crate::digest::Fields;
use crate::error;
use crate::error::{Context, Result};
use crate::lockfile::CondaPackage;
use crate::rootfs::{Attributes, Content, Item};
use crate::text;

/// A larger file waits on the disk.
const MOST_IN_MEMORY: usize = 16 << 10;

/// The files that a package installs, by their path in the prefix.
type Listed = BTreeMap<String, PathsEntry>;

fn path_of(entry: &tar::Entry<'_, impl Read>) -> Result<String> {
    text::archive_path(&entry.path_bytes())
}

fn read_list(mut archive: tar::Archive<impl Read>) -> Result<Listed> {
    for entry in archive.entries()? {
        let entry = entry?;
        if Path::new(&path_of(&entry)?) == PathsJson::package_path() {
            let by_path = |listed: PathsEntry| (listed.relative_path.to_string_lossy().into_owned(), listed);
            return Ok(PathsJson::from_reader(entry)?.paths.into_iter().map(by_path).collect());
        }
    }
    Err(error!("it has no list of its files"))
}

struct Unpacking<'a> {
    /// Its large files are `<stem>.<number>`.
    stem: &'a Path,
    subdir: Subdir,
    is_stripped: bool,
    items: BTreeMap<String, Item>,
}

impl Unpacking<'_> {
    fn add_all(&mut self, mut archive: tar::Archive<impl Read>, listed: &Listed) -> Result<()> {
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = path_of(&entry)?;
            // The bytecode that conda ships is checked against file times, which an image does not keep.
            let Some(listed) = listed.get(&path).filter(|_| !path.split('/').any(|name| name == "__pycache__")) else {
                continue;
            };
            let target = entry.link_name_bytes().map(|name| String::from_utf8_lossy(&name).into_owned());
            let item = match (entry.header().entry_type(), target) {
                (tar::EntryType::Directory, _) => continue,
                (tar::EntryType::Symlink, Some(target)) => Item::Symlink(target),
                (tar::EntryType::Link, Some(target)) => {
                    self.items.get(&target).cloned().ok_or_else(|| error!("{path} is a link to nothing"))?
                }
                _ => Item::File(
                    Attributes::of_file(entry.header().mode()? & 0o100 != 0),
                    self.content(&mut entry, listed)?,
                ),
            };
            self.items.insert(path, item);
        }
        Ok(())
    }

    fn content(&self, entry: &mut tar::Entry<'_, impl Read>, listed: &PathsEntry) -> Result<Content> {
        let mut bytes = Vec::with_capacity(usize::try_from(entry.size())?);
        entry.read_to_end(&mut bytes)?;
        if self.is_stripped {
            debug_info::strip(&mut bytes);
        }
        // A file that names the folder it was built in gets the image's in its place.
        if let Some(mark) = &listed.prefix_placeholder {
            let built = std::mem::take(&mut bytes);
            copy_and_replace_placeholders(&built, &mut bytes, &mark.placeholder, PREFIX, &self.subdir, mark.file_mode)?;
        }
        if bytes.len() <= MOST_IN_MEMORY {
            bytes.shrink_to_fit();
            return Ok(Content::Bytes(bytes));
        }
        let path = self.stem.with_added_extension(self.items.len().to_string());
        std::fs::write(&path, &bytes).on_path("write", &path)?;
        Ok(Content::Staged(path, bytes.len() as u64))
    }
}

/// The files of an interpreter's packages.
pub struct Unpacked {
    /// Each package's name, and its files by their path in the image.
    packages: Vec<(String, BTreeMap<String, Item>)>,
    /// Holds the large files.
    _scratch: TempDir,
}

impl Unpacked {
    /// The files of the packages whose names are `wanted`. Of two packages with one path, the first has it.
    pub fn items(&self, wanted: fn(&str) -> bool) -> BTreeMap<&String, &Item> {
        let mut items = BTreeMap::new();
        for (_, files) in self.packages.iter().filter(|(name, _)| wanted(name)) {
            for (path, item) in files {
                items.entry(path).or_insert(item);
            }
        }
        items
    }
}

impl Wheels<'_> {
    /// All that the unpacked interpreter depends on.
    pub fn unpacked_fields(&self) -> Fields {
        let mut fields = Fields::new();
        fields.set("packages", self.interpreter_digest()).set_some("debug-info", self.is_stripped().then_some(false));
        fields
    }

    pub(super) fn unpack_interpreter(&self) -> Result<Unpacked> {
        conda::fetch(self.session, &self.locked.interpreter)?;
        let scratch = self.session.store.scratch()?;
        let unpack = |package: &CondaPackage| {
            let stem = scratch.path().join(package.hash.hex());
            let items = self.unpack(package, &stem).context(|| format!("cannot unpack {}", package.file))?;
            let in_image = items.into_iter().map(|(path, item)| (format!("{}/{path}", &PREFIX[1..]), item));
            Ok((package.name.clone(), in_image.collect()))
        };
        let packages = self.session.cpu.map(&self.locked.interpreter, unpack)?;
        Ok(Unpacked { packages, _scratch: scratch })
    }

    fn unpack(&self, package: &CondaPackage, stem: &Path) -> Result<BTreeMap<String, Item>> {
        let _permit = self.session.cpu.acquire()?;
        let path = self.session.store.checked_path(&package.hash)?;
        let open = || File::open(&path).map(BufReader::new).on_path("read", &path);
        let subdir = System::of(self.locked.platform, 0).subdir;
        let mut unpacking = Unpacking { stem, subdir, is_stripped: self.is_stripped(), items: BTreeMap::new() };
        if package.file.ends_with(".conda") {
            unpacking.add_all(stream_conda_content(open()?)?, &read_list(stream_conda_info(open()?)?)?)?;
        } else {
            unpacking.add_all(stream_tar_bz2(open()?), &read_list(stream_tar_bz2(open()?))?)?;
        }
        Ok(unpacking.items)
    }
}
