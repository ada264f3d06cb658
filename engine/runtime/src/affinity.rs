//! Pinning threads to cores.

use core_affinity::CoreId;
use thiserror::Error;

/// A thread could not be pinned.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("cannot pin a thread to core {core}; the cores in use here are {available:?}")]
pub struct PinError {
    core: usize,
    available: Vec<usize>,
}

/// The cores that the calling thread may run on now.
pub fn available_cores() -> Vec<usize> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    cores.into_iter().map(|core| core.id).collect()
}

/// Pins the calling thread, and so the threads that it starts later, to `core`.
///
/// The core need not be among the [`available_cores`]: one set aside with `isolcpus` is not.
pub fn pin_to_core(core: usize) -> Result<(), PinError> {
    // The library indexes a fixed-size set with the id, unchecked.
    if core < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(CoreId { id: core }) {
        return Ok(());
    }
    Err(PinError {
        core,
        available: available_cores(),
    })
}
