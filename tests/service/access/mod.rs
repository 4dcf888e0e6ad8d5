//! Keys and roles, reloads, and what else a public endpoint needs.

mod keys;
mod lifecycle;
mod references;
mod reload;
mod roles;

use http::Request;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn secret(name: &str) -> String {
    format!("secret-of-{name}")
}

fn sha256(name: &str) -> String {
    format!("{:x}", rpc_server::digest(secret(name).as_bytes()))
}

/// A key's table, with `more` of its fields.
fn key(name: &str, role: &str, more: &str) -> String {
    format!("[{name}]\nsha256 = '{}'\nrole = '{role}'\n{more}\n", sha256(name))
}

/// One key for each role, named after it.
fn key_of_each_role() -> String {
    ["wallet", "reader", "operator"].map(|role| key(role, role, "")).concat()
}

impl Setup {
    fn with_keys(self, keys: impl AsRef<[u8]>) -> Self {
        let path = self.write("keys.toml", keys);
        self.flags(&["--auth.keys", &path])
    }
}

impl Client {
    /// A client that has the secret of `name` in its URL.
    fn with_key(&self, name: &str) -> Self {
        Self::new(&format!("{}/{}", self.url, secret(name)))
    }

    /// Calls a method that takes no arguments.
    async fn call_with(&self, header: (&str, &str), method: &str) -> Page {
        let post = Request::post(&self.url).header("content-type", "application/json");
        let body = request(1, method, json!([])).to_string();
        self.fetch(post.header(header.0, header.1).body(body).unwrap()).await.unwrap()
    }

    /// The role that it is served as.
    async fn role(&self) -> &'static str {
        if self.try_post(request(1, "eth_chainId", json!([]))).await.unwrap().status == 401 {
            return "none";
        }
        for (method, role) in [("admin_removeSender", "operator"), ("txpool_inspect", "reader")] {
            if self.try_call(method, [1, 2]).await.unwrap_err().code != -32601 {
                return role;
            }
        }
        "wallet"
    }
}

impl Daemon {
    /// Sends SIGHUP, and returns what is logged up to its outcome.
    async fn reload(&self) -> String {
        let before = self.setup.log().len();
        self.signal(Signal::HUP);
        until("the reload", async || self.setup.log()[before..].contains("SIGHUP")).await;
        self.setup.log().split_off(before)
    }
}
