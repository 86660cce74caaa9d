//! Brings data from the hub into the cluster's `outputs`, by a chore. None of its files passes through this machine.
//!
//! The folder counts while its listing equals the one that is noted beside it. That is noted last, and only if it agrees
//! with the chore's receipt.

use serde_json::json;

use super::Kubernetes;
use super::chore::{Chore, STORAGE};
use crate::data::Data;
use crate::digest::Digest;
use crate::error;
use crate::error::{Context, Result};
use crate::output::Location;
use crate::output::remote::{self, Files};
use crate::remote::hub::TOKEN_VARIABLE;
use crate::run::backend::ledger::Ledger;
use crate::run::backend::ledger::path_of;
use crate::run::backend::programs;
use crate::run::job::Job;
use crate::source::tree::{Entry, Tree};
use crate::store::Blob;
use crate::store::files::FileLock;
use crate::system::host::NETWORK_VARIABLES;

/// The secrets of a run that its chore takes too.
const SHARED_SECRETS: [&str; 2] = [TOKEN_VARIABLE, "CLOUDSDK_AUTH_ACCESS_TOKEN"];
/// In the project's folder, for what is not finished.
const DRAFTS: &str = ".drafts";

impl Kubernetes<'_> {
    /// Makes `to` a copy of the data, unless it is one.
    pub(super) fn stage_data(&self, job: &Job<'_>, data: &Data<'_>, to: &Location, image: &str) -> Result<()> {
        let name = format!("mxb-data-{}", &Digest::of(to.to_string()).hex()[..16]);
        // The members of a matrix read the same data, and one of them stages it.
        let _lock = FileLock::acquire(&self.project.state_folder()?.join(format!("moving/{name}.lock")), || ())?;
        let files = self.files(to, image)?;
        let path = path_of(to)?;
        if let Some(noted) = remote::noted_listing(&*files, path)?
            && files.list(path)? == Some(noted)
        {
            return Ok(());
        }
        let root = self.root()?.ok_or_else(|| error!("{} keeps no outputs", self.cluster))?;
        let list = format!("{}/{DRAFTS}/{name}.json", path_of(&root)?);
        let chore = self.staging_chore(job, data, to, &list, Chore { name, image, ..Chore::default() })?;
        self.reporter().status("Staging", format!("{} in {to}", data.id));
        // A Job of this name may have ended a moment ago, and the folder have changed since.
        for _ in 0..2 {
            files.write(&list, &serde_json::to_vec(&data.locked.files)?)?;
            let log = self.run_chore(&chore).context(|| format!("cannot stage {}", data.id)).map_err(|error| {
                error.or_help(format!(
                    "pods need a route to the hub, and the right to write to {root}; if a file has moved, \
                     `mxb lock --upgrade {}` takes what is there now",
                    data.id
                ))
            })?;
            let (listing, receipt) = self.list_staged(&*files, to)?;
            if log.lines().any(|line| line == receipt.hex()) {
                files.write(&remote::listing_beside(path), &serde_json::to_vec(&listing)?)?;
                return files.remove(&list);
            }
            self.client.delete(&self.chore_path(&chore.name))?;
        }
        Err(error!("{to} changes while {} is staged there", data.id).help("stop what writes there"))
    }

    /// `list` is the path of the locked files' list, which is too long for a command line.
    fn staging_chore<'c>(
        &self,
        job: &Job<'_>,
        data: &Data<'_>,
        to: &'c Location,
        list: &str,
        mut chore: Chore<'c>,
    ) -> Result<Chore<'c>> {
        chore.purpose = format!("stages {}", data.id);
        chore.program = programs::STAGE;
        for name in NETWORK_VARIABLES {
            if let Some(value) = job.variable(name) {
                chore.variables.push(json!({ "name": name, "value": super::blueprint::escape(value) }));
            }
        }
        for (name, origin) in job.spec.secrets.iter().filter(|(name, _)| SHARED_SECRETS.contains(&name.as_str())) {
            if let Some((secret, key)) = &origin.in_cluster {
                let origin = json!({ "secretKeyRef": { "name": secret, "key": key } });
                chore.variables.push(json!({ "name": name, "valueFrom": origin }));
            }
        }
        for (name, secret) in job.secrets(&self.project.session.host)? {
            if SHARED_SECRETS.contains(&name) {
                chore.secrets.push((name.to_owned(), secret));
            }
        }
        if !job.spec.secrets.contains_key(TOKEN_VARIABLE) {
            data.require_served()?;
            chore.secrets.extend(data.needed_token()?.map(|token| (TOKEN_VARIABLE.to_owned(), token)));
        }
        let source = data.hub_url()?;
        let folder = path_of(to)?;
        let plan = if let Location::Bucket { bucket, .. } = to {
            let endpoint = self.project.session.google().storage_endpoint();
            json!({ "source": source, "bucket": bucket, "endpoint": endpoint, "folder": folder, "files": list })
        } else {
            json!({ "source": source, "folder": format!("{STORAGE}/{folder}"), "files": format!("{STORAGE}/{list}") })
        };
        chore.arguments.push(plan.to_string());
        if let Location::Storage { claim, .. } = to {
            chore.claim = Some(claim);
        }
        Ok(chore)
    }

    /// The folder's listing, and the receipt that `stage.py` prints for such a folder.
    fn list_staged(&self, files: &dyn Files, folder: &Location) -> Result<(Tree, Digest)> {
        let mut listing = Tree::default();
        let mut receipt = String::new();
        if let Location::Bucket { bucket, prefix } = folder {
            let start = format!("{prefix}/");
            let mut objects = self.project.session.google().bucket(bucket).list(&start)?;
            objects.sort_by(|a, b| a.name.cmp(&b.name));
            for object in &objects {
                let path = object.name.strip_prefix(&start).unwrap_or(&object.name);
                receipt += &format!("{path}\0{} {}\n", object.crc32c, object.md5.as_deref().unwrap_or(""));
                let content = Blob { digest: object.digest(), size: object.size };
                listing.entries.insert(path.to_owned(), Entry::File { content, executable: false });
            }
        } else {
            listing = files.list(path_of(folder)?)?.unwrap_or_default();
            for (path, entry) in &listing.entries {
                let checksum =
                    if let Entry::File { content, .. } = entry { content.digest.hex() } else { String::new() };
                receipt += &format!("{path}\0{checksum}\n");
            }
        }
        Ok((listing, Digest::of(receipt)))
    }
}
