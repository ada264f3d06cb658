//! The reactor, rings, wait strategies and transports under spinwire.
