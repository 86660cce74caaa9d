//! What Google has said no to: whether that passes, and what the user can do about it.

use reqwest::StatusCode;
use serde_json::Value;

use super::Api;
use super::credentials::LOGIN_HELP;
use crate::error;
use crate::error::{Class, Error};
use crate::text;
use crate::text::json::{items, word};

/// In lower case. They are those that terraform-provider-google retries, and GKE's for its one operation at a time.
const PASSING: [&str; 12] = [
    "incompatible operation",
    "try again once it is done",
    "currently being created",
    "cluster_already_has_operation",
    "resourcenotready",
    "peering operation in progress",
    "another activation or deactivation",
    "operationinprogress",
    "per minute",
    "ratelimitexceeded",
    "conditionnotmet",
    "\"aborted\"",
];

/// Ends the name of an account that `mxb` makes for a cluster's nodes.
pub const NODE_ACCOUNT_ENDING: &str = "-mxb-nodes";

pub struct Problem {
    api: Api,
    /// Absent if it came at the end of an operation.
    status: Option<StatusCode>,
    message: String,
    /// All of the error, in lower case, since each API has its own place for a reason.
    whole: String,
}

impl Problem {
    pub(super) fn of_answer(api: Api, status: StatusCode, body: &Value) -> Self {
        let message = body["error"]["message"].as_str().map_or_else(|| status.to_string(), str::to_owned);
        Self { api, status: Some(status), message, whole: body.to_string().to_lowercase() }
    }

    pub(super) fn of_operation(api: Api, operation: &Value) -> Option<Self> {
        let error = Some(&operation["error"]).filter(|error| error.is_object())?;
        let message = items(&error["errors"])
            .iter()
            .chain([error])
            .map(|error| word(&error["message"]))
            .find(|message| !message.is_empty());
        Some(Self {
            api,
            status: None,
            message: message.unwrap_or("the operation failed").to_owned(),
            whole: operation.to_string().to_lowercase(),
        })
    }

    fn says(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.whole.contains(part))
    }

    pub fn is_disabled(&self) -> bool {
        self.status == Some(StatusCode::FORBIDDEN) && self.says(&["service_disabled", "accessnotconfigured"])
    }

    pub(super) fn names(&self, project: &str) -> bool {
        self.says(&[&format!("project {project} "), &format!("projects/{project}\"")])
    }

    pub fn is_missing(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }

    pub fn is_duplicate(&self) -> bool {
        self.says(&["already exists", "alreadyexists", "already_exists"])
    }

    pub fn is_in_use(&self) -> bool {
        self.says(&[
            "resourceinusebyanotherresource",
            "resource_in_use_by_another_resource",
            "still using this connection",
        ])
    }

    pub fn will_pass(&self) -> bool {
        if self.is_against_policy() {
            return false;
        }
        let is_busy = self.status.is_some_and(|status| matches!(status.as_u16(), 412 | 429 | 500 | 502..=504));
        (is_busy && !self.is_over_quota()) || self.says(&PASSING) || self.is_too_early()
    }

    /// An API or an account that is new takes some minutes to be known everywhere.
    fn is_too_early(&self) -> bool {
        match self.api {
            Api::ServiceUsage => self.says(&["precondition check failed", "160009"]),
            Api::ServiceNetworking => self.status.is_none() && self.says(&["invalid authentication credentials"]),
            _ => {
                let is_of_own_account = self.says(&[&format!("{NODE_ACCOUNT_ENDING}@")]);
                is_of_own_account && self.status == Some(StatusCode::BAD_REQUEST) && self.says(&["does not exist"])
            }
        }
    }

    fn is_against_policy(&self) -> bool {
        self.says(&["constraints/"])
    }

    pub fn is_not_empty(&self) -> bool {
        self.api == Api::Storage && self.status == Some(StatusCode::CONFLICT) && self.says(&["not empty"])
    }

    fn is_over_quota(&self) -> bool {
        self.says(&["quota_exceeded", "quotaexceeded", "insufficient regional quota", "quota limit"])
            && !self.says(&["per minute"])
    }

    /// `zone` is where it was wanted.
    pub fn explain(self, zone: Option<&str>) -> Error {
        let help = if self.says(&["constraints/compute.vmexternalipaccess"]) {
            "your organization allows no external addresses; give the cluster `private = true`".to_owned()
        } else if self.says(&["constraints/compute.requireoslogin"]) {
            "your organization requires OS Login; give the cluster `os-login = true`".to_owned()
        } else if self.is_against_policy() {
            "a policy of your organization forbids this; change the manifest, or ask for an exception".to_owned()
        } else if self.says(&["gce_stockout", "lack of capacity", "resource is exhausted", "resource_pool_exhausted"]) {
            let zone = zone.unwrap_or("the zone");
            format!(
                "{zone} has none of this hardware free; try later, another `zone`, a reservation, or `capacity = \"flex-start\"`"
            )
        } else if self.is_over_quota() {
            let quoted = self
                .message
                .split(['\'', '"'])
                .nth(1)
                .map_or("the quota".to_owned(), |name| format!("the quota {name}"));
            format!("ask for more of {quoted} under IAM & Admin, Quotas; or use less")
        } else if self.status == Some(StatusCode::UNAUTHORIZED) {
            format!("the credentials have expired or are wrong; {LOGIN_HELP}")
        } else if self.is_disabled() {
            format!("enable {} in the project that the message names", self.api.service())
        } else if self.says(&["iam.serviceaccountuser", "serviceaccounts.actas"]) {
            "ask for roles/iam.serviceAccountUser on the nodes' service account".to_owned()
        } else if self.status == Some(StatusCode::FORBIDDEN) {
            format!("check the project's id, and ask for {} in it", self.api.role().0)
        } else if self.is_in_use() {
            "remove what uses it; after Lustre is deleted, its peering can stay in use for hours".to_owned()
        } else {
            "correct the manifest, then run the command again; what is done is kept".to_owned()
        };
        let error = error!("{} says: {}", self.api.service(), text::shorten(self.message.trim(), 1000)).help(help);
        error.class(self.status.map_or(Class::Failure, |status| Class::Refused(status.as_u16())))
    }

    pub fn into_error(self) -> Error {
        self.explain(None)
    }
}
