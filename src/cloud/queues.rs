//! The queues, priorities and ConfigMaps that XPK makes, under its names, so that it works on the same cluster.

use serde_json::{Value, json};

use super::gke::Cluster;
use super::inside::{self, Wanted};
use super::part::{KUEUE, Part, object};
use super::pools::{HEAD_POOL, POOL_LABEL};
use super::{gpus, pools};
use crate::error::Result;
use crate::manifest::spec::Capacity;
use crate::names::accelerator::Hardware;

pub const XPK_QUEUE: &str = "multislice-queue";
pub const XPK_ACCOUNT: &str = "xpk-sa";
const HEAD_FLAVOR: &str = "cpu-user";
const PRIORITIES: [(&str, u32); 5] =
    [("very-low", 100), ("low", 250), ("medium", 500), ("high", 750), ("very-high", 1000)];
/// The release of XPK whose objects these follow. Another only warns.
const XPK_VERSION: &str = "v1.16.0";

pub fn parts(cluster: &Cluster<'_>) -> Result<Vec<Part>> {
    let (name, capacity) = (cluster.subject.name, &cluster.gke.capacity);
    let (namespace, field) = (cluster.spec.namespace.as_deref().unwrap_or("default"), |label, pointer: &str| {
        (label, pointer.to_owned(), true)
    });
    let priority = |(name, value)| {
        (
            object("scheduling.k8s.io/v1", "PriorityClass", name, None, json!({ "value": value })),
            vec![("value", "/value".to_owned(), false)],
        )
    };
    let mut objects: Vec<Wanted> = PRIORITIES.map(priority).into();
    objects.push((object("v1", "Namespace", namespace, None, json!({})), Vec::new()));
    objects.push((object("v1", "ServiceAccount", XPK_ACCOUNT, Some(namespace), json!({})), Vec::new()));
    let (kind, reservation) = match capacity {
        Capacity::OnDemand => ("ON_DEMAND", None),
        Capacity::Spot => ("SPOT", None),
        Capacity::FlexStart => ("FLEX_START", None),
        Capacity::Reservation(name) => ("RESERVATION", Some(name.clone())),
        Capacity::Reservations(all) => {
            let names: Vec<&str> = all.iter().map(|(name, _)| name.as_str()).collect();
            ("RESERVATION", Some(names.join(",")))
        }
    };
    let map = |purpose: &str, data: Value| {
        object("v1", "ConfigMap", &format!("{name}-{purpose}-configmap"), Some("default"), json!({ "data": data }))
    };
    let data = json!({ "xpk_version": XPK_VERSION, "capacity_type": kind, "reservation_id": reservation });
    objects.push((
        map("metadata", data),
        vec![field("capacity", "/data/capacity_type"), field("reservation", "/data/reservation_id")],
    ));
    if let Some((accelerator, pools, hosts)) = pools::shape(cluster.spec) {
        let (device, (resource, each)) = (&accelerator.device_type, accelerator.resource());
        objects.push((
            map("resources", json!({ device: (pools * hosts).to_string() })),
            vec![field("machines", &format!("/data/{device}"))],
        ));
        let labels = match accelerator.hardware {
            Hardware::Tpu => {
                json!({ "cloud.google.com/gke-tpu-accelerator": accelerator.label, "cloud.google.com/gke-tpu-topology": accelerator.topology })
            }
            Hardware::Gpu => json!({ "cloud.google.com/gke-accelerator": accelerator.label }),
            Hardware::Cpu => Value::Null,
        };
        let flavor = format!("{pools}x{device}");
        let topology = field("topology", "/spec/nodeLabels/cloud.google.com~1gke-tpu-topology");
        objects.extend(gpus::objects(accelerator, namespace).into_iter().map(|object| (object, Vec::new())));
        let placed_by = gpus::has_rdma(accelerator).then_some(gpus::TOPOLOGY);
        let spec = json!({ "spec": { "nodeLabels": labels, "topologyName": placed_by } });
        objects.push((object(KUEUE, "ResourceFlavor", &flavor, None, spec), vec![topology]));
        // Only GPUs are asked for through a provisioning request. A TPU pool grows when its pods are pending.
        let is_provisioned = *capacity == Capacity::FlexStart && accelerator.hardware == Hardware::Gpu;
        if is_provisioned {
            let selector = json!([{ "key": "autoscaling.gke.io/provisioning-request", "valueFromProvisioningClassDetail": "ResizeRequestName" }]);
            let config = json!({ "provisioningClassName": "queued-provisioning.gke.io", "managedResources": [resource], "podSetUpdates": { "nodeSelector": selector } });
            let parameters =
                json!({ "apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "dws-config" });
            let check = json!({ "controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters });
            objects.push((
                object(KUEUE, "ProvisioningRequestConfig", "dws-config", None, json!({ "spec": config })),
                Vec::new(),
            ));
            objects.push((object(KUEUE, "AdmissionCheck", "dws-prov", None, json!({ "spec": check })), Vec::new()));
        }
        let quota = json!([{ "name": resource, "nominalQuota": quantity(u64::from(pools * hosts) * u64::from(each)) }]);
        let mut queue = json!({
            "namespaceSelector": {},
            "preemption": { "withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Never" },
            "resourceGroups": [{ "coveredResources": [resource], "flavors": [{ "name": flavor, "resources": quota }] }],
            "admissionChecksStrategy": is_provisioned.then(|| json!({ "admissionChecks": [{ "name": "dws-prov" }] })),
        });
        let first = "/spec/resourceGroups/0/flavors/0";
        let mut fields = vec![
            field("flavor", &format!("{first}/name")),
            field("quota", &format!("{first}/resources/0/nominalQuota")),
            field("check", "/spec/admissionChecksStrategy/admissionChecks/0/name"),
        ];
        if pools::has_heads(cluster) {
            let spec = json!({ "spec": { "nodeLabels": { POOL_LABEL: HEAD_POOL } } });
            objects.push((object(KUEUE, "ResourceFlavor", HEAD_FLAVOR, None, spec), Vec::new()));
            queue["resourceGroups"] = json!([queue["resourceGroups"][0], quota_of_heads()]);
            fields.push(field("flavor of heads", "/spec/resourceGroups/1/flavors/0/name"));
        }
        objects.push((object(KUEUE, "ClusterQueue", "cluster-queue", None, json!({ "spec": queue })), fields));
        let local = json!({ "spec": { "clusterQueue": "cluster-queue" } });
        objects.push((object(KUEUE, "LocalQueue", XPK_QUEUE, Some(namespace), local), Vec::new()));
    }
    inside::parts(cluster.view, cluster.subject.id, &objects)
}

/// XPK's, which admits eight at a time.
fn quota_of_heads() -> Value {
    let resources = json!([{ "name": "cpu", "nominalQuota": "480" }, { "name": "memory", "nominalQuota": "2T" }]);
    json!({ "coveredResources": ["cpu", "memory"], "flavors": [{ "name": HEAD_FLAVOR, "resources": resources }] })
}

/// As Kubernetes writes it back.
fn quantity(count: u64) -> String {
    if count.is_multiple_of(1000) { format!("{}k", count / 1000) } else { count.to_string() }
}
