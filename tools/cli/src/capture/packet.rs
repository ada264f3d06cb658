//! The TCP segment inside a packet.

use std::net::{IpAddr, SocketAddr};

use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_parser::Linktype;

use super::file::{Packet, Stamp};

/// One direction of a connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
}

impl Route {
    pub(super) fn reversed(self) -> Self {
        Self {
            from: self.to,
            to: self.from,
        }
    }
}

pub(super) struct Segment<'a> {
    pub(super) stamp: Stamp,
    pub(super) route: Route,
    pub(super) is_syn: bool,
    /// The sequence number of the payload's first byte.
    pub(super) sequence: u32,
    pub(super) acknowledgement: Option<u32>,
    pub(super) payload: &'a [u8],
}

#[derive(Debug, thiserror::Error)]
#[error("packets of link type {} were skipped: that type is not supported", .0.0)]
pub(super) struct UnsupportedLink(Linktype);

/// The segment, or `None` for other traffic. Checksums are ignored, since offloading leaves them
/// unset in a capture, and a packet that was shortened gives what it has.
pub(super) fn segment<'a>(packet: &Packet<'a>) -> Result<Option<Segment<'a>>, UnsupportedLink> {
    let bytes = packet.bytes;
    let after_cooked_header = |len: usize, type_at: usize| {
        let (header, rest) = bytes.split_at_checked(len)?;
        let ether_type = u16::from_be_bytes([header[type_at], header[type_at + 1]]);
        Some(LaxSlicedPacket::from_ether_type(
            EtherType(ether_type),
            rest,
        ))
    };
    let ip_after = |len: usize| LaxSlicedPacket::from_ip(bytes.get(len..)?).ok();
    let layers = match packet.link {
        Linktype::ETHERNET => LaxSlicedPacket::from_ethernet(bytes).ok(),
        Linktype::LINUX_SLL => after_cooked_header(16, 14),
        Linktype::LINUX_SLL2 => after_cooked_header(20, 0),
        Linktype::NULL | Linktype::LOOP => ip_after(4),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => ip_after(0),
        other => return Err(UnsupportedLink(other)),
    };
    Ok(layers.and_then(|layers| tcp(layers, packet.stamp)))
}

fn tcp(layers: LaxSlicedPacket<'_>, stamp: Stamp) -> Option<Segment<'_>> {
    let TransportSlice::Tcp(tcp) = layers.transport? else {
        return None;
    };
    let [from, to]: [IpAddr; 2] = match layers.net? {
        LaxNetSlice::Ipv4(ip) => [ip.header().source(), ip.header().destination()].map(Into::into),
        LaxNetSlice::Ipv6(ip) => [ip.header().source(), ip.header().destination()].map(Into::into),
        LaxNetSlice::Arp(_) => return None,
    };
    // A reset's sequence number and payload are not part of the stream.
    (!tcp.rst()).then(|| Segment {
        stamp,
        route: Route {
            from: (from, tcp.source_port()).into(),
            to: (to, tcp.destination_port()).into(),
        },
        is_syn: tcp.syn(),
        sequence: tcp.sequence_number().wrapping_add(tcp.syn().into()),
        acknowledgement: tcp.ack().then(|| tcp.acknowledgment_number()),
        payload: tcp.payload(),
    })
}
