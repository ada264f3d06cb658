//! Sending, outside transactions.

use spinwire::{Mode, Outgoing, PublishError, SendError, Session};

use crate::model::{Model, Origin, Route, Serial, broken, check};
use crate::scenario::{one_in, one_of};
use crate::tally::Happening;
use crate::world::Stage;

pub(crate) struct Publisher {
    client: usize,
    stream: usize,
    /// Order does not hold between direct messages and guaranteed ones.
    direct_stream: usize,
}

/// Whether a send was accepted. Only a lack of room may refuse one.
pub(super) fn is_accepted(sent: Result<(), SendError>) -> bool {
    match sent {
        Ok(()) => {}
        Err(SendError::BackPressured | SendError::TooManyOutcomes) => {
            Happening::BackPressure.count();
        }
        Err(SendError::JournalFull) => Happening::JournalFull.count(),
        Err(error) => broken!(Progress, "a send was refused: {error}"),
    }
    sent.is_ok()
}

impl Publisher {
    pub(super) fn new(client: usize, model: &mut Model) -> Self {
        let stream = model.new_stream();
        model.note_start(client, stream);
        Self {
            client,
            stream,
            direct_stream: model.new_stream(),
        }
    }

    pub(super) fn publish_burst(
        &self,
        session: &mut Session,
        sends_direct: bool,
        stage: &mut Stage,
    ) -> bool {
        let burst = one_of(&mut stage.rng, &[1, 1, 1, 3, 10, 300]);
        let mut send_one = || match sends_direct && one_in(&mut stage.rng, 3) {
            _ if !stage.may_publish() => false,
            true => self.publish_direct(session, stage),
            false => self.publish_any(session, stage),
        };
        (0..burst).take_while(|_| send_one()).count() > 0
    }

    pub(super) fn publish_any(&self, session: &mut Session<impl Mode>, stage: &mut Stage) -> bool {
        let route = Route::draw(0..stage.scenario.queues.len(), &mut stage.rng);
        let len = stage.draw_payload_len();
        self.publish(session, route, len, stage).is_some()
    }

    pub(crate) fn publish(
        &self,
        session: &mut Session<impl Mode>,
        route: Route,
        len: usize,
        stage: &mut Stage,
    ) -> Option<Serial> {
        let draft = stage.model.draft(route, len, &mut stage.rng);
        let (serial, mut message) = (draft.serial, Outgoing::bytes(&draft.payload));
        if one_in(&mut stage.rng, 8) {
            message = message.persistent(false);
        }
        let sent = session.try_publish_guaranteed(route.destination(), message, serial as u64);
        is_accepted(sent).then(|| {
            let origin = Origin::Publisher(self.client);
            stage.model.accept(draft, origin, self.stream);
            serial
        })
    }

    fn publish_direct(&self, session: &mut Session, stage: &mut Stage) -> bool {
        let route = Route::draw(0..stage.scenario.queues.len(), &mut stage.rng);
        let len = stage.draw_payload_len();
        let draft = stage.model.draft(route, len, &mut stage.rng);
        let sent = session.try_publish(route.destination(), &draft.payload[..]);
        let accept = || (stage.model).accept(draft, Origin::Direct, self.direct_stream);
        is_accepted(sent).then(accept).is_some()
    }

    pub(super) fn note_outcome(
        &self,
        token: u64,
        outcome: Result<(), &PublishError>,
        is_closing: bool,
        stage: &mut Stage,
    ) {
        (stage.model).note_outcome(self.client, token as Serial, outcome);
        match outcome {
            Ok(()) => {}
            Err(PublishError::Rejected(why)) => match &*why.text {
                "Spool Over Quota" => Happening::RejectedOverQuota.count(),
                "Spool Over Quota: the spool is full" => Happening::RejectedOnFullDisk.count(),
                "Queue Shutdown" => Happening::RejectedOnShutdown.count(),
                _ => broken!(Progress, "m{token} was rejected: {why}"),
            },
            Err(error) => check!(is_closing, OneOutcomeInOrder, "m{token}: {error}"),
        }
    }
}
