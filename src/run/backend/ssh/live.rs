//! One host of an attempt that is under way. Each command and each forwarded connection has an ssh of its own.

use std::io::{Read, Write};

use serde_json::{Value, json};

use super::agent::Agent;
use crate::error::Result;
use crate::remote::console::{Channel, Console, Input};
use crate::remote::ssh::Link;
use crate::run::backend::LiveHost;

/// The channels of `agent/live.py`.
const INPUT: u8 = 0;
const OUTPUT: u8 = 1;
const EXIT: u8 = 3;
const RESIZE: u8 = 4;
const END_OF_INPUT: u8 = 5;

pub(super) struct Host<'a> {
    agent: &'a Agent<'a>,
    name: String,
    number: u32,
}

fn write_frame(output: &mut impl Write, input: &Input) -> std::io::Result<()> {
    let (channel, bytes) = match input {
        Input::Bytes(bytes) => (INPUT, bytes.clone()),
        Input::End => (END_OF_INPUT, Vec::new()),
        Input::Resize { columns, rows } => (RESIZE, [rows.to_be_bytes(), columns.to_be_bytes()].concat()),
    };
    output.write_all(&[channel])?;
    output.write_all(&(bytes.len() as u32).to_be_bytes())?;
    output.write_all(&bytes)?;
    output.flush()
}

fn read_frame(input: &mut impl Read) -> std::io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 5];
    input.read_exact(&mut header)?;
    let [channel, length @ ..] = header;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    input.read_exact(&mut bytes)?;
    Ok((channel, bytes))
}

impl<'a> Host<'a> {
    pub fn enter(agent: &'a Agent<'a>, name: &str, number: u32) -> Result<Self> {
        let asked = agent.send::<()>("is_running", &json!({ "name": name, "host": number }), &|_| Ok(()));
        asked.map_err(|error| error.or_help("try again when `mxb status` shows that it is running"))?;
        Ok(Self { agent, name: name.to_owned(), number })
    }

    fn attach(&self, mut request: Value, console: Console<'_>) -> Result<i32> {
        request["name"] = json!(self.name);
        request["host"] = json!(self.number);
        let agent = self.agent.apart();
        agent.send::<()>("enter", &request, &|_| Ok(()))?;
        let Link { mut input, mut output, mut process, .. } = agent.take_link()?;
        let mut typed = console.input;
        // Nothing can end a wait for the user's input, so this thread ends only with that, or with the connection.
        let writing = std::thread::spawn(move || {
            while let Some(next) = typed.blocking_recv()
                && write_frame(&mut input, &next).is_ok()
            {}
            // Closing it would hang up on the command.
            input
        });
        let ended = loop {
            match read_frame(&mut output) {
                Ok((EXIT, code)) => break Ok(code.first().copied().unwrap_or(1).into()),
                Ok((OUTPUT, bytes)) => (console.output)(Channel::Output, &bytes)?,
                Ok((_, bytes)) => (console.output)(Channel::Error, &bytes)?,
                Err(_) => break Err(process.failure()),
            }
        };
        drop(writing);
        ended
    }
}

impl LiveHost for Host<'_> {
    fn run(&self, command: &[String], console: Console<'_>) -> Result<i32> {
        let terminal = console.is_terminal.then_some("xterm");
        self.attach(json!({ "command": command, "terminal": terminal, "port": null }), console)
    }

    fn connect(&self, port: u16, console: Console<'_>) -> Result<()> {
        self.attach(json!({ "command": [], "terminal": null, "port": port }), console).map(drop)
    }
}
