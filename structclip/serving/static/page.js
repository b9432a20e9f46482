// Text from the user or the index reaches the page only through textContent and attributes.

const RESULT_COUNT = 12;
const MAX_FILE_BYTES = 23 * 2 ** 20; // in base64, just under the server's limit
const PEAK_EXPONENT = 6;
const COLORS = ["#1d4ed8", "#c2410c", "#15803d", "#a21caf", "#0e7490", "#be123c"];

const select = (selector) => document.querySelector(selector);
let latestSearchId = 0;

async function fetchJson(url, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, options);
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.detail ?? `The server answered ${response.status}.`);
  return content;
}

function showStatus(text, isError = false) {
  select("#status").textContent = text;
  select("#status").classList.toggle("error", isError);
}

function createLabel(tagName, entity, index) {
  const label = document.createElement(tagName);
  label.textContent = entity.negated ? `no ${entity.name}` : entity.name;
  label.style.setProperty("--color", COLORS[index % COLORS.length]);
  return label;
}

// The entity's own x and y are its attention's mean, which a diffuse background pulls to the middle of the image.
function findPeak(attention) {
  const maxWeight = Math.max(...attention.flat());
  let [x, y, total] = [0, 0, 0];
  attention.forEach((weights, row) => weights.forEach((weight, column) => {
    const sharpened = (weight / maxWeight) ** PEAK_EXPONENT;
    x += (sharpened * (column + 0.5)) / weights.length;
    y += (sharpened * (row + 0.5)) / attention.length;
    total += sharpened;
  }));
  return [x / total, y / total];
}

function createMarker(entity, index) {
  const marker = createLabel("span", entity, index);
  const [x, y] = findPeak(entity.attention).map((fraction) => 100 * fraction);
  marker.className = "marker";
  // Shifted by the same fraction of its own size, so that it covers its point and stays inside the frame.
  Object.assign(marker.style, { left: `${x}%`, top: `${y}%`, translate: `${-x}% ${-y}%` });
  return marker;
}

// Markers of entities at the same position would hide each other.
function separateMarkers(frame) {
  const boxes = [];
  for (const marker of frame.querySelectorAll(".marker")) {
    const step = (parseFloat(marker.style.top) < 50 ? 1 : -1) * 0.55 * marker.offsetHeight;
    const overlaps = (a) => boxes.some((b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom);
    for (let count = 1; count < 8 && overlaps(marker.getBoundingClientRect()); count++) {
      marker.style.marginTop = `${count * step}px`;
    }
    boxes.push(marker.getBoundingClientRect());
  }
}

// One pixel for each patch, darker where the attention is lower. The browser interpolates between them.
function createAttentionMask(attention) {
  const canvas = Object.assign(document.createElement("canvas"), { width: attention[0].length, height: attention.length });
  const weights = attention.flat();
  const maxWeight = Math.max(...weights);
  const pixels = new ImageData(canvas.width, canvas.height);
  weights.forEach((weight, index) => (pixels.data[4 * index + 3] = 220 * (1 - Math.min(1, (1.5 * weight) / maxWeight))));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

function showResults(section, results, selectedIndex = null) {
  const items = results.map((result) => {
    const item = select("#result").content.cloneNode(true);
    Object.assign(item.querySelector("img"), { src: result.thumbnail, alt: result.id, title: result.image });
    item.querySelector(".id").textContent = result.id;
    item.querySelector(".score").textContent = result.score.toFixed(3);
    const frame = item.querySelector(".frame");
    result.entities.forEach((entity, index) => {
      if (index === selectedIndex) frame.append(createAttentionMask(entity.attention));
      if (selectedIndex === null ? !entity.negated : index === selectedIndex) frame.append(createMarker(entity, index));
    });
    return item;
  });
  section.querySelector("ol").replaceChildren(...items);
  section.querySelectorAll(".frame").forEach(separateMarkers);
}

function showPhrases(results) {
  const buttons = (results[0]?.entities ?? []).map((entity, index) => {
    const button = createLabel("button", entity, index);
    button.ariaPressed = "false";
    button.addEventListener("click", () => {
      const isSelected = button.ariaPressed !== "true";
      buttons.forEach((other) => (other.ariaPressed = String(isSelected && other === button)));
      showResults(select("#model"), results, isSelected ? index : null);
    });
    return button;
  });
  select("#phrases").replaceChildren(...buttons);
  return buttons.length;
}

async function runSearch(request, description, health) {
  const searchId = ++latestSearchId;
  showStatus("Searching…");
  try {
    const [model, baseline] = await Promise.all([
      fetchJson("search", { ...request, top: RESULT_COUNT, locate: true }),
      health.baseline && fetchJson("search", { ...request, top: RESULT_COUNT, baseline: true }),
    ]);
    if (searchId !== latestSearchId) return;
    select("main").hidden = false;
    showResults(select("#model"), model.results);
    if (baseline) showResults(select("#baseline"), baseline.results);
    const hint = showPhrases(model.results) ? " Select a phrase to see where it was found." : "";
    showStatus(`The best of ${health.images.toLocaleString("en")} images for ${description}.${hint}`);
  } catch (error) {
    if (searchId === latestSearchId) showStatus(error.message, true);
  }
}

function searchByUrl(health) {
  const query = (select("#query").value = new URLSearchParams(location.search).get("q") ?? "");
  if (query) runSearch({ query }, `“${query}”`, health);
}

function searchByFile(file, health) {
  if (file.size > MAX_FILE_BYTES) return showStatus(`${file.name} is larger than 23 MB.`, true);
  const reader = new FileReader();
  reader.onload = () => runSearch({ image: reader.result.split(",")[1] ?? "" }, file.name, health);
  reader.onerror = () => showStatus(`${file.name} can't be read.`, true);
  reader.readAsDataURL(file);
}

async function initializePage() {
  const health = await fetchJson("health");
  if (health.images === null) {
    select("#form").hidden = true;
    return showStatus("The API is running. To search here, start the server with --images DIR.");
  }
  document.body.dataset.resizeMode = health.resize_mode;
  select("#model .name").textContent = select("#model .name").title = `${health.model}, ${health.scoring} scoring`;
  select("#baseline .name").textContent = select("#baseline .name").title = `${health.baseline}, cosine`;
  select("#baseline").hidden = !health.baseline;
  showStatus(`${health.images.toLocaleString("en")} images. Describe one: colors, positions and “without” count.`);
  select("#form").addEventListener("submit", (event) => {
    event.preventDefault();
    history.pushState(null, "", `?${new URLSearchParams({ q: select("#query").value.trim() })}`);
    searchByUrl(health);
  });
  select("#choose-image").addEventListener("click", () => select("#file").click());
  select("#file").addEventListener("change", ({ target }) => {
    if (target.files.length) searchByFile(target.files[0], health);
    target.value = "";
  });
  addEventListener("popstate", () => searchByUrl(health));
  searchByUrl(health);
}

initializePage().catch((error) => showStatus(error.message, true));
