//! gcloud's commands for TPU VMs: those that make them, and those that start a program on them.

use super::draft::{list, scalar, set, string};
use super::options::Options;
use super::workload::{Site, Workload};
use super::{Fate, Importer, launch};
use crate::shell::hole;

/// Whether `words` is one of these commands.
pub fn read(importer: &mut Importer<'_>, words: &[String]) -> bool {
    let mut words: Vec<&str> = words.iter().map(String::as_str).collect();
    if matches!(words.get(1), Some(&("alpha" | "beta"))) {
        words.remove(1);
    }
    let ["gcloud", "compute", "tpus", group @ ("tpu-vm" | "queued-resources"), verb, ref rest @ ..] = words[..] else {
        return false;
    };
    let mut options = launch::options(rest);
    if options.positional.is_empty() {
        return false;
    }
    let name = options.positional.remove(0);
    match verb {
        "create" => create(importer, &mut options, &name, group == "queued-resources"),
        "ssh" => {
            let Some(command) = options.take(&["command"]) else {
                importer.note(Fate::NotNeeded, words.join(" "));
                return true;
            };
            log_in(importer, &mut options, &name, command);
        }
        _ => return false,
    }
    options.note_rest(importer);
    true
}

fn create(importer: &mut Importer<'_>, options: &mut Options, name: &str, is_queued: bool) {
    let mut or_var =
        |name: &str, variable: &str| Some(string(&options.take(&[name]).unwrap_or_else(|| hole(variable))));
    let place = [
        ("kind", Some(string("tpu-vm"))),
        ("project", or_var("project", "PROJECT_ID")),
        ("zone", or_var("zone", "ZONE")),
        ("accelerator", or_var("accelerator-type", "ACCELERATOR")),
    ];
    let machines = [
        ("queued-resource", Some(scalar("true"))),
        ("slices", options.take(&["node-count"]).as_deref().map(scalar)),
        ("capacity", options.switch("spot").then(|| string("spot"))),
        ("boot-image", options.take(&["version", "runtime-version"]).as_deref().map(string)),
        ("service-account", options.take(&["service-account"]).as_deref().map(string)),
    ];
    let table = importer.cloud.node("cluster", name, "vm").1;
    set(table, place);
    set(table, machines);
    // The node of a queued resource is logged in to by its own name.
    if let Some(node) = options.take(&["node-id", "node-prefix"]) {
        importer.queued_nodes.insert(node, name.to_owned());
    }
    if !is_queued {
        importer.note(Fate::Changed, "the TPU is asked for as a queued resource");
    }
}

fn log_in(importer: &mut Importer<'_>, options: &mut Options, target: &str, command: String) {
    let name = target.rsplit('@').next().unwrap_or(target);
    let name = importer.queued_nodes.get(name).map_or(name, String::as_str).to_owned();
    let is_known = importer.cloud.has_cluster(&name);
    let (node, table) = importer.cloud.node("cluster", &name, "vm");
    if !is_known {
        table.clear();
        let hosts = list([string(&hole(&format!("{node}_HOST").replace('-', "_")))]);
        set(
            table,
            [
                ("kind", Some(string("ssh"))),
                ("hosts", Some(hosts)),
                ("accelerator", Some(string(&hole("ACCELERATOR")))),
            ],
        );
        importer.note(
            Fate::Changed,
            format!("list every worker of {name} in the `hosts` of cluster.{node}, as ssh knows it"),
        );
    }
    options.all(&["project", "zone"]);
    options.take_if("node", "all");
    if options.take(&["worker"]).is_none_or(|worker| worker != "all") {
        importer.note(Fate::Changed, "the command is not for --worker=all, and a run starts on every host");
    }
    let mut workload = Workload::new(importer);
    workload.site = Site::Hosts(node);
    workload.command = command;
    workload.add(importer);
}
