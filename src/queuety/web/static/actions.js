// Sends the page's forms without leaving it. The pages also work without scripts.

import { refresh } from "./live.js";
import { load } from "./loading.js";
import { guard, markAnswered } from "./redraw.js";

const notice = document.getElementById("notice");
const DOUBLE_CLICK_MS = 1000;
let lastPress = -Infinity;
let noticeTimer;

function tell(content, isBad) {
  notice.replaceChildren(...content);
  notice.classList.toggle("failed", isBad);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), isBad ? 20_000 : 8000);
}

// Resolves to the server's last word, or to nothing if the operator said no to its question.
async function send(path, form) {
  const answer = await load(path, { method: "POST", body: new URLSearchParams(new FormData(form)) });
  if (!answer.confirmation) return answer;
  if (confirm(answer.message.textContent)) return send(path, answer.confirmation);
}

async function act(form, button) {
  const path = button.getAttribute("formaction") ?? form.getAttribute("action");
  const answer = await send(path, form);
  if (!answer) return;
  const [said, isDone] = [answer.message.textContent, answer.status === 200];
  tell(answer.message.childNodes, !isDone);
  const isStaleSignal = answer.status === 409 && "data" in form.elements;
  if (isDone || isStaleSignal) form.reset(); // or what was typed would go to the next wait
  if (isDone) guard(form);
  if (isDone || answer.status === 409) markAnswered(form);
  if (isDone && path === `${location.pathname}/delete` && form.elements.seen) {
    sessionStorage.setItem("notice", said);
    location.replace(document.querySelector("header [aria-current]").href);
  } else await refresh();
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post" || form.id === "confirmation" || button.hidden) return;
  event.preventDefault();
  const isSecondClick = event.timeStamp - lastPress < DOUBLE_CLICK_MS;
  if (form.ariaBusy || (button.ariaDisabled && isSecondClick)) return;
  if (button.ariaDisabled) return tell(["Nothing was done: the page changed as you pressed. Look again."], true);
  lastPress = event.timeStamp;
  form.ariaBusy = "true";
  await act(form, button).catch((error) => tell([`${error.message} It may or may not have made the change.`], true));
  form.ariaBusy = null;
});

// A key that is held down would press again once the guard has ended.
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});

if (sessionStorage.getItem("notice")) tell([sessionStorage.getItem("notice")], false);
sessionStorage.removeItem("notice");
