// Brings the page up to date, without putting a different action under a press that is on its way.

const GUARD_MS = 1000; // longer than a double click, or than a hand needs to stop
const READING_MS = 3000;
const FORMS = "form[method=post]";
const OWN_ATTRIBUTES = ["open", "aria-disabled", "aria-busy"]; // which the server knows nothing of

const guards = new WeakMap();
const outdatedSince = new WeakMap();
const answered = new WeakSet();

export function redraw(main, fresh) {
  const focused = document.activeElement; // which a node loses as it is moved
  const before = new Map([...main.querySelectorAll(FORMS)].map((form) => [form, placeAndMeaning(form)]));
  morph(main, fresh);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  for (const form of main.querySelectorAll(FORMS)) {
    const [old, now] = [before.get(form), placeAndMeaning(form)];
    if (!old || old.meaning !== now.meaning || Math.hypot(old.x - now.x, old.y - now.y) > 4) guard(form);
  }
}

// For a moment its buttons do nothing. Unlike `disabled`, this leaves them the focus.
export function guard(form) {
  const buttons = form.querySelectorAll("button");
  buttons.forEach((it) => (it.ariaDisabled = "true"));
  clearTimeout(guards.get(form));
  guards.set(form, setTimeout(() => buttons.forEach((it) => (it.ariaDisabled = null)), GUARD_MS));
}

// The server has done or refused what the form was drawn for, so it may now be drawn for the next.
export function markAnswered(form) {
  answered.add(form);
}

function placeAndMeaning(form) {
  const { x, y } = form.getBoundingClientRect();
  return { x, y, meaning: meaningOf(form) };
}

function meaningOf(form) {
  return `${form.getAttribute("action")} ${form.elements.seen?.value}`;
}

// An answer is for the wait that was on the page while it was made up. If that is over, it is refused.
function isKept(form, fresh) {
  if (answered.delete(form) || meaningOf(form) === meaningOf(fresh)) return false;
  if ([...form.querySelectorAll("input:not([type])")].some((it) => it.value !== it.defaultValue)) return true;
  if (!outdatedSince.has(form)) outdatedSince.set(form, performance.now());
  return "wait_id" in form.elements && performance.now() - outdatedSince.get(form) < READING_MS;
}

// Nodes that are still wanted stay, and with them the focus, the ticks and what was typed.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-scripted")) return; // another script keeps it current
  if (old.matches(FORMS) && isKept(old, fresh)) return;
  outdatedSince.delete(old);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (OWN_ATTRIBUTES.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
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
