//! A workload's pods, with only what is needed of each, since there can be thousands.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Kubernetes;
use super::failures::DISRUPTION;
use super::names::{CONTAINER, HEAD_JOB, INDEX_KEY, ROLE_KEY, SLICE_KEY, WORKER_JOB, WORKLOAD_LABEL};
use crate::error::Result;
use crate::remote::kubernetes::with_query;
use crate::run::record::Workload;
use crate::text::json::{items, word};

pub(super) struct Pod {
    pub name: String,
    pub uid: String,
    pub created: String,
    /// When its node took it.
    pub placed: Option<Timestamp>,
    /// Counted through all slices. With Pathways, the head comes before them.
    pub host: u32,
    pub is_deleted: bool,
    /// When it succeeded or failed. Absent while it holds its machine.
    pub ended: Option<Timestamp>,
    /// The state of the run's container: an object with `waiting`, `running` or `terminated`.
    pub state: Value,
    /// The cluster's reason and message for the whole pod, as when it is evicted.
    pub disruption: String,
    /// What the scheduler says, while the pod has no node.
    pub unscheduled: Option<String>,
}

/// A reason and a message, whichever there are.
pub(super) fn explain(object: &Value) -> String {
    let mut parts = vec![word(&object["reason"]), word(&object["message"]).trim()];
    parts.retain(|part| !part.is_empty());
    parts.join(": ")
}

/// An object's condition, whatever its status.
pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// A container that never started has no time, so the last that is known of the pod stands for it.
fn end_of(pod: &Value) -> Option<Timestamp> {
    let status = &pod["status"];
    if !matches!(word(&status["phase"]), "Succeeded" | "Failed") {
        return None;
    }
    let mut times = vec![&status["startTime"]];
    times.extend(items(&status["conditions"]).iter().map(|condition| &condition["lastTransitionTime"]));
    times.extend(items(&status["containerStatuses"]).iter().map(|own| &own["state"]["terminated"]["finishedAt"]));
    let last = times.into_iter().filter_map(|time| word(time).parse::<Timestamp>().ok()).max()?;
    let start: Timestamp = word(&status["startTime"]).parse().ok()?;
    match pod["spec"]["activeDeadlineSeconds"].as_i64() {
        Some(seconds) if status["reason"] == "DeadlineExceeded" => {
            Some(last.max(start.checked_add(SignedDuration::from_secs(seconds)).ok()?))
        }
        _ => Some(last),
    }
}

impl Pod {
    fn of(pod: &Value, workload: &Workload) -> Self {
        let metadata = &pod["metadata"];
        let number = |key: &str| word(&metadata["annotations"][key]).parse::<u32>().unwrap_or(0);
        let containers = items(&pod["status"]["containerStatuses"]);
        let container = containers.iter().find(|container| container["name"] == CONTAINER);
        // A sidecar that cannot start keeps the run's container waiting, with no reason of its own.
        let is_held_up =
            |sidecar: &&Value| !matches!(word(&sidecar["state"]["waiting"]["reason"]), "" | "PodInitializing");
        let held_up = items(&pod["status"]["initContainerStatuses"]).iter().find(is_held_up);
        let container = held_up.filter(|_| pod["status"]["phase"] == "Pending").or(container);
        let is_worker = workload.is_pathways && metadata["annotations"][ROLE_KEY] == WORKER_JOB;

        let mut disruption = explain(&pod["status"]);
        if disruption.is_empty() {
            disruption = explain(condition(pod, DISRUPTION));
        }
        let mut unscheduled = None;
        if pod["spec"]["nodeName"].is_null() {
            unscheduled = Some(word(&condition(pod, "PodScheduled")["message"]).to_owned());
        }
        Self {
            name: word(&metadata["name"]).to_owned(),
            uid: word(&metadata["uid"]).to_owned(),
            created: word(&metadata["creationTimestamp"]).to_owned(),
            placed: word(&pod["status"]["startTime"]).parse().ok(),
            host: number(SLICE_KEY) * workload.hosts_per_slice + number(INDEX_KEY) + u32::from(is_worker),
            is_deleted: metadata["deletionTimestamp"].is_string(),
            ended: end_of(pod),
            state: container.map(|container| container["state"].clone()).unwrap_or_default(),
            disruption,
            unscheduled,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state["terminated"].is_object()
    }

    pub(super) fn has_log(&self) -> bool {
        self.has_ended() || self.state["running"].is_object()
    }
}

pub(super) enum Which {
    All,
    Host(u32),
    /// Such as `Pending`.
    Phase(&'static str),
}

impl Kubernetes<'_> {
    /// By host, the older first.
    pub(super) fn pods(&self, workload: &Workload, which: &Which) -> Result<Vec<Pod>> {
        let mut labels = format!("{WORKLOAD_LABEL}={}", workload.name);
        let mut fields = String::new();
        match which {
            Which::All => {}
            Which::Phase(phase) => fields = format!("status.phase={phase}"),
            Which::Host(0) if workload.is_pathways => labels += &format!(",{ROLE_KEY}={HEAD_JOB}"),
            Which::Host(host) => {
                let host = host - u32::from(workload.is_pathways);
                if workload.is_pathways {
                    labels += &format!(",{ROLE_KEY}={WORKER_JOB}");
                }
                labels += &format!(",{INDEX_KEY}={}", host % workload.hosts_per_slice);
                if workload.is_jobset {
                    labels += &format!(",{SLICE_KEY}={}", host / workload.hosts_per_slice);
                }
            }
        }
        let collection = self.client.path("v1", "pods");
        let path = with_query(&collection, &[("labelSelector", &labels), ("fieldSelector", &fields)]);
        let mut pods = Vec::new();
        self.client.each(&path, |pod| {
            pods.push(Pod::of(pod, workload));
            Ok(())
        })?;
        pods.sort_by(|a, b| (a.host, &a.created).cmp(&(b.host, &b.created)));
        Ok(pods)
    }

    pub(super) fn log_path(&self, pod: &Pod, parameters: &[(&str, &str)]) -> String {
        let path = format!("{}/log?container={CONTAINER}", self.core_path("pods", &pod.name));
        with_query(&path, parameters)
    }
}
