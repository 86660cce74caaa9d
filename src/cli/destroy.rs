//! `mxb destroy`.

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::Destroy;
use super::files::images;
use super::output::lines;
use crate::base::error::{Context, Result};
use crate::image::destroy;
use crate::plan::Applied;

pub fn run(invocation: &Invocation<'_>, arguments: &Destroy) -> Result<()> {
    let selection = images(invocation.manifest, &arguments.targets)?;
    let project = invocation.unlocked_project();
    let mut found = Vec::new();
    for id in &selection.targets {
        let last = Applied::read(&project, id).map(|applied| applied.outputs.identity.output);
        found.push((id, destroy::find(&project, id, last).context(|| id)?));
    }
    let described =
        || found.iter().flat_map(|(id, removals)| removals.iter().map(move |removal| format!("{id}: {removal}")));
    let count = described().count();
    if count > 0 && !arguments.yes {
        let question = format!("This deletes:\n{}", lines(described().map(|line| format!("  {line}"))));
        invocation.confirm(&question, "nothing was deleted")?;
    }
    for (id, removals) in &found {
        removals.iter().try_for_each(|removal| removal.carry_out(&project)).context(|| id)?;
    }
    let text = || {
        if count == 0 {
            "Nothing to delete.\n".to_owned()
        } else {
            lines(described().map(|line| format!("deleted {line}")))
        }
    };
    let node = |(id, removals): &(_, Vec<destroy::Removal<'_>>)| {
        let (action, status) = if removals.is_empty() { ("none", "cached") } else { ("delete", "ok") };
        json!({ "id": id, "action": action, "reasons": removals.iter().map(ToString::to_string).collect::<Value>(), "outputs": {}, "status": status })
    };
    invocation.output.print(text, || json!({ "nodes": found.iter().map(node).collect::<Value>() }))
}
