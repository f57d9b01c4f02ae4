//! Jobs on a schedule, and whether each period ran in its turn.

use std::collections::BTreeMap;
use std::process::Command;

use crate::pair::Pair;
use crate::support::journal::RECORDER;
use crate::support::site::Site;
use crate::with_timing;

const JOBS: usize = 8;
/// The recorder notes an overlap in the journal.
const JOB: &str = r#"echo "$LEASEHOLD_KEY $LEASEHOLD_PERIOD $LEASEHOLD_ATTEMPT" >>runs; sleep 0.2"#;

pub struct Jobs {
    pub workers: Pair,
}

impl Jobs {
    pub fn start(site: &Site) -> Self {
        let keys: String = (0..JOBS).map(|number| format!(" job-{number}")).collect();
        site.output(&format!("lease add --app jobs{keys}"));
        Self { workers: Pair::start(|| worker(site)) }
    }

    pub fn replace_a_worker(&mut self, site: &Site) {
        self.workers.replace_the_mortal(worker(site));
    }

    /// Prints what ran, and returns whether every job did, with its periods and attempts in order.
    pub fn judge(self, site: &Site) -> bool {
        drop(self.workers);
        let log = std::fs::read_to_string(site.path("runs")).unwrap();
        let (mut latest, mut retries, mut out_of_turn) = (BTreeMap::new(), 0, 0);
        for line in log.lines() {
            let [key, period, attempt] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
            let run = (period, attempt.parse::<u32>().unwrap());
            retries += u32::from(run.1 > 1);
            out_of_turn += u32::from(latest.insert(key, run) >= Some(run));
        }
        println!(
            "On a schedule: {} runs, {retries} of them for a period that was cut short, and \
             {out_of_turn} out of turn.",
            log.lines().count()
        );
        latest.len() == JOBS && out_of_turn == 0
    }
}

fn worker(site: &Site) -> Command {
    let mut command = site.leasehold("run --app jobs --cron '*/2 * * * * *' --spread 2s -- sh -c");
    command
        .arg(format!("{RECORDER}{JOB}"))
        .env("LEASEHOLD_NAME", format!("w{}", fastrand::u32(..)));
    with_timing(command)
}
