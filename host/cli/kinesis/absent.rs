//! What stands in for the Kinesis flags in a build without that feature.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

#[cfg(feature = "kcl")]
use crate::kcl::{self, LeaderBuilder};
use crate::supervisor::{Job, Supervisor};
use crate::{Builder, HandlerResult, Lease, Result};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct StreamOptions {}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RunOptions {}

pub(super) struct Supply;

impl StreamOptions {
    pub async fn connect(&self) -> Result<Supply> {
        Ok(Supply)
    }
}

impl RunOptions {
    pub async fn connect(&self, _: &Job) -> Result<Supply> {
        Ok(Supply)
    }
}

impl Supply {
    pub fn for_fleet(&self, builder: Builder) -> Builder {
        builder
    }

    #[cfg(feature = "kcl")]
    pub fn for_kcl(&self, builder: kcl::Builder) -> kcl::Builder {
        builder
    }

    #[cfg(feature = "kcl")]
    pub fn for_leader(&self, builder: LeaderBuilder) -> LeaderBuilder {
        builder
    }

    pub fn handler(
        self,
        supervisor: &Arc<Supervisor>,
        _: Duration,
    ) -> impl Fn(Lease) -> BoxFuture<'static, HandlerResult> + use<> {
        let supervisor = Arc::clone(supervisor);
        move |lease| {
            let supervisor = Arc::clone(&supervisor);
            Box::pin(async move { supervisor.hold(lease, Vec::new()).await })
        }
    }
}
