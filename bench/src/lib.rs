//! Benchmarks of spinwire beside the kernel's floor and the vendor's library.
