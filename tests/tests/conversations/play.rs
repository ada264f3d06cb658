//! Going through a recorded conversation: the broker's frames are sent, and the client's compared.
//!
//! Frames go by the numbers in their names. None can be passed over, and to depart from one a test
//! must name the entry of `docs/differences.md` that allows it.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use serde_json::Value;
use spinwire_codec::assured::{Ack, AssuredCtrl, Message};
use spinwire_codec::{GuaranteedHeader, LoginResponse};
use spinwire_tests::{Peer, encode};

use crate::coverage::{cite, note_played};
use crate::frames::{USUAL, accepted, control, describe, header_of, offer, reframe, retag, tag_of};
use crate::rig::Rig;

pub(crate) struct Recorded {
    pub(crate) conversation: String,
    name: String,
    pub(crate) is_from_broker: bool,
    pub(crate) bytes: Vec<u8>,
    /// With the type of its message, since the vendor's client counts each type's tags apart.
    tag: Option<(String, u32)>,
}

pub(crate) static RECORDED: LazyLock<Vec<Recorded>> = LazyLock::new(|| {
    let parse = |line| {
        let json: Value = serde_json::from_str(line).unwrap();
        let tag = json["expect"]["correlation_tag"].as_u64();
        Recorded {
            conversation: json["conversation"].as_str().unwrap().into(),
            name: json["name"].as_str().unwrap().into(),
            is_from_broker: json["from"] == "broker",
            bytes: hex::decode(json["hex"].as_str().unwrap()).unwrap(),
            tag: tag.map(|tag| (json["expect"]["ad_type"].to_string(), tag as u32)),
        }
    };
    let lines = include_str!("../../data/guaranteed.jsonl").lines();
    lines.map(parse).collect()
});

/// The broker's end of a connection.
pub(crate) trait End {
    fn write(&mut self, bytes: &[u8]);
    fn frame(&mut self) -> Vec<u8>;
    fn expect_silence(&mut self);
    fn expect_nothing_else(&mut self);
}

impl End for Rig {
    fn write(&mut self, bytes: &[u8]) {
        self.write(bytes);
    }

    #[track_caller]
    fn frame(&mut self) -> Vec<u8> {
        self.frame()
    }

    #[track_caller]
    fn expect_silence(&mut self) {
        self.expect_silence();
    }

    #[track_caller]
    fn expect_nothing_else(&mut self) {
        self.expect_nothing_else();
    }
}

impl End for Peer {
    fn write(&mut self, bytes: &[u8]) {
        self.write(bytes);
    }

    fn frame(&mut self) -> Vec<u8> {
        self.frame()
    }

    /// A socket cannot tell. A frame too many fails the next comparison instead.
    fn expect_silence(&mut self) {}

    /// The client must be closing.
    fn expect_nothing_else(&mut self) {
        assert_eq!(self.serve(), None);
        self.finish_sending();
    }
}

pub(crate) struct Play<E = Rig> {
    end: E,
    frames: Vec<&'static Recorded>,
    played: usize,
    /// Ours for each of the vendor's.
    tags: HashMap<&'static (String, u32), u32>,
}

impl Play {
    /// A conversation in which no ordinary publisher flow is opened.
    pub(crate) fn consumer(conversation: &str) -> Self {
        Self::offering(conversation, offer(USUAL, 4))
    }

    /// The same, with another broker.
    pub(crate) fn offering(conversation: &str, offer: LoginResponse<'static>) -> Self {
        Self::over(Rig::connect(offer, "publish_window=0"), conversation)
    }

    /// A conversation that starts with the opening of the publisher flow, which is played.
    pub(crate) fn publisher(conversation: &str, version: u8) -> Self {
        let rig = Rig::connect(offer(USUAL, version), "publish_window=50");
        let mut play = Self::over(rig, conversation);
        play.through(2);
        play
    }

    /// After frame `number`, the client sends a control message that the vendor's did not.
    #[track_caller]
    pub(crate) fn adds(&mut self, number: usize, entry: &'static str, message: Message<'_>) {
        cite(entry);
        self.through(number);
        self.end.expect(message);
    }
}

impl<E: End> Play<E> {
    pub(crate) fn over(end: E, conversation: &str) -> Self {
        let is_wanted = |frame: &&Recorded| frame.conversation == conversation;
        Self {
            end,
            frames: RECORDED.iter().filter(is_wanted).collect(),
            played: 0,
            tags: HashMap::new(),
        }
    }

    fn recorded(&self, number: usize) -> &'static Recorded {
        let frame = self.frames[number - 1];
        assert!(frame.name.starts_with(&format!("{number:02}-")));
        frame
    }

    pub(crate) fn bytes(&self, number: usize) -> &'static [u8] {
        &self.recorded(number).bytes
    }

    pub(crate) fn control(&self, number: usize) -> Message<'static> {
        control(self.bytes(number)).unwrap().message
    }

    /// The tag that our client last used in place of this frame's.
    pub(crate) fn our_tag(&self, number: usize) -> u32 {
        self.tags[self.recorded(number).tag.as_ref().unwrap()]
    }

    /// Plays up to and including frame `number`, as recorded.
    #[track_caller]
    pub(crate) fn through(&mut self, number: usize) {
        assert!(self.played <= number, "that frame has been played");
        let mut was_from_broker = false;
        while self.played < number {
            self.played += 1;
            let is_from_broker = self.recorded(self.played).is_from_broker;
            if is_from_broker && !was_from_broker {
                self.end.expect_silence();
            }
            self.again(self.played);
            was_from_broker = is_from_broker;
        }
    }

    /// Plays a frame out of its turn.
    #[track_caller]
    pub(crate) fn again(&mut self, number: usize) {
        let frame = self.recorded(number);
        match (frame.is_from_broker, &frame.tag) {
            (false, _) => self.compare(frame, &frame.bytes),
            (true, None) => self.end.write(&frame.bytes),
            (true, Some(tag)) => self.end.write(&retag(&frame.bytes, tag.1, self.tags[tag])),
        }
    }

    /// Plays frame `number` after the one that follows it: the two crossed on the way.
    #[track_caller]
    pub(crate) fn crosses(&mut self, number: usize) {
        self.through(number - 1);
        let [first, second] = [number, number + 1].map(|it| self.recorded(it).is_from_broker);
        assert!(first && !second);
        self.played += 2;
        self.again(number + 1);
        self.again(number);
    }

    #[track_caller]
    fn compare(&mut self, recorded: &'static Recorded, expected: &[u8]) {
        let ours = self.end.frame();
        let expected = match recorded.tag.as_ref().zip(tag_of(&ours)) {
            Some((theirs, tag)) => {
                self.tags.insert(theirs, tag);
                retag(expected, theirs.1, tag)
            }
            None => expected.into(),
        };
        assert_eq!(describe(&ours), describe(&expected), "{}", recorded.name);
    }

    /// The client does not send frame `number`.
    #[track_caller]
    pub(crate) fn omits(&mut self, number: usize, entry: &'static str) {
        cite(entry);
        self.through(number - 1);
        assert!(!self.recorded(number).is_from_broker);
        self.played += 1;
    }

    #[track_caller]
    fn replaces(&mut self, number: usize, entry: &'static str, ours: &[u8]) {
        assert_ne!(ours, self.bytes(number), "that is no difference");
        self.omits(number, entry);
        self.compare(self.recorded(number), ours);
    }

    /// The client sends `message` in place of frame `number`.
    #[track_caller]
    pub(crate) fn differs(&mut self, number: usize, entry: &'static str, message: Message<'_>) {
        let theirs = control(self.bytes(number)).unwrap();
        self.replaces(number, entry, &encode(&AssuredCtrl { message, ..theirs }));
    }

    /// The client sends this ack with other ranges, each given as its first and last id.
    #[track_caller]
    pub(crate) fn acks(&mut self, number: usize, runs: &[(u64, u64)]) {
        let (Message::Ack(theirs), runs) = (self.control(number), accepted(runs)) else {
            panic!("frame {number} is no ack");
        };
        let ranges = runs[..].into();
        self.differs(number, "Ack ranges", Message::Ack(Ack { ranges, ..theirs }));
    }

    /// The client sends this message with a request to be acknowledged at once.
    #[track_caller]
    pub(crate) fn ends_burst(&mut self, number: usize) {
        let header = GuaranteedHeader {
            ack_immediately: true,
            ..header_of(self.bytes(number))
        };
        let ours = reframe(self.bytes(number), header);
        self.replaces(number, "End of a burst", &ours);
    }

    /// Every frame has been played, and the test has looked at all that happened.
    #[track_caller]
    pub(crate) fn finish(mut self) -> E {
        assert_eq!(self.played, self.frames.len(), "frames are left");
        self.end.expect_nothing_else();
        note_played(&self.frames[0].conversation);
        self.end
    }
}

impl<E> Deref for Play<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.end
    }
}

impl<E> DerefMut for Play<E> {
    fn deref_mut(&mut self) -> &mut E {
        &mut self.end
    }
}
