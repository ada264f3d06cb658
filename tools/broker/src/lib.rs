//! An embeddable single-node SMF broker.
