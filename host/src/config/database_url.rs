//! The URL of a PostgreSQL database.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::Env;

/// The variable that has the password, if the URL does not.
pub(super) const PASSWORD_VARIABLE: &str = "PGPASSWORD";
const DEFAULT_PORT: u16 = 5432;

/// Where a database is and how to reach it. Its `Debug` form hides the password.
#[derive(Debug, Clone, PartialEq)]
pub struct DatabaseUrl {
    pub(crate) config: tokio_postgres::Config,
    pub(crate) trust: Trust,
    /// The files of this host's certificate and of its key.
    pub(crate) client_certificate: Option<(PathBuf, PathBuf)>,
}

/// Who must vouch for the server's certificate.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Trust {
    Anybody,
    System,
    /// One of the authorities in this file.
    Authorities(PathBuf),
}

/// Why a URL cannot be used. It never quotes the URL.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}. {remedy}")]
pub struct BadDatabaseUrl {
    pub(super) problem: String,
    pub(super) remedy: &'static str,
}

fn bad<T>(problem: impl ToString, remedy: &'static str) -> Result<T, BadDatabaseUrl> {
    Err(BadDatabaseUrl { problem: problem.to_string(), remedy })
}

const FORM: &str = "Write it as `postgres://user:password@host:5432/database`, with any options \
                    as in `?sslmode=require`";

impl DatabaseUrl {
    /// Reads a URL as libpq does, with one difference: without an `sslmode`, a server on another
    /// machine must prove who it is. Relative paths start at `folder`.
    pub(crate) fn parse(text: &str, folder: &Path, env: Env<'_>) -> Result<Self, BadDatabaseUrl> {
        let rest = match text.trim().split_once("://") {
            Some((scheme, rest))
                if matches!(&*scheme.to_lowercase(), "postgres" | "postgresql") =>
            {
                rest
            }
            _ => return bad("not a PostgreSQL URL", FORM),
        };
        let (login, location) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        if location.contains('@') || login.contains(['/', '?']) {
            return bad(
                "the user or the password has a character with a meaning in URLs",
                "Write `%40` for `@`, `%2F` for `/` and `%3F` for `?`",
            );
        }
        let (location, query) = location.split_once('?').unwrap_or((location, ""));
        let (tls, others): (Vec<_>, Vec<_>) = query.split('&').partition(|option| {
            ["sslmode=", "sslrootcert=", "sslcert=", "sslkey="]
                .iter()
                .any(|it| option.starts_with(it))
        });
        let option = |name: &str| {
            let value = tls.iter().rev().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            value.map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        let for_driver = format!("postgres://{login}{location}?{}", others.join("&"));
        let mut config = match for_driver.parse::<tokio_postgres::Config>() {
            Ok(config) if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() => {
                return bad("the URL names no host", FORM);
            }
            Ok(config) => config,
            Err(error) => return bad(crate::system::http_client::causes(&error), FORM),
        };
        if let (None, Some(password)) = (config.get_password(), env(PASSWORD_VARIABLE)) {
            config.password(password);
        }
        // Of several servers, only the primary will do.
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }

        let named = option("sslrootcert").map(|file| match &*file {
            "system" => Trust::System,
            _ => Trust::Authorities(folder.join(file)),
        });
        let client_certificate = match (option("sslcert"), option("sslkey")) {
            (Some(certificate), Some(key)) => Some((folder.join(certificate), folder.join(key))),
            (None, None) => None,
            _ => return bad("`sslcert` and `sslkey` belong together", "Give both, or neither"),
        };
        let (mode, trust) = match option("sslmode").as_deref() {
            None if tls.is_empty() && is_local(&config) => (SslMode::Disable, Trust::Anybody),
            Some("disable") => (SslMode::Disable, Trust::Anybody),
            Some("allow" | "prefer") => (SslMode::Prefer, named.unwrap_or(Trust::Anybody)),
            Some("require") => (SslMode::Require, named.unwrap_or(Trust::Anybody)),
            None | Some("verify-ca" | "verify-full") => {
                (SslMode::Require, named.unwrap_or(Trust::System))
            }
            Some(_) => {
                return bad(
                    "`sslmode` is unknown",
                    "Use `verify-full`, `require`, `prefer` or `disable`",
                );
            }
        };
        config.ssl_mode(mode);
        Ok(Self { config, trust, client_certificate })
    }

    /// The servers and the database's name, for messages.
    pub(crate) fn place(&self) -> String {
        let (config, ports) = (&self.config, self.config.get_ports());
        let names = config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        });
        let addresses = config.get_hostaddrs().iter().skip(names.len()).map(IpAddr::to_string);
        let servers = names.chain(addresses).enumerate().map(|(index, name)| {
            format!("{name}:{}", ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT))
        });
        let name = config.get_dbname().or(config.get_user()).unwrap_or_default();
        format!("{}/{name}", Vec::from_iter(servers).join(","))
    }

    pub(super) fn password(&self) -> Option<String> {
        self.config.get_password().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

fn is_local(config: &tokio_postgres::Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<DatabaseUrl, BadDatabaseUrl> {
        DatabaseUrl::parse(text, Path::new("/etc"), &|_| None)
    }

    #[test]
    fn a_server_on_another_machine_must_prove_who_it_is_unless_the_url_says_otherwise() {
        let file = || Trust::Authorities("/etc/my ca.pem".into());
        for (rest, mode, trust) in [
            ("db/t", SslMode::Require, Trust::System),
            ("localhost,db/t", SslMode::Require, Trust::System),
            ("localhost/t?hostaddr=10.0.0.1", SslMode::Require, Trust::System),
            ("LocalHost/t", SslMode::Disable, Trust::Anybody),
            ("[::1]:5/t", SslMode::Disable, Trust::Anybody),
            ("localhost/t?sslrootcert=my%20ca.pem", SslMode::Require, file()),
            ("db/t?connect_timeout=3&sslmode=disable", SslMode::Disable, Trust::Anybody),
            ("db/t?sslmode=require&application_name=a", SslMode::Require, Trust::Anybody),
            ("db/t?sslmode=require&sslrootcert=my%20ca.pem", SslMode::Require, file()),
            ("db/t?sslmode=verify-full", SslMode::Require, Trust::System),
        ] {
            let url = parse(&format!(" PostgreSQL://u:p@{rest}\n")).unwrap();
            assert_eq!((url.config.get_ssl_mode(), url.trust), (mode, trust), "{rest}");
        }
    }

    #[test]
    fn no_message_has_a_part_of_the_password() {
        for text in [
            "postgres://u:left@right@db/t",
            "postgres://u:left/right@db/t",
            "postgres://u:left?right=@db/t",
            "postgres://u:leftright/t",
            "postgres://u:leftright@/t",
            "postgres://u:leftright@db/t?colour=red",
            "mysql://u:leftright@db/t",
            "host=db password=leftright",
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(!message.contains("left") && !message.contains("right"), "{message}");
        }
        let url = parse("postgres://u:left%40right@a:1,b/t").unwrap();
        assert_eq!(
            (url.password().unwrap(), url.place()),
            ("left@right".into(), "a:1,b:5432/t".into())
        );
        assert!(!format!("{url:?}").contains("right"));
    }
}
