import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { EventEmitter, on } from "node:events";
import { get, type ServerResponse } from "node:http";
import { after, test } from "node:test";
import { CloudEvent, HTTP } from "cloudevents";
import { EventSource } from "eventsource";
import { Webhook } from "standardwebhooks";
import { listen, provider } from "./support/http.js";
import { serve } from "./support/semel.js";

const secret = `whsec_${randomBytes(32).toString("base64")}`;
const hooks = new EventEmitter();
const endpoint = await listen((request, body, response) => {
  hooks.emit("request", request.headers, body);
  response.end();
});
const payments = await provider();
const semel = await serve({ tools: { refund: payments.tool }, webhooks: { billing: { url: endpoint.url, secret } } });
after(() => Promise.all([semel.stop(), payments.close(), endpoint.close()]));

const refund = (key: string) => semel.api("/v1/intents?wait=30s", { tool: "refund", key, args: { invoice: key } });

test("a webhook passes the Standard Webhooks library and the CloudEvents SDK", async () => {
  const requests = on(hooks, "request");
  const intent = await refund("ünïcode ✓");
  const [headers, body] = (await requests.next()).value;
  new Webhook(secret).verify(body, headers);
  assert.throws(() => new Webhook(secret).verify(`${body} `, headers));
  const event = HTTP.toEvent({ headers, body }) as CloudEvent;
  assert.ok(event.validate());
  assert.equal(event.id, `${intent.id}:${intent.revision}`);
  assert.deepEqual(event.data, intent);
});

test("an EventSource that loses its connection misses nothing and repeats nothing", async (t) => {
  const { token } = await semel.api("/v1/tokens", { subject: "reader", role: "consumer" });
  const open: ServerResponse[] = [];
  const link = await listen((request, _body, response) => {
    open.push(response);
    get(semel.url + request.url, { headers: { ...request.headers, authorization: `Bearer ${token}` } }, (answer) => {
      answer.on("error", () => response.destroy()).pipe(response.writeHead(answer.statusCode!, answer.headers));
    });
  });
  const source = new EventSource(`${link.url}/v1/results?since=now`);
  t.after(() => Promise.all([source.close(), link.close()]));
  const messages = on(source, "message");
  const next = async () => new CloudEvent<{ key: string }>(JSON.parse((await messages.next()).value[0].data)).data?.key;

  await on(source, "open").next();
  await refund("before");
  assert.equal(await next(), "before");
  open[0].destroy();
  await refund("meanwhile");
  assert.equal(await next(), "meanwhile");
  await refund("after");
  assert.equal(await next(), "after");
  assert.equal(open.length, 2);
});
