// Questions about the page's content. An image or a patient is its row; an entry is a place in a list.

/** @import { Boxes, Coded, Content, Level, Worklist } from "./content.d.ts" */
/** @typedef {{ x1: number, y1: number, x2: number, y2: number, name: string, score: number | null }} Box */
/** @typedef {{ first: number, last: number }} Span */

/**
 * @template Value
 * @param {Coded<Value>} column
 * @param {number} row
 */
export function cell(column, row) {
  return column.values[column.codes[row]];
}

/** @param {Boxes} boxes */
function byImage(boxes) {
  /** @type {Map<number, Box[]>} */
  const images = new Map();
  boxes.rows.forEach((row, number) => {
    const [x1, y1, x2, y2] = boxes.corners[number];
    if (!images.has(row)) images.set(row, []);
    images.get(row)?.push({ x1, y1, x2, y2, name: boxes.classes[number], score: boxes.scores?.[number] ?? null });
  });
  return images;
}

export class Study {
  /** @param {Content} content */
  constructor(content) {
    this.content = content;
    this.trueBoxes = byImage(content.true_boxes);
    this.predictedBoxes = new Map(Object.entries(content.boxes).map(([name, boxes]) => [name, byImage(boxes)]));
    /** @type {Span[]} Each patient's images. */
    this.spans = [];
    content.layout.patient.forEach((patient, row) => {
      this.spans[patient] ??= { first: row, last: row };
      this.spans[patient].last = row;
    });
  }

  /** @param {Worklist} list */
  opinion(list) {
    return list.opinion === null ? null : this.content.opinions[list.opinion];
  }

  /** The model whose probabilities a list shows. @param {Worklist} list @param {Level} level */
  reading(list, level) {
    const opinion = this.opinion(list);
    return opinion && this.content[level].readings[opinion.reading];
  }

  /** @param {Worklist} list @param {Level} level @param {number} row */
  verdict(list, level, row) {
    const opinion = this.opinion(list);
    return opinion && cell(opinion[level], row);
  }

  /** @param {Level} level @param {number} row */
  facts(level, row) {
    return cell(this.content[level].facts, row);
  }

  /** @param {number} image */
  patientOf(image) {
    return this.content.layout.patient[image];
  }

  /** The images that can be stepped through from this one. @param {number} image @returns {Span} */
  spanOf(image) {
    return this.content.layout.whole ? this.spans[this.patientOf(image)] : { first: image, last: image };
  }

  /** @param {Worklist} list @param {number} entry @returns {Span} */
  imagesOf(list, entry) {
    const row = list.rows[entry];
    return list.level === "patients" ? this.spans[row] : { first: row, last: row };
  }

  /** Where an entry opens: a patient, at their most suspicious image. @param {Worklist} list @param {number} entry */
  opening(list, entry) {
    const { first, last } = this.imagesOf(list, entry);
    const probabilities = this.reading(list, "images")?.probabilities ?? [];
    let best = first;
    for (let image = first; image <= last; image++) {
      if ((probabilities[image] ?? -1) > (probabilities[best] ?? -1)) best = image;
    }
    return best;
  }

  /** @param {Worklist} list @param {number} image */
  boxes(list, image) {
    return this.predictedBoxes.get(this.opinion(list)?.detector ?? "")?.get(image) ?? [];
  }

  /** Such as "slice 2 of 6"; empty for a patient's only image. @param {number} image */
  position(image) {
    const { series } = this.content.layout;
    const { first, last } = this.spanOf(image);
    if (first === last) return "";
    const own = series[image];
    if (own < 0) return `image ${image - first + 1} of ${last - first + 1}`;
    const ofPatient = series.slice(first, last + 1);
    const start = ofPatient.indexOf(own);
    const slice = `slice ${image - first - start + 1} of ${ofPatient.lastIndexOf(own) - start + 1}`;
    const all = [...new Set(ofPatient)].filter((number) => number >= 0);
    return all.length > 1 ? `series ${all.indexOf(own) + 1} of ${all.length}, ${slice}` : slice;
  }

  /** The addresses of an image's pictures; empty where it has none. @param {number} image @param {number} window */
  pictures(image, window) {
    const { stems, about, embedded } = this.content.pictures;
    const stem = stems[image];
    const name = `${stem}-${window}.jpg`;
    return { pixels: stem && (embedded[name] ?? name), heat: cell(about, image).heat ? `${stem}-heat.png` : "" };
  }
}
