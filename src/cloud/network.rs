//! A network with its subnet and firewall, the NAT that private nodes need, and the peering that storage needs.

use reqwest::Method;
use serde_json::{Value, json};

use super::part::{Owner, Part, Request, Role, UNKNOWN};
use super::view::{Subject, View, description};
use crate::error::Result;
use crate::manifest::spec::{ClusterSpec, NetworkSpec, Product, TpuVm};
use crate::manifest::{Kind, Manifest, NodeId};
use crate::remote::google::Api;
use crate::text::json::{items, word};

const CONNECTIONS: &str = "services/servicenetworking.googleapis.com/connections";
const IAP_RANGE: &str = "35.235.240.0/20";
const DEFAULT_MTU: u64 = 1460;
const LUSTRE_PORTS: [&str; 2] = ["988", "6988"];

pub fn subnet_name(subject: &Subject<'_>, spec: &NetworkSpec) -> String {
    match &spec.subnet {
        Some(name) => name.clone(),
        None if subject.identity.existing => subject.name.to_owned(),
        None => format!("{}-subnet", subject.name),
    }
}

pub fn subnet_path(subject: &Subject<'_>, spec: &NetworkSpec) -> String {
    format!("projects/{}/regions/{}/subnetworks/{}", subject.project, spec.region, subnet_name(subject, spec))
}

/// Lustre is reached through it, and so is Filestore from another project.
fn needs_peering(manifest: &Manifest, network: &Subject<'_>) -> bool {
    for storage in manifest.graph.dependents(network.id).filter(|other| other.kind == Kind::Storage) {
        // One that lacks a var may be Lustre, and must not lose its peering for that.
        let Ok(spec) = manifest.storage(storage) else { return true };
        let Some(managed) = &spec.managed else { continue };
        let is_elsewhere = managed.identity.project.as_ref().is_some_and(|project| project != network.project);
        if matches!(managed.product, Product::Lustre { .. }) || is_elsewhere {
            return true;
        }
    }
    false
}

fn has_private_nodes(manifest: &Manifest, id: &NodeId) -> bool {
    let clusters = manifest.graph.dependents(id).filter(|other| other.kind == Kind::Cluster);
    let is_private = |spec: &ClusterSpec| {
        spec.gke.as_ref().is_some_and(|gke| gke.private) || spec.tpu_vm().is_some_and(|vm| vm.private)
    };
    clusters.filter_map(|id| manifest.cluster(id).ok()).any(is_private)
}

/// Lets SSH through to the machines of `cluster`, which have the network tag `tag`. Only a network of `mxb`'s gets that.
pub fn ssh_firewall(view: &View<'_>, cluster: &Subject<'_>, vm: &TpuVm, tag: &str) -> Result<Vec<Part>> {
    let Some(id) = &vm.network else { return Ok(Vec::new()) };
    let network = Network { view, subject: Subject::of(view.project.manifest, id)? };
    if network.subject.identity.existing {
        return Ok(Vec::new());
    }
    let source = if vm.private { IAP_RANGE } else { "0.0.0.0/0" };
    let allowed = [json!({ "IPProtocol": "tcp", "ports": ["22"] })];
    Ok(vec![network.firewall(&format!("{}-ssh", cluster.name), &allowed, vec![source.to_owned()], Some(tag))?])
}

/// The address of a range such as `10.0.0.0/20`, and how many of its bits are free.
fn parse_range(range: &str) -> Option<(u64, u32)> {
    let (address, prefix) = range.split_once('/')?;
    let address: std::net::Ipv4Addr = address.parse().ok()?;
    let free_bits = 32_u32.checked_sub(prefix.parse().ok()?)?;
    Some((u64::from(address.to_bits()), free_bits))
}

fn range_contains(outer: &str, inner: &str) -> bool {
    let Some((outer, outer_bits)) = parse_range(outer) else { return false };
    let Some((inner, inner_bits)) = parse_range(inner) else { return false };
    outer_bits >= inner_bits && inner >> outer_bits == outer >> outer_bits
}

/// What a firewall allows, as a list such as `["icmp", "tcp:988"]`.
fn flatten_rules(allowed: &[Value]) -> Value {
    let mut rules = Vec::new();
    for rule in allowed {
        let ports = items(&rule["ports"]);
        if ports.is_empty() {
            rules.push(rule["IPProtocol"].clone());
        }
        for port in ports {
            rules.push(json!(format!("{}:{}", word(&rule["IPProtocol"]), word(port))));
        }
    }
    Value::Array(rules)
}

struct Network<'a> {
    view: &'a View<'a>,
    subject: Subject<'a>,
}

pub fn stages(view: &View<'_>, id: &NodeId, spec: &NetworkSpec) -> Result<Vec<Vec<Part>>> {
    let network = Network { view, subject: Subject::of(view.project.manifest, id)? };
    let is_peered = needs_peering(view.project.manifest, &network.subject);
    let mut apis = vec![Api::Compute];
    if is_peered {
        apis.push(Api::ServiceNetworking);
    }
    let mut stages = view.all(&[
        &|| view.services(&network.subject, &apis),
        &|| Ok(vec![network.network(spec)?]),
        &|| Ok(vec![network.subnet(spec)?]),
        &|| network.internal_firewall(spec),
        &|| network.peering(is_peered),
        &|| network.nat(spec),
    ])?;
    let nat = stages.remove(5);
    // The range is made beside the subnet, and the rest of the peering after it. The connection is last, so that
    // the firewall stays when Google refuses to delete that.
    let mut peering = stages.remove(4).into_iter();
    let firewall = stages.remove(3);
    stages[2].extend(firewall);
    stages[2].extend(nat);
    stages[2].extend(peering.next());
    for part in peering {
        stages.push(vec![part]);
    }
    Ok(stages)
}

impl Network<'_> {
    /// A resource of Compute Engine. `body` has the name and the mark.
    fn resource(&self, noun: &str, collection: &str, name: &str, body: Value) -> Result<Part> {
        let collection = format!("projects/{}/{collection}", self.subject.project);
        let path = format!("{collection}/{name}");
        self.view.resource(&self.subject, Api::Compute, format!("{noun} {name}"), path, (collection, body))
    }

    fn add_name_and_mark(&self, body: &mut Value, name: &str) {
        body["name"] = json!(name);
        body["description"] = json!(description(self.view.project.manifest));
    }

    /// A resource that belongs to the network.
    fn member(&self, noun: &str, collection: &str, name: &str, mut body: Value) -> Result<Part> {
        self.add_name_and_mark(&mut body, name);
        body["network"] = json!(self.subject.network_path());
        let mut part = self.resource(noun, collection, name, body)?;
        part.fixed("network", "/network", self.subject.network_path());
        Ok(part)
    }

    fn network(&self, spec: &NetworkSpec) -> Result<Part> {
        let mut body = json!({
            "autoCreateSubnetworks": false,
            "mtu": spec.mtu,
            "routingConfig": { "routingMode": "REGIONAL" },
        });
        self.add_name_and_mark(&mut body, self.subject.name);
        let mut part = self.resource("network", "global/networks", self.subject.name, body)?;
        let mtu = part.at("/mtu").as_u64().unwrap_or(DEFAULT_MTU);
        part.compare("mtu", spec.mtu, json!(mtu), None);
        part.role = Role::Network;
        Ok(part)
    }

    fn subnet(&self, spec: &NetworkSpec) -> Result<Part> {
        let collection = format!("regions/{}/subnetworks", spec.region);
        let body = json!({ "ipCidrRange": spec.range });
        let mut part = self.member("subnet", &collection, &subnet_name(&self.subject, spec), body.clone())?;
        let found = part.at("/ipCidrRange");
        let mut expand = None;
        if spec.range.as_deref().is_some_and(|wanted| range_contains(wanted, word(&found))) {
            let path = format!("{}/expandIpCidrRange", part.path);
            expand = Some(Request::google(Api::Compute, Method::POST, path, body));
        }
        part.compare("range", &spec.range, found, expand);
        part.role = Role::Subnet;
        Ok(part)
    }

    /// Once made, it stays as long as the network, since private nodes stay private.
    fn nat(&self, spec: &NetworkSpec) -> Result<Vec<Part>> {
        if self.subject.identity.existing {
            return Ok(Vec::new());
        }
        let name = format!("{}-nat", self.subject.name);
        let nat = json!({
            "name": name,
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES",
            // A host that streams a dataset opens more connections than the 64 ports that it would get.
            "enableDynamicPortAllocation": true,
            "enableEndpointIndependentMapping": false,
        });
        let body = json!({ "nats": [nat] });
        let mut router = self.member("router", &format!("regions/{}/routers", spec.region), &name, body.clone())?;
        let is_ours = router.found.is_some() && router.owner == Owner::Ours;
        if !is_ours && !has_private_nodes(self.view.project.manifest, self.subject.id) {
            return Ok(Vec::new());
        }
        let restore = Request::google(Api::Compute, Method::PATCH, &router.path, body);
        router.field("NAT", "/nats/0/name", name, restore).routine();
        Ok(vec![router])
    }

    fn internal_firewall(&self, spec: &NetworkSpec) -> Result<Vec<Part>> {
        if self.subject.identity.existing {
            return Ok(Vec::new());
        }
        let allowed = ["tcp", "icmp", "udp"].map(|protocol| json!({ "IPProtocol": protocol }));
        let sources = spec.range.iter().chain(&spec.allow_from).cloned().collect();
        Ok(vec![self.firewall("internal", &allowed, sources, None)?])
    }

    /// Without a `tag`, it is for every machine.
    fn firewall(&self, purpose: &str, allowed: &[Value], sources: Vec<String>, tag: Option<&str>) -> Result<Part> {
        let name = format!("{}-{purpose}", self.subject.name);
        let mut body = json!({ "allowed": allowed, "direction": "INGRESS", "sourceRanges": sources });
        if let Some(tag) = tag {
            body["targetTags"] = json!([tag]);
        }
        let mut part = self.member("firewall", "global/firewalls", &name, body.clone())?;
        body["disabled"] = json!(false);
        let patch = Request::google(Api::Compute, Method::PATCH, &part.path, body);
        let found = flatten_rules(items(&part.at("/allowed")));
        part.compare("allowed", flatten_rules(allowed), found, Some(patch.clone()));
        part.field("sources", "/sourceRanges", sources, patch.clone());
        part.field("disabled", "/disabled", false, patch).routine();
        Ok(part)
    }

    /// The address range, then its firewall and its connection. Once made, they stay as long as the network.
    fn peering(&self, is_wanted: bool) -> Result<Vec<Part>> {
        let name = format!("{}-peering", self.subject.name);
        let is_existing = self.subject.identity.existing;
        let body = json!({
            "purpose": "VPC_PEERING",
            "addressType": "INTERNAL",
            "ipVersion": "IPV4",
            "prefixLength": 20,
        });
        let mut range = self.member("address range", "global/addresses", &name, body)?;
        if !is_wanted && (is_existing || range.found.is_none() || range.owner != Owner::Ours) {
            return Ok(Vec::new());
        }
        let connection = self.connection(&name, range.owner)?;
        if is_existing {
            return Ok(vec![connection]);
        }
        range.busy_while("/status", &["RESERVING"]);
        let source = match range.at("/address").as_str() {
            Some(address) => format!("{address}/{}", range.at("/prefixLength")),
            None => UNKNOWN.to_owned(),
        };
        let allowed = LUSTRE_PORTS.map(|port| json!({ "IPProtocol": "tcp", "ports": [port] }));
        let firewall = self.firewall("lustre", &allowed, vec![source], None)?;
        Ok(vec![range, firewall, connection])
    }

    /// The connection to Google's services, which uses the address range of this name.
    fn connection(&self, range: &str, range_owner: Owner) -> Result<Part> {
        let number = self.view.project_number(self.subject.project)?;
        let number = number.as_deref().unwrap_or(UNKNOWN);
        let network = format!("projects/{number}/global/networks/{}", self.subject.name);
        let path = format!("{CONNECTIONS}?network={network}");
        let mut found = None;
        if self.view.get(Api::Compute, &self.subject.network_path())?.is_some() {
            let listed = self.view.get(Api::ServiceNetworking, &path)?.unwrap_or_default();
            found = items(&listed["connections"]).first().cloned();
        }
        let request = |method, path: &str, body| Request::google(Api::ServiceNetworking, method, path, body);
        let with_ranges = |ranges: &[&str]| json!({ "network": network, "reservedPeeringRanges": ranges });
        let connect = request(Method::POST, CONNECTIONS, with_ranges(&[range]));
        let mut connection = Part::new(format!("peering of {}", self.subject.name), path, found, connect);
        if self.subject.identity.existing {
            connection.create = None;
            return Ok(connection);
        }

        // Other services of Google's share the connection, so their ranges are kept.
        let own_path = format!("{CONNECTIONS}/servicenetworking-googleapis-com");
        let patch_path = format!("{own_path}?updateMask=reservedPeeringRanges&force=true");
        let set = |ranges: &[&str]| request(Method::PATCH, &patch_path, with_ranges(ranges));
        let reserved = connection.at("/reservedPeeringRanges");
        let others: Vec<&str> = items(&reserved).iter().map(word).filter(|other| *other != range).collect();
        let mut wanted = others.clone();
        wanted.push(range);
        connection.field("ranges", "/reservedPeeringRanges", &wanted, set(&wanted));

        let is_reserved = others.len() < items(&reserved).len();
        if is_reserved && range_owner == Owner::Ours {
            connection.delete = Some(if others.is_empty() {
                request(Method::POST, &own_path, json!({ "consumerNetwork": network }))
            } else {
                set(&others)
            });
        }
        Ok(connection)
    }
}
