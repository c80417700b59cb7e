// Keeps the overview current. Only the sections that changed are replaced, so scrolling and focus stay put.
const INTERVAL_MS = 5000;
const PATIENCE_MS = 15000;

async function refresh() {
  const answer = await fetch(`${location.origin}/`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const section of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(section.id);
    if (next && !section.isEqualNode(next)) section.replaceWith(next);
  }
}

async function keepRefreshing() {
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepRefreshing, INTERVAL_MS);
}

setTimeout(keepRefreshing, INTERVAL_MS);
