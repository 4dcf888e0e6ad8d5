//! The ways in which a call can reach the server. Only the exchange is timed.

use std::process::Stdio;
use std::time::{Duration, Instant};

use bytes::Bytes;
use itertools::Itertools;
use serde_json::{Deserializer, Value};
use tokio::time::timeout;

use super::calls::Feature;
use crate::client::{Connection, Endpoint, Key, Reply, Socket, batch, request, result};
use crate::error::{Error, Result, cannot, check};
use crate::rows::sends::BATCH;

/// An import sends the whole pool.
const COMMAND_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, strum::Display, strum::EnumIter)]
pub(super) enum Interface {
    #[strum(to_string = "HTTP")]
    Http,
    #[strum(to_string = "batch")]
    Batch,
    WebSocket,
    #[strum(to_string = "command")]
    CommandLine,
}

/// The commands of the server's own binary.
pub(super) struct CommandLine<'a> {
    pub(super) program: &'a str,
    pub(super) key: Option<&'a Key>,
}

impl CommandLine<'_> {
    /// Runs a command against `endpoint`. Returns its time, with the process' start, and its output.
    pub(super) async fn run(
        &self,
        endpoint: &Endpoint,
        words: impl IntoIterator<Item = &str>,
    ) -> Result<(Duration, Vec<u8>)> {
        let mut command = tokio::process::Command::new(self.program);
        command.args(words).stdin(Stdio::null()).kill_on_drop(true);
        command.env("TXPOOLD_URL", endpoint.url("http"));
        command.envs(self.key.map(|key| ("TXPOOLD_KEY", &key.secret)));
        let started = Instant::now();
        let ended = timeout(COMMAND_PATIENCE, command.output()).await;
        let time = started.elapsed();
        let output = ended.map_err(|_| Error::Timeout("a command"))?;
        let output = output.map_err(cannot(format!("run {}", self.program)))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        check!(output.status.success(), "a command failed ({}): {complaint}", output.status);
        Ok((time, output.stdout))
    }
}

/// A client with every interface open.
pub(super) struct Caller<'a> {
    endpoint: &'a Endpoint,
    connection: Connection,
    socket: Socket,
    commands: &'a CommandLine<'a>,
}

impl Interface {
    /// How many calls go in one exchange, or `None` if it has no such call.
    pub(super) fn calls_at_once(self, feature: &Feature) -> Option<usize> {
        match self {
            Self::Http | Self::WebSocket => Some(1),
            Self::Batch => Some(BATCH),
            Self::CommandLine => feature.command.map(|_| 1),
        }
    }
}

impl<'a> Caller<'a> {
    pub(super) async fn open(
        endpoint: &'a Endpoint,
        commands: &'a CommandLine<'a>,
    ) -> Result<Self> {
        let (connection, socket) = (endpoint.connect().await?, endpoint.websocket().await?);
        Ok(Self { endpoint, connection, socket, commands })
    }

    /// One exchange, with a call for each of `params`. Returns its time, and the results in order.
    pub(super) async fn call(
        &mut self,
        interface: Interface,
        feature: &Feature,
        params: &[&Value],
    ) -> Result<(Duration, Vec<Value>)> {
        match interface {
            Interface::Http | Interface::WebSocket => {
                let body = request(feature.method, params[0].clone());
                let (time, reply) = self.exchange(interface, &body).await?;
                Ok((time, vec![result(&reply)?]))
            }
            Interface::Batch => {
                let body = batch(feature.method, params);
                let (time, reply) = self.exchange(interface, &body).await?;
                let replies: Vec<Reply<Value>> = serde_json::from_slice(&reply)?;
                let replies = replies.into_iter().sorted_by_key(|reply| reply.id);
                Ok((time, replies.map(Reply::into_result).try_collect()?))
            }
            Interface::CommandLine => {
                let command = feature.command.ok_or(Error::NoSuchMethod)?;
                let arguments =
                    params[0].as_array().into_iter().flatten().filter_map(Value::as_str);
                let words = [command.name, "--json"].into_iter().chain(arguments);
                let (time, output) = self.commands.run(self.endpoint, words).await?;
                let lines = Deserializer::from_slice(&output).into_iter::<Value>().try_collect()?;
                Ok((time, vec![(command.result)(lines)]))
            }
        }
    }

    /// Sends `body` over the WebSocket if that is the interface, and else over HTTP.
    pub(super) async fn exchange(
        &mut self,
        interface: Interface,
        body: &Bytes,
    ) -> Result<(Duration, Bytes)> {
        if let Interface::WebSocket = interface {
            let started = Instant::now();
            return self.socket.exchange(body).await.map(|reply| (started.elapsed(), reply));
        }
        let time = self.connection.post(body).await?;
        Ok((time, Bytes::copy_from_slice(self.connection.reply())))
    }
}
