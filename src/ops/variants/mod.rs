//! `--set` and `--as`: the manifest as a command's flags make it, with the variants that earlier commands have left.
//!
//! A command that starts runs sees only the variants that it names. One that looks at attempts sees them all.

mod definition;
pub mod forget;
mod separation;

use std::collections::BTreeSet;

use super::load::{self, Options};
use crate::error;
use crate::error::{Class, Error, Result};
use crate::manifest::overrides::{self, Overrides};
use crate::manifest::spec::RunSpec;
use crate::manifest::{Kind, Manifest, NodeId};
use crate::maxtext::settings::{OUTPUT_DIRECTORY, RUN_NAME, variable_of};
use crate::project::Project;
use crate::run::history::History;
use crate::run::job::Job;
use crate::session::Session;
use definition::Definition;
pub use separation::names_its_folder;

/// The runs that a command is about, and what its flags change in them.
#[derive(Default)]
pub struct Choice {
    pub targets: Vec<String>,
    pub on: Option<String>,
    pub set: Vec<(String, String)>,
    /// From `--as`.
    pub variant: Option<String>,
}

pub struct Chosen {
    pub manifest: Manifest,
    /// With `--as`, the variant stands in place of its run.
    pub targets: Vec<String>,
    variants: Vec<Definition>,
}

impl Chosen {
    /// Where a run names its own folder of checkpoints, gives it another, by `suffix` on its `run_name`.
    pub fn separate_checkpoints(&mut self, id: &NodeId, suffix: &str) -> Result<()> {
        let mut spec = self.manifest.run(id)?.clone();
        let own_name = variable_of(RUN_NAME);
        if Job::of(&self.manifest, id)?.variable(&own_name).is_none() {
            for call in spec.maxtext_mut().filter(|call| call.settings.contains_key(OUTPUT_DIRECTORY)) {
                let place = call.places[OUTPUT_DIRECTORY].clone();
                call.settings.entry(RUN_NAME.to_owned()).or_insert_with(|| id.name.to_string());
                call.places.entry(RUN_NAME.to_owned()).or_insert(place);
            }
        }
        separation::separate_checkpoints(&self.manifest, &mut spec, suffix, |_| false);
        spec.name_suffix = format!("-{suffix}");
        self.manifest.replace_run(id, spec);
        Ok(())
    }

    /// Puts the targeted variants on record. `apply` does so once it may start them.
    pub fn keep_variants(&self, project: &Project<'_>) -> Result<()> {
        for variant in &self.variants {
            self.manifest.refuse_tokens(&variant.runs)?;
            project.state_folder()?;
            variant.save(&self.manifest)?;
        }
        Ok(())
    }
}

pub fn choose(session: &Session<'_>, options: &Options<'_>, choice: &Choice) -> Result<Chosen> {
    let mut manifest = load::manifest(session, options)?;
    let is_unknown = |target: &String| manifest.find(target).is_err();
    let mut stored = Vec::new();
    if choice.variant.is_some() || choice.targets.iter().any(is_unknown) {
        stored = Definition::all(&manifest)?;
    }
    let mut variants = Vec::new();
    let mut own_targets = choice.targets.clone();
    for variant in &stored {
        if choice.targets.iter().any(|target| variant.is_named_by(target) && is_unknown(target)) {
            variant.require_withheld(&manifest.given_vars)?;
            own_targets.retain(|target| !variant.is_named_by(target));
            variants.push(variant.clone());
        }
    }
    let mut targets = choice.targets.clone();
    // These are for this command alone, unless they define a variant.
    let mut set = choice.set.as_slice();
    if let Some(name) = &choice.variant {
        variants = vec![define(&manifest, name, choice, &variants, &stored)?];
        targets = vec![NodeId::new(Kind::Run, name).to_string()];
        own_targets.clear();
        set = &[];
    }

    let vars = vars_in_force(&manifest, &variants, &own_targets)?;
    let options = &Options { vars: &vars, ..*options };
    let mut runs = Vec::new();
    if !set.is_empty() && (variants.is_empty() || !own_targets.is_empty()) {
        runs = targeted_runs(&manifest, &own_targets, "--set")?;
    }
    if !runs.is_empty() || !variants.is_empty() {
        manifest = load::again(session, options, &manifest, &Overrides::new(&manifest.files[0], &runs, set)?)?;
    }
    for variant in &mut variants {
        let mut now = variant.clone();
        now.set = laid_over(&variant.set, set);
        variant.runs = add(session, options, &mut manifest, &now).map_err(|error| explain(error, variant, choice))?;
        require_own_names(&manifest, variant, &stored)?;
        runs.extend(variant.runs.iter().cloned());
    }
    // `exec` and `render` start no run, and a saved plan would hold the flag.
    let tokens = runs.iter().flat_map(|id| &manifest.node(id).tokens);
    Error::all(tokens.filter(|token| token.place().is_some_and(overrides::is_flag)).cloned().collect())?;
    load::move_targets(&mut manifest, &targets, choice.on.as_deref())?;
    for variant in &variants {
        separation::require(session, options, &manifest, variant)?;
    }
    Ok(Chosen { manifest, targets, variants })
}

/// Adds every variant on record, for a command that looks at attempts.
pub fn add_all(session: &Session<'_>, options: &Options<'_>, manifest: &mut Manifest) -> Result<()> {
    for variant in Definition::all(manifest)? {
        // What is given now is meant for the other runs.
        let vars = [manifest.given_vars.as_slice(), &variant.vars].concat();
        if let Err(error) = add(session, &Options { vars: &vars, ..*options }, manifest, &variant) {
            let cause = error.within(format!("the variant cannot be made from {}", variant.of));
            let missing: Vec<NodeId> = variant.runs.iter().filter(|id| !manifest.contains(id)).cloned().collect();
            manifest.add_unusable_variant(&variant.name, &missing, &cause)?;
        }
    }
    Ok(())
}

fn add(session: &Session<'_>, options: &Options<'_>, to: &mut Manifest, variant: &Definition) -> Result<Vec<NodeId>> {
    // Its vars may decide which members a matrix has.
    let mut other = load::again(session, options, to, &Overrides::default())?;
    if !variant.set.is_empty() {
        let overrides = Overrides::new(&to.files[0], &other.find(&variant.of.to_string())?, &variant.set)?;
        other = load::again(session, options, to, &overrides)?;
    }
    let adjust = |run: &mut RunSpec| separation::separate_checkpoints(&other, run, &variant.name, overrides::is_flag);
    let runs = to.add_variant(&variant.name, &variant.of, &other, &adjust)?;
    if let Some(cluster) = &variant.on {
        to.move_runs(&runs, cluster)?;
    }
    Ok(runs)
}

fn explain(error: Error, variant: &Definition, choice: &Choice) -> Error {
    if choice.variant.is_some() {
        return error;
    }
    error.within(format!("the variant `{}` cannot be made from {}", variant.name, variant.of))
}

/// What `--as` says. `targeted` has the variants among its targets: a variant of a variant starts with the same flags.
fn define(
    manifest: &Manifest,
    name: &str,
    choice: &Choice,
    targeted: &[Definition],
    stored: &[Definition],
) -> Result<Definition> {
    let not_one = || {
        let error = error!("--as makes a variant of one run, or of one whole matrix");
        error.help("name that alone; what it needs comes with it").class(Class::Misuse)
    };
    let mut variant = match (targeted, &choice.targets[..]) {
        ([], targets) => {
            let runs = targeted_runs(manifest, targets, "--as")?;
            let is_member = |target: &String| target.strip_prefix("run.").unwrap_or(target) == runs[0].name;
            let of = if runs.len() == 1 && targets.iter().any(is_member) {
                runs[0].clone()
            } else {
                manifest.run_or_matrix(&runs).ok_or_else(not_one)?
            };
            Definition::new(name, of)
        }
        ([parent], [target]) if target.strip_prefix("run.").unwrap_or(target) == parent.name => {
            let mut child = parent.clone();
            name.clone_into(&mut child.name);
            child
        }
        _ => return Err(not_one()),
    };
    variant.set = laid_over(&variant.set, &choice.set);
    variant.vars.retain(|(own, _)| manifest.given_vars.iter().all(|(given, _)| given != own));
    variant.vars.extend(manifest.given_vars.iter().cloned());
    variant.vars.sort();
    variant.on = choice.on.clone().or(variant.on);
    if let Some(other) = stored.iter().find(|other| other.name == name && other.of != variant.of) {
        let help = format!("give --as another name, or forget that one with `mxb clean {name}`");
        return Err(error!("`{name}` is a variant of {}", other.of).help(help).class(Class::Misuse));
    }
    Ok(variant)
}

/// A key that `over` has twice stays so, and is refused later.
fn laid_over(base: &[(String, String)], over: &[(String, String)]) -> Vec<(String, String)> {
    let is_kept = |(key, _): &&(String, String)| {
        over.iter().all(|(other, _)| overrides::plain_key(other) != overrides::plain_key(key))
    };
    base.iter().filter(is_kept).chain(over).cloned().collect()
}

/// The runs that a flag is about. It is never empty.
fn targeted_runs(manifest: &Manifest, targets: &[String], flag: &str) -> Result<Vec<NodeId>> {
    let mut runs = manifest.find_all(targets)?;
    runs.retain(|id| id.kind == Kind::Run);
    runs.sort();
    runs.dedup();
    let help = format!("name it, as in `mxb apply run.train {flag} …`; `mxb graph` lists the runs");
    if runs.is_empty() {
        return Err(error!("{flag} is about a run, and no target is one").help(help).class(Class::Misuse));
    }
    if targets.is_empty() && manifest.run_or_matrix(&runs).is_none() {
        return Err(error!("{flag} does not say which run it is for").help(help).class(Class::Misuse));
    }
    Ok(runs)
}

/// A variant's vars hold for all that it needs, so no other target may be read without them.
fn vars_in_force(manifest: &Manifest, variants: &[Definition], others: &[String]) -> Result<Vec<(String, String)>> {
    let given = &manifest.given_vars;
    let mut wanted = BTreeSet::new();
    for variant in variants {
        let is_open = |(name, _): &&(String, String)| given.iter().all(|(other, _)| other != name);
        wanted.insert(variant.vars.iter().filter(is_open).cloned().collect::<Vec<_>>());
    }
    if !others.is_empty() {
        wanted.insert(Vec::new());
    }
    if wanted.len() > 1 {
        let error = error!("these targets have different vars, and a manifest is read with one set of them");
        return Err(error.help("give each variant a command of its own").class(Class::Misuse));
    }
    Ok(wanted.into_iter().flatten().chain(given.iter().cloned()).collect())
}

/// Attempts go by their run's name, so a variant would take over those of whatever else has had it.
fn require_own_names(manifest: &Manifest, variant: &Definition, stored: &[Definition]) -> Result<()> {
    let (own, others): (Vec<&Definition>, Vec<&Definition>) =
        stored.iter().partition(|other| other.name == variant.name);
    for name in variant.runs.iter().map(|run| run.name.as_str()).chain([variant.name.as_str()]) {
        let history = History::of(manifest, &NodeId::new(Kind::Run, name));
        let holder = if let Some(other) = others.iter().find(|other| other.is_named_by(name)) {
            format!("the variant `{}`", other.name)
        } else if own.is_empty() && history.last()?.is_some_and(|last| last.is_running()) {
            "a run that has left the manifest, and may still be running,".to_owned()
        } else {
            continue;
        };
        return Err(error!("{holder} has the name `{name}`").help("give --as another name").class(Class::Misuse));
    }
    Ok(())
}
