//! SMF frames out of a packet capture.
//!
//! ```text
//! file: packets -> packet: TCP segments -> reassembly: bytes in order -> framer: frames
//! ```

mod file;
mod flows;
mod framer;
mod packet;
mod reassembly;

use std::fmt;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use spinwire_codec::Frame;

pub(crate) use file::{has_magic, is_incomplete_header};

use crate::input::Source;

/// Where and when a frame was seen.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sighting {
    /// The number of the packet that completed the frame, from 1.
    packet: u64,
    /// That packet's time, in RFC 3339.
    time: String,
    from: SocketAddr,
    to: SocketAddr,
}

impl fmt::Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            packet,
            time,
            from,
            to,
        } = self;
        write!(f, "packet {packet} at {time}, {from} > {to}")
    }
}

/// What a stream turns out to hold.
pub(crate) enum Finding<'a> {
    Frame(Frame<'a>),
    /// The capture starts inside a frame, of which it has this many bytes.
    LateStart(u64),
    /// Frames that were sent cannot be decoded, for this reason.
    Loss(String),
}

/// Takes what [`read`] finds.
pub(crate) trait Observer {
    fn found(&mut self, sighting: Sighting, finding: Finding<'_>) -> Result<()>;

    /// Reading is about to block.
    fn idle(&mut self) -> Result<()>;
}

/// Decodes a pcap or pcapng file. One that holds no SMF at all is an error.
pub(crate) fn read(source: Source, observer: &mut impl Observer) -> Result<()> {
    let mut flows = flows::Flows::new(flows::Limits::DEFAULT);
    let (mut packets, mut foreign_link) = (0, None);
    let outcome = file::for_each_packet(source, |packet| {
        let Some(packet) = packet else {
            return observer.idle();
        };
        packets = packet.stamp.number;
        match packet::segment(&packet) {
            Ok(Some(segment)) => flows.accept(&segment, observer)?,
            Ok(None) => {}
            Err(unsupported) => foreign_link = Some(unsupported),
        }
        Ok(())
    });
    // A file that is cut short still gives up what it has.
    let found_smf = flows.finish(observer);
    outcome?;
    let found_smf = found_smf?;
    if let Some(unsupported) = foreign_link {
        return Err(unsupported.into());
    }
    ensure!(
        found_smf,
        "no SMF frame in {packets} packets; encrypted, compressed or shortened ones cannot be read"
    );
    Ok(())
}
