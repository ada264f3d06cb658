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
    let shared_columns = ["vs vendor", "vs floor", "bytes/write"];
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
        for &target in &results.case.targets {
            text += &verdict(results, ours, target);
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
    let bytes_per_write = series.median(|sample| sample.bytes_per_write);
    let cells = [
        Some(series.contender.name.to_owned()),
        first,
        second,
        versus(Side::Vendor),
        versus(Side::Floor),
        bytes_per_write.map(|bytes| format!("{bytes:.0}")),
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

fn verdict(results: &Results, ours: &Series, target: Target) -> String {
    let bound = match (results.case.task.is_throughput(), target.statistic) {
        (true, _) => "rate at least",
        (false, Statistic::Headline) => "p50 at most",
        (false, Statistic::P99) => "p99 at most",
    };
    let rival = results.case.contender(target.against);
    let rival = rival.expect("a target names a contender of its case").name;
    let outcome = match results.judge(ours, target) {
        None => "not measured".to_owned(),
        Some((f64::INFINITY, _)) => "MISSED (saturated)".to_owned(),
        Some((ratio, true)) => format!("met ({ratio:.3}x)"),
        Some((ratio, false)) => format!("MISSED ({ratio:.3}x)"),
    };
    format!(
        "Target for {}: {bound} {}x \"{rival}\": {outcome}\n",
        ours.contender.name, target.ratio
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
