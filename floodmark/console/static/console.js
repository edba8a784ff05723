// Keeps the page current, and says so when it cannot. Everything else works without a script.
const REFRESH_MS = 5000;
let shown = new Date();

// A reload after a button was pressed must not press it again.
history.replaceState(null, "", location.href);

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(2 * REFRESH_MS) });
  if (!response.ok) throw new Error(response.status === 401 ? "You are signed out" : "The store is not answering");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  shown = new Date();
  if (getSelection().type === "Range") return;
  // Only the parts that changed are replaced, and never one that is being typed in.
  const main = document.querySelector("main");
  const old = [...main.children].filter((part) => !part.matches("[role=status]"));
  const fresh = [...page.querySelector("main").children];
  fresh.forEach((part, index) => {
    if (!old[index]) main.append(part);
    else if (!old[index].isEqualNode(part) && !old[index].querySelector("input:focus")) old[index].replaceWith(part);
  });
  old.slice(fresh.length).forEach((part) => part.remove());
}

async function keepCurrent() {
  const stale = document.getElementById("stale");
  try {
    await refresh();
    stale.hidden = true;
  } catch (error) {
    const cause = error.name === "Error" ? error.message : "The console cannot be reached";
    stale.textContent = `${cause}. This page is from ${shown.toISOString().slice(11, 19)} UTC.`;
    stale.hidden = false;
  }
  setTimeout(keepCurrent, REFRESH_MS);
}

if (!document.querySelector(".alone")) setTimeout(keepCurrent, REFRESH_MS);
