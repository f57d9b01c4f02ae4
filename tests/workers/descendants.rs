//! No descendant outlives its lease or its permit, whatever happens to the wrapper and the watchdog.

use rustix::process::{Pid, Signal, kill_process};

use super::through_env;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

/// The kernel frees this lock only when the last process that inherited it is gone.
const TAKE_THE_LOCK: &str = "exec 9>lock; flock 9";
/// Each of these ignores SIGTERM, and says when it is in place.
const GRANDCHILD: &str = "sh -c \"$STUBBORN\" &";
const IN_ANOTHER_GROUP: &str = "(timeout 600 sh -c \"$STUBBORN\" &);";
const IN_ANOTHER_SESSION: &str = "setsid sh -c \"$STUBBORN\" &";
const DAEMON: &str = "setsid --fork sh -c \"$STUBBORN\";";
const DAEMON_WITHOUT_ENVIRONMENT: &str = "env -i setsid --fork sh -c \"$STUBBORN\";";
const EVERY_KIND: [&str; 5] =
    [GRANDCHILD, IN_ANOTHER_GROUP, IN_ANOTHER_SESSION, DAEMON, DAEMON_WITHOUT_ENVIRONMENT];
const STUBBORN: &str = "trap '' TERM; echo >>ready; exec sleep 600";

#[derive(Clone, Copy, PartialEq)]
enum Wrapper {
    Run,
    Permit,
}

/// A holder with descendants, and a successor that notes whether any of them is left.
struct Succession {
    holder: Process,
    watchdog: Pid,
    _successor: Process,
    site: Site,
}

impl Succession {
    fn start(wrapper: Wrapper, descendants: &[&str]) -> Self {
        let site = Site::sqlite();
        let wrapper = match wrapper {
            Wrapper::Run => "run --shards 1 --handoff-timeout 500ms",
            Wrapper::Permit => "permit --pool lock --size 1 --handoff-timeout 500ms",
        };
        let family = format!(
            "{TAKE_THE_LOCK}; {} trap 'echo >>warned' TERM; echo $PPID >watchdog; \
             while :; do sleep 600 & wait $!; done",
            descendants.concat()
        );
        let holder = site.script(wrapper, &family);
        let holder = Process::start(
            through_env(&site, "--default-signal", &holder).env("STUBBORN", STUBBORN),
        );
        site.await_lines("ready", descendants.len());
        let watchdog = site.await_pid("watchdog");
        assert!(site.is_locked("lock"));

        let look =
            "flock --nonblock lock echo alone >>verdict || echo overlap >>verdict; exec sleep 600";
        let successor = Process::start(&mut site.script(wrapper, look));
        Self { holder, watchdog, _successor: successor, site }
    }

    #[track_caller]
    fn assert_all_are_gone_when_the_successor_starts(&self) {
        assert_eq!(self.site.await_lines("verdict", 1)[0], "alone");
    }

    #[track_caller]
    fn assert_sigterm_came_first(&self) {
        assert_eq!(self.site.lines("warned").len(), 1);
    }
}

macro_rules! for_both_wrappers {
    ($($claim:ident,)*) => {$(
        mod $claim {
            #[test]
            fn under_run() {
                super::$claim(super::Wrapper::Run);
            }

            #[test]
            fn under_permit() {
                super::$claim(super::Wrapper::Permit);
            }
        }
    )*};
}

for_both_wrappers! {
    a_wrapper_that_is_asked_to_stop_leaves_no_one,
    a_wrapper_that_is_killed_leaves_no_one,
    a_wrapper_that_is_frozen_leaves_no_one,
    a_wrapper_that_is_frozen_with_its_watchdog_leaves_no_one,
    a_wrapper_that_is_killed_with_its_watchdog_leaves_no_one_in_the_group,
    a_watchdog_that_is_killed_leaves_no_one_who_can_be_traced,
}

fn a_wrapper_that_is_asked_to_stop_leaves_no_one(wrapper: Wrapper) {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        let mut it = Succession::start(wrapper, &EVERY_KIND);
        it.holder.signal(signal);
        let killed = 128 + Signal::KILL.as_raw();
        assert_eq!(it.holder.exit_code(), Some(if wrapper == Wrapper::Run { 0 } else { killed }));
        it.assert_all_are_gone_when_the_successor_starts();
        it.assert_sigterm_came_first();
    }
}

fn a_wrapper_that_is_killed_leaves_no_one(wrapper: Wrapper) {
    let it = Succession::start(wrapper, &EVERY_KIND);
    it.holder.signal(Signal::KILL);
    it.assert_all_are_gone_when_the_successor_starts();
}

fn a_wrapper_that_is_frozen_leaves_no_one(wrapper: Wrapper) {
    let mut it = Succession::start(wrapper, &EVERY_KIND);
    it.site.freeze_between_writes(&it.holder);
    it.assert_all_are_gone_when_the_successor_starts();
    if wrapper == Wrapper::Permit {
        it.holder.signal(Signal::CONT);
        assert_eq!(it.holder.exit_code(), Some(4));
        assert!(it.holder.stderr().contains(r#"its permit of the pool "lock" was lost"#));
    }
}

fn a_wrapper_that_is_frozen_with_its_watchdog_leaves_no_one(wrapper: Wrapper) {
    let it = Succession::start(wrapper, &EVERY_KIND);
    it.site.freeze_between_writes(&it.holder);
    kill_process(it.watchdog, Signal::STOP).unwrap();
    it.assert_all_are_gone_when_the_successor_starts();
}

fn a_wrapper_that_is_killed_with_its_watchdog_leaves_no_one_in_the_group(wrapper: Wrapper) {
    let it = Succession::start(wrapper, &[GRANDCHILD]);
    // Frozen first, so that neither can clear up after the other.
    it.site.freeze_between_writes(&it.holder);
    kill_process(it.watchdog, Signal::KILL).unwrap();
    it.holder.signal(Signal::KILL);
    it.assert_all_are_gone_when_the_successor_starts();
}

fn a_watchdog_that_is_killed_leaves_no_one_who_can_be_traced(wrapper: Wrapper) {
    let traceable = [GRANDCHILD, IN_ANOTHER_GROUP, IN_ANOTHER_SESSION, DAEMON];
    let mut it = Succession::start(wrapper, &traceable);
    kill_process(it.watchdog, Signal::KILL).unwrap();
    it.assert_all_are_gone_when_the_successor_starts();
    assert_eq!(it.holder.exit_code(), Some(1));
    assert!(it.holder.stderr().contains("error: the watchdog died"));
}

#[test]
fn one_lease_that_ends_takes_its_own_daemons_and_no_others() {
    let site = Site::sqlite();
    let family = format!(
        "exec 9>$LEASEHOLD_KEY; flock 9; {IN_ANOTHER_GROUP} {DAEMON} exec 9>&-; exec sleep 600"
    );
    let mut run = site.script("run --shards 2 --handoff-timeout 500ms", &family);
    let _worker =
        Process::start(run.env("STUBBORN", STUBBORN).env("LEASEHOLD_LEASE_DURATION", "4s"));
    site.await_lines("ready", 4);

    site.output("lease pause shard-0");
    wait_until("its daemons are gone", || !site.is_locked("shard-0"));
    site.await_lease("shard-0", "is free", |lease| lease["owner"].is_null());
    assert!(site.is_locked("shard-1"));
}

#[test]
fn a_descendant_outside_the_group_is_asked_to_stop_too() {
    let site = Site::sqlite();
    let polite = "trap 'echo >>warned; exit' TERM; echo >>ready; sleep 600 & wait";
    let mut run =
        site.script("run --shards 1 --handoff-timeout 10m", &format!("{DAEMON} exec sleep 600"));
    let mut worker = Process::start(run.env("STUBBORN", polite));
    site.await_lines("ready", 1);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(site.lines("warned").len(), 1);
}

#[test]
fn under_nohup_a_hang_up_stops_nothing() {
    let site = Site::sqlite();
    let count = "while :; do echo $LEASEHOLD_TOKEN >>ticks; sleep 0.1; done";
    let worker = Process::start(&mut through_env(
        &site,
        "--ignore-signal=HUP",
        &site.script("run --shards 1", count),
    ));
    site.await_lines("ticks", 1);
    worker.signal(Signal::HUP);
    site.await_lines("ticks", site.lines("ticks").len() + 15);
    assert!(!worker.stderr().contains("handing over"));
}
