//! Kubeconfigs and flags that work with kubectl.

#![allow(clippy::unwrap_used)]

mod server;

use serde_json::{Value, json};
use server::snapshot;

fn broken_proxy() -> String {
    format!("http://127.0.0.1:{}", server::listen(drop))
}

/// Gives the request back as the server's version.
fn echo(head: &str) -> Option<Value> {
    head.starts_with("GET /version").then(|| json!({"gitVersion": head}))
}

#[test]
fn it_acts_as_another_user() {
    let args = ["--as", "ana", "--as-group", "dev", "--as-group", "ops"];
    let head = snapshot(server::cluster(echo), json!({}), &args, &[]).unwrap()["serverVersion"].to_string();
    for header in ["impersonate-user: ana", "impersonate-group: dev", "impersonate-group: ops"] {
        assert!(head.contains(header), "{head}");
    }
}

#[test]
fn it_waits_as_long_as_it_is_told() {
    let silent = json!({"server": format!("http://127.0.0.1:{}", server::listen(std::mem::forget))});
    let error = snapshot(silent, json!({}), &["--request-timeout=1"], &[]).unwrap_err();
    assert!(error.contains("no answer within 1 s"), "{error}");
    snapshot(server::cluster(echo), json!({}), &["--request-timeout=0"], &[]).unwrap();
}

#[test]
fn a_local_server_is_reached_directly_whatever_no_proxy_holds() {
    let proxy = broken_proxy();
    for exceptions in ["127.0.0.1,", ",", " ", "a.example,,<local>, /x", "a.example"] {
        let env = [("HTTPS_PROXY", proxy.as_str()), ("NO_PROXY", exceptions)];
        assert_eq!(snapshot(server::cluster(echo), json!({}), &[], &env).err(), None, "{exceptions}");
    }
}

#[test]
fn a_proxy_is_used_where_kubectl_uses_it() {
    let (requests, received) = std::sync::mpsc::channel();
    let port =
        server::listen(move |stream| server::answer(stream, |head| requests.send(head.to_owned()).ok().and(None)));
    let is_proxied = |cluster, proxy: &str, exceptions| {
        snapshot(cluster, json!({}), &[], &[("HTTPS_PROXY", proxy), ("NO_PROXY", exceptions)]).unwrap_err();
        received.try_iter().last().is_some_and(|head| head.starts_with("CONNECT "))
    };
    // This address means this machine, and does not count as loopback.
    let mut cluster =
        json!({"server": format!("https://0.0.0.0:{}", server::listen(drop)), "insecure-skip-tls-verify": true});
    let proxy = format!("127.0.0.1:{port}");
    assert!(is_proxied(cluster.clone(), &proxy, "a.example,"));
    assert!(!is_proxied(cluster.clone(), &proxy, "a.example,0.0.0.0/8,"));
    assert!(!is_proxied(cluster.clone(), &proxy, "a.example,*"));
    cluster["proxy-url"] = json!(format!("http://{proxy}"));
    assert!(is_proxied(cluster, &broken_proxy(), "*"));
}

#[test]
fn a_login_plugin_gives_its_token_or_its_own_cause() {
    let login = |command: &str, script: &str| {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
            "command": command, "args": ["-c", script], "installHint": "Ask IT for it.",
        });
        snapshot(server::cluster(echo), json!({"exec": exec}), &[], &[])
    };
    let head = login("/bin/sh", r#"echo '{"status": {"token": "s3cret"}}'"#).unwrap()["serverVersion"].to_string();
    assert!(head.contains("Bearer s3cret"), "{head}");
    for (command, script, cause) in [
        ("/no/login", "", "/no/login cannot be started: No such file or directory (os error 2). Ask IT for it."),
        ("/bin/sh", "echo s3cret; echo Log in again. >&2; exit 3", "/bin/sh failed (exit status: 3). Log in again."),
        ("/bin/sh", "echo s3cret", "/bin/sh did not print an ExecCredential"),
    ] {
        let error = login(command, script).unwrap_err();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn a_login_plugin_that_fails_to_renew_its_token_is_named_as_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let logged_out = folder.path().join("logged-out");
    let credential = json!({"status": {"token": "s3cret", "expirationTimestamp": "2020-01-01T00:00:00Z"}});
    let script = format!("echo '{credential}'; test ! -e {}", logged_out.display());
    let port = server::listen(move |stream| {
        std::fs::write(&logged_out, "").unwrap();
        server::answer(stream, echo);
    });
    let user = json!({"exec": {"command": "/bin/sh", "args": ["-c", script]}});
    let error = snapshot(json!({"server": format!("http://127.0.0.1:{port}")}), user, &[], &[]).unwrap_err();
    assert!(error.contains("the login plugin gave no new credentials") && !error.contains("s3cret"), "{error}");
}
