//! Whose an attempt on a shared cluster is.

use super::Kubernetes;
use crate::error::Result;
use crate::run::record::{self, Record};

impl Kubernetes<'_> {
    /// Whether this user has started it. Many people are `root`, and many share a kubeconfig, so both names count.
    pub(super) fn is_own(&self, record: &Record) -> Result<bool> {
        if record.user.as_deref() != self.project.session.host.variable("USER") {
            return Ok(false);
        }
        let Some(theirs) = &record.account else { return Ok(true) };
        Ok(self.client.account()?.is_none_or(|ours| ours == *theirs))
    }

    /// What this user is called in others' records.
    pub(super) fn signature(&self) -> Result<String> {
        let account = self.client.account()?;
        Ok(record::person(self.project.session.host.variable("USER"), account.as_deref()))
    }
}
