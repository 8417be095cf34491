//! Where a ready provider is served.

use std::net::Ipv6Addr;

use reqwest::Url;

use super::Env;

const AZURE_DOMAINS: [&str; 4] = [
    ".openai.azure.com",
    ".openai.azure.us",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
];
const OLLAMA_PORT: u16 = 11434;

#[derive(Debug)]
pub(crate) enum Address {
    Fixed(&'static str),
    /// Each customer has a resource with a host of its own.
    AzureResource,
    /// The address that Ollama's own command would use.
    OllamaHost,
}

impl Address {
    /// The environment variable that it comes from.
    pub fn variable(&self) -> Option<&'static str> {
        match self {
            Self::Fixed(_) => None,
            Self::AzureResource => Some("AZURE_OPENAI_ENDPOINT"),
            Self::OllamaHost => Some("OLLAMA_HOST"),
        }
    }

    /// The base URL, unless the variable that it needs is unset or holds no HTTP address.
    pub fn base_url(&self, env: Env<'_>) -> Option<String> {
        let value = self.variable().and_then(env).unwrap_or_default();
        let value = value.trim().trim_matches(['"', '\'']);
        match self {
            Self::Fixed(url) => Some((*url).to_owned()),
            Self::AzureResource => azure(value),
            Self::OllamaHost => ollama(value),
        }
    }

    /// Whether this host, in lower case, is the vendor's.
    pub fn has_host(&self, host: &str) -> bool {
        match self {
            Self::Fixed(url) => url.split('/').nth(2) == Some(host),
            Self::AzureResource => AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain)),
            Self::OllamaHost => false,
        }
    }
}

fn parse(url: &str) -> Option<Url> {
    Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Azure's portal shows both the resource's address and whole request URLs, so either may be given.
fn azure(value: &str) -> Option<String> {
    let scheme = if value.contains("://") { "" } else { "https://" };
    let mut url = parse(&format!("{scheme}{value}"))?;
    let path = format!("{}/", url.path().trim_end_matches('/'));
    let prefix = path.split("/openai/").next()?.trim_end_matches('/');
    url.set_path(&format!("{prefix}/openai/v1"));
    url.set_query(None);
    Some(url.into())
}

/// Every part is optional. Ollama's own port applies only if there is no scheme.
fn ollama(value: &str) -> Option<String> {
    let (scheme, rest) = value.split_once("://").map_or((None, value), |(a, b)| (Some(a), b));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let mut authority = match authority {
        _ if authority.parse::<Ipv6Addr>().is_ok() => format!("[{authority}]"),
        _ if authority.is_empty() || authority.starts_with(':') => format!("127.0.0.1{authority}"),
        _ => authority.to_owned(),
    };
    let has_port = authority.rsplit_once(':').is_some_and(|(_, end)| !end.contains([']', '@']));
    if scheme.is_none() && !has_port {
        authority = format!("{authority}:{OLLAMA_PORT}");
    }
    let path = path.trim_end_matches('/').trim_end_matches("/v1");
    let mut url = parse(&format!("{}://{authority}{path}/v1", scheme.unwrap_or("http")))?;
    // The variable also tells the server where to listen, which can be every address.
    match url.host_str() {
        Some("0.0.0.0") => url.set_host(Some("127.0.0.1")).ok()?,
        Some("[::]") => url.set_host(Some("[::1]")).ok()?,
        _ => {}
    }
    Some(url.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn base_url(address: &Address, value: &str) -> String {
        address.base_url(&|_| Some(value.to_owned())).unwrap_or_default()
    }

    #[test]
    fn ollama_host_is_read_in_each_of_its_spellings() {
        assert_eq!(Address::OllamaHost.base_url(&|_| None).unwrap(), "http://127.0.0.1:11434/v1");
        for (value, expected) in [
            ("", "http://127.0.0.1:11434/v1"),
            ("0.0.0.0", "http://127.0.0.1:11434/v1"),
            (" '0.0.0.0:8' ", "http://127.0.0.1:8/v1"),
            (":8", "http://127.0.0.1:8/v1"),
            ("box", "http://box:11434/v1"),
            ("box:80", "http://box/v1"),
            ("::", "http://[::1]:11434/v1"),
            ("[::1]", "http://[::1]:11434/v1"),
            ("[::1]:8", "http://[::1]:8/v1"),
            ("http://box:8/", "http://box:8/v1"),
            ("https://box/llm/v1", "https://box/llm/v1"),
            ("user:word@box", "http://user:word@box:11434/v1"),
            ("box:many", ""),
            ("unix:///run/ollama", ""),
        ] {
            assert_eq!(base_url(&Address::OllamaHost, value), expected, "{value:?}");
        }
    }

    #[test]
    fn an_azure_endpoint_leads_to_the_v1_api_of_its_resource() {
        for path in ["", "/", "/openai", "/openai/v1/", "/openai/deployments/d/chat?api-version=1"]
        {
            let url = base_url(&Address::AzureResource, &format!("https://r.example{path}"));
            assert_eq!(url, "https://r.example/openai/v1", "{path}");
        }
        let gateway = base_url(&Address::AzureResource, "https://gateway.example/team/");
        assert_eq!(gateway, "https://gateway.example/team/openai/v1");
        assert_eq!(base_url(&Address::AzureResource, "r.example"), "https://r.example/openai/v1");
        assert_eq!(base_url(&Address::AzureResource, ""), "");
    }
}
