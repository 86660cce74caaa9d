//! The output folders of a cluster of hosts: in a bucket, or on its first host.

use std::collections::BTreeMap;

use serde_json::json;

use super::Ssh;
use super::agent::Agent;
use crate::error;
use crate::error::Result;
use crate::output::Location;
use crate::output::remote::Files;
use crate::output::remote::served::{Served, Server};
use crate::system::host::random_name;

/// The statuses of `files.py`.
const DONE: u16 = 200;
const TAKEN: u16 = 409;
const ABSENT: u16 = 410;

struct Folder<'a> {
    /// The first has the files that count.
    agents: &'a [Agent<'a>],
    path: String,
}

impl Server for Folder<'_> {
    fn ask(&self, operation: &str, path: &str, more: &[(&str, &str)], body: &[u8]) -> Result<Option<Vec<u8>>> {
        let query: BTreeMap<&str, &str> = more.iter().copied().chain([("path", path)]).collect();
        let request = json!({ "folder": self.path, "operation": operation, "query": query, "length": body.len() });
        match self.agents[0].exchange("use_files", &request, &|input| Ok(input.write_all(body)?))? {
            Some((DONE, answer)) => Ok(Some(answer)),
            Some((TAKEN | ABSENT, _)) => Ok(None),
            None if matches!(operation, "listing" | "size" | "children" | "read" | "remove") => Ok(None),
            None => Err(self.agents[0].emptied()),
            Some((_, said)) => {
                let error = error!("cannot use {}: {}", self.show(path), String::from_utf8_lossy(&said));
                Err(error.help("see that the folder has room, and that you may write to it"))
            }
        }
    }

    fn show(&self, path: &str) -> String {
        format!("{}:{}/{path}", self.agents[0].name(), self.path)
    }

    /// Each host that does not share the folder has its own part of it.
    fn remove(&self, path: &str) -> Result<()> {
        for position in (0..self.agents.len()).rev() {
            Folder { agents: &self.agents[position..], path: self.path.clone() }.ask("remove", path, &[], &[])?;
        }
        Ok(())
    }
}

impl Ssh<'_> {
    pub(super) fn files(&self, location: &Location) -> Result<Box<dyn Files + '_>> {
        match location {
            Location::Bucket { bucket, .. } => Ok(Box::new(self.project.session.google().bucket(bucket))),
            Location::Host { folder, .. } => {
                Ok(Box::new(Served(Folder { agents: &self.agents, path: folder.clone() })))
            }
            Location::Here(_) | Location::Storage { .. } => Err(error!("{location} is not on {}", self.cluster)),
        }
    }

    /// Whether the first `count` hosts all have one and the same folder there.
    pub(super) fn is_shared(&self, location: &Location, count: u32) -> Result<bool> {
        let Location::Host { folder, .. } = location else { return Ok(false) };
        if count == 1 {
            return Ok(true);
        }
        let probe = format!(".probes/{}", random_name()?);
        let on = |host: u32| Folder { agents: &self.agents[host as usize..], path: folder.clone() };
        on(0).ask("create", &probe, &[], &[])?;
        let seen = self.on_each(count, |host, _| Ok(on(host).ask("read", &probe, &[], &[])?.is_some()));
        on(0).ask("remove", &probe, &[], &[])?;
        Ok(!seen?.contains(&false))
    }
}
