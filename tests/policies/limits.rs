//! Policies that cost too much to compile, load or call, through the library.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use leasehold::unstable::{Executor, Instant, Runtime, Sandbox, admin_on, builder_on};
use leasehold::{Admin, Error, Store};
use tokio::runtime::Handle;

use super::rig::{Fleet, LEASES, assert_says, eventually, hoarder};
use crate::support::component::{costly_policy, policy_that, policy_with, provocation};

const MIB: usize = 1 << 20;
const AMPLE_TIME: Duration = Duration::from_secs(60);
const AMPLE_MEMORY: usize = 512 * MIB;

/// The test's own tokio runtime.
struct Tokio(Handle, tokio::time::Instant);

impl Tokio {
    fn current() -> Arc<Self> {
        Arc::new(Self(Handle::current(), tokio::time::Instant::now()))
    }
}

impl Runtime for Tokio {
    fn now(&self) -> Instant {
        Instant(self.1.elapsed())
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(self.1 + deadline.0))
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn spawn(&self, _: Executor, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.0.spawn_blocking(job);
    }

    fn cpu_percent(&self) -> Option<f64> {
        None
    }
}

fn admin_with(sandbox: Arc<Sandbox>) -> Admin {
    admin_on(Store::memory(), Duration::from_secs(10), Tokio::current(), sandbox).unwrap()
}

fn with_memory_left(available: impl Fn() -> usize + Send + Sync + 'static) -> Admin {
    admin_with(Sandbox::with_limits(AMPLE_TIME, AMPLE_MEMORY, available))
}

async fn refusal(admin: &Admin, component: Vec<u8>) -> String {
    match admin.upload_policy("costly", component).await {
        Err(Error::Invalid(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn compiling_stops_at_its_memory_limit() {
    let admin = admin_with(Sandbox::with_limits(AMPLE_TIME, 32 * MIB, || usize::MAX));
    assert_says(refusal(&admin, costly_policy(4000)).await, "the limit of 32 MiB of memory");
    admin.upload_policy("cheap", hoarder()).await.unwrap();
}

#[tokio::test]
async fn compiling_stops_at_its_cpu_limit() {
    let sandbox = Sandbox::with_limits(Duration::from_secs(1), 2048 * MIB, || usize::MAX);
    // A loaded machine may reach the deadline first. Each try needs a component not yet refused.
    let size = AtomicUsize::new(8000);
    eventually(async || {
        let component = costly_policy(size.fetch_add(1, SeqCst));
        let why = refusal(&admin_with(Arc::clone(&sandbox)), component).await;
        why.contains("the limit of 1s of CPU time").then_some(()).ok_or(why)
    })
    .await;
}

#[tokio::test]
async fn compiling_takes_no_more_memory_than_the_process_has_left() {
    let why = refusal(&with_memory_left(|| 64 * MIB), costly_policy(4000)).await;
    assert_says(why, "more than the 32 MiB left under this process's memory limit");
}

#[tokio::test]
async fn compiling_stops_when_something_else_takes_the_memory() {
    let looks = AtomicUsize::new(0);
    let admin =
        with_memory_left(move || if looks.fetch_add(1, SeqCst) < 5 { usize::MAX } else { 0 });
    let why = refusal(&admin, costly_policy(1000)).await;
    assert_says(&why, "compiling it takes more than");
    assert_says(&why, "left under this process's memory limit");
}

#[tokio::test]
async fn a_refused_component_is_not_compiled_again_at_once() {
    let left = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&left);
    let admin = with_memory_left(move || seen.load(SeqCst));
    let first = refusal(&admin, hoarder()).await;

    left.store(usize::MAX, SeqCst);
    assert_eq!(refusal(&admin, hoarder()).await, first);
    admin.upload_policy("another", policy_that("")).await.unwrap();
}

#[tokio::test]
async fn a_compilation_holds_up_the_next_one_but_no_stock_or_loaded_policy() {
    // A compilation looks at the memory again and again. It is held at one of those looks.
    let (resume, resumed) = mpsc::channel::<()>();
    let (countdown, resumed) = (Arc::new(AtomicUsize::new(usize::MAX)), Mutex::new(resumed));
    let looks_left = Arc::clone(&countdown);
    let admin = with_memory_left(move || {
        if looks_left.fetch_sub(1, SeqCst) != 1 {
            return usize::MAX;
        }
        let _ = resumed.lock().unwrap().recv();
        0
    });
    admin.upload_policy("loaded", hoarder()).await.unwrap();
    let upload = |name: &'static str, component| {
        let admin = admin.clone();
        tokio::spawn(async move { admin.upload_policy(name, component).await })
    };

    countdown.store(5, SeqCst);
    let costly = upload("costly", costly_policy(1000));
    eventually(async || (countdown.load(SeqCst) == 0).then_some(()).ok_or("no look".into())).await;
    let mut next = upload("next", policy_that(""));
    for name in ["utilization-aware", "count-based", "loaded"] {
        let activated = tokio::time::timeout(AMPLE_TIME, admin.activate_policy(name, None));
        activated.await.unwrap().unwrap();
    }
    assert!(tokio::time::timeout(Duration::from_secs(1), &mut next).await.is_err());

    drop(resume);
    costly.await.unwrap().unwrap_err();
    next.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_with_no_memory_for_the_stored_policy_set_it_aside_and_place_every_lease() {
    let store = Store::memory();
    let larger_machine = Admin::open(store.clone()).await.unwrap();
    larger_machine.upload_policy("hoarder", hoarder()).await.unwrap();
    larger_machine.activate_policy("hoarder", Some(provocation())).await.unwrap();
    larger_machine.add_keys((0..LEASES).map(|index| format!("key-{index}"))).await.unwrap();

    let mut fleet = Fleet::without_workers(store);
    let sandbox = Sandbox::with_limits(AMPLE_TIME, AMPLE_MEMORY, || 32 * MIB);
    for name in ["a", "b", "c"] {
        fleet.join(name, |it| builder_on(it, Tokio::current(), Arc::clone(&sandbox))).await;
    }
    assert_says(fleet.until_set_aside().await.error.unwrap(), "compiling it takes more");
    // Only the fallback evens out counts.
    fleet.until_counts_are(&[4, 4, 4]).await;
    fleet.crash_the_leader().await;
    fleet.until_counts_are(&[6, 6]).await;
}

#[tokio::test]
async fn a_stored_policy_is_not_fetched_into_memory_that_is_nearly_full() {
    let left = Arc::new(AtomicUsize::new(usize::MAX));
    let seen = Arc::clone(&left);
    let admin = with_memory_left(move || seen.load(SeqCst));
    admin.upload_policy("hoarder", hoarder()).await.unwrap();

    left.store(0, SeqCst);
    assert_says(admin.activate_policy("hoarder", None).await.unwrap_err(), "too few to fetch it");
    admin.activate_policy("utilization-aware", None).await.unwrap();
}

#[tokio::test]
async fn a_policy_is_loaded_only_if_it_fits_in_the_memory_that_is_left() {
    let name = "x".repeat(50_000);
    let exports = String::from_iter((0..30).map(|it| format!(r#"(export "{name}{it}")"#)));
    let component = policy_with(&format!("(core module (func {exports}))"));
    assert_says(refusal(&with_memory_left(|| 64 * MIB), component).await, "loading it takes more");
}

#[tokio::test]
async fn a_call_takes_no_more_memory_than_the_process_has_left() {
    let admin = with_memory_left(|| 100 * MIB);
    let tables = |count| {
        let tables = "(table 1000000 funcref)".repeat(count);
        policy_with(&format!("(core module $m {tables}) (core instance (instantiate $m))"))
    };
    let memory = |mib: usize| {
        let pages = mib * 16;
        policy_with(&format!("(core module $m (memory {pages})) (core instance (instantiate $m))"))
    };
    for component in [memory(100), tables(12)] {
        assert_says(refusal(&admin, component).await, "it needs more than the 84 MiB left");
    }
    for component in [memory(60), tables(2)] {
        admin.upload_policy("modest", component).await.unwrap();
    }
}

#[tokio::test]
async fn the_instances_of_a_large_module_count_as_memory() {
    let instances = |count| {
        let globals = "(global i32 (i32.const 0))".repeat(20_000);
        let instances = "(core instance (instantiate $m))".repeat(count);
        policy_with(&format!("(core module $m {globals}) {instances}"))
    };
    let admin = with_memory_left(|| usize::MAX);
    assert_says(refusal(&admin, instances(200)).await, "instance count too high");
    admin.upload_policy("modest", instances(50)).await.unwrap();
}

#[tokio::test]
async fn huge_wasi_imports_are_refused() {
    let admin = with_memory_left(|| usize::MAX);
    let functions = String::from_iter((0..200).map(|it| format!(r#"(export "f{it}" (func))"#)));
    let interface = "x".repeat(50_000);
    let stubs = format!(r#"(import "wasi:cli/{interface}" (instance {functions}))"#);

    let doublings = (1..12).map(|it| format!("(type $t{it} (tuple $t{0} $t{0}))", it - 1));
    let result = format!(
        r#"(import "wasi:cli/big" (instance $big
             (type $t0 (tuple u32 u32)) {} (export "get" (func (result $t11)))))
           (core func $get (canon lower (func $big "get") (memory $memory)))
           (core module $m (import "" "get" (func $get (param i32)))
             (func $start (call $get (i32.const 2048))) (start $start))
           (core instance (instantiate $m (with "" (instance (export "get" (func $get))))))"#,
        String::from_iter(doublings)
    );
    for imports in [stubs, result] {
        assert_says(refusal(&admin, policy_with(&imports)).await, "larger than those of WASI");
    }
}

#[tokio::test]
async fn huge_default_settings_are_refused_before_they_are_parsed() {
    let describe = r#"(export "describe") (result i32)"#;
    let zeros = "(i32.store (i32.const 88) (call $alloc (i32.const 1000000)))
                 (i32.store (i32.const 92) (i32.const 1000000))";
    let text =
        include_str!("../support/policy.wat").replace(describe, &format!("{describe} {zeros}"));
    let why = refusal(&with_memory_left(|| usize::MAX), wat::parse_str(text).unwrap()).await;
    assert_says(why, "its default settings are longer than the limit");
}
