// The dashboard in Chromium. `SCREENSHOTS` names a folder to leave pictures in, and `PAGE_FILES` one
// to serve the page from, which spares a build after each edit.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import type { TestContext } from "node:test";
import axe from "axe-core";
import { type BrowserContextOptions, chromium } from "playwright-core";
import type { Server } from "./servers.js";
import { PATIENCE_MS } from "./wait.js";

const executablePath =
  process.env["CHROMIUM"] ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
export const browser = await chromium.launch({ executablePath });

const DESK = { width: 1280, height: 800 };
export const PHONE = { width: 375, height: 700 };

/** Opens `path`. The test fails if the page throws, or asks anyone but `server` for anything. */
export async function open(
  test: TestContext,
  server: Server,
  path = "/ui",
  options: BrowserContextOptions = {},
) {
  const permissions = ["clipboard-read", "clipboard-write"];
  const page = await browser.newPage({ viewport: DESK, permissions, ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => {
    if (!request.url().startsWith(server.http)) faults.push(request.url());
  });
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  const files = process.env["PAGE_FILES"];
  if (files) {
    await page.route(/\/ui/, (route) => {
      const name = /\/ui\/([\w/]+\.(?:js|css))$/.exec(route.request().url())?.[1];
      return route.fulfill({ path: `${files}/${name ?? "index.html"}` });
    });
  }
  await page.goto(server.http + path);

  const card = (name: string) =>
    page.locator("section", { has: page.getByRole("heading", { name, exact: true }) });
  const shows = (hasText: string | RegExp, part = "main") =>
    page.locator(part, { hasText }).waitFor();
  async function search(text: string) {
    await page.getByRole("searchbox").fill(text);
    await page.keyboard.press("Enter");
  }

  /** Checks the view on show with axe and for its fit: light on a desk, and dark on a phone. */
  async function audit(name: string) {
    await page.evaluate(axe.source);
    for (const [label, size, colorScheme, fontSize] of [
      ["phone", PHONE, "dark", "100%"],
      ["large", PHONE, "light", "200%"],
      ["desk", DESK, "light", "100%"],
    ] as const) {
      await page.setViewportSize(size);
      await page.emulateMedia({ colorScheme });
      await page.evaluate(`document.documentElement.style.fontSize = "${fontSize}"`);
      const folder = process.env["SCREENSHOTS"];
      if (folder) await page.screenshot({ path: `${folder}/${name}-${label}.png`, fullPage: true });
      const width = await page.evaluate("document.documentElement.scrollWidth");
      assert.equal(width, size.width, `${name}, ${label}`);
      if (label === "large") continue;
      const { violations } = await page.evaluate<axe.AxeResults>("axe.run()");
      const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0]?.html}`);
      assert.deepEqual(found, [], `${name}, ${label}`);
    }
  }
  return { page, card, shows, search, audit };
}
