//! Makes a `[wheels]` node's section of the lock: its interpreter, and then its packages.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use super::conda::{self, System};
use super::inputs::{Inputs, build_settings, folder_files};
use super::resolve::{Packages, Policy, Resolution, Resolver};
use super::system::SystemPython;
use super::target::Target;
use super::{Tools, Wheels, uv};
use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Error, Result};
use crate::lockfile::{CondaPackage, Lock, LockedWheels, Package};
use crate::manifest::NodeId;
use crate::manifest::spec::WheelsSpec;
use crate::text;

struct Request<'a> {
    tools: &'a Tools<'a>,
    lock: &'a Lock,
    id: &'a NodeId,
    spec: &'a WheelsSpec,
    fingerprint: Digest,
    policy: &'a Policy,
    system: Option<&'a SystemPython>,
    /// The old section, if it was for the same Python and platform.
    same_target: Option<&'a LockedWheels>,
}

fn is_version(version: &str, wanted: &str) -> bool {
    wanted.is_empty() || format!("{version}.").starts_with(&format!("{wanted}."))
}

pub fn resolve(
    tools: &Tools<'_>,
    lock: &Lock,
    id: &NodeId,
    fingerprint: Digest,
    policy: &Policy,
    system: Option<&SystemPython>,
) -> Result<LockedWheels> {
    let (session, spec) = (tools.session, tools.manifest.wheels(id)?);
    if let Some(system) = system.filter(|system| !is_version(&system.version, &spec.python)) {
        return Err(error!("the base has Python {}", system.version)
            .at(&spec.python.place)
            .help("correct `python`, or leave it out"));
    }
    let wanted = system.map_or(&*spec.python, |system| &system.version);
    let fits = |old: &&LockedWheels| {
        old.platform == spec.platform() && old.glibc == format!("2.{}", spec.glibc) && is_version(&old.python, wanted)
    };
    let same_target = lock.wheels.get(id.name.as_str()).filter(fits);
    let request = Request { tools, lock, id, spec, fingerprint, policy, system, same_target };
    let old = same_target.filter(|old| old.system.is_none()).map(|old| old.interpreter.clone());
    match &old {
        _ if system.is_some() => return request.with(Vec::new()),
        Some(old) if !policy.frees("python") => return request.with(old.clone()),
        _ => {}
    }
    let key = Fields::new()
        .set("python", wanted)
        .set("platform", spec.platform())
        .set("glibc", spec.glibc)
        .key("last-interpreter/1");
    let solve = || {
        let solved = conda::solve_python(session, wanted, System::of(spec.platform(), spec.glibc), policy.as_of)
            .map_err(|error| error.at(&spec.python.place))?;
        session.store.remember(&key, &solved).map(|()| solved)
    };
    // The interpreter seldom moves, so the packages are resolved meanwhile for the one that was chosen last.
    let is_at_hand = |guess: &Vec<CondaPackage>| guess.iter().all(|package| session.store.has(&package.blob()));
    let Some(guess) = old.or_else(|| session.store.record(&key)).filter(is_at_hand) else {
        return request.with(solve()?);
    };
    let (solved, guessed) = std::thread::scope(|scope| {
        let solving = scope.spawn(solve);
        let guessed = request.with(guess.clone());
        (solving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), guessed)
    });
    match solved? {
        solved if solved == guess => guessed,
        solved => request.with(solved),
    }
}

impl Request<'_> {
    /// An interpreter that stays is packed as it was, so that its layer keeps its digest.
    fn debug_info(&self) -> Option<bool> {
        match self.same_target {
            _ if self.system.is_some() => None,
            Some(old) if old.system.is_none() && !self.policy.frees("python") => old.debug_info,
            _ => Some(false),
        }
    }

    fn with(&self, interpreter: Vec<CondaPackage>) -> Result<LockedWheels> {
        let Self { tools, lock, id, spec, policy, system, .. } = *self;
        let (session, old) = (tools.session, lock.wheels.get(id.name.as_str()));
        let mut inputs = Inputs::gather(tools, lock, spec, true)?;
        inputs.warn_of_ignored(tools, id);
        let own = interpreter.iter().find(|package| package.name == "python").map(|package| &package.version);
        let locked = LockedWheels {
            fingerprint: self.fingerprint,
            python: own
                .or(system.map(|system| &system.version))
                .ok_or_else(|| error!("the interpreter has no `python`"))?
                .clone(),
            platform: spec.platform(),
            glibc: format!("2.{}", spec.glibc),
            resolution: spec.resolution.to_owned(),
            resolver: format!("uv {}", uv::VERSION),
            bytecode: None,
            debug_info: self.debug_info(),
            requested: Vec::new(),
            excluded: Vec::new(),
            interpreter,
            system: system.map(|system| system.settle(&mut Packages::new())),
            packages: Vec::new(),
        };

        // What lies in a folder is the user's latest word, so nothing of those packages is carried over.
        let in_folders: BTreeSet<String> =
            folder_files(tools, spec)?.into_iter().map(|(_, file)| file.name.package).collect();
        let carried = |package: &&Package| {
            !in_folders.contains(&package.name) && !policy.names(&package.name) && !spec.excludes(&package.name)
        };
        let same_build = |package: &&Package| {
            package.build.as_ref().is_none_or(|build| {
                build.settings == build_settings(spec, Some(&package.name))
                    && (spec.metadata.contains_key(&package.name) || build.native || build.wheel.is_some())
                    && old.is_some_and(|old| old.interpreter == locked.interpreter)
            })
        };
        // A version that was the lowest for other requirements still fits when they are lowered, but is no longer the lowest.
        let keeps_versions = spec.resolution == "highest" && !policy.upgrade_all;
        let preferred = old
            .filter(|old| keeps_versions && old.resolution == spec.resolution)
            .into_iter()
            .flat_map(|old| &old.packages);
        let mut wheels = Wheels { tools, session, id, spec, locked: &locked, lock, native: None };
        let target = Target::new(&locked.python, locked.platform, spec.glibc)?;
        let excluded_lines = inputs.drop_excluded(spec, &target);
        let constrained = system.map(|system| system.constrain(&wheels, &target, &mut inputs)).transpose()?;
        wheels.spec = constrained.as_ref().unwrap_or(spec);
        let mixed = policy.mixture.as_ref().map(|mixture| mixture.impose(wheels.spec, &mut inputs)).transpose()?;
        wheels.spec = mixed.as_ref().unwrap_or(wheels.spec);
        let mut resolver = Resolver {
            wheels,
            target,
            policy,
            previous: self
                .same_target
                .into_iter()
                .flat_map(|old| &old.packages)
                .filter(carried)
                .filter(same_build)
                .collect(),
            preferences: preferred
                .filter(carried)
                .filter(|package| package.pin.is_none())
                .map(|package| format!("{}=={}", package.name, package.version))
                .collect(),
        };
        if let Some(mixture) = &policy.mixture {
            resolver.preferences = mixture.preferences();
        }
        let progress = session.reporter.progress("Resolving", id, None);
        let advise = |error: Error| {
            system.and_then(|system| system.advice(&error.to_string())).into_iter().fold(error, Error::help)
        };
        let Resolution { requested, mut packages, mut excluded } =
            self.run_with_pages_ahead(&resolver, &inputs).map_err(advise)?;
        for exclusion in &mut excluded {
            exclusion.requested = excluded_lines.contains(&exclusion.name);
        }
        let system = system.map(|system| system.settle(&mut packages));
        drop(progress);
        wheels.warn_of_idle_exclusions(&excluded, &packages);
        inputs.warn_of_unlisted_hashes(tools, id, &resolver.target, &packages);
        for package in packages.values().filter(|package| !package.overrides.is_empty()) {
            let ranges = text::list(&package.overrides, 3);
            session
                .reporter
                .warn(format!("{id} locks {} {} as you ask, although {ranges}", package.name, package.version));
        }
        Ok(LockedWheels {
            system,
            requested: requested.into_iter().collect(),
            excluded,
            packages: packages.into_values().collect(),
            ..locked.clone()
        })
    }

    /// Without an old section, each package's page has to be read. Those that were needed last time are read while uv works.
    fn run_with_pages_ahead(&self, resolver: &Resolver<'_>, inputs: &Inputs) -> Result<Resolution> {
        let (session, is_over) = (self.tools.session, AtomicBool::new(false));
        // What was needed under other exclusions may hold pages that must not be asked for now.
        let key = Fields::new()
            .set("lock", self.tools.manifest.lockfile.display())
            .set("node", self.id)
            .set_list("exclude", self.spec.exclude.keys())
            .key("last-packages/1");
        let last: Vec<(String, String)> =
            session.store.record(&key).filter(|_| self.same_target.is_none()).unwrap_or_default();
        let read = |(index, name): &(String, String)| match self.spec.indexes.contains(index)
            && !is_over.load(Ordering::Relaxed)
        {
            true => resolver.wheels.files(index, name).map(drop),
            false => Ok(()),
        };
        let resolution = std::thread::scope(|scope| {
            // A page that cannot be read is reported if it turns out to be needed.
            scope.spawn(|| session.http.pool.map(&last, read).is_ok());
            let result = resolver.run(inputs);
            is_over.store(true, Ordering::Relaxed);
            result
        })?;
        let used: Vec<_> =
            resolution.packages.values().filter_map(|package| Some((package.index.as_ref()?, &package.name))).collect();
        session.store.remember(&key, &used).map(|()| resolution)
    }
}
