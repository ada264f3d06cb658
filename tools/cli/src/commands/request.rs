//! `spinwire request`

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bumpalo::Bump;
use clap::ArgGroup;
use spinwire::{
    Context, Endpoint, Event, Flow, Handler, Message, Outgoing, OwnedMessage, PreparedDestination,
    Receiver, RequestError, RequestId, SendError,
};

use crate::compose::{Envelope, Next, Payloads, at_line};
use crate::connection::Connection;
use crate::options;
use crate::output::Output;
use crate::print::Format;

const MAX_BATCH: usize = 4096;

/// A batch grows while it is answered in this fraction of the time limit, so that requests do not
/// time out merely by queueing at a slow service.
const QUICK_FRACTION: u32 = 16;

/// Send a request, or one for each line of standard input, and print the replies
///
/// Replies are printed as `sub` prints messages, in the order of the requests. Lines that are
/// waiting are sent together, as many as the service keeps up with. It stops at the first request
/// that gets no reply.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("to").args(["topic", "queue"]).required(true)))]
#[command(after_help = "\
Examples:
  spinwire request --topic prices/get --message EURUSD --timeout 2
  spinwire request --topic prices/get --json < symbols.txt")]
pub(crate) struct Request {
    #[command(flatten)]
    connection: Connection,

    /// Send to this topic
    #[arg(short, long, value_parser = options::topic)]
    topic: Option<PreparedDestination>,

    /// Send to this queue, with guaranteed messages both ways
    #[arg(short, long, value_parser = options::queue)]
    queue: Option<PreparedDestination>,

    #[command(flatten)]
    payloads: Payloads,

    /// How long to wait for each reply
    #[arg(long, value_name = "SECS", default_value = "10", value_parser = options::duration)]
    timeout: Duration,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    envelope: Envelope,
}

impl Request {
    pub(crate) fn run(self) -> Result<()> {
        let arena = Bump::new();
        let template = self.envelope.template(&arena);
        let to = self.topic.as_ref().or(self.queue.as_ref());
        let to = to.expect("the parser requires one");
        let (mut session, receiver) = self.connection.open()?;
        let replies = (self.queue.as_ref()).map(|_| session.bind(Endpoint::temporary_queue()));
        let mut requester = Requester {
            receiver,
            replies: replies.transpose()?,
            timeout: self.timeout,
            batch_limit: 1,
            batch: Batch {
                waiting: VecDeque::new(),
                output: Output::new(),
                format: self.format,
                fatal: None,
            },
        };
        let outcome = self.payloads.for_each(|next| match next {
            Next::Payload(payload, line) => {
                let message = template
                    .fill(payload)
                    .map_err(|error| at_line(error, line))?;
                requester.send(to, message, line)
            }
            Next::Pause => requester.collect(),
        });
        requester.collect().and(outcome)
    }
}

struct Requester {
    receiver: Receiver,
    /// Where the replies to guaranteed requests come.
    replies: Option<Flow>,
    timeout: Duration,
    batch_limit: usize,
    batch: Batch,
}

impl Requester {
    fn send(
        &mut self,
        to: &PreparedDestination,
        message: Outgoing<'_>,
        line: Option<u64>,
    ) -> Result<()> {
        if self.batch.waiting.len() >= self.batch_limit {
            let start = Instant::now();
            self.collect()?;
            self.batch_limit = match start.elapsed() < self.timeout / QUICK_FRACTION {
                true => (self.batch_limit * 2).min(MAX_BATCH),
                false => self.batch_limit.div_ceil(2),
            };
        }
        let session = self.receiver.session();
        let started = match &self.replies {
            Some(replies) => session.start_request_guaranteed(replies, to, message, self.timeout),
            None => session.start_request(to, message, self.timeout),
        };
        match started {
            Ok(id) => self.batch.waiting.push_back(Waiting {
                id,
                line,
                early: None,
            }),
            Err(SendError::BackPressured | SendError::TooManyRequests)
                if !self.batch.waiting.is_empty() =>
            {
                self.collect()?;
                return self.send(to, message, line);
            }
            Err(error) => return Err(at_line(error, line)),
        }
        Ok(())
    }

    /// Prints the replies to all that has been sent, or those before the first failure.
    fn collect(&mut self) -> Result<()> {
        let batch = &mut self.batch;
        while !batch.waiting.is_empty() {
            if self.receiver.poll_with(batch) == 0 {
                batch
                    .output
                    .flush()
                    .inspect_err(|_| batch.waiting.clear())?;
                ensure!(self.receiver.wait(Duration::MAX), "the session has closed");
            }
        }
        batch.output.flush()?;
        batch.fatal.take().map_or(Ok(()), Err)
    }
}

/// The requests whose replies have not been printed, oldest first.
struct Batch {
    waiting: VecDeque<Waiting>,
    output: Output,
    format: Format,
    fatal: Option<anyhow::Error>,
}

struct Waiting {
    id: RequestId,
    line: Option<u64>,
    /// An outcome that came before that of an earlier request.
    early: Option<Result<OwnedMessage, RequestError>>,
}

impl Batch {
    /// Prints the outcome of the oldest request.
    fn settle(&mut self, reply: Result<&Message<'_>, RequestError>) {
        let line = self.waiting.pop_front().and_then(|oldest| oldest.line);
        let printed = reply.map_err(Into::into).and_then(|reply| {
            self.output.line(|line| self.format.write(reply, line))?;
            self.output.flush_if_full()
        });
        if let Err(error) = printed {
            self.fail(at_line(error, line));
        }
    }

    fn fail(&mut self, error: anyhow::Error) {
        self.waiting.clear();
        self.fatal.get_or_insert(error);
    }
}

impl Handler for Batch {
    fn on_reply(
        &mut self,
        id: RequestId,
        reply: Result<&Message<'_>, RequestError>,
        _: &mut Context<'_>,
    ) {
        match self.waiting.iter().position(|request| request.id == id) {
            Some(0) => self.settle(reply),
            Some(later) => self.waiting[later].early = Some(reply.map(Message::to_owned_message)),
            None => {}
        }
        while let Some(outcome) = self.waiting.front_mut().and_then(|next| next.early.take()) {
            match outcome {
                Ok(reply) => self.settle(Ok(&reply.message())),
                Err(error) => self.settle(Err(error)),
            }
        }
    }

    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        if let Event::Rejected { .. } | Event::FlowDown { .. } = event {
            self.fail(anyhow!("{event}"));
        }
    }
}
