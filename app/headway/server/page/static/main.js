// Joins the parts of the page.

import * as api from "./api.js";
import { Chart } from "./chart.js";
import { $ } from "./dom.js";
import { RequestForm } from "./form.js";
import { List } from "./list.js";
import { setBadge, showModels } from "./models.js";
import { Player } from "./player.js";
import { Rollouts } from "./rollouts.js";

const POLL_MS = { settled: 10_000, unsettled: 2000 };

const form = new RequestForm($("#request"));
const rollouts = new Rollouts();
const player = new Player($("#viewer"));
const list = new List($("#rollouts"), rollouts);
const views = [list, new Chart($("#progress"), rollouts, player), new Chart($("#success"), rollouts, player)];

function point() {
  for (const view of [player, ...views]) view.point(player.time);
}

function draw() {
  player.show(rollouts);
  for (const view of views) view.draw();
  point();
}

function complain(message) {
  $("#trouble").hidden = !message;
  $("#trouble").textContent = message;
}

function add(files) {
  if (files.length) form.clearExample();
  const fields = form.fields();
  for (const file of files) rollouts.score([rollouts.add(file)], fields);
  if (fields) rollouts.score(rollouts.all.filter((rollout) => !rollout.fields), fields);
}

function lock(locked) {
  $("#workspace").hidden = locked;
  $("#unlock").hidden = !locked;
  $("#refused").hidden = !api.hasKey();
  if (!locked) return;
  setBadge($("#status"), "locked", "Locked");
  $("#unlock").elements.key.select();
}

let poll;
async function refresh() {
  let settled = false;
  try {
    const models = await api.listModels();
    settled = models.every((model) => model.state !== "loading");
    form.offer(models);
    showModels(models);
    complain(null);
    lock(false);
  } catch (error) {
    complain(error.status === 401 ? null : error.message);
    if (error.status === 401) return lock(true);
    setBadge($("#status"), "failed", "Unreachable");
  }
  clearTimeout(poll);
  poll = setTimeout(refresh, settled ? POLL_MS.settled : POLL_MS.unsettled);
}

rollouts.addEventListener("change", draw);
rollouts.addEventListener("upload", () => list.draw());
player.addEventListener("time", point);

$("#unlock").onsubmit = (event) => {
  event.preventDefault();
  api.setKey(event.target.elements.key.value);
  refresh();
};
$("#request").onsubmit = (event) => {
  event.preventDefault();
  if (rollouts.all.length) rollouts.score(rollouts.all, form.fields());
  else $("#videos").click();
};
$("#choose").onclick = () => $("#videos").click();
$("#videos").onchange = ({ target }) => {
  add([...target.files]);
  target.value = "";
};
$("#example").onclick = async () => {
  try {
    const example = await api.example();
    form.fillExample(example);
    rollouts.score([rollouts.add(example.video)], form.fields());
  } catch (error) {
    complain(error.message);
  }
};

document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  document.body.classList.remove("dragging");
  const files = [...event.dataTransfer.files];
  if (!files.length) return;
  event.preventDefault();
  if ($("#workspace").hidden) return;
  // A GIF is a rollout, and any other picture is the goal.
  const goal = form.wantsGoal && files.find(({ type }) => type.startsWith("image/") && type !== "image/gif");
  if (goal) form.goal = goal;
  add(files.filter((file) => file !== goal));
};

draw();
refresh();
