//! Finds the user's default index. `mxb` has no address of its own: it reads the settings of uv, then of pip,
//! and then the default of the pip that comes with the interpreter.

use std::path::PathBuf;

use configparser::ini::Ini;
use regex::Regex;

use super::{Wheels, conda, uv_settings};
use crate::archive::zip;
use crate::digest::Fields;
use crate::error;
use crate::error::{Context, Result};
use crate::remote::http::Address;
use crate::store::files;
use crate::system::host::Host;
use crate::text;

/// The module in which pip has its default, and the line.
const PIPS_MODULE: &str = "pip/_internal/models/index.py";
const PIPS_DEFAULT: &str = r#"(?m)^PyPI = PackageIndex\(\s*"([^"]+/)""#;

impl Wheels<'_> {
    pub(super) fn find_default_index(&self) -> Result<Address> {
        let host = &self.session.host;
        if let Some((name, value)) = host.variables(&["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"]).next() {
            // uv lets an index be named, as `name=address`.
            let address =
                value.split_once('=').filter(|(label, _)| !label.contains(':')).map_or(value, |(_, address)| address);
            return Address::parse(address)
                .context(|| name)
                .map_err(|error| error.help("give the index's http or https address"));
        }
        let built_in = || {
            let key = Fields::new().key("default-index/2");
            let found = self.session.store.memo(&key, |_| true, || self.read_pips_default());
            found.context(|| "cannot learn the default index").map_err(|error| error.or_help("set UV_DEFAULT_INDEX"))
        };
        match uv_settings::default_index(host, &self.tools.manifest.folder)?.or_else(|| pip_index(host)) {
            Some(configured) => Address::parse(&configured),
            None => Address::parse(&built_in()?),
        }
    }

    /// Every download of a wheel waits for this, so it takes one package of the interpreter, and starts nothing.
    fn read_pips_default(&self) -> Result<String> {
        let mut packages = self.host_interpreter()?;
        packages.retain(|package| package.name == "python");
        conda::fetch(self.session, &packages)?;
        let python = packages.first().ok_or_else(|| error!("the lock has no package of Python"))?;
        let bundled = format!("lib/python{}/ensurepip/_bundled", self.short_version());
        let folder = conda::unpack(self.session, python)?.join(bundled);
        let names = files::children(&folder).on_path("read", &folder)?;
        let pip = names.iter().find(|name| name.starts_with("pip-")).ok_or_else(|| error!("Python has no pip"))?;
        let wheel = zip::Archive::open(&folder.join(pip))?;
        let source = wheel.read(wheel.find(PIPS_MODULE).ok_or_else(|| error!("{pip} has no {PIPS_MODULE}"))?)?;
        let source = String::from_utf8_lossy(&source);
        let found = Regex::new(PIPS_DEFAULT)?.captures(&source).ok_or_else(|| error!("{pip} names none"))?;
        Ok(format!("{}simple", &found[1]))
    }
}

/// pip's `index-url`, from the file that pip would let win.
fn pip_index(host: &Host) -> Option<String> {
    let named = host.variable("PIP_CONFIG_FILE").map(PathBuf::from);
    if named.as_deref() == Some("/dev/null".as_ref()) {
        return None;
    }
    let user = [
        host.config_folder().map(|folder| folder.join("pip/pip.conf")),
        host.home.as_ref().map(|home| home.join(".pip/pip.conf")),
    ];
    let system = [PathBuf::from("/etc/pip.conf")]
        .into_iter()
        .chain(host.system_config_folders().map(|folder| folder.join("pip/pip.conf")));
    let site = host.variable("VIRTUAL_ENV").map(|folder| PathBuf::from(folder).join("pip.conf"));
    named.into_iter().chain(site).chain(user.into_iter().flatten()).chain(system).find_map(|path| {
        let mut ini = Ini::new();
        ini.set_multiline(true);
        ini.set_inline_comment_symbols(Some(&[]));
        ini.read(text::read(&path).ok()?).ok()?;
        let value = ["install", "global"]
            .iter()
            .find_map(|section| ini.get(section, "index-url").or_else(|| ini.get(section, "index_url")))?;
        Some(value.trim().to_owned())
    })
}
