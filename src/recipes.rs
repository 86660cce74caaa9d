//! Included recipes: fetching each at its locked commit, and starting a lock from the recipe's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::digest::Fields;
use crate::error::Result;
use crate::lockfile::{Lock, LockedSource, merge};
use crate::manifest::{Kind, Manifest, NodeId, Recipe};
use crate::session::Session;
use crate::text;

/// Whether `lock --upgrade` with `names` frees a recipe.
pub fn is_named(recipe: &Recipe, name: &str) -> bool {
    name.strip_prefix("include.").unwrap_or(name) == recipe.name
}

/// The commit of `recipe`, and its files. `upgrade` is as for `lock`.
pub fn fetch(
    session: &Session<'_>,
    lockfile: &Path,
    recipe: &Recipe,
    upgrade: Option<&[String]>,
) -> Result<(String, PathBuf)> {
    let locks = merge::sides(lockfile)?
        .map_or_else(|| Lock::read(lockfile).map(|lock| vec![lock]), |sides| Ok(sides.into()))?;
    let is_freed = upgrade.is_some_and(|names| names.is_empty() || names.iter().any(|name| is_named(recipe, name)));
    let locked = locks
        .iter()
        .flat_map(|lock| lock.include.values())
        .find(|section| section.fingerprint == recipe.fingerprint && !is_freed);
    let repository = session.git(&recipe.url);
    let commit = locked
        .and_then(|section| section.commit.clone())
        .map_or_else(|| repository.resolve(recipe.rev.as_deref(), None), Ok)?;
    let folder = session.store.tree(&Fields::new().set("commit", &commit).key("recipe/2"), |folder| {
        let _progress = session.reporter.progress(
            "Fetching",
            format!("the recipe {} at {}", recipe.name, text::shorten(&commit, 12)),
            None,
        );
        repository.export(&commit, folder)
    })?;
    Ok((commit, folder))
}

pub fn sections(manifest: &Manifest) -> BTreeMap<String, LockedSource> {
    let section = |recipe: &Recipe| LockedSource {
        fingerprint: recipe.fingerprint,
        rev: recipe.rev.clone(),
        commit: Some(recipe.commit.clone()),
        hash: None,
        size: None,
    };
    manifest.recipes.iter().map(|recipe| (recipe.name.clone(), section(recipe))).collect()
}

/// Gives `lock` the sections of each recipe that is new to it or has moved, so that it builds what the recipe's authors did.
pub fn adopt(manifest: &Manifest, lock: &mut Lock) -> Result<()> {
    let earlier = std::mem::replace(&mut lock.include, sections(manifest));
    for recipe in &manifest.recipes {
        if earlier.get(&recipe.name) != lock.include.get(&recipe.name) {
            let theirs = Lock::read(&recipe.lockfile).map_err(|error| error.at(&recipe.place))?;
            let declares = |kind: Kind, name: &String| manifest.borrowed.contains(&NodeId::new(kind, name));
            lock.source.extend(theirs.source.into_iter().filter(|(name, _)| declares(Kind::Source, name)));
            lock.data.extend(theirs.data.into_iter().filter(|(name, _)| declares(Kind::Data, name)));
            lock.image.extend(theirs.image.into_iter().filter(|(name, _)| declares(Kind::Image, name)));
            lock.wheels.extend(theirs.wheels.into_iter().filter(|(name, _)| declares(Kind::Wheels, name)));
            lock.cluster.extend(theirs.cluster.into_iter().filter(|(name, _)| declares(Kind::Cluster, name)));
            lock.pathways.extend(theirs.pathways);
        }
    }
    Ok(())
}
