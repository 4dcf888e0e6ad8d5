//! Output that nobody reads, and signals.

use std::fs;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::Stdio;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;

use crate::harness::*;

/// A pipe on which the next write blocks. It holds only line ends.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    for chunk in [&[b'\n'; 4096][..], b"\n"] {
        while writer.write(chunk).is_ok() {}
    }
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

/// The port on which `child` listens. Its banner, which would say so, cannot be read.
fn listening_port(child: &Child) -> Option<u16> {
    let process = format!("/proc/{}", child.id()?);
    let files = fs::read_dir(format!("{process}/fd")).ok()?;
    let files: Vec<_> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
    fs::read_to_string(format!("{process}/net/tcp")).ok()?.lines().find_map(|row| {
        let cells: Vec<_> = row.split_whitespace().collect();
        let (address, is_listening, inode) = (cells[1], cells[3] == "0A", cells[9]);
        let is_own = files.contains(&format!("socket:[{inode}]").into());
        u16::from_str_radix(address.split_once(':')?.1, 16).ok().filter(|_| is_listening && is_own)
    })
}

#[tokio::test]
async fn full_pipes_hold_up_neither_sends_nor_a_stop_and_dropped_lines_are_counted() {
    let (setup, (_unread, pipe)) = (Setup::new(), full_pipe());
    let mut child = setup.command().stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();
    until("its port", async || listening_port(&child).is_some()).await;
    let client = Client::new(&format!("http://127.0.0.1:{}", listening_port(&child).unwrap()));
    let dropped = async || client.metric("txpool_log_lines_dropped_total").await.unwrap();
    assert_eq!(dropped().await, 0.0);

    until("a dropped line", async || {
        // Each logs a line, unless it comes before the last was handled.
        for _ in 0..200 {
            signal(&child, Signal::HUP);
            client.get("/healthz").await;
        }
        dropped().await > 0.0
    })
    .await;
    client.send(&sign(&funded(0), transfer(0))).await;
    signal(&child, Signal::TERM);
    assert!(patiently("the process to end", child.wait()).await.unwrap().success());
    assert_eq!(setup.start().await.counts().await, (1, 0));
}

#[tokio::test]
async fn a_failed_start_exits_even_if_it_cannot_say_why() {
    let (holder, (_unread, pipe)) = (Daemon::start(&[]).await, full_pipe());
    let status = holder.setup.command().stderr(pipe).status();
    assert_eq!(patiently("the process to end", status).await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn lines_that_waited_for_their_reader_come_out_in_order_up_to_the_last() {
    let (setup, (mut reader, pipe)) = (Setup::new(), full_pipe());
    let mut child = setup.command().stdout(Stdio::null()).stderr(pipe).spawn().unwrap();
    until("its port", async || listening_port(&child).is_some()).await;
    let client = Client::new(&format!("http://127.0.0.1:{}", listening_port(&child).unwrap()));
    client.ready().await;

    let reading = std::thread::spawn(move || {
        let mut log = String::new();
        reader.read_to_string(&mut log).map(|_| log)
    });
    signal(&child, Signal::TERM);
    assert!(patiently("the process to end", child.wait()).await.unwrap().success());
    let log = reading.join().unwrap().unwrap();
    assert!(log.contains("stopping") && log.ends_with("stopped\n"), "{}", log.trim());
}

#[tokio::test]
async fn sighup_cuts_no_connection_and_stops_nothing() {
    let daemon = Daemon::start(&[]).await;
    let mut socket = daemon.socket().await;
    socket.call("eth_subscribe", serde_json::json!(["newPendingTransactions"])).await;
    daemon.signal(Signal::HUP);
    until("a line about it", async || daemon.setup.log().contains("SIGHUP")).await;

    let raw = sign(&funded(0), transfer(0));
    daemon.send(&raw).await;
    assert_eq!(socket.notices(1).await, [raw.hash.to_string()]);
    daemon.stop().await;
}
