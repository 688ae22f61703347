// Small pictures of a list's entries, outside the viewer, for a first glance. Each is a link into it.

import { addSvg, make } from "viewer/dom.js";
import { cell } from "viewer/study.js";

/** @import { Study } from "viewer/study.js" */

/** @param {Study} study @param {string} list @param {number} image */
function thumbnail(study, list, image) {
  const { width, height, aspect } = cell(study.content.pictures.about, image);
  const id = study.content.images.ids[image];
  const link = make("a", "");
  link.href = `#${new URLSearchParams({ list, image: id })}`;
  link.title = id;
  const svg = addSvg(link, "svg", { viewBox: `0 0 ${width} ${height * aspect}`, "aria-hidden": "true" });
  const stretched = addSvg(svg, "g", { transform: `scale(1 ${aspect})` });
  addSvg(stretched, "image", { href: study.pictures(image, 0).pixels, width, height });
  for (const box of study.trueBoxes.get(image) ?? []) {
    addSvg(stretched, "rect", { x: box.x1, y: box.y1, width: box.x2 - box.x1, height: box.y2 - box.y1 });
  }
  const { truth, split } = study.facts("images", image);
  link.append(`${truth}, ${split}`);
  return link;
}

/** @param {Study} study */
export function fillGalleries(study) {
  for (const gallery of document.querySelectorAll(".gallery")) {
    const name = gallery.getAttribute("data-list") ?? "";
    const rows = study.content.lists.find((list) => list.name === name)?.rows ?? [];
    const pictured = rows.filter((image) => study.content.pictures.stems[image]);
    gallery.append(...pictured.map((image) => thumbnail(study, name, image)));
  }
}
