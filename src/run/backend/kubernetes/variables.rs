//! A pod's environment: the run's own, its secrets, and what lets its hosts find each other.

use serde_json::{Value, json};

use super::blueprint::{Blueprint, escape};
use super::fabric::APERTURE;
use super::names::{HEAD_JOB, INDEX_KEY, REPLICATED_JOB, SLICE_KEY};
use super::rdma;
use crate::error::Result;
use crate::image::pinned;
use crate::names::accelerator::{Accelerator, Fabric, Hardware};
use crate::project::{Known, Project};
use crate::run::job::Job;
use crate::run::pathways::{PLATFORMS, PROXY_PORT};
use crate::run::variables::{self, Seat, Variables};

/// The names of more hosts would not fit into one variable, and are left to GKE.
const MOST_LISTED_HOSTS: u32 = 512;
const LIBRARIES: &str = "LD_LIBRARY_PATH";
const DRIVER: &str = "/usr/local/nvidia/lib64";
const SLICE: &str = "$(MXB_SLICE)";
const INDEX: &str = "$(MXB_INDEX)";

pub(super) fn of(blueprint: &Blueprint<'_>) -> Vec<Value> {
    // A reference reaches only the variables before it.
    let mut list = Vec::new();
    if blueprint.site.has_jobset {
        list.push(from_annotation("MXB_SLICE", SLICE_KEY));
    } else {
        list.push(json!({ "name": "MXB_SLICE", "value": "0" }));
    }
    list.push(from_annotation("MXB_INDEX", INDEX_KEY));

    let mut values = of_hardware(blueprint);
    if let Some(seconds) = blueprint.linger_seconds() {
        set(&mut values, "MXB_LINGER", seconds);
    }
    for (name, value) in &blueprint.container.variables {
        values.insert(name.clone(), escape(value));
    }
    if let Some(libraries) = &blueprint.libraries {
        set(&mut values, LIBRARIES, escape(libraries));
    }
    for (name, value) in values {
        list.push(json!({ "name": name, "value": value }));
    }

    for (name, origin) in &blueprint.job.spec.secrets {
        let reference = match &origin.in_cluster {
            Some((secret, key)) => json!({ "name": secret, "key": key }),
            None => json!({ "name": blueprint.secret_name(), "key": name }),
        };
        list.push(json!({ "name": name, "valueFrom": { "secretKeyRef": reference } }));
    }
    list
}

fn from_annotation(name: &str, key: &str) -> Value {
    from_field(name, &format!("metadata.annotations['{key}']"))
}

pub(super) fn from_field(name: &str, path: &str) -> Value {
    json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } })
}

fn set(variables: &mut Variables, name: &str, value: impl ToString) {
    variables.insert(name.to_owned(), value.to_string());
}

fn of_hardware(blueprint: &Blueprint<'_>) -> Variables {
    let job = blueprint.job;
    if job.pathways().is_some() {
        return of_pathways_client(blueprint);
    }
    let coordinator = blueprint.address("0", "0");
    if job.hardware() == Hardware::Tpu {
        return of_tpu(blueprint, &coordinator);
    }
    let mut variables = Variables::new();
    if blueprint.site.has_jobset {
        set(&mut variables, "JOBSET_NAME", blueprint.name);
        set(&mut variables, "REPLICATED_JOB_NAME", REPLICATED_JOB);
    }
    if let Some(accelerator) = job.accelerator()
        && accelerator.hardware == Hardware::Gpu
    {
        variables.extend(of_gpu(accelerator));
    }
    if rdma::lacks_nvlink(job, blueprint.site) {
        set(&mut variables, "NCCL_MNNVL_ENABLE", 0);
    }
    let seat = Seat { slice: SLICE, index: INDEX, coordinator: &coordinator };
    variables.extend(variables::of_host(job, &seat));
    variables
}

fn of_pathways_client(blueprint: &Blueprint<'_>) -> Variables {
    let head = format!("{0}-{HEAD_JOB}-0-0.{0}", blueprint.name);
    let mut variables = Variables::new();
    set(&mut variables, PLATFORMS, "proxy,cpu");
    set(&mut variables, "JAX_BACKEND_TARGET", format!("grpc://{head}:{PROXY_PORT}"));
    set(&mut variables, "XCLOUD_ENVIRONMENT", "GCP");
    set(&mut variables, "PATHWAYS_HEAD", head);
    variables
}

fn of_tpu(blueprint: &Blueprint<'_>, coordinator: &str) -> Variables {
    let job = blueprint.job;
    let mut variables = Variables::new();
    if job.hosts_per_slice <= MOST_LISTED_HOSTS {
        let address = |index: u32| blueprint.address(SLICE, &index.to_string());
        let hosts: Vec<String> = (0..job.hosts_per_slice).map(address).collect();
        set(&mut variables, "TPU_WORKER_ID", INDEX);
        set(&mut variables, "TPU_WORKER_HOSTNAMES", hosts.join(","));
    }
    variables.extend(variables::of_slices(job, SLICE, coordinator));
    variables
}

/// GKE mounts the GPU's driver into a pod, and leaves it to the pod to look there. The image's own places follow.
pub(super) fn libraries(project: &Project<'_>, job: &Job<'_>, known: &Known<'_>) -> Result<Option<String>> {
    if job.accelerator().is_none_or(|accelerator| accelerator.hardware != Hardware::Gpu) {
        return Ok(None);
    }
    let own = match job.variable(LIBRARIES) {
        Some(own) => Some(own.to_owned()),
        None => pinned::inherited_variable(project, job.image()?, known, LIBRARIES)?,
    };
    let mut paths = vec![DRIVER];
    paths.extend(own.iter().flat_map(|own| own.split(':')).filter(|path| *path != DRIVER));
    Ok(Some(paths.join(":")))
}

fn of_gpu(accelerator: &Accelerator) -> Variables {
    let mut variables = Variables::new();
    set(&mut variables, "GPUS_PER_NODE", accelerator.chips_per_host);
    let gpu_direct = match accelerator.fabric {
        Fabric::Host => return variables,
        Fabric::Tcpx => "tcpx",
        Fabric::Tcpxo => "tcpxo",
        Fabric::Rdma => "rdma",
    };
    set(&mut variables, "USE_GPUDIRECT", gpu_direct);
    if accelerator.fabric == Fabric::Tcpxo {
        set(&mut variables, "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY", APERTURE);
    }
    variables
}
