//! Comparing text as people see it, whatever its letter case, spacing or Unicode form.

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::names::Key;

/// These come along when text is pasted.
const INVISIBLE: [char; 6] = ['\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'];

/// In lower case and one Unicode form, with single spaces between its words.
pub(crate) fn fold(text: &str) -> String {
    // Most keys are like this, and a search folds every one.
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return text.to_ascii_lowercase();
    }
    let visible = text.nfkc().filter(|letter| !INVISIBLE.contains(letter));
    String::from_iter(visible.flat_map(char::to_lowercase)).split_whitespace().join(" ")
}

/// Each of `new` that differs from one of `old` only in those ways, with that one.
pub(super) fn near_duplicates<'a>(
    new: &[&'a Key],
    old: impl Iterator<Item = &'a Key>,
) -> Vec<(&'a Key, &'a Key)> {
    let outline = |key: &Key| fold(key).replace(' ', "");
    let new = new.iter().map(|&key| (outline(key), key)).into_group_map();
    let similar = |key| new.get(&outline(key)).into_iter().flatten().map(move |&it| (it, key));
    old.flat_map(similar).collect()
}
