//! An HTTP server on loopback that records its requests, and can misbehave.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// Decoded, without the query.
    pub path: String,
    pub query: Vec<(String, String)>,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Closes the connection after this many bytes of the body.
    pub cut_after: Option<usize>,
    /// Then says nothing more, until the client hangs up.
    pub stalls: bool,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new(), cut_after: None, stalls: false }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// A file, or the range of it that was asked for.
    pub fn file(request: &Request, bytes: &[u8]) -> Self {
        let range = request.headers.get("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        let Some((first, last)) = range else { return Self::ok(bytes).header("Accept-Ranges", "bytes") };
        let (first, last) = match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(first), last) => (first, last.unwrap_or(usize::MAX).min(bytes.len() - 1)),
            (Err(_), length) => (bytes.len().saturating_sub(length.unwrap()), bytes.len() - 1),
        };
        let Some(part) = bytes.get(first..=last).filter(|part| !part.is_empty()) else { return Self::status(416) };
        Self { status: 206, ..Self::ok(part) }.header("Content-Range", format!("bytes {first}-{last}/{}", bytes.len()))
    }
}

pub struct Server {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn new(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, requests, handler) =
            (listener.local_addr().unwrap(), Arc::new(Mutex::new(Vec::new())), Arc::new(handler));
        let recorded = requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (handler, recorded) = (handler.clone(), recorded.clone());
                std::thread::spawn(move || {
                    let request = read(&stream)?;
                    recorded.lock().unwrap().push(request.clone());
                    answer(&stream, &request, handler(&request)).ok()
                });
            }
        });
        Self { address, requests }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let headers: HashMap<String, String> = lines
        .filter_map(|line| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())))
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let mut words = first.split(' ');
    let (method, url) = (words.next()?.to_owned(), url::Url::parse(&format!("http://server{}", words.next()?)).ok()?);
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
    Some(Request { method, path, query: url.query_pairs().into_owned().collect(), headers, body })
}

fn answer(mut stream: &TcpStream, request: &Request, reply: Reply) -> std::io::Result<()> {
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {} Status\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        reply.status,
        reply.body.len()
    );
    let length = if request.method == "HEAD" { 0 } else { reply.cut_after.unwrap_or(usize::MAX).min(reply.body.len()) };
    let sent = [head.as_bytes(), &reply.body[..length]].concat();
    // Without a body to stop in, even the head is held back.
    stream.write_all(if reply.stalls && reply.body.is_empty() { &[] } else { &sent })?;
    if reply.stalls { stream.read(&mut [0]).map(drop) } else { Ok(()) }
}
