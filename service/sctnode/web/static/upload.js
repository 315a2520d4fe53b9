// The upload page: files and folders that are dropped or chosen, sent as one form.

const form = document.getElementById("upload");
const [progress, problem] = ["progress", "#upload-problem"].map((selector) => form.querySelector(selector));
const chosen = { cbct: [], planning: [] };

const bytesOf = (files) => files.reduce((sum, file) => sum + file.size, 0);
const fingerprint = (file) => [file.webkitRelativePath, file.name, file.size, file.lastModified].join();
const megabytes = (files) => `${Math.ceil(bytesOf(files) / 1e6)} MB`;

async function filesBelow(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const files = [];
  // A folder is listed a hundred entries at a time.
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    files.push(...(await Promise.all(batch.map(filesBelow))).flat());
  }
  return files;
}

function say(message) {
  problem.hidden = !message;
  problem.querySelector("p").textContent = message;
  progress.hidden = true;
  form.elements.send.disabled = !(chosen.cbct.length && chosen.planning.length);
}

for (const zone of form.querySelectorAll(".drop")) {
  const { field } = zone.dataset;
  const choose = (files) => {
    chosen[field] = files;
    zone.querySelector("[name=clear]").hidden = !files.length;
    zone.querySelector("output").textContent = files.length ? `${files.length} ${files.length > 1 ? "files" : "file"}, ${megabytes(files)}` : "Nothing yet";
    say("");
  };
  const add = (files) => {
    const known = new Set(chosen[field].map(fingerprint));
    choose([...chosen[field], ...files.filter((file) => !known.has(fingerprint(file)))]);
  };
  zone.addEventListener("change", ({ target }) => {
    add([...target.files]);
    target.value = ""; // or choosing the same files again would be no change
  });
  zone.querySelector("[name=clear]").addEventListener("click", () => choose([]));
  addEventListener("pageshow", () => choose([]));
  zone.addEventListener("dragover", () => zone.classList.add("over"));
  zone.addEventListener("dragleave", () => zone.classList.remove("over"));
  zone.addEventListener("drop", ({ dataTransfer }) => {
    zone.classList.remove("over");
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const found = items.map((item) => (item.webkitGetAsEntry() ? filesBelow(item.webkitGetAsEntry()) : item.getAsFile()));
    Promise.all(found).then((files) => add(files.flat()), () => say("Some of those files cannot be read, so none was added."));
  });
}
// Or a drop that misses its box would leave the page for the file.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const files = Object.values(chosen).flat();
  if (bytesOf(files) > form.dataset.maxMb * 1e6) return say(`These files have ${megabytes(files)}, and the limit is ${form.dataset.maxMb} MB.`);
  const body = new FormData();
  for (const field in chosen) for (const file of chosen[field]) body.append(field, file, file.name);
  const request = new XMLHttpRequest(); // fetch cannot tell how much has been sent
  request.open("POST", "/api/uploads");
  request.responseType = "json";
  request.setRequestHeader("X-CSRF-Token", form.elements.csrf_token.value);
  request.upload.onprogress = ({ loaded, total }) => (progress.value = loaded / total);
  request.onloadend = () => {
    if (request.status === 202) location.assign(`/uploads/${request.response.id}`);
    else say(request.response?.detail ?? "The upload broke off. Try again.");
  };
  say("");
  progress.hidden = false;
  form.elements.send.disabled = true;
  request.send(body);
});
