//! Frames recorded from the vendor's client, or accepted by it. The command line's tests check
//! what each decodes to, and the encoding of the messages.

use serde_json::Value as Json;
use spinwire_codec::{
    Capabilities, ClientCapabilities, Credential, Keepalive, Login, LoginKind, LoginResponse,
    Rejection, Response, Subscription, SubscriptionAction, SubscriptionResponse,
    SubscriptionTarget, Text,
};

use crate::encode_control;

const SESSION: &str = include_str!("../../../tests/data/session.jsonl");
const MESSAGES: &str = include_str!("../../../tests/data/messages.jsonl");
pub(crate) const GUARANTEED: &str = include_str!("../../../tests/data/guaranteed.jsonl");

pub(crate) fn records(lines: &str) -> impl Iterator<Item = (Json, Vec<u8>)> {
    lines.lines().map(|line| {
        let record: Json = serde_json::from_str(line).unwrap();
        let frame = hex::decode(record["hex"].as_str().unwrap()).unwrap();
        (record, frame)
    })
}

/// Every recorded frame but the few of 64 KiB.
pub(crate) fn small_frames() -> Vec<Vec<u8>> {
    let all = records(SESSION)
        .chain(records(MESSAGES))
        .chain(records(GUARANTEED));
    all.map(|(_, frame)| frame)
        .filter(|frame| frame.len() < 2048)
        .collect()
}

#[test]
fn session_frames_encode_byte_for_byte() {
    let mut unlike = Vec::new();
    for (record, frame) in records(SESSION) {
        if Expect(&record["expect"]).encode() != frame {
            unlike.push(record["name"].clone());
        }
    }
    // That one has no body, and the codec always writes a body's header.
    assert_eq!(unlike, ["login_refused_401"]);
}

/// The decoded parameters of a recorded frame.
struct Expect<'a>(&'a Json);

impl<'a> Expect<'a> {
    fn encode(&self) -> Vec<u8> {
        let token = self.0["gss_token"].as_str();
        let token = token.map(|token| hex::decode(token).unwrap());
        let token = token.as_deref();
        match self.0["type"].as_str().unwrap() {
            "keepalive" => encode_control(&Keepalive),
            "login" => encode_control(&self.login(LoginKind::Login, token)),
            "update" => encode_control(&self.login(LoginKind::Update, token)),
            "login_response" => encode_control(&self.login_response(LoginKind::Login, token)),
            "update_response" => encode_control(&self.login_response(LoginKind::Update, token)),
            "subscription" => encode_control(&self.subscription().unwrap()),
            "subscription_response" => encode_control(&SubscriptionResponse {
                tag: self.number("tag"),
                response: self.response(),
                request: self.subscription(),
            }),
            "publish_response" => encode_control(&Rejection {
                response: self.response(),
                topic: self.text("topic"),
            }),
            other => panic!("unknown type {other}"),
        }
    }

    fn login(&self, kind: LoginKind, gss_token: Option<&'a [u8]>) -> Login<'a> {
        let credential = |key| Some(Credential::new(self.0.get(key)?.as_str()?).unwrap());
        Login {
            kind,
            username: credential("username"),
            password: credential("password"),
            software_version: self.text("software_version"),
            software_date: self.text("software_date"),
            platform: self.text("platform"),
            user_id: self.text("user_id"),
            description: self.text("description"),
            client_name: self.text("client_name"),
            vpn: self.text("vpn"),
            deliver_to_one_priority: self.pair("dto_priority"),
            no_local: self.0["no_local"] == true,
            auth_scheme: self.number("auth_scheme"),
            requires_release_7: self.0["requires_7_0"] == true,
            capabilities: self.bits("client_capabilities").map(ClientCapabilities),
            transport_after_login: self.number("transport_after_login"),
            keepalive_seconds: self.number("keepalive_s"),
            oauth_issuer: self.text("oauth_issuer"),
            oauth_access_token: self.text("oauth_access_token"),
            oidc_id_token: self.text("oidc_id_token"),
            gss_token,
        }
    }

    fn login_response(&self, kind: LoginKind, gss_token: Option<&'a [u8]>) -> LoginResponse<'a> {
        LoginResponse {
            kind,
            response: self.response(),
            gss_token,
            software_version: self.text("software_version"),
            software_date: self.text("software_date"),
            platform: self.text("platform"),
            vpn: self.text("vpn"),
            inbox_base: self.text("inbox_base"),
            capabilities: self.bits("capabilities").map(Capabilities),
            port_speed: self.number("port_speed"),
            port_type: self.number("port_type"),
            max_guaranteed_size: self.number("max_guaranteed_size"),
            max_direct_size: self.number("max_direct_size"),
            virtual_router: self.text("virtual_router"),
            router_name: self.text("router_name"),
            assured_ctrl_versions: self.pair("assured_ctrl_versions"),
            no_local: self.0["no_local"] == true,
        }
    }

    fn subscription(&self) -> Option<Subscription<'a>> {
        let queue = self.text("queue").map(SubscriptionTarget::Queue);
        let client = self.text("client").map(SubscriptionTarget::Client);
        Some(Subscription {
            tag: self.number("tag"),
            action: match self.0["op"].as_str()? {
                "add" => SubscriptionAction::Add,
                _ => SubscriptionAction::Remove,
            },
            target: queue.or(client).unwrap_or(SubscriptionTarget::Session),
            flags: self.number("flags")?,
            filter: self.text("topic")?,
        })
    }

    fn response(&self) -> Response<'a> {
        Response {
            code: self.number("code").unwrap(),
            text: self.text("text").unwrap(),
        }
    }

    fn text(&self, key: &str) -> Option<Text<'a>> {
        self.0[key].as_str().map(Text::from)
    }

    fn number<T: TryFrom<u64>>(&self, key: &str) -> Option<T> {
        self.0[key].as_u64()?.try_into().ok()
    }

    fn pair(&self, key: &str) -> Option<[u8; 2]> {
        serde_json::from_value(self.0[key].clone()).unwrap()
    }

    fn bits(&self, key: &str) -> Option<u64> {
        let bits = self.0[key].as_array()?.iter();
        Some(bits.map(|bit| 1 << bit.as_u64().unwrap()).sum())
    }
}
