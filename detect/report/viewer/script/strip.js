// A patient's images at a glance: a bar for each one's probability, with the truth beneath it.

import { clamp, find } from "viewer/dom.js";

/** @import { Worklist } from "./content.d.ts" */
/** @import { Span, Study } from "viewer/study.js" */

const TRUTH_HEIGHT = 8;
const UNBOXED_HEIGHT = 3;
const GAP_WIDTH = 4;
const MARGIN = 3;
const LEAST_GAPPED = 4; // pixels; narrower bars touch
const UNPICTURED_OPACITY = 0.45;

export class Strip {
  /** @type {{ list: Worklist, span: Span } | null} */
  #charted = null;

  /** @param {Study} study @param {(image: number) => void} onPick */
  constructor(study, onPick) {
    this.study = study;
    this.element = find("#strip", HTMLElement);
    this.canvas = find("canvas", HTMLCanvasElement, this.element);
    this.cursor = find(".cursor", HTMLElement, this.element);
    const pick = (/** @type {PointerEvent} */ event) => {
      if (!this.#charted || !this.element.hasPointerCapture(event.pointerId)) return;
      const { first, last } = this.#charted.span;
      const { left, width } = this.element.getBoundingClientRect();
      onPick(clamp(first + Math.floor(((event.clientX - left) / width) * (last - first + 1)), first, last));
    };
    this.element.onpointerdown = (event) => {
      this.element.setPointerCapture(event.pointerId);
      pick(event);
    };
    this.element.onpointermove = pick;
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /** @param {Worklist} list @param {number} image */
  show(list, image) {
    const span = this.study.spanOf(image);
    const count = span.last - span.first + 1;
    this.element.hidden = count === 1;
    this.element.ariaValueMax = String(count);
    this.element.ariaValueNow = String(image - span.first + 1);
    this.element.ariaValueText = this.study.position(image);
    this.cursor.style.left = `${(100 * (image - span.first)) / count}%`;
    this.cursor.style.width = `${100 / count}%`;
    if (this.#charted?.list === list && this.#charted.span === span) return;
    this.#charted = { list, span };
    this.#draw();
  }

  #draw() {
    const { study, canvas } = this;
    const pen = canvas.getContext("2d");
    const reading = this.#charted && study.reading(this.#charted.list, "images");
    if (!pen || !this.#charted || !reading || this.element.hidden) return;
    const { list, span } = this.#charted;
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);

    const style = getComputedStyle(canvas);
    const [faint, predicted, truth, undecided] = ["faint", "predicted", "true", "undecided"].map((name) =>
      style.getPropertyValue(`--${name}`),
    );
    const floor = height - TRUTH_HEIGHT - MARGIN;
    const tallest = floor - MARGIN;
    const pitch = width / (span.last - span.first + 1);
    const thickness = pitch < LEAST_GAPPED ? Math.max(1, pitch) : pitch - 1;
    const { series } = study.content.layout;
    /** @type {(() => void)[]} Drawn last, so that where slices share a pixel, no finding is painted over. */
    const urgent = [];
    /** @param {string} colour @param {number} x @param {number} y @param {number} tall @param {number} opacity */
    const bar = (colour, x, y, tall, opacity = 1) => {
      pen.fillStyle = colour;
      pen.globalAlpha = opacity;
      pen.fillRect(x, y, thickness, tall);
    };
    for (let image = span.first; image <= span.last; image++) {
      const x = (image - span.first) * pitch;
      const tone = study.verdict(list, "images", image)?.tone;
      const tall = Math.max(1, (reading.probabilities[image] ?? 0) * tallest);
      const opacity = study.content.pictures.stems[image] ? 1 : UNPICTURED_OPACITY;
      if (tone === "undecided") urgent.push(() => bar(undecided, x, MARGIN, tallest));
      else if (tone === "finding") urgent.push(() => bar(predicted, x, floor - tall, tall, opacity));
      else bar(faint, x, floor - tall, tall, opacity);
      if (study.trueBoxes.has(image)) bar(truth, x, height - TRUTH_HEIGHT, TRUTH_HEIGHT);
      else if (study.facts("images", image).ill) bar(truth, x, height - UNBOXED_HEIGHT, UNBOXED_HEIGHT);
      if (image > span.first && series[image] !== series[image - 1]) urgent.push(() => line(pen, x, 0, x, height));
    }
    for (const draw of urgent) draw();
    pen.fillStyle = undecided;
    pen.globalAlpha = 1;
    for (const image of study.content.layout.after_gaps) {
      const x = (image - span.first) * pitch - GAP_WIDTH / 2;
      if (span.first < image && image <= span.last) pen.fillRect(x, 0, GAP_WIDTH, height);
    }
    if (reading.threshold_probability !== null) {
      const y = floor - reading.threshold_probability * tallest;
      pen.setLineDash([4, 4]);
      line(pen, 0, y, width, y);
    }
  }
}

/** @param {CanvasRenderingContext2D} pen @param {number} x1 @param {number} y1 @param {number} x2 @param {number} y2 */
function line(pen, x1, y1, x2, y2) {
  pen.strokeStyle = "white";
  pen.globalAlpha = 0.6;
  pen.beginPath();
  pen.moveTo(x1, y1);
  pen.lineTo(x2, y2);
  pen.stroke();
}
