//! Both sides of every length width and every stated limit.

use spinwire_codec::{
    Credential, DecodeError, EncodeError, Frame, MAX_FRAME_LEN, MAX_NESTING, Map, MapWriter,
    Outgoing, Payload, PreparedDestination, Stream, StreamWriter, Text, TopicError, Value,
};

use crate::{encode, view};

#[test]
fn a_field_takes_the_fewest_length_bytes_that_fit() {
    let data = vec![b'x'; 1 << 24];
    let widths = [
        (253, 1),
        (254, 2),
        (65_532, 2),
        (65_533, 3),
        (16_777_211, 3),
        (16_777_212, 4),
    ];
    for (len, width) in widths {
        // A string's NUL counts.
        let text = Text::from_bytes(&data[..len - 1]);
        for value in [Value::Bytes(&data[..len]), Value::String(text)] {
            let values = [value];
            let frame = encode(Outgoing::stream(&values)).unwrap();
            let field = &view(&frame).attachment()[5..];
            assert_eq!(usize::from(field[0] & 3) + 1, width, "{len} bytes");
            assert_eq!(field.len(), 1 + width + len);
            assert!(view(&frame).payload() == Ok(Payload::Stream(Stream::new(&values))));
        }
    }
}

#[test]
fn a_section_takes_one_two_or_four_length_bytes() {
    let data = vec![b'x'; 1 << 16];
    let header_len = |len: usize| {
        let frame = encode(Outgoing::bytes(&data[..len]).xml(&data[..len])).unwrap();
        assert_eq!(view(&frame).attachment().len(), len);
        assert_eq!(view(&frame).xml().unwrap().len(), len);
        frame.len() - 2 * len
    };
    let extra = [255, 256, 65_535, 65_536].map(|len| (header_len(len) - header_len(1)) / 2);
    assert_eq!(extra, [0, 1, 1, 3]);
}

#[test]
fn the_largest_frame_passes_and_one_more_byte_does_not() {
    let data = vec![0; MAX_FRAME_LEN];
    let room = MAX_FRAME_LEN - encode(Outgoing::default()).unwrap().len();
    let mut frame = encode(Outgoing::bytes(&data[..room])).unwrap();
    assert_eq!(view(&frame).attachment().len(), room);

    let (len, limit) = (MAX_FRAME_LEN + 1, MAX_FRAME_LEN);
    let refused = encode(Outgoing::bytes(&data[..=room])).err();
    assert_eq!(refused, Some(EncodeError::FrameTooLarge(len)));
    frame[8..12].copy_from_slice(&(len as u32).to_be_bytes());
    assert_eq!(
        Frame::parse(&frame).err(),
        Some(DecodeError::FrameTooLarge { len, limit })
    );
}

#[test]
fn names_and_headers_stop_at_their_limits() {
    let x = |len| "x".repeat(len);
    assert!(PreparedDestination::topic(&x(250)).is_ok());
    assert_eq!(
        PreparedDestination::topic(&x(251)),
        Err(TopicError::TooLong(251))
    );
    assert!(PreparedDestination::queue(&x(241)).is_ok());
    assert_eq!(
        PreparedDestination::queue(&x(242)),
        Err(TopicError::TooLong(251))
    );
    assert_eq!(PreparedDestination::topic("a\0b"), Err(TopicError::Nul));
    assert!(Credential::new(&x(189)).is_ok() && Credential::new(&x(190)).is_err());

    let limit_hit = |message| match encode(message) {
        Err(EncodeError::TooLong { limit, .. }) => Some(limit),
        _ => None,
    };
    let (long, message) = (x(1 << 24), Outgoing::default());
    assert_eq!(limit_hit(message.user_data(&[0; 37])), Some(36));
    assert_eq!(limit_hit(message.reply_to(&long[..251])), Some(250));
    assert_eq!(limit_hit(message.correlation_id(&long)), Some(0xff_ffff));
}

#[test]
fn a_full_writer_keeps_what_it_has() {
    let mut buffer = [0; 5];
    let mut writer = StreamWriter::new(&mut buffer);
    writer.push(1_u8).unwrap();
    let (needed, room) = (3, 2);
    assert_eq!(
        writer.push(2_u8),
        Err(EncodeError::BufferFull { needed, room })
    );
    writer.push(Value::Null).unwrap();
    assert_eq!(writer.finish(), Stream::new(&[Value::U8(1), Value::Null]));
}

/// Streams and maps by turns, `depth` of them, with a map outermost.
fn nested(depth: u8) -> Map<'static> {
    let inner = (1..depth)
        .rev()
        .fold(Value::Null, |inner, level| match level % 2 {
            0 => Map::new(vec![("k", inner)].leak()).into(),
            _ => Stream::new(vec![inner].leak()).into(),
        });
    Map::new(vec![("k", inner)].leak())
}

fn depth_of(value: Value<'_>) -> Result<u8, DecodeError> {
    let inner = match value {
        Value::Map(map) => map.get("k")?.unwrap(),
        Value::Stream(stream) => stream.iter().next().unwrap()?,
        _ => return Ok(0),
    };
    Ok(1 + depth_of(inner)?)
}

fn payload_map(frame: &[u8]) -> Map<'_> {
    match view(frame).payload() {
        Ok(Payload::Map(map)) => map,
        other => panic!("not a map: {other:?}"),
    }
}

#[test]
fn the_deepest_nesting_round_trips_and_one_more_is_not_sent() {
    let deepest = nested(MAX_NESTING);
    let frame = encode(Outgoing::map(deepest).properties(deepest)).unwrap();
    for map in [
        payload_map(&frame),
        view(&frame).properties().unwrap().unwrap(),
    ] {
        assert_eq!(depth_of(map.into()), Ok(MAX_NESTING));
    }

    let too_deep = nested(MAX_NESTING + 1);
    for message in [
        Outgoing::map(too_deep),
        Outgoing::default().properties(too_deep),
    ] {
        assert_eq!(encode(message), Err(EncodeError::TooDeep));
    }
    let refused = MapWriter::new(&mut [0; 1024]).insert("k", deepest);
    assert_eq!(refused, Err(EncodeError::TooDeep));
}

#[test]
fn a_received_container_counts_with_its_depth_when_it_is_wrapped() {
    for (depth, expected) in [
        (MAX_NESTING - 1, None),
        (MAX_NESTING, Some(EncodeError::TooDeep)),
    ] {
        let frame = encode(Outgoing::map(nested(depth))).unwrap();
        let wrapped = [Value::Map(payload_map(&frame))];
        assert_eq!(encode(Outgoing::stream(&wrapped)).err(), expected);
    }
}

#[test]
fn a_peer_cannot_nest_past_the_limit() {
    for depth in [u32::from(MAX_NESTING), 100_000] {
        // Bare streams, each holding the rest, which the encoder passes through unread.
        let streams = (1..=depth).rev().map(|left| (5 * left).to_be_bytes());
        let field: Vec<u8> = streams
            .flat_map(|[a, b, c, d]| [0x2f, a, b, c, d])
            .collect();
        let frame = encode(Outgoing::map(&[("k", Value::Unknown(&field))])).unwrap();
        assert_eq!(
            depth_of(payload_map(&frame).into()),
            Err(DecodeError::TooDeep)
        );
    }
}
