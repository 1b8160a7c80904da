//! The address guard, which decides the hosts that a model may make hakase connect to. It does no I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use reqwest::Url;

/// Why an address may not be fetched.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Blocked {
    #[error("only http and https addresses can be fetched")]
    Scheme,
    #[error(
        "{0} is a private, loopback or link-local address. Only the user can allow it, in web.allow_hosts in config.json"
    )]
    Private(String),
}

/// How a URL may be fetched.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// The user has listed its host.
    Listed,
    /// Its host is a public address.
    Allowed,
    /// It may be fetched only if this name resolves to public addresses alone.
    NeedsLookup(String),
}

/// Decides whether a URL may be fetched, as far as that is possible without resolving its host.
pub fn check_url(url: &Url, allow_hosts: &[String]) -> Result<Verdict, Blocked> {
    let host = url.host_str().filter(|_| matches!(url.scheme(), "http" | "https")).ok_or(Blocked::Scheme)?;
    if allow_hosts.iter().any(|entry| is_listed(entry, url)) {
        return Ok(Verdict::Listed);
    }
    // The URL parser has turned the octal, hexadecimal and short spellings into this one.
    match host.trim_matches(['[', ']']).parse() {
        Ok(address) => check_addresses(host, [address]).map(|()| Verdict::Allowed),
        Err(_) if host.trim_end_matches('.').rsplit('.').next() == Some("localhost") => {
            Err(Blocked::Private(host.to_owned()))
        }
        Err(_) => Ok(Verdict::NeedsLookup(host.to_owned())),
    }
}

/// Checks the addresses that a host resolves to. One private address is enough to refuse the host, since the
/// connection may use any of them.
pub fn check_addresses(host: &str, addresses: impl IntoIterator<Item = IpAddr>) -> Result<(), Blocked> {
    if addresses.into_iter().all(is_public) { Ok(()) } else { Err(Blocked::Private(host.to_owned())) }
}

/// Returns whether an entry of `web.allow_hosts` covers the URL. An entry is a host, `host:port`, `*.domain`,
/// or a URL.
fn is_listed(entry: &str, url: &Url) -> bool {
    let entry = entry.trim();
    let entry = entry.split_once("://").map_or(entry, |(_, rest)| rest);
    let (is_domain, entry) = entry.strip_prefix("*.").map_or((false, entry), |rest| (true, rest));
    let entry = if entry.parse::<Ipv6Addr>().is_ok() { format!("[{entry}]") } else { entry.to_owned() };
    // A scheme with no usual port keeps the one that is written, and `http` puts the host in its usual form.
    let (Ok(with_port), Ok(listed)) =
        (Url::parse(&format!("x://{entry}")), Url::parse(&format!("http://{entry}")))
    else {
        return false;
    };
    let name = |url: &Url| url.host_str().unwrap_or_default().trim_end_matches('.').to_owned();
    let is_host = if is_domain {
        name(url).ends_with(&format!(".{}", name(&listed)))
    } else {
        name(url) == name(&listed)
    };
    is_host && with_port.port().is_none_or(|port| Some(port) == url.port_or_known_default())
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => {
            let v4 =
                |high: u16, low: u16| is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
            match address.segments() {
                // Mapped, NAT64 and 6to4 addresses each carry an IPv4 address.
                [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] => v4(high, low),
                [0x2002, high, low, ..] => v4(high, low),
                // These are reserved for Teredo, protocol assignments and documentation.
                [0x2001, 0..0x200 | 0xdb8, ..] => false,
                [first, ..] => (0x2000..0x4000).contains(&first),
            }
        }
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // These are "this network", carrier-grade NAT, protocol assignments, benchmarking, and multicast upwards.
    let is_reserved = matches!(
        address.octets(),
        [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..]
    );
    !(is_reserved
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(url: &str, allow_hosts: &[&str]) -> Result<Verdict, Blocked> {
        let allow_hosts: Vec<String> = allow_hosts.iter().map(|host| host.to_string()).collect();
        check_url(&Url::parse(url).unwrap(), &allow_hosts)
    }

    #[test]
    fn a_private_address_is_refused_in_every_spelling() {
        let hosts = "127.0.0.1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 \
                     169.254.0.7 100.64.0.1 198.18.0.1 224.0.0.1 255.255.255.255 localhost LOCALHOST. a.localhost \
                     user@127.0.0.1 [::1] [::] [::127.0.0.1] [::ffff:10.0.0.1] [64:ff9b::7f00:1] [2002:c0a8:101::] \
                     [fe80::1] [fd00::1] [ff02::1] [2001::1]";
        for host in hosts.split_whitespace() {
            assert!(matches!(judge(&format!("http://{host}/"), &[]), Err(Blocked::Private(_))), "{host}");
        }
        for host in ["172.32.0.1", "100.128.0.1", "[2600::1]", "[::ffff:172.32.0.1]"] {
            assert_eq!(judge(&format!("https://{host}/"), &[]), Ok(Verdict::Allowed), "{host}");
        }
        assert_eq!(judge("file:///etc/hosts", &[]), Err(Blocked::Scheme));
    }

    #[test]
    fn a_name_is_judged_by_all_of_its_addresses() {
        assert_eq!(judge("http://Example.test/", &[]), Ok(Verdict::NeedsLookup("example.test".into())));
        let addresses = ["172.32.0.1", "10.0.0.1"].map(|address| address.parse().unwrap());
        assert!(check_addresses("a", [addresses[0]]).is_ok());
        assert!(check_addresses("a", addresses).is_err());
    }

    #[test]
    fn a_listed_host_is_allowed_and_its_neighbours_are_not() {
        let cases = [
            ("127.0.0.1", "http://127.0.0.1:9/", true),
            ("127.0.0.1", "http://localhost/", false),
            ("127.0.0.1:80", "http://127.0.0.1/", true),
            ("127.0.0.1:80", "http://127.0.0.1:81/", false),
            ("::1", "http://[::1]:9/", true),
            ("https://Wiki.test/page", "http://wiki.test./", true),
            ("*.corp.test", "http://a.b.corp.test/", true),
            ("*.corp.test", "http://evilcorp.test/", false),
            ("wiki.test", "http://wiki.test.evil.test/", false),
            ("", "http://10.0.0.1/", false),
        ];
        for (entry, url, is_allowed) in cases {
            assert_eq!(judge(url, &[entry]) == Ok(Verdict::Listed), is_allowed, "{entry} {url}");
        }
    }
}
