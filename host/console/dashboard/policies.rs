//! The page on which policies are tried and swapped.

use askama::Template;
use axum::Extension;
use axum::response::Html;
use serde_json::Value;

use super::scene::{Drawing, Scene};
use super::{render, words};
use crate::console::api::Choice;
use crate::console::{JsonBody, Problem};
use crate::info::{Event, EventKind, PolicyInfo, PolicyState, PolicyStatus, Preview, WorkerShare};
use crate::{Admin, Result};

const SWAPS: usize = 10;
const WORKERS_DRAWN: usize = 24;

#[derive(Template)]
#[template(path = "policies.html")]
struct Policies<'a> {
    status: &'a PolicyStatus,
    frozen: bool,
    versions: Vec<Version<'a>>,
    shadow_plan: Option<String>,
    events: Vec<&'a Event>,
}

struct Version<'a> {
    info: &'a PolicyInfo,
    reference: String,
    roles: Vec<&'static str>,
    /// Those that it last ran under, which are a better start than its defaults.
    settings: String,
}

pub(super) fn draw(scene: &Scene) -> Result<Drawing> {
    use EventKind::{Activated, RolledBack, SetAside};
    let status = &scene.fleet_snapshot.status.policy;
    let plan = status.shadow.as_ref().and_then(|shadow| shadow.plans.first());
    let events = scene.event_log.events.iter().map(|(_, event)| &**event);
    let page = Policies {
        status,
        frozen: scene.fleet_snapshot.status.frozen,
        versions: scene.policies.iter().map(|info| Version::new(info, status)).collect(),
        shadow_plan: plan.map(|plan| render(&BeforeAndAfter::new(plan))).transpose()?,
        events: events
            .filter(|it| matches!(it.kind, Activated | RolledBack | SetAside))
            .take(SWAPS)
            .collect(),
    };
    Drawing::of("Policies", &page)
}

impl<'a> Version<'a> {
    fn new(info: &'a PolicyInfo, status: &PolicyStatus) -> Self {
        let is_it = |name, digest| (&info.name, info.digest) == (name, digest);
        let ran = [("active", Some(&status.active)), ("previous", status.previous.as_ref())];
        let ran = ran.into_iter().filter_map(|(role, it)| Some((role, it?)));
        let ran: Vec<_> = ran.filter(|(_, it)| is_it(&it.name, it.digest)).collect();
        let shadow = status.shadow.iter().filter(|it| is_it(&it.name, it.digest)).map(|_| "shadow");
        let mut settings = info.default_settings.as_object().cloned().unwrap_or_default();
        settings.extend(
            ran.first().and_then(|it| it.1.settings.as_object().cloned()).unwrap_or_default(),
        );
        Self {
            info,
            reference: crate::policy::reference(&info.name, info.digest),
            roles: ran.iter().map(|(role, _)| *role).chain(shadow).collect(),
            settings: format!("{:#}", Value::Object(settings)),
        }
    }
}

#[derive(Template)]
#[template(path = "preview.html")]
struct BeforeAndAfter<'a> {
    preview: &'a Preview,
    by_load: bool,
    /// Those that change most, in the order of their names.
    workers: Vec<(&'a WorkerShare, &'a WorkerShare)>,
    heaviest: f64,
}

impl<'a> BeforeAndAfter<'a> {
    fn new(preview: &'a Preview) -> Self {
        let by_load = preview.after.load_ratio.is_some();
        let mut it = Self { preview, by_load, workers: Vec::new(), heaviest: f64::MIN_POSITIVE };
        let mut workers: Vec<_> =
            preview.before.workers.iter().zip(&preview.after.workers).collect();
        let change =
            |(was, is): &(&WorkerShare, &WorkerShare)| (it.weight(was) - it.weight(is)).abs();
        workers.sort_by(|one, other| change(other).total_cmp(&change(one)));
        workers.truncate(WORKERS_DRAWN);
        workers.sort_by_key(|(was, _)| &was.name);
        let weights = workers.iter().flat_map(|(was, is)| [it.weight(was), it.weight(is)]);
        it.heaviest = weights.fold(it.heaviest, f64::max);
        Self { workers, ..it }
    }

    fn weight(&self, share: &WorkerShare) -> f64 {
        if self.by_load { share.load } else { share.leases.into() }
    }

    fn percent(&self, share: &WorkerShare) -> String {
        format!("{:.1}%", 100.0 * self.weight(share) / self.heaviest)
    }

    fn ratios(&self) -> [String; 2] {
        [&self.preview.before, &self.preview.after].map(|balance| {
            let ratio = if self.by_load { balance.load_ratio } else { balance.count_ratio };
            ratio.map_or_else(|| "–".into(), |ratio| format!("{ratio:.2}×"))
        })
    }
}

pub(super) async fn preview(
    Extension(admin): Extension<Admin>,
    JsonBody(choice): JsonBody<Choice>,
) -> Result<Html<String>, Problem> {
    let preview = admin.preview_policy(&choice.name, choice.settings).await?;
    Ok(Html(render(&BeforeAndAfter::new(&preview))?))
}
