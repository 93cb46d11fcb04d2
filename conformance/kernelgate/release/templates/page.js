// Moving about the page. Each entry of the history keeps its filters, its open cases and the link that the reader left
// by, and the browser keeps its scroll position. So Back returns to the very place.
const FIELDS = "a, input, select";
const remember = (more) => history.replaceState({ ...history.state, ...more }, "");
const openCases = () => [...byId("cases").children].flatMap((line, index) => (line.open ? [index] : []));
let filters = null; // those of the list that is shown

function show(wanted, open) {
  filters = wanted;
  showCases(new URLSearchParams(wanted), open);
}

function goTo(target) {
  if (target.matches("details")) target.open = true;
  target.focus({ preventScroll: true }); // so that Tab goes on from here
  target.scrollIntoView();
}

// The address is either filters, or a part of the page, which leaves the list as it is.
function arrive() {
  const address = location.hash.slice(1);
  if (history.state) {
    show(history.state.filters, history.state.open);
    document.querySelectorAll(FIELDS)[history.state.left]?.focus({ preventScroll: true });
    return;
  }
  const part = byId(address);
  if (!part || filters === null) show(part ? "" : address);
  remember({ filters, open: openCases() });
  if (address) goTo(part ?? byId("cases-title"));
}

function filter({ target }) {
  const before = new URLSearchParams(filters);
  const unlisted = [...before].filter(([name]) => name === "has" || name === "remark");
  const wanted = new URLSearchParams([...[...new FormData(form)].filter(([, value]) => value), ...unlisted]);
  const isStillTyping = target.name === "text" && before.has("text"); // Back undoes a whole search
  history[isStillTyping ? "replaceState" : "pushState"]({ filters: `${wanted}` }, "", `#${wanted}`);
  show(`${wanted}`);
  if (target.name === "text") byId("cases-title").scrollIntoView();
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
  clearTimeout(button.timer);
  button.timer = setTimeout(() => { button.textContent = "Copy"; }, 2000);
}

document.addEventListener("input", filter);
form.addEventListener("submit", (event) => {
  event.preventDefault(); // Enter in the search box leads on to the other filters
  goTo(byId("cases-title"));
});
document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[href]");
  if (target.matches(".command button")) copy(target);
  else if (link?.hash === location.hash) goTo(byId(link.hash.slice(1)) ?? byId("cases-title"));
  else if (link) remember({ left: [...document.querySelectorAll(FIELDS)].indexOf(link) });
});
byId("cases").addEventListener("toggle", () => {
  if (`${openCases()}` !== `${history.state?.open}`) remember({ filters, open: openCases() });
}, { capture: true });
addEventListener("popstate", arrive);
addEventListener("pageshow", () => show(filters, openCases())); // a browser may restore the menus after the script has run
arrive();
