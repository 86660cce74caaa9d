//! Brings a node's resources to what is wanted, in rounds. Each round looks at the cloud afresh, and then sends one request
//! for each resource of the first stage that needs any. So nothing is remembered, and a kill at any point loses nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::part::{Condition, Need, Part, Request, Role};
use super::view::View;
use super::{controllers, inside};
use crate::error;
use crate::error::{Class, Error, Result};
use crate::manifest::{Kind, NodeId};
use crate::project::Project;
use crate::remote::google::Problem;
use crate::report::Progress;
use crate::system::pool::Pool;
use crate::system::process;
use crate::text::json::{items, word};

/// XPK makes as many pools at once.
const MOST_AT_ONCE: usize = 100;
/// Waiting without any progress ends after this many times the time-out of one request.
const MOST_IDLE_TIMEOUTS: u32 = 60;
/// It ends sooner if the cloud cannot even be read.
const MOST_OUTAGE_TIMEOUTS: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// What a request does to its resource.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Create,
    Update,
    Delete,
}

impl Action {
    fn of(part: &Part, request: &Request) -> Self {
        if part.delete.as_ref() == Some(request) {
            Self::Delete
        } else if part.found.is_none() {
            Self::Create
        } else {
            Self::Update
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Create => "Creating",
            Self::Update => "Updating",
            Self::Delete => "Deleting",
        }
    }

    /// Such as `deleting subnet my-subnet`.
    fn describe(self, part: &Part) -> String {
        format!("{} {}", self.verb().to_lowercase(), part.title)
    }
}

/// A resource to see to in this round.
struct Task {
    part: Part,
    /// Absent if it has to be waited for.
    request: Option<Request>,
}

enum Sent {
    Done,
    /// It may work later.
    NotYet(Error),
    /// It is shared, and others still use it.
    Kept,
}

/// The stage that an operation is at, or else its own detail. It may be empty.
fn detail_of(operation: &Value) -> &str {
    for stage in items(&operation["progress"]["stages"]) {
        let name = word(&stage["name"]);
        if stage["status"] == "RUNNING" && !name.is_empty() {
            return name;
        }
    }
    word(&operation["detail"])
}

/// The work on one node, over all its rounds.
struct Convergence<'a> {
    project: &'a Project<'a>,
    id: &'a NodeId,
    /// The last request that was accepted for each resource, and when, by its title.
    accepted: HashMap<String, (Request, Instant)>,
    /// The titles of the resources that others still use.
    kept: Vec<String>,
    progressed: Instant,
    pause: Duration,
}

impl<'a> Convergence<'a> {
    fn new(project: &'a Project<'a>, id: &'a NodeId) -> Self {
        Self {
            project,
            id,
            accepted: HashMap::new(),
            kept: Vec::new(),
            progressed: Instant::now(),
            pause: SHORTEST_PAUSE,
        }
    }

    /// `choose` gives the next round's tasks, and none at the end. Returns the titles of what was kept.
    fn run(
        mut self,
        look: fn(&'a Project<'a>) -> View<'a>,
        choose: impl Fn(Vec<Vec<Part>>) -> Result<Vec<Task>>,
    ) -> Result<Vec<String>> {
        loop {
            let mut stages = self.read_stages(look)?;
            for stage in &mut stages {
                stage.retain(|part| !self.kept.contains(&part.title));
            }
            let tasks = choose(stages)?;
            if tasks.is_empty() {
                return Ok(self.kept);
            }
            self.round(tasks)?;
        }
    }

    /// Waits out a short outage.
    fn read_stages(&self, look: fn(&'a Project<'a>) -> View<'a>) -> Result<Vec<Vec<Part>>> {
        let limit = self.project.session.http.timeout * MOST_OUTAGE_TIMEOUTS;
        loop {
            match super::stages(&look(self.project), self.id) {
                Err(error) if error.is(Class::Outage) && self.progressed.elapsed() < limit => {
                    process::pause(LONGEST_PAUSE.min(self.progressed.elapsed()))?;
                }
                stages => return stages,
            }
        }
    }

    fn round(&mut self, tasks: Vec<Task>) -> Result<()> {
        // One failure stops no other request of the round.
        let outcomes = Pool::new(MOST_AT_ONCE).map(&tasks, |task| Ok(self.attempt(task)))?;
        let mut failures = Vec::new();
        let mut waiting_for = None;
        let mut has_progressed = false;
        for (task, outcome) in tasks.into_iter().zip(outcomes) {
            match outcome {
                Ok(Sent::Done) => {
                    if let Some(request) = task.request {
                        self.accepted.insert(task.part.title, (request, Instant::now()));
                        has_progressed = true;
                    }
                }
                Ok(Sent::Kept) => self.kept.push(task.part.title),
                Ok(Sent::NotYet(cause)) => {
                    if task.part.condition == Condition::AwaitsCapacity {
                        self.progressed = Instant::now();
                    }
                    waiting_for = Some(cause);
                }
                Err(error) => failures.push(error),
            }
        }
        process::check_interrupt()?;
        Error::all(failures)?;
        if has_progressed {
            self.progressed = Instant::now();
            self.pause = SHORTEST_PAUSE;
        } else if let Some(cause) = waiting_for {
            self.wait(cause)?;
        }
        Ok(())
    }

    fn wait(&mut self, cause: Error) -> Result<()> {
        let session = self.project.session;
        if self.progressed.elapsed() > session.http.timeout * MOST_IDLE_TIMEOUTS {
            return Err(cause.within("gave up waiting").help("run the command again; what is done is kept"));
        }
        let _progress = if self.pause >= Duration::from_secs(3) {
            Some(session.reporter.progress("Waiting", format!("for {}: {cause}", self.id), None))
        } else {
            None
        };
        process::pause(self.pause)?;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }

    fn attempt(&self, task: &Task) -> Result<Sent> {
        let part = &task.part;
        let Some(request) = &task.request else {
            let state = part.busy.as_deref().unwrap_or("busy");
            return Ok(Sent::NotYet(error!("{} is {state}", part.title)));
        };
        let action = Action::of(part, request);
        let is_just_made = self.accepted.get(&part.title).is_some_and(|(sent, _)| part.create.as_ref() == Some(sent));
        if part.condition == Condition::Failed && is_just_made {
            let error = Error::new(part.trouble().unwrap_or_else(|| format!("{} has failed", part.title)));
            return Err(error.help("mend the cause, and run the command again"));
        }
        // A change may take a moment to show, so it is not sent again at once. One that never shows must not loop.
        if let Some((earlier, when)) = self.accepted.get(&part.title)
            && earlier == request
        {
            if when.elapsed() < self.project.session.http.timeout {
                return Ok(Sent::NotYet(error!("{} is settling", part.title)));
            }
            let error = error!("{} was accepted, and has had no effect", action.describe(part));
            return Err(error.help(format!("see what differs with `mxb plan {}`", self.id)));
        }
        let progress = self.project.session.reporter.progress(action.verb(), &part.title, None);
        match self.send(part, request, action, &progress) {
            Ok(sent) => Ok(sent),
            Err(error) if error.is(Class::Outage) => Ok(Sent::NotYet(error)),
            Err(error) => Err(error.within(action.describe(part))),
        }
    }

    fn send(&self, part: &Part, request: &Request, action: Action, progress: &Progress) -> Result<Sent> {
        let project = self.project;
        match request {
            Request::Google { api, method, path, body } => {
                let google = project.session.google();
                let operation = match google.send(*api, method, path, body.as_ref())? {
                    Ok(operation) => operation,
                    // Nothing in a bucket is touched until only that stands in the way.
                    Err(problem) if action == Action::Delete && problem.is_not_empty() => {
                        google.empty_bucket(path)?;
                        return match google.send(*api, method, path, None)? {
                            Ok(_) => Ok(Sent::Done),
                            Err(problem) => Ok(Sent::NotYet(problem.into_error())),
                        };
                    }
                    Err(problem) => return self.judge(part, action, problem),
                };
                let report = |operation: &Value| {
                    let message = match detail_of(operation) {
                        "" => part.title.clone(),
                        detail => format!("{}: {detail}", part.title),
                    };
                    progress.describe(project.session.reporter, message);
                };
                if let Err(problem) = google.finish(*api, path, operation, report)? {
                    return self.judge(part, action, problem);
                }
            }
            Request::Kubernetes { cluster, path, object } => {
                let client = inside::require(project, cluster)?;
                match object {
                    Some(object) => client.apply(path, object)?,
                    None => client.delete(path)?,
                }
            }
            Request::Install { cluster, release, manifests } => {
                let client = inside::require(project, cluster)?;
                controllers::install(project, &client, cluster, release, *manifests)?;
            }
        }
        Ok(Sent::Done)
    }

    /// What it means that Google has refused a request.
    fn judge(&self, part: &Part, action: Action, problem: Problem) -> Result<Sent> {
        // An API takes a moment to come on. What exists already, or no longer, shows at the next look.
        if problem.will_pass() || problem.is_disabled() || problem.is_duplicate() {
            return Ok(Sent::NotYet(problem.into_error()));
        }
        if problem.is_missing() && action == Action::Delete {
            return Ok(Sent::Done);
        }
        if problem.is_in_use() && part.role == Role::Policy {
            return Ok(Sent::Kept);
        }
        Err(problem.explain(super::zone_of(self.project.manifest, self.id)))
    }
}

/// `may_remove` has the titles of what the user has agreed to see replaced or deleted.
pub fn apply(project: &Project<'_>, id: &NodeId, may_remove: &[String]) -> Result<()> {
    Convergence::new(project, id).run(View::new, |stages| {
        super::vet(project, id, &stages)?;
        require_consent(&stages, may_remove)?;
        // A network can be deleted only after all that stands on it.
        if super::replaces(&stages, Role::Network) {
            return Ok(last_to_delete(stages));
        }
        Ok(first_to_change(stages))
    })?;
    Ok(())
}

/// Deletes a node's resources, the last stage first. Returns the titles of those that others still use.
pub fn destroy(project: &Project<'_>, id: &NodeId) -> Result<Vec<String>> {
    let look = if id.kind == Kind::Cluster { View::outside } else { View::new };
    Convergence::new(project, id).run(look, |stages| Ok(last_to_delete(stages)))
}

fn needs_deleting(part: &Part) -> bool {
    matches!(part.need(), Need::Delete | Need::Replace)
}

fn require_consent(stages: &[Vec<Part>], may_remove: &[String]) -> Result<()> {
    for part in stages.iter().flatten() {
        if part.needs_consent() && part.can_be_deleted_now() && !may_remove.contains(&part.title) {
            let error = error!("{} would now have to be deleted, which the plan did not say", part.title);
            return Err(error.help("run `mxb plan` again"));
        }
    }
    Ok(())
}

/// The tasks of the first stage that needs any.
fn first_to_change(stages: Vec<Vec<Part>>) -> Vec<Task> {
    let is_due = |part: &Part| part.need() != Need::None;
    let mut stage = stages.into_iter().find(|stage| stage.iter().any(is_due)).unwrap_or_default();
    // Deleting comes first, since it frees names, quota and claims.
    if stage.iter().any(needs_deleting) {
        stage.retain(needs_deleting);
    } else {
        stage.retain(is_due);
    }
    stage.into_iter().map(|part| Task { request: part.next().cloned(), part }).collect()
}

fn last_to_delete(stages: Vec<Vec<Part>>) -> Vec<Task> {
    let mut tasks = Vec::new();
    for part in super::removable(stages).pop().unwrap_or_default() {
        let request = if part.can_be_deleted_now() { part.delete.clone() } else { None };
        tasks.push(Task { part, request });
    }
    tasks
}
