// The numbers beside the image, and the legend that says which model each mark is from.

import { badge, counted, make } from "viewer/dom.js";
import { kindOf, labelOf } from "viewer/marks.js";
import { cell } from "viewer/study.js";

/** @import { Level, Reading, Worklist } from "./content.d.ts" */
/** @import { Study } from "viewer/study.js" */

const MOST_BOXES = 12; // that are listed; all are drawn
const COLUMNS = ["Model", "Probability", "Score", "Says"];
const OWN_THRESHOLD = "Patients have thresholds of their own, so this result may differ from the images'.";

/** Such as "0.81 > 0.30". @param {number | null} value @param {number | null} threshold */
function against(value, threshold) {
  if (value === null) return "–";
  if (threshold === null) return value.toFixed(2);
  // A number must not look equal to a threshold that it misses.
  const decimals = [2, 3].find((count) => value.toFixed(count) !== threshold.toFixed(count));
  if (!decimals) return `${value.toFixed(2)} ≈ ${threshold.toFixed(2)}`;
  return `${value.toFixed(decimals)} ${value > threshold ? ">" : "<"} ${threshold.toFixed(decimals)}`;
}

/** A line of the table; none for a model without classes. @param {Reading} reading @param {number} row */
function classLine({ likeliest, scores }, row) {
  const { names, classes, percents } = likeliest;
  if (!names.length || scores[row] === null) return [];
  const words = classes.map((column, rank) => `${names[column[row]]}\u00a0${(percents[rank][row] / 100).toFixed(2)}`);
  const line = make("td", "classes", words.join(" · "));
  line.colSpan = COLUMNS.length;
  return [make("tr", "", line)];
}

/** How a patient's result stands to their images'. @param {Study} study @param {Worklist} list @param {number} patient */
function againstImages(study, list, patient) {
  const verdict = study.verdict(list, "patients", patient);
  const { count, of } = study.flagged(list, patient);
  if (!verdict) return [];
  const differs = count > 0 !== (verdict.tone === "finding");
  if (of <= 1 && !differs) return [];
  const flagged = `${count} of ${counted(of, "image")} flagged.`;
  return [make("p", "", count || differs ? `${flagged} ${OWN_THRESHOLD}` : flagged)];
}

/** @param {Reading[]} readings @param {number} row */
function table(readings, row) {
  const rows = readings.flatMap((reading) => {
    const probability = against(reading.probabilities[row], reading.threshold_probability);
    const score = against(reading.scores[row], reading.threshold);
    const cells = [reading.model, probability, score, cell(reading.says, row)];
    return [make("tr", "", ...cells.map((text) => make("td", "", text))), ...classLine(reading, row)];
  });
  const header = make("tr", "", ...COLUMNS.map((text) => make("th", "", text)));
  return make("div", "scroll", make("table", "", header, ...rows));
}

/** @param {string} swatch @param {string} text */
function keyed(swatch, text) {
  return make("li", "", make("i", `swatch ${swatch}`), text);
}

/** Of a patient's first image. @param {Study} study @param {number} model @param {number} patient */
function saidOfImage(study, model, patient) {
  return cell(study.content.images.readings[model].says, study.spans[patient].first);
}

/** @param {Study} study @param {Worklist} list @param {Level} level @param {number} row */
function section(study, list, level, row) {
  const { ids, readings } = study.content[level];
  const facts = study.facts(level, row);
  const verdict = study.verdict(list, level, row);
  const badges = verdict?.results.map((result, place) => badge(result, place ? "undecided" : verdict.tone)) ?? [];
  /** @type {HTMLElement[]} */
  const parts = [make("h3", "", `${level === "patients" ? "Patient" : "Image"} ${ids[row]} `, ...badges)];
  if (facts.problem) parts.push(make("p", "problem", facts.problem));
  const words = [facts.truth && `Truth: ${facts.truth}`, ...(verdict?.outcomes ?? []), facts.split].filter(Boolean);
  if (words.length) parts.push(make("p", "", words.join(" · ")));
  if (level === "patients") parts.push(...againstImages(study, list, row));
  const alone = level === "patients" && study.spans[row].first === study.spans[row].last;
  const repeats = alone && readings.every(({ says }, model) => cell(says, row) === saidOfImage(study, model, row));
  if (!repeats && readings.some(({ scores }) => scores[row] !== null)) parts.push(table(readings, row));
  return parts;
}

/** @param {Study} study @param {Worklist} list @param {number} image */
export function aboutImage(study, list, image) {
  const patient = study.patientOf(image);
  const parts = study.content.patients.ids[patient] ? section(study, list, "patients", patient) : [];
  const boxes = [...study.boxes(list, image), ...(study.trueBoxes.get(image) ?? [])];
  const items = boxes.slice(0, MOST_BOXES).map((box) => {
    const size = `${Math.round(box.x2 - box.x1)} × ${Math.round(box.y2 - box.y1)} px`;
    return keyed(kindOf(box), `${labelOf(box)}, ${size}`);
  });
  if (boxes.length > MOST_BOXES) items.push(make("li", "", `and ${boxes.length - MOST_BOXES} more`));
  return [...parts, ...section(study, list, "images", image), make("ul", "", ...items)];
}

/** @param {Study} study @param {Worklist} list */
export function legend(study, list) {
  const { pictures, images, layout } = study.content;
  const opinion = study.opinion(list);
  const model = study.reading(list, "images")?.model;
  const items = [];
  if (opinion) items.push(keyed("result", opinion.basis));
  if (opinion?.detector) items.push(keyed("predicted", `Box, with its score (${opinion.detector})`));
  if (study.trueBoxes.size) items.push(keyed("true", "True box"));
  if (pictures.about.values.some(({ heat }) => heat)) {
    items.push(keyed("heat", "Heat map: where the classifier looked, on flagged images without a box"));
  }
  if (model && layout.whole && study.spans.length < images.ids.length) {
    const faded = pictures.stems.includes("") ? " Faded: no picture." : "";
    const bars = `Strip: each image's probability (${model}), and its threshold, dashed. Orange: flagged.${faded}`;
    items.push(keyed("bars", bars));
    if (study.trueBoxes.size) items.push(keyed("ill", "Image with a true box"));
    if (images.facts.codes.some((code, image) => images.facts.values[code].ill && !study.trueBoxes.has(image))) {
      items.push(keyed("unboxed", "Image with a finding, and no true box"));
    }
    if (layout.after_gaps.length || opinion?.images.values.some(({ tone }) => tone === "undecided")) {
      items.push(keyed("failed", "Not scored, or slices missing"));
    }
  }
  if (images.readings.some(({ likeliest }) => likeliest.names.length)) {
    items.push(
      keyed("", "Under each model: its probabilities of the likeliest classes. The class it says may be another."),
    );
  }
  if (model)
    items.push(
      keyed(
        "",
        "In the tables, each number stands before its threshold. Probabilities are scores, calibrated on validation.",
      ),
    );
  return items.length ? [make("h3", "", "Legend"), make("ul", "", ...items)] : [];
}
