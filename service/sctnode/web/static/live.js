// Keeps the parts of a page that are marked data-live up to date, and guards forms that deserve a second look.

const POLL_MS = 2000;
const FOCUSABLE = "a, button, input, select, textarea";

const regions = () => [...document.querySelectorAll("[data-live]")];
// As the server last sent them: a part that has not changed there keeps what has been typed into it.
const served = new Map(regions().map((region) => [region.id, region.innerHTML]));

function update(region, fresh) {
  const selection = getSelection();
  const beingRead = !selection.isCollapsed && region.contains(selection.anchorNode) && region.dataset.live !== "always";
  if (beingRead || served.get(region.id) === fresh.innerHTML) return;
  served.set(region.id, fresh.innerHTML);
  const focused = region.contains(document.activeElement) && document.activeElement;
  region.replaceChildren(...fresh.childNodes);
  // By what it is, never by its place: the row or button that is there now may be another.
  if (focused) [...region.querySelectorAll(FOCUSABLE)].find((each) => each.isEqualNode(focused))?.focus({ preventScroll: true });
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  if (answer.redirected || answer.status === 404) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (page.body.dataset.layout !== document.body.dataset.layout) return location.reload();
  document.title = page.title;
  for (const region of regions()) update(region, page.getElementById(region.id));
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

if (served.size) setTimeout(poll, POLL_MS);

document.addEventListener("submit", (event) => {
  const { needs, confirm: question } = event.submitter?.dataset ?? {};
  const field = needs && event.target.elements[needs];
  if (field && !field.value.trim()) {
    event.preventDefault();
    field.required = true;
    field.value = "";
    field.reportValidity();
    field.required = false;
  } else if (question && !confirm(question)) {
    event.preventDefault();
  }
});

document.querySelector("[data-print]")?.addEventListener("click", () => print());
