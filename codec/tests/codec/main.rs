//! The codec through its public API: recorded frames, seeded properties and the limits.

mod assured;
mod control;
mod damage;
mod guaranteed;
mod limits;
mod messages;
mod model;
mod recorded;
mod splitting;
mod topics;

use proptest::test_runner::{Config, RngSeed};
use spinwire_codec::{ControlFrame, EncodeError, Encoder, Outgoing, PreparedDestination, Stamps};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
fn seeded() -> Config {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(3);
    }
    config
}

fn encode_to(
    destination: &PreparedDestination,
    message: &Outgoing<'_>,
) -> Result<Vec<u8>, EncodeError> {
    let encoder = Encoder::new(destination, message, &Stamps::NONE)?;
    // Not zeroes, so that a byte which is never written shows.
    let mut frame = vec![0xa5; encoder.frame_len()];
    encoder.write(&mut frame);
    Ok(frame)
}

fn encode(message: Outgoing<'_>) -> Result<Vec<u8>, EncodeError> {
    encode_to(&PreparedDestination::topic("a/b")?, &message)
}

fn encode_control(control: &impl ControlFrame) -> Vec<u8> {
    let mut frame = Vec::new();
    control.append_to(&mut frame).unwrap();
    frame
}

fn view(frame: &[u8]) -> spinwire_codec::MessageView<'_> {
    spinwire_codec::MessageView::parse(spinwire_codec::Frame::parse(frame).unwrap()).unwrap()
}
