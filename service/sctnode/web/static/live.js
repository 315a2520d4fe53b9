// Keeps the parts of a page that are marked data-live up to date.

import { isSending } from "./forms.js";

const POLL_MS = Number(document.body.dataset.poll);

const regions = [...document.querySelectorAll("[data-live]")];

/** Replaces only what differs, so that focus, a selection and typed text survive. A link that leads elsewhere is new. */
function patch(shown, fresh) {
  const [old, now] = [[...shown.childNodes], [...fresh.childNodes]];
  now.forEach((node, at) => {
    if (!old[at]) shown.append(node);
    else if (old[at].cloneNode().isEqualNode(node.cloneNode())) patch(old[at], node);
    else old[at].replaceWith(node);
  });
  for (const node of old.slice(now.length)) node.remove();
}

function update(region, fresh) {
  const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
  patch(region, fresh);
  // Its row has moved.
  if (focused && !region.contains(document.activeElement)) region.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (isSending()) return; // a reload would lose the form's answer
  if (answer.redirected || answer.status === 404) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  if (page.body.dataset.layout !== document.body.dataset.layout) {
    const hasTyped = [...document.querySelectorAll("textarea, [type=number]")].some((field) => field.value !== field.defaultValue);
    return hasTyped ? void (document.getElementById("outdated").hidden = false) : location.reload();
  }
  document.title = page.title;
  for (const region of regions) update(region, page.getElementById(region.id));
}

async function poll() {
  const offline = document.getElementById("offline");
  try {
    await refresh();
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
  setTimeout(poll, document.hidden ? 5 * POLL_MS : POLL_MS);
}

if (regions.length) setTimeout(poll, POLL_MS);
