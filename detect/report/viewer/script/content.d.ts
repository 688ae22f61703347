// What content.py writes into the page, where each structure is explained.

export type Level = "images" | "patients";
export type Tone = "finding" | "clear" | "undecided" | "partial";

export interface Coded<Value> {
  values: Value[];
  codes: number[];
}

export interface Facts {
  truth: string;
  ill: boolean;
  classes: string[];
  split: string;
  problem: string;
}

export interface Verdict {
  results: string[];
  tone: Tone;
  classes: string[];
  outcomes: string[];
}

export interface Reading {
  model: string;
  scores: (number | null)[];
  probabilities: (number | null)[];
  says: Coded<string>;
  threshold: number | null;
  threshold_probability: number | null;
  likeliest: { names: string[]; classes: number[][]; percents: number[][] };
}

export interface Rows {
  ids: string[];
  facts: Coded<Facts>;
  readings: Reading[];
}

export interface PictureSet {
  windows: string[];
  stems: string[];
  about: Coded<{ width: number; height: number; heat: boolean; aspect: number; turned: string; absent: string }>;
  embedded: Record<string, string>;
}

export interface Boxes {
  rows: number[];
  classes: string[];
  corners: [number, number, number, number][];
  scores: number[] | null;
}

export interface Opinion {
  reading: number;
  images: Coded<Verdict>;
  patients: Coded<Verdict>;
  basis: string;
  detector: string;
  findings: number[];
  openings: number[];
}

export interface Worklist {
  name: string;
  title: string;
  level: Level;
  rows: number[];
  opinion: number | null;
  beside: number[] | null;
  remarks: Coded<{ text: string; warning: boolean }> | null;
}

export interface Content {
  images: Rows;
  patients: Rows;
  layout: { patient: number[]; series: number[]; after_gaps: number[]; whole: boolean };
  pictures: PictureSet;
  true_boxes: Boxes;
  lists: Worklist[];
  boxes: Record<string, Boxes>;
  opinions: Opinion[];
}

declare global {
  const Panzoom: typeof import("@panzoom/panzoom").default;
}
