//! A server's URL as the user gave it, with its secrets set apart from what may be shown.

use anyhow::{Result, anyhow, ensure};
use base64::Engine;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

/// Shorter secrets would match ordinary words.
const MIN_HIDDEN_BYTES: usize = 4;

#[derive(Clone)]
pub struct Address {
    /// The URL up to `/v1`, with no user, password or query.
    pub base: String,
    /// The query, with its `?`. It may hold a key.
    query: String,
    pub is_loopback: bool,
    pub authorization: Option<String>,
    secrets: Vec<String>,
}

fn parse_url(text: &str) -> Result<Url> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    ensure!(["http", "https"].contains(&&*scheme.to_ascii_lowercase()), "--url must start with http:// or https://");
    // Such an @ ends a password that was cut at one of these characters, and part of it would pass for the host.
    ensure!(
        rest.split_once(['/', '\\', '?', '#']).is_none_or(|(_, after_host)| !after_host.contains('@')),
        "--url has an @ after a /, \\, ? or #. In a password write those as %2F, %5C, %3F and %23, and elsewhere write @ as %40."
    );
    Url::parse(text).map_err(|cause| anyhow!("--url is not a valid URL: {cause}"))
}

impl Address {
    /// Reads a server's URL. No error quotes the URL or the key.
    pub fn parse(url: &str, key: Option<&str>) -> Result<Address> {
        let url = parse_url(url.trim())?;
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix("/v1/systemone").or(path.strip_suffix("/v1")).unwrap_or(path);
        let base = format!("{}{path}", url.origin().ascii_serialization());
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };

        let mut secrets = Vec::from_iter(url.query().map(String::from));
        let mut authorization = None;
        if !url.username().is_empty() || url.password().is_some() {
            ensure!(
                key.is_none(),
                "--url has a user, and --api-key (HUNCH_CLIENT_KEY) is set. A request carries one or the other."
            );
            let password = url.password().unwrap_or_default();
            let pair: Vec<u8> = percent_decode_str(&format!("{}:{password}", url.username())).collect();
            let token = base64::engine::general_purpose::STANDARD.encode(pair);
            authorization = Some(format!("Basic {token}"));
            secrets.extend([token, percent_decode_str(password).decode_utf8_lossy().into()]);
        }
        if let Some(key) = key {
            ensure!(
                key.bytes().all(|byte| byte.is_ascii_graphic()),
                "--api-key (HUNCH_CLIENT_KEY) must be ASCII with no spaces"
            );
            authorization = Some(format!("Bearer {key}"));
            secrets.push(key.into());
        }
        secrets.retain(|secret| secret.len() >= MIN_HIDDEN_BYTES);
        Ok(Address { base, query, is_loopback, authorization, secrets })
    }

    pub fn route(&self, path: &str) -> String {
        format!("{}{path}{}", self.base, self.query)
    }

    /// A server's words, which may echo what it was sent, with each secret starred out.
    pub fn hide_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn a_base_and_a_full_route_are_the_same_server() {
        for ending in ["", "/", "/v1", "/v1/", "/v1/systemone", "/v1/systemone/#top"] {
            let address = Address::parse(&format!("HTTP://[::1]:81/inference{ending}"), None).unwrap();
            assert_eq!(address.route("/v1/systemone"), "http://[::1]:81/inference/v1/systemone");
        }
    }

    #[test]
    fn a_password_and_a_query_are_sent_but_not_shown() {
        let address = Address::parse("http://Aladdin:open%20sesame@127.0.0.1/v1/systemone?code=1234", None).unwrap();
        assert_eq!(address.base, "http://127.0.0.1");
        assert_eq!(address.route("/v1/info"), "http://127.0.0.1/v1/info?code=1234");
        // RFC 7617's example.
        assert_eq!(address.authorization.as_deref(), Some("Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="));
        assert_eq!(address.hide_secrets("not open sesame, nor code=1234"), "not ***, nor ***");
    }

    #[test]
    fn only_a_loopback_host_is_this_machine() {
        let hosts = ["127.0.0.2:80", "[::1]", "LocalHost:1/a", "localhost.example", "192.0.2.1/127.0.0.1"];
        let is_loopback = |host| Address::parse(&format!("http://{host}"), None).unwrap().is_loopback;
        assert_eq!(hosts.map(is_loopback), [true, true, true, false, false]);
    }

    #[test]
    fn a_fault_is_named() {
        for (url, key, message) in [
            ("127.0.0.1:80", None, "must start with http://"),
            ("http://", None, "--url"),
            ("http://127.0.0.1:99999", None, "invalid port"),
            ("http://me:12/34@127.0.0.1", None, "%2F"),
            ("http://me:word@127.0.0.1", Some("key"), "one or the other"),
            ("http://127.0.0.1", Some("a\nb"), "ASCII"),
        ] {
            let error = Address::parse(url, key).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_part_of_a_password_is_ever_shown(password in "[QZ7@:/\\\\?#%é ]{1,9}", ending in "(/|/v1|\\?a=b|#c){0,2}") {
            let shown = match Address::parse(&format!("http://me:{password}@localhost{ending}"), None) {
                Ok(address) => address.base,
                Err(error) => format!("{error:#}"),
            };
            prop_assert!(!shown.contains(['Q', 'Z', '7', 'é']), "{}", shown);
        }
    }
}
