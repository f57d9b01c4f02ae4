//! Shortening keys to fit their tiles, and ordering names as people count.

use crate::admin::ListedLease;

const SEPARATORS: [char; 6] = ['-', '_', '/', ':', '.', ' '];
/// In columns, of which a letter of a CJK script takes two.
pub(super) const WIDEST_TEXT: usize = 18;

/// Leaves out the start that all keys share, since it tells none apart.
#[derive(Clone, Copy)]
pub(super) struct Abbreviator {
    shared_bytes: usize,
}

impl Abbreviator {
    /// `leases` are in the order of their keys.
    pub fn new(leases: &[ListedLease]) -> Self {
        let shared_bytes = match leases {
            [first, .., last] => shared_start(&first.key, &last.key),
            _ => 0,
        };
        Self { shared_bytes }
    }

    pub fn width(self, key: &str) -> usize {
        self.distinct_part(key).chars().map(columns).sum::<usize>().min(WIDEST_TEXT)
    }

    /// What is still too wide loses its middle.
    pub fn text(self, key: &str) -> String {
        let part = self.distinct_part(key);
        if part.chars().map(columns).sum::<usize>() <= WIDEST_TEXT {
            return part.to_owned();
        }
        let start = fitting(part.chars(), WIDEST_TEXT / 2);
        let end = fitting(part.chars().rev(), WIDEST_TEXT / 2 - 1);
        start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
    }

    fn distinct_part(self, key: &str) -> &str {
        key.get(self.shared_bytes..).filter(|it| !it.is_empty()).unwrap_or(key)
    }
}

/// Whole words only, and then the zeros that pad a long number.
fn shared_start(first: &str, last: &str) -> usize {
    let pairs = first.chars().zip(last.chars()).take_while(|(one, other)| one == other);
    let shared = &first[..pairs.map(|(letter, _)| letter.len_utf8()).sum()];
    let words = shared.rfind(SEPARATORS).map_or(0, |at| at + 1);
    let zeros = shared[words..].bytes().take_while(|&byte| byte == b'0').count();
    words + zeros.min((first.len() - words).saturating_sub(4))
}

fn columns(letter: char) -> usize {
    if letter < '\u{1100}' { 1 } else { 2 }
}

fn fitting(letters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
    letters
        .take_while(|&it| room.checked_sub(columns(it)).map(|left| room = left).is_some())
        .collect()
}

/// A sort key by which `worker-3` comes before `worker-27`.
pub(super) fn natural_order(name: &str) -> Vec<(usize, &[u8])> {
    let parts =
        name.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    parts.map(|part| (if part[0].is_ascii_digit() { part.len() } else { 0 }, part)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts<const N: usize>(keys: [&str; N]) -> [String; N] {
        let abbreviator = Abbreviator { shared_bytes: shared_start(keys[0], keys[N - 1]) };
        keys.map(|key| abbreviator.text(key))
    }

    #[test]
    fn a_tile_shows_what_tells_its_key_from_the_others() {
        assert_eq!(texts(["acme/orders", "globex/orders"]), ["acme/orders", "globex/orders"]);
        assert_eq!(texts(["green", "grey"]), ["green", "grey"]);
        assert_eq!(texts(["tenant-00", "tenant-09"]), ["00", "09"]);
        assert_eq!(texts(["s/shardId-000000000001", "s/shardId-000000000012"]), ["0001", "0012"]);
        assert_eq!(texts(["a/", "a/b"]), ["a/", "b"]);
        assert_eq!(texts(["東京都千代田区丸の内一丁目", "a"])[0], "東京都千…内一丁目");
    }

    #[test]
    fn numbers_in_names_are_in_the_order_of_their_values() {
        let mut names = ["worker-27", "worker-3", "api-10", "worker-3b"];
        names.sort_by_key(|name| natural_order(name));
        assert_eq!(names, ["api-10", "worker-3", "worker-3b", "worker-27"]);
    }
}
