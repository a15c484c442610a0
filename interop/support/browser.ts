import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

/** Starts CHROMIUM, or else the Chromium or Chrome on PATH. It resolves no name, so it can reach only loopback. */
export function launch() {
  const candidates = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) => process.env.PATH!.split(delimiter).map((dir) => join(dir, name)));
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? candidates.find(existsSync) ?? assert.fail("there is no chromium on PATH; install it, or set CHROMIUM"),
    chromiumSandbox: process.getuid?.() !== 0, // it cannot start with one as root
    args: ["--disable-gpu", "--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
}
