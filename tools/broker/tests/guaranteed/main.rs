//! Guaranteed messaging under a virtual clock, on a simulated disk.

mod consuming;
mod endpoints;
mod publishing;
mod restarts;
mod rig;
mod space;
#[path = "../support/mod.rs"]
mod support;
mod transactions;
mod warnings;
