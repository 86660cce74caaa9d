//! `mxb import`.

use serde_json::json;

use super::arguments::Import;
use super::output::Output;
use crate::base::error::Result;
use crate::error;
use crate::import::{self, Fate, Note};
use crate::session::Session;
use crate::store::files;

/// Such as `3, 7-9`.
fn ranges(notes: &[&Note]) -> String {
    let runs =
        notes.chunk_by(|a, b| b.at.line <= a.at.line + 2).map(|run| (run[0].at.line, run[run.len() - 1].at.line));
    runs.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") })
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn run(session: &Session<'_>, arguments: &Import, output: Output) -> Result<()> {
    if let Some(path) = arguments.out.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
        return Err(error!("{} already exists", path.display()).help("name another file, or remove it"));
    }
    let imported = import::import(session, &arguments.paths, arguments.maxtext.as_deref())?;
    for notes in imported.notes.chunk_by(|a, b| a.at.file == b.at.file) {
        for (fate, what) in [(Fate::Prose, "are prose"), (Fate::NotNeeded, "only set up other tools, or look at a job")]
        {
            let lines: Vec<&Note> = notes.iter().filter(|note| note.fate == fate).collect();
            lines.first().inspect(|first| {
                session.reporter.note(format!("{}: these lines {what}: {}", first.at.file, ranges(&lines)))
            });
        }
        for Note { at, fate, text } in notes {
            match fate {
                Fate::Changed => session.reporter.note(format!("{}:{}: {text}", at.file, at.line)),
                Fate::NotImported => session.reporter.warn(format!("{}:{}: not imported: {text}", at.file, at.line)),
                Fate::Prose | Fate::NotNeeded => {}
            }
        }
    }
    let manifest = &imported.manifest;
    arguments.out.iter().try_for_each(|path| files::write(&session.host.folder.join(path), manifest.as_bytes()))?;
    let text = || match &arguments.out {
        Some(path) => {
            format!("Wrote {0}. Next: read it, set any vars, and run `mxb -f {0} check`.\n", path.display())
        }
        None => manifest.to_string(),
    };
    output.print(text, || json!({ "manifest": manifest, "notes": imported.notes }))
}
