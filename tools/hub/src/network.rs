//! The HTTP client of every download: the system's certificates, the user's proxy, and a limit on silence.

use crate::variable;
use anyhow::{Context, Result};
use std::time::Duration;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

/// The whole of a small file at an `https` address.
pub fn download(url: &str) -> Result<Vec<u8>> {
    let mut response = agent("https")?.get(url).call()?;
    anyhow::ensure!(response.status() == 200, "status {}", response.status());
    Ok(response.body_mut().read_to_vec()?)
}

/// A client for addresses of this scheme, `http` or `https`. Every status is a response, not an error.
pub fn agent(scheme: &str) -> Result<Agent> {
    let silence = match variable("HF_HUB_DOWNLOAD_TIMEOUT") {
        None => Duration::from_secs(60),
        Some(text) => match text.parse::<u32>() {
            Ok(seconds @ 1..) => Duration::from_secs(seconds.into()),
            _ => anyhow::bail!("HF_HUB_DOWNLOAD_TIMEOUT is {text:?}, not a whole number of seconds"),
        },
    };
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .user_agent(concat!("hunch/", env!("CARGO_PKG_VERSION")))
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .proxy(proxy(scheme)?)
        // Small files are redirected within the hub and need the token; large ones go to a CDN, which must not see it.
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(silence))
        .timeout_per_read(Some(silence));
    Ok(config.build().into())
}

/// The proxy as curl and pip choose it. ureq's own choice ignores the scheme, passes over a variable that it cannot
/// parse, and does not take `example.org` in `no_proxy` to cover its subdomains.
fn proxy(scheme: &str) -> Result<Option<Proxy>> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let names = [format!("{scheme}_proxy"), "all_proxy".into()];
    let Some((name, address)) = names.iter().find_map(|name| Some((name, either_case(name)?))) else {
        return Ok(None);
    };
    let parsed = Proxy::new(&address).with_context(|| format!("{name} is not the address of a proxy"))?;
    let mut proxy = Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
    if let Some(username) = parsed.username() {
        proxy = proxy.username(username).password(parsed.password().unwrap_or_default());
    }
    for host in either_case("no_proxy").unwrap_or_default().split([',', ' ']).filter(|host| !host.is_empty()) {
        let domain = host.trim_start_matches("*.").trim_start_matches('.');
        proxy = proxy.no_proxy(domain).no_proxy(&format!(".{domain}"));
    }
    Ok(Some(proxy.build()?))
}
