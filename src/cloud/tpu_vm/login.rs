//! What lets this user in to the machines: a key of `mxb`'s own, in their metadata or in OS Login.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::Fleet;
use super::compute::metadata_value;
use crate::cloud::part::{Part, Request, Role, UNKNOWN};
use crate::error;
use crate::error::{Context, Result};
use crate::remote::google::Api;
use crate::session::Session;
use crate::store::files::{self, FileLock};
use crate::system::process;
use crate::text;
use crate::text::json::{items, word};

/// Everyone with a key in the metadata is this user, and so sees the same records.
const USER: &str = "mxb";
const KEYS: &str = "ssh-keys";

/// The file of the private key, which is made if there is none.
pub(super) fn key_file(session: &Session<'_>) -> Result<PathBuf> {
    let homeless = || error!("this user has no home folder to hold an SSH key").help("set XDG_CONFIG_HOME");
    let path = session.host.config_folder().ok_or_else(homeless)?.join("mxb/tpu-vm-key");
    files::create_parent(&path)?;
    let _turn = FileLock::acquire(&path.with_extension("lock"), || ())?;
    if !path.exists() {
        let mut command = Command::new("ssh-keygen");
        command.args(["-q", "-t", "ed25519", "-N", "", "-C", "mxb", "-f"]).arg(&path);
        process::succeed(&mut command).map_err(|error| error.or_help("install OpenSSH's client"))?;
    }
    Ok(path)
}

/// `keys` with `line` at its end.
fn with_line(keys: &Value, line: &str) -> String {
    word(keys).lines().chain([line]).collect::<Vec<_>>().join("\n")
}

fn login_part(title: String, is_admitted: bool, request: Request) -> Part {
    let found = is_admitted.then(|| json!({}));
    Part { role: Role::Setting, ..Part::new(title.clone(), title, found, request) }
}

impl Fleet<'_> {
    /// Whoever only renders or deletes needs no key.
    fn public_key(&self) -> Result<String> {
        if self.view.is_offline || self.view.is_outside {
            return Ok(UNKNOWN.to_owned());
        }
        let path = key_file(self.view.project.session)?.with_extension("pub");
        Ok(text::read(&path)?.trim().to_owned())
    }

    fn key_line(&self) -> Result<String> {
        Ok(format!("{USER}:{}", self.public_key()?))
    }

    /// For a new machine. Its own settings count before the project's.
    pub(super) fn login_metadata(&self) -> Result<BTreeMap<&'static str, String>> {
        let mut metadata = BTreeMap::from([
            ("enable-guest-attributes", "TRUE".to_owned()),
            ("enable-oslogin", self.vm.os_login.to_string().to_uppercase()),
        ]);
        if !self.vm.os_login {
            metadata.insert(KEYS, self.key_line()?);
        }
        Ok(metadata)
    }

    /// The address of the caller in OS Login.
    fn account(&self) -> Result<String> {
        let caller = self.view.get(Api::OAuth2, "userinfo").context(|| "cannot tell whose credentials these are")?;
        match caller.as_ref().and_then(|caller| caller["email"].as_str()) {
            Some(address) => Ok(format!("users/{address}")),
            None => Err(error!("the credentials do not say whose they are, which OS Login needs")
                .help("log in with `gcloud auth application-default login`, or remove `os-login`")),
        }
    }

    fn profile(&self) -> Result<Value> {
        let path = format!("{}/loginProfile?projectId={}", self.account()?, self.subject.project);
        Ok(self.view.get(Api::OsLogin, &path)?.unwrap_or_default())
    }

    /// The name to log in with.
    pub(super) fn user(&self) -> Result<String> {
        if !self.vm.os_login {
            return Ok(USER.to_owned());
        }
        let profile = self.profile()?;
        let accounts = items(&profile["posixAccounts"]);
        let account = accounts.iter().find(|account| account["primary"] == true).or(accounts.first());
        let name = account.and_then(|account| account["username"].as_str());
        name.map(str::to_owned).ok_or_else(|| {
            error!("OS Login has no user name for you").help("ask for roles/compute.osLogin in the project")
        })
    }

    /// With keys in the metadata, there is a part only for each machine that lacks this user's.
    pub(super) fn logins(&self) -> Result<Vec<Part>> {
        if self.view.is_offline || self.view.is_outside {
            return Ok(Vec::new());
        }
        if self.vm.os_login {
            return Ok(vec![self.key_in_os_login()?]);
        }
        let line = self.key_line()?;
        let lacks_key = |keys: &Value| word(keys).lines().all(|other| other.trim() != line);
        let title =
            |machine: &Value| format!("your SSH key on {}", word(&machine["name"]).rsplit('/').next().unwrap_or(""));
        let mut parts = Vec::new();
        if self.vm.is_queued {
            for (slice, node) in (0..).zip(self.nodes()?) {
                if node["state"] == "READY" && lacks_key(&node["metadata"][KEYS]) {
                    let mut metadata = node["metadata"].clone();
                    metadata[KEYS] = json!(with_line(&metadata[KEYS], &line));
                    let path = format!("{}?updateMask=metadata", self.node_path(slice));
                    let patch = Request::google(Api::Tpu, Method::PATCH, path, json!({ "metadata": metadata }));
                    parts.push(login_part(title(&node), false, patch));
                }
            }
            return Ok(parts);
        }
        for instance in self.instances()? {
            let keys = metadata_value(&instance, KEYS);
            if instance["status"] == "RUNNING" && lacks_key(keys) {
                let mut entries = items(&instance["metadata"]["items"]).to_vec();
                entries.retain(|entry| entry["key"] != KEYS);
                entries.push(json!({ "key": KEYS, "value": with_line(keys, &line) }));
                let body = json!({ "fingerprint": instance["metadata"]["fingerprint"], "items": entries });
                let path = format!("{}/{}/setMetadata", self.in_zone("instances"), word(&instance["name"]));
                parts.push(login_part(
                    title(&instance),
                    false,
                    Request::google(Api::Compute, Method::POST, path, body),
                ));
            }
        }
        Ok(parts)
    }

    fn key_in_os_login(&self) -> Result<Part> {
        let key = self.public_key()?;
        let profile = self.profile()?;
        let mut known = profile["sshPublicKeys"].as_object().into_iter().flat_map(|keys| keys.values());
        let is_admitted = known.any(|other| word(&other["key"]).trim() == key);
        let path = format!("{}:importSshPublicKey?projectId={}", self.account()?, self.subject.project);
        let import = Request::google(Api::OsLogin, Method::POST, path, json!({ "key": key }));
        Ok(login_part("your SSH key in OS Login".to_owned(), is_admitted, import))
    }
}
