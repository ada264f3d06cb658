//! The far end's answers to a client that is starting up.

use std::io::Write;

use anyhow::Result;
use spinwire_codec::{
    Capabilities, Frame, LoginResponse, Protocol, Response, Subscription, SubscriptionResponse,
};

use crate::frames;
use crate::workload::TOPIC;

/// Grants a login or a subscription, and returns whether it was that to the workload's topic.
pub(super) fn answer(request: Frame, offer: Capabilities, link: &mut impl Write) -> Result<bool> {
    match request.protocol() {
        Protocol::LOGIN => {
            let guaranteed = offer != Capabilities::default();
            let granted = LoginResponse {
                vpn: Some("default".into()),
                inbox_base: Some("#P2P/v:far-end/client".into()),
                capabilities: Some(offer),
                max_guaranteed_size: guaranteed.then_some(1 << 20),
                assured_ctrl_versions: guaranteed.then_some([1, 4]),
                ..LoginResponse::default()
            };
            frames::send(&granted, link)?;
            Ok(false)
        }
        Protocol::SUBSCRIPTION => {
            let Subscription { tag, filter, .. } = Subscription::parse(request)?;
            if tag.is_some() {
                let granted = SubscriptionResponse {
                    tag,
                    response: Response::OK,
                    request: None,
                };
                frames::send(&granted, link)?;
            }
            Ok(filter == TOPIC.text)
        }
        _ => Ok(false),
    }
}
