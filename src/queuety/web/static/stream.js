// Follows the stream on the page of a job or a run. The server sends text, and it stays text.

import { isUpdating } from "./live.js";

const [QUICKEST_MS, SLOWEST_MS, PATIENCE_MS] = [200, 1500, 30_000];
const MOST_NODES = 200;
let after = 0;
let pause = QUICKEST_MS;

// Resolves to whether there was any new text.
async function update(section, view) {
  const isOurs = view.hasAttribute("data-scripted");
  if (!isOurs) after = 0;
  // The page's own redraw keeps these two current, and so tells of a retry.
  else if (!section.hasAttribute("data-live") && Number(section.dataset.last) <= after) return false;
  const response = await fetch(`${location.origin}${section.dataset.source}?after=${after}`, {
    redirect: "manual",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const answer = await response.json();
  view.toggleAttribute("data-scripted", true);
  after = answer.last_number;
  if (answer.text || !answer.is_addition) show(view, answer);
  return answer.text !== "";
}

function show(view, answer) {
  const [note, box, text] = ["p", "pre", "span"].map((it) => view.querySelector(it));
  const fromTop = box.scrollTop < -2 ? box.scrollHeight + box.scrollTop : null; // 0 is the end
  if (!answer.is_addition) {
    text.replaceChildren();
    note.hidden = !answer.is_cut;
  }
  const isMidLine = text.lastChild && !text.lastChild.data.endsWith("\n");
  if (answer.text) text.append((answer.needs_new_line && isMidLine ? "\n" : "") + answer.text);
  if (text.childNodes.length > MOST_NODES) text.normalize();
  const whole = text.textContent;
  if (whole.length > answer.most_characters) {
    text.textContent = whole.slice(-answer.most_characters);
    note.hidden = false;
  }
  if (fromTop !== null) box.scrollTop = fromTop - box.scrollHeight; // so a reader keeps their place
}

async function poll() {
  const began = performance.now();
  const [section, view] = ["stream", "stream-view"].map((id) => document.getElementById(id));
  if (view && isUpdating() && !document.hidden) {
    // After a failure the page's own redraw shows the stream again, or says what is wrong.
    const hasNews = await update(section, view).catch(() => view.removeAttribute("data-scripted"));
    pause = hasNews ? QUICKEST_MS : Math.min(pause * 1.5, SLOWEST_MS);
  }
  setTimeout(poll, Math.min(Math.max(pause, 3 * (performance.now() - began)), PATIENCE_MS));
}

poll();
