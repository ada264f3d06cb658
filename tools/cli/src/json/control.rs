//! Frames other than messages.

use serde::Serialize;
use spinwire_codec::{
    self as codec, DecodeError, Frame, LoginKind, Protocol, SubscriptionAction, SubscriptionTarget,
    Text,
};

use super::scalar::{Hex, Str};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Control<'a> {
    Login(Login<'a>),
    Update(Login<'a>),
    LoginResponse(Response<'a, LoginResponse<'a>>),
    UpdateResponse(Response<'a, LoginResponse<'a>>),
    Keepalive,
    Subscription(Subscription<'a>),
    SubscriptionResponse(Response<'a, Subscription<'a>>),
    PublishResponse(Response<'a, Rejection<'a>>),
    Unknown { protocol: u8, body: Hex<'a> },
}

impl<'a> Control<'a> {
    pub(super) fn of(frame: Frame<'a>) -> Result<Self, DecodeError> {
        Ok(match frame.protocol() {
            Protocol::KEEPALIVE => Self::Keepalive,
            Protocol::LOGIN if frame.is_response()? => {
                let answer = codec::LoginResponse::parse(frame)?;
                let response = Response::new(answer.response, answer.into());
                match answer.kind {
                    LoginKind::Login => Self::LoginResponse(response),
                    LoginKind::Update => Self::UpdateResponse(response),
                }
            }
            Protocol::LOGIN => {
                let login = codec::Login::parse(frame)?;
                match login.kind {
                    LoginKind::Login => Self::Login(login.into()),
                    LoginKind::Update => Self::Update(login.into()),
                }
            }
            Protocol::SUBSCRIPTION if frame.is_response()? => {
                let answer = codec::SubscriptionResponse::parse(frame)?;
                let echo = Subscription {
                    tag: answer.tag,
                    ..answer.request.map(Subscription::from).unwrap_or_default()
                };
                Self::SubscriptionResponse(Response::new(answer.response, echo))
            }
            Protocol::SUBSCRIPTION => Self::Subscription(codec::Subscription::parse(frame)?.into()),
            Protocol::MESSAGE => {
                let codec::Rejection { response, topic } = codec::Rejection::parse(frame)?;
                let topic = topic.map(Str::from);
                Self::PublishResponse(Response::new(response, Rejection { topic }))
            }
            Protocol(protocol) => Self::Unknown {
                protocol,
                body: frame.body().into(),
            },
        })
    }
}

#[derive(Serialize)]
pub(crate) struct Response<'a, T> {
    code: u32,
    text: Str<'a>,
    #[serde(flatten)]
    details: T,
}

impl<'a, T> Response<'a, T> {
    fn new(response: codec::Response<'a>, details: T) -> Self {
        Self {
            code: response.code,
            text: response.text.into(),
            details,
        }
    }
}

sparse_object! {
    pub(crate) struct Rejection {
        topic: Option<Str<'a>>,
    }
}

sparse_object! {
    pub(crate) struct Login {
        client_name: Option<Str<'a>>,
        description: Option<Str<'a>>,
        vpn: Option<Str<'a>>,
        username: Option<String>,
        password: Option<String>,
        auth_scheme: Option<u8>,
        oauth_issuer: Option<Str<'a>>,
        oauth_access_token: Option<Str<'a>>,
        oidc_id_token: Option<Str<'a>>,
        gss_token: Option<Hex<'a>>,
        software_version: Option<Str<'a>>,
        software_date: Option<Str<'a>>,
        platform: Option<Str<'a>>,
        user_id: Option<Str<'a>>,
        client_capabilities: Option<Vec<u32>>,
        keepalive_s: Option<u32>,
        no_local: bool,
        dto_priority: Option<[u8; 2]>,
        requires_7_0: bool,
        transport_after_login: Option<u8>,
    }
}

impl<'a> From<codec::Login<'a>> for Login<'a> {
    fn from(login: codec::Login<'a>) -> Self {
        let reveal = |secret: codec::Credential| Text::from_bytes(secret.as_bytes()).to_string();
        Self {
            client_name: login.client_name.map(Str::from),
            description: login.description.map(Str::from),
            vpn: login.vpn.map(Str::from),
            username: login.username.map(reveal),
            password: login.password.map(reveal),
            auth_scheme: login.auth_scheme,
            oauth_issuer: login.oauth_issuer.map(Str::from),
            oauth_access_token: login.oauth_access_token.map(Str::from),
            oidc_id_token: login.oidc_id_token.map(Str::from),
            gss_token: login.gss_token.map(Hex::from),
            software_version: login.software_version.map(Str::from),
            software_date: login.software_date.map(Str::from),
            platform: login.platform.map(Str::from),
            user_id: login.user_id.map(Str::from),
            client_capabilities: login.capabilities.map(|flags| set_bits(flags.0)),
            keepalive_s: login.keepalive_seconds,
            no_local: login.no_local,
            dto_priority: login.deliver_to_one_priority,
            requires_7_0: login.requires_release_7,
            transport_after_login: login.transport_after_login,
        }
    }
}

sparse_object! {
    pub(crate) struct LoginResponse {
        vpn: Option<Str<'a>>,
        inbox_base: Option<Str<'a>>,
        virtual_router: Option<Str<'a>>,
        router_name: Option<Str<'a>>,
        software_version: Option<Str<'a>>,
        software_date: Option<Str<'a>>,
        platform: Option<Str<'a>>,
        capabilities: Option<Vec<u32>>,
        port_speed: Option<u32>,
        port_type: Option<u8>,
        max_guaranteed_size: Option<u32>,
        max_direct_size: Option<u32>,
        assured_ctrl_versions: Option<[u8; 2]>,
        no_local: bool,
        gss_token: Option<Hex<'a>>,
    }
}

impl<'a> From<codec::LoginResponse<'a>> for LoginResponse<'a> {
    fn from(answer: codec::LoginResponse<'a>) -> Self {
        Self {
            vpn: answer.vpn.map(Str::from),
            inbox_base: answer.inbox_base.map(Str::from),
            virtual_router: answer.virtual_router.map(Str::from),
            router_name: answer.router_name.map(Str::from),
            software_version: answer.software_version.map(Str::from),
            software_date: answer.software_date.map(Str::from),
            platform: answer.platform.map(Str::from),
            capabilities: answer.capabilities.map(|flags| set_bits(flags.0)),
            port_speed: answer.port_speed,
            port_type: answer.port_type,
            max_guaranteed_size: answer.max_guaranteed_size,
            max_direct_size: answer.max_direct_size,
            assured_ctrl_versions: answer.assured_ctrl_versions,
            no_local: answer.no_local,
            gss_token: answer.gss_token.map(Hex::from),
        }
    }
}

fn set_bits(flags: u64) -> Vec<u32> {
    (0..u64::BITS).filter(|bit| flags >> bit & 1 == 1).collect()
}

sparse_object! {
    pub(crate) struct Subscription {
        op: Option<&'a str>,
        topic: Option<Str<'a>>,
        queue: Option<Str<'a>>,
        client: Option<Str<'a>>,
        flags: Option<u8>,
        tag: Option<u32>,
    }
}

impl<'a> From<codec::Subscription<'a>> for Subscription<'a> {
    fn from(request: codec::Subscription<'a>) -> Self {
        let (queue, client) = match request.target {
            SubscriptionTarget::Session => (None, None),
            SubscriptionTarget::Queue(name) => (Some(name.into()), None),
            SubscriptionTarget::Client(name) => (None, Some(name.into())),
        };
        Self {
            op: Some(match request.action {
                SubscriptionAction::Add => "add",
                SubscriptionAction::Remove => "remove",
            }),
            topic: Some(request.filter.into()),
            queue,
            client,
            flags: Some(request.flags),
            tag: request.tag,
        }
    }
}
