//! `mxb destroy`.

use std::io::IsTerminal;

use serde_json::{Value, json};

use super::Invocation;
use super::arguments::Destroy;
use super::files::images;
use super::output::lines;
use crate::base::error::{Context, Result};
use crate::error;
use crate::image::destroy;
use crate::lockfile::Lock;
use crate::plan::Applied;
use crate::project::Project;

pub fn run(invocation: &Invocation<'_>, arguments: &Destroy) -> Result<()> {
    let selection = images(invocation.manifest, &arguments.targets)?;
    // Removing needs only names, so it works when the lock can no longer be brought up to date.
    let project = Project::new(invocation.tools, Lock::default());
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
        if !std::io::stdin().is_terminal() {
            return Err(error!("{question}and there is no terminal to ask on").help("pass --yes"));
        } else if !invocation.session.reporter.confirm(&format!("{question}Go on?")) {
            return Err(error!("nothing was deleted"));
        }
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
