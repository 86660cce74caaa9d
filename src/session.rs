//! What one invocation of `mxb` works with: the host, the cache, the network, the CPU pool and the reporter.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use oci_spec::distribution::Reference;

use crate::error::Result;
use crate::remote::docker::Engine;
use crate::remote::download::{self, Expected};
use crate::remote::git;
use crate::remote::google::{Google, Tokens};
use crate::remote::http::{Address, Http};
use crate::remote::kubernetes::{Access, Client, Connection};
use crate::remote::registry::{Registries, Repository};
use crate::remote::ssh;
use crate::report::{Progress, Reporter};
use crate::store::{Blob, Store};
use crate::system::host::Host;
use crate::system::mutex::{Lazy, locked};
use crate::system::pool::Pool;

pub struct Session<'a> {
    pub host: Host,
    pub store: Store,
    pub http: Http,
    pub cpu: Pool,
    registries: Registries,
    engine: Lazy<Engine>,
    tokens: Arc<Tokens>,
    clusters: Mutex<HashMap<Access, Arc<Lazy<Arc<Connection>>>>>,
    hosts: Mutex<HashMap<(ssh::Destination, String), ssh::Slot>>,
    pub reporter: &'a Reporter,
}

impl<'a> Session<'a> {
    pub fn new(host: Host, reporter: &'a Reporter, offline: bool, jobs: Option<usize>) -> Result<Self> {
        let tokens = Arc::new(Tokens::new(&host));
        Ok(Self {
            store: Store::new(&host.cache_folder()?),
            http: Http::new(&host, offline),
            cpu: Pool::new(jobs.unwrap_or(host.cores)),
            registries: Registries::new(&host, tokens.clone()),
            engine: Lazy::default(),
            tokens,
            clusters: Mutex::default(),
            hosts: Mutex::default(),
            host,
            reporter,
        })
    }

    /// A session that makes no request, and has the cache in `folder`.
    pub fn apart(&self, folder: &std::path::Path) -> Result<Self> {
        Ok(Self {
            store: Store::new(folder),
            ..Self::new(self.host.clone(), self.reporter, true, Some(self.cpu.size()))?
        })
    }

    pub fn download(&self, address: &Address, expected: Expected, progress: &Progress) -> Result<Blob> {
        download::download(&self.http, &self.store, address, expected, progress)
    }

    pub fn repository(&self, reference: &Reference) -> Repository<'_> {
        self.registries.repository(&self.http, reference)
    }

    /// The Docker engine, which is first reached here.
    pub fn engine(&self) -> Result<Engine> {
        self.engine.get(|| Engine::connect(&self.host, self.http.runtime()?))
    }

    pub fn google(&self) -> Google<'_> {
        Google { host: &self.host, http: &self.http, tokens: &self.tokens }
    }

    pub fn kubernetes(&self, access: &Access) -> Result<Client<'_>> {
        let slot = locked(&self.clusters).entry(access.clone()).or_default().clone();
        Ok(Client::new(
            &self.http,
            access.gke.as_ref().map(|_| self.google().tokens),
            slot.get(|| Connection::open(&self.host, &self.http, access).map(Arc::new))?,
        ))
    }

    /// The connection to a host for the work in one of its folders.
    pub fn ssh(&self, destination: &ssh::Destination, folder: &str) -> ssh::Slot {
        locked(&self.hosts).entry((destination.clone(), folder.to_owned())).or_default().clone()
    }

    pub fn git<'b>(&'b self, url: &'b str) -> git::Repository<'b> {
        git::Repository::new(&self.http, &self.store, url)
    }
}
