//! `mxb bisect`: finds what has broken a run between two locks.
//!
//! The suspects move from their good side to their bad one in order, until the run fails. The one that did it is
//! narrowed to a version, and held there. If the run still fails with all the others moved, the search goes on.

mod probe;
mod remedy;
mod search;
mod suspects;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use probe::Prober;
pub use remedy::Remedy;
pub use search::Verdict;
use search::{Boundary, most_probes, narrow};
use suspects::{Position, Suspects};

use super::diff::Comparison;
use super::variants::{self, Choice};
use super::{load, lock};
use crate::digest::Digest;
use crate::error;
use crate::error::{Class, Result};
use crate::lockfile::Lock;
use crate::lockfile::diff;
use crate::manifest::{Kind, NodeId};
use crate::plan::Step;
use crate::project::{Project, Workspace};
use crate::session::Session;
use crate::text;

/// Both ends, and the last one, which has the remedy.
const FIXED_PROBES: u32 = 3;

pub struct Request<'a> {
    pub run: &'a str,
    /// A lockfile or a revision.
    pub good: &'a str,
    pub on: Option<String>,
    pub set: Vec<(String, String)>,
    /// Whether the trace alone gives the verdict.
    pub trace: bool,
    pub rerun: bool,
    /// Asks once, before the first probe that takes hardware.
    pub ask: &'a dyn Fn(&[Step]) -> Result<()>,
}

pub struct Found {
    pub run: NodeId,
    /// How many things had moved.
    pub suspects: usize,
    pub causes: Vec<Cause>,
    /// With all of these, the run passes.
    pub remedies: Vec<Remedy>,
    pub probes: Vec<Probe>,
}

pub struct Cause {
    suspects: Range<usize>,
    pub last_good: String,
    pub first_bad: String,
    /// What lies between the two, and could not be tried.
    pub untried: Vec<String>,
    /// What else differs between those two probes, since it had to move too.
    pub moved_with: Vec<String>,
    pub failure: String,
}

pub struct Probe {
    pub what: String,
    pub verdict: Verdict,
}

pub fn bisect(session: &Session<'_>, options: &load::Options<'_>, request: Request<'_>) -> Result<Found> {
    let options = &load::Options { may_write_lock: false, ..*options };
    let mut choice = Choice { targets: vec![request.run.to_owned()], on: request.on, set: request.set, variant: None };
    let manifest = variants::choose(session, options, &choice)?.manifest;
    let [run @ NodeId { kind: Kind::Run, .. }] = &manifest.find(request.run)?[..] else {
        let error = error!("`{}` is not one run", request.run).class(Class::Misuse);
        return Err(error.help("name a run, or one member of a matrix; `mxb graph` lists them"));
    };
    let workspace = Workspace::new(session, &manifest);
    let nodes = manifest.select_ids(vec![run.clone()])?.nodes;
    let project =
        lock::refresh(&workspace, &nodes, true).map_err(|error| error.within("the bad lock is the project's own"))?;
    let good = Comparison { session, file: options.file, vars: options.vars }.lock(request.good)?;
    let suspects = Suspects::new(&good, &project, &nodes);
    if !suspects.unsearched.is_empty() {
        let unsearched = text::list(&suspects.unsearched, 5);
        session.reporter.warn(format!("{unsearched} will stay as now, since the manifest no longer gives the old"));
    }
    let count = suspects.all.len();
    if count == 0 {
        let error = error!("nothing that {run} has from the lock has moved since {}", request.good);
        return Err(error.help(format!("`mxb diff {}` shows what else has changed", request.good)));
    }
    session.reporter.status(
        "Bisecting",
        format!(
            "{run}: {} moved; at most {} probes find the one, and one more each halves its versions",
            text::count(count, "thing"),
            most_probes(count) + FIXED_PROBES
        ),
    );
    if !request.trace {
        choice.variant = Some(format!("{}-bisect", run.name));
    }
    let prober = Prober { session, options, choice, rerun: request.rerun, ask: request.ask, may_spend: false };
    let mut search = Search {
        suspects: &suspects,
        nodes: &nodes,
        prober,
        settled: Vec::new(),
        held: BTreeSet::new(),
        verdicts: HashMap::new(),
        probes: Vec::new(),
    };
    search.require_ends(run, request.good)?;
    let (mut causes, mut mended) = search.find_causes()?;
    search.release_needless(&mut causes, &mut mended)?;
    let remedies = remedy::of(&suspects, &search.settled, &mended);
    Ok(Found { run: run.clone(), suspects: count, causes, remedies, probes: search.probes })
}

struct Search<'a> {
    suspects: &'a Suspects<'a>,
    nodes: &'a [NodeId],
    prober: Prober<'a>,
    /// The positions of the first suspects. With these, and the others on their good side, the run passes.
    settled: Vec<Position>,
    /// The causes among those.
    held: BTreeSet<usize>,
    /// By the digest of a probe's lock.
    verdicts: HashMap<Digest, Verdict>,
    probes: Vec<Probe>,
}

/// A probe's verdict, and its lock if it has one.
#[derive(Clone)]
struct Tried {
    verdict: Verdict,
    lock: Option<Lock>,
}

impl Search<'_> {
    fn count(&self) -> usize {
        self.suspects.all.len()
    }

    /// The first `moved` suspects are settled or on their bad side.
    fn positions(&self, moved: usize) -> Vec<Position> {
        let mut positions = self.settled.clone();
        positions.resize(moved, Position::Bad);
        positions.resize(self.count(), Position::Good);
        positions
    }

    fn try_moved(&mut self, moved: usize) -> Result<Tried> {
        let what = match moved {
            0 => "the good lock".to_owned(),
            _ if moved == self.count() && self.held.is_empty() => "the bad lock".to_owned(),
            _ if moved == self.count() => "the bad lock, without the causes so far".to_owned(),
            _ => format!("{moved} of {} moved", self.count()),
        };
        self.try_positions(what, &self.positions(moved), &self.held.clone())
    }

    fn try_positions(&mut self, what: String, positions: &[Position], fixed: &BTreeSet<usize>) -> Result<Tried> {
        let bad = self.suspects.project;
        let (lock, mixtures) = self.suspects.mix(positions, fixed);
        let mut project = Project::new(bad.workspace, lock);
        if positions.iter().any(|position| *position != Position::Bad)
            && let Err(error) = crate::lock::mix(&mut project, self.nodes, &mixtures)
        {
            crate::system::process::check_interrupt()?;
            let verdict = Verdict::Skipped(format!("it cannot be locked: {error}"));
            bad.session.reporter.status("Skipped", format!("{what}, which cannot be locked"));
            return Ok(Tried { verdict, lock: None });
        }
        let digest = Digest::of(serde_json::to_vec(&project.lock)?);
        if !self.verdicts.contains_key(&digest) {
            let number = self.probes.len() + 1;
            bad.session.reporter.status("Probing", format!("{number}: {what}"));
            let verdict = self.prober.probe(&project.lock, digest)?;
            bad.session.reporter.status("Probed", format!("{number}: {verdict}"));
            self.probes.push(Probe { what, verdict: verdict.clone() });
            self.verdicts.insert(digest, verdict);
        }
        Ok(Tried { verdict: self.verdicts[&digest].clone(), lock: Some(project.lock) })
    }

    fn require_ends(&mut self, run: &NodeId, good: &str) -> Result<()> {
        match self.try_moved(self.count())?.verdict {
            Verdict::Bad(_) => {}
            Verdict::Good => {
                let help = "to find what made it slower, give it an `expect`";
                return Err(error!("{run} passes with the lock as it is").help(help));
            }
            Verdict::Skipped(cause) => {
                let help = "bisect needs the run's own verdict; if a run before it fails, bisect that one";
                return Err(error!("{run} gets no verdict with the lock as it is: {cause}").help(help));
            }
        }
        match self.try_moved(0)?.verdict {
            Verdict::Good => Ok(()),
            Verdict::Bad(cause) | Verdict::Skipped(cause) => {
                let help = format!("name an older --good, or see what else has changed with `mxb diff {good}`");
                Err(error!("{run} does not pass with the versions of {good} either: {cause}").help(help))
            }
        }
    }

    /// The causes, and the lock that is nearest to the bad one and passes.
    fn find_causes(&mut self) -> Result<(Vec<Cause>, Lock)> {
        let mut causes = Vec::new();
        loop {
            let all_moved = self.try_moved(self.count())?;
            match (all_moved.verdict, all_moved.lock) {
                (Verdict::Good, Some(lock)) => return Ok((causes, lock)),
                (Verdict::Bad(cause) | Verdict::Skipped(cause), _) if self.settled.len() == self.count() => {
                    let help = "its verdict seems to vary; bisect again with --rerun";
                    return Err(error!("a lock that has passed no longer does: {cause}").help(help));
                }
                _ => {}
            }
            let open = Boundary { good: self.settled.len(), bad: self.count() };
            let boundary = narrow(open, |moved| Ok(self.try_moved(moved)?.verdict))?;
            causes.push(self.settle(&boundary)?);
        }
    }

    /// A mixture can fail in a way that the bad lock does not. What was held back for that can move after all.
    fn release_needless(&mut self, causes: &mut Vec<Cause>, mended: &mut Lock) -> Result<()> {
        for position in (0..causes.len().saturating_sub(1)).rev() {
            let mut positions = self.positions(self.count());
            let mut held = self.held.clone();
            for number in causes[position].suspects.clone() {
                positions[number] = Position::Bad;
                held.remove(&number);
            }
            let what = format!("the remedy, without holding {}", causes[position].last_good);
            if let Tried { verdict: Verdict::Good, lock: Some(lock) } = self.try_positions(what, &positions, &held)? {
                causes.remove(position);
                self.settled = positions;
                self.held = held;
                *mended = lock;
            }
        }
        Ok(())
    }

    /// Holds what lies in a boundary at its last good position.
    fn settle(&mut self, boundary: &Boundary) -> Result<Cause> {
        let suspects = self.suspects;
        let number = boundary.bad - 1;
        let suspect = &suspects.all[number];
        let others = &suspects.all[boundary.good..number];
        let steps = if others.is_empty() { suspects.steps(suspect)? } else { vec![Position::Good, Position::Bad] };
        let last = steps.len() - 1;
        if last > 1 {
            let [old, new] = [0, last].map(|step| suspects.describe(suspect, &steps[step]));
            let probes = text::count(most_probes(last) as usize, "more probe");
            let message = format!("from {old} to {new}: {} between, so at most {probes}", last - 1);
            suspects.project.session.reporter.status("Bisecting", message);
        }
        let mut tried = HashMap::from([(0, self.try_moved(boundary.good)?), (last, self.try_moved(boundary.bad)?)]);
        let mut fixed = self.held.clone();
        fixed.insert(number);
        let found = narrow(Boundary { good: 0, bad: last }, |step| {
            let mut positions = self.positions(boundary.good);
            positions[number] = steps[step].clone();
            let result = self.try_positions(suspects.describe(suspect, &steps[step]), &positions, &fixed)?;
            Ok(tried.entry(step).or_insert(result).verdict.clone())
        })?;

        self.settled = self.positions(boundary.good);
        self.settled.truncate(boundary.bad);
        self.settled[number] = steps[found.good].clone();
        self.held.extend(boundary.good..boundary.bad);
        let mut untried: Vec<String> = others.iter().map(|other| suspects.describe(other, &Position::Bad)).collect();
        untried.extend(steps[found.good + 1..found.bad].iter().map(|step| suspects.describe(suspect, step)));
        let (good, bad) = (&tried[&found.good], &tried[&found.bad]);
        let mut moved_with = Vec::new();
        if let (Some(old), Some(new), suspects::What::Packages(names)) = (&good.lock, &bad.lock, &suspect.what) {
            let changes = diff::changes(old, new).into_iter().filter(|change| !names.contains(&change.name));
            moved_with.extend(changes.map(|change| change.to_string()));
        }
        Ok(Cause {
            suspects: boundary.good..boundary.bad,
            last_good: suspects.describe(suspect, &steps[found.good]),
            first_bad: suspects.describe(suspect, &steps[found.bad]),
            untried,
            moved_with,
            failure: bad.verdict.cause().unwrap_or_default().to_owned(),
        })
    }
}
