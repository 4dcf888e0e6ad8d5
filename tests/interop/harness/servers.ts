// Real servers as child processes, each on a port that the system picks.

import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CHAIN_ID } from "./accounts.js";
import { rpc } from "./rpc.js";
import { until } from "./wait.js";

// Nothing outlives the tests, even those that fail before they can stop what they started.
const children: ChildProcess[] = [];
const folders: string[] = [];
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

export interface Server {
  readonly port: number;
  readonly http: string;
  readonly ws: string;
  /** All that it has printed, on either stream. */
  output(): string;
  rpc<T = unknown>(method: string, ...params: unknown[]): Promise<T>;
  /** Signals it and waits for its end. Gives the exit code, or null if the signal killed it. */
  stop(signal?: NodeJS.Signals): Promise<number | null>;
}

/** Starts a program, and waits until its standard output names a port, as `banner`'s group. */
async function start(program: string, args: string[], banner: RegExp): Promise<Server> {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"] });
  children.push(child);
  let [stdout, output, ended] = ["", "", false];
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    stdout += text;
    output += text;
  });
  child.stderr.setEncoding("utf8").on("data", (text: string) => (output += text));
  child.on("error", (error) => (output += error.message));
  child.on("close", () => (ended = true));

  const port = await until(`the banner of ${program}`, () => {
    if (ended) throw new Error(`${program} ended before it served:\n${output}`);
    return banner.exec(stdout)?.[1];
  });
  const http = `http://127.0.0.1:${port}`;
  return {
    port: Number(port),
    http,
    ws: `ws://127.0.0.1:${port}`,
    output: () => output,
    rpc: (method, ...params) => rpc(http, method, ...params),
    async stop(signal = "SIGTERM") {
      child.kill(signal);
      await until(`${program} to end`, () => ended).finally(() => child.kill("SIGKILL"));
      return child.exitCode;
    },
  };
}

/** A new folder, which is removed when the tests end. */
export function tempFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "txpoold-interop-"));
  folders.push(folder);
  return folder;
}

export function binary(): string {
  const path = process.env["TXPOOLD"];
  if (!path) throw new Error("set TXPOOLD to the path of the txpoold binary");
  return path;
}

/** Starts txpoold. For a restart, give the same `datadir` and `port`. */
export function startTxpoold(
  flags: string[] = [],
  { datadir = tempFolder(), port = 0 } = {},
): Promise<Server> {
  const args = ["--datadir", datadir, "--http.port", String(port), ...flags];
  return start(binary(), args, /http:\/\/127\.0\.0\.1:(\d+)\D/);
}

/** Starts anvil with the accounts of txpoold's embedded chain, and by default its chain id. */
export function startAnvil(
  flags: string[] = [],
  { port = 0, chainId = CHAIN_ID } = {},
): Promise<Server> {
  const args = ["--port", String(port), "--chain-id", String(chainId), ...flags];
  return start(foundry("anvil"), args, /Listening on 127\.0\.0\.1:(\d+)\D/);
}

/** Starts Hardhat's node, which has the same accounts. It is set up in `hardhat.config.cjs`. */
export function startHardhat(): Promise<Server> {
  const cli = createRequire(import.meta.url).resolve("hardhat/internal/cli/bootstrap.js");
  const args = [cli, "node", "--hostname", "127.0.0.1", "--port", "0"];
  return start(process.execPath, args, /server at http:\/\/127\.0\.0\.1:(\d+)\D/);
}

/** The path of a native Foundry tool. Its npm wrapper would hide exit codes and SIGKILL. */
export function foundry(tool: "anvil" | "cast"): string {
  const arch = process.arch === "x64" ? "amd64" : process.arch;
  const path = `@foundry-rs/${tool}-${process.platform}-${arch}/bin/${tool}`;
  return createRequire(import.meta.url).resolve(path);
}
