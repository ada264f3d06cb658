//! `decode` on lines of hex and raw streams.

use serde_json::{Value, json};

use crate::process::{Process, command, json_lines, run};

const KEEPALIVE: &str = "038b00010000000c0000000c";
const HEX_JSON: &str = "decode --hex --json";

/// The recorded frames whose payload is, or is not, compressed.
pub(crate) fn recorded(compressed: bool) -> Vec<Value> {
    let mut records = json_lines(include_str!("../../../../tests/data/session.jsonl"));
    records.extend(json_lines(include_str!(
        "../../../../tests/data/messages.jsonl"
    )));
    records.retain(|record| (record["expect"]["payload_compressed"] == true) == compressed);
    records
}

fn hex_lines<'a>(records: impl IntoIterator<Item = &'a Value>) -> String {
    let lines = records
        .into_iter()
        .map(|record| record["hex"].as_str().unwrap());
    lines.collect::<Vec<_>>().join("\n")
}

pub(crate) fn stream_of(records: &[Value]) -> Vec<u8> {
    const_hex::decode(hex_lines(records).replace('\n', "")).unwrap()
}

#[track_caller]
pub(crate) fn assert_decoded(decoded: &[Value], records: &[Value]) {
    for (decoded, record) in decoded.iter().zip(records) {
        assert_eq!(decoded, &record["expect"], "{}", record["name"]);
    }
    assert_eq!(decoded.len(), records.len());
}

#[test]
fn every_recorded_frame_decodes_to_what_is_expected() {
    let records = recorded(false);
    assert_eq!(records.len(), 158);
    assert_decoded(
        &run(HEX_JSON, hex_lines(&records)).succeeded().json(),
        &records,
    );
}

#[test]
fn every_frame_of_guaranteed_messaging_decodes_to_what_is_expected() {
    let mut records = json_lines(include_str!("../../../../tests/data/guaranteed.jsonl"));
    assert_eq!(records.len(), 681);
    for record in &mut records {
        if record["expect"]["protocol"] == 15 {
            record["expect"] = as_session_frame(&record["expect"]);
        }
    }
    assert_decoded(
        &run(HEX_JSON, hex_lines(&records)).succeeded().json(),
        &records,
    );
}

/// A queue's subscriptions are shown like any others, under other keys than the recording's.
fn as_session_frame(wire: &Value) -> Value {
    let mut frame = match wire["smp_type"].as_u64() {
        None => json!({
            "type": "subscription_response",
            "code": wire["response_code"],
            "text": wire["response_text"],
        }),
        Some(kind) => json!({
            "type": "subscription",
            "op": if kind == 2 { "add" } else { "remove" },
            "topic": wire["subscription"],
            "queue": wire["queue_name"],
            "flags": wire["smp_flags"],
        }),
    };
    if let Some(tag) = wire.get("correlation_tag") {
        frame["tag"] = tag.clone();
    }
    frame
}

#[test]
fn guaranteed_messaging_has_a_readable_form() {
    let unbind = "030900010000000c0000001804050000000c860600000015";
    let delivery = "130d00ff0000002f000000319806742f6100100301\
                    910a0000000000000065920a00000000000000001706000000156869";
    let xa = "030900010000000c00000012040e00000006";
    let outcome = run("decode --hex", [unbind, delivery, xa].join("\n"));
    let words: Vec<_> = outcome.succeeded().text().split_whitespace().collect();
    for expected in [
        "line 1: unbind, 24 bytes ad_version 4 flow_id 21",
        r#"line 2: message, 49 bytes destination topic "t/a" payload bytes "hi""#,
        "flow_id 21 previous_id 0 message_id 101",
        "line 3: unknown, 18 bytes protocol 9",
    ] {
        assert!(words.join(" ").contains(expected), "{words:?}");
    }
}

#[test]
fn compressed_payloads_are_refused_by_name() {
    let outcome = run(HEX_JSON, hex_lines(&recorded(true)));
    for line in 1..=4 {
        outcome.ended(1, &format!("line {line}: the payload is compressed"));
    }
    assert_eq!(outcome.text(), "");
}

#[test]
fn bad_lines_are_reported_and_the_rest_is_decoded() {
    let input = format!("zz\n{KEEPALIVE}\n\n038\n038b00\n{KEEPALIVE}00\n4745\n{KEEPALIVE}\n");
    let outcome = run(HEX_JSON, input);
    outcome
        .ended(1, "line 1: 'z' is not a hex digit")
        .ended(1, "line 4: odd number of digits")
        .ended(1, "line 5: truncated frame")
        .ended(1, "line 6: the frame ends after 12 of the line's 13 bytes")
        .ended(1, "line 7: not an SMF version 3 frame");
    assert_eq!(outcome.json(), vec![json!({"type": "keepalive"}); 2]);
}

#[test]
fn hex_is_read_as_other_tools_write_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}03 8B 00 01 0000000C 0000000C\r\n 03:8b:00:01:00:00:00:0c:00:00:00:0c";
    std::fs::write(&file, format!("{text}\n0x{KEEPALIVE}")).unwrap();
    let outcome = Process::spawn(command("decode --hex").arg(file.path())).finish();
    let expected = [1, 2, 3].map(|line| format!("line {line}: keepalive, 12 bytes\n"));
    assert_eq!(outcome.succeeded().text(), expected.concat());
}

#[test]
fn a_line_is_answered_before_the_next_arrives() {
    let decode = Process::start(HEX_JSON).fed("030e00010000000c0000000e0102\n03");
    let expected = r#"{"type":"unknown","protocol":14,"body":"0102"}"#;
    assert_eq!(decode.stdout_line(), expected);
}

#[test]
fn the_readable_form_hides_secrets_and_escapes_control_characters() {
    let clear_screen = "038d00ff000000140000001898081b5b324a9b001b5b324a";
    let outcome = run(
        "decode --hex",
        hex_lines(&recorded(false)) + "\n" + clear_screen,
    );
    let text = outcome.succeeded().text();
    for shown in [
        "\"user1\"",
        "(hidden)",
        "bytes \"hello\"",
        "{\"k\": bool false}",
    ] {
        assert!(text.contains(shown), "no {shown}");
    }
    for secret in [
        "secret",
        "example-access",
        "example-id",
        "608202dc",
        "60819906",
    ] {
        assert!(!text.contains(secret), "shows {secret}");
    }
    assert!(text.chars().all(|c| c == '\n' || !c.is_control()));
}

#[test]
fn a_raw_stream_is_decoded_up_to_where_it_breaks_off() {
    let records = recorded(false);
    let mut stream = stream_of(&records);
    assert_decoded(&run("decode --json", &stream).succeeded().json(), &records);

    let cut = format!(
        "offset {}: the input ends 2 bytes into a frame",
        stream.len()
    );
    stream.extend([3, 0x8d]);
    assert_decoded(
        &run("decode --json", &stream).ended(1, &cut).json(),
        &records,
    );
}

#[test]
fn the_wrong_input_is_named() {
    run("decode", KEEPALIVE).ended(1, "add --hex");
    run("decode /no/such/file", "").ended(1, "cannot open /no/such/file");
}
