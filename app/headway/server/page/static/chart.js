// One series of every rollout against time, with a cursor that can be dragged.

import { $, fill, score } from "./dom.js";

const MARGIN = { left: 32, right: 14, top: 8, bottom: 24 };
const TICK_SPACING = 80;
const DOT_SPACING = 10;

function shape(parent, name, attributes) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", name));
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

/** About `count` round times from 0 to `end`. */
function ticks(end, count) {
  const power = 10 ** Math.floor(Math.log10(end / count));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= end / count);
  return Array.from({ length: Math.floor(end / step + 1e-9) + 1 }, (_, index) => +(index * step).toPrecision(6));
}

export class Chart {
  #markers = new Map();
  #cursor;
  #width;
  #height;

  /** `figure`'s id names the series. */
  constructor(figure, rollouts, player) {
    Object.assign(this, { figure, rollouts, player, series: figure.id, plot: $(".plot", figure) });
    const drag = (event) => {
      const x = event.clientX - this.plot.getBoundingClientRect().left;
      player.scrub(((x - MARGIN.left) / this.#width) * this.#end);
    };
    this.plot.onpointerdown = (event) => {
      this.plot.setPointerCapture(event.pointerId);
      drag(event);
    };
    this.plot.onpointermove = (event) => this.plot.hasPointerCapture(event.pointerId) && drag(event);
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  draw() {
    const { all, selected } = this.rollouts;
    const shown = all.filter((rollout) => rollout.reply?.[this.series]);
    this.figure.hidden = this.series !== "progress" && !shown.length;
    this.figure.style.setProperty("--colour", selected?.colour);
    const { clientWidth, clientHeight } = this.plot;
    this.#width = Math.max(1, clientWidth - MARGIN.left - MARGIN.right);
    this.#height = Math.max(1, clientHeight - MARGIN.top - MARGIN.bottom);
    this.plot.replaceChildren();
    this.#markers.clear();
    const svg = shape(this.plot, "svg", { role: "img", "aria-label": `${this.series} against time` });
    this.#axes(svg);
    this.#cursor = shape(svg, "line", { class: "cursor", y1: this.#y(0), y2: this.#y(1) });
    for (const rollout of shown.sort((a, b) => (a === selected) - (b === selected))) this.#curve(svg, rollout);
    this.point(this.player.time);
  }

  point(time) {
    this.#cursor.setAttribute("transform", `translate(${this.#x(time)})`);
    for (const [rollout, marker] of this.#markers) {
      const [x, y] = this.#place(rollout, rollout.sampleAt(time));
      marker.setAttribute("transform", `translate(${x} ${y})`);
    }
    fill(this.figure, { b: score(this.rollouts.selected?.valueAt(this.series, time)) });
  }

  #axes(svg) {
    for (const value of [0, 0.25, 0.5, 0.75, 1]) {
      const y = this.#y(value);
      shape(svg, "line", { class: "rule", x1: this.#x(0), x2: this.#x(this.#end), y1: y, y2: y });
      if (value % 0.5 === 0) shape(svg, "text", { x: MARGIN.left - 9, y: y + 4, "text-anchor": "end" }).append(value);
    }
    for (const time of ticks(this.#end, Math.max(3, this.#width / TICK_SPACING))) {
      shape(svg, "text", { x: this.#x(time), y: this.#y(0) + 19, "text-anchor": "middle" }).append(`${time} s`);
    }
  }

  #curve(svg, rollout) {
    const points = rollout.reply.timestamps.map((_, index) => this.#place(rollout, index));
    const selected = rollout === this.rollouts.selected;
    const group = shape(svg, "g", { class: selected ? "curve selected" : "curve" });
    group.style.setProperty("--colour", rollout.colour);
    if (selected) {
      const floor = [points.at(-1), points[0]].map(([x]) => [x, this.#y(0)]);
      shape(group, "polygon", { points: [...points, ...floor].join(" ") });
    }
    shape(group, "polyline", { points: points.join(" ") });
    if (points.length * DOT_SPACING < points.at(-1)[0] - points[0][0]) {
      for (const [cx, cy] of points) shape(group, "circle", { cx, cy, r: 2.5 });
    }
    this.#markers.set(rollout, shape(group, "circle", { class: "marker", r: 5 }));
  }

  get #end() {
    return this.player.end || 1;
  }

  #x = (time) => MARGIN.left + (time / this.#end) * this.#width;
  #y = (value) => MARGIN.top + (1 - value) * this.#height;
  #place = ({ reply }, index) => [this.#x(reply.timestamps[index]), this.#y(reply[this.series][index])];
}
