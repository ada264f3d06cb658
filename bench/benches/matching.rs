//! Matching a topic against one filter, and against an index of many.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use spinwire_bench::workload::TOPIC;
use spinwire_codec::Filter;
use spinwire_routing::FilterMap;

fn one_filter(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("filter");
    for (name, text, matches) in [
        ("literal", TOPIC.text, true),
        ("wildcards", "md/*/x*/*/quote", true),
        ("tail", "md/eq/>", true),
        ("miss-first-level", "orders/>", false),
        ("miss-last-level", "md/eq/xnas/aapl/trade", false),
    ] {
        let filter = Filter::parse(text).unwrap();
        let run = || black_box(&filter).matches(black_box(TOPIC.text.as_bytes()));
        assert_eq!(run(), matches, "{text}");
        group.bench_function(name, |bencher| bencher.iter(run));
    }
}

/// The filter for instrument `n`. A quarter are literal, and the rest use each kind of wildcard.
fn filter_for(n: usize) -> String {
    match n % 4 {
        0 => format!("md/eq/xnas/s{n:06}/quote"),
        1 => format!("md/eq/*/s{n:06}/quote"),
        2 => format!("md/eq/xnas/s{n:06}*/quote"),
        _ => format!("md/eq/xnas/s{n:06}/>"),
    }
}

fn count_matches(index: &mut FilterMap<usize>, topic: &str) -> usize {
    let mut matches = 0;
    index.for_each_match(topic.as_bytes(), |value| {
        black_box(value);
        matches += 1;
    });
    matches
}

fn many_filters(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("index");
    for len in [1, 10, 100, 1_000, 10_000, 100_000] {
        let mut index = FilterMap::default();
        for n in 0..len {
            index.insert(Filter::parse(&filter_for(n)).unwrap(), n);
        }
        for (name, instruments, matches) in [("hit", 0..len, 1), ("miss", len..2 * len, 0)] {
            // Every instrument in random order, so that a large index pays for its cache misses.
            let mut topics: Vec<_> = instruments
                .map(|n| format!("md/eq/xnas/s{n:06}/quote"))
                .collect();
            fastrand::Rng::with_seed(1).shuffle(&mut topics);
            // Copying lays the topics out in the order in which they are read.
            let topics = topics.clone();
            assert!(
                topics
                    .iter()
                    .all(|topic| count_matches(&mut index, topic) == matches)
            );

            let mut topics = topics.iter().cycle();
            group.bench_function(BenchmarkId::new(name, len), |bencher| {
                bencher.iter(|| count_matches(&mut index, topics.next().unwrap()));
            });
        }
    }
}

criterion_group!(benches, one_filter, many_filters);
criterion_main!(benches);
