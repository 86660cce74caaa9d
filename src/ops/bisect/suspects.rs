//! What has moved between two locks, and the locks that lie between those.

use std::collections::{BTreeMap, BTreeSet};

use super::order;
use crate::error::Result;
use crate::lockfile::{Lock, LockedWheels, Package};
use crate::manifest::spec::Origin;
use crate::manifest::{Kind, NodeId};
use crate::project::Project;
use crate::python::{Mixture, Release, Wheels};

const SHORT_COMMIT: usize = 12;

/// What moves as one.
pub struct Suspect {
    pub node: NodeId,
    pub what: What,
}

pub enum What {
    /// Those that are released together, such as jax and jaxlib, or the nightlies of one day.
    Packages(Vec<String>),
    Interpreter,
    Commit,
    /// An image's base and OS packages, or the files of data or of an archive.
    Section,
}

/// Where a suspect stands in a probe.
#[derive(Debug, Clone, PartialEq)]
pub enum Position {
    Good,
    Bad,
    /// One for each of its packages.
    Releases(Vec<Release>),
    Commit(String),
}

pub struct Suspects<'a> {
    pub good: &'a Lock,
    /// It has the bad lock.
    pub project: &'a Project<'a>,
    /// In the order in which they move.
    pub all: Vec<Suspect>,
    /// The nodes that have moved because the manifest has. The good lock's cannot be had from it.
    pub unsearched: Vec<String>,
}

impl<'a> Suspects<'a> {
    pub fn new(good: &'a Lock, project: &'a Project<'a>, nodes: &[NodeId]) -> Result<Self> {
        let mut this = Self { good, project, all: Vec::new(), unsearched: Vec::new() };
        for kind in [Kind::Image, Kind::Wheels, Kind::Source, Kind::Data] {
            for id in nodes.iter().filter(|id| id.kind == kind) {
                this.add(id)?;
            }
        }
        Ok(this)
    }

    fn add(&mut self, id: &NodeId) -> Result<()> {
        let (good, bad) = (self.good, &self.project.lock);
        let name = id.name.as_str();
        // Whether it has moved, whether the manifest asks for the same, and what it is.
        let (has_moved, is_reachable, what) = match id.kind {
            Kind::Wheels => {
                if let (Some(good), Some(bad)) = (good.wheels.get(name), bad.wheels.get(name)) {
                    return self.add_wheels(id, good, bad);
                }
                (true, false, What::Section)
            }
            Kind::Image => {
                let [old, new] = [good, bad].map(|lock| lock.image.get(name));
                (old != new, old.map(|old| old.fingerprint) == new.map(|new| new.fingerprint), What::Section)
            }
            Kind::Data => {
                let [old, new] = [good, bad].map(|lock| lock.data.get(name));
                (old != new, old.map(|old| old.fingerprint) == new.map(|new| new.fingerprint), What::Section)
            }
            _ => {
                let [old, new] = [good, bad].map(|lock| lock.source.get(name));
                let [old_commit, new_commit] = [old, new].map(|own| own.and_then(|own| own.commit.as_ref()));
                if old_commit.is_some() && new_commit.is_some() {
                    (old_commit != new_commit, true, What::Commit)
                } else {
                    (old != new, old.map(|old| old.fingerprint) == new.map(|new| new.fingerprint), What::Section)
                }
            }
        };
        if has_moved && is_reachable {
            self.all.push(Suspect { node: id.clone(), what });
        } else if has_moved {
            self.unsearched.push(id.to_string());
        }
        Ok(())
    }

    fn add_wheels(&mut self, id: &NodeId, good: &LockedWheels, bad: &LockedWheels) -> Result<()> {
        let minor = |wheels: &LockedWheels| wheels.python.rsplit_once('.').map(|(minor, _)| minor.to_owned());
        let is_same_kind = minor(good) == minor(bad) && good.system.is_some() == bad.system.is_some();
        if !is_same_kind {
            self.unsearched.push(format!("the Python of {id}"));
        } else if good.interpreter != bad.interpreter {
            self.all.push(Suspect { node: id.clone(), what: What::Interpreter });
        }
        let mut groups: Vec<Vec<String>> = Vec::new();
        for new in order::dependents_first(bad) {
            let Some(old) = good.package(&new.name) else { continue };
            if (&old.version, &old.commit, &old.url) == (&new.version, &new.commit, &new.url) {
                continue;
            }
            if old.url != new.url {
                self.unsearched.push(format!("{} in {id}", new.name));
                continue;
            }
            let is_partner = |name: &String| {
                good.package(name).zip(bad.package(name)).is_some_and(|other| moves_with((old, new), other))
            };
            match groups.iter_mut().find(|group| group.iter().any(is_partner)) {
                Some(group) => group.push(new.name.clone()),
                None => groups.push(vec![new.name.clone()]),
            }
        }
        let project = self.project;
        let good = Wheels::new(project.python, self.good, id)?;
        for mut names in order::by_ranges(&groups, &good, &project.wheels(id)?, &project.session.http.pool)? {
            names.sort();
            self.all.push(Suspect { node: id.clone(), what: What::Packages(names) });
        }
        Ok(())
    }

    fn side(&self, position: &Position) -> &Lock {
        if *position == Position::Good { self.good } else { &self.project.lock }
    }

    fn package(&self, suspect: &Suspect, name: &str, position: &Position) -> Option<&Package> {
        self.side(position).wheels.get(suspect.node.name.as_str())?.package(name)
    }

    /// The positions of a suspect from its good one to its bad one.
    pub fn steps(&self, suspect: &Suspect) -> Result<Vec<Position>> {
        let mut steps = vec![Position::Good];
        match &suspect.what {
            What::Packages(names) => {
                steps.extend(self.releases_between(suspect, names)?.into_iter().map(Position::Releases))
            }
            What::Commit => {
                let [old, new] = [Position::Good, Position::Bad].map(|end| self.commit(suspect, &end));
                if let Origin::Git { url, .. } = &*self.project.manifest.source(&suspect.node)?.origin {
                    steps.extend(
                        self.project.session.git(url).commits_between(&old, &new)?.into_iter().map(Position::Commit),
                    );
                }
            }
            What::Interpreter | What::Section => {}
        }
        steps.push(Position::Bad);
        Ok(steps)
    }

    /// Those of the first package that each of the others has a match for.
    fn releases_between(&self, suspect: &Suspect, names: &[String]) -> Result<Vec<Vec<Release>>> {
        let wheels = self.project.wheels(&suspect.node)?;
        let mut offers = Vec::new();
        for name in names {
            let end = |position| self.package(suspect, name, &position).and_then(Release::of);
            let (Some(old), Some(new)) = (end(Position::Good), end(Position::Bad)) else { return Ok(Vec::new()) };
            offers.push(wheels.releases_between(name, &old, &new)?);
        }
        let matching = |first: &Release| {
            let is_match = |other: &&Release| match first.nightly_date() {
                Some(date) => other.nightly_date() == Some(date),
                None => other.version == first.version,
            };
            let others = offers[1..].iter().map(|offer| offer.iter().find(is_match).cloned());
            [Some(first.clone())].into_iter().chain(others).collect::<Option<Vec<Release>>>()
        };
        Ok(offers[0].iter().filter_map(matching).collect())
    }

    pub fn commit(&self, suspect: &Suspect, position: &Position) -> String {
        if let Position::Commit(commit) = position {
            return commit.clone();
        }
        let locked = self.side(position).source.get(suspect.node.name.as_str());
        locked.and_then(|locked| locked.commit.clone()).unwrap_or_default()
    }

    /// Such as `jax 0.8.1, jaxlib 0.8.1`.
    pub fn describe(&self, suspect: &Suspect, position: &Position) -> String {
        let node = &suspect.node;
        let short = |commit: &str| commit.chars().take(SHORT_COMMIT).collect::<String>();
        match (&suspect.what, position) {
            (What::Packages(names), Position::Releases(releases)) => {
                let each = names.iter().zip(releases).map(|(name, release)| format!("{name} {}", release.version));
                each.collect::<Vec<_>>().join(", ")
            }
            (What::Packages(names), _) => {
                let packages = names.iter().filter_map(|name| self.package(suspect, name, position));
                let version = |package: &Package| package.commit.as_deref().map_or(package.version.clone(), short);
                packages.map(|package| format!("{} {}", package.name, version(package))).collect::<Vec<_>>().join(", ")
            }
            (What::Interpreter, _) => format!("python {}", self.side(position).wheels[node.name.as_str()].python),
            (What::Commit, _) => format!("{node} at {}", short(&self.commit(suspect, position))),
            (What::Section, Position::Good) => format!("{node} as in the good lock"),
            (What::Section, _) => format!("{node} as it is locked now"),
        }
    }

    /// The lock with each suspect at its position, and what its sets of wheels are to be resolved towards.
    /// The packages of the suspects in `fixed` may not give way to others.
    pub fn mix(&self, positions: &[Position], fixed: &BTreeSet<usize>) -> (Lock, BTreeMap<NodeId, Mixture>) {
        let mut lock = self.project.lock.clone();
        let mut mixtures = BTreeMap::new();
        for (number, (suspect, position)) in self.all.iter().zip(positions).enumerate() {
            let name = suspect.node.name.as_str();
            let side = self.side(position);
            match &suspect.what {
                What::Packages(names) => {
                    let mixture = mixtures.entry(suspect.node.clone()).or_insert_with(|| self.unmoved(name));
                    for (member, package) in names.iter().enumerate() {
                        let locked = self.package(suspect, package, position);
                        let release = match position {
                            Position::Releases(releases) => Some(releases[member].clone()),
                            _ => locked.and_then(Release::of),
                        };
                        mixture.wanted.extend(release.map(|release| (package.clone(), release)));
                        mixture.moved.insert(package.clone());
                        if fixed.contains(&number) {
                            mixture.fixed.insert(package.clone());
                        }
                        replace_package(&mut lock, name, locked);
                    }
                }
                What::Interpreter => {
                    if let (Some(wheels), Some(theirs)) = (lock.wheels.get_mut(name), side.wheels.get(name)) {
                        wheels.python.clone_from(&theirs.python);
                        wheels.interpreter.clone_from(&theirs.interpreter);
                        wheels.debug_info = theirs.debug_info;
                    }
                }
                What::Commit => {
                    if let Some(source) = lock.source.get_mut(name).filter(|_| *position != Position::Bad) {
                        source.commit = Some(self.commit(suspect, position));
                        source.rev.clone_from(&source.commit);
                    }
                }
                What::Section => copy_section(&mut lock, side, &suspect.node),
            }
        }
        (lock, mixtures)
    }

    /// A package that only one lock has is wanted as that has it.
    fn unmoved(&self, set: &str) -> Mixture {
        let sets = [self.good, &self.project.lock].into_iter().filter_map(|lock| lock.wheels.get(set));
        let packages = sets.flat_map(|wheels| &wheels.packages);
        let wanted = packages.filter_map(|package| Some((package.name.clone(), Release::of(package)?)));
        Mixture { wanted: wanted.collect(), ..Mixture::default() }
    }
}

/// The resolver takes an entry over if it suits, which keeps its file or its commit.
fn replace_package(lock: &mut Lock, set: &str, package: Option<&Package>) {
    let entries = lock.wheels.get_mut(set).into_iter().flat_map(|wheels| &mut wheels.packages);
    for entry in entries {
        if let Some(package) = package.filter(|package| package.name == entry.name) {
            entry.clone_from(package);
        }
    }
}

fn copy_section(to: &mut Lock, from: &Lock, id: &NodeId) {
    let name = id.name.to_string();
    match id.kind {
        Kind::Image => to.image.extend(from.image.get(&name).map(|section| (name.clone(), section.clone()))),
        Kind::Data => to.data.extend(from.data.get(&name).map(|section| (name.clone(), section.clone()))),
        _ => to.source.extend(from.source.get(&name).map(|section| (name.clone(), section.clone()))),
    }
}

/// Each pair is a package in the good lock and in the bad one.
fn moves_with(one: (&Package, &Package), other: (&Package, &Package)) -> bool {
    let date = |package: &Package| Release::of(package)?.nightly_date();
    let dates = |(old, new): (&Package, &Package)| date(old).zip(date(new));
    if dates(one).is_some() {
        return dates(one) == dates(other);
    }
    let is_namesake = one.0.name.starts_with(&other.0.name) || other.0.name.starts_with(&one.0.name);
    is_namesake && one.0.version == other.0.version && one.1.version == other.1.version
}
