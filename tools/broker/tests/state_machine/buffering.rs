//! Slow subscribers, and clients that do not read their responses.

use spinwire_broker::protocol::Status;
use spinwire_codec::Keepalive;

use crate::support::{encode, message};
use crate::{World, describe_all};

#[test]
fn a_full_buffer_drops_the_oldest_whole_messages_and_responses_go_first() {
    let len = message("t", "0").len();
    let mut world = World::with(|config| config.subscriber_buffer = len);
    let id = world.subscriber(&["t"]);
    world.send(id, &message("t", "0"));
    let mut stream = world.take(id, 5);
    for number in 1..=9 {
        world.send(id, &message("t", number.to_string()));
    }
    world.send(id, &encode(&Keepalive));
    stream.extend(world.take(id, usize::MAX));
    assert_eq!(
        describe_all(&stream),
        ["t: 0", "keepalive", "[gap] t: 7", "t: 8", "t: 9"]
    );
    assert_eq!(world.core.counters().messages_discarded, 6);
    assert_eq!(world.ask(id, &message("t", "next")), ["t: next"]);
}

#[test]
fn any_pattern_of_reads_and_writes_keeps_frames_whole_and_marks_exactly_the_gaps() {
    const COUNT: u64 = 600;
    let mut discarded = 0;
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let limit = rng.usize(..40_000);
        let mut world = World::with(|config| config.subscriber_buffer = limit);
        let id = world.subscriber(&["t"]);
        let mut input = Vec::new();
        for number in 0..COUNT {
            input.extend(message(
                "t",
                format!("{number:0width$}", width = rng.usize(..900)),
            ));
            if number % 50 == 0 {
                input.extend(encode(&Keepalive));
            }
        }

        let (mut unsent, mut stream) = (&input[..], Vec::new());
        let (most_in, most_out) = (rng.usize(1..3000), rng.usize(1..3000));
        while !unsent.is_empty() {
            let len = rng.usize(..=most_in.min(unsent.len()));
            world.send(id, unsent.split_off(..len).unwrap());
            stream.extend(world.take(id, rng.usize(..most_out)));
            world.wait(rng.u64(..2));
        }
        let backlog = world.take(id, usize::MAX);
        assert!(backlog.len() < limit + 3000, "seed {seed}");
        stream.extend(backlog);

        let (keepalives, messages): (Vec<_>, Vec<_>) =
            (describe_all(&stream).into_iter()).partition(|line| line == "keepalive");
        let mut next = 0;
        for line in &messages {
            let number: u64 = line.rsplit_once(' ').unwrap().1.parse().unwrap();
            assert!(number >= next, "seed {seed}");
            assert_eq!(line.starts_with("[gap]"), number > next, "seed {seed}");
            next = number + 1;
        }
        let counters = world.core.counters();
        assert_eq!((next, keepalives.len()), (COUNT, 12), "seed {seed}");
        assert_eq!(counters.messages_out, messages.len() as u64, "seed {seed}");
        assert_eq!(counters.messages_out + counters.messages_discarded, COUNT);
        discarded += counters.messages_discarded;
    }
    assert!(discarded > COUNT, "the buffer hardly ever filled");
}

#[test]
fn a_half_written_large_message_is_not_taken_for_unread_responses() {
    let mut world = World::new();
    let id = world.subscriber(&["t"]);
    world.send(id, &message("t", vec![b'x'; 2 << 20]));
    world.take(id, 1);
    world.send(id, &encode(&Keepalive));
    assert_eq!(world.core.status(id), Status::Open);
}

#[test]
fn memory_returns_after_a_burst_while_light_traffic_goes_on() {
    let mut world = World::new();
    let id = world.subscriber(&["t"]);
    for part in message("t", vec![0; 4 << 20]).chunks(1 << 16) {
        world.send(id, part);
    }
    world.take(id, usize::MAX);
    world.wait(1);
    assert!(world.core.counters().buffer_bytes > 8 << 20);
    for _ in 0..4 {
        assert_eq!(world.ask(id, &message("t", "x")), ["t: x"]);
        world.wait(1);
    }
    assert!(world.core.counters().buffer_bytes < 64 << 10);
}

#[test]
fn the_end_of_input_frees_the_place_and_leaves_only_what_is_owed() {
    let mut world = World::new();
    let id = world.subscriber(&["t"]);
    world.send(
        id,
        &[message("t", "begun"), message("t", "unsent")].concat(),
    );
    let mut stream = world.take(id, 1);
    world.send(id, &message("#P2P/QUE/q", ""));
    world.core.handle_end_of_input(id, world.now);

    let counters = world.core.counters();
    assert_eq!((counters.clients, counters.messages_abandoned), (0, 1));
    assert_eq!(world.core.status(id), Status::Closing);
    stream.extend(world.take(id, usize::MAX));
    assert_eq!(
        describe_all(&stream),
        ["t: begun", "rejected 400 Queue Not Found"]
    );
}
