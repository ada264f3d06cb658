//! The client's guaranteed messaging against a scripted broker: the conversations that were recorded
//! with the vendor's client, and what the embedded broker never does.

mod application;
mod coverage;
mod frames;
mod play;
mod recorded;
mod rig;
mod unusual;

use spinwire::{AckMode, FlowConfig};

/// A flow from the queue `q1` whose messages the test settles.
fn manual() -> FlowConfig {
    FlowConfig::new("q1").ack_mode(AckMode::Manual)
}
