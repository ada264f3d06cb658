//! `decode` on packet captures, which are built here.

use etherparse::PacketBuilder;
use serde_json::{Value, json};

use crate::decode::{assert_decoded, recorded, stream_of};
use crate::process::{Outcome, run};

const ETHERNET: u32 = 1;
const RAW_IP: u32 = 101;
const BROKER_PORT: u16 = 55555;
const SECONDS: u32 = 1_735_689_600;

/// Close enough to the end of the sequence space that every stream wraps.
const FIRST_SEQUENCE: u32 = u32::MAX - 100;

/// A client's connection, from which IP packets are made.
#[derive(Clone, Copy)]
struct Client {
    port: u16,
    ipv6: bool,
    first_sequence: u32,
}

const CLIENT: Client = Client {
    port: 40000,
    ipv6: false,
    first_sequence: FIRST_SEQUENCE,
};

impl Client {
    fn packet(self, ports: [u16; 2], offset: i64, flags: Flags, payload: &[u8]) -> Vec<u8> {
        let sequence = self.first_sequence.wrapping_add(offset as u32);
        let ip = match self.ipv6 {
            true => PacketBuilder::ipv6(1_u128.to_be_bytes(), 1_u128.to_be_bytes(), 64),
            false => PacketBuilder::ipv4([127, 0, 0, 1], [127, 0, 0, 1], 64),
        };
        let tcp = ip.tcp(ports[0], ports[1], sequence, 1024);
        let tcp = match flags {
            Flags::Syn => tcp.syn(),
            Flags::Ack => tcp.ack(sequence),
            Flags::None => tcp,
        };
        let mut packet = Vec::new();
        tcp.write(&mut packet, payload).unwrap();
        packet
    }

    fn syn(self) -> Vec<u8> {
        self.packet([self.port, BROKER_PORT], -1, Flags::Syn, &[])
    }

    fn data(self, offset: usize, payload: &[u8]) -> Vec<u8> {
        self.packet(
            [self.port, BROKER_PORT],
            offset as i64,
            Flags::None,
            payload,
        )
    }

    /// The broker's acknowledgement of everything before `offset`.
    fn acknowledged(self, offset: usize) -> Vec<u8> {
        self.packet([BROKER_PORT, self.port], offset as i64, Flags::Ack, &[])
    }

    /// A SYN, then `stream` in segments of `len` bytes.
    fn sends(self, stream: &[u8], len: usize) -> Vec<Vec<u8>> {
        let segments = stream.chunks(len).enumerate();
        let segments = segments.map(|(index, bytes)| self.data(index * len, bytes));
        [self.syn()].into_iter().chain(segments).collect()
    }
}

enum Flags {
    Syn,
    Ack,
    None,
}

fn pcap(link: u32, packets: &[Vec<u8>]) -> Vec<u8> {
    let header = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 1 << 18, link];
    let mut file = header.map(u32::to_le_bytes).concat();
    for packet in packets {
        let len = packet.len() as u32;
        file.extend([SECONDS, 123_456, len, len].map(u32::to_le_bytes).concat());
        file.extend(packet);
    }
    file
}

/// Big-endian and in nanoseconds, to differ from [`pcap`] in every way.
fn pcapng(link: u32, packets: &[Vec<u8>]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let mut body: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
        body.extend(data);
        body.resize(body.len().next_multiple_of(4), 0);
        let len = (body.len() as u32 + 12).to_be_bytes();
        [&kind.to_be_bytes()[..], &len, &body, &len].concat()
    };
    let mut file = block(
        0x0a0d_0d0a,
        &[0x1a2b_3c4d, 1 << 16, u32::MAX, u32::MAX],
        &[],
    );
    let nanosecond_option = [9 << 16 | 1, 9 << 24, 0];
    file.extend(block(
        1,
        &[&[link << 16, 0][..], &nanosecond_option].concat(),
        &[],
    ));
    let time = u64::from(SECONDS) * 1_000_000_000 + 123_456_789;
    for packet in packets {
        let len = packet.len() as u32;
        file.extend(block(
            6,
            &[0, (time >> 32) as u32, time as u32, len, len],
            packet,
        ));
    }
    file
}

fn decode(packets: &[Vec<u8>]) -> Outcome {
    run("decode --json", pcap(RAW_IP, packets))
}

/// The frames, without where they were seen.
fn frames(outcome: &Outcome) -> Vec<Value> {
    let mut frames = outcome.json();
    for frame in &mut frames {
        frame.as_object_mut().unwrap().remove("capture").unwrap();
    }
    frames
}

/// Five recorded frames, and the offset at which each starts.
fn five_frames() -> (Vec<Value>, Vec<u8>, [usize; 5]) {
    let records = recorded(false)[..5].to_vec();
    let starts = std::array::from_fn(|index| stream_of(&records[..index]).len());
    let stream = stream_of(&records);
    (records, stream, starts)
}

#[test]
fn every_link_type_is_read_in_both_formats_and_both_ip_versions() {
    let (records, stream, _) = five_frames();
    for (ipv6, ether_type, host) in [(false, [8, 0], "127.0.0.1"), (true, [0x86, 0xdd], "[::1]")] {
        let links = [
            (ETHERNET, [&[0; 12][..], &ether_type].concat()),
            (
                ETHERNET,
                [&[0; 12][..], &[0x81, 0, 0, 7], &ether_type].concat(),
            ),
            (113, [&[0; 14][..], &ether_type].concat()),
            (276, [&ether_type[..], &[0; 18]].concat()),
            (0, vec![2, 0, 0, 0]),
            (RAW_IP, vec![]),
        ];
        for (link, header) in links {
            let mut packets = Client { ipv6, ..CLIENT }.sends(&stream, 100);
            packets
                .iter_mut()
                .for_each(|ip| *ip = [&header[..], ip].concat());
            for file in [pcap(link, &packets), pcapng(link, &packets)] {
                let outcome = run("decode --json", file);
                assert_decoded(&frames(outcome.succeeded()), &records);
                let sighting = json!({
                    "packet": 3,
                    "time": "2025-01-01T00:00:00.123456Z",
                    "from": format!("{host}:40000"),
                    "to": format!("{host}:55555"),
                });
                assert_eq!(outcome.json()[0]["capture"], sighting);
            }
        }
    }
}

#[test]
fn reordered_repeated_and_overlapping_segments_give_each_frame_once() {
    let records = recorded(false);
    let stream = stream_of(&records);
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut packets = CLIENT.sends(&stream, 1000);
        for _ in 0..200 {
            let start = random.usize(..stream.len() - 3000);
            let resent = CLIENT.data(start, &stream[start..][..random.usize(..3000)]);
            packets.insert(random.usize(1..packets.len()), resent);
        }
        packets[1..]
            .chunks_mut(20)
            .for_each(|some| random.shuffle(some));
        assert_decoded(&frames(decode(&packets).succeeded()), &records);
    }
}

#[test]
fn a_capture_may_start_inside_a_frame() {
    let (records, stream, starts) = five_frames();
    let outcome = decode(&CLIENT.sends(&stream, 30)[2..]);
    outcome.ended(
        0,
        &format!("starts inside a frame; skipped {} bytes", starts[1] - 30),
    );
    assert_decoded(&frames(&outcome), &records[1..]);
}

#[test]
fn a_gap_costs_only_the_frames_that_it_touches() {
    let (mut records, stream, starts) = five_frames();
    let (from, to) = (starts[1] + 20, starts[1] + 50);
    records.remove(1);
    let mut packets = CLIENT.sends(&stream[..from], 100);
    packets.push(CLIENT.data(to, &stream[to..]));
    assert_decoded(
        &frames(decode(&packets).ended(1, "30 bytes are missing")),
        &records,
    );

    // An acknowledgement shows that waiting is of no use, so these come before a later stream's.
    packets.insert(packets.len() - 1, CLIENT.acknowledged(to));
    packets.extend(Client { port: 1, ..CLIENT }.sends(&stream[..starts[1]], 1000));
    records.push(records[0].clone());
    assert_decoded(
        &frames(decode(&packets).ended(1, "30 bytes are missing")),
        &records,
    );
}

#[test]
fn a_missing_end_is_reported() {
    let (records, stream, starts) = five_frames();
    let outcome = decode(&CLIENT.sends(&stream[..starts[4] + 5], 100));
    assert_decoded(
        &frames(outcome.ended(1, "ends 5 bytes into a frame")),
        &records[..4],
    );

    let mut packets = CLIENT.sends(&stream[..starts[4]], 100);
    packets.push(CLIENT.acknowledged(stream.len()));
    assert_decoded(
        &frames(decode(&packets).ended(1, "bytes are missing")),
        &records[..4],
    );

    let file = pcap(RAW_IP, &packets);
    let outcome = run("decode --json", &file[..file.len() - 1]);
    assert_decoded(
        &frames(outcome.ended(1, "the capture is cut short")),
        &records[..4],
    );
}

#[test]
fn a_port_may_be_used_again() {
    let (records, stream, _) = five_frames();
    let again = Client {
        first_sequence: 7,
        ..CLIENT
    };
    let outcome = decode(&[CLIENT.sends(&stream, 100), again.sends(&stream, 100)].concat());
    assert_decoded(
        &frames(outcome.succeeded()),
        &[&records[..], &records].concat(),
    );
}

#[test]
fn other_traffic_is_skipped() {
    let (records, stream, _) = five_frames();
    let mut noise = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let upload = [b"PUT /frames HTTP/1.1\r\n\r\n", &stream[..]].concat();
    let mut packets = Client { port: 1, ..CLIENT }.sends(&upload, 100);
    packets.extend_from_slice(&Client { port: 2, ..CLIENT }.sends(&noise, 1400)[1..]);
    packets.push(b"not even IP".to_vec());
    decode(&packets).ended(1, "no SMF frame in");

    packets.extend(CLIENT.sends(&stream, 100));
    assert_decoded(&frames(decode(&packets).succeeded()), &records);
}

#[test]
fn an_unsupported_link_type_is_named() {
    run("decode", pcap(105, &[CLIENT.syn()])).ended(1, "link type 105");
}

#[test]
fn a_damaged_capture_never_crashes_the_decoder() {
    let packets = CLIENT.sends(&five_frames().1, 60);
    let mut random = fastrand::Rng::with_seed(2);
    for format in [pcap, pcapng].repeat(50) {
        let mut file = format(RAW_IP, &packets);
        for _ in 0..8 {
            let at = random.usize(..file.len());
            file[at] = random.u8(..);
        }
        let outcome = run("decode", file);
        assert!(matches!(outcome.status, Some(0 | 1)), "{}", outcome.stderr);
    }
}
