use std::sync::mpsc;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use tracing::{debug, error, info, info_span, trace, warn};

use super::*;

fn logged(verbosity: u32, format: LogFormat, act: impl FnOnce()) -> Vec<String> {
    let (sender, lines) = mpsc::channel();
    let write = move |line: &str| sender.send(line.to_owned()).is_ok();
    tracing::subscriber::with_default(subscriber(LogSettings { verbosity, format }, write), act);
    lines.try_iter().collect()
}

fn parsed(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

fn fail_to_attach() {
    let span = info_span!("work", volume = "outer", node = tracing::field::Empty).entered();
    span.record("node", "n1");
    let cause = anyhow::anyhow!("disk \"a\" is busy").context("publishing");
    error!(volume = "pv-1", attempt = 3, error = &*cause as &dyn Error, "Attach failed");
}

#[test]
fn the_next_line_says_how_many_were_dropped() {
    let (sender, lines) = mpsc::channel();
    let write = move |line: &str| !line.contains("Lost") && sender.send(parsed(line)["dropped_lines"].as_u64()).is_ok();
    tracing::subscriber::with_default(subscriber(LogSettings { verbosity: 0, format: LogFormat::Json }, write), || {
        ["Kept", "Lost", "Lost", "Kept", "Kept"].map(|message| info!("{message}"))
    });
    assert_eq!(Vec::from_iter(lines.try_iter()), [None, Some(2), None]);
}

#[test]
fn a_float_is_a_number_if_json_has_one_for_it() {
    let line = parsed(&logged(0, LogFormat::Json, || info!(seconds = 0.25, rate = f64::INFINITY, "Done"))[0]);
    assert_eq!((&line["seconds"], &line["rate"]), (&json!(0.25), &json!("inf")));
}

#[test]
fn a_json_line_has_klogs_keys_and_the_spans_fields() {
    let mut line = parsed(&logged(0, LogFormat::Json, fail_to_attach)[0]);
    let age = Timestamp::now().as_millisecond() as f64 - line["ts"].take().as_f64().unwrap();
    assert!(age.abs() < 600_000.0, "ts is not in milliseconds");
    assert!(line["caller"].take().as_str().unwrap().starts_with("telemetry/logs/tests.rs:"));
    let expected = json!({
        "ts": null, "caller": null, "msg": "Attach failed", "v": 0, "level": "error",
        "node": "n1", "volume": "pv-1", "attempt": 3, "err": "publishing: disk \"a\" is busy",
    });
    assert_eq!(line, expected);
}

#[test]
fn a_text_line_has_klogs_layout() {
    let lines = logged(0, LogFormat::Text, fail_to_attach);
    let (header, rest) = lines[0].split_once("] ").unwrap();
    assert!(header.replace(|c: char| c.is_ascii_digit(), "0").starts_with("E0000 00:00:00.000000 "), "{header}");
    let expected = r#""Attach failed" node="n1" volume="pv-1" attempt=3 err="publishing: disk \"a\" is busy""#;
    assert_eq!(rest.strip_suffix('\n'), Some(expected));
}

#[test]
fn verbosity_selects_our_events_and_never_a_librarys() {
    for (verbosity, expected) in [(0, "ab"), (1, "ab"), (2, "abc"), (4, "abc"), (5, "abcd"), (9, "abcd")] {
        let lines = logged(verbosity, LogFormat::Json, || {
            warn!("a");
            info!("b");
            debug!("c");
            trace!("d");
            error!(target: "kube_client::client", "a whole Secret");
        });
        let messages: String = lines.iter().map(|line| parsed(line)["msg"].as_str().unwrap().to_owned()).collect();
        assert_eq!(messages, expected, "--v={verbosity}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_stays_on_its_line_and_reads_back(text in "[\\x00-\\xa0\u{2028}\u{202e}😀]{0,30}") {
        let [plain, json] = [LogFormat::Text, LogFormat::Json].map(|format| logged(0, format, || info!(error = text, "{text}")).concat());
        for line in [&plain, &json] {
            let body = line.strip_suffix('\n').unwrap();
            let acts = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{202e}');
            prop_assert!(!body.contains(acts), "{body:?}");
        }
        let json = parsed(&json);
        prop_assert_eq!((&json["msg"], &json["err"]), (&json!(text), &json!(text)));
    }
}
