//! The packets of a pcap or pcapng file.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};

use crate::input::Source;

/// Holds the largest block; capture tools stop at packets of 256 KiB.
const BUFFER_LEN: usize = 4 << 20;

/// Whether a file that starts so is a capture. No frame starts like one.
pub(crate) fn has_magic(start: &[u8]) -> bool {
    const PCAP_MICROSECONDS: u32 = 0xa1b2_c3d4;
    const PCAP_NANOSECONDS: u32 = 0xa1b2_3c4d;
    const PCAPNG: u32 = 0x0a0d_0d0a;
    [PCAP_MICROSECONDS, PCAP_NANOSECONDS, PCAPNG]
        .iter()
        .any(|magic| {
            start.starts_with(&magic.to_be_bytes()) || start.starts_with(&magic.to_le_bytes())
        })
}

/// Whether `start` is too short to recognise, or to open: the parser takes a capture's header from
/// its first read, and a pipe may deliver less.
pub(crate) fn is_incomplete_header(start: &[u8]) -> bool {
    let is_whole = || {
        pcap_parser::parse_pcap_header(start).is_ok()
            || pcap_parser::parse_sectionheaderblock(start).is_ok()
    };
    start.len() < size_of::<u32>() || (has_magic(start) && start.len() < BUFFER_LEN && !is_whole())
}

/// A packet's place in the capture.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    pub(super) number: u64,
    /// Since 1970.
    pub(super) time: Duration,
}

pub(super) struct Packet<'a> {
    pub(super) stamp: Stamp,
    pub(super) link: Linktype,
    pub(super) bytes: &'a [u8],
}

/// Visits each packet, and `None` before each read.
pub(super) fn for_each_packet(
    source: Source,
    mut visit: impl FnMut(Option<Packet<'_>>) -> Result<()>,
) -> Result<()> {
    let mut reader = pcap_parser::create_reader(BUFFER_LEN, source)
        .map_err(|_| anyhow!("the capture's header is damaged or cut short"))?;
    let mut section = Section::default();
    loop {
        let packets = section.packets;
        match reader.next() {
            Ok((len, block)) => {
                if let Some(packet) = section.read(&block)? {
                    visit(Some(packet))?;
                }
                reader.consume_noshift(len);
            }
            Err(PcapError::Incomplete(_)) => {
                visit(None)?;
                let refilled = reader.refill().ok();
                refilled.context("cannot read the capture")?;
            }
            Err(PcapError::Eof) => return Ok(()),
            Err(PcapError::UnexpectedEof) => {
                bail!("the capture is cut short after packet {packets}")
            }
            Err(_) => bail!("the capture is damaged after packet {packets}"),
        }
    }
}

/// What earlier blocks have said about the packets that follow.
#[derive(Default)]
struct Section {
    interfaces: Vec<Interface>,
    packets: u64,
}

#[derive(Clone, Copy)]
struct Interface {
    link: Linktype,
    ticks_per_second: u64,
    offset_seconds: i64,
}

impl Section {
    fn read<'a>(&mut self, block: &'a PcapBlockOwned<'_>) -> Result<Option<Packet<'a>>> {
        let (interface, seconds, ticks, bytes) = match block {
            PcapBlockOwned::Legacy(packet) => {
                (0, packet.ts_sec, packet.ts_usec.into(), packet.data)
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                (packet.if_id, 0, ticks, packet.packet_data())
            }
            PcapBlockOwned::NG(Block::SimplePacket(packet)) => (0, 0, 0, packet.packet_data()),
            other => {
                self.describe_interfaces(other);
                return Ok(None);
            }
        };
        self.packets += 1;
        let number = self.packets;
        let interface = self.interfaces.get(interface as usize);
        let interface = interface
            .with_context(|| format!("packet {number} is from an undeclared interface"))?;
        let time = interface.time(seconds, ticks);
        Ok(Some(Packet {
            stamp: Stamp { number, time },
            link: interface.link,
            bytes,
        }))
    }

    fn describe_interfaces(&mut self, block: &PcapBlockOwned<'_>) {
        const MICROSECONDS: u64 = 1_000_000;
        match block {
            PcapBlockOwned::LegacyHeader(header) => self.interfaces.push(Interface {
                link: header.network,
                ticks_per_second: match header.is_nanosecond_precision() {
                    true => 1000 * MICROSECONDS,
                    false => MICROSECONDS,
                },
                offset_seconds: 0,
            }),
            PcapBlockOwned::NG(Block::SectionHeader(_)) => self.interfaces.clear(),
            PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => {
                self.interfaces.push(Interface {
                    link: interface.linktype,
                    ticks_per_second: interface.ts_resolution().unwrap_or(MICROSECONDS),
                    offset_seconds: interface.ts_offset(),
                });
            }
            _ => {}
        }
    }
}

impl Interface {
    fn time(&self, seconds: u32, ticks: u64) -> Duration {
        /// The end of the year 9999, and of RFC 3339.
        const LAST_SECOND: u64 = 253_402_300_799;
        let rate = self.ticks_per_second;
        let nanos = u128::from(ticks % rate) * 1_000_000_000 / u128::from(rate);
        let seconds = u64::from(seconds) + ticks / rate;
        let seconds = seconds.saturating_add_signed(self.offset_seconds);
        Duration::new(seconds.min(LAST_SECOND), nanos as u32)
    }
}
