//! Tests of a session, with explicit times.

use super::*;
use crate::lease::{self, Grant, LoadMeter};
use crate::member::Deadline;
use crate::runtime::{Env, machine_now};

/// A client with one lease, at the default timing: a term of 8.75 s and a handoff timeout of 20 s.
struct Fixture {
    session: Session,
    grant: Grant,
    id: Secret,
    start: Instant,
}

impl Fixture {
    fn with_member_valid_for(seconds: u64) -> Self {
        let (start, id) = (machine_now(), Secret::new());
        let timing = Timing::new(Duration::from_secs(10), None).unwrap();
        let mut session =
            Session::new(SessionTiming { timing, handoff_timeout: Duration::from_secs(20) }, start);
        let grant = grant(start + Duration::from_secs(seconds));
        session.open(id.clone(), grant.lease().clone(), None, start);
        Self { session, grant, id, start }
    }

    fn poll(&mut self, cursor: PollCursor, received: u64, answered: u64) -> Result<PollResponse> {
        let at = |seconds| self.start + Duration::from_secs(seconds);
        self.session.respond(cursor, at(received), at(answered))
    }

    fn events(&mut self, cursor: PollCursor, at: u64) -> Vec<ClientEvent> {
        self.poll(cursor, at, at).unwrap().events
    }
}

fn grant(deadline: Instant) -> Grant {
    let until = Deadline::until(deadline, Env::on_current_runtime());
    let (key, token, labels) = (Key::new("key").unwrap(), Token(1), Labels::new());
    let load = LoadMeter::new(deadline, Duration::from_secs(1));
    let (timing, handoff_timeout) =
        (Timing::new(Duration::from_secs(10), None).unwrap(), Duration::from_secs(20));
    Grant::new(
        lease::LeaseSpec { key, token, labels, deadline: until, timing, handoff_timeout },
        None,
        load,
    )
}

#[tokio::test]
async fn a_grant_ends_before_the_member_lapses_and_before_the_client_is_given_up() {
    let valid_for =
        |seconds| Fixture::with_member_valid_for(seconds).poll(0, 1, 2).unwrap().valid_for_ms;
    assert_eq!(valid_for(5), 3900);
    assert_eq!(valid_for(600), 8531);
}

#[tokio::test]
async fn an_event_is_repeated_until_an_answer_that_carried_it_is_acknowledged() {
    let mut fixture = Fixture::with_member_valid_for(600);
    let granted = [granted(&fixture.id, fixture.grant.lease(), None)];
    assert_eq!(fixture.events(0, 0), granted);
    assert_eq!(fixture.events(0, 1), granted);
    assert_eq!(fixture.events(2, 2), []);

    fixture.session.lose(&fixture.id, LossReason::Superseded);
    let lost = [ClientEvent::Lost {
        holding: fixture.id.clone(),
        reason: LossReason::Superseded.to_string(),
    }];
    assert_eq!(fixture.events(3, 3), lost);
    assert_eq!(fixture.events(3, 4), lost);
    assert_eq!(fixture.events(5, 5), []);
    assert!(fixture.session.grants.is_empty());
}

#[tokio::test]
async fn the_time_to_stop_counts_from_the_last_response_before_the_request() {
    let mut fixture = Fixture::with_member_valid_for(600);
    fixture.events(0, 2);
    fixture.grant.request_stop();
    assert_eq!(
        fixture.events(1, 10),
        [ClientEvent::StopRequested { holding: fixture.id.clone(), within_ms: 11_700 }]
    );
    assert_eq!(
        fixture.events(1, 18),
        [ClientEvent::StopRequested { holding: fixture.id.clone(), within_ms: 3_900 }]
    );
}

#[tokio::test]
async fn a_lease_that_is_already_wanted_elsewhere_is_never_granted() {
    let mut fixture = Fixture::with_member_valid_for(600);
    fixture.grant.request_stop();
    assert_eq!(fixture.events(0, 0), []);
    assert!(!fixture.session.was_granted(&fixture.id));
}

#[tokio::test]
async fn a_client_that_was_silent_for_a_term_and_the_margin_is_promised_nothing_more() {
    let mut fixture = Fixture::with_member_valid_for(600);
    assert!(fixture.poll(0, 9, 9).is_ok());
    assert!(matches!(fixture.poll(1, 19, 19), Err(Error::Conflict(_))));
    assert!(matches!(fixture.poll(1, 10, 10), Err(Error::Conflict(_))));
}

#[tokio::test]
async fn a_client_that_acknowledges_no_grant_is_refused_and_keeps_only_the_time_it_was_given() {
    let mut fixture = Fixture::with_member_valid_for(600);
    assert!([0, 5, 9].into_iter().all(|at| fixture.poll(0, at, at).is_ok()));
    let promised = fixture.session.expires_at();
    assert!(matches!(fixture.poll(0, 10, 10), Err(Error::Conflict(_))));
    assert!(matches!(fixture.poll(3, 11, 11), Err(Error::Conflict(_))));
    assert!(!fixture.session.expire_if_due(fixture.start + Duration::from_secs(18)));
    assert!(fixture.session.expire_if_due(promised));
}

#[tokio::test]
async fn a_client_may_be_slow_to_acknowledge_a_request_to_stop() {
    let mut fixture = Fixture::with_member_valid_for(600);
    fixture.events(0, 0);
    fixture.grant.request_stop();
    assert!([1, 8, 15].into_iter().all(|at| fixture.poll(1, at, at).is_ok()));
}

#[tokio::test]
async fn many_grants_come_in_several_answers() {
    let mut fixture = Fixture::with_member_valid_for(600);
    for _ in 0..MAX_GRANTS_PER_RESPONSE {
        fixture.session.open(Secret::new(), fixture.grant.lease().clone(), None, fixture.start);
    }
    let counts = [0, 1, 2].map(|cursor| fixture.events(cursor, 0).len());
    assert_eq!(counts, [MAX_GRANTS_PER_RESPONSE, 1, 0]);
}

#[tokio::test]
async fn a_client_may_have_run_out_for_a_term_after_its_time_was_nearly_over() {
    let mut fixture = Fixture::with_member_valid_for(600);
    let start = fixture.start;
    let at = |seconds| start + Duration::from_secs(seconds);
    fixture.events(0, 0);
    assert!(!fixture.session.may_have_run_out(at(7)));

    fixture.events(1, 9);
    fixture.events(2, 14);

    assert!(fixture.session.may_have_run_out(at(15)));
    assert!(!fixture.session.may_have_run_out(at(18)));
}
