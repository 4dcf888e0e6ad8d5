// The command lines of docker-compose.yml, without Docker: each service gets a loopback address of
// its own in place of its container.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, describe, it } from "node:test";
import { keccak256 } from "viem";
import { parse } from "yaml";
import { signer } from "../harness/accounts.js";
import { rpc } from "../harness/rpc.js";
import { binary, foundry, tempFolder } from "../harness/servers.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

interface Service {
  build?: string;
  entrypoint?: string[];
  command?: string[];
  ports?: string[];
}

const read = (path: string) =>
  readFileSync(new URL(`../../../../${path}`, import.meta.url), "utf8");
const compose: { services: Record<string, Service> } = parse(read("docker-compose.yml"), {
  merge: true,
});
const services = Object.entries(compose.services);
const address = (name: string) => `127.85.45.${services.findIndex(([own]) => own === name) + 1}`;
const url = (name: string) => `http://${address(name)}:8545`;
const imageVariables = /^ENV (.*)$/m.exec(read("Dockerfile"))?.[1]?.split(" ") ?? [];

const children = services.flatMap(([name, { build, entrypoint = [], command = [] }]) => {
  const folder = tempFolder();
  const localise = (word: string) =>
    word
      .replace("0.0.0.0", address(name))
      .replace("=/data", `=${folder}`)
      .replaceAll(/\/\/([a-z]\w+):/g, (_, host: string) => `//${address(host)}:`);
  if (build) {
    // With the address that it would have, which it may refuse.
    execFileSync("env", [...imageVariables, binary(), "config", ...command]);
  }
  const start = build ? [...imageVariables, binary()] : entrypoint;
  const words = [...start, ...command].map((word) => (word === "anvil" ? foundry(word) : word));
  return words.length > 0 ? [spawn("env", words.map(localise), { stdio: "ignore" })] : [];
});

async function send(name: string, raw: `0x${string}`) {
  const ready = () =>
    fetch(`${url(name)}/readyz`).then(
      ({ ok }) => ok,
      () => false,
    );
  await until(`${name} to be ready`, ready);
  await rpc(url(name), "eth_sendRawTransaction", raw);
  await until("a receipt", () => rpc(url(name), "eth_getTransactionReceipt", keccak256(raw)));
}

describe("the deployment files", { timeout: 3 * PATIENCE_MS }, () => {
  after(() => children.forEach((child) => child.kill("SIGKILL")));

  it("publish ports on loopback only", () => {
    const ports = services.flatMap(([, service]) => service.ports ?? []);
    assert.ok(ports.length > 0 && ports.every((port) => port.startsWith("127.0.0.1:")));
  });

  it("start services that get a send mined, and pass the image's health check", async () => {
    for (const name of ["txpoold", "txpoold-front", "replica1", "replica2"]) {
      await send(name, await signer().transfer(0));
      execFileSync("env", [...imageVariables, binary(), "status", "--url", url(name)]);
    }
  });

  it("chart and alert on series that exist, and the manual explains each", async () => {
    const manual = read("docs/operations.md");
    const pages = ["txpoold-front", "replica1"].map((name) => fetch(`${url(name)}/metrics`));
    const served = await Promise.all(pages.map(async (page) => (await page).text()));
    const [exposed, used] = [
      served.join(),
      read("deploy/alerts.yml") + read("deploy/grafana/txpoold.json"),
    ];
    // These appear with the first event of their kind, or only with a webhook.
    const rare = /refusals|dropped|errors|throttled|webhook/;
    for (const [series] of used.matchAll(/txpool_\w+/g)) {
      assert.ok(exposed.includes(series) || rare.test(series), series);
    }
    for (const [, name] of (exposed + used).matchAll(/(?:# TYPE txpool_|alert: )(\w+)/g)) {
      assert.ok(manual.includes(`\`${name}\``), name);
    }
  });
});
