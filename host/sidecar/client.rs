//! One attached client. It is a worker of its own, which leaves the fleet when the client goes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::book::{Answer, Book, Cursor, Terms};
use crate::loopback::{Holdings, Secret};
use crate::runtime::{lock, machine_now};
use crate::{Coordinator, HandlerResult, Lease, Result};

/// How to tell each holding's handler that its client has stopped, and with what error.
pub(super) type Releases = Mutex<HashMap<Secret, oneshot::Sender<Option<String>>>>;

pub(super) struct Client {
    terms: Terms,
    book: Mutex<Book>,
    /// Wakes a poll that waits.
    news: watch::Sender<()>,
    holdings: Holdings,
    releases: Arc<Releases>,
    pub leaving: CancellationToken,
    /// Its grants have all run out.
    silent: CancellationToken,
}

impl Client {
    pub fn new(
        terms: Terms,
        holdings: Holdings,
        releases: Arc<Releases>,
        leaving: CancellationToken,
    ) -> Self {
        let (book, news) = (Mutex::new(Book::new(terms, machine_now())), watch::Sender::new(()));
        Self { terms, book, news, holdings, releases, leaving, silent: CancellationToken::new() }
    }

    /// Its silence counts from now, however long it had to wait for the store.
    pub fn attached(&self) {
        lock(&self.book).hear(machine_now());
    }

    /// Answers as soon as there is an event, and in any case soon enough to extend the grants.
    pub async fn poll(&self, acknowledged: Cursor) -> Result<Answer> {
        let (received, mut news) = (machine_now(), self.news.subscribe());
        let answer = lock(&self.book).answer(acknowledged, received, received)?;
        if !answer.events.is_empty() {
            return Ok(answer);
        }
        let _ = tokio::time::timeout(self.terms.wait(), news.changed()).await;
        lock(&self.book).answer(acknowledged, received, machine_now())
    }

    /// Returns once the worker has left the fleet, because it was asked to or the client is gone.
    pub async fn attend(&self, worker: Coordinator) {
        let leave = async {
            self.leaving.cancelled().await;
            worker.shutdown().await;
        };
        let watch = async {
            while !lock(&self.book).give_up_if_silent(machine_now()) {
                let left = lock(&self.book).silent_at().since(machine_now());
                tokio::time::sleep(left.min(self.terms.wait())).await;
            }
            let fault = match lock(&self.book).ignores_grants() {
                true => "did not acknowledge a grant",
                false => "fell silent",
            };
            tracing::warn!(worker = %worker.name(), "a client {fault}, and loses its leases");
            self.leaving.cancel();
            self.silent.cancel();
            std::future::pending().await
        };
        tokio::select! {
            () = leave => {}
            () = watch => {}
        }
    }

    /// The handler. It returns, and so frees the lease, only when the client cannot be at work on it.
    pub async fn hold(self: Arc<Self>, lease: Lease) -> HandlerResult {
        let holding = self.holdings.enter(lease.clone());
        let (id, (release, released)) = (&holding.id, oneshot::channel());
        lock(&self.releases).insert(id.clone(), release);
        let _forget = ForgetRelease(&self.releases, id);
        lease.lend_for(Some(self.terms.term()));
        self.tell(|book| book.open(id.clone(), lease.clone(), machine_now()));

        let follow = async {
            lease.stop_requested().await;
            // From here on no answer grants it for the first time.
            if self.tell(|book| book.was_granted(id)) {
                let reason = lease.lost().await;
                self.tell(|book| book.lose(id, reason));
                // The client has the stopping margin to release it. Then this future is dropped.
                std::future::pending().await
            }
        };
        let failure = tokio::select! {
            biased;
            Ok(failure) = released => failure,
            () = self.silent.cancelled() => None,
            () = follow => None,
        };
        lock(&self.book).close(id);
        lease.lend_for(None);
        if failure.is_none() && !lease.is_stop_requested() {
            lease.give_back();
        }
        failure.map_or(Ok(()), |why| Err(why.into()))
    }

    fn tell<T>(&self, change: impl FnOnce(&mut Book) -> T) -> T {
        let outcome = change(&mut lock(&self.book));
        self.news.send_replace(());
        outcome
    }
}

struct ForgetRelease<'a>(&'a Releases, &'a Secret);

impl Drop for ForgetRelease<'_> {
    fn drop(&mut self) {
        lock(self.0).remove(self.1);
    }
}
