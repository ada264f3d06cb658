//! The ways to name where a message goes.

use std::borrow::Cow;

use spinwire_codec::{Destination, PreparedDestination, Text, TopicError};

/// Where a message can be sent: a topic's name, a [`Destination`], or a [`PreparedDestination`],
/// which saves checking and encoding the name each time.
pub trait ToDestination {
    /// The destination, checked and encoded. This does not allocate.
    fn prepare(&self) -> Result<Cow<'_, PreparedDestination>, TopicError>;
}

impl ToDestination for PreparedDestination {
    #[inline(always)]
    fn prepare(&self) -> Result<Cow<'_, PreparedDestination>, TopicError> {
        Ok(Cow::Borrowed(self))
    }
}

impl ToDestination for Destination<'_> {
    #[inline]
    fn prepare(&self) -> Result<Cow<'_, PreparedDestination>, TopicError> {
        PreparedDestination::new(*self).map(Cow::Owned)
    }
}

macro_rules! topic_names {
    ($($name:ty => $text:expr),*) => {$(
        impl ToDestination for $name {
            #[inline]
            fn prepare(&self) -> Result<Cow<'_, PreparedDestination>, TopicError> {
                PreparedDestination::new(Destination::Topic($text(self))).map(Cow::Owned)
            }
        }
    )*};
}

topic_names!(str => Text::from, String => Text::from, Text<'_> => Text::clone);

impl<T: ToDestination + ?Sized> ToDestination for &T {
    #[inline(always)]
    fn prepare(&self) -> Result<Cow<'_, PreparedDestination>, TopicError> {
        T::prepare(self)
    }
}
