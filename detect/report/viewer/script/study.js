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
    const classes = [content.true_boxes, ...Object.values(content.boxes)].flatMap((boxes) => boxes.classes);
    this.severalClasses = classes.some((name) => name !== classes[0]);
    this.findings = new Map(content.opinions.map((opinion) => [opinion, new Set(opinion.findings)]));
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

  /** Whether "next finding" stops there. @param {Worklist} list @param {number} image */
  isFinding(list, image) {
    const opinion = this.opinion(list);
    if (opinion && list.level === "patients") return this.findings.get(opinion)?.has(image);
    return this.verdict(list, "images", image)?.tone === "finding" || this.facts("images", image).ill;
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

  /** The image at which an entry opens. @param {Worklist} list @param {number} entry */
  opening(list, entry) {
    const row = list.rows[entry];
    if (list.level === "images") return row;
    return this.opinion(list)?.openings[row] ?? this.spans[row].first;
  }

  /** How many of a patient's scored images are flagged. @param {Worklist} list @param {number} patient */
  flagged(list, patient) {
    const { first, last } = this.spans[patient];
    let count = 0;
    let of = 0;
    for (let image = first; image <= last; image++) {
      const tone = this.verdict(list, "images", image)?.tone;
      if (tone === "finding") count++;
      if (tone !== "undecided") of++;
    }
    return { count, of };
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
