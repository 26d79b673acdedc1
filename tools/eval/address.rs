//! A server's URL as the user gave it, with its secrets set apart from what may be shown.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

/// Shorter secrets would match ordinary words.
const SHORTEST_HIDDEN: usize = 4;

#[derive(Clone)]
pub struct Address {
    /// Up to `/v1`, with no user, password or query.
    pub base: String,
    /// With its `?`. It may hold a key.
    query: String,
    pub authorization: Option<String>,
    secrets: Vec<String>,
}

impl Address {
    /// No error quotes the URL or the key.
    pub fn parse(url: &str, key: Option<&str>) -> Result<Address> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        ensure!(scheme == "http" || scheme == "https", "--url must start with http:// or https://");
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Such an @ ends a password that was cut at one of these characters, and part of it would pass for the host.
        ensure!(
            !rest.contains('@'),
            "--url has an @ after a /, ? or #. In a password write those as %2F, %3F and %23, and elsewhere write @ as %40."
        );
        let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let rest = rest.split('#').next().unwrap_or_default();
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let path = path.trim_end_matches('/');
        let path = path.strip_suffix("/v1/systemone").or(path.strip_suffix("/v1")).unwrap_or(path);
        let base = format!("{scheme}://{host}{path}");
        let uri: Uri = format!("{base}/{query}").parse().ok().context("--url is not a valid URL")?;
        let name = uri.host().filter(|name| !name.is_empty()).context("--url names no host")?;
        ensure!(name == host || uri.port_u16().is_some(), "the port in --url is not a number up to 65535");

        let mut secrets = vec![query.trim_start_matches('?').to_owned()];
        let mut authorization = None;
        if let Some(user) = user {
            ensure!(
                key.is_none(),
                "--url has a user, and --api-key (HUNCH_CLIENT_KEY) is set. A request carries one or the other."
            );
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            let pair: Vec<u8> = percent_decode_str(&format!("{name}:{password}")).collect();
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
        secrets.retain(|secret| secret.len() >= SHORTEST_HIDDEN);
        Ok(Address { base, query: query.into(), authorization, secrets })
    }

    pub fn route(&self, path: &str) -> String {
        format!("{}{path}{}", self.base, self.query)
    }

    /// For a server's words, which may echo what it was sent.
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
            let address = Address::parse(&format!("HTTP://[::1]:80/inference{ending}"), None).unwrap();
            assert_eq!(address.route("/v1/systemone"), "http://[::1]:80/inference/v1/systemone");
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
    fn a_fault_is_named() {
        for (url, key, message) in [
            ("127.0.0.1:80", None, "must start with http://"),
            ("http://", None, "--url"),
            ("http://127.0.0.1:99999", None, "the port"),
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
        fn no_part_of_a_password_is_ever_shown(password in "[QZ7@:/?#%é ]{1,9}", ending in "(/|/v1|\\?a=b|#c){0,2}") {
            let shown = match Address::parse(&format!("http://me:{password}@localhost{ending}"), None) {
                Ok(address) => address.base,
                Err(error) => format!("{error:#}"),
            };
            prop_assert!(!shown.contains(['Q', 'Z', '7', 'é']), "{}", shown);
        }
    }
}
