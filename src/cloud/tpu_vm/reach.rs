//! How ssh reaches each host. Its key comes from Google's API, so the first connection is verified too.

use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::{Value, json};

use super::{Fleet, login};
use crate::cloud::part::Owner;
use crate::cloud::view::View;
use crate::digest::Digest;
use crate::error;
use crate::error::{Class, Context, Error, Result};
use crate::manifest::NodeId;
use crate::project::Project;
use crate::remote::google::Api;
use crate::remote::ssh::Destination;
use crate::shell;
use crate::store::files;
use crate::text::json::{items, word};

pub enum Reach {
    /// One slice after another, up to the first host that is not running.
    Ready(Vec<Destination>),
    /// The first host is not running.
    Absent,
    /// They do not let this user in.
    Closed(Error),
}

/// One machine, as its API lists it.
pub(super) struct Host {
    name: String,
    /// No other machine has had it, so neither has another key.
    identity: String,
    pub is_running: bool,
    external_address: Option<String>,
    origin: Origin,
}

enum Origin {
    Instance,
    Node { slice: u32, worker: usize },
}

/// ssh gives `%` a meaning in paths and commands.
fn escape(text: &str) -> String {
    text.replace('%', "%%")
}

fn path_option(name: &str, path: &Path) -> String {
    format!("{name}=\"{}\"", escape(&path.display().to_string()))
}

impl Fleet<'_> {
    /// In the order of their slices, up to the first slice that lacks one.
    pub(super) fn hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = Vec::new();
        for slice in 0..self.slices {
            let own = self.hosts_of(slice)?;
            let is_whole = own.len() >= self.accelerator.hosts as usize;
            hosts.extend(own);
            if !is_whole {
                break;
            }
        }
        Ok(hosts)
    }

    pub(super) fn hosts_of(&self, slice: u32) -> Result<Vec<Host>> {
        let mut hosts = Vec::new();
        if self.vm.is_queued {
            let node = self.view.get(Api::Tpu, &self.node_path(slice))?.unwrap_or_default();
            for (worker, endpoint) in items(&node["networkEndpoints"]).iter().enumerate() {
                hosts.push(Host {
                    name: format!("{}-w-{worker}", self.slice_name(slice)),
                    identity: format!("{} {} {worker}", node["id"], node["createTime"]),
                    is_running: node["state"] == "READY",
                    external_address: endpoint["accessConfig"]["externalIp"].as_str().map(str::to_owned),
                    origin: Origin::Node { slice, worker },
                });
            }
            return Ok(hosts);
        }
        for instance in self.members(slice)? {
            let access = &instance["networkInterfaces"][0]["accessConfigs"][0];
            hosts.push(Host {
                name: word(&instance["name"]).to_owned(),
                identity: format!("{} {}", instance["id"], instance["creationTimestamp"]),
                is_running: instance["status"] == "RUNNING",
                external_address: access["natIP"].as_str().map(str::to_owned),
                origin: Origin::Instance,
            });
        }
        Ok(hosts)
    }

    /// What a host has told Google of itself as it started.
    fn guest_attributes(&self, host: &Host) -> Result<Vec<Value>> {
        let attributes = match host.origin {
            Origin::Instance => {
                let path =
                    format!("{}/{}/getGuestAttributes?queryPath=hostkeys/", self.in_zone("instances"), host.name);
                self.view.get(Api::Compute, &path)?.unwrap_or_default()
            }
            Origin::Node { slice, worker } => {
                let path = format!("{}:getGuestAttributes", self.node_path(slice));
                let google = self.view.project.session.google();
                let read = || google.read(Api::Tpu, &Method::POST, &path, Some(&json!({})));
                self.view.once(path.clone(), read)?.unwrap_or_default()["guestAttributes"][worker].clone()
            }
        };
        Ok(items(&attributes["queryValue"]["items"]).to_vec())
    }

    /// A file that has the host's keys under `alias`.
    fn known_hosts(&self, host: &Host, alias: &str) -> Result<PathBuf> {
        let path = self.view.project.state_folder()?.join("host-keys").join(alias);
        let mut lines = String::new();
        for entry in self.guest_attributes(host)?.iter().filter(|entry| entry["namespace"] == "hostkeys") {
            let key = word(&entry["value"]).split_whitespace().next().unwrap_or_default();
            lines += &format!("{alias} {} {key}\n", word(&entry["key"]).trim());
        }
        if lines.is_empty() {
            let error = error!("{} has not published its host key yet", host.name).class(Class::Outage);
            return Err(error.help("it does so as it starts, unless compute.disableGuestAttributesAccess forbids that"));
        }
        files::write(&path, lines.as_bytes())?;
        Ok(path)
    }

    /// The command that carries ssh's connection through IAP.
    fn tunnel(&self, host: &Host) -> Result<String> {
        let mut instance = host.name.clone();
        if matches!(host.origin, Origin::Node { .. }) {
            let attributes = self.guest_attributes(host)?;
            let name = attributes.iter().find(|entry| entry["key"] == "hostname");
            let unknown = || error!("{} has not published its name yet", host.name).class(Class::Outage);
            word(&name.ok_or_else(unknown)?["value"]).clone_into(&mut instance);
        }
        let program = self.view.project.session.host.executable.canonicalize().context(|| "cannot find mxb itself")?;
        let program = program.display().to_string();
        let words = [&program, "iap-tunnel", self.subject.project, &self.vm.zone, &instance];
        Ok(escape(&words.map(shell::quote).join(" ")))
    }

    fn destination(&self, host: &Host, user: &str, key: &Path) -> Result<Destination> {
        let alias = format!("{}-{}", host.name, Digest::of(&host.identity).short());
        let mut options = vec![
            format!("User={user}"),
            path_option("IdentityFile", key),
            "IdentitiesOnly=yes".to_owned(),
            format!("HostKeyAlias={alias}"),
            path_option("UserKnownHostsFile", &self.known_hosts(host, &alias)?),
            "CheckHostIP=no".to_owned(),
            "UpdateHostKeys=no".to_owned(),
            // An address passes from one machine to the next.
            "ControlPath=none".to_owned(),
        ];
        if host.external_address.is_none() {
            options.push(format!("ProxyCommand={}", self.tunnel(host)?));
        }
        let mut arguments: Vec<String> = options.into_iter().flat_map(|option| ["-o".to_owned(), option]).collect();
        arguments.extend(["--".to_owned(), host.external_address.clone().unwrap_or(alias)]);
        Ok(Destination { name: host.name.clone(), arguments, is_managed: true })
    }
}

pub fn reach(project: &Project<'_>, id: &NodeId) -> Result<Reach> {
    let view = View::new(project);
    let fleet = Fleet::of(&view, id)?;
    let hosts: Vec<Host> = fleet.hosts()?.into_iter().take_while(|host| host.is_running).collect();
    if hosts.is_empty() || fleet.slice_parts()?.iter().any(|slice| slice.owner == Owner::Theirs) {
        return Ok(Reach::Absent);
    }
    if fleet.logins()?.iter().any(|login| login.found.is_none()) {
        let error = error!("{id} does not have this machine's SSH key yet");
        return Ok(Reach::Closed(error.help(format!("`mxb apply {id}` gives it that"))));
    }
    let user = fleet.user()?;
    let key = login::key_file(project.session)?;
    project.session.http.pool.map(&hosts, |host| fleet.destination(host, &user, &key)).map(Reach::Ready)
}
