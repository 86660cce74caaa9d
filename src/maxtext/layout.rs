//! Where each version of MaxText keeps its trainer and its config, and how that trainer is started.
//!
//! There are two finders: [`Layout::find`] for files that `mxb` can see, and `find.py` for an image whose files it
//! cannot. Neither names a path of MaxText's. Both follow the tables here.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use crate::error;
use crate::error::Result;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Trainer {
    /// Below a root.
    pub path: &'static str,
    pub module: &'static str,
    /// Until early 2025 the trainer was a script that imported its neighbours by their bare names.
    may_be_script: bool,
    /// An older trainer would take the first setting for the config's path.
    needs_config: bool,
}

/// The newest first.
pub const TRAINERS: [Trainer; 2] = [
    Trainer {
        path: "maxtext/trainers/pre_train/train.py",
        module: "maxtext.trainers.pre_train.train",
        may_be_script: false,
        needs_config: false,
    },
    Trainer { path: "MaxText/train.py", module: "MaxText.train", may_be_script: true, needs_config: true },
];
/// The newest first. For a while a checkout had both.
pub const PACKAGES: [&str; 2] = ["maxtext", "MaxText"];
/// The config that all others build on: its name, and its path below a package.
pub const BASE_NAME: &str = "base.yml";
pub const BASE_CONFIG: &str = "configs/base.yml";
/// The modules that load a config, and those that declare its keys: below a package, the newest first.
pub const LOADERS: [&str; 2] = ["configs/pyconfig.py", "pyconfig.py"];
pub const DECLARATIONS: [&str; 3] = ["configs/types.py", "common/common_types.py", "common_types.py"];
/// A trainer that holds one of these imports its own package, and so is no script.
const PACKAGE_IMPORTS: [&str; 4] = ["from MaxText", "import MaxText", "from maxtext", "import maxtext"];
/// Where MaxText's own images have it, if not on Python's path.
const IMAGE_ROOTS: [&str; 4] = [".", "src", "/deps/src", "/deps"];
/// From this release on, the wheel finds its own config.
const FIRST_TO_FIND_CONFIG: [u64; 3] = [0, 2, 3];
const FINDER: &str = include_str!("find.py");

/// A file that only a checkout with the newest package has.
pub const NEWEST_CHECKOUT_FILE: &str = "src/maxtext/configs/base.yml";
/// What MaxText's `benchmark_runner` starts, up to the settings.
pub const BENCHMARK_COMMAND: &str = "python3 -m MaxText.train MaxText/configs/base.yml";

/// `MAXTEXT_ASSETS_ROOT` in the image that MaxText's scripts build from a checkout.
pub fn assets_in_image(is_newest: bool) -> &'static str {
    if is_newest { "/deps/src/maxtext/assets" } else { "/deps/src/MaxText/assets" }
}

impl Trainer {
    /// The first of `roots` that holds a trainer, and which one. `has` is given a root, and a path below it.
    pub fn find(roots: &[String], has: impl Fn(&str, &str) -> bool) -> Option<(String, Self)> {
        for root in roots {
            for trainer in TRAINERS {
                if has(root, trainer.path) {
                    return Some((root.clone(), trainer));
                }
            }
        }
        None
    }

    pub fn package(&self) -> &'static str {
        self.path.split('/').next().unwrap_or(self.path)
    }

    /// The module beside it that compiles the training step ahead of time.
    pub fn compiler(&self) -> String {
        format!("{}_compile", self.module)
    }
}

/// Whether a file is the trainer of some version.
pub fn is_trainer(path: &str) -> bool {
    TRAINERS.iter().any(|trainer| path.ends_with(trainer.path))
}

/// Whether a file of MaxText's trains a model, and so saves checkpoints: a trainer, or one of post-training.
pub fn trains(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let post_trains = (name.starts_with("train_") || name.ends_with("_trainer.py")) && !name.contains("compile");
    is_trainer(path) || (is_in_package(path) && post_trains && !name.contains("tokenizer"))
}

/// Whether a file is the [`Trainer::compiler`] of some version.
pub fn is_compiler(path: &str) -> bool {
    path.strip_suffix("_compile.py").is_some_and(|stem| is_trainer(&format!("{stem}.py")))
}

/// Whether a file is in MaxText's package, or in one whose name is a slip for it.
pub fn is_in_package(path: &str) -> bool {
    let parts: Vec<&str> = path.split('/').collect();
    let is_package = |part: &&str| strsim::damerau_levenshtein(&part.to_lowercase(), PACKAGES[0]) <= 1;
    let Some(position) = parts.iter().rposition(is_package) else { return false };
    // A checkout's own folder is often named so too.
    !matches!(parts.get(position + 1), Some(&("benchmarks" | "tests" | "tools" | "end_to_end")))
}

/// The roots in a folder that may be a checkout, in the order in which they are searched.
pub fn roots_in(folder: &str) -> [String; 2] {
    [below(folder, "src"), folder.to_owned()]
}

fn below(root: &str, path: &str) -> String {
    format!("{}/{path}", root.trim_end_matches('/'))
}

/// Where the base config may be below a root, the newest first.
fn base_configs() -> [String; 2] {
    PACKAGES.map(|package| below(package, BASE_CONFIG))
}

/// The program and the config that a call names in place of the trainer and the base config.
#[derive(Debug, Clone, Copy, Default)]
pub struct Choice<'a> {
    pub module: Option<&'a str>,
    pub config: Option<&'a str>,
}

/// One copy of MaxText. Its paths are as the run sees them.
pub struct Layout {
    /// What has to be on Python's path.
    pub root: String,
    trainer: Trainer,
    pub is_module: bool,
    pub config: Option<String>,
}

impl Layout {
    /// The first of `roots` that holds a trainer. `locate` says where a file can be read on this machine, if it exists.
    pub fn find(roots: &[String], locate: impl Fn(&str) -> Option<PathBuf>) -> Option<Self> {
        let (root, trainer) = Trainer::find(roots, |root, path| locate(&below(root, path)).is_some())?;
        let source = std::fs::read(locate(&below(&root, trainer.path))?).unwrap_or_default();
        let source = String::from_utf8_lossy(&source);
        let is_module = !trainer.may_be_script || PACKAGE_IMPORTS.iter().any(|import| source.contains(import));
        let configs = base_configs().map(|path| below(&root, &path));
        let config = configs.into_iter().find(|config| locate(config).is_some());
        Some(Self { root, trainer, is_module, config })
    }

    /// That of an installed wheel, if its version alone tells how to start it.
    pub fn of_wheel(version: &str) -> Option<Self> {
        let version: pep440_rs::Version = version.parse().ok()?;
        if version.release() < FIRST_TO_FIND_CONFIG.as_slice() {
            return None;
        }
        Some(Self { root: String::new(), trainer: TRAINERS[0], is_module: true, config: None })
    }

    /// What follows the interpreter, up to the settings.
    pub fn start(&self, choice: Choice<'_>) -> Result<Vec<String>> {
        let mut arguments = match choice.module {
            Some(module) => vec!["-m".to_owned(), module.to_owned()],
            None if self.is_module => vec!["-m".to_owned(), self.trainer.module.to_owned()],
            None => vec![below(&self.root, self.trainer.path)],
        };
        if let Some(config) = choice.config {
            arguments.push(config.to_owned());
        } else if let Some(base) = &self.config {
            arguments.push(default_config(base, choice.module));
        } else if self.trainer.needs_config {
            return Err(error!("the MaxText of {} has no {BASE_CONFIG}", self.trainer.path)
                .help("copy the whole checkout, and check that `exclude` and .dockerignore keep its configs"));
        }
        Ok(arguments)
    }

    /// `PYTHONPATH` with this copy before what it holds already.
    pub fn search_path(&self, existing: Option<&str>) -> String {
        match existing {
            None | Some("") => self.root.clone(),
            Some(existing) => format!("{}:{existing}", self.root),
        }
    }
}

/// The file beside `base` that MaxText itself gives a module that is started without one.
pub fn default_config(base: &str, module: Option<&str>) -> String {
    let own = match module.and_then(|module| module.strip_prefix("maxtext.trainers.post_train.")) {
        Some("distillation.train_distill") => "post_train/distillation.yml",
        Some("dpo.train_dpo") => "post_train/dpo.yml",
        Some("rl.train_rl") => "post_train/rl.yml",
        Some("sft.train_sft" | "sft.train_sft_native") => "post_train/sft.yml",
        _ => BASE_NAME,
    };
    format!("{}{own}", base.trim_end_matches(BASE_NAME))
}

/// [`Layout::start`] for an image whose files are not known. The layout is found when the container starts.
pub fn start_unseen(choice: Choice<'_>) -> Vec<String> {
    if let (Some(module), Some(config)) = (choice.module, choice.config) {
        return vec!["-m".to_owned(), module.to_owned(), config.to_owned()];
    }
    let configs: Vec<String> = base_configs().iter().map(|base| default_config(base, choice.module)).collect();
    let search = json!({
        "roots": IMAGE_ROOTS,
        "trainers": TRAINERS,
        "package_imports": PACKAGE_IMPORTS,
        "configs": configs,
        "module": choice.module,
        "config": choice.config,
    });
    vec!["-c".to_owned(), FINDER.to_owned(), search.to_string()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_trainer_gets_its_own_config() {
        let of = |module| default_config("src/maxtext/configs/base.yml", module);
        assert_eq!(of(Some("maxtext.trainers.post_train.rl.train_rl")), "src/maxtext/configs/post_train/rl.yml");
        assert_eq!(of(Some("maxtext.inference.decode")), "src/maxtext/configs/base.yml");
        assert_eq!(of(None), "src/maxtext/configs/base.yml");
    }
}
