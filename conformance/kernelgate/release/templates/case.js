// One case's line, and what it opens to. Text from reports is only ever set as text.
const COLUMNS = ["output", "elements judged", "largest error", "share equal", "relative L2", "auto's spread"];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

function command(text) {
  const words = Object.assign(element("pre", "", text), { tabIndex: 0, ariaLabel: "Command" });
  return element("div", "command", words, Object.assign(element("button", "", "Copy"), { type: "button", ariaLive: "polite" }));
}

// From amber to purple. Each stands out from both a light and a dark page, since one wrong element is a fault.
const SHADES = ["transparent", "#c97400", "#d46a00", "#de5c08", "#e64a19", "#ea3a2e", "#e82c4a", "#e02268", "#d61f88", "#b52fd0"];

// The indices from the first marked cell to the last, where `length` indices are shared among the cells.
function span(marks, length) {
  const start = (cell) => Math.ceil(cell * length / marks.length);
  return `${start(marks.indexOf(true))} to ${start(marks.lastIndexOf(true) + 1) - 1}`;
}

// A map is "SHAPE;ROW/ROW/...", with a digit for each cell: 0 has no wrong element, and 9 no right one.
function errorMap(name, map) {
  const [shape, cells = ""] = map.split(";");
  const sizes = shape.split(",").filter(Boolean).map(Number);
  const columns = sizes.pop() ?? 1;
  const rows = sizes.reduce((a, b) => a * b, 1);
  const lines = cells.split("/").map((line) => [...line].map(Number));
  const words = `Wrong elements lie within rows ${span(lines.map((line) => line.some(Boolean)), rows)}`
    + ` and columns ${span(lines[0].map((_, x) => lines.some((line) => line[x])), columns)}.`;
  const canvas = Object.assign(element("canvas", ""), { width: lines[0].length, height: lines.length, role: "img", ariaLabel: words });
  canvas.style.height = `${Math.min(Math.max(lines.length * 8, 36), 192)}px`;
  const pen = canvas.getContext("2d");
  lines.forEach((line, y) => line.forEach((digit, x) => {
    pen.fillStyle = SHADES[digit];
    pen.fillRect(x, y, 1, 1);
  }));
  const ends = (kind, length) => element("small", kind, element("span", "", "0"), element("span", "", `${length - 1}`));
  const key = [[0, "none"], [1, "a few"], [4, "half"], [8, "most"], [9, "all wrong"]].flatMap(([digit, label]) => {
    const swatch = element("span", "swatch");
    swatch.style.background = SHADES[digit];
    return [swatch, ` ${label} `];
  });
  return element("figure", "",
    element("figcaption", "", `${name} [${shape}]`, element("small", "", words),
      sizes.length > 1 && element("small", "", "Rows run through every axis but the last.")),
    element("div", "map", ends("down", rows), canvas, ends("across", columns)), element("small", "key", ...key));
}

function outputTable(outputs) {
  const line = ([name, ...figures]) => element("tr", "", element("th", "", name), ...figures.map((text) => element("td", "", text)));
  return element("div", "scroll", element("table", "",
    element("tr", "", ...COLUMNS.map((title) => element("th", "", title))), ...outputs.map(line)));
}

function configList(configs) {
  const having = (status) => configs.filter(([, own]) => own === status).map(([name]) => name);
  return [...new Set(configs.map(([, status]) => status))].sort((a, b) => (b === "failed") - (a === "failed")).map((status) => Object.assign(
    element("details", "", element("summary", status === "failed" ? "bad" : "", `Configs ${status.replace("_", " ")}: ${having(status).length}`),
      element("pre", "", having(status).join("\n"))), { open: status === "failed" }));
}

function detail(item) {
  const said = (label, text, tone = "") => text && element("p", tone, `${label}: ${text}`);
  const permalink = Object.assign(element("a", "", "Link to this case"), { href: `#${new URLSearchParams({ case: item.id, device: item.device })}` });
  return element("div", "detail",
    item.command && command(item.command),
    said("Waived", item.waiver, "warn"),
    said("Tolerated", item.outcome === "tolerated" && "this failure only gave a warning, or its test expected it", "warn"),
    said("Test", item.test),
    said("Blocks the release", item.blocks?.join("; "), "bad"),
    said("Refused with", item.refusal),
    said("Closest to its limit", item.closest),
    ...Object.entries(item.maps ?? {}).map(([name, map]) => errorMap(name, map)),
    item.message && element("pre", "", item.message),
    item.outputs && outputTable(item.outputs), ...configList(item.configs),
    said("Backward pass", item.backward), said("Path", item.path), said("Report", item.report && `${item.report} (${item.build})`),
    element("p", "", permalink));
}

function caseLine(item, isOpen) {
  const made = element("details", "case", element("summary", item.device === "emulated" ? "row emulated" : "row",
    element("span", item.tone, item.outcome, element("small", "", item.grade && `${item.grade}: `, item.check.join(", "), item.fault && ` (fault ${item.fault})`)),
    element("code", "", item.id), element("span", "", item.device),
    element("span", "", item.margin && `margin ${item.margin}`,
      item.grade && item.margin <= 1 && element("small", "", "in the first call"))));
  const fill = () => made.children.length === 1 && made.append(detail(item));
  made.addEventListener("toggle", fill);
  made.open = isOpen;
  if (isOpen) fill();
  return made;
}
