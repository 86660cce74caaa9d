//! `mxb bisect`: finds what has broken a run between two locks.
//!
//! The suspects move from their good side to their bad one in order, until the run fails. The one that did it is held
//! back. If the run still fails with all the others moved, the search goes on. At the end, each that is held moves as
//! far as it can in the bad lock, which gives its pin.

mod order;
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
use suspects::{Position, Suspects, What};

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
use crate::system::process;
use crate::text;

/// Both ends, and the bad lock with the cause held back.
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
    let suspects = Suspects::new(&good, &project, &nodes)?;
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
    let mut causes = Vec::new();
    for hold in search.find_holds()? {
        causes.extend(search.narrow_hold(hold)?);
    }
    let mended =
        search.try_moved(count)?.lock.ok_or_else(|| error!("the lock that has passed cannot be made again"))?;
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
            _ if moved < self.count() => format!("{moved} of {} moved", self.count()),
            _ if self.held.is_empty() => "the bad lock".to_owned(),
            _ => {
                let held = self.held.iter().map(|number| self.describe(*number, &self.settled[*number]));
                format!("the bad lock with {}", text::list(&held.collect::<Vec<_>>(), 3))
            }
        };
        let positions = self.positions(moved);
        // One that the resolver kept back would move with a later one, which would get the blame.
        if moved < self.count()
            && let Ok(lock) = self.lock_of(&positions, &(0..moved).collect())
        {
            return self.try_lock(what, lock);
        }
        self.try_positions(what, &positions, &self.held.clone())
    }

    fn describe(&self, number: usize, position: &Position) -> String {
        self.suspects.describe(&self.suspects.all[number], position)
    }

    fn lock_of(&self, positions: &[Position], fixed: &BTreeSet<usize>) -> Result<Lock> {
        let (lock, mixtures) = self.suspects.mix(positions, fixed);
        let mut project = Project::new(self.suspects.project.workspace, lock);
        if positions.iter().any(|position| *position != Position::Bad) {
            crate::lock::mix(&mut project, self.nodes, &mixtures)?;
        }
        Ok(project.lock)
    }

    fn try_positions(&mut self, what: String, positions: &[Position], fixed: &BTreeSet<usize>) -> Result<Tried> {
        match self.lock_of(positions, fixed) {
            Ok(lock) => self.try_lock(what, lock),
            Err(error) => {
                process::check_interrupt()?;
                self.prober.session.reporter.status("Skipped", format!("{what}, which cannot be locked"));
                Ok(Tried { verdict: Verdict::Skipped(format!("it cannot be locked: {error}")), lock: None })
            }
        }
    }

    fn try_lock(&mut self, what: String, lock: Lock) -> Result<Tried> {
        let reporter = self.prober.session.reporter;
        let digest = Digest::of(serde_json::to_vec(&lock)?);
        if !self.verdicts.contains_key(&digest) {
            let number = self.probes.len() + 1;
            reporter.status("Probing", format!("{number}: {what}"));
            let verdict = self.prober.probe(&lock, digest)?;
            reporter.status("Probed", format!("{number}: {verdict}"));
            self.probes.push(Probe { what, verdict: verdict.clone() });
            self.verdicts.insert(digest, verdict);
        }
        Ok(Tried { verdict: self.verdicts[&digest].clone(), lock: Some(lock) })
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

    /// Holds suspects back until the run passes with all the others moved. The last of each range is the one that made
    /// it fail, and those before it could not be tried without it.
    fn find_holds(&mut self) -> Result<Vec<Range<usize>>> {
        let mut holds = Vec::new();
        while let Some(cause) = self.try_moved(self.count())?.verdict.cause() {
            if self.settled.len() == self.count() {
                let help = "its verdict seems to vary; bisect again with --rerun";
                return Err(error!("versions that have passed no longer do: {cause}").help(help));
            }
            let open = Boundary { good: self.settled.len(), bad: self.count() };
            let Boundary { good, bad } = narrow(open, |moved| Ok(self.try_moved(moved)?.verdict))?;
            self.settled = self.positions(good);
            self.settled.truncate(bad);
            self.held.extend(good..bad);
            holds.push(good..bad);
        }
        self.settled = self.positions(self.count());
        Ok(holds)
    }

    /// Moves what is held as far as the run passes. Absent if that is all the way: only a mixture had failed with it.
    fn narrow_hold(&mut self, hold: Range<usize>) -> Result<Option<Cause>> {
        let number = hold.end - 1;
        let suspect = &self.suspects.all[number];
        let mut released = self.settled.clone();
        released[hold.clone()].fill(Position::Bad);
        let others: BTreeSet<usize> = self.held.iter().copied().filter(|other| !hold.contains(other)).collect();
        let at_bad_end = self.try_positions(self.describe(number, &Position::Bad), &released, &others)?;
        if at_bad_end.verdict == Verdict::Good {
            self.settled = released;
            self.held = others;
            return Ok(None);
        }

        let steps = if hold.len() == 1 { self.suspects.steps(suspect)? } else { vec![Position::Good, Position::Bad] };
        let last = steps.len() - 1;
        if last > 1 {
            let [old, new] = [0, last].map(|step| self.describe(number, &steps[step]));
            let probes = text::count(most_probes(last) as usize, "more probe");
            let message = format!("from {old} to {new}: {} between, so at most {probes}", last - 1);
            self.prober.session.reporter.status("Bisecting", message);
        }
        let mut tried = HashMap::from([(0, self.try_moved(self.count())?), (last, at_bad_end)]);
        let found = narrow(Boundary { good: 0, bad: last }, |step| {
            let mut positions = self.settled.clone();
            positions[number] = steps[step].clone();
            let result = self.try_positions(self.describe(number, &steps[step]), &positions, &self.held.clone())?;
            Ok(tried.entry(step).or_insert(result).verdict.clone())
        })?;
        self.settled[number] = steps[found.good].clone();

        let mut untried: Vec<String> = (hold.start..number).map(|other| self.describe(other, &Position::Bad)).collect();
        untried.extend(steps[found.good + 1..found.bad].iter().map(|step| self.describe(number, step)));
        let good = &tried[&found.good];
        let bad = &tried[&found.bad];
        let mut moved_with = Vec::new();
        if let (Some(old), Some(new), What::Packages(names)) = (&good.lock, &bad.lock, &suspect.what) {
            let changes = diff::changes(old, new).into_iter().filter(|change| !names.contains(&change.name));
            moved_with.extend(changes.map(|change| change.to_string()));
        }
        Ok(Some(Cause {
            last_good: self.describe(number, &steps[found.good]),
            first_bad: self.describe(number, &steps[found.bad]),
            untried,
            moved_with,
            failure: bad.verdict.cause().unwrap_or_default().to_owned(),
        }))
    }
}
