//! Showing a change before it is made, and making only the change that was shown.

use serde::Serialize;

use super::input::Confirmation;
use super::output::{OutputFormat, note, one_line, with_progress};
use crate::admin::operation::{Operation, Outcome, Proposal, Shown, outdated};
use crate::{Admin, Result};

const LINES_SHOWN: usize = 50;

#[derive(Clone, clap::Args)]
pub(super) struct Guard {
    #[command(flatten)]
    pub confirmation: Confirmation,
    /// Show what would be done, with its fingerprint, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Go ahead only if this still does what --dry-run showed, and otherwise exit with 4
    #[arg(long, value_name = "FINGERPRINT", conflicts_with = "dry_run")]
    expect: Option<String>,
}

impl Guard {
    /// Makes the change, and prints what it did. `as_json` gives what `--json` prints.
    pub async fn perform<T: Serialize>(
        &self,
        admin: &Admin,
        operation: Operation,
        format: OutputFormat,
        as_json: impl AsyncFnOnce(&Outcome) -> Result<T>,
    ) -> Result<()> {
        if let Some(outcome) = self.make(admin, operation, format).await? {
            report(&outcome, &as_json(&outcome).await?, format);
        }
        Ok(())
    }

    /// `None` in a dry run, which it prints.
    pub async fn make(
        &self,
        admin: &Admin,
        operation: Operation,
        format: OutputFormat,
    ) -> Result<Option<Outcome>> {
        let mut proposal = admin.propose(operation.clone()).await?;
        if self.dry_run {
            print_dry_run(&proposal, &proposal, format, |it| {
                let end = match &it.needless {
                    Some(why) => format!("Nothing would change: {why}."),
                    None => it.question.clone(),
                };
                describe(it, usize::MAX) + &end
            });
            return Ok(None);
        }
        while self.asks() && proposal.needs_consent && proposal.needless.is_none() {
            let seen = proposal.fingerprint();
            self.confirmation.ask(&(describe(&proposal, LINES_SHOWN) + &proposal.question))?;
            proposal = admin.propose(operation.clone()).await?;
            if proposal.is_as_expected(Some(&seen)) {
                return self.carry_out(admin, proposal).await.map(Some);
            }
            note("Something has changed since that question.");
        }
        proposal.warnings.iter().take(LINES_SHOWN).for_each(|it| note(one_line(it)));
        self.carry_out(admin, proposal).await.map(Some)
    }

    pub async fn carry_out(&self, admin: &Admin, proposal: Proposal) -> Result<Outcome> {
        let admin = match proposal.matched {
            0 => admin.clone(),
            steps => with_progress(admin, "Changing", steps),
        };
        proposal.carry_out(&admin, self.expect.as_deref()).await?.ok_or_else(outdated)
    }

    /// Whoever gives a fingerprint has seen the change already.
    pub fn asks(&self) -> bool {
        !self.confirmation.yes && self.expect.is_none()
    }

    pub fn check(&self, proposal: &Proposal) -> Result<()> {
        proposal.is_as_expected(self.expect.as_deref()).then_some(()).ok_or_else(outdated)
    }
}

pub(super) fn print_dry_run<T: Serialize>(
    proposal: &Proposal,
    plan: &T,
    format: OutputFormat,
    as_text: impl FnOnce(&T) -> String,
) {
    let shown = Shown { plan, fingerprint: proposal.fingerprint() };
    format.print(&shown, |_| as_text(plan));
    note(format!("To do only this, give --expect {} in place of --dry-run.", shown.fingerprint));
}

/// An object in JSON shows the present state, so standard error says if that is not new.
pub(super) fn report(outcome: &Outcome, json: &impl Serialize, format: OutputFormat) {
    format.print(json, |_| one_line(&outcome.message));
    if format.is_json() && !outcome.changed {
        note(&outcome.message);
    }
}

fn describe(proposal: &Proposal, limit: usize) -> String {
    let parts = [&proposal.details, &proposal.warnings, &proposal.notes];
    parts.into_iter().map(|lines| listed(lines.iter().map(|it| one_line(it)), limit)).collect()
}

pub(super) fn listed(lines: impl ExactSizeIterator<Item = String>, limit: usize) -> String {
    let rest = (lines.len() > limit)
        .then(|| format!("and {} more; --dry-run lists them", lines.len() - limit));
    lines.take(limit).chain(rest).map(|line| line + "\n").collect()
}
