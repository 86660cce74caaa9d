use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;

use super::checks::Check;
use super::cluster::{self, Cluster, Scheduling};
use super::expect::{self, Expectation};
use super::metrics;
use super::outputs::{self, Best, Demand};
use super::pathways::{self, Pathways};
use super::program::{self, MaxText, Program, RunStep};
use super::storage::{self, Mount};
use crate::error;
use crate::error::place::{Place, Placed};
use crate::manifest::id::{Kind, NodeId};
use crate::manifest::reader::{Item, Reader};
use crate::manifest::reference::Reference;
use crate::names::accelerator::Accelerator;
use crate::secret::Secret;

const MOST_PROCESSES: u32 = 1024;
const MOST_RESTARTS: u32 = 10_000;

#[derive(Debug, Clone)]
pub struct RunSpec {
    /// What follows the run's name in `$MXB_RUN_NAME`, for one of several attempts that must not share a folder.
    pub name_suffix: String,
    pub image: Option<NodeId>,
    pub wheels: Option<NodeId>,
    pub cluster: Placed<Cluster>,
    /// At least one.
    pub steps: Vec<RunStep>,
    pub env: IndexMap<String, String>,
    /// By the variable that the run sees. They are in no key.
    pub secrets: IndexMap<String, Placed<SecretOrigin>>,
    /// By their path in the run.
    pub mounts: IndexMap<String, Placed<Mount>>,
    pub workdir: Option<Placed<String>>,
    pub network: bool,
    /// Once the manifest is loaded, each group's name has given way to its flags.
    pub xla_flags: Vec<Placed<String>>,
    pub debug_logs: bool,
    /// How many copies make up the job, where no accelerator decides that.
    pub processes: Option<u32>,
    /// It counts only on Kubernetes.
    pub pathways: Option<Placed<Pathways>>,
    pub policy: Policy,
    pub container: ContainerOptions,
    pub scheduling: Scheduling,
    /// Absent if the run is not judged.
    pub expect: Option<IndexMap<String, Placed<Expectation>>>,
    pub warm_up: Option<u32>,
    /// By the metric's name, a pattern with one group. They are in no key.
    pub metrics: IndexMap<String, Placed<String>>,
    /// The fixed paths that it writes, from the manifest's folder. Absent if it does not say what it writes.
    pub outputs: Option<Vec<Placed<String>>>,
    /// Whether it continues in the output folder of an unfinished attempt. Absent unless it is written.
    resume: Option<bool>,
    pub best: Option<Best>,
    /// What its text refers to. This and `demand` are filled in once every node is known.
    pub references: Vec<Reference>,
    pub demand: Demand,
    /// It follows what it needs, even after a failure.
    pub always: bool,
    /// The checks whose findings are meant.
    pub allow: Vec<Check>,
    /// Where it asks to be compiled ahead of time, if it does.
    pub compile: Option<Place>,
    pub env_places: IndexMap<String, Place>,
    pub slices_place: Option<Place>,
    /// Where included recipes have a say in it. A variable is as good as a command.
    pub borrowed: Vec<Place>,
}

/// What a run's training step is compiled for.
#[derive(Debug, Clone)]
pub struct Compile {
    pub run: NodeId,
    pub accelerator: Accelerator,
    pub slices: u32,
}

/// When a run is stopped and started again. None of it is in the key.
#[derive(Debug, Clone)]
pub struct Policy {
    pub timeout: Option<Duration>,
    /// From SIGTERM to SIGKILL.
    pub grace: Duration,
    pub restarts: u32,
    /// The exit codes that are worth a restart. Empty means all.
    pub restart_on: Vec<u32>,
    /// Whether it starts again after its cluster has taken a machine away.
    pub requeue: bool,
    /// How long a pod may hold a machine while it cannot pull its image or mount a volume.
    pub start_timeout: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct ContainerOptions {
    pub privileged: Option<bool>,
    pub shm_bytes: Option<u64>,
    pub gpus: Option<Gpus>,
    pub runtime: Option<String>,
    pub network: Option<String>,
    pub user: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Gpus {
    All,
    Count(u32),
    Devices(Vec<String>),
}

/// It has at least one of the two.
#[derive(Debug, Clone)]
pub struct SecretOrigin {
    pub here: Option<LocalSecret>,
    /// A Kubernetes Secret, and its key.
    pub in_cluster: Option<(String, String)>,
}

#[derive(Debug, Clone)]
pub enum LocalSecret {
    Variable(String),
    File(PathBuf),
}

impl RunSpec {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let environment = reader.one_of(&["image", "wheels"], false);
        let reference =
            |kind: Kind| environment.filter(|(key, _)| *key == kind.word()).and_then(|(_, item)| item.reference(kind));
        let number = |key, range| reader.get(key).and_then(|item| item.number(range));
        let pathways = reader.get("pathways").and_then(pathways::read);
        let steps = match &pathways {
            Some(pathways) if pathways.headless => program::none(reader, &pathways.place),
            _ => program::read(reader, environment.is_some()),
        };
        let this = Self {
            name_suffix: String::new(),
            image: reference(Kind::Image),
            wheels: reference(Kind::Wheels),
            cluster: cluster::reference(reader),
            env: reader.environment("env"),
            secrets: reader.named("secrets", |name, item| Some((name.value.clone(), item.place(secret(&name, item)?)))),
            mounts: reader.named("mounts", storage::mount),
            workdir: reader.get("workdir").and_then(Item::placed_text),
            network: reader.flag("network", true),
            xla_flags: reader.each("xla-flags", Item::placed_text),
            debug_logs: reader.flag("debug-logs", false),
            processes: number("processes", 1..=MOST_PROCESSES),
            policy: Policy {
                timeout: reader.get("timeout").and_then(Item::duration),
                grace: reader.get("grace-period").and_then(Item::duration).unwrap_or(Duration::from_secs(30)),
                restarts: number("restarts", 0..=MOST_RESTARTS).unwrap_or(0),
                restart_on: reader.each("restart-on", |item| item.number(1..=255)),
                requeue: reader.flag("requeue", true),
                start_timeout: reader.get("start-timeout").and_then(Item::duration).unwrap_or(Duration::from_mins(10)),
            },
            container: reader.get("container").and_then(container).unwrap_or_default(),
            scheduling: Scheduling::read(reader),
            expect: reader.get("expect").map(|item| item.named(expect::read)),
            warm_up: number("warm-up", 0..=u32::MAX),
            metrics: reader.named("metrics", metrics::read),
            outputs: reader.get("outputs").map(|item| item.each(outputs::fixed_path)),
            resume: reader.get("resume").and_then(Item::flag),
            best: reader.get("best").and_then(outputs::best),
            references: Vec::new(),
            demand: Demand::Nothing,
            always: reader.flag("always", false),
            allow: reader.each("allow", Check::read),
            compile: reader
                .get("compile")
                .filter(|item| item.flag() == Some(true))
                .map(|item| item.value.place.clone()),
            env_places: reader.named("env", |name, _| Some((name.value, name.place))),
            slices_place: reader.get("slices").map(|item| item.value.place.clone()),
            borrowed: reader.borrowed(),
            pathways,
            steps,
        };
        if !this.network && this.container.network.is_some() {
            reader.report(error!("`container.network` cannot go with `network = false`").help("remove one"));
        }
        (!this.steps.is_empty()).then_some(this)
    }

    pub fn resumes(&self) -> bool {
        self.resume.unwrap_or_else(|| self.maxtext().next().is_some())
    }

    pub fn has_command(&self) -> bool {
        self.maxtext().count() < self.steps.len()
    }

    /// Whether it has a command that does not say what it writes. MaxText's own folders are known from its settings.
    pub fn may_write_anywhere(&self) -> bool {
        self.outputs.is_none() && self.has_command()
    }

    /// Whether it is only the servers of Pathways.
    pub fn is_headless(&self) -> bool {
        self.pathways.as_ref().is_some_and(|pathways| pathways.headless)
    }

    pub fn fixed_outputs(&self) -> &[Placed<String>] {
        self.outputs.as_deref().unwrap_or_default()
    }

    pub fn refers_to(&self, id: &NodeId) -> bool {
        self.references.iter().any(|reference| reference.candidates.contains(id))
    }

    /// The same run, with a value in place of each of its `references`, in their order.
    #[must_use]
    pub fn with_values(&self, values: &[String]) -> Self {
        let placeholders: Vec<String> = self.references.iter().map(Reference::placeholder).collect();
        let fill = |text: &mut String| {
            for (placeholder, value) in placeholders.iter().zip(values) {
                *text = text.replace(placeholder, value);
            }
        };
        let mut filled = self.clone();
        filled.env.values_mut().for_each(fill);
        for step in &mut filled.steps {
            step.env.values_mut().for_each(fill);
            match &mut step.program.value {
                Program::Arguments(words) => words.iter_mut().for_each(fill),
                Program::Script(script) => fill(script),
                Program::MaxText(call) => {
                    call.settings.values_mut().for_each(fill);
                    if let Some(config) = &mut call.config {
                        fill(&mut config.value);
                    }
                }
            }
        }
        filled
    }

    pub fn maxtext_mut(&mut self) -> impl Iterator<Item = &mut MaxText> {
        self.steps.iter_mut().filter_map(|step| match &mut step.program.value {
            Program::MaxText(call) => Some(&mut **call),
            Program::Arguments(_) | Program::Script(_) => None,
        })
    }

    pub fn maxtext(&self) -> impl Iterator<Item = &MaxText> {
        self.steps
            .iter()
            .filter_map(|step| if let Program::MaxText(call) = &*step.program { Some(&**call) } else { None })
    }
}

fn container(item: Item<'_>) -> Option<ContainerOptions> {
    let reader = item.reader()?;
    let gpus = |item: Item<'_>| match item.value.scalar() {
        Some("all") => Some(Gpus::All),
        Some(count) if count.parse::<u32>().is_ok() => item.number(1..=1024).map(Gpus::Count),
        Some(other) => {
            item.fail(error!("`{other}` names no GPUs").help("write \"all\", a number, or a list of devices"))
        }
        None => Some(Gpus::Devices(item.each(Item::text))),
    };
    let opens = |item: &Item<'_>| !matches!(item.value.scalar(), Some("false" | "none" | "bridge"));
    if let Some(item) = [reader.get("privileged"), reader.get("network")].into_iter().flatten().find(opens) {
        item.permit(|reach| reach.host("open its container to the host"));
    }
    Some(ContainerOptions {
        privileged: reader.get("privileged").and_then(Item::flag),
        shm_bytes: reader.get("shm-size").and_then(Item::shared_memory),
        gpus: reader.get("gpus").and_then(gpus),
        runtime: reader.text("runtime"),
        network: reader.text("network"),
        user: reader.text("user"),
    })
}

fn secret(name: &Placed<String>, item: Item<'_>) -> Option<SecretOrigin> {
    const FORMS: &str =
        "write `{ env = \"VARIABLE\" }`, `{ file = \"PATH\" }` or `{ secret = \"NAME\", key = \"KEY\" }`";
    if let Some(literal) = item.value.scalar() {
        // From here on, no message quotes it.
        Secret::new(literal);
        return item.fail(error!("a secret does not belong in a manifest").help(FORMS));
    } else if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        let error = error!("`{}` cannot name a secret's variable", **name).at(&name.place);
        return item.fail(error.help("use letters, digits and `_`"));
    }
    let reader = item.reader()?;
    let in_cluster = |item: Item<'_>| item.object_name().inspect(|name| item.permit(|reach| reach.secret(name)));
    let (secret, key) = (reader.get("secret").map(in_cluster), reader.text("key"));
    let here = match reader.one_of(&["env", "file"], false) {
        Some(("env", item)) => Some(LocalSecret::Variable(item.host_variable()?.value)),
        Some((_, item)) => Some(LocalSecret::File(item.host_path()?.value)),
        None if secret.is_some() || reader.has_slip_for(&["env", "file", "secret"]) => None,
        None => return item.fail(error!("this secret comes from nowhere").help(FORMS)),
    };
    Some(SecretOrigin { here, in_cluster: secret.flatten().map(|secret| (secret, key.unwrap_or(name.value.clone()))) })
}
