//! Proxies, a private CA, and a client certificate.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use crate::support::*;

/// A name that no resolver answers, so that only a proxy can serve it.
const FAR: &str = "http://model.invalid/v1";

#[test]
fn a_proxy_is_taken_from_the_setting_or_the_environment_and_never_from_a_project() {
    let (rig, proxy) = (Rig::new(steps([])).configured(json!({"base_url": FAR})), Rig::new(steps([])));
    rig.run_with(&[("http_proxy", proxy.origin())], &["run", "go"], 0);
    assert_eq!(proxy.last().header("host"), Some("model.invalid"));

    let with_password = proxy.origin().replace("//", "//me:proxy-password-1@");
    rig.configure(json!({"base_url": FAR, "proxy": with_password}));
    rig.write("config.json", json!({"model_name": "m", "proxy": rig.origin()}).to_string());
    has(&rig.run(&["run", "proxy-password-1"]).err, &["\"proxy\" is ignored, since an untrusted file"]);
    assert!(
        proxy.last().header("proxy-authorization").is_some()
            && rig.stored_copies("proxy-password-1").is_empty()
    );

    rig.configure(json!({"proxy": proxy.origin()}));
    rig.run(&["run", "go"]);
    assert_eq!((proxy.request_count(), rig.request_count()), (2, 1), "this machine is reached directly");
}

/// Answers `connections` over TLS with a certificate that it signed itself. Returns its address and that certificate.
fn private_server(connections: usize, client: Option<&rcgen::Certificate>) -> (String, String) {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(certified.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "the product uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = match client {
        None => config.with_no_client_auth(),
        Some(client) => {
            let mut known = rustls::RootCertStore::empty();
            known.add(client.der().clone()).unwrap();
            let verifier =
                rustls::server::WebPkiClientVerifier::builder_with_provider(known.into(), provider);
            config.with_client_cert_verifier(verifier.build().unwrap())
        }
    };
    let config = Arc::new(config.with_single_cert(vec![certified.cert.der().clone()], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().take(connections) {
            let connection = rustls::ServerConnection::new(config.clone()).unwrap();
            let _ = answer(rustls::StreamOwned::new(connection, socket.unwrap()));
        }
    });
    (url, certified.cert.pem())
}

fn answer(stream: impl Read + Write) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<String> =
        (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
    stream.read_exact(&mut vec![0; length])?;
    let body = json!({"choices": [{"message": {"content": "secure"}, "finish_reason": "stop"}]}).to_string();
    write!(stream.get_mut(), "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn a_private_ca_is_trusted_once_it_is_named() {
    let (url, certificate) = private_server(3, None);
    let rig = Rig::new(steps([])).configured(json!({"base_url": url, "context_tokens": 50_000}));
    has(&rig.start(&["run", "go"]).finish(1).err, &["ca_file"]);
    rig.write("ca.pem", format!("\u{feff}{}", certificate.replace('\n', "\r\n")));
    rig.configure(json!({"base_url": url, "context_tokens": 50_000, "ca_file": "~/work/ca.pem"}));
    assert_eq!(rig.run(&["run", "go"]).out, "secure\n");
}

#[test]
fn a_listed_host_is_shown_the_client_certificate() {
    let client = rcgen::generate_simple_self_signed(["me".to_owned()]).unwrap();
    let (url, certificate) = private_server(2, Some(&client.cert));
    let rig = Rig::new(steps([fetch(&url)]));
    rig.write("ca.pem", certificate);
    rig.write("me.crt", client.cert.pem());
    rig.write("me.txt", client.signing_key.serialize_pem().replace('\n', "\r\n"));
    let read = |web: Value, code| {
        rig.configure(json!({"toolsets": ["web"], "ca_file": "~/work/ca.pem", "web": web}));
        rig.start(&["run", "go"]).finish(code).err + &rig.last().results.concat()
    };
    has(&read(json!({"allow_hosts": ["127.0.0.1"]}), 0), &["Cannot read"]);
    has(&read(json!({"client_cert": "~/work/me.crt"}), 2), &["set \"web.client_key\""]);
    has(
        &read(
            json!({"allow_hosts": ["127.0.0.1"], "client_cert": "~/work/me.crt", "client_key": "~/work/me.txt"}),
            0,
        ),
        &["secure"],
    );
}
