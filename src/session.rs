//! What one invocation of `mxb` works with: the host, the cache, the network, the CPU pool and the reporter.

use crate::base::error::Result;
use crate::base::host::Host;
use crate::base::pool::Pool;
use crate::base::report::{Progress, Reporter};
use crate::remote::download::{self, Expected};
use crate::remote::git;
use crate::remote::http::{Address, Http};
use crate::store::{Blob, Store};

pub struct Session<'a> {
    pub host: Host,
    pub store: Store,
    pub http: Http,
    pub cpu: Pool,
    pub reporter: &'a Reporter,
}

impl<'a> Session<'a> {
    pub fn new(host: Host, reporter: &'a Reporter, offline: bool, jobs: Option<usize>) -> Result<Self> {
        Ok(Self {
            store: Store::new(&host.cache_folder()?),
            http: Http::new(&host, offline),
            cpu: Pool::new(jobs.unwrap_or(host.cores)),
            host,
            reporter,
        })
    }

    pub fn download(&self, address: &Address, expected: Expected, progress: &Progress) -> Result<Blob> {
        download::download(&self.http, &self.store, address, expected, progress)
    }

    pub fn git<'b>(&'b self, url: &'b str) -> git::Repository<'b> {
        git::Repository::new(&self.http, &self.store, url)
    }
}
