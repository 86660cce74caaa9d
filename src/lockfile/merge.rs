//! Reads a lock that git has left with conflict markers, as the two locks that it was merging.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Lock, LockedWheels};
use crate::digest::Digest;
use crate::error;
use crate::error::Result;
use crate::text;

pub(super) fn has_conflict(text: &str) -> bool {
    ["<<<<<<<", "=======", ">>>>>>>"].iter().all(|marker| text.lines().any(|line| line.starts_with(marker)))
}

/// Ours and theirs. `None` if there is no conflict.
pub fn sides(path: &Path) -> Result<Option<[Lock; 2]>> {
    let Some(whole) = path.exists().then(|| text::read(path)).transpose()?.filter(|text| has_conflict(text)) else {
        return Ok(None);
    };
    let (mut texts, mut keeps) = ([String::new(), String::new()], [true, true]);
    for line in whole.split_inclusive('\n') {
        match line.get(..7) {
            Some("<<<<<<<") => keeps = [true, false],
            Some("|||||||") => keeps = [false, false],
            Some("=======") => keeps = [false, true],
            Some(">>>>>>>") => keeps = [true, true],
            _ => texts.iter_mut().zip(keeps).filter(|(_, keeps)| *keeps).for_each(|(text, _)| text.push_str(line)),
        }
    }
    let is_sound = |lock: &Lock| lock.format == super::FORMAT && lock.data.values().all(|data| data.flaw().is_none());
    match texts.map(|text| toml::from_str::<Lock>(&text).ok().filter(is_sound)) {
        [Some(ours), Some(theirs)] => Ok(Some([ours, theirs])),
        [Some(one), None] | [None, Some(one)] => Ok(Some([one.clone(), one])),
        [None, None] => Err(error!("neither side of the conflict in {} is a lock", path.display())
            .help("take one with `git checkout --ours`, and run `mxb lock`")),
    }
}

/// What a merge cannot keep of their side, in words.
pub fn losses([ours, theirs]: &[Lock; 2]) -> Vec<String> {
    let mut losses = Vec::from_iter(
        (ours == theirs).then(|| "only one side of the lock's conflict can be read, and is kept".to_owned()),
    );
    for (name, own, other) in [(&ours.source, &theirs.source), (&ours.include, &theirs.include)]
        .into_iter()
        .flat_map(|(ours, theirs)| ours.iter().filter_map(|(name, own)| Some((name, own, theirs.get(name)?))))
    {
        if let Some((kept, lost)) = own
            .commit
            .as_ref()
            .zip(other.commit.as_ref())
            .filter(|(kept, lost)| kept != lost && own.fingerprint == other.fingerprint)
        {
            losses.push(format!(
                "{name} stays at our commit {kept}, and theirs is {lost}; `mxb lock --upgrade {name}` moves it"
            ));
        }
    }
    for (name, own) in &ours.data {
        if let Some(other) = theirs.data.get(name)
            && own.fingerprint == other.fingerprint
            && (own.commit != other.commit || (own.patterns == other.patterns && own.content != other.content))
        {
            let lost = other.commit.clone().unwrap_or_else(|| other.content.short());
            losses.push(format!(
                "data.{name} stays as we have it, and theirs is {lost}; `mxb lock --upgrade data.{name}` moves it"
            ));
        }
    }
    losses
}

/// `is_current` says whether a fingerprint is one that the manifest asks for.
pub fn merge([mut ours, theirs]: [Lock; 2], is_current: impl Fn(&Digest) -> bool) -> Lock {
    fn choose<T>(ours: &mut BTreeMap<String, T>, theirs: BTreeMap<String, T>, is_current: impl Fn(&T) -> bool) {
        for (name, section) in theirs {
            if ours.get(&name).is_none_or(|own| !is_current(own) && is_current(&section)) {
                ours.insert(name, section);
            }
        }
    }
    choose(&mut ours.include, theirs.include, |section| is_current(&section.fingerprint));
    choose(&mut ours.source, theirs.source, |section| is_current(&section.fingerprint));
    choose(&mut ours.data, theirs.data, |section| is_current(&section.fingerprint));
    choose(&mut ours.cluster, theirs.cluster, |section| is_current(&section.fingerprint));
    choose(&mut ours.pathways, theirs.pathways, |_| true);
    let differing: Vec<String> = ours
        .image
        .iter()
        .filter(|(name, own)| theirs.image.get(*name).is_some_and(|other| other != *own))
        .map(|(name, _)| name.clone())
        .collect();
    choose(&mut ours.image, theirs.image, |section| is_current(&section.fingerprint));
    // Git has merged the lines that did not clash, so neither side is sure to be a solution.
    ours.image
        .iter_mut()
        .filter(|(name, _)| differing.contains(name))
        .for_each(|(_, section)| section.fingerprint = stale());
    for (name, section) in theirs.wheels {
        let merged = match ours.wheels.remove(&name) {
            Some(own) if own != section => unite(own, section),
            _ => section,
        };
        ours.wheels.insert(name, merged);
    }
    ours
}

/// No manifest asks for it, so the section is resolved again, keeping what fits.
fn stale() -> Digest {
    Digest::from_bytes([0; 32])
}

/// Each package at the newer of its two versions, so that the upgrades of both sides last.
fn unite(ours: LockedWheels, theirs: LockedWheels) -> LockedWheels {
    let mut packages = [&theirs.packages[..], &ours.packages].concat();
    packages.sort_by_cached_key(|package| (package.name.clone(), package.version.parse::<pep440_rs::Version>().ok()));
    let newest: BTreeMap<_, _> = packages.into_iter().map(|package| (package.name.clone(), package)).collect();
    let bytecode = ours.bytecode.or(theirs.bytecode);
    let debug_info = ours.debug_info.or(theirs.debug_info);
    LockedWheels { fingerprint: stale(), bytecode, debug_info, packages: newest.into_values().collect(), ..ours }
}
