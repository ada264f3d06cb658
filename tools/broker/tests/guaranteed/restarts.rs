//! What a spool keeps, its format, and the spools that are refused.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use spinwire_broker::protocol::BrokerCore;
use spinwire_broker::{Broker, BrokerConfig, DEFAULT_VPN, QueueConfig};
use spinwire_codec::SubscriptionAction;
use spinwire_codec::assured::{Bind, Endpoint, EndpointProperties, Outcome};
use spinwire_runtime::log::{Folder, Log, Options, SimulatedDisk, Storage};

use crate::consuming::after;
use crate::endpoints::create;
use crate::rig::{OK, Publisher, Q, Rig, SEGMENT, ids, queue, texts, to};

const FORMAT_1: Options = Options {
    kind: *b"spool   ",
    version: 1,
    segment_size: SEGMENT,
    reserve: 0,
};

#[test]
fn a_restart_keeps_names_and_order_and_uses_no_id_twice() {
    let mut rig = Rig::new();
    let mut publisher = rig.publisher();
    let router = rig.router.clone();
    rig.publish(&mut publisher, Q, &["a", "b", "c"]);
    let flow = rig.bind(to("q"));
    let before = rig.take(flow);
    rig.accept(flow, before[1].id, before[1].id);
    let unused = rig.publisher();
    rig.crash();

    assert_eq!(rig.resume(&publisher, 0).unwrap().last, 3);
    assert_eq!(rig.router, router);
    assert!(![publisher.name, unused.name].contains(&rig.publisher().name));
    let flow = rig.bind(to("q"));
    let again = rig.take(flow);
    assert_eq!(texts(&again), ["a'", "c'"]);
    assert!(again[0].id > before[2].id);
    assert_eq!(
        again[0].header.ack_message_id,
        before[0].header.ack_message_id
    );
    rig.accept(flow, 0, before[2].id);
    assert_eq!(rig.depth("q"), (2, 2));
}

#[test]
fn ids_stay_above_the_last_that_a_client_claims_and_those_of_a_deleted_queue() {
    let mut rig = Rig::new();
    let mut last = 1 << 50;
    for step in 0..3 {
        rig.fill(Q, &["a"]);
        let flow = rig.bind(if step == 0 { after(last) } else { to("q") });
        let ids = ids(&rig.take(flow));
        assert!(ids[0] > last, "step {step}");
        last = ids[0];
        rig.core.delete_queue(DEFAULT_VPN, "q").unwrap();
        if step == 1 {
            rig.run();
            rig.crash();
        }
        rig.core.create_queue(&queue("q", &[])).unwrap();
    }
}

#[test]
fn only_what_may_have_been_delivered_is_flagged() {
    for (end, unsent) in [(Rig::restart as fn(&mut Rig), "b"), (Rig::crash, "b'")] {
        let mut rig = Rig::with([queue("q", &["t"]), queue("unbound", &["t"])]);
        rig.fill("t", &["a", "b"]);
        rig.bind(Bind {
            window: 1,
            ..to("q")
        });
        end(&mut rig);
        rig.fill("t", &["c"]);
        rig.crash();
        assert_eq!(rig.drain("q"), ["a'", unsent, "c"]);
        assert_eq!(rig.drain("unbound"), ["a", "b", "c"]);
    }
}

#[test]
fn random_power_failures_lose_and_repeat_nothing_unflagged() {
    for seed in 0..100 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let queues = vec![queue("q", &["t"]), queue("slow", &["rare"])];
        let mut rig = Rig::on(SimulatedDisk::new(seed), Rig::with(queues).config);
        rig.fill("rare", &["pin"]);
        let mut publisher = rig.publisher();
        rig.publish(&mut publisher, "t", &["0"]);
        let (mut next_new, mut last_id) = (0, 0);
        for _ in 0..8 {
            let flow = rig.bind(to("q"));
            for _ in 0..rng.usize(..40) {
                let payload = format!("{:1$}", publisher.last, rng.usize(..1_500));
                rig.publish(&mut publisher, "t", &[&payload]);
                (0..rng.usize(..3)).for_each(|_| _ = rig.step_disk());
                rig.turn();
                for delivery in rig.taken(flow) {
                    let number: u64 = delivery.text.trim_matches([' ', '\'']).parse().unwrap();
                    let is_new = number == next_new;
                    assert!(
                        is_new || number < next_new && delivery.header.redelivered,
                        "{seed}"
                    );
                    assert!(delivery.id > last_id, "seed {seed}");
                    (next_new, last_id) = (next_new + u64::from(is_new), delivery.id);
                    rig.accept(flow, 0, last_id);
                }
            }
            let acks = rig.heard(publisher.flow.client).pop();
            let acked = acks.map_or(0, |ack| ack[4..].parse().unwrap());
            rig.crash();
            publisher = rig.resume(&publisher, 0).unwrap();
            assert!(publisher.last >= acked.max(next_new), "seed {seed}");
        }
        assert!(
            next_new + rig.depth("q").0 as u64 >= publisher.last,
            "seed {seed}"
        );
        assert_eq!(rig.drain("slow"), ["pin"]);
    }
}

/// Makes a spool with a little of everything in it.
fn golden_history() -> Rig {
    let mut rig = Rig::with([QueueConfig {
        max_redelivery: 5,
        ..queue("q", &["t/>", "!t/x"])
    }]);
    let client = rig.client();
    let request = create(Endpoint::Topic("te".into()), EndpointProperties::default());
    assert_eq!(rig.ask(client, request), OK);
    rig.core.create_queue(&queue("gone", &[])).unwrap();
    rig.core.delete_queue(DEFAULT_VPN, "gone").unwrap();
    assert_eq!(rig.change(client, SubscriptionAction::Add, "q", "u"), OK);
    let mut publisher = rig.publisher();
    rig.publish(&mut publisher, "t/a", &["consumed", "failed", "kept"]);
    rig.publish(&mut publisher, "#P2P/QUE/gone", &["rejected"]);
    let flow = rig.bind(to("q"));
    let taken = rig.take(flow);
    rig.accept(flow, taken[0].id, taken[0].id);
    rig.settle(flow, taken[1].id, taken[1].id, Outcome::Failed);
    rig.run();
    rig.cut(flow.client);
    let mut session = rig.session(None).unwrap();
    rig.publish(&mut session.publisher, Q, &["committed"]);
    assert_eq!(rig.commit(&session, 9, (1, &[])), OK);
    rig
}

/// The file has a record on each line, in hex. It must never change: a new format gets a new one.
fn golden_records() -> Vec<Vec<u8>> {
    let lines = include_str!("spool-format-1.hex").lines();
    lines.map(|line| hex::decode(line).unwrap()).collect()
}

fn write_log(storage: impl Storage + 'static, options: Options, records: &[Vec<u8>]) {
    let (mut log, mut worker) = Log::open(Box::new(storage), options, |_, _| Ok(())).unwrap();
    records
        .iter()
        .for_each(|record| _ = log.append(&[record]).unwrap());
    log.request_sync();
    while worker.work() {}
}

#[test]
fn format_1_is_still_written() {
    let disk = golden_history().disk.clone();
    disk.lose_power();
    let mut records = Vec::new();
    let keep = |_, record: &[u8]| {
        records.push(record.to_vec());
        Ok(())
    };
    Log::open(Box::new(disk), FORMAT_1, keep).unwrap();
    assert_eq!(records, golden_records());
}

#[test]
fn format_1_is_still_read() {
    let disk = SimulatedDisk::new(0);
    write_log(disk.clone(), FORMAT_1, &golden_records());
    disk.crash_process();
    let mut rig = Rig::on(disk, Rig::with([]).config);
    for topic in ["t/x", "u"] {
        rig.fill(topic, &[topic]);
    }
    assert_eq!(rig.router, "v:spinwire-0000000000000000");
    assert_eq!(rig.drain("q"), ["failed''", "kept'", "committed'", "u"]);
    assert_eq!(rig.core.counters().endpoints, 2);
    let publisher = Publisher {
        name: "0000000000000000-7".into(),
        ..Publisher::default()
    };
    assert_eq!(rig.resume(&publisher, 0).unwrap().last, 3);
}

#[test]
fn a_damaged_newer_foreign_or_locked_spool_stops_the_start_and_is_left_alone() {
    let contents = |folder: &PathBuf| -> BTreeMap<_, _> {
        let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
        paths
            .map(|it| (it.clone(), fs::read(it).unwrap()))
            .collect()
    };
    let refusal = |options, records: &[Vec<u8>], damage: &[u8]| {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().to_owned();
        write_log(Folder::open(&folder).unwrap(), options, records);
        for (path, mut bytes) in contents(&folder) {
            if let Some(at) = bytes.windows(damage.len()).position(|it| it == damage) {
                bytes[at] ^= 1;
                fs::write(path, bytes).unwrap();
            }
        }
        let before = contents(&folder);
        let error = Broker::start(BrokerConfig {
            data_dir: Some(folder.clone()),
            ..BrokerConfig::default()
        });
        assert!(contents(&folder) == before);
        error.unwrap_err().to_string()
    };
    let (golden, intact) = (golden_records(), b"nowhere");
    let newer = Options {
        version: 2,
        ..FORMAT_1
    };
    let foreign = Options {
        kind: *b"journal ",
        ..FORMAT_1
    };
    for (error, cause) in [
        (refusal(FORMAT_1, &golden, b"kept"), "is damaged at offset"),
        (refusal(newer, &golden, intact), "version 2"),
        (refusal(foreign, &[], intact), "journal"),
        (
            refusal(FORMAT_1, &[vec![99]], intact),
            "a record is malformed",
        ),
    ] {
        assert!(
            error.starts_with("cannot open the spool") && error.contains(cause),
            "{error}"
        );
    }

    let folder = tempfile::tempdir().unwrap();
    let config = BrokerConfig {
        data_dir: Some(folder.path().into()),
        segment_size: SEGMENT,
        ..BrokerConfig::default()
    };
    let first = Broker::start(config.clone()).unwrap();
    let error = Broker::start(config.clone()).unwrap_err().to_string();
    assert!(error.contains("is in use"), "{error}");
    drop(first);
    Broker::start(config).unwrap();
}

#[test]
fn a_queue_that_cannot_exist_stops_the_start() {
    for (queues, cause) in [
        (vec![queue("a?", &[])], r#"queue "a?": Invalid Queue Name"#),
        (vec![queue("q", &["a//b"])], r#"subscription "a//b""#),
        (vec![queue("q", &[]); 2], "defined twice"),
    ] {
        let config = BrokerConfig {
            queues,
            ..BrokerConfig::default()
        };
        let error = BrokerCore::new(config, 1).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
