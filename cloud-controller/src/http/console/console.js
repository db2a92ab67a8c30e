// Keeps a page fresh. Each `data-live` region is fetched again, from that address or else the page's
// own, and only what differs is changed, so focus, selection, scroll and typing are left alone.

const PERIOD_MS = 1500;
const PATIENCE_MS = 8000;
const NOTICE_MS = 5000;

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

let isPaused = false;
/** The last refresh left something out of date, because it is selected. */
let isHeldBack = false;
let lastOutage = "";
let noticeTimer = 0;

/** @param {ParentNode} root */
function localiseTimes(root) {
  const today = new Date().toDateString();
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const day = at.toDateString() === today ? "" : `${calendar.format(at)} `;
    time.textContent = day + clock.format(at);
  }
}

/** @param {Node} node */
function keyOf(node) {
  return node.nodeName + (node instanceof Element ? node.id || node.getAttribute("data-key") : "");
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return selection?.type === "Range" && selection.getRangeAt(0).intersectsNode(node);
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (isSelected(old)) isHeldBack = true;
    else old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-live")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchChildren(old, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of old.childNodes) {
    const alike = spare.get(keyOf(child));
    if (alike) alike.push(child);
    else spare.set(keyOf(child), [child]);
  }
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) {
    if (isSelected(child)) isHeldBack = true;
    else child.remove();
  }
  // A node that is moved loses focus and selection, so the others are put around it.
  const isHeld = (/** @type {Node} */ node) =>
    node.parentNode === old && (node.contains(document.activeElement) || isSelected(node));
  /** @type {ChildNode | null} */
  let last = null;
  for (const child of children) {
    const isInPlace = child.parentNode === old && child.previousSibling === last;
    if (!isInPlace && !isHeld(child))
      old.insertBefore(child, last ? last.nextSibling : old.firstChild);
    last = child;
  }
}

/**
 * Throws what to tell the reader, unless the answer is a page of ours that shows no failure.
 * @param {string} address
 * @param {RequestInit} [request]
 */
async function load(address, request) {
  const lost = () => Promise.reject(new Error("The controller does not answer"));
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(address, { ...request, signal }).catch(lost);
  const page = new DOMParser().parseFromString(await response.text().catch(lost), "text/html");
  if (new URL(response.url).pathname === "/console/login") {
    throw new Error("Your session has ended. Reload to log in again");
  }
  if (!response.ok) {
    const problem = page.getElementById("problem")?.textContent;
    throw new Error(`Failed: ${problem ?? `the answer was ${response.status}`}`);
  }
  localiseTimes(page);
  return page;
}

/** @param {unknown} error */
const causeOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Leaves the same text alone, or a screen reader would say it again.
 * @param {string} id
 * @param {string} text
 */
function say(id, text) {
  const element = document.getElementById(id);
  if (element && element.textContent !== text) element.textContent = text;
}

/** @param {string} outage */
function showStatus(outage) {
  lastOutage = outage;
  const [status, word] = outage
    ? ["lost", "Offline"]
    : isPaused
      ? ["paused", "Paused"]
      : isHeldBack
        ? ["lost", "Held by your selection"]
        : ["live", "Live"];
  say("outage", outage);
  say("pulse", word);
  document.body.dataset.status = status;
}

/** @param {HTMLElement} region */
async function refresh(region) {
  const page = await load(region.dataset.live || location.href);
  const fresh = page.getElementById(region.id);
  // Whoever has scrolled up in the logs is reading, and the oldest lines must not slip away.
  const isReading =
    region.id === "logs" && region.scrollHeight - region.scrollTop - region.clientHeight > 8;
  region.classList.toggle("held", isReading);
  if (!fresh || isPaused || isReading) return;
  const hadFocus = region.contains(document.activeElement);
  isHeldBack = false;
  patchChildren(region, fresh);
  if (hadFocus && !region.contains(document.activeElement)) region.focus({ preventScroll: true });
  if (region.id === "logs") region.scrollTop = region.scrollHeight;
  else document.title = page.title;
}

/** @param {HTMLElement} region */
async function follow(region) {
  const isPage = region.id === "page";
  const rest = () => new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  let freshAt = new Date();
  if (isPage) await rest();
  for (; ; await rest()) {
    if (isPaused || document.hidden) continue;
    try {
      await refresh(region);
      freshAt = new Date();
      if (isPage) showStatus("");
      else delete region.dataset.problem;
    } catch (error) {
      const outage = `${causeOf(error)}. This is how things stood at ${clock.format(freshAt)}.`;
      if (isPage) showStatus(outage);
      else region.dataset.problem = outage;
    }
  }
}

/**
 * @param {string} text
 * @param {"good" | "bad" | "busy"} tone
 */
function notify(text, tone) {
  say("notice", text);
  document.getElementById("notice")?.setAttribute("class", tone);
  clearTimeout(noticeTimer);
  if (tone === "good") noticeTimer = setTimeout(() => say("notice", ""), NOTICE_MS);
}

/** @param {HTMLFormElement} form */
async function act(form) {
  const { confirm: question, done = "" } = form.dataset;
  if (document.querySelector("#notice.busy") || (question && !confirm(question))) return;
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  notify("Working…", "busy");
  try {
    const page = await load(form.action, { method: "POST", body: new URLSearchParams(fields) });
    // From here on the fields follow the server again.
    for (const input of form.querySelectorAll("input[id]")) {
      input.setAttribute("value", page.getElementById(input.id)?.getAttribute("value") ?? "");
    }
    form.reset();
    notify(done, "good");
  } catch (error) {
    notify(`${causeOf(error)}.`, "bad");
  }
}

document.addEventListener("submit", (event) => {
  if (event.target instanceof HTMLFormElement && event.target.dataset.done) {
    event.preventDefault();
    act(event.target);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") say("notice", "");
});
document.getElementById("notice")?.addEventListener("click", () => say("notice", ""));

const pulse = document.getElementById("pulse");
pulse?.removeAttribute("hidden");
pulse?.addEventListener("click", () => {
  isPaused = !isPaused && !lastOutage;
  showStatus(lastOutage);
});

localiseTimes(document);
for (const region of document.querySelectorAll("[data-live]")) {
  if (region instanceof HTMLElement) follow(region);
}
