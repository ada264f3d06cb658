//! Allocation-free encoder and decoder for the SMF messaging protocol.
