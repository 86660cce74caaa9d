//! The pod of a JobSet. What is translated is taken out of it.

use serde_json::{Value, json};

use super::draft::{inline, key, list, scalar, string};
use super::fields::{take, take_if};
use super::volumes::{Source, Volume};
use super::workload::Workload;
use super::{Fate, Importer};
use crate::python::syntax::display;
use crate::shell::{has_hole, hole, quote};
use crate::text::json::{items, word};

const CHIPS: [&str; 2] = ["google.com/tpu", "nvidia.com/gpu"];
/// `mxb` mounts memory there by itself.
const SHARED_MEMORY: &str = "/dev/shm";

fn each(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    list.as_array_mut().into_iter().flatten()
}

/// How many accelerators all its containers ask for together.
pub fn take_chips(pod: &mut Value) -> Option<u32> {
    let mut all = None;
    for container in each(&mut pod["containers"]) {
        for resource in CHIPS.map(|resource| resource.replace('/', "~1")) {
            let requested = take(container, &format!("/resources/requests/{resource}"));
            let count = take(container, &format!("/resources/limits/{resource}")).or(requested);
            if let Some(count) = count.and_then(|count| count.parse::<u32>().ok()) {
                all = Some(count.saturating_add(all.unwrap_or(0)));
            }
        }
    }
    all
}

pub fn read(importer: &mut Importer<'_>, workload: &mut Workload, pod: &mut Value) {
    read_placement(workload, pod);
    let mut containers = items(&pod["containers"].take()).to_vec();
    for container in &mut containers {
        take(container, "/name");
        // A pod with an accelerator has its node's network, and every port.
        if workload.accelerator.is_some() {
            take(container, "/ports");
            take_if(container, "/securityContext/privileged", &json!(true));
        }
        // An image is pulled by its digest.
        take(container, "/imagePullPolicy");
    }
    let mut container = containers.remove(0);
    for other in containers {
        if other == container {
            let note = "the first container on each host takes the place of several that each have some of its chips";
            importer.note(Fate::Changed, note);
        } else {
            importer.note(Fate::NotImported, format!("the container with the image {}", word(&other["image"])));
        }
    }
    workload.image = take(&mut container, "/image");
    workload.set("workdir", take(&mut container, "/workingDir").as_deref().map(string));
    for (name, limit) in container["resources"]["limits"].take().as_object().into_iter().flatten() {
        if !limit.is_null() {
            workload.set(&format!("resources.{}", key(name)), Some(string(&display(limit))));
            take_if(&mut container, &format!("/resources/requests/{}", name.replace('/', "~1")), limit);
        }
    }
    let unread = read_variables(importer, workload, &container["env"].take());
    read_command(importer, workload, &unread, &mut container);
    read_mounts(importer, workload, &mut container["volumeMounts"], &mut pod["volumes"]);
    pod["containers"] = container;
}

fn read_placement(workload: &mut Workload, pod: &mut Value) {
    workload.set("priority", take(pod, "/priorityClassName").as_deref().map(string));
    workload.set("service-account", take(pod, "/serviceAccountName").as_deref().map(string));
    let grace = take(pod, "/terminationGracePeriodSeconds").filter(|seconds| seconds != "30");
    workload.set("grace-period", grace.as_deref().map(scalar));
    take_if(pod, "/restartPolicy", &json!("Never"));
    take_if(pod, "/schedulerName", &json!("default-scheduler"));
    if workload.accelerator.is_some() {
        take_if(pod, "/hostNetwork", &json!(true));
        take_if(pod, "/dnsPolicy", &json!("ClusterFirstWithHostNet"));
    }
    for (label, value) in pod["nodeSelector"].take().as_object().into_iter().flatten() {
        if !value.is_null() {
            workload.set(&format!("node-selector.{}", key(label)), Some(string(&text_of(value))));
        }
    }
    // Published JobSets have `None` here, which can name no secret.
    let named = each(&mut pod["imagePullSecrets"]).filter(|secret| !word(&secret["name"]).contains(char::is_uppercase));
    let secrets: Vec<String> = named.filter_map(|secret| take(secret, "/name")).collect();
    workload.set("pull-secrets", (!secrets.is_empty()).then(|| list(secrets.iter().map(|name| string(name)))));
    let mut taints = Vec::new();
    for toleration in each(&mut pod["tolerations"]).filter(|toleration| toleration["key"].is_string()) {
        let taint = take(toleration, "/key").unwrap_or_default();
        if CHIPS.contains(&taint.as_str()) && workload.accelerator.is_some() {
            toleration.take();
        } else {
            take_if(toleration, "/operator", &json!("Exists"));
            take_if(toleration, "/effect", &json!("NoSchedule"));
            taints.push(string(&taint));
        }
    }
    workload.set("tolerations", (!taints.is_empty()).then(|| list(taints)));
}

fn text_of(value: &Value) -> String {
    value.as_bool().map_or_else(|| display(value), |flag| flag.to_string())
}

/// As the kubelet does it: `$(NAME)` is a variable that is declared before, and `$$` is `$`.
fn expand(importer: &mut Importer<'_>, workload: &Workload, unread: &[String], text: &str) -> String {
    let mut done = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        done += before;
        let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        rest = match reference {
            Some((name, after)) if let Some(value) = workload.env.get(name) => {
                done += value;
                after
            }
            _ => {
                if let Some((name, _)) = reference.filter(|(name, _)| unread.iter().any(|own| own == name)) {
                    importer.note(Fate::NotImported, format!("the value of $({name}), which stays as it is written"));
                }
                done.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    done + rest
}

/// Returns the names of those whose value only the cluster has.
fn read_variables(importer: &mut Importer<'_>, workload: &mut Workload, variables: &Value) -> Vec<String> {
    let mut unread = Vec::new();
    for variable in items(variables) {
        let name = word(&variable["name"]).to_owned();
        let origin = &variable["valueFrom"];
        if origin.is_null() {
            let value = if variable["value"].is_null() { String::new() } else { text_of(&variable["value"]) };
            let value = expand(importer, workload, &unread, &value);
            workload.env.insert(name, value);
            continue;
        }
        let secret = &origin["secretKeyRef"];
        if secret.is_object() {
            let keys = [("secret", string(&display(&secret["name"]))), ("key", string(&display(&secret["key"])))];
            workload.set(&format!("secrets.{}", key(&name)), Some(inline(keys)));
        } else {
            importer.note(Fate::NotImported, format!("the variable {name}, from {origin}"));
        }
        unread.push(name);
    }
    unread
}

fn read_command(importer: &mut Importer<'_>, workload: &mut Workload, unread: &[String], container: &mut Value) {
    let has_program = !items(&container["command"]).is_empty();
    let mut words = Vec::new();
    for word in [container["command"].take(), container["args"].take()].iter().flat_map(items) {
        words.push(expand(importer, workload, unread, &text_of(word)));
    }
    let quoted: Vec<String> = words.iter().map(|word| quote(word)).collect();
    workload.command = match &words[..] {
        _ if !has_program => {
            importer.draft.describe("ENTRYPOINT", Some("The command that the image starts by itself"));
            importer.note(Fate::Changed, "the container has no `command`, so its image's entrypoint is a var");
            [&[hole("ENTRYPOINT")], &quoted[..]].concat().join(" ")
        }
        [shell, option, script] if shell.ends_with("sh") && option == "-c" => script.clone(),
        _ => quoted.join(" "),
    };
}

fn read_mounts(importer: &mut Importer<'_>, workload: &mut Workload, mounts: &mut Value, volumes: &mut Value) {
    let declared = volumes.clone();
    for mount in each(mounts) {
        let at = word(&mount["mountPath"]).to_owned();
        let position = items(&declared).iter().position(|volume| volume["name"] == mount["name"]);
        let Some(position) = position else { continue };
        let mut volume = declared[position].clone();
        let is_read_only =
            [&mount["readOnly"], &volume["csi"]["readOnly"], &volume["persistentVolumeClaim"]["readOnly"]]
                .contains(&&json!(true));
        let source = if let Some(claim) = take(&mut volume, "/persistentVolumeClaim/claimName") {
            Source::Claim(claim)
        } else if let Some(name) = take(&mut volume, "/csi/volumeAttributes/bucketName") {
            let options = take(&mut volume, "/csi/volumeAttributes/mountOptions").unwrap_or_default();
            take(&mut volume, "/csi/driver");
            Source::Bucket {
                name,
                options: options.split(',').filter(|own| !own.is_empty()).map(str::to_owned).collect(),
            }
        } else {
            if at != SHARED_MEMORY || !volume["emptyDir"].is_object() {
                importer.note(Fate::NotImported, format!("the volume at {at}"));
            }
            mount.take();
            volumes[position].take();
            continue;
        };
        if has_hole(&at) {
            continue;
        }
        for field in ["/name", "/csi/readOnly", "/persistentVolumeClaim/readOnly"] {
            take(&mut volume, field);
        }
        volumes[position] = volume;
        let sub_path = take(mount, "/subPath");
        for field in ["/name", "/mountPath", "/readOnly"] {
            take(mount, field);
        }
        let volume = Volume { source, at, sub_path, is_read_only };
        workload.mounts.push(importer.cloud.mount(volume, workload.project.as_deref()));
    }
}
