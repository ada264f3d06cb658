//! A stream gives the same frames however it is cut into reads.

use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample;
use spinwire_codec::{DecodeError, Frame, MAX_FRAME_LEN, Split};

use crate::{recorded, seeded};

static FRAMES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(recorded::small_frames);

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_reads_give_the_same_frames(
        sent in vec(sample::select(&FRAMES[..]), 1..12),
        read_lens in vec(prop_oneof![1..4_usize, 1..400_usize], 1..20),
    ) {
        let stream = sent.concat();
        let (mut unread, mut buffer, mut received) = (&stream[..], Vec::new(), Vec::new());
        let mut read_lens = read_lens.iter().cycle();
        loop {
            match Frame::split(&buffer, MAX_FRAME_LEN).unwrap() {
                Split::Frame(frame) => {
                    let len = frame.as_bytes().len();
                    received.push(buffer.drain(..len).collect::<Vec<_>>());
                }
                Split::Partial { .. } if unread.is_empty() => break,
                Split::Partial { .. } => {
                    let len = unread.len().min(*read_lens.next().unwrap());
                    buffer.extend(unread.split_off(..len).unwrap());
                }
            }
        }
        prop_assert_eq!(received, sent);
    }
}

#[test]
fn every_prefix_says_how_much_is_needed() {
    for frame in &*FRAMES {
        for len in 0..frame.len() {
            let expected = if len < 12 { 12 } else { frame.len() };
            let split = Frame::split(&frame[..len], MAX_FRAME_LEN);
            assert!(matches!(split, Ok(Split::Partial { needed }) if needed == expected));
            let error = Frame::parse(&frame[..len]).unwrap_err();
            assert_eq!(error, DecodeError::Truncated("frame"));
        }
    }
}

#[test]
fn a_bad_header_is_refused_before_the_body_arrives() {
    let refusal = |header: u32, frame: u32| {
        let words = [
            [3, 0x8d, 0, 0xff],
            header.to_be_bytes(),
            frame.to_be_bytes(),
        ];
        Frame::split(words.as_flattened(), 100).err()
    };
    assert_eq!(refusal(12, 100), None);
    let (len, limit) = (101, 100);
    assert_eq!(
        refusal(12, 101),
        Some(DecodeError::FrameTooLarge { len, limit })
    );
    for (header, frame) in [(11, 50), (51, 50), (0, 0)] {
        assert_eq!(
            refusal(header, frame),
            Some(DecodeError::HeaderLength { header, frame })
        );
    }
    assert_eq!(
        Frame::split(b"G", 100).err(),
        Some(DecodeError::NotSmf(b'G'))
    );
}
