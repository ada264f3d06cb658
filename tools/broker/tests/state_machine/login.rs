//! Logins, client names and inboxes.

use spinwire_broker::User;
use spinwire_broker::protocol::Status;
use spinwire_codec::{Capabilities, Credential, Frame, Login, LoginKind, LoginResponse, Text};

use crate::support::{encode, message, named, subscribe, unsubscribe};
use crate::{NOTHING, OK, World};

fn credentials<'a>(user: &str, password: &str, vpn: Option<&'a str>) -> Login<'a> {
    Login {
        username: Some(Credential::new(user).unwrap()),
        password: Some(Credential::new(password).unwrap()),
        vpn: vpn.map(Text::from),
        ..Login::default()
    }
}

fn rename(name: &str) -> Login<'_> {
    Login {
        kind: LoginKind::Update,
        ..named(name)
    }
}

#[test]
fn advertises_only_what_it_has() {
    let mut world = World::new();
    let id = world.connect();
    world.send(id, &encode(&Login::default()));
    let bytes = world.take(id, usize::MAX);
    let response = LoginResponse::parse(Frame::parse(&bytes).unwrap()).unwrap();
    let bits = [2, 3, 4, 5, 6, 9, 13, 14, 15, 17, 23, 25, 26];
    let expected = Capabilities(bits.iter().map(|bit| 1 << bit).sum());
    assert_eq!(response.capabilities, Some(expected));
    assert_eq!(response.assured_ctrl_versions, Some([2, 4]));
    assert_eq!(response.vpn.unwrap(), "default");
}

#[test]
fn a_user_opens_only_its_own_vpn_and_only_with_its_password() {
    let mut world = World::with(|config| {
        config.users = vec![
            User::new("ann", "secret"),
            User::new("bob", "word").in_vpn("desk"),
        ];
    });
    for (user, password, vpn, verdict) in [
        ("ann", "secret", None, "200 OK"),
        ("ann", "secret", Some("default"), "200 OK"),
        ("bob", "word", Some("desk"), "200 OK"),
        ("ann", "secre", None, "401 Unauthorized"),
        ("ann", "secret\0", None, "401 Unauthorized"),
        ("ann", "", None, "401 Unauthorized"),
        ("eve", "secret", None, "401 Unauthorized"),
        ("ann", "secret", Some("desk"), "401 Unauthorized"),
        (
            "ann",
            "secret",
            Some("other"),
            "403 Message VPN Not Allowed",
        ),
    ] {
        let login = credentials(user, password, vpn);
        assert_eq!(
            world.try_login(login),
            verdict,
            "{user} {password:?} {vpn:?}"
        );
    }
    assert_eq!(world.try_login(Login::default()), "401 Unauthorized");
    let token = Login {
        auth_scheme: Some(10),
        ..credentials("ann", "secret", None)
    };
    assert!(
        world
            .try_login(token)
            .ends_with("only a user name and password")
    );
    let counters = world.core.counters();
    assert_eq!((counters.clients, counters.logins_refused), (3, 8));
}

#[test]
fn nothing_sent_behind_a_refused_login_is_acted_on() {
    let mut world = World::with(|config| config.users = vec![User::new("ann", "secret")]);
    let right = credentials("ann", "secret", None);
    let subscriber = world.subscriber_as(right, &[">"]);
    let id = world.connect();
    let frames = [encode(&Login::default()), encode(&right), message("t", "x")];
    assert_eq!(world.ask(id, &frames.concat()), ["401 Unauthorized"]);
    assert_eq!(world.core.status(id), Status::Closing);
    assert_eq!(world.received(subscriber), NOTHING);
}

#[test]
fn bad_names_are_refused() {
    let mut world = World::new();
    for name in [
        "a*",
        "*/b",
        "a/>",
        "a//b",
        "/a",
        "a/",
        "a\0b",
        &"n".repeat(161),
    ] {
        assert_eq!(
            world.try_login(named(name)),
            "400 Client Name Parse Error",
            "{name}"
        );
    }
    let long_vpn = "v".repeat(33);
    let verdict = world.try_login(credentials("", "", Some(&long_vpn)));
    assert_eq!(verdict, "403 Message VPN Not Allowed");
}

#[test]
fn a_new_login_replaces_the_same_users_old_one_even_when_the_broker_is_full() {
    let mut world = World::with(|config| config.max_connections = 1);
    let (old, old_inbox) = world.log_in_as(named("feed"));
    assert_eq!(world.ask(old, &subscribe("t")), OK);

    let stranger = Login {
        client_name: Some("feed".into()),
        ..credentials("eve", "", None)
    };
    assert_eq!(world.try_login(stranger), "403 Client Name Already In Use");
    assert_eq!(world.try_login(named("other")), "503 Too Many Clients");
    assert_eq!(world.core.status(old), Status::Open);

    let (new, new_inbox) = world.log_in_as(named("feed"));
    assert_eq!(new_inbox, old_inbox);
    assert_eq!(world.ask(new, &message("t", "x")), NOTHING);
    assert_eq!(
        world.received(old),
        ["403 Client Name Already In Use: a newer login took this name"]
    );
    world.core.disconnect(old);
    assert_eq!(world.try_login(stranger), "403 Client Name Already In Use");
}

#[test]
fn vpns_share_neither_names_nor_messages() {
    let mut world = World::new();
    let [red, blue] = ["red", "blue"].map(|vpn| {
        let login = Login {
            vpn: Some(vpn.into()),
            ..named("feed")
        };
        world.subscriber_as(login, &["t"])
    });
    assert_eq!(world.ask(red, &message("t", "r")), ["t: r"]);
    world.core.disconnect(red);
    assert_eq!(world.ask(blue, &message("t", "b")), ["t: b"]);
}

#[test]
fn an_inbox_is_private() {
    let mut world = World::new();
    let (owner, inbox) = world.log_in_as(named("a/b"));
    let (other, other_inbox) = world.log_in_as(named("a"));
    assert_eq!(world.ask(owner, &subscribe(&format!("{inbox}/>"))), OK);
    for filter in [">", "*/>", "#*/>", "#P2P*/>", &format!("{other_inbox}/>")] {
        assert_eq!(world.ask(other, &subscribe(filter)), OK, "{filter}");
    }
    for filter in [
        "#P2P/>",
        "#P2P/*/*/a/>",
        "#P2P/TTMP/v:spinwire/*",
        "#P2P/QUE/orders",
        &format!("{inbox}/_"),
        &format!("{other_inbox}*/>"),
        &format!("#noexport/#share/g/{inbox}/>"),
    ] {
        let verdict = world.ask(other, &subscribe(filter));
        assert_eq!(verdict, ["403 Subscription ACL Denied"], "{filter}");
    }
    let reply_to = format!("{inbox}/_");
    assert_eq!(world.ask(other, &message(&reply_to, "x")), NOTHING);
    assert_eq!(world.received(owner), [format!("{reply_to}: x")]);
}

#[test]
fn a_rename_gives_up_the_old_name_and_inbox() {
    let mut world = World::new();
    let (id, old_inbox) = world.log_in_as(named("old"));
    let old_filter = format!("{old_inbox}/>");
    assert_eq!(world.ask(id, &subscribe(&old_filter)), OK);
    assert_eq!(world.ask(id, &subscribe("t")), OK);

    let new_inbox = world.inbox_after(id, rename("new"));
    assert_eq!(world.inbox_after(id, rename("new")), new_inbox);
    assert_eq!(
        world.ask(id, &message(&format!("{old_inbox}/_"), "x")),
        NOTHING
    );
    assert_eq!(world.ask(id, &unsubscribe(&old_filter)), OK);
    assert_eq!(world.ask(id, &subscribe(&format!("{new_inbox}/>"))), OK);

    let (heir, _) = world.log_in_as(named("old"));
    let verdict = world.ask(heir, &encode(&rename("new")));
    assert_eq!(verdict, ["403 Client Name Already In Use"]);
    assert_eq!(world.ask(id, &message("t", "x")), ["t: x"]);
}
