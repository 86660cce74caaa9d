//! The commands that make networks, clusters and storage. Each resource is kept by its name in the cloud.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::draft::{self, Draft, Table, inline, list, scalar, set, string};
use super::hardware::Asked;
use super::options::Options;
use super::volumes::{Mount, Source, Volume};
use super::{Fate, Importer};
use crate::shell::{has_hole, hole};

/// `mxb` makes these by itself, for a network or for its Lustre.
const IMPLIED: [&str; 5] = [
    "gcloud services enable",
    "gcloud services vpc-peerings connect",
    "gcloud compute addresses create",
    "gcloud compute addresses describe",
    "gcloud compute firewall-rules create",
];

#[derive(Default)]
pub struct Cloud {
    /// By kind, name in the cloud, and what tells it from its namesakes: the node's name, and its keys.
    nodes: IndexMap<(&'static str, String, String), (String, Table)>,
    /// By the storage's name: where it is mounted, and whether in every workload.
    attached: IndexMap<String, (String, bool)>,
    /// The clusters that a run has been written for.
    used: HashSet<String>,
    /// The cluster that kubectl was last pointed at, with its project and zone.
    pub context: Option<[Option<String>; 3]>,
}

/// Whether `words` is one of these commands.
pub fn read(importer: &mut Importer<'_>, words: &[String]) -> bool {
    let (cloud, whole) = (&mut importer.cloud, words.join(" "));
    let text = |value: Option<String>| value.as_deref().map(string);
    let options = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        _ if IMPLIED.iter().any(|start| whole.starts_with(start))
            && cloud.nodes.keys().any(|(kind, ..)| *kind == "network") =>
        {
            importer.note(
                Fate::Changed,
                format!("mxb makes a network's own firewall, peering and APIs, in place of: {whole}"),
            );
            return true;
        }
        ["gcloud", "compute", "networks", "create", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            options.take_if("subnet-mode", "custom");
            options.take_if("bgp-routing-mode", "regional");
            set(
                cloud.node("network", name, "main").1,
                [
                    ("project", text(options.take(&["project"]).or(Some(hole("PROJECT_ID"))))),
                    ("mtu", options.take(&["mtu"]).as_deref().map(scalar)),
                    ("region", text(Some(hole("REGION")))),
                    ("range", text(Some(hole("IP_RANGE")))),
                ],
            );
            options
        }
        ["gcloud", "compute", "networks", "subnets", "create", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            let Some((_, network)) = options
                .take(&["network"])
                .and_then(|network| cloud.nodes.get_mut(&("network", network, String::new())))
            else {
                return false;
            };
            options.all(&["project"]);
            set(
                network,
                [
                    ("subnet", Some(string(name))),
                    ("region", text(options.take(&["region"]))),
                    ("range", text(options.take(&["range"]))),
                ],
            );
            options
        }
        ["xpk", "cluster", verb @ ("create" | "create-pathways"), ref rest @ ..] => {
            create_cluster(importer, Options::parse(rest, &[]), verb == "create-pathways")
        }
        ["gcloud", "container", "clusters", "get-credentials", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            cloud.context = Some([
                Some(name.to_owned()),
                options.take(&["project"]),
                options.take(&["zone", "location", "region"]),
            ]);
            options
        }
        ["gcloud", "container", "clusters", "update", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            let Some((_, cluster)) = cloud.nodes.get_mut(&("cluster", name.to_owned(), String::new())) else {
                return false;
            };
            options.all(&["project", "region", "zone", "location"]);
            if let Some(name) = options.take(&["add-maintenance-exclusion-name"]) {
                let parts = ["start", "end", "scope"]
                    .map(|part| Some((part, string(&options.take(&[&format!("add-maintenance-exclusion-{part}")])?))));
                cluster.insert(
                    format!("exclusions.{}", draft::node_name(&name, "freeze")),
                    inline(parts.into_iter().flatten()),
                );
            }
            options
        }
        ["gcloud", "lustre", "instances", "create", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &["async"]);
            let (project, zone) = (options.take(&["project"]), options.take(&["location"]));
            let network = options
                .take(&["network"])
                .map(|path| cloud.network(path.rsplit('/').next().unwrap_or(""), project.as_deref()));
            set(
                cloud.node("storage", name, "lustre").1,
                [
                    ("kind", Some(string("lustre"))),
                    ("network", text(network)),
                    ("zone", text(zone)),
                    ("capacity-gib", options.take(&["capacity-gib"]).as_deref().map(scalar)),
                    ("throughput", options.take(&["per-unit-storage-throughput"]).as_deref().map(scalar)),
                    ("filesystem", text(options.take(&["filesystem"]))),
                ],
            );
            options
        }
        ["xpk", "storage", "attach", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            let Some(at) = options.take(&["mount-point"]) else { return false };
            let (bucket, project) = (options.take(&["bucket"]), options.take(&["project"]));
            options.all(&["cluster", "zone", "type"]);
            cloud.attach(name, bucket.as_deref(), project.as_deref(), options.switch("readonly"));
            cloud.attached.insert(name.to_owned(), (at, options.switch("auto-mount")));
            options.pass_over(importer, &["manifest", "size"], "the storage's own table or claim says that");
            options
        }
        _ => return false,
    };
    options.note_rest(importer);
    true
}

fn create_cluster(importer: &mut Importer<'_>, mut options: Options, has_pathways: bool) -> Options {
    let asked = Asked {
        kind: options.take(&["tpu-type", "device-type"]),
        slices: options.take(&["num-slices"]),
        nodes: options.take(&["num-nodes"]),
        ..Asked::default()
    };
    let (accelerator, slices) = asked.translate(importer);
    let cloud = &mut importer.cloud;
    let project = options.take(&["project"]).unwrap_or_else(|| hole("PROJECT_ID"));
    let custom = options.take(&["custom-cluster-arguments"]).unwrap_or_default();
    let mut custom = Options::parse(&custom.split_whitespace().collect::<Vec<_>>(), &[]);
    let network = custom.take(&["network"]).map(|network| {
        let node = cloud.network(&network, Some(&project));
        let subnet = custom.take(&["subnetwork"]);
        set(cloud.node("network", &network, "main").1, [("subnet", subnet.as_deref().map(string))]);
        node
    });
    let addons = [("lustre", "lustre"), ("gcsfuse", "gcs"), ("gcpfilestore", "filestore")];
    let addons: Vec<String> = addons
        .iter()
        .filter(|(own, _)| options.switch(&format!("enable-{own}-csi-driver")))
        .map(|(_, name)| string(name))
        .collect();
    let name = options.take(&["cluster"]).unwrap_or_default();
    let cpu_machine = options.take(&["cluster-cpu-machine-type", "default-pool-cpu-machine-type"]);
    let settings = [
        ("kind", Some(string("gke"))),
        ("project", Some(string(&project))),
        ("zone", Some(string(&options.take(&["zone"]).unwrap_or_else(|| hole("ZONE"))))),
        ("network", network.as_deref().map(string)),
        ("accelerator", accelerator.as_deref().map(string)),
        ("slices", slices.filter(|count| count != "1").as_deref().map(scalar)),
        ("capacity", capacity(&mut options)),
        ("cpu-machine", cpu_machine.as_deref().map(string)),
        ("cpu-nodes", options.take(&["default-pool-cpu-num-nodes"]).as_deref().map(scalar)),
        ("version", options.take(&["gke-version"]).as_deref().map(string)),
        ("addons", (!addons.is_empty()).then(|| draft::list(addons))),
        ("pathways", has_pathways.then(|| scalar("true"))),
    ];
    let table = cloud.node("cluster", &name, "main").1;
    let earlier = table.clone();
    table.retain(|key, _| key == "name");
    set(table, settings);
    if earlier.contains_key("kind") && earlier != *table {
        importer.note(Fate::NotImported, format!("the earlier command that makes {name}, since this one replaces it"));
    }
    options.join(custom)
}

/// Only one is taken, so that a second is noted.
pub fn capacity(options: &mut Options) -> Option<String> {
    for (switch, name) in [("spot", "spot"), ("flex", "flex-start"), ("on-demand", "on-demand")] {
        if options.switch(switch) {
            return Some(string(name));
        }
    }
    let name = options.take(&["reservation"])?;
    if !name.contains(',') {
        return Some(inline([("reservation", string(&name))]));
    }
    // XPK fills them in order, by what each has left.
    let share = |(number, own): (usize, &str)| (draft::key(own), string(&hole(&format!("SLICES_{}", number + 1))));
    let shares: Vec<(String, String)> = name.split(',').enumerate().map(share).collect();
    Some(inline([("reservations", inline(shares.iter().map(|(name, slices)| (name.as_str(), slices.clone()))))]))
}

/// What a workload says of its cluster.
pub struct Wanted<'a> {
    pub cluster: Option<&'a str>,
    pub project: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub accelerator: Option<&'a str>,
}

impl Cloud {
    /// The node of a resource, which is added if it is new.
    pub fn node(&mut self, kind: &'static str, name: &str, fallback: &str) -> (String, &mut Table) {
        self.node_like(kind, name, "", fallback)
    }

    /// The same, for resources that have one name and differ in `traits`.
    pub fn node_like(&mut self, kind: &'static str, name: &str, traits: &str, fallback: &str) -> (String, &mut Table) {
        let own = if has_hole(name) { fallback.to_owned() } else { draft::node_name(name, fallback) };
        let is_taken = matches!(own.as_str(), "local" | "docker")
            || self.nodes.iter().any(|((other, ..), (taken, _))| *other == kind && *taken == own);
        let own = if is_taken { format!("{own}-{}", self.nodes.len()) } else { own };
        let named = (own != name && !name.is_empty()).then(|| ("name".to_owned(), string(name)));
        let entry = self.nodes.entry((kind, name.to_owned(), traits.to_owned()));
        let (own, table) = entry.or_insert_with(|| (own, named.into_iter().collect()));
        (own.clone(), table)
    }

    /// One that no command has made exists.
    fn network(&mut self, name: &str, project: Option<&str>) -> String {
        let (node, table) = self.node("network", name, "main");
        if !table.contains_key("project") {
            let project = project.map_or_else(|| hole("PROJECT_ID"), str::to_owned);
            set(
                table,
                [
                    ("existing", Some(scalar("true"))),
                    ("project", Some(string(&project))),
                    ("region", Some(string(&hole("REGION")))),
                ],
            );
        }
        node
    }

    /// Storage that no command has made is a bucket or a claim that exists.
    fn attach(&mut self, name: &str, bucket: Option<&str>, project: Option<&str>, is_read_only: bool) {
        let (node, table) = self.node("storage", name, "data");
        if !table.contains_key("kind") {
            table.clear();
            let claim = bucket.is_none().then(|| string(&hole(&format!("{node}_CLAIM").replace('-', "_"))));
            set(
                table,
                [
                    ("kind", Some(string(if bucket.is_some() { "gcs" } else { "pvc" }))),
                    ("claim", claim),
                    ("name", bucket.map(string)),
                    ("existing", bucket.map(|_| scalar("true"))),
                    ("project", bucket.map(|_| string(project.unwrap_or(&hole("PROJECT_ID"))))),
                ],
            );
        }
        set(table, [("read-only", is_read_only.then(|| scalar("true")))]);
    }

    pub fn mount(&mut self, volume: Volume, project: Option<&str>) -> Mount {
        let read_only = volume.is_read_only.then(|| scalar("true"));
        let mut keys = Vec::new();
        match &volume.source {
            Source::Claim(claim) => {
                keys.push(("claim", string(claim)));
                keys.extend(read_only.map(|value| ("read-only", value)));
            }
            Source::Bucket { name, options } => {
                let (node, table) = self.node_like("storage", name, &format!("{read_only:?} {options:?}"), "data");
                let settings = [
                    ("kind", Some(string("gcs"))),
                    ("name", Some(string(name))),
                    ("existing", Some(scalar("true"))),
                    ("project", Some(string(project.unwrap_or(&hole("PROJECT_ID"))))),
                    ("read-only", read_only),
                    ("mount-options", (!options.is_empty()).then(|| list(options.iter().map(|own| string(own))))),
                ];
                set(table, settings);
                if volume.sub_path.is_none() {
                    return Mount { at: volume.at, value: string(&node) };
                }
                keys.push(("storage", string(&node)));
            }
        }
        keys.extend(volume.sub_path.map(|path| ("sub-path", string(&path))));
        Mount { at: volume.at, value: inline(keys) }
    }

    /// What every workload from here on mounts.
    pub fn automatic(&self) -> Vec<Mount> {
        let names = self.attached.iter().filter(|(_, (_, is_automatic))| *is_automatic);
        names.filter_map(|(name, _)| self.attachment(name)).collect()
    }

    /// How a workload mounts a storage that XPK has attached.
    pub fn attachment(&self, name: &str) -> Option<Mount> {
        let (at, _) = self.attached.get(name).filter(|(at, _)| !has_hole(at))?;
        let (node, _) = self.nodes.get(&("storage", name.to_owned(), String::new()))?;
        Some(Mount { at: at.clone(), value: string(node) })
    }

    /// The node of a workload's cluster. Returns also whether that has the workload's accelerator.
    pub fn cluster_of(&mut self, wanted: &Wanted<'_>) -> (String, bool) {
        let name = wanted.cluster.unwrap_or("");
        let known = self.nodes.get(&("cluster", name.to_owned(), String::new()));
        let differs = |key: &str, own: Option<&str>| {
            let theirs = known.and_then(|(_, table)| table.get(key)).filter(|theirs| !has_hole(theirs));
            theirs.zip(own).is_some_and(|(theirs, own)| !has_hole(own) && !theirs.contains(own))
        };
        let is_elsewhere = differs("project", wanted.project) || differs("zone", wanted.zone);
        let traits = if is_elsewhere { format!("{:?} {:?}", wanted.project, wanted.zone) } else { String::new() };
        let node = self.node_like("cluster", name, &traits, "main").0;
        let is_first = self.used.insert(node.clone());
        let table = self.node_like("cluster", name, &traits, "main").1;
        if !table.contains_key("kind") && wanted.cluster.is_some() {
            // Cluster Toolkit takes a region too.
            let zone = wanted.zone.filter(|zone| has_hole(zone) || zone.matches('-').count() == 2);
            set(
                table,
                [
                    ("kind", Some(string("gke"))),
                    ("existing", Some(scalar("true"))),
                    ("project", Some(string(wanted.project.unwrap_or(&hole("PROJECT_ID"))))),
                    ("zone", Some(string(zone.unwrap_or(&hole("ZONE"))))),
                ],
            );
        }
        table.entry("kind".to_owned()).or_insert_with(|| string("kubernetes"));
        let asked = wanted.accelerator.map(string);
        // A page that leaves the accelerator of a new cluster open means that of its workload.
        if is_first && table.get("accelerator").is_none_or(|own| has_hole(own)) {
            set(table, [("accelerator", asked.clone())]);
        }
        let has_accelerator = table.get("accelerator") == asked.as_ref();
        (node, has_accelerator)
    }

    /// Whether a command has made a cluster of this name.
    pub fn has_cluster(&self, name: &str) -> bool {
        self.nodes.contains_key(&("cluster", name.to_owned(), String::new()))
    }

    pub fn write(&mut self, draft: &mut Draft) {
        for ((kind, ..), (node, mut table)) in std::mem::take(&mut self.nodes) {
            table.sort_by_cached_key(|key, _| key != "kind");
            if table.contains_key("zone") && !table.contains_key("existing") || table.contains_key("range") {
                let name = format!("{}   # marks the resources as yours, so make it your own", string("imported"));
                set(draft.table("project"), [("name", Some(name))]);
            }
            *draft.table(&format!("{kind}.{node}")) = table;
        }
    }
}
