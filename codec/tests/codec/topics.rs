//! Topic filters.

use spinwire_codec::Filter;

#[test]
fn filters_match_as_documented() {
    let cases = include_str!("../../../tests/data/topic-cases.tsv");
    let mut count = 0;
    for case in cases.lines().skip(1) {
        let [filter, topic, expected, _source] = case.split('\t').collect::<Vec<_>>()[..] else {
            panic!("not four columns: {case}");
        };
        let outcome = match Filter::parse(filter).map(|filter| filter.matches(topic.as_bytes())) {
            Ok(true) => "match",
            Ok(false) => "no-match",
            Err(_) => "invalid",
        };
        assert_eq!(outcome, expected, "{filter} against {topic}");
        count += 1;
    }
    assert_eq!(count, 62);
}
