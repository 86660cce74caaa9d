//! Follows pods' logs across restarts and broken connections, with each line once, and without holding any in memory.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Kubernetes;
use super::pods::Pod;
use crate::error::{Class, Result};
use crate::remote::kubernetes::{Piece, Stream};
use crate::run::backend::ledger::Ledger;
use crate::system::process;
use crate::text::lines::Lines;

const PIECES_IN_FLIGHT: usize = 16;
/// How often the log of a pod that has ended may fail to be read.
const ATTEMPTS: u32 = 10;
/// A connection can die without a word, so one that has been silent this long is made anew.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// Takes a host's line, and the time at which it was printed.
pub(super) type Sink<'a> = dyn FnMut(u32, &[u8], Option<Timestamp>) -> Result<()> + 'a;

/// How far a pod's log has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// Of the last line, and how many lines in a row had it.
    last: Option<(Timestamp, u32)>,
    is_done: bool,
    /// The last stream was closed by the server, as when its pod is deleted.
    was_closed: bool,
    #[serde(skip)]
    failures: u32,
}

impl Cursor {
    fn is_over(&self) -> bool {
        self.is_done || self.failures >= ATTEMPTS
    }

    /// Moves past a line that was printed at `time`.
    fn advance(&mut self, time: Timestamp) {
        self.last = match self.last {
            Some((last, count)) if last == time => Some((time, count + 1)),
            _ => Some((time, 1)),
        };
    }
}

/// An open connection to one pod's log.
struct Connection {
    _stream: Stream,
    lines: Lines,
    reader: LineReader,
    /// The pod had ended before the stream was opened, so its end is the log's.
    is_last: bool,
    /// It tells this stream's pieces from those of one that was given up.
    opened: Instant,
    heard: Instant,
}

/// Takes the times off a connection's lines, and skips those that an earlier connection has passed on.
struct LineReader {
    host: u32,
    /// The last line of an earlier connection, until this one has passed it.
    replayed: Option<(Timestamp, u32)>,
    has_read_line: bool,
    is_inside_line: bool,
    is_skipping: bool,
}

/// The time that kubelet puts before a line, and the rest of the line.
fn split_time(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space = line.iter().take(40).position(|byte| *byte == b' ')?;
    let time = str::from_utf8(&line[..space]).ok()?.parse().ok()?;
    Some((time, &line[space + 1..]))
}

impl LineReader {
    /// `part` is a line, or a part of a very long one.
    fn read(&mut self, cursor: &mut Cursor, mut part: &[u8], sink: &mut Sink<'_>) -> Result<()> {
        let starts_line = !self.is_inside_line;
        self.is_inside_line = !part.ends_with(b"\n");
        let mut printed = None;
        if starts_line {
            // What has no time is kubelet's own remark, as when the container has been removed.
            let Some((time, rest)) = split_time(part) else { return Ok(()) };
            printed = Some(time);
            part = rest;
            self.is_skipping = self.skip_replayed(time);
            if !self.is_skipping {
                cursor.advance(time);
            }
        }
        if self.is_skipping {
            return Ok(());
        }
        sink(self.host, part, printed)
    }

    /// Whether the next line, which has this time, has been passed on before.
    fn skip_replayed(&mut self, time: Timestamp) -> bool {
        let is_first = !std::mem::replace(&mut self.has_read_line, true);
        let Some((last, count)) = &mut self.replayed else { return false };
        // A log that has been rotated since begins after that line.
        let is_rotated = is_first && time > *last;
        // The times of the two streams may interleave, so only the very line ends a replay, or else a much later one.
        if is_rotated || *count == 0 || time.as_second() > last.as_second() + 1 {
            self.replayed = None;
            return false;
        }
        if time == *last {
            *count -= 1;
        }
        true
    }
}

impl Connection {
    fn receive(&mut self, cursor: &mut Cursor, bytes: &[u8], sink: &mut Sink<'_>) -> Result<()> {
        self.lines.push(bytes, |part| self.reader.read(cursor, part, sink))
    }

    /// Notes the end of the stream, which `was_closed` by the server or else has broken.
    fn end(&mut self, cursor: &mut Cursor, was_closed: bool, sink: &mut Sink<'_>) -> Result<()> {
        if self.is_last {
            if was_closed {
                self.lines.finish(|part| self.reader.read(cursor, part, sink))?;
            } else {
                cursor.failures += 1;
            }
        }
        cursor.is_done = self.is_last && was_closed;
        cursor.was_closed = was_closed;
        Ok(())
    }
}

/// A piece of a log, with its pod's uid and the time at which its connection was opened.
type Message = ((String, Instant), Piece);

pub(super) struct Streams<'a> {
    cluster: &'a Kubernetes<'a>,
    /// By the pod's uid.
    pub cursors: HashMap<String, Cursor>,
    open: HashMap<String, Connection>,
    sender: mpsc::Sender<Message>,
    receiver: mpsc::Receiver<Message>,
}

impl<'a> Streams<'a> {
    pub(super) fn new(cluster: &'a Kubernetes<'a>, cursors: HashMap<String, Cursor>) -> Self {
        let (sender, receiver) = mpsc::channel(PIECES_IN_FLIGHT);
        Self { cluster, cursors, open: HashMap::new(), sender, receiver }
    }

    /// Opens the logs that have more to give. A host's pods are read one after the other.
    pub(super) fn attach(&mut self, pods: &[Pod], follow: bool) -> Result<()> {
        self.open.retain(|_, connection| connection.heard.elapsed() < LONGEST_SILENCE);
        for pod in pods.iter().filter(|pod| pod.has_log()) {
            let cursor = self.cursors.entry(pod.uid.clone()).or_default();
            if cursor.is_over() || self.open.values().any(|connection| connection.reader.host == pod.host) {
                continue;
            }
            let last_line = cursor.last;
            let connection = self.connect(pod, last_line, follow)?;
            self.open.insert(pod.uid.clone(), connection);
        }
        Ok(())
    }

    /// Opens a pod's log, from the second of the last line that was read.
    fn connect(&self, pod: &Pod, last_line: Option<(Timestamp, u32)>, follow: bool) -> Result<Connection> {
        let is_last = pod.has_ended() || !follow;
        let since;
        let mut parameters = vec![("timestamps", "true"), ("follow", if is_last { "false" } else { "true" })];
        if let Some((time, _)) = last_line {
            since = Timestamp::from_second(time.as_second())?.to_string();
            parameters.push(("sinceTime", &since));
        }
        let path = self.cluster.log_path(pod, &parameters);
        let now = Instant::now();
        let stream = self.cluster.client.stream(&path, (pod.uid.clone(), now), self.sender.clone())?;
        Ok(Connection {
            _stream: stream,
            lines: Lines::default(),
            reader: LineReader {
                host: pod.host,
                replayed: last_line,
                has_read_line: false,
                is_inside_line: false,
                is_skipping: false,
            },
            is_last,
            opened: now,
            heard: now,
        })
    }

    fn next_message(&mut self, timeout: Duration) -> Option<Message> {
        let next = async { tokio::time::timeout(timeout, self.receiver.recv()).await };
        self.cluster.client.runtime().block_on(next).ok().flatten()
    }

    /// Passes on lines for a while, or until a log has been read to its end.
    pub(super) fn pump(&mut self, duration: Duration, sink: &mut Sink<'_>) -> Result<()> {
        let deadline = Instant::now() + duration;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            process::check_interrupt()?;
            let timeout = left.min(Duration::from_millis(100));
            let Some(((uid, opened), piece)) = self.next_message(timeout) else { continue };
            let Some(connection) = self.open.get_mut(&uid) else { continue };
            let Some(cursor) = self.cursors.get_mut(&uid) else { continue };
            connection.heard = Instant::now();
            if connection.opened != opened {
                continue;
            }
            match piece {
                Piece::Bytes(bytes) => connection.receive(cursor, &bytes, sink)?,
                Piece::End(ended) => {
                    connection.end(cursor, ended.is_ok(), sink)?;
                    if let Err(error) = ended
                        && (cursor.is_over() || error.is(Class::Refused(403)))
                    {
                        let host = connection.reader.host;
                        self.cluster.reporter().warn(format!("cannot read the log of host {host}: {error}"));
                    }
                    self.open.remove(&uid);
                    if cursor.is_done {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Reads what is left of these pods' logs, without waiting for more. Returns whether the last of them was read whole.
    pub(super) fn drain(&mut self, pods: &[Pod], sink: &mut Sink<'_>) -> Result<bool> {
        // The stream of a pod that has been deleted is all that is left of its log. That of one that has ended may still
        // hold lines that have been rotated away.
        let deadline = Instant::now() + Duration::from_secs(5);
        self.open.retain(|uid, _| !pods.iter().any(|pod| pod.uid == *uid && !pod.has_ended()));
        while !self.open.is_empty() && Instant::now() < deadline {
            self.pump(Duration::from_millis(100), sink)?;
        }
        self.open.clear();
        for pod in pods.iter().filter(|pod| pod.has_log()) {
            while !self.cursors.get(&pod.uid).is_some_and(Cursor::is_over) {
                self.attach(std::slice::from_ref(pod), false)?;
                self.pump(Duration::from_millis(500), sink)?;
            }
        }
        Ok(self.is_whole(pods))
    }

    /// Whether these pods' logs have been read to their ends, and the newest log of all too.
    fn is_whole(&self, pods: &[Pod]) -> bool {
        if pods.iter().any(|pod| pod.has_log() && !self.cursors[&pod.uid].is_done) {
            return false;
        }
        let Some((uid, newest)) = self.cursors.iter().max_by_key(|(_, cursor)| cursor.last) else { return false };
        let is_gone = pods.iter().all(|pod| pod.uid != *uid);
        newest.is_done || (newest.was_closed && is_gone)
    }
}
