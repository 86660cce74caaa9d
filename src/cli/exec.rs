//! `mxb exec`.

use std::os::unix::process::CommandExt;

use super::Invocation;
use super::arguments::Exec;
use crate::base::digest::Fields;
use crate::base::error::{Class, Error, Result};
use crate::base::text;
use crate::error;
use crate::manifest::{Kind, Manifest, NodeId};
use crate::project::Known;
use crate::run::environment::Environment;

pub fn run(invocation: &Invocation<'_>, arguments: &Exec) -> Result<()> {
    let manifest = invocation.manifest;
    let (id, words) = split(manifest, &arguments.words).map_err(|error| error.class(Class::Misuse))?;
    // Only sources and wheels are needed: no image is built, and no other run starts.
    let mut selection = manifest.select_ids(vec![id.clone()])?;
    let project = invocation.project(&selection, false)?;
    let mut fields = Fields::new();
    let mut digests = std::collections::HashMap::new();
    selection.nodes.retain(|id| id.kind == Kind::Source);
    for source in &selection.nodes {
        let digest = project.source(source)?.scan()?.save(&project.session.store)?;
        fields.set(source.to_string(), digest);
        digests.insert(source, digest);
    }
    let staging = project.state_folder()?.join("exec").join(format!("{id}-{}", fields.key("exec/1").short()));
    let environment = Environment::prepare(&project, &id, &Known::new(&|id| digests.get(id).copied()), &staging)?;
    let words: Vec<String> = words.iter().map(|word| environment.translate(word)).collect();
    let mut command = environment.command(&words)?;
    if id.kind != Kind::Run {
        command.current_dir(&invocation.session.host.folder);
    }
    // The command takes this process's place, and so has the terminal, the signals and the exit code.
    Err(Error::from(command.exec())
        .within(format!("cannot start `{}`", words[0]))
        .help("write `mxb exec [TARGET] -- PROGRAM ARGUMENT…`"))
}

fn split<'a>(manifest: &Manifest, words: &'a [String]) -> Result<(NodeId, &'a [String])> {
    let has_environment = |id: &NodeId| matches!(id.kind, Kind::Wheels | Kind::Image | Kind::Run);
    let (mut found, command) = match words {
        [target, separator, command @ ..] if separator == "--" && !command.is_empty() => {
            (manifest.find(target)?, command)
        }
        [target, command @ ..]
            if !command.is_empty() && NodeId::parse(target).is_some_and(|id| manifest.contains(&id)) =>
        {
            (manifest.find(target)?, command)
        }
        command => (manifest.graph.order().iter().filter(|id| id.kind == Kind::Wheels).cloned().collect(), command),
    };
    found.retain(has_environment);
    match &found[..] {
        [id] => Ok((id.clone(), command)),
        _ => {
            let choices = manifest.graph.order().iter().filter(|id| has_environment(id)).map(ToString::to_string);
            Err(error!("`exec` needs one set of wheels, image or run, as in `mxb exec TARGET -- COMMAND`")
                .help(text::suggest("", choices)))
        }
    }
}
