// Keeps the page current, and says whether it is.

import { load } from "./loading.js";
import { redraw } from "./redraw.js";

const [main, toggle, stale] = ["main", "live", "stale"].map((id) => document.getElementById(id));
const PATIENCE_MS = 30_000;
const LATE_MS = 5000;
let isWanted = true;
let isAnswering = true;
let latestRefresh = 0;

// Resolves to the status of the answer, if there is one.
export async function refresh(isStillWanted = () => true) {
  const mine = ++latestRefresh;
  const late = setTimeout(() => showState(false), LATE_MS);
  let answer;
  try {
    answer = await load(location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.message && !document.getElementById("message")) throw new Error(answer.message.textContent);
    if (mine === latestRefresh && isStillWanted()) redraw(main, answer.main);
    stale.hidden = true;
  } catch (error) {
    stale.textContent = `This page is out of date. ${error.message}`;
    stale.hidden = false;
  }
  clearTimeout(late);
  showState(stale.hidden);
  return answer?.status;
}

// Rows must not move while some are ticked, or from under a pointer that is about to press.
export function isUpdating() {
  const isPointing = matchMedia("(hover: hover)").matches && main.querySelector("[data-steady]:hover");
  const isChoosing = isPointing || main.querySelector("input:checked");
  return isWanted && !isChoosing && !main.hasAttribute("data-still");
}

function showState(answers = isAnswering) {
  isAnswering = answers;
  toggle.hidden = main.hasAttribute("data-still");
  toggle.textContent = isUpdating() && isAnswering ? "Live" : "Not live";
  toggle.setAttribute("aria-pressed", isUpdating() && isAnswering);
  const [all, boxes] = [document.getElementById("select-all"), rowBoxes()];
  if (all) all.checked = boxes.every((it) => it.checked);
  if (all) all.indeterminate = !all.checked && boxes.some((it) => it.checked);
}

function rowBoxes() {
  return [...main.querySelectorAll("tr input[type=checkbox]")];
}

// A slow page is asked for less often, so that watching a database in trouble does not add to it.
async function poll() {
  const began = performance.now();
  if (isUpdating() && !document.hidden) await refresh(isUpdating);
  showState();
  setTimeout(poll, Math.min(Math.max(2000, 5 * (performance.now() - began)), PATIENCE_MS));
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") rowBoxes().forEach((it) => (it.checked = target.checked));
  showState();
});
toggle.addEventListener("click", () => {
  isWanted = !isUpdating();
  showState();
});
addEventListener("pageshow", () => setTimeout(showState)); // ticks come back after this event
document.documentElement.classList.add("has-scripts");
showState();
setTimeout(poll, 2000);
