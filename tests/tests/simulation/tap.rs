//! Puts the frames of one direction of a connection into the trace.

use spinwire_codec::assured::AssuredCtrl;
use spinwire_codec::{DecodeError, Frame, MAX_FRAME_LEN, MessageView, Protocol, Split};

use crate::model::serial_of;
use crate::trace;

#[derive(Default)]
pub(crate) struct Tap {
    partial: Vec<u8>,
}

impl Tap {
    pub(crate) fn pass(&mut self, verb: &str, link: usize, bytes: &[u8]) {
        if !trace::is_on() {
            return;
        }
        self.partial.extend(bytes);
        while let Ok(Split::Frame(frame)) = Frame::split(&self.partial, MAX_FRAME_LEN) {
            let text = describe(frame).unwrap_or_else(|error| error.to_string());
            trace!("{verb} link {link}: {text}");
            let len = frame.as_bytes().len();
            self.partial.drain(..len);
        }
    }
}

fn describe(frame: Frame<'_>) -> Result<String, DecodeError> {
    Ok(match frame.protocol() {
        Protocol::KEEPALIVE => "keepalive".into(),
        Protocol::LOGIN => "login".into(),
        Protocol::SUBSCRIPTION => "subscription".into(),
        Protocol::MESSAGE if frame.is_response()? => "rejection".into(),
        Protocol::MESSAGE => {
            let message = MessageView::parse(frame)?;
            let serial = serial_of(message.attachment()).unwrap_or(usize::MAX);
            match message.guaranteed_header()? {
                Some(header) => abridge(&format!("m{serial} {header:?}")),
                None => format!("m{serial} direct"),
            }
        }
        _ => {
            let AssuredCtrl { tag, message, .. } = AssuredCtrl::parse(frame)?;
            abridge(&format!("{message:?}, tag: {tag:?}"))
        }
    })
}

/// Leaves out the fields that say nothing.
fn abridge(debug: &str) -> String {
    let says_something = |field: &&str| {
        let is_blank = [": None", ": false", ": []"].map(|blank| field.ends_with(blank));
        field.contains('{') || !is_blank.contains(&true)
    };
    let fields: Vec<_> = debug.split(", ").filter(says_something).collect();
    fields.join(", ")
}
