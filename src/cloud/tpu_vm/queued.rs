//! Slices in the Cloud TPU API. One queued resource asks for them all, and makes a node for each.

use reqwest::Method;
use serde_json::{Value, json};

use super::compute::surplus;
use super::{Fleet, SCOPE, Setting, account_name};
use crate::cloud::part::{Condition, Part, Request, last_name, without_nulls};
use crate::error::Result;
use crate::manifest::spec::Capacity;
use crate::remote::google::Api;
use crate::text::json::word;

const NODE: &str = "/tpu/nodeSpec/0/node";
const ENDED: [&str; 4] = ["PREEMPTED", "TERMINATED", "STOPPED", "HIDDEN"];

impl Fleet<'_> {
    fn location(&self) -> String {
        format!("projects/{}/locations/{}", self.subject.project, self.vm.zone)
    }

    pub(super) fn node_path(&self, slice: u32) -> String {
        format!("{}/nodes/{}", self.location(), self.slice_name(slice))
    }

    /// One for each slice. That of a slice that does not exist is null.
    pub(super) fn nodes(&self) -> Result<Vec<Value>> {
        let read = |slice: &u32| Ok(self.view.get(Api::Tpu, &self.node_path(*slice))?.unwrap_or_default());
        self.view.project.session.http.pool.map(&Vec::from_iter(0..self.slices), read)
    }

    fn runtime_version(&self) -> &str {
        self.vm.image.as_deref().unwrap_or(match self.accelerator.family() {
            "v6e" => "v2-alpha-tpuv6e",
            "v5p" => "v2-alpha-tpuv5",
            "v5litepod" => "v2-alpha-tpuv5-lite",
            _ => "tpu-ubuntu2204-base",
        })
    }

    fn node(&self) -> Result<Value> {
        let (network, subnet) = self.network()?;
        let mut node = json!({
            "runtimeVersion": self.runtime_version(),
            "networkConfig": { "network": network, "subnetwork": subnet, "enableExternalIps": !self.vm.private },
            "serviceAccount": { "email": self.vm.service_account, "scope": [SCOPE] },
            "metadata": self.login_metadata()?,
            "labels": self.labels(),
            "tags": [self.tag()],
        });
        // A count of chips stands for one shape, where a cube has several.
        match self.accelerator.family() {
            family @ ("v4" | "v5p") => {
                node["acceleratorConfig"] =
                    json!({ "type": family.to_uppercase(), "topology": self.accelerator.topology });
            }
            _ => node["acceleratorType"] = json!(self.accelerator.device_type),
        }
        Ok(without_nulls(node))
    }

    /// Only the alpha version of the API has flex-start.
    fn request(&self, node: &Value) -> (Api, Value) {
        let mut spec = json!({ "parent": self.location(), "node": node });
        let is_alpha = self.vm.capacity == Capacity::FlexStart;
        if self.slices == 1 {
            spec["nodeId"] = json!(self.slice_name(0));
        } else {
            let field = if is_alpha { "multiNodeParams" } else { "multisliceParams" };
            spec[field] = json!({ "nodeCount": self.slices, "nodeIdPrefix": self.subject.name });
        }
        let mut body = json!({ "tpu": { "nodeSpec": [spec] } });
        match &self.vm.capacity {
            Capacity::OnDemand | Capacity::Reservations(_) => {}
            Capacity::Spot => body["spot"] = json!({}),
            Capacity::FlexStart => {
                body["provisioningModel"] = json!("FLEX_START");
                body["runDuration"] = json!({ "maxRunDuration": format!("{}s", self.vm.lease.as_secs()) });
            }
            Capacity::Reservation(name) => {
                let whole = format!("{}/reservations/{name}", self.location());
                body["guaranteed"] = json!({});
                body["reservationName"] = json!(if name.contains('/') { name } else { &whole });
            }
        }
        (if is_alpha { Api::TpuAlpha } else { Api::Tpu }, body)
    }

    pub(super) fn queued_resource(&self) -> Result<Vec<Part>> {
        let name = self.subject.name;
        let path = format!("{}/queuedResources/{name}", self.location());
        let found = self.view.get(Api::Tpu, &path)?;
        let node = self.node()?;
        let (api, body) = self.request(&node);
        let create = (format!("{}/queuedResources?queuedResourceId={name}", self.location()), body);
        let mut part = self.view.part(&self.subject, api, format!("queued resource {name}"), path, found, create);
        part.delete = Some(Request::google(Api::Tpu, Method::DELETE, format!("{}?force=true", part.path), Value::Null));
        part.busy_while("/state/state", &["CREATING", "PROVISIONING", "SUSPENDING", "DELETING"]);
        if !self.vm.is_queued {
            return Ok(surplus(vec![part]));
        }
        self.compare_node(&mut part, &node);
        match word(&part.at("/state/state")) {
            "ACCEPTED" | "WAITING_FOR_RESOURCES" => {
                part.busy = Some("waiting for capacity".to_owned());
                part.condition = Condition::AwaitsCapacity;
            }
            "FAILED" => {
                self.note_end(&mut part, "failed");
                part.condition = Condition::Failed;
            }
            "SUSPENDED" => {
                self.note_end(&mut part, "suspended");
                if part.at("/state/stateInitiator") == "USER" {
                    part.condition = Condition::Sound;
                }
            }
            "ACTIVE" => self.note_nodes(&mut part)?,
            _ => {}
        }
        Ok(vec![part])
    }

    fn compare_node(&self, part: &mut Part, wanted: &Value) {
        let found = part.at(NODE);
        let facts: [Setting; 8] = [
            ("accelerator", |own| own["acceleratorType"].clone()),
            ("chips", |own| own["acceleratorConfig"]["type"].clone()),
            ("topology", |own| own["acceleratorConfig"]["topology"].clone()),
            ("boot-image", |own| own["runtimeVersion"].clone()),
            ("network", |own| last_name(&own["networkConfig"]["network"])),
            ("private", |own| json!(own["networkConfig"]["enableExternalIps"] != true)),
            ("service-account", |own| account_name(&own["serviceAccount"]["email"])),
            ("os-login", |own| json!(own["metadata"]["enable-oslogin"] == "TRUE")),
        ];
        for (label, read) in facts {
            part.compare(label, read(wanted), read(&found), None);
        }
        let slices = part.at("/tpu/nodeSpec/0/multisliceParams/nodeCount").as_u64().unwrap_or(1);
        part.compare("slices", self.slices, json!(slices), None);
        if let Capacity::Reservation(name) = &self.vm.capacity {
            part.compare("reservation", last_name(&json!(name)), last_name(&part.at("/reservationName")), None);
        }
        self.compare_labels(part, &format!("{NODE}/labels"));
    }

    fn note_nodes(&self, part: &mut Part) -> Result<()> {
        if part.differences().next().is_some() {
            return Ok(());
        }
        let nodes = self.nodes()?;
        if let Some(node) = nodes.iter().find(|node| node.is_null() || ENDED.contains(&word(&node["state"]))) {
            self.note_end(part, node["state"].as_str().unwrap_or("incomplete"));
        } else if let Some(node) = nodes.iter().find(|node| node["state"] != "READY") {
            part.busy = Some(word(&node["state"]).to_lowercase());
        }
        Ok(())
    }
}
