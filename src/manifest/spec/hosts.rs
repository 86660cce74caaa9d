//! A cluster that is machines to log in to: those that the user names, or TPU VMs that `mxb` makes.

use std::path::PathBuf;

use super::cloud::TpuVm;
use crate::error;
use crate::manifest::reader::{Item, Reader};

const FOLDER: &str = ".mxb-host";
const MOST_HOSTS: usize = 1024;

#[derive(Debug, Clone)]
pub struct Hosts {
    /// Where `mxb` keeps its files on each. It is absolute, or from the home folder.
    pub folder: String,
    pub machines: Machines,
}

#[derive(Debug, Clone)]
pub enum Machines {
    Named(Named),
    TpuVm(Box<TpuVm>),
}

#[derive(Debug, Clone)]
pub struct Named {
    /// As the ssh command takes them. There is at least one.
    pub names: Vec<String>,
    pub config: Option<PathBuf>,
    /// The first host's address among the others. If absent, it is the one that its sshd is reached at.
    pub coordinator: Option<String>,
}

fn host_name(item: Item<'_>) -> Option<String> {
    item.permit(|reach| reach.host("log in to a host"));
    let name = item.text()?.trim().to_owned();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@:/[]".contains(c);
    if name.is_empty() || name.starts_with('-') || !name.chars().all(is_plain) {
        let help = "write it as for the ssh command, such as \"ada@tpu-0\"; options go into an ssh config";
        return item.fail(error!("`{name}` is not the name of a host").help(help));
    }
    if name.matches(':').count() == 1 && !name.starts_with("ssh://") {
        return item.fail(error!("ssh takes no port after a name").help(format!("write \"ssh://{name}\"")));
    }
    Some(name)
}

/// It goes into scripts and MaxText's settings, which each give other characters a meaning.
pub(super) fn folder_on_hosts(item: Item<'_>) -> Option<String> {
    let written = item.text()?;
    let folder = written.strip_prefix("~/").unwrap_or(&written).trim_end_matches('/');
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let has_dots = folder.split('/').any(|name| matches!(name, "." | ".."));
    if folder.is_empty() || folder.starts_with('-') || has_dots || !folder.chars().all(is_plain) {
        let help = "write a path such as \"/mnt/shared/mxb\" or \"~/mxb\", with only letters, digits, `-`, `_` and `.`";
        return item.fail(error!("`{written}` cannot be a folder on the hosts").help(help));
    }
    Some(folder.to_owned())
}

impl Named {
    fn read(reader: &Reader<'_>) -> Option<Self> {
        let config = reader.get("ssh-config").and_then(|item| {
            item.permit(|reach| reach.host("name an ssh config, which can start programs"));
            Some(item.host_path()?.value)
        });
        let coordinator = reader.text("coordinator");
        let list = reader.require("hosts", "[\"tpu-0\", \"tpu-1\"]")?;
        let names: Vec<String> = list.each(|item| Some(host_name(item))).into_iter().collect::<Option<_>>()?;
        if names.len() > MOST_HOSTS {
            return list.fail(error!("there are more than {MOST_HOSTS} hosts").help("use Kubernetes for so many"));
        }
        if let Some((_, twice)) = names.iter().enumerate().find(|(position, name)| names[..*position].contains(name)) {
            return list.fail(error!("`{twice}` is listed twice").help("a host runs one process; remove one of them"));
        }
        if names.is_empty() {
            return list.fail(error!("there is no host").help("name at least one"));
        }
        Some(Self { names, config, coordinator })
    }
}

impl Hosts {
    pub(super) fn read_named(reader: &Reader<'_>) -> Option<Self> {
        let folder = reader.get("folder").and_then(folder_on_hosts).unwrap_or_else(|| FOLDER.to_owned());
        Some(Self { folder, machines: Machines::Named(Named::read(reader)?) })
    }

    pub(super) fn of_tpu_vm(vm: TpuVm) -> Self {
        Self { folder: FOLDER.to_owned(), machines: Machines::TpuVm(Box::new(vm)) }
    }
}
