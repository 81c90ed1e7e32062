"use strict";
const EVERY_MS = 3000;
const PATIENCE_MS = 10000;

async function fetchPage() {
  const request = new AbortController();
  setTimeout(() => request.abort(), PATIENCE_MS);
  const response = await fetch(location.pathname, { signal: request.signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !page.getElementById("health")) throw new Error("this is not the agent's page");
  return page;
}

function show(page) {
  const focused = document.activeElement.closest("details")?.id;
  const { scrollX, scrollY } = window;
  for (const row of page.querySelectorAll("details")) row.open = document.getElementById(row.id)?.open ?? false;
  // A row that is being read stays, even once newer or slower ones have pushed it off the list.
  for (const row of document.querySelectorAll(".list > details[open]")) {
    if (!page.getElementById(row.id)) page.getElementById(row.parentNode.id).append(row.cloneNode(true));
  }
  const anchor = [...document.querySelectorAll(".list > details[open]")].find(isInView);
  const top = anchor?.getBoundingClientRect().top;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  document.title = page.title;
  scrollTo(scrollX, scrollY);
  if (anchor && scrollY) scrollBy(0, document.getElementById(anchor.id).getBoundingClientRect().top - top);
  if (focused) document.getElementById(focused)?.querySelector("summary").focus({ preventScroll: true });
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

async function refresh() {
  if (!document.hidden) {
    const page = await fetchPage().catch(() => null);
    const isCopying = !getSelection().isCollapsed; // replacing the text would drop the selection
    document.getElementById("offline").hidden = page !== null;
    document.body.classList.toggle("stale", !page || isCopying);
    if (page && !isCopying) show(page);
    else document.querySelector(".live").textContent = page ? "Paused for your selection" : "Last heard";
  }
  setTimeout(refresh, EVERY_MS);
}

setTimeout(refresh, EVERY_MS);
