//! spinwire's client as the interoperability suite scripts it: `interop_peer URL`.
//!
//! Each line of standard input is a [`Command`] in JSON, and gets one line in answer: `done` with a
//! result, or `error` with a text. Messages, outcomes and events are further lines, as they happen.

mod command;
mod report;

use std::error::Error;
use std::time::Duration;
use std::{env, io, thread};

use serde_json::{Value, json};
use spinwire::{DeliveryMode, Session, TransactedSession};

use crate::command::{Command, Publication};
use crate::report::Reporter;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The suite gives up first.
const PATIENCE: Duration = Duration::from_secs(60);

struct Peer {
    session: Session,
    transacted: Vec<TransactedSession>,
    reporter: Reporter,
}

fn main() -> Result<()> {
    let url = env::args().nth(1).ok_or("usage: interop_peer URL")?;
    let (session, mut receiver) = Session::connect(url)?;
    let mut reporter = Reporter::default();
    let mut peer = Peer {
        session,
        transacted: Vec::new(),
        reporter: reporter.clone(),
    };
    thread::spawn(move || {
        while receiver.wait(Duration::MAX) {
            receiver.poll_with(&mut reporter);
        }
    });
    for line in io::stdin().lines() {
        match peer.obey(serde_json::from_str(&line?)?) {
            Ok(result) => println!("{}", json!({ "done": result })),
            Err(error) => println!("{}", json!({ "error": error.to_string() })),
        }
    }
    Ok(())
}

impl Peer {
    fn obey(&mut self, command: Command) -> Result<Value> {
        let Self {
            session,
            transacted,
            reporter,
        } = self;
        match command {
            Command::Subscribe { topic } => session.subscribe(&topic)?,
            Command::Send { message, token } => send(session, &message, token)?,
            Command::Provision { endpoint } => session.provision(endpoint)?,
            Command::Deprovision { endpoint } => session.deprovision(endpoint)?,
            Command::SubscribeQueue { queue, topic } => session.subscribe_queue(&queue, &topic)?,
            Command::UnsubscribeQueue { queue, topic } => {
                session.unsubscribe_queue(&queue, &topic)?;
            }
            Command::UnsubscribeTopicEndpoint { name } => {
                session.unsubscribe_topic_endpoint(&name)?;
            }
            Command::Bind {
                endpoint,
                options,
                transaction,
            } => {
                let config = options.for_endpoint(endpoint);
                let flow = match transaction {
                    Some(number) => transacted[number].bind(session, config)?,
                    None => session.bind(config)?,
                };
                let (number, state) = (reporter.number(&flow), format!("{:?}", flow.state()));
                return Ok(json!({ "flow": number, "name": flow.name(), "state": state }));
            }
            Command::Unbind { flow } => session.unbind(&reporter.flow(flow))?,
            Command::Start { flow } => reporter.flow(flow).start(),
            Command::Settle {
                message,
                settlement,
            } => reporter.message(message).message().settle(settlement)?,
            Command::Request { replies, message } => {
                let (replies, to) = (reporter.flow(replies), message.destination());
                let reply = session.request_guaranteed(&replies, to, &message, PATIENCE)?;
                return Ok(reporter.describe(&reply.message()));
            }
            Command::Reply { request, text } => {
                session.reply(&reporter.message(request).message(), text.as_str())?;
            }
            Command::OpenTransacted => {
                transacted.push(session.open_transacted()?);
                return Ok(json!(transacted.len() - 1));
            }
            Command::Stage {
                transaction,
                message,
            } => transacted[transaction].publish(session, message.destination(), &message)?,
            Command::Take { transaction } => {
                let taken = transacted[transaction].receive(session, PATIENCE)?;
                return Ok(reporter.describe(&taken.ok_or("no message came")?.message()));
            }
            Command::Commit { transaction } => transacted[transaction].commit(session)?,
            Command::Rollback { transaction } => transacted[transaction].rollback(session)?,
        }
        Ok(Value::Null)
    }
}

fn send(session: &mut Session, message: &Publication, token: u64) -> Result<()> {
    match message.delivery_mode {
        DeliveryMode::Direct => session.publish(message.destination(), message)?,
        _ => session.publish_guaranteed(message.destination(), message, token)?,
    }
    Ok(())
}
