// The address after # is the only state, so every view has a link and Back works. One page of cases is shown at a time.
const PAGE = 100;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const tones = new Map(data.tones);
const rank = new Map(data.tones.map(([outcome], place) => [outcome, place]));
const cases = data.cases.map((item) => {
  const [spec, implementation] = item.id.split("/");
  return {
    ...item, spec, implementation, check: item.check ?? [], fault: item.fault?.toString(),
    tone: tones.get(item.outcome), margin: parsed(item.margin), command: item.command ?? data.reruns[item.rerun],
  };
}).sort((a, b) => rank.get(a.outcome) - rank.get(b.outcome)
  || data.grades.indexOf(a.grade) - data.grades.indexOf(b.grade) || (b.margin || 0) - (a.margin || 0));
const form = byId("filters");
const menus = [...form.querySelectorAll("select")];
const view = () => new URLSearchParams(location.hash.slice(1));

function matching(wanted) {
  const words = (wanted.get("text") ?? "").toLowerCase().split(/[\s*]+/);
  const chosen = menus.map((menu) => menu.name).filter((name) => wanted.get(name));
  return cases.filter((item) => (wanted.has("case") ? item.id === wanted.get("case") : words.every((word) => item.id.toLowerCase().includes(word)))
    && chosen.every((name) => [item[name]].flat().includes(wanted.get(name))));
}

function showPager(pager, text, page, pages) {
  pager.querySelector(".count").textContent = text;
  for (const [name, other] of [["previous", page - 1], ["next", page + 1]]) {
    const link = pager.querySelector(`.${name}`);
    const there = view();
    there.set("page", other);
    if (other >= 1 && other <= pages) link.href = `#${there}`;
    else link.removeAttribute("href");
  }
}

function show() {
  const wanted = view();
  for (const menu of menus) menu.value = wanted.get(menu.name) ?? "";
  form.elements.text.value = wanted.get("case") ?? wanted.get("text") ?? "";
  const found = matching(wanted);
  const pages = Math.ceil(found.length / PAGE);
  const page = Math.max(Math.min(parseInt(wanted.get("page"), 10) || 1, pages), 1);
  const start = (page - 1) * PAGE;
  const shown = found.slice(start, start + PAGE);
  byId("cases").replaceChildren(...shown.map((item, index) => caseLine(item, wanted.has("case") || (index === 0 && item.tone === "bad"))));
  const text = found.length ? `${start + 1} to ${start + shown.length} of ${found.length.toLocaleString("en")}` : "No case matches.";
  for (const pager of document.querySelectorAll(".pager")) showPager(pager, text, page, pages);
}

function goToList() {
  show();
  if (!location.hash) return;
  byId("cases-title").focus({ preventScroll: true }); // so that Tab goes on from here
  byId("cases-title").scrollIntoView();
}

async function copy(button) {
  const words = button.previousElementSibling;
  getSelection().selectAllChildren(words);
  try {
    await navigator.clipboard.writeText(words.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Press Ctrl+C"; // a page that is served over plain HTTP has no clipboard
  }
}

for (const menu of menus) {
  const values = [...new Set(cases.flatMap((item) => item[menu.name]))].filter(Boolean);
  for (const value of values.sort((a, b) => a.localeCompare(b, "en", { numeric: true }))) menu.add(new Option(value, value));
  menu.parentElement.hidden = values.length === 0;
}
form.addEventListener("input", (event) => {
  const before = view();
  const wanted = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const isStillTyping = event.target.name === "text" && before.has("text"); // Back undoes a whole search
  history[isStillTyping ? "replaceState" : "pushState"](null, "", `#${wanted}`);
  show();
});
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", ({ target }) => {
  if (target.matches(".command button")) copy(target);
  else if (location.hash && target.closest("a")?.hash === location.hash) goToList(); // no hashchange will come
});
addEventListener("hashchange", goToList);
addEventListener("pageshow", show); // a browser may restore the menus after the script has run
goToList();
