//! A short task on the cluster: one pod without an accelerator and outside the queue, with a Python program of ours.

use std::time::{Duration, Instant};

use base64::Engine;
use http::Method;
use serde_json::{Map, Value, json};

use super::Kubernetes;
use super::blueprint::{escape, fuse_annotations, mount, push};
use super::names::CONTAINER;
use super::pods::{condition, explain};
use super::site::Survey;
use crate::cloud::queues::XPK_ACCOUNT;
use crate::error;
use crate::error::{Context, Error, Result};
use crate::manifest::spec::Scheduling;
use crate::remote::kubernetes::with_query;
use crate::run::backend::ledger::Ledger;
use crate::run::backend::programs;
use crate::run::job::Job;
use crate::secret::{self, Secret};
use crate::system::host::random_name;
use crate::system::process;
use crate::text;
use crate::text::json::{items, word};

/// Where a chore has its claim.
pub const STORAGE: &str = "/mxb/storage";
pub(super) const LABEL: &str = "mxb/chore";
/// On a chore's Job, with the name of its Secret.
const SECRET_ANNOTATION: &str = "mxb/secret";
/// How long one stays after its end, if no `mxb` deletes it.
const TTL_SECONDS: u64 = 120;
const LONGEST_SECONDS: u64 = 24 * 60 * 60;
/// A node may have to be made, and a large image pulled. This counts in `MXB_HTTP_TIMEOUT`.
const START_PATIENCE: u32 = 20;
/// A container that waits for one of these does not start.
const HOPELESS: [&str; 4] =
    ["ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError"];

#[derive(Default)]
pub struct Chore<'a> {
    /// Of its Job. If there is one of this name, that is followed instead.
    pub name: String,
    /// Such as `reads the storage data`.
    pub purpose: String,
    pub image: &'a str,
    /// Its source. See `programs::command`.
    pub program: &'a str,
    pub arguments: Vec<String>,
    pub claim: Option<&'a str>,
    /// As in a container's `env`.
    pub variables: Vec<Value>,
    /// By their variable.
    pub secrets: Vec<(String, Secret)>,
}

/// The state of a pod's own container: an object with `waiting`, `running` or `terminated`.
fn state_of(pod: &Value) -> &Value {
    let container = items(&pod["status"]["containerStatuses"]).iter().find(|container| container["name"] == CONTAINER);
    container.map_or(&Value::Null, |container| &container["state"])
}

impl Kubernetes<'_> {
    /// The run's own, unless it has left this cluster.
    fn scheduling(&self) -> Result<Scheduling> {
        let manifest = self.project.manifest;
        if manifest.contains(self.id)
            && let Ok(job) = Job::of(manifest, self.id)
            && *job.spec.cluster == self.place()
        {
            return Ok(job.scheduling);
        }
        Ok(manifest.cluster(&self.cluster)?.scheduling.clone())
    }

    fn chore_template(&self, chore: &Chore<'_>, secret: &str) -> Result<Value> {
        let survey = Survey { client: &self.client };
        let scheduling = self.scheduling()?;
        let words = programs::command(chore.program).into_iter().chain(chore.arguments.iter().cloned());
        let mut container = json!({
            "name": CONTAINER,
            "image": chore.image,
            "command": words.map(|word| escape(&word)).collect::<Value>(),
            "env": chore.variables,
        });
        for (name, _) in &chore.secrets {
            let origin = json!({ "secretKeyRef": { "name": secret, "key": name } });
            push(&mut container["env"], json!({ "name": name, "valueFrom": origin }));
        }
        let mut pod = json!({ "restartPolicy": "Never", "containers": [container] });
        for name in &scheduling.pull_secrets {
            push(&mut pod["imagePullSecrets"], json!({ "name": name }));
        }
        if let Some(account) = &scheduling.service_account {
            pod["serviceAccountName"] = json!(account);
        } else if survey.has_xpk_account()? {
            pod["serviceAccountName"] = json!(XPK_ACCOUNT);
        }
        // It takes no chips, and may share a machine that has some, since a cluster may have no other.
        let mut taints: Vec<&str> = scheduling.tolerations.iter().map(String::as_str).collect();
        if let Some(accelerator) = scheduling.accelerator.as_deref() {
            taints.push(accelerator.resource().0);
            if accelerator.is_arm {
                taints.push("kubernetes.io/arch");
                pod["nodeSelector"] = json!({ "kubernetes.io/arch": "arm64" });
            }
        }
        pod["tolerations"] = taints.into_iter().map(|key| json!({ "key": key, "operator": "Exists" })).collect();
        let mut metadata = json!({ "labels": { LABEL: chore.name } });
        if let Some(claim) = chore.claim {
            if survey.require_claim(claim)?.is_fuse {
                metadata["annotations"] = fuse_annotations();
            }
            mount(&mut pod, "storage", json!({ "persistentVolumeClaim": { "claimName": claim } }), STORAGE);
        }
        Ok(json!({ "metadata": metadata, "spec": pod }))
    }

    pub(super) fn chore_path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection(false))
    }

    fn submit_chore(&self, chore: &Chore<'_>) -> Result<()> {
        // The Secret of an earlier Job of this name may be about to go, or hold an older token.
        let secret = format!("{}-{}", chore.name, &random_name()?[..8]);
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": chore.name,
                "labels": { LABEL: chore.name },
                "annotations": { SECRET_ANNOTATION: secret },
            },
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": LONGEST_SECONDS,
                "ttlSecondsAfterFinished": TTL_SECONDS,
                "template": self.chore_template(chore, &secret)?,
            },
        });
        let created = self.client.create(&self.collection(false), &job)?;
        if chore.secrets.is_empty() {
            return Ok(());
        }
        let Some(owner) =
            created.map_or_else(|| self.client.get(&self.chore_path(&chore.name)), |job| Ok(Some(job)))?
        else {
            return Ok(());
        };
        let mut data = Map::new();
        for (name, value) in &chore.secrets {
            data.insert(name.clone(), json!(base64::prelude::BASE64_STANDARD.encode(value.expose())));
        }
        let name = &owner["metadata"]["annotations"][SECRET_ANNOTATION];
        let metadata = json!({ "name": name, "ownerReferences": super::owned_by(&owner) });
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
        self.client.create(&self.client.path("v1", "secrets"), &secret).map(drop)
    }

    /// Null while it has none.
    fn chore_pod(&self, name: &str) -> Result<Value> {
        let path = with_query(&self.client.path("v1", "pods"), &[("labelSelector", &format!("{LABEL}={name}"))]);
        let Some(job) = self.client.get(&self.chore_path(name))? else {
            return Err(error!("the Job {name} was deleted").help("run the command again"));
        };
        let pods = self.client.get(&path)?.unwrap_or_default();
        // A pod of an earlier Job of this name may not have gone yet.
        let is_own = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"];
        Ok(items(&pods["items"]).iter().find(is_own).cloned().unwrap_or_default())
    }

    /// What keeps a chore's pod from starting, in the cluster's words.
    fn obstacle(&self, name: &str, pod: &Value) -> Result<String> {
        if pod.is_null() {
            return self.last_warning(name);
        }
        if pod["spec"]["nodeName"].is_null() {
            return Ok(word(&condition(pod, "PodScheduled")["message"]).to_owned());
        }
        self.last_warning(word(&pod["metadata"]["name"]))
    }

    /// Returns its pod once that has ended, or unless it waits `for_end`, once it has started.
    fn wait_for_chore(&self, chore: &Chore<'_>, for_end: bool) -> Result<Value> {
        let began = Instant::now();
        let progress = self.reporter().progress("Waiting", format!("for a pod that {}", chore.purpose), None);
        loop {
            let pod = self.chore_pod(&chore.name)?;
            let state = state_of(&pod);
            let is_running = state["running"].is_object();
            if state["terminated"].is_object() || (is_running && !for_end) {
                return Ok(pod);
            }
            // A Secret is made just after its Job.
            let is_early = !chore.secrets.is_empty() && began.elapsed() < Duration::from_secs(30);
            if HOPELESS.contains(&word(&state["waiting"]["reason"])) && !is_early {
                let help = format!("see that the cluster can pull and start {}", chore.image);
                return Err(Error::new(explain(&state["waiting"])).help(help));
            }
            if pod["status"]["phase"] == "Failed" {
                return Err(Error::new(explain(&pod["status"])).help("run the command again"));
            }
            if !is_running && began.elapsed() > Duration::from_secs(10) {
                let obstacle = self.obstacle(&chore.name, &pod)?;
                if began.elapsed() > self.project.session.http.timeout * START_PATIENCE {
                    let help = "it needs a node with room for a small pod; `tolerations` opens more nodes to it";
                    return Err(error!("it does not start: {obstacle}").help(help));
                }
                progress.describe(self.reporter(), format!("for a pod that {}. {obstacle}", chore.purpose));
            }
            process::pause((began.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(3)))?;
        }
    }

    /// The log of a pod that has ended well, or else why it has not.
    fn result_of(&self, pod: &Value) -> Result<String> {
        let end = &state_of(pod)["terminated"];
        if end["reason"] == "StartError" {
            let help = "the run's image needs `python3`, 3.10 or later; give it `wheels`, or `apt = [\"python3\"]`";
            return Err(Error::new(explain(end)).help(help));
        }
        let path = format!("{}/log?container={CONTAINER}", self.core_path("pods", word(&pod["metadata"]["name"])));
        let answer = self.client.send(&Method::GET, &path, None)?;
        let log = secret::scrub(word(&answer.body["message"])).into_owned();
        if end["exitCode"] == 0 && answer.status.is_success() {
            return Ok(log);
        }
        let last_words = text::shorten(log.lines().last().unwrap_or_default(), 1000);
        Err(error!("it exited with {} ({}): {last_words}", end["exitCode"], word(&end["reason"])))
    }

    fn failure_of(&self, chore: &Chore<'_>) -> String {
        format!("the pod on {} that {} has failed", self.cluster.name, chore.purpose)
    }

    /// Waits for its end, and returns its log. After Ctrl-C it goes on, for the next `mxb` to find.
    pub fn run_chore(&self, chore: &Chore<'_>) -> Result<String> {
        self.submit_chore(chore).context(|| self.failure_of(chore))?;
        let result = self.wait_for_chore(chore, true).and_then(|pod| self.result_of(&pod));
        // One that has succeeded stays for its TTL, since another machine may follow it too.
        if result.is_err() && !process::interrupted() {
            self.client.delete(&self.chore_path(&chore.name))?;
        }
        result.context(|| self.failure_of(chore))
    }

    /// Returns the name of its pod, once that runs.
    pub(super) fn start_chore(&self, chore: &Chore<'_>) -> Result<String> {
        self.submit_chore(chore).context(|| self.failure_of(chore))?;
        let started = self.wait_for_chore(chore, false).and_then(|pod| {
            if state_of(&pod)["terminated"].is_object() {
                self.result_of(&pod)?;
            }
            Ok(word(&pod["metadata"]["name"]).to_owned())
        });
        if started.is_err() {
            // It would end by itself, and the first error says more.
            let _ = self.client.delete(&self.chore_path(&chore.name));
        }
        started.context(|| self.failure_of(chore))
    }

    /// False if a chore's pod has gone, or has ended well. It fails if that has failed.
    pub(super) fn is_at_work(&self, pod: &str) -> Result<bool> {
        let Some(pod) = self.client.get(&self.core_path("pods", pod))? else { return Ok(false) };
        if state_of(&pod)["terminated"].is_object() {
            return self.result_of(&pod).map(|_| false);
        }
        Ok(pod["metadata"]["deletionTimestamp"].is_null())
    }
}
