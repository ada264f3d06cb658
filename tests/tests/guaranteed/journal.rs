//! The publisher's journal, on real files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::{fs, thread};

use spinwire::{Context, DeliveryMode, Error, Event, Message, Outgoing, PublishError, SendError};
use spinwire_tests::{
    Client, ClosedPort, Mode, PATIENCE, Seen, assert_matches, eventually, numbered,
};
use tempfile::{TempDir, tempdir};

use crate::rig::Rig;
use crate::{MISSING, QUEUE, REACTOR_MODES, Steps, number, to_queue, without_timers};

const POLICIES: [&str; 3] = ["never", "background", "always"];
const CONTROL_FILE: &str = "log.control";
const FIRST_SEGMENT: &str = "0000000000000000.segment";
const HEADER_LEN: usize = 88;

struct Journal(TempDir);

impl Journal {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn settings(&self, more: &str) -> String {
        let folder = self.path().display();
        format!("journal={folder}&journal_segment_size=64k&{more}")
    }

    #[track_caller]
    fn open(&self, rig: &Rig, mode: Mode, settings: &str) -> Client {
        rig.connect(mode, &self.settings(settings))
    }

    /// Why it cannot be opened.
    #[track_caller]
    fn refusal(&self, rig: &Rig) -> String {
        match Client::try_connect(Mode::Detached, &rig.relay.url(), &self.settings("")) {
            Err(Error::Journal(why)) => why,
            other => panic!("expected a refusal, not {other:?}"),
        }
    }

    /// Has a session accept messages and close before the broker hears of them.
    fn strand(&self, rig: &Rig, mode: Mode, settings: &str, send: impl FnOnce(&mut Client)) {
        let mut client = self.open(rig, mode, &format!("close_timeout=1ms&{settings}"));
        rig.relay.stall();
        send(&mut client);
        assert!(client.close_and_dispatch().unacknowledged > 0);
        rig.break_link();
    }

    /// What a crash of the process would leave now.
    fn snapshot(&self) -> Self {
        let copy = Self::new();
        // First, since a segment may be added meanwhile, and must exist if this names it.
        let control = fs::read(self.path().join(CONTROL_FILE)).unwrap();
        let files = self
            .files()
            .into_iter()
            .chain([(CONTROL_FILE.into(), control)]);
        files.for_each(|(name, bytes)| fs::write(copy.path().join(name), bytes).unwrap());
        copy
    }

    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path()).unwrap().map(Result::unwrap);
        let file = |entry: fs::DirEntry| {
            Some((
                entry.file_name().into_string().ok()?,
                fs::read(entry.path()).ok()?,
            ))
        };
        entries.filter_map(file).collect()
    }

    /// The next session must send `count` messages again. Returns their outcomes.
    #[track_caller]
    fn recover(&self, rig: &Rig, mode: Mode, settings: &str, count: u64) -> Outcomes {
        let mut client = self.open(rig, mode, settings);
        client.await_outcomes(PATIENCE).unwrap();
        assert_eq!(client.counters().guaranteed_sent, count);
        let recorder = client.handler.clone();
        client.close_and_dispatch();
        let (mut outcomes, mut announced) = (Vec::new(), 0);
        while let Some(seen) = recorder.take() {
            match seen {
                Seen::Outcome(token, outcome) => outcomes.push((token, outcome)),
                Seen::Event(Event::Republishing { count }) => announced += count,
                other => panic!("unexpected {other:?}"),
            }
        }
        assert_eq!(announced, count);
        outcomes
    }
}

type Outcomes = Vec<(u64, Result<(), PublishError>)>;

fn acknowledged(tokens: Range<u64>) -> Outcomes {
    tokens.map(|token| (token, Ok(()))).collect()
}

#[test]
fn the_next_session_sends_unconfirmed_messages_under_their_old_tokens() {
    for policy in POLICIES {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            let (journal, settings) = (Journal::new(), format!("journal_sync={policy}"));
            journal.strand(&rig, mode, &settings, |client| {
                client.enqueue(QUEUE, 0..20, 5000)
            });
            assert_eq!(
                journal.recover(&rig, mode, &settings, 20),
                acknowledged(0..20)
            );
            rig.expect(QUEUE, 0..20);
            assert!(
                rig.contents(QUEUE)
                    .iter()
                    .all(|it| it.message().is_redelivered())
            );
            assert_eq!(journal.recover(&rig, mode, &settings, 0), []);
        });
    }
}

#[test]
fn a_message_is_in_the_file_when_the_call_returns() {
    for policy in POLICIES {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            let journal = Journal::new();
            let mut client = journal.open(&rig, mode, &format!("journal_sync={policy}"));
            client.enqueue(QUEUE, 0..5, 100);
            client.expect_acknowledged(0..5);
            client.enqueue(QUEUE, 5..10, 100);
            assert_eq!(
                journal.snapshot().recover(&rig, mode, "", 5),
                acknowledged(5..10)
            );
        });
    }
}

#[test]
fn an_outcome_that_was_not_polled_comes_again_after_a_crash() {
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        let journal = Journal::new();
        let mut client = journal.open(&rig, mode, "");
        client.enqueue(MISSING, [7], 8);
        client.publish_confirmed("a", "".into(), PATIENCE).unwrap();
        let outcomes = journal.snapshot().recover(&rig, mode, "", 2);
        assert_matches!(&outcomes[..], [(7, Err(PublishError::Rejected(_)))]);
        assert_matches!(client.publish_outcome(), (7, Err(_)));
        client.round_trip();
        assert_eq!(journal.snapshot().recover(&rig, mode, "", 0), []);
    });
}

#[test]
fn a_clean_close_leaves_nothing_and_old_segments_are_deleted() {
    Rig::each(|rig, mode| {
        let journal = Journal::new();
        let mut client = journal.open(&rig, mode, "");
        client.enqueue(QUEUE, 0..500, 1000);
        client.expect_acknowledged(0..500);
        eventually(|| journal.files().len() <= 4);
        // These outcomes may never be polled.
        client.enqueue(QUEUE, 500..510, 1000);
        assert!(client.close().is_clean());
        assert_eq!(journal.recover(&rig, mode, "", 0), []);
        rig.expect(QUEUE, 0..510);
    });
}

#[test]
fn a_sender_that_waits_for_the_next_segment_is_woken_in_an_outage() {
    Rig::each(|rig, mode| {
        let journal = Journal::new();
        let settings = "journal_segment_size=32k&journal_sync=never";
        journal.strand(&rig, mode, settings, |client| {
            without_timers(|number| client.enqueue(QUEUE, [number], 2000));
        });
        assert_eq!(journal.recover(&rig, mode, "", 300), acknowledged(0..300));
    });
}

#[test]
fn a_handler_on_the_reactor_can_wait_for_the_disk() {
    Rig::each_of(REACTOR_MODES, |rig, mode| {
        let journal = Journal::new();
        let mut client = journal.open(&rig, mode, "journal_sync=always");
        rig.fill(0..10, 8);
        let mut tokens = 0..;
        let forward =
            move |message: &Message<'_>, context: &mut Context<'_>| {
                Ok(context.try_publish_guaranteed(
                    "a",
                    message.attachment(),
                    tokens.next().unwrap(),
                )?)
            };
        client.bind_with(QUEUE, forward).unwrap();
        client.expect_acknowledged(0..10);
    });
}

#[test]
fn smaller_limits_than_before_lose_nothing() {
    const SMALL: &str = "guaranteed_ring_size=1k&max_outcomes=2&transmit_buffer_size=1k\
        &overflow_budget=0&journal_segment_size=4k&publish_window=3";
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        let journal = Journal::new();
        journal.strand(&rig, mode, "", |client| {
            client.enqueue(QUEUE, 0..300, 100);
            client.enqueue(QUEUE, [300], 3_000_000);
        });
        assert_eq!(
            journal.recover(&rig, mode, SMALL, 301),
            acknowledged(0..301)
        );
        rig.expect(QUEUE, 0..301);
    });
}

#[test]
fn threads_share_a_journal_in_the_order_of_the_wire() {
    let (rig, journal) = (Rig::new(), Journal::new());
    journal.strand(&rig, Mode::Detached, "", |client| {
        thread::scope(|scope| {
            for first in [0, 1000, 2000] {
                let mut session = client.handle();
                scope.spawn(move || {
                    for token in first..first + 1000 {
                        session
                            .publish_guaranteed(to_queue(), &numbered(token, 50)[..], token)
                            .unwrap();
                    }
                });
            }
        });
    });
    let outcomes = journal.recover(&rig, Mode::Detached, "", 3000);
    let mut tokens = Vec::from_iter(outcomes.into_iter().map(|(token, _)| token));
    rig.expect(QUEUE, tokens.clone());
    // A stable sort keeps each thread's own order.
    tokens.sort_by_key(|token| token / 1000);
    assert_eq!(tokens, Vec::from_iter(0..3000));
}

#[test]
fn a_refused_send_and_a_transaction_are_not_journalled() {
    let (rig, journal) = (Rig::new(), Journal::new());
    let mut accepted = 0;
    journal.strand(&rig, Mode::Inline, "guaranteed_ring_size=1k", |client| {
        let mut transacted = client.start_open_transacted().unwrap();
        client
            .publish_in(&mut transacted, to_queue(), "uncommitted".into())
            .unwrap();
        let refusal;
        (accepted, refusal) = client.enqueue_until_refused(100);
        assert_eq!(refusal, SendError::BackPressured);
    });
    assert_eq!(
        journal.recover(&rig, Mode::Inline, "", accepted),
        acknowledged(0..accepted)
    );
}

#[test]
fn a_folder_serves_one_session_at_a_time() {
    Rig::each(|rig, mode| {
        let journal = Journal::new();
        let client = journal.open(&rig, mode, "");
        assert!(journal.refusal(&rig).contains("is in use"));
        // A handle that outlives the session does not hold the folder.
        let _handle = client.handle();
        client.close();
        journal.open(&rig, mode, "");
    });
}

#[test]
fn a_failed_connect_leaves_the_messages_and_the_folder_free() {
    Rig::each(|rig, mode| {
        let journal = Journal::new();
        journal.strand(&rig, mode, "", |client| client.enqueue(QUEUE, 0..3, 8));
        let refused =
            Client::try_connect(mode, &ClosedPort::reserve().url(), &journal.settings(""));
        assert_matches!(refused, Err(Error::Connect(_)));
        assert_eq!(journal.recover(&rig, mode, "", 3), acknowledged(0..3));
    });
}

#[test]
fn damage_stops_the_session_from_opening_and_alters_nothing() {
    let (rig, journal) = (Rig::new(), Journal::new());
    journal.strand(&rig, Mode::Inline, "", |client| {
        client.enqueue(QUEUE, 0..3, 100)
    });
    let (path, intact) = (journal.path().join(FIRST_SEGMENT), journal.files());
    let mut damaged = intact[FIRST_SEGMENT].clone();
    damaged[HEADER_LEN + 50] ^= 1;
    fs::write(&path, damaged).unwrap();
    let before = journal.files();
    let why = journal.refusal(&rig);
    assert!(
        why.contains(FIRST_SEGMENT) && why.contains("damaged at offset 88"),
        "{why}"
    );
    assert!(journal.files() == before && rig.depth() == 0);

    fs::write(path, &intact[FIRST_SEGMENT]).unwrap();
    assert_eq!(
        journal.recover(&rig, Mode::Inline, "", 3),
        acknowledged(0..3)
    );
}

/// A file's name and size on one line, then its bytes up to the zeroes with which it ends.
fn fixture() -> Journal {
    let journal = Journal::new();
    for file in include_str!("journal-1.hex").split("\n\n") {
        let (title, digits) = file.split_once('\n').unwrap_or((file, ""));
        let (name, size) = title.split_once(' ').unwrap();
        let mut bytes = hex::decode(digits.replace([' ', '\n'], "")).unwrap();
        bytes.resize(size.parse().unwrap(), 0);
        fs::write(journal.path().join(name), bytes).unwrap();
    }
    journal
}

#[test]
fn format_version_1_is_written_as_the_fixture_has_it() {
    let (rig, journal) = (Rig::new(), Journal::new());
    let settings =
        "journal_segment_size=1k&journal_sync=never&generate_sequence_number=on&close_timeout=1ms";
    let mut client = journal.open(&rig, Mode::Inline, settings);
    let request = Outgoing::default().reply_to(to_queue());
    client.publish_guaranteed(to_queue(), request, 1).unwrap();
    client.expect_acknowledged([1]);
    rig.relay.stall();
    let [second, third, fourth] = [2, 3, 4].map(|number| numbered(number, 8));
    client
        .publish_guaranteed(to_queue(), Outgoing::bytes(&second), 0x0102_0304_0506_0708)
        .unwrap();
    client
        .publish_guaranteed(to_queue(), Outgoing::bytes(&third).persistent(false), 3)
        .unwrap();
    // A reply has no token.
    client
        .handle()
        .reply(&rig.contents(QUEUE)[0].message(), &fourth[..])
        .unwrap();
    client.close();
    let entries = |journal: Journal| hex::encode(&journal.files()[FIRST_SEGMENT][HEADER_LEN..]);
    assert_eq!(entries(journal), entries(fixture()));
}

#[test]
fn format_version_1_is_read_from_the_fixture() {
    let rig = Rig::new();
    let outcomes = fixture().recover(&rig, Mode::Inline, "", 3);
    assert_eq!(outcomes, [(0x0102_0304_0506_0708, Ok(())), (3, Ok(()))]);
    let queued = rig.contents(QUEUE);
    let found = queued
        .iter()
        .map(|it| (number(it), it.message().delivery_mode()));
    use DeliveryMode::{NonPersistent, Persistent};
    assert_eq!(
        Vec::from_iter(found),
        [(2, Persistent), (3, NonPersistent), (4, Persistent)]
    );
}
