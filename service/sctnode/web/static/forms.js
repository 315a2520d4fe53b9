// Sends a form once, however often it is clicked, and stays on the page if it is refused, so that nothing typed is lost.

const refused = document.getElementById("refused");

export const isSending = () => document.body.classList.contains("sending");

function stay(message) {
  document.body.classList.remove("sending");
  refused.hidden = !message;
  refused.querySelector("p").textContent = message;
}

/** A button names in data-needs a field that it must have, and in data-confirm a question to ask first. */
function mayBeSent(form, button) {
  const { needs, confirm: question } = button?.dataset ?? {};
  const field = needs && form.elements[needs];
  if (!field || field.value.trim()) return !question || confirm(question);
  Object.assign(field, { required: true, value: "" }).reportValidity();
  field.required = false;
  return false;
}

async function send(form, button) {
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? location.href;
  const body = new URLSearchParams(new FormData(form, button));
  const answer = await fetch(address, { method: "POST", body, headers: { Accept: "application/json" } });
  if (answer.redirected) return location.assign(answer.url);
  if (answer.status === 401) return location.reload();
  stay(`That was not done. ${(await answer.json()).detail}`);
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  // The login has no token, and is left to the browser and its password manager.
  if (form.method !== "post" || !form.elements.csrf_token) return;
  event.preventDefault();
  if (isSending() || !mayBeSent(form, button)) return;
  stay("");
  document.getElementById("confirmation")?.remove();
  document.body.classList.add("sending");
  send(form, button).catch(() => stay("No answer came from the node. Reload the page to see whether it was done."));
});

// The second click of a double click may land on the next page, and there on another button.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("form[method=post] button") && event.preventDefault());
addEventListener("pageshow", () => stay(""));
document.querySelector("[data-print]")?.addEventListener("click", () => print());
