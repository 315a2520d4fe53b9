// A patient's page: choosing the structure whose charts are shown, without leaving the page.

import { Stepper } from "./stepper.js";

const element = document.getElementById("stepper");
const stepper = element && new Stepper(element);
const panel = () => document.getElementById("structure");

async function choose(place) {
  const address = `?structure=${place}`;
  history.replaceState(null, "", address);
  const answer = await fetch(address).catch(() => null);
  if (location.search !== address) return;
  const page = new DOMParser().parseFromString((await answer?.text()) ?? "", "text/html");
  // Charts of newer figures must not stand beside older tables.
  if (page.body.dataset.layout !== document.body.dataset.layout) return location.reload();
  const hadFocus = document.activeElement.id === "chosen";
  panel().replaceWith(page.getElementById("structure"));
  if (hadFocus) document.getElementById("chosen").focus();
  panel().scrollIntoView({ block: "nearest" });
  stepper?.follow(panel().dataset.name);
}

document.addEventListener("change", ({ target }) => target.id === "chosen" && choose(target.value));
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-structure]");
  if (!link) return;
  event.preventDefault();
  choose(new URL(link.href).searchParams.get("structure"));
});
stepper?.follow(panel()?.dataset.name);
