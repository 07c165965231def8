const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Copying

async function copy(button, text) {
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    // A page served over plain HTTP, as CI artifacts often are, has no clipboard API.
    const field = Object.assign(document.createElement("textarea"), { value: text });
    button.after(field);
    field.select();
    button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    field.remove();
  }
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}

// Commands

function quoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

// Returns the run folder's local path, or null if the page was not opened from a run folder.
function runFolder() {
  const isOnDisk = location.protocol === "file:" && !location.host;
  const isOnWindows = /^\/[a-z]:/i.test(location.pathname);
  if (!isOnDisk || isOnWindows || !location.pathname.endsWith("/report.html")) return null;
  try {
    return decodeURIComponent(new URL(".", location).pathname);
  } catch {
    return null; // its name is not UTF-8
  }
}

// The folder may have moved since the run, as a CI artifact does.
const folder = runFolder();
for (const code of folder ? all("[data-file]") : []) {
  const { word, option, within_run } = JSON.parse(code.dataset.file);
  code.textContent = code.textContent.replace(word, () => quoted(option + folder + within_run));
}

// Search, filters and grouping

const tools = document.getElementById("tools");
const regrouped = document.getElementById("regrouped");
const statusSections = all("section.status");
const FACETS = ["status", "kernel", "target", "kind", "format"];
const FORMAT_NAME = /^(b?float|u?int)\d+$/;

const cards = all(".finding").map((element) => ({
  element,
  home: element.parentElement,
  facets: JSON.parse(element.dataset.facets),
  text: soughtText(element),
}));

function soughtText(element) {
  const clone = element.cloneNode(true);
  for (const node of all(".unsought, dt, button", clone)) node.replaceWith(" ");
  for (const node of all("dd, span, small", clone)) node.append(" ");
  return clone.textContent.toLowerCase();
}

function hasWord(card, word) {
  if (!FORMAT_NAME.test(word)) return card.text.includes(word);
  // As plain text, float16 would also be found in bfloat16, and int8 in uint8.
  const text = [card.text, ...card.facets.format].join(" ");
  return new RegExp(`(?<![a-z])${word}`).test(text);
}

function matches(card) {
  const words = tools.elements.search.value.toLowerCase().split(/\s+/);
  const meets = (facet) => {
    const wanted = tools.elements[facet].value;
    return !wanted || card.facets[facet].includes(wanted);
  };
  return words.every((word) => hasWord(card, word)) && FACETS.every(meets);
}

function filter() {
  for (const card of cards) card.element.hidden = !matches(card);
  for (const section of [...statusSections, ...regrouped.children]) {
    const shown = all(".finding:not([hidden])", section).length;
    section.hidden = !shown && !section.querySelector(".note");
    section.querySelector(".count").textContent = shown;
  }
  const shown = cards.filter((card) => !card.element.hidden).length;
  tools.elements.shown.value = `${shown} of ${cards.length} findings shown`;
}

function group() {
  const facet = tools.elements.group.value;
  for (const card of cards) card.home.append(card.element);
  regrouped.replaceChildren();
  if (facet === "status") return;
  // A vendor defect may have several kernels and targets. Its card is listed once, under them all.
  const title = (card) => card.facets[facet].join(", ");
  for (const name of [...new Set(cards.map(title))].sort()) {
    const section = document.getElementById("group").content.firstElementChild.cloneNode(true);
    section.querySelector("h2").prepend(name);
    section.append(...cards.filter((card) => title(card) === name).map((card) => card.element));
    regrouped.append(section);
  }
}

function showAll() {
  tools.reset();
  group();
  filter();
}

function foldShown(open) {
  for (const card of cards) if (!card.element.hidden) card.element.open = open;
}

if (tools) {
  for (const facet of FACETS) {
    const names = [...new Set(cards.flatMap((card) => card.facets[facet]))];
    if (facet !== "status") names.sort();
    tools.elements[facet].append(...names.map((name) => new Option(name, name)));
    tools.elements[facet].hidden = names.length < 2;
  }
  tools.addEventListener("submit", (event) => event.preventDefault());
  tools.addEventListener("input", ({ target }) => {
    if (target.name === "group") group();
    filter();
  });
  tools.elements.clear.onclick = showAll;
  tools.elements.unfold.onclick = () => foldShown(true);
  tools.elements.fold.onclick = () => foldShown(false);
  tools.hidden = false;
  filter();
}

// Links

function reveal(linked) {
  if (!linked) return;
  if (tools && linked.closest("[hidden]")) showAll();
  if (linked.matches("details")) linked.open = true;
  linked.scrollIntoView();
}

const links = all("a[href^='#']");

function follow(link) {
  if (link.hash === location.hash) {
    // The address does not change, so no hashchange will come.
    reveal(document.querySelector(":target"));
  } else {
    // The browser would restore the scroll offset, which is wrong once a card has unfolded.
    history.replaceState({ leftBy: links.indexOf(link) }, "");
  }
}

function arrive() {
  const leftBy = links[history.state?.leftBy];
  if (!leftBy) return reveal(document.querySelector(":target"));
  // Some browsers restore their own offset after this event.
  requestAnimationFrame(() => leftBy.scrollIntoView({ block: "center" }));
}

// On a narrow screen, the first wrong element may lie beyond the edge of the maps.
function scrollToWrong(card) {
  const wrong = card.querySelector(".heat .bad");
  if (!wrong) return;
  const maps = wrong.closest(".scroll");
  const beyond = wrong.getBoundingClientRect().right - maps.getBoundingClientRect().right;
  if (beyond > 0) maps.scrollLeft += beyond + maps.clientWidth / 4;
}

addEventListener("click", ({ target }) => {
  if (target.matches(".command button")) copy(target, target.previousElementSibling.textContent);
  if (target.matches(".copy-link")) copy(target, target.previousElementSibling.href);
  const link = target.closest("a[href^='#']");
  if (link) follow(link);
});
for (const name of ["hashchange", "load"]) addEventListener(name, arrive);
for (const { element } of cards) element.addEventListener("toggle", () => scrollToWrong(element));
