//! The ways to name where a message goes.

use spinwire_codec::{CheckedDestination, Destination, PreparedDestination, Text, TopicError};

/// Where a message can be sent: a topic's name, a [`Destination`], or a [`PreparedDestination`],
/// which saves checking the name each time.
#[expect(private_bounds, reason = "this seals the trait")]
pub trait ToDestination: Check {}

impl<T: Check + ?Sized> ToDestination for T {}

pub(super) trait Check {
    fn check(&self) -> Result<CheckedDestination<'_>, TopicError>;
}

macro_rules! checks {
    ($($type:ty => |$to:ident| $check:expr;)*) => {$(
        impl Check for $type {
            #[inline(always)]
            fn check(&self) -> Result<CheckedDestination<'_>, TopicError> {
                let $to = self;
                $check
            }
        }
    )*};
}

checks! {
    PreparedDestination => |prepared| Ok(prepared.into());
    Destination<'_> => |destination| CheckedDestination::new(*destination);
    Text<'_> => |topic| CheckedDestination::new(Destination::Topic(*topic));
    str => |topic| CheckedDestination::new(topic.into());
    String => |topic| CheckedDestination::new(topic.into());
}

impl<T: Check + ?Sized> Check for &T {
    #[inline(always)]
    fn check(&self) -> Result<CheckedDestination<'_>, TopicError> {
        T::check(self)
    }
}
