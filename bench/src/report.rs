//! The results of a case as a table or as JSON.

use comfy_table::{CellAlignment, Table, presets};
use serde_json::json;

use crate::cases::{Statistic, Target, Task};
use crate::contenders::Side;
use crate::results::{Results, Series};

/// One line for each of spinwire's interfaces. A saturated or absent contender is null.
pub(crate) fn json(results: &Results) -> String {
    let task = results.case.task;
    let figure = |series: Option<&Series>, statistic| {
        let median = series?.median(|sample| sample.get(statistic))?;
        median.is_finite().then_some((median * 10.0).round() / 10.0)
    };
    let lines = results.apis().map(|(api, ours)| {
        let mut line = json!({
            "case": results.case.name,
            "api": api,
            "unit": if task.is_throughput() { "msg/s" } else { "ns" },
            "spinwire": figure(Some(ours), Statistic::Headline),
            "vendor": figure(results.side(Side::Vendor), Statistic::Headline),
            "floor": figure(results.side(Side::Floor), Statistic::Headline),
        });
        if task == Task::RoundTrip {
            let stock = results.side(Side::VendorStock);
            line["spinwire_p99"] = figure(Some(ours), Statistic::P99).into();
            line["vendor_stock_p99"] = figure(stock, Statistic::P99).into();
        }
        line.to_string()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A row for each contender, then a line for each target.
pub(crate) fn table(results: &Results) -> String {
    let own_columns = match results.case.task.is_throughput() {
        true => ["rate", "far end idle"],
        false => ["p50", "p99"],
    };
    let per_write = match results.case.task {
        Task::GuaranteedConsume => "messages/ack",
        _ => "bytes/write",
    };
    let shared_columns = ["vs vendor", "vs floor", per_write];
    let mut table = Table::new();
    table
        .load_preset(presets::ASCII_MARKDOWN)
        .set_header([&[results.case.name][..], &own_columns, &shared_columns].concat())
        .add_rows(results.series.iter().map(|series| row(results, series)));
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }

    let mut text = format!("{table}\n");
    for (_, ours) in results.apis() {
        for alternatives in &results.case.targets {
            text += &verdict(results, ours, alternatives);
        }
    }
    text
}

fn row(results: &Results, series: &Series) -> Vec<String> {
    let headline = series.median(|sample| Some(sample.headline));
    let [first, second] = if results.case.task.is_throughput() {
        let idle = series.median(|sample| sample.far_end_idle);
        [
            headline.map(|rate| format!("{:.2} M/s", rate / 1e6)),
            idle.map(|share| format!("{:.0}%", share * 100.0)),
        ]
    } else {
        [headline, series.median(|sample| sample.p99)].map(|nanos| nanos.map(latency))
    };
    let versus = |side| {
        let ratio = series.ratio(results.side(side)?, Statistic::Headline)?;
        (ratio.is_normal() && side != series.contender.side).then(|| format!("{ratio:.2}x"))
    };
    let per_write = series.median(|sample| sample.per_write);
    let cells = [
        Some(series.contender.name.to_owned()),
        first,
        second,
        versus(Side::Vendor),
        versus(Side::Floor),
        per_write.map(|amount| format!("{amount:.0}")),
    ];
    cells.map(Option::unwrap_or_default).into()
}

fn latency(nanos: f64) -> String {
    match nanos {
        f64::INFINITY => "saturated".to_owned(),
        ..1000.0 => format!("{nanos:.1} ns"),
        _ => format!("{:.2} us", nanos / 1000.0),
    }
}

/// One alternative that is met is enough, so a miss needs them all measured.
fn verdict(results: &Results, ours: &Series, alternatives: &[Target]) -> String {
    let bound = match (results.case.task.is_throughput(), alternatives[0].statistic) {
        (true, _) => "rate at least",
        (false, Statistic::Headline) => "p50 at most",
        (false, Statistic::P99) => "p99 at most",
    };
    let (mut wanted, mut found) = (Vec::new(), Vec::new());
    let (mut met, mut all_measured) = (false, true);
    for &target in alternatives {
        let rival = results.case.contender(target.against);
        let rival = rival.expect("a target names a contender of its case").name;
        wanted.push(format!("{}x \"{rival}\"", target.ratio));
        let judged = results.judge(ours, target);
        met |= judged.is_some_and(|(_, met)| met);
        all_measured &= judged.is_some();
        found.push(match judged {
            None => "not measured".to_owned(),
            Some((f64::INFINITY, _)) => "saturated".to_owned(),
            Some((ratio, _)) => format!("{ratio:.3}x"),
        });
    }
    let outcome = match (met, all_measured) {
        (true, _) => format!("met ({})", found.join(", ")),
        (false, true) => format!("MISSED ({})", found.join(", ")),
        (false, false) => "not measured".to_owned(),
    };
    format!(
        "Target for {}: {bound} {}: {outcome}\n",
        ours.contender.name,
        wanted.join(" or ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: Side = Side::Spinwire { api: "rust" };
    const SATURATED: f64 = f64::INFINITY;

    fn verdicts(results: &Results) -> Vec<String> {
        let table = table(results);
        let verdicts = table.lines().filter(|line| line.starts_with("Target"));
        verdicts
            .map(|line| line.rsplit(": ").next().unwrap().to_owned())
            .collect()
    }

    #[test]
    fn a_target_is_judged_by_the_median_of_ratios_and_not_the_ratio_of_medians() {
        let figures = [
            (OURS, &[4.0, 20.0, 40.0][..]),
            (Side::Vendor, &[1.0, 10.0, 10.0]),
        ];
        assert_eq!(
            verdicts(&Results::made_up("publish-100", &figures)),
            ["met (4.000x)"]
        );
        assert_eq!(
            verdicts(&Results::made_up("publish-rich", &figures)),
            ["MISSED (4.000x)"]
        );
    }

    #[test]
    fn a_latency_target_is_an_upper_bound_and_needs_its_rival() {
        let run = |ours| Results::made_up("rtt-100", &[(OURS, &[ours]), (Side::Floor, &[100.0])]);
        assert_eq!(verdicts(&run(104.0)), ["met (1.040x)", "not measured"]);
        assert_eq!(verdicts(&run(106.0)), ["MISSED (1.060x)", "not measured"]);
    }

    #[test]
    fn either_alternative_meets_a_target_and_a_miss_needs_both() {
        let run = |vendor: Option<f64>, floor| {
            let figures = [
                (OURS, &[9.0][..]),
                (Side::Vendor, vendor.as_slice()),
                (Side::Floor, &[floor]),
            ];
            verdicts(&Results::made_up("guaranteed-publish", &figures))
        };
        assert_eq!(run(Some(3.0), 18.0), ["met (3.000x, 0.500x)"]);
        assert_eq!(run(Some(6.0), 10.0), ["met (1.500x, 0.900x)"]);
        assert_eq!(run(Some(6.0), 18.0), ["MISSED (1.500x, 0.500x)"]);
        assert_eq!(run(None, 10.0), ["met (not measured, 0.900x)"]);
        assert_eq!(run(None, 18.0), ["not measured"]);
    }

    #[test]
    fn saturation_meets_no_target() {
        let run = |ours, floor| {
            verdicts(&Results::made_up(
                "load-1m-rich",
                &[(OURS, &[ours]), (Side::Floor, &[floor])],
            ))
        };
        assert_eq!(run(SATURATED, 15.0), ["MISSED (saturated)"]);
        assert_eq!(run(15.0, SATURATED), ["not measured"]);
        assert_eq!(run(SATURATED, SATURATED), ["not measured"]);
    }

    #[test]
    fn json_has_medians_and_null_for_a_side_saturated_in_most_rounds() {
        let figures = [
            (OURS, &[20.0, SATURATED, 18.0][..]),
            (Side::Vendor, &[SATURATED, 900.0, SATURATED]),
            (Side::Floor, &[15.0, 17.0, 16.0]),
        ];
        assert_eq!(
            json(&Results::made_up("load-1m-rich", &figures)),
            r#"{"case":"load-1m-rich","api":"rust","unit":"ns","spinwire":20.0,"vendor":null,"floor":16.0}"#
        );
    }

    #[test]
    fn json_of_a_round_trip_adds_the_tails() {
        let figures = [(OURS, &[6.0][..]), (Side::VendorStock, &[16.0])];
        let line = json(&Results::made_up("rtt-100", &figures));
        assert!(
            line.ends_with(r#""floor":null,"spinwire_p99":12.0,"vendor_stock_p99":32.0}"#),
            "{line}"
        );
    }
}
