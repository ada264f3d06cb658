use std::time::Duration;

use spinwire_runtime::{Nanos, UnknownWaitStrategy, WaitStrategy};

#[test]
fn strategies_parse_from_their_names_in_any_spelling() {
    for strategy in WaitStrategy::ALL {
        assert_eq!(strategy.to_string().parse(), Ok(strategy));
    }
    for name in ["spin", "BUSY_SPIN", "BusySpin"] {
        assert_eq!(name.parse(), Ok(WaitStrategy::BusySpin));
    }
    assert_eq!("nap".parse::<WaitStrategy>(), Err(UnknownWaitStrategy));
}

#[test]
fn time_saturates() {
    assert_eq!(
        Nanos(5) + Duration::from_micros(1) - Nanos(3),
        Duration::from_nanos(1002)
    );
    assert_eq!(Nanos(1) + Duration::MAX, Nanos::NEVER);
    assert_eq!(Nanos(1) - Nanos(2), Duration::ZERO);
}
