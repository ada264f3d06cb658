//! Brokers that are older, sparing with words, silent or wrong.

pub(crate) mod binding;
pub(crate) mod capabilities;
pub(crate) mod consuming;
mod mutation;
pub(crate) mod publishing;
mod resumed_flows;
mod resumed_transactions;
pub(crate) mod transactions;

use std::time::Duration;

use spinwire::{Cause, Flow, FlowConfig};
use spinwire_codec::assured::{BindResponse, Message};

use crate::application::Heard;
use crate::frames::{USUAL, bound_as, describe, offer};
use crate::rig::{BACK_OFF, READ_TIMEOUT, Rig};

/// Takes all that the client has sent, in words.
fn drain(rig: &mut Rig) -> Vec<String> {
    rig.run();
    rig.sent.drain(..).map(|frame| describe(&frame)).collect()
}

/// A client with no publisher flow.
fn consumer() -> Rig {
    Rig::connect(offer(USUAL, 4), "publish_window=0")
}

/// A client whose flow has been bound by `answer`, and has sent its first ack.
fn bound_by(config: impl Into<FlowConfig>, answer: BindResponse<'_>) -> (Rig, Flow) {
    let mut rig = consumer();
    let flow = rig.bind(config);
    rig.request();
    rig.answer(Message::BindResponse(answer));
    rig.request();
    assert_eq!(rig.heard(), [Heard::Active]);
    (rig, flow)
}

/// A client with flow 21.
fn bound(config: impl Into<FlowConfig>) -> (Rig, Flow) {
    bound_by(config, bound_as(21))
}

/// The client ends the connection after `read_timeout` and no sooner, for want of `awaited`. It is
/// let in again.
#[track_caller]
fn expect_time_out(rig: &mut Rig, awaited: &str) {
    let instant = Duration::from_nanos(1);
    rig.wait(READ_TIMEOUT - instant);
    assert_eq!(rig.heard(), []);
    rig.expect_silence();
    rig.wait(instant);
    rig.wait(BACK_OFF);
    let heard = rig.heard();
    let [Heard::Lost(Cause::Timeout(step)), .., Heard::Reconnected] = heard[..] else {
        panic!("{heard:?}");
    };
    assert!(step.contains(awaited), "{step}");
}
