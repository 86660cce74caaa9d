//! The environment beside the manifest, for editors and notebooks. It needs nothing from the cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::NOTES;
use super::installation::Installation;
use super::pieces::Pieces;
use crate::error;
use crate::error::{Context, Result};
use crate::python::Wheels;
use crate::shell::quote;
use crate::store::files::{self, FileLock};

const ACTIVATE: &str = r#"if [ "$(command -v deactivate)" = deactivate ]; then deactivate; fi
deactivate() {
  PATH=$_MXB_OLD_PATH
  unset _MXB_OLD_PATH VIRTUAL_ENV
  unset -f deactivate
  hash -r
}
_MXB_OLD_PATH=$PATH
export VIRTUAL_ENV=PREFIX
export PATH="$VIRTUAL_ENV/bin:$PATH"
hash -r
"#;

impl Wheels<'_> {
    /// Makes `prefix` this set's environment, and returns whether that changed it.
    /// `editable` gives the folder of each editable source, and may keep copies in the folder that it is given.
    pub fn sync(&self, prefix: &Path, editable: impl FnOnce(&Path) -> Result<Vec<PathBuf>>) -> Result<bool> {
        self.require_runnable()?;
        let is_vacant = files::children(prefix).on_path("read", prefix)?.is_empty();
        if prefix.is_symlink() || !(is_vacant || prefix.join(NOTES).is_dir()) {
            let error = error!("{} was not made by mxb, and would lose its files", prefix.display());
            return Err(error.help("move or delete it, and run `mxb sync` again"));
        }
        let installation = Installation { prefix: prefix.to_owned(), bytecode: None };
        let waiting = || self.session.reporter.status("Waiting", "for another `mxb sync`");
        let _lock = FileLock::acquire(&installation.notes("lock"), waiting)?;
        let settings = format!(
            "home = {}\ninclude-system-site-packages = false\nversion = {}\n",
            prefix.join("bin").display(),
            self.locked.python
        );
        let own = BTreeMap::from([
            (".gitignore".to_owned(), "*\n".to_owned()),
            ("pyvenv.cfg".to_owned(), settings),
            ("bin/activate".to_owned(), ACTIVATE.replace("PREFIX", &quote(&prefix.to_string_lossy()))),
        ]);
        let editable = editable(&installation.notes("sources"))?;
        let scratch = installation.notes("scratch");
        installation.update(&Pieces::new(*self, prefix, &scratch, &editable, own), None)
    }
}
