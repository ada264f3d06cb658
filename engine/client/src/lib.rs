//! A zero-allocation, low-latency client for the SMF messaging protocol.
