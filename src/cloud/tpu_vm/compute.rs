//! Slices in Compute Engine. One of a single host is an instance. A larger one is a group, with a template and a policy.

use reqwest::Method;
use serde_json::{Value, json};

use super::{CLUSTER_LABEL, Fleet, GROUP_LABEL, SCOPE, Setting, account_name};
use crate::cloud::part::{Condition, Need, Owner, Part, Request, last_name, without_nulls};
use crate::cloud::view::description;
use crate::error::Result;
use crate::manifest::spec::Capacity;
use crate::remote::google::Api;
use crate::remote::kubernetes::with_query;
use crate::text::json::{items, word};

const IMAGES: &str = "projects/ubuntu-os-accelerator-images/global/images/family";
const DISK_GIB: u32 = 100;
/// The longest that Google lets one flex-start instance wait.
const WAIT_SECONDS: &str = "7200";
/// The API does not give back which image a disk was made from, or how large it was asked to be.
const DISK_KEY: &str = "mxb-boot-disk";
const OS_LOGIN_KEY: &str = "enable-oslogin";
const ENDED: [&str; 5] = ["STOPPING", "STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED"];

/// One entry of the metadata of an instance or a template.
pub(super) fn metadata_value<'a>(properties: &'a Value, key: &str) -> &'a Value {
    let entry = items(&properties["metadata"]["items"]).iter().find(|entry| entry["key"] == key);
    entry.map_or(&Value::Null, |entry| &entry["value"])
}

fn scheduling(capacity: &Capacity, lease_seconds: u64) -> Value {
    let (model, at_end) = match capacity {
        Capacity::OnDemand => ("STANDARD", None),
        Capacity::Spot => ("SPOT", Some("STOP")),
        Capacity::FlexStart => ("FLEX_START", Some("DELETE")),
        Capacity::Reservation(_) | Capacity::Reservations(_) => ("RESERVATION_BOUND", Some("DELETE")),
    };
    let mut scheduling = json!({
        "onHostMaintenance": "TERMINATE",
        "provisioningModel": model,
        "instanceTerminationAction": at_end,
        "automaticRestart": !matches!(capacity, Capacity::Spot | Capacity::FlexStart),
    });
    if *capacity == Capacity::FlexStart {
        scheduling["maxRunDuration"] = json!({ "seconds": lease_seconds.to_string() });
    }
    scheduling
}

fn reservation_affinity(capacity: &Capacity) -> Value {
    match capacity {
        Capacity::Reservation(name) => json!({
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [name],
        }),
        Capacity::FlexStart => json!({ "consumeReservationType": "NO_RESERVATION" }),
        Capacity::OnDemand | Capacity::Spot | Capacity::Reservations(_) => Value::Null,
    }
}

impl Fleet<'_> {
    pub(super) fn in_zone(&self, collection: &str) -> String {
        format!("projects/{}/zones/{}/{collection}", self.subject.project, self.vm.zone)
    }

    fn in_region(&self, collection: &str) -> String {
        format!("projects/{}/regions/{}/{collection}", self.subject.project, self.vm.region())
    }

    pub(super) fn has_groups(&self) -> bool {
        !self.vm.is_queued && self.accelerator.hosts > 1
    }

    /// Those that are slices, and those that its groups have made.
    pub(super) fn instances(&self) -> Result<Vec<Value>> {
        let filter = format!("labels.{CLUSTER_LABEL}={}", self.subject.name);
        self.list(Api::Compute, &with_query(&self.in_zone("instances"), &[("filter", &filter)]), "items")
    }

    /// The instances of one slice, by name.
    pub(super) fn members(&self, slice: u32) -> Result<Vec<Value>> {
        let name = self.slice_name(slice);
        let mut members = self.instances()?;
        members.retain(|instance| match self.has_groups() {
            true => word(&instance["name"]).rsplit_once('-').is_some_and(|(group, _)| group == name),
            false => instance["name"] == name,
        });
        members.sort_by(|a, b| word(&a["name"]).cmp(word(&b["name"])));
        Ok(members)
    }

    fn boot_image(&self) -> String {
        let is_tpu7x = self.accelerator.family() == "tpu7x";
        match &self.vm.image {
            Some(image) if image.contains('/') => image.clone(),
            Some(family) => format!("{IMAGES}/{family}"),
            None if is_tpu7x => format!("{IMAGES}/ubuntu-accel-2404-amd64-tpu-tpu7x"),
            None => format!("{IMAGES}/ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"),
        }
    }

    /// What an instance and a template have in common.
    fn properties(&self) -> Result<Value> {
        let (network, subnet) = self.network()?;
        let access = json!([{ "name": "external-nat", "type": "ONE_TO_ONE_NAT" }]);
        let image = self.boot_image();
        let gibibytes = self.vm.disk_gib.unwrap_or(DISK_GIB);
        let mut metadata = self.login_metadata()?;
        metadata.insert(DISK_KEY, format!("{} of {gibibytes} GiB", word(&last_name(&json!(image)))));
        let entries: Value = metadata.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect();
        // The newer machines take no other kind of disk, and v5p does not take this one.
        let disk_type = if self.accelerator.family() == "v5p" { "pd-balanced" } else { "hyperdisk-balanced" };
        let disk = json!({ "sourceImage": image, "diskSizeGb": gibibytes.to_string(), "diskType": disk_type });
        let account = self.vm.service_account.as_deref().unwrap_or("default");
        Ok(json!({
            "machineType": self.accelerator.machine_type,
            "disks": [{ "boot": true, "autoDelete": true, "initializeParams": disk }],
            "networkInterfaces": [without_nulls(json!({
                "network": network,
                "subnetwork": subnet,
                "accessConfigs": if self.vm.private { Value::Null } else { access },
            }))],
            "serviceAccounts": [{ "email": account, "scopes": [SCOPE] }],
            "scheduling": scheduling(&self.vm.capacity, self.vm.lease.as_secs()),
            "reservationAffinity": reservation_affinity(&self.vm.capacity),
            "metadata": { "items": entries },
            "labels": self.labels(),
            "tags": { "items": [self.tag()] },
        }))
    }

    /// `pointer` leads to the properties in what was found.
    fn compare_properties(&self, part: &mut Part, pointer: &str, wanted: &Value) {
        let found = part.at(pointer);
        let facts: [Setting; 9] = [
            ("machine", |own| last_name(&own["machineType"])),
            ("network", |own| last_name(&own["networkInterfaces"][0]["network"])),
            ("subnet", |own| last_name(&own["networkInterfaces"][0]["subnetwork"])),
            ("private", |own| json!(items(&own["networkInterfaces"][0]["accessConfigs"]).is_empty())),
            ("reservation", |own| own["reservationAffinity"]["values"][0].clone()),
            ("lease in seconds", |own| own["scheduling"]["maxRunDuration"]["seconds"].clone()),
            ("boot disk", |own| metadata_value(own, DISK_KEY).clone()),
            ("service-account", |own| account_name(&own["serviceAccounts"][0]["email"])),
            ("os-login", |own| json!(metadata_value(own, OS_LOGIN_KEY) == "TRUE")),
        ];
        for (label, read) in facts {
            part.compare(label, read(wanted), read(&found), None);
        }
        self.compare_labels(part, &format!("{pointer}/labels"));
    }

    /// `body` gets the name and the mark.
    fn part(&self, noun: &str, collection: String, name: &str, found: Option<Value>, mut body: Value) -> Part {
        body["name"] = json!(name);
        body["description"] = json!(description(self.view.project.manifest));
        let path = format!("{collection}/{name}");
        self.view.part(&self.subject, Api::Compute, format!("{noun} {name}"), path, found, (collection, body))
    }

    fn read_part(&self, noun: &str, collection: String, name: &str, body: Value) -> Result<Part> {
        let found = self.view.get(Api::Compute, &format!("{collection}/{name}"))?;
        Ok(self.part(noun, collection, name, found, body))
    }

    /// The template and the policy that its groups are made from.
    pub(super) fn patterns(&self) -> Result<Vec<Part>> {
        let name = self.subject.name;
        let mut properties = self.properties()?;
        properties["labels"][GROUP_LABEL] = json!("true");
        let body = json!({ "properties": properties });
        let mut template = self.read_part("instance template", self.in_region("instanceTemplates"), name, body)?;
        self.compare_properties(&mut template, "/properties", &properties);

        let topology = &self.accelerator.topology;
        let body = json!({ "workloadPolicy": { "type": "HIGH_THROUGHPUT", "acceleratorTopology": topology } });
        let mut policy = self.read_part("workload policy", self.in_region("resourcePolicies"), name, body)?;
        policy.fixed("topology", "/workloadPolicy/acceleratorTopology", topology);

        let parts = vec![template, policy];
        Ok(if self.has_groups() { parts } else { surplus(parts) })
    }

    /// One for each slice, and those of the cluster that it no longer wants.
    pub(super) fn machines(&self) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        if self.has_groups() {
            let is_outdated = self.patterns()?.iter().any(|pattern| pattern.need() == Need::Replace);
            for slice in 0..self.slices {
                parts.push(self.group(slice, is_outdated)?);
            }
        } else if !self.vm.is_queued {
            parts = self.view.project.session.http.pool.map(&Vec::from_iter(0..self.slices), |n| self.instance(*n))?;
        }

        let mut others = Vec::new();
        for (noun, collection, found) in
            [("instance", "instances", self.instances()?), ("instance group", "instanceGroupManagers", self.groups()?)]
        {
            for resource in found.into_iter().filter(|resource| resource["labels"][GROUP_LABEL].is_null()) {
                let name = word(&resource["name"]).to_owned();
                others.push(self.part(noun, self.in_zone(collection), &name, Some(resource), json!({})));
            }
        }
        others.retain(|other| parts.iter().all(|wanted| wanted.path != other.path));
        parts.extend(surplus(others));
        Ok(parts)
    }

    /// Those that have the name of one of its slices.
    fn groups(&self) -> Result<Vec<Value>> {
        let is_slice = |(cluster, slice): (&str, &str)| cluster == self.subject.name && slice.parse::<u32>().is_ok();
        let mut groups = self.list(Api::Compute, &self.in_zone("instanceGroupManagers"), "items")?;
        groups.retain(|group| word(&group["name"]).rsplit_once('-').is_some_and(is_slice));
        Ok(groups)
    }

    fn instance(&self, slice: u32) -> Result<Part> {
        let mut body = self.properties()?;
        let zone = &self.vm.zone;
        body["machineType"] = json!(format!("zones/{zone}/machineTypes/{}", self.accelerator.machine_type));
        let disk_type = &mut body["disks"][0]["initializeParams"]["diskType"];
        *disk_type = json!(format!("zones/{zone}/diskTypes/{}", word(disk_type)));
        if self.vm.capacity == Capacity::FlexStart {
            body["params"] = json!({ "requestValidForDuration": { "seconds": WAIT_SECONDS } });
        }
        let mut part = self.read_part("instance", self.in_zone("instances"), &self.slice_name(slice), body.clone())?;
        self.compare_properties(&mut part, "", &body);
        part.busy_while("/status", &["PENDING", "PROVISIONING", "STAGING", "REPAIRING", "STOPPING", "SUSPENDING"]);
        match word(&part.at("/status")) {
            "PENDING" => part.condition = Condition::AwaitsCapacity,
            state if ENDED.contains(&state) && self.vm.is_preemptible() => self.note_end(&mut part, state),
            state if ENDED.contains(&state) => {
                let start = Request::google(Api::Compute, Method::POST, format!("{}/start", part.path), Value::Null);
                part.compare("state", "running", json!("stopped"), Some(start)).routine();
            }
            _ => {}
        }
        Ok(part)
    }

    fn group(&self, slice: u32, is_outdated: bool) -> Result<Part> {
        let name = self.slice_name(slice);
        let own = |collection| format!("{}/{}", self.in_region(collection), self.subject.name);
        let hosts = self.accelerator.hosts;
        let body = json!({
            "baseInstanceName": name,
            "instanceTemplate": own("instanceTemplates"),
            "targetSize": hosts,
            "targetSizePolicy": { "mode": "BULK" },
            "instanceLifecyclePolicy": { "defaultActionOnFailure": "DO_NOTHING" },
            "resourcePolicies": { "workloadPolicy": own("resourcePolicies") },
        });
        let found = self.groups()?.into_iter().find(|group| group["name"] == name);
        let mut part = self.part("instance group", self.in_zone("instanceGroupManagers"), &name, found, body);
        part.compare("hosts", hosts, Value::Null, None);
        if is_outdated {
            part.compare("template", "current", json!("outdated"), None).routine();
        } else if part.found.is_some() {
            self.note_state(&mut part, &self.members(slice)?);
        }
        Ok(part)
    }

    /// A group mends nothing by itself, and a slice is no use without every host.
    fn note_state(&self, group: &mut Part, members: &[Value]) {
        let bulk = group.at("/status/bulkInstanceOperation");
        let topology = group.at("/status/appliedAcceleratorTopologies/0/state");
        let running = members.iter().filter(|member| member["status"] == "RUNNING").count();
        let is_whole = running == self.accelerator.hosts as usize;
        if bulk["inProgress"] == true {
            let cause = word(&bulk["lastProgressCheck"]["error"]["errors"][0]["message"]);
            group.busy = Some(format!("waiting for capacity {cause}").trim_end().to_owned());
            group.condition = Condition::AwaitsCapacity;
        } else if let Some(ended) = members.iter().find(|member| ENDED.contains(&word(&member["status"]))) {
            self.note_end(group, word(&ended["status"]));
        } else if topology == "FAILED" {
            self.note_end(group, "failed");
            group.condition = if running == 0 { Condition::Failed } else { Condition::Sound };
        } else if members.len() < self.accelerator.hosts as usize && group.at("/status/isStable") == true {
            self.note_end(group, "incomplete");
        } else if !is_whole || matches!(word(&topology), "ACTIVATING" | "REACTIVATING" | "INCOMPLETE") {
            group.busy = Some("starting".to_owned());
            group.condition = Condition::AwaitsCapacity;
        }
    }
}

/// Those of `parts` that exist and are the project's, to be deleted.
pub(super) fn surplus(mut parts: Vec<Part>) -> Vec<Part> {
    parts.retain(|part| part.found.is_some() && part.owner == Owner::Ours);
    for part in &mut parts {
        part.is_surplus = true;
        part.facts.clear();
    }
    parts
}
