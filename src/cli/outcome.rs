//! How a node is shown once it is planned or applied.

use crate::apply::{Outcome, Status};
use crate::base::error::Class;
use crate::base::text;
use crate::manifest::{Kind, NodeId};
use crate::plan::Action;
use crate::plan::outputs::Outputs;
use serde_json::{Value, json};

pub fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

pub fn node_json(id: &NodeId, action: Action, reasons: &[String], outputs: Option<&Outputs>) -> Value {
    json!({ "id": id, "action": action, "reasons": reasons, "outputs": outputs.map_or(json!({}), |outputs| outputs.values.clone()) })
}

pub fn outcome_json(outcome: &Outcome) -> Value {
    let mut node = node_json(&outcome.id, outcome.action, &outcome.reasons, outcome.outputs.as_ref());
    node["status"] = json!(outcome.status);
    if let Some(error) = &outcome.error {
        node["error"] = json!(error.to_string());
    }
    node
}

/// What a node gave, in a few words.
pub fn result(outcome: &Outcome) -> String {
    if outcome.error.as_ref().is_some_and(|error| error.is(Class::Interrupted)) {
        return "interrupted".to_owned();
    }
    let Some(Outputs { values, identity }) = &outcome.outputs else {
        return if outcome.status == Status::Skipped { outcome.reasons.join(", ") } else { String::new() };
    };
    let number = |name: &str| values[name].as_u64().unwrap_or(0);
    let count =
        |name: &str| text::count(usize::try_from(number(name)).unwrap_or(usize::MAX), name.trim_end_matches('s'));
    let loss = |step: &str| values[step]["loss"].to_string().replace('"', "");
    match outcome.id.kind {
        Kind::Index | Kind::Network | Kind::Repository | Kind::Storage | Kind::Cluster => {
            values["mount-point"].as_str().or(values["server"].as_str()).unwrap_or("").to_owned()
        }
        Kind::Compile => {
            let size = |name: &str| values[name].as_u64().map(text::size);
            let limit = size("hbm-limit").map(|limit| format!(" of {limit}")).unwrap_or_default();
            let peak =
                size("peak-hbm").map(|peak| format!(", with a peak of {peak}{limit} of HBM")).unwrap_or_default();
            format!("fits {}{peak}", word(&values["topology"]))
        }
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
        Kind::Run if outcome.goes_on() => {
            let name = values["workload"].as_str().map(|name| format!(" as {name}")).unwrap_or_default();
            format!("goes on{name}; see `mxb status` and `mxb logs -f {}`", outcome.id)
        }
        Kind::Run if values["last-step"]["loss"].is_null() => format!("log in {}", word(&values["log"])),
        Kind::Run => {
            let judged = values["verdict"].as_str().map(|verdict| format!(", `expect` {verdict}")).unwrap_or_default();
            format!("{}, loss {} -> {}{judged}", count("steps"), loss("first-step"), loss("last-step"))
        }
    }
}
