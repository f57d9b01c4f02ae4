//! The CPU use of an ECS task. Its limit is on a control group that its containers cannot see, so
//! this asks the task metadata endpoint.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::lock;

const ENDPOINT_VARIABLE: &str = "ECS_CONTAINER_METADATA_URI_V4";
/// Fargate refreshes its statistics about this often.
const INTERVAL: Duration = Duration::from_secs(10);
/// Until there is a reading.
const SHORT_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct TaskCpu {
    /// `None` while the endpoint does not answer. The machine's use would mislead.
    pub percent: Option<f64>,
    pub scope: u32,
}

type Latest = Arc<Mutex<Option<TaskCpu>>>;

/// `None` outside ECS, and in a task that has no limit. It never waits: a thread does the asking.
pub(super) fn task_cpu() -> Option<TaskCpu> {
    static LATEST: LazyLock<Latest> = LazyLock::new(|| start().unwrap_or_default());
    *lock(&LATEST)
}

fn start() -> Option<Latest> {
    let url = std::env::var(ENDPOINT_VARIABLE).ok().filter(|url| !url.is_empty())?;
    let unknown = TaskCpu { percent: None, scope: crc32fast::hash(url.as_bytes()) };
    let latest = Arc::new(Mutex::new(Some(unknown)));
    let shared = Arc::clone(&latest);
    let thread = std::thread::Builder::new().name("lease-ecs-cpu".into());
    thread.spawn(move || follow(&url, &shared, unknown)).ok()?;
    Some(latest)
}

fn follow(url: &str, latest: &Latest, unknown: TaskCpu) {
    // The endpoint is local to the task, so no proxy could reach it.
    let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT));
    let agent = agent.build().new_agent();
    let get = |path: &str| -> Result<Value, Box<dyn Error>> {
        let body = agent.get(format!("{url}/{path}")).call()?.body_mut().read_to_vec()?;
        Ok(serde_json::from_slice(&body)?)
    };
    let (mut containers, mut is_failing) = (Containers::default(), false);
    loop {
        let reading = match get("task").and_then(|task| Ok((task, get("task/stats")?))) {
            Ok((task, stats)) => {
                let Some(limit) = task["Limits"]["CPU"].as_f64().filter(|&it| it > 0.0) else {
                    return *lock(latest) = None;
                };
                is_failing = false;
                TaskCpu {
                    percent: containers
                        .cores_in_use(&stats)
                        .map(|it| 100.0 * (it / limit).min(1.0)),
                    scope: crc32fast::hash(task["TaskARN"].as_str().unwrap_or(url).as_bytes()),
                }
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%error, "ECS's task metadata cannot be read, so no CPU is reported");
                }
                unknown
            }
        };
        *lock(latest) = Some(reading);
        let is_starting = reading.percent.is_none() && !is_failing;
        std::thread::sleep(if is_starting { SHORT_INTERVAL } else { INTERVAL });
    }
}

#[derive(Default)]
struct Containers(BTreeMap<String, Usage>);

#[derive(Clone, Copy)]
struct Usage {
    read_at: SystemTime,
    total: Duration,
    /// Between the last two readings.
    cores: Option<f64>,
}

impl Containers {
    /// `stats` has Docker's statistics for each container. One that has stopped has none.
    fn cores_in_use(&mut self, stats: &Value) -> Option<f64> {
        let usages = stats.as_object().into_iter().flatten().filter_map(|(id, stats)| {
            let read_at = humantime::parse_rfc3339(stats["read"].as_str()?).ok()?;
            let total =
                Duration::from_nanos(stats["cpu_stats"]["cpu_usage"]["total_usage"].as_u64()?);
            let cores = self.0.get(id).and_then(|earlier| {
                match read_at.duration_since(earlier.read_at).ok()? {
                    Duration::ZERO => earlier.cores,
                    elapsed => Some(total.checked_sub(earlier.total)?.div_duration_f64(elapsed)),
                }
            });
            Some((id.clone(), Usage { read_at, total, cores }))
        });
        self.0 = usages.collect();
        self.0.values().filter_map(|usage| usage.cores).reduce(|sum, cores| sum + cores)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_task_uses_what_its_containers_do_between_their_own_readings() {
        let container = |second: u64, used_ms: u64| {
            json!({
                "read": format!("2026-01-01T00:00:{second:02}.410254284Z"),
                "cpu_stats": {"cpu_usage": {"total_usage": used_ms * 1_000_000}},
            })
        };
        let mut containers = Containers::default();
        let mut cores = |app, sidecar| {
            containers.cores_in_use(&json!({"app": app, "sidecar": sidecar, "stopped": null}))
        };
        assert_eq!(cores(container(0, 900), container(0, 0)), None);
        assert_eq!(cores(container(10, 3_400), container(8, 1_000)), Some(0.375));
        assert_eq!(cores(container(10, 3_400), container(8, 1_000)), Some(0.375));
        // The sidecar has restarted.
        assert_eq!(cores(container(20, 8_400), container(18, 5)), Some(0.5));
    }
}
