// Boxes and their labels, drawn in screen pixels so that lines and letters keep their size at any zoom.

import { addSvg, clamp } from "viewer/dom.js";

/** @import { Box } from "viewer/study.js" */
/** @typedef {{ x1: number, y1: number, x2: number, y2: number }} Rectangle */

const LABEL_HEIGHT = 15;
const BASELINE = 11.5;
const OUTSET = 2; // outlines lie just outside a box, so that they hide nothing of a small finding
const LABEL_WEIGHT = 10; // a label over a box hides little, but of two that cross neither can be read
const MOST_NAMED = 3; // where the page has one class, its name on more boxes would only hide the image
const MOST_LABELS = 30; // more, and they would hide the image; zooming in shows the rest

/** @param {Rectangle} one @param {Rectangle} other */
function sharedArea(one, other) {
  const width = Math.min(one.x2, other.x2) - Math.max(one.x1, other.x1);
  const height = Math.min(one.y2, other.y2) - Math.max(one.y1, other.y1);
  return Math.max(0, width) * Math.max(0, height);
}

/**
 * The side of `box` on which a label hides least.
 * @param {Rectangle} box @param {number} width @param {Rectangle} view @param {(place: Rectangle) => number} hiddenBy
 */
function placeLabel(box, width, view, hiddenBy) {
  const above = box.y1 - OUTSET - LABEL_HEIGHT;
  const below = box.y2 + OUTSET;
  const corners = [
    [box.x1, above],
    [box.x1, below],
    [box.x2 + 2 * OUTSET, box.y1],
    [box.x1 - 2 * OUTSET - width, box.y1],
    [box.x2 + 2 * OUTSET, box.y2 - LABEL_HEIGHT],
    [box.x1 - 2 * OUTSET - width, box.y2 - LABEL_HEIGHT],
    [box.x2 - width, above],
    [box.x2 - width, below],
  ];
  const places = corners.map(([x, y]) => {
    const x1 = clamp(x, 0, view.x2 - width);
    const y1 = clamp(y, 0, view.y2 - LABEL_HEIGHT);
    return { x1, y1, x2: x1 + width, y2: y1 + LABEL_HEIGHT };
  });
  const hidden = places.map(hiddenBy);
  return places[hidden.indexOf(Math.min(...hidden))];
}

/** @param {Box} box */
export function kindOf(box) {
  return box.score === null ? "true" : "predicted";
}

/** @param {Box} box */
export function labelOf(box) {
  return box.score === null ? `true: ${box.name}` : `${box.name} ${box.score.toFixed(2)}`;
}

/** @param {SVGElement} svg @param {Box[]} boxes In screen pixels. @param {Rectangle} view @param {boolean} severalClasses */
export function drawMarks(svg, boxes, view, severalClasses) {
  svg.replaceChildren();
  const inView = boxes.filter((box) => sharedArea(box, view) > 0);
  for (const box of [...inView].reverse()) {
    const outline = {
      x: box.x1 - OUTSET,
      y: box.y1 - OUTSET,
      width: box.x2 - box.x1 + 2 * OUTSET,
      height: box.y2 - box.y1 + 2 * OUTSET,
    };
    const group = addSvg(svg, "g", { class: kindOf(box) });
    addSvg(group, "rect", { ...outline, class: "halo" });
    addSvg(group, "rect", outline);
  }
  const labelled = inView.slice(0, MOST_LABELS);
  const brief = boxes.length > MOST_NAMED && !severalClasses;
  const labels = labelled.map((box) => {
    const label = addSvg(svg, "text", { class: kindOf(box) });
    label.textContent = brief ? (box.score?.toFixed(2) ?? "true") : labelOf(box);
    return label;
  });
  const widths = labels.map((label) => label.getComputedTextLength());
  /** @type {Rectangle[]} */
  const placed = [];
  const hiddenBy = (/** @type {Rectangle} */ place) => {
    const covered = (/** @type {number} */ sum, /** @type {Rectangle} */ other) => sum + sharedArea(place, other);
    return inView.reduce(covered, 0) + LABEL_WEIGHT * placed.reduce(covered, 0);
  };
  labelled.forEach((box, number) => {
    const place = placeLabel(box, widths[number], view, hiddenBy);
    placed.push(place);
    labels[number].setAttribute("x", String(place.x1));
    labels[number].setAttribute("y", String(place.y1 + BASELINE));
  });
}
