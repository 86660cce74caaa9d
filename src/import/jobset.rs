//! A JobSet or a Job, as `envsubst` or Helm and then `kubectl apply` would take it.
//!
//! Each field that is translated is taken out of the object, and all that is left is noted.

use serde_json::{Value, json};

use super::draft::{scalar, string};
use super::fields::{take, take_if};
use super::hardware::Asked;
use super::workload::Workload;
use super::{Fate, Importer, pod};
use crate::error;
use crate::error::Result;
use crate::names::accelerator::{Accelerator, Hardware};
use crate::python::syntax::display;
use crate::shell::{Shell, hole, quote};
use crate::text::json::word;

const JOB: &str = "/spec/replicatedJobs/0";
/// What the cluster gives a pod, and so is no placeholder.
const IN_PODS: [&str; 6] = ["TPU_", "JOB_", "MEGASCALE_", "HOSTNAME", "PATH", "PYTHONPATH"];

pub fn is_one(text: &str) -> bool {
    let is_kind = |line: &str| {
        let kind = line.strip_prefix("kind:").and_then(|rest| rest.split('#').next());
        kind.is_some_and(|kind| matches!(kind.trim().trim_matches(['"', '\'']), "JobSet" | "Job"))
    };
    text.lines().any(is_kind) && !text.contains("```") && !text.starts_with("#!")
}

/// `${NAME}` is a placeholder, unless the file itself or the pod sets it.
fn substitute(shell: &Shell, text: &str) -> String {
    // Helm has filled in all that was meant for it.
    if text.contains("\n# Source: ") {
        return text.to_owned();
    }
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let is_own = |name: &str| {
        text.contains(&format!("{name}="))
            || text.contains(&format!("name: {name}\n"))
            || IN_PODS.iter().any(|start| name.starts_with(start))
    };
    let mut parts = text.split("${");
    let mut done = parts.next().unwrap_or("").to_owned();
    for part in parts {
        match part
            .split_once('}')
            .filter(|(name, _)| is_name(name) && (shell.variables.contains_key(*name) || !is_own(name)))
        {
            Some((name, rest)) => done += &(shell.variables.get(name).cloned().unwrap_or_else(|| hole(name)) + rest),
            None => done += &format!("${{{part}"),
        }
    }
    done
}

pub fn read(importer: &mut Importer<'_>, shell: &Shell, text: &str) -> Result<()> {
    if text.contains("{{-") || text.contains("{{ .") {
        return Err(error!("it is a template of Helm's").help("import what `helm template` prints"));
    }
    let objects: Vec<Value> = serde_saphyr::from_multiple(&substitute(shell, text))
        .map_err(|problem| error!("it is not YAML: {problem}").help("correct that line"))?;
    for mut object in objects.into_iter().filter(Value::is_object) {
        importer.at.line = 1;
        if object["kind"] == "Job" {
            let restarts = object["spec"]["backoffLimit"].take();
            let job = json!({ "template": { "spec": object["spec"].take() } });
            let restarts = if restarts.is_null() { json!(6) } else { restarts };
            object["spec"] = json!({ "replicatedJobs": [job], "failurePolicy": { "maxRestarts": restarts } });
        } else if object["kind"] != "JobSet" {
            importer.note(
                Fate::NotImported,
                format!("the {} {}", word(&object["kind"]), word(&object["metadata"]["name"])),
            );
            continue;
        }
        let workload = read_jobset(importer, &mut object)?;
        note_rest(importer, text, "", &object);
        importer.at.line = 1;
        workload.add(importer);
    }
    Ok(())
}

fn read_jobset(importer: &mut Importer<'_>, object: &mut Value) -> Result<Workload> {
    let mut workload = Workload::new(importer);
    [workload.cluster, workload.project, workload.zone] = importer.cloud.context.clone().unwrap_or_default();
    workload.name = take(object, "/metadata/name").unwrap_or_default();
    let queue = take(object, "/metadata/labels/kueue.x-k8s.io~1queue-name");
    workload.set("queue", Some(queue.as_deref().map_or(scalar("false"), string)));
    workload.set_restarts(take(object, "/spec/failurePolicy/maxRestarts"));
    take(object, "/apiVersion");
    take(object, "/kind");
    take(object, &format!("{JOB}/name"));
    let exclusive = "/metadata/annotations/alpha.jobset.sigs.k8s.io~1exclusive-topology";
    take_if(object, exclusive, &json!("cloud.google.com/gke-nodepool"));
    take_if(object, "/spec/network/enableDNSHostnames", &json!(true));
    take_if(object, "/spec/network/publishNotReadyAddresses", &json!(true));
    if take(object, "/spec/ttlSecondsAfterFinished").is_some() {
        importer.note(Fate::Changed, "ttlSecondsAfterFinished is left out, since mxb keeps a run's result by itself");
    }

    let slices = take(object, &format!("{JOB}/replicas"));
    let has_container = |job: &&mut Value| job["template"]["spec"]["containers"][0].is_object();
    let job = object.pointer_mut(&format!("{JOB}/template/spec")).filter(has_container);
    let job = job.ok_or_else(|| error!("the JobSet has no container").help("name the whole file"))?;
    let parallelism = job["parallelism"].clone();
    take_if(job, "/completions", &parallelism);
    take_if(job, "/completionMode", &json!("Indexed"));
    take_if(job, "/backoffLimit", &json!(0));
    let pods = take(job, "/parallelism");
    // Where slices are cut from a larger pool, the shape is an annotation.
    let shape = take(job, "/template/metadata/annotations/cloud.google.com~1gke-tpu-slice-topology");
    take_if(job, "/template/metadata/annotations/gke-gcsfuse~1volumes", &json!("true"));

    let spec = &mut job["template"]["spec"];
    let chips = pod::take_chips(spec);
    let mut selector = |label: &str| take(spec, &format!("/nodeSelector/cloud.google.com~1gke-{label}"));
    let mut asked = Asked { slices, topology: selector("tpu-topology").or(shape), ..Asked::default() };
    if let Some(label) = selector("tpu-accelerator") {
        asked.kind = Some(label);
    } else if let Some(chips) = chips {
        asked.kind = selector("accelerator").or(Some(hole("ACCELERATOR")));
        asked.gpus = Some(chips);
        asked.nodes.clone_from(&pods);
    } else {
        workload.set("processes", pods.as_deref().filter(|pods| *pods != "1").map(scalar));
    }
    (workload.accelerator, workload.slices) = asked.translate(importer);
    let accelerator = workload.accelerator.as_ref().and_then(|name| name.parse::<Accelerator>().ok());
    if let Some(own) = accelerator.filter(|own| own.hardware == Hardware::Tpu) {
        let pods = pods.and_then(|pods| pods.parse().ok()).unwrap_or(own.hosts);
        let chips = chips.unwrap_or(own.chips_per_host);
        if (pods, chips) != (own.hosts, own.chips_per_host) {
            let instead = format!("{own} has {} with {} each", own.hosts, own.chips_per_host);
            importer.note(Fate::NotImported, format!("{pods} pods with {chips} chips each, since {instead}"));
        }
    }
    pod::read(importer, &mut workload, spec);
    Ok(workload)
}

fn note_rest(importer: &mut Importer<'_>, text: &str, key: &str, value: &Value) {
    // A secret is told by the name beside it, so the two stay in one note.
    let shown = match value {
        Value::Null => return,
        Value::Object(fields) => match (fields.get("name"), fields.get("value")) {
            (Some(Value::String(name)), Some(Value::String(value))) => format!("{name}={}", quote(value)),
            _ => return fields.iter().for_each(|(key, value)| note_rest(importer, text, key, value)),
        },
        Value::Array(list) if !list.is_empty() && list.iter().all(Value::is_string) => {
            let whole = |item: &Value| if list.len() > 1 { quote(word(item)) } else { word(item).to_owned() };
            list.iter().map(whole).collect::<Vec<_>>().join(" ")
        }
        Value::Array(list) => return list.iter().for_each(|value| note_rest(importer, text, key, value)),
        Value::Bool(flag) => flag.to_string(),
        _ => display(value),
    };
    let name = format!("{key}:");
    let has = |line: &str, with_value: bool| line.contains(&name) && (!with_value || line.contains(&shown));
    let line = [true, false].iter().find_map(|with_value| text.lines().position(|line| has(line, *with_value)));
    importer.at.line = line.map_or(1, |line| line + 1);
    importer.note(Fate::NotImported, format!("{key}: {shown}"));
}
