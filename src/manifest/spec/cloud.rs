//! What the nodes in Google Cloud say. Names go into addresses, so each is held to its alphabet here.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use semver::Version;

use crate::error;
use crate::error::Error;
use crate::error::place::Placed;
use crate::manifest::id::{Kind, NodeId};
use crate::manifest::reader::{Item, Reader};
use crate::names::accelerator::Accelerator;

const JOBSET: Version = Version::new(0, 10, 1);
const KUEUE: Version = Version::new(0, 17, 1);
const RESERVATION_MARKS: &str = "-/.:";
const LONGEST_LABEL: usize = 63;
const REGIONAL_TIERS: [&str; 2] = ["REGIONAL", "ENTERPRISE"];
const LONGEST_LEASE: Duration = Duration::from_hours(7 * 24);
const LONGEST_FREEZE_DAYS: u64 = 90;

/// What every resource has.
#[derive(Debug, Clone)]
pub struct Identity {
    /// If absent, that of its network.
    pub project: Option<String>,
    /// If absent, the node's.
    pub name: Option<Placed<String>>,
    /// It is read and used, and never changed.
    pub existing: bool,
    /// One of its name counts as ours, whoever made it.
    pub adopt: bool,
    /// A network has none.
    pub labels: IndexMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct NetworkSpec {
    pub identity: Identity,
    pub region: String,
    pub subnet: Option<String>,
    /// Absent for one that exists.
    pub range: Option<String>,
    pub mtu: Option<u32>,
    /// Who may reach it, besides its own range.
    pub allow_from: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct RepositorySpec {
    pub identity: Identity,
    pub location: String,
    pub protect: bool,
}

#[derive(Debug, Clone)]
pub struct Managed {
    pub identity: Identity,
    /// A zone, or the region of a regional instance. For a bucket, any location.
    pub location: String,
    pub network: Option<NodeId>,
    pub product: Product,
    /// Absent for a bucket, and for an instance that exists.
    pub capacity_gib: Option<u32>,
    pub protect: bool,
    pub mount_options: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum Product {
    Lustre { throughput: u32, filesystem: String },
    Filestore { tier: String, share: String },
    Bucket,
}

#[derive(Debug, Clone)]
pub struct Gke {
    pub identity: Identity,
    pub zone: String,
    pub network: Option<NodeId>,
    pub capacity: Capacity,
    /// Its nodes have no external address.
    pub private: bool,
    pub node_account: NodeAccount,
    /// The names of two secondary ranges of its subnet.
    pub pod_range: Option<String>,
    pub service_range: Option<String>,
    /// Whether `apply` looks at what its nodes will need, before it makes them.
    pub preflight: bool,
    pub cpu_machine: String,
    pub cpu_nodes: u32,
    pub version: Option<String>,
    pub addons: Vec<&'static str>,
    pub exclusions: IndexMap<String, Exclusion>,
    pub jobset: Version,
    pub kueue: Version,
    /// Whether it has the pool for the heads of Pathways even while no run asks for that.
    pub pathways: bool,
}

#[derive(Debug, Clone)]
pub struct TpuVm {
    pub identity: Identity,
    pub zone: String,
    pub network: Option<NodeId>,
    /// Never [`Capacity::Reservations`].
    pub capacity: Capacity,
    /// How long flex-start lends it.
    pub lease: Duration,
    /// Its hosts have no external address, and are reached through IAP.
    pub private: bool,
    pub os_login: bool,
    /// It is a queued resource of the Cloud TPU API, and not machines of Compute Engine.
    pub is_queued: bool,
    /// A boot image of Compute Engine, or a runtime version of the Cloud TPU API.
    pub image: Option<String>,
    pub disk_gib: Option<u32>,
    /// If absent, the project's account for Compute Engine.
    pub service_account: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Capacity {
    OnDemand,
    Spot,
    FlexStart,
    Reservation(String),
    /// Each with its number of slices.
    Reservations(Vec<(String, u32)>),
}

/// Whom a cluster's nodes sign in as.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeAccount {
    /// The project's account for Compute Engine.
    Default,
    /// One that `mxb` makes.
    Own,
    /// By its address.
    Named(String),
}

#[derive(Debug, Clone)]
pub struct Exclusion {
    /// If absent, when it is first applied.
    pub start: Option<Timestamp>,
    pub length: Duration,
    pub scope: String,
}

/// The error for a name that Google would refuse, if it would.
pub fn check_name(name: &str, longest: usize) -> Option<Error> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_fit =
        name.len() <= longest && name.chars().all(is_plain) && name.starts_with(|c: char| c.is_ascii_lowercase());
    let help = format!("set `name` to at most {longest} lower-case letters, digits and `-`, with a letter first");
    (!is_fit || name.ends_with('-')).then(|| error!("`{name}` cannot name this in Google Cloud").help(help))
}

fn fits(text: &str, others: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && !text.contains("..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// A word of letters, digits and `others`.
fn word(item: Item<'_>, others: &str, example: &str) -> Option<String> {
    let text = item.text()?.trim().to_owned();
    if fits(&text, others) {
        Some(text)
    } else {
        item.fail(error!("`{text}` does not fit here").help(format!("write one such as \"{example}\"")))
    }
}

fn place(reader: &Reader<'_>, key: &'static str) -> Option<String> {
    let (example, dashes) = if key == "zone" { ("us-central1-c", 2) } else { ("us-central1", 1) };
    let item = reader.require(key, &format!("\"{example}\""))?;
    let name = word(item, "-", example)?.to_lowercase();
    match name.matches('-').count() == dashes {
        true => Some(name),
        false => item.fail(error!("`{name}` is not a {key}").help(format!("write one such as \"{example}\""))),
    }
}

fn range(item: Item<'_>) -> Option<String> {
    let text = item.text()?.trim().to_owned();
    let parsed = text
        .split_once('/')
        .and_then(|(address, bits)| Some((address.parse::<std::net::Ipv4Addr>().ok()?, bits.parse::<u32>().ok()?)));
    match parsed.filter(|(address, bits)| *bits <= 32 && address.to_bits().trailing_zeros() >= 32 - bits) {
        Some(_) => Some(text),
        None => item.fail(
            error!("`{text}` is not a range of addresses")
                .help("write its first address and its prefix, as in \"10.0.0.0/24\""),
        ),
    }
}

fn mount_option(item: Item<'_>) -> Option<String> {
    let text = item.text()?.trim().to_owned();
    if text.starts_with(char::is_alphanumeric) {
        return Some(text);
    }
    item.fail(error!("`{text}` is not a mount option").help("write it without dashes before it, as in \"noatime\""))
}

fn label(name: Placed<String>, item: Item<'_>) -> Option<(String, String)> {
    let value = item.text()?;
    let is_plain = |text: &str| {
        text.chars().count() <= LONGEST_LABEL
            && text.chars().all(|c| c.is_lowercase() || c.is_numeric() || "-_".contains(c))
    };
    if name.starts_with("mxb-") {
        return item
            .fail(error!("mxb keeps the labels that start with `mxb-` for itself").at(&name.place).help("rename it"));
    }
    if !name.starts_with(char::is_lowercase) || !is_plain(&name) || !is_plain(&value) {
        let help = format!(
            "keep its name and its value to {LONGEST_LABEL} lower-case letters, digits, `-` and `_`, with a letter first in the name"
        );
        return item.fail(error!("Google Cloud would refuse the label `{}`", *name).help(help));
    }
    Some((name.value, value))
}

impl Identity {
    fn read(reader: &Reader<'_>, network: Option<&NodeId>) -> Self {
        let project =
            if network.is_some() { reader.get("project") } else { reader.require("project", "\"my-project\"") };
        let this = Self {
            project: project.and_then(|item| word(item, "-.:", "my-project")),
            name: reader.get("name").and_then(|item| Some(item.place(word(item, "-_.", "my-name")?))),
            existing: reader.flag("existing", false),
            adopt: reader.flag("adopt", false),
            labels: IndexMap::new(),
        };
        if this.existing && this.adopt {
            reader.report(
                error!("what is `existing` is never changed, so it cannot be adopted").help("keep one of the two"),
            );
        }
        this
    }

    fn read_with_labels(reader: &Reader<'_>, network: Option<&NodeId>) -> Self {
        Self { labels: reader.named("labels", label), ..Self::read(reader, network) }
    }

    /// A key that a new resource needs, and an existing one does not.
    fn needed<'a>(&self, reader: &Reader<'a>, key: &'static str, example: &str) -> Option<Item<'a>> {
        if self.existing { reader.get(key) } else { reader.require(key, example) }
    }
}

impl NetworkSpec {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let identity = Identity::read(reader, None);
        Some(Self {
            subnet: reader.get("subnet").and_then(|item| word(item, "-", "my-subnet")),
            range: identity.needed(reader, "range", "\"10.0.0.0/24\"").and_then(range),
            mtu: reader.get("mtu").and_then(|item| item.number(1300..=8896)),
            allow_from: reader.each("allow-from", range),
            identity,
            region: place(reader, "region")?,
        })
    }
}

impl RepositorySpec {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let (identity, protect) = (Identity::read_with_labels(reader, None), reader.flag("protect", true));
        Some(Self { identity, protect, location: word(reader.require("location", "\"us\"")?, "-", "us-central1")? })
    }
}

impl Managed {
    pub(super) fn read(reader: &Reader<'_>, kind: &str) -> Option<Self> {
        let network = (kind != "gcs").then(|| reader.get("network")?.reference(Kind::Network)).flatten();
        let identity = Identity::read_with_labels(reader, network.as_ref());
        let protect = reader.flag("protect", true);
        let mount_options = reader.each("mount-options", mount_option);
        if kind == "gcs" {
            let location =
                identity.needed(reader, "location", "\"us-central1\"").and_then(|item| word(item, "-", "us-central1"));
            return Some(Self {
                identity,
                location: location.unwrap_or_default(),
                network,
                product: Product::Bucket,
                capacity_gib: None,
                protect,
                mount_options,
            });
        }
        let capacity = identity.needed(reader, "capacity-gib", "18000");
        let capacity_gib = capacity.and_then(|item| item.number(1..=100_000_000));
        let text = |key, others, default: &str| {
            reader.get(key).and_then(|item| word(item, others, default)).unwrap_or(default.to_owned())
        };
        let product = if kind == "lustre" {
            identity.needed(reader, "network", "\"NAME\"");
            let throughput = reader
                .get("throughput")
                .and_then(|item| item.choice(&["1000", "500", "250", "125"])?.parse().ok())
                .unwrap_or(1000);
            let (step, filesystem) = (9_000_000 / throughput, text("filesystem", "", "lfs"));
            if let Some(item) = capacity.filter(|_| capacity_gib.is_some_and(|size| size % step != 0)) {
                let help = format!("write a multiple of {step}, or choose another `throughput`");
                item.report(error!("Lustre at {throughput} MB/s for each TiB does not come in this size").help(help));
            } else if filesystem.len() > 8 {
                reader.report(
                    error!("`{filesystem}` is too long for a file system's name")
                        .help("use at most 8 letters and digits"),
                );
            }
            Product::Lustre { throughput, filesystem }
        } else {
            Product::Filestore {
                tier: text("tier", "_-", "basic-hdd").to_uppercase().replace('-', "_"),
                share: text("share", "_", "share"),
            }
        };
        let mut location = place(reader, "zone")?;
        if matches!(&product, Product::Filestore { tier, .. } if REGIONAL_TIERS.contains(&tier.as_str())) {
            location = region_of(&location).to_owned();
        }
        Some(Self { identity, location, network, product, capacity_gib, protect, mount_options })
    }
}

impl Gke {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let network = reader.get("network").and_then(|item| item.reference(Kind::Network));
        let release = |key, default: Version| {
            let parse = |item: Item<'_>| {
                let parsed = item.text()?.trim().trim_start_matches('v').parse().ok();
                parsed.or_else(|| {
                    item.fail(error!("this is not a release").help(format!("write one such as \"{default}\"")))
                })
            };
            reader.get(key).and_then(parse).unwrap_or(default.clone())
        };
        Some(Self {
            identity: Identity::read_with_labels(reader, network.as_ref()),
            network,
            private: reader.flag("private", false),
            node_account: reader.get("node-service-account").and_then(node_account).unwrap_or(NodeAccount::Default),
            pod_range: reader.get("pod-range").and_then(|item| word(item, "-", "pods")),
            service_range: reader.get("service-range").and_then(|item| word(item, "-", "services")),
            preflight: reader.flag("preflight", true),
            capacity: reader.get("capacity").and_then(capacity).unwrap_or(Capacity::OnDemand),
            cpu_machine: reader
                .get("cpu-machine")
                .and_then(|item| word(item, "-", "e2-standard-16"))
                .unwrap_or("e2-standard-16".to_owned()),
            cpu_nodes: reader.get("cpu-nodes").and_then(|item| item.number(1..=1000)).unwrap_or(6),
            version: reader.get("version").and_then(gke_version),
            addons: reader.each("addons", |item| item.choice(&["lustre", "gcs", "filestore"])),
            exclusions: reader.named("exclusions", |name, item| Some((name.value, exclusion(item)?))),
            jobset: release("jobset-version", JOBSET),
            kueue: release("kueue-version", KUEUE),
            pathways: reader.flag("pathways", false),
            zone: place(reader, "zone")?,
        })
    }

    pub fn region(&self) -> &str {
        region_of(&self.zone)
    }
}

impl TpuVm {
    /// `accelerator` is absent if that could not be read.
    pub(super) fn read(reader: &Reader<'_>, accelerator: Option<&Accelerator>) -> Option<Self> {
        const ACCOUNT: &str = "trainer@my-project.iam.gserviceaccount.com";
        let network = reader.get("network").and_then(|item| item.reference(Kind::Network));
        let family = accelerator.map_or("", Accelerator::family);
        let needs_queue = matches!(family, "v4" | "v5litepod");
        let this = Self {
            identity: Identity::read_with_labels(reader, network.as_ref()),
            network,
            capacity: reader.get("capacity").and_then(capacity).unwrap_or(Capacity::OnDemand),
            lease: reader.get("lease").and_then(Item::duration).unwrap_or(LONGEST_LEASE),
            private: reader.flag("private", false),
            os_login: reader.flag("os-login", false),
            is_queued: reader.flag("queued-resource", needs_queue),
            image: reader.get("boot-image").and_then(|item| word(item, "-./_", "v2-alpha-tpuv6e")),
            disk_gib: reader.get("disk-gib").and_then(|item| item.number(10..=65_536)),
            service_account: reader.get("service-account").and_then(|item| word(item, "-.@_", ACCOUNT)),
            zone: place(reader, "zone")?,
        };
        let error = if this.identity.existing {
            error!("TPU VMs that exist are hosts like any other").help("declare them with `kind = \"ssh\"`")
        } else if needs_queue && !this.is_queued {
            error!("Compute Engine has no {family}").help("remove `queued-resource = false`")
        } else if family.starts_with("tpu7") && this.is_queued {
            error!("there are no queued resources of {family}").help("remove `queued-resource`")
        } else if matches!(this.capacity, Capacity::Reservations(_)) {
            error!("TPU VMs come from one reservation").help("write `capacity = { reservation = \"NAME\" }`")
        } else if family == "v4" && this.capacity == Capacity::FlexStart {
            error!("Google does not offer v4 with flex-start").help("choose another `capacity`")
        } else if this.is_queued && this.disk_gib.is_some() {
            error!("the disks of a queued resource have one size").help("remove `disk-gib`")
        } else if this.private && this.network.is_none() {
            error!("private hosts in the default network could reach no bucket").help("give the cluster a `network`")
        } else if this.lease > LONGEST_LEASE {
            error!("flex-start lends machines for at most 7 days").help("shorten `lease`")
        } else {
            return Some(this);
        };
        reader.report(error);
        None
    }

    pub fn region(&self) -> &str {
        region_of(&self.zone)
    }

    /// Whether Google may take its machines away.
    pub fn is_preemptible(&self) -> bool {
        matches!(self.capacity, Capacity::Spot | Capacity::FlexStart)
    }
}

fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

fn node_account(item: Item<'_>) -> Option<NodeAccount> {
    const EXAMPLE: &str = "nodes@my-project.iam.gserviceaccount.com";
    match word(item, "-.@_", EXAMPLE)?.as_str() {
        "true" => Some(NodeAccount::Own),
        "false" => Some(NodeAccount::Default),
        address if address.contains('@') && address.ends_with(".gserviceaccount.com") => {
            Some(NodeAccount::Named(address.to_owned()))
        }
        other => item.fail(
            error!("`{other}` is not the address of a service account")
                .help(format!("write one such as \"{EXAMPLE}\", or `true` for one that mxb makes")),
        ),
    }
}

fn gke_version(item: Item<'_>) -> Option<String> {
    let text = word(item, "-.", "1.34.1-gke.1829001")?;
    let parts: Vec<&str> = text.split("-gke.").flat_map(|part| part.split('.')).collect();
    match parts.len() > 1 && parts.iter().all(|part| part.parse::<u32>().is_ok()) {
        true => Some(text),
        false => item.fail(
            error!("`{text}` is not a version of GKE").help("write one such as \"1.34\" or \"1.34.1-gke.1829001\""),
        ),
    }
}

fn capacity(item: Item<'_>) -> Option<Capacity> {
    if item.is_table() {
        let reader = item.reader()?;
        let share = |name: Placed<String>, slices: Item<'_>| {
            if !fits(&name, RESERVATION_MARKS) {
                return slices.fail(error!("`{}` is not a reservation", *name).at(&name.place).help("write its name"));
            }
            Some((name.value, slices.number(1..=10_000)?))
        };
        return match reader.one_of(&["reservation", "reservations"], true)? {
            ("reservation", names) if names.is_list() => {
                let help = "for several, give the slices of each: `{ reservations = { first = 1, second = 1 } }`";
                names.fail(error!("`reservation` is one name").help(help))
            }
            ("reservation", name) => {
                word(name, RESERVATION_MARKS, "projects/other/reservations/name").map(Capacity::Reservation)
            }
            (_, shares) => Some(Capacity::Reservations(shares.named(share).into_iter().collect())),
        };
    }
    Some(match item.choice(&["on-demand", "spot", "flex-start"])? {
        "spot" => Capacity::Spot,
        "flex-start" => Capacity::FlexStart,
        _ => Capacity::OnDemand,
    })
}

fn exclusion(item: Item<'_>) -> Option<Exclusion> {
    let reader = item.reader()?;
    let moment = |item: Item<'_>| {
        let text = item.text()?;
        let parsed = text.trim().parse().or_else(|_| format!("{}T00:00:00Z", text.trim()).parse::<Timestamp>()).ok();
        parsed.or_else(|| {
            item.fail(
                error!("`{text}` is not a time")
                    .help("write a date such as \"2027-01-31\", or \"2027-01-31T12:00:00Z\""),
            )
        })
    };
    let scopes = ["no-upgrades", "no-minor-upgrades", "no-minor-or-node-upgrades"];
    let (start, scope) =
        (reader.get("start"), reader.get("scope").and_then(|item| item.choice(&scopes)).unwrap_or(scopes[0]));
    let length = match reader.one_of(&["end", "duration"], true)? {
        ("end", end) => {
            let length = moment(end)?.duration_since(moment(reader.require("start", "\"2027-01-01\"")?)?);
            let length = length.try_into().ok().filter(|_| length.is_positive());
            length.or_else(|| end.fail(error!("it ends before it starts").help("correct the dates")))?
        }
        (_, duration) => duration.duration()?,
    };
    if scope == scopes[0] && length.as_secs() > LONGEST_FREEZE_DAYS * 86_400 {
        let error = error!("GKE holds back all upgrades for at most {LONGEST_FREEZE_DAYS} days");
        return item.fail(error.help("shorten it, or set `scope = \"no-minor-or-node-upgrades\"`"));
    }
    Some(Exclusion { start: start.and_then(moment), length, scope: scope.to_uppercase().replace('-', "_") })
}
