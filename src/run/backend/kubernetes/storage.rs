//! The files of a storage that only pods can mount. A chore serves them, and the API server passes the requests on.
//!
//! One pod serves all that an `mxb` asks of a claim. It ends when it is idle, and is started again when it is missed.

use std::time::Duration;

use http::StatusCode;

use super::Kubernetes;
use super::chore::{Chore, STORAGE};
use crate::digest::Digest;
use crate::error;
use crate::error::Result;
use crate::output::remote::served::Server;
use crate::remote::kubernetes::{PodServer, with_query};
use crate::run::backend::programs;
use crate::secret::Secret;
use crate::system::host::random_name;
use crate::system::mutex::locked;
use crate::system::process;

/// A private GKE cluster lets its control plane reach pods only on this port, and on 443.
const PORT: u16 = 10250;
const IDLE_SECONDS: u32 = 45;
const TRIES: u32 = 8;

pub(super) struct Storage<'a> {
    pub cluster: &'a Kubernetes<'a>,
    pub claim: String,
    /// Any that has Python.
    pub image: String,
}

impl Storage<'_> {
    /// `missed` is one that has not answered.
    fn server(&self, missed: Option<&PodServer>) -> Result<PodServer> {
        let slot = self.cluster.client.pod_server(&self.claim);
        let mut slot = locked(&slot);
        if let Some(server) = slot.take()
            && (missed != Some(&server) || self.cluster.is_at_work(&server.pod)?)
        {
            return Ok(slot.insert(server).clone());
        }
        // Whoever reads the pod learns only the token's digest.
        let token = Secret::new(random_name()?);
        let digest = Digest::of(token.expose()).hex();
        let pod = self.cluster.start_chore(&Chore {
            name: format!("mxb-files-{}", &digest[..10]),
            purpose: format!("reaches the claim {}", self.claim),
            image: &self.image,
            program: programs::SERVE,
            arguments: vec![STORAGE.to_owned(), PORT.to_string(), digest, IDLE_SECONDS.to_string()],
            claim: Some(&self.claim),
            ..Chore::default()
        })?;
        Ok(slot.insert(PodServer { pod, port: PORT, token }).clone())
    }
}

impl Server for Storage<'_> {
    fn ask(&self, operation: &str, path: &str, more: &[(&str, &str)], body: &[u8]) -> Result<Option<Vec<u8>>> {
        let id = random_name()?;
        let target = with_query(&with_query(operation, &[("id", &id), ("path", path)]), more);
        let mut server = self.server(None)?;
        let mut failures = 0;
        loop {
            let trouble = match self.cluster.client.ask_pod(&server, &target, body)? {
                Ok((StatusCode::OK, answer)) => return Ok(Some(answer.into())),
                Ok((StatusCode::ACCEPTED, _)) => continue,
                Ok((StatusCode::GONE | StatusCode::CONFLICT, _)) => return Ok(None),
                Ok((StatusCode::UNPROCESSABLE_ENTITY, said)) => {
                    let error = error!("cannot use {}:/{path}: {}", self.claim, String::from_utf8_lossy(&said));
                    return Err(error.help("see that the storage has room, and that the image's user may write to it"));
                }
                Ok((status, said)) => error!("the cluster answered {status}: {}", String::from_utf8_lossy(&said)),
                Err(error) => error,
            };
            failures += 1;
            if failures == TRIES {
                let help = format!("the API server has to reach pods on port {PORT}; or keep `outputs` in a bucket");
                return Err(trouble.within(format!("cannot reach the pod {}", server.pod)).help(help));
            }
            process::pause(Duration::from_millis(50 << failures))?;
            server = self.server(Some(&server))?;
        }
    }

    fn show(&self, path: &str) -> String {
        format!("{}:/{path}", self.claim)
    }
}
