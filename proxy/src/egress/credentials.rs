//! The AWS credentials that the proxy's environment gives, found in the order of the AWS SDKs.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use vestibule_manifest::file::read_text;

use crate::logging::printable;

type Failure = Box<dyn std::error::Error + Send + Sync>;

const TIME_LIMIT: Duration = Duration::from_secs(5);
/// For a token's file, and for a reply. One message of a link holds twice this.
const MAX_LEN: u16 = 16 * 1024;
/// Keys do not expire, but a new proxy may have others.
const KEYS_LIFETIME: Duration = Duration::from_secs(3600);
const ECS_AGENT: &str = "http://169.254.170.2";
const LOCAL_AGENTS: [&str; 4] = ["localhost", "169.254.170.2", "169.254.170.23", "fd00:ec2::23"];

/// It has no `Debug`, since it holds secrets.
pub(super) enum Source {
    Keys {
        id: String,
        secret: String,
        token: String,
    },
    /// IAM roles for service accounts (IRSA).
    WebIdentity {
        sts: String,
        role: String,
        session: String,
        token_file: String,
    },
    /// EKS Pod Identity, or ECS.
    Container {
        url: String,
        token: Option<String>,
        token_file: Option<String>,
    },
}

impl Source {
    pub(super) fn find(environment: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let get = |name| environment(&format!("AWS_{name}")).filter(|value| !value.is_empty());
        if let Some((id, secret)) = get("ACCESS_KEY_ID").zip(get("SECRET_ACCESS_KEY")) {
            return Some(Self::Keys {
                id,
                secret,
                token: get("SESSION_TOKEN").unwrap_or_default(),
            });
        }
        if let Some((role, token_file)) = get("ROLE_ARN").zip(get("WEB_IDENTITY_TOKEN_FILE")) {
            let sts = get("ENDPOINT_URL_STS").or(get("ENDPOINT_URL"));
            let sts = sts.unwrap_or_else(|| sts_url(get("REGION").or(get("DEFAULT_REGION"))));
            let session = get("ROLE_SESSION_NAME").unwrap_or("vestibule".to_owned());
            return Some(Self::WebIdentity { sts, role, session, token_file });
        }
        let relative = get("CONTAINER_CREDENTIALS_RELATIVE_URI");
        let relative = relative.map(|path| format!("{ECS_AGENT}{path}"));
        Some(Self::Container {
            url: relative.or(get("CONTAINER_CREDENTIALS_FULL_URI"))?,
            token: get("CONTAINER_AUTHORIZATION_TOKEN"),
            token_file: get("CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        })
    }

    /// Credentials in the metadata service's JSON. Token files are read each time, since they rotate.
    pub(super) async fn fetch(&self) -> Result<String, String> {
        let fetched = tokio::time::timeout(TIME_LIMIT, self.try_fetch()).await;
        fetched.map_err(|_| format!("no reply in {TIME_LIMIT:?}"))?.map_err(|it| it.to_string())
    }

    async fn try_fetch(&self) -> Result<String, Failure> {
        match self {
            Self::Keys { id, secret, token } => {
                let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + KEYS_LIFETIME);
                Ok(to_json([id, secret, token, &expiry.to_string()]))
            }
            Self::WebIdentity { sts, role, session, token_file } => {
                let form = form_urlencoded::Serializer::new(String::new())
                    .append_pair("Action", "AssumeRoleWithWebIdentity")
                    .append_pair("Version", "2011-06-15")
                    .append_pair("RoleArn", role)
                    .append_pair("RoleSessionName", session)
                    .append_pair("WebIdentityToken", &read_token(token_file)?)
                    .finish();
                let request =
                    Request::post(sts).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
                from_sts(&send(request.body(form.into())?).await?)
                    .ok_or_else(|| "STS's reply has no credentials".into())
            }
            Self::Container { url, token, token_file } => {
                if !may_carry_token(&url.parse()?) {
                    return Err(
                        "only loopback and AWS's own agents may be asked without HTTPS".into()
                    );
                }
                let token = token_file.as_deref().map(read_token).transpose()?.or(token.clone());
                let request = token
                    .iter()
                    .fold(Request::get(url), |request, token| request.header(AUTHORIZATION, token));
                send(request.body(Full::default())?).await
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys { .. } => f.write_str("the proxy's AWS_ACCESS_KEY_ID"),
            Self::WebIdentity { sts, .. } => write!(f, "the proxy's web identity, at {sts}"),
            // On ECS, the rest of the URL is a secret.
            Self::Container { url, .. } => {
                let url = url.parse::<Uri>().unwrap_or_default();
                write!(f, "the proxy's container agent, at {}", url.host().unwrap_or("no URL"))
            }
        }
    }
}

fn sts_url(region: Option<String>) -> String {
    match region {
        Some(region) if region.starts_with("cn-") => {
            format!("https://sts.{region}.amazonaws.com.cn")
        }
        Some(region) => format!("https://sts.{region}.amazonaws.com"),
        None => "https://sts.amazonaws.com".to_owned(),
    }
}

fn may_carry_token(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    url.scheme_str() == Some("https")
        || LOCAL_AGENTS.contains(&host)
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn read_token(path: &str) -> Result<String, Failure> {
    let text = read_text(path.as_ref(), MAX_LEN.into());
    Ok(text.map_err(|error| format!("cannot read {path}: {error}"))?.trim().to_owned())
}

/// No value holds a character that XML escapes.
fn from_sts(xml: &str) -> Option<String> {
    let text = |name| Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim());
    let [id, secret, token, expiry] =
        ["AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"].map(text);
    Some(to_json([id?, secret?, token?, expiry?]))
}

fn to_json([id, secret, token, expiry]: [&str; 4]) -> String {
    json!({"AccessKeyId": id, "SecretAccessKey": secret, "Token": token, "Expiration": expiry})
        .to_string()
}

/// The body of a successful reply.
async fn send(mut request: Request<Full<Bytes>>) -> Result<String, Failure> {
    let url = std::mem::take(request.uri_mut());
    let authority = url.authority().ok_or("it is no URL")?;
    *request.uri_mut() =
        url.query().map_or(url.path().into(), |it| format!("{}?{it}", url.path())).parse()?;
    request.headers_mut().insert(HOST, authority.as_str().parse()?);

    let is_plain = url.scheme_str() == Some("http");
    let host = authority.host().trim_matches(['[', ']']);
    let port = url.port_u16().unwrap_or(if is_plain { 80 } else { 443 });
    let socket = TcpStream::connect((host, port)).await?;
    let reply = if is_plain {
        exchange(socket, request).await?
    } else {
        let name = ServerName::try_from(host.to_owned())?;
        exchange(tls()?.connect(name, socket).await?, request).await?
    };
    match reply.status() {
        StatusCode::OK => Ok(String::from_utf8(reply.into_body().into())?),
        status => Err(format!("it answered {status}: {}", printable(reply.body())).into()),
    }
}

fn tls() -> Result<TlsConnector, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    Ok(Arc::new(config?.with_root_certificates(roots).with_no_client_auth()).into())
}

async fn exchange(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Response<Bytes>, Failure> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, MAX_LEN.into()).collect().await?.to_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_crosses_no_network_in_the_clear() {
        let urls = [
            "https://a.example",
            "http://[fd00:ec2::23]/v1",
            "http://127.0.0.2",
            "http://a.example",
        ];
        assert_eq!(
            urls.map(|url| may_carry_token(&url.parse().unwrap())),
            [true, true, true, false]
        );
    }

    #[test]
    fn sources_are_tried_in_the_order_of_the_sdks() {
        let variables = [
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_REGION", "eu-west-1"),
            ("AWS_ROLE_ARN", "role"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
            ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2"),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://agent"),
        ];
        let found = |first: usize| {
            let get = |name: &str| {
                variables[first..].iter().find(|it| it.0 == name).map(|it| it.1.into())
            };
            Source::find(get).map(|source| source.to_string())
        };
        for (first, end) in [
            (0, "AWS_ACCESS_KEY_ID"),
            (1, "https://sts.eu-west-1.amazonaws.com"),
            (3, "https://sts.amazonaws.com"),
            (4, "at 169.254.170.2"),
            (6, "at agent"),
        ] {
            assert!(found(first).unwrap().ends_with(end), "{:?}", found(first));
        }
        assert_eq!(found(7), None);
    }
}
