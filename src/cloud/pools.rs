//! A cluster's node pools: the default one for the system, and one for each slice, under XPK's names.

use reqwest::Method;
use serde_json::{Value, json};

use super::gke::{Cluster, DEFAULT_POOL};
use super::gpus;
use super::part::{Fact, Need, Owner, Part, Request, Role, named, without_nulls};
use super::view::{Subject, View, description, is_marked};
use crate::error::Result;
use crate::manifest::spec::{Capacity, ClusterSpec, Gke};
use crate::names::accelerator::{Accelerator, Hardware};
use crate::remote::google::Api;
use crate::text::json::{items, word};

/// It says what the capacity is, where the API leaves the field out.
const CAPACITY_LABEL: &str = "mxb-capacity";
/// On a node, with the name of its pool.
pub const POOL_LABEL: &str = "cloud.google.com/gke-nodepool";
/// The pool for the heads of Pathways.
pub const HEAD_POOL: &str = "cpu-np";
const HEAD_MACHINE: &str = "n2-standard-64";
const MOST_HEADS: u32 = 20;
const SCOPES: [&str; 8] = [
    "cloud-platform",
    "devstorage.full_control",
    "devstorage.read_only",
    "logging.write",
    "monitoring",
    "service.management.readonly",
    "servicecontrol",
    "trace.append",
];

fn scopes(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("https://www.googleapis.com/auth/{name}")).collect()
}

/// How many groups of machines a run can have, and how many machines are in each.
pub fn shape(spec: &ClusterSpec) -> Option<(&Accelerator, u32, u32)> {
    let accelerator = spec.scheduling.accelerator.as_deref()?;
    let slices = spec.scheduling.slices.unwrap_or(1);
    Some(if accelerator.hardware == Hardware::Gpu {
        (accelerator, 1, slices)
    } else {
        (accelerator, slices, accelerator.hosts)
    })
}

/// What one pool holds.
struct Share {
    hosts: u32,
    /// Never [`Capacity::Reservations`].
    capacity: Capacity,
}

/// A slice is a pool. GPU machines share one, as far as their reservation and their rack reach.
fn shares(accelerator: &Accelerator, slices: u32, capacity: &Capacity) -> Vec<Share> {
    let parts = match capacity {
        Capacity::Reservations(all) => {
            all.iter().map(|(name, part)| (Capacity::Reservation(name.clone()), *part)).collect()
        }
        one => vec![(one.clone(), slices)],
    };
    let most_slices = match accelerator.hardware {
        Hardware::Gpu if gpus::is_rack(accelerator) => gpus::HOSTS_IN_RACK,
        Hardware::Gpu => u32::MAX,
        Hardware::Tpu | Hardware::Cpu => 1,
    };
    let mut shares = Vec::new();
    for (capacity, mut left) in parts {
        while left > 0 {
            let taken = left.min(most_slices);
            shares.push(Share { hosts: taken * accelerator.hosts, capacity: capacity.clone() });
            left -= taken;
        }
    }
    shares
}

/// Clusters in one region share the policy of a shape, so one that fits is used whoever made it.
pub fn policy(view: &View<'_>, subject: &Subject<'_>, spec: &ClusterSpec, gke: &Gke) -> Result<Vec<Part>> {
    let Some((accelerator, ..)) = shape(spec) else { return Ok(Vec::new()) };
    let Some(name) = accelerator.policy_name() else { return Ok(Vec::new()) };
    let manifest = view.project.manifest;
    let collection = format!("projects/{}/regions/{}/resourcePolicies", subject.project, gke.region());
    let body = json!({
        "name": name,
        "description": description(manifest),
        "workloadPolicy": { "type": "HIGH_THROUGHPUT", "acceleratorTopology": accelerator.topology },
    });
    let path = format!("{collection}/{name}");
    let mut part = view.resource(subject, Api::Compute, format!("workload policy {name}"), path, (collection, body))?;
    part.fixed("topology", "/workloadPolicy/acceleratorTopology", &accelerator.topology);
    part.owner = Owner::Shared;
    part.role = Role::Policy;
    if !part.found.as_ref().is_some_and(|found| is_marked(manifest, found)) {
        part.delete = None;
    }
    Ok(vec![part])
}

pub fn default_body(cluster: &Cluster<'_>) -> Value {
    let mut labels = cluster.view.labels();
    labels["gke_product_type"] = json!("xpk");
    let account = cluster.account();
    without_nulls(json!({
        "name": DEFAULT_POOL,
        "networkConfig": cluster.private().map(|private| json!({ "enablePrivateNodes": private })),
        "initialNodeCount": cluster.gke.cpu_nodes,
        "config": {
            "machineType": cluster.gke.cpu_machine,
            // An account of its own is held back by its roles.
            "oauthScopes": scopes(if account.is_some() { &SCOPES[..1] } else { &SCOPES[1..] }),
            "serviceAccount": account,
            "resourceLabels": labels,
        },
        "autoscaling": {
            "enabled": true,
            "locationPolicy": "BALANCED",
            "totalMinNodeCount": 1,
            "totalMaxNodeCount": 1000,
        },
        "management": { "autoRepair": true, "autoUpgrade": true },
    }))
}

impl Capacity {
    pub(super) fn word(&self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
            Self::FlexStart => "flex-start",
            Self::Reservation(_) | Self::Reservations(_) => "reservation",
        }
    }
}

fn capacity_of(pool: &Value) -> String {
    let config = &pool["config"];
    match config["reservationAffinity"]["values"][0].as_str() {
        Some(name) => format!("reservation {name}"),
        None if config["spot"] == true => "spot".to_owned(),
        None if config["flexStart"] == true => "flex-start".to_owned(),
        None => config["resourceLabels"][CAPACITY_LABEL].as_str().unwrap_or("on-demand").to_owned(),
    }
}

/// A slice of one machine has no placement, and so differs from a larger one by nothing but its size.
fn placement_of(pool: &Value) -> Value {
    let policy = &pool["placementPolicy"];
    json!(policy["policyName"].as_str().or(policy["tpuTopology"].as_str()))
}

fn has_network_profile(accelerator: &Accelerator) -> bool {
    accelerator.device_type.starts_with("v6e") || gpus::has_rdma(accelerator)
}

/// The `config` of a slice's pool.
fn node_config(cluster: &Cluster<'_>, accelerator: &Accelerator, capacity: &Capacity) -> Value {
    let is_gpu = accelerator.hardware == Hardware::Gpu;
    let mut labels = cluster.view.labels();
    labels[CAPACITY_LABEL] = json!(capacity.word());
    let mut config = json!({
        "machineType": accelerator.machine_type,
        "gvnic": { "enabled": true },
        "oauthScopes": scopes(if is_gpu { &SCOPES[..1] } else { &SCOPES }),
        "serviceAccount": cluster.account(),
        "resourceLabels": labels,
    });
    if gpus::has_rdma(accelerator) {
        config["diskType"] = json!("hyperdisk-balanced");
    }
    if gpus::has_rdma(accelerator) && !gpus::is_rack(accelerator) {
        config["gpuDirectConfig"] = json!({ "gpuDirectStrategy": "RDMA" });
    }
    if has_network_profile(accelerator) {
        config["labels"] = json!({ "cloud.google.com/gke-networking-dra-driver": "true" });
    }
    match capacity {
        Capacity::OnDemand | Capacity::Reservations(_) => {}
        Capacity::Spot => config["spot"] = json!(true),
        Capacity::FlexStart => {
            config["flexStart"] = json!(true);
            config["reservationAffinity"] = json!({ "consumeReservationType": "NO_RESERVATION" });
        }
        Capacity::Reservation(name) => {
            config["reservationAffinity"] = json!({
                "consumeReservationType": "SPECIFIC_RESERVATION",
                "key": "compute.googleapis.com/reservation-name",
                "values": [name],
            });
        }
    }
    if is_gpu {
        config["accelerators"] = json!([{
            "acceleratorType": accelerator.label,
            "acceleratorCount": accelerator.chips_per_host.to_string(),
            "gpuDriverInstallationConfig": { "gpuDriverVersion": "LATEST" },
        }]);
    }
    if cluster.workload_pool().is_some() {
        config["workloadMetadataConfig"] = json!({ "mode": "GKE_METADATA" });
    }
    config
}

fn slice_body(cluster: &Cluster<'_>, name: &str, accelerator: &Accelerator, share: &Share) -> Value {
    let hosts = share.hosts;
    let is_flex = share.capacity == Capacity::FlexStart;
    let is_multi_host_tpu = accelerator.hardware == Hardware::Tpu && hosts > 1;
    let mut body = json!({
        "name": name,
        "locations": [cluster.gke.zone],
        "initialNodeCount": if is_flex { 0 } else { hosts },
        "config": node_config(cluster, accelerator, &share.capacity),
    });
    if is_flex {
        body["autoscaling"] = json!({ "enabled": true, "locationPolicy": "ANY", "maxNodeCount": hosts });
    }
    if is_flex && accelerator.hardware == Hardware::Gpu {
        body["queuedProvisioning"] = json!({ "enabled": true });
    }
    body["management"] = json!({ "autoRepair": !is_flex, "autoUpgrade": true });
    if is_multi_host_tpu {
        body["maxPodsConstraint"] = json!({ "maxPodsPerNode": "15" });
    }
    if let Some(policy) = accelerator.policy_name() {
        body["placementPolicy"] = json!({ "policyName": policy });
    } else if is_multi_host_tpu {
        body["placementPolicy"] = json!({ "type": "COMPACT", "tpuTopology": accelerator.topology });
    } else if gpus::has_rdma(accelerator) && !is_flex {
        body["placementPolicy"] = json!({ "type": "COMPACT" });
    }
    if has_network_profile(accelerator) {
        body["networkConfig"] = json!({ "acceleratorNetworkProfile": "auto" });
    }
    if cluster.gke.private {
        body["networkConfig"]["enablePrivateNodes"] = json!(true);
    }
    body
}

/// The cluster's own answer holds its pools, so these cost no request.
pub fn parts(cluster: &Cluster<'_>) -> Vec<Part> {
    let found = &cluster.found["nodePools"];
    let prefix = format!("{}-np-", cluster.subject.name);
    let mut parts = Vec::new();
    if named(found, DEFAULT_POOL).is_some() {
        parts.push(default_pool(cluster));
    }
    if let Some(accelerator) = cluster.spec.scheduling.accelerator.as_deref() {
        let slices = cluster.spec.scheduling.slices.unwrap_or(1);
        for (index, share) in shares(accelerator, slices, &cluster.gke.capacity).iter().enumerate() {
            parts.push(slice_pool(cluster, &format!("{prefix}{index}"), accelerator, share));
        }
    }
    if has_heads(cluster) {
        parts.push(head_pool(cluster));
    }
    for pool in &mut parts {
        close(cluster, pool);
        pool.is_disruptive |= pool.found.is_some() && cluster.gains_lustre();
    }
    for pool in items(found) {
        let name = word(&pool["name"]);
        if !name.starts_with(&prefix) {
            continue;
        }
        let mut pool = pool_part(cluster, name, &Value::Null);
        if pool.owner == Owner::Ours && parts.iter().all(|wanted| wanted.path != pool.path) {
            pool.is_surplus = true;
            parts.push(pool);
        }
    }
    parts
}

fn pool_part(cluster: &Cluster<'_>, name: &str, body: &Value) -> Part {
    let collection = format!("{}/nodePools", cluster.path);
    let path = format!("{collection}/{name}");
    let found = named(&cluster.found["nodePools"], name).cloned();
    let create = (collection, json!({ "nodePool": body }));
    let mut part = cluster.view.part(&cluster.subject, Api::Container, format!("pool {name}"), path, found, create);
    part.busy_while("/status", &["PROVISIONING", "STOPPING"]);
    part
}

fn update(pool: &Part, mut change: Value) -> Request {
    change["nodeVersion"] = pool.at("/version");
    change["imageType"] = pool.at("/config/imageType");
    Request::google(Api::Container, Method::PUT, &pool.path, without_nulls(change))
}

fn call(pool: &Part, method: &str, body: Value) -> Request {
    Request::google(Api::Container, Method::POST, format!("{}:{method}", pool.path), body)
}

/// Taking away their addresses makes the machines anew.
fn close(cluster: &Cluster<'_>, pool: &mut Part) {
    let request = update(pool, json!({ "nodeNetworkConfig": { "enablePrivateNodes": true } }));
    let mut fact = Fact::new("private", cluster.private(), pool.at("/networkConfig/enablePrivateNodes"), Some(request));
    fact.is_routine = true;
    pool.is_disruptive |= pool.found.is_some() && fact.differs();
    pool.facts.push(fact);
}

fn default_pool(cluster: &Cluster<'_>) -> Part {
    let mut pool = pool_part(cluster, DEFAULT_POOL, &default_body(cluster));
    let resize = update(&pool, json!({ "machineType": cluster.gke.cpu_machine }));
    pool.field("cpu-machine", "/config/machineType", &cluster.gke.cpu_machine, resize);
    pool.owner = Owner::Ours;
    pool.is_disruptive = pool.need() == Need::Update;
    pool
}

/// Whether it has the pool for the heads of Pathways. Once made, that stays, since it costs nothing while it is empty.
pub fn has_heads(cluster: &Cluster<'_>) -> bool {
    let manifest = cluster.view.project.manifest;
    let mut runs = manifest.graph.dependents(cluster.subject.id).filter_map(|id| manifest.run(id).ok());
    let has_tpus = shape(cluster.spec).is_some_and(|(accelerator, ..)| accelerator.hardware == Hardware::Tpu);
    let exists = named(&cluster.found["nodePools"], HEAD_POOL).is_some_and(|pool| is_marked(manifest, pool));
    has_tpus && (cluster.gke.pathways || exists || runs.any(|run| run.pathways.is_some()))
}

fn head_pool(cluster: &Cluster<'_>) -> Part {
    let mut body = default_body(cluster);
    body["name"] = json!(HEAD_POOL);
    body["locations"] = json!([cluster.gke.zone]);
    body["initialNodeCount"] = json!(0);
    body["config"]["machineType"] = json!(HEAD_MACHINE);
    body["config"]["oauthScopes"] = json!(scopes(&SCOPES));
    body["autoscaling"] = json!({ "enabled": true, "totalMinNodeCount": 0, "totalMaxNodeCount": MOST_HEADS });
    if cluster.workload_pool().is_some() {
        body["config"]["workloadMetadataConfig"] = json!({ "mode": "GKE_METADATA" });
    }
    let mut pool = pool_part(cluster, HEAD_POOL, &body);
    // One that XPK or Cluster Toolkit has made serves as it is.
    pool.owner = Owner::Ours;
    pool.compare("machine", HEAD_MACHINE, Value::Null, None);
    pool.replace_if_failed();
    pool
}

fn slice_pool(cluster: &Cluster<'_>, name: &str, accelerator: &Accelerator, share: &Share) -> Part {
    let hosts = share.hosts;
    let body = slice_body(cluster, name, accelerator, share);
    let mut pool = pool_part(cluster, name, &body);
    let found = pool.found.clone().unwrap_or_default();
    pool.fixed("machine", "/config/machineType", &accelerator.machine_type);
    pool.fixed("zone", "/locations", &body["locations"]);
    pool.compare("placement", placement_of(&body), placement_of(&found), None);
    pool.compare("capacity", capacity_of(&body), json!(capacity_of(&found)), None);
    pool.fixed("account", "/config/serviceAccount", cluster.chosen_account()).routine();
    pool.replace_if_failed();

    let size;
    let resize;
    if share.capacity == Capacity::FlexStart {
        size = &found["autoscaling"]["maxNodeCount"];
        resize = call(&pool, "setAutoscaling", json!({ "autoscaling": body["autoscaling"] }));
    } else {
        size = &found["initialNodeCount"];
        resize = call(&pool, "setSize", json!({ "nodeCount": hosts }));
    }
    let machines = size.as_u64().unwrap_or(0);
    let fix = if accelerator.hardware == Hardware::Tpu { None } else { Some(resize) };
    pool.compare("machines", hosts, json!(machines), fix);

    let metadata = &body["config"]["workloadMetadataConfig"];
    let switch = update(&pool, json!({ "workloadMetadataConfig": metadata }));
    let mode = pool.at("/config/workloadMetadataConfig/mode");
    let identity = Fact::new("workload identity", &metadata["mode"], mode, Some(switch));
    let is_switched = pool.found.is_some() && identity.differs();
    pool.facts.push(identity);
    pool.is_disruptive = is_switched || machines > u64::from(hosts);
    pool
}
