//! Chooses the packages of a `[wheels]` node.
//!
//! `mxb` itself chooses what is pinned or given by address, and uv chooses the rest around that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use pep508_rs::{MarkerTree, VersionOrUrl};

use super::index::Index;
use super::inputs::Inputs;
use super::locate::is_later;
use super::mixture::Mixture;
use super::ranges::{Demands, extra_names};
use super::target::{Target, normalize};
use super::uv::{self, Answer, Question};
use super::{Wheels, exclude};
use crate::error::Result;
use crate::error::place::Placed;
use crate::lockfile::{Exclusion, Package};
use crate::names::requirement::{Direct, Named, Requirement, bracketed};
use crate::text;
use crate::{bail, error};

/// Each round can only add extras or exclude versions, and real manifests settle in two or three.
const MAX_ROUNDS: usize = 20;

/// What may move.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub upgrade_all: bool,
    /// Normalised package names. `python` is the interpreter.
    pub upgrade: Vec<String>,
    pub as_of: Option<Timestamp>,
    /// For a probe of `bisect`: versions in place of those that the manifest asks for.
    pub mixture: Option<Mixture>,
}

impl Policy {
    pub fn package_name(name: &str) -> Option<String> {
        normalize(name)
    }

    pub(super) fn names(&self, name: &str) -> bool {
        self.upgrade.iter().any(|named| named == name)
    }

    pub(super) fn frees(&self, name: &str) -> bool {
        self.upgrade_all || self.names(name)
    }
}

pub(super) struct Resolver<'a> {
    pub wheels: Wheels<'a>,
    pub target: Target,
    pub policy: &'a Policy,
    /// The old lock's packages whose files still suit the target.
    pub previous: Vec<&'a Package>,
    /// `name==version`, for uv to keep where it still fits.
    pub preferences: Vec<String>,
}

/// Packages by name.
pub type Packages = BTreeMap<String, Package>;

pub struct Resolution {
    /// The packages that the manifest asks for by name.
    pub requested: BTreeSet<String>,
    pub packages: Packages,
    pub excluded: Vec<Exclusion>,
}

impl Resolver<'_> {
    /// A package's old entry, unless it is to be upgraded.
    pub fn keepable(&self, name: &str) -> Option<&Package> {
        self.previous.iter().copied().find(|package| package.name == name).filter(|_| !self.policy.upgrade_all)
    }

    pub fn as_of_for(&self, name: &str) -> Option<Timestamp> {
        self.policy.as_of.filter(|_| self.policy.frees(name))
    }

    pub fn run(&self, inputs: &Inputs) -> Result<Resolution> {
        let mut chosen: Packages =
            self.choose_pins()?.into_iter().map(|package| (package.name.clone(), package)).collect();
        let roots = self.take_directs(&inputs.requirements, true, &mut chosen)?;
        let mut constraints = Vec::new();
        for constraint in
            inputs.constraints.iter().filter(|constraint| constraint.marker().evaluate(&self.target.markers, &[]))
        {
            match &**constraint {
                Requirement::Indexed(named) => constraints.push(Named { extras: Vec::new(), ..named.clone() }),
                Requirement::Direct(_) => {
                    return Err(error!("a constraint cannot be an address")
                        .at(&constraint.place)
                        .help("make it a requirement"));
                }
            }
        }
        let (mut packages, excluded) = self.settle(&roots, &constraints, &chosen, false)?;
        // These are laid over the result, as `pip install --no-deps` would lay them.
        let bare = self.take_directs(&inputs.no_deps, false, &mut chosen)?;
        let satisfied = |named: &&Named| match (&named.version_or_url, packages.get(named.name.as_ref())) {
            (_, None) => false,
            (Some(VersionOrUrl::VersionSpecifier(range)), Some(package)) => {
                package.version.parse().is_ok_and(|version| range.contains(&version))
            }
            _ => !chosen.contains_key(named.name.as_ref()),
        };
        let wanting: Vec<Named> = bare.iter().filter(|named| !satisfied(named)).cloned().collect();
        let (laid_over, _) = self.settle(&wanting, &constraints, &chosen, true)?;
        for (name, mut package) in laid_over {
            if let Some(replaced) = packages.remove(&name) {
                if replaced.version != package.version {
                    package.overrides.push(format!("the other requirements resolve to {}", replaced.version));
                }
                (package.extras, package.dependencies) = (replaced.extras, replaced.dependencies);
                package.overrides.extend(
                    replaced.overrides.into_iter().filter(|old| !package.overrides.contains(old)).collect::<Vec<_>>(),
                );
            }
            packages.insert(name, package);
        }
        if let Some((name, pin)) = self.wheels.spec.pins.iter().find(|(name, _)| !packages.contains_key(*name)) {
            let near = text::nearest(name, packages.keys())
                .map(|near| format!("did you mean `{near}`? If not, "))
                .unwrap_or_default();
            let help = format!("{near}add it to `requirements`, or remove the pin");
            return Err(error!("the pin on `{name}` matches nothing: no requirement leads to that package")
                .at(&pin.place)
                .help(help));
        }
        let requested = roots.iter().chain(&bare).map(|root| root.name.to_string()).collect();
        Ok(Resolution { requested, packages, excluded })
    }

    /// Locks the requirements that are addresses into `chosen`, and returns all that apply to the target, by name.
    fn take_directs(
        &self,
        lines: &[Placed<Requirement>],
        with_dependencies: bool,
        chosen: &mut Packages,
    ) -> Result<Vec<Named>> {
        let (mut roots, mut queue) = (Vec::new(), VecDeque::new());
        for line in lines.iter().filter(|line| line.marker().evaluate(&self.target.markers, &[])) {
            match &**line {
                Requirement::Indexed(named) => roots.push(Named { marker: MarkerTree::TRUE, ..named.clone() }),
                Requirement::Direct(direct) => queue.push_back((direct.clone(), &line.place, true)),
            }
        }
        while let Some((direct, place, is_root)) = queue.pop_front() {
            let package = match direct.name.as_ref().and_then(|name| chosen.get(name.as_ref())) {
                // A pin, or the manifest's own address, beats the address that a dependency gives.
                Some(package) if package.pin.is_some() || !is_root => package.clone(),
                _ => self.lock_direct(&direct).map_err(|error| error.at(place))?,
            };
            // An address need not show which package it holds.
            if self.wheels.spec.excludes(&package.name) {
                return Err(exclude::contradiction(&package.name, "what this address holds", place));
            }
            if is_root {
                roots.push(format!("{}{}", package.name, bracketed(&direct.extras)).parse()?);
            }
            let earlier = chosen.entry(package.name.clone()).or_insert_with(|| package.clone());
            if earlier.pin.is_none() && earlier.url != package.url && with_dependencies {
                return Err(error!("`{}` is required from two addresses", package.name).at(place).help("keep one"));
            } else if earlier.pin.is_none() {
                *earlier = package.clone();
            }
            let needs =
                if with_dependencies { self.wheels.metadata(&package)?.requirements().collect() } else { Vec::new() };
            for need in needs.into_iter().filter(|need| {
                need.evaluate_markers(&self.target.markers, &direct.extras) && !chosen.contains_key(need.name.as_ref())
            }) {
                if let Some(VersionOrUrl::Url(url)) = need.version_or_url
                    && !self.wheels.spec.excludes(need.name.as_ref())
                {
                    queue.push_back((
                        Direct { name: Some(need.name), extras: need.extras, ..Direct::at(url) },
                        place,
                        false,
                    ));
                }
            }
        }
        Ok(roots)
    }

    /// Asks uv until the extras of the chosen packages, and the versions that `--as-of` rules out, stop changing.
    fn settle(
        &self,
        roots: &[Named],
        constraints: &[Named],
        chosen: &Packages,
        no_deps: bool,
    ) -> Result<(Packages, Vec<Exclusion>)> {
        let own: Vec<&Named> = roots.iter().chain(constraints).collect();
        let mut question = Question {
            requirements: roots.iter().map(ToString::to_string).collect(),
            constraints: constraints
                .iter()
                .filter(|constraint| !chosen.contains_key(constraint.name.as_ref()))
                .map(ToString::to_string)
                .collect(),
            preferences: self.preferences.clone(),
            no_deps,
            as_of: self.policy.as_of,
            upgraded: if self.policy.upgrade_all { Vec::new() } else { self.policy.upgrade.clone() },
            ..Question::default()
        };
        let first_guess = |name: &String| {
            let named = roots
                .iter()
                .filter(|root| root.name.as_ref() == name)
                .flat_map(|root| root.extras.iter().map(ToString::to_string));
            (name.clone(), named.collect::<BTreeSet<String>>())
        };
        let mut extras: BTreeMap<String, BTreeSet<String>> = chosen.keys().map(first_guess).collect();
        let mut packages = Packages::new();
        for _ in 0..MAX_ROUNDS {
            let tell = |package: &Package| -> Result<String> {
                let stand_in = self.wheels.stand_in(&super::metadata::Metadata {
                    version: package.version.clone(),
                    ..self.wheels.metadata(package)?
                })?;
                Ok(format!(
                    "{}{} @ {}",
                    package.name,
                    bracketed(extra_names(&extras[&package.name])),
                    uv::file_url(&stand_in)?
                ))
            };
            question.overrides =
                self.wheels.session.http.pool.map(&chosen.values().collect::<Vec<_>>(), |package| tell(package))?;
            let answers = self.wheels.ask_around_base(&question)?;
            if self.exclude_later_nightlies(&answers, &mut question.constraints)? {
                continue;
            }
            packages = self.locate_all(&answers, chosen, &packages)?;
            let mut demands = BTreeMap::new();
            for package in chosen.values().filter(|package| answers.contains_key(&package.name)) {
                demands.insert(
                    package.name.clone(),
                    self.wheels.demands(&self.target, package, &own, &answers, &packages)?,
                );
            }
            let mut settled = true;
            for (name, demand) in &demands {
                let used = extras.entry(name.clone()).or_default();
                settled &= no_deps || demand.extras.is_subset(used);
                used.extend(demand.extras.iter().cloned());
            }
            if settled {
                let packages = connect(packages, &answers, demands, roots);
                let excluded = self.wheels.exclusions(&self.target, &answers, &packages)?;
                return Ok((packages, excluded));
            }
        }
        bail!("the resolution did not settle in {MAX_ROUNDS} rounds")
    }

    /// `--exclude-newer` does nothing for a page of links, but a nightly there carries its date in its version.
    fn exclude_later_nightlies(
        &self,
        answers: &BTreeMap<String, Answer>,
        constraints: &mut Vec<String>,
    ) -> Result<bool> {
        let before = constraints.len();
        for (name, answer) in
            answers.iter().filter(|(name, answer)| answer.version.is_some() && self.as_of_for(name).is_some())
        {
            for index in
                self.wheels.spec.indexes.iter().filter(|index| answer.index.as_ref().is_none_or(|own| own == *index))
            {
                if matches!(self.wheels.index(index)?, Index::Simple(_)) {
                    continue;
                }
                let files = self.wheels.files(index, name)?;
                let later: BTreeSet<_> = files
                    .iter()
                    .filter(|file| is_later(file, self.policy.as_of))
                    .map(|file| &file.name.version)
                    .collect();
                if answer.version.as_ref().is_some_and(|version| later.contains(version)) {
                    constraints.extend(later.iter().map(|version| format!("{name}!={version}")));
                } else if files.iter().any(|file| {
                    Some(&file.name.version) == answer.version.as_ref()
                        && file.uploaded.is_none()
                        && file.name.nightly_date().is_none()
                }) {
                    self.wheels
                        .session
                        .reporter
                        .warn(format!("--as-of cannot limit {name}: the index `{index}` gives no upload times"));
                }
            }
        }
        Ok(constraints.len() > before)
    }

    /// An entry for each answer. One whose version and index are unchanged costs no request.
    fn locate_all(
        &self,
        answers: &BTreeMap<String, Answer>,
        chosen: &Packages,
        earlier: &Packages,
    ) -> Result<Packages> {
        let answers: Vec<(&String, &Answer)> =
            answers.iter().filter(|(name, _)| !self.wheels.spec.excludes(name)).collect();
        let located = self.wheels.session.http.pool.map(&answers, |(name, answer)| {
            let version = match (chosen.get(*name), &answer.version) {
                (Some(package), _) => return Ok(package.clone()),
                (None, Some(version)) => version,
                (None, None) => {
                    return Err(error!("a package from an index requires `{name}` by address")
                        .help("add that address to `requirements`"));
                }
            };
            let same = |package: &&Package| {
                package.name == **name
                    && package.version == version.to_string()
                    && package.index.is_some()
                    && package.index == answer.index
            };
            let reusable = |package: &&Package| package.build.is_none() || !self.policy.upgrade_all;
            match earlier.get(*name).filter(same).or_else(|| self.previous.iter().copied().filter(reusable).find(same))
            {
                Some(package) => Ok(Package { pin: None, ..package.clone() }),
                None => self.wheels.locate(name, version, answer.index.as_ref(), &self.target, self.as_of_for(name)),
            }
        })?;
        Ok(located.into_iter().map(|package| (package.name.clone(), package)).collect())
    }
}

/// Fills in the edges, and keeps what the roots reach.
fn connect(
    mut packages: Packages,
    answers: &BTreeMap<String, Answer>,
    mut demands: BTreeMap<String, Demands>,
    roots: &[Named],
) -> Packages {
    let mut children: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, package) in &mut packages {
        let demand = demands
            .remove(name)
            .unwrap_or_else(|| Demands { parents: answers[name].via.clone(), ..Demands::default() });
        package.extras = answers[name].extras.iter().cloned().collect();
        package.overrides = demand.overridden.into_iter().collect();
        demand
            .parents
            .into_iter()
            .filter(|parent| parent != name)
            .for_each(|parent| children.entry(parent).or_default().push(name.clone()));
    }
    let (mut reached, mut pending) =
        (Packages::new(), roots.iter().map(|root| root.name.to_string()).collect::<Vec<_>>());
    while let Some(name) = pending.pop() {
        if let Some(package) = packages.remove(&name) {
            let dependencies = children.remove(&name).unwrap_or_default();
            pending.extend(dependencies.iter().cloned());
            reached.insert(name, Package { dependencies, ..package });
        }
    }
    reached
}
