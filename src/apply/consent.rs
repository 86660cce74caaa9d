//! What the user has agreed to. Spending, deleting and stopping another user's run are three separate questions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::proposal::Proposal;
use crate::error;
use crate::error::Result;
use crate::manifest::NodeId;
use crate::plan::{Step, reason};
use crate::run::backend::Outdated;
use crate::run::record::Record;

/// The answers that are given beforehand.
#[derive(Debug, Clone, Copy, Default)]
pub struct Granted {
    /// `--yes`.
    pub spend: bool,
    /// `--allow-delete`.
    pub delete: bool,
    /// `--replace-others`.
    pub replace_others: bool,
}

pub enum Question<'a> {
    /// These steps take hardware, change resources, or stop runs.
    Spend(&'a [Step]),
    /// These parts of resources are deleted, or deleted and made anew.
    Delete(Vec<(&'a NodeId, &'a str)>),
    /// These attempts of other users are cancelled.
    ReplaceOthers(Vec<&'a Record>),
}

/// It can be handed to another `mxb`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Consent {
    /// The steps that were shown, each with the names of what it may stop or delete.
    steps: BTreeMap<NodeId, Vec<String>>,
    /// Whether a step that was not foreseen may spend. Even so, it stops and deletes nothing.
    may_spend: bool,
}

impl Consent {
    /// For work that costs nothing and stops nothing.
    pub(super) fn none() -> Self {
        Self { steps: BTreeMap::new(), may_spend: false }
    }

    /// Puts each question to `ask` that is not `granted`. An error from it is a no.
    pub fn obtain(
        proposal: &Proposal<'_>,
        granted: Granted,
        mut ask: impl FnMut(Question<'_>) -> Result<()>,
    ) -> Result<Self> {
        let steps = &proposal.costly;
        let mut deleted = Vec::new();
        let mut foreign = Vec::new();
        for step in steps {
            deleted.extend(step.deletes().iter().map(|title| (&step.id, title.as_str())));
            for outdated in step.outdated() {
                if let Outdated::Attempt { attempt, is_foreign: true } = outdated {
                    foreign.push(&attempt.record);
                }
            }
        }
        if !granted.spend && !steps.is_empty() {
            ask(Question::Spend(steps))?;
        }
        if !granted.delete && !deleted.is_empty() {
            ask(Question::Delete(deleted))?;
        }
        if !granted.replace_others && !foreign.is_empty() {
            ask(Question::ReplaceOthers(foreign))?;
        }
        let steps = steps.iter().map(|step| (step.id.clone(), step.replaces())).collect();
        Ok(Self { steps, may_spend: granted.spend })
    }

    /// The names of what a node may stop or delete.
    pub(super) fn replaceable(&self, id: &NodeId) -> &[String] {
        self.steps.get(id).map_or(&[], Vec::as_slice)
    }

    pub(super) fn may_spend_on(&self, id: &NodeId) -> bool {
        self.may_spend || self.steps.contains_key(id)
    }

    /// Fails for a step that needs more than was agreed to.
    pub(super) fn require(&self, step: &Step) -> Result<()> {
        let may_spend = self.may_spend_on(&step.id);
        let may_replace = step.replaces().iter().all(|name| self.replaceable(&step.id).contains(name));
        if may_replace && (may_spend || !step.spends()) {
            return Ok(());
        }
        let error = error!("it has changed since the plan: {}", reason::sentences(&step.reasons).join("; "));
        Err(error.help("run the command again, to plan anew"))
    }
}
