//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, as Go reads them.

use std::net::IpAddr;

use anyhow::Context;
use http::{Uri, uri::Scheme};
use ipnet::IpNet;

use super::fields::url;

/// The proxy through which `server` is reached, if any.
pub fn from_environment(server: &Uri) -> anyhow::Result<Option<Uri>> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Uri, environment: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Uri>> {
    let variable =
        |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|value| !value.is_empty());
    let (name, default_port) =
        if server.scheme() == Some(&Scheme::HTTP) { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let host = unbracketed(server.host().unwrap_or_default()).to_lowercase();
    let target = Target { ip: address(&host), host, port: server.port_u16().unwrap_or(default_port) };

    let no_proxy = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if target.is_loopback() || no_proxy.split(',').any(|rule| target.matches(rule.trim())) {
        return Ok(None);
    }
    variable(name).map(|proxy| url(&proxy).context(name)).transpose()
}

struct Target {
    host: String,
    ip: Option<IpAddr>,
    port: u16,
}

impl Target {
    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip.is_some_and(|ip| ip.is_loopback())
    }

    /// Whether one entry of `NO_PROXY` exempts this target. An entry that makes no sense exempts nothing.
    fn matches(&self, rule: &str) -> bool {
        if rule == "*" {
            return true;
        }
        if let Ok(network) = rule.parse::<IpNet>() {
            return self.ip.is_some_and(|ip| network.contains(&ip));
        }
        let (host, port) = rule.rsplit_once(':').filter(|_| address(rule).is_none()).unwrap_or((rule, ""));
        if host.is_empty() || !(port.is_empty() || port.parse() == Ok(self.port)) {
            return false;
        }
        if self.ip.is_some() {
            return self.ip == address(unbracketed(host));
        }
        match host.strip_prefix("*.").or_else(|| host.strip_prefix('.')) {
            Some(parent) => self.is_below(parent),
            None => self.host == host || self.is_below(host),
        }
    }

    fn is_below(&self, domain: &str) -> bool {
        self.host.strip_suffix(domain).is_some_and(|labels| labels.ends_with('.'))
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

#[cfg(test)]
mod tests;
