//! The command line of a `maxtext` run. The trainer and its config have moved between versions, so they are looked for.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::environment::Environment;
use crate::base::error::Result;
use crate::error;

/// The newest first.
const TRAINERS: [&str; 2] = ["maxtext/trainers/pre_train/train.py", "MaxText/train.py"];
const CONFIGS: [&str; 2] = ["maxtext/configs/base.yml", "MaxText/configs/base.yml"];

pub fn arguments(
    environment: &mut Environment,
    config: &IndexMap<String, String>,
    name: &str,
    output: &Path,
) -> Result<Vec<String>> {
    let search_path = environment.variables.get("PYTHONPATH").cloned().unwrap_or_default();
    let importable: Vec<PathBuf> =
        search_path.split(':').filter(|part| !part.is_empty()).map(|part| environment.folder.join(part)).collect();
    let needed = environment
        .variables
        .iter()
        .filter(|(name, _)| name.starts_with("MXB_SOURCE_"))
        .map(|(_, path)| PathBuf::from(path));
    let sources =
        environment.mapped.iter().map(|(_, path)| path.clone()).chain(needed).flat_map(|root| [root.join("src"), root]);
    let roots: Vec<PathBuf> =
        importable.iter().cloned().chain(sources).chain(environment.site_packages.clone()).collect();
    let found =
        roots.iter().find_map(|root| Some((root, TRAINERS.into_iter().find(|trainer| root.join(trainer).is_file())?)));
    let (root, trainer) = found.ok_or_else(|| {
        error!("MaxText is in neither the wheels nor the sources of this run")
            .help("add \"maxtext[tpu]\" to `requirements`, or copy a MaxText checkout into the image")
    })?;
    if !importable.contains(root) && environment.site_packages.as_ref() != Some(root) {
        environment.variables.insert(
            "PYTHONPATH".to_owned(),
            format!("{}:{search_path}", root.display()).trim_end_matches(':').to_owned(),
        );
    }
    // Until early 2025 the trainer was a script that imported its neighbours by their bare names.
    let source = std::fs::read_to_string(root.join(trainer)).unwrap_or_default();
    let is_module = trainer == TRAINERS[0]
        || ["from MaxText", "import MaxText", "from maxtext"].iter().any(|import| source.contains(import));
    // This keeps a folder named `maxtext` beside the manifest from shadowing the locked one.
    environment
        .variables
        .entry("PYTHONSAFEPATH".to_owned())
        .or_insert_with(|| if is_module { "1" } else { "" }.to_owned());
    let mut arguments = match is_module {
        true => vec!["python".to_owned(), "-m".to_owned(), trainer.trim_end_matches(".py").replace('/', ".")],
        false => vec!["python".to_owned(), root.join(trainer).display().to_string()],
    };
    match CONFIGS.iter().map(|config| root.join(config)).find(|config| config.is_file()) {
        Some(base) => arguments.push(base.display().to_string()),
        // An older trainer would take the first setting for the config's path.
        None if trainer != TRAINERS[0] => {
            return Err(error!("the MaxText of {trainer} has no configs/base.yml")
                .help("copy the whole checkout, and check that `exclude` and .dockerignore keep its configs"));
        }
        None => {}
    }
    arguments.extend(config.iter().map(|(key, value)| format!("{key}={}", environment.translate(value))));
    for (key, default) in [("run_name", name.to_owned()), ("base_output_directory", output.display().to_string())] {
        // MaxText refuses a key that comes both from the command line and from its `M_` variable.
        if !config.contains_key(key) && !environment.variables.contains_key(&format!("M_{}", key.to_uppercase())) {
            arguments.push(format!("{key}={default}"));
        }
    }
    Ok(arguments)
}
