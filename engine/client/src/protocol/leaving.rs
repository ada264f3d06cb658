//! Disconnecting on purpose: send what is queued, and wait for a sign that the broker has read it.
//!
//! That is the answer to a last keepalive. A session without keepalives half-closes and waits for
//! the broker to close too, which it cannot tell from a broker that happened to hang up first.
//!
//! Simply closing the socket could lose messages: with unread input it sends a reset, on which the
//! broker's kernel discards what the broker has not read yet.

use std::mem;

use smallvec::SmallVec;
use spinwire_codec::Keepalive;
use spinwire_runtime::Nanos;

use super::{LinkRequest, Phase, Protocol};
use crate::shared::Answer;
use crate::{CloseReport, Error};

#[derive(Default)]
pub(super) struct Leaving {
    deadline: Nanos,
    for_good: bool,
    asked: bool,
    finished_sending: bool,
    answers: SmallVec<[Answer<CloseReport>; 1]>,
}

impl Leaving {
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline
    }

    pub(super) fn has_finished_sending(&self) -> bool {
        self.finished_sending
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
            deadline: now + self.shared.config.close_timeout,
            ..Leaving::default()
        });
        leaving.for_good |= for_good;
        leaving.answers.push(answer);
    }

    /// Returns the number of frames that it queued.
    #[cold]
    pub(super) fn continue_leaving(&mut self) -> usize {
        let all_written = self.outbound.direct.is_empty()
            && self.send_ring.position() == self.send_ring.claimed();
        let all_confirmed = self.liveness.unconfirmed(self.outbound.direct.sent()) == 0;
        if self.phase == Phase::Down || (all_written && all_confirmed) {
            self.finish_leaving();
        } else if all_written
            && !self.outbound.has_control()
            && let Some(leaving) = &mut self.leaving
            && !mem::replace(&mut leaving.asked, true)
        {
            if self.shared.config.keepalive_interval.is_zero() {
                leaving.finished_sending = true;
                self.link_request = Some(LinkRequest::FinishSending);
            } else {
                self.liveness.note_last_ask(self.outbound.direct.sent());
                self.outbound.push_control(&Keepalive);
                return 1;
            }
        }
        0
    }

    pub(super) fn finish_leaving(&mut self) {
        let leaving = self.leaving.take().unwrap_or_default();
        self.hang_up();
        self.go_down(Error::NotConnected);
        self.report.unsent += self.outbound.direct.discard() + self.discard_send_ring();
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
