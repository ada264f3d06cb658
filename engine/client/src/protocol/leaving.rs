//! Disconnecting on purpose: send what is queued, and wait for a sign that the broker has read it.
//!
//! That is the answer to a last keepalive. If none comes soon, the session half-closes, and takes
//! the broker's close as the sign. Half-closing at once could mistake a broker that had just hung
//! up for one that had read everything.
//!
//! Simply closing the socket could lose messages: with unread input it sends a reset, on which the
//! broker's kernel discards what the broker has not read yet.

use std::mem;
use std::time::Duration;

use smallvec::SmallVec;
use spinwire_codec::Keepalive;
use spinwire_runtime::Nanos;

use super::{LinkRequest, Phase, Protocol};
use crate::shared::Answer;
use crate::{CloseReport, Error};

/// How long the last keepalive has to be answered before the session half-closes as well.
const ANSWER_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Sending,
    Asked {
        half_close_at: Nanos,
    },
    HalfClosed,
}

#[derive(Default)]
pub(super) struct Leaving {
    stage: Stage,
    limit: Nanos,
    for_good: bool,
    answers: SmallVec<[Answer<CloseReport>; 1]>,
}

impl Leaving {
    pub(super) fn deadline(&self) -> Nanos {
        match self.stage {
            Stage::Asked { half_close_at } => half_close_at.min(self.limit),
            Stage::Sending | Stage::HalfClosed => self.limit,
        }
    }

    pub(super) fn has_finished_sending(&self) -> bool {
        self.stage == Stage::HalfClosed
    }
}

impl Protocol {
    pub(super) fn start_leaving(
        &mut self,
        now: Nanos,
        for_good: bool,
        answer: Answer<CloseReport>,
    ) {
        self.set_accepting(false);
        let leaving = self.leaving.get_or_insert_with(|| Leaving {
            limit: now + self.shared.config.close_timeout,
            ..Leaving::default()
        });
        leaving.for_good |= for_good;
        leaving.answers.push(answer);
        self.wind_down_guaranteed(now, for_good);
    }

    /// Returns the number of frames that it queued.
    #[cold]
    pub(super) fn continue_leaving(&mut self, now: Nanos) -> usize {
        let all_written = self.outbound.direct.is_empty()
            && self.send_ring.position() == self.send_ring.claimed()
            && self.has_wound_down();
        let has_asked = (self.leaving.as_ref()).is_some_and(|it| it.stage != Stage::Sending);
        let acks_are_read =
            !self.has_unconfirmed_acks() || has_asked && !self.liveness.awaits_last_answer();
        let all_confirmed =
            acks_are_read && self.liveness.unconfirmed(self.outbound.direct.sent()) == 0;
        if self.phase == Phase::Down || (all_written && all_confirmed) {
            self.finish_leaving();
        } else if all_written
            && let Some(leaving) = &mut self.leaving
            && leaving.stage == Stage::Sending
        {
            let half_close_at = now + ANSWER_TIME;
            leaving.stage = Stage::Asked { half_close_at };
            self.liveness.note_last_ask(self.outbound.direct.sent());
            self.outbound.push_control(&Keepalive);
            return 1;
        }
        0
    }

    pub(super) fn handle_leaving_timeout(&mut self, now: Nanos) {
        match &mut self.leaving {
            Some(leaving) if now < leaving.deadline() => {}
            Some(leaving) if now >= leaving.limit => self.finish_leaving(),
            // Half a keepalive before the end of the stream would be a protocol error.
            Some(leaving) if self.outbound.has_control() => {
                let half_close_at = now + ANSWER_TIME;
                leaving.stage = Stage::Asked { half_close_at };
            }
            Some(leaving) if self.phase == Phase::Up => {
                leaving.stage = Stage::HalfClosed;
                self.link_request = Some(LinkRequest::FinishSending);
            }
            Some(_) => self.finish_leaving(),
            None => {}
        }
    }

    /// Ends the session for good, with no time to send anything more.
    pub(super) fn leave_abruptly(&mut self) {
        self.leaving.get_or_insert_default().for_good = true;
        self.finish_leaving();
    }

    pub(super) fn finish_leaving(&mut self) {
        let leaving = self.leaving.take().unwrap_or_default();
        self.hang_up();
        self.go_down(Error::NotConnected);
        self.report.unsent += self.outbound.direct.discard() + self.discard_send_ring();
        self.report_kept_messages();
        if leaving.for_good && !self.finished {
            self.end_guaranteed(!leaving.answers.is_empty());
        }
        let report = mem::take(&mut self.report);
        if !report.is_clean() {
            log::warn!(
                "{}: disconnected with {report}",
                self.shared.config.client_name
            );
        }
        self.finished |= leaving.for_good;
        for answer in &leaving.answers {
            self.shared.answer(answer, report);
        }
    }

    fn discard_send_ring(&mut self) -> u64 {
        let mut count = 0;
        while let Some(record) = self.send_ring.peek() {
            record.consume();
            count += 1;
        }
        self.send_ring.release();
        // An open claim hides whatever is behind it, so this is the least that can be left.
        count + u64::from(self.send_ring.position() != self.send_ring.claimed())
    }
}
