//! What an operation would do, and what it did.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use utoipa::ToSchema;

use crate::names::{Incarnation, Key};
use crate::store::Digest;
use crate::{Admin, Result};

/// Makes a change, and describes it in a sentence.
type Action = Box<dyn FnOnce(Admin) -> BoxFuture<'static, Result<String>> + Send + Sync>;

/// What an operation would do. Its action holds the very keys and versions that its text names.
#[derive(Serialize, ToSchema)]
pub(crate) struct Proposal {
    /// The change, as a question to the operator.
    pub question: String,
    /// What it applies to, with old and new values.
    pub details: Vec<String>,
    /// Consequences that the operator may not expect.
    pub warnings: Vec<String>,
    /// Facts that change by themselves, and so are not part of the fingerprint.
    pub notes: Vec<String>,
    /// Why it would change nothing, if that is known.
    pub needless: Option<String>,
    /// Whether the command line asks first.
    #[serde(skip)]
    pub needs_consent: bool,
    /// How many leases it is for, if a filter or a list chose them.
    #[serde(skip)]
    pub matched: usize,
    /// Those of the leases that it removes. A key that has been added again is another lease.
    #[serde(skip)]
    pub(super) incarnations: Vec<Incarnation>,
    #[serde(skip)]
    why_unchanged: &'static str,
    #[serde(skip)]
    action: Action,
}

/// What an operator is shown, with the fingerprint by which they ask for exactly that.
#[derive(Serialize, ToSchema)]
pub(crate) struct Shown<T> {
    #[serde(flatten)]
    pub plan: T,
    /// Give it as `expect`.
    pub fingerprint: String,
}

/// What an operation did.
#[derive(Serialize, ToSchema)]
pub(crate) struct Outcome {
    /// Whether anything was written.
    pub changed: bool,
    /// What changed, or why nothing did, for people.
    pub message: String,
    /// A lease that the message is about, if the request did not name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(required = false)]
    pub key: Option<Key>,
    /// How many things the history lists for it.
    #[serde(skip)]
    pub count: usize,
    /// That of its proposal.
    #[serde(skip)]
    pub matched: usize,
}

impl Proposal {
    pub(super) fn new<F: Future<Output = Result<String>> + Send + 'static>(
        question: impl Into<String>,
        action: impl FnOnce(Admin) -> F + Send + Sync + 'static,
    ) -> Self {
        Self {
            question: question.into(),
            details: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
            needless: None,
            needs_consent: false,
            matched: 0,
            incarnations: Vec::new(),
            why_unchanged: "it was so already",
            action: Box::new(|admin| action(admin).boxed()),
        }
    }

    pub(super) fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }

    pub(super) fn warnings(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(lines);
        self
    }

    pub(super) fn notes(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(lines);
        self
    }

    pub(super) fn needless_if(self, is_needless: bool, why: impl Into<String>) -> Self {
        Self { needless: is_needless.then(|| why.into()), ..self }
    }

    /// What to say if the action turns out to write nothing.
    pub(super) fn or_unchanged(self, why_unchanged: &'static str) -> Self {
        Self { why_unchanged, ..self }
    }

    pub(super) fn needs_consent(self, needs_consent: bool) -> Self {
        Self { needs_consent, ..self }
    }

    /// Two proposals have the same one only if an operator would be shown the same change.
    pub fn fingerprint(&self) -> String {
        let shown =
            (&self.question, &self.details, &self.warnings, &self.needless, &self.incarnations);
        Digest::of(serde_json::json!(shown).to_string().as_bytes()).short()
    }

    /// Whether this is the proposal that the operator saw, if they saw one.
    pub fn is_as_expected(&self, expected: Option<&str>) -> bool {
        expected.is_none_or(|it| it.trim().eq_ignore_ascii_case(&self.fingerprint()))
    }

    /// `None` if it is not the expected one, and so was not carried out. The outcome follows from
    /// what was written, and not from what was asked for.
    pub async fn carry_out(self, admin: &Admin, expected: Option<&str>) -> Result<Option<Outcome>> {
        if !self.is_as_expected(expected) {
            return Ok(self.needless.as_deref().map(Outcome::unchanged));
        }
        let (admin, tally) = admin.with_tally();
        let message = (self.action)(admin).await?;
        let outcome = match tally.count() {
            0 => Outcome::unchanged(self.needless.as_deref().unwrap_or(self.why_unchanged)),
            _ => Outcome::changed(message),
        };
        Ok(Some(Outcome { count: tally.count(), matched: self.matched, ..outcome }))
    }
}

impl Outcome {
    pub fn changed(message: String) -> Self {
        Self { changed: true, message, key: None, count: 0, matched: 0 }
    }

    fn unchanged(why: &str) -> Self {
        Self { changed: false, ..Self::changed(format!("Nothing changed: {why}.")) }
    }
}
