use super::ChildCreation::{Ahead, AtShardEnd};
use super::*;

/// Of the first two shards, `a` splits into `c` and `d`, and then `d` and `b` merge into `e`.
fn listing(shown: &str) -> ShardListing {
    let shards = [
        ("a", "", 0..=19, false),
        ("b", "", 20..=u128::MAX, false),
        ("c", "a", 0..=9, true),
        ("d", "a", 10..=19, false),
        ("e", "db", 10..=u128::MAX, true),
    ];
    let shards = shards.into_iter().filter(|(id, ..)| shown.contains(id));
    let listed = |(id, parents, hash_range, open): (&str, &str, _, _)| {
        let parents = parents.chars().map(String::from).collect();
        ListedShard { id: id.into(), parents, hash_range, open }
    };
    shards.map(listed).collect()
}

fn latest() -> InitialPosition {
    InitialPosition {
        start: Cursor::Latest,
        closed_before: ["a", "b", "d"].map(String::from).into(),
    }
}

/// A lease is its shard's letter, then `+` if it has begun or `!` if it is finished. In the plan,
/// a letter is a new lease at the oldest record, or with `>` at the latest; `-` retires and `x` expires.
fn plan(shown: &str, leases: &str, initial: &InitialPosition, when: ChildCreation) -> String {
    let leases = leases.split_whitespace().map(|word| match word.split_at(1) {
        (id, "+") => (id.to_owned(), LeaseStage::Begun),
        (id, "!") => (id.to_owned(), LeaseStage::Finished),
        (id, _) => (id.to_owned(), LeaseStage::Unread),
    });
    let listing = listing(shown);
    let plan = ShardLineage::new(&listing, leases.collect()).plan(initial, when);
    let creations = plan.creations.iter().map(|creation| match creation.start {
        Cursor::Oldest => creation.shard.id.clone(),
        _ => format!("{}>", creation.shard.id),
    });
    let words = (creations.chain(plan.retired.iter().map(|id| format!("-{id}"))))
        .chain(plan.expired.iter().map(|id| format!("x{id}")))
        .chain(plan.inconsistency.map(|inconsistency| format!("{inconsistency:?}")));
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_first_sync_enters_at_the_initial_position() {
    let after_the_split = InitialPosition { closed_before: ["a".to_owned()].into(), ..latest() };
    for (initial, ahead, at_shard_end) in [
        (InitialPosition::OLDEST, "a b c d e", "a b"),
        (latest(), "c> e>", "c> e>"),
        (after_the_split, "b> c> d> e", "b> c> d>"),
    ] {
        assert_eq!(plan("abcde", "", &initial, Ahead), ahead);
        assert_eq!(plan("abcde", "", &initial, AtShardEnd), at_shard_end);
    }
}

#[test]
fn children_start_from_their_first_record_whatever_the_initial_position() {
    for (case, leases, ahead, at_shard_end) in [
        ("parents that still run", "a+ b+", "c d e", ""),
        ("a parent finished, and its holder died", "a! b+", "c d e", "c d"),
        ("a merge waits for both parents' leases", "a+ b!", "c d e", ""),
        ("but for only one to finish", "b! c+ d+", "e", "e"),
        ("the other side of a merge was never read", "a+", "b> c d e", "b>"),
        ("a first sync was cut short", "c", "e>", "e>"),
        ("a generation is missing below one that runs", "a+ b+ c e", "d", ""),
    ] {
        assert_eq!(plan("abcde", leases, &latest(), Ahead), ahead, "{case}");
        assert_eq!(plan("abcde", leases, &latest(), AtShardEnd), at_shard_end, "{case}");
    }
}

#[test]
fn finished_leases_go_oldest_first_and_never_come_back() {
    for (case, leases, wanted) in [
        ("a child has yet to begin", "a! b+ c+ d e", ""),
        ("both have", "a! b+ c+ d+ e", "-a"),
        ("a parent goes before its child", "a! b! c+ d! e+", "-a -b"),
        ("then the child", "c+ d! e+", "-d"),
        ("nothing is made again", "c+ e+", ""),
        ("not even for a line that lost its lease", "e+", "c"),
        ("an open shard's lease stays", "c! e+", "FinishedEarly(\"c\")"),
    ] {
        assert_eq!(plan("abcde", leases, &InitialPosition::OLDEST, Ahead), wanted, "{case}");
    }
}

#[test]
fn the_children_of_an_expired_shard_start_from_their_first_record() {
    assert_eq!(plan("bcde", "a+ b+", &latest(), Ahead), "c d e xa");
    assert_eq!(plan("bcde", "a! b+", &latest(), AtShardEnd), "c d -a");
    assert_eq!(plan("ce", "a+", &latest(), Ahead), "c e xa");
}

#[test]
fn a_partial_listing_removes_nothing_and_skips_no_parent() {
    assert_eq!(plan("abde", "a! b! c+ d+ e+", &InitialPosition::OLDEST, Ahead), "Gap(0..=9)");
    assert_eq!(plan("abce", "a! b+", &InitialPosition::OLDEST, Ahead), "c Gap(10..=19)");
    assert_eq!(plan("abce", "", &InitialPosition::OLDEST, Ahead), "Gap(10..=19)");
    assert_eq!(plan("", "a+", &InitialPosition::OLDEST, Ahead), format!("Gap(0..={})", u128::MAX));
    assert_eq!(plan("abcde", "c+ f+", &InitialPosition::OLDEST, Ahead), "Unlisted(\"f\")");
}
