// Keeps the page current, and sends its forms without leaving it. The pages also work without this.

const [main, toggle, stale, notice] = ["main", "live", "stale", "notice"].map((id) =>
  document.getElementById(id),
);
const PATIENCE_MS = 30_000;
const sending = new Set();
let isLive = true;
let latestRefresh = 0;
let noticeTimer;

// An address that holds a password cannot be fetched, so each is made anew from the origin.
async function load(path, options) {
  const response = await fetch(location.origin + path, { redirect: "manual", ...options }).catch(() => {
    throw new Error("The dashboard does not answer.");
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.body.id !== "queuety") {
    const said = response.headers.get("content-type")?.startsWith("text/plain")
      ? page.body.textContent.slice(0, 500)
      : "Something other than the dashboard answered. Reload the page; you may have to log in.";
    return { said };
  }
  const said = page.getElementById("message")?.textContent;
  return { isDone: response.ok, said, content: response.status < 500 && page.getElementById("main") };
}

function isBeingFilledIn(node) {
  const fields = node.nodeName === "FORM" ? [...node.querySelectorAll("input:not([type])")] : [];
  return fields.some((field) => field.value !== field.defaultValue);
}

// Nodes that are still wanted stay, and with them the focus, the ticks and what was typed.
function morph(old, fresh) {
  if (old.isEqualNode(fresh) || isBeingFilledIn(old)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const unused = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const at = unused.findIndex((it) => it.nodeName === child.nodeName && it.id === child.id);
    if (at < 0) return child;
    morph(unused[at], child);
    return unused.splice(at, 1)[0];
  });
  unused.forEach((it) => it.remove());
  children.forEach((child, at) => {
    if (old.childNodes[at] !== child) old.insertBefore(child, old.childNodes[at] ?? null);
  });
}

async function refresh() {
  const mine = ++latestRefresh;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const { content, said } = await load(location.pathname + location.search, { signal });
    if (!content) throw new Error(said);
    const focused = document.activeElement; // which a node loses as it is moved
    if (mine === latestRefresh) morph(main, content);
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    stale.hidden = true;
  } catch (error) {
    stale.textContent = `This page is out of date. ${error.message}`;
    stale.hidden = false;
  }
}

// Rows must not move while some are ticked, or from under a pointer that is about to press.
function isUpdating() {
  const isPointing = matchMedia("(hover: hover)").matches && main.querySelector("[data-steady]:hover");
  const isChoosing = isPointing || main.querySelector("input:checked");
  return isLive && !isChoosing && !main.hasAttribute("data-still");
}

function showToggle() {
  toggle.hidden = main.hasAttribute("data-still");
  toggle.textContent = isUpdating() ? "Live" : "Not live";
  toggle.setAttribute("aria-pressed", isUpdating());
}

// A slow page is asked for less often, so that watching a database in trouble does not add to it.
async function poll() {
  const began = performance.now();
  if (isUpdating() && !document.hidden) await refresh();
  showToggle();
  setTimeout(poll, Math.min(Math.max(2000, 5 * (performance.now() - began)), PATIENCE_MS));
}

function tell(text, isBad) {
  notice.textContent = text;
  notice.classList.toggle("failed", isBad);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), isBad ? 20_000 : 6000);
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form));
  const path = button.getAttribute("formaction") ?? form.getAttribute("action");
  try {
    const { isDone, said } = await load(path, { method: "POST", body });
    tell(said, !isDone);
    if (isDone) form.reset();
  } catch (error) {
    tell(`${error.message} It may or may not have made the change.`, true);
  }
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending.has(form) || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  sending.add(form);
  await send(form, button);
  sending.delete(form);
  await refresh();
  showToggle();
});
// By the second click of a double click, the form may already be that of the next round.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});
document.addEventListener("change", showToggle);
toggle.addEventListener("click", () => {
  isLive = !isUpdating();
  showToggle();
});
showToggle();
setTimeout(poll, 2000);
