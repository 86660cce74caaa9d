//! What the layers of one set of wheels share while they are built: its interpreter, and the processes that compile.
//!
//! Unpacking an interpreter takes as long as compiling jax. So one unpacking serves its layer, the sources of its
//! library, and the program that compiles.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compilers::Compilers;
use super::interpreter::Unpacked;
use super::{Modules, PREFIX, Wheels};
use crate::error::{Context, Result};
use crate::rootfs::{self, Content, Item};
use crate::store::files;
use crate::system::mutex::Lazy;

/// It serves one interpreter. Nothing is unpacked or started until it is needed, and all of it ends with this.
#[derive(Default)]
pub struct Toolchain {
    interpreter: Lazy<Arc<Unpacked>>,
    pub(super) compilers: Compilers,
}

impl Toolchain {
    pub fn interpreter(&self, wheels: &Wheels<'_>) -> Result<Arc<Unpacked>> {
        self.interpreter.get(|| wheels.unpack_interpreter().map(Arc::new))
    }

    /// The program that compiles `modules`.
    pub(super) fn python(&self, wheels: &Wheels<'_>, modules: Modules) -> Result<PathBuf> {
        let prefix = if modules != Modules::All && wheels.has_own_compiler() {
            self.bare_prefix(wheels)?
        } else {
            wheels.host_prefix(&[])?
        };
        Ok(prefix.join("bin/python"))
    }

    /// Enough of the image's interpreter to start, and to import what is built in.
    fn bare_prefix(&self, wheels: &Wheels<'_>) -> Result<PathBuf> {
        let key = wheels.unpacked_fields().key("bare-python/1");
        wheels.session.store.tree(&key, |prefix| {
            let library = format!("lib/python{}", wheels.short_version());
            let folders = ["bin", "lib", &library, &format!("{library}/encodings"), &format!("{library}/lib-dynload")];
            for (path, item) in self.interpreter(wheels)?.items(|_| true) {
                let inner = &path[PREFIX.len()..];
                if folders.contains(&rootfs::split(inner).0) {
                    place(item, &prefix.join(inner))?;
                }
            }
            Ok(())
        })
    }
}

fn place(item: &Item, path: &Path) -> Result<()> {
    match item {
        Item::Symlink(target) => files::symlink(target, path),
        Item::File(attributes, Content::Staged(staged, _)) => {
            files::link(staged, path)?;
            fs::set_permissions(path, Permissions::from_mode(attributes.mode)).on_path("write", path)
        }
        Item::File(attributes, content) => content.copy_to(files::create(path, attributes.mode & 0o100 != 0)?),
        Item::Folder(_) | Item::Whiteout => Ok(()),
    }
}
