//! The clients under comparison. To add one, implement [`Client`] and list it here.

mod floor;
mod native;
mod vendor;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::native::guaranteed::{self, Guaranteed};
use crate::cases::Case;
use crate::hand_off;
use crate::measure::{self, Sample};

/// One connection to the far end. Each task is written once against this, and compiled for each
/// contender.
pub(crate) trait Client: Sized {
    /// Whether the contender can run on this machine.
    fn is_installed() -> Result<bool> {
        Ok(true)
    }

    /// Logs in and subscribes to the workload's topic, with confirmation. In a guaranteed case
    /// it also opens the flow.
    fn connect(far_end: SocketAddr, case: &Case) -> Result<Self>;

    /// Takes message `index`, which may wait for a batch. Keeps receiving under back-pressure.
    fn publish(&mut self, index: u64) -> Result<()>;

    /// Sees to it that everything published leaves without a further call, other than the polls
    /// for guaranteed messages' outcomes.
    fn flush(&mut self) -> Result<()>;

    /// Handles what has arrived, and returns how many messages have since connecting. To a
    /// guaranteed publisher, what arrives is the outcome of each message.
    fn poll(&mut self) -> Result<u64>;

    /// Has a guaranteed consumer send the acks that would otherwise wait for its timer.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Waits until `total` messages have arrived since connecting, and says when they had.
    #[inline]
    fn wait_for(&mut self, total: u64) -> Result<Instant> {
        while self.poll()? < total {}
        Ok(Instant::now())
    }

    /// The number of writes to the socket, counted from any earlier moment.
    fn writes(&self) -> Result<u64>;

    /// The sum of the digests of all that arrived, or `None` from a client that parses nothing.
    fn digest(&self) -> Option<u64>;
}

/// The part that a contender plays in ratios and in the JSON form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    /// spinwire's headline figure through the interface of this name.
    Spinwire {
        api: &'static str,
    },
    /// spinwire used another way, shown in the table only.
    Variant,
    Vendor,
    VendorStock,
    Floor,
}

/// Makes one run of about this length.
type Run = fn(&Case, Duration) -> Result<Sample>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) side: Side,
    pub(crate) is_installed: fn() -> Result<bool>,
    pub(crate) run: Run,
}

impl Contender {
    const fn of<C: Client>(name: &'static str, side: Side) -> Self {
        Self {
            name,
            side,
            is_installed: C::is_installed,
            run: measure::run::<C>,
        }
    }

    /// One that needs no far end.
    const fn in_process(name: &'static str, side: Side, run: Run) -> Self {
        Self {
            name,
            side,
            is_installed: || Ok(true),
            run,
        }
    }
}

const RUST: Side = Side::Spinwire { api: "rust" };

const POLLED: Contender = Contender::of::<native::Inline>("spinwire", RUST);
const FIFTIES: Contender =
    Contender::of::<native::Inline<50>>("spinwire, flush every 50", Side::Variant);
const YIELDING: Contender = Contender::of::<native::Detached<true>>("spinwire, yielding", RUST);
const BLOCKING: Contender =
    Contender::of::<native::Detached<false>>("spinwire, blocking", Side::Variant);
const VENDOR: Contender = Contender::of::<vendor::Tuned>("vendor, best", Side::Vendor);
const STOCK: Contender = Contender::of::<vendor::Stock>("vendor, stock", Side::VendorStock);
const FLOOR: Contender = Contender::of::<floor::Direct>("floor", Side::Floor);

const LAZY: Contender = Contender::of::<Guaranteed<guaranteed::Inline<true>>>(POLLED.name, RUST);
const EAGER: Contender =
    Contender::of::<Guaranteed<guaranteed::Inline<false>>>("spinwire, default acks", Side::Variant);
const WINDOWED_YIELDING: Contender =
    Contender::of::<Guaranteed<guaranteed::Detached>>(YIELDING.name, RUST);
const WINDOWED_VENDOR: Contender = Contender::of::<vendor::Tuned<true>>(VENDOR.name, Side::Vendor);
const WINDOWED_STOCK: Contender =
    Contender::of::<vendor::Stock<true>>(STOCK.name, Side::VendorStock);
const WINDOWED_FLOOR: Contender = Contender::of::<floor::Windowed>(FLOOR.name, Side::Floor);

pub(crate) const INLINE: &[Contender] = &[POLLED, VENDOR, STOCK, FLOOR];
pub(crate) const INLINE_PUBLISHERS: &[Contender] = &[POLLED, FIFTIES, VENDOR, STOCK, FLOOR];
pub(crate) const DETACHED: &[Contender] = &[YIELDING, BLOCKING, VENDOR, STOCK, FLOOR];
pub(crate) const DETACHED_CALLERS: &[Contender] = &[YIELDING, BLOCKING, VENDOR, STOCK];
pub(crate) const GUARANTEED_PUBLISHERS: &[Contender] =
    &[LAZY, WINDOWED_VENDOR, WINDOWED_STOCK, WINDOWED_FLOOR];
pub(crate) const GUARANTEED_CONSUMERS: &[Contender] =
    &[LAZY, EAGER, WINDOWED_VENDOR, WINDOWED_STOCK, WINDOWED_FLOOR];
pub(crate) const DETACHED_GUARANTEED: &[Contender] = &[
    WINDOWED_YIELDING,
    WINDOWED_VENDOR,
    WINDOWED_STOCK,
    WINDOWED_FLOOR,
];
pub(crate) const HAND_OFF: &[Contender] = &[
    Contender::in_process("spinwire, one way", RUST, hand_off::through_rings),
    Contender::in_process("floor, one word", Side::Floor, hand_off::through_words),
];
