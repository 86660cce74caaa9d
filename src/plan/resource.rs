//! What a node in the cloud needs, field by field.

use serde_json::{Value, json};

use super::outputs::{self, Outputs};
use super::{Action, Applied, Step};
use crate::base::digest::Fields;
use crate::base::error::Result;
use crate::base::text;
use crate::cloud::part::{Need, Part, Role, plain};
use crate::cloud::strays::Strays;
use crate::cloud::view::View;
use crate::cloud::{self, inside};
use crate::error;
use crate::manifest::{Kind, NodeId};

fn shown(value: &Value) -> String {
    Some(plain(value)).filter(|text| !text.is_empty()).unwrap_or_else(|| "none".to_owned())
}

pub fn plan(view: &View<'_>, id: &NodeId) -> Result<Step> {
    let (project, stages, mut step) = (view.project, cloud::stages(view, id)?, Step::idle(id));
    if !view.is_blind {
        cloud::vet(project, id, &stages)?;
    }
    // What was wanted at the last apply tells a change in the cloud from one in the manifest. It decides nothing.
    let last: std::collections::HashMap<String, String> = Applied::read(project, id)
        .iter()
        .flat_map(|applied| applied.fields.shown())
        .map(|(label, value)| (label.to_owned(), value))
        .collect();
    let (mut worst, mut observed) = (Need::None, Fields::new());
    for part in stages.iter().flatten() {
        let (need, title) = (part.need(), &part.title);
        worst = worst.max(need);
        step.fields.set(title, "");
        observed
            .set(title, json!(["/id", "/createTime", "/timeCreated", "/metadata/uid"].map(|pointer| part.at(pointer))));
        for fact in part.facts.iter().filter(|fact| !fact.wanted.is_null()) {
            step.fields.set(format!("{title}: {}", fact.label), plain(&fact.wanted));
        }
        step.replaces.extend((need >= Need::Delete || part.is_disruptive).then(|| title.clone()));
        part.trouble().into_iter().for_each(|trouble| project.session.reporter.warn(trouble));
        step.reasons.extend(describe(part, |label| last.get(label).cloned()));
    }
    if cloud::replaces(&stages, Role::Network) {
        step.reasons.push("all that belongs to the network goes and comes with it".to_owned());
        let others = stages.iter().flatten().filter(|part| part.found.is_some() && part.delete.is_some());
        step.replaces.extend(others.filter(|part| part.need() < Need::Delete).map(|part| part.title.clone()));
    }
    // APIs and shared resources may be there before the node itself is.
    let is_new = stages.iter().flatten().all(|part| part.found.is_none() || part.owner == cloud::part::Owner::Shared);
    step.action = match worst {
        Need::None => Action::None,
        // A cluster stays itself when its pools come and go.
        Need::Replace if id.kind != Kind::Cluster || cloud::replaces(&stages, Role::Cluster) => Action::Replace,
        _ if is_new => Action::Create,
        _ => Action::Update,
    };
    step.remarks.extend(view.is_blind.then(|| "the cloud is not asked with --offline".to_owned()));
    (step.spends, step.key, step.inputs) =
        (worst > Need::Wait, Some(step.fields.key("resource/1")), observed.key("observed/1"));
    step.outputs = (step.action == Action::None).then(|| outputs_of(view, id, &stages)).transpose()?;
    Ok(step)
}

/// Fails for a step that the resources around it rule out.
pub fn vet_beside(view: &View<'_>, step: &Step, strays: &Strays) -> Result<()> {
    let (manifest, id) = (view.project.manifest, &step.id);
    strays.refuse_move(view, id)?;
    let stages = if step.action == Action::Replace { cloud::stages(view, id)? } else { Vec::new() };
    if !cloud::replaces(&stages, Role::Network) && !cloud::replaces(&stages, Role::Subnet) {
        return Ok(());
    }
    let user = manifest.graph.dependents(id).find(|user| cloud::stands(view, user)).map(ToString::to_string);
    user.as_deref().or(strays.on(manifest, id)).map_or(Ok(()), |user| {
        let error = error!("{} would be replaced, and {user} stands on it", text::list(&step.replaces, 3));
        Err(error.at(&manifest.node(id).place).help(format!("undo the change, or destroy {user} first")))
    })
}

/// `last` gives what a field was last applied as.
fn describe(part: &Part, last: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let title = &part.title;
    let drift = |is_drift: bool| if is_drift { " (drift)" } else { "" };
    match part.need() {
        Need::None => Vec::new(),
        Need::Wait => vec![format!("{title} is {}", part.busy.as_deref().unwrap_or(""))],
        Need::Delete => vec![format!("- {title}")],
        Need::Create => {
            let facts = part
                .facts
                .iter()
                .filter(|fact| !matches!(fact.label.as_str(), "owner" | "status" | "disabled" | "claim"));
            let facts: Vec<String> = facts
                .filter(|fact| !fact.wanted.is_null() && fact.wanted != "current")
                .map(|fact| format!("{} {}", fact.label, shown(&fact.wanted)))
                .collect();
            vec![format!(
                "+ {title}{}{}{}",
                if facts.is_empty() { "" } else { ": " },
                facts.join("; "),
                drift(last(title).is_some())
            )]
        }
        Need::Update | Need::Replace => {
            let line = |fact: &cloud::part::Fact| {
                let is_drift = last(&format!("{title}: {}", fact.label)) == Some(plain(&fact.wanted));
                let (sign, effect) = if fact.fix.is_none() { ("!", ", which replaces it") } else { ("~", "") };
                format!(
                    "{sign} {title}: {} {} -> {}{}{effect}",
                    fact.label,
                    shown(&fact.found),
                    shown(&fact.wanted),
                    drift(is_drift)
                )
            };
            part.differences().map(line).collect()
        }
    }
}

/// A dependent takes nothing from a resource but its name, so replacing one repeats no run.
fn outputs_of(view: &View<'_>, id: &NodeId, stages: &[Vec<Part>]) -> Result<Outputs> {
    let mut outputs = outputs::of_name(id);
    outputs.values["resources"] = stages.iter().flatten().map(|part| part.title.as_str()).collect();
    if let Some(mount_point) = stages.iter().flatten().map(|part| part.at("/mountPoint")).find(Value::is_string) {
        outputs.values["mount-point"] = mount_point;
    } else if id.kind == Kind::Cluster {
        outputs.values["server"] =
            json!(inside::connect_in(view, view.project, id)?.map(|client| client.server().to_owned()));
    }
    Ok(outputs)
}
