//! Counts the process's calls to `malloc` and its relatives, on every thread.
//!
//! A program that links this crate defines those functions itself and passes each call on to glibc.
//! Unlike a `GlobalAlloc` wrapper, that also sees what C code and the C library allocate.
//!
//! ```
//! let before = spinwire_alloc_counter::allocations();
//! std::hint::black_box(Box::new(1));
//! assert!(spinwire_alloc_counter::allocations() > before);
//! ```

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static CALLS: AtomicU64 = AtomicU64::new(0);

/// The number of allocations so far, or `None` where the C library is not glibc.
pub fn allocations() -> Option<u64> {
    cfg!(all(target_os = "linux", target_env = "gnu")).then(|| CALLS.load(Relaxed))
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::{c_int, c_void};

    use super::{CALLS, Relaxed};

    macro_rules! counted {
        ($($name:ident($($argument:ident: $type:ty),*) => $real:ident;)*) => {$(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> *mut c_void {
                unsafe extern "C" {
                    fn $real($($argument: $type),*) -> *mut c_void;
                }
                CALLS.fetch_add(1, Relaxed);
                // SAFETY: this is glibc's own function, under the contract that our caller keeps.
                unsafe { $real($($argument),*) }
            }
        )*};
    }

    counted! {
        malloc(size: usize) => __libc_malloc;
        calloc(count: usize, size: usize) => __libc_calloc;
        realloc(block: *mut c_void, size: usize) => __libc_realloc;
        memalign(alignment: usize, size: usize) => __libc_memalign;
        aligned_alloc(alignment: usize, size: usize) => __libc_memalign;
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn posix_memalign(
        out: *mut *mut c_void,
        alignment: usize,
        size: usize,
    ) -> c_int {
        const ENOMEM: c_int = 12;
        const EINVAL: c_int = 22;
        if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
            return EINVAL;
        }
        // SAFETY: the alignment is valid.
        let block = unsafe { memalign(alignment, size) };
        if block.is_null() {
            return ENOMEM;
        }
        // SAFETY: the caller passes a place for the result.
        unsafe { out.write(block) };
        0
    }
}
