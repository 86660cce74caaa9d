//! A client for OCI registries. It checks every manifest and blob against its digest.

use std::collections::HashMap;
use std::sync::Mutex;

use docker_credential::DockerCredential;
use oci_spec::distribution::Reference;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Method, StatusCode, header};
use serde::Deserialize;
use url::Url;

use super::download::{self, Expected};
use super::http::{self, Attempt, Document, Http};
use crate::base::digest::Digest;
use crate::base::error::{Context, Error, Result};
use crate::base::pool::locked;
use crate::base::report::Progress;
use crate::base::secret::{Login, Secret};
use crate::error;
use crate::store::{Blob, Store};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// One repository of a registry.
pub struct Repository<'a> {
    http: &'a Http,
    host: String,
    name: String,
    /// Known after the first request: only a loopback registry may be plain HTTP.
    scheme: Mutex<&'static str>,
    authorization: Mutex<Option<Authorization>>,
}

#[derive(Clone)]
enum Authorization {
    Basic(Login),
    Bearer(Secret),
}

impl<'a> Repository<'a> {
    pub fn new(http: &'a Http, reference: &Reference) -> Self {
        let host = reference.resolve_registry().to_owned();
        let scheme = Mutex::new(if is_loopback(&host) { "http" } else { "https" });
        Self { http, host, name: reference.repository().to_owned(), scheme, authorization: Mutex::default() }
    }

    fn url(&self, path: &str) -> Result<Url> {
        Ok(Url::parse(&format!("{}://{}/v2/{}/{path}", locked(&self.scheme), self.host, self.name))?)
    }

    /// Sends a request, and once more with fresh credentials if it is challenged.
    fn send(
        &self,
        method: &Method,
        path: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Attempt<Response> {
        let once = || {
            let request = finish(self.http.request(method.clone(), &self.url(path)?)?);
            let authorization = locked(&self.authorization).clone();
            http::send(match authorization {
                Some(Authorization::Basic(login)) => request.basic_auth(login.username, Some(login.password.expose())),
                Some(Authorization::Bearer(token)) => request.bearer_auth(token.expose()),
                None => request,
            })
        };
        let mut response = once()?;
        // This is how a TLS server answers plain HTTP.
        if response.status() == StatusCode::BAD_REQUEST && response.url().scheme() == "http" {
            *locked(&self.scheme) = "https";
            response = once()?;
        }
        let challenge = response.headers().get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        match challenge.filter(|_| {
            response.status() == StatusCode::UNAUTHORIZED
                && self.url("").is_ok_and(|own| own.origin() == response.url().origin())
        }) {
            Some(challenge) => {
                let authorization = self.answer(challenge)?;
                *locked(&self.authorization) = authorization;
                once()
            }
            None => Ok(response),
        }
    }

    fn stored_credential(&self) -> Option<DockerCredential> {
        let server = if self.host == "index.docker.io" { "https://index.docker.io/v1/" } else { &self.host };
        docker_credential::get_credential(server).ok()
    }

    fn answer(&self, challenge: &str) -> Attempt<Option<Authorization>> {
        let (scheme, parameters) = parse_challenge(challenge);
        let credential = self.stored_credential();
        let login = match &credential {
            Some(DockerCredential::UsernamePassword(username, password)) => {
                Some(Login { username: username.clone(), password: Secret::new(password) })
            }
            _ => None,
        };
        let Some(realm) = parameters.get("realm").filter(|_| scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(login.map(Authorization::Basic));
        };
        let realm = Url::parse(realm).context(|| format!("{} names the token service `{realm}`", self.host))?;
        let scope = format!("repository:{}:pull", self.name);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(parameters.get("service").map(|service| ("service", service.as_str())));
        let request = match (&credential, login) {
            (Some(DockerCredential::IdentityToken(token)), _) => {
                fields.extend([("grant_type", "refresh_token"), ("client_id", "mxb"), ("refresh_token", token)]);
                self.http.request(Method::POST, &realm)?.form(&fields)
            }
            (_, Some(login)) => self
                .http
                .request(Method::GET, &realm)?
                .query(&fields)
                .basic_auth(login.username, Some(login.password.expose())),
            _ => self.http.request(Method::GET, &realm)?.query(&fields),
        };
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let answer = Document::read(http::send(request)?)?;
        let token =
            serde_json::from_slice::<Grant>(&answer.body).ok().and_then(|grant| grant.token.or(grant.access_token));
        let token = token.filter(|_| answer.status.is_success()).ok_or_else(|| self.refusal(answer.status))?;
        Ok(Some(Authorization::Bearer(Secret::new(token))))
    }

    fn refusal(&self, status: StatusCode) -> Error {
        let error = error!("{} answered {status}", self.host);
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => error.help(format!(
                "check the name `{}`; if it is private, log in with `docker login {}`",
                self.name, self.host
            )),
            _ => error,
        }
    }

    /// The exact bytes of the manifest with this tag or digest, if there is one.
    pub fn manifest(&self, reference: &str) -> Result<Option<Vec<u8>>> {
        let attempt = || {
            let response = self.send(&Method::GET, &format!("manifests/{reference}"), |request| {
                request.header(header::ACCEPT, MANIFEST_TYPES)
            })?;
            match response.status() {
                StatusCode::NOT_FOUND => Ok(None),
                StatusCode::OK => Ok(Some(Document::read(response)?.body)),
                status => Err(self.refusal(status).into()),
            }
        };
        let bytes =
            self.http.retry(attempt).context(|| format!("cannot read {}/{} at {reference}", self.host, self.name))?;
        match (&bytes, reference.parse::<Digest>()) {
            (Some(bytes), Ok(digest)) if Digest::of(bytes) != digest => {
                Err(error!("{} served a manifest that is not {digest}", self.host))
            }
            _ => Ok(bytes),
        }
    }

    pub fn fetch_blob(&self, store: &Store, blob: Blob, progress: &Progress) -> Result<()> {
        let request = |range: Option<String>| {
            let ranged = |request: RequestBuilder| {
                range.iter().fold(request, |request, range| request.header(header::RANGE, range))
            };
            let response = self.send(&Method::GET, &format!("blobs/{}", blob.digest), ranged)?;
            match response.status() {
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal(response.status()).into()),
                _ => Ok(response),
            }
        };
        download::download_with(self.http, store, Expected::from(blob), progress, request)
            .map(drop)
            .context(|| format!("cannot download {} from {}/{}", blob.digest, self.host, self.name))
    }
}

fn is_loopback(host: &str) -> bool {
    Url::parse(&format!("http://{host}")).is_ok_and(|url| match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

/// Splits `Bearer realm="…",scope="a,b"` into its scheme and parameters.
fn parse_challenge(challenge: &str) -> (&str, HashMap<String, String>) {
    let (scheme, mut rest) = challenge.split_once(' ').unwrap_or((challenge, ""));
    let mut parameters = HashMap::new();
    while let Some((name, tail)) = rest.split_once('=') {
        let (value, tail) = match tail.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => tail.split_once(',').unwrap_or((tail, "")),
        };
        parameters.insert(name.trim_matches([',', ' ']).to_ascii_lowercase(), value.to_owned());
        rest = tail;
    }
    (scheme, parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_parameter_may_hold_commas() {
        let (scheme, parameters) =
            parse_challenge(r#"Bearer realm="https://example.com/t",scope="repository:a:pull,push", service=s"#);
        assert_eq!(
            (scheme, parameters["scope"].as_str(), parameters["service"].as_str()),
            ("Bearer", "repository:a:pull,push", "s")
        );
    }
}
