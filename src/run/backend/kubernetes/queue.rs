//! Which of Kueue's queues a job goes to, and whether that can ever admit it.

use serde_json::Value;

use super::objects::node_selector;
use super::quota::quantity;
use super::site::{Site, Survey, name_of, own_head_pool};
use crate::cloud::pools::POOL_LABEL;
use crate::cloud::queues::XPK_QUEUE;
use crate::error;
use crate::error::Result;
use crate::names::accelerator::{Accelerator, Hardware};
use crate::report::Reporter;
use crate::run::job::Job;
use crate::text;
use crate::text::json::{items, word};

const MISFIT_HELP: &str = "ask for what it has, choose another `queue`, or set `queue = false`";

/// What a ClusterQueue's flavors have of a job's accelerator.
#[derive(Default)]
struct Flavors<'a> {
    /// The quota of each flavor that fits. It is absent where it is not a plain number.
    quotas: Vec<Option<u64>>,
    /// The names of those whose nodes are of another kind.
    others: Vec<&'a str>,
}

impl Site {
    pub(super) fn choose_queue(
        &mut self,
        survey: &Survey<'_>,
        job: &Job<'_>,
        kueue: Option<&str>,
        reporter: &Reporter,
    ) -> Result<()> {
        let listed = match kueue {
            Some(kueue) => survey.list(&survey.client.path(kueue, "localqueues"))?,
            None => Some(Vec::new()),
        };
        let Some(queues) = listed else {
            if job.scheduling.queue.is_none() {
                reporter.warn(format!("the cluster's queues may not be listed, so {XPK_QUEUE} is assumed"));
            }
            return Ok(());
        };
        let queue = pick_queue(&queues, job, survey.client.namespace())?;
        self.queue = queue.map(|queue| name_of(queue).to_owned());

        let Some(queue) = queue else { return Ok(()) };
        let Some(kueue) = kueue else { return Ok(()) };
        let path = format!("/apis/{kueue}/clusterqueues/{}", word(&queue["spec"]["clusterQueue"]));
        let cluster_queue = survey.read(&path)?.unwrap_or_default();
        if cluster_queue.is_null() {
            return Ok(());
        }
        let place = &job.manifest.node(job.id).place;
        self.fit(survey, job, kueue, &cluster_queue).map_err(|error| error.at(place))
    }

    /// Kueue never admits what its ClusterQueue does not cover, has no nodes for, or has too little of in all.
    fn fit(&mut self, survey: &Survey<'_>, job: &Job<'_>, kueue: &str, queue: &Value) -> Result<()> {
        require_covered(job, queue)?;
        let Some(accelerator) = job.accelerator() else { return Ok(()) };
        if job.pathways().is_none() {
            require_one_pool(survey, job, accelerator, kueue, queue)?;
        } else if own_head_pool(job).is_none()
            && let Some(pool) = pool_of_cores(survey, kueue, queue)?
        {
            self.head_pool = pool;
        }
        let flavors = self.read_flavors(survey, job, accelerator, kueue, queue)?;
        require_quota(job, accelerator, queue, flavors)
    }

    /// Also notes what the fitting flavors tell of the cluster.
    fn read_flavors<'a>(
        &mut self,
        survey: &Survey<'_>,
        job: &Job<'_>,
        accelerator: &Accelerator,
        kueue: &str,
        queue: &'a Value,
    ) -> Result<Flavors<'a>> {
        let selector = node_selector(job, false);
        let wanted = accelerator.resource().0;
        let mut flavors = Flavors::default();
        for entry in resource_groups(queue).iter().flat_map(|group| items(&group["flavors"])) {
            let resources = items(&entry["resources"]);
            let Some(resource) = resources.iter().find(|resource| resource["name"] == wanted) else { continue };
            let name = word(&entry["name"]);
            let flavor = survey.read(&format!("/apis/{kueue}/resourceflavors/{name}"))?.unwrap_or_default();
            let labels = &flavor["spec"]["nodeLabels"];
            if selector.iter().any(|(key, value)| labels[key].as_str().is_some_and(|label| label != value)) {
                flavors.others.push(name);
                continue;
            }
            if flavor["spec"]["topologyName"].is_string() {
                self.is_topology_aware = true;
            }
            // XPK names a flavor `<slices>x<device type>`.
            if name.ends_with(&format!("x{}", accelerator.device_type)) {
                self.has_xpk_policies = true;
            }
            let quota = &resource["nominalQuota"];
            flavors.quotas.push(quota.as_u64().or_else(|| word(quota).parse().ok()));
        }
        Ok(flavors)
    }
}

/// The pool without TPUs that Kueue sends a pod to for its cores, even if that has no node now.
fn pool_of_cores(survey: &Survey<'_>, kueue: &str, queue: &Value) -> Result<Option<String>> {
    let has_cores = |resource: &Value| resource["name"] == "cpu" && quantity(&resource["nominalQuota"]) > Some(0.0);
    for entry in resource_groups(queue).iter().flat_map(|group| items(&group["flavors"])) {
        if !items(&entry["resources"]).iter().any(has_cores) {
            continue;
        }
        let flavor =
            survey.read(&format!("/apis/{kueue}/resourceflavors/{}", word(&entry["name"])))?.unwrap_or_default();
        let labels = &flavor["spec"]["nodeLabels"];
        if labels[POOL_LABEL].is_string() && labels["cloud.google.com/gke-tpu-accelerator"].is_null() {
            return Ok(Some(word(&labels[POOL_LABEL]).to_owned()));
        }
    }
    Ok(None)
}

/// A pod gets the node labels of each group that it draws on, and no node has both TPUs and the heads' pool.
fn require_one_pool(
    survey: &Survey<'_>,
    job: &Job<'_>,
    accelerator: &Accelerator,
    kueue: &str,
    queue: &Value,
) -> Result<()> {
    let covers = |group: &Value, resource: &str| items(&group["coveredResources"]).iter().any(|own| own == resource);
    let Some(own) = resource_groups(queue).iter().find(|group| covers(group, accelerator.resource().0)) else {
        return Ok(());
    };
    let is_asked_elsewhere =
        |resource: &&str| job.scheduling.resources.contains_key(*resource) && !covers(own, resource);
    if accelerator.hardware == Hardware::Tpu
        && let Some(resource) = ["cpu", "memory"].into_iter().find(is_asked_elsewhere)
        && let Some(pool) = pool_of_cores(survey, kueue, queue)?
    {
        let error = error!("the queue {} gives {resource} only in the pool {pool}, which has no TPUs", name_of(queue));
        return Err(error.help(format!("remove `resources.{resource}`")));
    }
    Ok(())
}

/// The LocalQueue that the job asks for, or else the only one, or else the usual one.
fn pick_queue<'a>(queues: &'a [Value], job: &Job<'_>, namespace: &str) -> Result<Option<&'a Value>> {
    let named = |name: &str| queues.iter().find(|queue| name_of(queue) == name);
    let names: Vec<&str> = queues.iter().map(name_of).collect();
    if let Some(asked) = &job.scheduling.queue {
        let Some(name) = &asked.value else { return Ok(None) };
        if let Some(queue) = named(name) {
            return Ok(Some(queue));
        }
        let help = if names.is_empty() { "remove `queue`".to_owned() } else { text::suggest(name, &names) };
        return Err(error!("the namespace {namespace} has no queue `{name}`").at(&asked.place).help(help));
    }
    if queues.len() <= 1 {
        return Ok(queues.first());
    }
    if let Some(queue) = named(XPK_QUEUE).or(named("default")) {
        return Ok(Some(queue));
    }
    let help = format!("set `queue` to one of: {}", text::list(&names, 20));
    Err(error!("the cluster has several queues").help(help))
}

fn resource_groups(queue: &Value) -> &[Value] {
    items(&queue["spec"]["resourceGroups"])
}

fn require_covered(job: &Job<'_>, queue: &Value) -> Result<()> {
    let mut covered = Vec::new();
    for group in resource_groups(queue) {
        covered.extend(items(&group["coveredResources"]).iter().map(word));
    }
    let mut resources = Vec::new();
    if let Some(accelerator) = job.accelerator() {
        resources.push(accelerator.resource().0);
    }
    resources.extend(job.scheduling.resources.keys().map(String::as_str));
    let head = ["cpu", "memory"];
    if job.pathways().is_some() && head.iter().any(|resource| !covered.contains(resource)) {
        let error = error!("the queue {} has no quota of cores and memory for a head of Pathways", name_of(queue));
        return Err(error.help("use a cluster that was made for Pathways, as by `xpk cluster create-pathways`"));
    }
    let Some(asked) = resources.iter().find(|resource| !covered.contains(resource)) else { return Ok(()) };
    let name = name_of(queue);
    let covered = text::list(&covered, 10);
    let error =
        error!("it asks for {asked}, and the queue {name} covers only {covered}, so it would never be admitted");
    Err(error.help(MISFIT_HELP))
}

fn require_quota(job: &Job<'_>, accelerator: &Accelerator, queue: &Value, flavors: Flavors<'_>) -> Result<()> {
    // A quota that cannot be read may be enough.
    if flavors.quotas.contains(&None) {
        return Ok(());
    }
    let name = name_of(queue);
    let Some(most) = flavors.quotas.into_iter().flatten().max() else {
        let others = text::list(&flavors.others, 10);
        return Err(error!("the queue {name} has no nodes for {accelerator}, only {others}").help(MISFIT_HELP));
    };
    let can_borrow = queue["spec"]["cohort"].is_string() || queue["spec"]["cohortName"].is_string();
    if most < job.chips() && !can_borrow {
        let error = error!("it asks for {}, and the whole quota of the queue {name} is {most}", job.demand());
        return Err(error.help("ask for fewer `slices`, or a smaller `accelerator`"));
    }
    Ok(())
}
