//! The spinwire command line.
