//! Tests the figures, summary, page and trace of a run. The profiles are synthetic, so that the right figures are known
//! without a simulator.

#[path = "profile/browser.rs"]
mod browser;
#[path = "profile/synthetic.rs"]
mod synthetic;

use std::collections::HashMap;

use serde_json::{Value, json};
use sparsec_accelerators::profile::{Activity, Interval, Profile, TimeShares};
use synthetic::{ipu, ragged, sparsecore};

/// Text that would break out of HTML or JSON if a report did not escape it.
const HOSTILE: &str = "\"'></title></script><img src=x onerror=alert(1)>\\";

/// Ten steps of 1,000 cycles, in which odd tiles compute for half as long as even ones.
fn two_speeds() -> Profile {
    ipu(1472, 10, 100, |tile, _| if tile % 2 == 0 { 800 } else { 400 })
}

/// Replaces every text that a user can choose with [`HOSTILE`].
fn with_hostile_text(mut profile: Profile) -> Profile {
    (profile.kernel, profile.machine, profile.grids[0].title) = (HOSTILE.into(), HOSTILE.into(), HOSTILE.into());
    profile.labels.fill(HOSTILE.into());
    profile.notes = vec![HOSTILE.into()];
    profile.settings = vec![(HOSTILE.into(), HOSTILE.into())];
    profile
}

fn trace_events(profile: &Profile) -> Vec<Value> {
    let mut trace = Vec::new();
    profile.write_trace(&mut trace).unwrap();
    serde_json::from_slice::<Value>(&trace).unwrap()["traceEvents"].as_array().unwrap().clone()
}

#[test]
fn figures_of_bulk_synchronous_steps() {
    let profile = two_speeds();
    assert!((profile.tflops().unwrap() - 18.5).abs() < 1e-9);
    assert!((profile.gb_per_s() - 55.5).abs() < 1e-9);
    assert_eq!((profile.balance(), profile.tiles_used(), profile.peak_memory()), (0.75, 1472, 412 << 10));
    assert_eq!(profile.shares(), TimeShares { compute: 0.6, exchange: 0.1, sync: 0.3, ..TimeShares::default() });
    for operations in [None, Some(0.0)] {
        assert_eq!(Profile { operations, ..profile.clone() }.tflops(), None);
    }
}

#[test]
fn transfers_overlap_compute_and_count_as_busy_where_longer() {
    let profile = sparsecore(4, 200, |tile, _| if tile < 32 { 200 } else { 100 });
    assert_eq!(profile.balance(), 1.0);
    assert_eq!(
        profile.shares(),
        TimeShares { compute: 0.6, wait: 0.35, idle: 0.05, transfer: 0.8, ..TimeShares::default() }
    );
    assert!(profile.summary().contains("phases   compute 60%, wait 35%, idle 5%; transfers run during 80%\n"));
}

#[test]
fn transfers_in_flight_together_count_once() {
    let mut profile = sparsecore(1, 100, |_, _| 100);
    for tile in &mut profile.tiles {
        tile.intervals.push(Interval { activity: Activity::Transfer, label: 0, start: 50, end: 150 });
    }
    assert_eq!(profile.shares().transfer, 0.75);
}

#[test]
fn a_tile_that_only_serves_data_is_not_used() {
    let mut profile = ipu(4, 1, 100, |_, _| 800);
    profile.tiles[9].intervals.push(Interval { activity: Activity::Exchange, label: 0, start: 0, end: 100 });
    assert_eq!((profile.tiles_used(), profile.balance()), (4, 1.0));
}

#[test]
fn bottleneck_names_each_cause() {
    let cases = [
        (two_speeds(), "Compute limits this run: it takes 60%"),
        (ipu(1472, 2, 700, |_, _| 200), "Exchange limits this run: moving 3 MiB takes 70%"),
        (ipu(1472, 2, 10, |tile, _| if tile == 77 { 5000 } else { 500 }), "tile 77 is busy for 10,000 cycles"),
        (ipu(1472, 4, 10, |tile, step| if tile % 4 == step { 5000 } else { 50 }), "Imbalance within steps"),
        (ipu(1472, 3, 10, |_, _| 15), "The latency of syncs and of starting up takes 80%"),
        (ipu(46, 2, 100, |_, _| 800), "only 46 of 1,472 tiles"),
        (sparsecore(50, 1000, |_, _| 100), "Transfers limit this run"),
        (sparsecore(1, 1000, |_, _| 900), "their channels are idle for 47%"),
        (sparsecore(50, 100, |_, _| 1000), "Compute limits"),
        (sparsecore(50, 100, |tile, _| if tile == 5 { 2000 } else { 200 }), "tile 5 is busy"),
    ];
    for (profile, expected) in cases {
        assert!(profile.bottleneck().contains(expected), "{expected}: {}", profile.bottleneck());
    }
}

#[test]
fn summary_has_a_line_for_each_figure() {
    let mut profile = two_speeds();
    profile.notes.push("one\nline\x1b".into());
    let expected = [
        "cycles   10,000",
        "time     5.41µs at 1.85 GHz",
        "rate     18.5 TFLOP/s on non-zeros, 55.5 GB/s of results",
        "tiles    1,472 of 1,472, balance 75%",
        "memory   412 KiB of 624 KiB at the peak",
        "phases   compute 60%, exchange 10%, sync 30%",
        &format!("bound    {}", profile.bottleneck()),
        "note     f64 is costed as f32.",
        "note     one line ",
        "grid     y: 1472 tiles, 10 steps, 10,000 cycles",
    ];
    assert_eq!(profile.summary().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_run_of_nothing_has_a_report() {
    let no_steps = ipu(4, 0, 0, |_, _| 0);
    for profile in
        [Profile::default(), Profile { cycles: 10, ..no_steps.clone() }, no_steps, sparsecore(2, 0, |_, _| 0)]
    {
        assert_eq!((profile.balance(), profile.shares()), (1.0, TimeShares::default()));
        assert!(profile.gb_per_s().is_finite() && profile.tflops().is_none_or(f64::is_finite));
        assert_eq!(profile.bottleneck(), "No tile had any work to do.");
        for text in [profile.summary(), profile.html()] {
            assert!(!text.contains("NaN") && !text.contains("inf"), "{text}");
        }
        assert!(!trace_events(&profile).is_empty());
    }
}

#[test]
fn page_stays_small_however_many_intervals() {
    for profile in [ipu(1472, 167, 300, ragged), ipu(1472, 50, 300, ragged), sparsecore(33_334, 1000, ragged)] {
        let page = with_hostile_text(profile).html();
        assert!(page.len() < 1_500_000, "{} bytes", page.len());
        assert!(page.contains("id=\"close-up\"") && !page.contains("<img"));
    }
}

#[test]
fn page_counts_tiles_and_cycles() {
    let page = two_speeds().html();
    assert!(page.contains("<title>tiles at cycle 250\ncompute: 1,472</title>"));
    assert!(page.contains("<title>tiles at cycle 625\ncompute: 736\nsync: 736</title>"));
    let row = ["14,720", "6,000", "8,000", "60%"].map(|cell| format!("<td class=\"number\">{cell}</td>"));
    assert!(page.contains(&row.concat()));
}

#[test]
fn page_renders_and_keeps_users_text_as_text() {
    let profile = with_hostile_text(sparsecore(10, 500, |tile, _| if tile == 37 { 900 } else { 400 }));
    let query = "page => {
        const all = selector => [...page.querySelectorAll(selector)];
        const text = selector => page.querySelector(selector).textContent;
        const slowest = all('.tile').find(lane => lane.textContent.includes('slowest'));
        const drawn = selector => [...slowest.querySelectorAll(selector)].filter(bar => bar.getBBox().width > 0).length;
        return {
            foreign: all('script, img, link, [onerror], [src], [href]').length,
            sections: all('section').map(section => section.id),
            texts: ['h1', '#notes li', '.grids div', '#labels code', '#settings dt', '#settings dd'].map(text),
            slowest: [slowest.firstChild.textContent, drawn('.lane .compute'), drawn('.sub-lane .transfer')],
            colour: page.defaultView.getComputedStyle(slowest.querySelector('.compute')).fill,
            cells: all('.heat div').length,
            fits: page.documentElement.scrollWidth <= page.documentElement.clientWidth,
        };
    }";
    let test = "page_renders_and_keeps_users_text_as_text";
    let Some(found) = browser::query_or_skip(test, &profile.html(), query) else { return };
    let expected = json!({
        "foreign": 0,
        "sections": ["bottleneck", "timeline", "labels", "load", "memory", "settings"],
        "texts": [format!("{HOSTILE} on {HOSTILE}"), HOSTILE, HOSTILE, HOSTILE, HOSTILE, HOSTILE],
        "slowest": ["tile 37 slowest", 10, 10],
        "colour": "rgb(0, 114, 178)",
        "cells": 64,
        "fits": true,
    });
    assert_eq!(found, expected);
}

#[test]
fn trace_has_named_tracks_of_slices_that_do_not_overlap() {
    let profile = with_hostile_text(sparsecore(5, 1750, ragged));
    let events = trace_events(&profile);
    let named = events.iter().filter(|event| event["name"] == "thread_name");
    let tracks: HashMap<_, _> = named.map(|event| (&event["tid"], event["args"]["name"].as_str().unwrap())).collect();
    assert_eq!(tracks.len(), 1 + 2 * 64);

    let mut slices = HashMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event["ph"] == "X") {
        assert_eq!(event["name"], HOSTILE);
        let nanoseconds = ["ts", "dur"].map(|key| (event[key].as_f64().unwrap() * 1e3).round() as u64);
        slices.entry(tracks[&event["tid"]]).or_default().push(nanoseconds);
    }
    assert_eq!(slices["tile 07 transfers"], [0, 1000, 2000, 3000, 4000].map(|start| [start, 1000]));
    assert_eq!(slices["tile 07"].len(), 10);
    assert_eq!(slices["grids"], [[0, (profile.seconds() * 1e9).round() as u64]]);
    assert!(slices.values().flat_map(|track| track.windows(2)).all(|pair| pair[0][0] + pair[0][1] == pair[1][0]));

    let events = trace_events(&ipu(3, 1, 10, ragged));
    assert_eq!(events.iter().filter(|event| event["name"] == "thread_name").count(), 1 + 3);
}

#[test]
fn trace_reports_a_failed_write() {
    assert!(ipu(1, 1, 10, ragged).write_trace(&mut &mut [0; 16][..]).is_err());
}
