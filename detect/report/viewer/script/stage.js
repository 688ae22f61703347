// The large image, or two side by side, and the controls of how they look.

import { badge, find, make } from "viewer/dom.js";
import { Pane } from "viewer/pane.js";
import { cell } from "viewer/study.js";

/** @import { Worklist } from "./content.d.ts" */
/** @import { Scene } from "viewer/pane.js" */
/** @import { Study } from "viewer/study.js" */
/** @typedef {"boxes" | "truth" | "labels" | "heat"} Layer */

const ZOOM_STEP = 1.5;
const NOTHING = { name: "", caption: [], width: 1, height: 1, aspect: 1, turned: "", pixels: "", heat: "", boxes: [] };

export class Stage {
  /** Shows the same images again. */
  #refresh = () => {};

  /** @param {Study} study */
  constructor(study) {
    this.study = study;
    this.area = find("#panes", HTMLElement);
    this.panes = ["#pane", "#pane-beside"].map(
      (selector) => new Pane(find(selector, HTMLElement), study.severalClasses),
    );
    this.window = find("#window", HTMLSelectElement);
    this.brightness = find("#brightness", HTMLInputElement);
    this.contrast = find("#contrast", HTMLInputElement);

    const { windows, about } = study.content.pictures;
    this.window.append(...windows.map((name) => new Option(name)));
    this.window.hidden = !windows[0];
    this.window.onchange = () => this.#refresh();
    this.brightness.oninput = () => this.#applyLevels();
    this.contrast.oninput = () => this.#applyLevels();
    const hasBoxes = [...study.predictedBoxes.values()].some((boxes) => boxes.size > 0);
    this.#offer("boxes", hasBoxes);
    this.#offer("truth", study.trueBoxes.size > 0);
    this.#offer("labels", hasBoxes || study.trueBoxes.size > 0);
    this.#offer(
      "heat",
      about.values.some(({ heat }) => heat),
    );
  }

  /** @param {Layer} layer @param {boolean} present */
  #offer(layer, present) {
    const button = find(`#show-${layer}`, HTMLButtonElement);
    button.hidden = !present;
    button.onclick = () => this.toggle(layer);
  }

  /** @param {Layer} layer */
  toggle(layer) {
    const off = this.area.classList.toggle(`no-${layer}`);
    find(`#show-${layer}`, HTMLButtonElement).ariaPressed = String(!off);
  }

  /** @param {Worklist} list @param {number[]} images One, or two to compare. @param {boolean} fit */
  show(list, images, fit) {
    this.#refresh = () => this.show(list, images, false);
    this.panes.forEach((pane, number) => {
      pane.figure.hidden = number >= images.length;
      if (number < images.length) pane.show(this.#scene(list, images[number]), fit);
    });
  }

  /** @param {number[]} images Those that may be shown next. */
  preload(images) {
    for (const image of images) {
      const address = this.study.pictures(image, this.window.selectedIndex).pixels;
      if (address) new Image().src = address;
    }
  }

  /** @param {string} message */
  clear(message) {
    const [pane, beside] = this.panes;
    this.#refresh = () => {};
    beside.figure.hidden = true;
    pane.show({ ...NOTHING, absent: message }, true);
  }

  /** @param {Worklist} list @param {number} image @returns {Scene} */
  #scene(list, image) {
    const { study } = this;
    const about = cell(study.content.pictures.about, image);
    const name = study.content.images.ids[image];
    const facts = study.facts("images", image);
    const verdict = study.verdict(list, "images", image);
    const caption = [make("span", "name", make("bdi", "", name)), " "];
    const place = verdict ? study.position(image) : facts.split;
    if (place) caption.push(make("span", "", place), " ");
    if (verdict) caption.push(badge(verdict.results[0], verdict.tone), " ");
    if (facts.truth) caption.push(badge(`truth: ${facts.truth}`, facts.ill ? "ill" : ""));
    const boxes = [...study.boxes(list, image), ...(study.trueBoxes.get(image) ?? [])];
    return { ...about, name, caption, boxes, ...study.pictures(image, this.window.selectedIndex) };
  }

  nextWindow() {
    this.window.selectedIndex = (this.window.selectedIndex + 1) % this.window.length;
    this.#refresh();
  }

  /** @param {HTMLInputElement} slider @param {number} steps */
  nudge(slider, steps) {
    slider.valueAsNumber += steps * Number(slider.step);
    this.#applyLevels();
  }

  /** As window and level do: brightness picks the grey that is shown as the middle one, and contrast turns about it. */
  #applyLevels() {
    const slope = 2 ** this.contrast.valueAsNumber;
    const centre = (1 - this.brightness.valueAsNumber) / 2;
    for (const channel of document.querySelectorAll("#levels [type=linear]")) {
      channel.setAttribute("slope", String(slope));
      channel.setAttribute("intercept", String(0.5 - slope * centre));
    }
    this.area.classList.toggle("adjusted", slope !== 1 || centre !== 0.5);
  }

  /** @param {number} steps */
  zoom(steps) {
    for (const pane of this.panes) pane.zoom(ZOOM_STEP ** steps);
  }

  zoomToBox() {
    for (const pane of this.panes) pane.zoomToBox();
  }

  /** @param {number} x @param {number} y */
  pan(x, y) {
    for (const pane of this.panes) pane.pan(x, y);
  }

  reset() {
    for (const pane of this.panes) pane.fit();
    this.brightness.valueAsNumber = 0;
    this.contrast.valueAsNumber = 0;
    this.#applyLevels();
  }
}
