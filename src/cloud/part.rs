//! One resource: what is wanted of it, what was found, and the requests that close the gap.

use reqwest::Method;
use serde_json::{Value, json};

use crate::manifest::NodeId;
use crate::remote::google::Api;
use crate::store::Blob;
use crate::text::json::{items, word};

pub const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
/// Stands for a value that another resource gives once it exists.
pub const UNKNOWN: &str = "(known after apply)";

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    Google {
        api: Api,
        method: Method,
        path: String,
        body: Option<Value>,
    },
    /// A server-side apply, or without an object a deletion.
    Kubernetes {
        cluster: NodeId,
        path: String,
        object: Option<Value>,
    },
    /// Applies a controller's release.
    Install {
        cluster: NodeId,
        release: Release,
        manifests: Option<Blob>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    JobSet,
    Kueue,
}

/// A version of JobSet or Kueue.
#[derive(Debug, Clone, PartialEq)]
pub struct Release {
    pub controller: Controller,
    pub version: semver::Version,
}

impl Request {
    /// A null `body` is none.
    pub fn google(api: Api, method: Method, path: impl Into<String>, body: Value) -> Self {
        let body = if body.is_null() { None } else { Some(body) };
        Self::Google { api, method, path: path.into(), body }
    }
}

/// One field. Server defaults are in none, so they are no difference.
pub struct Fact {
    /// What a plan calls it.
    pub label: String,
    pub wanted: Value,
    pub found: Value,
    /// Absent if only a new resource can have another value.
    pub fix: Option<Request>,
    /// It must hold also of a resource that is declared as existing, which `mxb` never changes.
    pub is_required: bool,
    /// Every new part has it, so a plan does not list it among the settings of one.
    pub is_routine: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Ours,
    Theirs,
    /// Others use it too, or it is declared as existing. It is never replaced.
    Shared,
}

/// What a part is to the others, where that matters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    Network,
    Subnet,
    /// The later stages are inside it.
    Cluster,
    /// A workload policy, which stays for as long as any cluster uses it.
    Policy,
    /// An enabled API, or a grant. It outlasts its node.
    Setting,
}

/// How a part stands with the provider of its machines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Sound,
    /// It may take any time, and can be deleted meanwhile.
    AwaitsCapacity,
    /// Its machines were lent, and have been taken back.
    Spent,
    /// It never got its machines.
    Failed,
}

pub struct Part {
    /// Such as `subnet my-subnet`.
    pub title: String,
    /// Its address, by which a listing knows it.
    pub path: String,
    pub found: Option<Value>,
    pub owner: Owner,
    pub role: Role,
    /// Absent for what must exist, and for what is no longer wanted.
    pub create: Option<Request>,
    /// Absent for what stays, or goes with something else.
    pub delete: Option<Request>,
    pub facts: Vec<Fact>,
    pub is_surplus: bool,
    /// The state in which the server is still at work on it.
    pub busy: Option<String>,
    pub condition: Condition,
    /// It holds data that `protect` keeps.
    pub is_protected: bool,
    /// Its update takes machines away, or makes them anew.
    pub is_disruptive: bool,
    /// What a plan says beside a change to it.
    pub remark: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    None,
    Wait,
    Update,
    Create,
    Delete,
    Replace,
}

/// A value as it is compared and shown. An address counts from its project on, and a list in any order.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => match text.find("/projects/") {
            Some(slash) => text[slash + 1..].to_owned(),
            None => text.clone(),
        },
        Value::Array(values) => {
            let mut values: Vec<String> = values.iter().map(plain).collect();
            values.sort();
            values.join(", ")
        }
        other => other.to_string(),
    }
}

impl Fact {
    pub fn new(label: &str, wanted: impl serde::Serialize, found: Value, fix: Option<Request>) -> Self {
        Self { label: label.to_owned(), wanted: json!(wanted), found, fix, is_required: false, is_routine: false }
    }

    /// Servers leave out what is false or empty. A field that only creation sets may be left out whatever it is.
    pub fn differs(&self) -> bool {
        if self.wanted.is_null() {
            return false;
        }
        if self.found.is_null() && (self.fix.is_none() || self.wanted == false) {
            return false;
        }
        plain(&self.wanted) != plain(&self.found)
    }
}

impl Part {
    pub fn new(title: String, path: String, found: Option<Value>, create: Request) -> Self {
        Self {
            title,
            path,
            found,
            owner: Owner::Shared,
            role: Role::Plain,
            create: Some(create),
            delete: None,
            facts: Vec::new(),
            is_surplus: false,
            busy: None,
            condition: Condition::Sound,
            is_protected: false,
            is_disruptive: false,
            remark: None,
        }
    }

    /// The value at a JSON pointer into what was found.
    pub fn at(&self, pointer: &str) -> Value {
        self.found.as_ref().and_then(|found| found.pointer(pointer)).cloned().unwrap_or_default()
    }

    pub fn compare(
        &mut self,
        label: &str,
        wanted: impl serde::Serialize,
        found: Value,
        fix: Option<Request>,
    ) -> &mut Self {
        self.facts.push(Fact::new(label, wanted, found, fix));
        self
    }

    /// Marks the fact that was added last as [`Fact::is_routine`].
    pub fn routine(&mut self) {
        if let Some(fact) = self.facts.last_mut() {
            fact.is_routine = true;
        }
    }

    /// A field that cannot change.
    pub fn fixed(&mut self, label: &str, pointer: &str, wanted: impl serde::Serialize) -> &mut Self {
        self.compare(label, wanted, self.at(pointer), None)
    }

    pub fn field(&mut self, label: &str, pointer: &str, wanted: impl serde::Serialize, fix: Request) -> &mut Self {
        self.compare(label, wanted, self.at(pointer), Some(fix))
    }

    /// A cluster or pool whose creation has failed can only be replaced.
    pub fn replace_if_failed(&mut self) {
        let found = if self.at("/status") == "ERROR" { json!("ERROR") } else { Value::Null };
        self.compare("status", "RUNNING", found, None).routine();
    }

    /// Notes the states in which the server is not done with it.
    pub fn busy_while(&mut self, pointer: &str, states: &[&str]) -> &mut Self {
        self.busy = self.at(pointer).as_str().filter(|state| states.contains(state)).map(str::to_lowercase);
        self
    }

    /// The server's words for one that exists and is not in order.
    pub fn trouble(&self) -> Option<String> {
        const BAD_STATES: [&str; 6] = ["ERROR", "RUNNING_WITH_ERROR", "DEGRADED", "STOPPED", "SUSPENDED", "FAILED"];
        let states = ["/status", "/state", "/state/state", "/status/appliedAcceleratorTopologies/0/state"]
            .map(|pointer| self.at(pointer));
        let state = states.iter().map(word).find(|state| BAD_STATES.contains(state))?;
        let summary = format!("{} is in the state {state}", self.title);
        for pointer in ["/conditions/0/message", "/statusMessage", "/stateReason", "/state/failedData/error/message"] {
            let message = plain(&self.at(pointer));
            if !message.is_empty() {
                return Some(format!("{summary}: {message}"));
            }
        }
        Some(summary)
    }

    pub fn differences(&self) -> impl Iterator<Item = &Fact> {
        self.facts.iter().filter(|fact| self.found.is_some() && fact.differs())
    }

    pub fn need(&self) -> Need {
        match &self.found {
            None if self.is_surplus => Need::None,
            None => Need::Create,
            Some(_) if self.is_surplus => Need::Delete,
            Some(_) if self.differences().any(|fact| fact.fix.is_none()) => Need::Replace,
            Some(_) if self.differences().next().is_some() => Need::Update,
            Some(_) if self.busy.is_some() => Need::Wait,
            Some(_) => Need::None,
        }
    }

    /// Whether applying it deletes something that is still of use.
    pub fn needs_consent(&self) -> bool {
        self.need() >= Need::Delete && !matches!(self.condition, Condition::Spent | Condition::Failed)
    }

    pub fn can_be_deleted_now(&self) -> bool {
        self.busy.is_none() || self.condition == Condition::AwaitsCapacity
    }

    /// The next request. A replacement is a deletion, after which the resource is found absent.
    pub fn next(&self) -> Option<&Request> {
        let is_deleted = self.need() >= Need::Delete && self.can_be_deleted_now();
        if self.busy.is_some() && !is_deleted {
            return None;
        }
        match self.need() {
            Need::Create => self.create.as_ref(),
            Need::Delete | Need::Replace => self.delete.as_ref(),
            Need::Update => self.differences().find_map(|fact| fact.fix.as_ref()),
            Need::None | Need::Wait => None,
        }
    }
}

/// The name at the end of an address, which may give its project by id or by number.
pub fn last_name(address: &Value) -> Value {
    json!(address.as_str().and_then(|path| path.rsplit('/').next()))
}

/// The item of a list that has this name.
pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).iter().find(|item| item["name"] == name)
}

/// An object without its null fields, at any depth.
pub fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| !field.is_null());
        for field in fields.values_mut() {
            *field = without_nulls(field.take());
        }
    }
    value
}

/// A Kubernetes object. `rest` has its other fields.
pub fn object(version: &str, kind: &str, name: &str, namespace: Option<&str>, mut rest: Value) -> Value {
    rest["apiVersion"] = json!(version);
    rest["kind"] = json!(kind);
    rest["metadata"] = json!({ "name": name, "namespace": namespace });
    without_nulls(rest)
}
