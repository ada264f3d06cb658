//! `spinwire reply`

use std::ffi::OsString;

use anyhow::Result;
use bumpalo::Bump;
use spinwire::{Context, Message, Outgoing, SendError};

use crate::compose::{Envelope, Template};
use crate::connection::{self, Connection};
use crate::exit::Usage;
use crate::listen::{Consumer, Listen, Taken};

/// Answer requests, with a fixed message or with their own payloads
///
/// Prints `ready` on standard error once the broker has confirmed the subscriptions. A message that
/// does not say where replies go is noted, and is not counted. A request from a queue
/// gets a guaranteed reply.
#[derive(clap::Args)]
#[command(mut_arg("text", |text| text.requires("message")), after_help = "\
Examples:
  spinwire reply --topic svc/echo
  spinwire reply --queue prices --create --message 1.0842
  spinwire reply --topic 'health/>' --message ok --text --count 1 --timeout 30")]
pub(crate) struct Reply {
    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    listen: Listen,

    /// Answer with this, instead of with the request's payload
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<OsString>,

    #[command(flatten)]
    envelope: Envelope,
}

impl Reply {
    pub(crate) fn run(self) -> Result<()> {
        let arena = Bump::new();
        let template = self.envelope.template(&arena);
        let answer = match &self.message {
            Some(text) => {
                Answer::Fixed(template.fill(text.as_encoded_bytes()).map_err(Usage::new)?)
            }
            None => Answer::Echo(template),
        };
        let (session, receiver) = self.connection.open()?;
        let outcome = self.listen.run(receiver, answer);
        outcome.and(connection::close(session))
    }
}

enum Answer<'a> {
    Fixed(Outgoing<'a>),
    /// With the request's payload and XML.
    Echo(Template<'a>),
}

impl Consumer for Answer<'_> {
    fn take(&mut self, request: &Message<'_>, context: &mut Context<'_>) -> Result<Taken> {
        let reply = match (&*self, request.payload()) {
            (Self::Fixed(reply), _) => *reply,
            (Self::Echo(template), Ok(payload)) => template
                .wrap(payload)
                .xml(request.xml().unwrap_or_default()),
            (Self::Echo(_), Err(reason)) => return Ok(Taken::Failed(reason.into())),
        };
        match context.reply(request, reply) {
            Ok(()) => Ok(Taken::Counted),
            Err(reason @ SendError::NoReplyAddress) => {
                log::warn!("ignored a message to {:?}: {reason}", request.topic());
                Ok(Taken::Ignored)
            }
            Err(reason @ SendError::Invalid(_)) => Ok(Taken::Failed(reason.into())),
            Err(error) => Err(error.into()),
        }
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
