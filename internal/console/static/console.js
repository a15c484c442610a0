// Every page and form works without this file. It adds refreshing, copying and one shortcut.
"use strict";

const byId = (id) => document.getElementById(id);

function revealCopyButtons() {
  for (const button of document.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
}
revealCopyButtons();
if (byId("insecure")) byId("insecure").hidden = isSecureContext;

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  target.textContent = await navigator.clipboard.writeText(target.dataset.copy).then(() => "Copied", () => "Not copied");
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  byId("find")?.focus();
});

// The server would refuse the second half of a double click, and its refusal would hide the first's success.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), 5000);
});

document.addEventListener("input", ({ target }) => target.closest("[data-live]")?.setAttribute("data-edited", ""));

// A refresh never takes away what a person is typing, has opened or has selected.
function inUse(region) {
  const selection = getSelection();
  return (
    region.hasAttribute("data-edited") ||
    region.querySelector("details[open], :is(input, textarea, button, summary, pre):focus") ||
    [...region.querySelectorAll("pre")].some((pre) => pre.scrollTop > 0) ||
    (!selection.isCollapsed && selection.containsNode(region, true))
  );
}

function replace(region, fresh) {
  const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
  region.replaceChildren(...fresh.childNodes);
  if (focused) [...region.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

function goLive(live) {
  const every = 3000;
  let paused = false;
  const say = (state) => {
    if (live.dataset.state !== state) byId("live-state").textContent = live.dataset.state = state;
  };

  async function refresh() {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15_000) });
    if (response.redirected) return location.assign(response.url); // to sign in again
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (paused) return;
    for (const region of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(region.id);
      if (fresh && fresh.innerHTML !== region.innerHTML && !inUse(region)) replace(region, fresh);
    }
    revealCopyButtons();
    live.hidden = !page.getElementById("live"); // an intent that is final changes no more
    say("Live");
  }

  async function tick() {
    const began = performance.now();
    if (!paused && !document.hidden) await refresh().catch(() => say("Out of date"));
    // A server that is slow to answer is asked less often.
    if (!live.hidden) setTimeout(tick, Math.max(every, 10 * (performance.now() - began)));
  }

  byId("live-switch").addEventListener("click", ({ target }) => {
    paused = !paused;
    target.textContent = paused ? "Resume updates" : "Pause updates";
    say(paused ? "Paused" : "Live");
  });
  live.hidden = false;
  say("Live");
  setTimeout(tick, every / 3);
}
if (byId("live")) goLive(byId("live"));
