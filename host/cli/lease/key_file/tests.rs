use super::ListFormat::{Csv, Jsonl, Lines};
use super::*;
use crate::admin::format_labels;

/// Each key, with the labels that it would have if it had `old=1` and `zone=z` before.
fn outcome(text: &str, format: Option<ListFormat>) -> Result<Vec<String>, String> {
    let before = Labels::from([("old".into(), "1".into()), ("zone".into(), "z".into())]);
    let keys = KeyFile::parse(text, format)?.keys.into_iter();
    let labels = |edit: LabelEdit| format_labels(&edit.applied_to(&before)).unwrap_or_default();
    Ok(keys.map(|(key, edit)| format!("{key}: {}", labels(edit))).collect())
}

#[test]
fn a_table_reads_the_same_however_it_was_saved_and_changes_only_its_own_columns() {
    for text in [
        "key,tier,zone\na,\"gold, plus\",x\nb,,",
        "Tenants, in May\r\n\r\nKEY ,Tier, \"Zone\",\r\n\"a\",\"gold, plus\", \"x\",\r\n,,,\r\nb, ,,\r\n",
        "sep=;\rzone;key;tier\rx;a;gold, plus\r;b;\r;b;\r",
        "\tkey\ttier\tzone\n\ta\tgold, plus\tx\n\u{feff}\tkey\ttier\tzone\n\tb\u{a0}\t\t\n",
    ] {
        let expected = [r#"a: old=1, tier="gold, plus", zone=x"#, "b: old=1"];
        assert_eq!(outcome(text, Some(Csv)).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_json_line_gives_all_of_its_labels_and_a_plain_line_none() {
    let text = "{\"key\":7,\"size\":3,\"on\":true,\"no\":null}\r\n\n{\"key\":\"b\",\"labels\":{\"x\":\"y\"}}";
    assert_eq!(outcome(text, Some(Jsonl)).unwrap(), ["7: on=true, size=3", "b: x=y"]);
    assert_eq!(outcome(" a,b \r\n", None).unwrap(), ["a,b: old=1, zone=z"]);
    assert_eq!(outcome("key,tier", Some(Lines)).unwrap(), ["key,tier: old=1, zone=z"]);
}

#[test]
fn what_is_ambiguous_is_refused_with_its_line() {
    for (format, text, message) in [
        (Some(Csv), "tenant,tier\na,b", "no header with a column \"key\""),
        (Some(Csv), "a\nkey\nb", "line 1 is above the header"),
        (Some(Csv), "key,Tier,tier\n", "line 1: two columns are named \"tier\""),
        (Some(Csv), "key,tier\r\n\r\na,gold, plus", "line 3: \"plus\" is in column 3"),
        (Some(Csv), "key,tier\na,gold\nb", "line 3: in the column \"tier\", the row ends"),
        (Some(Csv), "key,tier\na,\"gol", "line 2: in the column \"tier\", a quote is not closed"),
        (Some(Csv), "key,tier,zone\na, \"gold, plus\"", "line 2: in the column \"tier\", a space"),
        (Some(Csv), "key,tier\n,gold", "line 2: the key is empty"),
        (Some(Csv), "key,tier\na,gold\na,", "lines 2 and 3 give \"a\" different labels"),
        (Some(Csv), "key,seats\na,2\nTotal,2\n", "line 3: it may be a row of totals"),
        (Some(Csv), "key,tier\n# a,gold", "line 2: it looks like a comment"),
        (Some(Jsonl), "[{\"key\":\"a\"}]", "line 1: it is not one JSON object"),
        (Some(Jsonl), "{\"key\":\"a\"}\n{\"key\":\"b", "line 2: it is not one JSON object"),
        (Some(Jsonl), "{\"name\":\"a\"}", "line 1: it has no field \"key\""),
        (Some(Jsonl), "{\"key\":\"a\",\"v\":1.10}", "line 1: \"v\" is not text"),
        (Some(Jsonl), "{\"key\":\"a\",\"labels\":{},\"v\":1}", "line 1: it has \"v\" beside"),
        (None, "Key;tier\na;gold", "add --format csv"),
        (None, "{\"key\":\"a\"}", "add --format jsonl"),
    ] {
        let error = outcome(text, format).unwrap_err();
        assert!(error.contains(message), "{text:?}: {error}");
    }
}

#[test]
fn a_column_is_the_label_that_the_fleet_has_under_that_name() {
    let mut keys = KeyFile::parse("key,REGION,Tier,New\na,eu,gold,1", Some(Csv)).unwrap().keys;
    respell(&mut keys, &["Region", "TIER", "tier"].map(String::from).into());
    let labels = format_labels(&keys["a"].applied_to(&Labels::new()));
    assert_eq!(labels.unwrap(), "Region=eu, new=1, tier=gold");
}
