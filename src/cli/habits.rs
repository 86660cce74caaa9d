//! Answers the commands and flags that people bring from cargo, uv and XPK. The nearest spelling would mislead them.

use clap::error::{ContextKind, ContextValue};

fn advice(word: &str) -> Option<&'static str> {
    Some(match word {
        "--dry-run" => "`mxb plan` says what would be done",
        "build" | "run" | "push" | "sync" | "install" | "workload" => "`mxb apply [TARGET]` builds, pushes and runs",
        "update" | "upgrade" => "`mxb lock --upgrade [NAME]` moves pins",
        "clean" | "prune" | "cache" => "`mxb gc --max-size SIZE` shrinks the cache; `.mxb/` holds the records of runs",
        _ => return None,
    })
}

pub fn explain(mut error: clap::Error) -> clap::Error {
    let word = error.get(ContextKind::InvalidSubcommand).or(error.get(ContextKind::InvalidArg));
    if let Some(advice) = word.and_then(|word| advice(&word.to_string())) {
        error.remove(ContextKind::SuggestedSubcommand);
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![advice.into()]));
    }
    error
}
