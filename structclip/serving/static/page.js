// The URL is the page's whole state, so that every search survives a reload, Back and a new tab:
// ?q=TEXT or ?similar=ID&path=PATH or #image=JPEG_IN_BASE64, with filter=JSON, compare=0 and pages=COUNT.

import { initializeFilterForm, showConditions } from "./filters.js";
import { createElement, createTile, markEntities, openDetails, select } from "./results.js";

const PAGE_SIZE = 12;
const MAX_FILE_BYTES = 23 * 2 ** 20; // in base64, just under the server's limit
const NO_QUERY = { q: null, similar: null, path: null, image: null };

let currentSearch = null;

async function fetchResponse(url, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server can't be reached. Check that structclip serve is running, and try again.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(`The search failed: ${detail ?? `the server answered ${response.status}`}.`);
}

const fetchJson = async (url, body) => (await fetchResponse(url, body)).json();
const fetchImage = async (url, body) => encodeBase64(await (await fetchResponse(url, body)).blob());

function encodeBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("The file can't be read."));
    reader.readAsDataURL(blob);
  });
}

function readState() {
  return { ...Object.fromEntries(new URLSearchParams(location.search)), image: location.hash.match(/^#image=(.+)/)?.[1] };
}

function readFilter() {
  try {
    return JSON.parse(readState().filter ?? "{}") ?? {};
  } catch {
    throw new Error("The search failed: the filter in the address is not JSON.");
  }
}

function buildUrl(changes) {
  const { image, ...parameters } = { ...readState(), pages: null, ...changes };
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return location.pathname + (query && `?${query}`) + (image ? `#image=${image}` : "");
}

function navigate(changes) {
  const url = new URL(buildUrl(changes), location.href);
  if (url.href !== location.href) history.pushState(null, "", url);
  restoreSearch();
}

// Text that was typed but not yet submitted is submitted with the new option.
function changeOption(changes) {
  const q = select("#query").value.trim();
  navigate({ ...(q && { ...NO_QUERY, q }), ...changes });
}

const changeFilter = (filter) => changeOption({ filter: Object.keys(filter).length ? JSON.stringify(filter) : null });

function showStatus(text, className = "") {
  Object.assign(select("#status"), { textContent: text, className });
}

function clearResults() {
  currentSearch = null;
  select("main").hidden = select("#more").hidden = true;
  document.querySelectorAll("ol, #phrases").forEach((list) => list.replaceChildren());
  select("#details").close();
}

function showError(error) {
  clearResults();
  showStatus(error.message, "error");
}

function showPhrases(search, entities) {
  const buttons = entities.flatMap(({ name, negated }, index) => {
    const onclick = ({ target }) => {
      search.phraseIndex = search.phraseIndex === index ? null : index;
      buttons.forEach((button) => (button.ariaPressed = String(button === target && search.phraseIndex === index)));
      search.tiles.forEach(({ frame, result }) => markEntities(frame, result, search.phraseIndex));
    };
    return negated ? [] : [createElement("button", { textContent: name, ariaPressed: "false", onclick }, index)];
  });
  select("#phrases").replaceChildren(...buttons);
}

function appendResults(search, section, results) {
  const shownIds = (search.shownIds[section] ??= new Set());
  // An update of the index between two pages can shift a result into both.
  for (const result of results.filter(({ id }) => !shownIds.has(id) && shownIds.add(id))) {
    const similarUrl = buildUrl({ ...NO_QUERY, similar: result.id, path: result.image });
    const tile = select(`${section} ol`).appendChild(createTile(result, () => openDetails(result, similarUrl)));
    search.tiles.push({ frame: tile.querySelector(".frame"), result });
    markEntities(tile.querySelector(".frame"), result, search.phraseIndex);
  }
}

function showSummary(search, { results, no_match: noMatch }) {
  const images = `${search.health.images.toLocaleString("en")} images`;
  const filtered = Object.keys(search.request.filter).length ? " with this filter" : "";
  const nearest = results.length ? " These are the nearest." : "";
  if (noMatch) showStatus(`No match for ${search.description} in ${images}${filtered}.${nearest}`, "no-match");
  else showStatus(`The best of ${images} for ${search.description}${filtered}.`);
}

// Returns whether there is another page, and `search` is still the current one.
async function loadPage(search) {
  const request = { ...search.request, top: PAGE_SIZE, offset: search.pageCount * PAGE_SIZE };
  const [model, baseline] = await Promise.all([
    fetchJson("search", { ...request, locate: true }),
    search.compares && fetchJson("search", { ...request, baseline: true }),
  ]);
  if (search !== currentSearch) return false;
  // The nearest images to something that isn't there have the strongest false marks.
  if (model.no_match) model.results.forEach((result) => (result.hidesMarks = true));
  if (search.pageCount++ === 0) {
    showSummary(search, model);
    showPhrases(search, model.no_match ? [] : model.results[0].entities);
    select("main").hidden = !model.results.length;
  }
  appendResults(search, "#model", model.results);
  if (baseline) appendResults(search, "#baseline", baseline.results);
  select("#more").hidden = !model.has_more;
  return model.has_more;
}

function showHealth({ model, scoring, baseline }, compares) {
  select("#model .name").textContent = select("#model .name").title = `${model}, ${scoring} scoring`;
  select("#baseline .name").textContent = select("#baseline .name").title = `${baseline}, cosine`;
  select("#compare-option").hidden = !baseline;
  select("#baseline").hidden = !compares;
}

async function runSearch(search, { q, similar, path, image, compare, pages }) {
  const filter = readFilter();
  showConditions(filter, changeFilter);
  const health = await fetchJson("health");
  if (!q && similar) image = await fetchImage(`thumbnail?${new URLSearchParams({ id: similar, ...(path && { image: path }) })}`);
  if (search !== currentSearch) return;
  if (health.images === null) return showStatus("The API is running. To search here, start the server with --images DIR.");
  Object.assign(search, { health, compares: Boolean(health.baseline) && compare !== "0" });
  showHealth(health, search.compares);
  if (!q && !image) {
    return showStatus(`${health.images.toLocaleString("en")} images. Describe one: colors, positions and “without” count.`);
  }
  if (!q) Object.assign(select("#query-image"), { src: `data:image/jpeg;base64,${image}`, hidden: false });
  search.request = q ? { query: q, filter } : { image, filter };
  search.description = q ? `“${q}”` : (similar ? `the image ${similar}` : "your image");
  while ((await loadPage(search)) && search.pageCount < Number(pages));
}

function restoreSearch({ keepsText = false } = {}) {
  const state = readState();
  clearResults();
  if (!keepsText) select("#query").value = state.q ?? "";
  select("#query-image").hidden = true;
  select("#compare").checked = state.compare !== "0";
  document.title = [state.q, "structclip search"].filter(Boolean).join(" – ");
  showStatus(state.q || state.similar || state.image ? "Searching…" : "");
  const search = (currentSearch = { pageCount: 0, phraseIndex: null, tiles: [], shownIds: {} });
  runSearch(search, state).catch((error) => search === currentSearch && showError(error));
}

async function loadMore() {
  const [search, tileCount] = [currentSearch, select("#model ol").children.length];
  if (search.isLoading) return;
  search.isLoading = true;
  await loadPage(search).catch((error) => search === currentSearch && showError(error));
  search.isLoading = false;
  if (search !== currentSearch) return;
  history.replaceState(null, "", buildUrl({ pages: search.pageCount }));
  select("#model ol").children[tileCount]?.querySelector("button").focus();
}

async function searchByFile(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than 23 MB.`);
  showStatus("Searching…");
  navigate({ ...NO_QUERY, image: await fetchImage("thumbnail", { image: await encodeBase64(file) }) });
}

select("#form").onsubmit = (event) => {
  event.preventDefault();
  const q = select("#query").value.trim();
  navigate(q || select("#query-image").hidden ? { ...NO_QUERY, q } : {});
};
select("#choose-image").onclick = () => select("#file").click();
select("#file").onchange = ({ target }) => {
  if (target.files.length) searchByFile(target.files[0]).catch(showError);
  target.value = "";
};
select("#compare").onchange = ({ target }) => changeOption({ compare: target.checked ? null : "0" });
select("#more").onclick = loadMore;
select("#details").onclick = ({ target, clientX, clientY }) => {
  const { left, right, top, bottom } = target.getBoundingClientRect();
  if (target.id === "details" && (clientX < left || clientX > right || clientY < top || clientY > bottom)) target.close();
};
initializeFilterForm(() => fetchJson("columns").catch((error) => (showError(error), { id: [] })), readFilter, changeFilter);
addEventListener("popstate", () => restoreSearch());
restoreSearch({ keepsText: select("#query").value !== "" }); // the user may have typed before this script loaded
