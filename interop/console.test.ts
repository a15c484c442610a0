// Drives the console in Chromium. With SCREENSHOTS set to a directory, it leaves a picture of every page there.
import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import type { Browser, BrowserContextOptions, Locator, Page } from "playwright-core";
import { launch } from "./support/browser.js";
import { listen, provider, type Provider } from "./support/http.js";
import { type Semel, serve } from "./support/semel.js";

const hostile = `"'></pre></textarea><img src=x onerror=alert(1)><script>alert(1)</script>{{.}}`;

let browser: Browser, semel: Semel, pay: Provider, onCall: string;
let gateway: Awaited<ReturnType<typeof listen>>;
const ids: Record<string, string> = {};

async function reaches(key: string, state: string) {
  // The API can wait only for a final state.
  for (const deadline = Date.now() + 20_000; ; await sleep(20)) {
    const intent = await semel.api(`/v1/intents/${ids[key]}`);
    if (intent.state === state) return intent;
    assert.ok(Date.now() < deadline, `${key} is ${intent.state}, not ${state}`);
  }
}

async function submit(tool: string, key: string, args: object, state: string, more = {}) {
  ids[key] = (await semel.api("/v1/intents", { tool, key, args, source: "support-bot", ...more })).id;
  return reaches(key, state);
}

/** A refund that the provider pays, though neither its reply nor a lookup says so. */
async function unknownRefund(invoice: string) {
  await submit("refund", `refund-${invoice}0`, { invoice: `${invoice}0`, amount: 900 }, "committed"); // or failures in a row would be an outage
  pay.faults.set(invoice, "dark");
  return submit("refund", `refund-${invoice}`, { invoice, amount: 4000, currency: "usd", card: "4242" }, "unknown", { workflow: "ticket-88123" });
}

before(async () => {
  pay = await provider();
  gateway = await listen((_, body, response) => response.writeHead(504).end(body.includes("script") ? hostile : '{"error":"upstream timed out"}'));
  const lock = "invoice:{args.invoice}";
  [browser, semel] = await Promise.all([
    launch(),
    serve({
      tools: {
        refund: {
          description: "Refund an invoice.", http: pay.tool.http, probe: { ...pay.tool.probe, after: "100ms" }, timeout: "1s",
          lock, unique: { fields: ["invoice"] }, sensitive: ["card"], undo: { tool: "credit_note", args: { invoice: "{args.invoice}" } },
        },
        credit_note: { description: "Issue a credit note.", effect: "keyed", http: pay.tool.http, lock },
        payout: { description: "Pay a seller.", risk: "irreversible", http: pay.tool.http, policy: [{ then: "approve", reason: "payouts over $5,000 need a second look" }] },
        send_receipt: { description: "Email a receipt.", http: { url: gateway.url } },
      },
    }),
  ]);
  onCall = (await semel.api("/v1/tokens", { subject: "on-call", role: "admin" })).token;
  for (const invoice of ["4471", "4519", "4533"]) await unknownRefund(invoice);
  await submit("credit_note", "credit-4471", { invoice: "4471", amount: 500 }, "pending");
  await submit("payout", "payout-2291", { invoice: "2291", seller: "acct_81", amount: 1250000 }, "awaiting_approval");
  for (const n of [7, 8, 9]) await submit("send_receipt", `receipt-${n}`, { invoice: `100${n}` }, "unknown");
  await submit("send_receipt", hostile, { [hostile]: hostile, long: "x".repeat(300) }, "unknown", { tenant: hostile, workflow: hostile, lock: hostile });
  pay.faults.set("3050", "lose reply");
  for (let i = 0; i < 3; i++) await submit("refund", "refund-3050", { invoice: "3050", amount: 2500 }, "committed");
});

after(async () => {
  await Promise.all([browser?.close(), semel?.stop()]);
  pay.close();
  gateway.close();
});

/** Follows a link to the console and signs in. The test fails on any dialog, script error, breach of the policy or outside request. */
async function open(t: TestContext, path: string, options: BrowserContextOptions = {}, token = onCall) {
  const context = await browser.newContext({ baseURL: semel.url, viewport: { width: 1360, height: 860 }, ...options });
  context.setDefaultTimeout(20_000);
  const page = await context.newPage();
  const troubles: string[] = [];
  page.on("dialog", (dialog) => troubles.push(`dialog: ${dialog.message()}`));
  page.on("pageerror", (error) => troubles.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && troubles.push(message.text()));
  page.on("request", (request) => request.url().startsWith("http://127.0.0.1:") || troubles.push(request.url()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(troubles, []);
  });
  await page.goto(path);
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Sign out" }).waitFor();
  await page.waitForLoadState();
  return page;
}

async function tabTo(page: Page, target: Locator) {
  for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
    assert.ok(presses < 60, `Tab never reached ${target}`);
    await page.keyboard.press("Tab");
  }
  assert.notEqual(await target.evaluate((element) => getComputedStyle(element).outlineStyle), "none", "the focus is not visible");
}

const looks: Record<string, BrowserContextOptions> = {
  light: { colorScheme: "light" },
  dark: { colorScheme: "dark" },
  phone: { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true },
};
for (const [look, options] of Object.entries(looks)) {
  test(`every page fits, names its controls and keeps text as text: ${look}`, async (t) => {
    const page = await open(t, "/", options);
    const pages = {
      overview: "", inbox: "inbox?tool=refund", group: "inbox?tool=send_receipt", approvals: "inbox?state=awaiting_approval", intents: "intents",
      unknown: `intents/${ids["refund-4471"]}`, committed: `intents/${ids["refund-3050"]}`, hostile: `intents/${ids[hostile]}`,
      tools: "tools", missing: "nowhere", "sign-in": "sign-in",
    };
    for (const [name, path] of Object.entries(pages)) {
      await page.goto(`/console/${path}`);
      if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${look}.png`), fullPage: true });
      const found = await page.evaluate(() => ({
        width: document.documentElement.scrollWidth,
        injected: document.querySelectorAll("main img, main script").length,
        unnamed: [...document.querySelectorAll<HTMLInputElement>("input:not([type=hidden]), select, textarea")].filter((e) => !e.labels!.length && !e.ariaLabel).length,
        dark: Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128,
      }));
      assert.deepEqual(found, { width: page.viewportSize()!.width, injected: 0, unnamed: 0, dark: look === "dark" }, name);
      if (["group", "intents", "hostile"].includes(name)) assert.ok((await page.locator("main").innerText()).includes(hostile), name);
    }
  });
}

test("an unknown refund goes from an alert's link to its resolution, by keyboard alone", async (t) => {
  const page = await open(t, "/console/inbox?tool=refund", { permissions: ["clipboard-read", "clipboard-write"] });
  const card = page.getByRole("article", { name: "refund-4471" });
  assert.match(await card.innerText(), /^refund-4471\n.*"amount": 4000.*Could not tell.*1 intent waits behind its lock invoice:4471: credit-4471.*with the same invoice/s);
  assert.match(await card.innerText(), /"card": "\*\*\*"/);

  await tabTo(page, card.getByRole("button", { name: "Copy" }));
  await page.keyboard.press("Enter");
  await card.getByRole("button", { name: "Copied" }).waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), (await reaches("refund-4471", "unknown")).provider_key);

  const [refund] = pay.refunds("4471");
  await tabTo(page, card.getByRole("radio", { name: /^It happened/ }));
  await page.keyboard.press("Space");
  await tabTo(page, card.getByLabel("Evidence"));
  await page.keyboard.type(`${refund} is in the dashboard`);
  pay.faults.delete("4471"); // for the credit note
  await page.keyboard.press("Enter");
  await page.getByText("Resolved refund-4471. Its state is committed.").waitFor();
  assert.equal(await page.getByRole("article", { name: "refund-4471" }).count(), 0);
  await reaches("credit-4471", "committed");
  assert.equal(pay.refunds("4471").length, 2, "the refund and the credit note, once each");

  await page.waitForLoadState();
  await page.keyboard.press("/");
  await page.keyboard.type("refund-4471\n");
  await page.getByText("Ran once, marked committed by on-call.").waitFor();
  await page.getByText(`${refund} is in the dashboard`).waitFor();
});

test("forms work without JavaScript, and a refused one keeps what was typed", async (t) => {
  const page = await open(t, "/console/inbox?state=awaiting_approval", { javaScriptEnabled: false });
  await page.getByRole("button", { name: "Approve" }).click();
  await reaches("payout-2291", "committed");

  await page.goto(`/console/intents/${ids["receipt-7"]}`);
  await page.getByRole("radio", { name: /^It happened/ }).check();
  await page.getByLabel("Evidence").fill(hostile);
  await page.getByText("Add the provider's result").click();
  await page.getByLabel("JSON, which").fill("{oops");
  await page.getByRole("button", { name: "Resolve" }).click();
  assert.match(await page.getByRole("alert").innerText(), /not JSON/);
  assert.equal(await page.getByLabel("Evidence").inputValue(), hostile);
  await page.getByLabel("JSON, which").fill('{"id": "em_1"}');
  await page.getByRole("button", { name: "Resolve" }).click();
  assert.deepEqual((await reaches("receipt-7", "committed")).result, { id: "em_1" });

  await page.goto("/console/inbox?tool=send_receipt&tenant=default");
  await page.getByText("Settle all 2 at once").click();
  await page.getByRole("radio", { name: /^None happened/ }).check();
  await page.getByLabel("Evidence").first().fill("the mail log has none");
  await page.getByLabel("Type 2 to confirm").fill("2");
  await page.getByRole("button", { name: "Resolve all 2" }).click();
  await page.getByText("Resolved 2 intents.").waitFor();
  await Promise.all([reaches("receipt-8", "failed"), reaches("receipt-9", "failed"), reaches(hostile, "unknown")]);
});

test("a live page follows its intent, and leaves a half-filled form alone", async (t) => {
  const page = await open(t, `/console/intents/${ids["refund-4519"]}`);
  await page.getByLabel("Evidence").fill("still looking");
  await page.getByRole("heading", { name: "Timeline" }).click();
  pay.faults.delete("4519");
  await submit("refund", "refund-4519", { invoice: "4519", amount: 4000, currency: "usd", card: "4242" }, "committed"); // a duplicate brings the probe forward
  await page.getByText("Ran once, confirmed by a probe, retried once, absorbed.").waitFor();
  assert.equal(await page.getByLabel("Evidence").inputValue(), "still looking");
});

test("the overview has history, stays live, says when it is not, and ends with its token", async (t) => {
  const { id, token } = await semel.api("/v1/tokens", { subject: "finance", role: "approver", tenant: "default" });
  const page = await open(t, "/", {}, token);
  assert.match((await page.getByRole("img", { name: /^Reconciliation lag/ }).getAttribute("aria-label"))!, /peaked at [1-9]/);
  await submit("payout", "payout-2292", { invoice: "2292" }, "awaiting_approval");
  await page.getByRole("link", { name: /^Awaiting approval 1 / }).waitFor();
  await page.context().setOffline(true);
  await page.getByText("Out of date").waitFor();
  await page.context().setOffline(false);
  await fetch(`${semel.url}/v1/tokens/${id}`, { method: "DELETE", headers: { Authorization: `Bearer ${onCall}` } });
  await page.getByText("Your sign-in has ended").waitFor();
});

test("another site can neither send a form nor read the cookie", async (t) => {
  const page = await open(t, "/");
  assert.equal(await page.evaluate(() => document.cookie), "");
  const { revision } = await reaches("refund-4533", "unknown");
  // Another port is the same site to SameSite, so the cookie goes along.
  const other = await listen((_, __, response) =>
    response.writeHead(200, { "Content-Type": "text/html" }).end(`<form method=post action="${semel.url}/console/intents/${ids["refund-4533"]}">
      <input name=verb value=resolve><input name=outcome value=retry><input name=reason value=x><input name=seen value="${revision}"><button>Go</button>`));
  t.after(other.close);
  await page.goto(other.url);
  await page.getByRole("button").click();
  assert.match(await page.getByRole("alert").innerText(), /another site/);
  assert.equal((await reaches("refund-4533", "unknown")).attempts, 1);
});
