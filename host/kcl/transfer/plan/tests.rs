//! Tests of the plan, on one small graph of shards.

use super::*;
use crate::kinesis::ListedShard;

/// `a` and `b` are the first shards. `a` splits into `c` and `d`, `d` and `b` merge into `e`, and
/// `c` splits into `f` and `g`.
const FAMILY: [(char, &str); 7] =
    [('a', ""), ('b', ""), ('c', "a"), ('d', "a"), ('e', "bd"), ('f', "c"), ('g', "c")];
const WHOLE: &str = "abcdefg";

fn parents(id: char) -> Vec<String> {
    let named = FAMILY.iter().find(|it| it.0 == id).map_or("", |it| it.1);
    named.chars().map(String::from).collect()
}

fn listing(ids: &str) -> ShardListing {
    let listed = |id: char| ListedShard {
        id: id.into(),
        parents: parents(id),
        hash_range: 0..=1,
        open: "efg".contains(id),
    };
    ids.chars().map(listed).collect()
}

const WORDS: [(&str, &str); 6] = [
    ("end", "SHARD_END"),
    ("oldest", "TRIM_HORIZON"),
    ("latest", "LATEST"),
    ("sometime", "AT_TIMESTAMP:1970-01-01T00:00:00Z"),
    ("nine", "AT_TIMESTAMP:2020-01-01T09:00:00Z"),
    ("ten", "AT_TIMESTAMP:2020-01-01T10:00:00Z"),
];

/// Such as `a=end c=7`. A position that is none, such as `?`, makes a faulty row.
fn side(text: &str) -> StreamLeases {
    let lease = |lease: &str| {
        let (id, word) = lease.split_once('=').unwrap();
        let cursor = WORDS.iter().find(|it| it.0 == word).map_or(word, |it| it.1).parse();
        let (cursor, parents) = (cursor.map_err(|_| "faulty".into()), parents(id.parse().unwrap()));
        (id.to_owned(), ShardState { cursor, parents, hash_range: None })
    };
    text.split_whitespace().map(lease).collect()
}

fn steps(
    source: &StreamLeases,
    target: &StreamLeases,
    listed: Option<&str>,
) -> Result<Vec<PlannedShard>, String> {
    plan(source, target, listed.map(listing).as_ref(), true)
}

/// `+` creates, `>` advances, `<` is ahead and `!` is refused. What is the same is left out.
fn in_short(steps: &[PlannedShard]) -> String {
    let word = |cursor: &Cursor| {
        let text = cursor.to_string();
        WORDS.iter().find(|it| it.1 == text).map_or(text, |it| it.0.into())
    };
    let words =
        steps.iter().filter_map(|PlannedShard { shard: Shard { id, .. }, action, .. }| {
            Some(match action {
                ShardAction::Create(to) => format!("{id}+{}", word(to)),
                ShardAction::Advance { to, .. } => format!("{id}>{}", word(to)),
                ShardAction::Ahead(at) => format!("{id}<{}", word(at)),
                ShardAction::Refuse(_) => format!("{id}!"),
                ShardAction::Same => return None,
            })
        });
    Vec::from_iter(words).join(" ")
}

fn check(listed: Option<&str>, cases: &[(&str, &str, &str)]) {
    for (source, target, expected) in cases {
        let steps = steps(&side(source), &side(target), listed).unwrap();
        assert_eq!(in_short(&steps), *expected, "from {source:?} to {target:?}");
    }
}

#[test]
fn a_position_only_moves_forwards() {
    check(
        Some(WHOLE),
        &[
            ("b=7:2", "", "b+7:2"),
            ("b=7", "b=7", ""),
            ("b=10", "b=9", "b>10"),
            ("b=9", "b=10", "b<10"),
            ("b=7:10", "b=7:9", "b>7:10"),
            ("b=7", "b=7:1", "b<7:1"),
            ("b=end", "b=7", "b>end"),
            ("b=7", "b=end", "b<end"),
            ("b=7", "b=ten", "b>7"),
            ("b=ten", "b=7", "b<7"),
            ("b=ten", "b=nine", "b>ten"),
            ("b=nine", "b=ten", "b<ten"),
            ("b=oldest", "b=nine", "b<nine"),
            ("b=nine", "b=latest", "b>nine"),
            ("b=oldest", "b=latest", "b>oldest"),
            ("b=latest", "b=nine", "b<nine"),
            ("b=sometime", "b=nine", "b<nine"),
            ("b=sometime", "", "b!"),
        ],
    );
}

#[test]
fn what_one_side_has_cleaned_up_is_not_read_again() {
    check(
        Some(WHOLE),
        &[
            ("b=1 c=2 d=3", "", "b+1 c+2 d+3"),
            ("b=1 c=2 d=3", "a=5 b=1", "a>end c+2 d+3"),
            ("a=5 b=1", "b=1 c=2 d=3", "a<end"),
            ("a=end b=1 c=2 d=3", "b=1 c=2 d=3", ""),
            ("e=1 f=2 g=3", "a=5 b=6", "a>end b>end c+end d+end e+1 f+2 g+3"),
            ("a=5 b=6", "e=1 f=2 g=3", "a<end b<end"),
            ("b=1 d=2 f=3 g=4", "c=5 e=6", "b<end c>end d<end f+3 g+4"),
        ],
    );
}

#[test]
fn a_child_gets_its_lease_once_all_its_parents_are_done_and_no_sooner() {
    check(
        Some(WHOLE),
        &[
            ("a=5 b=6", "", "a+5 b+6"),
            ("a=end b=6", "", "a+end b+6 c+oldest d+oldest"),
            ("a=5 b=end", "", "a+5 b+end"),
            ("b=end c=1 d=2", "", "b+end c+1 d+2"),
            ("b=end c=1 d=end", "", "b+end c+1 d+end e+oldest"),
            ("b=end c=1 d=2", "b=1 c=1 d=end", "b>end d<end e+oldest"),
            ("b=1 c=2", "", "b+1 c+2 d+oldest"),
            // Without a lease for `d`, nothing would hold `e` back.
            ("a=5 b=end e=oldest", "", "a+5 b+end d+oldest e+oldest"),
        ],
    );
}

#[test]
fn a_shard_that_has_expired_is_finished_where_it_lingers_and_does_not_come_back() {
    check(
        Some("efg"),
        &[
            ("e=1 f=2 g=3", "a=5 b=6", "a>end b>end e+1 f+2 g+3"),
            ("a=5 b=6", "e=1 f=2 g=3", "a<end b<end"),
            ("b=end c=7 d=end", "", "b+end c+7 d+end e+oldest"),
            ("c=7 d=end", "", "c+7 d+end e+oldest"),
        ],
    );
}

#[test]
fn a_faulty_row_holds_back_its_descendants_and_nothing_else() {
    check(
        Some(WHOLE),
        &[
            ("a=? b=1 c=2 d=3", "", "a! b+1 c! d!"),
            ("a=end b=1 c=2 d=3", "a=?", "a! b+1 c! d!"),
            ("a=sometime b=1 f=oldest", "", "a! b+1 c! f!"),
            ("b=1 c=? d=3", "a=5", "a>end b+1 c! d+3"),
        ],
    );
}

#[test]
fn without_a_listing_the_rows_decide_what_they_can() {
    check(
        None,
        &[
            ("a=end b=1", "", "a+end b+1"),
            ("b=1 c=2 d=3", "a=5 b=1", "a>end c+2 d+3"),
            ("a=5 b=1", "b=1 c=2 d=3", "a<end"),
        ],
    );
    for (source, target) in [("b=1 f=2", "a=5 b=1"), ("a=5 b=1", "b=1 f=2")] {
        let refusal = steps(&side(source), &side(target), None).unwrap_err();
        assert!(refusal.starts_with("only the stream can tell"), "{refusal}");
    }
}

#[test]
fn the_leases_of_another_stream_are_refused() {
    let mut narrower = side("a=1");
    narrower.values_mut().for_each(|entry| entry.hash_range = Some(0..=9));
    for (leases, words) in [(side("a=1 c=2"), "it has no c"), (narrower, "other hash keys")] {
        for (source, target) in [(&leases, &StreamLeases::new()), (&side("a=1"), &leases)] {
            assert!(steps(source, target, Some("ab")).unwrap_err().contains(words));
        }
    }
}

/// A fleet's leases after some random work and clean-up, and the shards that it has read to the end.
fn worked(random: &mut fastrand::Rng) -> (StreamLeases, Vec<String>) {
    let (mut leases, mut read) = (side("a=oldest b=oldest"), Vec::new());
    for _ in 0..random.usize(..40) {
        let (id, _) = FAMILY[random.usize(..FAMILY.len())];
        let (is_due, name) = (parents(id).iter().all(|it| read.contains(it)), id.to_string());
        let mut children = FAMILY.iter().filter(|it| it.1.contains(id)).map(|it| it.0.to_string());
        let cursor = match leases.get(&name).map(|entry| entry.cursor.clone().unwrap()) {
            None if is_due && !read.contains(&name) => "oldest".to_owned(),
            Some(Cursor::Oldest) => random.u8(1..).to_string(),
            Some(Cursor::After { .. }) if children.clone().next().is_some() => {
                read.push(name.clone());
                "end".to_owned()
            }
            Some(Cursor::End)
                if !parents(id).iter().any(|it| leases.contains_key(it))
                    && children.all(|it| leases.contains_key(&it)) =>
            {
                leases.remove(&name);
                continue;
            }
            _ => continue,
        };
        leases.extend(side(&format!("{id}={cursor}")));
    }
    (leases, read)
}

/// Makes up to `limit` of the writes, in any order that the turns allow. Returns how many were due.
fn copy(
    source: &StreamLeases,
    target: &mut StreamLeases,
    listed: &str,
    limit: usize,
    seed: u64,
) -> usize {
    let mut steps = steps(source, target, Some(listed)).unwrap();
    steps.retain(|step| step.action.written().is_some());
    fastrand::Rng::with_seed(seed).shuffle(&mut steps);
    steps.sort_by_key(|step| step.order);
    for PlannedShard { shard, action, .. } in steps.iter().take(limit) {
        let (cursor, parents) = (Ok(action.written().unwrap().clone()), shard.parents.clone());
        target.insert(shard.id.clone(), ShardState { cursor, parents, hash_range: None });
    }
    steps.len()
}

#[test]
fn any_two_fleets_merge_with_nothing_skipped_or_repeated_wherever_the_copy_is_cut_short() {
    for seed in 0..1_500 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let ((source, read_here), (mut before, mut read_there)) = (worked(random), worked(random));
        if random.bool() {
            (before, read_there) = Default::default();
        }
        let listed = [WHOLE, WHOLE, "bcdefg", "cefg"][random.usize(..4)];
        let mut target = before.clone();
        copy(&source, &mut target, listed, random.usize(..6), seed);
        copy(&source, &mut target, listed, usize::MAX, seed);
        let story = format!("seed {seed}: {source:?} into {before:?} gave {target:?}");
        assert_eq!(copy(&source, &mut target, listed, 0, seed), 0, "{story}");

        let was_read = |id: &String| read_here.contains(id) || read_there.contains(id);
        for id in listed.chars() {
            let (is_due, id) = (parents(id).iter().all(was_read), id.to_string());
            let place =
                |side: &StreamLeases| side.get(&id).map(|entry| entry.cursor.clone().unwrap());
            let furthest = [place(&source), place(&before)].into_iter().flatten();
            let furthest =
                furthest.max_by(|one, other| PositionOrder::of(one).cmp(&PositionOrder::of(other)));
            let allowed = match furthest {
                _ if was_read(&id) => vec![None, Some(Cursor::End)],
                Some(cursor) => vec![Some(cursor)],
                None if id == "a" || id == "b" || is_due => vec![Some(Cursor::Oldest)],
                // Its parents' records are gone, so there is nothing to wait for.
                None if listed != WHOLE => vec![None, Some(Cursor::Oldest)],
                None => vec![None],
            };
            assert!(allowed.contains(&place(&target)), "{id} in {story}");
        }
    }
}
