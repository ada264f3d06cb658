//! The floor: a bare socket loop that moves the same bytes, and neither encodes nor parses them.

mod direct;
mod socket;
mod windowed;

pub(super) use direct::Direct;
pub(super) use windowed::Windowed;
