//! The policies page, and the preview of a plan.

use askama::Template;
use axum::Extension;
use axum::response::Html;
use serde::Deserialize;
use serde_json::Value;

use super::renderer::{PageContent, PageData};
use super::{display, to_html};
use crate::console::{JsonBody, Problem};
use crate::info::{Event, EventKind, PolicyInfo, PolicyState, PolicyStatus, Preview, WorkerShare};
use crate::{Admin, Result};

const MAX_EVENTS: usize = 10;
const WORKERS_DRAWN: usize = 24;

#[derive(Template)]
#[template(path = "policies.html")]
struct PoliciesPage<'a> {
    status: &'a PolicyStatus,
    frozen: bool,
    has_leader: bool,
    requirements: &'a [String],
    versions: Vec<PolicyVersion<'a>>,
    shadow_plan: Option<String>,
    events: Vec<&'a Event>,
}

struct PolicyVersion<'a> {
    info: &'a PolicyInfo,
    reference: String,
    roles: Vec<&'static str>,
    /// The settings that it last ran with, over its defaults.
    settings: String,
}

pub(super) fn render(data: &PageData) -> Result<PageContent> {
    use EventKind::{Activated, RolledBack, SetAside};
    let status = &data.fleet.status.policy;
    let plan = status.shadow.as_ref().and_then(|shadow| shadow.plans.first());
    let events = data.event_log.events.iter().map(|(_, event)| &**event);
    let events = events.filter(|it| matches!(it.kind, Activated | RolledBack | SetAside));
    let page = PoliciesPage {
        status,
        has_leader: data.fleet.status.leader.is_some(),
        frozen: data.fleet.status.frozen,
        requirements: &data.fleet.status.requirements,
        versions: data.policies.iter().map(|info| PolicyVersion::new(info, status)).collect(),
        shadow_plan: plan.map(|plan| to_html(&PlanPreview::new(plan))).transpose()?,
        events: events.take(MAX_EVENTS).collect(),
    };
    PageContent::of("Policies", &page)
}

impl<'a> PolicyVersion<'a> {
    fn new(info: &'a PolicyInfo, status: &PolicyStatus) -> Self {
        let is_it = |name, digest| (&info.name, info.digest) == (name, digest);
        let ran = [("active", Some(&status.active)), ("previous", status.previous.as_ref())];
        let ran = ran.into_iter().filter_map(|(role, it)| Some((role, it?)));
        let ran: Vec<_> = ran.filter(|(_, it)| is_it(&it.name, it.digest)).collect();
        let shadow = status.shadow.as_ref().filter(|it| is_it(&it.name, it.digest));
        let last = shadow.map(|it| &it.settings).or(ran.first().map(|(_, it)| &it.settings));
        let mut settings = info.default_settings.as_object().cloned().unwrap_or_default();
        if let Some(last) = last.and_then(Value::as_object) {
            settings.extend(last.clone());
        }
        Self {
            info,
            reference: crate::policy::reference(&info.name, info.digest),
            roles: ran.iter().map(|(role, _)| *role).chain(shadow.map(|_| "shadow")).collect(),
            settings: format!("{:#}", Value::Object(settings)),
        }
    }
}

#[derive(Template)]
#[template(path = "preview.html")]
struct PlanPreview<'a> {
    preview: &'a Preview,
    measure: Measure<'a>,
    /// Those that change most, in the order of their names.
    workers: Vec<(&'a WorkerShare, &'a WorkerShare)>,
    heaviest: f64,
}

/// What the bars and the ratio show: what the policy evens out, as far as that is known.
#[derive(Clone, Copy)]
enum Measure<'a> {
    Count,
    Load,
    Metric(&'a str),
}

impl<'a> PlanPreview<'a> {
    fn new(preview: &'a Preview) -> Self {
        let by_count = preview.evens_out.as_deref() == Some("leases");
        let measure = match preview.worker_metric() {
            Some(name) if preview.before.metric_ratio.is_some() => Measure::Metric(name),
            _ if by_count || preview.after.load_ratio.is_none() => Measure::Count,
            _ => Measure::Load,
        };
        let mut it = Self { preview, measure, workers: Vec::new(), heaviest: f64::MIN_POSITIVE };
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
        match self.measure {
            Measure::Count => share.leases.into(),
            Measure::Load => share.load,
            Measure::Metric(_) => share.metric.unwrap_or_default().max(0.0),
        }
    }

    fn reading(&self, share: &WorkerShare) -> String {
        share.metric.as_ref().map_or_else(|| "–".into(), display::amount)
    }

    fn percent(&self, share: &WorkerShare) -> String {
        format!("{:.1}%", self.weight(share) / self.heaviest * 100.0)
    }

    fn ratios(&self) -> [String; 2] {
        [&self.preview.before, &self.preview.after].map(|balance| {
            let ratio = match self.measure {
                Measure::Count => balance.count_ratio,
                Measure::Load => balance.load_ratio,
                Measure::Metric(_) => balance.metric_ratio,
            };
            ratio.map_or_else(|| "–".into(), |ratio| format!("{ratio:.2}×"))
        })
    }
}

#[derive(Deserialize)]
pub(super) struct Choice {
    policy: String,
    settings: Option<Value>,
}

pub(super) async fn preview(
    Extension(admin): Extension<Admin>,
    JsonBody(choice): JsonBody<Choice>,
) -> Result<Html<String>, Problem> {
    let preview = admin.preview_policy(&choice.policy, choice.settings).await?;
    Ok(Html(to_html(&PlanPreview::new(&preview))?))
}
