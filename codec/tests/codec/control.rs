//! Any control frame comes back as it was sent.

use proptest::prelude::*;
use proptest::{array, option, sample};
use spinwire_codec::{
    Capabilities, ClientCapabilities, Credential, DecodeError, Frame, Login, LoginKind,
    LoginResponse, MessageView, Rejection, Response, Subscription, SubscriptionAction,
    SubscriptionResponse, SubscriptionTarget, Text,
};

use crate::{encode_control, model, seeded};

fn any_kind() -> impl Strategy<Value = LoginKind> {
    sample::select(&[LoginKind::Login, LoginKind::Update])
}

fn any_credential() -> impl Strategy<Value = Option<Credential>> {
    option::of("[ -~é]{0,20}|[a-z]{187,189}".prop_map(|text| Credential::new(&text).unwrap()))
}

prop_compose! {
    pub(crate) fn any_response()(code: u32, text in "[ -~]{0,20}|[a-z]{245,255}") -> Response<'static> {
        Response::new(code, text.leak())
    }
}

prop_compose! {
    fn any_login()(
        kind in any_kind(),
        [username, password] in array::uniform2(any_credential()),
        texts in array::uniform10(model::maybe_text()),
        gss_token in option::of(model::bytes()),
        deliver_to_one_priority: Option<[u8; 2]>,
        [no_local, requires_release_7]: [bool; 2],
        [auth_scheme, transport_after_login]: [Option<u8>; 2],
        capabilities: Option<u64>,
        keepalive_seconds: Option<u32>,
    ) -> Login<'static> {
        let [
            software_version, software_date, platform, user_id, description, client_name, vpn,
            oauth_issuer, oauth_access_token, oidc_id_token,
        ] = texts;
        Login {
            kind, username, password, software_version, software_date, platform, user_id,
            description, client_name, vpn, deliver_to_one_priority, no_local, auth_scheme,
            requires_release_7, capabilities: capabilities.map(ClientCapabilities),
            transport_after_login, keepalive_seconds, oauth_issuer, oauth_access_token,
            oidc_id_token, gss_token,
        }
    }
}

prop_compose! {
    fn any_login_response()(
        kind in any_kind(),
        response in any_response(),
        gss_token in option::of(model::bytes()),
        texts in array::uniform7(model::maybe_text()),
        capabilities: Option<(u64, Option<u8>, [Option<u32>; 3])>,
        assured_ctrl_versions: Option<[u8; 2]>,
        no_local: bool,
    ) -> LoginResponse<'static> {
        let [
            software_version, software_date, platform, vpn, inbox_base, virtual_router, router_name,
        ] = texts;
        let (_, port_type, [port_speed, max_guaranteed_size, max_direct_size]) =
            capabilities.unwrap_or_default();
        LoginResponse {
            kind, response, gss_token, software_version, software_date, platform, vpn, inbox_base,
            capabilities: capabilities.map(|(flags, ..)| Capabilities(flags)), port_speed,
            port_type, max_guaranteed_size, max_direct_size, virtual_router, router_name,
            assured_ctrl_versions, no_local,
        }
    }
}

prop_compose! {
    fn any_subscription()(
        tag in option::of(0..=Subscription::MAX_TAG),
        action in sample::select(&[SubscriptionAction::Add, SubscriptionAction::Remove]),
        target in prop_oneof![
            Just(SubscriptionTarget::Session),
            model::name().prop_map(|name| SubscriptionTarget::Queue(name.into())),
            model::name().prop_map(|name| SubscriptionTarget::Client(name.into())),
        ],
        flags: u8,
        filter in model::name(),
    ) -> Subscription<'static> {
        Subscription { tag, action, target, flags, filter: filter.into() }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_login_round_trips(login in any_login()) {
        let bytes = encode_control(&login);
        let frame = Frame::parse(&bytes).unwrap();
        prop_assert_eq!(frame.is_response(), Ok(false));
        prop_assert_eq!(Login::parse(frame), Ok(login));
    }

    #[test]
    fn a_login_response_round_trips(response in any_login_response()) {
        let bytes = encode_control(&response);
        let frame = Frame::parse(&bytes).unwrap();
        prop_assert_eq!(frame.is_response(), Ok(true));
        prop_assert_eq!(LoginResponse::parse(frame), Ok(response));
    }

    #[test]
    fn a_subscription_and_its_response_round_trip(
        request in any_subscription(), response in any_response(), echoes: bool,
    ) {
        let bytes = encode_control(&request);
        prop_assert_eq!(Subscription::parse(Frame::parse(&bytes).unwrap()), Ok(request));

        let (tag, request) = (request.tag, echoes.then_some(request));
        let answer = SubscriptionResponse { tag, response, request };
        let bytes = encode_control(&answer);
        prop_assert_eq!(SubscriptionResponse::parse(Frame::parse(&bytes).unwrap()), Ok(answer));
    }

    #[test]
    fn a_rejection_round_trips_and_is_not_a_message(
        response in any_response(), topic in option::of(model::name()),
    ) {
        let rejection = Rejection { response, topic: topic.map(Text::from) };
        let bytes = encode_control(&rejection);
        let frame = Frame::parse(&bytes).unwrap();
        prop_assert_eq!(MessageView::parse(frame).err(), Some(DecodeError::Rejection));
        prop_assert_eq!(Rejection::parse(frame), Ok(rejection));
    }
}

#[test]
fn debug_output_has_no_secrets() {
    let login = Login {
        password: Credential::new("hunter2").ok(),
        oauth_access_token: Some("hunter2".into()),
        oidc_id_token: Some("hunter2".into()),
        ..Login::default()
    };
    let bytes = encode_control(&login);
    let shown = format!("{login:?} {:?} {:?}", login.password, Frame::parse(&bytes));
    // As text, as a list of bytes, and as the bytes of its base64.
    for form in ["hunter2", "104, 117, 110", "97, 72, 86"] {
        assert!(!shown.contains(form), "{shown}");
    }
}
