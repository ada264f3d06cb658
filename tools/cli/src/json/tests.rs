use bumpalo::Bump;
use serde_json::{Value, json};
use spinwire_codec::{Destination, Encoder, Stamps};

use super::*;

const MESSAGES: &str = include_str!("../../../../tests/data/messages.jsonl");

fn encode(line: &str, stamps: &Stamps<'_>) -> Result<Vec<u8>> {
    let (message, arena) = (parse::<Message<'_>>(line.as_bytes())?, Bump::new());
    let (destination, outgoing) = (message.destination()?, message.to_wire(&arena)?);
    let encoder = Encoder::new(&destination, &outgoing, stamps)?;
    let mut frame = vec![0; encoder.frame_len()];
    encoder.write(&mut frame);
    Ok(frame)
}

fn decode(frame: &[u8]) -> String {
    let frame = Frame::of(codec::Frame::parse(frame).unwrap()).unwrap();
    serde_json::to_string(&frame).unwrap()
}

fn uncompressed_messages() -> impl Iterator<Item = Value> {
    let records = MESSAGES.lines().map(serde_json::from_str::<Value>);
    records
        .map(Result::unwrap)
        .filter(|record| record["expect"]["payload_compressed"].is_null())
}

/// A message to the topic `t` with these members.
fn with(members: &str) -> String {
    format!(r#"{{"destination":{{"topic":"t"}},{members}}}"#)
}

#[test]
fn recorded_client_messages_encode_byte_for_byte() {
    let mut count = 0;
    for record in uncompressed_messages().filter(|record| record["from"] == "client") {
        let (name, expect) = (record["name"].as_str().unwrap(), &record["expect"]);
        let mut stamps = Stamps::NONE;
        // In these two, the library added the headers and not the application.
        if matches!(name, "request" | "semp_request") {
            stamps.reply_to = expect["reply_to"]["topic"].as_str().map(Destination::topic);
            stamps.correlation_id = expect["correlation_id"].as_str().map(Into::into);
        }
        let frame = encode(&expect.to_string(), &stamps).unwrap();
        assert_eq!(const_hex::encode(frame), record["hex"], "{name}");
        count += 1;
    }
    assert_eq!(count, 90);
}

#[test]
fn all_that_is_printed_can_be_sent_again() {
    for record in uncompressed_messages() {
        let printed = decode(&const_hex::decode(record["hex"].as_str().unwrap()).unwrap());
        let resent = decode(&encode(&printed, &Stamps::NONE).unwrap());

        let mut expected = record["expect"].as_object().unwrap().clone();
        expected.remove("discard_indication");
        expected.remove("topic_sequence_number");
        expected.entry("priority").or_insert(json!(4));
        let resent: Value = serde_json::from_str(&resent).unwrap();
        assert_eq!(resent, Value::Object(expected), "{}", record["name"]);
    }
}

#[test]
fn unknown_fields_escapes_and_inexact_floats_survive() {
    let values = r#"{"unknown":"fc0307"},{"string":"\"\n\u0000"},{"f32":0.10000000149011612}"#;
    let line = with(&format!(
        r#""payload":{{"stream":[{values}]}},"priority":4"#
    ));
    assert_eq!(decode(&encode(&line, &Stamps::NONE).unwrap()), line);
}

#[test]
fn nesting_stops_at_the_limit() {
    let nested = |depth: usize| {
        let (open, close) = (r#"{"map":[["k","#.repeat(depth), "]]}".repeat(depth));
        with(&format!(
            r#""payload":{open}{{"null":null}}{close},"priority":4"#
        ))
    };
    for depth in [65, 100_000] {
        let error = encode(&nested(depth), &Stamps::NONE).unwrap_err();
        assert!(error.to_string().contains("nest more than 64 deep"));
    }
    let deepest = nested(64);
    assert_eq!(decode(&encode(&deepest, &Stamps::NONE).unwrap()), deepest);
}

#[test]
fn a_refusal_names_the_key_and_the_cause() {
    let property = |value: &str| with(&format!(r#""user_properties":[["k",{value}]]"#));
    let long = "ab".repeat(126);
    #[rustfmt::skip]
    let cases = [
        (with(r#""prioritty":1"#), "prioritty: unknown field"),
        (with(r#""priority":256"#), "priority: invalid value: integer `256`"),
        (with(r#""priority":1,"priority":2"#), "duplicate field `priority`"),
        (with(r#""ttl_ms":-1"#), "ttl_ms: invalid value"),
        (with(r#""sequence_number":1.5"#), "sequence_number: invalid type"),
        (with(r#""cos":0"#), "cos: expected 1, 2 or 3"),
        (with(r#""payload":{"bytes":"abc"}"#), "payload.bytes: not hex"),
        (with(r#""payload":{"text":"a"}"#), "payload: unknown variant `text`"),
        (with(r#""payload":"a""#), "payload: unknown variant `a`"),
        (with(r#""payload":{"string":"a","bytes":"00"}"#), "payload: "),
        (with(r#""payload":{"map":[["",{"u8":1}]]}"#), "payload: a map key is empty"),
        (with(r#""payload_compressed":true"#), "payload_compressed: "),
        (with(r#""delivery_mode":"durable""#), "delivery_mode: unknown variant `durable`"),
        (with(&format!(r#""user_data":"{long}""#)), "user_data: the user data is 126 bytes"),
        (with(&format!(r#""reply_to":{{"topic":"{long}"}}"#)), "reply_to: the destination name"),
        (with(r#""creation_context":{"trace_id":"00"}"#), "creation_context.trace_id: expected 32"),
        (property(r#"{"i8":128}"#), "user_properties[0][1].i8: invalid value"),
        (property(r#"{"f32":1e39}"#), "user_properties[0][1].f32: invalid value"),
        (property(r#"{"unknown":"fc09"}"#), "user_properties[0][1].unknown: expected one field"),
        (r#"{"destination":{"topic":""}}"#.into(), "destination: the topic or queue name is empty"),
        (r#"{"destination":{"temp_queue":"q"}}"#.into(), "destination: a temporary topic starts"),
        ("{}".into(), "destination: missing"),
        ("{} {}".into(), "trailing characters at column 4"),
        ("[]".into(), "expected a JSON object"),
    ];
    for (line, expected) in cases {
        let error = format!("{:#}", encode(&line, &Stamps::NONE).unwrap_err());
        assert!(error.starts_with(expected), "{line} gave: {error}");
    }
}
