//! `mxb plan` and `mxb apply`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::{Apply, Plan};
use super::output::lines;
use crate::apply::{self, Outcome, Status};
use crate::base::error::Result;
use crate::base::text;
use crate::manifest::{Kind, NodeId};
use crate::plan::outputs::Outputs;
use crate::plan::{self, Action, Step};

const WORK_TO_DO_EXIT: u8 = 3;
/// `--json` has them all.
const MOST_REASONS: usize = 12;

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn node_json(id: &NodeId, action: Action, reasons: &[String], outputs: Option<&Outputs>) -> Value {
    json!({ "id": id, "action": action, "reasons": reasons, "outputs": outputs.map_or(json!({}), |outputs| outputs.values.clone()) })
}

fn step_json(step: &Step) -> Value {
    let mut node =
        node_json(&step.id, step.action, &[&step.reasons[..], &step.remarks].concat(), step.outputs.as_ref());
    if step.upload > 0 {
        node["upload"] = json!(step.upload);
    }
    node
}

/// Counts such as `2 to build, 1 up to date`.
fn tally<T: PartialEq>(items: impl Iterator<Item = T> + Clone, labels: &[(T, &str)]) -> String {
    let counts = labels.iter().map(|(wanted, label)| (items.clone().filter(|item| item == wanted).count(), label));
    counts
        .filter(|(count, _)| *count > 0)
        .map(|(count, label)| format!("{count} {label}"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn plan(invocation: &Invocation<'_>, arguments: &Plan) -> Result<ExitCode> {
    let targets = &arguments.targets.targets;
    let selection = invocation.manifest.select(targets)?;
    let steps = plan::plan(&invocation.project(&selection)?, &selection, arguments.rerun)?;
    let has_work = steps.iter().any(|step| step.action != Action::None);
    let text = || {
        let counts = tally(
            steps.iter().map(|step| step.action),
            &[
                (Action::Build, "to build"),
                (Action::Push, "to push"),
                (Action::Run, "to run"),
                (Action::None, "up to date"),
            ],
        );
        let summary = if has_work { format!("\nPlan: {counts}.") } else { nothing_to_do(steps.len()) };
        lines(steps.iter().filter(|step| step.action != Action::None).flat_map(describe).chain([summary]))
    };
    let nodes = || steps.iter().map(step_json).collect::<Value>();
    invocation.output.print(text, || json!({ "nodes": nodes() }))?;
    Ok(if has_work && arguments.exit_code { WORK_TO_DO_EXIT.into() } else { ExitCode::SUCCESS })
}

fn nothing_to_do(nodes: usize) -> String {
    format!("Nothing to do: {} up to date.", text::count(nodes, "node"))
}

fn describe(step: &Step) -> Vec<String> {
    let reasons = step.reasons.iter().take(MOST_REASONS).map(|reason| text::shorten(reason, 400));
    let more = (step.reasons.len() > MOST_REASONS).then(|| format!("and {} more", step.reasons.len() - MOST_REASONS));
    [format!("{:<6} {}", word(step.action), step.id)]
        .into_iter()
        .chain(reasons.chain(more).chain(step.remarks.iter().cloned()).map(|reason| format!("         {reason}")))
        .collect()
}

pub fn apply(invocation: &Invocation<'_>, arguments: &Apply) -> Result<()> {
    let targets = &arguments.targets.targets;
    let selection = invocation.manifest.select(targets)?;
    let project = invocation.project_with(&selection, arguments.keep_going)?;
    let outcomes = apply::apply(
        &project,
        &selection,
        apply::Options { keep_going: arguments.keep_going, rerun: arguments.rerun, publish: true },
    )?;
    let text = || {
        let shown: Vec<&Outcome> = outcomes.iter().filter(|outcome| outcome.status != Status::Cached).collect();
        let width = shown.iter().map(|outcome| outcome.id.to_string().len()).max().unwrap_or(0);
        let labels = [
            (Status::Ok, "done"),
            (Status::Failed, "failed"),
            (Status::Skipped, "skipped"),
            (Status::Cached, "up to date"),
        ];
        let summary = if shown.is_empty() {
            nothing_to_do(outcomes.len())
        } else {
            format!("\nApply: {}.", tally(outcomes.iter().map(|outcome| outcome.status), &labels))
        };
        lines(
            shown
                .iter()
                .map(|outcome| format!("{:<7} {:<width$}  {}", word(outcome.status), outcome.id, result(outcome)))
                .chain([summary]),
        )
    };
    let node = |outcome: &Outcome| {
        let mut node = node_json(&outcome.id, outcome.action, &outcome.reasons, outcome.outputs.as_ref());
        node["status"] = json!(outcome.status);
        if let Some(error) = &outcome.error {
            node["error"] = json!(error.to_string());
        }
        node
    };
    invocation.output.print(text, || json!({ "nodes": outcomes.iter().map(node).collect::<Value>() }))?;
    apply::require_success(outcomes).map(drop)
}

/// What a node gave, in a few words.
fn result(outcome: &Outcome) -> String {
    let Some(Outputs { values, identity }) = &outcome.outputs else {
        return if outcome.status == Status::Skipped { outcome.reasons.join(", ") } else { String::new() };
    };
    let number = |name: &str| values[name].as_u64().unwrap_or(0);
    let count =
        |name: &str| text::count(usize::try_from(number(name)).unwrap_or(usize::MAX), name.trim_end_matches('s'));
    let loss = |step: &str| values[step]["loss"].to_string().replace('"', "");
    match outcome.id.kind {
        Kind::Index => String::new(),
        Kind::Source => count("files"),
        Kind::Wheels => format!("Python {}, {}", word(&values["python"]), count("packages")),
        Kind::Image => {
            let name = values["refs"][0].as_str().map_or_else(|| identity.output.to_string(), str::to_owned);
            let uploaded = values["uploaded"]
                .as_u64()
                .map(|bytes| format!(", {} uploaded", text::size(bytes)))
                .unwrap_or_default();
            format!("{name}, {}, {}{uploaded}", count("layers"), text::size(number("size")))
        }
        Kind::Run if values["last-step"]["loss"].is_null() => format!("log in {}", word(&values["log"])),
        Kind::Run => format!("{}, loss {} -> {}", count("steps"), loss("first-step"), loss("last-step")),
    }
}
