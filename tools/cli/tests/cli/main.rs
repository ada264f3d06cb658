//! The `spinwire` binary, run as a script would run it.

mod capture;
mod decode;
mod process;
