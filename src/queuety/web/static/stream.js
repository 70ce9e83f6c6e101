// Follows the stream on the page of a job or a run. The server sends text, and it stays text.

import { isUpdating } from "./live.js";

const [QUICKEST_MS, SLOWEST_MS, PATIENCE_MS] = [200, 1500, 30_000];
const MOST_NODES = 200;
let after = 0;
let pause = QUICKEST_MS;

// Resolves to whether there was any news.
async function update(section, view) {
  const isOurs = view.hasAttribute("data-scripted");
  if (!isOurs) after = 0;
  // The page's own redraw keeps these two current, and so tells of a retry.
  else if (!section.hasAttribute("data-live") && Number(section.dataset.last) <= after) return false;
  const response = await fetch(`${location.origin}${section.dataset.source}?after=${after}`, {
    redirect: "manual",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const news = await response.json();
  view.toggleAttribute("data-scripted", true);
  after = news.last_number;
  if (news.text || !news.is_addition) show(view, news);
  return news.text !== "";
}

function show(view, news) {
  const [note, box, text] = ["p", "pre", "span"].map((it) => view.querySelector(it));
  const fromTop = box.scrollTop < -2 ? box.scrollHeight + box.scrollTop : null; // 0 is the end
  if (!news.is_addition) {
    text.replaceChildren();
    note.hidden = !news.is_cut;
  }
  const isMidLine = text.lastChild && !text.lastChild.data.endsWith("\n");
  if (news.text) text.append((news.needs_new_line && isMidLine ? "\n" : "") + news.text);
  if (text.childNodes.length > MOST_NODES) text.normalize();
  const whole = text.textContent;
  if (whole.length > news.most_characters) {
    text.textContent = whole.slice(-news.most_characters);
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
