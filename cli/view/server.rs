//! Serves the viewer to this machine alone, and only to one who has its token.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Weak;

use anyhow::{Context, Result};
use cltrace_analyze::{Error, page};
use oxhttp::Server;
use oxhttp::model::{Body, Method, Request, Response, StatusCode, header};
use serde_json::json;

use super::query::Query;
use super::routes::{self, Answer};
use super::session::Session;

const MAX_CONNECTIONS: usize = 128;
/// The page runs no script but its own, and reaches no other server.
const POLICY: &str = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'";

const ASSETS: [(&str, &str); 15] = [
    ("", include_str!("assets/index.html")),
    ("theme.css", page::THEME),
    ("style.css", include_str!("assets/style.css")),
    ("api.js", include_str!("assets/api.js")),
    ("buffer.js", include_str!("assets/buffer.js")),
    ("command.js", include_str!("assets/command.js")),
    ("dom.js", include_str!("assets/dom.js")),
    ("findings.js", include_str!("assets/findings.js")),
    ("history.js", include_str!("assets/history.js")),
    ("main.js", include_str!("assets/main.js")),
    ("outline.js", include_str!("assets/outline.js")),
    ("overview.js", include_str!("assets/overview.js")),
    ("place.js", include_str!("assets/place.js")),
    ("source.js", include_str!("assets/source.js")),
    ("timeline.js", include_str!("assets/timeline.js")),
];

/// Starts answering on other threads, and returns the address. With port 0 it takes a free one.
pub fn serve(session: Weak<Session>, port: u16) -> Result<String> {
    let cannot_listen = || format!("cannot listen on port {port} of 127.0.0.1");
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .and_then(|free| free.local_addr())
        .with_context(cannot_listen)?;
    let token = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    let url = format!("http://{address}/{token}/");
    let server = Server::new(move |request| respond(request, &token, &session));
    server.bind(address).with_max_concurrent_connections(MAX_CONNECTIONS).spawn().with_context(cannot_listen)?;
    Ok(url)
}

fn respond(request: &Request<Body>, token: &str, session: &Weak<Session>) -> Response<Body> {
    // Another name that leads here is that of a foreign site. The port may be another behind a tunnel.
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !matches!(host.rsplit_once(':').map_or(host, |(name, _)| name), "127.0.0.1" | "localhost") {
        return refusal(StatusCode::FORBIDDEN, "the viewer answers only as 127.0.0.1 or localhost");
    }
    let (given, path) = request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
    // The time that this takes tells nothing of the token.
    let difference = given.bytes().zip(token.bytes()).fold(0, |bits, (a, b)| bits | (a ^ b));
    if given.len() != token.len() || difference != 0 {
        return refusal(StatusCode::FORBIDDEN, "use the whole address that `cltrace view` has printed");
    }
    if request.method() != Method::GET {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "the viewer takes only GET");
    }
    if let Some((name, text)) = ASSETS.iter().find(|(name, _)| *name == path) {
        let kind = match name.rsplit('.').next() {
            Some("css") => "text/css",
            Some("js") => "text/javascript",
            _ => "text/html; charset=utf-8",
        };
        return response(StatusCode::OK, kind, text.as_bytes().into());
    }
    let (Some(route), Some(session)) = (path.strip_prefix("api/"), session.upgrade()) else {
        return refusal(StatusCode::NOT_FOUND, "there is no such page");
    };
    match routes::answer(&session, route, &Query::new(request.uri().query().unwrap_or_default())) {
        Ok(Answer::Json(json)) => response(StatusCode::OK, "application/json", json.to_string().into()),
        Ok(Answer::Png(bytes)) => response(StatusCode::OK, "image/png", bytes),
        Err(error) if matches!(error.downcast_ref(), Some(Error::Interrupted)) => {
            refusal(StatusCode::CONFLICT, "cancelled")
        }
        Err(error) => refusal(StatusCode::BAD_REQUEST, &format!("{error:#}")),
    }
}

fn refusal(status: StatusCode, error: &str) -> Response<Body> {
    response(status, "application/json", json!({ "error": error }).to_string().into())
}

fn response(status: StatusCode, kind: &'static str, body: Vec<u8>) -> Response<Body> {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, header::HeaderValue::from_static(value));
    }
    response
}
