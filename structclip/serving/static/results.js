// The tiles and the dialog of a result. Text from the index reaches the page only through textContent and attributes.

const COLORS = ["#1d4ed8", "#c2410c", "#15803d", "#a21caf", "#0e7490", "#be123c"];
const BOX_THRESHOLD = 0.25; // of the highest attention
const PHOTOGRAPH_SIZE = 1600;

export const select = (selector) => document.querySelector(selector);
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export function createElement(tagName, properties, colorIndex) {
  const element = Object.assign(document.createElement(tagName), properties);
  if (colorIndex !== undefined) element.style.setProperty("--color", COLORS[colorIndex % COLORS.length]);
  return element;
}

// Returns the bounds of the strong patches that are connected to the strongest, as fractions of the photograph.
function findBox(attention) {
  const [rowCount, columnCount, weights] = [attention.length, attention[0].length, attention.flat()];
  const maxWeight = Math.max(...weights);
  const region = new Set([weights.indexOf(maxWeight)]);
  const [rows, columns] = [[], []];
  for (const index of region) {
    const [row, column] = [Math.floor(index / columnCount), index % columnCount];
    rows.push(row);
    columns.push(column);
    for (const [y, x] of [[row - 1, column], [row + 1, column], [row, column - 1], [row, column + 1]]) {
      if (attention[y]?.[x] >= BOX_THRESHOLD * maxWeight) region.add(y * columnCount + x);
    }
  }
  const [left, right] = [Math.min(...columns) / columnCount, (Math.max(...columns) + 1) / columnCount];
  return { left, right, top: Math.min(...rows) / rowCount, bottom: (Math.max(...rows) + 1) / rowCount };
}

function createMarks(entity, index) {
  const { left, right, top, bottom } = findBox(entity.attention);
  const toCss = (fraction) => `${100 * fraction}%`;
  const box = createElement("span", { className: "box" }, index);
  Object.assign(box.style, { left: toCss(left), top: toCss(top), width: toCss(right - left), height: toCss(bottom - top) });
  // The label is outside the box, on the side that has more space, and stays within the photograph's width.
  const label = createElement("span", { className: "label", textContent: entity.name }, index);
  const [center, isAbove] = [(left + right) / 2, top > 1 - bottom];
  const y = isAbove ? { bottom: `min(${toCss(1 - top)}, 100% - 1.4em)` } : { top: `min(${toCss(bottom)}, 100% - 1.4em)` };
  Object.assign(label.style, { left: toCss(center), translate: toCss(-center), ...y });
  return [box, label];
}

// Labels of entities at the same position would hide each other.
function separateLabels(frame) {
  const boxes = [];
  const overlaps = (a) => boxes.some((b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom);
  for (const label of frame.querySelectorAll(".label")) {
    const step = (label.offsetTop < frame.offsetHeight / 2 ? 1 : -1) * label.offsetHeight;
    for (let count = 1; count < 6 && overlaps(label.getBoundingClientRect()); count++) {
      label.style.transform = `translateY(${count * step}px)`;
    }
    boxes.push(label.getBoundingClientRect());
  }
}

// Marks the entities that were asked for and found: all of them, or only the one at `phraseIndex`.
export function markEntities(frame, result, phraseIndex = null) {
  const isMarked = (entity, index) => entity.found && !entity.negated && (phraseIndex ?? index) === index;
  const marks = (result.hidesMarks ? [] : result.entities).flatMap((entity, index) => (isMarked(entity, index) ? createMarks(entity, index) : []));
  frame.replaceChildren(frame.querySelector("img"), ...marks);
  separateLabels(frame);
}

function showPhotograph(frame, source, onError) {
  const image = frame.querySelector("img");
  image.onload = () => {
    frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
    separateLabels(frame);
  };
  Object.assign(image, { onerror: onError, src: source });
}

const getFileName = (result) => result.image.split("/").pop();

// The id of a directory's image is its path, whose end tells the images apart.
const getTitle = (result) => (result.image.endsWith(`/${result.id}`) ? getFileName(result) : result.id);

export function createTile(result, onOpen) {
  const item = select("#result").content.firstElementChild.cloneNode(true);
  item.querySelector(".id").textContent = getTitle(result);
  item.querySelector(".score").textContent =
    result.probability === null ? result.score.toFixed(3) : formatPercent(result.probability);
  Object.assign(item.querySelector("button"), { title: result.id, onclick: onOpen });
  showPhotograph(item.querySelector(".frame"), result.thumbnail, () => item.remove()); // the file is gone
  return item;
}

function describeEntity({ found, negated, probability, attention }) {
  const certainty = `${formatPercent(probability)} likely to be there`;
  if (!found) return `not found, ${certainty}`;
  const { left, right, top, bottom } = findBox(attention);
  const [row, column] = [(top + bottom) / 2, (left + right) / 2].map((fraction) => Math.floor(3 * fraction));
  const position = [["top", "", "bottom"][row], ["left", "", "right"][column]].join(" ").trim() || "center";
  return `${negated ? "found although excluded" : "found"}: ${position}, ${certainty}`;
}

export function openDetails(result, similarUrl) {
  const formatCell = (cell) => (typeof cell === "string" ? cell : JSON.stringify(cell));
  const facts = [
    ...(result.probability === null ? [] : [["Match", `${formatPercent(result.probability)} likely`]]),
    ...result.entities.map((entity) => [`“${entity.name}”`, describeEntity(entity)]),
    ...Object.entries(result.columns).filter(([, cell]) => cell !== null).map(([name, cell]) => [name, formatCell(cell)]),
    ["Score", result.score.toFixed(3)],
    ["File", result.image],
  ];
  const createFact = (fact) => ["dt", "dd"].map((tagName, index) => createElement(tagName, { textContent: fact[index] }));
  select("#details dl").replaceChildren(...facts.flatMap(createFact));
  select("#details-title").textContent = result.id;
  select("#similar").href = similarUrl;
  const frame = select("#details .frame");
  frame.replaceChildren(createElement("img", { alt: result.id }));
  showPhotograph(frame, `${result.thumbnail}&size=${PHOTOGRAPH_SIZE}`, ({ target }) => (target.alt = "The file can't be read."));
  select("#details").showModal();
  markEntities(frame, result);
}
