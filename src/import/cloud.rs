//! The commands that make networks, clusters and storage. Each resource is kept by its name in the cloud.

use indexmap::IndexMap;

use super::draft::{self, Draft, Table, inline, scalar, set, string};
use super::options::Options;
use super::workload::Workload;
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
    /// By kind and name in the cloud: the node's name, and its keys.
    nodes: IndexMap<(&'static str, String), (String, Table)>,
    /// By the storage's name: where it is mounted, and whether in every workload.
    attached: IndexMap<String, (String, bool)>,
    /// The cluster that kubectl was last pointed at, with its project and zone.
    pub context: Option<[Option<String>; 3]>,
}

/// Whether `words` is one of these commands.
pub fn read(importer: &mut Importer<'_>, words: &[String]) -> bool {
    let (cloud, whole) = (&mut importer.cloud, words.join(" "));
    let text = |value: Option<String>| value.as_deref().map(string);
    let options = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        _ if IMPLIED.iter().any(|start| whole.starts_with(start))
            && cloud.nodes.keys().any(|(kind, _)| *kind == "network") =>
        {
            importer.note(
                Fate::Changed,
                format!("mxb makes a network's own firewall, peering and APIs, in place of: {whole}"),
            );
            return true;
        }
        ["gcloud", "compute", "networks", "create", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            options.all(&["subnet-mode", "bgp-routing-mode"]);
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
            let Some((_, network)) =
                options.take(&["network"]).and_then(|network| cloud.nodes.get_mut(&("network", network)))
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
        ["xpk", "cluster", "create", ref rest @ ..] => cloud.create_cluster(Options::parse(rest, &[])),
        ["gcloud", "container", "clusters", "get-credentials", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            cloud.context =
                Some([Some(name.to_owned()), options.take(&["project"]), options.take(&["zone", "location"])]);
            options
        }
        ["gcloud", "container", "clusters", "update", name, ref rest @ ..] => {
            let mut options = Options::parse(rest, &[]);
            let Some((_, cluster)) = cloud.nodes.get_mut(&("cluster", name.to_owned())) else { return false };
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
            options.all(&["cluster", "zone", "type", "manifest", "size"]);
            cloud.attach(name, bucket.as_deref(), project.as_deref(), options.switch("readonly"));
            cloud.attached.insert(name.to_owned(), (at, options.switch("auto-mount")));
            options
        }
        _ => return false,
    };
    options.note_rest(importer);
    true
}

impl Cloud {
    /// The node of a resource, which is added if it is new.
    fn node(&mut self, kind: &'static str, name: &str, fallback: &str) -> (String, &mut Table) {
        let own = if has_hole(name) { fallback.to_owned() } else { draft::node_name(name, fallback) };
        let is_taken = matches!(own.as_str(), "local" | "docker")
            || self.nodes.iter().any(|((other, _), (taken, _))| *other == kind && *taken == own);
        let own = if is_taken { format!("{own}-{}", self.nodes.len()) } else { own };
        let named = (own != name && !name.is_empty()).then(|| ("name".to_owned(), string(name)));
        let (own, table) =
            self.nodes.entry((kind, name.to_owned())).or_insert_with(|| (own, named.into_iter().collect()));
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

    fn create_cluster(&mut self, mut options: Options) -> Options {
        let project = options.take(&["project"]).unwrap_or_else(|| hole("PROJECT_ID"));
        let custom = options.take(&["custom-cluster-arguments"]).unwrap_or_default();
        let mut custom = Options::parse(&custom.split_whitespace().collect::<Vec<_>>(), &[]);
        let (network, subnet) = (custom.take(&["network"]), custom.take(&["subnetwork"]));
        let network = network.map(|network| {
            let node = self.network(&network, Some(&project));
            set(self.node("network", &network, "main").1, [("subnet", subnet.as_deref().map(string))]);
            node
        });
        let reservation = options.take(&["reservation"]).map(|name| inline([("reservation", string(&name))]));
        let capacities = [("spot", "spot"), ("flex", "flex-start"), ("on-demand", "on-demand")]
            .map(|(switch, name)| options.switch(switch).then(|| string(name)));
        let addons = [("lustre", "lustre"), ("gcsfuse", "gcs"), ("gcpfilestore", "filestore")];
        let addons: Vec<String> = addons
            .iter()
            .filter(|(own, _)| options.switch(&format!("enable-{own}-csi-driver")))
            .map(|(_, name)| string(name))
            .collect();
        set(
            self.node("cluster", &options.take(&["cluster"]).unwrap_or_default(), "main").1,
            [
                ("kind", Some(string("gke"))),
                ("project", Some(string(&project))),
                ("zone", Some(string(&options.take(&["zone"]).unwrap_or_else(|| hole("ZONE"))))),
                ("network", network.as_deref().map(string)),
                ("accelerator", options.take(&["tpu-type", "device-type"]).as_deref().map(string)),
                (
                    "slices",
                    options.take(&["num-slices", "num-nodes"]).filter(|count| count != "1").as_deref().map(scalar),
                ),
                ("capacity", capacities.into_iter().flatten().next().or(reservation)),
                (
                    "cpu-machine",
                    options.take(&["cluster-cpu-machine-type", "default-pool-cpu-machine-type"]).as_deref().map(string),
                ),
                ("cpu-nodes", options.take(&["default-pool-cpu-num-nodes"]).as_deref().map(scalar)),
                ("version", options.take(&["gke-version"]).as_deref().map(string)),
                ("addons", (!addons.is_empty()).then(|| draft::list(addons))),
            ],
        );
        options.join(custom)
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

    /// Cluster Toolkit's `--mount`: a bucket, or the name of a claim. Returns the storage's name.
    pub fn mount(&mut self, from: &str, at: &str, is_read_only: bool, project: Option<&str>) -> String {
        let bucket = from.strip_prefix("gs://").map(|bucket| bucket.trim_end_matches('/'));
        let name = bucket.unwrap_or(from);
        self.attach(name, bucket, project, is_read_only);
        set(self.node("storage", name, "data").1, [("claim", bucket.is_none().then(|| string(from)))]);
        self.attached.insert(name.to_owned(), (at.to_owned(), false));
        name.to_owned()
    }

    /// The storage that every workload from here on gets.
    pub fn automatic(&self) -> Vec<String> {
        self.attached.iter().filter(|(_, (_, is_automatic))| *is_automatic).map(|(name, _)| name.clone()).collect()
    }

    /// Where a storage is mounted, and its node.
    pub fn attachment(&self, name: &str) -> Option<(&str, &str)> {
        Some((&self.attached.get(name)?.0, &self.nodes.get(&("storage", name.to_owned()))?.0))
    }

    /// The node of a workload's cluster. Returns also whether that has the workload's accelerator.
    pub fn cluster_of(&mut self, workload: &Workload) -> (String, bool) {
        let (node, table) = self.node("cluster", workload.cluster.as_deref().unwrap_or(""), "main");
        if !table.contains_key("kind") && workload.cluster.is_some() {
            // Cluster Toolkit takes a region too.
            let zone = workload.zone.clone().filter(|zone| has_hole(zone) || zone.matches('-').count() == 2);
            set(
                table,
                [
                    ("kind", Some(string("gke"))),
                    ("existing", Some(scalar("true"))),
                    ("project", Some(string(&workload.project()))),
                    ("zone", Some(string(&zone.unwrap_or_else(|| hole("ZONE"))))),
                ],
            );
        }
        table.entry("kind".to_owned()).or_insert_with(|| string("kubernetes"));
        let asked = workload.accelerator.as_deref().map(string);
        // A page that leaves the cluster's accelerator open means that of its workload.
        if table.get("accelerator").is_none_or(|own| has_hole(own)) {
            set(table, [("accelerator", asked.clone())]);
        }
        (node, table.get("accelerator") == asked.as_ref())
    }

    pub fn write(&mut self, draft: &mut Draft) {
        for ((kind, _), (node, mut table)) in std::mem::take(&mut self.nodes) {
            table.sort_by_cached_key(|key, _| key != "kind");
            if table.contains_key("zone") && !table.contains_key("existing") || table.contains_key("range") {
                let name = format!("{}   # marks the resources as yours, so make it your own", string("imported"));
                set(draft.table("project"), [("name", Some(name))]);
            }
            *draft.table(&format!("{kind}.{node}")) = table;
        }
    }
}
