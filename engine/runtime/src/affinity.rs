//! Pinning threads to cores.

use std::cell::OnceCell;
use std::mem;

use core_affinity::CoreId;
use thiserror::Error;

/// A thread could not be pinned.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("cannot pin a thread to core {core}; the cores in use here are {available:?}")]
pub struct PinError {
    core: usize,
    available: Vec<usize>,
}

thread_local! {
    static CORES_BEFORE_PINNING: OnceCell<Vec<usize>> = const { OnceCell::new() };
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
    CORES_BEFORE_PINNING.with(|cores| {
        cores.get_or_init(available_cores);
    });
    // The library indexes a fixed-size set with the id, unchecked.
    if core < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(CoreId { id: core }) {
        return Ok(());
    }
    Err(PinError {
        core,
        available: available_cores(),
    })
}

/// Wraps the work of a thread that the caller is about to start, so that it does not inherit a pin
/// and compete with a reactor for its core.
#[allow(unsafe_code)]
pub(crate) fn unpinned<F: FnOnce()>(work: F) -> impl FnOnce() {
    let cores = CORES_BEFORE_PINNING.with(|cores| cores.get().cloned());
    move || {
        if let Some(cores) = cores {
            // SAFETY: all zeroes is the empty set, the ids came from a set of this type, and the
            // call only reads it. If it fails, the thread merely stays where it is.
            unsafe {
                let mut set: libc::cpu_set_t = mem::zeroed();
                cores.iter().for_each(|&core| libc::CPU_SET(core, &mut set));
                libc::sched_setaffinity(0, size_of_val(&set), &set);
            }
        }
        work();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_pinned_thread_can_start_one_that_is_not() {
        let all = available_cores();
        let pinned = thread::spawn(move || {
            pin_to_core(all[0]).unwrap();
            let check = unpinned(move || assert_eq!(available_cores(), all));
            thread::spawn(check).join().unwrap();
        });
        pinned.join().unwrap();
    }
}
