//! The examples in each command's `--help`.

use clap::{Command, CommandFactory};

use super::Cli;

const EXAMPLES: &[(&str, &str)] = &[
    ("init --template hello", "Start from the smallest manifest"),
    ("lock --upgrade jax", "Move one package, and keep every other pin"),
    ("lock --as-of 2026-06-30", "Resolve as on that day"),
    ("plan run.train", "What this run and its dependencies need"),
    ("plan --locked --exit-code", "In CI: exit with 3 if there is work"),
    ("apply", "Bring the default targets up to date"),
    ("apply run.train --on docker --var steps=5", "Try a run elsewhere, and briefly"),
    ("apply run.train --set learning_rate=1e-4 --as slow", "A variant, beside the run"),
    ("check --trace", "Also have MaxText validate each run, and trace its step"),
    ("check --compile run.train", "Also see whether it fits in HBM"),
    ("render run.train", "The JobSet that apply would submit"),
    ("status", "Every run's last attempt"),
    ("cancel run.train", "Stop it, wherever it is"),
    ("results --html report.html", "A table, and a page with plots"),
    ("results tune --sort eval-loss", "A sweep, with the best first"),
    ("board tune", "Every member's curves, until Ctrl-C"),
    ("board tune.best --port 7007", "Only the best member's"),
    ("outputs run.train", "Where its files are, and which"),
    ("outputs run.export --to model", "Copy them here, also from a cluster"),
    ("outputs run.train --code --to then", "The code that it ran"),
    ("clean --dry-run", "What earlier settings have left"),
    ("export image.train --oci out", "An OCI layout, for crane or podman"),
    ("export wheels.tpu --pylock pylock.toml", "The same wheels, for uv"),
    ("import run_recipe.sh --out maxtext.toml", "From an XPK script"),
    ("diff main --markdown", "For a pull request"),
    ("bisect run.train --good main", "Which package, and which version of it"),
    ("bisect run.train --good old.lock --trace", "The same without hardware, if the trace fails too"),
    ("bundle --out llama.mxb", "Keep a recipe with all its inputs"),
    ("unbundle llama.mxb llama", "Then: mxb -f llama apply --locked"),
    ("verify image.train", "Is the published image what the lock says?"),
    ("destroy cluster.tpus", "It lists what goes, and asks"),
    ("graph --format mermaid", "A diagram for Markdown"),
    ("why numpy", "Who needs it"),
    ("exec wheels.tpu -- python -V", "In the locked environment"),
    ("exec run.train --set steps=2", "Its own program, where breakpoint() works"),
    ("sync", "Then give .venv/bin/python to your editor"),
    ("fetch", "Then: mxb apply --offline"),
    ("doctor", "Before the first apply on a new project"),
    ("logs run.train --follow --host all", "Every host, until the run ends"),
    ("shell run.train --host 3", "A shell beside the trainer"),
    ("shell run.train -- df -h", "One command, with its exit code"),
    ("forward run.train 9999", "Its port 9999 as 127.0.0.1:9999, until Ctrl-C"),
    ("queue", "Who holds the chips, and how many are left"),
    ("gc --max-size 20GB", "Keep what was used last"),
    ("schema > maxtext.schema.json", "Then start the manifest with: #:schema ./maxtext.schema.json"),
    ("completions bash > mxb.bash", "Then source that file, from ~/.bashrc say"),
    ("man > mxb.1", "Then: man -l mxb.1"),
];

/// The grammar, with each command's examples.
pub fn command() -> Command {
    Cli::command().mut_subcommands(|command| {
        let own = EXAMPLES.iter().filter(|(line, _)| line.split(' ').next() == Some(command.get_name()));
        let examples: String = own.map(|(line, purpose)| format!("\n  # {purpose}\n  mxb {line}")).collect();
        command.after_help(format!("Examples:{examples}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        for (line, _) in EXAMPLES {
            let words = ["mxb"].into_iter().chain(line.split(' ').take_while(|word| *word != ">"));
            command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
        for command in command().get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(command.get_after_help().unwrap().to_string().contains("mxb "), "{}", command.get_name());
        }
    }
}
