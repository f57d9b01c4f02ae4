//! Compiling policies ahead of need, so that no failover waits for the compiler.

use std::sync::Arc;

use futures_util::FutureExt;

use crate::fleet::rows::Settings;
use crate::member::Timing;
use crate::policy::{Activation, Policy, PolicyFailure, Sandbox};
use crate::runtime::{Executor, Instant, Task};
use crate::store::{Client, Digest};
use crate::{Error, Result};

pub(crate) type Loaded = Result<Arc<Policy>, PolicyFailure>;

/// The components that a leader needs, each loading in the background.
pub(crate) struct PolicyLoader {
    source: ComponentSource,
    pub active: Option<(Activation, Loader)>,
    pub shadow: Option<(Activation, Loader)>,
}

struct ComponentSource {
    client: Client,
    sandbox: Arc<Sandbox>,
    timing: Timing,
}

pub(crate) struct Loader {
    digest: Digest,
    loading: Option<Task<Result<Arc<Policy>>>>,
    loaded: Option<Loaded>,
    started: Instant,
}

impl PolicyLoader {
    pub fn new(client: Client, sandbox: Arc<Sandbox>, timing: Timing) -> Self {
        Self { source: ComponentSource { client, sandbox, timing }, active: None, shadow: None }
    }

    pub fn follow(&mut self, settings: &Settings) {
        self.source.follow(&mut self.active, Some(settings.active()));
        self.source.follow(&mut self.shadow, settings.shadow.clone());
    }
}

impl ComponentSource {
    fn follow(&self, current: &mut Option<(Activation, Loader)>, wanted: Option<Activation>) {
        let known = current.take().map(|(_, loader)| loader);
        *current = wanted.map(|activation| {
            let known = known.filter(|loader| loader.digest == activation.digest);
            let mut loader = known.unwrap_or_else(|| self.start(activation.digest));
            // The component may have been uploaded again since it was found damaged. The sandbox
            // decides when one that it refused is compiled again.
            let waited = self.client.env.now() >= loader.started + self.timing.lease * 3;
            if matches!(loader.get(), Some(Err(_))) && waited && loader.loading.is_none() {
                loader = Loader { loaded: loader.loaded, ..self.start(activation.digest) };
            }
            (activation, loader)
        });
    }

    fn start(&self, digest: Digest) -> Loader {
        let (client, sandbox) = (self.client.clone(), Arc::clone(&self.sandbox));
        let retry = self.timing.beat();
        let loading = self.client.env.spawn(Executor::Protocol, async move {
            loop {
                match sandbox.load(&client, digest).await {
                    Err(Error::StoreUnavailable(_)) => client.env.sleep(retry).await,
                    outcome => return outcome,
                }
            }
        });
        Loader { digest, loading: Some(loading), loaded: None, started: self.client.env.now() }
    }
}

impl Loader {
    /// `None` while it loads.
    pub fn get(&mut self) -> Option<Loaded> {
        self.await_loaded().now_or_never();
        self.loaded.clone()
    }

    pub async fn wait(&mut self) -> Option<Loaded> {
        if self.loaded.is_none() {
            self.await_loaded().await;
        }
        self.get()
    }

    async fn await_loaded(&mut self) {
        let Some(loading) = &mut self.loading else { return };
        let outcome =
            loading.await.unwrap_or_else(|| Err(Error::System("loading panicked".into())));
        self.loaded = Some(outcome.map_err(|error| PolicyFailure::new(error.to_string())));
        self.loading = None;
    }
}
