//! Tests that span spinwire's crates.
