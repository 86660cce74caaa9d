//! A connection to an instance's SSH port through Identity-Aware Proxy: a WebSocket whose messages begin with a tag.

use std::cell::Cell;
use std::time::Duration;

use base64::Engine;
use bytes::{Buf, BufMut, Bytes};
use futures::{SinkExt, StreamExt};
use reqwest::{StatusCode, Upgraded, header};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;
use url::Url;

use super::Google;
use crate::error;
use crate::error::{Context, Error, Result};
use crate::remote::console::{Channel, Console, Input};
use crate::system::host;

const ENDPOINT: &str = "https://tunnel.cloudproxy.app";
const PROTOCOL: &str = "relay.tunnel.cloudproxy.app";
const CONNECTED: u16 = 1;
const DATA: u16 = 4;
const ACKNOWLEDGEMENT: u16 = 7;
const LARGEST_FRAME: usize = 16 << 10;
/// The proxy stops sending while too much is not acknowledged.
const MOST_UNACKNOWLEDGED: u64 = 32 << 10;

/// An instance, by its project, its zone and its name.
pub struct Instance<'a> {
    pub project: &'a str,
    pub zone: &'a str,
    pub name: &'a str,
}

fn data_frame(bytes: &[u8]) -> Message {
    let mut frame = Vec::with_capacity(bytes.len() + 6);
    frame.put_u16(DATA);
    frame.put_u32(bytes.len() as u32);
    frame.put_slice(bytes);
    Message::binary(frame)
}

fn acknowledgement(received: u64) -> Message {
    let mut frame = Vec::new();
    frame.put_u16(ACKNOWLEDGEMENT);
    frame.put_u64(received);
    Message::binary(frame)
}

/// Absent for a message of any other kind.
fn data_of(mut message: Bytes) -> Option<Bytes> {
    if message.try_get_u16().ok()? != DATA {
        return None;
    }
    let length = message.try_get_u32().ok()? as usize;
    Some(message.slice(..length.min(message.len())))
}

fn closed(code: u16, reason: &str) -> Error {
    let help = match code {
        4033 => "ask for roles/iap.tunnelResourceAccessor in the project",
        _ => "the network has to allow TCP port 22 from 35.235.240.0/20",
    };
    error!("IAP says: {reason} ({code}); {help}")
}

impl Google<'_> {
    async fn open_tunnel(&self, url: Url, token: &str) -> Result<WebSocketStream<Upgraded>> {
        let nonce = base64::prelude::BASE64_STANDARD.encode(&host::random_name()?[..16]);
        let request = self
            .http
            .async_client()?
            .get(url)
            .bearer_auth(token)
            .header(header::ORIGIN, "bot:iap-tunneler")
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, nonce)
            .header(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
        let answer = timeout(self.http.timeout, request.send()).await.context(|| "IAP does not answer")?;
        let answer = answer.context(|| "cannot reach IAP")?;
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(error!("IAP answers {}", answer.status()).help("a proxy on the way has to allow WebSockets"));
        }
        let connection = answer.upgrade().await.context(|| "cannot reach IAP")?;
        Ok(WebSocketStream::from_raw_socket(connection, Role::Client, None).await)
    }

    /// Carries one connection, until either side ends it.
    pub fn tunnel(&self, instance: &Instance<'_>, console: Console<'_>) -> Result<()> {
        let endpoint = self.host.variable("MXB_IAP_ENDPOINT").unwrap_or(ENDPOINT).trim_end_matches('/');
        let parameters = [
            ("project", instance.project),
            ("zone", instance.zone),
            ("instance", instance.name),
            ("interface", "nic0"),
            ("port", "22"),
            ("newWebsocket", "True"),
        ];
        let url = Url::parse_with_params(&format!("{endpoint}/v4/connect"), parameters).context(|| "IAP's endpoint")?;
        let token = self.tokens.get(self.http)?;
        self.http.runtime()?.block_on(async { relay(self.open_tunnel(url, token.expose()).await?, console).await })
    }
}

async fn relay(socket: WebSocketStream<Upgraded>, console: Console<'_>) -> Result<()> {
    const PING_PAUSE: Duration = Duration::from_secs(20);
    let Console { mut input, output, .. } = console;
    let (mut sink, mut stream) = socket.split();
    let received = Cell::new(0);
    let is_due = Notify::new();
    let is_connected = Notify::new();
    let sending = async {
        is_connected.notified().await;
        loop {
            let messages = tokio::select! {
                () = is_due.notified() => vec![acknowledgement(received.get())],
                next = timeout(PING_PAUSE, input.recv()) => match next {
                    Ok(Some(Input::Bytes(bytes))) => bytes.chunks(LARGEST_FRAME).map(data_frame).collect(),
                    Ok(_) => return,
                    Err(_) => vec![Message::Ping(Bytes::new())],
                },
            };
            for message in messages {
                if sink.send(message).await.is_err() {
                    // The other side's reason is still to be read.
                    std::future::pending::<()>().await;
                }
            }
        }
    };
    let receiving = async {
        let mut acknowledged = 0;
        while let Some(message) = stream.next().await {
            match message.context(|| "the connection to IAP has broken")? {
                Message::Binary(message) if message.starts_with(&CONNECTED.to_be_bytes()) => is_connected.notify_one(),
                Message::Binary(message) => {
                    let Some(bytes) = data_of(message) else { continue };
                    output(Channel::Output, &bytes)?;
                    received.set(received.get() + bytes.len() as u64);
                    if received.get() - acknowledged > MOST_UNACKNOWLEDGED {
                        acknowledged = received.get();
                        is_due.notify_one();
                    }
                }
                Message::Close(Some(end)) if u16::from(end.code) >= 4000 => {
                    return Err(closed(end.code.into(), &end.reason));
                }
                _ => {}
            }
        }
        Ok(())
    };
    tokio::select! {
        () = sending => Ok(()),
        ended = receiving => ended,
    }
}
