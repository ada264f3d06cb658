//! Guaranteed messages: publishing, consuming, transactions and the journal.

use std::collections::VecDeque;
use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Barrier, Condvar, Mutex};

use spinwire::{
    AckMode, Context, Destination, Endpoint, Flow, FlowConfig, Handler, Message, Outgoing,
    PublishError, Receipt, Settlement,
};
use spinwire_tests::{Client, Mode, PATIENCE, number_of, together, url};

use crate::messages::{payload, read_rich, with_rich};
use crate::{Cases, Setup};

const TOPIC: &str = "orders/new";
/// Enough for every ring to wrap, and for a flow's history to fill.
const SOME: u64 = 20_000;
const SMALL_RINGS: &str = "guaranteed_ring_size=512k&dispatch_ring_size=512k&max_outcomes=2048";
/// The messages under way at once.
const BURST: u64 = 1000;

pub(crate) fn add_cases(cases: &mut Cases) {
    let main = &Mode::MAIN;
    cases.in_modes(&Mode::ALL, SOME, "guaranteed, published", |setup| {
        publish(setup, "")
    });
    cases.in_modes(main, SOME, "guaranteed, rejected", rejections);
    cases.in_modes(main, 1000, "guaranteed, confirmed one by one", confirmed);
    cases.in_modes(
        main,
        2000,
        "guaranteed, through a full 1 KiB ring",
        |setup| publish(setup, "guaranteed_ring_size=1k&generate_sequence_number=on"),
    );
    cases.in_modes(main, 100_000, "guaranteed, rich, both ways", rich);
    cases.in_modes(
        &Mode::ALL,
        SOME,
        "guaranteed, acked after the handler",
        |setup| consume(setup, AckMode::AfterHandler, |_| true),
    );
    cases.in_modes(main, SOME, "guaranteed, acked on receipt", |setup| {
        consume(setup, AckMode::OnReceipt, |_| true)
    });
    cases.in_modes(main, SOME, "guaranteed, acked lazily", |setup| {
        consume(setup, AckMode::Lazy, |_| true)
    });
    cases.in_modes(main, SOME, "guaranteed, settled in every way", |setup| {
        consume(setup, AckMode::Manual, settle_in_every_way)
    });
    cases.in_modes(main, SOME, "guaranteed, settled by a worker", by_a_worker);
    cases.in_modes(main, SOME, "guaranteed, in transactions", transactions);
    cases.in_modes(
        main,
        1000,
        "guaranteed, journalled, never synced",
        |setup| journalled(setup, "never"),
    );
    cases.in_modes(
        main,
        1000,
        "guaranteed, journalled, synced behind",
        |setup| journalled(setup, "background"),
    );
    cases.in_modes(
        main,
        300,
        "guaranteed, journalled, always synced",
        |setup| journalled(setup, "always"),
    );
}

#[derive(Default)]
struct Tally {
    outcomes: AtomicU64,
    rejections: AtomicU64,
    consumed: AtomicU64,
}

/// Counts outcomes, which must come in order.
#[derive(Clone, Default)]
struct Book(Arc<Tally>);

impl Handler for Book {
    fn on_outcome(&mut self, token: u64, outcome: Result<(), &PublishError>, _: &mut Context<'_>) {
        self.0
            .rejections
            .fetch_add(outcome.is_err().into(), Release);
        assert_eq!(token, self.0.outcomes.fetch_add(1, Release));
    }
}

fn connect(setup: Setup<'_>, settings: &str) -> Client<Book> {
    let url = url(setup.broker, &format!("{SMALL_RINGS}&{settings}"));
    Client::with_handler(setup.mode, &url, Book::default()).unwrap()
}

/// A queue of the session's own, which attracts [`TOPIC`].
fn own_queue() -> FlowConfig {
    FlowConfig::new(Endpoint::temporary_queue()).subscription(TOPIC)
}

fn send_bare(client: &mut Client<Book>, number: u64) {
    let payload = payload(number);
    client
        .publish_guaranteed(TOPIC, Outgoing::bytes(&payload), number)
        .unwrap();
}

/// After each burst, waits until its outcomes are in and `progress` has caught up.
fn bursts(
    setup: Setup<'_>,
    client: &mut Client<Book>,
    progress: fn(&Tally) -> &AtomicU64,
    mut send: impl FnMut(&mut Client<Book>, u64),
) -> u64 {
    setup.measure(|numbers| {
        for sent in numbers.start + 1..=numbers.end {
            send(client, sent - 1);
            if sent % BURST == 0 || sent == numbers.end {
                let counts = |it: &Tally| [&it.outcomes, progress(it)].map(|it| it.load(Acquire));
                client.dispatch_until(|book| counts(&book.0) == [sent; 2]);
            }
        }
    })
}

fn publish(setup: Setup<'_>, settings: &str) -> u64 {
    let mut client = connect(setup, settings);
    let counted = bursts(setup, &mut client, |it| &it.outcomes, send_bare);
    assert!(client.close().is_clean());
    counted
}

fn rejections(setup: Setup<'_>) -> u64 {
    let send = |client: &mut Client<Book>, number| {
        let missing = Destination::queue("missing");
        client
            .publish_guaranteed(missing, Outgoing::default(), number)
            .unwrap();
    };
    bursts(setup, &mut connect(setup, ""), |it| &it.rejections, send)
}

fn confirmed(setup: Setup<'_>) -> u64 {
    let mut client = connect(setup, "");
    setup.measure(|numbers| {
        for payload in numbers.map(payload) {
            client
                .publish_confirmed(TOPIC, Outgoing::bytes(&payload), PATIENCE)
                .unwrap();
        }
    })
}

/// `handle` says whether the message is done with.
fn consumer(
    setup: Setup<'_>,
    ack_mode: AckMode,
    mut handle: impl FnMut(&Message<'_>) -> bool + Send + 'static,
) -> (Client<Book>, Flow) {
    let mut client = connect(setup, "");
    let Book(tally) = client.handler.clone();
    let flow = client.bind_with(own_queue().ack_mode(ack_mode), move |message, _| {
        tally.consumed.fetch_add(handle(message).into(), Release);
        Ok(())
    });
    (client, flow.unwrap())
}

fn consume(setup: Setup<'_>, ack_mode: AckMode, handle: fn(&Message<'_>) -> bool) -> u64 {
    let (mut client, _) = consumer(setup, ack_mode, handle);
    bursts(setup, &mut client, |it| &it.consumed, send_bare)
}

fn rich(setup: Setup<'_>) -> u64 {
    let mut next = 0..;
    let (mut client, _) = consumer(setup, AckMode::default(), move |message| {
        assert_eq!(Some(read_rich(message)), next.next());
        assert!(message.replication_group_message_id().is_some());
        !message.is_redelivered()
    });
    bursts(
        setup,
        &mut client,
        |it| &it.consumed,
        |client, number| {
            with_rich(number, |message| {
                client.publish_guaranteed(TOPIC, message, number).unwrap()
            });
        },
    )
}

fn settle_in_every_way(message: &Message<'_>) -> bool {
    let settlement = match number_of(message.attachment()) % 3 {
        0 if !message.is_redelivered() => Settlement::Failed,
        1 => Settlement::Rejected,
        _ => Settlement::Accepted,
    };
    message.settle(settlement).unwrap();
    settlement != Settlement::Failed
}

/// Receipts on their way to a worker. A channel would allocate when it first has to wait.
struct HandOver(Mutex<VecDeque<Option<Receipt>>>, Condvar);

impl HandOver {
    fn give(&self, receipt: Option<Receipt>) {
        self.0.lock().unwrap().push_back(receipt);
        self.1.notify_one();
    }

    fn take(&self) -> Option<Receipt> {
        let waiting = self
            .1
            .wait_while(self.0.lock().unwrap(), |it| it.is_empty());
        waiting.unwrap().pop_front().flatten()
    }
}

fn by_a_worker(setup: Setup<'_>) -> u64 {
    let waiting = Mutex::new(VecDeque::with_capacity(2 * SOME as usize));
    let hand_over = Arc::new(HandOver(waiting, Condvar::new()));
    let to_worker = Arc::clone(&hand_over);
    let (mut client, flow) = consumer(setup, AckMode::Manual, move |message| {
        to_worker.give(message.receipt());
        true
    });
    // A thread allocates as it starts, so counting waits for that.
    let started = Barrier::new(2);
    let count = || {
        started.wait();
        let counted = bursts(setup, &mut client, |it| &it.consumed, send_bare);
        hand_over.give(None);
        counted
    };
    let work = || {
        started.wait();
        while let Some(receipt) = hand_over.take() {
            flow.settle(receipt, Settlement::Accepted).unwrap();
        }
    };
    together(count, work).0
}

/// Moves messages in tens, and rolls back the first attempt at every fifth ten.
fn transactions(setup: Setup<'_>) -> u64 {
    let mut client = connect(setup, "");
    let mut transacted = client.open_transacted().unwrap();
    client.bind_in(&mut transacted, own_queue()).unwrap();
    bursts(
        setup,
        &mut client,
        |it| &it.outcomes,
        |client, last| {
            send_bare(client, last);
            let attempts: &[bool] = match last {
                _ if last % 50 == 49 => &[false, true],
                _ if last % 10 == 9 => &[true],
                _ => &[],
            };
            for &commits in attempts {
                for number in last - 9..=last {
                    let order = client
                        .receive_in(&mut transacted, PATIENCE)
                        .unwrap()
                        .unwrap();
                    let payload = order.message().attachment();
                    assert_eq!(number_of(payload), number);
                    client
                        .publish_in(&mut transacted, "fills", Outgoing::bytes(payload))
                        .unwrap();
                }
                match commits {
                    true => client.commit(&mut transacted).unwrap(),
                    false => client.rollback(&mut transacted).unwrap(),
                }
            }
        },
    )
}

/// A segment holds about fifty messages, so the warm-up waits for the journal's thread to start.
fn journalled(setup: Setup<'_>, policy: &str) -> u64 {
    let (folder, size) = (tempfile::tempdir().unwrap(), 8 << 10);
    let path = folder.path().display();
    let counted = publish(
        setup,
        &format!("journal={path}&journal_sync={policy}&journal_segment_size={size}"),
    );
    let base =
        |entry: fs::DirEntry| u64::from_str_radix(entry.path().file_stem()?.to_str()?, 16).ok();
    let newest = fs::read_dir(&folder)
        .unwrap()
        .flatten()
        .filter_map(base)
        .max();
    assert!(newest > Some(4 * size), "the journal did not roll over");
    counted
}
