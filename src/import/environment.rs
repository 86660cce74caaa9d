//! The wheels of runs that have no image: MaxText, and what their script installs with pip.

use indexmap::{IndexMap, IndexSet};

use super::draft::{Draft, list, set, string};
use super::{Fate, Importer, launch};
use crate::maxtext::{DISTRIBUTION, NEWEST_RELEASE};
use crate::names::requirement::Named;
use crate::shell::has_hole;

/// An image that a page builds has the name `maxtext`.
const NODE: &str = "host";

#[derive(Default)]
pub struct Environment {
    requirements: IndexSet<String>,
    /// MaxText's extra. Absent until a run needs these wheels.
    extra: Option<&'static str>,
}

impl Environment {
    /// Whether a command only installs packages by name, which are then locked with MaxText.
    pub fn takes(&mut self, words: &[String]) -> bool {
        let words = launch::without_interpreter(words);
        let [pip, install, rest @ ..] = &words[..] else { return false };
        let is_requirement =
            |word: &String| !has_hole(word) && !word.contains(['/', '@']) && word.parse::<Named>().is_ok();
        let is_harmless =
            |word: &&String| matches!(word.as_str(), "-q" | "--quiet" | "-U" | "--upgrade" | "--resolution=lowest");
        let names: Vec<&String> = rest.iter().filter(|word| !is_harmless(word)).collect();
        if pip != "pip" || install != "install" || names.is_empty() || !names.iter().all(|word| is_requirement(word)) {
            return false;
        }
        self.requirements.extend(names.into_iter().cloned());
        true
    }

    fn names_maxtext(&self) -> bool {
        self.requirements.iter().any(|line| line.starts_with(DISTRIBUTION) && line.contains("=="))
    }

    pub fn write(&self, draft: &mut Draft) {
        let Some(extra) = self.extra else { return };
        let mut requirements: Vec<String> = self.requirements.iter().cloned().collect();
        if !self.names_maxtext() {
            requirements.insert(0, format!("{DISTRIBUTION}[{extra}]=={NEWEST_RELEASE}"));
        }
        // The lowest version of a package without a bound is its first release.
        let are_bound =
            self.requirements.iter().all(|line| line.contains(['=', '>']) || line.starts_with(DISTRIBUTION));
        let settings = [
            ("python", Some(string("3.12"))),
            ("requirements", Some(list(requirements.iter().map(|line| string(line))))),
            ("resolution", are_bound.then(|| string("lowest"))),
        ];
        set(draft.table(&format!("wheels.{NODE}")), settings);
    }
}

impl Importer<'_> {
    /// The node of the wheels for a command that starts MaxText.
    pub(super) fn use_environment(&mut self, words: &[String], variables: &IndexMap<String, String>) -> String {
        if self.environment.extra.is_none() && !self.environment.names_maxtext() {
            let note = format!(
                "the script uses an installed MaxText, and wheels.{NODE} locks {NEWEST_RELEASE}; `editable` lays a checkout over that"
            );
            self.note(Fate::Changed, note);
        }
        let mentions = |part: &str| words.iter().chain(variables.values()).any(|text| text.contains(part));
        if mentions("hardware=gpu") || mentions("--xla_gpu_") || mentions("cudnn_flash") {
            self.environment.extra = Some("cuda12");
        } else if mentions(".post_train.") && self.environment.extra != Some("cuda12") {
            self.environment.extra = Some("tpu-post-train");
        }
        self.environment.extra.get_or_insert("tpu");
        NODE.to_owned()
    }
}
